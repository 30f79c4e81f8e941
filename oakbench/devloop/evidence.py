"""Collects what a gate's rounds show, and chooses which round to run next."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import median

from oakbench.devloop.check import SUSPECT, MetricCheck, Rules, State, Workload
from oakbench.execution.counters import COUNTED_METRICS
from oakbench.reporting.statistics import NoiseFloor, log_ratio
from oakbench.rows import FAILURE_STATUSES, Row
from oakbench.rows.metrics import Metric
from oakbench.runner.plan import declared_name
from oakbench.scenarios.lanes import Lane

URGENT = 5
"""With this much evidence of a worsening, a check's operation is timed without the others of its scenario."""
_SHARE_AFTER_FINDING = 0.4
_ROUNDS_TO_SUSPECT = 2
"""Even a gross regression has too little evidence before this many rounds."""
_GAPS = ("capability_gap:", "not_in_history:")
_PREREQUISITE = "prerequisite_failed:"


class Result(StrEnum):
    PASS = "PASS"
    REGRESSED = "REGRESSED"
    INCONCLUSIVE = "INCONCLUSIVE"
    NOT_MEASURED = "NOT MEASURED"


@dataclass(frozen=True, slots=True)
class FailedOperation:
    """An operation that a build did not do."""

    lane: str
    scenario: str
    track: str
    operation: str
    subject: str
    status: str
    reason: str


def gated_metrics(lane: Lane, operation: str) -> list[Metric]:
    contract = lane.contract
    return [
        contract.metrics[name]
        for name in contract.gated_metrics
        if name not in lane.ungated.get(operation, ())
    ]


