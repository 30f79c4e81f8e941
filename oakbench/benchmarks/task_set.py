"""Selects a run's tasks and solvers from the task lane's settings, and checks that they can be used."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from oakbench.agent_workflow import solvers
from oakbench.agent_workflow.sandbox.engine import context_digest
from oakbench.agent_workflow.sandbox.task_sandbox import AUTO, Host
from oakbench.agent_workflow.setup import AgentSetup, AgentVariant
from oakbench.agent_workflow.solvers import NOP, PARTIAL, REFERENCE, Solver, SolverSettings, set_up_solvers
from oakbench.benchmarks.base import Benchmark
from oakbench.benchmarks.environment import Environment, Solution, solution_that_answers
from oakbench.benchmarks.placement import uses_image, why_skipped
from oakbench.benchmarks.registry import load_benchmark
from oakbench.benchmarks.task import SPLITS, Task
from oakbench.catalog import Catalog
from oakbench.documents.files import sha256_of
from oakbench.errors import InputError, unknown
from oakbench.rows import SCRIPTED
from oakbench.runner.setup import FIXED
from oakbench.scenarios.lanes import Profile

ALL = "all"
TASK_ROW = "task.run"


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskSettings(SolverSettings):
    """Each field holds the flag of the same name."""

    benchmark: str | None = None
    dataset: str | None = None
    split: str | None = None
    tasks: tuple[str, ...] | None = None
    play: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    """The solutions that the scripted model plays at an agent's visits. The last one repeats."""
    k: tuple[int, ...] | None = None


class SelectedTask(NamedTuple):
    split: str
    task: Task


@dataclass(frozen=True, slots=True)
class TaskSet:
    benchmark: Benchmark
    tasks: Mapping[str, SelectedTask]
    """The tasks, keyed by the `scenario` of their rows."""
    solvers: Mapping[str, Solver]
    pipeline_agents: tuple[str, ...]
    play: tuple[str, ...]
    host: Host
    agent_setup: AgentSetup

    def why_not(self, env: Environment) -> str | None:
        """Return why this machine must skip a task, or None if it can run it."""
        return why_skipped(self.host, env, sandboxed=not self.agent_setup.settings.no_sandbox)

    def uses_image(self, env: Environment) -> bool:
        return not self.agent_setup.settings.no_sandbox and uses_image(self.host, env)

    def why_not_by(self, variant: AgentVariant, task: Task) -> str | None:
        """Return why this kind of solver cannot try the task, or None if it can."""
        env = environment_of(task)
        if variant.is_chat and (
            env.setup or not (env.answer_file or env.simulator) or (env.simulator and env.verifier)
        ):
            return "needs_agent: the task is work on files, which a chat cannot do"
        if (
            variant.acts
            and variant.model != SCRIPTED
            and variant.agent != NOP
            and self.benchmark.needs_conversation(task)
        ):
            return "needs_chat: the task is a conversation with tools, which only --solver chat can hold"
        return None

    def provenance(self) -> dict[str, Any]:
        """Describe the benchmark. The digest shows a resumed run or a driver if tasks or grading changed."""
        digest = hashlib.sha256(ascii(self.benchmark.metadata.get("grader")).encode())
        digest_of = cache(_tree_digest)
        for name, selected in self.tasks.items():
            digest.update(ascii((name, *_score_inputs(selected.task, digest_of))).encode())
            env = environment_of(selected.task)
            if (image := env.image) and (env.lacks or env.installs) and self.uses_image(env):
                files = image.context and context_digest(image.context)
                digest.update(ascii((image.name, files, image.solver, image.verifier)).encode())
        return {
            "name": self.benchmark.name,
            "revision": revision_of(self.benchmark),
            "tasks": len(self.tasks),
            "digest": digest.hexdigest(),
        }


def _score_inputs(task: Task, digest_of: Callable[[Path], str]) -> Iterator[object]:
    """Yield everything that can change a task's score, in a form that does not depend on its location."""
    env, truth = environment_of(task), task.ground_truth
    yield task.question, sorted(map(ascii, truth)) if isinstance(truth, frozenset) else truth
    yield env.workdir, env.variables, env.timeout_s
    if any(env.limits):
        yield env.limits
    yield env.verifier and (env.verifier.variables, env.verifier.timeout_s)
    if env.verifier and env.verifier.reward_name:
        yield env.verifier.reward_name
    steps = list(env.setup)
    for part in filter(None, (env.verifier, env.reference, *env.partials.values())):
        steps += part.script, part.files
    for step in steps:
        for place, source in [("", step)] if isinstance(step, str) else step.items():
            yield (
                place,
                digest_of(source) if isinstance(source, Path) else None if callable(source) else source,
            )


def _tree_digest(path: Path) -> str:
    files = sorted(
        each for each in (path, *path.rglob("*")) if each.is_file() and "__pycache__" not in each.parts
    )
    return hashlib.sha256(
        ascii([(str(f.relative_to(path)), sha256_of(f)) for f in files]).encode()
    ).hexdigest()


