"""Chooses which results a summary or a picture shows, and counts each subject's wins and losses."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from oakbench.reporting.comparison import TOTAL, Conclusion, Measure
from oakbench.reporting.report import Report, Section
from oakbench.reporting.samples import Problem
from oakbench.rows import FAILURE_STATUSES
from oakbench.rows.metrics import Metric

SHOWN = (Conclusion.BETTER, Conclusion.WORSE)
"""The conclusions that show a difference."""
_MOST_SECTIONS_IN_FULL = 2
_DIFFERENCES_IN_PICTURE = 6


class Line(NamedTuple):
    """One row of results: an operation of a scenario, or its total."""

    section: Section
    operation: str

    @property
    def is_total(self) -> bool:
        return self.section.is_total(self.operation)

    def measure(self, metric: Metric, subject: str) -> Measure | None:
        table = self.section.tables.get(metric.name)
        return table.lines.get(self.operation, {}).get(subject) if table else None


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


def overall_line(report: Report, metric: Metric) -> Line | None:
    """Return the line that stands for the whole report, which only a report of one scenario has."""
    return total_line(report.sections[0], metric) if len(report.sections) == 1 else None


def _total_lines(report: Report, metric: Metric) -> list[Line]:
    return [line for section in report.sections if (line := total_line(section, metric))]


def _operation_lines(report: Report, metric: Metric) -> list[Line]:
    tables = ((s, s.tables[metric.name]) for s in report.sections if metric.name in s.tables)
    return [Line(section, name) for section, table in tables for name in table.lines]


def pictures_totals(report: Report, metric: Metric) -> bool:
    """Whether there are totals to draw. Those of a gate have too few rounds."""
    return any(total_line(s, metric) and not s.layout.stops_early for s in report.sections)


def notable_lines(report: Report, metric: Metric, count: int) -> list[Line]:
    """Return the lines that a picture should show: each scenario's total, or else the largest differences."""
    if pictures_totals(report, metric):
        return _total_lines(report, metric)[:count]
    shown = min(count, _DIFFERENCES_IN_PICTURE)
    return largest(_operation_lines(report, metric), metric, compared_subjects(report), shown)


def chosen_lines(report: Report, metric: Metric) -> tuple[list[Line], bool]:
    """Return the lines to compare, and whether each stands for a whole scenario."""
    operations = _operation_lines(report, metric)
    totals = _total_lines(report, metric)
    # A gate stops timing each operation once it is decided, so its totals have too few rounds. Two runs are
    # compared to find what changed, which a total would hide.
    layout = report.sections[0].layout
    is_short = len(report.sections) <= _MOST_SECTIONS_IN_FULL or layout.stops_early or not layout.paired
    lacks_totals = len({id(line.section) for line in operations}) > len(totals)
    if lacks_totals or len(report.sections) == 1 or (is_short and len(operations) > len(totals)):
        return operations, False
    return totals, True


def largest(lines: list[Line], metric: Metric, subjects: Sequence[str], count: int) -> list[Line]:
    """Keep at most `count` lines, in order. Each subject's largest wins and losses are taken in turn."""
    if len(lines) <= count:
        return lines
    rankings = [
        [index for _, index in sorted(differences(lines, metric, subject, conclusion), reverse=True)]
        for subject in subjects
        for conclusion in SHOWN
    ]
    ranked = [index for turn in zip_longest(*rankings) for index in turn if index is not None]
    return [lines[index] for index in sorted(list(dict.fromkeys(ranked or range(len(lines))))[:count])]


def differences(
    lines: Sequence[Line], metric: Metric, subject: str, conclusion: Conclusion
) -> Iterator[tuple[float, int]]:
    """Yield the size and the index of each line in which the subject has this conclusion."""
    for index, line in enumerate(lines):
        if (measure := line.measure(metric, subject)) and measure.conclusion is conclusion:
            yield measure.ratio.size if measure.ratio else float("inf"), index


def counted_lines(report: Report, metric: Metric) -> tuple[list[Line], str]:
    """Return the lines in which wins and losses are counted, and the noun for one of them.

    A mere sum of operations is never counted, since it can hide a slowdown in most of them.
    """
    lines, are_totals = chosen_lines(report, metric)
    if are_totals and all(line.operation != TOTAL for line in lines):
        return lines, "scenario"
    return [line for line in _operation_lines(report, metric) if not line.is_total], "operation"


def tallies(report: Report, metric: Metric) -> dict[tuple[str, str], Counter[Conclusion]]:
    """Count the conclusions, by subject and baseline."""
    found: dict[tuple[str, str], Counter[Conclusion]] = {}
    lines, _ = counted_lines(report, metric)
    for subject in compared_subjects(report):
        for line in lines:
            if (measure := line.measure(metric, subject)) and measure.conclusion:
                found.setdefault((subject, line.section.baseline), Counter())[measure.conclusion] += 1
    return found


def highest_of_shared(report: Report, metric: Metric) -> dict[str, float]:
    """Return each subject's highest median, among the operations that every subject completed."""
    subjects = compared_subjects(report)
    rows = ([line.measure(metric, name) for name in subjects] for line in _operation_lines(report, metric))
    shared = [[each.median for each in row if each] for row in rows if all(row)]
    return dict(zip(subjects, map(max, zip(*shared, strict=True)), strict=False))


def failed_steps(report: Report) -> list[Problem]:
    return [problem for problem in report.problems if problem.status in FAILURE_STATUSES]
