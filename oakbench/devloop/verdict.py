"""A gate's verdict, and the stored diffs of any output that changed."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oakbench.devloop.check import Finding, State
from oakbench.devloop.evidence import FailedOperation, Result
from oakbench.devloop.explain import Explanation
from oakbench.documents.files import safe_file_name
from oakbench.errors import RunStoppedError
from oakbench.reporting.statistics import NoiseFloor
from oakbench.results.labels import Labels, bundled_labels
from oakbench.rows.metrics import TIME
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round
from oakbench.subject_kinds import SubjectKind
from oakbench.tokens import without_random_text

VERDICT_VERSION = 1
_SHORT_COMMIT = 12
_FIRST_METRICS = (TIME, "total_cpu_ms", "peak_rss_bytes", "store_bytes")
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
    labels: Mapping[str, Labels] = field(default_factory=dict)
    """By lane. They are only for the text, and are not stored."""

    def with_state(self, state: State) -> list[Finding]:
        """Time comes first, then memory and size, and the largest moves of each metric first."""
        found = [finding for finding in (*self.checks, *self.counts) if finding.state is state]
        return sorted(found, key=self.order)

    @staticmethod
    def order(finding: Finding) -> tuple[bool, int, float]:
        rank = (
            _FIRST_METRICS.index(finding.metric) if finding.metric in _FIRST_METRICS else len(_FIRST_METRICS)
        )
        move = abs(finding.candidate - finding.baseline) / (finding.candidate + finding.baseline or 1)
        return finding.unit != "ms", rank, -move

    def labels_of(self, lane: str) -> Labels:
        return self.labels.get(lane) or bundled_labels()

    @property
    def headline(self) -> str:
        candidate, baseline = (
            f"{name} ({version})" if (version := self.versions.get(name)) and version not in name else name
            for name in (self.candidate, self.baseline)
        )
        return f"{self.verdict}: {candidate} against {baseline}"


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
