"""Decides where a series of builds changed: between neighbours, and by change points in a long series."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from statistics import NormalDist, median
from typing import NamedTuple

from oakbench.reporting import statistics
from oakbench.reporting.comparison import FALSE_DISCOVERY_RATE, AnyShift
from oakbench.reporting.sequential import SequentialShift, evidence_above, evidence_below
from oakbench.reporting.statistics import Ratio

THRESHOLD = 0.1
SHORTEST_SEGMENT = 4
"""Fewer builds on a side of a change point give it no interval."""
_LEAST_NOISE = 0.005
_PENALTY = 3
"""Times the variance and the logarithm of the length, as in the modified Bayesian information criterion."""
_DEVIATIONS_PER_MEDIAN_STEP = 1 / (NormalDist().inv_cdf(0.75) * math.sqrt(2))


def is_change(shift: AnyShift, limit: float, alpha: float) -> bool:
    """Whether a step is shown at this level, and estimated at `limit` or more, as a log ratio."""
    return shift.p_value <= alpha and abs(shift.estimate) >= limit


def is_settled(shift: AnyShift, limit: float, alpha: float) -> bool:
    """Whether a step is shown at this level, or else shown at 95% to lie within `limit` on each side."""
    if shift.p_value <= alpha and abs(shift.estimate) >= limit / 2:
        return True
    if isinstance(shift, SequentialShift):
        evidence = evidence_above(-limit, shift.values), evidence_below(limit, shift.values)
        return min(evidence) >= 1 / FALSE_DISCOVERY_RATE
    interval = shift.interval(2 * FALSE_DISCOVERY_RATE)
    return interval is not None and max(-interval[0], interval[1]) < limit


class LevelShift(NamedTuple):
    """A change in the level of a series, somewhere between two of its points."""

    before: int
    after: int
    ratio: Ratio


def level_shifts(levels: Sequence[float], known: Collection[int], limit: float) -> Iterator[LevelShift]:
    """Yield the changes of `limit` or more that no two neighbours show, such as many small ones in a row.

    `levels` are log ratios to one build. `known` has the index of the first point after each known change.
    """
    for start, end in pairwise([0, *sorted(known), len(levels)]):
        if end - start < 2 * SHORTEST_SEGMENT:
            continue
        cuts = [start + cut for cut in (0, *_change_points(levels[start:end]))]
        base, *segments = (range(*ends) for ends in pairwise(cuts))
        for segment in segments:
            shift = statistics.unpaired_shift(*([levels[i] for i in each] for each in (base, segment)))
            if is_change(shift, limit, FALSE_DISCOVERY_RATE):
                interval = shift.interval(FALSE_DISCOVERY_RATE) or ()
                yield LevelShift(base[-1], segment[0], Ratio.from_logs(shift.estimate, *interval))
                base = segment


def _change_points(levels: Sequence[float]) -> list[int]:
    """Return the end of each segment. The noise is estimated from the steps, which a change hardly moves."""
    import numpy
    import ruptures

    noise = max(median(abs(b - a) for a, b in pairwise(levels)) * _DEVIATIONS_PER_MEDIAN_STEP, _LEAST_NOISE)
    search = ruptures.KernelCPD(kernel="linear", min_size=SHORTEST_SEGMENT).fit(numpy.array(levels))
    return [int(end) for end in search.predict(pen=_PENALTY * noise**2 * math.log(len(levels)))]
