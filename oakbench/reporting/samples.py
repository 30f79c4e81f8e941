"""Sorts stored rows into the groups that may be compared, in one pass and with little memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from oakbench.documents.units import plural
from oakbench.errors import InputError
from oakbench.reporting import trials
from oakbench.reporting.cells import ROUNDS_PER_RUN, Cell
from oakbench.results import artifacts
from oakbench.results.labels import Labels
from oakbench.results.reader import ROWS, ParallelMap, RowsFile
from oakbench.rows import AGENT_KEY_FIELDS, SCRIPTED, UNSOLVED, Row, RowChecker, counts_in_statistics
from oakbench.rows.contracts import Contract
from oakbench.rows.metrics import TOKEN_FIELDS

_MAX_CACHED_KEYS = 100_000


class Conditions(NamedTuple):
    """Rows are pooled only if they agree in all of these."""

    lane: str
    scenario: str
    track: str
    profile: str | None
    machine_id: str | None
    fixture_version: int | None
    contract_version: int | None
    rtt_ms: float | None
    agent: str | None
    instruction_level: str | None
    model: str | None
    agent_version: str | None
    contended: bool | None
    solver: str | None

    @property
    def workload(self) -> tuple[str, ...]:
        """The names that make up a table's title, apart from the lane."""
        solver_names = dict.fromkeys((self.solver, self.agent, self.model, self.instruction_level))
        return self.scenario, self.track, *(str(name) for name in solver_names if name is not None)

    def named(self) -> dict[str, Any]:
        """Return the conditions by name. Those of an agent are left out if there is no agent or solver."""
        fields = self._fields if self.agent or self.solver else self._fields[: self._fields.index("agent")]
        return dict(zip(fields, self, strict=False))


class Arm(NamedTuple):
    """One version of one subject, which becomes a column of a table."""

    subject: str
    subject_kind: str
    subject_version: str | None
    kind_version: int | None
    control_of: str | None


_KEYS = (*Conditions._fields, *Arm._fields, "operation", "run_id")


@dataclass(slots=True)
class Group:
    conditions: Conditions
    contract: Contract
    arms: dict[Arm, dict[str, Cell]] = field(default_factory=dict)
    """Each arm's cells, by operation."""
    runs: dict[str | None, None] = field(default_factory=dict)

    def labelled(self) -> dict[str, Arm]:
        """Return the arms that measured anything, by column label. Two versions of a subject are two arms.

        A user's own command is left out if it ever failed, since little else says that it did its work.
        """
        arms = [arm for arm, cells in self.arms.items() if any(cell.rows for cell in cells.values())]
        if self.contract.of_commands:
            arms = [arm for arm in arms if not any(cell.left_out for cell in self.arms[arm].values())]
        names = Counter(arm.subject for arm in arms)
        return {
            arm.subject
            if names[arm.subject] == 1
            else f"{arm.subject}@{arm.subject_version}/{arm.subject_kind}.{arm.kind_version}": arm
            for arm in arms
        }


@dataclass(slots=True)
class Problem:
    """Rows that are not ok, with the first one's reason. Skips with the same reason are one problem."""

    subject: str
    status: str
    reason: str
    where: str | None
    rows: int = 0
    command: str | None = None
    """What prints the first one, if it is a solver's trial."""
    scenario: str | None = None
    operation: str | None = None
    solver: str | None = None
    """The solver or the agent, if the row is of one."""


