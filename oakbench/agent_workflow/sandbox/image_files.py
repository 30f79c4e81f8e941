"""A trial's own copy of an image's files: its users and their rights, and what has changed in it."""

import contextlib
import os
import stat
import tarfile
from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from oakbench.agent_workflow.sandbox.engine import ImageError, StoredImage
from oakbench.documents import untrusted
from oakbench.environment import base_env
from oakbench.execution import run_timed
from oakbench.execution.limits import entries_below
from oakbench.execution.messages import describe_ending

_TIMEOUT_S = 3600
_LARGEST_TABLE_BYTES = 10_000_000
_MOST_RIGHTS = 1000  # each is a mount
_READ, _WRITE, _ENTER = 4, 2, 1
_NETWORK_FILES = {
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 sandbox\n",
    "etc/hostname": "sandbox\n",
    "etc/resolv.conf": "nameserver 10.0.2.3\n",  # slirp4netns passes these queries to the host's resolver
}
_APT_SETTINGS = "etc/apt/apt.conf.d"


class Right(Enum):
    NONE = auto()
    READ = auto()
    WRITE = auto()


class User(NamedTuple):
    uid: int
    gid: int
    home: str
    rights: Mapping[str, Right]
    """By path. A path that is not listed has the right of its nearest listed parent."""

    def right_at(self, path: PurePosixPath) -> Right:
        return next(self.rights[name] for name in map(str, (path, *path.parents)) if name in self.rights)


class Changes(NamedTuple):
    """Paths are relative to the root."""

    changed: set[str]
    deleted: list[str]


class _Entry(NamedTuple):
    name: str
    mode: int
    uid: int
    gid: int
    is_folder: bool


