"""Says where an operation's time went: the functions and the system calls whose counts moved most."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from oakbench.documents.units import duration, format_ratio
from oakbench.errors import InputError
from oakbench.execution.breakdown import NO_SYMBOLS, Breakdown
from oakbench.execution.counters import CountingTool, find_counters
from oakbench.reporting.markup import Block, Heading, Table
from oakbench.runner.outcome import Outcome
from oakbench.runner.run import Run
from oakbench.runner.setup import TrialKind

_FUNCTIONS, _CALLS, _SYSTEM_CALLS = 8, 3, 6
_LEAST_SHARE = 0.001
"""A function is listed if it moved by this share of all instructions."""
_STEADY_CALLS, _MOVED_CALLS = 1.2, 1.5
"""A function is called about as often as before below the first ratio, and clearly not above the second."""
_SLOW_CALL_US = 5_000
_LITTLE_MOVE = 0.02
_NAME_COLUMNS = 60
_Key = TypeVar("_Key")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class FunctionMove:
    """A function's own instructions in the two builds."""

    function: str
    file: str
    before: int
    after: int


@dataclass(frozen=True, slots=True)
class CallMove:
    """How often a function called another, and how many more instructions those calls ran."""

    function: str
    file: str
    calls: str
    before: int
    after: int
    instructions: int


@dataclass(frozen=True, slots=True)
class SystemCallMove:
    name: str
    before: int
    after: int
    before_ms: float
    after_ms: float


@dataclass(frozen=True, slots=True)
class Explanation:
    scenario: str
    operation: str
    baseline: str
    candidate: str
    instructions: tuple[int, int] | None = None
    system_call_total: tuple[int, int] | None = None
    functions: Sequence[FunctionMove] = ()
    calls: Sequence[CallMove] = ()
    """The calls that changed in number, made by functions that ran about as often as before."""
    system_calls: Sequence[SystemCallMove] = ()
    notes: Sequence[str] = ()

    def blocks(self, title: str | None = None) -> Iterator[Block]:
        yield Heading(title or f"Where the time went: {self.operation} in {self.scenario}")
        for what, counts in (("Instructions", self.instructions), ("System calls", self.system_call_total)):
            if counts:
                ratio = format_ratio(counts[1] / max(counts[0], 1))
                yield f"{what}: {counts[0]:,} before and {counts[1]:,} after, {ratio}x."
        yield from self.notes
        yield ""
        if self.calls:
            yield Table(
                ["function", "file", "calls", "times before", "times after", "instructions"],
                [
                    [
                        _short(c.function),
                        c.file,
                        _short(c.calls),
                        f"{c.before:,}",
                        f"{c.after:,}",
                        f"{c.instructions:+,}",
                    ]
                    for c in self.calls
                ],
            )
        if self.functions:
            yield Table(
                ["function", "file", "own instructions before", "after", "change"],
                [
                    [_short(f.function), f.file, f"{f.before:,}", f"{f.after:,}", f"{f.after - f.before:+,}"]
                    for f in self.functions
                ],
            )
        if self.system_calls:
            yield Table(
                ["system call", "times before", "times after", "time under strace"],
                [
                    [
                        c.name,
                        f"{c.before:,}",
                        f"{c.after:,}",
                        f"{duration(c.before_ms)} to {duration(c.after_ms)}",
                    ]
                    for c in self.system_calls
                ],
            )


def _short(name: str) -> str:
    return name if len(name) <= _NAME_COLUMNS else f"...{name[3 - _NAME_COLUMNS :]}"


@cache
def _find_tools() -> tuple[tuple[CountingTool, ...], list[str]]:
    return find_counters(break_down=True)


def explaining_tools() -> tuple[CountingTool, ...]:
    """Return the tools that work here, or raise InputError if none does."""
    tools, missing = _find_tools()
    if not tools:
        raise InputError(f"--explain: {'; '.join(missing)}")
    return tools


