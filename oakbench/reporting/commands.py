"""The short report of `compare`: each command's time, CPU and peak memory, and the answer in words."""

from collections.abc import Iterator

from oakbench.documents.units import amount, format_ratio, plural
from oakbench.reporting.comparison import EQUIVALENT_WITHIN, Conclusion, Measure
from oakbench.reporting.markup import Block, Heading, Items, Table
from oakbench.reporting.report import Report, Section
from oakbench.reporting.wording import DISAGREES, WHY_MEDIANS_DISAGREE, capitalised, detailed_change
from oakbench.rows.metrics import TIME

_METRIC_WORDS = {TIME: "time", "total_cpu_ms": "CPU", "peak_rss_bytes": "peak memory"}


def blocks(report: Report, as_table: bool) -> Iterator[Block]:
    for section in report.sections:
        if len(report.sections) > 1:
            yield Heading(f"With {section.layout.conditions.scenario}")
        figures = {name: list(_figures(section, name)) for name in section.layout.columns}
        if as_table:
            rows = [[name, *(cell for each in own for cell in each[1:])] for name, own in figures.items()]
            yield Table(
                ["command", *(h for words in _METRIC_WORDS.values() for h in (words, "change"))], rows
            )
        else:
            for name, own in figures.items():
                yield name
                yield Items([f"{what:<12}{value:>8}   {ratio}".rstrip() for what, value, ratio in own])
            yield ""
        yield from _answers(section)
        if any(each[2].endswith(DISAGREES) for own in figures.values() for each in own):
            yield WHY_MEDIANS_DISAGREE
    for problem in report.problems:
        yield f"`{problem.subject}` is not ranked: {problem.reason}"
    if report.sections:
        yield from (f"{capitalised(note)}." for note in _notes(report))


def _measure(section: Section, metric: str, name: str) -> Measure | None:
    table = section.tables.get(metric)
    return next(iter(table.lines.values())).get(name) if table else None


def _figures(section: Section, name: str) -> Iterator[tuple[str, str, str]]:
    for metric, words in _METRIC_WORDS.items():
        if (measure := _measure(section, metric, name)) is None:
            yield words, "-", "not measured"
            continue
        table, base = section.tables[metric], _measure(section, metric, section.baseline)
        yield words, amount(measure.median, table.metric.unit), detailed_change(measure, base, table.metric)


def _answers(section: Section) -> Iterator[str]:
    first, *others = section.layout.columns
    for name in others:
        measure = _measure(section, TIME, name)
        if not (measure and measure.ratio):
            continue
        pairs, ratio = plural(measure.pairs or 0, "run") + " of each", measure.ratio.estimate
        if measure.conclusion is Conclusion.WORSE:
            yield f"`{name}` is {format_ratio(ratio)}x slower than `{first}`, after {pairs}."
        elif measure.conclusion is Conclusion.BETTER:
            yield f"`{name}` is {format_ratio(1 / ratio)}x faster than `{first}`, after {pairs}."
        elif measure.conclusion is Conclusion.EQUIVALENT:
            within = f"{EQUIVALENT_WITHIN:.0%} or {amount(section.tables[TIME].metric.margin, 'ms')}"
            yield f"`{name}` takes as long as `{first}`, to within {within}, after {pairs}."
        elif measure.conclusion is Conclusion.TOO_FEW:
            yield f"To compare `{name}` with `{first}` takes {measure.rounds_needed} runs or more."
        else:
            more = "A larger --budget" if section.layout.stops_early else "More --runs"
            yield f"`{name}` shows no clear difference from `{first}`, after {pairs}. {more} may show one."


def _notes(report: Report) -> Iterator[str]:
    runs = max(section.rounds for section in report.sections)
    level = report.confidence[TIME]
    intervals = f", and brackets hold {level:.1%} confidence intervals".replace(".0%", "%") if level else ""
    yield f"values are medians{intervals or ' of ' + plural(runs, 'run')}"
    shell = report.sources[0].settings.get("shell")
    if shell not in (None, "none"):
        yield f"the times include starting {shell}"
    yield from report.warnings
