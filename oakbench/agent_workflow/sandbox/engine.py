"""Builds, pulls and exports images with Podman or Docker. Trials do not run in the engine."""

import json
import logging
import os
import re
import shlex
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dockerfile_parse import DockerfileParser

from oakbench.documents.files import read_tail, sha256_of, walk
from oakbench.documents.secrets import Secrets
from oakbench.environment import find_program
from oakbench.errors import InputError, OakbenchError, RunStoppedError
from oakbench.execution import TimedResult, run_timed
from oakbench.execution.long_running import run_watched
from oakbench.execution.messages import describe_ending
from oakbench.subjects.cache import digest_of

VARIABLE = "OAKBENCH_ENGINE"
_ENGINES = ("podman", "docker")
_REPOSITORY = "localhost/oakbench"
_QUERY_TIMEOUT_S, _TRANSFER_TIMEOUT_S = 60, 3600
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_HAS_REGISTRY = re.compile(r"(localhost|[^/]*[.:][^/]*)/")
_COPIED_FROM = re.compile(r"(?:--|[=,])from=([^\s,\d][^\s,]*)")
_SHOWN_BYTES, _SHOWN_CHARS = 3000, 200
_log = logging.getLogger(__name__)


class ImageError(OakbenchError):
    """An image could not be built, pulled or unpacked."""


class StoredImage(NamedTuple):
    """An image in the engine's store, with the settings that it gives a container."""

    engine: "Engine"
    id: str
    variables: Mapping[str, str]
    workdir: str
    user: str
    entrypoint: Sequence[str]


