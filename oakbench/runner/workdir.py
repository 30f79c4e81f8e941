"""Creates and deletes the folders that trials run in. Only folders named with the run's id are deleted."""

import contextlib
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from oakbench.documents.files import remove_tree, remove_trees
from oakbench.documents.paths import absolute
from oakbench.errors import InputError
from oakbench.execution import machine
from oakbench.execution.cleanup import unmount_below

TRIAL_PATH_LENGTH = len("oakbench-20230101T000000.000000Z-0000/trial~0")

_SHARED_MEMORY = Path("/dev/shm")
_MAX_IN_MEMORY_BYTES = 500_000_000
_MAX_TRASH_BYTES = 500_000_000
_SCRATCH_PER_TREE = 2  # a trial asks for about twice the scratch space that its own folder takes
# A scenario's name cannot contain ~, so these prefixes never match a folder kept by --keep-workdirs.
_TRIAL, _SCRATCH, _TRASH = "trial~", "scratch~", "spent~"


def choose_workdir(requested: str | None) -> Path:
    return absolute(requested or tempfile.gettempdir()).resolve()


def require_writable(workdir: Path) -> None:
    existing = machine.existing_ancestor(workdir)
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in the work directory {workdir}; choose another --workdir")


class TrialFolders(NamedTuple):
    root: Path
    """Holds the trial's work directory and HOME."""
    scratch: Path
    """Temporary space outside the trial, for example for an oracle's copy of a repository."""


class RunFolder:
    """The folder `<workdir>/oakbench-<run_id>`. A trial's path has the same length for every subject."""

    def __init__(self, workdir: Path, run_id: str, keep: bool) -> None:
        self.path = workdir / f"oakbench-{run_id}"
        self._keep = keep
        self._trash_bytes, self._trash_lock = 0, threading.Lock()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot write in {workdir} ({error.strerror}); choose another --workdir"
            ) from error
        if self.path.is_symlink() or self.path.stat().st_uid != os.geteuid():
            raise InputError(f"{self.path} is not this run's own folder; choose another --workdir")
        self._remove_open_trials()  # left over if the run was killed

    @contextlib.contextmanager
    def trial(self, label: str, scratch_bytes: int, slot: int) -> Iterator[TrialFolders]:
        """Provide fresh folders for one trial. With `keep`, its folder is renamed to `label` afterwards.

        Trials that are open at the same time must use different slots, numbered from 0.
        """
        root = self.path / f"{_TRIAL}{slot}"
        scratch = self._choose_scratch(scratch_bytes, f"{_SCRATCH}{slot}")
        try:
            root.mkdir()
            yield TrialFolders(root, scratch)
        finally:
            unmount_below(root)
            remove_tree(scratch)
            if root.exists():
                with self._trash_lock:
                    self._keep_or_discard(root, label, scratch_bytes // _SCRATCH_PER_TREE)

    def _keep_or_discard(self, root: Path, label: str, size: int) -> None:
        """Keep a finished trial's folder, or mark it as trash. Deleting small trials in batches is faster."""
        if self._keep:
            remove_tree(self.path / label)
            root.rename(self.path / label)
            return
        self._trash_bytes += size
        try:
            root.rename(self.path / f"{_TRASH}{secrets.token_hex(8)}")
        except OSError:  # a full disk may have no room for the name
            remove_tree(root)
        if self._trash_bytes > min(shutil.disk_usage(self.path).free // 10, _MAX_TRASH_BYTES):
            self._empty_trash()

    def _empty_trash(self) -> None:
        remove_trees(list(self.path.glob(f"{_TRASH}*")))
        self._trash_bytes = 0

    def _choose_scratch(self, needed: int, name: str) -> Path:
        """Use shared memory if there is ample room. It is faster, and spares the measured filesystem."""
        with contextlib.suppress(OSError):
            free = min(shutil.disk_usage(_SHARED_MEMORY).free, psutil.virtual_memory().available)
            if needed < min(free // 4, _MAX_IN_MEMORY_BYTES):
                folder = _SHARED_MEMORY / f"{self.path.name}.{name}"
                folder.mkdir(mode=0o700)
                return folder
        return self.path / name

    def _remove_open_trials(self) -> None:
        unmount_below(self.path)
        remove_trees(
            [
                *_SHARED_MEMORY.glob(f"{self.path.name}.{_SCRATCH}*"),
                *self.path.glob(f"{_TRIAL}*"),
                *self.path.glob(f"{_SCRATCH}*"),
            ]
        )

    def close(self) -> None:
        self._remove_open_trials()
        self._empty_trash()
        with contextlib.suppress(OSError):
            self.path.rmdir()
