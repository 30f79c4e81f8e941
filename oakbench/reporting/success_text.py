"""Turns the successes of agents and other solvers into tables."""

from collections.abc import Iterator, Sequence

from oakbench.documents.units import amount, plural
from oakbench.reporting.markup import Block, Heading, Items, Table
from oakbench.reporting.statistics import CONFIDENCE, Estimate
from oakbench.reporting.success import CategoryScore, SubjectSuccess, Success, TotalSpend
from oakbench.reporting.trials import TOKENS
from oakbench.reporting.wording import listing, said_once
from oakbench.results.labels import bundled_labels
from oakbench.rows.metrics import TIME

_UNITS = {"cost_usd": "USD", TIME: "ms"}
_BRIEF_COSTS = (TIME, TOKENS, "cost_usd")
_LISTED_SCENARIOS = 30
_MOST_BRIEF_REMARKS = 4
_SCRIPTED = "A scripted trial plays a known solution, so it tests the set-up and shows no ability."


def success_blocks(successes: Sequence[Success]) -> Iterator[Block]:
    """Yield every figure, with a column for each subject or solver."""
    for success in successes:
        yield Heading(success_title(success, successes))
        headers = ["", *(each.subject for each in success.subjects)]
        yield Table(headers, list(_success_rows(success)), repeated=1)
        if remarks := _remarks(success.subjects):
            yield Items(remarks)


def brief_success_blocks(successes: Sequence[Success], count: int) -> Iterator[Block]:
    """Yield the main figures of the first `count` subjects or solvers, with a row for each."""
    shown: list[SubjectSuccess] = []
    for success in successes:
        if subjects := success.subjects[: count - len(shown)]:
            shown += subjects
            columns = [column for column in _brief_columns(success) if set(column[1:]) != {"-"}]
            headers, *rows = list(zip(*columns, strict=True))[: 1 + len(subjects)]
            yield from (Heading(success_title(success, successes)), Table(headers, rows, repeated=1))
    if more := sum(len(success.subjects) for success in successes) - len(shown):
        yield f"{more:,} more are on the page."
    yield " ".join(success_method(successes))
    remarks = _remarks(shown)
    more = len(remarks) - _MOST_BRIEF_REMARKS
    yield Items([*remarks[:_MOST_BRIEF_REMARKS], *([f"And {more} more, on the page."] if more > 0 else ())])


def _brief_columns(success: Success) -> Iterator[list[str]]:
    subjects = success.subjects
    yield ["", *(each.subject for each in subjects)]
    yield ["solved", *(f"{each.solved:,} of {each.trials:,}" for each in subjects)]
    yield ["rate", *(_share(each.rate) if each.rate else "-" for each in subjects)]
    if any(each.trials and each.mean_score not in (None, each.solved / each.trials) for each in subjects):
        yield ["mean score", *map(_score_cell, subjects)]
    yield [f"against {subjects[0].subject}", *map(_difference_cell, subjects)]
    if (k := max((k for each in subjects for k in each.repeated), default=1)) > 1:
        found = [each.repeated.get(k) for each in subjects]
        yield [f"pass@{k}", *(_share(each.any) if each else "-" for each in found)]
        yield [f"pass^{k}", *(_share(each.all) if each else "-" for each in found)]
    for name in _BRIEF_COSTS:
        values = (each.for_each_solved.get(name) for each in subjects)
        cells = ("-" if value is None else amount(value, _UNITS.get(name, "")) for value in values)
        yield [f"{_label(name)} per solve", *cells]
    for name in subjects[0].totals:
        if any(each.totals[name].at_least for each in subjects):
            yield [f"total {_label(name)}", *(_total_cell(each.totals[name], name) for each in subjects)]


def headline(success: Success) -> str:
    """Say in a sentence how many trials each solved."""
    counts = [
        (each.subject, f"{each.solved:,} of {plural(each.trials, 'trial')}") for each in success.subjects
    ]
    if agent := success.cohort.agent:
        return f"{agent} solved {listing((f'{count} with {name}' for name, count in counts), 4)}."
    return f"{listing((f'{name} solved {count}' for name, count in counts), 4)}."


def _label(name: str) -> str:
    return bundled_labels().metric(name)


def success_method(successes: Sequence[Success]) -> Iterator[str]:
    if any(success.cohort.scripted for success in successes):
        yield _SCRIPTED
    rated = [each for success in successes for each in success.subjects if each.rate]
    if rated:
        yield f"Brackets hold {CONFIDENCE:.0%} confidence intervals."
    if any(each.against for each in rated):
        yield "A point is one percentage point."
    if any(0 < each.solved < each.trials for each in rated):
        yield "A figure per solve includes what the unsolved trials used."
    if any(k > 1 for success in successes for each in success.subjects for k in each.repeated):
        yield "pass@k is the chance that at least one of k tries solves a task, and pass^k that all do."


