"""The sentences with which a report opens: who is better than the baseline, and how often."""

from collections import Counter

from oakbench.documents.units import plural
from oakbench.reporting.choosing import (
    SHOWN,
    compared_subjects,
    counted_lines,
    failed_steps,
    overall_line,
    tallies,
)
from oakbench.reporting.comparison import Conclusion
from oakbench.reporting.report import Report
from oakbench.reporting.wording import listing
from oakbench.rows.metrics import TIME, Metric

_MOST_HEADLINES = 4
_Tally = Counter[Conclusion]


def headlines(report: Report, metric: Metric) -> list[str]:
    """Return a sentence for each subject, or one for them all, and then name those that failed anything."""
    failed = dict.fromkeys(problem.subject for problem in failed_steps(report))
    warning = (
        [f"{listing(failed, 4)} failed some of the work, which these results leave out."] if failed else []
    )
    return [*_comparisons(report, metric), *warning]


def words_for(metric: Metric) -> dict[Conclusion, str]:
    is_speed = metric.name == TIME or metric.unit.endswith("/s")
    return dict(zip(SHOWN, ("faster", "slower") if is_speed else ("better", "worse"), strict=True))


def _comparisons(report: Report, metric: Metric) -> list[str]:
    subjects, counts = compared_subjects(report), tallies(report, metric)
    if not counts:
        if len(subjects) == 1:
            return [f"Only {subjects[0]} was measured, so there is nothing to compare it with."]
        return ["No two subjects completed the same work, so there is nothing to compare."]
    if all(tally.keys() == {Conclusion.TOO_FEW} for tally in counts.values()):
        rounds = plural(max(section.rounds for section in report.sections), "round")
        return [f"After only {rounds}, no difference can be shown. These are plain measurements."]
    words, noun = words_for(metric), counted_lines(report, metric)[1]
    start = "" if "faster" in words.values() else f"In {report.labels.metric(metric.name)}, "
    if len(counts) > _MOST_HEADLINES:
        return [start + _about_all(report, metric, counts, noun)]
    return [start + _about_one(*pair, tally, words, noun) for pair, tally in counts.items()]


def _about_one(subject: str, baseline: str, tally: _Tally, words: dict[Conclusion, str], noun: str) -> str:
    total = plural(tally.total(), noun)
    more, fewer = sorted(SHOWN, key=lambda conclusion: -tally[conclusion])
    if tally[more] == tally.total():
        where = "" if tally.total() == 1 else f" in all {total}"
        return f"{subject} is {words[more]} than {baseline}{where}."
    if tally[more]:
        rest = f"{words[fewer]} in {tally[fewer] or 'none'}"
        return f"{subject} is {words[more]} than {baseline} in {tally[more]} of {total}, and {rest}."
    if too_few := tally[Conclusion.TOO_FEW]:
        return f"{subject} has too few rounds to be compared with {baseline}, in {too_few} of {total}."
    if tally[Conclusion.NOT_SHOWN]:
        return f"{subject} shows no clear difference from {baseline}, in {total}."
    return f"{subject} is about the same as {baseline}, in {total}."


def _about_all(report: Report, metric: Metric, counts: dict[tuple[str, str], _Tally], noun: str) -> str:
    """Name those that beat the baseline in the total of the only scenario, or else in most of the lines."""
    baseline = report.sections[0].baseline
    if whole := overall_line(report, metric):
        measures = {name: whole.measure(metric, name) for name in compared_subjects(report)}
        winners = [name for name, each in measures.items() if each and each.conclusion is Conclusion.BETTER]
        where = "overall"
    else:
        winners = [
            name for (name, _), tally in counts.items() if 2 * tally[Conclusion.BETTER] > tally.total()
        ]
        where = f"in most {noun}s"
    who = listing(winners, 3) or f"None of the other {len(counts)}"
    better = words_for(metric)[Conclusion.BETTER]
    return f"{who} {'are' if len(winners) > 1 else 'is'} clearly {better} than {baseline} {where}."
