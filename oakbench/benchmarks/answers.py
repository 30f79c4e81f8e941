"""Reads files of answers that were produced outside oakbench."""

import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from oakbench.benchmarks.base import Benchmark
from oakbench.benchmarks.sources.files import read_table
from oakbench.benchmarks.sources.records import Record, id_of, key_of, normalise_field_name, read_records
from oakbench.benchmarks.task import as_text, garbage_collection_paused
from oakbench.documents.paths import absolute
from oakbench.errors import InputError, suggestion

_FIELDS = ("task_id", "output")
_OTHER_NAMES = (("task_id", "completion"), ("instance_id", "model_patch"), ("id", "result"))
"""The names of the same two fields in the files of HumanEval, SWE-bench and BFCL."""
_GRADERS_OF_TEXT = ("exact", "number", "math", "regex")
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d\d?|\d{4,})")
_COST_FIELDS = ("costusd", "cost")
_MAX_IDS_FOR_SUGGESTION = 5000  # the search for a similar id is slow


class Answer(NamedTuple):
    """One sample of a solver's output for a task."""

    output: str | None
    cost_usd: float | None = None


Answers = dict[str, list[Answer]]
"""A solver's samples, by task id."""


@garbage_collection_paused()
def read_solvers(arguments: Sequence[str], benchmark: Benchmark) -> dict[str, Answers]:
    """Read each `NAME=FILE` or `FILE`, and return the answers by solver.

    Files of one name are joined. So are files with no name, if no task is in two of them.
    """
    given = list(dict.fromkeys(map(_name_and_path, arguments)))
    ids = {task.task_id for task in (*benchmark.train, *benchmark.dev, *benchmark.test)}
    grader = benchmark.metadata.get("grader")
    lists_are_samples = isinstance(grader, Mapping) and grader.get("type") in _GRADERS_OF_TEXT
    files = {path: _read_file(path, ids, lists_are_samples) for _, path in given}
    unnamed = [path for name, path in given if name is None]
    are_parts = len({task for path in unnamed for task in files[path]}) == sum(len(files[p]) for p in unnamed)
    stems = Counter([*{name for name, _ in given}, *(_stem(path) for path in unnamed)])
    names = {path: _stem(path) if stems[_stem(path)] == 1 else _relative(path) for path in unnamed}
    solvers: dict[str, Answers] = {}
    for name, path in given:
        own = solvers.setdefault(name or names[unnamed[0] if are_parts else path], {})
        for task_id, samples in files[path].items():
            own[task_id] = own[task_id] + samples if task_id in own else samples
    return solvers


def _name_and_path(argument: str) -> tuple[str | None, Path]:
    name, equals, file = argument.partition("=")
    if not equals or os.path.exists(absolute(argument)):
        return None, absolute(argument)
    if not (name.strip() and file):
        raise InputError(f"--answers {argument!r} is neither a file nor NAME=FILE")
    return name.strip(), absolute(file)


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _relative(path: Path) -> str:
    return str(path.relative_to(here) if path.is_relative_to(here := Path.cwd()) else path)


def _read_file(path: Path, ids: Collection[str], lists_are_samples: bool) -> Answers:
    answers: Answers = {}
    spelling, keys, cost_key = None, list[str](), None
    for record in _records(path):
        if spelling != (spelling := tuple(record.fields)):
            keys = [key_of(record, name) for name in _field_names(record)]
            own = {normalise_field_name(key): key for key in spelling}
            cost_key = next((own[name] for name in _COST_FIELDS if name in own), None)
        written, output = (record.fields[key] for key in keys)
        task_id = written if isinstance(written, str) and written in ids else id_of(record, written)
        if task_id not in ids and task_id.removesuffix(".0").isdecimal():
            task_id = task_id.removesuffix(".0")  # a spreadsheet may save the id 7 as 7.0
        if task_id not in ids:
            near = suggestion(task_id, ids) if len(ids) <= _MAX_IDS_FOR_SUGGESTION else ""
            hint = near if "did you mean" in near else f"(ids look like {min(ids)!r})"
            raise record.error(f"unknown task_id {task_id!r} {hint}")
        cost = None if cost_key is None else _cost(record, cost_key)
        is_several = lists_are_samples and output and isinstance(output, list)
        samples = output if is_several and all(isinstance(each, str) for each in output) else [output]
        cost_of_each = cost and cost / len(samples)
        answers.setdefault(task_id, []).extend([Answer(as_text(each), cost_of_each) for each in samples])
    return answers


def _cost(record: Record, key: str) -> float | None:
    value = record.fields[key]
    if value is None or not (text := str(value).strip().removeprefix("$")):
        return None
    try:
        if (
            0
            <= (cost := float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text))
            < math.inf
        ):
            return cost
    except ValueError:
        pass
    raise record.error(f"{key} must be a number of US dollars such as 0.02, or empty; found {text[:40]!r}")


def _field_names(record: Record) -> tuple[str, str]:
    names = set(map(normalise_field_name, record.fields))
    fitting = (pair for pair in (_FIELDS, *_OTHER_NAMES) if names.issuperset(map(normalise_field_name, pair)))
    return next(fitting, _OTHER_NAMES[1] if "instanceid" in names and "taskid" not in names else _FIELDS)


def _records(path: Path) -> Iterator[Record]:
    """Yield the file's answers. SWE-bench's predictions may be one JSON object that is keyed by id."""
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        yield from read_table(path, _FIELDS, keep_indents=True)
        return
    for record in read_records(path):
        if record.fields and all(isinstance(value, dict) for value in record.fields.values()):
            for key, fields in record.fields.items():
                yield record._replace(fields={"instance_id": key} | fields)
        else:
            yield record
