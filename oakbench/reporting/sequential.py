"""Sequential tests, which stay valid however often their results are looked at. See docs/statistics.md.

They test by betting. The e-value starts at 1, and each round bets a part of it that the next value is
above 0. If the values are centred at or below 0, no bet is favourable, so by Ville's inequality the chance of
ever reaching 1/alpha is at most alpha.

Values are clipped, so that one outlier moves the e-value little. A candidate that is much worse now and then
would therefore pass, and `MeanTest` exists to catch it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oakbench.reporting.statistics import margin_floor, paired_shift

Bets = Sequence[tuple[float, float]]
"""Each bet's clip, and the share that it stakes in a round."""
WEIGHTS = (0.9, 0.07, 0.03)
"""An e-value is a mixture of bets. The first decides quickly; the others still grow in more noise."""
SINGLE_CALL_BETS: Bets = ((0.09, 0.65), (0.2, 0.5), (0.3, 0.2))
REPEATED_CALL_BETS: Bets = ((0.055, 0.88), (0.12, 0.6), (0.25, 0.25))
"""A trial's value is steadier if it comes from several calls, so more is staked on it."""
_ANY_NOISE_WEIGHTS = (0.24, 0.28, 0.28, 0.15, 0.05)
_ANY_NOISE_BETS: Bets = ((0.01, 0.75), (0.04, 0.7), (0.1, 0.6), (0.25, 0.3), (0.3, 0.08))
"""For commands whose noise is not known beforehand. It may be anything from 1% to 30%."""
_RANGE = 30.0  # of log ratios
_HALVINGS = 22
_LARGEST = 1e200
_ROUNDS_WITHOUT_NOISE = 2  # for the e-value to grow by a factor of e
_RAREST = 10
"""The cap on one call is such that a stall in one call of this many reaches the threshold."""
_USUAL_THRESHOLD = 0.1
"""A tighter threshold keeps this one's cap, and so takes more rounds."""
_TOLERABLE_WEIGHTS, _TOLERABLE_BETS = (0.96, 0.04), ((1.0, 0.95), (1.0, 0.45))
_WORSE_WEIGHTS, _WORSE_BETS = (0.6, 0.4), ((1.0, 0.85), (1.0, 0.5))
_NOTABLE = 2
"""The evidence that about two more stalls on the candidate's side give."""
_SLOWEST_GROWTH = 0.03  # of the logarithm of the evidence in a round, for estimates


class TrialValue(NamedTuple):
    """The log ratio of one round, and the number of pairs of calls that it comes from."""

    value: float
    calls: int = 1

    @property
    def bets(self) -> Bets:
        return REPEATED_CALL_BETS if self.calls > 2 else SINGLE_CALL_BETS

    def negated(self) -> "TrialValue":
        return TrialValue(-self.value, self.calls)


class EValue:
    """The evidence that values are centred above 0."""

    __slots__ = ("_parts",)

    def __init__(self, weights: Sequence[float] = WEIGHTS) -> None:
        self._parts = list(weights)

    @classmethod
    def above(cls, centre: float, trials: Iterable[TrialValue]) -> "EValue":
        evidence = cls()
        for trial in trials:
            evidence.bet(trial.value - centre, trial.bets)
        return evidence

    def bet(self, value: float, bets: Bets) -> None:
        parts = self._parts
        for index, (clip, stake) in enumerate(bets):
            gain = 1.0 if value > clip else -1.0 if value < -clip else value / clip
            if gain < 0 or parts[index] < _LARGEST:
                parts[index] *= 1 + stake * gain

    @property
    def amount(self) -> float:
        return sum(self._parts)


def rounds_to_show(distance: float, spread: float, alpha: float) -> float:
    """About how many values it takes to refute a centre that is `distance` from the true one."""
    return math.log(1 / alpha) * (_ROUNDS_WITHOUT_NOISE + 2 * (spread / distance) ** 2)


def rounds_without_noise(evidence: float, alpha: float) -> int:
    """How many more trials of repeated calls it takes to reach 1/alpha, if every bet is won."""
    growth = math.log1p(REPEATED_CALL_BETS[0][1])
    return max(math.ceil(-math.log(alpha * margin_floor(evidence)) / growth), 1)


def lower_bound(trials: Sequence[TrialValue], alpha: float) -> float:
    """The highest centre that the bets have refuted; minus infinity if they have refuted none."""
    return _highest(lambda centre: EValue.above(centre, trials).amount >= 1 / alpha)


def _highest(refuted: Callable[[float], bool]) -> float:
    low, high = -_RANGE, _RANGE
    if not refuted(low):
        return -math.inf
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if refuted(middle) else (low, middle)
    return low


def upper_bound(trials: Sequence[TrialValue], alpha: float) -> float:
    return -lower_bound([trial.negated() for trial in trials], alpha)


