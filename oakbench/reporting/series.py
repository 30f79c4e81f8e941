"""Joins several runs into a series of builds for each operation. See docs/statistics.md.

Times do not carry from one run to another, so a build's level is its ratio to a build of the same run whose
level is already known.
"""

import importlib.util
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from oakbench.errors import InputError, pick
from oakbench.reporting import changes, statistics
from oakbench.reporting import layout as layouts
from oakbench.reporting.comparison import FALSE_DISCOVERY_RATE, AnyShift, Values, log_ratios, paired_shift
from oakbench.reporting.samples import UNCHECKED, Conditions, Problem, Samples
from oakbench.reporting.statistics import Ratio
from oakbench.results.reader import HISTORY_PURPOSE
from oakbench.rows.metrics import TIME, Metric

_SHORT_ID = 10
_RELEASE = re.compile(r".+@([0-9.]+)")


class SeriesBuild(NamedTuple):
    key: str
    """The same in every run that measured this build."""
    label: str
    rank: tuple[Any, ...] = ()
    """Sorts the builds of a series if they all have one, with the same first item."""
    description: str = ""


def ordered(builds: Sequence[SeriesBuild]) -> list[SeriesBuild]:
    """Sort revisions by their depth and releases by their version. Any other mix keeps its order."""
    scales = {build.rank[:1] for build in builds}
    return sorted(builds, key=lambda build: build.rank) if len(scales) == 1 else list(builds)


def release_rank(name: str) -> tuple[Any, ...]:
    found = _RELEASE.fullmatch(name)
    return ("version", *(int(part) for part in found[1].split(".") if part)) if found else ()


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
    """`neighbours`, or `change point`."""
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


@dataclass(frozen=True, slots=True)
class History:
    sources: Sequence[Samples]
    series: Sequence[Series]
    threshold: float
    warnings: list[str]

    @property
    def problems(self) -> list[Problem]:
        found = (problem for source in self.sources for problem in source.problems)
        return list({(each.subject, each.status, each.where, each.reason): each for each in found}.values())

    @property
    def statuses(self) -> Counter[str]:
        return sum((source.statuses for source in self.sources), Counter())


class _Column(NamedTuple):
    build: SeriesBuild
    point: SeriesBuild | None
    """What it is drawn as, unless it is only the baseline of another subject's series."""
    values: Values


class _RunColumns(NamedTuple):
    run_id: str
    stops_early: bool
    columns: list[_Column]
    """The first is the run's baseline."""


class _Placed(NamedTuple):
    level: float
    run: _RunColumns
    column: _Column
    anchor: _Column
    interval: tuple[float, ...]


class _Step(NamedTuple):
    series: Series
    place: int
    shift: AnyShift | None
    limit: float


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
    if any(source.unchecked for source in sources):
        warnings.append(UNCHECKED)
    series: list[Series] = []
    steps: dict[tuple[str, str], list[_Step]] = defaultdict(list)
    for (name, conditions, operation, metric), runs in _gather(sources, baseline, names, warnings).items():
        parts = list(_connected_parts(runs, metric))
        if len(parts) > 1:
            warnings.append(
                f"some runs of {name} share no build with the others, and are a series of their own"
            )
        for seed, placed in parts:
            if len(placed) > 1:
                series.append(
                    each := _series(Series(name, conditions, operation, metric, "", []), seed, placed)
                )
                for run_id, step in _steps(each, placed, runs, threshold):
                    steps[run_id, metric.name].append(step)
    for group in steps.values():
        _judge_steps(group)
    for each in series:
        _add_level_shifts(each, threshold, warnings)
    return History(sources, series, threshold, list(dict.fromkeys(warnings)))


def _gather(
    sources: Sequence[Samples], baseline: str | None, metrics: Sequence[str], warnings: list[str]
) -> dict[tuple[str, Conditions, str, Metric], list[_RunColumns]]:
    found: dict[tuple[str, Conditions, str, Metric], list[_RunColumns]] = defaultdict(list)
    known: dict[str, Metric] = {}
    for source in sources:
        manifest, run_id = source.file.manifest() or {}, next(iter(source.run_ids), "")
        for layout in layouts.within_run(source, baseline, warnings):
            # A gate's control and guardrail run too seldom to be followed.
            labels = [
                label for label in layout.columns if label not in source.settings.get("early_subjects", ())
            ]
            if len(labels) < 2:
                continue
            subjects = {label: _identify(label, layout.kinds[label], source, manifest) for label in labels}
            first = next(iter(subjects))
            conditions = layout.conditions._replace(machine_id=None)
            for name in dict.fromkeys(each.series for each in subjects.values()):
                members = {
                    label: each for label, each in subjects.items() if label == first or each.series == name
                }
                if len(members) == 1:
                    continue
                for wanted in metrics:
                    metric = known.setdefault(wanted, pick("metric", wanted, layout.contract.metrics))
                    for operation in dict.fromkeys(op for label in members for op in layout.columns[label]):
                        columns = [
                            _Column(each.build, each.point if each.series == name else None, values)
                            for label, each in members.items()
                            if (cell := layout.columns[label].get(operation))
                            and (values := cell.values(metric))
                        ]
                        if len(columns) > 1:
                            run = _RunColumns(run_id, source.stops_early, columns)
                            found[name, conditions, operation, metric].append(run)
    return found


class _Identity(NamedTuple):
    series: str
    build: SeriesBuild
    point: SeriesBuild


