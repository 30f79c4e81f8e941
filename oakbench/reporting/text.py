"""Turns a report into headings, tables and lists. The HTML report uses some of them too."""

from collections import Counter
from collections.abc import Iterator, Sequence

from oakbench.documents.units import amount, plural
from oakbench.reporting.comparison import EQUIVALENT_WITHIN, Conclusion, Measure, MetricTable
from oakbench.reporting.markup import Block, Heading, Items, Table
from oakbench.reporting.report import RECALL, LocatedComparison, Report, Section, lane_specific_metrics
from oakbench.reporting.samples import Problem
from oakbench.reporting.success_text import success_blocks, success_method
from oakbench.rows import UNSOLVED
from oakbench.rows.metrics import TIME, Metric

_MAX_LISTED = 10
_BACKGROUND = "background_cpu_ms"
_BRIEF = ("tool_calls", "command_tokens", "output_tokens", RECALL)
_COUNTS = ("attempts", "tries", "share")


def blocks(report: Report, brief: bool = False) -> Iterator[Block]:
    """Yield the report. With `brief`, as after a run, the only exact metrics are calls, tokens and recall."""
    yield from success_blocks(report.successes)
    for section in report.sections:
        yield from _section(report, section, brief)
    for section in report.best:
        yield from (Heading(f"{section.layout.title} · against the {section.baseline}"), best_table(section))
    if table := totals_table(report):
        yield from (Heading("Totals"), table)
    if report.subject and report.metrics:
        yield from _losses(report, report.subject)
    for title, lines in (
        ("Summary", [*summary(report), *method(report)]),
        ("Read with the numbers", list(caveats(report))),
        ("Failures and skips", problem_lines(report.problems)),
        ("Warnings", report.warnings),
    ):
        if lines:
            yield from (Heading(title), Items(lines))


def _section(report: Report, section: Section, brief: bool) -> Iterator[Block]:
    columns = list(section.layout.columns)
    leading, *others = section.tables.values()
    title = f"{section.layout.title} · {plural(section.rounds, 'round')}"
    if left_out := section.left_out:
        title += " · rows left out: " + ", ".join(f"{label} {count:,}" for label, count in left_out.items())
    own = [
        table
        for table in others
        if table.metric.name in (TIME, *lane_specific_metrics(section.layout.contract))
    ]
    counts = [table for table in own if table.metric.noisy and table.metric.unit in _COUNTS]
    rows = _operation_rows(section, leading)
    if not report.metrics_chosen:
        for table in own:
            if table in counts:
                rows += _count_rows(table, columns)
            elif table.metric.unit != "faults":  # the caveats list each fault
                rows += _operation_rows(section, table, f" {table.metric.name}")
    yield Heading(title)
    yield Table([f"operation, {leading.metric.name}", *columns], rows)
    if report.metrics_chosen:
        yield from (
            Table([f"operation, {s.metric.name}", *columns], _operation_rows(section, s)) for s in others
        )
        return
    exact = [s for s in others if not s.metric.noisy and not (brief and s.metric.name not in _BRIEF)]
    if exact := sorted(
        exact, key=lambda s: _BRIEF.index(s.metric.name) if s.metric.name in _BRIEF else len(_BRIEF)
    ):
        yield " / ".join(table.metric.name for table in exact)
        yield _exact_table(exact, columns)


def _operation_rows(section: Section, table: MetricTable, suffix: str = "") -> list[list[str]]:
    def cell(operation: str, label: str) -> str:
        words = measure_words(table.lines[operation].get(label), table.metric)
        return words + recall_words(section, table.metric, operation, label)

    return [[name + suffix, *(cell(name, label) for label in section.layout.columns)] for name in table.lines]


def recall_words(section: Section, metric: Metric, operation: str, label: str) -> str:
    """Return the recall to print after a count of tokens, or an empty string."""
    recall = section.recall(operation, label) if metric.unit == "tokens" else None
    return "" if recall is None else f", recall {amount(recall, 'share')}"


