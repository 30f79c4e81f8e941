"""Runs one subject's commands in one work directory, with its own HOME."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oakbench.documents import placeholders
from oakbench.documents.placeholders import Command
from oakbench.environment import Launcher, base_env, find_program
from oakbench.errors import InputError, LaunchError
from oakbench.execution import Daemons, TimedResult, run_timed
from oakbench.execution.messages import OddPipe, describe_ending
from oakbench.execution.timed import BACKGROUND_WAIT_S, AtExit
from oakbench.subject_kinds import Probe, SubjectKind

OUTPUT_LIMIT = 256 * 1024 * 1024
"""How much of a command's output is kept for its oracle."""


class CommandError(Exception):
    """An untimed command did not succeed."""


class MissingQueryError(InputError):
    """The subject kind's file lacks a query that is needed. This is not the subject's fault."""

    def __init__(self, kind: str, query: str) -> None:
        super().__init__(f"the kind {kind} has no query named {query}")
        self.skip_reason = f"capability_gap:{kind}:{query}"


@dataclass(frozen=True, slots=True)
class Checkout:
    kind: SubjectKind
    program: Path
    variables: Mapping[str, str]
    """The subject's environment variables, which override those of its kind."""
    work: Path
    home: Path
    timeout_s: float = 30
    background_wait_s: float = BACKGROUND_WAIT_S
    daemons: Daemons | None = None
    prefix: tuple[str, ...] = ()
    """A command prefix that runs each command under a counting tool."""
    at_exit: AtExit | None = None
    odd_pipe: OddPipe | None = None
    cwd: Path | None = None
    """The directory to run commands in, if it is not `work`."""
    launcher: Launcher | None = None

    def make_folders(self) -> None:
        for folder in (self.work, self.home):
            folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.kind.home_files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text, encoding="utf-8")

    @property
    def paths(self) -> dict[str, str]:
        return {
            "bin": str(self.program),
            "work": str(self.work),
            "home": str(self.home),
            "python": sys.executable,
        }

    @property
    def env(self) -> dict[str, str]:
        variables = {**self.kind.env, **self.variables}
        return base_env(self.home) | {
            name: placeholders.fill(text, self.paths) for name, text in variables.items()
        }

    def argv(self, command: Command, /, **values: str) -> list[str]:
        """Fill a command's placeholders, and resolve its program.

        A bare name is looked up as the subject, then among the kind's tools, and then on the user's PATH.
        """
        argv = placeholders.expand(command, self.paths | values)
        if self.launcher and argv[0] == self.kind.name:
            argv[0] = str(self.program)
        elif "/" not in argv[0]:
            tools = self.env["PATH"].removesuffix(base_env()["PATH"]).rstrip(os.pathsep)
            argv[0] = str(find_program(argv[0], tools) or find_program(argv[0]) or argv[0])
        return argv

    def env_for(self, argv: Sequence[str]) -> dict[str, str]:
        """Return the environment for one command. On its PATH, the system's name starts the subject."""
        env, launcher = self.env, self.launcher
        if launcher and not (launcher.starts_script and argv[0] == str(self.program)):
            env["PATH"] = f"{launcher.folder}{os.pathsep}{env['PATH']}"
        return env

    def run(self, command: Command, timed: bool = True, /, **values: str) -> TimedResult:
        argv = self.argv(command, **values)
        return run_timed(
            [*self.prefix, *argv],
            cwd=self.cwd or self.work,
            env=self.env_for(argv),
            timeout_s=self.timeout_s,
            background_wait_s=self.background_wait_s,
            daemons=self.daemons,
            peak_memory=timed,
            _at_exit=self.at_exit,
            _odd_pipe=self.odd_pipe,
            _capture_limit=OUTPUT_LIMIT,
        )

    def require(self, command: Command, expected: tuple[int, ...] = (0,), /, **values: str) -> bytes:
        """Run a command untimed and return its stdout, or raise CommandError."""
        shown = " ".join(placeholders.as_recorded(command, values))
        try:
            result = self.run(command, False, **values)
        except LaunchError as error:
            raise CommandError(f"`{shown}`: {self.portable(str(error))}") from error
        if result.timed_out or result.returncode not in expected:
            raise CommandError(f"`{shown}` {self.explain(result)}")
        return result.stdout

    def query(self, name: str, /, **values: str) -> str:
        return self.output_of(name, **values).strip()

    def output_of(self, name: str, /, **values: str) -> str:
        """Run one of the kind's queries, and return the stdout of its last command."""
        if name not in self.kind.queries:
            raise MissingQueryError(self.kind.name, name)
        with_query_env = replace(self, variables={**self.variables, **self.kind.query_env})
        outputs = [with_query_env.require(command, **values) for command in self.kind.queries[name]]
        return outputs[-1].decode(errors="replace")

    def ids(self, query: str, /, **values: str) -> list[str]:
        """Run a query, and return the snapshot ids that it prints."""
        text, patterns = self.query(query, **values), self.kind.output["ids"]
        return [hit["id"] for p in patterns for hit in p.finditer(text)] if patterns else text.split()

    def first_failed_probe(self, probes: Iterable[Probe]) -> str | None:
        """Run the probes, and return the message of the first that fails, or None if all pass."""
        for probe in probes:
            try:
                result = self.run(probe.command, False)
            except LaunchError:
                return probe.otherwise
            output = (result.stdout + result.stderr).decode(errors="replace")
            if result.returncode != 0 or not probe.pattern.search(output):
                return probe.otherwise
        return None

    def explain(self, result: TimedResult) -> str:
        """Describe how a command ended, with the last part of its output."""
        return describe_ending(result, self.timeout_s, self.kind.exit_codes, self.portable)

    def portable(self, text: str) -> str:
        """Replace this machine's paths in `text` with placeholders."""
        for name, path in sorted(self.paths.items(), key=lambda item: -len(item[1])):
            text = text.replace(path, f"{{{name}}}")
        return text
