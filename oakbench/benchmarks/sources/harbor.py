"""Reads Harbor's task folders. See docs/harbor.md."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from oakbench.agent_workflow.sandbox.access import Access
from oakbench.benchmarks.environment import (
    Environment,
    Image,
    Solution,
    Verifier,
)
from oakbench.benchmarks.sources.dockerfile import INSTALLS, DockerfileSteps, read_dockerfile
from oakbench.benchmarks.sources.harbor_rewards import by_reward_file
from oakbench.benchmarks.sources.records import paths_by_split
from oakbench.benchmarks.task import SOURCE, Task
from oakbench.documents import formats
from oakbench.documents.formats import read_text
from oakbench.documents.loading import Place
from oakbench.errors import InputError
from oakbench.execution.limits import Limits

_SETTINGS, _INSTRUCTION = "task.toml", "instruction.md"
_PUBLIC = "public"
_NETWORK_MODES = (_PUBLIC, "no-network", "allowlist")
_VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)(?::-(.*))?\}")
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)
_ENTRYPOINT = re.compile(r"^\s*ENTRYPOINT\s+(?!\[\s*\])", re.M | re.I)
_OTHER_USER = re.compile(r"^\s*USER\s+(?!(root|0)\b)\S", re.M | re.I)
_OWNER_CHECK = re.compile(
    r"\bst_[ug]id\b|\.owner\(\)|\bstat\b.{0,20}%[UGug]\b|\bfind\b.{0,40} -(user|group) "
)
_ISOLATED = re.compile(r"\bisolated\b")
_CANARY = r"<!--.*canary.*-->|#(?=.*canary).*(?:\bGUID\b|[0-9a-f]{8}-[0-9a-f]{4}-|benchmark data).*"
_CANARIES = re.compile(rf"\A(?:\s*(?:{_CANARY})[^\S\n]*(?:\n|\Z))+(?:\s*\n)?", re.I)
"""The lines at the top of an instruction that mark it as benchmark data.

