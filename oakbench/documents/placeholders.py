"""Checks and fills the `{name}` placeholders in commands, and validates paths and patterns in data files."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from oakbench.documents.loading import Place
from oakbench.errors import unknown

Command = tuple[str, ...]

MACHINE_PATHS = ("bin", "work", "home", "python")
"""Placeholders that stay unfilled in rows, because their values differ between machines."""
RUN_VALUES = ("url", "id", "parent", "base")
"""Placeholders that stay unfilled in rows, because their values differ between runs."""

_MAX_NAME_BYTES = 255
_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")


def check(text: str, allowed: Collection[str], place: Place) -> str:
    """Return `text`, or raise InputError if it has a lone brace or a placeholder that is not allowed."""
    for token in _TOKEN.finditer(text):
        if token[0] not in ("{{", "}}") and token[1] not in allowed:
            problem = "a lone brace" if token[1] is None else unknown("placeholder", token[1], allowed)
            raise place.error(f"{problem} in {text!r}; write {{{{ and }}}} for literal braces")
    return text


def command(words: Sequence[str], allowed: Collection[str], place: Place) -> Command:
    return tuple(check(word, allowed, place.at(index)) for index, word in enumerate(words))


def commands(lists: Iterable[Sequence[str]], allowed: Collection[str], place: Place) -> tuple[Command, ...]:
    return tuple(command(words, allowed, place.at(index)) for index, words in enumerate(lists))


def argv(words: Sequence[str], allowed: Collection[str], place: Place) -> Command:
    """Check a command like `command`, and also reject one that was written as a single shell line."""
    if len(words) == 1 and " " in words[0] and "/" not in words[0]:
        raise place.error("no shell splits a command; give each argument as its own list item")
    return command(words, allowed, place)


def names_in(text: str) -> set[str]:
    return {token[1] for token in _TOKEN.finditer(text) if token[1] is not None}


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill the placeholders that have a value, in one pass, so that a value is never expanded itself."""
    return _TOKEN.sub(lambda token: token[0][0] if token[1] is None else values.get(token[1], token[0]), text)


def literal(text: str) -> str:
    """Escape braces, so that `fill` gives `text` back unchanged."""
    return text.replace("{", "{{").replace("}", "}}")


def expand(words: Iterable[str], values: Mapping[str, str]) -> list[str]:
    return [fill(word, values) for word in words]


def as_recorded(words: Iterable[str], values: Mapping[str, str]) -> list[str]:
    """Return a command as a row stores it, which is the same on every machine and in every run."""
    return expand(words, {name: value for name, value in values.items() if name not in RUN_VALUES})


def relative_path(text: str, place: Place, within: str) -> str:
    """Return the normalised path, or raise InputError if it could lead outside its base folder."""
    path = PurePosixPath(text)
    if path.is_absolute() or not path.parts or ".." in path.parts or text.startswith("~"):
        raise place.error(f"the path {text!r} escapes {within}; use a relative path without '..'", text)
    if any(len(part.encode()) > _MAX_NAME_BYTES for part in path.parts):
        raise place.error(f"a file's name is limited to {_MAX_NAME_BYTES} bytes; shorten it", text)
    return str(path)


def pattern(text: str, place: Place, groups: Collection[str] | None = None) -> re.Pattern[str]:
    """Compile a regular expression that must have a capture group.

    If `groups` is given, it must have exactly one named group, whose name is one of them.
    """
    try:
        compiled = re.compile(text, re.M)
    except re.error as error:
        raise place.error(f"not a regular expression: {error}") from error
    if groups is None and not compiled.groups:
        raise place.error("the regular expression needs a group in brackets, around the value")
    if groups and (len(compiled.groupindex) != 1 or not set(compiled.groupindex) <= set(groups)):
        raise place.error(f"the regular expression needs exactly one named group of: {', '.join(groups)}")
    return compiled
