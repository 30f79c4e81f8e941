"""Reads and hashes the files of a work directory, without running the subject."""

import copy
import hashlib
import os
import stat
import time
from array import array
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from oakbench.documents.files import read_chunks, walk_by_folder
from oakbench.subjects.checkout import Checkout
from oakbench.vcs.oracles.tree import Entry, PackedTree, Tree, folders_of, pack, split, unpack

TOO_FRESH = 0

# A file written twice within one tick of the filesystem's clock keeps its times.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


def written_within_a_tick(time_ns: int, now_ns: int | None = None) -> bool:
    """Whether a file with this time could be written again and keep it."""
    return (now_ns or time.time_ns()) - time_ns <= (_TICK_NS if time_ns % 1_000_000_000 else _COARSE_TICK_NS)


def fingerprint(status: os.stat_result, now_ns: int) -> int:
    """Return a number that changes with the file, or TOO_FRESH if the file is too new to tell.

    It relies on the ctime, which no program can set.
    """
    ctime = status.st_ctime_ns
    return TOO_FRESH if written_within_a_tick(ctime, now_ns) else hash((status.st_ino, status.st_size, ctime))


class _ScannedFile(NamedTuple):
    entry: Entry
    written: int
    """A hash of inode and mtime."""
    fingerprint: int


class _Folder(NamedTuple):
    """The scanned files of one folder, packed in the order of their names."""

    packed: bytes = b""
    written: bytes = b""
    fingerprints: bytes = b""
    names: int = 0
    """A hash of the names, which changes when a file is renamed."""

    @classmethod
    def of(cls, files: Mapping[str, _ScannedFile]) -> "_Folder":
        names = sorted(files)
        written, fingerprints = [files[n].written for n in names], [files[n].fingerprint for n in names]
        entries = pack({name: seen.entry for name, seen in files.items()})
        return cls(entries, _numbers(written), _numbers(fingerprints), hash(tuple(names)))

    def files(self) -> dict[str, _ScannedFile]:
        entries = unpack(self.packed)
        seen = map(_ScannedFile, entries.values(), array("q", self.written), array("q", self.fingerprints))
        return dict(zip(entries, seen, strict=True))


def _numbers(values: Iterable[int]) -> bytes:
    return array("q", values).tobytes()


class Scanner:
    """Hashes a work directory, reading again only the files that may have changed."""

    def __init__(self, root: Path, metadata: Collection[str]) -> None:
        self._root = root
        self._metadata = metadata
        self._folders: dict[tuple[str, bool], _Folder] = {}
        """Keyed by the folder's path and by whether the files are ignored."""
        self.rewritten: list[str] = []
        """The files that were written or replaced between the last two scans."""
        self.changed_at = 0.0
        """The latest ctime of any file scanned."""

    @property
    def ignored(self) -> Tree:
        """The files that the last scan left out, because `set_ignored` named them."""
        return self._tree(ignored=True)

    def copy(self) -> "Scanner":
        """Return a scanner that knows what this one knows now."""
        other = copy.copy(self)
        other._folders, other.rewritten = dict(self._folders), []
        return other

    def ignores(self, path: str) -> bool:
        prefix, name = split(path)
        return name in unpack(self._folders.get((prefix, True), _Folder()).packed)

    def set_ignored(self, ignored: Mapping[str, bool]) -> Tree:
        """Mark files that were already scanned as ignored or not, and return those that are not ignored."""
        moves: dict[tuple[str, bool], list[str]] = {}
        for path, wanted in ignored.items():
            if wanted != self.ignores(path):
                prefix, name = split(path)
                moves.setdefault((prefix, wanted), []).append(name)
        for (prefix, wanted), names in moves.items():
            old, new = (self._folders.get((prefix, key), _Folder()).files() for key in (not wanted, wanted))
            new |= {name: old.pop(name) for name in names if name in old}
            self._folders[prefix, not wanted], self._folders[prefix, wanted] = (
                _Folder.of(old),
                _Folder.of(new),
            )
        return self._tree()

    def scan(self) -> Tree:
        before, self._folders, self.rewritten = self._folders, {}, []
        for prefix, listed in walk_by_folder(self._root, self._metadata):
            groups: dict[tuple[str, bool], dict[str, os.stat_result]] = {}
            ignored = unpack(before.get((prefix, True), _Folder()).packed)
            for name in sorted(listed):
                if not stat.S_ISDIR(listed[name].st_mode):
                    groups.setdefault((prefix, name in ignored), {})[name] = listed[name]
            for key, files in groups.items():
                self._folders[key] = self._folder(prefix, files, before.pop(key, _Folder()))
        return self._tree()

    def _folder(self, prefix: str, files: Mapping[str, os.stat_result], before: _Folder) -> _Folder:
        now = time.time_ns()
        fingerprints = [fingerprint(status, now) for status in files.values()]
        same = (before.names, before.fingerprints) == (hash(tuple(files)), _numbers(fingerprints))
        if same and TOO_FRESH not in fingerprints:
            return before
        seen = before.files()
        return _Folder.of(
            {n: self._scan_file(prefix + n, status, seen.get(n)) for n, status in files.items()}
        )

    def rescan(self, paths: Iterable[str]) -> Tree:
        """Return the tree, assuming that only `paths` have changed."""
        changed: dict[tuple[str, bool], list[str]] = {}
        for prefix, name in map(split, paths):
            changed.setdefault((prefix, self.ignores(prefix + name)), []).append(name)
        for (prefix, ignored), names in changed.items():
            files = self._folders.get((prefix, ignored), _Folder()).files()
            for name in names:
                files.pop(name, None)
                if os.path.lexists(path := f"{self._root}/{prefix}{name}"):
                    status = os.lstat(path)
                    if not stat.S_ISDIR(status.st_mode):
                        files[name] = self._scan_file(prefix + name, status, None)
            self._folders[prefix, ignored] = _Folder.of(files)
        return self._tree()

    def _scan_file(self, path: str, status: os.stat_result, seen: _ScannedFile | None) -> _ScannedFile:
        current = fingerprint(status, time.time_ns())
        if seen and seen.fingerprint == current != TOO_FRESH:
            return seen
        written = hash((status.st_ino, status.st_mtime_ns))
        if seen and seen.written != written:
            self.rewritten.append(path)
        self.changed_at = max(self.changed_at, status.st_ctime)
        return _ScannedFile(_read(f"{self._root}/{path}", status), written, current)

    def _tree(self, ignored: bool = False) -> Tree:
        return PackedTree({key[0]: each.packed for key, each in self._folders.items() if key[1] == ignored})


class LazyCheckoutScanner(Scanner):
    """Reads only the paths given to `rescan`, since reading a lazy checkout's files would fetch them."""

    def __init__(self, root: Path, known: Tree) -> None:
        super().__init__(root, ())
        self.changed_at = time.time()
        for prefix, packed in folders_of(known).items():
            files = {name: _ScannedFile(entry, 0, TOO_FRESH) for name, entry in unpack(packed).items()}
            self._folders[prefix, False] = _Folder.of(files)

    def scan(self) -> Tree:
        return self._tree()


def working_files(checkout: Checkout) -> Tree:
    return Scanner(checkout.work, checkout.kind.metadata).scan()


def _read(path: str, status: os.stat_result) -> Entry:
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", os.fsencode(os.readlink(path)))
    if not stat.S_ISREG(status.st_mode):
        return Entry("special", b"")
    digest = hashlib.sha256()
    for chunk in read_chunks(path, status):
        digest.update(chunk)
    return Entry("executable" if status.st_mode & stat.S_IXUSR else "file", digest.digest())
