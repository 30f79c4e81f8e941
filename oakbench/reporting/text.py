"""The detailed report, for --verbose and for Markdown: a table for each scenario and metric."""

from collections.abc import Iterator

from oakbench.documents.units import amount, plural
from oakbench.reporting import notes
from oakbench.reporting.comparison import TOTAL, MetricTable
from oakbench.reporting.headlines import headlines
from oakbench.reporting.markup import Block, Heading, Items, Table
from oakbench.reporting.problems import problem_lines
from oakbench.reporting.report import RECALL, Report, Section
from oakbench.reporting.success_text import success_blocks
from oakbench.reporting.wording import (
    DISAGREES,
    WHY_MEDIANS_DISAGREE,
    capitalised,
    detailed_change,
    ratio_words,
)

_MAX_LOSSES = 10


def blocks(report: Report) -> Iterator[Block]:
    yield from success_blocks(report.successes)
    if report.sections:
        yield from ("", *headlines(report, report.metrics[0]))
    tables = list(_tables(report))
    yield from tables
    if report.subject and report.metrics:
        yield from losses(report, report.subject)
    cells = (cell for table in tables if isinstance(table, Table) for row in table.rows for cell in row[1:])
    footnote = [WHY_MEDIANS_DISAGREE] if any(cell.endswith(DISAGREES) for cell in cells) else []
    for title, lines in (
        ("How to read this", [*notes.method(report), *footnote]),
        ("Keep in mind", list(notes.caveats(report))),
        ("Failed or skipped", problem_lines(report.problems, report.labels)),
        ("Warnings", report.warnings),
    ):
        if lines:
            yield from (Heading(title), Items(lines))
    if names := list(stored_names(report)):
        yield from (Heading("Names in rows and flags"), Table(["shown as", "name"], names))


def _tables(report: Report) -> Iterator[Block]:
    for section in report.sections:
        yield Heading(section_heading(section))
        for table in section.tables.values():
            values = (measure.median for line in table.lines.values() for measure in line.values())
            if report.metrics_chosen or any(values):
                yield _table(section, table, table.metric.noisy or report.metrics_chosen)
    for section in report.best:
        yield Heading(f"{capitalised(section.title)}, against the {section.baseline}")
        (compared,) = section.tables.values()
        plain = _table(section, compared, True)
        winners = (section.winners.get(name, "each one's") for name in compared.lines)
        rows = [[row[0], winner, *row[1:]] for row, winner in zip(plain.rows, winners, strict=True)]
        yield Table([plain.headers[0], "the best is", *plain.headers[1:]], rows, (2,), 3, plain.group)


def section_heading(section: Section) -> str:
    left_out = ", ".join(f"{count:,} of {label}" for label, count in section.left_out.items())
    title = f"{capitalised(section.title)}, {plural(section.rounds, 'round')}"
    return f"{title} (failed or skipped steps are left out: {left_out})" if left_out else title


def _table(section: Section, table: MetricTable, with_changes: bool) -> Table:
    """Give each subject a column of values, and then one of recalls and one of changes where they apply."""
    metric, baseline = table.metric, section.baseline
    with_recall = metric.unit == "tokens" and any(
        section.median(RECALL, operation, baseline) is not None for operation in table.lines
    )

    def cells(operation: str, subject: str) -> Iterator[str]:
        measure, base = (table.lines[operation].get(name) for name in (subject, baseline))
        yield (
            amount(measure.median, metric.unit) + (" (varies)" if measure.varies else "") if measure else "-"
        )
        if with_recall:
            recall = section.median(RECALL, operation, subject)
            yield "" if recall is None else amount(recall, "share")
        if with_changes and subject != baseline:
            yield detailed_change(measure, base, metric) if measure else ""

    headers, numbers = [capitalised(section.labels.metric(metric.name))], []
    for subject in section.layout.columns:
        numbers.append(len(headers))
        headers.append(section.subject_label(subject))
        if with_recall:
            headers.append("facts stated")
        if with_changes and subject != baseline:
            headers.append("change")
    rows = [
        [
            section.operation_label(name),
            *(cell for each in section.layout.columns for cell in cells(name, each)),
        ]
        for name in table.lines
    ]
    return Table(headers, rows, numbers, 2 + with_recall, 1 + with_recall + with_changes)


def stored_names(report: Report) -> Iterator[tuple[str, str]]:
    """Yield each label with the name that rows and flags use for it."""
    pairs = []
    for section in report.sections:
        labels, conditions = section.labels, section.layout.conditions
        pairs.append((labels.scenario(conditions.scenario), conditions.scenario))
        if labels.track(conditions.track) in section.title:
            pairs.append((labels.track(conditions.track), conditions.track))
    for section in report.sections:
        operations = (name for table in section.tables.values() for name in table.lines if name != TOTAL)
        pairs += ((section.operation_label(name), name) for name in dict.fromkeys(operations))
    pairs += ((report.labels.metric(metric.name), metric.name) for metric in report.metrics)
    return (pair for pair in dict.fromkeys(pairs) if pair[0] != pair[1])


def losses(report: Report, subject: str) -> Iterator[Block]:
    found, metric = report.losses(subject), report.metrics[0]
    more = f", the worst {_MAX_LOSSES} of {len(found):,}" if len(found) > _MAX_LOSSES else ""
    yield Heading(f"Where {subject} loses most in {report.labels.metric(metric.name)}{more}")
    if not found:
        yield "No loss was shown."
        return
    sections = {section.layout.title: section for section in report.sections}
    yield Table(
        ["scenario", "operation", "to", "by"],
        [
            [
                sections[loss.where].title,
                sections[loss.where].operation_label(loss.operation),
                loss.rival,
                ratio_words(loss.ratio, metric.name, metric.unit) if loss.ratio else "-",
            ]
            for loss in found[:_MAX_LOSSES]
        ],
    )