class Samples:
    """The rows of one file, grouped by their conditions."""

    def __init__(self, file: RowsFile, parallel_map: ParallelMap | None = None) -> None:
        """With `parallel_map`, a large file is read in several processes."""
        self.file = file
        self.groups: dict[Conditions, Group] = {}
        self.statuses: Counter[str] = Counter()
        """Rows by status. An agent's own failure counts as UNSOLVED, since it is a result, not a finding."""
        self.cohorts: dict[trials.Cohort, dict[trials.Column, trials.SubjectTrials]] = {}
        self.warmups = 0
        self.cheap_oracle_rows = 0
        """The number of a gate's rows whose snapshots were never restored. Only older runs have any."""
        self.background_killed: set[str] = set()
        self.unchecked = False
        """Whether only its exit code vouches for some row."""
        self._problems: dict[tuple[Any, ...], Problem] = {}
        self._contracts: dict[str, tuple[Contract, list[str]]] = {}
        self._run_numbers: dict[str | None, int] = {}
        if not (parallel_map and file.is_large and self._read_in_parts(parallel_map)):
            self._read()
        if not self.groups:
            raise InputError(" ".join([f"{file.path}: holds no rows.", *file.warnings]))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings in the run's manifest, if it has any."""
        settings = (self.file.manifest() or {}).get("settings")
        return settings if isinstance(settings, dict) else {}

    @cached_property
    def labels(self) -> dict[str, Labels]:
        """The labels of each lane that the rows belong to."""
        manifest, scenarios = self.file.manifest(), dict[str, list[str]]()
        for conditions in self.groups:
            scenarios.setdefault(conditions.lane, []).append(conditions.scenario)
        return {lane: Labels.of_run(manifest, lane, names) for lane, names in scenarios.items()}

    @cached_property
    def location(self) -> Path:
        """The run's folder, or its file if it has none. Unlike `latest.jsonl`, no later run changes it."""
        path = self.file.path.resolve()
        return path.parent if path.name == ROWS else path

    @property
    def unchecked_warning(self) -> str:
        if self.settings.get("same_output"):
            return "nothing confirmed the output of a command in a round where no other gave the same"
        return "nothing checked the work, apart from the exit codes; --check or --same-output would"

    @property
    def stops_early(self) -> bool:
        """Whether the run went on only until it had an answer."""
        return self.settings.get("purpose") == "gate" or bool(self.settings.get("stops_early"))

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems.values())

    @property
    def run_ids(self) -> list[str]:
        return [str(run_id) for run_id in self._run_numbers if run_id]

    @property
    def warnings(self) -> list[str]:
        repeated = sum(cell.rows - len(cell.rounds) for *_, cell in self.cells())
        warnings = list(self.file.warnings)
        if repeated:
            warnings.append(
                f"{plural(repeated, 'row')} repeated another's run and round; only the last of each counts"
            )
        return warnings

    def origins(self) -> list[str]:
        """Return the machines, profiles and versions that the rows themselves name."""
        facts = [
            f"machine {c.machine_id}, {c.lane} {c.profile}, contract {c.contract_version}"
            for c in self.groups
        ]
        arms = (arm for group in self.groups.values() for arm in group.labelled().values())
        return list(dict.fromkeys([*facts, *(f"{arm.subject} {arm.subject_version}" for arm in arms)]))

    def cells(self) -> Iterator[tuple[Group, str, str, Cell]]:
        """Yield each cell, after its group, its subject's label and its operation."""
        for group in self.groups.values():
            for label, arm in group.labelled().items():
                yield from ((group, label, operation, cell) for operation, cell in group.arms[arm].items())

    def _read_in_parts(self, parallel_map: ParallelMap) -> bool:
        """Return False, with nothing read, if the file has to be read in one pass.

        That is so for solvers' trials, and for a damaged file, since only one pass knows its line numbers.
        """
        if "outcome" in next(iter(self.file), {}):
            return False
        try:
            parts: list[Samples] = parallel_map(Samples, self.file.parts())
        except InputError:
            return False
        held = {(*place, tuple(cell.metrics)) for part in parts for place, cell in part._placed_cells()}
        differ_in_metrics = len({each[:-1] for each in held}) < len(held)
        if differ_in_metrics or any(part.cohorts or part.file.warnings for part in parts):
            return False
        for part in parts:
            self._absorb(part)
        return True

    def _placed_cells(self) -> Iterator[tuple[tuple[Conditions, Arm, str], Cell]]:
        for conditions, group in self.groups.items():
            for arm, cells in group.arms.items():
                yield from (((conditions, arm, operation), cell) for operation, cell in cells.items())

    def _absorb(self, later: "Samples") -> None:
        """Add the rows that follow these in the same file."""
        numbers = [self._run_numbers.setdefault(run, len(self._run_numbers)) for run in later._run_numbers]
        for conditions, theirs in later.groups.items():
            group = self.groups.setdefault(conditions, Group(conditions, theirs.contract))
            group.runs |= theirs.runs
            for arm, cells in theirs.arms.items():
                own = group.arms.setdefault(arm, {})
                for name, cell in cells.items():
                    cell.renumber_runs(numbers)
                    own[name] = own[name].joined(cell) if name in own else cell
        for key, problem in later._problems.items():
            self._problems.setdefault(key, replace(problem, rows=0)).rows += problem.rows
        self.statuses.update(later.statuses)
        self.warmups += later.warmups
        self.cheap_oracle_rows += later.cheap_oracle_rows
        self.background_killed |= later.background_killed
        self.unchecked |= later.unchecked

    def _read(self) -> None:
        known: dict[tuple[Any, ...], tuple[Cell, int]] = {}
        counted = 0
        for number, _, row in self.file.lines():
            try:
                key = (*map(row.get, _KEYS),)
                if (found := known.get(key)) is None:
                    if len(known) > _MAX_CACHED_KEYS:
                        known.clear()
                    found = known[key] = self._find_cell(row)
                if counts_in_statistics(row):
                    if row.get("oracle_passed") is False or row.get("returncode"):
                        raise ValueError
                    if not -ROUNDS_PER_RUN // 2 <= row["round"] < ROUNDS_PER_RUN // 2:
                        raise ValueError
                    found[0].add(found[1] + row["round"], row)
                    counted += 1
                    self.cheap_oracle_rows += row.get("oracle_depth") == "cheap"
                    self.unchecked |= "unchecked" in row
                    if row.get("background_killed"):
                        self.background_killed.add(row["subject"])
                else:
                    self._leave_out(found[0], row)
                if "outcome" in row and not row["warmup"]:
                    trials.add(self.cohorts, row)
            except InputError:
                raise
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"{self.file.path}:{number}: {self._describe_damage(row)}") from error
        self.statuses["ok"] += counted

    def _find_cell(self, row: Row) -> tuple[Cell, int]:
        """Return the row's cell, and an offset that keeps its run's round numbers apart from other runs'."""
        conditions = Conditions._make(map(row.get, Conditions._fields))
        if conditions.lane not in self._contracts:
            contract = self.file.contract(conditions.lane)
            self._contracts[conditions.lane] = contract, contract.stored_metrics
        contract, metrics = self._contracts[conditions.lane]
        if conditions not in self.groups:
            self.groups[conditions] = Group(conditions, contract)
        group, run_id = self.groups[conditions], row.get("run_id")
        group.runs[run_id] = None
        cells = group.arms.setdefault(Arm._make(map(row.get, Arm._fields)), {})
        if row["operation"] not in cells:
            held = (m for m in metrics if m in row or not contract.metrics[m].on_request)
            fictitious = TOKEN_FIELDS if conditions.model == SCRIPTED else ()
            cells[row["operation"]] = Cell([m for m in held if m not in fictitious])
        run_number = self._run_numbers.setdefault(run_id, len(self._run_numbers))
        return cells[row["operation"]], run_number * ROUNDS_PER_RUN

    def _leave_out(self, cell: Cell, row: Row) -> None:
        cell.numbers(row)
        status, subject = UNSOLVED if trials.is_agents_failure(row) else row["status"], row["subject"]
        self.statuses[status] += 1
        if status == "ok":
            self.warmups += 1
            return
        cell.left_out += not row["warmup"]
        skipped = status == "skipped"
        reason = str(row.get("skip_reason" if skipped else "detail") or "no reason was stored")
        reason = f"{row['task_id']}: {reason}" if row.get("reference_passed") is False and skipped else reason
        names = (row.get(name) for name in ("scenario", "track", *AGENT_KEY_FIELDS, "operation"))
        where = (
            None if skipped else " · ".join(str(name) for name in dict.fromkeys(names) if name is not None)
        )
        key = subject, status, where or reason
        if key not in self._problems:
            solver = row.get("solver") or row.get("agent")
            place = row["scenario"], row["operation"], solver and str(solver)
            can_be_shown = artifacts.is_trial(row) and (not skipped or "artifacts" in row)
            command = (
                artifacts.show_command(self.location, artifacts.trial_name(row)) if can_be_shown else None
            )
            self._problems[key] = Problem(subject, status, reason, where, 0, command, *place)
        self._problems[key].rows += 1

    def _describe_damage(self, row: Row) -> str:
        problems = RowChecker(self.file.contract(row["lane"])).problems(row)
        return f"the row is damaged: {problems[-1] if problems else 'a number is out of range'}"
