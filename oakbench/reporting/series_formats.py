"""Renders a history: its changes for a terminal, everything as JSON, and a page of charts."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from oakbench.documents.units import format_ratio, plural
from oakbench.reporting.comparison import Conclusion
from oakbench.reporting.markup import Block, Heading, Items, Table, as_markdown, as_terminal
from oakbench.reporting.page import template
from oakbench.reporting.problems import problem_lines
from oakbench.reporting.series import Change, History, Series
from oakbench.reporting.wording import ratio_words

HISTORY_VERSION = 1
_COMMAND_LANE = "commands"
_MOST_SUSPECTED = 3
_MOST_LABELS, _LABEL_COLUMNS = 6, 44
_LEAST_HEIGHT = math.log(1.25)
"""A chart reaches at least this far above and below 1, so that noise does not look like a change."""
_WIDEST_INTERVAL = math.log(2)
"""An interval may stretch a chart by this much, and is cut off past that."""


def conclusion_of(series: Series, change: Change) -> Conclusion:
    return Conclusion.BETTER if change.is_rise == (series.metric.better == "higher") else Conclusion.WORSE


def title_of(series: Series, history: History) -> str:
    """Name the operation and its scenario, and whatever else tells it from the history's other series."""
    conditions, every = series.conditions, zip(*map(_distinctions, history.series), strict=True)
    others = [own for own, values in zip(_distinctions(series), every, strict=True) if len(set(values)) > 1]
    is_command = conditions.lane == _COMMAND_LANE
    if is_command and conditions.scenario != conditions.lane:
        others.insert(0, conditions.scenario)
    labels = history.labels_of(conditions)
    place = (
        f"{labels.operation(series.operation, conditions.scenario)}, {labels.scenario(conditions.scenario)}"
    )
    work = "the command" if is_command else place
    return f"{work} ({', '.join(others)})" if others else work


def _distinctions(series: Series) -> tuple[str, ...]:
    conditions = series.conditions
    return series.name, series.metric.name, conditions.track, str(conditions.profile)


def headline(history: History) -> str:
    if not history.series:
        return "No two builds could be compared"
    found, longest = (
        sum(len(each.changes) for each in history.series),
        max(history.series, key=_length).points,
    )
    size = f"of {history.threshold * 100:g}% or more"
    builds = f"{plural(len(longest), 'build')}, from {longest[0].build} to {longest[-1].build}"
    if found:
        return f"{plural(found, 'change')} {size} in {builds}"
    is_open = any(each.unsettled or each.suspected for each in history.series)
    return f"No change {size} {'is shown ' if is_open else ''}in {builds}"


def _length(series: Series) -> int:
    return len(series.points)


def change_table(history: History) -> Table | None:
    found = [(series, change) for series in history.series for change in series.changes]
    found.sort(key=lambda each: (each[0].name, each[1].span, -each[1].ratio.size))
    rows = [
        [
            f"{change.before} to {change.after}",
            title_of(series, history),
            ratio_words(change.ratio, series.metric.name, series.metric.unit)
            + ("" if change.found_by == "neighbours" else ", in steps"),
        ]
        for series, change in found
    ]
    return Table(["builds", "operation", "change"], rows) if rows else None


def remarks(history: History) -> Iterator[str]:
    steps = sum(len(series.points) - 1 for series in history.series)
    if unsettled := sum(series.unsettled for series in history.series):
        yield (
            f"{unsettled:,} of the {plural(steps, 'comparison')} between neighbouring builds had too few "
            "rounds to show such a change or rule it out. More rounds would settle them."
        )
    elif steps:
        yield "Every comparison between neighbouring builds is settled."
    suspected = [(series, change) for series in history.series for change in series.suspected]
    for series, change in sorted(suspected, key=lambda each: -each[1].ratio.size)[:_MOST_SUSPECTED]:
        words = ratio_words(change.ratio, series.metric.name, series.metric.unit, interval=False)
        yield (
            f"Not shown yet: {title_of(series, history)} seems {words} from {change.before} to "
            f"{change.after}."
        )
    for name in dict.fromkeys(each.reference for each in history.series if not each.is_reference_a_point):
        yield f"Ratios are to {name}, which is taken to be the same in every run."


