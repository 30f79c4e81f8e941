"""Finds every difference between two runs that noise cannot explain."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from oakbench.errors import InputError
from oakbench.results.reader import ParallelMap, RowsFile
from oakbench.rows import AGENT_KEY_FIELDS, KEY_FIELDS, Row
from oakbench.rows.contracts import RUN_SPECIFIC_KEYS

_MEASURED = "<measured>"
_ABSENT = "<absent>"
_NUMBERS = frozenset((int, float))
_LISTED_ROUNDS = 10
_MAX_KEPT_TEXTS = 50_000
_IGNORED_KEYS = frozenset((*RUN_SPECIFIC_KEYS, *KEY_FIELDS))

_RowKey = tuple[str, ...]
"""The fields that identify a row, without its round."""
_common_key = itemgetter(*(key for key in KEY_FIELDS if key != "round"))


def _key_of(row: Row) -> _RowKey:
    common: _RowKey = _common_key(row)
    return (
        (*common, *(str(row[key]) for key in AGENT_KEY_FIELDS if row.get(key))) if "agent" in row else common
    )


@dataclass(slots=True)
class Drift:
    """One difference between the runs, and the rounds in which it appears."""

    place: str
    what: str
    count: int = 0
    rounds: list[int] = field(default_factory=list)
    """The numbers of the first few of those rounds."""


@dataclass(frozen=True, slots=True)
class Parity:
    compared: int
    measured: int
    """How many of the compared rows are not skips."""
    drifts: list[Drift]


class _Fingerprints:
    """Hashes the part of each row that must not change, and keeps a limited number of the hashed texts."""

    def __init__(self, old: RowsFile, new: RowsFile) -> None:
        self._files = old, new
        self._noisy: dict[tuple[str, str], frozenset[str]] = {}
        self._shapes: dict[tuple[object, ...], tuple[frozenset[str], frozenset[str]]] = {}
        """For each list of keys that rows have: the noisy ones among them, and the ignored ones."""
        self.texts: dict[int, bytes] = {}
        self._differences: dict[tuple[int, int], list[str]] = {}

    def of(self, row: Row) -> int:
        """Return the row's fingerprint. This modifies the row."""
        text = self._stable_text(row)
        if len(self.texts) < _MAX_KEPT_TEXTS:
            self.texts[hash(text)] = text
        return hash(text)

    def _stable_text(self, row: Row) -> bytes:
        noisy = self._noisy.get((row["lane"], row["subject_kind"])) or self._noisy_metrics(row)
        shape = (noisy, *row)
        if (found := self._shapes.get(shape)) is None:
            found = noisy.intersection(row), _IGNORED_KEYS.intersection(row)
            if len(self._shapes) < _MAX_KEPT_TEXTS:
                self._shapes[shape] = found
        for key in found[0]:
            if type(row[key]) in _NUMBERS:
                row[key] = _MEASURED
        for key in found[1]:
            del row[key]
        try:
            return orjson.dumps(row)
        except TypeError:  # orjson rejects text that is not valid Unicode, which a subject may print
            return json.dumps(row).encode()

    def _noisy_metrics(self, row: Row) -> frozenset[str]:
        """Return the metrics that both runs declare noisy, so that one run cannot hide its own drift."""
        lane, kind = row["lane"], row["subject_kind"]
        if (lane, kind) not in self._noisy:
            declared = [c.noisy_metrics(kind) for file in self._files if (c := file.find_contract(lane))]
            declared = declared or [self._files[0].contract(lane).noisy_metrics(kind)]
            self._noisy[lane, kind] = declared[0].intersection(*declared)
        return self._noisy[lane, kind]

    def reload_texts(self, fingerprints: list[int]) -> None:
        """Read the files again if the texts behind these fingerprints were not kept."""
        missing = set(fingerprints[: 4 * _MAX_KEPT_TEXTS]) - self.texts.keys()
        for file in self._files:
            if missing and file.path.is_file():
                texts = map(self._stable_text, file)
                self.texts |= {hash(text): text for text in texts if hash(text) in missing}

    def differences(self, old: int, new: int) -> list[str]:
        if old not in self.texts or new not in self.texts:
            return ["the rows differ; there are too many differences to name them all"]
        if (old, new) not in self._differences:
            self._differences[old, new] = list(_differences(*(json.loads(self.texts[v]) for v in (old, new))))
        return self._differences[old, new]


