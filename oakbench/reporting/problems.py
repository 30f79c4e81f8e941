"""Describes the rows that failed or were skipped, with one sentence for each cause."""

import re
from collections.abc import Iterator, Sequence
from textwrap import shorten

from oakbench.documents.units import plural
from oakbench.reporting.samples import Problem
from oakbench.reporting.wording import capitalised, listing, sentence
from oakbench.results.labels import Labels
from oakbench.rows import UNSOLVED

_MOST_UNSOLVED, _MOST_UNSOLVED_IN_BRIEF = 10, 2
_MOST_GAPS_IN_BRIEF = 2
_REASON_COLUMNS = 160
_INSTALLABLE = re.compile(r"not_installed \(oakbench subject install (\S+)\)")
_VERBS = {
    "failed": "failed at",
    "invalid": "gave a wrong result at",
    "timeout": "ran out of time at",
    UNSOLVED: "did not solve",
}
_SKIP_CAUSES = {
    "not_effective": "its settings did not take effect",
    "import_failed": "it could not import the history",
    "not_in_history": "the history lacks what a step needs",
}


def problem_lines(problems: Sequence[Problem], labels: Labels, brief: bool = False) -> list[str]:
    """Return the failures, then the skips, then the first few things that agents left unsolved.

    With `brief`, long reasons and lists are cut, and steps that were skipped after a failure are left out.
    """
    failed = [problem for problem in problems if problem.status not in ("skipped", UNSOLVED)]
    unsolved = [problem for problem in problems if problem.status == UNSOLVED]
    most = _MOST_UNSOLVED_IN_BRIEF if brief else _MOST_UNSOLVED
    lines = [
        *(_failure(problem, labels, brief) for problem in failed),
        *_skips([problem for problem in problems if problem.status == "skipped"], labels, brief),
        *(_failure(problem, labels, brief) for problem in unsolved[:most]),
    ]
    if more := sum(problem.rows for problem in unsolved[most:]):
        lines.append(f"{plural(more, 'more trial')} went unsolved. `oakbench show` lists a run's trials.")
    return lines


def _reason(text: str, brief: bool) -> str:
    return sentence(shorten(text, _REASON_COLUMNS, placeholder=" ...") if brief else text)


def _see(problem: Problem) -> str:
    return f" See `{problem.command}`" if problem.command else ""


def _failure(problem: Problem, labels: Labels, brief: bool) -> str:
    who, scenario = problem.subject, problem.scenario or ""
    if problem.solver:
        who, work = f"{problem.solver} with {who}", scenario
    else:
        work = f'"{labels.operation(problem.operation or "", scenario)}" in {labels.scenario(scenario)}'
    times = f", {problem.rows:,} times" if problem.rows > 1 else ""
    verb = _VERBS.get(problem.status, problem.status)
    return f"{who} {verb} {work}{times}: {_reason(problem.reason, brief)}{_see(problem)}"


def _skips(problems: Sequence[Problem], labels: Labels, brief: bool) -> Iterator[str]:
    gaps: dict[str, list[str]] = {}
    undeclared: dict[str, list[str]] = {}
    packages: dict[str, str] = {}
    subjects: dict[str, dict[str, Problem]] = {}
    for problem in problems:
        code, _, detail = problem.reason.partition(":")
        if code == "capability_gap":
            what, _, why = detail.partition(":")[2].partition(": ")
            if what in labels.operations or " " in what or "." in what:
                gap = labels.operation(what) + (f" ({why})" if why and not brief else "")
                gaps.setdefault(problem.subject, []).append(gap)
            else:  # a server, a query or a scenario's own command
                undeclared.setdefault(problem.subject, []).append(f"`{what}`")
        elif found := _INSTALLABLE.fullmatch(problem.reason):
            packages[problem.subject] = found[1]
        elif code != "prerequisite_failed" or not brief:
            subjects.setdefault(problem.reason, {})[problem.subject] = problem
    if packages:
        command = f"oakbench subject install {' '.join(dict.fromkeys(packages.values()))}"
        yield f"{listing(packages)} {'is' if len(packages) == 1 else 'are'} not installed. Run `{command}`"
    for reason, skipped in subjects.items():
        yield _skip(reason, list(skipped.values()), labels, brief)
    for subject, names in undeclared.items():
        yield f"{subject} skipped the work that needs {listing(names)}, for which it has no commands."
    alike: dict[str, list[str]] = {}
    for subject, names in gaps.items():
        words = listing(dict.fromkeys(names), _MOST_GAPS_IN_BRIEF if brief else None, "; ")
        alike.setdefault(words, []).append(subject)
    for words, names in alike.items():
        yield f"{listing(names)} {'has' if len(names) == 1 else 'have'} no command for: {words}."


def _skip(reason: str, problems: Sequence[Problem], labels: Labels, brief: bool) -> str:
    who, rows = listing(problem.subject for problem in problems), sum(problem.rows for problem in problems)
    if reason.startswith("not_installed ("):
        remedy = reason.removeprefix("not_installed (").removesuffix(")")
        advice = f"Run `{remedy}`" if remedy.startswith("oakbench ") else sentence(capitalised(remedy))
        return f"{problems[0].solver or who} is not installed. {advice}"
    code, _, detail = reason.partition(":")
    if code == "prerequisite_failed":
        detail = f'"{labels.operation(detail)}" had failed'
    elif code in _SKIP_CAUSES:
        detail = f"{_SKIP_CAUSES[code]}:{detail}"
    elif not code.startswith(("not_", "needs_")) or not detail:
        detail = reason
    what = "trial" if problems[0].solver else "step"
    return f"Skipped {plural(rows, what)} of {who}: {_reason(detail.strip(), brief)}{_see(problems[0])}"
