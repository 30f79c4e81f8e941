"""Reads records with their line numbers from JSON Lines or a JSON array, and turns records into tasks.

Field names are matched whatever their letter case and spacing.
"""

import gzip
import json
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from json import JSONDecodeError
from pathlib import Path
from typing import Any, NamedTuple

from oakbench.benchmarks.base import UNSPLIT
from oakbench.benchmarks.task import SOURCE, SPLITS, Task, as_text
from oakbench.documents.formats import encoding_of
from oakbench.documents.loading import Place
from oakbench.documents.paths import absolute
from oakbench.documents.strict_json import DECODER
from oakbench.errors import InputError, suggestion, unknown

MAX_BYTES = 1_000_000_000
REFERENCE = "reference"
_SEPARATORS = re.compile(r"[\s,]*")
_DEFAULT_FIELDS = {"question": "question", "answer": "answer"}
_SPLIT_NAMES = {**{split: split for split in SPLITS}, "validation": "dev", "valid": "dev", "val": "dev"}
_ID_LIKE = re.compile(r"(?i:(?:^|[\W_])(?:[qu]?id|idx|index|no|nr|number))\W*$|[a-z]I[dD]$|^#?$")
_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")


class Record(NamedTuple):
    path: Path
    line: int
    fields: dict[str, Any]

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def read_records(path: Path) -> Iterator[Record]:
    """Yield each JSON object of the file. An object may span several lines."""
    text = text_of(path).strip("\0").rstrip()
    at, end = _skip_separators(text, 0), len(text)
    if (
        text.startswith("[", at)
        and text.endswith("]")
        and text.startswith(("{", "]"), _skip_separators(text, at + 1))
    ):
        at, end = _skip_separators(text, at + 1), end - 1
    line, counted = 1, 0
    while at < end:
        line, counted = line + text.count("\n", counted, at), at
        try:
            fields, at = DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{line}: {_describe_json_error(error, line)}") from error
        if not isinstance(fields, dict):
            raise InputError(f"{path}:{line}: not a JSON object; write one {{...}} on each line")
        yield Record(path, line, fields)
        at = _skip_separators(text, at)


def text_of(path: Path) -> str:
    """Return the file's text, unzipped, with `\\n` line ends and no byte order mark."""
    try:
        with path.open("rb") as file:
            raw = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(
                MAX_BYTES + 1
            )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error})") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes; split the file")
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise InputError(f"{path}: a workbook or another binary file; save it as CSV or JSON Lines in UTF-8")
    encoding = encoding_of(raw[:4])
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{path}:{line}: not valid {error.encoding} text; save the file as UTF-8") from error
    for line_end in ("\r\r\n", "\r\n", "\r", "\n\ufeff"):
        text = text.replace(line_end, "\n")
    return text.lstrip("\ufeff").removesuffix("\x1a")


def _skip_separators(text: str, at: int) -> int:
    gap = _SEPARATORS.match(text, at)
    return gap.end() if gap else at


def _describe_json_error(error: Exception, line: int) -> str:
    if isinstance(error, JSONDecodeError):
        spot = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}"
        return f"not valid JSON: {error.msg.removesuffix(' at')} at {spot}"
    if "integer string conversion" in str(error):
        return "a number has too many digits; put it in quotes"
    return "nested too deeply" if isinstance(error, RecursionError) else str(error)


Reader = Callable[[Path, Collection[str]], Iterable[Record]]
"""Reads the records of a file. The second argument names the fields that they must have."""


@lru_cache(maxsize=4096)
def normalise_field_name(name: str) -> str:
    """Normalise a field name, so that `Task ID`, `taskId` and `task_id` are equal."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def key_of(record: Record, name: str) -> str:
    """Return the record's own spelling of a field name."""
    if name in record.fields:
        return name
    alike = [key for key in record.fields if normalise_field_name(key) == normalise_field_name(name)]
    if len(alike) > 1:
        raise record.error(f"both {alike[0]!r} and {alike[1]!r} could be the field {name!r}; keep one")
    if not alike:
        raise record.error(f"no field {name!r} {suggestion(name, record.fields)}")
    return alike[0]