def _blocks(history: History) -> Iterator[Block]:
    yield Heading(headline(history), 1)
    if table := change_table(history):
        yield from ("", table)
    yield from remarks(history)
    failures = [problem for problem in history.problems if not problem.reason.startswith("capability_gap:")]
    for title, lines in (
        ("Failed or skipped", problem_lines(failures, history.labels)),
        ("Warnings", history.warnings),
    ):
        if lines:
            yield from (Heading(title), Items(lines))


def _place(series: Series) -> dict[str, Any]:
    conditions = {name: value for name, value in series.conditions.named().items() if name != "machine_id"}
    return {"series": series.name, **conditions, "operation": series.operation, "metric": series.metric.name}


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    ratio = fields.pop("ratio")
    return {**fields, "ratio": ratio["estimate"], "low": ratio["low"], "high": ratio["high"]}


def render_json(history: History) -> Iterator[str]:
    document = {
        "schema_version": HISTORY_VERSION,
        "run_ids": [run_id for source in history.sources for run_id in source.run_ids],
        "summary": [headline(history), *remarks(history)],
        "threshold": history.threshold,
        "warnings": history.warnings,
        "problems": [asdict(problem) for problem in history.problems],
        "changes": [
            {**_place(series), **_flat(asdict(change)), "answer": conclusion_of(series, change)}
            for series in history.series
            for change in series.changes
        ],
        "series": [
            {
                **_place(series),
                "unit": series.metric.unit,
                "reference": series.reference,
                "unsettled_steps": series.unsettled,
                "suspected": [_flat(asdict(change)) for change in series.suspected],
                "points": [_flat(asdict(point)) for point in series.points],
            }
            for series in history.series
        ],
    }
    yield json.dumps(document, indent=2) + "\n"


@dataclass(frozen=True, slots=True)
class _Chart:
    """Places a series' points, in per cent of the chart's size. Ratios are on a logarithmic scale."""

    count: int
    bottom: float
    top: float

    @classmethod
    def of(cls, series: Series) -> "_Chart":
        levels = [math.log(point.ratio.estimate) for point in series.points]
        bounds = [math.log(b) for point in series.points for b in (point.ratio.low, point.ratio.high) if b]
        bottom = max(min([*levels, *bounds]), min(levels) - _WIDEST_INTERVAL)
        top = min(max([*levels, *bounds]), max(levels) + _WIDEST_INTERVAL)
        return cls(len(levels), min(bottom, -_LEAST_HEIGHT), max(top, _LEAST_HEIGHT))

    def x(self, index: int) -> float:
        return round(14 + 80 * index / (self.count - 1), 2)

    def y(self, ratio: float) -> float:
        share = (math.log(ratio) - self.bottom) / (self.top - self.bottom)
        return round(82 - 68 * max(0, min(share, 1)), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        ends = [
            ratio for ratio in map(math.exp, (self.bottom, self.top)) if abs(self.y(ratio) - self.y(1)) > 8
        ]
        return [(self.y(ratio), f"{format_ratio(ratio)}x") for ratio in (1, *ends)]

    def labels(self, series: Series) -> dict[int, str]:
        """Return the names that there is room for, by point. A release is named by its version alone."""
        names = [point.build.rpartition("@")[2] for point in series.points]
        room = min(self.count, _MOST_LABELS, max(_LABEL_COLUMNS // (max(map(len, names)) + 1), 2))
        places = (round(place * (self.count - 1) / (room - 1)) for place in range(room))
        return {place: names[place] for place in places}


def render_html(history: History) -> Iterator[str]:
    """Render one HTML file that needs no network and no script. The series that changed most come first."""
    return template("history.html").generate(
        history=history,
        ranked=sorted(history.series, key=lambda each: -max((c.ratio.size for c in each.changes), default=0)),
        headline=headline(history),
        table=change_table(history),
        remarks=list(remarks(history)),
        chart_of=_Chart.of,
        title_of=title_of,
        conclusion_of=conclusion_of,
    )


FORMATS: Mapping[str, Callable[[History], Iterable[str]]] = {
    "table": lambda history: (as_terminal(_blocks(history)), "\n"),
    "markdown": lambda history: (as_markdown(_blocks(history)), "\n"),
    "json": render_json,
    "html": render_html,
}