def _count_rows(table: MetricTable, columns: Sequence[str]) -> Iterator[list[str]]:
    """Yield rows with only the medians, because a ratio of small counts says little."""
    for operation, line in table.lines.items():
        cells = (
            f"{amount(line[label].median, table.metric.unit):>7}" if label in line else "-"
            for label in columns
        )
        yield [f"{operation} {table.metric.name}", *cells]


def best_table(section: Section) -> Table:
    (table,) = section.tables.values()
    rows = [
        [*row, section.winners.get(row[0], "each operation's")] for row in _operation_rows(section, table)
    ]
    return Table([f"operation, {table.metric.name}", *section.layout.columns, "the best is"], rows)


def totals_table(report: Report) -> Table | None:
    """Return one table with the totals of every scenario: the leading metric, then tokens and recall."""

    def cell(section: Section, total: str, label: str) -> str:
        tables = [
            section.tables[name] for name in dict.fromkeys((lead, "output_tokens")) if name in section.tables
        ]
        found = [(table.metric, m) for table in tables if (m := table.lines.get(total, {}).get(label))]
        words = (
            amount(m.median, metric.unit)
            + (" tokens" if metric.unit == "tokens" else "")
            + recall_words(section, metric, total, label)
            for metric, m in found
        )
        return ", ".join(words) or "-"

    lead, subjects = report.metrics[0].name if report.metrics else "", report.subjects
    rows = [
        [section.layout.title, total, *(cell(section, total, label) for label in subjects)]
        for section in report.sections
        for total in section.layout.totals
    ]
    return Table(["scenario", "", *subjects], rows) if len(rows) > 1 else None


def measure_words(measure: Measure | None, metric: Metric) -> str:
    if measure is None:
        return "-"
    ratio = str(measure.ratio) if measure.ratio and measure.conclusion is not Conclusion.SAME else ""
    varies = "(varies)" if measure.varies else ""
    value = amount(measure.median, metric.unit)
    return f"{value:>7} {' '.join(filter(None, (ratio, measure.words(metric), varies)))}".rstrip()


def _exact_table(tables: Sequence[MetricTable], columns: Sequence[str]) -> Table:
    def value(table: MetricTable, operation: str, label: str) -> str:
        measure = table.lines.get(operation, {}).get(label)
        if measure is None:
            return "-"
        number = amount(measure.median, "share" if table.metric.unit == "share" else "")
        return f"{number} (varies)" if measure.varies else number

    operations = dict.fromkeys(operation for table in tables for operation in table.lines)
    rows = [
        [name, *(" / ".join(value(table, name, label) for table in tables) for label in columns)]
        for name in operations
    ]
    return Table(["operation", *columns], rows)


def summary(report: Report) -> Iterator[str]:
    for (subject, baseline), results in report.comparisons_by_pair().items():
        yield f"{subject} against {baseline}: {tally_words(results)}"


def tally_words(results: Sequence[LocatedComparison]) -> str:
    """Say how often each conclusion was reached. Wins and losses are always given, even if they are 0."""
    counts = Counter(result.measure.conclusion for result in results)
    return ", ".join(
        f"{conclusion.words(results[0].metric)} in {counts[conclusion]:,}"
        for conclusion in Conclusion
        if counts[conclusion] or conclusion in (Conclusion.BETTER, Conclusion.WORSE)
    )


