"""Runs the nodes of a pipeline in a task's sandbox, and adds up what they cost."""

import itertools
import json
import shlex
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from oakbench.agent_workflow import running
from oakbench.agent_workflow.running import TIMEOUT, SolverResult
from oakbench.agent_workflow.solver_context import SolverContext
from oakbench.documents import untrusted
from oakbench.documents.files import safe_file_name
from oakbench.execution.parallel import SharedClock
from oakbench.pipelines.graph import Node, Pipeline, readable_folders
from oakbench.pipelines.walk import NodeResult, Visit, Walk, walk
from oakbench.results.artifacts import VISITS
from oakbench.rows import INFRA_ERROR
from oakbench.runner.outcome import SUMMED, Outcome

ScriptForVisit = Callable[[int], Sequence[str]]
"""Returns the scripted model's commands for the nth visit, from 0, to agent nodes that have no script."""

_COMMON_METRICS = (*SUMMED, "stdout_bytes", "stderr_bytes")
_NOT_FOUND, _LOOKUP_TIMEOUT_S = 127, 30


class NodeGuard(Protocol):
    """Is called around each node that does work. A returned text is the reason why the node fails."""

    def before_node(self, node: Node) -> str | None: ...

    def after_node(self) -> str | None: ...


class PipelineSolver:
    def __init__(
        self,
        context: SolverContext,
        pipeline: Pipeline,
        play: ScriptForVisit,
        timeout_s: float,
        guard: NodeGuard | None = None,
    ) -> None:
        self._guard = guard
        self._abandoned = threading.Event()
        attempt = replace(context.attempt, abandoned=self._abandoned)
        self._instruction = context.task_sandbox.scratch / "bin" / "instruction.md"
        task_sandbox = replace(
            context.task_sandbox,
            sandbox=context.task_sandbox.sandbox.reading(readable_folders(pipeline.folder)),
            variables={
                **context.task_sandbox.variables,
                "OAKBENCH_INSTRUCTION": str(self._instruction),
            },
            is_stopped=attempt.is_stopped,
        )
        self._context = replace(context, task_sandbox=task_sandbox, attempt=attempt)
        self._pipeline, self._play, self._timeout_s = pipeline, play, timeout_s
        self._plays, self._clock = itertools.count(), SharedClock()

    def walk(
        self, instruction: str, on_visit: Callable[[Visit], None] | None = None
    ) -> tuple[Walk, SolverResult]:
        """Walk the pipeline. Without `on_visit`, visits are logged to visits.jsonl among the artifacts."""
        self._instruction.write_bytes(instruction.encode(errors="replace"))
        work = self._context.task_sandbox.work
        walked = walk(
            self._pipeline, work, instruction, self._perform, on_visit or self._log_visit, self._abandoned.set
        )
        return walked, self._total(walked)

    def _log_visit(self, visit: Visit) -> None:
        outcome, folder = visit_outcome(visit), self._context.attempt.folder
        metrics = (*SUMMED, *(running.AGENT_METRICS if visit.node.type == "agent" else ()))
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / VISITS).open("a", encoding="utf-8") as file:
            file.write(
                json.dumps({"schema_version": 1, "operation": outcome.name, **outcome.fields(metrics)}) + "\n"
            )

    @property
    def _remaining_s(self) -> float:
        return self._timeout_s - self._clock.now_ms() / 1000

    def _perform(self, node: Node, number: int, prompt: str) -> NodeResult:
        if self._guard is None:
            return self._run_node(node, number, prompt)
        try:
            if refusal := self._guard.before_node(node):
                return NodeResult(False, refusal, record=SolverResult(Outcome(node.name, "failed", refusal)))
            result = self._run_node(node, number, prompt)
        finally:
            harm = self._guard.after_node()
        if harm:
            result.record.outcome.end("failed", harm)
            return result._replace(passed=False, output=harm)
        return result

    def _run_node(self, node: Node, number: int, prompt: str) -> NodeResult:
        context, output = self._context.within(f"{safe_file_name(node.name)}.{number}"), ""
        timeout_s = max(min(node.timeout_s, self._remaining_s), 0.001)
        if node.type == "agent":
            script = self._play(next(self._plays)) if node.scripted is None else node.scripted
            result = context.ask(node.name, prompt, script, timeout_s)
            outcome = result.outcome
            outcome.status = TIMEOUT if result.cut == TIMEOUT else "failed" if result.cut else "ok"
            if outcome.status == "ok" and not outcome.extra["completed"]:
                outcome.end(
                    "failed", f"the agent did not end normally, and exited {outcome.process_returncode}"
                )
        elif node.type == "operation":
            result, output = context.operate(node.name, node.operation, node.values, timeout_s)
        else:
            result, output = self._run_command(context, node, timeout_s)
        untrusted.make_folder(context.task_sandbox.root, context.task_sandbox.work)
        broken = result.outcome.detail if result.cut not in (None, TIMEOUT) else None
        if (enforcer := context.task_sandbox.enforcer) and enforcer.exceeded:
            result.outcome.end("failed", f"it {enforcer.exceeded}")
            return NodeResult(False, output, None, result, out_of_time=True)
        return NodeResult(result.outcome.status == "ok", output, broken, result, self._remaining_s <= 0)

    def _run_command(self, context: SolverContext, node: Node, timeout_s: float) -> tuple[SolverResult, str]:
        """Run a node's command.

        A program that is not on PATH is the machine's fault. A missing one that is named by its path is the
        solver's.
        """
        program, values = node.run[0], {"pipeline": str(self._pipeline.folder)}
        result, output = context.run(node.name, [node.run], values, timeout_s)
        if "/" in program or "{" in program:
            if result.cut:
                output = str(result.outcome.detail)
            return SolverResult(result.outcome), output
        if (
            result.outcome.process_returncode == _NOT_FOUND
        ):  # the program itself may have exited with this code
            lookup = context.task_sandbox.run_script(f"type -P -- {shlex.quote(program)}", _LOOKUP_TIMEOUT_S)
            if lookup.result.returncode == 1:
                result.cut = INFRA_ERROR
                result.outcome.detail = f"cannot run {program}: it is not on PATH"
        return result, output

    def _total(self, walked: Walk) -> SolverResult:
        """Sum the visits' metrics; the model's come from agent nodes. A metric that a visit lacks is null."""
        done = [(visit.node, visit.performed.record) for visit in walked.visits if visit.performed]
        results: list[SolverResult] = [result for _, result in done]
        agent_outcomes = [result.outcome for node, result in done if node.type == "agent"]
        total = SolverResult(Outcome(self._pipeline.name, ran=True))
        outcome = total.outcome
        for names, parts in (
            (_COMMON_METRICS, [result.outcome for result in results]),
            (running.AGENT_METRICS, agent_outcomes),
        ):
            for name in names:
                if lacking := next((part for part in parts if name not in part.metrics), None):
                    outcome.unmeasured[name] = (
                        f"in {lacking.name}, {lacking.unmeasured.get(name, 'it did not run')}"
                    )
                elif parts:
                    outcome.metrics[name] = round(sum(part.metrics[name] for part in parts), 8)
                    outcome.sources[name] = "the sum of the visits"
        outcome.metrics["wall_ms"] = round(self._clock.now_ms(), 4)
        outcome.sources["wall_ms"] = "monotonic clock"
        truncations = [part.extra["tool_output_truncated"] for part in agent_outcomes]
        outcome.extra = {
            "path": [visit.node.name for visit in walked.visits],
            "ending": walked.ending,
            "completed": walked.ending == "finished",
            "tool_output_truncated": any(truncations)
            or (None if None in truncations or not truncations else False),
            "artifacts": self._context.attempt.name,
        }
        total.final_message = next(
            (result.final_message for result in reversed(results) if result.final_message), None
        )
        total.miscount = next((result.miscount for result in results if result.miscount), None)
        if walked.ending == "broken":
            total.cut = next((each.cut for each in results if each.cut not in (None, TIMEOUT)), INFRA_ERROR)
            outcome.detail = walked.why
        elif self._remaining_s <= 0:
            total.cut, outcome.detail = TIMEOUT, f"it was stopped after {self._timeout_s:g} s"
        return total


def visit_outcome(visit: Visit) -> Outcome:
    """Return the outcome for a visit's row. A gate that gives a verdict is ok, whatever the verdict is."""
    result: SolverResult | None = visit.performed.record if visit.performed else None
    outcome = replace(result.outcome) if result else Outcome(visit.node.name)
    if visit.verdict and outcome.status == "failed":
        outcome.status, outcome.detail = "ok", None
    fault = (result and result.miscount) or (not visit.verdict and visit.fault)
    if outcome.status == "ok" and fault:
        outcome.end("invalid", fault)
    outcome.oracle = "writes" if visit.node.writes else None
    outcome.extra = outcome.extra | {
        "node_type": visit.node.type,
        "visit": visit.number,
        "verdict": visit.verdict,
    }
    return outcome
