"""Checks that a benchmark passes its reference solutions and fails the others.

`benchmark validate` checks every task. `oakbench lint` checks only what needs no process.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from oakbench.agent_workflow.solvers import NOP, PARTIAL, REFERENCE
from oakbench.benchmarks.base import Benchmark
from oakbench.benchmarks.grading import grade_of
from oakbench.benchmarks.registry import benchmarks_in
from oakbench.benchmarks.scores import grade_safely, score_of
from oakbench.benchmarks.task import SOURCE, Task, Trajectory
from oakbench.benchmarks.task_set import ALL, environment_of, select_tasks
from oakbench.documents.data_folders import DataFolders
from oakbench.errors import InputError
from oakbench.results.artifacts import trial_name
from oakbench.rows import Row

_MOST_FAULTS_SHOWN = 10


class TaskValidation(NamedTuple):
    task_id: str
    solver: str
    fault: str | None = None
    skip_reason: str | None = None
    trial: str | None = None
    """The name by which `show` knows it, if anything was kept of it."""


def solvers_for(tasks: Iterable[Task]) -> tuple[str, ...]:
    partials = dict.fromkeys(name for task in tasks for name in environment_of(task).partials)
    return REFERENCE, NOP, *(PARTIAL + name for name in partials)


def validate_outputs(benchmark: Benchmark, tasks: Sequence[Task]) -> Iterator[TaskValidation]:
    """Validate tasks that have no environment, which needs no trial."""
    for solver, outputs in ((REFERENCE, map(benchmark.reference_output, tasks)), (NOP, [None] * len(tasks))):
        for graded in grade_safely(benchmark, list(map(Trajectory, tasks, outputs))):
            verdict = grade_of(benchmark, graded)
            if solver == REFERENCE and graded.output is None:
                yield TaskValidation(graded.task_id, solver, "it has no reference solution")
            elif isinstance(verdict, str):
                yield TaskValidation(graded.task_id, solver, f"the verifier is broken: {verdict}")
            else:
                yield TaskValidation(graded.task_id, solver, _fault(solver, verdict.score))


def validate_rows(rows: Iterable[Row]) -> Iterator[TaskValidation]:
    for row in rows:
        task_id, solver, why = row["task_id"], row["solver"], row["skip_reason"] or row["detail"]
        cannot_run = str(row["skip_reason"]).startswith(("needs_container", "not_"))
        trial = trial_name(row) if "artifacts" in row else None
        if row["score"] is not None:
            yield TaskValidation(task_id, solver, _fault(solver, row["score"]), trial=trial)
        elif solver == REFERENCE and cannot_run:
            yield TaskValidation(task_id, solver, skip_reason=why, trial=trial)
        elif solver == REFERENCE or (row["status"] != "skipped" and row["reference_passed"] is not False):
            yield TaskValidation(task_id, solver, why, trial=trial)


def _fault(solver: str, score: float) -> str | None:
    if solver == REFERENCE:
        return None if score == 1 else f"it must pass, and scored {score:g}"
    return "it must fail, and passed" if score == 1 else None


def lint_benchmarks(folders: DataFolders) -> Iterator[str]:
    for name, benchmark in benchmarks_in(folders).items():
        try:
            found = list(_lint_benchmark(benchmark))
        except InputError as error:
            found = [str(error)]
        yield from found[:_MOST_FAULTS_SHOWN]
        if len(found) > _MOST_FAULTS_SHOWN:
            yield f"{name}: and {len(found) - _MOST_FAULTS_SHOWN:,} more"


def _lint_benchmark(benchmark: Benchmark) -> Iterator[str]:
    if benchmark.installs_its_tasks:
        return
    tasks = [task for _, task in select_tasks(benchmark, ALL)]
    smoke = benchmark.metadata["smoke_task"]
    if smoke not in {task.task_id for task in benchmark.test or benchmark.dev or benchmark.train}:
        yield f"{benchmark.name}: the smoke_task {smoke!r} is no task of its default split"
    answered = [
        Trajectory(task, benchmark.reference_output(task))
        for task in tasks
        if _is_graded_by_output_only(task)
    ]
    for graded in grade_safely(benchmark, answered):
        where = graded.task.metadata.get(SOURCE, benchmark.name)
        if (reward := score_of(benchmark, graded)) is None:
            yield f"{where}: {graded.task_id}: {str(graded.error).removeprefix(f'{where}: ')}"
        elif graded.output is not None and reward.score < 1:
            yield f"{where}: {graded.task_id}: its reference output scores {reward.score:g}, not 1"


def _is_graded_by_output_only(task: Task) -> bool:
    return task.env is None or not (task.env.verifier or task.env.simulator or task.env.reference)
