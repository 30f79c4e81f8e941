"""Runs one agent to its end in the sandbox, counts its VCS calls, and archives its transcript."""

import contextlib
import json
import os
import shlex
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from oakbench.agent_workflow import archive
from oakbench.agent_workflow.archive import secrets_of
from oakbench.agent_workflow.command import (
    CERTIFICATE_VARIABLES,
    AgentCommand,
    build_agent_command,
    certificates,
    live_variables,
)
from oakbench.agent_workflow.gateway.calls import Traffic
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox, missing_pythons, python_files
from oakbench.agent_workflow.sandbox.port_forward import ForwardedPort, forward_port
from oakbench.agent_workflow.scripted.model import Script
from oakbench.agent_workflow.scripted.server import ScriptedServer
from oakbench.agent_workflow.setup import AgentBuild
from oakbench.documents.files import read_tail, remove_tree
from oakbench.documents.secrets import Secrets
from oakbench.environment import base_env, with_inner_variables
from oakbench.execution import TimedResult
from oakbench.execution.long_running import run_watched
from oakbench.results.artifacts import PROMPT, SOLUTION, STDERR, STREAM, TRAJECTORY
from oakbench.rows import SCRIPTED
from oakbench.stream_adapters.accounting import RunFigures
from oakbench.stream_adapters.atif import write_trajectory
from oakbench.stream_adapters.transcript import SpendSoFar, Transcript

if TYPE_CHECKING:
    from oakbench.agent_workflow.gateway.server import Gateway

SHIM_METRICS = ("vcs_calls", "failed_vcs_calls", "other_vcs_calls", "cli_vcs_calls")
_SEPARATOR, _END = b"\x1e\0", b"end\0"
_KEPT_COMMANDS, _KEPT_WORDS, _KEPT_BYTES = 500, 40, 4096
_SIGPIPE_CODE = b"141"  # as in `git log | head`
_SHIM_SCRIPT = """#!/bin/sh
run() {{ {run}; }}
[ -z "${{OAKBENCH_IN_VCS-}}" ] || {{ run "$@"; exit; }}
report() {{ printf '%s\\0' '\x1e' "$@" >{pipe}; }}
report call {name} "{by_model}" "$@"
export OAKBENCH_IN_VCS=1
run "$@"
code=$?
[ $code = 0 ] || report failure {name} "{by_model}" $code
exit $code
"""
CALLS = "calls.jsonl"
_REDIRECT_STDIN = ("/bin/sh", "-c", 'exec <"$0" && exec "$@"')
_STDERR_TAIL_BYTES = 2000
_SHARED_FOLDERS = (".config", ".local", ".cache")


@dataclass(frozen=True, slots=True)
class AgentInput:
    """What an agent is given."""

    prompt: str
    script: Script
    """The commands that the scripted server plays."""
    work: Path
    home: Path
    """The agent's HOME. The harness owns its parent folder, and makes two more folders there."""
    timeout_s: float
    env: Mapping[str, str] = field(default_factory=dict)
    """The subject's environment variables."""
    programs: Mapping[str, str | None] = field(default_factory=dict)
    """The version control systems to count, each with its real program if there is one."""
    subject: str = ""
    """The name of the version control system that the agent should use."""
    live: bool = False
    network: bool = False
    """Whether the agent may reach any host, and not only the gateway."""
    model: str | None = None
    budget_usd: float | None = None