In Markdown, `#` also starts a heading, so such a line needs more than the word "canary".
"""
_SIZE = re.compile(r"\s*([0-9]{1,12}(?:\.[0-9]*)?)([KMG])\s*", re.I)
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}
_UNSUPPORTED = {
    ("steps",): "several steps",
    ("environment", "gpus"): "a GPU",
    ("environment", "tpu"): "a TPU",
    ("environment", "mcp_servers"): "MCP servers",
    ("environment", "healthcheck"): "a service",
}


def _task_folders(folder: Path) -> list[Path]:
    """Return the task folders. One of the two files is enough, so that a missing one is reported."""
    for places in ([folder], sorted(folder.glob("[!.]*")), sorted(folder.glob("tasks/[!.]*"))):
        if found := [
            path for path in places if (path / _SETTINGS).exists() or (path / _INSTRUCTION).exists()
        ]:
            return found
    return []


def holds_tasks(folder: Path) -> bool:
    return bool(_task_folders(folder))


def read(entry: Mapping[str, Any], folder: Path, place: Place) -> dict[str, list[Task]]:
    tasks = {}
    for split, path in paths_by_split(entry, "path", folder, place).items():
        if not (found := _task_folders(path)):
            raise place.error(f"{path} holds no folder with a {_SETTINGS}")
        tasks[split] = [read_task(each, entry.get("reward")) for each in found]
    return tasks


class _TaskToml:
    """Reads the keys of a task.toml that have a meaning here."""

    def __init__(self, path: Path) -> None:
        text = read_text(path, formats.MAX_BYTES)
        self._data, self._place = formats.parse(path, text), Place(path, text)
        self.unset: list[str] = []
        """Variables that Harbor would take from the user's environment."""

    def get(self, keys: tuple[str, ...], kind: Any = object, description: str = "") -> Any:
        value = self._data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None and not isinstance(value, kind):
            raise self._place.at(*keys).error(f"expected {description}, found {value!r}")
        return value

    def seconds(self, table: str, key: str = "timeout_sec") -> float | None:
        return self._positive((table, key), "a number of seconds")

    def network_mode(self, table: str) -> str | None:
        """Return the mode that the task states for the agent or the verifier. Harbor's default is public."""
        for keys in ((name, "network_mode") for name in (table, "environment")):
            if (mode := self.get(keys, str, "a mode")) in _NETWORK_MODES:
                return str(mode)
            if mode is not None:
                raise self._place.at(*keys).error(f"expected {' or '.join(_NETWORK_MODES)}, found {mode!r}")
        is_allowed = self.get(("environment", "allow_internet"), bool, "true or false")
        return None if is_allowed is None else _PUBLIC if is_allowed else "no-network"

    def access(self, table: str) -> Access:
        user = self.get((table, "user"), str | int, "a user's name or number")
        return Access(None if user is None else str(user), self.network_mode(table) in (None, _PUBLIC))

    def has_separate_verifier(self) -> bool:
        mode = self.get(("verifier", "environment_mode"))
        if mode not in (None, "shared", "separate"):
            place = self._place.at("verifier", "environment_mode")
            raise place.error(f'expected "shared" or "separate", found {mode!r}')
        return mode == "separate" or self.get(("verifier", "environment")) is not None

    def limits(self) -> Limits:
        cpus = self._positive(("environment", "cpus"), "a number of CPUs", finite=True)
        return Limits(cpus, self._megabytes("memory"), self._megabytes("storage"))

    def _positive(self, keys: tuple[str, ...], description: str, finite: bool = False) -> float | None:
        value: float | None = self.get(keys, int | float, description)
        if value is not None and (isinstance(value, bool) or not value > 0 or (finite and value == math.inf)):
            raise self._place.at(*keys).error(f"expected {description} above 0, found {value!r}")
        return value

    def _megabytes(self, name: str) -> int | None:
        """Return a size limit in megabytes. Older tasks write `memory = "2G"` for `memory_mb = 2048`."""
        value = self._positive(("environment", f"{name}_mb"), "a number of megabytes", finite=True)
        if (
            value is None
            and (text := self.get(("environment", name), str, 'a size such as "2G"')) is not None
        ):
            if not (size := _SIZE.fullmatch(text)) or not float(size[1]):
                raise self._place.at("environment", name).error(
                    f'expected a size such as "2G", found {text!r}'
                )
            value = float(size[1]) * _MEGABYTES[size[2].upper()]
        return None if value is None else math.ceil(value)

    def variables(self, table: str) -> dict[str, str]:
        found = {}
        for name, value in (self.get((table, "env"), dict, "a table") or {}).items():
            template = _VARIABLE_REFERENCE.fullmatch(str(value))
            if template and template[2] is None:
                self.unset.append(template[1])
            found[name] = (template[2] or "") if template else str(value)
        return found


def read_task(folder: Path, reward_name: str | None = None) -> Task:
    settings, context = _TaskToml(folder / _SETTINGS), folder / "environment"
    dockerfile = _dockerfile_steps(settings, context)
    variables = dockerfile.variables | settings.variables("environment")
    exported = "".join(
        f"export {shlex.quote(f'{n}={v}')}; " for n, v in settings.variables("solution").items()
    )

    def solution(script: Path) -> Solution:
        inside = Path("/solution", script.relative_to(folder / "solution"))
        return Solution(exported + _command_for(inside), {"/solution": folder / "solution"})

    solve, test = folder / "solution/solve.sh", folder / "tests/test.sh"
    if not test.is_file() and not settings.get(("steps",)) and not settings.has_separate_verifier():
        raise InputError(f"{test}: the task has no verifier; add this file")
    verifier = Verifier(
        _command_for(Path("/tests/test.sh")),
        {"/tests": folder / "tests"},
        partial(by_reward_file, name=reward_name),
        settings.seconds("verifier") or 600,
        settings.variables("verifier"),
        reward_name=reward_name,
    )
    unsupported = next(_unsupported_needs(settings, context), None)
    env = Environment(
        workdir=settings.get(("environment", "workdir"), str, "a path") or dockerfile.workdir,
        setup=tuple(dockerfile.setup),
        variables=variables,
        tools=tuple(dockerfile.tools),
        installs=tuple(dockerfile.installs),
        lacks=unsupported or dockerfile.lacks or _unchecked_download(solve, test),
        image=None if unsupported else _image(settings, context, solve, test),
        needs_network=settings.network_mode("agent") == _PUBLIC,
        answer_file=None,
        reference=solution(solve) if solve.is_file() else None,
        partials={path.stem: solution(path) for path in sorted(folder.glob("solution/partial/*.sh"))},
        verifier=verifier,
        timeout_s=settings.seconds("agent"),
        limits=settings.limits(),
    )
    question = "" if settings.get(("steps",)) else read_text(folder / _INSTRUCTION, formats.MAX_BYTES)
    metadata = {**(settings.get(("metadata",), dict, "a table") or {}), SOURCE: str(folder)}
    return Task(folder.resolve().name, _CANARIES.sub("", question), None, metadata, env)