def method(report: Report) -> Iterator[str]:
    yield from success_method(report.successes)
    if not report.metrics:
        return
    name = report.metrics[0].name
    measures = [result.measure for result in report.results(name, totals=True)]
    if needed := [measure.rounds_needed for measure in measures if measure.rounds_needed]:
        yield f"too few rounds for an interval at this many comparisons: --runs {max(needed)} would do"
    if (level := report.confidence[name]) and len(needed) < sum(m.p_value is not None for m in measures):
        yield (
            f"values are medians; intervals are {level:.1%}, for a 5% false discovery rate; "
            f"equivalent is within {EQUIVALENT_WITHIN:.0%} or the metric's margin"
        )
    floors = [table.noise.typical for s in report.sections if (table := s.tables.get(name)) and table.noise]
    if floors:
        spread = " to ".join(dict.fromkeys(f"{floor:.0%}" for floor in (min(floors), max(floors))))
        yield f"noise floor: two measurements of the baseline typically differ by {spread}"
    if warmups := sum(source.warmups for source in report.sources):
        yield f"{plural(warmups, 'warm-up row')} left out"


def caveats(report: Report) -> Iterator[str]:
    yield from report.projects()
    yield from _hidden_costs(report)
    if report.best:
        yield "the best is chosen afterwards, for each operation, which flatters it a little"
    yield from (f"{name} {note}" for name, notes in report.notes().items() for note in notes)
    yield from (f"{name}: {' '.join(texts)}" for name, texts in report.disclosures().items() if texts)


def _hidden_costs(report: Report) -> Iterator[str]:
    """Yield what times alone would hide: background work, incomplete outputs and exact metrics that vary."""
    for metric in report.metrics:
        if metric.noisy and metric.name not in (_BACKGROUND, "daemon_cpu_ms", "attempts_stranded"):
            continue
        varying: dict[str, dict[str, None]] = {}
        notable: dict[str, list[float]] = {}
        for _, operation, subject, _, measure, _ in report.results(metric.name):
            is_notable = (
                measure.median > metric.margin if metric.noisy else _is_partial(metric, measure.median)
            )
            if measure.varies:
                varying.setdefault(subject, {})[operation] = None
            elif is_notable:
                notable.setdefault(f"{subject} {operation}", []).append(measure.median)
        for subject, operations in varying.items():
            yield f"{subject} {', '.join(operations)}: {metric.name} should be exact, but varies"
        for where, values in notable.items():
            extremes = dict.fromkeys(amount(value, metric.unit) for value in (min(values), max(values)))
            yield f"{where}: {metric.name} is {' to '.join(extremes)}"


def _is_partial(metric: Metric, value: float) -> bool:
    return metric.unit == "share" and value < 1


def problem_lines(problems: Sequence[Problem]) -> list[str]:
    """Return a line for every finding and skip, and for the first few things that agents left unsolved."""
    unsolved = [problem for problem in problems if problem.status == UNSOLVED]
    listed = [*(problem for problem in problems if problem.status != UNSOLVED), *unsolved[:_MAX_LISTED]]
    lines = list(map(problem_words, listed))
    if more := sum(problem.rows for problem in unsolved[_MAX_LISTED:]):
        lines.append(f"and {more:,} more unsolved; `oakbench show` with the run alone lists them all")
    return lines


def problem_words(problem: Problem) -> str:
    where = f" in {problem.where}" if problem.where else ""
    see = f"; see `{problem.command}`" if problem.command else ""
    return f"{problem.subject} {problem.status}{where}: {problem.reason} [{plural(problem.rows, 'row')}]{see}"


def _losses(report: Report, subject: str) -> Iterator[Block]:
    losses, metric = report.losses(subject), report.metrics[0]
    more = f", the worst {_MAX_LISTED} of {len(losses):,}" if len(losses) > _MAX_LISTED else ""
    yield Heading(f"Where {subject} loses most in {metric.name}{more}")
    if not losses:
        yield "No loss was shown."
        return
    yield Table(
        ["where", "operation", "to", "ratio", subject, "theirs"],
        [
            [
                where,
                operation,
                rival,
                str(ratio or "-"),
                amount(own, metric.unit),
                amount(theirs, metric.unit),
            ]
            for where, operation, rival, ratio, own, theirs in losses[:_MAX_LISTED]
        ],
    )