class Shim:
    """Counts an agent's calls of version control systems, independently of its stream.

    It writes a wrapper script with each system's name into `folder`, which is first on the agent's PATH. The
    scripts report through a pipe that the agent can neither read nor empty. `programs` gives each system's
    real program, or None. Calls that one system makes to another are not counted.
    """

    def __init__(
        self, folder: Path, programs: Mapping[str, str | None], subject: str, shell_variable: str | None
    ) -> None:
        self.counts = Counter(dict.fromkeys(SHIM_METRICS, 0))
        self.commands: list[list[str]] = []
        """The model's first VCS commands, each cut to a bounded size."""
        self._subject = subject.encode()
        pipe = folder / ".calls"
        os.mkfifo(pipe)
        self._pipe = os.open(pipe, os.O_RDWR)
        pipe.chmod(0o200)
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._ended = False
        for name, program in programs.items():
            absent = f"echo {shlex.quote(name)}: command not found >&2; return 127"
            script = _SHIM_SCRIPT.format(
                run=f'{shlex.quote(program)} "$@"' if program else absent,
                pipe=shlex.quote(str(pipe)),
                name=shlex.quote(name),
                by_model=f"${{{shell_variable}+yes}}" if shell_variable else "yes",
            )
            (folder / name).write_bytes(os.fsencode(script))
            (folder / name).chmod(0o755)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        os.write(self._pipe, _SEPARATOR + _END)
        self._thread.join()
        os.close(self._pipe)

    def _listen(self) -> None:
        record = b""
        while not (self._ended and record == _END):
            *whole, record = (record + os.read(self._pipe, 65536)).split(_SEPARATOR)
            for each in whole:
                self._count(each[:_KEPT_BYTES])
            if len(record) > 2 * _KEPT_BYTES:
                record = record[:_KEPT_BYTES] + record[-1:]

    def _count(self, record: bytes) -> None:
        match record.removesuffix(b"\0").split(b"\0"):
            case [b"call", _, b"", *_]:
                self.counts["cli_vcs_calls"] += 1
            case [b"call", name, _, *arguments]:
                self.counts["vcs_calls" if name == self._subject else "other_vcs_calls"] += 1
                if len(self.commands) < _KEPT_COMMANDS:
                    self.commands.append(
                        [w.decode(errors="replace") for w in (name, *arguments)][:_KEPT_WORDS]
                    )
            case [b"failure", self._subject, b"yes", code] if code != _SIGPIPE_CODE:
                self.counts["failed_vcs_calls"] += 1


@dataclass(frozen=True, slots=True)
class AgentSession:
    """The result of running an agent once."""

    result: TimedResult
    spent: SpendSoFar | None
    account: RunFigures | None
    server: ScriptedServer | None
    shim: Shim
    secrets: Secrets
    stderr_tail: str
    traffic: Traffic | None
    """What passed through the gateway, if there was one."""


def run_session(
    build: AgentBuild,
    sandbox: Sandbox,
    agent_input: AgentInput,
    folder: Path,
    should_stop: Callable[[Transcript | None], bool] = lambda _: False,
    gateway: "Gateway | None" = None,
) -> AgentSession:
    """Run the agent.

    However it ends, its processes are dead afterwards, and `folder` holds its transcript.
    """
    agent, home = build.agent, agent_input.home
    bin_folder, records = home.with_name(f"{home.name}~kit"), home.with_name(f"{home.name}~records")
    secrets = secrets_of(agent.live) if agent_input.live else Secrets()
    server = (
        ScriptedServer(agent_input.script) if agent.supports_scripted_model and not agent_input.live else None
    )
    transcript = Transcript(build.adapter, records / STREAM, agent_input.home) if build.adapter else None
    with contextlib.ExitStack() as cleanup:
        for scratch in (bin_folder, records):
            scratch.mkdir()
            cleanup.callback(remove_tree, scratch)
        cleanup.callback(_archive, build, agent_input, transcript, records, folder, secrets)
        if gateway:
            cleanup.callback(lambda: archive_calls(gateway.traffic(), folder, secrets))
        with contextlib.ExitStack() as stack:
            shim = stack.enter_context(_prepare_bin_folder(bin_folder, build, agent_input, sandbox))
            forwarded = None
            if model_server := server or gateway:
                stack.enter_context(model_server)
                forwarded = stack.enter_context(
                    forward_port(model_server.serve, sandbox, bin_folder, agent_input.network)
                )
            command = _command(
                build,
                sandbox,
                replace(agent_input, work=sandbox.inside(agent_input.work)),
                bin_folder,
                forwarded,
                gateway,
            )
            trusted = (
                [path for paths in certificates().values() for path in paths] if agent_input.network else []
            )
            agent_sandbox = sandbox.reading({bin_folder, *build.files, *python_files(), *trusted})
            prefix = agent_sandbox.around(
                agent_input.work,
                home,
                network=agent_input.network,
                more=_settings_in_home(build, command, home, sandbox.image_home),
            )
            words = [
                *(forwarded.prefix if forwarded else ()),
                *((*_REDIRECT_STDIN, str(bin_folder / PROMPT)) if command.stdin is not None else ()),
                *command.argv,
            ]
            argv, env = with_inner_variables(prefix, words, command.env)
            outputs = records / STREAM, records / STDERR
            result = run_watched(
                argv,
                agent_input.work,
                env,
                agent_input.timeout_s,
                outputs,
                lambda: should_stop(transcript),
            )
        stderr_tail = secrets.mask(read_tail(records / STDERR, _STDERR_TAIL_BYTES)).decode(errors="replace")
        account = transcript.account() if transcript else None
        spent = transcript.spent_so_far() if transcript else None
        return AgentSession(
            result, spent, account, server, shim, secrets, stderr_tail, gateway.traffic() if gateway else None
        )


