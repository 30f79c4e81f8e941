"""Grades a solver's work, either at once or later from its archive."""

import json
import tarfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from oakbench.agent_workflow import archive
from oakbench.agent_workflow.running import TIMEOUT, SolverResult
from oakbench.agent_workflow.sandbox.engine import ImageError
from oakbench.agent_workflow.sandbox.task_sandbox import TaskSandbox
from oakbench.benchmarks import Benchmark, Task, Trajectory
from oakbench.benchmarks.causes import (
    ExplainedReward,
    cause_in,
    explained,
    missing_program,
    with_named,
    wrong_answer,
)
from oakbench.benchmarks.environment import BrokenVerifierError, ForcedZero, Reward, Verifier
from oakbench.benchmarks.scores import grade_safely, score_of
from oakbench.benchmarks.tampering import VerifierTraces
from oakbench.benchmarks.task import as_text
from oakbench.benchmarks.verification import Suspicion, run_verifier, second_try, with_reward
from oakbench.documents.files import read_tail
from oakbench.documents.secrets import Secrets
from oakbench.errors import InputError
from oakbench.results import artifacts
from oakbench.runner.outcome import Outcome

SCORE_METRICS = ("score", "checks_passed", "checks_total")
VERIFIER_ERROR = "verifier_error"

Grade = Reward | str
"""A reward, or the reason why the score is null."""

_FILE, _VERSION = artifacts.SUBMISSION, 1
_SEARCHED_BYTES = 200_000
_SECOND_TRY, _TAMPERING_CHECK = "second-try", "tampering-check"


@dataclass(frozen=True, slots=True)
class Submission:
    """What grading needs from a solver, apart from its archived files."""

    output: str | None
    state: Any = None
    timeout: str | None = None
    """The row's detail, if the solver ran out of time."""
    exceeded: str | None = None
    """A description of the memory or storage limit that the solver exceeded, if any."""

    def store(self, folder: Path, secrets: Secrets) -> None:
        text = json.dumps({"schema_version": _VERSION, **asdict(self)})
        (folder / _FILE).write_text(secrets.mask_text(text), encoding="utf-8")

    @classmethod
    def stored_in(cls, folder: Path) -> "Submission":
        try:
            fields = json.loads((folder / _FILE).read_bytes())
            if fields.pop("schema_version") > _VERSION:
                raise ValueError("its format is newer than this oakbench reads")
            return cls(**fields)
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{folder / _FILE} cannot be read: {error}") from error


def grade(
    benchmark: Benchmark,
    task: Task,
    submission: Submission,
    task_sandbox: TaskSandbox,
    reference: VerifierTraces | None,
    stored: Path,
    folder: Path,
    secrets: Secrets,
) -> Grade:
    """Grade a submission. `stored` holds its archive, and `folder` receives the verifier's output."""
    if submission.exceeded:
        return ForcedZero(f"it {submission.exceeded}")
    trajectory = Trajectory(task, submission.output, state=submission.state)
    if task.env and task.env.verifier:
        try:
            reward = _verify(task_sandbox, task.env.verifier, reference, stored, folder, secrets)
        except BrokenVerifierError as error:
            line = _cause(stored, folder) or ""
            is_new = missing_program(line) and not missing_program(str(error))
            return secrets.mask_text(f"{error}; {line}" if is_new else str(error))
        if isinstance(reward, ForcedZero):
            return ForcedZero(secrets.mask_text(reward.reason))
        trajectory = replace(with_reward(trajectory, benchmark.primary_metric, reward), verified=True)
        if reward.score < 1:
            cause = (isinstance(reward, ExplainedReward) and reward.cause) or _cause(stored, folder)
            trajectory = replace(trajectory, cause=cause and secrets.mask_text(cause))
        if isinstance(reward, ExplainedReward) and reward.named:
            graded = grade_output(benchmark, trajectory)
            named = {secrets.mask_text(name): value for name, value in reward.named.items()}
            return graded if isinstance(graded, str) else with_named(graded, named)
    return grade_output(benchmark, trajectory)


def _cause(stored: Path, folder: Path) -> str | None:
    """Look for the cause of a failure in the archived output, which is masked."""
    files = folder / artifacts.VERIFIER_STDOUT, folder / artifacts.VERIFIER_STDERR, stored / artifacts.STDERR
    *verifier, solver = (
        read_tail(path, _SEARCHED_BYTES).decode(errors="replace") if path.exists() else "" for path in files
    )
    return cause_in(verifier, solver)


