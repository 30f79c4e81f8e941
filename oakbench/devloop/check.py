"""Judges one metric of one operation of one scenario, as the rounds come in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean, median
from typing import NamedTuple

from oakbench.reporting import statistics
from oakbench.reporting.sequential import (
    EValue,
    MeanTest,
    TrialValue,
    lower_bound,
    rounds_to_show,
    rounds_without_noise,
    upper_bound,
)
from oakbench.reporting.statistics import Ratio, log_ratio, margin_floor
from oakbench.rows.metrics import Metric

PASS_ALPHA = 0.05
"""The error rate of each check's pass. The gate passes only if all do, so it needs no correction."""
REGRESS_ALPHA = 0.02
"""The chance of a false regression, for all checks together."""
EXACT_ROUNDS = 4
"""An exact metric that is worse, and has not varied in this many rounds, has regressed."""
EXACT_PASS_CALLS = 30
"""An exact metric passes after this many calls, which miss a change in one call of ten 4% of the time."""
SCREEN_ROUNDS = 3
"""The rounds, of one call each, that an operation gets if it is only screened."""
SUSPECT = 3
"""With this much evidence of a worsening, a check's workload is given the next rounds."""
_TESTS = 2
"""Each check tests for a worsening twice: in the typical pair, and in the mean."""

_WINSOR_LIMIT = 0.2
_OUTLIER = 0.3
_USUAL_SPREAD = 0.15  # stands in for the spread of log ratios while the rounds are few


class Workload(NamedTuple):
    """The lane, scenario and track that a round runs.

    It is sampled for as long as any of its checks is undecided.
    """

    lane: str
    scenario: str
    track: str


class State(StrEnum):
    REGRESSED = "regressed"
    UNDECIDED = "undecided"
    CHANGED = "changed"
    """Passed, and known to have moved: for the better, or by too little to matter."""
    PASSED = "passed"
    SCREENED = "screened"
    """A few calls showed no sign of a worsening, which does not rule out a small one."""


@dataclass(frozen=True, slots=True)
class Finding:
    """The state of one check, with its figures."""

    lane: str
    scenario: str
    track: str
    operation: str
    metric: str
    unit: str
    state: State
    baseline: float
    candidate: float
    ratio: Ratio | None
    """None where the two values are exact."""
    rounds: int
    varies: bool = False
    """An exact metric varied between rounds, and was judged as a noisy one."""
    stalls: int | None = None
    """If only the mean is worse: the number of calls at twice the baseline or more.

    `baseline`, `candidate` and `ratio` are then of the means.
    """


@dataclass(slots=True)
class Rules:
    threshold: float
    comparisons: int
    """The number of checks that are judged by statistics."""

    @property
    def regress_alpha(self) -> float:
        return REGRESS_ALPHA / (_TESTS * max(self.comparisons, 1))


def _centre(values: Sequence[float]) -> float:
    """Return the mean after clipping each value to near the median, so that one stall hardly moves it."""
    middle = median(values)
    return middle + fmean(max(-_WINSOR_LIMIT, min(value - middle, _WINSOR_LIMIT)) for value in values)


