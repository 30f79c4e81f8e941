"""The summary of a run, which fits one screen: who is better at what, how sure that is, and what failed.

It shows every operation if there is room. Otherwise it shows each scenario's total, or else the largest
differences. With too many subjects for a column each, it has a row for each subject.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from oakbench.documents.units import amount, plural
from oakbench.reporting import commands, notes
from oakbench.reporting.choosing import (
    SHOWN,
    Line,
    chosen_lines,
    compared_subjects,
    counted_lines,
    differences,
    failed_steps,
    highest_of_shared,
    largest,
    overall_line,
    summary_metrics,
    tallies,
)
from oakbench.reporting.comparison import TOTAL, Conclusion
from oakbench.reporting.headlines import headlines, words_for
from oakbench.reporting.markup import WIDTH, Block, Heading, Items, Table, as_terminal, width_of
from oakbench.reporting.problems import problem_lines
from oakbench.reporting.report import RECALL, Report
from oakbench.reporting.success_text import brief_success_blocks
from oakbench.reporting.wording import capitalised, change_or_value, listing, sentence
from oakbench.rows.metrics import PEAK_MEMORY, Metric

MAX_LINES = 35
"""A run adds two lines before the summary and three after it, which makes a screen of 40."""
_MOST_PROBLEM_LINES, _LEAST_NOTE_LINES = 8, 7
_NOTES = "Keep in mind"


def blocks(report: Report) -> list[Block]:
    if any(section.layout.contract.of_commands for section in report.sections):
        return list(commands.blocks(report, as_table=False))
    problems = [*problem_lines(report.problems, report.labels, brief=True), *_warnings(report)]
    end = _titled("Failed or skipped" if report.problems else "Warnings", problems, _MOST_PROBLEM_LINES)
    essentials = list(notes.essentials(report))
    room = MAX_LINES - _space_for(end) - _space_for(_titled(_NOTES, essentials, _LEAST_NOTE_LINES))
    results = _fitted(
        lambda count: list(brief_success_blocks(report.successes, count)),
        sum(len(each.subjects) for each in report.successes),
        room // 2 if report.sections else room,
    )
    if report.sections:
        results += _comparison(report, room - _space_for(results))
    room = MAX_LINES - _space_for(end) - _space_for(results)
    return [*results, *_titled(_NOTES, essentials, room), *end]


def _warnings(report: Report) -> Iterator[str]:
    return (sentence(f"Warning: {warning}" if report.problems else warning) for warning in report.warnings)


def _height(found: Sequence[Block]) -> int:
    return len(as_terminal(found).splitlines())


def _space_for(found: Sequence[Block]) -> int:
    """Return the lines that the blocks take, with the empty one that sets them apart."""
    return _height(found) + bool(found)


def _fitted(make: Callable[[int], list[Block]], count: int, room: int) -> list[Block]:
    """Return `make(n)` for the largest n up to `count` whose blocks fit in `room` lines, and at least 1."""
    for shown in range(min(count, room), 1, -1):
        if _height(found := make(shown)) <= room:
            return found
    return make(1) if count else []


def _titled(title: str, lines: Sequence[str], room: int) -> list[Block]:
    def first(count: int) -> list[Block]:
        more = [f"And {len(lines) - count:,} more, which --verbose and the page list."]
        return [Heading(title), Items([*lines[:count], *(more if count < len(lines) else ())])]

    return _fitted(first, len(lines), room)


def _comparison(report: Report, room: int) -> list[Block]:
    metrics, subjects = summary_metrics(report), compared_subjects(report)
    start: list[Block] = ["", *headlines(report, metrics[0]), ""]
    interval = next((each for each in (True, False) if _fits_width(report, metrics, subjects, each)), None)

    def explained(tables: Sequence[Table], *remarks: str) -> list[Block]:
        return [*start, *tables, " ".join(filter(None, [*remarks, *_how_to_read(report, tables)]))]

    def by_subject(shown: int, extremes: Table | None = None) -> list[Block]:
        tables = [_tally_table(report, metric, subjects[:shown]) for metric in metrics]
        more = (
            f"The page has {plural(len(subjects) - shown, 'more subject')}." if shown < len(subjects) else ""
        )
        return explained([*tables, *filter(None, [extremes])], more)

    if interval is None:
        in_full = by_subject(len(subjects), _extremes_table(report, metrics[0], subjects[1:]))
        return in_full if _height(in_full) <= room else _fitted(by_subject, len(subjects), room)
    chosen = [chosen_lines(report, metric) for metric in metrics]
    count = max(len(lines) for lines, _ in chosen)
    are_sums = any(are_totals and lines[0].operation == TOTAL for lines, are_totals in chosen if lines)

    def by_line(shown: int) -> list[Block]:
        return explained(
            [_table(report, metric, subjects, shown, interval) for metric in metrics],
            "Each row is the sum of a scenario's operations." if are_sums else "",
            "Only the largest differences are shown." if shown < count else "",
        )

    return _fitted(by_line, count, room)


def _fits_width(report: Report, metrics: Sequence[Metric], subjects: Sequence[str], interval: bool) -> bool:
    tables = (_table(report, metric, subjects, MAX_LINES, interval) for metric in metrics)
    return (len(subjects) <= 2 and not interval) or all(width_of(table) <= WIDTH for table in tables)


def _table(report: Report, metric: Metric, subjects: Sequence[str], count: int, interval: bool) -> Table:
    candidates, are_totals = chosen_lines(report, metric)
    lines = largest(candidates, metric, subjects, count)
    has_recall = _shows_recall(report, metric)
    names = [name for subject in subjects for name in ([subject, "facts"] if has_recall else [subject])]
    title = capitalised(report.labels.metric(metric.name))

    failed = {(each.subject, each.scenario, each.operation) for each in failed_steps(report)}

    def cells(line: Line, shown: Metric) -> Iterator[str]:
        scenario = line.section.layout.conditions.scenario
        for subject in subjects:
            measure = line.measure(shown, subject)
            has_failed = not measure and (subject, scenario, line.operation) in failed
            yield "failed" if has_failed else change_or_value(measure, shown, interval)
            if has_recall:
                recall = line.section.median(RECALL, line.operation, subject) if shown is metric else None
                yield "" if recall is None else amount(recall, "share")

    rows: list[list[str]] = []
    if are_totals:
        rows = [[title, *names], *([line.section.title, *cells(line, metric)] for line in lines)]
    else:
        for _, group in groupby(lines, lambda line: id(line.section)):
            section = (own := list(group))[0].section
            if rows and len(lines) == len(candidates):
                rows.append([""] * (1 + len(names)))
            rows.append(
                [f"{title}, {section.title}", *(names if not rows or not rows[-1][0] else [""] * len(names))]
            )
            rows += ([f"  {section.operation_label(line.operation)}", *cells(line, metric)] for line in own)
    if not has_recall and (memory := _memory_beside(report, metric)):
        if whole := overall_line(report, memory):
            rows.append(["Peak memory", *cells(whole, memory)])
        else:
            rows.append(["Highest peak memory", *_highest(report, memory, subjects)])
    return Table(rows[0], rows[1:], numbers=(1,))


def _shows_recall(report: Report, metric: Metric) -> bool:
    """Tokens are shown with the facts that they state, since an output gets cheaper by saying less."""
    lines = chosen_lines(report, metric)[0] if metric.unit == "tokens" else ()
    return any(
        line.section.median(RECALL, line.operation, line.section.baseline) is not None for line in lines
    )


def _highest(report: Report, metric: Metric, subjects: Sequence[str]) -> list[str]:
    highest = highest_of_shared(report, metric)
    return [amount(highest[name], metric.unit) if highest else "-" for name in subjects]


def _tally_table(report: Report, metric: Metric, subjects: Sequence[str]) -> Table:
    """Give each subject a row, with how often it wins and loses. The last such table has peak memory too."""
    counts = {name: tally for (name, _), tally in tallies(report, metric).items()}
    judged = {name: tally.total() - tally[Conclusion.TOO_FEW] for name, tally in counts.items()}
    columns = [[capitalised(report.labels.metric(metric.name)), *subjects]]
    for conclusion, word in words_for(metric).items():
        columns.append(
            [f"{word} in", *(str(counts[s][conclusion]) if judged.get(s) else "" for s in subjects)]
        )
    noun = counted_lines(report, metric)[1]
    cells = (
        plural(judged[s], noun) if judged.get(s) else "too few rounds" if s in judged else ""
        for s in subjects
    )
    columns.append(["out of", *cells])
    if whole := overall_line(report, metric):
        columns.append(["overall", *(change_or_value(whole.measure(metric, s), metric) for s in subjects)])
    if memory := _memory_beside(report, metric):
        columns.append(["peak memory", *_highest(report, memory, subjects)])
    headers, *rows = zip(*columns, strict=True)
    return Table(headers, rows, numbers=(1, 2))


def _extremes_table(report: Report, metric: Metric, subjects: Sequence[str]) -> Table | None:
    """Give each subject a row, with its largest win and its largest loss."""
    lines, noun = counted_lines(report, metric)

    def extreme(subject: str, conclusion: Conclusion) -> list[str]:
        if (found := max(differences(lines, metric, subject, conclusion), default=None)) is None:
            return ["-", ""]
        section, operation = line = lines[found[1]]
        where = section.title if noun == "scenario" else section.operation_label(operation)
        return [change_or_value(line.measure(metric, subject), metric, False), where]

    rows = [[name, *extreme(name, SHOWN[0]), *extreme(name, SHOWN[1])] for name in subjects]
    rows = [row for row in rows if row[2] or row[4]]
    title = capitalised(report.labels.metric(metric.name))
    return Table([title, "largest win", "", "largest loss", ""], rows) if rows and len(lines) > 1 else None


def _memory_beside(report: Report, metric: Metric) -> Metric | None:
    """Return peak memory if it was measured, and belongs under this metric's table, which is the last."""
    memory = next((each for each in report.metrics if each.name == PEAK_MEMORY), None)
    shown = summary_metrics(report)
    return memory if metric is shown[-1] and memory not in shown else None


def _how_to_read(report: Report, tables: Sequence[Table]) -> Iterator[str]:
    rounds = sorted({section.rounds for section in report.sections})
    times = f"{rounds[0]} to {rounds[-1]:,} times" if len(rounds) > 1 else plural(rounds[0], "time")
    if failed_steps(report):
        yield f"The work was tried {'once' if rounds == [1] else times}, and only correct results count."
    else:
        checked = (
            "" if any(source.unchecked for source in report.sources) else ", and every result was checked"
        )
        yield f"The work was done {'once' if rounds == [1] else times}{checked}."
    results = (r for metric in summary_metrics(report) for r in report.results(metric.name, totals=True))
    if any(result.measure.has_interval for result in results):
        baselines = listing(dict.fromkeys(section.baseline for section in report.sections))
        yield f"Values are medians, and each ratio is against {baselines}."
        has_brackets = any(cell.endswith("]") for table in tables for row in table.rows for cell in row[1:])
        yield (
            "Brackets hold 95% confidence intervals."
            if has_brackets
            else "Differences hold at 95% confidence."
        )
    if advice := notes.rounds_advice(report):
        yield advice
    if any("facts" in table.headers for table in tables):
        yield '"Facts" is the share of the changed files, lines and commits that the output names.'
