"""Works out the pictures with which the page opens: bars for the totals, and a shaded table of operations."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oakbench.documents.units import amount
from oakbench.reporting.choosing import Line, compared_subjects, notable_lines
from oakbench.reporting.comparison import TOTAL, Conclusion, Measure
from oakbench.reporting.report import RECALL, Report, Section
from oakbench.reporting.success import Success
from oakbench.reporting.success_text import solved_words, success_title
from oakbench.reporting.wording import capitalised, change_or_value
from oakbench.rows.metrics import Metric

_MOST_PANELS = 24
_FULL_SHADE_RATIO = 8
_LEAST_SHADE, _MOST_SHADE = 10, 45
_TONES = {
    Conclusion.BETTER: "win",
    Conclusion.WORSE: "loss",
    Conclusion.EQUIVALENT: "level",
    Conclusion.SAME: "level",
}


class Bar(NamedTuple):
    """Its length and its interval are in per cent of the panel's width."""

    label: str
    words: str
    tone: str
    length: float
    interval: tuple[float, float] | None = None


class Panel(NamedTuple):
    title: str
    bars: Sequence[Bar]


def tone(conclusion: Conclusion | None) -> str:
    """Return the CSS class for a conclusion."""
    return _TONES.get(conclusion, "open") if conclusion else "base"


def shade(measure: Measure) -> int:
    """Return how strongly a cell is coloured, in per cent. It grows with the logarithm of the ratio."""
    if measure.conclusion not in (Conclusion.BETTER, Conclusion.WORSE):
        return 0
    share = min(measure.ratio.size / math.log(_FULL_SHADE_RATIO), 1) if measure.ratio else 1
    return round(_LEAST_SHADE + share * (_MOST_SHADE - _LEAST_SHADE))


def panels(report: Report, metric: Metric) -> list[Panel]:
    """Return a panel for each scenario that has a total. A lone subject gets a bar for each operation."""
    sections = [section for section in report.sections if metric.name in section.tables]
    if len(compared_subjects(report)) == 1:
        return [_operations_panel(section, metric) for section in sections[:_MOST_PANELS]]
    return [_subjects_panel(line, metric) for line in notable_lines(report, metric, _MOST_PANELS)]


def _operations_panel(section: Section, metric: Metric) -> Panel:
    lines = section.tables[metric.name].lines.items()
    medians = {
        n: line[section.baseline].median for n, line in lines if section.baseline in line and n != TOTAL
    }
    top = max(medians.values(), default=0) or 1
    bars = [
        Bar(section.operation_label(name), amount(value, metric.unit), "base", 100 * value / top)
        for name, value in medians.items()
    ]
    return Panel(capitalised(section.title), bars)


def _subjects_panel(total: Line, metric: Metric) -> Panel:
    section, title = total.section, capitalised(total.section.title)
    lines, control = section.tables[metric.name].lines, section.layout.control
    measures = {name: measure for name, measure in lines[total.operation].items() if name != control}
    spans = {name: _span(measure, measures.get(section.baseline)) for name, measure in measures.items()}
    top = max(map(max, spans.values()), default=0) or 1
    bars = []
    for name, measure in measures.items():
        length, *ends = (100 * value / top for value in spans[name])
        words = change_or_value(measure, metric)
        if metric.unit == "tokens" and (recall := section.median(RECALL, total.operation, name)) is not None:
            words += f", stating {recall:.0%} of the facts"
        bars.append(Bar(name, words, tone(measure.conclusion), length, (ends[0], ends[1]) if ends else None))
    return Panel(title if len(lines) == 1 else f"{title}: {section.operation_label(total.operation)}", bars)


def _span(measure: Measure, base: Measure | None) -> tuple[float, ...]:
    """Return a bar's length, and its interval if it has one. With one, the length follows the ratio."""
    ratio = measure.ratio
    if base is None or ratio is None or ratio.low is None or ratio.high is None:
        return (measure.median,)
    return tuple(base.median * factor for factor in (ratio.estimate, ratio.low, ratio.high))


def success_panels(successes: Sequence[Success]) -> Iterator[Panel]:
    """Yield a panel for each group of solvers, whose bars are the share of the trials that they solved."""
    for success in successes[:_MOST_PANELS]:
        bars = []
        for each in success.subjects:
            gain = each.against.difference if each.against else None
            colour = "win" if gain and gain.low > 0 else "loss" if gain and gain.high < 0 else "base"
            interval = (100 * each.rate.low, 100 * each.rate.high) if each.rate else None
            length = 100 * each.solved / each.trials if each.trials else 0
            bars.append(Bar(each.subject, solved_words(each), colour, length, interval))
        yield Panel(success_title(success, successes), bars)
