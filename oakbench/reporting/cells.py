"""Holds the values of one operation of one subject, by round, in little memory."""

import copy
import math
import operator
from array import array
from itertools import compress
from typing import NamedTuple, NoReturn

from oakbench.rows import Row
from oakbench.rows.metrics import Metric

ROUNDS_PER_RUN = 2**32
"""A round's id is its number plus this many for each earlier run in the file."""
_MAX_VALUE = 1e30


class Remarks(NamedTuple):
    """The facts in a row that are reported beside its numbers."""

    is_total: bool = False
    truncated: bool = False
    pipe_faults: tuple[str, ...] = ()
    transport: str | None = None

    @classmethod
    def of(cls, row: Row) -> "Remarks":
        faults = tuple(name for name, passed in dict(row.get("pipe_checks") or {}).items() if not passed)
        transport = row.get("transport")
        return cls(
            "total_of" in row,
            bool(row.get("output_truncated")),
            faults,
            str(transport) if transport else None,
        )


class Cell:
    """The values of one operation of one arm. Its commands and remarks come from its first row."""

    __slots__ = (
        "_rounds",
        "_values",
        "commands",
        "left_out",
        "metrics",
        "note",
        "remarks",
        "returncode",
        "rows",
    )

    def __init__(self, metrics: list[str]) -> None:
        self.metrics = metrics
        self._rounds = array("q")
        self._values = array("d")
        self.rows = 0
        """The number of rows that enter the statistics."""
        self.left_out = 0
        self.commands: list[list[str]] = []
        self.note: str | None = None
        self.returncode: int | None = None
        self.remarks = Remarks()

    def add(self, round_id: int, row: Row) -> None:
        if not self.rows:
            self.commands = [[str(word) for word in command] for command in row.get("commands", ())]
            self.note = None if (note := row.get("compatibility_note")) is None else str(note)
            self.returncode = row.get("process_returncode")
            self.remarks = Remarks.of(row)
        self._values.fromlist(self.numbers(row))
        self._rounds.append(round_id)
        self.rows += 1

    def joined(self, other: "Cell") -> "Cell":
        """Return a copy that also has the rounds of `other`, from another machine or part of the file."""
        both = copy.copy(self if self.rows else other)
        both._rounds = self._rounds + other._rounds
        both._values = self._values_of(both.metrics) + other._values_of(both.metrics)
        both.rows, both.left_out = self.rows + other.rows, self.left_out + other.left_out
        return both

    def _values_of(self, metrics: list[str]) -> "array[float]":
        """Return the values in the layout of another cell, whose rows may hold other metrics."""
        if metrics == self.metrics:
            return self._values
        values = array("d", [math.nan]) * (len(metrics) * self.rows)
        for index, name in enumerate(metrics):
            if name in self.metrics:
                values[index :: len(metrics)] = self._column(name)
        return values

    def _column(self, name: str) -> "array[float]":
        return self._values[self.metrics.index(name) :: len(self.metrics)]

    def renumber_runs(self, numbers: list[int]) -> None:
        """Move the rounds of run n to run `numbers[n]`."""
        if numbers != list(range(len(numbers))):
            places = (divmod(each + ROUNDS_PER_RUN // 2, ROUNDS_PER_RUN) for each in self._rounds)
            shifted = (numbers[run] * ROUNDS_PER_RUN + rest - ROUNDS_PER_RUN // 2 for run, rest in places)
            self._rounds = array("q", shifted)

    def numbers(self, row: Row) -> list[float]:
        """Return the row's metrics, with NaN for null. Raise TypeError or ValueError for an invalid value."""
        return [
            math.nan
            if value is None
            else value
            if 0 <= value < _MAX_VALUE and value is not True and value is not False
            else _refuse()
            for value in map(row.get, self.metrics)
        ]

    def values(self, metric: Metric) -> dict[int, float]:
        """Return the metric's values by round, without the nulls."""
        parts = metric.sum_of or (metric.name,)
        if not all(part in self.metrics for part in parts):
            return {}
        column, *others = map(self._column, parts)
        for other in others:
            column = array("d", map(operator.add, column, other))
        by_round = zip(self._rounds, column, strict=True)
        return dict(
            compress(by_round, map(operator.eq, column, column)) if math.isnan(sum(column)) else by_round
        )

    @property
    def rounds(self) -> set[int]:
        return set(self._rounds)


def _refuse() -> NoReturn:
    raise ValueError
