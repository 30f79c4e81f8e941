"""Finds what is worse at the end of a range of commits, and measures how much of that lies between two."""

import itertools
import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import fmean, median

from oakbench.command_trials import OPERATION
from oakbench.comparisons.work import BuildsRun, CommandWork
from oakbench.devloop.check import State, Workload
from oakbench.devloop.verdict import Verdict
from oakbench.errors import OakbenchError
from oakbench.reporting.sequential import SequentialShift, evidence_above, evidence_below
from oakbench.reporting.statistics import Ratio, log_ratio
from oakbench.rows import Row
from oakbench.rows.metrics import TIME, Metric

ALPHA = 0.005
"""The chance that one measurement decides wrongly."""
STEP_SHARES = 1 / 3, 2 / 3
"""A commit is bad once it is shown to have over a third of the regression, or good below two thirds."""
CULPRIT_SHARES = 0.6, 0.8
"""Likewise for the commit that is blamed, against its parent."""
_GONE = 0.25
"""The regression has not come back if it is shown to be below this share of its first measurement."""
_SCALE = 0.1
"""This factor brings shares to the size of the log ratios that the bets are made for."""
_CALLS_TO_SEE_A_STALL = 40
_ROUNDS_WITHOUT_FAILURE = 5
_SHORT_MS = 100
_FEWEST_ROUNDS = 15
"""No budget ends a measurement before it has had the rounds that an answer takes."""
_ROLES = "good", "bad", "before", "after"


class Symptom(StrEnum):
    WORSE = "worse"
    STALLS = "stalls"
    """Only the mean is worse."""
    TIMEOUT = "timeout"
    FAILURE = "failure"


@dataclass(frozen=True, slots=True)
class Regression:
    lane: str
    scenario: str
    track: str
    operation: str
    symptom: str
    metric: str = TIME
    before: float | None = None
    after: float | None = None
    ratio: Ratio | None = None
    others: Sequence[str] = ()
    """The other operations that are worse."""

    @property
    def place(self) -> tuple[Workload, str]:
        return Workload(self.lane, self.scenario, self.track), self.operation


class Answer(StrEnum):
    BAD = "bad"
    GOOD = "good"
    SKIPPED = "skipped"
    GONE = "gone"
    """The two ends of the range no longer differ."""
    UNDECIDED = "undecided"


@dataclass(frozen=True, slots=True)
class Step:
    """What was measured of one commit, against an earlier one."""

    before: str
    after: str
    answer: str
    confirms: bool = False
    ratio: Ratio | None = None
    share: float | None = None
    """How much of the whole regression lies between the two."""
    rounds: int = 0
    detail: str | None = None


def regression_in(verdict: Verdict) -> Regression | None:
    """Choose the worst of a gate's findings: a timeout, then a worse metric, then a failure."""
    found = [
        Regression(f.lane, f.scenario, f.track, f.operation, Symptom.TIMEOUT)
        for f in verdict.broken
        if f.status == "timeout"
    ]
    for f in verdict.with_state(State.REGRESSED):
        symptom = Symptom.WORSE if f.stalls is None else Symptom.STALLS
        found.append(
            Regression(
                f.lane, f.scenario, f.track, f.operation, symptom, f.metric, f.baseline, f.candidate, f.ratio
            )
        )
    found += [
        Regression(f.lane, f.scenario, f.track, f.operation, Symptom.FAILURE)
        for f in verdict.broken
        if f.status in ("failed", "invalid")
    ]
    if not found:
        return None
    others = dict.fromkeys(each.operation for each in found if each.operation != found[0].operation)
    return replace(found[0], others=list(others))


