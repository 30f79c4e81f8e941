"""Joins several runs into a series of builds for each operation. See docs/statistics.md.

Times do not carry from one run to another, so a build's level is its ratio to a build of the same run whose
level is already known.
"""

import importlib.util
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from oakbench.errors import InputError
from oakbench.reporting import changes, statistics
from oakbench.reporting.comparison import FALSE_DISCOVERY_RATE, AnyShift, log_ratios, paired_shift
from oakbench.reporting.samples import Conditions, Problem, Samples
from oakbench.reporting.sequential import SequentialShift
from oakbench.reporting.series_runs import Column, RunColumns, SeriesBuild, gather_columns, ordered
from oakbench.reporting.statistics import Ratio
from oakbench.results.labels import Labels
from oakbench.results.reader import HISTORY_PURPOSE
from oakbench.rows.metrics import TIME, Metric


@dataclass(frozen=True, slots=True)
class Point:
    build: str
    description: str
    run_id: str
    median: float
    """Its value in that run, which says little about the other runs."""
    ratio: Ratio
    """To the series' reference. The interval is that of the ratio within its own run."""


@dataclass(frozen=True, slots=True)
class Change:
    before: str
    after: str
    ratio: Ratio
    found_by: str
    """`neighbours`, `change point` or `ends`."""
    span: tuple[int, int]
    """The places of the two builds among the series' points."""

    @property
    def is_rise(self) -> bool:
        return self.ratio.estimate > 1


@dataclass(slots=True)
class Series:
    name: str
    conditions: Conditions
    operation: str
    metric: Metric
    reference: str
    points: list[Point]
    changes: list[Change] = field(default_factory=list)
    unsettled: int = 0
    """The steps in which a change of the threshold is neither shown nor ruled out."""
    suspected: list[Change] = field(default_factory=list)
    """What is estimated at the threshold or more, and is not shown."""
    is_reference_a_point: bool = True


@dataclass(frozen=True, slots=True)
class History:
    sources: Sequence[Samples]
    series: Sequence[Series]
    threshold: float
    warnings: list[str]

    @property
    def labels(self) -> Labels:
        found = (labels for source in self.sources for labels in source.labels.values())
        return next(found, Labels())

    def labels_of(self, conditions: Conditions) -> Labels:
        """Return the labels of a run that measured this scenario."""
        found = (s.labels[conditions.lane] for s in self.sources if conditions in s.groups)
        return next(found, self.labels)

    @property
    def problems(self) -> list[Problem]:
        found = (problem for source in self.sources for problem in source.problems)
        return list({(each.subject, each.status, each.where, each.reason): each for each in found}.values())

    @property
    def statuses(self) -> Counter[str]:
        return sum((source.statuses for source in self.sources), Counter())


class _Placed(NamedTuple):
    level: float
    run: RunColumns
    column: Column
    anchor: Column
    interval: tuple[float, ...]


class _Step(NamedTuple):
    """The comparison of two of a series' points."""

    series: Series
    span: tuple[int, int]
    shift: AnyShift | None
    limit: float
    logs: Sequence[float]
    """The log ratio in each round."""

    def as_change(self, alpha: float, found_by: str) -> Change:
        assert self.shift is not None
        before, after = (self.series.points[index].build for index in self.span)
        ratio = Ratio.from_logs(self.shift.estimate, *self.shift.interval(alpha) or ())
        return Change(before, after, ratio, found_by, self.span)