class _Run(NamedTuple):
    """What was read from one file."""

    by_key: dict[_RowKey, dict[int, int]]
    """The fingerprint of each row, by key and then by round."""
    duplicates: list[tuple[_RowKey, int]]
    skips: set[int]
    """The fingerprints of the rows that are skips."""
    texts: dict[int, bytes]
    warnings: list[str]


def _read(fingerprints: _Fingerprints, file: RowsFile) -> _Run:
    by_key: dict[_RowKey, dict[int, int]] = {}
    duplicates, skips = [], set()
    for row in file:
        key, number = _key_of(row), row["round"]
        if (rounds := by_key.get(key)) is None:
            rounds = by_key[key] = {}
        if number in rounds:
            duplicates.append((key, number))
        rounds[number] = fingerprints.of(row)
        if row["status"] == "skipped":
            skips.add(rounds[number])
    if not by_key:
        raise InputError(f"{file.path}: holds no rows, and an empty file is never parity")
    return _Run(by_key, duplicates, skips, fingerprints.texts, file.warnings)


class _Comparison:
    def __init__(self, fingerprints: _Fingerprints, old: _Run, new: _Run) -> None:
        self._fingerprints = fingerprints
        self._skips = old.skips
        self._drifts: dict[tuple[_RowKey, str], Drift] = {}
        for label, run in (("OLD", old), ("NEW", new)):
            fingerprints.texts |= run.texts
            for key, number in run.duplicates:
                self._add_drift(key, number, f"the row is duplicated in {label}")

    def _add_drift(self, key: _RowKey, number: int, what: str) -> None:
        if (key, what) not in self._drifts:
            self._drifts[key, what] = Drift(" ".join(key), what)
        drift = self._drifts[key, what]
        drift.count += 1
        if len(drift.rounds) < _LISTED_ROUNDS:
            drift.rounds.append(number)

    def match(self, old: dict[_RowKey, dict[int, int]], new: dict[_RowKey, dict[int, int]]) -> Parity:
        compared = measured = 0
        unequal = []
        for key in dict.fromkeys((*old, *new)):
            before, after = old.get(key, {}), new.get(key, {})
            if before == after:
                compared += len(before)
                measured += len(before) - sum(map(self._skips.__contains__, before.values()))
                continue
            for number in sorted(before.keys() | after.keys()):
                if number not in before or number not in after:
                    self._add_drift(
                        key, number, f"the row is missing from {'NEW' if number in before else 'OLD'}"
                    )
                    continue
                compared += 1
                measured += before[number] not in self._skips
                if before[number] != after[number]:
                    unequal.append((key, number, before[number], after[number]))
        self._fingerprints.reload_texts(
            [fingerprint for *_, first, second in unequal for fingerprint in (first, second)]
        )
        for key, number, first, second in unequal:
            for what in self._fingerprints.differences(first, second):
                self._add_drift(key, number, what)
        return Parity(compared, measured, list(self._drifts.values()))


def compare(old: RowsFile, new: RowsFile, parallel_map: ParallelMap | None = None) -> Parity:
    """With `parallel_map`, two large files are read at the same time."""
    fingerprints = _Fingerprints(old, new)
    read = partial(_read, fingerprints)
    if parallel_map and old.is_large and new.is_large:
        before, after = parallel_map(read, (old, new))
        old.warnings, new.warnings = before.warnings, after.warnings
    else:
        before, after = read(old), read(new)
    return _Comparison(fingerprints, before, after).match(before.by_key, after.by_key)


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in dict.fromkeys((*old, *new)):
        before, after = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(before, after, f"{prefix}{key}.")
        elif before != after or isinstance(before, bool) != isinstance(after, bool):
            yield f"{prefix}{key}: {_shown(before)} -> {_shown(after)}"


def _shown(value: Any) -> str:
    return value[1:-1] if value in (_MEASURED, _ABSENT) else json.dumps(value, ensure_ascii=False)
