"""The sandbox in which a task is solved and verified, with the host's tools in place of a container."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from oakbench.agent_workflow.running import LONGEST_ANSWER_BYTES
from oakbench.agent_workflow.sandbox import isolated
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox, files_needed_by, missing_pythons
from oakbench.documents import untrusted
from oakbench.documents.files import read_tail
from oakbench.environment import base_env, find_program
from oakbench.errors import InputError, OakbenchError
from oakbench.execution import TimedResult
from oakbench.execution.limits import LimitEnforcer, Limits
from oakbench.execution.long_running import monitored, run_watched

ROOT = "root"
_Files = Mapping[str, Path | str | Callable[[Path], None]]
_USUAL_FOLDERS = ("tmp", "var/tmp", "root", "home", "logs/agent", "logs/artifacts")
_SETUP_TIMEOUT_S = 600
_OUTPUT_BYTES = 16_000_000
_EXCERPT_CHARS = 300


@dataclass(frozen=True, slots=True)
class Host:
    tools: tuple[str, ...] = ()
    """Folders of programs, which come before the system's on PATH."""
    stands_in: bool = False

    def check(self) -> None:
        for folder in self.tools:
            if not os.path.isdir(folder) or os.pathsep in folder:
                raise InputError(f"--tools {folder} is not a folder that can stand on PATH")

    @property
    def path(self) -> str:
        return os.pathsep.join([*self.tools, base_env()["PATH"]])

    @property
    def files(self) -> set[Path]:
        """The folders of tools, and the installations that they belong to."""
        return {
            path for folder in map(Path, self.tools) for path in (folder, *files_needed_by(folder / "any"))
        }

    def links(self, names: Iterable[str]) -> dict[str, Path]:
        """Return the paths of those named programs that are only on the user's own PATH."""
        absent = (name for name in names if not find_program(name, self.path))
        return {name: found for name in absent if "/" not in name and (found := find_program(name))}


class TaskSandboxError(OakbenchError):
    """The environment could not be made, or has broken. That is no fault of the solver."""


class FinishedCommand(NamedTuple):
    result: TimedResult
    stdout: Path
    stderr: Path

    def output(self, stream: Path | None = None, most_bytes: int = _OUTPUT_BYTES) -> str:
        """Return the last bytes of a stream as text. The default is stdout."""
        return read_tail(stream or self.stdout, most_bytes).decode(errors="replace")

    @property
    def ending(self) -> str:
        """How the command ended, with the end of what it printed."""
        printed = self.output(self.stderr, 4000) or self.output(self.stdout, 4000)
        excerpt = " ".join(printed.split())[-_EXCERPT_CHARS:]
        how = "ran out of time" if self.result.timed_out else f"exited {self.result.returncode}"
        return ": ".join(filter(None, (how, excerpt)))