def build_history(
    sources: Sequence[Samples],
    baseline: str | None = None,
    metrics: Sequence[str] | None = None,
    threshold: float | None = None,
) -> History:
    """`threshold` defaults to that of the newest run that `history` made."""
    sources = sorted(sources, key=lambda source: source.run_ids[:1])
    if len({tuple(source.run_ids) for source in sources}) < len(sources):
        raise InputError("one run is named twice")
    stored = [source.settings for source in sources if source.settings.get("purpose") == HISTORY_PURPOSE]
    threshold = threshold or (stored[-1].get("threshold") if stored else None) or changes.THRESHOLD
    names = metrics or (stored[-1].get("gated_metrics") if stored else None) or (TIME,)
    warnings = [warning for source in sources for warning in source.warnings]
    warnings += [source.unchecked_warning for source in sources if source.unchecked]
    series: list[tuple[Series, list[_Step]]] = []
    by_run: dict[tuple[str, str], list[_Step]] = defaultdict(list)
    for (name, conditions, operation, metric), runs in gather_columns(
        sources, baseline, names, warnings
    ).items():
        parts = list(_connected_parts(runs, metric))
        if len(parts) > 1:
            warnings.append(
                f"some runs of {name} share no build with the others, and are a series of their own"
            )
        for seed, placed in parts:
            if len(placed) > 1:
                each = _series(Series(name, conditions, operation, metric, "", []), seed, placed)
                series.append((each, steps := []))
                for run_id, step in _steps(each, placed, runs, threshold):
                    steps.append(step)
                    by_run[run_id, metric.name].append(step)
    for group in by_run.values():  # so that adding a run does not undo an earlier finding
        for step in _judge(group, "neighbours"):
            step.series.unsettled += 1
    for each, _ in series:
        _add_level_shifts(each, threshold)
    _judge([span for each, steps in series for span in _unmarked_spans(each, steps)], "ends")
    for each, _ in series:
        each.changes.sort(key=lambda change: change.span)
    if not _has_ruptures() and any(len(each.points) >= 2 * changes.SHORTEST_SEGMENT for each, _ in series):
        warnings.append("change points were not looked for; that needs `pip install '.[history]'`")
    return History(sources, [each for each, _ in series], threshold, list(dict.fromkeys(warnings)))


def _connected_parts(
    runs: Sequence[RunColumns], metric: Metric
) -> Iterator[tuple[Column, dict[SeriesBuild, _Placed]]]:
    """Yield each set of runs that share builds: the column at level 0, and the level of each point.

    Newer runs are used first, as they are for the steps.
    """
    pending = list(reversed(runs))
    first_seen = dict.fromkeys(each.point.key for run in runs for each in run.columns if each.point)
    while pending:
        seed = pending[0].columns[0]
        levels, placed, has_grown = {seed.build.key: 0.0}, dict[str, _Placed](), True
        while has_grown:
            has_grown = False
            for run in list(pending):
                if anchor := next((each for each in run.columns if each.build.key in levels), None):
                    pending.remove(run)
                    has_grown = True
                    for each in _placed_in(run, anchor, levels[anchor.build.key], metric):
                        levels.setdefault(each.column.build.key, each.level)
                        if each.column.point:
                            placed.setdefault(each.column.point.key, each)
        found = (placed[key] for key in first_seen if key in placed)
        by_point = {each.column.point: each for each in found if each.column.point}
        yield seed, {point: by_point[point] for point in ordered(list(by_point))}


def _placed_in(run: RunColumns, anchor: Column, level: float, metric: Metric) -> Iterator[_Placed]:
    for column in run.columns:
        if column is anchor:
            yield _Placed(level, run, column, anchor, ())
        elif shift := paired_shift(anchor.values, column.values, metric, run.stops_early):
            interval = tuple(level + bound for bound in shift.interval(FALSE_DISCOVERY_RATE) or ())
            yield _Placed(level + shift.estimate, run, column, anchor, interval)


def _series(series: Series, seed: Column, placed: Mapping[SeriesBuild, _Placed]) -> Series:
    """Fill in the points. The reference is the first of them, unless it is another subject."""
    first = next(iter(placed))
    zero, series.reference = (placed[first].level, first.label) if seed.point else (0, seed.build.label)
    series.is_reference_a_point = seed.point is not None
    for build, each in placed.items():
        ratio = Ratio.from_logs(each.level - zero, *(bound - zero for bound in each.interval))
        value = median(each.column.values.values())
        series.points.append(Point(build.label, build.description, each.run.run_id, value, ratio))
    return series


def step_limit(threshold: float, metric: Metric, value: float) -> float:
    """Return the least log ratio that counts as a change: the threshold, or the metric's margin if more."""
    return math.log1p(max(threshold, metric.margin / max(value, statistics.margin_floor(metric.margin))))


