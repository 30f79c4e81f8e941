"""The Berkeley Function Calling Leaderboard, with the data and the checkers of the package `bfcl-eval`."""

import json
import logging
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from oakbench.agent_workflow.conversation import Conversation, Ending, Request
from oakbench.benchmarks.base import Benchmark, Splits
from oakbench.benchmarks.task import Task, Trajectory
from oakbench.documents.data_folders import DataFolders
from oakbench.execution import helper_main
from oakbench.execution.untimed import HelperProcess, HelperTimeoutError
from oakbench.subjects.packages import install, load_packages

_CHECK_TIMEOUT_S, _LOAD_TIMEOUT_S = 20, 300
_LONGEST_CAUSE = 300
_ANSWER_FORMAT = (
    'Answer with a JSON list of the calls to make, such as [{"function_name": {"parameter": "value"}}], '
    "or with [] if none of the functions fits."
)
_log = logging.getLogger(__name__)


class BfclBenchmark(Benchmark):
    name = "bfcl"
    description = "Call the right functions with the right arguments, in one turn or in several."
    installs_its_tasks = True

    def __init__(self) -> None:
        self._package = load_packages(DataFolders.open())["bfcl"]
        self.folders = (self._package.prefix,)
        self.metadata = {
            "revision": self._package.version,
            "dependencies": ["bfcl-eval", "bwrap"],
            "smoke_task": "simple_python_0",
            "dataset": {"name": "BFCL v4", "url": "https://gorilla.cs.berkeley.edu/leaderboard.html"},
        }

    @cached_property
    def _helper(self) -> HelperProcess:
        """The package evaluates a model's text as Python, so it runs in the sandbox."""
        from oakbench.agent_workflow.sandbox.bubblewrap import files_needed_by, open_sandbox, python_files

        install(self._package, _log.info)
        python, folder = self._package.executable, Path(__file__).parent
        files = [*files_needed_by(python), *python_files(), folder, Path(helper_main.__file__)]
        sandbox = open_sandbox([], is_optional=False).reading(files)
        return HelperProcess("checker_process", python, folder, sandbox.prefix({}, cwd=Path("/")))

    def _call(self, function: str, *arguments: object) -> Any:
        return self._helper.call(function, *arguments, timeout_s=_CHECK_TIMEOUT_S)

    def load(self) -> Splits:
        return (), (), tuple(map(_task, self._helper.call("tasks", timeout_s=_LOAD_TIMEOUT_S)))

    def category_of(self, task: Task) -> str:
        return str(task.metadata["category"])

    def needs_conversation(self, task: Task) -> bool:
        return self.category_of(task).startswith("multi_turn")

    def reference_output(self, task: Task) -> str | None:
        output: str | None = self._call("reference", task.task_id)
        return output

    def grade(self, trajectories: Iterable[Trajectory]) -> list[Trajectory]:
        return [
            each.with_error(each.error) if each.error else self._grade_calls(each) for each in trajectories
        ]

    def _grade_calls(self, trajectory: Trajectory) -> Trajectory:
        fault: str | None = "it gave no answer"
        if trajectory.output is not None:
            try:
                fault = self._call("check", trajectory.task_id, trajectory.output)
            except HelperTimeoutError:
                fault = f"its calls took over {_CHECK_TIMEOUT_S} s"
        metrics, cause = {self.primary_metric: float(fault is None)}, fault and fault[:_LONGEST_CAUSE]
        return Trajectory(trajectory.task, trajectory.output, metrics, cause=cause)

    def converse(self, task: Task) -> Conversation:
        """Each turn lasts until the model makes no call, as in the package's own inference."""
        turns, most_steps = self._call("turns", task.task_id)
        made: list[list[list[dict[str, str]]]] = []
        pending: list[Any] = []
        for messages, tools in turns:
            steps: list[list[dict[str, str]]] = []
            made.append(steps)
            pending += messages
            while len(steps) <= most_steps:
                reply = yield Request(pending, tools)
                calls = [{call.name: call.arguments} for call in reply.calls]
                if not self.needs_conversation(task):
                    return Ending(None if reply.was_cut and not (calls or reply.text) else json.dumps(calls))
                steps.append(calls)
                try:
                    results = self._call("execute", task.task_id, made) if calls else None
                except HelperTimeoutError:
                    return Ending(json.dumps(made))
                texts = results or ["Error: the arguments are not a JSON object."] * len(calls)
                pending = [call.result(text) for call, text in zip(reply.calls, texts, strict=True)]
                if not results:
                    break
            else:
                break
        return Ending(json.dumps(made))


def _task(entry: dict[str, Any]) -> Task:
    said = "\n\n".join(f"{message['role']}: {message['content']}" for message in entry["messages"])
    if entry["functions"] is not None:
        said = f"{said}\n\nThe functions:\n{entry['functions']}\n\n{_ANSWER_FORMAT}"
    return Task(entry["id"], said, entry["truth"], {"category": entry["category"]})
