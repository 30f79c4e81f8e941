"""Grades each solver's samples, and sums them up with the statistics of a run's report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from oakbench.benchmarks import Benchmark, Task, Trajectory
from oakbench.benchmarks.answers import Answer
from oakbench.benchmarks.grading import VERIFIER_ERROR
from oakbench.benchmarks.scores import grade_safely
from oakbench.benchmarks.task import garbage_collection_paused
from oakbench.benchmarks.task_set import ALL, revision_of, select_tasks
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.documents.units import plural
from oakbench.errors import InputError
from oakbench.reporting.success import SubjectSuccess, Success, compare_with_baseline, successes
from oakbench.reporting.trials import COSTS, GRADED_ANSWERS, Cohort, Column, ScoredTrial, SubjectTrials

_VERSION = 1

GivenAnswers = Mapping[str, str | Sequence[str | Answer | None] | None]
"""A solver's output for each task id, or a list of them."""


class GradedSample(NamedTuple):
    number: int
    """Its place among the samples of its task, from 1."""
    trajectory: Trajectory
    cost_usd: float | None


@dataclass(frozen=True)
class Evaluation:
    benchmark: Benchmark
    splits: Mapping[str, str]
    """The split of each selected task."""
    samples: Mapping[str, Sequence[GradedSample]]
    """By solver. A task with no answer has as many empty ones as the solver's other tasks have at least."""
    unselected: Mapping[str, int]
    k: Sequence[int] | None

    @cached_property
    @garbage_collection_paused()
    def _records(self) -> dict[str, SubjectTrials]:
        records, metric = {name: SubjectTrials() for name in self.samples}, self.benchmark.primary_metric
        no_costs = (None,) * len(COSTS)
        for name, record in records.items():
            for number, graded, cost in self.samples[name]:
                if cost is not None or graded.error is None:
                    record.spent[graded.task_id, number] = None, cost
                if graded.error is not None:
                    record.left_out[VERIFIER_ERROR] += 1
                    continue
                score, key = graded.metrics[metric], (graded.task_id, None)
                costs = no_costs if cost is None else tuple(cost if n == "cost_usd" else None for n in COSTS)
                record.scenarios.setdefault(key, {})[None, number] = ScoredTrial(score == 1, costs, score)
                if category := self.benchmark.category_of(graded.task):
                    record.categories[key] = category
        return records

    @cached_property
    @garbage_collection_paused()
    def success(self) -> Success:
        """The figures that a report of the stored rows gives."""
        benchmark, splits = self.benchmark, "+".join(dict.fromkeys(self.splits.values()))
        cohort = Cohort(
            "task", None, DEFAULT_TRACK, *(None,) * 4, benchmark.name, revision_of(benchmark), splits
        )
        columns = {Column(GRADED_ANSWERS, None, name): record for name, record in self._records.items()}
        return next(successes({cohort: columns}, [GRADED_ANSWERS], ks=self.k))

    @property
    def is_simple(self) -> bool:
        """Whether there is only a score to give: one solver, one sample a task, and no cost or category."""
        first, *others = self.success.subjects
        has_cost = first.totals["cost_usd"].at_least is not None
        has_repeats = len(self.samples[first.subject]) > len(self.splits)
        return not (others or has_repeats or has_cost or first.by_category or self.k)

    def missing(self, solver: str) -> int:
        """Return the number of selected tasks that the solver has no output for."""
        graded = (sample.trajectory for sample in self.samples[solver])
        return len(self.splits) - len({each.task_id for each in graded if each.output is not None})

    def summary(self, brief: bool = False) -> dict[str, Any]:
        """Return what `benchmark grade` prints. With `brief`, that is only one solver's counts and score."""
        head = {
            "schema_version": _VERSION,
            "benchmark": self.benchmark.name,
            "revision": revision_of(self.benchmark),
            "splits": list(dict.fromkeys(self.splits.values())),
            "metric": self.benchmark.primary_metric,
        }
        results = self.success.subjects
        if len(results) == 1:
            head |= self._counts(results[0])
        if brief:
            return head
        solvers = [{"name": each.subject, **self._counts(each), **_estimates(each)} for each in results]
        return head | {"solvers": solvers, "differences": list(self._differences())}

    def _counts(self, result: SubjectSuccess) -> dict[str, Any]:
        graded = [sample.trajectory for sample in self.samples[result.subject]]
        return {
            "passed": result.solved,
            "total": result.trials,
            "score": result.mean_score,
            "missing": self.missing(result.subject),
            "unselected": self.unselected[result.subject],
            "null": len(graded) - result.trials,
            "null_reasons": {each.task_id: each.error for each in graded if each.error is not None},
            "zero_reasons": {each.task_id: each.zero_reason for each in graded if each.zero_reason},
        }

    def _differences(self) -> Iterator[dict[str, Any]]:
        for first, second in combinations(self._records, 2):
            if found := compare_with_baseline(self._records[second], self._records[first]):
                difference, low, high = found.score_difference or found.difference
                figures = {"difference": difference, "low": low, "high": high, "tasks": found.scenarios}
                yield {
                    "solver": second,
                    "baseline": first,
                    **figures,
                    "wins": found.wins,
                    "losses": found.losses,
                }