def _verify(
    task_sandbox: TaskSandbox,
    verifier: Verifier,
    reference: VerifierTraces | None,
    stored: Path,
    folder: Path,
    secrets: Secrets,
) -> Reward:
    def verify_again(subfolder: str, suspicion: Suspicion | None = None) -> Reward:
        return run_verifier(task_sandbox, verifier, folder / subfolder, secrets, suspicion).reward(reference)

    try:
        reward = run_verifier(task_sandbox, verifier, folder, secrets).reward(reference)
    except BrokenVerifierError:
        if reference is None:
            raise
        _restore_work(stored, task_sandbox)
        reward = second_try(partial(verify_again, _SECOND_TRY))
    if isinstance(reward, Suspicion):
        _restore_work(stored, task_sandbox)
        return reward.settle(partial(verify_again, _TAMPERING_CHECK, reward))
    return reward


def _restore_work(stored: Path, task_sandbox: TaskSandbox) -> None:
    """Put the solver's files back as it left them, unless the archive lacks some."""
    if (stored / archive.LEFT_OUT).exists():
        return
    try:
        task_sandbox.unpack(stored, is_used=True)
    except (OSError, EOFError, tarfile.TarError, ImageError) as error:
        raise BrokenVerifierError(f"the files for a second try cannot be unpacked: {error}") from error


def grade_output(benchmark: Benchmark, trajectory: Trajectory) -> Grade:
    return grade_of(benchmark, *grade_safely(benchmark, [trajectory]))


def grade_of(benchmark: Benchmark, graded: Trajectory) -> Grade:
    if (reward := score_of(benchmark, graded)) is None:
        return str(graded.error)
    if reward.score == 1:
        return reward
    cause, env = graded.zero_reason or graded.cause, graded.task.env
    if not cause and not (env and (env.simulator or not env.takes_output)):
        is_compared = not (env and env.verifier)
        cause = wrong_answer(graded.output, expected_output(benchmark, graded.task) if is_compared else None)
    return explained(reward, cause)


def expected_output(benchmark: Benchmark, task: Task) -> str | None:
    """Return what is shown beside a solver's answer: a right output, or else the ground truth."""
    if task.env and (task.env.reference or not task.env.answer_file):
        return as_text(task.ground_truth) if task.env.takes_output else None
    return benchmark.reference_output(task) or (None if task.env else as_text(task.ground_truth))


def store_expected(benchmark: Benchmark, task: Task, folder: Path) -> None:
    if (expected := expected_output(benchmark, task)) is not None:
        (folder / artifacts.EXPECTED).write_bytes(expected.encode(errors="replace"))


def graded_outcome(solver_result: SolverResult, verdict: Grade | None) -> Outcome:
    """Add the verdict to a solver's outcome. It is None after an error that is not the solver's."""
    outcome = replace(solver_result.outcome, oracle="verifier")
    solver_result = replace(solver_result, outcome=outcome)
    if isinstance(verdict, str):
        solver_result.cut, outcome.detail = VERIFIER_ERROR, f"the verifier is broken: {verdict}"
    if not isinstance(verdict, Reward):
        outcome.unmeasured = outcome.unmeasured | dict.fromkeys(SCORE_METRICS, str(solver_result.cut))
        return solver_result.judged(False, "")
    assert solver_result.cut in (None, TIMEOUT)
    outcome.metrics = outcome.metrics | dict(zip(SCORE_METRICS, verdict, strict=True))
    outcome.sources = outcome.sources | dict.fromkeys(SCORE_METRICS, "the verifier")
    if isinstance(verdict, ForcedZero):
        if solver_result.cut:
            outcome.detail = f"{verdict.reason}; {outcome.detail}"
        return solver_result.judged(False, verdict.reason)
    fault = f"it scored {verdict.score:g}, with {verdict.passed} of {verdict.total}"
    if isinstance(verdict, ExplainedReward):
        if verdict.named:
            outcome.extra = outcome.extra | {"rewards": dict(verdict.named)}
            fault += f" ({', '.join(f'{name} {value:g}' for name, value in verdict.named.items())[:200]})"
        if verdict.cause:
            fault += f": {verdict.cause}"
    return solver_result.judged(verdict.score == 1, fault)
