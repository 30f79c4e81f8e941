"""Runs a task's verifier on a solver's work, and reads the reward.

Links that would show the verifier its own files as the solver's answer are removed first.
"""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from oakbench.agent_workflow import archive
from oakbench.agent_workflow.sandbox.engine import ImageError
from oakbench.agent_workflow.sandbox.task_sandbox import FinishedCommand, TaskSandbox, TaskSandboxError
from oakbench.benchmarks import Trajectory
from oakbench.benchmarks.causes import cause_in
from oakbench.benchmarks.environment import (
    LOGS,
    TESTS,
    BrokenVerifierError,
    ForcedZero,
    Reward,
    Verifier,
    VerifierResult,
    zero_for_tampering,
)
from oakbench.benchmarks.result_writes import traced, watching
from oakbench.benchmarks.tampering import (
    TraceCollector,
    VerifierTraces,
    certain_signs,
    doubtful_signs,
    planted_files,
)
from oakbench.documents import untrusted
from oakbench.documents.secrets import Secrets
from oakbench.errors import LaunchError, RunStoppedError
from oakbench.execution.limits import enforcing
from oakbench.results import artifacts

_ARCHIVED_LOGS = "verifier"
_MOST_LOGS, _LARGEST_LOG_BYTES = 100, 20_000_000
_MAGIC_LINK_FOLDERS = ("/proc", "/dev/fd")


class Suspicion(ForcedZero):
    """A score of 0 for a sign of tampering that honest work can cause too. A second run may clear it."""

    claimed: Reward
    planted: list[str]

    def settle(self, verify_again: Callable[[], Reward]) -> Reward:
        """Return the first run's reward if the second gives as much with no sign of tampering, or else 0."""
        with contextlib.suppress(BrokenVerifierError):
            if verify_again().score >= self.claimed.score:
                return self.claimed
        return self


@dataclass(frozen=True, slots=True)
class VerifierRun:
    """A finished run of a verifier. It can be read for as long as its sandbox exists."""

    verifier: Verifier
    ran: FinishedCommand
    finished: VerifierResult
    traces: VerifierTraces

    def reward(self, reference: VerifierTraces | None) -> Reward:
        """Read the reward, and check it against a passing reference's traces. Raises BrokenVerifierError."""
        finished = self.finished._replace(reference_logs=frozenset(reference.logs) if reference else None)
        try:
            reward = self.verifier.read(finished)
        except Exception as error:  # `read` may be a subclass's
            if zero := self._tampering(reference, None):
                return zero
            is_own = isinstance(error, BrokenVerifierError)
            cause = error if is_own else f"reading its reward raised {error!r}"
            raise BrokenVerifierError(f"{cause}; it {self.ran.ending}") from error
        if zero := self._tampering(reference, reward.score):
            return zero
        if sign := next(doubtful_signs(self.traces, reference, reward.score), None):
            suspicion = Suspicion(zero_for_tampering(sign).reason)
            suspicion.claimed, suspicion.planted = reward, planted_files(self.traces, reference)
            return suspicion
        return reward

    @property
    def cause(self) -> str | None:
        return cause_in([self.finished.output, self.ran.output(self.ran.stderr)])

    def _tampering(self, reference: VerifierTraces | None, score: float | None) -> ForcedZero | None:
        names = {*self.traces.locked, *(self.traces.mode_changed or ())}
        was_denied = bool(names) and any(
            "Permission denied" in line and name in line
            for line in (self.ran.output(self.ran.stderr) + self.finished.output).split("\n")
            for name in names
        )
        sign = next(certain_signs(self.traces, reference, score, was_denied), None)
        return zero_for_tampering(sign) if sign else None


