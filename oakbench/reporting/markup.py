"""Renders headings, tables and lists for a terminal or as Markdown. No text is ever read as markup."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from oakbench.documents.units import printable

WIDTH = 100
_NARROWEST_WRAPPED = 24
_GAP = 2
# A command in backticks and an interval in brackets each stay on one line.
_WORD = re.compile(r"(?:`[^`]*`|\[[^\]]{0,30}\]|[^ ])+")
# What Markdown would interpret. An underscore inside a word is plain text, and most names here have one.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]", re.IGNORECASE
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


@dataclass(frozen=True, slots=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True, slots=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Collection[int] = ()
    """The columns that are aligned to the right."""
    repeated: int = 0
    """If set, a table that is too wide for a terminal is split, and each part repeats this many columns."""
    group: int = 1
    """How many of the other columns belong together, and stay in one part."""


@dataclass(frozen=True, slots=True)
class Items:
    lines: Sequence[str]


@dataclass(frozen=True, slots=True)
class Commands:
    """Lines that are shown verbatim, as a code block in Markdown."""

    lines: Sequence[str]
    language: str = "sh"


Block = Heading | Table | Items | Commands | str


def markdown_text(text: str) -> str:
    """Return `text` on one line, escaped for a table cell, a list item or a heading."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text).strip())
    return _LIST_NUMBER.sub(r"\1\\\2", escaped)


def wrap(text: str, width: int = WIDTH, indent: str = "") -> list[str]:
    """Break a line between words. Lines after the first start with `indent`, and no word is ever cut."""
    if len(text) <= width:
        return [text]
    lines = [text[: len(text) - len(text.lstrip(" "))]]
    for word in _WORD.findall(text):
        if not lines[-1].strip():
            lines[-1] += word
        elif len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(indent + word)
    return lines


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [
        max(len(line) for cell in column for line in cell.split("\n")) for column in zip(*rows, strict=True)
    ]


def width_of(table: Table) -> int:
    return sum(width + _GAP for width in _widths([table.headers, *table.rows])) - _GAP


def columns(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    numbers: Collection[int] = (),
    width: int | None = None,
) -> str:
    """Align the cells. If they are wider than `width`, the text of the widest columns is wrapped."""
    cells = [[printable(cell) for cell in row] for row in (headers, *rows)]
    widths = _widths(cells)
    while width and sum(widths) + _GAP * (len(widths) - 1) > width and max(widths) > _NARROWEST_WRAPPED:
        widths[widths.index(max(widths))] -= 1
    cells = [["\n".join(wrap(*pair)) for pair in zip(row, widths, strict=True)] for row in cells]
    widths = _widths(cells)
    lines = []
    for row in cells:
        for parts in zip_longest(*(cell.split("\n") for cell in row), fillvalue=""):
            aligned = (f"{part:{'>' if n in numbers else '<'}{widths[n]}}" for n, part in enumerate(parts))
            lines.append((" " * _GAP).join(aligned).rstrip())
    return "\n".join(lines)


def _parts(table: Table) -> Iterator[Table]:
    """Split a table between its groups of columns, into parts that fit the terminal."""

    def part(chosen: Sequence[int]) -> Table:
        headers, *rows = ([row[index] for index in chosen] for row in (table.headers, *table.rows))
        return Table(headers, rows, [place for place, index in enumerate(chosen) if index in table.numbers])

    kept = list(range(table.repeated or len(table.headers)))
    chosen = kept
    for start in range(len(kept), len(table.headers), table.group):
        group = range(start, min(start + table.group, len(table.headers)))
        if chosen != kept and width_of(part([*chosen, *group])) > WIDTH:
            yield part(chosen)
            chosen = kept
        chosen = [*chosen, *group]
    yield part(chosen)


def as_terminal(blocks: Iterable[Block]) -> str:
    """Render the blocks within WIDTH columns. Only a command, or one very long word, can be wider."""
    return re.sub("\n{3,}", "\n\n", "".join(map(_terminal, blocks)).strip("\n"))


def _terminal(block: Block) -> str:
    match block:
        case Heading(text):
            return f"\n{_terminal(text)}"
        case Table():
            return "".join(f"{columns(t.headers, t.rows, t.numbers, WIDTH)}\n\n" for t in _parts(block))
        case Items(lines):
            return "".join(
                f"{part}\n" for line in lines for part in wrap(f"  {printable(line)}", indent="    ")
            )
        case Commands(lines):
            return "".join(f"  {printable(line)}\n" for line in lines)
    return "".join(f"{line}\n" for line in wrap(printable(block)))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_markdown, blocks)))


def _markdown(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {markdown_text(text)}"
        case Table(headers, rows):
            head, *body = (" | ".join(map(markdown_text, row)) for row in (headers, *rows))
            return "\n".join(f"| {line} |" for line in (head, " | ".join(["---"] * len(headers)), *body))
        case Items(lines):
            return "\n".join(f"- {markdown_text(line)}" for line in lines)
        case Commands(lines, language):
            code = "\n".join(map(printable, lines))
            fence = "`" * max(3, 1 + max(map(len, re.findall("`*", code))))
            return f"{fence}{language}\n{code}\n{fence}"
    return markdown_text(block)
