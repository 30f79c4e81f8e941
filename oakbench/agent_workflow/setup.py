"""Checks the user's agent settings, finds each agent's programs, and reads its version."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oakbench
from oakbench.agent_workflow.command import program_of, user_variables
from oakbench.agent_workflow.prompts import LEVELS
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox, files_needed_by, open_sandbox, python_files
from oakbench.catalog import Catalog
from oakbench.catalog.agents import OPENAI, Agent, Prices
from oakbench.catalog.selection import changed_programs
from oakbench.documents import placeholders
from oakbench.documents.files import sha256_of
from oakbench.environment import base_env, find_program
from oakbench.errors import InputError, pick, unknown
from oakbench.execution import run_timed
from oakbench.pipelines.graph import Pipeline
from oakbench.rows import SCRIPTED
from oakbench.runner.setup import FIXED, Provenance
from oakbench.scenarios.lanes import Profile
from oakbench.stream_adapters import StreamAdapter
from oakbench.stream_adapters.transcript import adapter_class
from oakbench.subjects.checkout import CommandError
from oakbench.subjects.discovery import Build, probe_version

if TYPE_CHECKING:
    from oakbench.agent_workflow.chat_client import ChatClient

DEFAULT_RETRIES = 2
DEFAULT_MAX_TOKENS = 10_000_000
_LIVE_FLAGS = ("--model", "--max-cost-usd", "--max-tokens", "--allow-network", "--base-url")
_VERSION = re.compile(r"\d+(\.\d+)+[\w.+-]*")


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentSettings:
    """The agent flags of a run. Each field holds the flag of the same name."""

    agents: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    instruction_levels: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    agent_bin: Mapping[str, str] | None = None
    live: bool | None = field(default=None, metadata=FIXED)
    model: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    """Each item is `AGENT=MODEL`, or only `MODEL` if the run has one agent."""
    base_url: str | None = None
    max_cost_usd: float | None = None
    max_tokens: int | None = None
    allow_network: bool | None = field(default=None, metadata=FIXED)
    retries: int | None = None
    agent_timeout: float | None = field(default=None, metadata=FIXED)
    jobs: int | None = None
    no_sandbox: bool | None = field(default=None, metadata=FIXED)
    readable: tuple[str, ...] | None = None

    def agent_flags(self) -> list[str]:
        """Return the agent flags that the user set."""
        given = (each.name for each in fields(AgentSettings) if getattr(self, each.name) is not None)
        return [f"--{name.replace('_', '-')}" for name in given]


@dataclass(frozen=True, slots=True)
class AgentBuild:
    """An agent as found on this machine: a program, or the reason that there is none."""

    agent: Agent
    adapter: type[StreamAdapter] | None
    program: Path | None = None
    tools: dict[str, Path] = field(default_factory=dict)
    version: str | None = None
    skip_reason: str | None = None

    @property
    def files(self) -> set[Path]:
        """The files that it needs to read in the sandbox, including any script that its command names."""
        named = (Path(word) for word in (*self.agent.offline.command, *self.agent.live.command))
        programs = [*filter(None, [self.program]), *self.tools.values()]
        programs += (path for path in named if path.is_absolute() and os.path.isfile(path))
        return {*self.agent.readable, *(path for program in programs for path in files_needed_by(program))}


@dataclass(frozen=True, slots=True)
class AgentVariant:
    """One agent at one instruction level, or as one solver of tasks."""

    build: AgentBuild
    level: str | None
    model: str | None
    """The model's name in the rows."""
    prices: Prices | None
    solver: str | None = None
    acts: bool = True
    """Whether an agent runs. It is false for a task's own solution, and a pipeline with no agent node."""
    is_chat: bool = False

    @property
    def agent(self) -> str | None:
        return self.build.agent.name if self.acts else None

    @property
    def names(self) -> list[str]:
        """The names that distinguish its rows from those of another variant."""
        return [name for name in (self.solver, self.agent, self.level) if name]


