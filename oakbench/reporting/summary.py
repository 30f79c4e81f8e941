"""The summary of a run, which fits one screen: who is better at what, how sure that is, and what failed.

It shows every operation if there is room. Otherwise it shows each scenario's total, or else the largest
differences. With too many subjects for a column each, it has a row for each subject.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from oakbench.documents.units import amount, plural
from oakbench.reporting import commands, notes
from oakbench.reporting.comparison import TOTAL, Conclusion, Measure
from oakbench.reporting.markup import WIDTH, Block, Heading, Items, Table, as_terminal, width_of
from oakbench.reporting.problems import problem_lines
from oakbench.reporting.report import RECALL, Report, Section
from oakbench.reporting.success_text import brief_success_blocks
from oakbench.reporting.wording import capitalised, change_or_value, listing, sentence
from oakbench.rows.metrics import PEAK_MEMORY, TIME, Metric

MAX_LINES = 35
"""A run adds two lines before the summary and three after it, which makes a screen of 40."""
_MOST_PROBLEM_LINES, _LEAST_NOTE_LINES = 8, 7
_NOTES = "Keep in mind"
_MOST_HEADLINES = 4
_MOST_SECTIONS_IN_FULL = 2
_SHOWN = (Conclusion.BETTER, Conclusion.WORSE)


class Line(NamedTuple):
    """One row of results: an operation of a scenario, or its total."""

    section: Section
    operation: str

    def measure(self, metric: Metric, subject: str) -> Measure | None:
        table = self.section.tables.get(metric.name)
        return table.lines.get(self.operation, {}).get(subject) if table else None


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


def summary_metrics(report: Report) -> list[Metric]:
    """Return the metrics that get a table each: the lane's own choice, or else the leading one."""
    measured = {metric.name: metric for metric in report.metrics}
    return [measured[name] for name in report.labels.summary_metrics if name in measured] or [
        report.metrics[0]
    ]


def compared_subjects(report: Report) -> list[str]:
    """Return the subjects, without those that only measure the baseline a second time."""
    columns = (name for s in report.sections for name in s.layout.columns if name != s.layout.control)
    return list(dict.fromkeys(columns))


def total_line(section: Section, metric: Metric) -> Line | None:
    """Return the line that stands for a whole scenario, if every subject has it."""
    if (table := section.tables.get(metric.name)) is None:
        return None
    names = section.layout.totals[-1:] or (list(table.lines) if len(table.lines) == 1 else [TOTAL])
    subjects = set(section.layout.columns) - {section.layout.control}
    is_complete = subjects <= table.lines.get(names[0], {}).keys() or names != [TOTAL]
    return Line(section, names[0]) if names[0] in table.lines and is_complete else None


def _operation_lines(report: Report, metric: Metric) -> list[Line]:
    tables = ((s, s.tables[metric.name]) for s in report.sections if metric.name in s.tables)
    return [Line(section, name) for section, table in tables for name in table.lines]


def notable_lines(report: Report, metric: Metric, count: int) -> list[Line]:
    """Return the lines that a picture should show: each scenario's total, or a gate's largest differences."""
    if report.sections[0].layout.stops_early:
        return _largest(_operation_lines(report, metric), metric, compared_subjects(report), count)
    return [line for section in report.sections if (line := total_line(section, metric))][:count]


def _chosen_lines(report: Report, metric: Metric) -> tuple[list[Line], bool]:
    """Return the lines to compare, and whether each stands for a whole scenario."""
    operations = _operation_lines(report, metric)
    totals = [line for section in report.sections if (line := total_line(section, metric))]
    # A gate stops timing each operation once it is decided, so its totals have too few rounds.
    is_short = len(report.sections) <= _MOST_SECTIONS_IN_FULL or report.sections[0].layout.stops_early
    lacks_totals = len({id(line.section) for line in operations}) > len(totals)
    if lacks_totals or len(report.sections) == 1 or (is_short and len(operations) > len(totals)):
        return operations, False
    return totals, True