@dataclass(frozen=True, slots=True)
class TaskSandbox:
    sandbox: Sandbox
    root: Path
    """The folder that holds everything that the solver can leave behind."""
    work: Path
    scratch: Path
    """A folder for the harness's own files. Its `bin` is on the sandbox's PATH."""
    path: str
    variables: Mapping[str, str] = field(default_factory=dict)
    is_stopped: Callable[[], bool] = lambda: False
    limits: Limits = field(default_factory=Limits)
    enforcer: LimitEnforcer | None = None
    """Holds the commands that run here to the limits. Set-up runs without one."""

    @classmethod
    def open(
        cls,
        sandbox: Sandbox,
        host: Host,
        scratch: Path,
        project: Path | None = None,
        workdir: str = "/",
        tools: Iterable[str] = (),
    ) -> "TaskSandbox":
        """Make a sandbox that is empty and works in `workdir`, or one around a `project`."""
        root, programs = project or scratch / ROOT, scratch / "bin"
        programs.mkdir(parents=True)
        links = missing_pythons(host.path) | host.links(tools)
        for name, program in links.items():
            (programs / name).symlink_to(program)
        if not project:
            _install_isolated(programs)
        readable = [
            programs,
            *host.files,
            *(path for program in links.values() for path in files_needed_by(program)),
        ]
        sandbox = sandbox.reading(readable).rooted(None if project else root)
        work = project or _host_path(root, "/", workdir)
        if not project:
            for folder in (*(root / name for name in _USUAL_FOLDERS), work):
                untrusted.make_folder(root, folder)
        path = f"{programs}{os.pathsep}{host.path}"
        return cls(sandbox, root, work, scratch, path)

    def host_path(self, name: str) -> Path:
        """Return the host path of a sandbox path, which is absolute or relative to the working folder."""
        return _host_path(self.root, f"/{self.work.relative_to(self.root)}", name)

    def put(self, files: _Files, into_folders: bool = False) -> None:
        """Add files. With `into_folders`, one that is copied onto a folder goes into it."""
        try:
            for name, source in files.items():
                place = self.host_path(name)
                if isinstance(source, str):
                    untrusted.prepare_new_file(self.root, place).write_bytes(source.encode(errors="replace"))
                elif isinstance(source, Path):
                    into = into_folders and place.is_dir() and not source.is_dir()
                    untrusted.copy(source, self.root, place / source.name if into else place)
                else:
                    source(untrusted.make_folder(self.root, place))
        except Exception as error:  # a function may be a subclass's
            cause = error if isinstance(error, OSError | OakbenchError) else repr(error)
            raise TaskSandboxError(f"its files cannot be laid out: {cause}") from error

    def run_setup_steps(self, steps: Iterable[_Files | str]) -> None:
        """Run a task's set-up steps. Raises TaskSandboxError."""
        for step in steps:
            if not isinstance(step, str):
                self.put(step, into_folders=True)
            elif (ran := self.run_script(step, _SETUP_TIMEOUT_S)).result.returncode != 0:
                raise TaskSandboxError(f"the set-up `{' '.join(step.split())[:100]}` {ran.ending}")

    def read_answer(self, name: str | None) -> str | None:
        """Return the text of the answer file, or None if there is none that can be read."""
        data = untrusted.read(self.root, self.host_path(name), LONGEST_ANSWER_BYTES) if name else None
        return None if data is None else data.decode("utf-8-sig", errors="replace")

    def new_home(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="home.", dir=self.scratch))

    def env(self, home: Path, *layers: Mapping[str, str]) -> dict[str, str]:
        env = base_env(home) | {"PATH": self.path, **({"TMPDIR": "/tmp"} if self.sandbox.root else {})}
        for layer in (self.variables, *layers):
            path = layer.get("PATH", "$PATH").replace("${PATH}", "$PATH")
            kept = (
                path.replace("$PATH", env["PATH"]) if "$PATH" in path else f"{path}{os.pathsep}{env['PATH']}"
            )
            env |= {**layer, "PATH": kept}
        return env

    def run(
        self,
        argv: Sequence[str],
        timeout_s: float,
        home: Path,
        variables: Mapping[str, str],
        mounts: Mapping[Path, Path] | None = None,
    ) -> FinishedCommand:
        """Run a command until all its processes are dead. `mounts` maps inner paths to more host folders."""
        outputs = home.with_name(f"{home.name}~stdout"), home.with_name(f"{home.name}~stderr")
        words = [*self.sandbox.around(self.work, home, more=mounts), *argv]
        env = self.env(home, variables)
        with monitored(self.enforcer):
            return FinishedCommand(
                run_watched(words, self.work, env, timeout_s, outputs, self.is_stopped), *outputs
            )

    def run_script(
        self,
        script: str,
        timeout_s: float,
        variables: Mapping[str, str] | None = None,
        mounts: Mapping[Path, Path] | None = None,
    ) -> FinishedCommand:
        """Run a bash script with a new HOME."""
        home = self.new_home()
        (home / ".script").write_bytes(script.encode(errors="replace"))
        return self.run(["bash", str(home / ".script")], timeout_s, home, variables or {}, mounts)


def _install_isolated(programs: Path) -> None:
    """Install the command `isolated`. Its source is copied, since the sandbox hides oakbench's files."""
    source = shutil.copyfile(isolated.__file__, programs / ".isolated.py")
    command = shlex.join([sys.executable, "-I", "-S", str(source)])
    untrusted.prepare_new_file(programs, programs / "isolated").write_bytes(
        os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n')
    )
    (programs / "isolated").chmod(0o755)


def _host_path(root: Path, start: str, name: str) -> Path:
    return root / os.path.normpath(os.path.join("/", start, name)).lstrip("/")