def _steps(
    series: Series, placed: Mapping[SeriesBuild, _Placed], runs: Sequence[RunColumns], threshold: float
) -> Iterator[tuple[str, _Step]]:
    """Compare each point with the one before, and yield that with the run that it comes from.

    The newest run that has both is used. Failing that, their ratios to a shared build are compared.
    """
    metric = series.metric
    by_point = [(run, {each.point.key: each.values for each in run.columns if each.point}) for run in runs]
    for index, ((before, old), (after, new)) in enumerate(pairwise(placed.items()), 1):
        limit, logs = step_limit(threshold, metric, series.points[index - 1].median), list[float]()
        shift: AnyShift | None = None
        run, values = next(
            (each for each in reversed(by_point) if each[1].keys() >= {before.key, after.key}),
            (new.run, None),
        )
        if values:
            logs = log_ratios(values[before.key], values[after.key], metric)
        elif old.anchor.build.key == new.anchor.build.key:
            sides = [log_ratios(each.anchor.values, each.column.values, metric) for each in (old, new)]
            logs = [second - first for first, second in zip(*sides, strict=False)]
            if logs and not (old.run.stops_early or new.run.stops_early):
                shift = statistics.unpaired_shift(*sides)
        elif new.anchor.build.key == old.column.build.key:
            logs = log_ratios(new.anchor.values, new.column.values, metric)
        elif old.anchor.build.key == new.column.build.key:
            run, logs = old.run, log_ratios(old.column.values, old.anchor.values, metric)
        if logs and not shift:
            is_sequential = run.stops_early or (not values and old.run.stops_early)
            shift = SequentialShift(logs) if is_sequential else statistics.paired_shift(logs)
        yield run.run_id, _Step(series, (index - 1, index), shift, limit, logs)


def _judge(steps: Sequence[_Step], found_by: str) -> list[_Step]:
    """Judge these together, add the changes to their series, and return those that are unsettled."""
    p_values = [step.shift.p_value for step in steps if step.shift]
    alpha, unsettled = statistics.false_discovery_level(p_values, FALSE_DISCOVERY_RATE), []
    for step in steps:
        if step.shift and changes.is_change(step.shift, step.limit, alpha):
            step.series.changes.append(step.as_change(alpha, found_by))
        elif not (step.shift and changes.is_settled(step.shift, step.limit, alpha)):
            unsettled.append(step)
            is_unanimous = len(step.logs) > 1 and (min(step.logs) > 0 or max(step.logs) < 0)
            if step.shift and is_unanimous and abs(step.shift.estimate) >= step.limit:
                step.series.suspected.append(step.as_change(alpha, found_by))
    return unsettled


def _has_ruptures() -> bool:
    return importlib.util.find_spec("ruptures") is not None


def _add_level_shifts(series: Series, threshold: float) -> None:
    points = series.points
    if len(points) < 2 * changes.SHORTEST_SEGMENT or not _has_ruptures():
        return
    levels = [math.log(point.ratio.estimate) for point in points]
    limit = step_limit(threshold, series.metric, min(point.median for point in points))
    for before, after, ratio in changes.level_shifts(levels, [c.span[1] for c in series.changes], limit):
        span = before, after
        series.changes.append(Change(points[before].build, points[after].build, ratio, "change point", span))


def _unmarked_spans(series: Series, steps: Sequence[_Step]) -> Iterator[_Step]:
    """Compare the two ends of each stretch of builds without a change, since small steps add up.

    The steps are summed round by round, which within one run gives the ratio of the ends themselves.
    """
    cuts = sorted(change.span[1] for change in series.changes if change.found_by == "neighbours")
    for start, end in pairwise([0, *cuts, len(series.points)]):
        inside = steps[start : end - 1]
        logs = [sum(values) for values in zip(*(step.logs for step in inside), strict=False)]
        if len(inside) > 1 and logs and not any(start < change.span[1] < end for change in series.changes):
            is_sequential = any(isinstance(step.shift, SequentialShift) for step in inside)
            shift = SequentialShift(logs) if is_sequential else statistics.paired_shift(logs)
            yield _Step(series, (start, end - 1), shift, inside[0].limit, logs)