class GateEvidence:
    """The state of every check, and the operations that failed."""

    def __init__(
        self,
        lanes: Mapping[str, Lane],
        workloads: Sequence[Workload],
        arms: tuple[str, str],
        kinds: Collection[str],
        threshold: float,
        repeats: Mapping[str, int] | None = None,
        is_screened: Callable[[Workload, str], bool] = lambda _workload, _operation: False,
    ) -> None:
        """`repeats` gives each lane's number of calls in a trial, if that is not 1."""
        self._arms, self._repeats, self._is_screened = arms, repeats or {}, is_screened
        self._noisy = {
            name: frozenset().union(*map(lane.contract.noisy_metrics, kinds)) for name, lane in lanes.items()
        }
        self._gated = {
            (workload, name): [
                metric
                for metric in gated_metrics(lanes[workload.lane], name)
                if metric.name not in COUNTED_METRICS
            ]
            for workload in workloads
            for name in lanes[workload.lane].scenarios[declared_name(workload.scenario)].row_names
        }
        comparisons = sum(
            metric.name in self._noisy[workload.lane]
            for (workload, _), metrics in self._gated.items()
            for metric in metrics
        )
        self.rules = Rules(threshold, comparisons)
        self.checks: dict[Workload, dict[tuple[str, str], MetricCheck]] = {
            workload: {} for workload in workloads
        }
        self.compared_pairs = 0
        self.rounds: Counter[Workload] = Counter()
        self.seconds: dict[Workload, list[float]] = defaultdict(list)
        self.broken: dict[FailedOperation, None] = {}
        """The operations that the baseline did and the candidate did not."""
        self.unjudged: dict[FailedOperation, None] = {}
        """The operations that could not be compared. Any of them prevents a pass."""
        self.gaps: dict[FailedOperation, None] = {}
        """The operations that the baseline does not have."""
        self._faulty: set[tuple[Workload, str]] = set()
        """The operations that a build did not do in some round, for which no more rounds are run."""
        self._timed_out: set[Workload] = set()

    def add_round(self, workload: Workload, rows: Iterable[Row], seconds: float | None = None) -> None:
        by_arm: dict[str, dict[str, Row]] = defaultdict(dict)
        for row in rows:
            by_arm[row["subject"]][row["operation"]] = row
        baseline, candidate = (by_arm[name] for name in self._arms)
        for operation, before in baseline.items():
            after = candidate[operation]
            if before["status"] == after["status"] == "ok":
                self._add_pair(workload, before, after)
            else:
                self._add_fault(workload, before, after)
                self._faulty.add((workload, operation))
                if "timeout" in (before["status"], after["status"]):
                    self._timed_out.add(workload)
        self.rounds[workload] += 1
        if seconds is not None:
            self.seconds[workload].append(seconds)

    def _add_pair(self, workload: Workload, before: Row, after: Row) -> None:
        checks, operation = self.checks[workload], before["operation"]
        self.compared_pairs += 1
        for metric in self._gated[workload, operation]:
            old, new = metric.samples(before), metric.samples(after)
            if old and new:
                if (operation, metric.name) not in checks:
                    noisy = metric.name in self._noisy[workload.lane]
                    checks[operation, metric.name] = MetricCheck(
                        workload, operation, metric, noisy, self.rules, self._is_screened(workload, operation)
                    )
                checks[operation, metric.name].add_trial(list(zip(old, new, strict=False)))
            elif old:
                why = after["measurement_source"].get(metric.name, "unmeasured")
                self.unjudged[
                    FailedOperation(*workload, operation, after["subject"], f"no {metric.name}", why)
                ] = None

    def _add_fault(self, workload: Workload, before: Row, after: Row) -> None:
        row = after if before["status"] == "ok" else before
        reason = row["skip_reason"] or row["detail"]
        if row is after:
            faults = self.broken
        elif reason.startswith(_GAPS):
            faults = self.gaps
        else:
            faults = self.unjudged
        fault = FailedOperation(*workload, row["operation"], row["subject"], row["status"], reason)
        known = any(
            replace(other, reason=reason) == fault
            or (faults is not self.gaps and other.status == "skipped" and other.reason == reason)
            for other in faults
        )
        if not known and not (reason.startswith(_PREREQUISITE) and faults):  # its cause is already there
            faults[fault] = None

    def _undecided_by_operation(self, workload: Workload) -> Iterator[tuple[str, MetricCheck]]:
        """Yield the checks that more rounds could decide. After a timeout, each round would take too long."""
        if workload not in self._timed_out:
            for (operation, _), check in self.checks[workload].items():
                if check.state is State.UNDECIDED and (workload, operation) not in self._faulty:
                    yield operation, check

    def improving(self, workload: Workload) -> list[tuple[str, MetricCheck]]:
        """Return the checks that more rounds could show to be better, if the gate has nothing else to say."""
        checks = () if self.regressed or self.unjudged else self.checks[workload].items()
        return [(operation, check) for (operation, _), check in checks if check.may_have_improved]

    def _undecided(self, workload: Workload) -> list[MetricCheck]:
        return [check for _, check in self._undecided_by_operation(workload)]

    def next_calls(self, workload: Workload) -> dict[str, int] | None:
        """Return how often the next round should time each operation, or None to time them all once.

        If any operations seem to be worse, the other undecided ones wait. An operation that failed is always
        included, so that its failure is not blamed on a later step.
        """
        if not self.rounds[workload]:
            return None
        undecided = list(self._undecided_by_operation(workload))
        least = SUSPECT if self.slower_operations else URGENT
        urgent = [(name, check) for name, check in undecided if check.suspicion >= least]
        faults = (f for f in (*self.broken, *self.unjudged) if (f.lane, f.scenario, f.track) == workload)
        calls = {fault.operation: 1 for fault in faults}
        for name, check in urgent or undecided or self.improving(workload):
            calls[name] = max(calls.get(name, 1), check.calls_wanted(self._repeats.get(workload.lane, 1)))
        return calls

    @property
    def slower_operations(self) -> list[tuple[Workload, str]]:
        """The operations that have regressed in a metric of time."""
        found = (
            (workload, operation)
            for workload, checks in self.checks.items()
            for (operation, _), check in checks.items()
            if check.state is State.REGRESSED and check.unit == "ms"
        )
        return list(dict.fromkeys(found))

    def is_open(self, workload: Workload) -> bool:
        return not self.rounds[workload] or bool(self._undecided(workload))

    @property
    def regressed(self) -> bool:
        return bool(self.broken) or any(
            check.state is State.REGRESSED for checks in self.checks.values() for check in checks.values()
        )

    @property
    def result(self) -> Result:
        if self.regressed:
            return Result.REGRESSED
        if not any(self.checks.values()):
            return Result.NOT_MEASURED
        states = {check.state for checks in self.checks.values() for check in checks.values()}
        unsettled = self.unjudged or State.UNDECIDED in states or any(map(self.is_open, self.checks))
        return Result.INCONCLUSIVE if unsettled else Result.PASS

    def urgency(self, workload: Workload) -> tuple[float, int]:
        """Rank a workload for the next round: by its evidence of a worsening, and then by fewest rounds."""
        suspicion = max((check.suspicion for check in self._undecided(workload)), default=0)
        return suspicion, -self.rounds[workload]

    def round_seconds(self, workload: Workload) -> float:
        """Estimate how long the workload's next round will take."""
        recent = self.seconds[workload][-3:]
        return min(recent) if recent else 0.0

    def seconds_to_settle(self) -> float:
        return sum(
            self.round_seconds(workload)
            * max((check.rounds_to_settle() for check in self._undecided(workload)), default=0)
            for workload in self.checks
        )


