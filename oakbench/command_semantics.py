"""Loads the command contract, config/command_semantics.json, which defines the tracks and operations."""

from collections.abc import Mapping
from dataclasses import dataclass

from oakbench.documents import placeholders
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import Place
from oakbench.documents.paths import StrPath
from oakbench.documents.placeholders import Command
from oakbench.errors import pick, unknown

__all__ = ["Semantics", "semantics", "snapshot_steps"]

DEFAULT_TRACK = "agent-default"
INIT = "repo.init"
OPERATION_PLACEHOLDERS = (
    *placeholders.MACHINE_PATHS,
    *placeholders.RUN_VALUES,
    *("message", "branch", "limit", "path", "folder", "text", "name", "dest"),
)

_FILE = "config/command_semantics.json"
_SNAPSHOT = "snapshot.dirty"


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    description: str
    oracle: str
    reference: Mapping[str, Mapping[str, tuple[Command, ...]]]
    """The reference commands, by subject kind and then by track."""
    place: Place
    needs: tuple[str, ...] = ()
    label: str = ""


@dataclass(frozen=True, slots=True)
class Semantics:
    """The versioned contract: the tracks, the operations and their reference commands."""

    contract_version: int
    tracks: Mapping[str, str]
    operations: Mapping[str, Operation]

    def snapshot_commands(
        self, kind: str, binary: str = "{bin}", message: str = "{message}", track: str = DEFAULT_TRACK
    ) -> list[list[str]]:
        """Return the reference commands with which a subject kind takes a snapshot."""
        by_track = pick("reference kind", kind, self.operations[_SNAPSHOT].reference)
        values = {"bin": binary, "message": message}
        return [placeholders.expand(command, values) for command in pick("track", track, by_track)]


def semantics(data_dir: StrPath | None = None) -> Semantics:
    """Return the bundled contract, with the entries in `data_dir` added or taking precedence."""
    return load_semantics(DataFolders.open(data_dir))


def snapshot_steps(
    kind: str, binary: str = "{bin}", message: str = "{message}", track: str = DEFAULT_TRACK
) -> list[tuple[str, list[str]]]:
    """Return the subcommand and the argv of each reference command that takes a snapshot."""
    return [(argv[1], argv) for argv in semantics().snapshot_commands(kind, binary, message, track)]


def load_semantics(folders: DataFolders) -> Semantics:
    documents = folders.documents(_FILE, "command_semantics")
    tracks = {name: text for document in documents for name, text in document.data.get("tracks", {}).items()}
    operations = {}
    for name, (entry, place) in folders.entries(_FILE, "command_semantics", "operations").items():
        reference: dict[str, dict[str, tuple[Command, ...]]] = {}
        for kind, by_track in entry.get("reference", {}).items():
            for track, commands in by_track.items():
                here = place.at("reference", kind, track)
                if track not in tracks:
                    raise here.error(unknown("track", track, tracks))
                reference.setdefault(kind, {})[track] = placeholders.commands(
                    commands, OPERATION_PLACEHOLDERS, here
                )
        more = tuple(entry.get("needs", ())), entry.get("label", name)
        operations[name] = Operation(name, entry["description"], entry["oracle"], reference, place, *more)
    version = max(
        document.data["contract_version"] for document in documents if "contract_version" in document.data
    )
    return Semantics(version, tracks, operations)
