"""Measures a task's commands, and holds them to its limits of CPUs, memory and storage. See docs/tasks.md."""

import contextlib
import math
import os
import re
import shutil
import stat
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from oakbench.documents.files import remove_tree
from oakbench.execution import TimedResult

DEFAULT_MEMORY_MB, DEFAULT_STORAGE_MB = 16_384, 20_480
_MB = 2**20
_IS_LINUX = sys.platform == "linux"
_SHARE_OF_MEMORY = 0.9
_MOST_RESERVED_BYTES, _RESERVED_SHARE = 1024 * _MB, 0.1
_LEAST_MAPPED_BYTES = 50 * _MB
"""Allowed for the program and libraries of a process that ended before it was seen."""
_WALK_EVERY_S, _MOST_WALKING_SHARE = 1.0, 0.05
_RELEASE_S = 1.0
"""How long the kernel may take to free a deleted file's space after it is unmapped."""
_KEPT_OUTPUT_BYTES = _MB
_shared_lock = threading.Lock()
_enforcers: set["LimitEnforcer"] = set()
"""The enforcers of the trials that are running in this process."""
_KILOBYTES = re.compile(rb"^(\w+):\s+(\d+) kB$", re.M)
_DELETED_MAPPING = re.compile(rb"^0*(\w+)-0*(\w+) \S+ \S+ (\w+):(\w+) (\d+) .* \(deleted\)$", re.M)
_FOLDERS_IN_MEMORY = ("dev", "etc")
_LEAST_ENTRY_BYTES = 512  # so that a flood of empty files counts too


class Limits(NamedTuple):
    """The resources that a solver, and then its verifier, may use. None means the lane's default."""

    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None


