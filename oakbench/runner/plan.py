"""Plans a run's rounds from a seed. The same arguments give the same rounds on any machine."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

_T = TypeVar("_T")

WARMUP_ROUND = 0
_VARIANT_SEPARATOR = "@"
MAX_ROUNDS = 100_000
"""The most rounds of one scenario that a run may have."""


@dataclass(frozen=True, slots=True)
class Round:
    """One trial of every subject, back to back, in this order."""

    scenario: str
    track: str
    number: int
    order: tuple[str, ...]
    calls: Mapping[str, int] | None = field(default=None, compare=False)
    """If given, the only rows that each trial must give, each with the number of times to make its call."""

    @property
    def warmup(self) -> bool:
        return self.number == WARMUP_ROUND


@dataclass(frozen=True, slots=True)
class Plan:
    subjects: tuple[str, ...]
    scenarios: tuple[str, ...]
    tracks: tuple[str, ...]
    rounds: int
    seed: int
    warmup: bool = False
    shuffle: bool = True
    missing: frozenset[str] = frozenset()
    """Subjects that only give skip rows. They go last, so that they do not unbalance the others."""
    early_subjects: frozenset[str] = frozenset()
    """Subjects that take part only in the first `early_rounds` rounds."""
    early_rounds: int = 0
    early_scenarios: tuple[str, ...] | None = None
    """The only scenarios in which they take part, if not all."""
    open_ended: bool = False
    """Whether the caller may run rounds past `rounds`, as a gate does until it can decide."""

    def __len__(self) -> int:
        return (self.rounds + self.warmup) * len(self.scenarios) * len(self.tracks)

    def __iter__(self) -> Iterator[Round]:
        """Yield the rounds with scenarios interleaved, so that changes in machine speed affect all alike."""
        for number in range(WARMUP_ROUND if self.warmup else 1, self.rounds + 1):
            for scenario in self.scenarios:
                for track in self.tracks:
                    yield self.round(scenario, track, number)

    def round(self, scenario: str, track: str, number: int) -> Round:
        is_early = number <= self.early_rounds and scenario in (self.early_scenarios or self.scenarios)
        dropped = frozenset() if is_early else self.early_subjects
        present = [name for name in self.subjects if name not in dropped]
        order = [name for name in present if name not in self.missing]
        if self.shuffle and order:
            order = _balanced_order(order, number - 1, f"{self.seed}/{scenario}/{track}")
        return Round(scenario, track, number, (*order, *(name for name in present if name in self.missing)))


def _balanced_order(subjects: Sequence[str], index: int, seed: str) -> list[str]:
    """Return one row of a shuffled Williams design.

    With n subjects, each takes each position once in every n rounds. In every 2n rounds, each subject
    directly follows each other subject equally often.
    """
    count = len(subjects)
    block, row = divmod(index, count)
    labels = _shuffled(subjects, f"{seed}/{block // 2}")
    start = _shuffled(range(count), f"{seed}/{block}/rows")[row]
    zigzag = [(step + 1) // 2 if step % 2 else -(step // 2) for step in range(count)]
    order = [labels[(start + offset) % count] for offset in zigzag]
    return order[::-1] if block % 2 else order


def _shuffled(items: Sequence[_T], seed: str) -> list[_T]:
    """Shuffle by sorting on a hash, because `random.shuffle` may change between Python versions."""
    return sorted(items, key=lambda item: hashlib.sha256(f"{seed}/{item}".encode()).digest())


def variant_name(name: str, *suffixes: object) -> str:
    return _VARIANT_SEPARATOR.join(map(str, (name, *suffixes)))


def declared_name(variant: str) -> str:
    """Return the name that a variant was made from, without the suffixes that `variant_name` added."""
    return variant.partition(_VARIANT_SEPARATOR)[0]
