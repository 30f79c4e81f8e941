"""The sandbox in which a task is solved and verified, with the host's programs or with an image's."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from oakbench.agent_workflow import archive
from oakbench.agent_workflow.running import LONGEST_ANSWER_BYTES
from oakbench.agent_workflow.sandbox import isolated
from oakbench.agent_workflow.sandbox.access import Access
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox, files_needed_by, missing_pythons
from oakbench.agent_workflow.sandbox.engine import ImageError, StoredImage
from oakbench.agent_workflow.sandbox.image_files import ImageFiles
from oakbench.agent_workflow.sandbox.image_sandbox import ImageSandbox
from oakbench.documents import untrusted
from oakbench.documents.files import read_tail
from oakbench.documents.secrets import Secrets
from oakbench.environment import base_env, find_program, with_inner_variables, write_wrapper
from oakbench.errors import InputError, OakbenchError
from oakbench.execution import TimedResult
from oakbench.execution.limits import LimitEnforcer, Limits
from oakbench.execution.long_running import monitored, run_watched

ROOT = "root"
AUTO, ALWAYS, NEVER = "auto", "always", "never"
_Files = Mapping[str, Path | str | Callable[[Path], None]]
_USUAL_FOLDERS = ("tmp", "var/tmp", "root", "home", "logs/agent", "logs/artifacts")
_SETUP_TIMEOUT_S, _ENTRYPOINT_TIMEOUT_S = 600, 60
_KEEP_ALIVE = re.compile(r"(\S*sh -c )?(\S*sh|\S*sleep \w+|\S*tail -f /dev/null)")
_SUDO = """#!/bin/sh
# The real sudo changes its user for a moment even when root calls it, and the sandbox has only one user.
while :; do
    case $1 in -E | -H | -n | -S | --) shift ;; -u) [ "$2" = root ] && shift 2 || break ;; *) break ;; esac