def headlines(report: Report, metric: Metric) -> list[str]:
    """Say in a sentence for each subject how often it is better and worse than its baseline."""
    lines, are_totals = _chosen_lines(report, metric)
    subjects = compared_subjects(report)
    tallies = {pair: tally for pair, tally in _tallies(lines, are_totals, metric, subjects).items() if tally}
    if not tallies:
        if len(subjects) == 1:
            return [f"Only {subjects[0]} was measured, so there is nothing to compare it with."]
        return ["No two subjects completed the same work, so there is nothing to compare."]
    if all(tally.keys() == {Conclusion.TOO_FEW} for tally in tallies.values()):
        rounds = plural(max(section.rounds for section in report.sections), "round")
        return [f"After only {rounds}, no difference can be shown. These are plain measurements."]
    noun = "scenario" if are_totals else "operation"
    if len(tallies) > _MOST_HEADLINES:
        count = plural(max(tally.total() for tally in tallies.values()), noun)
        return [
            f"{len(tallies)} others are compared with {subjects[0]}, in {count}.{_overall(report, metric)}"
        ]
    label = report.labels.metric(metric.name)
    return [_headline(*pair, tally, metric, label, noun) for pair, tally in tallies.items()]


def _words(metric: Metric) -> dict[Conclusion, str]:
    is_speed = metric.name == TIME or metric.unit.endswith("/s")
    return dict(zip(_SHOWN, ("faster", "slower") if is_speed else ("better", "worse"), strict=True))


def _overall(report: Report, metric: Metric) -> str:
    """Name the subjects that beat the baseline in the total of a run's only scenario."""
    if len(report.sections) > 1 or not (whole := total_line(report.sections[0], metric)):
        return ""
    measures = {name: whole.measure(metric, name) for name in compared_subjects(report)}
    winners = [name for name, each in measures.items() if each and each.conclusion is Conclusion.BETTER]
    verb = "are" if len(winners) > 1 else "is"
    return f" Overall, {listing(winners, 3) or 'none'} {verb} clearly {_words(metric)[Conclusion.BETTER]}."


def _tallies(
    lines: Sequence[Line], are_totals: bool, metric: Metric, subjects: Sequence[str]
) -> dict[tuple[str, str], Counter[Conclusion]]:
    found: dict[tuple[str, str], Counter[Conclusion]] = {}
    for subject in subjects:
        for line in lines:
            measure = line.measure(metric, subject)
            if measure and measure.conclusion and (are_totals or not line.section.is_total(line.operation)):
                found.setdefault((subject, line.section.baseline), Counter())[measure.conclusion] += 1
    return found


def _headline(
    subject: str, baseline: str, tally: Counter[Conclusion], metric: Metric, label: str, noun: str
) -> str:
    words, total = _words(metric), plural(tally.total(), noun)
    start = "" if "faster" in words.values() else f"In {label}, "
    more, fewer = sorted(_SHOWN, key=lambda conclusion: -tally[conclusion])
    if tally[more] == tally.total():
        where = "" if tally.total() == 1 else f" in all {total}"
        return f"{start}{subject} is {words[more]} than {baseline}{where}."
    if tally[more]:
        rest = f"{words[fewer]} in {tally[fewer] or 'none'}"
        return f"{start}{subject} is {words[more]} than {baseline} in {tally[more]} of {total}, and {rest}."
    if tally[Conclusion.NOT_SHOWN] or tally[Conclusion.TOO_FEW]:
        return f"{start}{subject} shows no clear difference from {baseline}, in {total}."
    return f"{start}{subject} is about the same as {baseline}, in {total}."