def _estimates(result: SubjectSuccess) -> dict[str, Any]:
    _, low, high = result.score or (None,) * 3
    return {
        "low": low,
        "high": high,
        "tasks": len(result.by_scenario),
        "pass_at_k": {str(k): each.any._asdict() for k, each in result.repeated.items()},
        "pass_hat_k": {str(k): each.all._asdict() for k, each in result.repeated.items()},
        "by_category": {name: each._asdict() for name, each in result.by_category.items()},
        "cost_usd": asdict(result.totals["cost_usd"]),
        "cost_usd_for_each_solved": result.for_each_solved["cost_usd"],
    }


def evaluate(
    benchmark: Benchmark,
    answers: Mapping[str, GivenAnswers],
    *,
    split: str | None = None,
    tasks: Sequence[str] | None = None,
    k: Sequence[int] | None = None,
) -> Evaluation:
    """Grade each solver's answers. The first solver is the baseline. Raises InputError before any grading."""
    selected = select_tasks(benchmark, split, tasks)
    if all(task.env and not task.env.takes_output for _, task in selected):
        raise InputError(
            f"{benchmark.name} grades a solver's work, and no output; use `oakbench benchmark run`"
        )
    if not answers or any(each < 1 for each in k or ()):
        raise InputError("k must be 1 or more" if answers else "name at least one solver's answers")
    known, splits = (
        {task.task_id for _, task in select_tasks(benchmark, ALL)},
        {t.task_id: s for s, t in selected},
    )
    samples = {}
    with garbage_collection_paused():
        for name, given in answers.items():
            if strangers := given.keys() - known:
                raise InputError(f"{name}: {benchmark.name} has no task {min(map(repr, strangers))}")
            samples[name] = list(_ungraded(name, given, [task for _, task in selected], max(k or [1])))
    for name, own in samples.items():
        graded = grade_safely(benchmark, (sample.trajectory for sample in own))
        with garbage_collection_paused():
            samples[name] = [
                GradedSample(n, new, cost) for (n, _, cost), new in zip(own, graded, strict=True)
            ]
    unselected = {name: len(given.keys() - splits.keys()) for name, given in answers.items()}
    return Evaluation(benchmark, splits, samples, unselected, k)


def _ungraded(name: str, given: GivenAnswers, tasks: Sequence[Task], k: int) -> Iterator[GradedSample]:
    outputs = [given.get(task.task_id) for task in tasks]
    lists = [[each] if isinstance(each, (str, Answer)) else each or () for each in outputs]
    fewest = min(filter(None, map(len, lists)), default=k)
    for task, own in zip(tasks, lists, strict=True):
        if 0 < len(own) < k:
            raise InputError(f"--k {k}: {name} has only {plural(len(own), 'sample')} of {task.task_id}")
        for number, each in enumerate(own or [None] * fewest, 1):
            output, cost_usd = each if isinstance(each, Answer) else (each, None)
            yield GradedSample(number, Trajectory(task, output), cost_usd)