def environment_of(task: Task) -> Environment:
    return task.env or Environment()


def solution_of(benchmark: Benchmark, task: Task, name: str) -> Solution | None:
    env = environment_of(task)
    if name != REFERENCE:
        return env.partials.get(name)
    if env.reference:
        return env.reference
    if env.answer_file is None or (output := benchmark.reference_output(task)) is None:
        return None
    return solution_that_answers(output, env.answer_file)


def revision_of(benchmark: Benchmark) -> str:
    return str(benchmark.metadata["revision"])


def scenario_name(benchmark: str, task_id: str) -> str:
    return f"{benchmark}/{task_id}"


def load_task_set(
    settings: TaskSettings, data: str | None, catalog: Catalog, profile: Profile, probe: bool
) -> TaskSet:
    """Load the selected tasks and solvers. Raises InputError for anything that would stop the run."""
    if settings.instruction_levels:
        raise InputError("--instruction-levels would change nothing: a task brings its own words; drop it")
    benchmark = load_benchmark(
        str(settings.benchmark or profile.benchmark), data_dir=data, dataset=settings.dataset
    )
    tasks = {
        scenario_name(benchmark.name, task.task_id): SelectedTask(split, task)
        for split, task in select_tasks(benchmark, settings.split, settings.tasks)
    }
    chosen = solvers.read_solvers(settings.solver or (REFERENCE,), catalog, data, settings.model or ())
    known = {REFERENCE, *(name for each in tasks.values() for name in environment_of(each.task).partials)}
    played = tuple(name.removeprefix(PARTIAL) for name in settings.play or (REFERENCE,))
    if missing := {*played, *(solver.solution for solver in chosen.values() if solver.solution)} - known:
        raise InputError(unknown("solution", min(missing), known))
    if settings.play and settings.live:
        raise InputError("--play is for the scripted model; drop it, or --live")
    host = Host(settings.tools or (), bool(settings.host_stands_in), settings.containers or AUTO)
    host.check()
    runs_programs = any(each.task.env for each in tasks.values()) or not all(
        s.chat_model for s in chosen.values()
    )
    agent_setup, agents = set_up_solvers(chosen, settings, catalog, profile, probe and runs_programs)
    agent_setup = replace(agent_setup, sandbox=agent_setup.sandbox.hiding(ground_truth_paths(benchmark)))
    return TaskSet(benchmark, tasks, chosen, agents, played, host, agent_setup)


def ground_truth_paths(benchmark: Benchmark) -> Iterator[Path]:
    """Yield the paths that hold answers. They include a subclass's source, which the sandbox might show."""
    yield from benchmark.folders
    module = sys.modules.get(type(benchmark).__module__.partition(".")[0])
    if file := getattr(module, "__file__", None):
        source = Path(file)
        package = source.name == "__init__.py"
        yield from (
            [source.parent] if package else [source, *source.parent.glob(f"__pycache__/{source.stem}.*")]
        )


def by_split(benchmark: Benchmark) -> dict[str, tuple[Task, ...]]:
    return dict(zip(SPLITS, (benchmark.train, benchmark.dev, benchmark.test), strict=True))


def select_tasks(
    benchmark: Benchmark, split: str | None = None, globs: Sequence[str] | None = None
) -> list[tuple[str, Task]]:
    """Return the matching tasks with their splits, in order. Every glob or literal id must match a task."""
    splits = {name: tasks for name, tasks in by_split(benchmark).items() if tasks}
    split = split or _default_split(benchmark.name, list(splits))
    if split not in (*SPLITS, ALL):
        raise InputError(unknown("split", split, (*SPLITS, ALL)))
    if split not in (*splits, ALL):
        raise InputError(f"{benchmark.name} has no {split} tasks; pass --split {' or '.join(splits)}")
    everything = [(name, task) for name, tasks in splits.items() for task in tasks]
    pool = [pair for pair in everything if split in (pair[0], ALL)]
    if not globs:
        return pool
    ids = {task.task_id for _, task in pool}
    wanted: set[str] = set()
    for glob in globs:
        if not (found := {glob} if glob in ids else {each for each in ids if fnmatchcase(each, glob)}):
            other = next((name for name, task in everything if fnmatchcase(task.task_id, glob)), None)
            hint = f"pass --split {other}" if other else f"its ids look like {pool[0][1].task_id!r}"
            raise InputError(f"--tasks {glob!r} matches no task of {benchmark.name}, split {split}; {hint}")
        wanted |= found
    return [pair for pair in pool if pair[1].task_id in wanted]


def _default_split(name: str, splits: list[str]) -> str:
    if "test" not in splits and len(splits) > 1:
        raise InputError(f"{name} has no test tasks; pass --split {' or '.join(splits)}")
    return splits[-1]
