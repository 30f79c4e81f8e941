"""The base class of every benchmark, its default metadata, and the division of its tasks into splits."""

import contextlib
import hashlib
import math
import os
import threading
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oakbench.agent_workflow.conversation import Conversation
from oakbench.benchmarks.conversations import usual_conversation
from oakbench.benchmarks.environment import BrokenVerifierError
from oakbench.benchmarks.graders import exact
from oakbench.benchmarks.task import (
    SOURCE,
    SPLITS,
    FrozenDict,
    Task,
    Trajectory,
    as_text,
    freeze,
    garbage_collection_paused,
)
from oakbench.errors import InputError, OakbenchError

if TYPE_CHECKING:
    from oakbench.documents.loading import Place

UNVERSIONED = "unversioned"
DEFAULTS = freeze(
    {
        "revision": UNVERSIONED,
        "dependencies": [],
        "services": [],
        "track": "agent-default",
        "solvers": ["reference"],
        "smoke_task": None,
    }
)
Splits = tuple[tuple[Task, ...], tuple[Task, ...], tuple[Task, ...]]
UNSPLIT = ""
"""The key for the tasks of a source that has no splits of its own."""


class Benchmark(ABC):
    """Tasks and their grading. A subclass defines `load`, and also `grade` unless answers match exactly."""

    name: str
    description: str = ""
    metadata: Mapping[str, Any] = FrozenDict()
    primary_metric: str = "accuracy"
    folders: tuple[Path, ...] = ()
    """The paths that hold its ground truth."""
    tool_folders: tuple[str, ...] = ()
    """Folders of programs that `grade` puts on its verifiers' PATH."""
    installs_its_tasks: bool = False
    """If true, commands that go through every benchmark do not load it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.metadata = _MetadataDescriptor(cls.metadata)  # type: ignore[assignment]

    @abstractmethod
    def load(self) -> Splits:
        """Return the train, dev and test tasks."""

    @cached_property
    def _splits(self) -> Splits:
        try:
            return checked_splits(self.name, self.load())
        except OakbenchError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.name}: load() raised {type(error).__name__}: {error}") from error

    @property
    def train(self) -> tuple[Task, ...]:
        return self._splits[0]

    @property
    def dev(self) -> tuple[Task, ...]:
        return self._splits[1]

    @property
    def test(self) -> tuple[Task, ...]:
        return self._splits[2]

    def grade(self, trajectories: Iterable[Trajectory]) -> list[Trajectory]:
        """Return graded copies, in order. Each has the primary metric, from 0 to 1, or else an `error`."""
        given = list(trajectories)
        if len(given) < 2:
            return list(map(self._grade_one, given))
        pool, stopping = ThreadPoolExecutor(os.cpu_count()), threading.Event()
        try:
            sandboxed = {
                index: pool.submit(self._grade_one, trajectory, stopping.is_set)
                for index, trajectory in enumerate(given)
                if self._needs_sandbox(trajectory)
            }
            with contextlib.nullcontext() if sandboxed else garbage_collection_paused():
                return [
                    sandboxed[index].result() if index in sandboxed else self._grade_one(trajectory)
                    for index, trajectory in enumerate(given)
                ]
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)

    def reference_output(self, task: Task) -> str | None:
        """Return an output that must score 1, or None if there is none. The default is the ground truth."""
        is_exact = type(self).grade is Benchmark.grade and not (task.env and task.env.verifier)
        return exact.reference({}, task.ground_truth) if is_exact else as_text(task.ground_truth)

    def converse(self, task: Task) -> Conversation:
        """Hold the task's side of a conversation with the solver `chat`."""
        return usual_conversation(task)

    def needs_conversation(self, task: Task) -> bool:
        """Return whether the question alone is too little to solve the task, so that agents must skip it."""
        return False

    def category_of(self, task: Task) -> str | None:
        """Return the part of the benchmark that the task belongs to, if scores are also given by part."""
        return None

    def _matches(self, truth: Any, output: str | None) -> bool:
        return exact.matches({}, truth, output)

    def _needs_sandbox(self, trajectory: Trajectory) -> bool:
        """Return whether a verifier has yet to run. A missing answer scores 0 without running it."""
        env = trajectory.task.env
        if not (env and env.verifier) or trajectory.error is not None or trajectory.verified:
            return False
        return trajectory.output is not None or not env.takes_output

    def _grade_one(
        self, trajectory: Trajectory, is_stopped: Callable[[], bool] = lambda: False
    ) -> Trajectory:
        task = trajectory.task
        if trajectory.error is not None:
            return trajectory.with_error(trajectory.error)
        if self._needs_sandbox(trajectory):
            from oakbench.benchmarks.outputs import verify_output  # it imports this module

            reference = self.reference_output(task)
            return verify_output(trajectory, self.primary_metric, reference, is_stopped, self.tool_folders)
        if task.env and task.env.verifier:
            return trajectory.with_metrics({} if trajectory.verified else {self.primary_metric: 0.0})
        try:
            score = float(self._matches(task.ground_truth, trajectory.output))
        except BrokenVerifierError as error:
            where = f"{task.metadata[SOURCE]}: " if SOURCE in task.metadata else ""
            return trajectory.with_error(f"{where}{error}")
        return trajectory.with_metrics({self.primary_metric: score})


