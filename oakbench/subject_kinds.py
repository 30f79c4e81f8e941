"""Loads config/subject_kinds/*.json, which say how to run and read each version control system."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oakbench.command_semantics import OPERATION_PLACEHOLDERS, Semantics, load_semantics
from oakbench.documents import placeholders
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import Document, Place
from oakbench.documents.paths import StrPath
from oakbench.documents.placeholders import MACHINE_PATHS, Command
from oakbench.errors import unknown
from oakbench.fixtures.recipe import IgnoreFile
from oakbench.tokens import StandIn

__all__ = ["parity_report"]

DATE_GROUP = re.compile(r"date(?:_(\w+))?")
"""The name of a log pattern's group for a date, with the variable that fixes that date when it is set."""

# The named groups that each list of `output` patterns may use. The schema says what each one means.
_EXACTLY_ONE_GROUP = {
    "status": ("modified", "added", "deleted", "renamed", "copied"),
    "changes": ("id", "message", "path"),
    "ids": ("id",),
    "ignored": ("path",),
    "refs": ("name",),
    "files": ("path",),
}
_ONE_OR_MORE_GROUPS = {
    "diff": (
        *("path", "source", "is_added", "is_deleted", "is_modified", "regular", "executable"),
        *("added", "removed", "context", "number", "added_count", "removed_count"),
    ),
    "log": ("id", "message", "path", "parents", "file_count", "note", "date"),
    "blame": ("id", "text"),
    "summary": ("branch", "id", "message", "clean", "dirty", "file_count", *_EXACTLY_ONE_GROUP["status"]),
}
_OUTPUT_KEYS = (*_EXACTLY_ONE_GROUP, *_ONE_OR_MORE_GROUPS, "log_other", "status_other", "hints")
_QUERY_PLACEHOLDERS = (*MACHINE_PATHS, "branch", "id", "base", "url", "dest", "source")


@dataclass(frozen=True, slots=True)
class VersionRange:
    """The versions from `since` up to, but not including, `before`."""

    since: str | None
    before: str | None

    def includes(self, version: str | None) -> bool:
        """A `version` of None means the newest release."""
        if version is None:
            return self.before is None
        number = _version_key(version)
        return (not self.since or _version_key(self.since) <= number) and (
            not self.before or number < _version_key(self.before)
        )


def _version_key(version: str) -> tuple[int, ...]:
    leading = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return tuple(int(part) for part in re.sub(r"(\.0+)+$", "", leading[0]).split(".")) if leading else ()


@dataclass(frozen=True, slots=True)
class Probe:
    """A command that must succeed and print a match of `pattern`. If not, `otherwise` is the skip reason."""

    command: Command
    pattern: re.Pattern[str]
    otherwise: str


@dataclass(frozen=True, slots=True)
class ServerSpec:
    transport: str
    versions: VersionRange
    requires: tuple[Probe, ...]
    setup: tuple[Command, ...]
    command: Command
    url: str


@dataclass(frozen=True, slots=True)
class BuildTree:
    """How to recognise an uninstalled build's folder, and the variables that make it use its own helpers."""

    markers: tuple[str, ...]
    env: Mapping[str, str]
    """In these values, the placeholder {build} is the folder."""


@dataclass(frozen=True, slots=True)
class BuildRecipe:
    """How to build the system from its source."""

    marker: str
    marker_pattern: re.Pattern[str]
    commands: tuple[Command, ...]
    program: str
    """The program's path within {dest}, where the commands install it."""
    release_tag: str | None

    def is_source(self, folder: Path) -> bool:
        marker = folder / self.marker
        return marker.is_file() and bool(self.marker_pattern.search(marker.read_text(errors="replace")))


@dataclass(frozen=True, slots=True)
class Recovery:
    """The commands that a writer runs after losing a race, if the failed command's output matches `when`."""

    when: re.Pattern[str]
    commands: tuple[Command, ...]


