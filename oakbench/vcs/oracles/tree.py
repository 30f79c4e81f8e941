"""Trees of file hashes, and the state that a correct subject's repository is expected to have."""

import marshal
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from oakbench.fixtures.edits import Change

_MOST_NAMES_SHOWN = 3
_WITHOUT_REFERENCES = 2  # this version of marshal gives equal values equal bytes


class Entry(NamedTuple):
    type: str
    digest: bytes


Tree = Mapping[str, Entry]


def split(path: str) -> tuple[str, str]:
    """Split a path into its folder, which ends in / unless it is the top, and its name."""
    folder, slash, name = path.rpartition("/")
    return folder + slash, name


def pack(entries: Mapping[str, Entry]) -> bytes:
    """Serialise the files of one folder, given by name."""
    rows = [(name, entry.type, entry.digest) for name, entry in sorted(entries.items())]
    return marshal.dumps(rows, _WITHOUT_REFERENCES) if rows else b""


@lru_cache(maxsize=8)
def unpack(packed: bytes) -> Tree:
    return {name: Entry(*entry) for name, *entry in marshal.loads(packed)} if packed else {}


class PackedTree(Mapping[str, Entry]):
    """A tree in about 80 bytes a file. Trees share equal folders, and are compared folder by folder."""

    def __init__(self, folders: Mapping[str, bytes]) -> None:
        self.folders = {prefix: packed for prefix, packed in folders.items() if packed}

    def __getitem__(self, path: str) -> Entry:
        prefix, name = split(path)
        return unpack(self.folders.get(prefix, b""))[name]

    def __iter__(self) -> Iterator[str]:
        return (prefix + name for prefix, packed in self.folders.items() for name in unpack(packed))

    def __len__(self) -> int:
        return sum(len(unpack(packed)) for packed in self.folders.values())

    def __bool__(self) -> bool:
        return bool(self.folders)

    def __eq__(self, other: object) -> bool:
        return self.folders == other.folders if isinstance(other, PackedTree) else super().__eq__(other)


def folders_of(tree: Tree) -> Mapping[str, bytes]:
    return tree.folders if isinstance(tree, PackedTree) else with_files(PackedTree({}), tree).folders


def with_files(tree: Tree, files: Tree) -> PackedTree:
    folders, added = dict(folders_of(tree)), dict[str, dict[str, Entry]]()
    for path, entry in files.items():
        prefix, name = split(path)
        added.setdefault(prefix, {})[name] = entry
    return PackedTree(folders | {p: pack({**unpack(folders.get(p, b"")), **new}) for p, new in added.items()})


def changes(before: Tree, after: Tree) -> dict[str, str]:
    """Map each path that differs to "modified", "added" or "deleted"."""
    then, now, found = folders_of(before), folders_of(after), dict[str, str]()
    for prefix in sorted(p for p in then.keys() | now.keys() if then.get(p) != now.get(p)):
        old, new = unpack(then.get(prefix, b"")), unpack(now.get(prefix, b""))
        found |= {prefix + name: "deleted" for name in old if name not in new}
        for name, entry in new.items():
            if entry != old.get(name):
                found[prefix + name] = "modified" if name in old else "added"
    return found


def difference(expected: Tree, actual: Tree) -> str | None:
    """Describe how `actual` differs from `expected`, or return None if they are equal."""
    found = changes(expected, actual)
    parts = [
        f"{word} {list_some(names)}"
        for change, word in (
            ("deleted", "lacks"),
            ("modified", "has the wrong content or mode in"),
            ("added", "has extra"),
        )
        if (names := [name for name in found if found[name] == change])
    ]
    return "; ".join(parts) or None


def list_some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES_SHOWN} more" if len(names) > _MOST_NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:_MOST_NAMES_SHOWN]) + more


def within(path: str, place: str) -> bool:
    """Return whether `path` is `place` or lies below it."""
    return f"{path}/".startswith(f"{place}/")


class _AllAdded(Mapping[str, str]):
    """The changes of a first snapshot, without a second list of its files."""

    def __init__(self, files: Tree) -> None:
        self._files = files

    def __getitem__(self, path: str) -> str:
        if path not in self._files:
            raise KeyError(path)
        return "added"

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


