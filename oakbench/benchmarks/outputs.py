"""Runs a task's verifier on an output that was made elsewhere, in a fresh sandbox."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox, open_sandbox, python_files
from oakbench.agent_workflow.sandbox.task_sandbox import Host, TaskSandboxError
from oakbench.benchmarks import Trajectory
from oakbench.benchmarks.causes import ExplainedReward, explained
from oakbench.benchmarks.environment import BrokenVerifierError, Environment, ForcedZero, Reward
from oakbench.benchmarks.placement import set_up, temporary_sandbox, why_skipped
from oakbench.benchmarks.reference_check import ReferenceCheck
from oakbench.benchmarks.tampering import VerifierTraces
from oakbench.benchmarks.verification import (
    Suspicion,
    VerifierRun,
    run_verifier,
    second_try,
    with_reward,
)

_OUTPUT = "/tmp/output"


class _Verify(Protocol):
    def __call__(
        self, output: str, suspicion: Suspicion | None = None
    ) -> contextlib.AbstractContextManager[VerifierRun]: ...


class _NotAppliedError(TaskSandboxError):
    """An output, such as a patch, could not be applied to the task's files."""


def verify_output(
    trajectory: Trajectory,
    metric: str,
    reference: str | None,
    is_stopped: Callable[[], bool],
    tools: tuple[str, ...] = (),
) -> Trajectory:
    """Score an output. A score below 1 becomes null if the reference output does not score 1 here."""
    env, output = trajectory.task.env, trajectory.output
    assert env is not None and env.verifier is not None
    host = Host(tools)
    if reason := why_skipped(host, env, sandboxed=True):
        return trajectory.with_error(reason)
    if output is None or not env.takes_output:
        return trajectory.with_error("the task grades a solver's work, and no output; use `benchmark run`")
    verify = partial(_run_on_output, host, env, is_stopped)
    try:
        reward = _grade_output(verify, output, reference)
    except (TaskSandboxError, BrokenVerifierError) as error:
        return trajectory.with_error(str(error))
    zero_reason = reward.reason if isinstance(reward, ForcedZero) else None
    cause = reward.cause if isinstance(reward, ExplainedReward) else None
    return replace(with_reward(trajectory, metric, reward), zero_reason=zero_reason, cause=cause)


def _grade_output(verify: _Verify, output: str, reference: str | None) -> Reward:
    try:
        return (
            _reward(verify, output, None)
            if reference is None
            else _compare_with_reference(verify, output, reference)
        )
    except _NotAppliedError as error:
        if reference is not None:
            ReferenceCheck.of_output(partial(verify, reference)).require_passed()
        return ForcedZero(str(error))


def _reward(verify: _Verify, output: str, reference: VerifierTraces | None) -> Reward:
    with verify(output) as run:
        return explained(_settle(run.reward(reference), verify, output, reference), run.cause)


def _settle(reward: Reward, verify: _Verify, output: str, reference: VerifierTraces | None) -> Reward:
    """Return the reward, after a second run if it is under suspicion."""
    if not isinstance(reward, Suspicion):
        return reward

    def verify_again() -> Reward:
        with verify(output, reward) as run:
            return run.reward(reference)

    return reward.settle(verify_again)


def _compare_with_reference(verify: _Verify, output: str, reference: str) -> Reward:
    """Grade an output against the reference's run, which is skipped for a 1 with no traces to compare."""
    check: ReferenceCheck | None = None
    with contextlib.suppress(BrokenVerifierError), verify(output) as run:
        passed = None
        with contextlib.suppress(BrokenVerifierError):
            passed = reward if (reward := run.reward(None)).score == 1 else None
        if passed and (run.traces.is_empty or output == reference):
            return passed
        if (check := ReferenceCheck.of_output(partial(verify, reference))).passed:
            return explained(_settle(run.reward(check.traces), verify, output, check.traces), run.cause)
        if passed and not run.traces.unconfirmed:
            return passed
    check = check or ReferenceCheck.of_output(partial(verify, reference))
    check.require_passed()
    return second_try(partial(_reward, verify, output, check.traces))


@contextlib.contextmanager
def _run_on_output(
    host: Host,
    env: Environment,
    is_stopped: Callable[[], bool],
    output: str,
    suspicion: Suspicion | None = None,
) -> Iterator[VerifierRun]:
    assert env.verifier is not None
    with temporary_sandbox(_sandbox(), host, env) as empty:
        task_sandbox = replace(empty, is_stopped=is_stopped)
        set_up(task_sandbox, env)
        task_sandbox.put({env.answer_file or _OUTPUT: output})
        if not env.answer_file:
            ran = task_sandbox.run_script(f"{{ {env.apply_output}\n}} < {_OUTPUT}", env.verifier.timeout_s)
            if ran.result.returncode != 0:
                raise _NotAppliedError(f"the output does not apply: it {ran.ending}")
        yield run_verifier(task_sandbox, env.verifier, suspicion=suspicion)


@cache
def _sandbox() -> Sandbox:
    return open_sandbox([Path(__file__).parents[1]], is_optional=False).reading(python_files())
