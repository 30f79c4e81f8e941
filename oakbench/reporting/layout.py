"""Decides which columns each table compares: the subjects of one run, or one subject in two runs.

It also pools the rounds that one run had on several machines. Both values of a pair come from the same
machine, so their ratios can be pooled.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from oakbench.documents.data_folders import DataFolders
from oakbench.errors import InputError, unknown
from oakbench.reporting.cells import Cell
from oakbench.reporting.samples import Conditions, Group, Samples
from oakbench.rows.contracts import Contract
from oakbench.rows.metrics import Metric

OLD, NEW = "old", "new"
_CONDITION_LABELS = {
    "lane": "lane {}",
    "profile": "profile {}",
    "machine_id": "machine {}",
    "fixture_version": "fixture version {}",
    "contract_version": "contract version {}",
    "rtt_ms": "{} ms round trip",
    "agent_version": "agent version {}",
    "contended": "contended: {}",
}


@dataclass(frozen=True, slots=True)
class Layout:
    """The columns of one table. The first is the baseline."""

    title: str
    conditions: Conditions
    contract: Contract
    columns: Mapping[str, Mapping[str, Cell]]
    kinds: Mapping[str, str]
    paired: bool
    control: str | None = None
    """The column that measures the baseline a second time, if there is one."""
    main_rounds: frozenset[int] | None = None
    """If the rounds ran on several machines: the rounds of the main machine, whose values are shown."""
    stops_early: bool = False
    """Whether the number of rounds depended on what they showed, which calls for sequential tests."""

    def on_main_machine(self, values: Mapping[int, float], metric: Metric) -> Mapping[int, float]:
        """Keep only the main machine's values, if the metric is noisy and there were several machines."""
        if self.main_rounds is None or not metric.noisy:
            return values
        return {number: value for number, value in values.items() if number in self.main_rounds}

    @property
    def totals(self) -> list[str]:
        """The operations that are sums of others."""
        cells = (item for cells in self.columns.values() for item in cells.items())
        return list(dict.fromkeys(operation for operation, cell in cells if cell.remarks.is_total))


class PooledRounds(NamedTuple):
    group: Group
    main_rounds: frozenset[int] | None = None
    """With several machines: the rounds of the main one, which ran most. Only it gives noisy values."""
    machines: int = 1


def pool_machines(groups: Iterable[Group]) -> Iterator[PooledRounds]:
    """Join the groups of one run that differ only in their machine."""
    alike: dict[tuple[Conditions, tuple[str | None, ...]], list[Group]] = {}
    for group in groups:
        alike.setdefault((group.conditions._replace(machine_id=None), tuple(group.runs)), []).append(group)
    for parts in alike.values():
        main, *others = sorted(parts, key=lambda group: -len(_rounds(group)))
        # Groups that share a round number cannot be parts of one run, whatever their run ids say.
        if any(_rounds(main) & _rounds(other) for other in others):
            yield from map(PooledRounds, parts)
        else:
            yield _join_groups(main, others) if others else PooledRounds(main)


def _rounds(group: Group) -> frozenset[int]:
    return frozenset().union(*(cell.rounds for cells in group.arms.values() for cell in cells.values()))


def _join_groups(main: Group, others: list[Group]) -> PooledRounds:
    arms = {arm: dict(cells) for arm, cells in main.arms.items()}
    for other in others:
        for arm, cells in other.arms.items():
            own = arms.setdefault(arm, {})
            own |= {name: own[name].joined(cell) if name in own else cell for name, cell in cells.items()}
    return PooledRounds(
        Group(main.conditions, main.contract, arms, main.runs), _rounds(main), 1 + len(others)
    )


def _titles(groups: Sequence[Conditions]) -> dict[Conditions, str]:
    """Title each table with its scenario and track, and with whatever else tells it from similar tables."""
    alike: dict[tuple[str, ...], list[Conditions]] = {}
    for conditions in groups:
        alike.setdefault(conditions.workload, []).append(conditions)
    titles = {}
    for names, similar in alike.items():
        differing = [name for name in _CONDITION_LABELS if len({getattr(each, name) for each in similar}) > 1]
        differing += [
            name for name in ("rtt_ms", "contended") if name not in differing and getattr(similar[0], name)
        ]
        for each in similar:
            titles[each] = " · ".join(
                [*names, *(_CONDITION_LABELS[key].format(getattr(each, key)) for key in differing)]
            )
    return titles


def subject_order(samples: Samples, baseline: str | None = None) -> list[str]:
    """Return the subjects with the baseline first, and the others in the order that the run named them.

    Rows without a manifest follow the order of the bundled subjects file.
    """
    named = samples.settings.get("subjects")
    bundled = DataFolders.open().entries("config/subjects.toml", "subjects", "subjects")
    present = {arm.subject for group in samples.groups.values() for arm in group.arms}
    listed = [
        name for name in (*(named if isinstance(named, list) else ()), *bundled) if isinstance(name, str)
    ]
    if baseline is not None and baseline not in present:
        raise InputError(f"--baseline: {unknown('subject', baseline, present)}")
    return [name for name in dict.fromkeys([baseline or "", *listed, *sorted(present)]) if name in present]


