"""Walks, reads and deletes directory trees, fast enough to be used between timed commands."""

import contextlib
import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

_LONGEST_NAME = 120
_CHUNK_BYTES = 1 << 20
_DELETING_THREADS = 16  # freeing blocks mostly waits for the disk
_MAX_SPLIT_DEPTH = 4


def entries(folder: str, skip: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the name and status of each entry in `folder`, without following links."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(descriptor):
            if name not in skip:
                yield name, os.lstat(name, dir_fd=descriptor)
    finally:
        os.close(descriptor)


def walk(root: Path, skip: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and status of everything below `root`, parents first.

    Top-level names in `skip` are left out.
    """
    folders = [""]
    while folders:
        prefix = folders.pop()
        for name, status in entries(f"{root}/{prefix}", () if prefix else skip):
            yield prefix + name, status
            if stat.S_ISDIR(status.st_mode):
                folders.append(f"{prefix}{name}/")


def walk_by_folder(root: Path, skip: Collection[str] = ()) -> Iterator[tuple[str, dict[str, os.stat_result]]]:
    """Like `walk`, but yield one folder at a time: its path prefix, and the status of each entry by name."""
    folders = [""]
    while folders:
        prefix = folders.pop()
        listed = dict(entries(f"{root}/{prefix}", () if prefix else skip))
        folders += (f"{prefix}{name}/" for name, status in listed.items() if stat.S_ISDIR(status.st_mode))
        yield prefix, listed


def read_chunks(path: str, status: os.stat_result) -> Iterator[bytes]:
    """Yield a file's bytes without updating its access time.

    The subject then pays for that update, just as it would if no oracle had read the file.
    """
    no_atime = getattr(os, "O_NOATIME", 0) if status.st_uid == os.geteuid() else 0
    descriptor = os.open(path, os.O_RDONLY | no_atime)
    try:
        while chunk := os.read(descriptor, min(status.st_size + 1, _CHUNK_BYTES)):
            yield chunk
    finally:
        os.close(descriptor)


def copy_into(descriptor: int, path: str, status: os.stat_result) -> None:
    """Write a file's bytes to `descriptor`. For a small file, this is several times quicker than shutil."""
    for chunk in read_chunks(path, status):
        data = memoryview(chunk)
        while data:
            data = data[os.write(descriptor, data) :]


def safe_file_name(text: str) -> str:
    """Turn any text into a valid file name. Different texts give different names."""
    name = quote(text, safe="+@", errors="backslashreplace")
    if len(name) > _LONGEST_NAME or not name.strip("."):
        return f"{name[:_LONGEST_NAME]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name


def read_tail(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - most_bytes, 0))
        return file.read()


def write_atomically(path: Path, text: str) -> None:
    """Replace a file, so that after a crash it holds either the old text or the new."""
    draft = path.with_name(f".{path.name}.new")
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str | None:
    """Return a file's SHA-256, or None if it is not readable, as with an execute-only program."""
    if not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_trees(paths: Iterable[Path]) -> None:
    """Delete folders in parallel. Subfolders go first, so that even a single tree uses all the threads."""
    levels = [list(paths)]
    while 0 < len(levels[-1]) < _DELETING_THREADS**2 and len(levels) <= _MAX_SPLIT_DEPTH:
        levels.append([inner for folder in levels[-1] for inner in _deletable_subfolders(folder)])
    with ThreadPoolExecutor(_DELETING_THREADS) as pool:
        for level in reversed(levels):
            list(pool.map(remove_tree, level))


def _deletable_subfolders(folder: Path) -> list[Path]:
    """List the subfolders that can be deleted separately. Links are not followed."""
    if folder.is_symlink() or not folder.is_dir() or not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        return []
    return [Path(entry.path) for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]


def remove_tree(path: Path) -> None:
    """Delete a folder that oakbench made, read-only parts included. Links are not followed."""
    if path.is_symlink():
        path.unlink()
        return
    with contextlib.suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _flatten(path)
        shutil.rmtree(path)


def _flatten(root: Path) -> None:
    """Make every folder writable and move it directly under `root`, so that any depth can be deleted."""
    root.chmod(stat.S_IRWXU)
    folders = [root]
    while folders:
        for entry in list(os.scandir(folders.pop())):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry.path, stat.S_IRWXU)
                folders.append(Path(entry.path).rename(root / secrets.token_hex(8)))
