"""Builds the content of a report, independent of its format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any, NamedTuple

from oakbench.documents.units import plural
from oakbench.errors import InputError, pick, unknown
from oakbench.reporting import layout as layouts
from oakbench.reporting.comparison import (
    TOTAL,
    Conclusion,
    Measure,
    MetricTable,
    compare,
    values_by_operation,
)
from oakbench.reporting.layout import Layout
from oakbench.reporting.samples import Problem, Samples
from oakbench.reporting.statistics import Ratio
from oakbench.reporting.success import Success, is_named, successes
from oakbench.results.labels import Labels
from oakbench.rows.contracts import COMMON_KEYS, Contract
from oakbench.rows.metrics import PEAK_MEMORY, TIME, Metric

RECALL = "information_recall"

_ALWAYS_SHOWN = (
    TIME,
    PEAK_MEMORY,
    "tool_calls",
    "command_tokens",
    "output_tokens",
    RECALL,
    "background_cpu_ms",
)
_MOST_WARNINGS = 50
_UNPAIRED = (
    "the two runs did not take turns, so anything that changed on the machine between them reads as a "
    "difference; `oakbench devloop` compares two builds in turns"
)


@dataclass(frozen=True, slots=True)
class Section:
    """One layout, with its table for each metric."""

    layout: Layout
    labels: Labels
    title: str
    """The layout's title in plain words."""
    tables: dict[str, MetricTable] = field(default_factory=dict)
    winners: Mapping[str, str] = field(default_factory=dict)
    """If the baseline is the best of a kind: which subject that is, by operation."""

    def median(self, name: str, operation: str, label: str) -> float | None:
        """Return the median of any metric, whether or not the report compares it."""
        cell, metric = (
            self.layout.columns.get(label, {}).get(operation),
            self.layout.contract.metrics.get(name),
        )
        return median(values.values()) if cell and metric and (values := cell.values(metric)) else None

    def is_total(self, operation: str) -> bool:
        return operation == TOTAL or operation in self.layout.totals

    def operation_label(self, operation: str) -> str:
        if operation == TOTAL:
            return "all operations together"
        return self.labels.operation(operation, self.layout.conditions.scenario)

    def subject_label(self, subject: str) -> str:
        return f"{self.baseline}, measured again" if subject == self.layout.control else subject

    @property
    def baseline(self) -> str:
        return next(iter(self.layout.columns))

    @property
    def rounds(self) -> int:
        return max(len(cell.rounds) for cells in self.layout.columns.values() for cell in cells.values())

    @property
    def left_out(self) -> dict[str, int]:
        found = {
            label: sum(c.left_out for c in cells.values()) for label, cells in self.layout.columns.items()
        }
        return {label: count for label, count in found.items() if count}


class LocatedComparison(NamedTuple):
    """One comparison, with the section, operation, subject and metric that it belongs to."""

    section: Section
    operation: str
    subject: str
    metric: Metric
    measure: Measure
    base: Measure | None


class Loss(NamedTuple):
    where: str
    operation: str
    rival: str
    ratio: Ratio | None
    own: float
    theirs: float


