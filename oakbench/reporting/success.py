"""Computes how often an agent succeeded with each subject, and at what cost. See docs/statistics.md."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from oakbench.reporting import statistics
from oakbench.reporting.statistics import CONFIDENCE, Estimate, Ratio
from oakbench.reporting.trials import (
    COSTS,
    GRADED_ANSWERS,
    TOTALLED,
    Cohort,
    Column,
    Scenario,
    ScoredTrial,
    SubjectTrials,
)
from oakbench.rows.metrics import TIME

_PAIRED_COSTS = ("cost_usd", "tokens", "agent_tool_calls")
_USUAL_KS = (1, 5, 10, 100)


class RepeatedSuccess(NamedTuple):
    """The chance of success in k tries of one task."""

    any: Estimate
    """pass@k: at least one of them succeeds."""
    all: Estimate
    """pass^k: all of them do."""


class CategoryScore(NamedTuple):
    passed: int
    total: int
    score: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class BaselineComparison:
    """A subject's comparison with the baseline, in the scenarios that both ran."""

    scenarios: int
    wins: int
    losses: int
    difference: Estimate
    score_difference: Estimate | None
    """The same for the tasks' scores, which differ from success if a task can be solved in part."""
    both_solved: int
    ratios: Mapping[str, Ratio]
    """The ratios of costs, in the scenarios that both solved."""


@dataclass(frozen=True, slots=True)
class TotalSpend:
    """What all the trials spent, whether they were solved, unsolved or left out."""

    value: float | None
    """None if the value of any trial is null."""
    at_least: float | None
    """The sum over the trials that have a value. None if no trial has one."""
    null_trials: int


@dataclass(frozen=True, slots=True)
class SubjectSuccess:
    subject: str
    solved: int
    trials: int
    by_scenario: Mapping[str, tuple[int, int]]
    rate: Estimate | None
    """None if there is no trial, and for the scripted model."""
    mean_score: float | None
    """The mean over the tasks of each one's mean score."""
    score: Estimate | None
    """The same with its interval. None for the scripted model."""
    repeated: Mapping[int, RepeatedSuccess]
    """By k."""
    by_category: Mapping[str, CategoryScore]
    against: BaselineComparison | None
    totals: Mapping[str, TotalSpend]
    """The total tokens and cost. Empty for the scripted model."""
    for_each_solved: Mapping[str, float | None]
    """The cost of all trials, failed ones too, divided by the number solved. None if any cost is null."""
    lacking: Mapping[str, int]
    """For each cost, the number of trials in which it is null."""
    left_out: Mapping[str, int]
    flags: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Success:
    """The results of one cohort, for each subject. The first subject is the baseline."""

    cohort: Cohort
    subjects: Sequence[SubjectSuccess]
    are_answers: bool
    """Whether the answers were made elsewhere, and only graded here."""


def successes(
    cohorts: Mapping[Cohort, Mapping[Column, SubjectTrials]],
    order: Sequence[str],
    first_solver: str | None = None,
    ks: Sequence[int] | None = None,
) -> Iterator[Success]:
    """Yield each cohort's results, with `first_solver` first and the subjects in the given `order`.

    `ks` are the numbers of tries for pass@k. One that some task lacks the trials for is left out.
    """
    for cohort, records in cohorts.items():
        ran = [c for c, record in records.items() if record.scenarios or record.left_out.keys() - {"skipped"}]
        ran.sort(key=lambda column: (not is_named(column, first_solver), order.index(column.subject)))
        fictitious = ("tokens", "cost_usd") if cohort.scripted else ()
        machines = {machine for column in ran for machine in records[column].machines}
        costs = [name for name in COSTS if name not in fictitious and (name != TIME or len(machines) == 1)]
        if ran:
            base = records[ran[0]]
            results = [_subject_success(_label(c, ran), cohort, records[c], base, costs, ks) for c in ran]
            yield Success(cohort, results, all(column.subject == GRADED_ANSWERS for column in ran))


def is_named(column: Column, solver: str | None) -> bool:
    return solver is not None and solver in (column.solver, str(column.solver).partition(" (")[0])


def _label(column: Column, columns: Sequence[Column]) -> str:
    subjects = {each[:2] for each in columns}
    versions = sum(name == column.subject for name, _ in subjects)
    subject = f"{column.subject}@{column.subject_version}" if versions > 1 else column.subject
    if not column.solver:
        return subject
    return f"{column.solver} on {subject}" if len(subjects) > 1 else column.solver