def _command_for(inside: Path) -> str:
    """Return bash that runs a script as Harbor does: by its `#!` line, if it has one."""
    word = shlex.quote(str(inside))
    return f"chmod +x {word}; {word}"


def _dockerfile_steps(settings: _TaskToml, context: Path) -> DockerfileSteps:
    if (context / "Dockerfile").is_file():
        return read_dockerfile(read_text(context / "Dockerfile", formats.MAX_BYTES), context)
    image = settings.get(("environment", "docker_image"), str, "an image's name")
    text = f"FROM {image or 'debian'}\nWORKDIR /app\n"
    if context.is_dir():
        text += "COPY . .\n"
    return read_dockerfile(text, context)


def _image(settings: _TaskToml, context: Path, solve: Path, test: Path) -> Image | None:
    name = settings.get(("environment", "docker_image"), str, "an image's name")
    has_dockerfile = (context / "Dockerfile").is_file()
    if not (name or has_dockerfile):
        return None
    solver, verifier = settings.access("agent"), settings.access("verifier")
    tests = "\n".join(_script(path) for path in test.parent.iterdir() if path.suffix in (".sh", ".py"))
    dockerfile = _script(context / "Dockerfile")
    unsupported = None
    if "allowlist" in map(settings.network_mode, ("agent", "verifier")):
        unsupported = "oakbench cannot limit its network to a list of hosts"
    elif found := _OWNER_CHECK.search(tests):
        unsupported = f"its tests look at who owns a file (`{found[0]}`), and the sandbox has only one user"
    elif not solve.is_file() and _ENTRYPOINT.search(dockerfile):
        unsupported = (
            "its entrypoint may start a service, and no reference solution shows that it works without"
        )
    downloads = [
        INSTALLS.search(_script(path)) for path, who in ((solve, solver), (test, verifier)) if who.network
    ]
    return Image(
        name=name,
        context=context.absolute() if has_dockerfile else None,
        build_timeout_s=settings.seconds("environment", "build_timeout_sec") or 600,
        workdir=settings.get(("environment", "workdir"), str, "a path"),
        setup=({".": context},) if context.is_dir() and not has_dockerfile else (),
        variables=settings.variables("environment"),
        solver=solver,
        verifier=verifier._replace(runs_isolated=bool(_ISOLATED.search(tests))),
        is_preferred=bool(any(downloads) or solver.user or verifier.user or _OTHER_USER.search(dockerfile)),
        unsupported=unsupported,
    )


def _script(path: Path) -> str:
    """Return a script without its comments, or nothing if it is missing."""
    return _COMMENT.sub("", path.read_text(encoding="utf-8", errors="replace")) if path.is_file() else ""


def _unchecked_download(solve: Path, test: Path) -> str | None:
    """Return a reason to skip a verifier that downloads, if no reference would show that it fails offline."""
    found = None if solve.is_file() else INSTALLS.search(_script(test))
    return found and f"its verifier runs `{found[0]}`, and no reference solution shows that it works offline"


def _unsupported_needs(settings: _TaskToml, context: Path) -> Iterator[str]:
    yield from (f"it needs {description}" for keys, description in _UNSUPPORTED.items() if settings.get(keys))
    if settings.has_separate_verifier():
        yield "it needs a separate container for its verifier"
    yield from (f"it needs the services of {path.name}" for path in context.glob("*compose.y*ml"))
    yield from (f"it needs your variable {name}, and none is passed on" for name in settings.unset)
    if settings.get(("environment", "os")) not in (None, "linux"):
        yield "it needs another operating system"