def id_of(record: Record, value: Any) -> str:
    """Return a value as a task id: 7, 7.0 and " 7" all give the id 7."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) not in (str, int, float):
        raise record.error(f"the id must be text or a number, found {json.dumps(value)[:40]}")
    if not (text := unicodedata.normalize("NFC", str(value).strip())):
        raise record.error("the id is blank")
    if "\n" in text or _NUL_OR_SURROGATE.search(text):
        raise record.error(f"the id {text[:40]!r} holds a line break, a NUL or half a surrogate pair")
    return text


def _existing_path(folder: Path, name: str, place: Place) -> Path:
    path = absolute(name, folder)
    if not os.path.exists(path):
        siblings = [each.name for each in path.parent.iterdir()] if os.path.isdir(path.parent) else []
        hint = suggestion(path.name, siblings)
        raise place.error(f"{path} does not exist{' ' + hint if 'did you mean' in hint else ''}")
    return path


def existing_folder(name: str, place: Place) -> Path:
    """Return the folder `name`, which is relative to the file that names it and must exist."""
    if not (path := _existing_path(place.path.parent, name, place)).is_dir():
        raise place.error(f"{path} is not a folder")
    return path


def paths_by_split(entry: Mapping[str, Any], key: str, folder: Path, place: Place) -> dict[str, Path]:
    """Return the paths by split, from the entry's `key` (as in `file`) or its plural (as in `files`)."""
    if (key in entry) == (f"{key}s" in entry):
        raise place.error(f"give either `{key}`, or `{key}s` with one for each split")
    if key in entry:
        return {UNSPLIT: _existing_path(folder, entry[key], place.at(key))}
    return {
        split: _existing_path(folder, n, place.at(f"{key}s", split)) for split, n in entry[f"{key}s"].items()
    }


def read_files(entry: Mapping[str, Any], folder: Path, place: Place, reader: Reader) -> dict[str, list[Task]]:
    declared = entry.get("fields", {})
    given = {role: name for role, name in (_DEFAULT_FIELDS | declared).items() if name is not None}
    if "split" in given and "files" in entry:
        raise place.at("fields").error("`files` already gives the splits; use `file`", "split")
    by_split: dict[str, list[Task]] = {}
    for split, path in paths_by_split(entry, "file", folder, place).items():
        record, last_spelling, names, keys = None, None, given, given
        for row, record in enumerate(reader(path, given.values()), 1):
            if (spelling := tuple(record.fields)) != last_spelling:
                if "id" not in declared and (row == 1 or "id" not in names):
                    names = given | _default_id(record, row)
                last_spelling, keys = spelling, {role: key_of(record, name) for role, name in names.items()}
            values = {role: record.fields[key] for role, key in keys.items()}
            for key in keys.values():
                record.fields.pop(key, None)
            values.setdefault("id", f"{split}-{row}" if split else row)
            record_split = _split(record, values["split"]) if "split" in values else split
            by_split.setdefault(record_split, []).append(task_from(record, values))
        if record is None:
            raise place.error(f"{path} holds no tasks")
    return by_split


def _default_id(record: Record, row: int) -> dict[str, str]:
    """Return the field `id` if the record has it, or nothing if the rows are to be numbered.

    Another column that looks like an id is an error: answers keyed by it would match the wrong rows.
    """
    if "id" in map(normalise_field_name, record.fields):
        if row > 1:
            raise record.error("this row has an id and the first has none; give every row one, or none")
        return {"id": "id"}
    for key, value in record.fields.items():
        if _ID_LIKE.search(key) and str(value).strip().removesuffix(".0").isdecimal():
            raise record.error(
                f"no field 'id', but {key!r} may be one; write `fields: {{id: {json.dumps(key)}}}`, "
                "or `fields: {id: null}` to number the rows"
            )
    return {}


def _split(record: Record, value: Any) -> str:
    if (name := str(value).strip().lower()) not in _SPLIT_NAMES:
        raise record.error(unknown("split", str(value), SPLITS))
    return _SPLIT_NAMES[name]


def task_from(record: Record, values: Mapping[str, Any]) -> Task:
    task_id, question = id_of(record, values["id"]), values["question"]
    if not isinstance(question, str) or not question.strip():
        raise record.error(f"the question of {task_id!r} is blank, or is not text")
    if "\0" in question or (not question.isascii() and _NUL_OR_SURROGATE.search(question)):
        raise record.error(f"the question of {task_id!r} holds a NUL or half a surrogate pair; remove it")
    metadata = record.fields
    for key in (SOURCE, REFERENCE):
        if key in metadata:
            metadata[f"record_{key}"] = metadata.pop(key)
    metadata[SOURCE] = record.where
    if reference := as_text(values.get(REFERENCE)):
        metadata[REFERENCE] = reference
    try:
        return Task(task_id, question, values.get("answer"), metadata)
    except RecursionError:
        raise record.error("nested too deeply") from None