@dataclass(frozen=True, slots=True)
class Report:
    sources: Sequence[Samples]
    sections: Sequence[Section]
    metrics: Sequence[Metric]
    """The metrics that have any value. The first is the leading metric, which the summary is about."""
    confidence: Mapping[str, float | None]
    warnings: Sequence[str]
    subject: str | None
    """The subject whose losses are ranked."""
    metrics_chosen: bool
    best: Sequence[Section]
    """The comparisons with the best subject of the baseline's kind, in the leading metric."""
    successes: Sequence[Success]

    @property
    def subjects(self) -> list[str]:
        labels = [label for section in self.sections for label in section.layout.columns]
        return list(dict.fromkeys([*labels, *(s.subject for each in self.successes for s in each.subjects)]))

    @property
    def labels(self) -> Labels:
        return next(iter(self.sources[-1].labels.values()))

    @property
    def problems(self) -> list[Problem]:
        return [problem for source in self.sources for problem in source.problems]

    @property
    def statuses(self) -> Counter[str]:
        return sum((source.statuses for source in self.sources), Counter())

    def results(self, metric: str, totals: bool = False) -> Iterator[LocatedComparison]:
        for section in self.sections:
            if (table := section.tables.get(metric)) is None:
                continue
            sums = {TOTAL, *section.layout.totals}
            for operation, line in table.lines.items():
                if totals or operation not in sums:
                    base = line.get(section.baseline)
                    for subject, measure in line.items():
                        yield LocatedComparison(section, operation, subject, table.metric, measure, base)

    def comparisons_by_pair(self) -> dict[tuple[str, str], list[LocatedComparison]]:
        """Return the comparisons in the leading metric, by subject and baseline."""
        found: dict[tuple[str, str], list[LocatedComparison]] = {}
        if not self.metrics:
            return found
        for result in self.results(self.metrics[0].name):
            if result.measure.conclusion:
                found.setdefault((result.subject, result.section.baseline), []).append(result)
        return found

    def losses(self, subject: str) -> list[Loss]:
        """Return where the subject is shown to be worse in the leading metric, worst first."""
        found = []
        for (other, baseline), results in self.comparisons_by_pair().items():
            for section, operation, _, _, measure, base in results:
                where, ratio = section.layout.title, measure.ratio
                if base and other == subject and measure.conclusion is Conclusion.WORSE:
                    found.append(Loss(where, operation, baseline, ratio, measure.median, base.median))
                elif base and baseline == subject and measure.conclusion is Conclusion.BETTER:
                    found.append(
                        Loss(where, operation, other, ratio and ratio.inverse(), base.median, measure.median)
                    )
        return sorted(found, key=lambda loss: -loss.ratio.size if loss.ratio else -float("inf"))

    def manifests(self) -> list[dict[str, Any]]:
        found = (source.file.manifest() for source in self.sources)
        return [
            {key: value for key, value in each.items() if key not in ("contract", "labels")}
            for each in found
            if each
        ]


def build_report(
    sources: Sequence[Samples],
    baseline: str | None = None,
    metrics: Sequence[str] | None = None,
    subject: str | None = None,
    ks: Sequence[int] | None = None,
    for_summary: bool = False,
) -> Report:
    """Build the report of one run, or the comparison of an old run with a new one.

    With `for_summary`, only the metrics that a summary shows are compared, which is quicker.
    """
    warnings = [warning for source in sources for warning in _warnings(source)]
    first_solver = baseline  # --baseline may name a solver instead of a subject
    if len(sources) == 1:  # an agent's scenarios get a table each only for the metrics that are asked for
        if any(is_named(column, baseline) for each in sources[0].cohorts.values() for column in each):
            baseline = None
        within = layouts.within_run(sources[0], baseline, warnings, bool(metrics) or not sources[0].cohorts)
        sections = _sections(list(within), sources[0])
    elif baseline is not None:
        raise InputError("with two runs, the old one is the baseline; drop --baseline")
    else:
        warnings.append(_UNPAIRED)
        sections = _sections(list(layouts.across_runs(sources[0], sources[1], warnings)), sources[1])
    contracts = {key.lane: group.contract for source in sources for key, group in source.groups.items()}
    known = {name: metric for contract in contracts.values() for name, metric in contract.metrics.items()}
    names = metrics or [name for contract in contracts.values() for name in _default_metrics(contract)]
    leaders = [
        name
        for name in names
        if not metrics and known[name].leads and _is_in_every_section(sections, known[name])
    ]
    if not metrics:
        own = [
            name for labels in sources[-1].labels.values() for name in labels.summary_metrics if name in known
        ]
        names = [*names[:2], *own] if for_summary else [*names, *own]
    confidence = {}
    for name in dict.fromkeys([*leaders, *names]):
        pick("metric", name, known)
        tables, level = compare([section.layout for section in sections], name)
        for section, table in zip(sections, tables, strict=True):
            if table:
                section.tables[name], confidence[name] = table, level
        if metrics and name not in confidence:
            of_agents = any(source.cohorts for source in sources)  # their tables take only solved trials
            warnings.append(f"no solved trial has {name}" if of_agents else f"{name} is null in every row")
    shown = [section for section in sections if section.tables]
    measured = [known[name] for name in confidence]
    warnings, best = (
        list(dict.fromkeys(warnings)),
        _best_of_kind_sections(shown, measured[0]) if measured and not for_summary else [],
    )
    solved = [
        each
        for s in sources
        for each in successes(
            s.cohorts, layouts.subject_order(s, baseline), first_solver, ks or s.settings.get("k")
        )
    ]
    for k in ks or (k for source in sources for k in source.settings.get("k") or ()):
        if lacking := [
            s.subject
            for each in solved
            if not each.cohort.scripted
            for s in each.subjects
            if k not in s.repeated
        ]:
            warnings.append(
                f"{lacking[0]} has no pass@{k}, since some task has fewer scored trials than that"
            )
    if (more := len(warnings) - _MOST_WARNINGS) > 1:
        warnings[_MOST_WARNINGS:] = [f"and {more:,} more"]
    report = Report(sources, shown, measured, confidence, warnings, subject, bool(metrics), best, solved)
    if subject is not None and subject not in report.subjects:
        raise InputError(f"--subject: {unknown('measured subject', subject, report.subjects)}")
    return report


