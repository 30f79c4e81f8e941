"""Measures a store, and keeps a copy for queries, so that they neither do nor speed up the subject's work."""

import contextlib
import os
import stat
import time
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from oakbench.documents.files import copy_into, entries, remove_tree, walk, walk_by_folder
from oakbench.execution import Daemons
from oakbench.execution.cleanup import mounts_below
from oakbench.subjects.checkout import Checkout
from oakbench.vcs.oracles.scanner import TOO_FRESH, fingerprint, working_files
from oakbench.vcs.oracles.tree import Tree, split

SIZES = ("store_bytes", "store_disk_bytes")

_STAT_BLOCK_BYTES = 512
_LONG_AGO_NS, _MTIME_RANGE_NS = 10**18, 10**17


def disk_bytes(checkout: Checkout) -> int:
    """Return the disk use of a checkout and of its HOME, where a mount has its cache. Mounts count as 0."""
    mounted = mounts_below(checkout.work.parent)
    folders = [folder for folder in (checkout.work, checkout.home) if str(folder) not in mounted]
    blocks = {status.st_ino: status.st_blocks for folder in folders for _, status in walk(folder)}
    return sum(blocks.values()) * _STAT_BLOCK_BYTES


def _store_entries(checkout: Checkout) -> Iterator[tuple[str, os.stat_result]]:
    return walk(checkout.work, set(os.listdir(checkout.work)) - set(checkout.kind.metadata))


def store_sizes(checkout: Checkout) -> dict[str, float]:
    """Return the store's file lengths and disk blocks. Several links to a file count once."""
    lengths = blocks = 0
    linked: set[int] = set()
    for _, status in _store_entries(checkout):
        if status.st_ino not in linked:
            lengths += 0 if stat.S_ISDIR(status.st_mode) else status.st_size
            blocks += status.st_blocks
        if status.st_nlink > 1:
            linked.add(status.st_ino)
    return dict(zip(SIZES, (lengths, blocks * _STAT_BLOCK_BYTES), strict=True))


def store_files(checkout: Checkout) -> dict[str, tuple[int, int]]:
    """Return the size and mtime of each file in the store, apart from locks and the kind's `file_cache`."""
    return {
        name: (status.st_size, status.st_mtime_ns)
        for name, status in _store_entries(checkout)
        if stat.S_ISREG(status.st_mode)
        and name not in checkout.kind.file_cache
        and not name.endswith(".lock")
    }


def store_holds(checkout: Checkout, pieces: Collection[bytes]) -> bool:
    """Return whether a file of the store contains one of `pieces`, as it is or compressed with zlib."""
    for name, status in _store_entries(checkout):
        if stat.S_ISREG(status.st_mode):
            content = (checkout.work / name).read_bytes()
            with contextlib.suppress(zlib.error):
                content += zlib.decompress(content)
            if any(piece in content for piece in pieces):
                return True
    return False


def store_state(checkout: Checkout) -> int:
    """Return a number that changes when a file of the store is written, made or deleted."""
    files = _store_entries(checkout)
    return hash(
        frozenset((name, status.st_ino, status.st_size, status.st_ctime_ns) for name, status in files)
    )


def restore(copy: Checkout, snapshot_id: str | None = None) -> Tree:
    """Return the files of a snapshot, by default the current one, as a copy of the store alone gives them."""
    for name, status in list(entries(str(copy.work), copy.kind.metadata)):
        if stat.S_ISDIR(status.st_mode):
            remove_tree(copy.work / name)
        else:
            os.unlink(copy.work / name)
    if snapshot_id is None:
        copy.query("materialise")
    else:
        copy.query("materialise_id", id=snapshot_id)
    return working_files(copy)


@contextlib.contextmanager
def _moved_aside(folder: Path) -> Iterator[None]:
    aside = folder.rename(folder.with_name(f"{folder.name}~"))
    try:
        yield
    finally:
        remove_tree(folder)  # a query may have made it again
        aside.rename(folder)


