"""Checks a task's reference solution. No solver is scored on a task whose reference fails here."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Self

from oakbench.agent_workflow.running import SolverResult
from oakbench.agent_workflow.sandbox.task_sandbox import TaskSandboxError
from oakbench.benchmarks.causes import missing_program
from oakbench.benchmarks.environment import BrokenVerifierError
from oakbench.benchmarks.grading import VERIFIER_ERROR, graded_outcome
from oakbench.benchmarks.tampering import VerifierTraces
from oakbench.benchmarks.task_set import TASK_ROW
from oakbench.benchmarks.verification import VerifierRun
from oakbench.rows import INFRA_ERROR
from oakbench.runner.outcome import Outcome


@dataclass(frozen=True, slots=True)
class ReferenceCheck:
    """The result of trying a task's reference solution."""

    passed: bool | None
    """None if the task has no reference solution."""
    detail: str | None = None
    """Why it failed."""
    traces: VerifierTraces | None = None
    """What the verifier did for it. A solver's run is compared with this to find tampering."""
    trial: Outcome | None = None

    @classmethod
    def of_trial(cls, outcome: Outcome, traces: VerifierTraces | None = None) -> Self:
        passed = None if outcome.status == "skipped" else bool(outcome.extra.get("solved"))
        return cls(passed, outcome.detail, traces, outcome)

    @classmethod
    def of_output(cls, verify: Callable[[], AbstractContextManager[VerifierRun]]) -> Self:
        """Check a reference output, which `verify` gives to the task's verifier."""
        try:
            with verify() as run:
                score, cause = run.reward(None).score, run.cause
        except (TaskSandboxError, BrokenVerifierError) as error:
            return cls(False, f"it cannot judge the reference output ({error})")
        if score != 1:
            return cls(False, f"the reference output scores {score:g} here" + (f": {cause}" if cause else ""))
        return cls(True, traces=run.traces)

    def require_passed(self) -> None:
        if self.passed is False:
            raise BrokenVerifierError(str(self.detail))

    def unless_failed(self, run_solver: Callable[[], Outcome]) -> Outcome:
        """Return the outcome of `run_solver`. If the reference failed, say so and do not call it."""
        if self.passed is not False:
            outcome = run_solver()
            return replace(outcome, extra=outcome.extra | {"reference_passed": self.passed})
        failed = self.trial.extra if self.trial else {}
        kept = {"reference_passed": False} | {
            key: failed[key] for key in failed.keys() & {"artifacts", "image"}
        }
        if "image" not in failed and (program := missing_program(self.detail or "")):
            reason = f"not_installed: it needs {program} (--tools DIR): {self.detail}"
            return Outcome(TASK_ROW, "skipped", reason, extra=kept)
        if failed.get("outcome") == VERIFIER_ERROR:
            broken = SolverResult(Outcome(TASK_ROW, detail=self.detail, extra=kept), VERIFIER_ERROR)
            return graded_outcome(broken, None)
        if failed.get("outcome") == INFRA_ERROR:
            cause = "the environment cannot be made here"
        else:
            cause = "the reference solution fails here"
        return Outcome(TASK_ROW, "skipped", f"reference_fails: {cause}: {self.detail}", extra=kept)