@dataclass(frozen=True, slots=True)
class AgentSetup:
    """The checked agent settings of a run, with the agents and the sandbox that they lead to."""

    settings: AgentSettings
    catalog: Catalog
    builds: Mapping[str, AgentBuild]
    variants: tuple[AgentVariant, ...]
    sandbox: Sandbox
    timeout_s: float
    pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    """The pipelines that the run's steps or solvers name."""
    chat: "ChatClient | None" = None

    @property
    def live(self) -> bool:
        return bool(self.settings.live)

    @property
    def jobs(self) -> int:
        return self.settings.jobs or 1

    @property
    def tries(self) -> int:
        return 1 + (DEFAULT_RETRIES if self.settings.retries is None else self.settings.retries)

    @property
    def has_chosen_cap(self) -> bool:
        return bool(self.settings.max_tokens or self.settings.max_cost_usd)

    @property
    def max_tokens(self) -> int | None:
        """The cap on tokens. A live run has one unless the user capped its cost instead."""
        return DEFAULT_MAX_TOKENS if self.live and not self.has_chosen_cap else self.settings.max_tokens

    def require_keys(self) -> None:
        """Raise InputError unless this machine has each live agent's key and usable network settings."""
        if not self.live:
            return
        from oakbench.agent_workflow.gateway.server import Gateway  # only a live run loads the HTTP client

        for name, build in self.builds.items():
            mode = build.agent.live
            given = {key for key in mode.keys if user_variables(mode).get(key, "").strip()}
            if mode.keys and not (given or mode.base_url):
                raise InputError(f"--live: {name} needs {' or '.join(mode.keys)} in the environment")
            if (
                given
                and not (self.settings.allow_network or mode.base_url)
                and given <= set(mode.keys_without_endpoint)
            ):
                raise build.agent.place.error(
                    f"no entry of [endpoints] has the key {min(given)}, so the agent could not reach its "
                    "model; add one, or pass --allow-network to give the agent the key and the network"
                )
            with Gateway(mode):
                pass

    @property
    def store_names(self) -> set[str]:
        """The names of the files and folders in which version control systems keep their data."""
        return {name for kind in self.catalog.kinds.values() for name in kind.metadata}

    def programs(self, subject: Build) -> dict[str, str | None]:
        """Return each kind's program on the subject's PATH, or None where there is none."""
        found = {name: find_program(name, _path_of(subject)) for name in self.catalog.kinds}
        programs = {name: str(path) if path else None for name, path in found.items()}
        return programs | {subject.kind.name: str(subject.program)}

    def check_subject(self, build: Build) -> Build:
        """Return the build, marked as skipped if it does not run inside the sandbox."""
        try:
            if build.program:
                probe_version(build, build.program, self.sandbox_for(build).contain)
        except CommandError as error:
            reason = f"not_usable: in the sandbox, {error} (name what it needs with --readable PATH)"
            return replace(build, program=None, skip_reason=reason)
        return build

    def provenance(self) -> dict[str, Any]:
        graphs = {name: ascii((each.start, each.nodes, each.edges)) for name, each in self.pipelines.items()}
        return {
            "agents": {name: _agent_provenance(build, self.live) for name, build in self.builds.items()},
            "pipelines": {name: hashlib.sha256(text.encode()).hexdigest() for name, text in graphs.items()},
            **({"chat": {"endpoint": self.chat.address}} if self.chat else {}),
        }

    @staticmethod
    def differences(one: Provenance, other: Provenance) -> Iterator[str]:
        yield from changed_programs(one.get("agents", {}), other.get("agents", {}))
        if one.get("pipelines") != other.get("pipelines"):
            yield "a pipeline"
        is_named = any(each.get("settings", {}).get("base_url") for each in (one, other))
        if one.get("chat") != other.get("chat") and not is_named:
            yield "the model's address, which --base-url can name,"

    def sandbox_for(self, subject: Build) -> Sandbox:
        tools = (self.catalog.packages[name].program for name in subject.kind.tools)
        programs = [*self.programs(subject).values(), *(find_program(t, _path_of(subject)) for t in tools)]
        return self.sandbox.reading(path for each in programs if each for path in files_needed_by(Path(each)))


def _path_of(subject: Build) -> str:
    return {**base_env(), **subject.kind.env, **subject.subject.env}["PATH"]


