"""The statistics of reports: shifts and ratios of costs, noise floors, and intervals for success rates.

A shift is estimated without assuming a distribution, for a number of rounds that was fixed beforehand. Each
method reduces the samples to sorted pivots, such as the averages of all pairs of differences. Their median is
the estimate. The number of pivots on the far side of 0 is the test statistic, and the interval leaves out as
many at each end as the test allows. A pivot of exactly 0 counts against a finding.

For success rates, the unit is the scenario, because the rounds of one scenario tend to agree.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, count
from statistics import NormalDist, fmean, median, pvariance
from typing import NamedTuple

from oakbench.documents.units import format_ratio

MAX_RANKED = 100
"""Rank tests take time quadratic in the number of rounds. Above this many, the sign test is used."""
_LEAST = 1e-9
CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True, slots=True)
class Shift:
    pivots: Sequence[float]
    null_cdf: Sequence[float]
    """At index k: the probability that at most k pivots are below 0, if there is no shift."""

    @property
    def estimate(self) -> float:
        size = len(self.pivots)
        return (self.pivots[size // 2] + self.pivots[(size - 1) // 2]) / 2

    @property
    def p_value(self) -> float:
        """The two-sided p-value."""
        against = min(bisect_right(self.pivots, 0), len(self.pivots) - bisect_left(self.pivots, 0))
        return min(2 * self.null_cdf[against], 1.0)

    def interval(self, alpha: float) -> tuple[float, float] | None:
        """Return the interval of confidence 1 - `alpha`, or None if there are too few rounds for it."""
        left_out = bisect_right(self.null_cdf, alpha / 2) - 1
        return (self.pivots[left_out], self.pivots[-1 - left_out]) if left_out >= 0 else None


def paired_shift(differences: Sequence[float]) -> Shift:
    """Use the Hodges-Lehmann estimate and Wilcoxon's signed-rank test, or the median and the sign test."""
    ordered = sorted(differences)
    if len(ordered) > MAX_RANKED:
        return Shift(array("d", ordered), _sign_cdf(len(ordered)))
    halves = [value / 2 for value in ordered]
    averages = [first + second for index, first in enumerate(halves) for second in halves[index:]]
    averages.sort()
    return Shift(array("d", averages), _signed_rank_cdf(len(ordered)))


def unpaired_shift(before: Sequence[float], after: Sequence[float]) -> Shift:
    """Use the Hodges-Lehmann estimate and the Mann-Whitney test. Two long samples are paired by index."""
    if min(len(before), len(after)) > MAX_RANKED:
        return paired_shift([new - old for old, new in zip(before, after, strict=False)])
    before, after = (_thinned(sample) for sample in (before, after))
    differences = sorted([new - old for old in before for new in after])
    return Shift(array("d", differences), _rank_sum_cdf(len(before), len(after)))


def _thinned(sample: Sequence[float]) -> Sequence[float]:
    return sample[:: math.ceil(len(sample) / MAX_RANKED)]


@lru_cache
def rounds_needed(alpha: float, is_paired: bool) -> int:
    """Return the fewest rounds that give any interval at this level."""
    return next(n for n in count(1) if 2 / (2**n if is_paired else math.comb(2 * n, n)) <= alpha)


def false_discovery_level(p_values: Sequence[float], rate: float) -> float:
    """Return the level at which the Benjamini-Hochberg procedure tests each of these p-values."""
    total = len(p_values)
    found = [rank for rank, p in enumerate(sorted(p_values), 1) if p <= rate * rank / total]
    return rate * max(found, default=1) / max(total, 1)


def _cdf(ways: Sequence[int]) -> list[float]:
    total = sum(ways)
    return [below / total for below in accumulate(ways)]


@lru_cache(maxsize=MAX_RANKED)
def _signed_rank_cdf(size: int) -> list[float]:
    ways = [1]
    for rank in range(1, size + 1):
        ways = [a + b for a, b in zip([*ways, *[0] * rank], [*[0] * rank, *ways], strict=True)]
    return _cdf(ways)


@lru_cache(maxsize=MAX_RANKED)
def _rank_sum_cdf(first: int, second: int) -> list[float]:
    """Compute the Mann-Whitney null distribution from the coefficients of the Gaussian binomial."""
    ways = [1] + [0] * (first * second)
    for step in range(1, first + 1):
        for index in range(len(ways) - 1, second + step - 1, -1):
            ways[index] -= ways[index - second - step]
        for index in range(step, len(ways)):
            ways[index] += ways[index - step]
    return _cdf(ways)