def _comparison(report: Report, room: int) -> list[Block]:
    metrics, subjects = summary_metrics(report), compared_subjects(report)
    start: list[Block] = ["", *headlines(report, metrics[0]), ""]
    count = max(len(_chosen_lines(report, metric)[0]) for metric in metrics)
    interval = next((i for i in (True, False) if _fits_width(report, metrics, subjects, i)), None)
    if interval is None:

        def by_subject(shown: int, with_extremes: bool = False) -> list[Block]:
            tables = [_tally_table(report, metric, subjects[:shown]) for metric in metrics]
            extremes = _extremes_table(report, metrics[0], subjects[1:]) if with_extremes else None
            more = (
                [f"The page has {plural(len(subjects) - shown, 'more subject')}."]
                if shown < len(subjects)
                else []
            )
            return [
                *start,
                *tables,
                *filter(None, [extremes]),
                " ".join([*more, *_how_to_read(report, [], True)]),
            ]

        in_full = by_subject(len(subjects), with_extremes=True)
        return in_full if _height(in_full) <= room else _fitted(by_subject, len(subjects), room)

    def first(shown: int) -> list[Block]:
        tables = [_table(report, metric, subjects, shown, interval) for metric in metrics]
        left_out = ["Only the largest differences are shown."] if shown < count else []
        return [*start, *tables, " ".join([*left_out, *_how_to_read(report, metrics, interval)])]

    return _fitted(first, count, room)


def _fits_width(report: Report, metrics: Sequence[Metric], subjects: Sequence[str], interval: bool) -> bool:
    tables = (_table(report, metric, subjects, MAX_LINES, interval) for metric in metrics)
    return (len(subjects) <= 2 and not interval) or all(width_of(table) <= WIDTH for table in tables)


def _largest(lines: list[Line], metric: Metric, subjects: Sequence[str], count: int) -> list[Line]:
    """Keep at most `count` lines, in order. Each subject's largest wins and losses are taken in turn."""
    if len(lines) <= count:
        return lines
    rankings = [
        [index for _, index in sorted(_differences(lines, metric, subject, conclusion), reverse=True)]
        for subject in subjects
        for conclusion in _SHOWN
    ]
    ranked = [index for turn in zip_longest(*rankings) for index in turn if index is not None]
    return [lines[index] for index in sorted(list(dict.fromkeys(ranked or range(len(lines))))[:count])]


def _differences(
    lines: Sequence[Line], metric: Metric, subject: str, conclusion: Conclusion
) -> Iterator[tuple[float, int]]:
    """Yield the size and the index of each line in which the subject has this conclusion."""
    for index, line in enumerate(lines):
        if (measure := line.measure(metric, subject)) and measure.conclusion is conclusion:
            yield measure.ratio.size if measure.ratio else float("inf"), index


def _table(report: Report, metric: Metric, subjects: Sequence[str], count: int, interval: bool) -> Table:
    lines, are_totals = _chosen_lines(report, metric)
    lines = _largest(lines, metric, subjects, count)
    has_recall = _shows_recall(report, metric)
    names = [name for subject in subjects for name in ([subject, "facts"] if has_recall else [subject])]
    title = capitalised(report.labels.metric(metric.name))

    def cells(line: Line, shown: Metric) -> Iterator[str]:
        for subject in subjects:
            yield change_or_value(line.measure(shown, subject), shown, interval)
            if has_recall:
                recall = line.section.median(RECALL, line.operation, subject) if shown is metric else None
                yield "" if recall is None else amount(recall, "share")

    rows: list[list[str]] = []
    if are_totals:
        rows = [[title, *names], *([line.section.title, *cells(line, metric)] for line in lines)]
    else:
        for _, group in groupby(lines, lambda line: id(line.section)):
            section = (own := list(group))[0].section
            if rows and count >= len(_operation_lines(report, metric)):
                rows.append([""] * (1 + len(names)))
            rows.append(
                [f"{title}, {section.title}", *(names if not rows or not rows[-1][0] else [""] * len(names))]
            )
            rows += ([f"  {section.operation_label(line.operation)}", *cells(line, metric)] for line in own)
    if not has_recall and (memory := _memory_beside(report, metric)):
        whole = total_line(report.sections[0], memory) if len(report.sections) == 1 else None
        if whole:
            rows.append(["Peak memory", *cells(whole, memory)])
        else:
            rows.append(["Highest peak memory", *(_highest(report, memory, name) for name in subjects)])
    return Table(rows[0], rows[1:], numbers=(1,))