def _is_in_every_section(sections: Sequence[Section], metric: Metric) -> bool:
    return all(next(values_by_operation(section.layout, metric), None) for section in sections)


def _sections(found: Sequence[Layout], source: Samples) -> list[Section]:
    """Give each layout its title in plain words. It names the track only if there are several."""
    names_track = len({layout.conditions.track for layout in found}) > 1
    sections = []
    for layout in found:
        conditions, labels = layout.conditions, source.labels[layout.conditions.lane]
        rest = layout.title.removeprefix(f"{conditions.scenario} · {conditions.track}").replace(" · ", ", ")
        track = f", {labels.track(conditions.track)}" if names_track else ""
        sections.append(Section(layout, labels, labels.scenario(conditions.scenario) + track + rest))
    return sections


def _best_of_kind_sections(sections: Sequence[Section], metric: Metric) -> list[Section]:
    found = [(each, best) for each in sections if (best := layouts.best_of_kind(each.layout, metric))]
    tables, _ = compare([layout for _, (layout, _) in found], metric.name)
    return [
        replace(section, layout=layout, tables={metric.name: table}, winners=winners)
        for (section, (layout, winners)), table in zip(found, tables, strict=True)
        if table
    ]


def lane_specific_metrics(contract: Contract) -> list[str]:
    """Return the lane's metrics that not every lane has, such as the store's size."""
    return [name for name in contract.stored_metrics if name not in COMMON_KEYS]


def _default_metrics(contract: Contract) -> list[str]:
    names = (TIME, PEAK_MEMORY, *contract.gated_metrics, *_ALWAYS_SHOWN, *lane_specific_metrics(contract))
    return [name for name in names if name in contract.metrics]


def _warnings(source: Samples) -> Iterator[str]:
    yield from source.warnings
    manifest = source.file.manifest()
    if manifest and not manifest.get("complete"):
        can_resume = source.settings.get("purpose", "run") in ("run", "gate")
        remedy = "; --resume finishes it" if can_resume else ""
        yield f"the run {manifest.get('run_id')} is incomplete{remedy}"
    if source.settings.get("purpose") == "gate":
        yield "a gate stops as soon as its own tests decide, so its verdict may show more than this report"
    if source.cheap_oracle_rows:
        yield f"{plural(source.cheap_oracle_rows, 'row')} had cheap oracles, which restored no snapshot"
    if source.unchecked:
        yield source.unchecked_warning
    for subject in sorted(source.background_killed):
        yield f"{subject} left work running past the wait, so it used more CPU time than is shown"
