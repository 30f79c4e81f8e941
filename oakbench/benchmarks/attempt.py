"""Runs one attempt at a task: lays out its sandbox, runs the solver, and archives and grades its work.

A task's simulator stays outside the sandbox, and the solver reaches it through the command `sim`.
"""

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from oakbench.agent_workflow.attempts import AgentAttempt
from oakbench.agent_workflow.changes import StartingFiles
from oakbench.agent_workflow.conversation import Conversation, Ending
from oakbench.agent_workflow.pipeline_solver import PipelineSolver
from oakbench.agent_workflow.running import TIMEOUT, SolverResult, solve_within_limits
from oakbench.agent_workflow.sandbox.port_forward import listen_in
from oakbench.agent_workflow.sandbox.task_sandbox import TaskSandbox, TaskSandboxError
from oakbench.agent_workflow.solver_context import SolverContext
from oakbench.agent_workflow.solvers import NOP, REFERENCE, Solver
from oakbench.benchmarks import Task, Trajectory, grading
from oakbench.benchmarks.environment import Environment, Simulator, Solution
from oakbench.benchmarks.grading import Submission
from oakbench.benchmarks.placement import open_task_sandbox, set_up
from oakbench.benchmarks.tampering import VerifierTraces
from oakbench.benchmarks.task_set import TASK_ROW, TaskSet, environment_of, solution_of
from oakbench.documents import untrusted
from oakbench.environment import write_wrapper
from oakbench.errors import InputError, LaunchError
from oakbench.execution.limits import enforcing, unmet_limits
from oakbench.results import artifacts
from oakbench.rows import INFRA_ERROR, SCRIPTED
from oakbench.runner.outcome import Outcome
from oakbench.subjects.discovery import Build

_T = TypeVar("_T")
_PACKAGE_FOLDERS = (
    *("usr/bin", "usr/sbin", "usr/lib", "usr/libexec", "usr/include", "usr/share", "usr/local/lib"),
    *("var/lib", "var/cache", "opt", "root/.cache"),
)
"""The folders of an image that package managers fill."""
_SOCKET = ".sim"
_LONGEST_REQUEST, _REQUEST_TIMEOUT_S = 1_000_000, 5
_CLIENT = f"""
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as server:
    server.connect(f"/proc/self/fd/{{os.open(sys.argv[1], os.O_RDONLY)}}/{_SOCKET}")
    server.sendall(json.dumps(sys.argv[2:]).encode() + b"\\n")
    refused, text = json.loads(server.makefile("rb").readline())
print(text, file=sys.stderr if refused else sys.stdout)
sys.exit(refused)
"""