def _identify(label: str, kind: str, source: Samples, manifest: Mapping[str, Any]) -> _Identity:
    """The releases or revisions of a system make one series. Any other subject has its own."""
    try:
        settings, run_id = source.settings, next(iter(source.run_ids), "")
        if settings.get("purpose") == HISTORY_PURPOSE:
            entry = settings["builds"][label]
            build = SeriesBuild(entry["key"], label, tuple(entry["rank"]), entry["description"])
            return _Identity(settings["series"], build, build)
        entry = manifest.get("subjects", {}).get(label) or {}
        arms = (arm for group in source.groups.values() for arm in group.arms if arm.subject == label)
        version, origin = next((arm.subject_version for arm in arms), None), entry.get("source") or {}
        facts = [entry.get(key) for key in ("sha256", "home_files", "command")]
        key = json.dumps([kind, version, origin.get("tree"), *facts] if entry else [label, version])
        commit = origin.get("revision") and origin["revision"][:_SHORT_ID] + (
            "+" if origin["modified"] else ""
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{source.file.path}: its manifest is damaged ({error!r})") from error
    if not (origin.get("tree") or _RELEASE.fullmatch(label)):
        name = f"{commit or version or label} ({run_id[:15]})"
        return _Identity(
            label, SeriesBuild(key, f"{label} {version or ''}".strip()), SeriesBuild(run_id, name)
        )
    build = SeriesBuild(key, commit or label, release_rank(label))
    return _Identity(kind, build, build)


def _connected_parts(
    runs: Sequence[_RunColumns], metric: Metric
) -> Iterator[tuple[_Column, dict[SeriesBuild, _Placed]]]:
    """Yield each set of runs that share builds: the column at level 0, and the level of each point."""
    pending = list(runs)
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
        by_point = {each.column.point: each for each in placed.values() if each.column.point}
        yield seed, {point: by_point[point] for point in ordered(list(by_point))}


def _placed_in(run: _RunColumns, anchor: _Column, level: float, metric: Metric) -> Iterator[_Placed]:
    for column in run.columns:
        if column is anchor:
            yield _Placed(level, run, column, anchor, ())
        elif shift := paired_shift(anchor.values, column.values, metric, run.stops_early):
            interval = tuple(level + bound for bound in shift.interval(FALSE_DISCOVERY_RATE) or ())
            yield _Placed(level + shift.estimate, run, column, anchor, interval)


def _series(series: Series, seed: _Column, placed: Mapping[SeriesBuild, _Placed]) -> Series:
    """Fill in the points. The reference is the first of them, unless it is another subject."""
    first = next(iter(placed))
    zero, series.reference = (placed[first].level, first.label) if seed.point else (0, seed.build.label)
    for build, each in placed.items():
        ratio = Ratio.from_logs(each.level - zero, *(bound - zero for bound in each.interval))
        value = median(each.column.values.values())
        series.points.append(Point(build.label, build.description, each.run.run_id, value, ratio))
    return series


def step_limit(threshold: float, metric: Metric, value: float) -> float:
    """Return the least log ratio that counts as a change: the threshold, or the metric's margin if more."""
    return math.log1p(max(threshold, metric.margin / max(value, statistics.margin_floor(metric.margin))))


def _steps(
    series: Series, placed: Mapping[SeriesBuild, _Placed], runs: Sequence[_RunColumns], threshold: float
) -> Iterator[tuple[str, _Step]]:
    """Compare each point with the one before, and yield that with the run that it comes from.

    The newest run that has both is used. Failing that, their ratios to a shared build are compared.
    """
    metric = series.metric
    by_point = [(run, {each.point.key: each.values for each in run.columns if each.point}) for run in runs]
    for index, ((before, old), (after, new)) in enumerate(pairwise(placed.items()), 1):
        limit, shift = step_limit(threshold, metric, series.points[index - 1].median), None
        run, values = next(
            (each for each in reversed(by_point) if each[1].keys() >= {before.key, after.key}),
            (new.run, None),
        )
        if values:
            shift = paired_shift(values[before.key], values[after.key], metric, run.stops_early)
        elif old.anchor.build.key == new.anchor.build.key:
            sides = (log_ratios(each.anchor.values, each.column.values, metric) for each in (old, new))
            shift = statistics.unpaired_shift(*sides)
        elif new.anchor.build.key == old.column.build.key:
            shift = paired_shift(new.anchor.values, new.column.values, metric, run.stops_early)
        yield run.run_id, _Step(series, index, shift, limit)


def _judge_steps(steps: Sequence[_Step]) -> None:
    """Judge the steps of one run together, so that adding a run does not undo an earlier finding."""
    p_values = [step.shift.p_value for step in steps if step.shift]
    alpha = statistics.false_discovery_level(p_values, FALSE_DISCOVERY_RATE)
    for series, index, shift, limit in steps:
        if shift and changes.is_change(shift, limit, alpha):
            ratio = Ratio.from_logs(shift.estimate, *shift.interval(alpha) or ())
            before, after = series.points[index - 1 : index + 1]
            series.changes.append(Change(before.build, after.build, ratio, "neighbours", (index - 1, index)))
        elif not (shift and changes.is_settled(shift, limit, alpha)):
            series.unsettled += 1


def _add_level_shifts(series: Series, threshold: float, warnings: list[str]) -> None:
    points = series.points
    if len(points) >= 2 * changes.SHORTEST_SEGMENT and importlib.util.find_spec("ruptures") is None:
        warnings.append("gradual changes were not looked for; that needs `pip install '.[history]'`")
    elif len(points) >= 2 * changes.SHORTEST_SEGMENT:
        levels, known = (
            [math.log(p.ratio.estimate) for p in points],
            [each.span[1] for each in series.changes],
        )
        limit = step_limit(threshold, series.metric, min(point.median for point in points))
        for before, after, ratio in changes.level_shifts(levels, known, limit):
            span = before, after
            series.changes.append(
                Change(points[before].build, points[after].build, ratio, "change point", span)
            )
    series.changes.sort(key=lambda change: change.span)
