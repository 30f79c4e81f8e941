"""Loads a data file, validates it against a bundled JSON Schema, and explains the first violation."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError, validators

from oakbench.documents import formats
from oakbench.documents.cache import remembered
from oakbench.documents.formats import KeyPath, read_text
from oakbench.errors import InputError, unknown

SCHEMAS = Path(__file__).parent.parent / "schemas"
_TYPE_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
}
# JSON Schema counts 3.0 as an integer; Python's range() does not.
Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int),
)
FORMAT_VERSION = 1


class SchemaViolation(NamedTuple):
    keys: KeyPath
    problem: str
    culprit: str | None = None


@dataclass(frozen=True, slots=True)
class Place:
    """The location of a key in a data file, so that an error found later can name its line."""

    path: Path
    text: str
    keys: KeyPath = ()

    def at(self, *keys: str | int) -> "Place":
        return Place(self.path, self.text, (*self.keys, *keys))

    def describe(self, problem: str, culprit: str | None = None) -> str:
        """Format `file:line: key: problem`. If the child key `culprit` is given, its line is used."""
        line = formats.line_of(self.path, self.text, self.keys if culprit is None else (*self.keys, culprit))
        key = dotted(self.keys)
        return f"{self.path}:{line}: {key + ': ' if key else ''}{problem}"

    def error(self, problem: str, culprit: str | None = None) -> InputError:
        return InputError(self.describe(problem, culprit))

    def __repr__(self) -> str:
        return f"Place({self.path}: {dotted(self.keys)})"


@dataclass(frozen=True, slots=True)
class Document:
    """A data file that matches its schema."""

    data: dict[str, Any]
    place: Place


def load(path: Path, schema_name: str) -> Document:
    """Parse and validate a file, or raise InputError with its line and the cause."""
    place = Place(path, read_text(path, formats.MAX_BYTES))
    return Document(_valid_data(place, schema_name), place)


def load_remembered(path: Path, schema_name: str) -> Document:
    """Like `load`, but reuse the result of an earlier run if neither the text nor the schema has changed."""
    place = Place(path, read_text(path, formats.MAX_BYTES))
    inputs = f"{read_schema(schema_name)}{place.text}"
    data = remembered(f"{path.parent.name}.{path.name}", inputs, lambda: _valid_data(place, schema_name))
    return Document(data, place)


def _valid_data(place: Place, schema_name: str) -> Any:
    data = formats.parse(place.path, place.text)
    version = data.get("schema_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise place.at("schema_version").error(
            f"format {version} is newer than this oakbench reads ({FORMAT_VERSION}); upgrade oakbench"
        )
    if fault := first_violation(data, schema_name):
        raise place.at(*fault.keys).error(fault.problem, fault.culprit)
    return data


@cache
def read_schema(name: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((SCHEMAS / f"{name}.json").read_text(encoding="utf-8"))
    return schema


def dotted(keys: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")


def first_violation(data: Any, schema_name: str) -> SchemaViolation | None:
    errors = list(Validator(read_schema(schema_name)).iter_errors(data))
    if not errors:
        return None
    # A misspelt key is reported both as unknown and as missing. "Unknown" is the more helpful message.
    return explain(min(errors, key=lambda error: error.validator != "additionalProperties"))


def explain(error: ValidationError) -> SchemaViolation:
    keys = tuple(error.absolute_path)
    value: Any = error.instance
    schema: Any = error.schema
    rule: Any = error.validator_value
    shown = _abbreviated(value)
    match error.validator:
        case "additionalProperties":
            key = next(key for key in value if key not in schema["properties"])
            return SchemaViolation(keys, unknown("key", key, schema["properties"]), key)
        case "required":
            key = next(key for key in rule if key not in value)
            meaning = schema.get("properties", {}).get(key, {}).get("description")
            return SchemaViolation(keys, f"missing key {key!r}" + (f". {meaning}" if meaning else ""))
        case "enum" if isinstance(value, str):
            return SchemaViolation(keys, unknown("value", value, map(str, rule)))
        case "type":
            wanted = [rule] if isinstance(rule, str) else rule
            fix = "; put it in quotes" if "string" in wanted and isinstance(value, int | float) else ""
            return SchemaViolation(
                keys, f"expected {' or '.join(_TYPE_WORDS[t] for t in wanted)}, found {shown}{fix}"
            )
        case "const":
            return SchemaViolation(keys, f"expected {rule!r}, found {shown}")
        case "pattern" if "title" in schema:
            return SchemaViolation(keys, f"{shown} is not {schema['title']}", value)
    return SchemaViolation(keys, error.message.replace(repr(value), shown))


def _abbreviated(value: Any) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