def regression_of_command(
    run: BuildsRun, ends: Sequence[str], metrics: Sequence[Metric], threshold: float, budget_s: float
) -> Regression | Answer:
    """Time the user's command at both ends, and return the first of the metrics that is worse.

    Without a regression, return GOOD or UNDECIDED.
    """
    workload, started = CommandWork.workload, time.monotonic()
    pairs: dict[str, list[tuple[float, float]]] = {metric.name: [] for metric in metrics}
    answers: dict[str, Regression | Answer] = dict.fromkeys(pairs, Answer.UNDECIDED)
    for number in itertools.count(1):
        rows = {row["subject"]: row for row in run.round(workload, number, {OPERATION: 1}, ends)}
        if rows[ends[0]]["status"] == "ok" and rows[ends[1]]["status"] == "timeout":
            return Regression(*workload, OPERATION, Symptom.TIMEOUT)
        for metric in metrics:
            if answers[metric.name] is Answer.UNDECIDED:
                before, after = (_required(rows[name], metric, median) for name in ends)
                pairs[metric.name].append((before, after))
                answers[metric.name] = _judge_command(pairs[metric.name], metric, threshold)
        first = next((answer for answer in answers.values() if answer is not Answer.GOOD), Answer.GOOD)
        if first is not Answer.UNDECIDED:
            return first
        if time.monotonic() - started >= budget_s and number >= _FEWEST_ROUNDS:
            break
    return next((each for each in answers.values() if isinstance(each, Regression)), Answer.UNDECIDED)


def _judge_command(
    pairs: Sequence[tuple[float, float]], metric: Metric, threshold: float
) -> Regression | Answer:
    logs = [log_ratio(*pair, metric.margin) for pair in pairs]
    if not (is_worse := _decide(logs, math.log1p(threshold / 2), math.log1p(threshold))):
        return Answer.UNDECIDED if is_worse is None else Answer.GOOD
    old, new = (median(side) for side in zip(*pairs, strict=True))
    return Regression(*CommandWork.workload, OPERATION, Symptom.WORSE, metric.name, old, new, _ratio(logs))


def _decide(values: Sequence[float], low: float, high: float) -> bool | None:
    """True once the values are shown to lie above `low`, and False once below `high`. One must come true."""
    is_above, is_below = evidence_above(low, values) >= 1 / ALPHA, evidence_below(high, values) >= 1 / ALPHA
    if is_above and is_below:
        return median(values) > (low + high) / 2
    return is_above if is_above or is_below else None


def _ratio(logs: Sequence[float]) -> Ratio:
    shift = SequentialShift(logs)
    return Ratio.from_logs(shift.estimate, *shift.interval(0.05) or ())


def _reason(row: Row, metric: Metric) -> str:
    return str(
        row["detail"]
        or row["skip_reason"]
        or f"no {metric.name}: {row['measurement_source'].get(metric.name)}"
    )


def _required(row: Row, metric: Metric, centre: Callable[[Sequence[float]], float]) -> float:
    if row["status"] != "ok" or not (samples := metric.samples(row)):
        raise OakbenchError(f"{row['subject']} cannot be measured: {_reason(row, metric)}")
    return centre(samples)


