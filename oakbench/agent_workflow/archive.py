"""Stores an agent's output and work tree beside the run's rows, with the user's keys masked."""

import contextlib
import io
import os
import shutil
import stat
import tarfile
from collections.abc import Container, Iterator
from pathlib import Path

from oakbench.agent_workflow.command import network_variables, user_variables
from oakbench.catalog.agents import Mode
from oakbench.documents import untrusted
from oakbench.documents.files import read_chunks
from oakbench.documents.secrets import SHORTEST_ISSUED_KEY, Secrets

WORK, LEFT_OUT = "work.tar.gz", "left-out.txt"
DELETED = "deleted-from-image"
"""The paths that a solver removed from its image, each ended by a NUL."""
_SPECIAL_BITS = "special mode bits: "
"""They are kept in a comment, so that whoever unpacks an archive with tar gets no setuid program."""
_LARGEST_FILE_BYTES = 100_000_000
_LARGEST_TREE_BYTES = 1_000_000_000


def secrets_of(mode: Mode, in_errors: bool = False) -> Secrets:
    """Return a mode's secrets: its keys, and the login in any address that it or the gateway uses.

    A short key that only the gateway holds is masked in the API's errors alone, so that no work is damaged.
    """
    variables = user_variables(mode) | network_variables()
    is_short = {key: len(variables.get(key, "")) < SHORTEST_ISSUED_KEY for key in mode.keys}
    keys = [key for key in mode.keys if in_errors or key in mode.keys_without_endpoint or not is_short[key]]
    return Secrets.in_variables(variables, keys)


def copy_file(source: Path, target: Path, secrets: Secrets) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.writelines(secrets.mask_chunks(read_chunks(str(source), source.stat())))


def pack_tree(root: Path, target: Path, secrets: Secrets, only: Container[str] | None = None) -> None:
    """Write `root`, or `only` these paths relative to it, to a masked tar archive.

    Links are stored and not followed. Special, unreadable and huge files are left out, and listed in
    left-out.txt.
    """
    room, left_out = _LARGEST_TREE_BYTES, list[str]()
    first_names: dict[int, str] = {}
    target.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(target, "w:gz", compresslevel=1) as archive:
        for path in _walk(root, left_out):
            if only is not None and path.removeprefix(f"{root}/") not in only:
                continue
            try:
                status = os.lstat(path)
                entry = tarfile.TarInfo(_masked_name(os.path.relpath(path, root.parent), secrets))
                entry.mode, entry.mtime, data = status.st_mode & 0o777, status.st_mtime, b""
                if special := stat.S_IMODE(status.st_mode) & ~0o777:
                    entry.pax_headers = {"comment": f"{_SPECIAL_BITS}{special:o}"}
                if stat.S_ISDIR(status.st_mode):
                    entry.type = tarfile.DIRTYPE
                elif stat.S_ISLNK(status.st_mode):
                    entry.type, entry.linkname = tarfile.SYMTYPE, _masked_name(os.readlink(path), secrets)
                elif status.st_ino in first_names:
                    entry.type, entry.linkname = tarfile.LNKTYPE, first_names[status.st_ino]
                elif stat.S_ISREG(status.st_mode) and status.st_size <= min(room, _LARGEST_FILE_BYTES):
                    data = secrets.mask(Path(path).read_bytes())
                    if status.st_nlink > 1:
                        first_names[status.st_ino] = entry.name
                else:
                    raise OSError
            except OSError:
                left_out.append(path)
                continue
            entry.size, room = len(data), room - len(data)
            archive.addfile(entry, io.BytesIO(data))
    if left_out:
        names = "".join(f"{os.path.relpath(path, root)}\n" for path in left_out)
        target.with_name(LEFT_OUT).write_bytes(secrets.mask(os.fsencode(names)))


def unpack_tree(source: Path, root: Path) -> None:
    """Extract an archive that `pack_tree` wrote. No entry can write outside `root`."""

    def place(name: str) -> Path:
        return root / os.path.normpath(f"/{name.partition('/')[2]}").lstrip("/")

    root.mkdir(exist_ok=True)
    root.parent.chmod(stat.S_IRWXU)  # the files may be setuid programs
    folder_times = {}
    with tarfile.open(source) as archive:
        for entry in archive:
            path = place(entry.name)
            mode = entry.mode | int(entry.pax_headers.get("comment", "0").removeprefix(_SPECIAL_BITS), 8)
            if entry.isdir():
                untrusted.make_folder(root, path).chmod(mode | stat.S_IRWXU)
                folder_times[path] = entry.mtime
            elif entry.issym():
                untrusted.prepare_new_file(root, path).symlink_to(entry.linkname)
            elif entry.islnk() and untrusted.regular_status(root, place(entry.linkname)):
                os.link(place(entry.linkname), untrusted.prepare_new_file(root, path), follow_symlinks=False)
            elif entry.isfile() and (data := archive.extractfile(entry)):
                with untrusted.prepare_new_file(root, path).open("wb") as file:
                    shutil.copyfileobj(data, file)
                path.chmod(mode)
                os.utime(path, (entry.mtime, entry.mtime))
    for path, mtime in folder_times.items():
        os.utime(untrusted.make_folder(root, path), (mtime, mtime))


def _walk(root: Path, unreadable: list[str]) -> Iterator[str]:
    folders = [str(root)]
    while folders:
        folder = folders.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            unreadable.append(folder)
            continue
        for entry in entries:
            yield entry.path
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _masked_name(name: str, secrets: Secrets) -> str:
    return os.fsdecode(secrets.mask(os.fsencode(name)))
