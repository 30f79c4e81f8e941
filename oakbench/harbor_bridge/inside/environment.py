"""The Harbor environment that needs no container engine: oakbench's sandbox, around a copy of an image."""

import asyncio
import contextlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

from oakbench.documents import untrusted
from oakbench.documents.files import remove_tree, walk
from oakbench.environment import with_inner_variables


class SandboxEnvironment(BaseEnvironment):
    """Runs each command in its own sandbox, always as the same user, so no process outlives its command."""

    def __init__(self, *args: Any, images: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._image_file = Path(images, self.environment_dir.parent.resolve().name, "image.json")
        self._root: Path | None = None

    @staticmethod
    def type() -> str:
        return "oakbench-sandbox"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    def _validate_definition(self) -> None:
        """Do nothing. `start` validates, because an error there ends one trial and not the whole job."""

    async def start(self, force_build: bool) -> None:
        if not self._image_file.is_file():
            raise RuntimeError(f"{self._image_file} is missing; start the job with `oakbench harbor run`")
        self._image = json.loads(self._image_file.read_bytes())
        if "refused" in self._image:
            raise RuntimeError(self._image["refused"])
        self._root = Path(tempfile.mkdtemp(prefix="trial.", dir=self._image_file.parent)).resolve()
        copied = await _run(["cp", "-a", f"{self._image['root']}/.", str(self._root)], os.environ, None)
        if copied.return_code != 0:
            raise RuntimeError(f"its files cannot be copied: {copied.stderr}")

    async def stop(self, delete: bool) -> None:
        if self._root:
            remove_tree(self._root)
            self._root = None

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        image, root = self._image, self._host_path("/")
        self._restore_mount_points(root)
        bwrap, *bwrap_options = (str(root) if word == image["root"] else word for word in image["prefix"])
        prefix = [bwrap, "--chdir", cwd or image["workdir"], *bwrap_options]
        variables = image["variables"] | (self._merge_env(env) or {})
        return await _run(*with_inner_variables(prefix, ["bash", "-c", command], variables), timeout_sec)

    def _restore_mount_points(self, root: Path) -> None:
        """Replace any symlink that an earlier command left at a mount point: bubblewrap would follow it."""
        for name in (*self._image["folders"], self._image["workdir"].strip("/")):
            untrusted.make_folder(root, root / name)
        for name in self._image["files"]:
            if (root / name).is_symlink() or not (root / name).is_file():
                untrusted.prepare_new_file(root, root / name).touch()

    def _host_path(self, name: str) -> Path:
        if self._root is None:
            raise RuntimeError("the environment is not running")
        return self._root / os.path.normpath(os.path.join(self._image["workdir"], name)).lstrip("/")

    def _host_path_without_links(self, name: str) -> Path:
        if (path := self._host_path(name)).resolve() != path:
            raise FileNotFoundError(f"{name} is behind a link, which is not followed")
        return path

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        untrusted.copy(Path(source_path), self._host_path("/"), self._host_path(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        untrusted.copy(Path(source_dir), self._host_path("/"), self._host_path(target_dir))

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        if not (source := self._host_path_without_links(source_path)).is_file():
            raise FileNotFoundError(f"{source_path} is not a file")
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """Copy folders and regular files, but no symlinks or devices."""
        source = self._host_path_without_links(source_dir)
        Path(target_dir).mkdir(parents=True, exist_ok=True)
        for name, status in walk(source):
            if stat.S_ISDIR(status.st_mode):
                Path(target_dir, name).mkdir(exist_ok=True)
            elif stat.S_ISREG(status.st_mode):
                shutil.copyfile(source / name, Path(target_dir, name))


async def _run(words: Sequence[str], variables: Mapping[str, str], timeout_s: float | None) -> ExecResult:
    """Run a command. On a timeout or cancellation it is killed, so it cannot run beside the verifier."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *words, env=variables, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
    )
    try:
        streams = await asyncio.wait_for(process.communicate(), timeout_s)
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
        raise
    stdout, stderr = (data.decode(errors="replace") for data in streams)
    return ExecResult(stdout=stdout, stderr=stderr, return_code=process.returncode)
