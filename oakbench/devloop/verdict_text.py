"""Puts a gate's verdict into words: briefly for a terminal, and in full for --verbose and a pull request."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from oakbench.devloop.check import Finding, State
from oakbench.devloop.evidence import FailedOperation, Result
from oakbench.devloop.verdict import VERDICT_VERSION, OutputChange, Verdict
from oakbench.documents.units import amount, format_ratio, plural
from oakbench.reporting import wording
from oakbench.reporting.markup import Block, Commands, Heading, Items, Table, as_markdown, as_terminal
from oakbench.reporting.statistics import Ratio
from oakbench.rows.metrics import TIME

FORMATS = ("table", "markdown", "json")
_LISTED = 12
"""The most lines shown of anything but regressions, which are all listed."""
_LISTED_IN_BRIEF = 6
_DIFF_LINES, _DIFF_COLUMNS = 16, 160
_TITLES = {
    State.REGRESSED: "What got worse",
    State.UNDECIDED: "Not decided yet",
    State.CHANGED: "What changed, and passed",
}
_VERBS = {"invalid": "gave a wrong result", "timeout": "ran out of time", "skipped": "skipped it"}


def render(verdict: Verdict, form: str, verbose: bool = False) -> str:
    if form == "json":
        fields = {name: value for name, value in asdict(verdict).items() if name != "labels"}
        return json.dumps({"schema_version": VERDICT_VERSION, **fields}, indent=2)
    if form == "markdown":
        return as_markdown(_blocks(verdict, True))
    return as_terminal(_blocks(verdict, verbose))


def _blocks(verdict: Verdict, in_full: bool) -> Iterator[Block]:
    yield Heading(verdict.headline + (f", in {verdict.spent_s:.0f} s" if verdict.rounds else ""), 1)
    yield Items([f"{name} is {arm}" for name, arm in verdict.builds.items()])
    for title, faults in (
        ("What no longer works", verdict.broken),
        ("Could not be compared", verdict.unjudged),
    ):
        if faults:
            yield from (Heading(title), Items([_fault(verdict, fault) for fault in faults]))
    tables = [table for state in _TITLES if (table := _table(verdict, state, in_full))]
    for table in tables:
        yield from ("", table)
    yield from ("", *_conclusion(verdict, in_full))
    changes = [row[-1] for table in tables for row in table.rows]
    if any("[" in change for change in changes):
        yield "Brackets hold confidence intervals."
    if any(change.endswith(wording.DISAGREES) for change in changes):
        yield wording.WHY_MEDIANS_DISAGREE
    yield from _output_changes(verdict, in_full)
    for each in verdict.explanations:
        labels = next(iter(verdict.labels.values()))
        place = f"{labels.operation(each.operation, each.scenario)}, {labels.scenario(each.scenario)}"
        yield from each.blocks(f"Where the time went: {place}")
    if notes := [*(_notes(verdict) if in_full else ()), *_some(list(verdict.warnings))]:
        yield from (Heading("Notes"), Items(notes))
    yield from _next_steps(verdict, in_full)


def _place(verdict: Verdict, each: Finding | FailedOperation | OutputChange) -> tuple[str, str]:
    """Return the labels of an operation and of its scenario. The track is named if the gate has several."""
    labels = verdict.labels_of(each.lane)
    has_tracks = len({finding.track for finding in verdict.checks}) > 1
    track = f", {labels.track(each.track)}" if has_tracks else ""
    return labels.operation(each.operation, each.scenario), labels.scenario(each.scenario) + track


def _fault(verdict: Verdict, fault: FailedOperation) -> str:
    operation, scenario = _place(verdict, fault)
    outcome = f"{fault.subject} {_VERBS.get(fault.status, fault.status)}"
    return wording.sentence(f"{operation} ({scenario}): {outcome}: {fault.reason}")


def _table(verdict: Verdict, state: State, in_full: bool) -> Table | None:
    """In brief, only the findings that the verdict rests on are listed, and CPU time not beside a time."""
    findings = verdict.with_state(state)
    if not in_full:
        result = {State.UNDECIDED: Result.INCONCLUSIVE, State.CHANGED: Result.PASS}.get(
            state, verdict.verdict
        )
        timed = {_key(finding) for finding in findings if finding.metric == TIME}
        findings = [f for f in findings if f.metric != "total_cpu_ms" or _key(f) not in timed]
        findings = [f for f in findings if result is verdict.verdict or f in verdict.counts]
    most = len(findings) if state is State.REGRESSED else _LISTED if in_full else _LISTED_IN_BRIEF
    by_scenario: dict[str, list[list[str]]] = {}
    for finding in findings[:most]:
        operation, scenario = _place(verdict, finding)
        if finding.metric != TIME:
            operation += f": {verdict.labels_of(finding.lane).metric(finding.metric)}"
        values = (amount(value, finding.unit) for value in (finding.baseline, finding.candidate))
        row = [f"  {operation}", *values, _change(finding)]
        if in_full:
            scenario += f" ({finding.scenario})"
            row[0] += f" ({finding.operation})"
        by_scenario.setdefault(scenario, []).append(row)
    rows = [row for name, own in by_scenario.items() for row in ([f"With {name}", "", "", ""], *own)]
    more = f" ({most} of {len(findings)})" if len(findings) > most else ""
    return Table([_TITLES[state] + more, "before", "after", "change"], rows, (1, 2)) if rows else None


def _key(each: Finding | OutputChange) -> tuple[str, ...]:
    return each.lane, each.scenario, each.track, each.operation


def _change(finding: Finding) -> str:
    name, unit, ratio = finding.metric, finding.unit, finding.ratio
    if ratio is None:
        if not finding.baseline:
            return "up from 0, every time" if finding.candidate else "the same"
        exact = Ratio(finding.candidate / finding.baseline, None, None)
        return "the same" if exact.estimate == 1 else f"{wording.ratio_words(exact, name, unit)}, every time"
    if finding.state is State.UNDECIDED:
        return wording.range_words(ratio, name, unit) or "too few rounds"
    words = wording.ratio_words(ratio, name, unit)
    if finding.stalls is not None:
        often = f", twice as slow in {plural(finding.stalls, 'call')}" if finding.stalls else ""
        return f"{words} on average{often}"
    disagrees = wording.medians_disagree(finding.baseline, finding.candidate, ratio)
    return f"{words} {wording.DISAGREES}" if disagrees else words


def _conclusion(verdict: Verdict, in_full: bool) -> Iterator[str]:
    """Say what is known of the operations that are not listed. Each counts under its worst finding."""
    if verdict.verdict is Result.NOT_MEASURED:
        yield "No operation was measured for both builds."
        return
    states: dict[tuple[str, ...], State] = {}
    for state in (State.REGRESSED, State.UNDECIDED, State.SCREENED, State.CHANGED, State.PASSED):
        for finding in verdict.with_state(state):
            states.setdefault(_key(finding), state)
    found, threshold = list(states.values()), f"{verdict.threshold * 100:g}%"
    other = "" if verdict.verdict is Result.PASS else "other "
    if passed := found.count(State.PASSED) + found.count(State.CHANGED):
        metrics = _metric_words(verdict)
        yield f"In {plural(passed, other + 'operation')}, {metrics} did not get {threshold} worse."
    if verdict.count_threshold:
        limit = f"{verdict.count_threshold * 100:g}%"
        is_pass = verdict.verdict is Result.PASS
        yield f"No gated count rose by {limit}." if is_pass else f"A gated count may rise by up to {limit}."
    if screened := found.count(State.SCREENED):
        names = dict.fromkeys(_place(verdict, each)[0] for each in verdict.with_state(State.SCREENED))
        listed = f": {wording.listing(names, separator='; ')}" if in_full else ""
        yield (
            f"{plural(screened, 'operation')} got only a quick check, and showed no large change{listed}. "
            "Give a --budget in seconds to check those fully."
        )
    if undecided := found.count(State.UNDECIDED):
        is_short_of_time = verdict.verdict is Result.INCONCLUSIVE and not verdict.unjudged
        advice = f" About --budget {verdict.budget_needed_s} would settle it." if is_short_of_time else ""
        start = "Measuring stopped early, so " if verdict.verdict is Result.REGRESSED else ""
        count = plural(undecided, "other operation" if start else "operation")
        yield f"{start}{count} had too few rounds to rule out a {threshold} change.{advice}"
    if verdict.verdict is Result.INCONCLUSIVE and verdict.unjudged:
        yield "Some operations could not be compared, which no budget would change."


def _metric_words(verdict: Verdict) -> str:
    findings = sorted(verdict.checks or verdict.counts, key=Verdict.order)
    names = list(dict.fromkeys(verdict.labels_of(f.lane).metric(f.metric) for f in findings))
    return (
        wording.listing(names)
        if len(names) <= 4
        else f"{', '.join(names[:3])} and {len(names) - 3} more metrics"
    )


def _output_changes(verdict: Verdict, in_full: bool) -> Iterator[Block]:
    """One diff for each operation, from the first scenario in which its output changed."""
    regressed = set(map(_key, verdict.with_state(State.REGRESSED)))
    first: dict[str, OutputChange] = {}
    for change in sorted(verdict.output_changes, key=lambda each: _key(each) not in regressed):
        if in_full or _key(change) in regressed or verdict.verdict is Result.PASS:
            first.setdefault(change.operation, change)
    for change in first.values():
        lines = [
            line if len(line) <= _DIFF_COLUMNS else f"{line[:_DIFF_COLUMNS]}..."
            for line in (line.expandtabs() for line in change.diff[:_DIFF_LINES])
        ]
        if len(change.diff) > _DIFF_LINES:
            lines.append(f"... and {plural(len(change.diff) - _DIFF_LINES, 'more line')}")
        yield Heading('How the output of "{}" changed, with {}'.format(*_place(verdict, change)))
        yield Commands(lines, "diff")


def _some(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _LISTED else [*lines[:_LISTED], f"and {len(lines) - _LISTED} more"]


def _notes(verdict: Verdict) -> Iterator[str]:
    yield f"The gate ran {plural(verdict.rounds, 'round')}."
    if noise := wording.noise_words(verdict.noise_floor):
        yield f"Two measurements of {verdict.baseline} {noise}."
    if verdict.against_guardrail:
        ratios = (f"{name} {format_ratio(ratio)}x" for name, ratio in verdict.against_guardrail.items())
        yield f"For scale, a typical operation's time over that of {verdict.guardrail}: {', '.join(ratios)}."
    if verdict.counts:
        moved = sum(finding.state is not State.PASSED for finding in verdict.counts)
        metrics = wording.listing(dict.fromkeys(finding.metric for finding in verdict.counts))
        yield f"Of {len(verdict.counts)} counts of {metrics}, {moved} moved. Brackets hold their extremes."
    if varying := [finding for finding in verdict.checks if finding.varies]:
        named = ", ".join(dict.fromkeys(f"{finding.operation} {finding.metric}" for finding in varying))
        yield f"These should be the same in every round but varied, and were judged like times: {named}."
    if gaps := dict.fromkeys(fault.operation for fault in verdict.capability_gaps):
        yield f"These were not gated, because the baseline or this history lacks them: {', '.join(gaps)}."


def _next_steps(verdict: Verdict, in_full: bool) -> Iterator[Block]:
    reproduce = [command for command in verdict.commands if command != verdict.resume_command]
    advice = f", {verdict.bisect_advice}" if verdict.bisect_advice else ""
    steps: Sequence[tuple[str, Sequence[str | None], bool]] = (
        ("To reproduce", reproduce, bool(verdict.broken)),
        ("To go on", [verdict.resume_command], verdict.verdict is Result.INCONCLUSIVE),
        ("To see where the time went", [verdict.explain_command], False),
        (f"To find the commit{advice}", [verdict.bisect_command], True),
    )
    for title, commands, is_in_brief in steps:
        if (given := list(filter(None, commands))) and (in_full or is_in_brief):
            yield from (Heading(title), Commands(given))