def _shows_recall(report: Report, metric: Metric) -> bool:
    """Tokens are shown with the facts that they state, since an output gets cheaper by saying less."""
    lines = _chosen_lines(report, metric)[0] if metric.unit == "tokens" else ()
    return any(
        line.section.median(RECALL, line.operation, line.section.baseline) is not None for line in lines
    )


def _highest(report: Report, metric: Metric, subject: str) -> str:
    results = report.results(metric.name, totals=True)
    medians = [result.measure.median for result in results if result.subject == subject]
    return amount(max(medians), metric.unit) if medians else "-"


def _tally_table(report: Report, metric: Metric, subjects: Sequence[str]) -> Table:
    """Give each subject a row, with how often it wins and loses. The last such table has peak memory too."""
    lines, are_totals = _chosen_lines(report, metric)
    tallies = {pair[0]: tally for pair, tally in _tallies(lines, are_totals, metric, subjects).items()}
    columns = [[capitalised(report.labels.metric(metric.name)), *subjects]]
    for conclusion, word in _words(metric).items():
        columns.append(
            [f"{word} in", *(str(tallies[s][conclusion]) if s in tallies else "" for s in subjects)]
        )
    if len(report.sections) == 1 and (whole := total_line(report.sections[0], metric)):
        columns.append(["overall", *(change_or_value(whole.measure(metric, s), metric) for s in subjects)])
    if memory := _memory_beside(report, metric):
        columns.append(["peak memory", *(_highest(report, memory, subject) for subject in subjects)])
    headers, *rows = zip(*columns, strict=True)
    return Table(headers, rows, numbers=(1, 2))


def _extremes_table(report: Report, metric: Metric, subjects: Sequence[str]) -> Table | None:
    """Give each subject a row, with its largest win and its largest loss."""
    lines, are_totals = _chosen_lines(report, metric)
    lines = [line for line in lines if are_totals or not line.section.is_total(line.operation)]

    def extreme(subject: str, conclusion: Conclusion) -> list[str]:
        if (found := max(_differences(lines, metric, subject, conclusion), default=None)) is None:
            return ["-", ""]
        section, operation = line = lines[found[1]]
        where = section.title if are_totals else section.operation_label(operation)
        return [change_or_value(line.measure(metric, subject), metric, False), where]

    rows = [[name, *extreme(name, _SHOWN[0]), *extreme(name, _SHOWN[1])] for name in subjects]
    rows = [row for row in rows if row[2] or row[4]]
    title = capitalised(report.labels.metric(metric.name))
    return Table([title, "largest win", "", "largest loss", ""], rows) if rows and len(lines) > 1 else None


def _memory_beside(report: Report, metric: Metric) -> Metric | None:
    """Return peak memory if it was measured, and belongs under this metric's table, which is the last."""
    memory = next((each for each in report.metrics if each.name == PEAK_MEMORY), None)
    shown = summary_metrics(report)
    return memory if metric is shown[-1] and memory not in shown else None


def _how_to_read(report: Report, metrics: Sequence[Metric], interval: bool) -> Iterator[str]:
    rounds = sorted({section.rounds for section in report.sections})
    times = f"{rounds[0]} to {rounds[-1]:,} times" if len(rounds) > 1 else plural(rounds[0], "time")
    checked = "" if any(source.unchecked for source in report.sources) else ", and every result was checked"
    yield f"The work was done {'once' if rounds == [1] else times}{checked}."
    measures = [result.measure for result in report.results(report.metrics[0].name, totals=True)]
    if any(measure.p_value is not None and not measure.rounds_needed for measure in measures):
        baselines = listing(dict.fromkeys(section.baseline for section in report.sections))
        sure = (
            "Brackets hold 95% confidence intervals." if interval else "Differences hold at 95% confidence."
        )
        yield f"Values are medians, and each ratio is against {baselines}. {sure}"
    if advice := notes.rounds_advice(report):
        yield advice
    if any(_shows_recall(report, metric) for metric in metrics):
        yield '"Facts" is the share of the changed files, lines and commits that the output names.'
