"""A gate's verdict, for a terminal, a pull request or a program, with diffs of any output that changed."""

import difflib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from oakbench.devloop.check import Finding, State
from oakbench.devloop.evidence import FailedOperation, Result
from oakbench.devloop.explain import Explanation
from oakbench.documents.files import safe_file_name
from oakbench.documents.units import amount, format_ratio, plural
from oakbench.errors import RunStoppedError
from oakbench.reporting.markup import Block, Commands, Heading, Items, Table, as_markdown, as_terminal
from oakbench.reporting.statistics import NoiseFloor
from oakbench.rows.metrics import TIME
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round
from oakbench.subject_kinds import SubjectKind
from oakbench.tokens import without_random_text

VERDICT_VERSION = 1
_LISTED = 12
"""The most lines shown of anything but regressions, which are all listed."""
_DIFF_LINES, _DIFF_COLUMNS = 16, 160
_SHORT_COMMIT = 12
_FIRST_METRICS = (TIME, "total_cpu_ms", "peak_rss_bytes", "store_bytes")
_TITLES = {State.REGRESSED: "Regressed", State.UNDECIDED: "Undecided", State.CHANGED: "Moved, and passed"}
_FOLDER = "output-changes"
OUTPUT_METRICS = ("stdout_bytes", "stderr_bytes", "output_tokens", "information_recall", "pipe_faults")
"""The metrics in which a change of output shows."""


@dataclass(frozen=True, slots=True)
class BuildIdentity:
    """Which build was measured."""

    path: str | None
    version: str | None
    commit: str | None
    """The commit that it was built from, or that of the checkout in which the program lies."""
    modified: bool | None

    def __str__(self) -> str:
        parts = [self.path, self.version and f"version {self.version}"]
        if self.commit:
            changes = " with uncommitted changes" if self.modified else ""
            parts.append(f"commit {self.commit[:_SHORT_COMMIT]}{changes}")
        return ", ".join(filter(None, parts)) or "not found"


@dataclass(frozen=True, slots=True)
class OutputChange:
    """How the text that an operation printed differs, as the lines of a unified diff."""

    lane: str
    scenario: str
    track: str
    operation: str
    diff: Sequence[str]


