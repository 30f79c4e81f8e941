"""Replays trials of identical builds through the gate's own rules, with some of the times multiplied.

A replay draws recorded trials at random, and swaps each one's arms at random. A bias between two builds is
therefore hidden from it, and only the real gates can show one.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, linear_regression
from typing import NamedTuple

from oakbench.devloop.check import Workload
from oakbench.devloop.evidence import GateEvidence, Result, sample
from oakbench.rows import Row
from oakbench.rows.metrics import TIME, Metric

ARMS = ("baseline", "candidate")
ScenarioOperation = tuple[str, str]
_Call = Mapping[str, float]
"""The values of one call, by stored metric."""
_Trial = Sequence[tuple[_Call, _Call]]
"""The pairs of calls of one operation in one round."""


class _RoundCost(NamedTuple):
    calls: int
    untimed_s: float


@dataclass(slots=True)
class RecordedTrials:
    """The calls of real gates, and what their rounds cost."""

    metrics: Sequence[Metric]
    """The stored metrics that replays keep."""
    trials: dict[Workload, dict[str, list[_Trial]]] = field(default_factory=dict)
    _first_round_s: dict[Workload, list[float]] = field(default_factory=lambda: defaultdict(list))
    _costs: dict[Workload, list[_RoundCost]] = field(default_factory=lambda: defaultdict(list))

    def add_round(self, workload: Workload, rows: Iterable[Row], arms: Sequence[str], seconds: float) -> None:
        by_arm = {(row["subject"], row["operation"]): row for row in rows if row["status"] == "ok"}
        recorded: list[_Trial] = []
        for (subject, operation), row in by_arm.items():
            if subject == arms[0] and (other := by_arm.get((arms[1], operation))):
                recorded.append(list(zip(self._calls(row), self._calls(other), strict=False)))
                self.trials.setdefault(workload, {}).setdefault(operation, []).append(recorded[-1])
        if any(row["round"] == 1 for row in by_arm.values()):
            self._first_round_s[workload].append(seconds)
        elif recorded:
            pairs = list(itertools.chain(*recorded))
            self._costs[workload].append(_RoundCost(len(pairs), seconds - _timed_s(pairs)))

    def _calls(self, row: Row) -> list[_Call]:
        columns = {metric.name: values for metric in self.metrics if (values := metric.samples(row))}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    @property
    def operations(self) -> list[ScenarioOperation]:
        return [(workload.scenario, name) for workload, trials in self.trials.items() for name in trials]

    def round_seconds(self, workload: Workload, number: int, pairs: Sequence[tuple[_Call, _Call]]) -> float:
        """Estimate a round's duration: its timed calls, and untimed work that grows with their number."""
        costs = self._costs[workload]
        if number == 1 or not costs:
            return fmean(self._first_round_s[workload])
        if len({cost.calls for cost in costs}) == 1:
            return _timed_s(pairs) + fmean(cost.untimed_s for cost in costs)
        line = linear_regression([cost.calls for cost in costs], [cost.untimed_s for cost in costs])
        return _timed_s(pairs) + max(
            line.intercept + line.slope * len(pairs), min(c.untimed_s for c in costs)
        )

    def draw(self, workload: Workload, operation: str, calls: int, rng: random.Random) -> _Trial:
        """Return `calls` pairs, from one recorded trial if any has that many."""
        trials, pairs = self.trials[workload][operation], list[tuple[_Call, _Call]]()
        while len(pairs) < calls:
            enough = [trial for trial in trials if len(trial) >= min(calls - len(pairs), 2)]
            trial, is_swapped = rng.choice(enough or trials), rng.random() < 0.5
            pairs += ((second, first) if is_swapped else (first, second) for first, second in trial)
        return pairs[:calls]


def _timed_s(pairs: Iterable[tuple[_Call, _Call]]) -> float:
    return sum(call[TIME] for pair in pairs for call in pair) / 1000


class GateOutcome(NamedTuple):
    result: Result
    slower: Mapping[ScenarioOperation, float]
    """The operations that it called slower, each with the second at which it first said so."""
    seconds: float


def replay(
    recording: RecordedTrials,
    evidence: GateEvidence,
    budget_s: float,
    rng: random.Random,
    slowed: Collection[ScenarioOperation] = (),
    next_factor: Callable[[], float] = lambda: 1,
) -> GateOutcome:
    """Replay one gate. Each call of the `slowed` operations takes `next_factor()` times as long."""
    now, times = 0.0, [metric.name for metric in recording.metrics if metric.unit == "ms"]

    slower: dict[ScenarioOperation, float] = {}

    def note_findings() -> None:
        for workload, name in evidence.slower_operations:
            slower.setdefault((workload.scenario, name), now)

    def run_round(workload: Workload, number: int, calls: Mapping[str, int] | None) -> list[Row]:
        nonlocal now
        note_findings()
        rows, every_pair = list[Row](), []
        for operation, count in (calls or dict.fromkeys(recording.trials.get(workload, ()), 1)).items():
            pairs = list(recording.draw(workload, operation, count, rng))
            if (workload.scenario, operation) in slowed:
                for index, (first, second) in enumerate(pairs):
                    factor = next_factor()
                    pairs[index] = first, {n: v * factor if n in times else v for n, v in second.items()}
            rows += (
                _row(arm, operation, side) for arm, side in zip(ARMS, zip(*pairs, strict=True), strict=True)
            )
            every_pair += pairs
        now += recording.round_seconds(workload, number, every_pair) if every_pair else 0
        return rows

    sample(evidence, run_round, lambda: now, budget_s)
    note_findings()
    return GateOutcome(evidence.result, slower, now)


def _row(subject: str, operation: str, calls: Sequence[_Call]) -> Row:
    samples = {name: [call[name] for call in calls] for name in calls[0] if all(name in c for c in calls)}
    row = {"subject": subject, "operation": operation, "status": "ok", "measurement_source": {}}
    return {
        **row,
        **{name: values[0] for name, values in samples.items()},
        "repeats": len(calls),
        "samples": samples,
    }