def explain(run: Run[TrialKind], scenario: str, track: str, operation: str) -> Explanation:
    """Count one round of an operation, in a run of two subjects that has `explaining_tools`."""
    _log.info(f"counting {operation} by function and by system call")
    outcomes: dict[str, Outcome] = {}

    def keep(trials: Mapping[str, Sequence[Outcome]]) -> None:
        outcomes.update(
            {name: each for name, own in trials.items() for each in own if each.name == operation}
        )

    run.run_round(replace(run.setup.plan.round(scenario, track, 1), calls={operation: 1}), keep)
    arms = run.setup.plan.subjects
    empty = Explanation(scenario, operation, arms[0], arms[1])
    before, after = (outcomes[name].breakdown if outcomes[name].status == "ok" else None for name in arms)
    if before is None or after is None:
        name, outcome = (arms[0], outcomes[arms[0]]) if before is None else (arms[1], outcomes[arms[1]])
        why = outcome.detail or "only a single command can be counted"
        return replace(empty, notes=[f"{name} could not be counted: {why}"])
    compared = compare_breakdowns(empty, before, after)
    return replace(compared, notes=[*compared.notes, *_find_tools()[1]])


def compare_breakdowns(empty: Explanation, before: Breakdown, after: Breakdown) -> Explanation:
    totals = before.own_instructions.total(), after.own_instructions.total()
    system_totals = before.system_calls.total(), after.system_calls.total()
    files, least = before.files | after.files, _LEAST_SHARE * max(totals)
    functions = [
        FunctionMove(name, files[name], before.own_instructions[name], after.own_instructions[name])
        for name in _largest_moves(before.own_instructions, after.own_instructions, least)[:_FUNCTIONS]
    ]
    notes = []
    if all(totals) and abs(totals[1] / totals[0] - 1) < _LITTLE_MOVE:
        notes.append("The instructions hardly moved, so any change in time lies in the kernel or in waiting.")
    if functions and functions[0].function.startswith(NO_SYMBOLS.partition("{")[0]):
        notes.append("That program has no symbols. To see its functions, build it with --source.")
    return replace(
        empty,
        instructions=totals if all(totals) else None,
        system_call_total=system_totals if all(system_totals) else None,
        functions=functions,
        calls=list(_call_moves(before, after, files, least))[:_CALLS],
        system_calls=list(_system_call_moves(before, after))[:_SYSTEM_CALLS],
        notes=notes,
    )


def _largest_moves(before: Counter[_Key], after: Counter[_Key], least: float) -> list[_Key]:
    moves = {key: abs(after[key] - before[key]) for key in (*before, *after)}
    return sorted((key for key, move in moves.items() if move > least), key=lambda key: -moves[key])


def _call_moves(
    before: Breakdown, after: Breakdown, files: Mapping[str, str], least: float
) -> Iterator[CallMove]:
    """Yield the places where the change begins. What those calls call in turn has moved only as a result."""

    def ratio(one: int, other: int) -> float:
        return max(one, other) / min(one, other) if one and other else float("inf")

    entered = Counter[str](), Counter[str]()
    for side, breakdown in zip(entered, (before, after), strict=True):
        for (_, callee), count in breakdown.calls.items():
            side[callee] += count
    total = after.own_instructions.total() - before.own_instructions.total()
    for call in _largest_moves(
        before.call_instructions, after.call_instructions, max(least, abs(total) / 20)
    ):
        (caller, callee), counts = call, (before.calls[call], after.calls[call])
        moved = after.call_instructions[call] - before.call_instructions[call]
        is_steady = ratio(entered[0][caller], entered[1][caller]) < _STEADY_CALLS
        # If the callee is entered as often as before, the compiler has only inlined another function.
        is_new_work = ratio(entered[0][callee], entered[1][callee]) > 1
        if is_steady and is_new_work and ratio(*counts) > _MOVED_CALLS and moved * total > 0:
            yield CallMove(caller, files[caller], callee, *counts, moved)


def _system_call_moves(before: Breakdown, after: Breakdown) -> Iterator[SystemCallMove]:
    """Yield those that changed in number, or by several milliseconds and twofold in time, slowest first."""
    for name in _largest_moves(before.system_call_us, after.system_call_us, -1):
        old, new = before.system_calls[name], after.system_calls[name]
        old_us, new_us = before.system_call_us[name], after.system_call_us[name]
        if old != new or abs(new_us - old_us) > max(_SLOW_CALL_US, min(old_us, new_us)):
            yield SystemCallMove(name, old, new, old_us / 1000, new_us / 1000)