def sample(
    evidence: GateEvidence,
    run_round: Callable[[Workload, int, Mapping[str, int] | None], Iterable[Row]],
    clock: Callable[[], float],
    budget_s: float,
    max_rounds: int | None = None,
) -> None:
    """Give rounds to the most urgent undecided workload, until every check is decided or time is up.

    `clock` gives the seconds since the gate began. Every workload gets its first round whatever the time, so
    that a broken operation is always found. Once an operation is known to be slower, the verdict cannot
    change, so the later part of the budget goes only to other checks that seem to be worse. Time that is
    left after a pass goes to the checks that seem to be better.
    """

    def has_time(workload: Workload) -> bool:
        may_be_worse = evidence.rounds[workload] < _ROUNDS_TO_SUSPECT or evidence.urgency(workload)[0] > 0
        share = 1 if may_be_worse or not evidence.slower_operations else _SHARE_AFTER_FINDING
        return clock() + evidence.round_seconds(workload) <= budget_s * share

    def affordable(is_wanted: Callable[[Workload], object]) -> list[Workload]:
        return [
            workload
            for workload in evidence.checks
            if is_wanted(workload)
            and (max_rounds is None or evidence.rounds[workload] < max_rounds)
            and has_time(workload)
        ]

    while True:
        unseen = [workload for workload in evidence.checks if not evidence.rounds[workload]]
        due = unseen or affordable(evidence.is_open) or affordable(evidence.improving)
        if not due:
            return
        workload = max(due, key=evidence.urgency)
        started = clock()
        rows = list(run_round(workload, evidence.rounds[workload] + 1, evidence.next_calls(workload)))
        evidence.add_round(workload, rows, clock() - started)


class ControlRounds:
    """What the first rounds show of the machine: the baseline against itself, and against the guardrail."""

    def __init__(self, subjects: Sequence[str], time: Metric) -> None:
        self._baseline, self._candidate, self._control, *self._guardrails = subjects
        self._time = time
        self._ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.warnings: dict[str, None] = {}

    def add_round(self, rows: Iterable[Row]) -> None:
        times: dict[str, dict[str, float]] = defaultdict(dict)
        for row in rows:
            if row["status"] == "ok" and (value := self._time.value(row)) is not None:
                times[row["subject"]][row["operation"]] = value
            elif row["subject"] in (self._control, *self._guardrails):
                self._warn_of(row)
        pairs = [(self._baseline, self._control)]
        pairs += [
            (guardrail, arm) for guardrail in self._guardrails for arm in (self._baseline, self._candidate)
        ]
        for first, second in pairs:
            self._ratios[first, second] += [
                log_ratio(before, times[second][operation], self._time.margin)
                for operation, before in times[first].items()
                if operation in times[second]
            ]

    def _warn_of(self, row: Row) -> None:
        is_control = row["subject"] == self._control
        who = f"{self._baseline}, measured again," if is_control else f"the guardrail {row['subject']}"
        if row["status"] in FAILURE_STATUSES:
            where = f"{row['scenario']} {row['operation']}"
            self.warnings[f"{who} is {row['status']} in {where}: {row['detail']}"] = None
        elif row["subject_version"] is None and not is_control:
            self.warnings[f"{who} was skipped: {row['skip_reason']}"] = None

    @property
    def noise(self) -> NoiseFloor | None:
        return NoiseFloor.of(self._ratios[self._baseline, self._control])

    @property
    def against_guardrail(self) -> dict[str, float]:
        """Each arm's median time over the guardrail's, across operations."""
        return {
            arm: math.exp(median(ratios))
            for (first, arm), ratios in self._ratios.items()
            if first in self._guardrails and ratios
        }