@dataclass(frozen=True, slots=True)
class CommandSpec:
    """The commands of an operation, for some tracks and versions."""

    commands: tuple[Command, ...]
    track: str | None
    versions: VersionRange
    compatibility_note: str | None
    expected_returncodes: tuple[int, ...]
    requires: tuple[Probe, ...]
    daemons: tuple[str, ...]

    @classmethod
    def of(cls, command: Command) -> "CommandSpec":
        """Return the specification of a scenario's own command."""
        return cls((command,), None, VersionRange(None, None), None, (0,), (), ())


@dataclass(frozen=True, slots=True)
class Importer:
    """How a system turns a git repository into one of its own."""

    commands: tuple[Command, ...]
    versions: VersionRange
    stores: Mapping[str, tuple[Command, ...]]
    """The further commands that give the store each form other than packed."""
    keeps_branches: bool
    settings_files: tuple[str, ...]
    cannot: Mapping[str, str]
    """The operations that do not work on what it imports, each with the reason."""


@dataclass(frozen=True, slots=True)
class SubjectKind:
    name: str
    version: int
    description: str
    version_command: Command
    version_pattern: re.Pattern[str]
    metadata: tuple[str, ...]
    markers: tuple[str, ...]
    ignore_files: tuple[str, ...]
    ignore_rules: IgnoreFile | None
    left_out_of_copies: tuple[str, ...]
    env: Mapping[str, str]
    query_env: Mapping[str, str]
    build: BuildRecipe | None
    build_trees: tuple[BuildTree, ...]
    helper_probe: Command | None
    home_files: Mapping[str, str]
    disclosures: tuple[str, ...]
    exit_codes: Mapping[int, str]
    daemons: tuple[str, ...]
    branches_follow_snapshots: bool
    workspaces_share_store: bool
    log_lists_other_branches: bool
    init_adds_snapshot: bool
    branch_adds_snapshot: bool
    file_cache: tuple[str, ...]
    trusts_mtime: bool
    importer: Importer | None
    policy: Mapping[str, str]
    tools: tuple[str, ...]
    servers: Mapping[str, ServerSpec]
    recoveries: tuple[Recovery, ...]
    stand_ins: tuple[StandIn, ...]
    cannot_store: Mapping[re.Pattern[str], str]
    queries: Mapping[str, tuple[Command, ...]]
    output: Mapping[str, tuple[re.Pattern[str], ...]]
    operations: Mapping[str, tuple[CommandSpec, ...]]
    place: Place

    def command_spec(self, operation: str, track: str, version: str | None) -> CommandSpec | None:
        """Return the commands to run, or None if the kind has none for this operation, track and version."""
        specs = self.operations.get(operation, ())
        return next((s for s in specs if s.track in (None, track) and s.versions.includes(version)), None)

    def server(self, name: str, version: str | None) -> ServerSpec | None:
        found = self.servers.get(name)
        return found if found and found.versions.includes(version) else None

    def build_folder_env(self, program: Path) -> dict[str, str]:
        """Return the variables that `program` needs if it is still in its build folder."""
        folder = program.resolve().parent
        for tree in self.build_trees:
            if all((folder / marker).exists() for marker in tree.markers):
                return {
                    name: placeholders.fill(text, {"build": str(folder)}) for name, text in tree.env.items()
                }
        return {}

    def for_program(self, program: Path) -> "SubjectKind":
        added = {name: placeholders.literal(text) for name, text in self.build_folder_env(program).items()}
        return replace(self, env={**self.env, **added})

    def has_repository_at(self, folder: Path) -> bool:
        return any(os.path.lexists(folder / marker) for marker in self.markers)

    def version_in(self, output: bytes) -> str | None:
        found = self.version_pattern.search(output.decode(errors="replace"))
        return found[1] if found else None


