"""Turns the successes of agents and other solvers into tables."""

from collections.abc import Iterator, Sequence

from oakbench.documents.units import amount, plural
from oakbench.reporting.markup import Block, Heading, Items, Table
from oakbench.reporting.statistics import CONFIDENCE, Estimate
from oakbench.reporting.success import CategoryScore, SubjectSuccess, Success, TotalSpend

_UNITS = {"cost_usd": "USD", "wall_ms": "ms"}
_LISTED_SCENARIOS = 30
_SCRIPTED = "scripted: a given solution was played, which checks the plumbing and shows no ability"


def success_blocks(successes: Sequence[Success]) -> Iterator[Block]:
    for success in successes:
        yield Heading(_success_title(success, successes))
        if success.cohort.scripted:
            yield _SCRIPTED
        yield Table(["", *(each.subject for each in success.subjects)], list(_success_rows(success)))
        if remarks := [line for each in success.subjects for line in _success_remarks(each)]:
            yield Items(remarks)


def success_method(successes: Sequence[Success]) -> Iterator[str]:
    if any(not success.cohort.scripted for success in successes):
        yield (
            f"intervals of success are {CONFIDENCE:.0%} each, with the scenario or task as the unit; "
            "a cost for each solved trial includes what the unsolved ones cost"
        )
    if any(k > 1 for success in successes for each in success.subjects for k in each.repeated):
        yield "pass@k is the chance that at least one of k tries solves a task, and pass^k that all do"


def _success_title(success: Success, successes: Sequence[Success]) -> str:
    cohort = success.cohort
    named = [(cohort.benchmark, cohort.benchmark_revision), (cohort.agent, cohort.agent_version)]
    parts = [
        *(" ".join(map(str, filter(None, pair))) for pair in named),
        cohort.split,
        cohort.model,
        cohort.instruction_level,
    ]
    for name in ("lane", "profile", "track"):
        if len({getattr(each.cohort, name) for each in successes}) > 1:
            parts.append(f"{name} {getattr(cohort, name)}")
    return " · ".join(str(part) for part in parts if part)


def _success_rows(success: Success) -> Iterator[list[str]]:
    subjects, done = success.subjects, "played through" if success.cohort.scripted else "solved"
    yield [done, *map(_solved_cell, subjects)]
    if any(each.mean_score is not None for each in subjects):
        yield ["mean score", *map(_score_cell, subjects)]
    if any(each.against for each in subjects):
        yield [f"against {subjects[0].subject}, in pairs", *map(_difference_cell, subjects)]
    if any(
        each.against and each.against.score_difference not in (None, each.against.difference)
        for each in subjects
    ):
        yield [f"score against {subjects[0].subject}", *map(_score_difference_cell, subjects)]
    for k in sorted({k for each in subjects for k in each.repeated}):
        found = [each.repeated.get(k) for each in subjects]
        yield [f"pass@{k}", *(_share(each.any) if each else "-" for each in found)]
        if k > 1:
            yield [f"pass^{k}", *(_share(each.all) if each else "-" for each in found)]
    for name in dict.fromkeys(name for each in subjects for name in each.by_category):
        yield [name, *(_category_cell(each.by_category.get(name), success) for each in subjects)]
    for name in subjects[0].totals:
        if not success.are_answers or any(each.totals[name].at_least is not None for each in subjects):
            yield [f"total {name}", *(_total_cell(each.totals[name], name) for each in subjects)]
    for name in subjects[0].for_each_solved:
        if any(each.lacking.get(name) != each.trials for each in subjects if each.solved):
            yield [
                f"{name} for each {'trial' if success.cohort.scripted else done}",
                *(_cost_cell(each, name) for each in subjects),
            ]
    for name in dict.fromkeys(name for each in subjects if each.against for name in each.against.ratios):
        yield [f"{name} where both solved", *(_ratio_cell(each, name) for each in subjects)]
    scenarios = dict.fromkeys(name for each in subjects for name in each.by_scenario)
    few = len(scenarios) <= _LISTED_SCENARIOS and (len(subjects) > 1 or not success.cohort.benchmark)
    if not few:
        return
    for name in scenarios:
        counts = (each.by_scenario.get(name) for each in subjects)
        yield [f"{done}: {name}", *(f"{count[0]} of {count[1]}" if count else "-" for count in counts)]


def _share(estimate: Estimate) -> str:
    return "{:.0%} [{:.0%}, {:.0%}]".format(*estimate)


def _solved_cell(result: SubjectSuccess) -> str:
    count = f"{result.solved:,} of {result.trials:,}"
    return f"{count}, {_share(result.rate)}" if result.rate else count


def _score_cell(result: SubjectSuccess) -> str:
    if result.score:
        return "{:.3f} [{:.3f}, {:.3f}]".format(*result.score)
    return "-" if result.mean_score is None else f"{result.mean_score:.3f}"


def _category_cell(found: CategoryScore | None, success: Success) -> str:
    if found is None:
        return "-"
    count = f"{found.passed:,} of {found.total:,}"
    return count if success.cohort.scripted else f"{count}, {_share(Estimate(*found[2:]))}"


def _score_difference_cell(result: SubjectSuccess) -> str:
    difference = result.against.score_difference if result.against else None
    return "{:+.3f} [{:+.3f}, {:+.3f}]".format(*difference) if difference else "-"


def _difference_cell(result: SubjectSuccess) -> str:
    if (against := result.against) is None:
        return "-"
    value, low, high = against.difference
    word = "better" if low > 0 else "worse" if high < 0 else "no difference shown"
    tally = f"won {against.wins}, lost {against.losses} of {against.scenarios}"
    return f"{100 * value:+.0f} points [{100 * low:+.0f}, {100 * high:+.0f}] {word}; {tally}"


def _total_cell(total: TotalSpend, name: str) -> str:
    nulls = f"null in {plural(total.null_trials, 'trial')}"
    if total.at_least is None:
        return nulls if total.null_trials else "-"
    known = amount(total.at_least, _UNITS.get(name, ""))
    return f"at least {known}; {nulls}" if total.null_trials else known


def _cost_cell(result: SubjectSuccess, name: str) -> str:
    if (value := result.for_each_solved[name]) is not None:
        return amount(value, _UNITS.get(name, ""))
    return f"null in {plural(result.lacking[name], 'trial')}" if name in result.lacking else "-"


def _ratio_cell(result: SubjectSuccess, name: str) -> str:
    against = result.against
    if against is None or name not in against.ratios:
        return "-"
    ratio = against.ratios[name]
    few = ", too few for an interval" if ratio.low is None else ""
    return f"{ratio} in {plural(against.both_solved, 'scenario')}{few}"


def _success_remarks(result: SubjectSuccess) -> Iterator[str]:
    if result.left_out:
        counts = ", ".join(f"{count:,} {why}" for why, count in result.left_out.items())
        yield f"{result.subject}: not in the denominator: {counts}"
    if result.score and len({trials for _, trials in result.by_scenario.values()}) > 1:
        yield f"{result.subject}: some tasks have more trials; the mean score weighs each task alike"
    for words, count in result.flags.items():
        yield f"{result.subject}: {plural(count, 'trial')} {words}"