class Snapshot(NamedTuple):
    message: str | None
    """None if the harness did not give it one."""
    id: str | None
    """None while a conflict is open."""
    changes: Mapping[str, str] = {}
    lines: Mapping[str, Counter[bytes] | None] = {}
    files: Tree | None = None
    """The files that restoring it must give. None if they are unknown, or it may have been pruned."""
    row: str | None = None
    """The recorded step that made it."""
    by_command: bool = False
    """A scenario's own command made it, so neither its changes nor its place in a log are known."""


class Position(NamedTuple):
    """A snapshot's files, and the history that ends in it."""

    stored: Tree
    history: tuple[Snapshot, ...]

    @property
    def id(self) -> str | None:
        return self.history[-1].id if self.history else None


@dataclass(frozen=True, slots=True)
class ExpectedRepository:
    files: Tree
    head: Position = field(default_factory=lambda: Position({}, ()))
    lines: Mapping[str, Counter[bytes] | None] = field(default_factory=dict)
    """The changed lines since the head; None or absent where they are not known."""
    branches: Mapping[str, Position] = field(default_factory=dict)
    branch: str | None = None
    base: Tree = field(default_factory=dict)
    """The server's files at this checkout's last clone, push or pull."""
    ignored: Tree = field(default_factory=dict)
    """The working files that ignore rules match. They are not among `files`."""
    made: tuple[Snapshot, ...] = ()
    """The known snapshots of every branch."""
    abandoned: frozenset[str | None] = frozenset()
    """The ids among `made` that a scenario's own command left on no branch. A later one may prune them."""

    @property
    def changes(self) -> dict[str, str]:
        return changes(self.head.stored, self.files)

    @property
    def head_id(self) -> str | None:
        return self.head.id

    @property
    def restorable(self) -> list[Snapshot]:
        """The snapshots that the store must be able to restore."""
        return [snapshot for snapshot in self.made if snapshot.id and snapshot.files is not None]

    def edited(self, files: Tree, edits: Iterable[Change]) -> "ExpectedRepository":
        lines = dict(self.lines)
        for path, delta in edits:
            untouched = self.files.get(path) == self.head.stored.get(path)
            earlier = lines.get(path, Counter() if untouched else None)
            if earlier is None or delta is None:
                lines[path] = None
            else:
                lines[path] = total = earlier.copy()
                total.update(delta)
        return replace(self, files=files, lines=lines)

    def changed_by_command(self, files: Tree) -> "ExpectedRepository":
        return replace(self, files=files, lines={**self.lines, **dict.fromkeys(changes(self.files, files))})

    def snapshotted(
        self, message: str | None, snapshot_id: str, row: str | None, moves_branch: bool
    ) -> "ExpectedRepository":
        changed = self.changes if self.head.stored else _AllAdded(self.files)
        snapshot = Snapshot(message, snapshot_id, changed, self.lines, self.files, row)
        head = Position(self.files, (*self.head.history, snapshot))
        moved = {self.branch: head} if self.branch and moves_branch else {}
        return replace(
            self, head=head, lines={}, branches={**self.branches, **moved}, made=(*self.made, snapshot)
        )

    def with_empty_snapshot(self, snapshot_id: str) -> "ExpectedRepository":
        """Return the state after a snapshot that changes no file, with which some systems begin a branch."""
        snapshot = Snapshot(None, snapshot_id, files=self.head.stored)
        head = Position(self.head.stored, (*self.head.history, snapshot))
        return replace(self, head=head, made=(*self.made, snapshot))

    def restarted(self, files: Tree, snapshot_id: str | None, base: Tree) -> "ExpectedRepository":
        """Return the state after a clone, push or pull, which may have rebased or squashed the history."""
        snapshot = Snapshot(None, snapshot_id, files=files)
        made = (snapshot,) if snapshot_id else ()
        return ExpectedRepository(
            files, Position(files, (snapshot,)), base=base, ignored=self.ignored, made=made
        )

    def branched(self, name: str) -> "ExpectedRepository":
        return replace(self, branches={**self.branches, name: self.head}, branch=name)

    def checked_out(self, head: Position, branch: str | None, found: Tree) -> "ExpectedRepository":
        """Return the state after a switch or restore. `found` decides which untracked files stay."""
        untracked = (path for path, change in self.changes.items() if change == "added")
        kept = {path: self.files[path] for path in untracked if path in found and path not in head.stored}
        return replace(self, files=with_files(head.stored, kept), head=head, lines={}, branch=branch)