@lru_cache(maxsize=MAX_RANKED)
def _sign_cdf(size: int) -> Sequence[float]:
    common = math.lgamma(size + 1) - size * math.log(2)
    chances = (math.exp(common - math.lgamma(k + 1) - math.lgamma(size - k + 1)) for k in range(size + 1))
    return array("d", accumulate(chances))


def margin_floor(margin: float) -> float:
    """Return the least value that enters a ratio.

    A value below its metric's margin counts as the margin, so that a cost near 0 gives no extreme ratio.
    """
    return max(margin, _LEAST)


def log_ratio(before: float, after: float, margin: float) -> float:
    least = margin if margin > _LEAST else _LEAST
    return math.log((after if after > least else least) / (before if before > least else least))


@dataclass(frozen=True, slots=True)
class Ratio:
    """A subject's value divided by its baseline's. A bound is None if there are too few rounds for it."""

    estimate: float
    low: float | None
    high: float | None

    @classmethod
    def from_logs(cls, estimate: float, low: float = -math.inf, high: float = math.inf) -> "Ratio":
        return cls(
            math.exp(estimate),
            math.exp(low) if math.isfinite(low) else None,
            math.exp(high) if math.isfinite(high) else None,
        )

    @property
    def size(self) -> float:
        """The distance from 1 in either direction, on a logarithmic scale."""
        return abs(math.log(max(self.estimate, _LEAST)))

    def inverse(self) -> "Ratio | None":
        if not self.estimate:
            return None
        return Ratio(1 / self.estimate, self.high and 1 / self.high, self.low and 1 / self.low)

    def __str__(self) -> str:
        if self.low is None and self.high is None:
            return f"{format_ratio(self.estimate)}x"
        low, high = ("?" if bound is None else format_ratio(bound) for bound in (self.low, self.high))
        return f"{format_ratio(self.estimate)}x [{low}, {high}]"


@dataclass(frozen=True, slots=True)
class NoiseFloor:
    """The relative difference between two measurements of the same thing."""

    typical: float
    """Half of the pairs differ by less than this."""
    wide: float
    """Nine in ten pairs differ by less than this."""
    pairs: int

    @classmethod
    def of(cls, log_ratios: Sequence[float]) -> "NoiseFloor | None":
        sizes = sorted(map(abs, log_ratios))
        if not sizes:
            return None
        return cls(math.expm1(median(sizes)), math.expm1(sizes[math.ceil(0.9 * len(sizes)) - 1]), len(sizes))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson(hits: float, tries: float) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (tries + _Z**2)
    half = _Z * math.sqrt(hits * (tries - hits) / tries + _Z**2 / 4) / (tries + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def success_rate(counts: Sequence[tuple[float, int]]) -> Estimate:
    """Return the success rate, given each scenario's successes and trials.

    The interval is Wilson's, at the effective number of trials. That number lies between the number of
    scenarios, if rounds always agree, and the number of trials, if they are independent.
    """
    scenarios, trials = len(counts), sum(total for _, total in counts)
    share = sum(solved for solved, _ in counts) / trials
    variance = sum((solved - share * total) ** 2 for solved, total in counts) / trials**2
    size = float(scenarios)
    if scenarios > 1 and 0 < share < 1:
        inflated = variance * scenarios / (scenarios - 1)
        size = max(size, min(share * (1 - share) / inflated, trials) if inflated else trials)
    return Estimate(share, *wilson(share * size, size))


def mean_share(values: Sequence[float], trials_each: int) -> Estimate:
    """Return the mean of the tasks' values from 0 to 1, each of which rests on at least this many trials."""
    _, low, high = success_rate([(value * trials_each, trials_each) for value in values])
    return Estimate(mean := fmean(values), min(low, mean), max(high, mean))


def chance_that_all_hit(hits: int, trials: int, k: int) -> float:
    """Return the chance that `k` of the trials, drawn without replacement, are all among the hits."""
    return math.comb(hits, k) / math.comb(trials, k)


def paired_difference(differences: Sequence[float]) -> Estimate:
    """Return the mean of the scenarios' differences in success rate, with Bonett and Price's interval.

    The interval adds one won and one lost scenario, so that a few scenarios that agree prove nothing.
    """
    padded, mean = [*differences, 1, -1], fmean(differences)
    centre, half = fmean(padded), _Z * math.sqrt(pvariance(padded) / len(padded))
    return Estimate(mean, max(min(centre - half, mean), -1), min(max(centre + half, mean), 1))
