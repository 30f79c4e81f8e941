"""Loads config/agents.toml: the coding agents, the model APIs that they use, and the models' prices."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oakbench.documents import placeholders
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.formats import MAX_BYTES, read_text
from oakbench.documents.loading import Place
from oakbench.documents.paths import absolute
from oakbench.documents.placeholders import MACHINE_PATHS, Command
from oakbench.errors import unknown
from oakbench.subjects import absolute_program

Prices = Mapping[str, float]
"""US dollars for a million tokens, by row field."""

OPENAI = "openai"
"""The endpoint that the solver `chat` asks, and whose address --base-url replaces."""
_FILE = "config/agents.toml"
_REFERENCE = "reference"
_PLACEHOLDERS = (*MACHINE_PATHS, "prompt", "prompt_file", "model", "model_id", _REFERENCE)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A model API that the gateway forwards to."""

    name: str
    url: str
    url_variable: str
    """The variable for its address. The user's value replaces `url`, and the agent gets the gateway's."""
    keys: tuple[str, ...]
    key_header: str | None
    paths: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Mode:
    """How an agent is started, either scripted or live. It includes the entry's settings for both modes."""

    command: Command
    env: Mapping[str, str]
    home_files: Mapping[str, str]
    model: str | None
    budget_arguments: Command
    reports_cost: bool
    keys: tuple[str, ...]
    variables: tuple[str, ...]
    defaults: Mapping[str, str]
    endpoints: tuple[Endpoint, ...]
    """The endpoints whose key or address variable the entry names."""
    base_url: str | None = None

    @property
    def keys_without_endpoint(self) -> list[str]:
        """The keys that the gateway cannot add, because it does not know where they belong."""
        return [key for key in self.keys if not any(key in each.keys for each in self.endpoints)]

    def uses(self, placeholder: str) -> bool:
        texts = (*self.command, *self.env.values(), *self.home_files.values())
        return any(placeholder in placeholders.names_in(text) for text in texts)


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    description: str
    bin: str | None
    package: str | None
    adapter: str | None
    version_command: Command | None
    stdin: bool
    tools: tuple[str, ...]
    tool_packages: tuple[str, ...]
    readable: tuple[Path, ...]
    shell_variable: str | None
    disclosures: tuple[str, ...]
    offline: Mode
    live: Mode
    supports_scripted_model: bool
    """Whether it can run against the scripted server."""
    place: Place

    def mode(self, live: bool) -> Mode:
        return self.live if live else self.offline

    def is_scripted(self, live: bool) -> bool:
        """Return whether it is given the reference solution, so that success says nothing of its ability."""
        return (self.supports_scripted_model and not live) or self.mode(live).uses(_REFERENCE)


def load_agents(folders: DataFolders, packages: Collection[str]) -> dict[str, Agent]:
    entries = folders.entries(_FILE, "agents", "agents")
    endpoints = [_endpoint(name, e) for name, (e, _) in folders.entries(_FILE, "agents", "endpoints").items()]
    return {name: _agent(name, entry, place, packages, endpoints) for name, (entry, place) in entries.items()}


def load_endpoint(folders: DataFolders, name: str) -> Endpoint:
    return _endpoint(name, folders.entries(_FILE, "agents", "endpoints")[name][0])


def load_prices(folders: DataFolders) -> dict[str, Prices]:
    return {model: entry for model, (entry, _) in folders.entries(_FILE, "agents", "prices").items()}


def _endpoint(name: str, entry: Mapping[str, Any]) -> Endpoint:
    return Endpoint(
        name=name,
        url=entry["url"],
        url_variable=entry["url_variable"],
        keys=tuple(entry.get("keys", ())),
        key_header=entry["key_header"].lower() if "key_header" in entry else None,
        paths=tuple(entry.get("paths", ())),
    )


def _agent(
    name: str, entry: Mapping[str, Any], place: Place, packages: Collection[str], known: Sequence[Endpoint]
) -> Agent:
    if "package" in entry and entry["package"] not in packages:
        raise place.at("package").error(unknown("package", entry["package"], packages))
    for package in entry.get("tool_packages", ()):
        if package not in packages:
            raise place.at("tool_packages").error(unknown("package", package, packages))
    live = entry.get("live", {})
    named = {*live.get("keys", ()), *live.get("variables", ())}
    endpoints = tuple({e.url_variable: e for e in known if named & {*e.keys, e.url_variable}}.values())
    folder, version_command = place.path.parent, entry.get("version_command")
    agent = Agent(
        name=name,
        description=entry.get("description", ""),
        bin=absolute_program(entry["bin"], folder) if "bin" in entry else None,
        package=entry.get("package"),
        adapter=entry.get("adapter"),
        version_command=version_command
        and placeholders.command(version_command, MACHINE_PATHS, place.at("version_command")),
        stdin=entry.get("stdin", False),
        tools=tuple(entry.get("tools", ())),
        tool_packages=tuple(entry.get("tool_packages", ())),
        readable=tuple(absolute(path, folder) for path in entry.get("readable", ())),
        shell_variable=entry.get("shell_variable"),
        disclosures=tuple(entry.get("disclosures", ())),
        offline=_mode(entry, "scripted", place, ("url",), ()),
        live=_mode(entry, "live", place, tuple(live.get("defaults", ())), endpoints),
        supports_scripted_model="scripted" in entry,
        place=place,
    )
    if not (agent.bin or agent.package) and (agent.offline.uses("bin") or agent.live.uses("bin")):
        raise place.error("it uses {bin}, so it needs the key `bin` or `package`")
    return agent


def _home_text(given: str | Mapping[str, str], place: Place) -> str:
    if isinstance(given, str):
        return given
    return placeholders.literal(read_text(absolute(given["file"], place.path.parent), MAX_BYTES))


def _mode(
    entry: Mapping[str, Any],
    key: str,
    place: Place,
    extra_placeholders: tuple[str, ...],
    endpoints: tuple[Endpoint, ...],
) -> Mode:
    addresses = {endpoint.url_variable: endpoint.url for endpoint in endpoints}
    own, mode_place, allowed = (
        entry.get(key, {}),
        place.at(key),
        (*_PLACEHOLDERS, *extra_placeholders, *addresses),
    )
    layers = ((entry, place, _PLACEHOLDERS), (own, mode_place, allowed))
    for name in own.get("defaults", {}):
        if name not in own.get("variables", ()):
            raise mode_place.at("defaults").error(f"{name} is not one of `variables`; add it there", name)
    return Mode(
        command=(
            *placeholders.argv(entry["command"], _PLACEHOLDERS, place.at("command")),
            *placeholders.command(own.get("arguments", ()), allowed, mode_place.at("arguments")),
        ),
        env={
            name: placeholders.check(text, names, at.at("env", name))
            for layer, at, names in layers
            for name, text in layer.get("env", {}).items()
        },
        home_files={
            placeholders.relative_path(path, at.at("home_files"), "HOME"): placeholders.check(
                _home_text(text, at), names, at.at("home_files", path)
            )
            for layer, at, names in layers
            for path, text in layer.get("home_files", {}).items()
        },
        model=own.get("model"),
        budget_arguments=placeholders.command(
            own.get("budget_arguments", ()), ("budget_usd",), mode_place.at("budget_arguments")
        ),
        reports_cost=own.get("reports_cost", False),
        keys=tuple(own.get("keys", ())),
        variables=tuple(dict.fromkeys((*own.get("variables", ()), *addresses))),
        defaults=addresses | own.get("defaults", {}),
        endpoints=endpoints,
    )