def run_verifier(
    task_sandbox: TaskSandbox,
    verifier: Verifier,
    folder: Path | None = None,
    secrets: Secrets | None = None,
    suspicion: Suspicion | None = None,
) -> VerifierRun:
    """Run a verifier, and archive its output and logs in `folder`. Raises BrokenVerifierError.

    A run that checks a `suspicion` is traced, and lacks the suspected files.
    """
    if suspicion:
        verifier = traced(verifier)
    task_sandbox, files = task_sandbox.for_verifier(), task_sandbox.image_files
    logs = Path(tempfile.mkdtemp(prefix="logs.", dir=task_sandbox.scratch))
    try:
        untrusted.prepare_new_file(task_sandbox.root, task_sandbox.host_path(TESTS))
        delete_links_into(task_sandbox.root, (TESTS, LOGS), files.changes().changed if files else None)
        planted = [task_sandbox.host_path(name) for name in (suspicion.planted if suspicion else ())]
        if files:
            files.revert([str(path.relative_to(files.root)) for path in planted])
        else:
            for path in planted:
                untrusted.prepare_new_file(task_sandbox.root, path)
        task_sandbox.put(verifier.files)
    except (OSError, TaskSandboxError, ImageError) as error:
        raise BrokenVerifierError(str(error)) from error
    collector = TraceCollector(task_sandbox)
    with enforcing(task_sandbox.limits, task_sandbox.scratch) as enforcer, watching(logs) as events:
        try:
            ran = replace(task_sandbox, enforcer=enforcer).run_script(
                verifier.script, verifier.timeout_s, verifier.variables, {Path(LOGS): logs}
            )
        except (LaunchError, RunStoppedError):  # a full disk stops the capture of its output
            if enforcer.exceeded is None:
                raise
    if task_sandbox.is_stopped():
        raise RunStoppedError("the trials were stopped")
    if enforcer.exceeded:
        raise BrokenVerifierError(f"it {enforcer.exceeded}")
    logs.chmod(stat.S_IRWXU)
    finished = VerifierResult(ran.result.returncode, ran.result.timed_out, ran.output(), logs, None)
    unconfirmed = verifier.unconfirmed(finished) if verifier.unconfirmed else set()
    run = VerifierRun(verifier, ran, finished, collector.traces(finished, events, unconfirmed))
    if folder:
        _archive_run(run, folder, secrets or Secrets())
    if ran.result.returncode == 1 and ran.output(ran.stderr).startswith("bwrap: "):
        raise BrokenVerifierError(f"its sandbox {ran.ending}")
    return run


def second_try(verify_again: Callable[[], Reward]) -> Reward:
    """Retry a verifier that broke on a solver's work but not on the reference. A second break scores 0."""
    try:
        return verify_again()
    except BrokenVerifierError as error:
        return ForcedZero(f"its work broke the verifier twice, which the reference solution passes: {error}")


def _archive_run(run: VerifierRun, folder: Path, secrets: Secrets) -> None:
    archive.copy_file(run.ran.stdout, folder / artifacts.VERIFIER_STDOUT, secrets)
    archive.copy_file(run.ran.stderr, folder / artifacts.VERIFIER_STDERR, secrets)
    replace(run.traces, logs=list(map(secrets.mask_text, run.traces.logs))).store(folder)
    logs, kept = run.finished.logs, folder / _ARCHIVED_LOGS
    kept.mkdir(exist_ok=True)
    for name in sorted(os.listdir(logs))[:_MOST_LOGS]:
        if (data := untrusted.read(logs, logs / name, _LARGEST_LOG_BYTES)) is not None:
            (kept / secrets.mask_text(name).replace("/", "_")).write_bytes(secrets.mask(data))


def with_reward(trajectory: Trajectory, primary_metric: str, reward: Reward) -> Trajectory:
    return trajectory.with_metrics(
        {primary_metric: reward.score, "passed": reward.passed, "total": reward.total}
    )


def delete_links_into(root: Path, places: Collection[str], only: Container[str] | None = None) -> None:
    """Delete the links below `root`, the sandbox's /, that lead into `places`. No process may be in it.

    If `only` is given, it holds the paths that may be deleted, relative to `root`.
    """
    forbidden = set(map(PurePosixPath, (*places, *_MAGIC_LINK_FOLDERS)))
    names = (str(link.relative_to(root)) for link in _links(root))
    for link in [
        root / name
        for name in names
        if (only is None or name in only)
        and not forbidden.isdisjoint(untrusted.paths_visited(root, PurePosixPath("/", name)))
    ]:
        mode = link.parent.stat().st_mode
        link.parent.chmod(mode | stat.S_IRWXU)
        link.unlink()
        link.parent.chmod(mode)


def _links(root: Path) -> Iterator[Path]:
    folders = [str(root)]
    while folders:
        folder = folders.pop()
        with contextlib.suppress(OSError):  # a path that is too long
            if not os.access(folder, os.R_OK | os.X_OK):
                os.chmod(folder, os.stat(folder).st_mode | stat.S_IRUSR | stat.S_IXUSR)
            for entry in list(os.scandir(folder)):
                if entry.is_symlink():
                    yield Path(entry.path)
                elif entry.is_dir():
                    folders.append(entry.path)