class ImageFiles:
    """An unpacked image. Whoever runs oakbench owns every file of it, whatever owner it has in the image."""

    def __init__(self, image: StoredImage, root: Path, user_names: Collection[str]) -> None:
        """Unpack the image into `root`, and look up the named users. Raises ImageError."""
        self.image, self.root = image, root
        root.parent.chmod(stat.S_IRWXU)  # the copy may hold setuid programs
        with self._exported() as exported:
            self._unpack(exported)
            self.users = {name: self._user(name, exported) for name in user_names}

    def reset(self) -> None:
        """Discard every change."""
        untrusted.clear(self.root)
        with self._exported() as exported:
            self._unpack(exported)

    def revert(self, names: Collection[str]) -> None:
        """Give these paths the content that they have in the image, or remove them if they have none."""
        for name in names:
            untrusted.prepare_new_file(self.root, self.root / name)
        if not (own := self._original.keys() & set(names)):
            return
        with self._exported() as exported, tarfile.open(exported) as archive:
            for entry in (each for each in archive if os.path.normpath(each.name) in own):
                path = self.root / entry.name
                if entry.issym():
                    path.symlink_to(entry.linkname)
                elif content := archive.extractfile(entry):
                    path.write_bytes(content.read())
                    path.chmod(entry.mode & 0o777)
        self._original |= {name: state for name, state in self._states() if name in own}

    def changes(self) -> Changes:
        now = dict(self._states())
        changed = {name for name, state in now.items() if self._original.get(name) != state}
        return Changes(changed, sorted(self._original.keys() - now.keys()))

    def had(self, name: str) -> bool:
        """Return whether the image has this path, which is relative to the root."""
        return name in self._original

    def resolve(self, path: str) -> PurePosixPath:
        """Return an absolute path without links, as a command in the image would follow them."""
        return [PurePosixPath("/"), *untrusted.paths_visited(self.root, PurePosixPath("/", path))][-1]

    def find_program(self, name: str, search_path: str) -> str | None:
        places = (os.path.join(folder, name) for folder in search_path.split(os.pathsep))
        return next((each for each in places if os.path.isfile(f"{self.root}{self.resolve(each)}")), None)

    @contextlib.contextmanager
    def _exported(self) -> Iterator[Path]:
        """Yield a temporary tar archive of the image."""
        path = self.root.with_name("image.tar")
        try:
            self.image.engine.export(self.image, path)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _unpack(self, exported: Path) -> None:
        self.root.mkdir()
        words = ["tar", "--extract", "--same-permissions", "--no-same-owner", "--anchored", "--exclude=dev/*"]
        words += ["--file", str(exported)]
        result = run_timed(words, cwd=self.root, env=base_env(), timeout_s=_TIMEOUT_S, peak_memory=False)
        if result.returncode:
            raise ImageError(f"its image cannot be unpacked: tar {describe_ending(result, _TIMEOUT_S, {})}")
        added = dict(_NETWORK_FILES)
        if (self.root / _APT_SETTINGS).is_dir():  # there is no second user for apt to become
            added[f"{_APT_SETTINGS}/00oakbench"] = 'APT::Sandbox::User "root";\n'
        for name, text in added.items():
            untrusted.prepare_new_file(self.root, self.root / name).write_text(text, encoding="utf-8")
        self._original = dict(self._states())

    def _states(self) -> Iterator[tuple[str, object]]:
        """Yield each path with a value that changes whenever the file does, as a ctime cannot be set."""
        for path, status in entries_below(self.root, []):
            state = os.readlink(path) if stat.S_ISLNK(status.st_mode) else (status.st_ino, status.st_ctime_ns)
            yield path.removeprefix(f"{self.root}/"), state

    def _table(self, name: str, fields: int) -> list[list[str]]:
        data = untrusted.read(self.root, Path(f"{self.root}{self.resolve(name)}"), _LARGEST_TABLE_BYTES)
        rows = (line.split(":") for line in (data or b"").decode(errors="replace").splitlines())
        return [row for row in rows if len(row) == fields and row[2].isdecimal()]

    def _user(self, text: str, exported: Path) -> User:
        """Look up `USER` or `USER:GROUP`, each a name or a number."""
        name, _, group = text.partition(":")
        name, groups = "0" if name == "root" else name, self._table("etc/group", 4)
        row = next((row for row in self._table("etc/passwd", 7) if name in (row[0], row[2])), None)
        login, _, uid, gid, _, home, _ = row or ("", "", name, "0", "", "/root" if name == "0" else "/", "")
        gid = next((row[2] for row in groups if row[0] == group), group) if group else gid
        if not (uid.isdecimal() and gid.isdecimal()):
            raise ImageError(f"its image has no user {text!r}")
        user = User(int(uid), int(gid), str(self.resolve(home)), {"/": Right.WRITE})
        others = {int(row[2]) for row in groups if login and login in row[3].split(",")}
        return self._with_rights(user, {user.gid, *others}, exported) if user.uid else user

    def _with_rights(self, user: User, groups: Collection[int], exported: Path) -> User:
        """Work out what the user may do, from the owners and modes that the files have in the image."""
        with tarfile.open(exported) as archive:
            entries = sorted(
                _Entry(os.path.normpath(f"/{each.name}"), each.mode, each.uid, each.gid, each.isdir())
                for each in archive
                if each.isdir() or each.isfile() or each.islnk()
            )
        rights = {"/": Right.READ}
        user = user._replace(rights=rights)
        for entry in entries:
            path = PurePosixPath(entry.name)
            if entry.name == "/" or path.is_relative_to("/dev") or user.right_at(path) is Right.NONE:
                continue
            bits = 7 if entry.uid == user.uid else entry.mode >> (3 if entry.gid in groups else 0)
            right = Right.WRITE if bits & _WRITE else Right.READ
            if not bits & (_ENTER if entry.is_folder else _READ):
                right = Right.NONE
            # Whoever may write a folder may replace any file in it.
            if right is not user.right_at(path) and (entry.is_folder or right is not Right.READ):
                # Each parent gets an entry too, and so a mount, which cannot be renamed.
                rights |= {str(parent): user.right_at(parent) for parent in path.parents}
                rights[entry.name] = right
        if len(rights) > _MOST_RIGHTS:
            raise ImageError(f"the rights of its user {user.uid} differ at more than {_MOST_RIGHTS:,} paths")
        return user