@dataclass(frozen=True, slots=True)
class Verdict:
    verdict: Result
    baseline: str
    candidate: str
    threshold: float
    budget_s: float
    spent_s: float
    versions: Mapping[str, str | None] = field(default_factory=dict)
    builds: Mapping[str, BuildIdentity] = field(default_factory=dict)
    count_threshold: float | None = None
    rounds: int = 0
    budget_needed_s: int | None = None
    """The budget that a new gate would need, estimated from the ratios and the noise so far."""
    broken: Sequence[FailedOperation] = ()
    unjudged: Sequence[FailedOperation] = ()
    capability_gaps: Sequence[FailedOperation] = ()
    checks: Sequence[Finding] = ()
    counts: Sequence[Finding] = ()
    output_changes: Sequence[OutputChange] = ()
    noise_floor: NoiseFloor | None = None
    guardrail: str | None = None
    against_guardrail: Mapping[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    commands: Sequence[str] = ()
    """The commands that reproduce a regression, and then `resume_command`."""
    resume_command: str | None = None
    """The command that continues the undecided checks."""
    explain_command: str | None = None
    bisect_command: str | None = None
    bisect_advice: str | None = None
    """What the user must do before `bisect_command` works, if the builds' source is not known."""
    explanations: Sequence[Explanation] = ()
    rows: Sequence[str] = ()

    def with_state(self, state: State) -> list[Finding]:
        """Time comes first, then memory and size, and the largest moves of each metric first."""
        found = [finding for finding in (*self.checks, *self.counts) if finding.state is state]
        return sorted(found, key=_order)

    @property
    def headline(self) -> str:
        candidate, baseline = (
            f"{name} ({version})" if (version := self.versions.get(name)) else name
            for name in (self.candidate, self.baseline)
        )
        return f"{self.verdict}: {candidate} against {baseline}"


def _order(finding: Finding) -> tuple[bool, int, float]:
    rank = _FIRST_METRICS.index(finding.metric) if finding.metric in _FIRST_METRICS else len(_FIRST_METRICS)
    move = abs(finding.candidate - finding.baseline) / (finding.candidate + finding.baseline or 1)
    return finding.unit != "ms", rank, -move


def _blocks(verdict: Verdict) -> Iterator[Block]:
    yield Heading(verdict.headline, 1)
    yield Items([f"{name}: {arm}" for name, arm in verdict.builds.items()])
    yield _reason(verdict)
    if verdict.verdict is not Result.PASS and (passed := _passed_metrics(verdict)):
        yield f"Passed in every operation that was compared: {', '.join(passed)}."
    screened: dict[str, dict[str, None]] = {}
    for finding in verdict.with_state(State.SCREENED):
        screened.setdefault(finding.scenario, {})[finding.operation] = None
    if screened:
        listed = "; ".join(f"{', '.join(names)} in {scenario}" for scenario, names in screened.items())
        yield (
            f"Only screened, with no sign of a large worsening: {listed}. "
            "To gate these in full, give a --budget."
        )
    for title, faults in (("Broken", verdict.broken), ("Not judged", verdict.unjudged)):
        if faults:
            yield from (Heading(title), Items([_fault(fault) for fault in faults]))
    for state, title in _TITLES.items():
        if findings := verdict.with_state(state):
            yield from _table(title, findings, len(findings) if state is State.REGRESSED else _LISTED)
    yield from _output_changes(verdict)
    for explanation in verdict.explanations:
        yield from explanation.blocks()
    if notes := list(_notes(verdict)):
        yield from (Heading("Notes"), Items(notes))
    if reproduce := [command for command in verdict.commands if command != verdict.resume_command]:
        yield from (Heading("To reproduce"), Commands(reproduce))
    if verdict.resume_command:
        yield from (Heading("To go on"), Commands([verdict.resume_command]))
    if verdict.explain_command:
        yield from (Heading("To see where the time went"), Commands([verdict.explain_command]))
    if verdict.bisect_command:
        advice = f", {verdict.bisect_advice}" if verdict.bisect_advice else ""
        yield from (Heading(f"To find the commit{advice}"), Commands([verdict.bisect_command]))


def _passed_metrics(verdict: Verdict) -> list[str]:
    others = {f.metric for state in (State.REGRESSED, State.UNDECIDED) for f in verdict.with_state(state)}
    return [name for name in dict.fromkeys(f.metric for f in verdict.checks) if name not in others]


def _output_changes(verdict: Verdict) -> Iterator[Block]:
    """One diff for each operation, from the first scenario in which its output changed."""
    regressed = {(f.scenario, f.operation) for f in verdict.with_state(State.REGRESSED)}
    changes = sorted(verdict.output_changes, key=lambda c: (c.scenario, c.operation) not in regressed)
    first: dict[str, OutputChange] = {}
    for change in changes:
        first.setdefault(change.operation, change)
    for change in first.values():
        lines = [
            line if len(line) <= _DIFF_COLUMNS else f"{line[:_DIFF_COLUMNS]}..."
            for line in (line.expandtabs() for line in change.diff[:_DIFF_LINES])
        ]
        if len(change.diff) > _DIFF_LINES:
            lines.append(f"... and {plural(len(change.diff) - _DIFF_LINES, 'more line')}")
        yield Heading(f"What {change.operation} prints, in {change.scenario}")
        yield Commands(lines, "diff")


def _reason(verdict: Verdict) -> str:
    spent = f"{plural(verdict.rounds, 'round')} in {verdict.spent_s:.0f} s"
    threshold, total = f"{verdict.threshold * 100:g}%", plural(len(verdict.checks), "check")
    undecided = len(verdict.with_state(State.UNDECIDED))
    if verdict.verdict is Result.PASS:
        counted = f" No gated count rose by {share * 100:g}%." if (share := verdict.count_threshold) else ""
        ruled_out = plural(len(verdict.checks) - len(verdict.with_state(State.SCREENED)), "check")
        return f"A worsening of {threshold} is ruled out in each of {ruled_out} ({spent}).{counted}"
    if verdict.verdict is Result.NOT_MEASURED:
        return "No operation was measured for both builds."
    if verdict.broken:
        return f"The candidate did not do what the baseline did ({spent})."
    if verdict.verdict is Result.REGRESSED:
        first, *others = verdict.with_state(State.REGRESSED)
        more = f", and so {'is' if len(others) == 1 else 'are'} {plural(len(others), 'other check')}"
        if first in verdict.counts and verdict.count_threshold:
            threshold = f"{verdict.count_threshold * 100:g}%"
            spent = f"counted in {plural(first.rounds, 'round')}"
        still_open = f"; {undecided} of {total} undecided" if undecided else ""
        return (
            f"{first.scenario} {first.operation}: {first.metric} is worse, {_change(first)}"
            f"{more if others else ''} (threshold {threshold}; {spent}{still_open})."
        )
    if verdict.unjudged:
        return f"Some operations could not be compared, which no budget would change ({spent})."
    return (
        f"A worsening of {threshold} is neither shown nor ruled out in {undecided} of {total} ({spent}). "
        f"About --budget {verdict.budget_needed_s} would settle it."
    )


def _change(finding: Finding) -> str:
    if finding.stalls is not None:
        often = f", at least doubled in {plural(finding.stalls, 'call')}" if finding.stalls else ""
        return f"{finding.ratio} in the mean{often}"
    if finding.ratio is not None:
        return f"{finding.ratio}{' (exact, but it varies)' if finding.varies else ''}"
    return (
        f"{format_ratio(finding.candidate / finding.baseline)}x, exact"
        if finding.baseline
        else "up from 0, exact"
    )


def _table(title: str, findings: Sequence[Finding], most: int) -> Iterator[Block]:
    more = f", the first {most} of {len(findings)}" if len(findings) > most else ""
    yield Heading(title + more)
    yield Table(
        ["scenario", "operation", "metric", "baseline", "candidate", "ratio", "rounds"],
        [
            [
                f"{f.lane}/{f.scenario} · {f.track}",
                f.operation,
                f.metric,
                amount(f.baseline, f.unit),
                amount(f.candidate, f.unit),
                _change(f),
                str(f.rounds),
            ]
            for f in findings[:most]
        ],
    )


def _fault(fault: FailedOperation) -> str:
    return f"{fault.lane}/{fault.scenario} {fault.operation}: {fault.subject} {fault.status}: {fault.reason}"


def _some(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _LISTED else [*lines[:_LISTED], f"and {len(lines) - _LISTED} more"]


def _notes(verdict: Verdict) -> Iterator[str]:
    if verdict.noise_floor:
        yield f"noise floor, {verdict.baseline} against itself: {verdict.noise_floor}"
    if verdict.against_guardrail:
        ratios = ", ".join(
            f"{name} {format_ratio(ratio)}x" for name, ratio in verdict.against_guardrail.items()
        )
        yield f"guardrail, the median operation's time over {verdict.guardrail}'s: {ratios}"
    if verdict.counts:
        moved = sum(finding.state is not State.PASSED for finding in verdict.counts)
        metrics = ", ".join(dict.fromkeys(finding.metric for finding in verdict.counts))
        yield f"counted {metrics}: {moved} of {len(verdict.counts)} moved; their brackets hold the extremes"
    if varying := [finding for finding in verdict.checks if finding.varies]:
        named = ", ".join(dict.fromkeys(f"{finding.operation} {finding.metric}" for finding in varying))
        yield f"exact metrics that varied, and were judged as noisy: {named}"
    if gaps := dict.fromkeys(fault.operation for fault in verdict.capability_gaps):
        yield f"not gated, because the baseline or this history lacks them: {', '.join(gaps)}"
    yield from _some(list(verdict.warnings))


FORMATS: Mapping[str, Callable[[Verdict], str]] = {
    "table": lambda verdict: as_terminal(_blocks(verdict)),
    "markdown": lambda verdict: as_markdown(_blocks(verdict)),
    "json": lambda verdict: json.dumps({"schema_version": VERDICT_VERSION, **asdict(verdict)}, indent=2),
}


def _path(run_dir: Path, scenario: str, track: str, operation: str) -> Path:
    return run_dir / _FOLDER / f"{safe_file_name(f'{scenario}.{track}.{operation}')}.diff"


def store_output_changes(
    run_dir: Path,
    round_: Round,
    kinds: Iterable[SubjectKind],
    before: Sequence[Outcome],
    after: Sequence[Outcome],
) -> None:
    """Write a diff for each step whose output differs, unless an earlier round has written one."""
    stand_ins = [stand_in for kind in kinds for stand_in in kind.stand_ins]
    for old, new in zip(before, after, strict=True):
        if old.status != "ok" or new.status != "ok":
            continue
        if all(old.metrics.get(name) == new.metrics.get(name) for name in OUTPUT_METRICS):
            continue
        if (path := _path(run_dir, round_.scenario, round_.track, old.name)).exists():
            continue
        texts = (without_random_text(each.output.decode(errors="replace"), stand_ins) for each in (old, new))
        old_lines, new_lines = (text.removesuffix("\n").split("\n") if text else [] for text in texts)
        if lines := list(
            difflib.unified_diff(old_lines, new_lines, "baseline", "candidate", n=1, lineterm="")
        ):
            try:
                path.parent.mkdir(exist_ok=True)
                path.write_bytes("\n".join([*lines, ""]).encode())
            except OSError as error:
                raise RunStoppedError(f"{path}: {error.strerror}") from error


def read_output_change(run_dir: Path, scenario: str, track: str, operation: str) -> list[str]:
    """The lines of a step's diff, without its two header lines. Empty if its output never differed."""
    path = _path(run_dir, scenario, track, operation)
    return path.read_bytes().decode(errors="replace").split("\n")[2:-1] if path.exists() else []