@dataclass(frozen=True, slots=True)
class Engine:
    command: tuple[str, ...]
    version: str
    """What it prints for --version."""

    def find(self, name: str) -> StoredImage | None:
        """Return the image if the store has it."""
        result = _run([*self.command, "image", "inspect", "--", name], _QUERY_TIMEOUT_S)
        if result.returncode:
            return None
        entry = json.loads(result.stdout)[0]
        config = entry.get("Config") or {}
        variables = {key: value for key, _, value in (e.partition("=") for e in config.get("Env") or ())}
        return StoredImage(
            self,
            "sha256:" + entry["Id"].removeprefix("sha256:"),
            {"PATH": _USUAL_PATH, **variables},
            config.get("WorkingDir") or "/",
            config.get("User") or "0",
            config.get("Entrypoint") or (),
        )

    def pull(self, name: str, is_stopped: Callable[[], bool]) -> StoredImage:
        """Return the image, from the store if it is there. A name without a registry means Docker Hub."""
        if found := self.find(name):
            return found
        _log.info(f"pulling the image {name}")
        whole = name if _HAS_REGISTRY.match(name) else f"docker.io/{name}"
        self._require(f"{name} cannot be pulled", ["pull", "--", whole], _TRANSFER_TIMEOUT_S, is_stopped)
        return self._stored(whole)

    def build(self, context: Path, timeout_s: float, is_stopped: Callable[[], bool]) -> StoredImage:
        """Return the image of the Dockerfile in `context`, tagged with a digest of its files and bases."""
        files = context_digest(context)
        if found := self.find(self._tag(context, files)):
            return found
        _log.info(f"building the image of {context.parent.name}, which is then cached")
        # Podman's own format has no SHELL instruction.
        own = ["--format", "docker"] if "podman" in self.version.lower() else []
        with tempfile.TemporaryDirectory(prefix="oakbench-") as folder:
            words = [
                "build",
                *own,
                "--force-rm",
                "--iidfile",
                f"{folder}/id",
                "--file",
                f"{context}/Dockerfile",
            ]
            self._require("its image cannot be built", [*words, str(context)], timeout_s, is_stopped)
            image = self._stored(Path(folder, "id").read_text().strip())
        tag = self._tag(context, files)  # the build may have pulled a base
        self._require("its image cannot be tagged", ["tag", image.id, tag], _QUERY_TIMEOUT_S)
        return image

    def export(self, image: StoredImage, target: Path) -> None:
        """Write the image's files as one tar archive. Nothing in the image is run."""
        problem = "its image cannot be exported"
        create = ["create", "--network", "none", "--entrypoint", "/bin/true", image.id]
        container = self._require(problem, create, _TRANSFER_TIMEOUT_S).stdout.decode().split()[-1]
        try:
            self._require(problem, ["export", "--output", str(target), container], _TRANSFER_TIMEOUT_S)
        finally:
            _run([*self.command, "rm", "--force", "--volumes", container], _QUERY_TIMEOUT_S)

    def _tag(self, context: Path, files: str) -> str:
        with (context / "Dockerfile").open("rb") as file:
            parser = DockerfileParser(fileobj=file)
            bases = [
                self.find(name) for name in (*parser.parent_images, *_COPIED_FROM.findall(parser.content))
            ]
        return f"{_REPOSITORY}:{digest_of(files, [base and base.id for base in bases])}"

    def _stored(self, name: str) -> StoredImage:
        if (image := self.find(name)) is None:
            raise ImageError(f"{self.command[0]} reported success, and its store has no image {name}")
        return image

    def _require(
        self,
        problem: str,
        words: Sequence[str],
        timeout_s: float,
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> TimedResult:
        """Run the engine, and return the ends of its output. Raises ImageError or RunStoppedError."""
        with tempfile.TemporaryDirectory(prefix="oakbench-") as folder:
            out, err = Path(folder, "stdout"), Path(folder, "stderr")
            result = run_watched(
                [*self.command, *words], Path("/"), os.environ, timeout_s, (out, err), is_stopped
            )
            result = replace(result, stdout=read_tail(out, _SHOWN_BYTES), stderr=read_tail(err, _SHOWN_BYTES))
        if is_stopped():
            raise RunStoppedError("the trials were stopped")
        if result.returncode == 0:
            return result
        message = f"{problem}: `{self.command[0]} {words[0]}` {_ending(result, timeout_s)}"
        if result.timed_out and words[0] == "build":
            message += "; `build_timeout_sec` in task.toml gives it longer"
        elif result.stdout and result.stderr:
            printed = Secrets.in_variables(os.environ).mask_text(result.stdout.decode(errors="replace"))
            message += f"; its output ends: {' '.join(printed.split())[-_SHOWN_CHARS:]}"
        raise ImageError(message)


def context_digest(context: Path) -> str:
    """Return a digest of the names, modes and contents of the files that a build can read."""
    entries: list[tuple[str, int, str | None]] = []
    for name, status in walk(context):
        path, mode = context / name, status.st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else sha256_of(path) if stat.S_ISREG(mode) else ""
        entries.append((name, mode, content))
    return digest_of(sorted(entries))


def find_engine() -> Engine | str:
    """Return the first engine that works here, or else why there is none."""
    return _find_engine(os.environ.get(VARIABLE, ""), os.environ.get("PATH", ""))


@cache
def _find_engine(named: str, search_path: str) -> Engine | str:
    if named == "none":
        return f"{VARIABLE} is none"
    try:
        commands = [shlex.split(named)] if named.strip() else [[name] for name in _ENGINES]
    except ValueError as error:
        raise InputError(f"{VARIABLE} is not a command: {error}") from error
    problems = []
    for command in commands:
        if not find_program(command[0], search_path):
            problems.append(f"{command[0]} is not installed")
        elif (result := _run([*command, "images", "--quiet"], _QUERY_TIMEOUT_S)).returncode:
            problems.append(f"{command[0]} {_ending(result, _QUERY_TIMEOUT_S)}")
        else:
            version = _run([*command, "--version"], _QUERY_TIMEOUT_S).stdout.decode(errors="replace")
            return Engine(tuple(command), version.strip())
    return ", and ".join(problems)


def _run(argv: Sequence[str], timeout_s: float) -> TimedResult:
    return run_timed(
        argv, cwd="/", env=os.environ, timeout_s=timeout_s, background_wait_s=0, peak_memory=False
    )


def _ending(result: TimedResult, timeout_s: float) -> str:
    return describe_ending(result, timeout_s, {}, Secrets.in_variables(os.environ).mask_text)
