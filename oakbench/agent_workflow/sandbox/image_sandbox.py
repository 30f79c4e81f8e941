"""The sandbox whose root is a copy of an image. It can also run the host's programs, such as an agent."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from oakbench.agent_workflow.sandbox import launcher
from oakbench.agent_workflow.sandbox.bubblewrap import (
    FIRST_PROCESS,
    ISOLATING_FLAGS,
    Mount,
    Sandbox,
    prepare_mount_points,
)
from oakbench.agent_workflow.sandbox.image_files import Right, User
from oakbench.environment import find_program, write_wrapper

SLIRP = "slirp4netns"
_TUNNEL = "/dev/net/tun"
_HOST = Path("/.host")
"""Where the host's system folders appear, since the image has its own."""
_SYSTEM_FOLDER = re.compile(r"/(usr|s?bin|lib\w*|etc)(/|$)")
_HARNESS_FOLDERS = ("/tests", "/solution", "/logs")
_ROOT_CAPABILITIES = ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT")
"""They hold only in the sandbox's own user namespace."""
_LOADER = re.compile(rb"/ld-(linux|musl|\d)")


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageSandbox(Sandbox):
    user: User
    scratch: Path
    """The trial's folder of the harness's own files."""
    network: bool = False
    """Whether every command may reach other hosts. None can reach the host's loopback."""
    shows_host: bool = False
    """Whether the host's programs are mounted."""

    @property
    def image_home(self) -> Path:
        return Path(self.user.home)

    def can_write(self, path: Path) -> bool:
        return self.user.right_at(PurePosixPath(self.inside(path))) is Right.WRITE

    def program(self, path: Path, is_portable: bool = False) -> Path:
        """Return the path that starts a program of the host. Most get a script that uses the host's loader.

        A portable program is started directly, on the image's C library, as it may need to find its own file.
        If the host is not shown, the result is a bare name, which finds the image's own program.
        """
        if not self.shows_host:
            return Path(path.name)
        real, settings = path.resolve(), path.parent.parent / "pyvenv.cfg"
        with real.open("rb") as file:
            start = file.read(4096)
        is_dynamic = start.startswith(b"\x7fELF") and _LOADER.search(start)
        if not is_dynamic or (is_portable and _relocated(real) == real and not settings.exists()):
            return path if _relocated(path) == path and _relocated(real) == real else _relocated(real)
        folder, target = Path(tempfile.mkdtemp(prefix=".host.", dir=self.scratch / "bin")), _relocated(real)
        if settings.exists() and path.name.startswith("python"):  # its base Python may have moved
            (folder / settings.name).write_bytes(os.fsencode(f"home = {target.parent}\n"))
            (folder / "lib").symlink_to(_relocated(settings.with_name("lib")))
            (folder / "bin").mkdir()
            (folder / "bin/python").symlink_to(target)
            target = folder / "bin/python"
        loader = _relocated(_host_loader())
        libraries = f"{_relocated(real.parent.parent / 'lib')}:{loader.parent}"
        return write_wrapper(folder / "run", [loader, "--inhibit-cache", "--library-path", libraries, target])

    def prefix(
        self, writable: Mapping[Path, Path], network: bool = False, cwd: Path | None = None
    ) -> tuple[str, ...]:
        assert self.bwrap and self.root
        user, slirp = self.user, find_program(SLIRP) if network or self.network else None
        words = [
            sys.executable,
            "-I",
            "-S",
            launcher.__file__,
            str(slirp or ""),
            self.bwrap,
            *ISOLATING_FLAGS,
        ]
        words += ["--unshare-user", "--unshare-net", "--hostname", "sandbox", "--chdir", str(cwd or "/")]
        words += ["--uid", str(user.uid), "--gid", str(user.gid)]
        if not user.uid:
            words += (word for name in _ROOT_CAPABILITIES for word in ("--cap-add", name))
        others = [Mount("--proc", None, Path("/proc")), Mount("--dev", None, Path("/dev"))]
        others += self._host_mounts()
        others += (Mount("--bind", outer, inner) for inner, outer in writable.items())
        mounts = [Mount("--ro-bind" if user.uid else "--bind", self.root, Path("/"))]
        for group in (self._user_mounts(), others):
            mounts += prepare_mount_points(self.root, sorted(group, key=Mount.depth))
        words += (str(word) for mount in sorted(mounts, key=Mount.depth) for word in mount if word)
        return (*words, *FIRST_PROCESS)

    def _user_mounts(self) -> Iterator[Mount]:
        """Yield the mounts that stand in for file permissions, as all the files have one owner."""
        assert self.root
        rights = {**self.user.rights, **dict.fromkeys(_HARNESS_FOLDERS, Right.WRITE)} if self.user.uid else {}
        for name, right in rights.items():
            path = self.root / name.lstrip("/")
            if name == "/" or not path.exists() or path.resolve() != self.root.resolve() / name.lstrip("/"):
                continue
            if right is not Right.NONE:
                yield Mount("--bind" if right is Right.WRITE else "--ro-bind", path, Path(name))
            else:
                yield Mount.hiding(Path(name), path.is_dir())

    def _host_mounts(self) -> Iterator[Mount]:
        if not self.shows_host:
            own = (path for path in self.readable if path.is_relative_to(self.scratch))
            yield from (Mount("--ro-bind", path, path) for path in own)
            yield Mount("--ro-bind-try", Path("/sys/devices/system/cpu"), Path("/sys/devices/system/cpu"))
            return
        for mount in self.read_only_mounts(()):
            source = _relocated(mount.source) if mount.source and mount.flag == "--symlink" else mount.source
            yield Mount(mount.flag, source, _relocated(mount.place))


def why_no_network() -> str | None:
    """Return why a sandbox cannot have a network of its own here, or None if it can."""
    if not find_program(SLIRP):
        return f"{SLIRP}, which gives it a network of its own, is not installed"
    return None if os.access(_TUNNEL, os.R_OK | os.W_OK) else f"its network needs access to {_TUNNEL}"


def _relocated(path: Path) -> Path:
    """Return where a path of the host appears in the sandbox."""
    return _HOST / path.relative_to("/") if _SYSTEM_FOLDER.match(str(path)) else path


@cache
def _host_loader() -> Path:
    """Return the dynamic loader that started this process. The host's libraries are beside it."""
    mapped = (each.path for each in psutil.Process().memory_maps())
    return Path(next(path for path in mapped if _LOADER.search(os.fsencode(path))))
