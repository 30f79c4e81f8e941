"""Copies a cached repository into a trial, and puts a trial's files back as they were at a checkpoint.

Times are kept, so a subject that remembers a file's size and mtime finds its cache as it left it.
"""

import hashlib
import itertools
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from oakbench.documents.files import copy_into, read_chunks, remove_tree, walk
from oakbench.vcs.oracles.scanner import written_within_a_tick

_SMALL_BYTES = 65_536

Changes = Mapping[str, os.stat_result | None]
"""The paths that differ from a checkpoint, each with its status now, or None if it is gone."""


class _Saved(NamedTuple):
    status: os.stat_result
    copy: str
    """The path of a file with the same content and times. Empty for a folder."""
    too_fresh: bool = False
    """Whether a second write could have kept its times."""


def _is_kept(status: os.stat_result) -> bool:
    """Whether it is a folder, a file or a link, and not a daemon's socket."""
    return stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)


def _copy(source: str, target: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        os.mkdir(target)
        return
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif status.st_size > _SMALL_BYTES:
        shutil.copyfile(source, target)
        os.chmod(target, stat.S_IMODE(status.st_mode))
    else:
        descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            copy_into(descriptor, source, status)
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
        finally:
            os.close(descriptor)
    # The access time is later than the ctime, so that a first read does not have to update it.
    os.utime(target, ns=(time.time_ns() + 10**9, status.st_mtime_ns), follow_symlinks=False)


def _digest(path: str, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.fsencode(os.readlink(path))
    digest = hashlib.sha256()
    if stat.S_ISREG(status.st_mode):
        for chunk in read_chunks(path, status):
            digest.update(chunk)
    return digest.digest()


class Checkpoint:
    """The saved state of the folders in a trial's `root`, apart from those named in `left_alone`."""

    def __init__(self, root: Path, left_alone: Collection[str], scratch: Path) -> None:
        self._root, self._left_alone, self._scratch = root, left_alone, scratch
        self._saved: dict[str, _Saved] = {}
        self._numbers = itertools.count()

    def copy_in(self, source: Path, name: str) -> None:
        """Copy a folder that will not change to `root / name`, as part of the checkpoint."""
        (self._root / name).mkdir(exist_ok=True)
        self._saved[name] = _Saved((self._root / name).stat(), "")
        for path, status in walk(source):
            if _is_kept(status):
                target = f"{self._root}/{name}/{path}"
                _copy(f"{source}/{path}", target, status)
                self._saved[f"{name}/{path}"] = _Saved(os.lstat(target), f"{source}/{path}")

    def changes(self) -> Changes:
        found: dict[str, os.stat_result | None] = dict.fromkeys(self._saved)
        for path, now in walk(self._root, self._left_alone):
            saved = self._saved.get(path)
            if saved and self._is_unchanged(path, saved, now):
                del found[path]
            elif _is_kept(now):
                found[path] = now
        return found

    def _is_unchanged(self, path: str, saved: _Saved, now: os.stat_result) -> bool:
        then = saved.status
        if stat.S_ISDIR(then.st_mode):
            return stat.S_ISDIR(now.st_mode)
        if (then.st_ctime_ns, then.st_mtime_ns, then.st_ino, then.st_size) != (
            now.st_ctime_ns,
            now.st_mtime_ns,
            now.st_ino,
            now.st_size,
        ):
            return False
        return not saved.too_fresh or _digest(f"{self._root}/{path}", now) == _digest(saved.copy, then)

    def move_here(self) -> Changes:
        """Make the present state the checkpoint, and return how it differs from the last one."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        for path, status in (changes := self.changes()).items():
            if status is None:
                del self._saved[path]
            elif stat.S_ISDIR(status.st_mode):
                self._saved[path] = _Saved(status, "")
            else:
                _copy(f"{self._root}/{path}", copy := f"{self._scratch}/{next(self._numbers)}", status)
                self._saved[path] = _Saved(status, copy, written_within_a_tick(status.st_mtime_ns))
        return changes

    def restore(self, changes: Changes) -> None:
        """Undo `changes`, which must be up to date."""
        for path in sorted(changes, reverse=True):
            if (status := changes[path]) and stat.S_ISDIR(status.st_mode):
                remove_tree(self._root / path)
            elif status:
                os.unlink(f"{self._root}/{path}")
        for path in sorted(changes.keys() & self._saved.keys()):
            saved, target = self._saved[path], f"{self._root}/{path}"
            _copy(saved.copy, target, saved.status)
            self._saved[path] = _Saved(
                os.lstat(target), saved.copy, written_within_a_tick(saved.status.st_mtime_ns)
            )

    def contents(self, changes: Changes, paths: Iterable[str]) -> frozenset[object]:
        """Return a value that is equal for two sets of changes only if they leave `paths` the same."""
        return frozenset(
            (path, status and (status.st_mode, _digest(f"{self._root}/{path}", status)))
            for path in paths
            for status in [changes[path]]
        )
