"""The counted pass: finds extra work that is too small for a clock to see."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median

from oakbench.devloop.check import Finding, State, Workload
from oakbench.devloop.evidence import FailedOperation, gated_metrics
from oakbench.reporting.statistics import Ratio, log_ratio
from oakbench.rows import FAILURE_STATUSES, Row
from oakbench.rows.metrics import Metric
from oakbench.runner.run import Run
from oakbench.scenarios.lanes import Lane
from oakbench.vcs.trials import VcsTrials

ROUNDS = 4
"""The rounds of a workload in which a count seems to have moved. Other workloads get one."""
THRESHOLD = 0.01

_Counts = dict[tuple[str, str], tuple[list[float], list[float]]]
"""The baseline's counts and the candidate's, by operation and metric."""


class CountedPass:
    def __init__(self, run: Run[VcsTrials], lane: Lane, threshold: float) -> None:
        self._run, self._lane, self._threshold = run, lane, threshold
        self._arms = run.setup.plan.subjects
        self._metrics = [name for counter in run.setup.trials.counters for name in counter.metrics]
        self.warnings: dict[str, None] = {}
        self.unjudged: dict[FailedOperation, None] = {}
        """The gated counts that could not be taken. Any of them prevents a pass."""

    def findings(
        self,
        workloads: Iterable[Workload],
        on_round: Callable[[Workload], None],
        operations: Sequence[str] | None,
    ) -> Iterator[Finding]:
        for workload in workloads:
            counts: _Counts = defaultdict(lambda: ([], []))
            found: list[Finding] = []
            for number in range(1, ROUNDS + 1):
                on_round(workload)
                round_ = self._run.setup.plan.round(workload.scenario, workload.track, number)
                round_ = replace(round_, calls=dict.fromkeys(operations or (), 1))
                self._add(workload, counts, self._run.run_round(round_))
                found = [self._finding(workload, *key, *both) for key, both in counts.items() if all(both)]
                if all(finding.state is State.PASSED for finding in found):
                    break
            yield from found

    def _add(self, workload: Workload, counts: _Counts, rows: Iterable[Row]) -> None:
        for row in rows:
            for name in self._metrics:
                if row["status"] in FAILURE_STATUSES:
                    self._not_counted(workload, row, name, row["detail"])
                elif row["status"] == "ok" and row[name] is None:
                    self._not_counted(workload, row, name, row["measurement_source"][name])
                elif row["status"] == "ok":
                    counts[row["operation"], name][self._arms.index(row["subject"])].append(row[name])

    def _not_counted(self, workload: Workload, row: Row, name: str, why: str) -> None:
        if self._is_gated(row["operation"], name) and row.get("workers") is None:  # a race is never counted
            failed = FailedOperation(*workload, row["operation"], row["subject"], f"no {name}", why)
            self.unjudged[failed] = None
        else:
            warning = f"not counted: {row['subject']} in {row['scenario']} {row['operation']}: {why}"
            self.warnings[warning] = None

    def _is_gated(self, operation: str, name: str) -> bool:
        return any(metric.name == name for metric in gated_metrics(self._lane, operation))

    def _finding(
        self, workload: Workload, operation: str, name: str, before: list[float], after: list[float]
    ) -> Finding:
        """Compare the counts. The ratio's bounds are their extremes, and not a confidence interval."""
        metric = self._lane.contract.metrics[name]
        ratio = Ratio.from_logs(
            log_ratio(median(before), median(after), metric.margin or 1),
            log_ratio(max(before), min(after), metric.margin or 1),
            log_ratio(min(before), max(after), metric.margin or 1),
        )
        state = State.PASSED
        rose, fell = (_apart(*pair, metric, self._threshold) for pair in ((before, after), (after, before)))
        if rose and self._is_gated(operation, name):
            state = State.REGRESSED
        elif rose or fell:
            state = State.CHANGED
        rounds = min(len(before), len(after))
        return Finding(
            *workload, operation, name, metric.unit, state, median(before), median(after), ratio, rounds
        )


def _apart(low: Sequence[float], high: Sequence[float], metric: Metric, share: float) -> bool:
    """Whether all of `high` is above all of `low`, by more than the share and the margin."""
    return min(high) > max(low) + max(max(low) * share, metric.margin)
