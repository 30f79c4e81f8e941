"""Reads the files of a Harbor job: Harbor's own, and the oakbench.json that holds what Harbor omits."""

import json
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from oakbench.agent_workflow.solvers import NOP, REFERENCE
from oakbench.errors import InputError
from oakbench.rows import SCRIPTED

ORACLE = "oracle"
"""Harbor's name for the agent that runs the reference solution."""
RESULT, CONFIG = "result.json", "config.json"
_HARBOR_SCHEMA_VERSION = 1
_JOB_INFO_FILE, _JOB_INFO_VERSION = "oakbench.json", 1


class SolverIdentity(NamedTuple):
    """The fields that identify a solver in a row."""

    solver: str
    agent: str | None
    model: str | None


class TaskInfo(NamedTuple):
    split: str | None
    host_stood_in: list[str]
    has_reference: bool
    refused: str | None
    """The reason, if the task is skipped."""
    reward_name: str | None = None


@dataclass(frozen=True, slots=True)
class JobInfo:
    """What oakbench knows about a job that it started."""

    benchmark: str
    revision: str | None
    machine: dict[str, Any]
    players: list[SolverIdentity]
    """The solvers that the user asked for. The reference solution runs even if it is not among them."""
    tasks: dict[str, TaskInfo]

    def store(self, job: Path) -> None:
        (job / _JOB_INFO_FILE).write_text(
            json.dumps({"schema_version": _JOB_INFO_VERSION, **asdict(self)}), encoding="utf-8"
        )

    @classmethod
    def stored_in(cls, job: Path) -> "JobInfo | None":
        if not (job / _JOB_INFO_FILE).exists():
            return None
        try:
            fields = json.loads((job / _JOB_INFO_FILE).read_bytes())
            if fields.pop("schema_version") > _JOB_INFO_VERSION:
                raise ValueError("its format is newer than this oakbench reads")
            fields["players"] = [SolverIdentity(*each) for each in fields["players"]]
            fields["tasks"] = {name: TaskInfo(*each) for name, each in fields["tasks"].items()}
            return cls(**fields)
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{job / _JOB_INFO_FILE} cannot be read: {error}") from error


class HarborFile:
    """One of Harbor's JSON files. Reading a value of the wrong type raises an InputError that names it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._data = json.loads(path.read_bytes())
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is torn, or is not JSON ({error}); restore or remove it") from error
        if not isinstance(self._data, dict):
            raise self.format_error("it holds no mapping")

    def format_error(self, why: str) -> InputError:
        return InputError(f"{self.path} is not as Harbor writes it: {why}")

    def get(self, dotted: str, kind: Any = object) -> Any:
        value = self._data
        for key in dotted.split("."):
            if value is not None and not isinstance(value, dict):
                raise self.format_error(f"{dotted} lies in {repr(value)[:40]}")
            value = None if value is None else value.get(key)
        if value is not None and not isinstance(value, kind):
            raise self.format_error(f"{dotted} is {repr(value)[:40]}")
        return value

    def amount(self, dotted: str) -> float | None:
        value: float | None = self.get(dotted, int | float)
        if value is not None and (isinstance(value, bool) or not 0 <= value < float("inf")):
            raise self.format_error(f"{dotted} is {value}")
        return value

    def span_ms(self, phase: str) -> float | None:
        start, end = (self.get(f"{phase}.{name}", str) for name in ("started_at", "finished_at"))
        try:
            span = start and end and datetime.fromisoformat(end) - datetime.fromisoformat(start)
        except (ValueError, TypeError) as error:
            raise self.format_error(f"the times of {phase}: {error}") from error
        return round(span.total_seconds() * 1000, 4) if span and span.total_seconds() > 0 else None


@dataclass(frozen=True, slots=True)
class HarborTrial:
    folder: Path
    task_id: str
    source: str | None
    solver_id: SolverIdentity
    is_pipeline: bool
    result: HarborFile | None
    """None if Harbor was stopped during the trial."""

    @property
    def logs_folder(self) -> Path:
        return self.folder / "verifier"

    @property
    def logs(self) -> frozenset[str]:
        """The names of the files that its verifier left."""
        return frozenset(path.name for path in self.logs_folder.glob("*"))

    @property
    def started(self) -> str:
        """The start time, or a text that sorts after every time if it is unknown."""
        return (self.result and self.result.get("started_at", str)) or "~"


def has_started(job: Path) -> bool:
    return any(job.glob(f"*/{CONFIG}"))


def read_trials(job: Path) -> list[HarborTrial]:
    """Return the job's trials in the order in which they began."""
    folders = {path.parent for name in (RESULT, CONFIG) for path in job.glob(f"*/{name}")}
    if any(next(folder.glob(f"*/{RESULT}"), None) and (folder / "job.log").exists() for folder in folders):
        raise InputError(f"{job} holds jobs; name one, such as {min(folders)}")
    return sorted(map(_read_trial, folders), key=lambda trial: (trial.started, trial.folder))


def _read_trial(folder: Path) -> HarborTrial:
    result = HarborFile(folder / RESULT) if (folder / RESULT).exists() else None
    stored, prefix = (result, "config.") if result else (HarborFile(folder / CONFIG), "")
    if stored.get("schema_version", int) not in (None, _HARBOR_SCHEMA_VERSION):
        raise InputError(f"{stored.path}: its format is not one that this oakbench reads")
    if result and not (result.get("trial_name", str) and result.get("agent_info.name", str)):
        raise result.format_error("it names no trial and agent")
    path, name = (stored.get(f"{prefix}task.{key}", str) for key in ("path", "name"))
    if not (task_id := Path(path).name if path else name):
        raise stored.format_error("it names no task")
    source = stored.get(f"{prefix}task.source", str)
    if identity := stored.get(f"{prefix}agent.kwargs.player", list):
        if len(identity) != len(SolverIdentity._fields) or not all(
            isinstance(word, str | None) for word in identity
        ):
            raise stored.format_error(f"its agent's player is {identity!r}")
        return HarborTrial(folder, task_id, source, SolverIdentity(*identity), True, result)
    names = (
        stored.get(key, str)
        for key in ("agent_info.name", f"{prefix}agent.name", f"{prefix}agent.import_path")
    )
    agent = next(filter(None, names), ORACLE)
    known = {ORACLE: SolverIdentity(REFERENCE, None, SCRIPTED), NOP: SolverIdentity(NOP, NOP, None)}
    solver_id = known.get(agent) or SolverIdentity(agent, agent, stored.get(f"{prefix}agent.model_name", str))
    return HarborTrial(folder, task_id, source, solver_id, False, result)