def load_kinds(folders: DataFolders, contract: Semantics) -> dict[str, SubjectKind]:
    documents: dict[str, Document] = {}
    for name, document in folders.load_folder("config/subject_kinds", "subject_kind"):
        if "version_probe" in document.data:
            documents[name] = document
        elif name in documents:
            documents[name] = Document(_added_to(documents[name].data, document.data), document.place)
        else:
            raise document.place.error(
                f"missing key 'version_probe'. Without it, a file adds to a bundled kind: "
                f"{unknown('kind', name, documents)}"
            )
    return {name: _kind(name, document, contract) for name, document in documents.items()}


def _added_to(bundled: Mapping[str, Any], addition: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a user's entries into a bundled kind's. The user's output patterns are tried first."""
    merged = {**bundled, **addition}
    for key in bundled.keys() & addition.keys():
        if key == "output":
            merged[key] = bundled[key] | {
                n: [*own, *bundled[key].get(n, ())] for n, own in addition[key].items()
            }
        elif isinstance(bundled[key], dict):
            merged[key] = bundled[key] | addition[key]
        elif key in ("disclosures", "tools", "daemons"):
            merged[key] = [*addition[key], *bundled[key]]
    return merged


def environment(
    entry: Mapping[str, Any], place: Place, key: str = "env", allowed: Collection[str] = MACHINE_PATHS
) -> dict[str, str]:
    variables = entry.get(key, {})
    return {name: placeholders.check(text, allowed, place.at(key, name)) for name, text in variables.items()}


def home_files(entry: Mapping[str, Any], place: Place) -> dict[str, str]:
    files = entry.get("home_files", {})
    return {placeholders.relative_path(path, place.at("home_files"), "HOME"): files[path] for path in files}


def daemons(entry: Mapping[str, Any], place: Place) -> tuple[str, ...]:
    listed = enumerate(entry.get("daemons", ()))
    return tuple(placeholders.pattern(text, place.at("daemons", i), groups=()).pattern for i, text in listed)


def probes(entry: Mapping[str, Any], key: str, place: Place) -> tuple[Probe, ...]:
    return tuple(
        Probe(
            placeholders.command(probe["command"], MACHINE_PATHS, place.at(key, index, "command")),
            placeholders.pattern(probe.get("pattern", ""), place.at(key, index, "pattern"), groups=()),
            probe["otherwise"],
        )
        for index, probe in enumerate(entry.get(key, ()))
    )


def _by_pattern(entry: Mapping[str, Any], key: str, place: Place) -> dict[re.Pattern[str], str]:
    table = entry.get(key, {})
    return {placeholders.pattern(text, place.at(key, text), groups=()): table[text] for text in table}


def _server(entry: Mapping[str, Any], place: Place) -> ServerSpec:
    allowed = (*MACHINE_PATHS, "port")
    return ServerSpec(
        transport=entry["transport"],
        versions=_version_range(entry),
        requires=probes(entry, "requires", place),
        setup=placeholders.commands(entry.get("setup", ()), MACHINE_PATHS, place.at("setup")),
        command=placeholders.command(entry["command"], allowed, place.at("command")),
        url=placeholders.check(entry["url"], ("port",), place.at("url")),
    )


def _importer(entry: Mapping[str, Any], place: Place, contract: Semantics) -> Importer:
    allowed = (*MACHINE_PATHS, "source", "branch")
    for operation in entry.get("cannot", ()):
        if operation not in contract.operations:
            raise place.at("cannot").error(unknown("operation", operation, contract.operations), operation)
    return Importer(
        commands=placeholders.commands(entry["commands"], allowed, place.at("commands")),
        versions=_version_range(entry),
        stores={
            name: placeholders.commands(lists, allowed, place.at("stores", name))
            for name, lists in entry.get("stores", {}).items()
        },
        keeps_branches=entry.get("keeps_branches", True),
        settings_files=tuple(entry.get("settings_files", ())),
        cannot=entry.get("cannot", {}),
    )


def _recovery(entry: Mapping[str, Any], place: Place) -> Recovery:
    when = placeholders.pattern(entry["when"], place.at("when"), groups=())
    allowed = (*MACHINE_PATHS, *when.groupindex)
    return Recovery(when, placeholders.commands(entry.get("commands", ()), allowed, place.at("commands")))


def _build_recipe(entry: Mapping[str, Any], place: Place) -> BuildRecipe:
    tag = entry.get("release_tag")
    return BuildRecipe(
        marker=placeholders.relative_path(entry["marker"], place.at("marker"), "the source"),
        marker_pattern=placeholders.pattern(
            entry.get("marker_pattern", ""), place.at("marker_pattern"), groups=()
        ),
        commands=placeholders.commands(entry["commands"], ("dest", "python"), place.at("commands")),
        program=placeholders.relative_path(entry["program"], place.at("program"), "{dest}"),
        release_tag=tag and placeholders.check(tag, ("version",), place.at("release_tag")),
    )


def _build_tree(entry: Mapping[str, Any], place: Place) -> BuildTree:
    markers = _paths(entry["markers"], place.at("markers"), "the build folder")
    return BuildTree(markers, environment(entry, place, allowed=("build",)))


def _paths(texts: Collection[str], place: Place, within: str) -> tuple[str, ...]:
    return tuple(placeholders.relative_path(text, place, within) for text in texts)


def _ignore_rules(entry: Mapping[str, Any], place: Place) -> IgnoreFile:
    path = placeholders.relative_path(entry["path"], place.at("path"), "the work directory")
    return IgnoreFile(path, entry.get("header", ""), entry.get("nested", False))


def _output_pattern(key: str, text: str, variables: Collection[str], place: Place) -> re.Pattern[str]:
    pattern = placeholders.pattern(text, place, _EXACTLY_ONE_GROUP.get(key, ()))
    if allowed := _ONE_OR_MORE_GROUPS.get(key):
        others = set(pattern.groupindex) - set(allowed)
        if key == "log":
            others = {name for name in others if name not in variables and not DATE_GROUP.fullmatch(name)}
        if others or not pattern.groupindex:
            raise place.error(f"the regular expression needs named groups out of: {', '.join(allowed)}")
    return pattern


def _kind(name: str, document: Document, contract: Semantics) -> SubjectKind:
    data, place = document.data, document.place
    for entry in data["metadata"]:
        if (
            placeholders.relative_path(entry, place.at("metadata"), "the work directory") != entry
            or "/" in entry
        ):
            raise place.at("metadata").error(f"{entry!r} must be one name at the top of the checkout")
    probe, at_probe = data["version_probe"], place.at("version_probe")
    return SubjectKind(
        name=name,
        version=data["version"],
        description=data["description"],
        version_command=placeholders.command(probe["command"], MACHINE_PATHS, at_probe.at("command")),
        version_pattern=placeholders.pattern(probe["pattern"], at_probe.at("pattern")),
        metadata=tuple(data["metadata"]),
        markers=_paths(data.get("markers", data["metadata"]), place.at("markers"), "the work directory"),
        ignore_files=tuple(data.get("ignore_files", ())),
        ignore_rules=(rules := data.get("ignore_rules")) and _ignore_rules(rules, place.at("ignore_rules")),
        left_out_of_copies=_paths(
            data.get("left_out_of_copies", ()), place.at("left_out_of_copies"), "the work directory"
        ),
        env=environment(data, place),
        query_env=environment(data, place, "query_env"),
        build=_build_recipe(data["build"], place.at("build")) if "build" in data else None,
        build_trees=tuple(
            _build_tree(entry, place.at("build_trees", index))
            for index, entry in enumerate(data.get("build_trees", ()))
        ),
        helper_probe=(words := data.get("helper_probe"))
        and placeholders.command(words, MACHINE_PATHS, place.at("helper_probe")),
        home_files=home_files(data, place),
        disclosures=tuple(data.get("disclosures", ())),
        exit_codes={int(code): meaning for code, meaning in data.get("exit_codes", {}).items()},
        daemons=daemons(data, place),
        branches_follow_snapshots=data.get("branches_follow_snapshots", True),
        workspaces_share_store=data.get("workspaces_share_store", True),
        log_lists_other_branches=data.get("log_lists_other_branches", False),
        init_adds_snapshot=data.get("init_adds_snapshot", False),
        branch_adds_snapshot=data.get("branch_adds_snapshot", False),
        file_cache=_paths(data.get("file_cache", ()), place.at("file_cache"), "the work directory"),
        trusts_mtime=data.get("trusts_mtime", False),
        importer=_importer(data["import"], place.at("import"), contract) if "import" in data else None,
        policy=data.get("policy", {}),
        tools=tuple(data.get("tools", ())),
        servers={key: _server(e, place.at("servers", key)) for key, e in data.get("servers", {}).items()},
        recoveries=tuple(
            _recovery(entry, place.at("recoveries", index))
            for index, entry in enumerate(data.get("recoveries", ()))
        ),
        stand_ins=tuple(_by_pattern(data, "stand_ins", place).items()),
        cannot_store=_by_pattern(data, "cannot_store", place),
        queries={
            query: placeholders.commands(lists, _QUERY_PLACEHOLDERS, place.at("queries", query))
            for query, lists in data["queries"].items()
        },
        output={
            key: tuple(
                _output_pattern(key, text, data.get("env", ()), place.at("output", key, index))
                for index, text in enumerate(data["output"].get(key, ()))
            )
            for key in _OUTPUT_KEYS
        },
        operations={
            operation: tuple(
                _command_specs(operation, entries or (), place.at("operations", operation), contract)
            )
            for operation, entries in data["operations"].items()
        },
        place=place,
    )


def _version_range(entry: Mapping[str, Any]) -> VersionRange:
    return VersionRange(entry.get("since"), entry.get("before"))


def _command_specs(operation: str, entries: Any, place: Place, contract: Semantics) -> Iterator[CommandSpec]:
    if operation not in contract.operations:
        raise place.error(unknown("operation", operation, contract.operations))
    for index, entry in enumerate(entries):
        track = entry.get("track")
        if track is not None and track not in contract.tracks:
            raise place.at(index, "track").error(unknown("track", track, contract.tracks))
        yield CommandSpec(
            commands=placeholders.commands(
                entry["commands"], OPERATION_PLACEHOLDERS, place.at(index, "commands")
            ),
            track=track,
            versions=_version_range(entry),
            compatibility_note=entry.get("compatibility_note"),
            expected_returncodes=tuple(entry.get("expected_returncodes", (0,))),
            requires=probes(entry, "requires", place.at(index)),
            daemons=daemons(entry, place.at(index)),
        )


def parity_report(data_dir: StrPath | None = None) -> list[str]:
    """Describe each place where a kind's commands for its newest release differ from the contract's."""
    folders = DataFolders.open(data_dir)
    contract = load_semantics(folders)
    return list(contract_differences(contract, load_kinds(folders, contract)))


def contract_differences(contract: Semantics, kinds: Mapping[str, SubjectKind]) -> Iterator[str]:
    for operation in contract.operations.values():
        for name, by_track in operation.reference.items():
            if name not in kinds:
                yield operation.place.at("reference").describe(unknown("subject kind", name, kinds), name)
                continue
            for track, reference in by_track.items():
                spec = kinds[name].command_spec(operation.name, track, None)
                if spec is None or spec.commands != reference:
                    actual = _as_text(spec.commands) if spec else "nothing"
                    problem = (
                        f"on {track} it runs {actual}, but the command contract says {_as_text(reference)}"
                    )
                    yield kinds[name].place.at("operations", operation.name).describe(problem)


def _as_text(commands: tuple[Command, ...]) -> str:
    return "`" + "; ".join(" ".join(words) for words in commands) + "`"
