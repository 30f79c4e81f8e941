"""Records the files that a solver starts with, and writes what it changed as a unified diff."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from oakbench.documents import untrusted
from oakbench.documents.files import read_chunks
from oakbench.documents.secrets import Secrets

_LARGEST_FILE_BYTES, _MOST_KEPT_BYTES, _LARGEST_DIFF_BYTES = 1_000_000, 200_000_000, 10_000_000


class _File(NamedTuple):
    status: os.stat_result
    content: bytes | None
    """None if it is too large to keep, or cannot be read."""


class StartingFiles:
    """The files below `root`. Folders with a name in `left_out`, such as a store, are not entered."""

    def __init__(self, root: Path, left_out: Collection[str], skipped: Collection[Path] = ()) -> None:
        self._skipped = set(map(str, skipped))
        self._root, self._left_out, room = root, {*left_out, "__pycache__"}, _MOST_KEPT_BYTES
        self._files: dict[Path, _File] = {}
        for path, status in self._walk():
            content = None
            if status.st_size <= min(room, _LARGEST_FILE_BYTES):
                room -= status.st_size
                with contextlib.suppress(OSError):
                    is_link = stat.S_ISLNK(status.st_mode)
                    content = _target(path) if is_link else b"".join(read_chunks(str(path), status))
            self._files[path] = _File(status, content)

    def write_diff(self, target: Path, work: Path, secrets: Secrets, given: Collection[Path] = ()) -> None:
        """Call it when the solver's processes are dead. Paths outside `work` are written from the root.

        What is new in `given`, such as a solution's own files, is left out.
        """
        now, room = dict(self._walk()), _LARGEST_DIFF_BYTES
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            for path in sorted(
                now.keys() | self._files.keys(), key=lambda p: (not p.is_relative_to(work), p)
            ):
                old, status = self._files.get(path), now.get(path)
                if old and status and old.content is None and _identity(old.status) == _identity(status):
                    continue
                if not old and any(map(path.is_relative_to, given)):
                    continue
                inside = path.is_relative_to(work)
                name = os.fsencode(path.relative_to(work) if inside else "/" / path.relative_to(self._root))
                text = _patch(name, old, status and _File(status, self._read(path, status)))
                if (room := room - len(text)) < 0:
                    file.write(b"The rest is left out, as the diff has passed 10 MB.\n")
                    return
                file.write(secrets.mask(text))

    def _read(self, path: Path, status: os.stat_result) -> bytes | None:
        is_link = stat.S_ISLNK(status.st_mode)
        return _target(path) if is_link else untrusted.read(self._root, path, _LARGEST_FILE_BYTES)

    def _walk(self) -> Iterator[tuple[Path, os.stat_result]]:
        folders = [self._root]
        while folders:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.name in self._left_out or entry.path in self._skipped:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(Path(entry.path))
                    elif entry.is_symlink() or entry.is_file():
                        yield Path(entry.path), entry.stat(follow_symlinks=False)


def _target(link: Path) -> bytes:
    return b"a link to " + os.readlink(os.fsencode(link)) + b"\n"


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _patch(name: bytes, old: _File | None, new: _File | None) -> bytes:
    before, after = (each.content if each else b"" for each in (old, new))
    modes = [each and each.status.st_mode & stat.S_IXUSR for each in (old, new)]
    head = b""
    if old and new and modes[0] != modes[1]:
        head = name + (b" was made executable.\n" if modes[1] else b" is no longer executable.\n")
    if old and new and before == after and before is not None:
        return head
    sides = (name if each else b"/dev/null" for each in (old, new))
    head += b"--- %s\n+++ %s\n" % tuple(sides)
    if before is None or after is None or b"\0" in before + after:
        sizes = (f"{each.status.st_size:,}" if each else "0" for each in (old, new))
        return head + "A binary or large file went from {} to {} bytes.\n".format(*sizes).encode()
    import pygit2

    patch = pygit2.Patch.create_from(before, after).data
    return head + patch[patch.find(b"\n@@ ") + 1 :] if b"\n@@ " in patch else head