@dataclass(slots=True)
class StepMeasurement:
    """Measures two commits beside the ends of the whole range, since times do not carry between runs."""

    run: BuildsRun
    regression: Regression
    metric: Metric
    names: Mapping[str, str]
    """The subject of each role: good, bad, before and after. One subject may have two roles."""
    _values: dict[str, list[float]] = field(default_factory=dict)
    _timed_out: set[str] = field(default_factory=set)

    def measure(self, step: Step, budget_s: float) -> Step:
        """Return the step with its answer."""
        if self.regression.symptom == Symptom.FAILURE:
            return self._look_for_failure(step)
        names, started = self.names, time.monotonic()
        if self.regression.symptom == Symptom.TIMEOUT and names["bad"] != names["after"]:
            self._timed_out.add(names["bad"])
        for number in itertools.count(1):
            if problem := self._add_round(number):
                return replace(step, answer=Answer.SKIPPED, rounds=number, detail=problem)
            if names["after"] in self._timed_out - {names["before"]} and not step.confirms:
                return replace(step, answer=Answer.BAD, rounds=number, detail="it timed out")
            answer = self._answer(CULPRIT_SHARES if step.confirms else STEP_SHARES)
            if answer or (time.monotonic() - started >= budget_s and number >= _FEWEST_ROUNDS):
                break
        good, bad, before, after = (self._values[names[role]] for role in _ROLES)
        added, whole = (median(map(operator.sub, new, old)) for old, new in ((before, after), (good, bad)))
        timed_out = names["after"] in self._timed_out
        return replace(
            step,
            answer=answer or Answer.UNDECIDED,
            ratio=None
            if timed_out
            else _ratio([log_ratio(*p, self.metric.margin) for p in zip(before, after, strict=True)]),
            share=added / whole if whole else None,
            rounds=number,
            detail="it timed out" if timed_out else None,
        )

    def _rows(self, number: int, subjects: Sequence[str]) -> dict[str, Row]:
        regression, (workload, operation) = self.regression, self.regression.place
        is_long = self.metric.unit == "ms" and (regression.after or 0) > _SHORT_MS
        calls = (
            _CALLS_TO_SEE_A_STALL
            if regression.symptom == Symptom.STALLS
            else 1
            if is_long
            else self.run.repeats
        )
        rows = self.run.round(workload, number, {operation: calls}, list(dict.fromkeys(subjects)))
        return {row["subject"]: row for row in rows}

    def _add_round(self, number: int) -> str | None:
        """Add each subject's value, or return why a commit cannot be tested.

        A build that has timed out is not run again, and counts as taking the time limit.
        """
        names, metric = self.names, self.metric
        rows = self._rows(number, [name for name in names.values() if name not in self._timed_out])
        centre: Callable[[Sequence[float]], float] = (
            fmean if self.regression.symptom == Symptom.STALLS else median
        )
        for name in dict.fromkeys(names[role] for role in _ROLES):
            row = rows.get(name)
            if row is None or (row["status"] == "timeout" and metric.unit == "ms" and name != names["good"]):
                self._timed_out.add(name)
                value = self.run.timeout_s * 1000
            elif name in (names["good"], names["bad"]) or (row["status"] == "ok" and metric.samples(row)):
                value = _required(row, metric, centre)
            else:
                return _reason(row, metric)
            self._values.setdefault(name, []).append(value)
        return None

    def _answer(self, shares: tuple[float, float]) -> Answer | None:
        good, bad, before, after = (self._values[self.names[role]] for role in _ROLES)
        first = self.regression
        # The size of the regression only sets the scale. What is bet on is the sign of each difference.
        size = first.after - first.before if first.before is not None and first.after is not None else 0
        scale = _SCALE / (size or self.run.timeout_s * 1000)
        whole = [(new - old) * scale for old, new in zip(good, bad, strict=True)]
        added = [(new - old) * scale for old, new in zip(before, after, strict=True)]
        if size and evidence_below(_GONE * _SCALE, whole) >= 1 / ALPHA:
            return Answer.GONE
        low, high = (
            [part - share * total for part, total in zip(added, whole, strict=True)] for share in shares
        )
        is_above, is_below = evidence_above(0, low) >= 1 / ALPHA, evidence_below(0, high) >= 1 / ALPHA
        if is_above and is_below:
            is_above = median(low) + median(high) > 0
        return Answer.BAD if is_above else Answer.GOOD if is_below else None

    def _look_for_failure(self, step: Step) -> Step:
        subjects = self.names["before"], self.names["after"]
        for number in range(1, _ROUNDS_WITHOUT_FAILURE + 1):
            rows = self._rows(number, subjects)
            before, after = (rows[name] for name in subjects)
            if (row := before if before["status"] != "ok" else after)["status"] != "ok":
                answer = Answer.BAD if row is after and row["status"] != "skipped" else Answer.SKIPPED
                return replace(step, answer=answer, rounds=number, detail=_reason(row, self.metric))
        return replace(step, answer=Answer.GOOD, rounds=number)