class _MetadataWithDefaults(Mapping[str, Any]):
    """A benchmark's metadata, with a default for each key that oakbench reads.

    Only the default `smoke_task` loads the tasks, so `load` itself may read the other keys.
    """

    def __init__(self, given: Mapping[str, Any], benchmark: "Benchmark") -> None:
        self._values = {**DEFAULTS, **given}
        self._benchmark = benchmark

    def __getitem__(self, key: str) -> Any:
        if key == "smoke_task" and self._values[key] is None:
            return (self._benchmark.test or self._benchmark.dev or self._benchmark.train)[0].task_id
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class _MetadataDescriptor:
    """Adds defaults to `metadata`, whether that is a class attribute, a property or set on the instance."""

    def __init__(self, declared: Any) -> None:
        self._declared = declared

    def __get__(self, benchmark: "Benchmark | None", owner: type) -> Any:
        if benchmark is None:
            return self._declared
        given = vars(benchmark).get("metadata", self._declared)
        return _MetadataWithDefaults(
            given.__get__(benchmark, owner) if hasattr(given, "__get__") else given, benchmark
        )

    def __set__(self, benchmark: "Benchmark", given: Mapping[str, Any]) -> None:
        vars(benchmark)["metadata"] = given


def checked_splits(name: str, loaded: Any) -> Splits:
    """Return the result of `load`, after checking that it is three sequences of tasks with distinct ids."""
    if not (
        isinstance(loaded, Sequence) and len(loaded) == 3 and all(hasattr(s, "__iter__") for s in loaded)
    ):
        raise InputError(f"{name}: load() must return three tuples of Task: train, dev and test")
    train, dev, test = map(tuple, loaded)
    if not_tasks := [task for task in (*train, *dev, *test) if not isinstance(task, Task)]:
        raise InputError(f"{name}: load() returned a {type(not_tasks[0]).__name__} where a Task belongs")
    if not (train or dev or test):
        raise InputError(f"{name}: it has no tasks")
    check_unique_ids(name, dict(zip(SPLITS, (train, dev, test), strict=True)))
    return train, dev, test


def check_unique_ids(name: str, by_split: Mapping[str, Sequence[Task]]) -> None:
    ids = [task.task_id for tasks in by_split.values() for task in tasks]
    if len(set(ids)) == len(ids):
        return
    seen: dict[str, tuple[str, Task]] = {}
    for split, tasks in by_split.items():
        for task in tasks:
            if task.task_id in seen:
                earlier, first = seen[task.task_id]
                overlap = "" if earlier == split else f", so the {earlier} and {split} splits overlap"
                also = f" (first at {first.metadata[SOURCE]})" if SOURCE in first.metadata else ""
                where = task.metadata.get(SOURCE, name)
                raise InputError(f"{where}: duplicate task id {task.task_id!r}{also}{overlap}; keep one")
            seen[task.task_id] = split, task


def divide_into_splits(
    tasks: Sequence[Task], rule: Mapping[str, Any], place: "Place"
) -> dict[str, list[Task]]:
    """Assign each task to a split by a hash of the seed and its id. A split keeps the source's order."""
    if ("ratios" in rule) == ("counts" in rule):
        raise place.error("give either `ratios` or `counts`")
    hashes = [_seeded_hash(rule.get("seed", 0), task.task_id) for task in tasks]
    if "ratios" in rule:
        names = _by_ratio(hashes, rule["ratios"], place.at("ratios"))
    else:
        names = _by_count(hashes, rule["counts"], place.at("counts"))
    return {split: [t for t, name in zip(tasks, names, strict=True) if name == split] for split in SPLITS}


def _seeded_hash(seed: int, task_id: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}:{task_id}".encode(errors="replace")).digest()[:8])


def _by_ratio(hashes: list[int], ratios: Mapping[str, float], place: "Place") -> list[str]:
    if not math.isclose(total := sum(ratios.values()), 1, abs_tol=1e-6):
        raise place.error(f"the ratios add up to {total:g}; make them add up to 1")
    names = [split for split in SPLITS if ratios.get(split)]
    ends = list(accumulate(int(ratios[name] * 2**64) for name in names[:-1]))
    return [names[bisect(ends, value)] for value in hashes]


def _by_count(hashes: list[int], counts: Mapping[str, int], place: "Place") -> list[str]:
    remainder = len(hashes) - sum(counts.values())
    unnamed = [split for split in ("test", "train", "dev") if split not in counts]
    if remainder < 0 or (remainder and not unnamed):
        raise place.error(
            f"the counts add up to {sum(counts.values()):,}, and the source has {len(hashes):,} tasks; "
            "leave one split out, and it takes the rest"
        )
    sizes = {**counts, **dict.fromkeys(unnamed[:1], remainder)}
    labels = [split for split in SPLITS if split in sizes for _ in range(sizes[split])]
    by_index = dict(zip(sorted(range(len(hashes)), key=hashes.__getitem__), labels, strict=True))
    return [by_index[index] for index in range(len(hashes))]