class MetricCheck:
    def __init__(
        self,
        workload: Workload,
        operation: str,
        metric: Metric,
        noisy: bool,
        rules: Rules,
        screened: bool = False,
    ) -> None:
        self._workload, self._operation, self._metric, self._rules = workload, operation, metric, rules
        self._noisy, self._screened = noisy, screened
        self._varies = False
        self._pairs: list[tuple[float, float]] = []
        """The baseline's and the candidate's value in each call."""
        self._call_worsening: list[float] = []
        self._trials: list[TrialValue] = []
        self._is_worse, self._is_tolerable = EValue(), EValue()
        self._mean = MeanTest(rules.threshold, metric.margin)
        self._worse_at: int | None = None
        self._tolerable_at: int | None = None
        self.state = State.UNDECIDED

    def add_trial(self, pairs: Sequence[tuple[float, float]]) -> None:
        """Add the pairs of calls of one round. They count as one observation, since they share a trial."""
        self._pairs += pairs
        if not self._noisy and any(pair != self._pairs[0] for pair in pairs):
            self._noisy = self._varies = True
            self._rules.comparisons += 1
        margin, oriented = self._metric.margin, [self._oriented(*pair) for pair in pairs]
        worsening = [log_ratio(better, worse, margin) for better, worse in oriented]
        slack = [log_ratio(worse, self._allowed(better), margin) for better, worse in oriented]
        self._call_worsening += worsening
        self._trials.append(trial := TrialValue(_centre(worsening), len(pairs)))
        self._is_worse.bet(trial.value, trial.bets)
        self._is_tolerable.bet(_centre(slack), trial.bets)
        self._mean.add_trial(oriented)
        if self._worse_at is None and self._is_worse.amount >= 1 / self._rules.regress_alpha:
            self._worse_at = len(self._trials)
        if self._tolerable_at is None and self._is_tolerable.amount >= 1 / PASS_ALPHA:
            self._tolerable_at = len(self._trials)
        if self._lost_information():
            self.state = State.REGRESSED
        else:
            self.state = self._noisy_state() if self._noisy else self._exact_state()
        if self.state is State.UNDECIDED and self._screened and not self.is_being_screened:
            self.state = State.UNDECIDED if self._seems_worse() else State.SCREENED

    @property
    def is_being_screened(self) -> bool:
        return self._screened and len(self._trials) < SCREEN_ROUNDS

    def _seems_worse(self) -> bool:
        """Whether a screened check needs more rounds. A noisy one does while it is past the threshold.

        It takes the median, since among so few rounds one stall of the baseline could cancel any mean.
        """
        if not self._noisy:
            return self._matters()
        is_past = median(trial.value for trial in self._trials) > math.log1p(self._rules.threshold)
        return (is_past and self._is_past_margin()) or bool(self._mean.suspicion)

    def _allowed(self, better: float) -> float:
        margin = self._metric.margin
        return max(max(better, margin_floor(margin)) * (1 + self._rules.threshold), better + margin)

    def _oriented(self, baseline: float, candidate: float) -> tuple[float, float]:
        """Order the two values so that a larger second one means that the candidate is worse."""
        return (baseline, candidate) if self._metric.better == "lower" else (candidate, baseline)

    def _noisy_state(self) -> State:
        if self._typically_worse() or self._worse_in_mean():
            return State.REGRESSED
        bounded = self._tolerable_at is not None and self._mean.most_tolerable >= 1 / PASS_ALPHA
        return State.PASSED if bounded and not self._mean.suspicion else State.UNDECIDED

    def _typically_worse(self) -> bool:
        return self._worse_at is not None and self._matters()

    def _worse_in_mean(self) -> bool:
        """A worsening of most rounds is left to the test of the typical pair, which gives an interval."""
        return (
            self._mean.most_worse >= 1 / self._rules.regress_alpha
            and self._mean.exceeds(self._rules.threshold / 2)
            and median(self._call_worsening) <= math.log1p(self._rules.threshold)
        )

    def _lost_information(self) -> bool:
        """Whether recall or the history's length fell in any round, while the baseline's never varied."""
        if self._metric.unit not in ("share", "snapshots") or (self._noisy and not self._varies):
            return False
        steady = len(self._trials) >= EXACT_ROUNDS and len({baseline for baseline, _ in self._pairs}) == 1
        return steady and max(self._call_worsening) > 0

    def _exact_state(self) -> State:
        if len(self._trials) < EXACT_ROUNDS:
            return State.UNDECIDED
        if self._matters():
            return State.REGRESSED
        return State.PASSED if len(self._pairs) >= EXACT_PASS_CALLS else State.UNDECIDED

    def _matters(self) -> bool:
        """Whether the estimate is past half the threshold, and past the metric's margin."""
        return self._estimate() > math.log1p(self._rules.threshold / 2) and self._is_past_margin()

    def _is_past_margin(self) -> bool:
        oriented = (self._oriented(*pair) for pair in self._pairs)
        return median(worse - better for better, worse in oriented) > self._metric.margin

    def _estimate(self) -> float:
        return statistics.paired_shift([trial.value for trial in self._trials]).estimate

    @property
    def unit(self) -> str:
        return self._metric.unit

    @property
    def suspicion(self) -> float:
        """The evidence of a worsening that matters, or 0 once the check is decided."""
        if self.state is not State.UNDECIDED:
            return 0
        typical = self._is_worse.amount if self._is_worse.amount >= SUSPECT and self._matters() else 0
        return max(typical, self._mean.suspicion if self._mean.suspicion >= SUSPECT else 0)

    @property
    def may_have_improved(self) -> bool:
        """Whether it has passed and seems better by the threshold, which more rounds have yet to show."""
        if self.state is not State.PASSED or not self._noisy:
            return False
        return self._estimate() < -math.log1p(self._rules.threshold) and not self._has_improved()

    def _has_improved(self) -> bool:
        evidence = EValue.above(0, (trial.negated() for trial in self._trials))
        return evidence.amount >= 1 / self._rules.regress_alpha

    def calls_wanted(self, usual: int) -> int:
        """Return how many calls the next trial should make, so that the check's tests end together."""
        if usual == 1 or self.is_being_screened:
            return 1
        if self.suspicion or self.state is State.PASSED:
            return usual
        if not self._noisy:
            return max(min(EXACT_PASS_CALLS - len(self._pairs), usual - 1), 1)
        needed = self._mean.calls_to_bound(PASS_ALPHA) + 1
        if self._tolerable_at:
            return min(needed, 2 * usual)
        rounds = rounds_without_noise(self._is_tolerable.amount, PASS_ALPHA)
        return max(min(math.ceil(needed / rounds), 2 * usual), usual * 2 // 3)

    def rounds_to_settle(self) -> float:
        """Estimate how many more rounds the check needs, assuming that its current estimate is right."""
        rounds = len(self._trials)
        if not self._noisy:
            calls_left = 0 if self._matters() else EXACT_PASS_CALLS - len(self._pairs)
            return max(EXACT_ROUNDS - rounds, calls_left / self._trials[-1].calls)
        estimate, threshold = self._estimate(), math.log1p(self._rules.threshold)
        squares = [min(abs(trial.value - estimate), _OUTLIER) ** 2 for trial in self._trials]
        spread = math.sqrt(fmean([*squares, _USUAL_SPREAD**2]))
        if self._matters():
            return max(rounds_to_show(estimate, spread, self._rules.regress_alpha) - rounds, rounds / 2)
        needed = rounds_to_show(max(threshold - estimate, threshold / 2), spread, PASS_ALPHA)
        for_mean = self._mean.rounds_to_settle(PASS_ALPHA, self._rules.regress_alpha)
        return max(needed - rounds, for_mean, rounds / 2)

    def finding(self) -> Finding:
        baseline, candidate = (median(side) for side in zip(*self._pairs, strict=True))
        if lost_information := self._lost_information():
            baseline, candidate = self._pairs[self._call_worsening.index(max(self._call_worsening))]
        ratio = self._ratio() if self._noisy and not lost_information else None
        if of_means := ratio is not None and self._only_the_mean_is_worse():
            baseline, candidate = (fmean(side) for side in zip(*self._pairs, strict=True))
            ratio = Ratio.from_logs(log_ratio(baseline, candidate, self._metric.margin))
        moved = (self._worse_at is not None or self._has_improved()) if self._noisy else baseline != candidate
        return Finding(
            *self._workload,
            operation=self._operation,
            metric=self._metric.name,
            unit=self._metric.unit,
            state=State.CHANGED if moved and self.state is State.PASSED else self.state,
            baseline=baseline,
            candidate=candidate,
            ratio=ratio,
            rounds=len(self._trials),
            varies=self._varies and not lost_information,
            stalls=self._mean.stalls if of_means else None,
        )

    def _only_the_mean_is_worse(self) -> bool:
        if self.state is State.REGRESSED:
            typical_is_tolerable = median(self._call_worsening) <= math.log1p(self._rules.threshold)
            if self._mean.stalls and typical_is_tolerable and self._mean.exceeds(2 * self._rules.threshold):
                return True  # the typical pair's ratio would understate it
            return not self._typically_worse()
        return bool(self._mean.suspicion) and not self._matters()

    def _ratio(self) -> Ratio:
        """Return the ratio with its interval.

        Each bound has the error rate of the decision that uses it, and is at least as tight as it was
        when that decision was made.
        """
        values, estimate = self._trials, self._estimate()
        low = max(lower_bound(values[:end], self._rules.regress_alpha) for end in {self._worse_at, None})
        high = min(upper_bound(values[:end], PASS_ALPHA) for end in {self._tolerable_at, None})
        low, high = min(low, estimate), max(high, estimate)
        if self._metric.better == "lower":
            return Ratio.from_logs(estimate, low, high)
        return Ratio.from_logs(-estimate, -high, -low)