done
case $1 in -*) echo "sudo: $1 does not work in this sandbox, which has only the user root" >&2; exit 1 ;; esac
exec env "$@"
"""
_OUTPUT_BYTES = 16_000_000
_EXCERPT_CHARS = 300


@dataclass(frozen=True, slots=True)
class Host:
    tools: tuple[str, ...] = ()
    """Folders of programs, which come before the system's on PATH."""
    stands_in: bool = False
    containers: str = AUTO
    """When a task runs in its image: ALWAYS, NEVER, or if the host's programs will not do."""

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
    image_files: ImageFiles | None = None
    """Set if the root is a copy of an image."""
    verifier_sandbox: Sandbox | None = None
    """The rules for the verifier, if they are not the solver's."""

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
            _install_isolated(programs, Path(sys.executable))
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

    @classmethod
    def open_image(
        cls,
        sandbox: Sandbox,
        image: StoredImage,
        scratch: Path,
        workdir: str | None,
        solver: Access,
        verifier: Access,
    ) -> "TaskSandbox":
        """Make a sandbox whose root is a new copy of the image. Raises TaskSandboxError."""
        root, programs = scratch / ROOT, scratch / "bin"
        programs.mkdir(parents=True)
        try:
            files = ImageFiles(image, root, {each.user or image.user for each in (solver, verifier)})
        except (ImageError, OSError) as error:
            raise TaskSandboxError(str(error)) from error
        path = image.variables["PATH"]
        if not files.find_program("bash", path):
            raise TaskSandboxError("its image has no bash, which runs solutions and verifiers")
        if files.find_program("sudo", path):
            if any(user.uid for user in files.users.values()):
                raise TaskSandboxError("its image has sudo, and a user cannot become root in the sandbox")
            (programs / "sudo").write_text(_SUDO, encoding="utf-8")
            (programs / "sudo").chmod(0o755)
        for_solver, for_verifier = (
            ImageSandbox(
                sandbox.bwrap,
                sandbox.readable | {programs},
                sandbox.hidden,
                root,
                user=files.users[access.user or image.user],
                scratch=scratch,
                network=access.network,
                shows_host=access.runs_isolated,
            )
            for access in (solver, verifier)
        )
        if verifier.runs_isolated:
            _install_isolated(programs, for_verifier.program(Path(sys.executable)))
        work = _host_path(root, "/", str(files.resolve(workdir or image.workdir)))
        for name in _USUAL_FOLDERS:
            untrusted.make_folder(root, _host_path(root, "/", str(files.resolve(name))))
        return cls(for_solver, root, work, scratch, path, image_files=files, verifier_sandbox=for_verifier)

    def for_solver(self, shows_host: bool, may_have_network: bool) -> "TaskSandbox":
        """Return a copy for one kind of solver. It differs only in an image."""
        if not isinstance(sandbox := self.sandbox, ImageSandbox):
            return self
        network = sandbox.network and may_have_network
        return replace(self, sandbox=replace(sandbox, shows_host=shows_host, network=network))

    def for_verifier(self) -> "TaskSandbox":
        return replace(self, sandbox=self.verifier_sandbox or self.sandbox)

    def pack(self, folder: Path, secrets: Secrets) -> None:
        """Archive the root in `folder`. Of an image, only what has changed is kept."""
        changes = self.image_files.changes() if self.image_files else None
        archive.pack_tree(self.root, folder / archive.WORK, secrets, changes and changes.changed)
        if changes:
            names = os.fsencode("".join(f"{name}\0" for name in changes.deleted))
            (folder / archive.DELETED).write_bytes(secrets.mask(names))

    def unpack(self, folder: Path, is_used: bool) -> None:
        """Put back the files that `pack` stored. If the root `is_used`, what it holds is discarded first.

        Raises OSError, EOFError, TarError or ImageError.
        """
        if is_used and self.image_files:
            self.image_files.reset()
        elif is_used:
            untrusted.clear(self.root)
        if self.image_files:
            for name in reversed((folder / archive.DELETED).read_bytes().split(b"\0")[:-1]):
                if self.image_files.had(os.fsdecode(name)):
                    untrusted.prepare_new_file(self.root, self.root / os.fsdecode(name))
        archive.unpack_tree(folder / archive.WORK, self.root)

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

    def run_entrypoint(self) -> None:
        """Run the image's entrypoint for the files that it writes. It is killed if it does not end."""
        entrypoint = self.image_files.image.entrypoint if self.image_files else ()
        if not entrypoint or _KEEP_ALIVE.fullmatch(" ".join(entrypoint)):
            return
        ran = self.run(argv := [*entrypoint, "sh", "-c", "true"], _ENTRYPOINT_TIMEOUT_S, self.new_home(), {})
        if ran.result.returncode != 0 and not ran.result.timed_out:
            raise TaskSandboxError(f"its entrypoint, run as `{shlex.join(argv)[:100]}`, {ran.ending}")

    def read_answer(self, name: str | None) -> str | None:
        """Return the text of the answer file, or None if there is none that can be read."""
        data = untrusted.read(self.root, self.host_path(name), LONGEST_ANSWER_BYTES) if name else None
        return None if data is None else data.decode("utf-8-sig", errors="replace")

    def new_home(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="home.", dir=self.scratch))

    def env(self, home: Path, *layers: Mapping[str, str]) -> dict[str, str]:
        if image_home := self.sandbox.image_home:
            env = {"HOME": str(image_home), **self.variables}
            env["PATH"] = f"{self.scratch / 'bin'}{os.pathsep}{env['PATH'].replace('$PATH', self.path)}"
        else:
            env = base_env(home) | {"PATH": self.path, **({"TMPDIR": "/tmp"} if self.sandbox.root else {})}
            layers = (self.variables, *layers)
        for layer in layers:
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
        prefix = self.sandbox.around(self.work, home, more=mounts)
        words, env = with_inner_variables(prefix, argv, self.env(home, variables))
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
        """Run a bash script. Outside an image, it has a new HOME."""
        home = self.new_home()
        (home / ".script").write_bytes(script.encode(errors="replace"))
        return self.run(["bash", str(home / ".script")], timeout_s, home, variables or {}, mounts)


def _install_isolated(programs: Path, python: Path) -> None:
    """Install the command `isolated`. Its source is copied, since the sandbox hides oakbench's files."""
    source = shutil.copyfile(isolated.__file__, programs / ".isolated.py")
    write_wrapper(programs / "isolated", [python, "-I", "-S", source])


def _host_path(root: Path, start: str, name: str) -> Path:
    return root / os.path.normpath(os.path.join("/", start, name)).lstrip("/")
