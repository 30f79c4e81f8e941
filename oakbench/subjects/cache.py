"""Keeps repositories and builds in the cache, each under a digest of its inputs, within a size limit."""

import contextlib
import fcntl
import hashlib
import json
import math
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from oakbench.documents.cache import cache_dir
from oakbench.documents.files import remove_tree, walk
from oakbench.errors import InputError, RunStoppedError
from oakbench.execution.untimed import flush_writes

_DEFAULT_LIMIT_GB = 10
_SIZE_FILE = "size"
"""Written last, so it marks an entry as complete. Its mtime is the entry's last use."""
_LISTING_FILE = "listing"
"""Holds a digest of the other files' names, sizes and times."""
_STAT_BLOCK_BYTES = 512

_in_use: dict[Path, IO[str]] = {}
"""A shared lock on each entry that this process has used, which keeps other processes from evicting it."""


class CacheArea(NamedTuple):
    """A part of the cache, with a size limit of its own."""

    name: str
    limit_variable: str

    def folder(self) -> Path:
        return cache_dir() / self.name


REPOSITORIES = CacheArea("repositories", "OAKBENCH_REPOSITORY_CACHE_GB")
BUILDS = CacheArea("builds/done", "OAKBENCH_BUILD_CACHE_GB")


def digest_of(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:20]


def cached(digest: str, build: Callable[[Path], None], area: CacheArea = REPOSITORIES) -> Path:
    """Return the entry's folder. If it is missing, unfinished or damaged, `build` first fills a new one."""
    entry, limit = area.folder() / digest, _limit_bytes(area.limit_variable)
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        if entry not in _in_use:
            _in_use[entry] = entry.with_suffix(".use").open("w")
            fcntl.flock(_in_use[entry], fcntl.LOCK_SH)
        with entry.with_suffix(".build").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_intact(entry):
                _build(entry, build)
                _evict(entry.parent, limit)
            os.utime(entry / _SIZE_FILE)
    except OSError as error:
        raise RunStoppedError(
            f"cannot use the cache {entry.parent} ({error}); set OAKBENCH_CACHE to a folder with room"
        ) from error
    return entry


def _listing(entry: Path) -> str:
    files = ((name, status) for name, status in walk(entry) if not stat.S_ISDIR(status.st_mode))
    # Python writes its bytecode when a built script first runs.
    kept = ((n, s) for n, s in files if n not in (_SIZE_FILE, _LISTING_FILE) and "/__pycache__/" not in n)
    return digest_of(sorted((name, status.st_size, int(status.st_mtime)) for name, status in kept))


def _is_intact(entry: Path) -> bool:
    is_complete = (entry / _SIZE_FILE).exists() and (entry / _LISTING_FILE).exists()
    return is_complete and (entry / _LISTING_FILE).read_bytes() == _listing(entry).encode()


def _limit_bytes(variable: str) -> float:
    text = os.environ.get(variable) or str(_DEFAULT_LIMIT_GB)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise InputError(f"{variable}: {text!r} is not a number of gigabytes")


def _build(entry: Path, build: Callable[[Path], None]) -> None:
    remove_tree(entry)
    entry.mkdir()
    with contextlib.ExitStack() as on_error:
        on_error.callback(remove_tree, entry)
        build(entry)
        (entry / _LISTING_FILE).write_text(_listing(entry))
        flush_writes(entry)  # or a crash could leave the marker without the files
        size = sum(status.st_blocks for _, status in walk(entry)) * _STAT_BLOCK_BYTES
        (entry / "size.new").write_text(str(size))
        (entry / "size.new").rename(entry / _SIZE_FILE)
        on_error.pop_all()


def _evict(folder: Path, limit: float) -> None:
    """Delete unfinished entries, and then the least recently used until the rest fit. Those in use stay."""
    entries = {}
    made_here = (lock.with_suffix("") for lock in folder.glob("*.build"))
    for entry in filter(Path.is_dir, made_here):
        try:
            entries[entry] = (entry / _SIZE_FILE).stat().st_mtime, int((entry / _SIZE_FILE).read_text())
        except (FileNotFoundError, ValueError):
            entries[entry] = 0, 0
    total = sum(size for _, size in entries.values())
    for entry, (used_at, size) in sorted(entries.items(), key=lambda item: item[1]):
        if used_at and total <= limit:
            return
        with entry.with_suffix(".use").open("w") as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (entry / _SIZE_FILE).unlink(missing_ok=True)
            remove_tree(entry)
            total -= size
