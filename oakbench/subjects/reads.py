"""Finds out which files a command has read, from their access times."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path


def mark_unread(paths: Iterable[Path]) -> None:
    """Set each access time to zero. Even a mount with `relatime` then records the next read."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISDIR((status := path.lstat()).st_mode):
                os.utime(path, ns=(0, status.st_mtime_ns), follow_symlinks=False)


def was_read(path: Path) -> bool:
    """Whether the file was read since `mark_unread`. One that is gone may have been."""
    return not os.path.lexists(path) or path.lstat().st_atime_ns > 0


def records_reads(folder: Path) -> bool:
    """Whether the folder's file system keeps access times."""
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        (probe := Path(file.name)).write_bytes(b"probe")
        mark_unread([probe])
        probe.read_bytes()
        return was_read(probe)