class TaskAttempt:
    def __init__(
        self, task_set: TaskSet, task: Task, attempt: AgentAttempt, subject: Build, track: str
    ) -> None:
        self._task_set, self._task, self._env = task_set, task, environment_of(task)
        self._attempt, self._subject, self._track = attempt, subject, track
        self._solver = task_set.solvers.get(
            str(attempt.variant.solver), Solver(REFERENCE, solution=REFERENCE)
        )
        self._can_archive_work = True
        self._simulator_state: Any = None
        self._written_for_it: list[Path] = []

    def run(self, scratch: Path, reference: VerifierTraces | None) -> Outcome:
        task_set, env, attempt = self._task_set, self._env, self._attempt
        solutions = []
        played = [self._solver.solution] if self._solver.solution else task_set.play
        if attempt.variant.model == SCRIPTED:
            for name in played:
                if (solution := solution_of(task_set.benchmark, self._task, name)) is None:
                    return Outcome(TASK_ROW, "skipped", f"no_solution: the task has none named {name}")
                solutions.append(solution)
        try:
            sandbox = attempt.run_context.sandbox_for(self._subject)
            task_sandbox = open_task_sandbox(sandbox, task_set.host, env, scratch, attempt.is_stopped)
        except TaskSandboxError as error:
            return _infra_error(error, attempt)
        task_sandbox = self._adapt_to_image(task_sandbox)
        attempt = self._attempt
        first_failed_probe = unmet_limits(env.limits, scratch)
        try:
            try:
                set_up(task_sandbox, env)
                result, submission = self._solve_within_limits(
                    SolverContext(task_sandbox, attempt, self._subject, self._track), solutions
                )
            finally:
                if self._can_archive_work:
                    task_sandbox.pack(attempt.folder, attempt.secrets)
        except (TaskSandboxError, LaunchError, InputError) as error:
            return _infra_error(error, attempt)
        result.outcome.name, result.outcome.compatibility_note = TASK_ROW, first_failed_probe
        verdict = None
        if result.cut in (None, TIMEOUT):
            submission = replace(submission, timeout=result.cut and result.outcome.detail)
            attempt.folder.mkdir(parents=True, exist_ok=True)
            submission.store(attempt.folder, attempt.secrets)
            grading.store_expected(task_set.benchmark, self._task, attempt.folder)
            verdict = grading.grade(
                task_set.benchmark,
                self._task,
                submission,
                task_sandbox,
                reference,
                attempt.folder,
                attempt.folder,
                attempt.secrets,
            )
        return grading.graded_outcome(result, verdict)

    def _adapt_to_image(self, task_sandbox: TaskSandbox) -> TaskSandbox:
        """Note the image in the attempt, and return the sandbox with the solver's programs and network.

        An agent on the scripted model never has a network.
        """
        if not (task_sandbox.image_files and self._env.image):
            return task_sandbox
        self._attempt = attempt = replace(self._attempt, needs_network=self._env.image.solver.network)
        attempt.row_fields.update(image=task_sandbox.image_files.image.id, host_stood_in=[])
        is_agent = attempt.variant.acts and self._solver.agent != NOP
        return task_sandbox.for_solver(
            shows_host=bool(is_agent or self._solver.pipeline or self._env.simulator),
            may_have_network=not is_agent or self._task_set.agent_setup.live,
        )

    def _solve_within_limits(
        self, context: SolverContext, solutions: Sequence[Solution]
    ) -> tuple[SolverResult, Submission]:
        if not (self._solver.solution or self._solver.chat_model) and self._solver.agent != NOP:
            context.start_repository()
        sandbox, attempt = context.task_sandbox, self._attempt
        sandbox.sandbox.around(sandbox.work)  # this makes the mount points, which are not the solver's work
        start = StartingFiles(sandbox.root, self._task_set.agent_setup.store_names, _not_in_diff(sandbox))
        with enforcing(self._env.limits, context.task_sandbox.scratch) as enforcer:
            limited = replace(context, task_sandbox=replace(context.task_sandbox, enforcer=enforcer))
            try:
                result = solve_within_limits(
                    partial(self._solve, limited, solutions), enforcer, self._attempt, TASK_ROW
                )
            finally:
                self._can_archive_work = not enforcer.deleted_files
        if self._can_archive_work:
            given = {sandbox.host_path(place) for solution in solutions for place in solution.files}
            start.write_diff(
                attempt.folder / artifacts.DIFF,
                sandbox.work,
                attempt.secrets,
                {*given, *self._written_for_it},
            )
        if enforcer.exceeded:
            return result, Submission(None, exceeded=enforcer.exceeded)
        return result, Submission(
            context.task_sandbox.read_answer(self._env.answer_file), self._simulator_state
        )

    def _solve(self, context: SolverContext, solutions: Sequence[Solution]) -> SolverResult:
        env, solver = self._env, self._solver
        if solver.chat_model:
            result, ending = _chat(self._task_set, self._task, self._attempt)
            self._use_final_message((ending.output or "").encode(errors="replace"), context.task_sandbox)
            return result
        timeout_s = _time_limit(self._task_set, env)
        prompt = self._task.question
        if env.answer_file:
            prompt += f"\n\nWrite your final answer, and nothing else, to the file {env.answer_file}."

        def play(visit: int) -> list[str]:
            solution = solutions[min(visit, len(solutions) - 1)] if solutions else None
            context.task_sandbox.put(solution.files if solution else {})
            return [solution.script] if solution else []

        def solve() -> SolverResult:
            if solver.pipeline:
                return PipelineSolver(context, solver.pipeline, play, timeout_s).walk(prompt)[1]
            return context.ask(TASK_ROW, prompt, play(0), timeout_s)

        result, self._simulator_state = run_with_simulator(env, context.task_sandbox, solve)
        if result.final_message and not solver.solution:
            self._use_final_message(result.final_message, context.task_sandbox)
        return result

    def _use_final_message(self, message: bytes, task_sandbox: TaskSandbox) -> None:
        """Use the solver's final message as its answer, if the answer file is missing or blank."""
        if (answer_file := self._env.answer_file) is None:
            return
        place, written = task_sandbox.host_path(answer_file), task_sandbox.read_answer(answer_file)
        if not os.path.lexists(place) or (written is not None and not written.strip()):
            untrusted.prepare_new_file(task_sandbox.root, place).write_bytes(message)
            self._written_for_it.append(place)


