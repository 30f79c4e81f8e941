"""Builds the bubblewrap command that decides what a sandboxed program can read, write and reach.

It also finds the files that a program needs there: its installation, and no more of the folder around it.
"""

import contextlib
import os
import shlex
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from oakbench.documents import untrusted
from oakbench.documents.cache import cache_dir
from oakbench.environment import base_env, find_program
from oakbench.errors import InputError
from oakbench.execution import run_timed
from oakbench.subjects.checkout import Checkout

_PREPARING = threading.Lock()
"""Parallel nodes of a pipeline share one root, and would otherwise race to make its mount points."""

_SYSTEM_FOLDERS = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/sys/devices/system/cpu",
)
# Not all of /etc: it holds secrets, the CLIs' managed settings, and a profile that resets PATH.
_ETC_ENTRIES = (
    *("alternatives", "ld.so.cache", "passwd", "group", "nsswitch.conf", "hosts", "os-release"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/tls/certs", "pki/ca-trust"),
    *("mime.types", "protocols", "services", "perl"),
    *(path.name for pattern in ("java*", "python3*") for path in Path("/etc").glob(pattern)),
)
_RESOLVER = Path("/etc/resolv.conf")
_APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
ISOLATING_FLAGS = (
    *("--unshare-user-try", "--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try"),
    *("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
)
# As process 1, the shell reaps orphans and is waited for, so their CPU counts. Its exit kills them.
FIRST_PROCESS = ("--as-pid-1", "--", "/bin/sh", "-c", '"$@"; exit $?', "sandbox")
_ENVIRONMENT_MARKS = ("conda-meta", "pyvenv.cfg")
_LIBRARIES = ("lib", "lib64", "libexec", "share/git-core")


class Mount(NamedTuple):
    flag: str
    source: Path | None
    place: Path

    @classmethod
    def hiding(cls, place: Path, is_folder: bool) -> "Mount":
        """Return a mount that shows an empty folder or file at `place`."""
        return cls("--tmpfs", None, place) if is_folder else cls("--ro-bind", Path(os.devnull), place)

    def depth(self) -> int:
        return len(self.place.parts)


@dataclass(frozen=True, slots=True)
class Sandbox:
    """The rules of a sandbox. If `bwrap` is None there is no sandbox, and commands run directly."""

    bwrap: str | None
    readable: frozenset[Path] = frozenset()
    hidden: frozenset[Path] = frozenset()
    """Paths that stay hidden even inside a readable folder."""
    root: Path | None = None
    """A folder that is mounted as /, under the host's read-only folders. Writes to it are kept."""

    def reading(self, paths: Iterable[Path]) -> "Sandbox":
        return replace(self, readable=self.readable.union(paths))

    def hiding(self, paths: Iterable[Path]) -> "Sandbox":
        return replace(self, hidden=self.hidden | ({path.resolve() for path in paths} - {Path("/")}))

    def rooted(self, root: Path | None) -> "Sandbox":
        return replace(self, root=root if self.bwrap else None)

    @property
    def image_home(self) -> Path | None:
        """The HOME of commands, if the root is a copy of an image."""
        return None

    def can_write(self, path: Path) -> bool:
        """Return whether a command may write this path of the root."""
        return True

    def program(self, path: Path, is_portable: bool = False) -> Path:
        """Return the path by which a sandboxed command starts a program of the host."""
        return path

    def inside(self, path: Path) -> Path:
        """Return the path at which a sandboxed command finds a host path."""
        return "/" / path.relative_to(self.root) if self.root and path.is_relative_to(self.root) else path

    def around(
        self, work: Path, *others: Path, network: bool = False, more: Mapping[Path, Path] | None = None
    ) -> tuple[str, ...]:
        """Return the prefix for a command that starts in `work`, and may write only the given folders."""
        if self.root and self.inside(work) != work:
            untrusted.make_folder(self.root, work)
        outside_root = {folder: folder for folder in (work, *others) if self.inside(folder) == folder}
        return self.prefix(
            {**outside_root, **(more or {})}, network, self.inside(work) if self.root else None
        )

    def contain(self, checkout: Checkout) -> Checkout:
        return replace(checkout, prefix=self.around(checkout.work, checkout.home), daemons=None)

    def prefix(
        self, writable: Mapping[Path, Path], network: bool = False, cwd: Path | None = None
    ) -> tuple[str, ...]:
        """Return the words that go before a command. `writable` maps inner paths to host folders."""
        if self.bwrap is None:
            return ()
        words = [self.bwrap, *ISOLATING_FLAGS]
        if not network:
            words.append("--unshare-net")
        if cwd:
            words += ["--chdir", str(cwd)]
        mounts = [Mount("--proc", None, Path("/proc")), Mount("--dev", None, Path("/dev"))]
        # In a root, /etc is never kept: a file there can put code into each program that a verifier starts.
        mounts.append(Mount("--tmpfs", None, Path("/etc" if self.root else "/tmp")))
        if network:
            mounts.append(Mount("--ro-bind-try", _RESOLVER, _RESOLVER))
        mounts += self.read_only_mounts(writable)
        mounts += (Mount("--bind", outer, inner) for inner, outer in writable.items())
        mounts.sort(key=Mount.depth)
        if self.root:
            mounts = [Mount("--bind", self.root, Path("/")), *prepare_mount_points(self.root, mounts)]
        words += (str(word) for mount in mounts for word in mount if word)
        return (*words, *(() if self.root else ("--remount-ro", "/")), *FIRST_PROCESS)

    def read_only_mounts(self, writable: Iterable[Path]) -> Iterator[Mount]:
        """Yield the mounts that show and hide paths. Of two mounts at one path, the later wins."""
        wanted = {*_SYSTEM_FOLDERS, *(f"/etc/{name}" for name in _ETC_ENTRIES), *map(str, self.readable)}
        resolved = {path: os.path.realpath(path) for path in wanted if os.path.exists(path)}
        real, hidden = set(resolved.values()), set(map(str, self.hidden))
        links = resolved.keys() - real
        for path in sorted(real | links):
            parents = list(_parents(path))
            nearest = next((parent for parent in parents if parent in hidden or parent in real), None)
            if (nearest is None or nearest in hidden) and links.isdisjoint(parents):
                yield Mount(
                    "--symlink" if path in links else "--ro-bind", Path(resolved.get(path, path)), Path(path)
                )
        shown = real.union(map(str, writable))
        for path in sorted(hidden):
            if os.path.exists(path) and (path in real or not shown.isdisjoint(_parents(path))):
                yield Mount.hiding(Path(path), os.path.isdir(path))


def _parents(path: str) -> Iterator[str]:
    """Yield a path's parents, the nearest first."""
    while path != (path := os.path.dirname(path)):
        yield path


def prepare_mount_points(root: Path, mounts: Iterable[Mount]) -> list[Mount]:
    """Make each mount point in `root`, where an earlier command may have put anything.

    Links are made here and not by bubblewrap, so that they persist. The other mounts are returned.
    """
    with _PREPARING:
        return list(_prepared(root, mounts))


def _prepared(root: Path, mounts: Iterable[Mount]) -> Iterator[Mount]:
    covered: set[str] = set()
    for mount in mounts:
        point, is_in_root = (
            root / mount.place.relative_to("/"),
            covered.isdisjoint(_parents(str(mount.place))),
        )
        if is_in_root and mount.flag == "--symlink":
            if not (
                untrusted.make_folder(root, point.parent)
                and point.is_symlink()
                and point.readlink() == mount.source
            ):
                untrusted.prepare_new_file(root, point).symlink_to(str(mount.source))
            continue
        if is_in_root and (mount.source is None or mount.source.is_dir()):
            untrusted.make_folder(root, point)
        elif is_in_root and not (
            untrusted.make_folder(root, point.parent) and point.is_file() and not point.is_symlink()
        ):
            untrusted.prepare_new_file(root, point).touch()
        covered.add(str(mount.place))
        yield mount


def open_sandbox(hidden: Iterable[Path], is_optional: bool = True) -> Sandbox:
    """Return a sandbox, after checking that bubblewrap works here. The user's home is always hidden."""
    remedy = ", or pass --no-sandbox to let agents do whatever you can" if is_optional else ""
    who = "agents" if is_optional else "graders that run an answer's code"
    if (bwrap := find_program("bwrap")) is None:
        raise InputError(f"{who} run in a sandbox, and bwrap is not on PATH; install bubblewrap{remedy}")
    sandbox = Sandbox(os.path.abspath(bwrap)).hiding([Path(os.path.expanduser("~")), *hidden])
    tried = run_timed([*sandbox.prefix({}), "true"], cwd="/", env=base_env(), timeout_s=30, peak_memory=False)
    if tried.returncode != 0:
        message = " ".join(tried.stderr.decode(errors="replace").split()) or f"it exited {tried.returncode}"
        raise InputError(f"bubblewrap does not work here ({message}); {_how_to_allow(bwrap)}{remedy}")
    return sandbox


def _how_to_allow(bwrap: Path) -> str:
    """Return the remedy. Ubuntu 24.04 gives user namespaces only to programs with an AppArmor profile."""
    if not (_APPARMOR_RESTRICTION.exists() and _APPARMOR_RESTRICTION.read_text().strip() == "1"):
        return "allow it user namespaces"
    file = "/etc/apparmor.d/oakbench-bwrap"
    profile = (
        f'abi <abi/4.0>, profile oakbench-bwrap "{os.path.realpath(bwrap)}" flags=(unconfined) {{ userns, }}'
    )
    command = f"echo {shlex.quote(profile)} | sudo tee {file} && sudo apparmor_parser --replace {file}"
    return f"AppArmor restricts user namespaces on this machine, so allow them to bubblewrap with `{command}`"


@dataclass(frozen=True, slots=True)
class PinnedSandbox(Sandbox):
    pinned: frozenset[Path] = frozenset()
    """Writable folders that cannot be renamed or replaced, because each is mounted onto itself."""

    @classmethod
    def of(cls, sandbox: Sandbox, pinned: Iterable[Path]) -> "PinnedSandbox":
        inherited = {each.name: getattr(sandbox, each.name) for each in fields(Sandbox)}
        return cls(**inherited, pinned=frozenset(pinned))

    def prefix(self, writable: Mapping[Path, Path], *args: Any, **options: Any) -> tuple[str, ...]:
        inner = {folder: folder for folder in self.pinned if not writable.keys().isdisjoint(folder.parents)}
        return Sandbox.prefix(self, {**writable, **inner}, *args, **options)


def files_needed_by(program: Path) -> set[Path]:
    """Return the files that a program needs, including those of the interpreter in its `#!` line."""
    found: set[Path] = set()
    waiting = [program]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.update([path, *_installation(path)])
            waiting += [*_link_target(path), *_interpreter(path)]
    return found


@cache
def python_files() -> frozenset[Path]:
    return frozenset(
        files_needed_by(Path(sys.executable)) | files_needed_by(Path(sys.base_prefix, "bin", "python3"))
    )


def missing_pythons(search_path: str) -> dict[str, Path]:
    """Return an interpreter for each of the names python and python3 that `search_path` lacks."""
    python = find_program("python3", search_path) or Path(sys.executable).resolve()
    return {name: python for name in ("python", "python3") if not find_program(name, search_path)}


def _installation(program: Path) -> Iterator[Path]:
    prefix = program.parent.parent
    if modules := [parent for parent in program.parents if parent.name == "node_modules"]:
        yield modules[-1]
    elif program.parent.name == "bin" and prefix != Path(os.path.expanduser("~")):
        whole = prefix.is_relative_to(cache_dir()) or any((prefix / m).exists() for m in _ENVIRONMENT_MARKS)
        yield from [prefix] if whole else (prefix / name for name in _LIBRARIES)


def _link_target(path: Path) -> list[Path]:
    return [Path(os.path.normpath(path.parent.resolve() / path.readlink()))] if path.is_symlink() else []


def _interpreter(path: Path) -> list[Path]:
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(2) == b"#!" and (words := file.readline(4096).split()) and words[0].startswith(b"/"):
            return [Path(os.fsdecode(words[0]))]
    return []