def set_up_agents(settings: AgentSettings, catalog: Catalog, profile: Profile, probe: bool) -> AgentSetup:
    """Check the settings and find the agents.

    Raises InputError for anything that would stop the run. Without `probe`, no process is started.
    """
    for flag in settings.agent_flags():
        if flag in _LIVE_FLAGS and not settings.live:
            raise InputError(f"{flag} needs --live; without it, the model is the scripted one, which is free")
    agents = _chosen_agents(settings, catalog)
    levels = settings.instruction_levels or profile.instruction_levels
    for level in levels:
        if level not in LEVELS:
            raise InputError(unknown("instruction level", level, LEVELS))
    models = dict(_chosen_models(settings, agents))
    if settings.live:
        for name, agent in agents.items():
            _check_live(agent, models[name], settings, catalog.prices)
    sandbox = _open_sandbox(settings, catalog) if probe else Sandbox(None)
    builds = {name: find_agent(agent, catalog, sandbox if probe else None) for name, agent in agents.items()}
    variants = tuple(
        AgentVariant(build, level, models[name], catalog.prices.get(str(models[name])))
        for name, build in builds.items()
        for level in levels
    )
    return AgentSetup(
        settings, catalog, builds, variants, sandbox, settings.agent_timeout or profile.agent_timeout_s
    )


def _chosen_agents(settings: AgentSettings, catalog: Catalog) -> dict[str, Agent]:
    known = dict(catalog.agents)
    for name, program in (settings.agent_bin or {}).items():
        known[name] = replace(pick("agent", name, known), bin=program)
    if settings.live and settings.agents is None:
        raise InputError("--live spends money, so it needs --agents")
    clis = [name for name, agent in known.items() if agent.supports_scripted_model]
    names = clis if settings.agents is None else settings.agents
    return {name: _with_base_url(pick("agent", name, known), settings.base_url) for name in names}


def _with_base_url(agent: Agent, base_url: str | None) -> Agent:
    if not base_url or agent.is_scripted(True) or not (agent.live.endpoints or agent.live.keys):
        return agent
    endpoints = tuple(each for each in agent.live.endpoints if each.name == OPENAI)
    if not endpoints:
        variable = " or ".join(each.url_variable for each in agent.live.endpoints) or "its own setting"
        raise InputError(f"--base-url is for OpenAI's API, which {agent.name} does not use; set {variable}")
    return replace(agent, live=replace(agent.live, base_url=base_url))


def _chosen_models(settings: AgentSettings, agents: Mapping[str, Agent]) -> Iterator[tuple[str, str | None]]:
    chosen = {}
    for text in settings.model or ():
        name, _, model = text.partition("=")
        if "=" not in text and len(agents) == 1:
            name, model = next(iter(agents)), text
        if name not in agents or not model or model == SCRIPTED:
            raise InputError(f"--model {text!r} is not AGENT=MODEL, for one of {', '.join(agents)}")
        chosen[name] = model
    for name, agent in agents.items():
        mode = agent.mode(bool(settings.live))
        if name in chosen and not mode.uses("model"):
            raise agent.place.error("its command has no {model}, so --model would change nothing")
        if (model_name := chosen.get(name, mode.model)) is None and mode.uses("model"):
            if settings.live:
                flag = "--model MODEL" if len(agents) == 1 else f"--model {name}=MODEL"
                raise InputError(f"--live: {name} needs a model; pass {flag}")
            raise agent.place.error("it uses {model} and names none; with --live, pass --model")
        yield name, SCRIPTED if agent.is_scripted(bool(settings.live)) else model_name


def is_metered(agent: Agent) -> bool:
    """Return whether the gateway or an adapter can tell what the agent spends under --live."""
    return bool(agent.live.endpoints or agent.adapter)