def unmet_limits(limits: Limits, folder: Path) -> str | None:
    """Say which of the task's own limits this machine cannot give or enforce, for a trial in `folder`."""
    notes = []
    if not _IS_LINUX and (limits.cpus or limits.memory_mb):
        notes.append("cpus and memory_mb are enforced only on Linux")
    elif limits.cpus and (given := min(math.ceil(limits.cpus), len(os.sched_getaffinity(0)))) != limits.cpus:
        notes.append(f"cpus is {limits.cpus:g}, and this machine gave {given}")
    for name, wanted, possible in (
        ("memory_mb", limits.memory_mb, _most_memory() // _MB),
        ("storage_mb", limits.storage_mb, ((free := shutil.disk_usage(folder).free) - _reserve(free)) // _MB),
    ):
        if wanted and wanted > possible:
            notes.append(f"{name} is {wanted}, and this machine could give less")
    return f"The task's {'; '.join(notes)}." if notes else None


def _most_memory() -> int:
    return int(psutil.virtual_memory().total * _SHARE_OF_MEMORY)


def _reserve(free_bytes: int) -> int:
    """Return the disk space that is reserved for the harness and for other trials."""
    return min(_MOST_RESERVED_BYTES, int(free_bytes * _RESERVED_SHARE))


@contextlib.contextmanager
def enforcing(limits: Limits, folder: Path) -> Iterator["LimitEnforcer"]:
    """Yield an enforcer that counts what is added below `folder`. Concurrent trials get different CPUs."""
    enforcer = LimitEnforcer(limits, folder)
    with _shared_lock:
        if limits.cpus and _IS_LINUX:
            taken = Counter(cpu for other in _enforcers for cpu in other.cpus)
            least_taken = sorted(os.sched_getaffinity(0), key=lambda cpu: (taken[cpu], cpu))
            enforcer.cpus = set(least_taken[: math.ceil(limits.cpus)])
        _enforcers.add(enforcer)
    try:
        yield enforcer
    finally:
        with _shared_lock:
            _enforcers.remove(enforcer)


class _UnmeasuredFiles(NamedTuple):
    """Deleted files whose sizes cannot be read, and the disk's free space when they were last seen."""

    inodes: frozenset[int]
    free_bytes: int
    seen_at: float


class LimitEnforcer:
    """A monitor for `run_watched`. Commands that run at once, from several threads, share the limits."""

    def __init__(self, limits: Limits, folder: Path) -> None:
        self.cpus: set[int] = set()
        self.exceeded: str | None = None
        """A description of the limit that was exceeded. Once it is set, every later command is killed."""
        self.deleted_files = False
        """Whether files were deleted, to give the disk space back."""
        self._folder, self._lock, self._supervisors = folder, threading.Lock(), set[int]()
        self._memory_bytes = min((limits.memory_mb or DEFAULT_MEMORY_MB) * _MB, _most_memory())
        self._mapped_bytes = _LEAST_MAPPED_BYTES
        self._storage_bytes = (limits.storage_mb or DEFAULT_STORAGE_MB) * _MB
        self._first_disk = disk_of(folder)
        self._unmeasured: _UnmeasuredFiles | None = None
        self._first_free = self._free_at_walk = shutil.disk_usage(folder).free
        self._added_bytes, self._is_out_of_storage = 0, False
        self._next_walk = time.monotonic() + _WALK_EVERY_S

    def start(self, pid: int) -> None:
        with self._lock:
            self._supervisors.add(pid)
        if self.cpus:
            os.sched_setaffinity(pid, self.cpus)

    def is_exceeded(self) -> bool:
        with self._lock:
            if self.exceeded is None:
                processes = self._processes()
                self._keep_on_cpus(processes)
                self._check_memory([process.pid for process in processes])
                self._check_storage([process.pid for process in processes], is_final=False)
            return self.exceeded is not None

    def finish(self, pid: int, result: TimedResult | None) -> None:
        if self.cpus and psutil.pid_exists(pid):
            os.sched_setaffinity(pid, os.sched_getaffinity(0))
        with self._lock:
            self._supervisors.discard(pid)
            if result and result.peak_rss_bytes:  # a peak between two samples
                self._compare_memory(result.peak_rss_bytes - self._mapped_bytes)
            self._check_storage([], is_final=True)
            if self._is_out_of_storage and not self._supervisors:
                self._free_space()

    def _processes(self) -> list[psutil.Process]:
        found = []
        for pid in self._supervisors:
            with contextlib.suppress(psutil.Error):
                found += psutil.Process(pid).children(recursive=True)
        return found

    def _keep_on_cpus(self, processes: list[psutil.Process]) -> None:
        """Move back any thread that has asked for other CPUs than those it inherited."""
        if not self.cpus:
            return
        for process in processes:
            with contextlib.suppress(OSError):
                for thread in map(int, os.listdir(f"/proc/{process.pid}/task")):
                    if not os.sched_getaffinity(thread) <= self.cpus:
                        os.sched_setaffinity(thread, self.cpus)

    def _check_memory(self, pids: list[int]) -> None:
        memory = memory_of(pids, self._memory_bytes)
        self._mapped_bytes = max(self._mapped_bytes, memory.mapped_bytes)
        self._compare_memory(memory.held_bytes)

    def _compare_memory(self, held_bytes: int) -> None:
        if held_bytes > self._memory_bytes and self.exceeded is None:
            self.exceeded = f"used more than its {self._memory_bytes // _MB} MB of memory"

    def _check_storage(self, pids: list[int], is_final: bool) -> None:
        """Walk the folder periodically, and at once if the disk's free space suggests a breach."""
        free, started = shutil.disk_usage(self._folder).free, time.monotonic()
        is_nearly_full = free < _reserve(self._first_free)
        may_be_over = self._added_bytes + self._free_at_walk - free > self._storage_bytes
        if not (is_final or is_nearly_full or may_be_over or self._unmeasured or started >= self._next_walk):
            return
        disk, lost = disk_of(self._folder, pids), self._first_free - free
        self._added_bytes, self._free_at_walk = disk.used_bytes - self._first_disk.used_bytes, free
        if (self._first_disk.is_complete and not disk.is_complete) or (is_nearly_full and disk.unmeasured):
            self._added_bytes = max(self._added_bytes, lost)
        self._next_walk = started + max(_WALK_EVERY_S, (time.monotonic() - started) / _MOST_WALKING_SHARE)
        if max(self._added_bytes, self._peak_with_unmeasured(disk, free)) > self._storage_bytes:
            cause = f"used more than its {self._storage_bytes // _MB} MB of storage"
        elif is_nearly_full and self._added_bytes >= lost / (2 * max(len(_enforcers), 1)):
            cause = f"filled the disk, which had {self._first_free // _MB} MB free"
        else:
            return
        self.exceeded, self._is_out_of_storage = self.exceeded or cause, True

    def _peak_with_unmeasured(self, disk: "Disk", free: int) -> int:
        """Return the storage that was in use before unmeasured files were released, or 0 if none just were.

        Other programs use the disk too, so such files count only as the space that their release frees.
        """
        peak, last, now = 0, self._unmeasured, time.monotonic()
        if last and last.inodes - disk.unmeasured:
            peak = min(self._added_bytes + free - last.free_bytes, self._first_free - last.free_bytes)
            if now < last.seen_at + _RELEASE_S:
                return peak
        may_be_over = disk.unmeasured and self._first_free - free > self._storage_bytes
        self._unmeasured = _UnmeasuredFiles(disk.unmeasured, free, now) if may_be_over else None
        return peak

    def _free_space(self) -> None:
        """Delete the largest files now, since the harness is about to write the transcript and the row."""
        self.deleted_files = True
        unreadable: list[str] = []
        entries = entries_below(self._folder, unreadable)
        files = [(status.st_blocks * 512, path) for path, status in entries if stat.S_ISREG(status.st_mode)]
        left = self._added_bytes
        for size, path in sorted(files, reverse=True):
            if left < self._added_bytes * _RESERVED_SHARE:
                break
            with contextlib.suppress(OSError):
                if "~" in Path(path).relative_to(self._folder).parts[0]:  # the harness's copy of an output
                    os.truncate(path, min(os.path.getsize(path), _KEPT_OUTPUT_BYTES))
                else:
                    os.chmod(os.path.dirname(path), stat.S_IRWXU)
                    os.unlink(path)
                left -= size
        for folder in unreadable:
            with contextlib.suppress(OSError):
                remove_tree(Path(folder))


class Memory(NamedTuple):
    held_bytes: int
    """What the kernel cannot drop: anonymous and shared pages, memfds, and files in a tmpfs."""
    mapped_bytes: int
    """The largest size of file pages that one process has resident. The kernel can drop those."""


def memory_of(pids: Sequence[int], exact_above: int) -> Memory:
    """Measure the processes' memory. Shared pages are deduplicated only above `exact_above`: it is slow."""
    statuses = {pid: _sizes(f"/proc/{pid}/status") for pid in pids}
    memfds = {status.st_ino: status.st_blocks * 512 for status in _deleted_files(pids, _memfd_device())}
    in_files = _in_memory_folders(pids) + sum(memfds.values())
    private = {pid: each["RssAnon"] + each["VmSwap"] for pid, each in statuses.items()}
    shared = {pid: each["RssShmem"] for pid, each in statuses.items()}
    if sum(private.values()) + max(sum(shared.values()), in_files) > exact_above:
        for pid in pids:
            if "Pss_Anon" in (shares := _sizes(f"/proc/{pid}/smaps_rollup")):
                private[pid], shared[pid] = shares["Pss_Anon"] + shares["SwapPss"], shares["Pss_Shmem"]
            elif "RssAnon" not in _sizes(f"/proc/{pid}/status"):  # it has just ended
                private[pid] = shared[pid] = 0
    mapped = max((each["RssFile"] for each in statuses.values()), default=0)
    return Memory(sum(private.values()) + max(sum(shared.values()), in_files), mapped)


@cache
def _memfd_device() -> int:
    """Return the device of the kernel's own tmpfs, which holds every memfd."""
    if sys.platform != "linux":
        return -1
    with open(os.memfd_create("probe"), "rb") as file:
        return os.fstat(file.fileno()).st_dev


def _sizes(path: str) -> Counter[str]:
    try:
        lines = _KILOBYTES.findall(Path(path).read_bytes())
    except OSError:
        return Counter()
    return Counter({name.decode(): int(size) * 1024 for name, size in lines})


def _in_memory_folders(pids: Sequence[int]) -> int:
    used = {}
    for pid in pids:
        for name in _FOLDERS_IN_MEMORY:
            with contextlib.suppress(OSError):
                folder = os.open(f"/proc/{pid}/root/{name}", os.O_PATH)
                try:
                    device, space = os.fstat(folder).st_dev, os.fstatvfs(folder)
                finally:
                    os.close(folder)
                if device not in (os.stat(f"/{name}").st_dev, os.stat(f"/proc/{pid}/root/").st_dev):
                    used[device] = (space.f_blocks - space.f_bfree) * space.f_frsize
    return sum(used.values())


class Disk(NamedTuple):
    used_bytes: int
    is_complete: bool
    """False if some folder could not be read."""
    unmeasured: frozenset[int] = frozenset()
    """The inodes of deleted files that are only mapped. Their sizes can be read only with privileges."""


def disk_of(folder: Path, pids: Sequence[int] = ()) -> Disk:
    """Measure the entries below `folder`, and the deleted files that `pids` keep open or mapped."""
    unreadable: list[str] = []
    statuses = (status for _, status in entries_below(folder, unreadable))
    sizes = {
        status.st_ino: max(status.st_blocks * 512, _LEAST_ENTRY_BYTES)
        for source in (statuses, _deleted_files(pids, folder.stat().st_dev))
        for status in source
    }
    mapped = {inode for _, inode in _deleted_mappings(pids, folder.stat().st_dev)}
    return Disk(sum(sizes.values()), not unreadable, frozenset(mapped - sizes.keys()))


def entries_below(folder: Path, unreadable: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Walk a tree that may be changing, following no link. Add unreadable folders to `unreadable`."""
    folders = [str(folder)]
    while folders:
        here = folders.pop()
        try:
            for entry in list(os.scandir(here)):
                with contextlib.suppress(FileNotFoundError):
                    yield entry.path, (status := entry.stat(follow_symlinks=False))
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            unreadable.append(here)


def _deleted_files(pids: Sequence[int], device: int) -> Iterator[os.stat_result]:
    """Yield the deleted files of a device that the processes keep open, or mapped if that can be read."""
    links = [link for link, _ in _deleted_mappings(pids, device)]
    for pid in pids:
        with contextlib.suppress(OSError):
            links += [entry.path for entry in os.scandir(f"/proc/{pid}/fd")]
    for link in links:
        with contextlib.suppress(OSError):
            if (status := os.stat(link)).st_nlink == 0 and status.st_dev == device:
                yield status


def _deleted_mappings(pids: Sequence[int], device: int) -> Iterator[tuple[str, int]]:
    """Yield the link in /proc and the inode of each deleted file of a device that `pids` have mapped."""
    for pid in pids:
        with contextlib.suppress(OSError):
            if b" (deleted)\n" not in (maps := Path(f"/proc/{pid}/maps").read_bytes()):
                continue
            for start, end, major, minor, inode in _DELETED_MAPPING.findall(maps):
                if os.makedev(int(major, 16), int(minor, 16)) == device:
                    yield f"/proc/{pid}/map_files/{start.decode()}-{end.decode()}", int(inode)