def within_run(
    samples: Samples, baseline: str | None, warnings: list[str], include_agents: bool = True
) -> Iterator[Layout]:
    """Yield a layout that compares the subjects, for each set of conditions in one run."""
    order = subject_order(samples, baseline)
    chosen = (group for c, group in samples.groups.items() if include_agents or not (c.agent or c.solver))
    groups = {pool.group.conditions: pool for pool in pool_machines(chosen)}
    titles = _titles(list(groups))
    failed = {problem.subject for problem in samples.problems if problem.status != "skipped"}
    if len({(c.lane, c.workload) for c in titles}) < len(titles):
        warnings.append(
            "rows from different machines, profiles or versions are not pooled: each has its table"
        )
    for conditions, (group, main_rounds, machines) in groups.items():
        if main_rounds is not None:
            titles[conditions] += f" · ratios from {machines} machines, values from {conditions.machine_id}"
        arms = dict(sorted(group.labelled().items(), key=lambda item: order.index(item[1].subject)))
        if not arms:
            continue
        first = next(iter(arms.values()))
        if (baseline or order[0] in failed) and first.subject != order[0]:
            warnings.append(
                f"{conditions.scenario}: {order[0]} measured nothing; {first.subject} is the baseline"
            )
        if len(group.runs) > 1:
            warnings.append(f"{titles[conditions]} pools {len(group.runs):,} runs; no pair spans two of them")
        if len({arm.subject for arm in arms.values()}) < len(arms):
            warnings.append("versions of one subject are not pooled: each has its column")
        yield Layout(
            title=titles[conditions],
            conditions=conditions,
            contract=group.contract,
            columns={label: group.arms[arm] for label, arm in arms.items()},
            kinds={label: arm.subject_kind for label, arm in arms.items()},
            paired=True,
            control=next((label for label, arm in arms.items() if arm.control_of == first.subject), None),
            main_rounds=main_rounds,
            stops_early=samples.stops_early,
        )


def best_of_kind(layout: Layout, metric: Metric) -> tuple[Layout, dict[str, str]] | None:
    """Return a layout whose baseline is, in each operation, the best subject of the baseline's kind.

    The second value says which subject that is, by operation.
    """
    baseline = next(iter(layout.columns))
    kind = layout.kinds[baseline]
    same_kind = [label for label, other in layout.kinds.items() if other == kind]
    if len(same_kind) < 2 or layout.control or not layout.paired or layout.contract.of_commands:
        return None
    winners, sign = {}, 1 if metric.better == "lower" else -1
    for operation in dict.fromkeys(name for label in same_kind for name in layout.columns[label]):
        cells = {label: layout.columns[label].get(operation) for label in same_kind}
        values = {
            label: layout.on_main_machine(cell.values(metric), metric)
            for label, cell in cells.items()
            if cell
        }
        medians = {label: median(own.values()) for label, own in values.items() if own}
        if medians:
            winners[operation] = min(medians, key=lambda label: sign * medians[label])
    best = f"best {kind}"
    columns = {best: {operation: layout.columns[label][operation] for operation, label in winners.items()}}
    columns |= {label: dict(cells) for label, cells in layout.columns.items() if label not in same_kind[1:]}
    return replace(layout, columns=columns, kinds={best: kind, **layout.kinds}), winners


def across_runs(old: Samples, new: Samples, warnings: list[str]) -> Iterator[Layout]:
    """Yield layouts that compare each subject of the new run with itself in the old run."""
    before, after = _by_workload(old, warnings), _by_workload(new, warnings)
    for key in dict.fromkeys((*before, *after)):
        title = " · ".join(key[1:])
        if key not in before or key not in after:
            warnings.append(
                f"{title} is only in the {OLD if key in before else NEW} run, and is not compared"
            )
            continue
        then, now = before[key].conditions, after[key].conditions
        changed = [name for name in _CONDITION_LABELS if getattr(then, name) != getattr(now, name)]
        if "machine_id" in changed:
            warnings.append("the runs are from different machines, so a ratio compares the machines too")
            changed.remove("machine_id")
        if changed:
            words = ", ".join(
                f"{_CONDITION_LABELS[n].format(getattr(then, n))} against {getattr(now, n)}" for n in changed
            )
            warnings.append(f"{title} is not compared, since the work differs: {words}")
            continue
        yield from _same_subjects(title, before[key], after[key], warnings)


def _by_workload(samples: Samples, warnings: list[str]) -> dict[tuple[str, ...], Group]:
    groups: dict[tuple[str, ...], Group] = {}
    for pool in pool_machines(samples.groups.values()):
        group = samples.groups[conditions := pool.group.conditions]
        if pool.main_rounds is not None:
            warnings.append(
                f"{samples.file.path} ran on several machines; a table has only the one with most rounds"
            )
        if groups.setdefault((conditions.lane, *conditions.workload), group) is not group:
            raise InputError(
                f"{samples.file.path}: holds {conditions.scenario} from several machines, profiles "
                "or versions; to compare two runs, give each in a file of its own"
            )
    return groups


def _same_subjects(title: str, before: Group, after: Group, warnings: list[str]) -> Iterator[Layout]:
    then, now = before.labelled(), after.labelled()
    for label in dict.fromkeys((*then, *now)):
        if label not in then or label not in now:
            warnings.append(f"{label} was measured only in the {OLD if label in then else NEW} run")
            continue
        if then[label].kind_version != now[label].kind_version:
            warnings.append(f"the commands of {label} changed between the runs")
        versions = " to ".join(dict.fromkeys(str(side[label].subject_version) for side in (then, now)))
        yield Layout(
            title=f"{title} · {label} {versions} · unpaired",
            conditions=after.conditions,
            contract=after.contract,
            columns={OLD: before.arms[then[label]], NEW: after.arms[now[label]]},
            kinds={OLD: then[label].subject_kind, NEW: now[label].subject_kind},
            paired=False,
        )