def _not_in_diff(task_sandbox: TaskSandbox) -> list[Path]:
    folders = (task_sandbox.root / name for name in _PACKAGE_FOLDERS) if task_sandbox.image_files else ()
    return [folder for folder in folders if not task_sandbox.work.is_relative_to(folder)]


def _time_limit(task_set: TaskSet, env: Environment) -> float:
    return task_set.agent_setup.settings.agent_timeout or env.timeout_s or task_set.agent_setup.timeout_s


def _chat(task_set: TaskSet, task: Task, attempt: AgentAttempt) -> tuple[SolverResult, Ending]:
    from oakbench.agent_workflow.chat import ChatSession  # only a live run loads the HTTP client

    def conversation() -> Conversation:
        try:
            return (yield from task_set.benchmark.converse(task))
        except Exception as error:  # it may be a subclass's, or call a simulator
            raise TaskSandboxError(f"the task's side of the conversation raised {error!r}") from error

    return ChatSession(attempt, _time_limit(task_set, environment_of(task))).run(TASK_ROW, conversation())


def ask_without_sandbox(task_set: TaskSet, task: Task, attempt: AgentAttempt) -> Outcome:
    """Try a task with the solver `chat`, if no verifier has to run."""
    try:
        result, ending = _chat(task_set, task, attempt)
    except TaskSandboxError as error:
        return _infra_error(error, attempt)
    if result.cut not in (None, TIMEOUT):
        return grading.graded_outcome(result, None)
    Submission(*ending, timeout=result.cut and result.outcome.detail).store(attempt.folder, attempt.secrets)
    grading.store_expected(task_set.benchmark, task, attempt.folder)
    trajectory = Trajectory(task, ending.output, state=ending.state)
    return grading.graded_outcome(result, grading.grade_output(task_set.benchmark, trajectory))


def _infra_error(error: Exception, attempt: AgentAttempt) -> Outcome:
    attempt.folder.mkdir(parents=True, exist_ok=True)
    failure = Outcome(TASK_ROW, detail=str(error), extra={"artifacts": attempt.name})
    return grading.graded_outcome(SolverResult(failure, INFRA_ERROR), None)


def run_with_simulator(
    env: Environment, task_sandbox: TaskSandbox, solve: Callable[[], _T]
) -> tuple[_T, Any]:
    """Return the result of `solve` and the simulator's final state. Raises TaskSandboxError if that fails."""
    if env.simulator is None:
        return solve(), None
    simulator = _call_simulator(env.simulator)
    with _serving(
        simulator, task_sandbox.scratch / "bin", task_sandbox.sandbox.program(Path(sys.executable))
    ):
        result = solve()
    return result, _call_simulator(lambda: json.loads(json.dumps(simulator.state())))


def _call_simulator(call: Callable[[], _T]) -> _T:
    try:
        return call()
    except Exception as error:
        raise TaskSandboxError(f"the simulator raised {error!r}") from error


@contextlib.contextmanager
def _serving(simulator: Simulator, programs: Path, python: Path) -> Iterator[None]:
    """Serve the simulator as the command `sim` in `programs`, a folder on the solver's PATH."""
    write_wrapper(programs / "sim", [python, "-I", "-S", "-c", _CLIENT, programs])
    crashes: list[Exception] = []
    with listen_in(programs, _SOCKET) as listener:
        thread = threading.Thread(target=_serve, args=(listener, simulator, crashes), daemon=True)
        thread.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
    if crashes:
        raise TaskSandboxError(f"the simulator raised {crashes[0]!r}")


def _serve(listener: socket.socket, simulator: Simulator, crashes: list[Exception]) -> None:
    while True:
        try:
            client = listener.accept()[0]
        except OSError:
            return
        with (
            client,
            client.makefile("rb") as request,
            contextlib.suppress(OSError, ValueError, RecursionError),
        ):
            client.settimeout(_REQUEST_TIMEOUT_S)
            words = json.loads(request.readline(_LONGEST_REQUEST))
            if isinstance(words, list) and all(isinstance(word, str) for word in words):
                client.sendall(json.dumps(_reply(simulator, words, crashes)).encode() + b"\n")


def _reply(simulator: Simulator, words: list[str], crashes: list[Exception]) -> tuple[bool, str]:
    try:
        return False, str(simulator.answer(words))
    except ValueError as error:
        return True, str(error)
    except Exception as error:
        crashes.append(error)
        return True, "the simulator has broken down"