def _subject_success(
    label: str,
    cohort: Cohort,
    record: SubjectTrials,
    baseline: SubjectTrials,
    shown: Sequence[str],
    ks: Sequence[int] | None,
) -> SubjectSuccess:
    counts = {
        key: (sum(t.solved for t in each.values()), len(each)) for key, each in record.scenarios.items()
    }
    trials = [trial for each in record.scenarios.values() for trial in each.values()]
    solved, versions = sum(trial.solved for trial in trials), Counter(name for name, _ in counts)
    known = {
        name: [cost for trial in trials if (cost := trial.costs[index]) is not None]
        for index, name in enumerate(COSTS)
        if name in shown
    }
    score = _score([list(each.values()) for each in record.scenarios.values()])
    return SubjectSuccess(
        subject=label,
        solved=solved,
        trials=len(trials),
        by_scenario={
            f"{name} v{version}" if versions[name] > 1 else name: n for (name, version), n in counts.items()
        },
        rate=statistics.success_rate(list(counts.values())) if trials and not cohort.scripted else None,
        mean_score=score.value if score else None,
        score=None if cohort.scripted else score,
        repeated={} if cohort.scripted else _repeated(list(counts.values()), ks),
        by_category=dict(_by_category(record)),
        against=None if cohort.scripted or record is baseline else compare_with_baseline(record, baseline),
        totals={
            name: _total([spent[index] for spent in record.spent.values()])
            for index, name in enumerate(TOTALLED)
            if name in shown
        },
        for_each_solved={
            name: sum(costs) / solved if solved and len(costs) == len(trials) else None
            for name, costs in known.items()
        },
        lacking={name: len(trials) - len(costs) for name, costs in known.items() if len(costs) < len(trials)},
        left_out=dict(record.left_out),
        flags=dict(record.flags),
    )


def _mean_score(trials: Sequence[ScoredTrial]) -> float | None:
    return fmean(scores) if (scores := [t.score for t in trials if t.score is not None]) else None


def _score(tasks: Sequence[Sequence[ScoredTrial]]) -> Estimate | None:
    means = [mean for mean in map(_mean_score, tasks) if mean is not None]
    return statistics.mean_share(means, min(map(len, tasks))) if means else None


def _repeated(counts: Sequence[tuple[int, int]], ks: Sequence[int] | None) -> dict[int, RepeatedSuccess]:
    """Estimate pass@k and pass^k without bias, from each task's successes and trials."""
    fewest, chance = min((trials for _, trials in counts), default=0), statistics.chance_that_all_hit
    return {
        k: RepeatedSuccess(
            statistics.mean_share([1 - chance(n - solved, n, k) for solved, n in counts], fewest // k),
            statistics.mean_share([chance(solved, n, k) for solved, n in counts], fewest // k),
        )
        for k in sorted(set(ks or ((*_USUAL_KS, fewest) if fewest > 1 else ())))
        if k <= fewest
    }


def _by_category(record: SubjectTrials) -> Iterator[tuple[str, CategoryScore]]:
    grouped: dict[str, list[list[ScoredTrial]]] = {}
    for key, category in record.categories.items():
        grouped.setdefault(category, []).append(list(record.scenarios[key].values()))
    for category, tasks in grouped.items():
        if score := _score(tasks):
            passed = sum(trial.solved for trials in tasks for trial in trials)
            yield category, CategoryScore(passed, sum(map(len, tasks)), *score)


def _total(values: Sequence[float | None]) -> TotalSpend:
    known = [value for value in values if value is not None]
    at_least, null_trials = sum(known) if known else None, len(values) - len(known)
    return TotalSpend(None if null_trials else at_least, at_least, null_trials)


def compare_with_baseline(record: SubjectTrials, baseline: SubjectTrials) -> BaselineComparison | None:
    def trials(side: SubjectTrials, key: Scenario) -> list[ScoredTrial]:
        return list(side.scenarios[key].values())

    pairs = [
        (trials(baseline, key), trials(record, key)) for key in record.scenarios if key in baseline.scenarios
    ]
    if not pairs:
        return None
    differences = [fmean(t.solved for t in own) - fmean(t.solved for t in base) for base, own in pairs]
    solved = [([t for t in base if t.solved], [t for t in own if t.solved]) for base, own in pairs]
    solved = [(base, own) for base, own in solved if base and own]
    means = ((_mean_score(base), _mean_score(own)) for base, own in pairs)
    gains = [own - base for base, own in means if base is not None and own is not None]
    return BaselineComparison(
        scenarios=len(pairs),
        wins=sum(difference > 0 for difference in differences),
        losses=sum(difference < 0 for difference in differences),
        difference=statistics.paired_difference(differences),
        score_difference=statistics.paired_difference(gains) if gains else None,
        both_solved=len(solved),
        ratios={name: ratio for name in _PAIRED_COSTS if (ratio := _cost_ratio(solved, COSTS.index(name)))},
    )


def _cost_ratio(pairs: Sequence[tuple[list[ScoredTrial], list[ScoredTrial]]], index: int) -> Ratio | None:
    """Return the ratio of one cost, or None unless that cost is above 0 in every trial."""
    logs = []
    for pair in pairs:
        before, after = ([cost for t in side if (cost := t.costs[index])] for side in pair)
        if len(before) + len(after) < sum(map(len, pair)):
            return None
        logs.append(math.log(fmean(after) / fmean(before)))
    if not logs:
        return None
    shift = statistics.paired_shift(logs)
    return Ratio.from_logs(shift.estimate, *shift.interval(1 - CONFIDENCE) or ())