def _settings_in_home(
    build: AgentBuild, command: AgentCommand, home: Path, image_home: Path | None
) -> dict[Path, Path]:
    """Return the mounts that show an agent its own settings and logs in an image's HOME."""
    if image_home is None:
        return {}
    names = list(command.home_files)
    if log := build.adapter and build.adapter.log_pattern("*"):
        names.append(log)
    own = {
        Path(*parts[: 2 if parts[0] in _SHARED_FOLDERS else 1]) for parts in (Path(n).parts for n in names)
    }
    hidden = [path for path in own if str(path).startswith(".")]
    for path in hidden:
        if not (home / path).exists():
            (home / path).mkdir(parents=True)
    return {image_home / path: home / path for path in hidden}


def _prepare_bin_folder(
    bin_folder: Path, build: AgentBuild, agent_input: AgentInput, sandbox: Sandbox
) -> Shim:
    """Write the prompt, tools and shim into the read-only folder that is first on the agent's PATH."""
    (bin_folder / PROMPT).write_bytes(agent_input.prompt.encode(errors="replace"))
    pythons = {} if sandbox.image_home else missing_pythons({**base_env(), **agent_input.env}["PATH"])
    for name, program in (pythons | build.tools).items():
        if name not in agent_input.programs:
            (bin_folder / name).symlink_to(sandbox.program(program))
    return Shim(bin_folder, agent_input.programs, agent_input.subject, build.agent.shell_variable)


def _command(
    build: AgentBuild,
    sandbox: Sandbox,
    agent_input: AgentInput,
    bin_folder: Path,
    forwarded: ForwardedPort | None,
    gateway: "Gateway | None",
) -> AgentCommand:
    for_gateway = gateway.variables(forwarded.url) if gateway and forwarded else {}
    assert build.program is not None
    values = {"bin": str(sandbox.program(build.program, is_portable=True))}
    values |= {"python": str(sandbox.program(Path(sys.executable))), "prompt_file": str(bin_folder / PROMPT)}
    values["reference"] = "\n".join(agent_input.script.commands)
    if agent_input.budget_usd is not None:
        values["budget_usd"] = f"{max(agent_input.budget_usd, 1e-6):.6f}"
    passed = live_variables(build.agent.live, for_gateway, agent_input.network) if agent_input.live else {}
    if sandbox.image_home:  # the host's certificates are not there
        passed = {name: value for name, value in passed.items() if name not in CERTIFICATE_VARIABLES}
    command = build_agent_command(
        build.agent,
        agent_input.prompt,
        work=agent_input.work,
        home=agent_input.home,
        url=forwarded.url if forwarded else None,
        live=agent_input.live,
        model=agent_input.model,
        _values=values,
        _env=({} if sandbox.image_home else base_env(agent_input.home)) | dict(agent_input.env),
        _passed=passed,
    )
    if not (build.agent.bin or build.agent.package):
        command.argv[0] = values["bin"]
    command.env["PATH"] = f"{bin_folder}{os.pathsep}{command.env['PATH']}"
    for name, text in command.home_files.items():
        (agent_input.home / name).parent.mkdir(parents=True, exist_ok=True)
        (agent_input.home / name).write_text(text, encoding="utf-8")
    return command


def archive_calls(traffic: Traffic, folder: Path, secrets: Secrets) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = "".join(json.dumps(call.record()) + "\n" for call in traffic.calls)
    (folder / CALLS).write_bytes(secrets.mask(lines.encode()))


def _archive(
    build: AgentBuild,
    agent_input: AgentInput,
    transcript: Transcript | None,
    records: Path,
    folder: Path,
    secrets: Secrets,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / PROMPT).write_bytes(agent_input.prompt.encode(errors="replace"))
    if build.agent.is_scripted(agent_input.live) and not build.adapter:
        (folder / SOLUTION).write_bytes("\n".join(agent_input.script.commands).encode(errors="replace"))
    for name in (STREAM, STDERR):
        archive.copy_file(records / name, folder / name, secrets)
    for log in transcript.log_files() if transcript else ():
        archive.copy_file(log, folder / "home" / log.relative_to(agent_input.home), secrets)
    if build.adapter and (records / STREAM).exists():
        draft, agent = records / TRAJECTORY, build.agent
        write_trajectory(
            build.adapter,
            records / STREAM,
            agent_input.home,
            draft,
            agent=agent.name,
            version=build.version,
            prompt=agent_input.prompt,
            model=SCRIPTED if agent.is_scripted(agent_input.live) else None,
        )
        archive.copy_file(draft, folder / draft.name, secrets)
