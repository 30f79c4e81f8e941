"""A task and a solver's result for it, with the immutable containers that hold their data."""

import contextlib
import gc
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NoReturn

from oakbench.benchmarks.environment import Environment

SPLITS = ("train", "dev", "test")
SOURCE = "source"
"""The key of a task's metadata that says where it was read, for messages."""


def _reject_change(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("a task or trajectory cannot be changed; make a new one with dataclasses.replace")


class FrozenDict(dict[Any, Any]):
    """Cannot be changed, and still compares and serialises as a dict does."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_change

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_change
    append = clear = extend = insert = pop = remove = reverse = sort = _reject_change

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


EMPTY = FrozenDict()
_IMMUTABLE_TYPES = {str, int, float, bool, type(None), FrozenDict, FrozenList}


def freeze(value: Any) -> Any:
    """Return `value` with an immutable copy of every container in it. Other objects are not copied."""
    if type(value) in _IMMUTABLE_TYPES:
        return value
    if type(value) is dict and _IMMUTABLE_TYPES.issuperset(map(type, value.values())):
        return FrozenDict(value)
    if isinstance(value, Mapping):
        return FrozenDict({key: freeze(child) for key, child in value.items()})
    if isinstance(value, list):
        return FrozenList(map(freeze, value))
    if type(value) is tuple:
        return tuple(map(freeze, value))
    return frozenset(value) if isinstance(value, set) else value


def as_text(value: Any) -> str | None:
    """Return a value as the text of an output: JSON for plain data, and `str` for a Fraction or a date."""
    if value is None or isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        return str(value)


@dataclass(frozen=True, slots=True)
class Task:
    """A solver is given `question` and `env`'s working files, and nothing else."""

    task_id: str
    question: str
    ground_truth: Any = field(default=None, hash=False)
    metadata: Mapping[str, Any] = field(default_factory=lambda: EMPTY, hash=False)
    env: Environment | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.task_id, str) or not self.task_id.strip():
            raise ValueError(f"a task_id is text that is not blank, found {self.task_id!r}")
        if not isinstance(self.question, str):
            raise ValueError(f"the question of {self.task_id!r} is not text")
        object.__setattr__(self, "ground_truth", freeze(self.ground_truth))
        object.__setattr__(self, "metadata", freeze(self.metadata))


@dataclass(frozen=True, slots=True)
class Trajectory:
    """One solver's result for one task. Grading returns a new one."""

    task: Task
    output: str | None = None
    metrics: Mapping[str, float] = field(default_factory=lambda: EMPTY, hash=False)
    error: str | None = None
    """Why the score is null."""
    state: Any = field(default=None, hash=False)
    """The simulator's final state."""
    verified: bool = False
    """The task's verifier has run on the solver's work, and `metrics` holds its reward."""
    zero_reason: str | None = None
    """Why the harness gave 0 whatever the tests would say, as for a patch that does not apply."""
    cause: str | None = None
    """What the grader found wrong, in one line."""

    def __post_init__(self) -> None:
        for name, value in self.metrics.items():
            if not isinstance(value, (float, int, Real)) or not math.isfinite(value):
                raise ValueError(f"the metric {name!r} of {self.task_id!r} is not a finite number: {value!r}")
        object.__setattr__(self, "metrics", freeze(self.metrics))
        object.__setattr__(self, "state", freeze(self.state))

    @property
    def task_id(self) -> str:
        return self.task.task_id

    def with_metrics(self, metrics: Mapping[str, float]) -> "Trajectory":
        merged = {**self.metrics, **metrics}
        return Trajectory(
            self.task,
            self.output,
            merged,
            self.error,
            self.state,
            self.verified,
            self.zero_reason,
            self.cause,
        )

    def with_error(self, reason: str) -> "Trajectory":
        """Return a copy whose score is null, with no metrics."""
        return replace(self, metrics={}, error=reason)


@contextlib.contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Stop the cycle collector from scanning a growing heap of tasks, which hold no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
