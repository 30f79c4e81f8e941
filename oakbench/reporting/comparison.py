"""Compares each column of a table with its baseline, in one metric. See docs/statistics.md."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median

from oakbench.reporting import sequential, statistics
from oakbench.reporting.layout import Layout
from oakbench.reporting.statistics import NoiseFloor, Ratio, margin_floor
from oakbench.rows.metrics import PEAK_MEMORY, Metric

FALSE_DISCOVERY_RATE = 0.05
EQUIVALENT_WITHIN = 0.05
TOTAL = "(all operations)"
"""The name of the line that sums a table's times. No operation can have this name."""

_DIRECTION_WORDS = {"ms": ("faster", "slower"), "bytes": ("smaller", "larger")}

Values = Mapping[int, float]
"""A metric's values by round."""
AnyShift = statistics.Shift | sequential.SequentialShift


class Conclusion(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"
    SAME = "same"
    NOT_SHOWN = "no difference shown"
    TOO_FEW = "too few rounds"

    def words(self, metric: Metric) -> str:
        if self in (Conclusion.BETTER, Conclusion.WORSE) and metric.better == "lower":
            return _DIRECTION_WORDS.get(metric.unit, ("fewer", "more"))[self is Conclusion.WORSE]
        return str(self)


@dataclass(slots=True)
class Measure:
    """The result for one metric of one operation in one column. The baseline's has no conclusion."""

    median: float
    rounds: int
    varies: bool
    """True if the metric should be exact, but differed between rounds."""
    conclusion: Conclusion | None = None
    ratio: Ratio | None = None
    pairs: int | None = None
    p_value: float | None = None
    rounds_needed: int | None = None
    understated: bool = False
    """True if a median is below the metric's margin and counted as the margin, which shrinks the ratio."""

    @property
    def has_interval(self) -> bool:
        return self.p_value is not None and not self.rounds_needed


@dataclass(frozen=True, slots=True)
class MetricTable:
    """The results of one layout in one metric."""

    metric: Metric
    lines: Mapping[str, Mapping[str, Measure]]
    """The results by operation, and then by column."""
    noise: NoiseFloor | None


@dataclass(frozen=True, slots=True)
class _PendingComparison:
    """A comparison that cannot be concluded until the p-values of all the others are known."""

    measure: Measure
    shift: AnyShift
    metric: Metric
    baseline: float
    paired: bool

    def rounds_needed(self, alpha: float) -> int:
        if isinstance(self.shift, sequential.SequentialShift):
            return sequential.rounds_needed(alpha)
        return statistics.rounds_needed(alpha, self.paired)


def compare(layouts: Sequence[Layout], name: str) -> tuple[list[MetricTable | None], float | None]:
    """Return each layout's table of the metric (None if it has none), and the confidence of the intervals."""
    pending: list[_PendingComparison] = []
    tables = [
        _metric_table(layout, layout.contract.metrics[name], pending)
        if name in layout.contract.metrics
        else None
        for layout in layouts
    ]
    alpha = statistics.false_discovery_level([each.shift.p_value for each in pending], FALSE_DISCOVERY_RATE)
    for each in pending:
        _conclude(each, alpha, len(pending))
    return tables, 1 - alpha if pending else None


def compare_so_far(before: Values, after: Values, metric: Metric, comparisons: int) -> Measure:
    """Compare two columns of a run that goes on until it has an answer, as its report will.

    The correction for the number of comparisons is the strictest that the report can make.
    """
    measure = _measure(after, exact=False)
    if shift := paired_shift(before, after, metric, stops_early=True):
        pending = _PendingComparison(measure, shift, metric, median(before.values()), paired=True)
        _conclude(pending, FALSE_DISCOVERY_RATE / comparisons, comparisons)
    return measure


def values_by_operation(layout: Layout, metric: Metric) -> Iterator[tuple[str, dict[str, Values]]]:
    """Yield each operation's values by column.

    Times also get a total, since work can move between commands. Peak memory gets the highest of each round.
    """
    join = max if metric.name == PEAK_MEMORY else operator.add if metric.unit == "ms" else None
    operations = dict.fromkeys(name for cells in layout.columns.values() for name in cells)
    totals: dict[str, dict[int, float]] = {}
    for operation in operations:
        line: dict[str, Values] = {}
        for label, cells in layout.columns.items():
            values = cells[operation].values(metric) if operation in cells else {}
            if values:
                line[label] = values
            if join and label not in totals:
                totals[label] = values
            elif join:
                so_far = totals[label]
                shared = list(filter(so_far.__contains__, values))
                joined = map(join, map(so_far.__getitem__, shared), map(values.__getitem__, shared))
                totals[label] = dict(zip(shared, joined, strict=True))
        if line:
            yield operation, line
    if len(operations) > 1 and any(totals.values()) and not layout.totals:
        yield TOTAL, {label: values for label, values in totals.items() if values}


def _metric_table(layout: Layout, metric: Metric, pending: list[_PendingComparison]) -> MetricTable | None:
    """Build the layout's table. Exact comparisons are concluded here, and the rest are added to `pending`."""
    baseline = next(iter(layout.columns))
    exact = {label: metric.name not in layout.contract.noisy_metrics(k) for label, k in layout.kinds.items()}
    lines: dict[str, dict[str, Measure]] = {}
    noise_ratios: list[float] = []
    for operation, line in values_by_operation(layout, metric):
        shown = {
            label: own for label, values in line.items() if (own := layout.on_main_machine(values, metric))
        }
        measures = lines[operation] = {
            label: _measure(values, exact[label]) for label, values in shown.items()
        }
        if baseline not in shown:
            continue
        if metric.noisy and operation != TOTAL:
            noise_ratios += _baseline_noise(shown[baseline], shown.get(layout.control or ""), metric)
        base = measures[baseline]
        for label, measure in measures.items():
            if label == baseline:
                continue
            if exact[baseline] and exact[label] and not base.varies and not measure.varies:
                _compare_exactly(measure, base.median, metric)
            elif shift := _shift(measure, line[baseline], line[label], metric, layout):
                pending.append(_PendingComparison(measure, shift, metric, base.median, layout.paired))
    return MetricTable(metric, lines, NoiseFloor.of(noise_ratios)) if lines else None


def _measure(values: Values, exact: bool) -> Measure:
    numbers = values.values()
    return Measure(median(numbers), len(values), exact and min(numbers) != max(numbers))


def _baseline_noise(baseline: Values, control: Values | None, metric: Metric) -> list[float]:
    """Return the log ratios of the baseline to its control, or without one, of odd rounds to the next."""
    if control:
        return log_ratios(baseline, control, metric)
    return log_ratios(baseline, {n - 1: value for n, value in baseline.items() if not n % 2}, metric)


def _compare_exactly(measure: Measure, baseline: float, metric: Metric) -> None:
    if baseline:
        measure.ratio = Ratio(measure.median / baseline, None, None)
    if measure.median == baseline:
        measure.conclusion = Conclusion.SAME
    elif abs(measure.median - baseline) <= metric.margin:
        measure.conclusion = Conclusion.EQUIVALENT
    else:
        measure.conclusion = _direction(measure.median > baseline, metric)


def _shift(
    measure: Measure, before: Values, after: Values, metric: Metric, layout: Layout
) -> AnyShift | None:
    least, log = margin_floor(metric.margin), math.log
    if not layout.paired:
        return statistics.unpaired_shift(
            *([log(max(value, least)) for value in side.values()] for side in (before, after))
        )
    measure.pairs = len(before.keys() & after.keys())
    return paired_shift(before, after, metric, layout.stops_early)


def log_ratios(before: Values, after: Values, metric: Metric) -> list[float]:
    """Return the log ratio in each round that both columns have."""
    shared = list(filter(before.__contains__, after))
    least = margin_floor(metric.margin)
    old, new = (_at_least(least, list(map(side.__getitem__, shared))) for side in (before, after))
    return list(map(math.log, map(operator.truediv, new, old)))


def _at_least(least: float, values: list[float]) -> list[float]:
    return values if min(values, default=least) >= least else [v if v > least else least for v in values]


def paired_shift(before: Values, after: Values, metric: Metric, stops_early: bool) -> AnyShift | None:
    if not (logs := log_ratios(before, after, metric)):
        return None
    return sequential.SequentialShift(logs) if stops_early else statistics.paired_shift(logs)


def _conclude(pending: _PendingComparison, alpha: float, comparisons: int) -> None:
    measure, shift, metric = pending.measure, pending.shift, pending.metric
    interval = shift.interval(alpha)
    measure.ratio = Ratio.from_logs(shift.estimate, *interval or ())
    measure.p_value = shift.p_value
    if interval is None:
        measure.conclusion = Conclusion.TOO_FEW
        measure.rounds_needed = pending.rounds_needed(FALSE_DISCOVERY_RATE / comparisons)
        return
    low, high = interval
    tolerance = max(EQUIVALENT_WITHIN, metric.margin / max(pending.baseline, margin_floor(metric.margin)))
    if max(-low, high) < math.log1p(tolerance):
        measure.conclusion = Conclusion.EQUIVALENT
    elif low > 0 or high < 0:
        measure.conclusion = _direction(low > 0, metric)
        measure.understated = min(measure.median, pending.baseline) < metric.margin
    else:
        measure.conclusion = Conclusion.NOT_SHOWN


def _direction(is_higher: bool, metric: Metric) -> Conclusion:
    return Conclusion.BETTER if is_higher == (metric.better == "higher") else Conclusion.WORSE
