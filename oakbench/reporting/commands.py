"""The short report of `compare`: each command's time, CPU and peak memory, and the answer in words."""

from collections.abc import Iterator

from oakbench.documents.units import amount, format_ratio, plural
from oakbench.reporting.comparison import EQUIVALENT_WITHIN, Conclusion, Measure
from oakbench.reporting.markup import Block, Heading, Items, Table
from oakbench.reporting.report import Report, Section
from oakbench.rows.metrics import TIME

_METRIC_WORDS = {TIME: "time", "total_cpu_ms": "CPU", "peak_rss_bytes": "peak memory"}
_DIRECTIONS = {Conclusion.BETTER: ("faster", "less"), Conclusion.WORSE: ("slower", "more")}


def blocks(report: Report, as_table: bool) -> Iterator[Block]:
    for section in report.sections:
        if len(report.sections) > 1:
            yield Heading(f"With {section.layout.conditions.scenario}")
        figures = {name: list(_figures(section, name)) for name in section.layout.columns}
        if as_table:
            rows = [[name, *(" ".join(each[1:]).strip() for each in own)] for name, own in figures.items()]
            yield Table(["command", *_METRIC_WORDS.values()], rows)
        else:
            for name, own in figures.items():
                yield name
                yield Items([f"{what:<12}{value:>8}   {ratio}".rstrip() for what, value, ratio in own])
            yield ""
        yield from _answers(section)
    for problem in report.problems:
        yield f"`{problem.subject}` is not ranked: {problem.reason}"
    if report.sections:
        yield from (f"{note[0].upper()}{note[1:]}." for note in _notes(report))


def _measure(section: Section, metric: str, name: str) -> Measure | None:
    table = section.tables.get(metric)
    return next(iter(table.lines.values())).get(name) if table else None


def _figures(section: Section, name: str) -> Iterator[tuple[str, str, str]]:
    for metric, words in _METRIC_WORDS.items():
        if (measure := _measure(section, metric, name)) is None:
            yield words, "-", "not measured"
            continue
        answer = measure.conclusion or ""
        if measure.conclusion in _DIRECTIONS:
            answer = _DIRECTIONS[measure.conclusion][metric != TIME]
        ratio = f"{measure.ratio}  {answer}" if measure.ratio else ""
        yield words, amount(measure.median, section.tables[metric].metric.unit), ratio


def _answers(section: Section) -> Iterator[str]:
    first, *others = section.layout.columns
    for name in others:
        measure = _measure(section, TIME, name)
        assert measure and measure.ratio
        pairs, ratio = plural(measure.pairs or 0, "pair"), measure.ratio.estimate
        if measure.conclusion is Conclusion.WORSE:
            yield f"`{name}` is {format_ratio(ratio)}x slower than `{first}`, in {pairs}."
        elif measure.conclusion is Conclusion.BETTER:
            yield f"`{name}` is {format_ratio(1 / ratio)}x faster than `{first}`, in {pairs}."
        elif measure.conclusion is Conclusion.EQUIVALENT:
            within = f"{EQUIVALENT_WITHIN:.0%} or {amount(section.tables[TIME].metric.margin, 'ms')}"
            yield f"`{name}` takes as long as `{first}`, to within {within}, in {pairs}."
        elif measure.conclusion is Conclusion.TOO_FEW:
            yield f"To compare `{name}` with `{first}` takes {measure.rounds_needed} runs or more."
        else:
            more = "A larger --budget" if section.layout.stops_early else "More --runs"
            yield f"No difference is shown between `{name}` and `{first}`, in {pairs}. {more} may show one."


def _notes(report: Report) -> Iterator[str]:
    runs = max(section.rounds for section in report.sections)
    level = report.confidence[TIME]
    intervals = f", with {level:.1%} intervals for the ratios".replace(".0%", "%") if level else ""
    yield f"values are medians{intervals or ' of ' + plural(runs, 'run')}"
    shell = report.sources[0].settings.get("shell")
    if shell not in (None, "none"):
        yield f"the times include starting {shell}"
    yield from report.warnings
