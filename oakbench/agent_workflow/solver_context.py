"""What a solver can do in a task's sandbox: run a command, run an operation, or ask an agent."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oakbench.agent_workflow import archive
from oakbench.agent_workflow.attempts import AgentAttempt
from oakbench.agent_workflow.running import TIMEOUT, SolverResult, run_agent
from oakbench.agent_workflow.sandbox.image_sandbox import ImageSandbox
from oakbench.agent_workflow.sandbox.task_sandbox import FinishedCommand, TaskSandbox, TaskSandboxError
from oakbench.agent_workflow.scripted.model import Script
from oakbench.agent_workflow.session import AgentInput
from oakbench.command_semantics import INIT
from oakbench.documents import placeholders, untrusted
from oakbench.documents.placeholders import Command
from oakbench.environment import base_env
from oakbench.errors import LaunchError, RunStoppedError
from oakbench.execution.long_running import monitored
from oakbench.rows import INFRA_ERROR
from oakbench.runner.outcome import Outcome
from oakbench.subjects.checkout import Checkout
from oakbench.subjects.discovery import Build

_FIRST_SNAPSHOT = "snapshot.initial"
_SET_UP_TIMEOUT_S = 600
_SHOWN_BYTES = 15_000


@dataclass(frozen=True, slots=True)
class SolverContext:
    task_sandbox: TaskSandbox
    attempt: AgentAttempt
    subject: Build
    track: str

    def within(self, name: str) -> "SolverContext":
        """Return a copy that writes its artifacts to the subfolder `name`."""
        return replace(self, attempt=replace(self.attempt, name=f"{self.attempt.name}/{name}"))

    def ask(self, name: str, prompt: str, script: Sequence[str], timeout_s: float) -> SolverResult:
        """Run the agent on `prompt`. If the model is the scripted one, it plays `script`."""
        checkout = self._checkout()
        agent_input = AgentInput(
            prompt=prompt,
            script=Script(tuple(script)),
            work=self.task_sandbox.work,
            home=checkout.home,
            timeout_s=timeout_s,
            env=self.task_sandbox.env(checkout.home, self._variables(checkout)),
            programs=self._programs(),
            subject=self.subject.kind.name,
        )
        with monitored(self.task_sandbox.enforcer):
            return run_agent(name, self.attempt, self.task_sandbox.sandbox, agent_input)

    def run(
        self,
        name: str,
        commands: Sequence[Command],
        values: Mapping[str, str],
        timeout_s: float,
        expected: Sequence[int] = (0,),
    ) -> tuple[SolverResult, str]:
        """Run commands until one fails. Return the result, and the end of the last one's output."""
        checkout, outcome, runs = self._checkout(), Outcome(name), list[FinishedCommand]()
        paths = checkout.paths | {"work": str(self.task_sandbox.sandbox.inside(self.task_sandbox.work))}
        paths |= {key: str(self.task_sandbox.sandbox.program(Path(paths[key]))) for key in ("bin", "python")}
        for command in commands:
            outcome.commands.append(placeholders.as_recorded(command, {**values, "pipeline": "{pipeline}"}))
            argv = placeholders.expand(command, {**paths, **values})
            try:
                runs.append(self.task_sandbox.run(argv, timeout_s, checkout.home, self._variables(checkout)))
            except LaunchError as error:
                return SolverResult(outcome.end("failed", str(error)), INFRA_ERROR), ""
            if self.attempt.is_stopped():
                raise RunStoppedError("the trials were stopped")
            if runs[-1].result.returncode != 0:
                break
        last, secrets = runs[-1], self.attempt.secrets
        outcome.add_costs([each.result for each in runs], os.fsencode(self.task_sandbox.scratch))
        for stream, source in (("stdout", last.stdout), ("stderr", last.stderr)):
            archive.copy_file(source, self.attempt.folder / f"{stream}.txt", secrets)
        if last.result.timed_out or last.result.returncode not in expected:
            detail = secrets.mask_text(checkout.portable(f"`{' '.join(outcome.commands[-1])}` {last.ending}"))
            outcome.end(TIMEOUT if last.result.timed_out else "failed", detail)
        output = "".join(last.output(stream, _SHOWN_BYTES) for stream in (last.stdout, last.stderr))
        return SolverResult(outcome), secrets.mask_text(output.replace("\0", ""))

    def operate(
        self, name: str, operation: str, values: Mapping[str, str], timeout_s: float
    ) -> tuple[SolverResult, str]:
        """Run an operation of the command contract with the subject's commands for it."""
        spec = self.subject.kind.command_spec(operation, self.track, self.subject.version)
        if spec is None:
            gap = f"capability_gap:{self.subject.kind.name}:{operation}"
            return SolverResult(Outcome(name, "skipped", gap), INFRA_ERROR), ""
        result, output = self.run(name, spec.commands, values, timeout_s, spec.expected_returncodes)
        result.outcome.compatibility_note = spec.compatibility_note
        return result, output

    def start_repository(self) -> None:
        """Create a repository with a first snapshot, unless there is one. Raises TaskSandboxError."""
        work, kinds = self.task_sandbox.work, self.attempt.run_context.agent_setup.catalog.kinds.values()
        sandbox = self.task_sandbox.sandbox
        if sandbox.inside(work) == Path("/") or not sandbox.can_write(work):
            return
        if any(kind.has_repository_at(work) for kind in kinds):
            return
        has_files = any(files for _, _, files in os.walk(work))
        for operation in (INIT, _FIRST_SNAPSHOT) if has_files else (INIT,):
            values = {"message": "The files as they were given"}
            result, _ = self.within("set-up").operate(operation, operation, values, _SET_UP_TIMEOUT_S)
            if result.outcome.status != "ok":
                raise TaskSandboxError(f"{operation}: {result.outcome.detail}")

    @property
    def _has_subject(self) -> bool:
        """Whether the subject is in the sandbox. In an image, a task's own solution runs without it."""
        sandbox = self.task_sandbox.sandbox
        return not isinstance(sandbox, ImageSandbox) or sandbox.shows_host

    def _programs(self) -> Mapping[str, str | None]:
        """Return the version control systems to count. In an image, all but the subject are its own."""
        programs = self.attempt.run_context.agent_setup.programs(self.subject)
        if (files := self.task_sandbox.image_files) is None:
            return programs
        own = {name: path for name in programs if (path := files.find_program(name, self.task_sandbox.path))}
        if self._has_subject and self.subject.program:
            own[self.subject.kind.name] = str(self.task_sandbox.sandbox.program(self.subject.program))
        return own

    def _checkout(self) -> Checkout:
        """Return a checkout of the working folder with a new HOME."""
        subject = self.subject
        assert subject.program is not None
        checkout = Checkout(
            subject.kind,
            subject.program,
            subject.subject.env,
            self.task_sandbox.work,
            self.task_sandbox.new_home(),
        )
        untrusted.make_folder(self.task_sandbox.root, self.task_sandbox.work)
        checkout.make_folders()
        return checkout

    def _variables(self, checkout: Checkout) -> dict[str, str]:
        """Return the subject's environment variables, with its tools ahead of the sandbox's on PATH."""
        if not self._has_subject:
            return {}
        variables = {name: checkout.env[name] for name in (*checkout.kind.env, *checkout.variables)}
        if "PATH" in variables:
            variables["PATH"] = variables["PATH"].removesuffix(base_env()["PATH"]) + "$PATH"
        return variables