def success_title(success: Success, successes: Sequence[Success]) -> str:
    cohort = success.cohort
    named = [
        (cohort.benchmark, cohort.benchmark_revision and f"({cohort.benchmark_revision})"),
        (cohort.agent, cohort.agent_version),
    ]
    parts = [
        *(" ".join(map(str, filter(None, pair))) for pair in named),
        cohort.split and f"split {cohort.split}",
        cohort.model,
        cohort.instruction_level and f"{cohort.instruction_level} prompt",
    ]
    for name in ("lane", "profile", "track"):
        if len({getattr(each.cohort, name) for each in successes}) > 1:
            parts.append(f"{name} {getattr(cohort, name)}")
    return ", ".join(str(part) for part in parts if part)


def _success_rows(success: Success) -> Iterator[list[str]]:
    subjects = success.subjects
    yield ["solved", *(f"{each.solved:,} of {each.trials:,}" for each in subjects)]
    if any(each.rate for each in subjects):
        yield ["rate", *(_share(each.rate) if each.rate else "-" for each in subjects)]
    if any(each.mean_score is not None for each in subjects):
        yield ["mean score", *map(_score_cell, subjects)]
    if any(each.against for each in subjects):
        yield [f"against {subjects[0].subject}", *map(_difference_cell, subjects)]
        yield ["tasks won and lost", *map(_tally_cell, subjects)]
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
            yield [f"total {_label(name)}", *(_total_cell(each.totals[name], name) for each in subjects)]
    for name in subjects[0].for_each_solved:
        if any(each.lacking.get(name) != each.trials for each in subjects if each.solved):
            yield [
                f"{_label(name)} per solve",
                *(_cost_cell(each, name) for each in subjects),
            ]
    for name in dict.fromkeys(name for each in subjects if each.against for name in each.against.ratios):
        yield [f"{_label(name)}, where both solved", *(_ratio_cell(each, name) for each in subjects)]
    scenarios = dict.fromkeys(name for each in subjects for name in each.by_scenario)
    few = len(scenarios) <= _LISTED_SCENARIOS and (len(subjects) > 1 or not success.cohort.benchmark)
    if not few:
        return
    for name in scenarios:
        counts = (each.by_scenario.get(name) for each in subjects)
        yield [f"solved: {name}", *(f"{count[0]} of {count[1]}" if count else "-" for count in counts)]


def _share(estimate: Estimate) -> str:
    return "{:.0%} [{:.0%}, {:.0%}]".format(*estimate)


def solved_words(result: SubjectSuccess) -> str:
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
    word = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return f"{word}: {100 * value:+.0f} points [{100 * low:+.0f}, {100 * high:+.0f}]"


def _tally_cell(result: SubjectSuccess) -> str:
    against = result.against
    return f"won {against.wins}, lost {against.losses} of {against.scenarios}" if against else "-"


def _total_cell(total: TotalSpend, name: str) -> str:
    nulls = f"unknown in {plural(total.null_trials, 'trial')}"
    if total.at_least is None:
        return nulls if total.null_trials else "-"
    known = amount(total.at_least, _UNITS.get(name, ""))
    return f"at least {known}; {nulls}" if total.null_trials else known


def _cost_cell(result: SubjectSuccess, name: str) -> str:
    if (value := result.for_each_solved[name]) is not None:
        return amount(value, _UNITS.get(name, ""))
    return f"unknown in {plural(result.lacking[name], 'trial')}" if name in result.lacking else "-"


def _ratio_cell(result: SubjectSuccess, name: str) -> str:
    against = result.against
    if against is None or name not in against.ratios:
        return "-"
    ratio = against.ratios[name]
    few = ", too few for an interval" if ratio.low is None else ""
    return f"{ratio} in {plural(against.both_solved, 'scenario')}{few}"


def _remarks(results: Sequence[SubjectSuccess]) -> list[str]:
    return said_once((each.subject, f"{remark}.") for each in results for remark in _remarks_on(each))


def _remarks_on(result: SubjectSuccess) -> Iterator[str]:
    if result.left_out:
        counts = ", ".join(f"{count:,} {why}" for why, count in result.left_out.items())
        yield f"not counted as solved or unsolved: {counts}"
    if result.score and len({trials for _, trials in result.by_scenario.values()}) > 1:
        yield "some tasks have more trials, and the mean score weighs each task alike"
    for words, count in result.flags.items():
        yield f"{plural(count, 'trial')} {words}"