class StoreCopy:
    def __init__(self, checkout: Checkout, scratch: Path, hides_original: bool = True) -> None:
        self._original, self._hides_original = checkout, hides_original
        self._copy = replace(checkout, work=scratch / "work", home=scratch / "home")
        self._copy.make_folders()

    @contextlib.contextmanager
    def fresh(self) -> Iterator[Checkout]:
        """Yield a checkout with the store as it is now, no working files, and an empty HOME.

        The trial's folder is moved aside meanwhile, which exposes a store that only points into it. If the
        kind has daemons, the folder stays: they would exit without it, and the next timed step would pay for
        their restart.
        """
        self._update()
        remove_tree(self._copy.home)  # an earlier query may have cached there what the store has since lost
        self._copy.make_folders()
        patterns = self._copy.kind.daemons
        hides = self._hides_original and not patterns
        hidden = _moved_aside(self._original.work.parent) if hides else contextlib.nullcontext()
        with hidden, Daemons(*patterns) as daemons:
            yield replace(self._copy, daemons=daemons)

    @contextlib.contextmanager
    def empty(self) -> Iterator[Checkout]:
        """Yield a checkout with no files, no store, and a HOME of its own."""
        root = self._copy.work.with_name("new")
        try:
            with Daemons(*self._copy.kind.daemons) as daemons:
                checkout = replace(self._copy, work=root / "work", home=root / "home", daemons=daemons)
                checkout.make_folders()
                yield checkout
        finally:
            remove_tree(root)

    def files_of(self, snapshot_id: str) -> Tree:
        """Return the files of a snapshot, restored from the store alone."""
        with self.fresh() as copy:
            return restore(copy, snapshot_id)

    def _update(self) -> None:
        """Copy only what changed, on either side, since the last time."""
        source, target = str(self._original.work), str(self._copy.work)
        others = set(os.listdir(source)) - set(self._original.kind.metadata)
        left_out = {split(path) for path in self._original.kind.left_out_of_copies}
        copied_folders = {""}
        for prefix, listed in walk_by_folder(self._original.work, others):
            if prefix not in copied_folders:  # the folder is in `left_out_of_copies`
                continue
            originals = {name: status for name, status in listed.items() if (prefix, name) not in left_out}
            copied_folders.update(
                f"{prefix}{n}/" for n, status in originals.items() if stat.S_ISDIR(status.st_mode)
            )
            now = time.time_ns()
            for name, copy in entries(f"{target}/{prefix}"):
                if name in originals and _is_current(originals[name], copy, now):
                    del originals[name]
                elif stat.S_ISDIR(copy.st_mode):
                    remove_tree(Path(target, prefix, name))
                else:
                    os.unlink(f"{target}/{prefix}{name}")
            for name, status in originals.items():
                with contextlib.suppress(FileNotFoundError):  # a daemon's temporary file
                    _copy(f"{source}/{prefix}{name}", f"{target}/{prefix}{name}", status, now)


def _copy_mtime(original_fingerprint: int, copy: os.stat_result) -> int:
    """Return an mtime for a copy that encodes its original's fingerprint. It is old, so any write shows."""
    return _LONG_AGO_NS + hash((original_fingerprint, copy.st_ino)) % _MTIME_RANGE_NS


def _is_current(original: os.stat_result, copy: os.stat_result, now_ns: int) -> bool:
    if stat.S_ISDIR(original.st_mode):
        return stat.S_ISDIR(copy.st_mode)
    original_fingerprint = fingerprint(original, now_ns)
    return original_fingerprint != TOO_FRESH and copy.st_mtime_ns == _copy_mtime(original_fingerprint, copy)


def _copy(source: str, target: str, status: os.stat_result, now_ns: int) -> None:
    if stat.S_ISDIR(status.st_mode):
        os.mkdir(target)
    elif stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISREG(status.st_mode):
        descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        try:
            copy_into(descriptor, source, status)
            mtime = _copy_mtime(fingerprint(status, now_ns), os.fstat(descriptor))
            os.utime(descriptor, ns=(mtime, mtime))
        finally:
            os.close(descriptor)