def _check_live(
    agent: Agent, model: str | None, settings: AgentSettings, prices: Mapping[str, Prices]
) -> None:
    """Raise InputError for a cap that could not be enforced, before anything is spent."""
    mode = agent.live
    if not (is_metered(agent) or agent.is_scripted(True)) and (settings.max_cost_usd or settings.max_tokens):
        raise agent.place.error(
            "it has no endpoint and no adapter, so its usage is unknown and no cap can hold; drop the cap"
        )
    if settings.max_cost_usd and not mode.reports_cost and model not in prices:
        raise InputError(
            f"--max-cost-usd: {agent.name} does not report its cost; add [prices.{model!r}] to the "
            "config/agents.toml of --data, or use --max-tokens"
        )


def _open_sandbox(settings: AgentSettings, catalog: Catalog) -> Sandbox:
    for path in settings.readable or ():
        if not Path(path).exists():
            raise InputError(f"--readable {path} does not exist")
    if settings.no_sandbox:
        return Sandbox(None)
    oracles = [Path(oakbench.__file__).parent, *(root / "scenarios" for root in catalog.folders.roots)]
    return open_sandbox(oracles).reading([*python_files(), *map(Path, settings.readable or ())])


def find_agent(agent: Agent, catalog: Catalog, sandbox: Sandbox | None) -> AgentBuild:
    """Find an agent's program and tools. Its version is read only if there is a sandbox to run it in."""
    try:
        build = AgentBuild(agent, adapter_class(agent.adapter) if agent.adapter else None)
    except InputError as error:
        remedy = "; put its folder on PYTHONPATH" if isinstance(error.__cause__, ModuleNotFoundError) else ""
        raise agent.place.at("adapter").error(f"{error}{remedy}") from error
    try:
        program = program_of(agent, catalog)
    except InputError as error:
        return replace(build, skip_reason=f"not_installed: {error}")
    tools = {name: found for name in agent.tools if (found := find_program(name))}
    if absent := [name for name in agent.tools if name not in tools]:
        return replace(build, skip_reason=f"not_installed: {agent.name} needs {absent[0]} on PATH")
    for package in (catalog.packages[name] for name in agent.tool_packages):
        # The user's own build of an agent may use the user's own copy of a tool.
        if not (found := package.find(or_on_path=bool(agent.bin))):
            remedy = package.suggested_command(f"oakbench agent install {agent.name}")
            return replace(build, skip_reason=f"not_installed: {agent.name} needs {package.name} ({remedy})")
        tools[package.program] = found
    build = replace(build, program=program, tools=tools)
    return _with_version(build, sandbox.reading(build.files)) if sandbox and agent.version_command else build


def _with_version(build: AgentBuild, sandbox: Sandbox) -> AgentBuild:
    with tempfile.TemporaryDirectory(prefix="oakbench-") as folder:
        home, env = Path(folder).resolve(), base_env(folder)
        for name, tool in build.tools.items():
            (home / name).symlink_to(tool)
        values = {"bin": str(build.program), "work": folder, "home": folder, "python": sys.executable}
        argv = [*sandbox.around(home), *placeholders.expand(build.agent.version_command or (), values)]
        env["PATH"] = f"{home}:{env['PATH']}"
        result = run_timed(argv, cwd=home, env=env, timeout_s=60, background_wait_s=0, peak_memory=False)
    if result.returncode == 0 and (found := _VERSION.search(result.stdout.decode(errors="replace"))):
        return replace(build, version=found[0])
    output = " ".join((result.stderr or result.stdout).decode(errors="replace").split())[-300:]
    reason = f"not_usable: asked for its version, {build.agent.name} exited {result.returncode}: {output}"
    return replace(build, program=None, skip_reason=reason)


def _agent_provenance(build: AgentBuild, live: bool) -> dict[str, Any]:
    """Return the manifest's entry for an agent.

    It holds the names of the user's variables, not the values.
    """
    mode = build.agent.mode(live)
    return {
        "path": build.program and str(build.program),
        "version": build.version,
        "sha256": build.program and sha256_of(build.program),
        "skip_reason": build.skip_reason,
        "command": list(mode.command),
        "env": dict(mode.env),
        "home_files": dict(mode.home_files),
        "passed_on": list(user_variables(mode)) if live else [],
        "endpoints": [endpoint.name for endpoint in mode.endpoints],
        "disclosures": list(build.agent.disclosures),
    }
