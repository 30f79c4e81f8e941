"""Reads and writes inside a folder that sandboxed commands control, without following their links."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from oakbench.documents.files import remove_tree, walk

_PYCACHE = "__pycache__"
_MOST_HOPS = 40  # Linux gives up there too


def clear(path: Path) -> None:
    """Remove the file, link or folder at `path`, if there is one."""
    if path.is_dir():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def make_folder(root: Path, folder: Path) -> Path:
    """Make each path component from `root` to `folder` a real folder, replacing any file or link."""
    here = root
    for name in ("", *folder.relative_to(root).parts):
        if (here := here / name).is_symlink() or not here.is_dir():
            here.unlink(missing_ok=True)
            here.mkdir(exist_ok=True)
        if (mode := here.stat().st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            here.chmod(mode | stat.S_IRWXU)
    return folder


def prepare_new_file(root: Path, path: Path) -> Path:
    """Prepare `path` for a new file: create its parent folders, and remove whatever is there."""
    make_folder(root, path.parent)
    clear(path)
    return path


def copy(source: Path, root: Path, target: Path) -> None:
    """Copy a file, or merge a folder into `target`. Bytecode compiled from its Python files is skipped."""
    if not source.is_dir():
        shutil.copy(source, prepare_new_file(root, target))
        return
    make_folder(root, target)
    for name, status in walk(source):
        if _is_generated_bytecode(source / name):
            continue
        if stat.S_ISDIR(status.st_mode):
            make_folder(root, target / name)
        else:
            shutil.copy(source / name, prepare_new_file(root, target / name), follow_symlinks=False)


def _is_generated_bytecode(path: Path) -> bool:
    """Return whether `path` is bytecode like that which pip generates for the tasks in a wheel.

    Bytecode that has no source file belongs to the task. Copying it creates its `__pycache__` folder.
    """
    if path.parent.name == _PYCACHE:
        return path.parent.with_name(f"{path.name.partition('.')[0]}.py").exists()
    return path.name == _PYCACHE


@contextlib.contextmanager
def _parent_folder(root: Path, path: Path) -> Iterator[int]:
    """Open the folder that holds `path`. Raises OSError if a link lies between it and `root`."""
    flags = os.O_RDONLY | os.O_DIRECTORY
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(root, flags))
        for name in path.relative_to(root).parts[:-1]:
            stack.callback(os.close, folder := os.open(name, flags | os.O_NOFOLLOW, dir_fd=folder))
        yield folder


def regular_status(root: Path, path: Path) -> os.stat_result | None:
    """Return the status of a regular file below `root`, or None for a link or anything else."""
    with contextlib.suppress(OSError), _parent_folder(root, path) as folder:
        if stat.S_ISREG((status := os.lstat(path.name, dir_fd=folder)).st_mode):
            return status
    return None


def open_regular(path: Path, within: Path | None = None, hard_links: bool = False) -> BinaryIO:
    """Open a regular file, or raise OSError. It never blocks, as opening a named pipe would.

    Below `within`, symbolic links are refused, and so are hard links unless `hard_links` is true.
    """
    flags = os.O_RDONLY | os.O_NONBLOCK
    if within:
        with _parent_folder(within, path) as folder:
            descriptor = os.open(path.name, flags | os.O_NOFOLLOW, dir_fd=folder)
    else:
        descriptor = os.open(path, flags)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or (within and status.st_nlink > 1 and not hard_links):
        os.close(descriptor)
        raise OSError(0, "not a regular file")
    return open(descriptor, "rb", buffering=0)


def read(root: Path, path: Path, most_bytes: int) -> bytes | None:
    """Return the bytes of a regular file below `root`. None if it is anything else, or is too large."""
    with contextlib.suppress(OSError), open_regular(path, root, hard_links=True) as file:
        if os.fstat(file.fileno()).st_size <= most_bytes:
            return file.read()
    return None


def paths_visited(root: Path, path: PurePosixPath) -> Iterator[PurePosixPath]:
    """Yield each path that a command visits on its way to `path`, if `root` is its /."""
    here, ahead, hops = PurePosixPath("/"), list(reversed(path.parts[1:])), 0
    while ahead and hops <= _MOST_HOPS:
        name = ahead.pop()
        yield (here := here.parent if name == ".." else here / name)
        with contextlib.suppress(OSError):  # it is no link
            target = os.readlink(f"{root}{here}")
            here, hops = PurePosixPath("/") if target.startswith("/") else here.parent, hops + 1
            ahead += reversed(target.split("/"))