def evidence_above(centre: float, values: Iterable[float]) -> float:
    """Return the e-value that the values are centred above `centre`, whatever their noise."""
    evidence = EValue(_ANY_NOISE_WEIGHTS)
    for value in values:
        evidence.bet(value - centre, _ANY_NOISE_BETS)
    return evidence.amount


def evidence_below(centre: float, values: Iterable[float]) -> float:
    return evidence_above(-centre, (-value for value in values))


@dataclass(frozen=True, slots=True)
class SequentialShift:
    """Like `statistics.Shift`, for paired differences whose number depended on what they showed."""

    values: Sequence[float]
    """In the order in which they were measured."""

    @property
    def estimate(self) -> float:
        return paired_shift(self.values).estimate

    @property
    def p_value(self) -> float:
        return 2 / max(evidence_above(0, self.values), evidence_below(0, self.values), 2)

    def interval(self, alpha: float) -> tuple[float, float] | None:
        low = _highest(lambda centre: evidence_above(centre, self.values) >= 2 / alpha)
        high = -_highest(lambda centre: evidence_below(-centre, self.values) >= 2 / alpha)
        estimate = self.estimate
        return (min(low, estimate), max(high, estimate)) if math.isfinite(low) else None


def rounds_needed(alpha: float) -> int:
    """Return the fewest rounds that give a `SequentialShift` any interval at this level."""
    rounds = 1
    while evidence_above(0, [1] * rounds) < 2 / alpha:
        rounds += 1
    return rounds


class MeanTest:
    """Tests the mean of a metric. In each pair of calls, a second value above the first is a worsening.

    A stall befalls one call, so the bound on the mean counts calls. The claim that the mean is worse fails a
    gate, and so it counts whole trials, whose calls may share a bias.
    """

    def __init__(self, threshold: float, margin: float) -> None:
        self._threshold, self._margin = threshold, margin
        self._cap = _RAREST * max(threshold, _USUAL_THRESHOLD)
        self._is_tolerable, self._is_worse = EValue(_TOLERABLE_WEIGHTS), EValue(_WORSE_WEIGHTS)
        self._rounds = self._calls = 0
        self._sums, self._largest = [0.0, 0.0], [0.0, 0.0]
        self.most_tolerable = self.most_worse = 0.0
        """The most evidence that each test has ever had."""
        self.stalls = 0
        """The calls in which the candidate was at least twice as bad."""

    def add_trial(self, pairs: Iterable[tuple[float, float]]) -> None:
        total = 0.0
        for first, second in pairs:
            scale = max(min(first, second), margin_floor(self._margin) / self._threshold)
            excess = (second - first) / scale
            total += (capped := max(-self._cap, min(excess, self._cap)))
            self._is_tolerable.bet(
                (self._threshold - capped) / (self._cap - self._threshold), _TOLERABLE_BETS
            )
            self.most_tolerable = max(self.most_tolerable, self._is_tolerable.amount)
            self.stalls += excess >= 1
            self._calls += 1
            for side, value in enumerate((first, second)):
                self._sums[side] += value
                self._largest[side] = max(self._largest[side], value)
        self._is_worse.bet(total / self._cap, _WORSE_BETS)
        self.most_worse = max(self.most_worse, self._is_worse.amount)
        self._rounds += 1

    def exceeds(self, share: float) -> bool:
        """Whether the mean without each side's worst call is worse by this share, and by the margin."""
        first, second = (total - largest for total, largest in zip(self._sums, self._largest, strict=True))
        return second - first > max(share * first, self._margin * (self._calls - 1))

    @property
    def suspicion(self) -> float:
        """The evidence of a worse mean, or 0 unless it is notable and the mean is past the threshold."""
        evidence = self._is_worse.amount
        return evidence if evidence >= _NOTABLE and self.exceeds(self._threshold) else 0

    def calls_to_bound(self, alpha: float) -> int:
        """How many more calls would bound the mean, if the two builds took equally long in each."""
        if self.most_tolerable >= 1 / alpha:
            return 0
        growth = math.log1p(_TOLERABLE_BETS[0][1] * self._threshold / (self._cap - self._threshold))
        return math.ceil(-math.log(alpha * margin_floor(self._is_tolerable.amount)) / growth)

    def rounds_to_settle(self, pass_alpha: float, regress_alpha: float) -> float:
        """How many more rounds it should take, if the evidence goes on growing as it has."""
        if self.suspicion:
            evidence, alpha, slowest = self._is_worse.amount, regress_alpha, _SLOWEST_GROWTH
        elif self.most_tolerable < 1 / pass_alpha:
            evidence, alpha = self._is_tolerable.amount, pass_alpha
            slowest = _SLOWEST_GROWTH * self._calls / self._rounds
        else:
            return 0
        logged = math.log(margin_floor(evidence))
        return (-math.log(alpha) - logged) / max(logged / self._rounds, slowest)
