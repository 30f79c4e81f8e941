"""Parses a diff and checks its paths, file types, changed lines, context and positions.

A unified patch is understood for every kind of subject. Any other format needs the kind's `diff` patterns.
"""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from oakbench.subject_kinds import SubjectKind
from oakbench.vcs.oracles import reads
from oakbench.vcs.oracles.reads import EXCERPT, OracleFailure, bytes_of, recall, unquote
from oakbench.vcs.oracles.tree import ExpectedRepository, list_some

_HUNK = re.compile(r"@@ -(\d{1,18})(?:,(\d{1,18}))? \+(\d{1,18})(?:,(\d{1,18}))? @@")
_FILE_HEADER = re.compile(r"diff --(?!cc |combined )\w+ (.+ .+)")
_SIDE_HEADER = re.compile(r"(---|\+\+\+) ([^\t]+)")
_BINARY = re.compile(r"Binary files (.+) and (.+) differ$")
_MODE = re.compile(r"(old mode|new mode|new file mode|deleted file mode|index \S+) (\d{6})$")
_MOVE = re.compile(r"(rename|copy) from (.+)")
_CHANGED_LINE = re.compile(r"\+|-(?!-| \w|$)")  # not an option, a rule or an item of a list
_TYPES = {"100644": "file", "100755": "executable", "120000": "link"}
_NO_FILE = "/dev/null"


@dataclass(slots=True)
class _Hunk:
    old_start: int
    old_count: int
    new_start: int
    new_count: int
    old: list[bytes] = field(default_factory=list)
    new: list[bytes] = field(default_factory=list)
    """The lines of each side, with their line ends."""

    @property
    def is_complete(self) -> bool:
        return len(self.old) >= self.old_count and len(self.new) >= self.new_count

    @property
    def new_index(self) -> int:
        """The index of its first new line. An empty range is numbered after the line that comes before it."""
        return self.new_start - 1 if self.new_count else self.new_start

    def sides(self, sign: str) -> list[list[bytes]]:
        return {"-": [self.old], "+": [self.new]}.get(sign, [self.old, self.new])


@dataclass(slots=True)
class FileDiff:
    """What a diff says about one file."""

    counts: Counter[bytes] = field(default_factory=Counter)
    """Each line's added count minus its removed count."""
    hunks: list[_Hunk] = field(default_factory=list)
    numbered: dict[int, bytes] = field(default_factory=dict)
    """Outside a patch: the text shown for each new line number, which may have removed words mixed in."""
    totals: tuple[int, int] | None = None
    """How many lines a summary says were added and removed."""
    changes: set[str] = field(default_factory=set)
    """Whether it calls the file added, deleted or modified."""
    old_types: set[str] = field(default_factory=set)
    new_types: set[str] = field(default_factory=set)
    source: str | None = None
    """The path that it was renamed or copied from."""
    is_rename: bool = False


class _DiffParser:
    def __init__(self, patterns: Sequence[re.Pattern[str]], changed: Container[str]) -> None:
        self._patterns, self._changed = patterns, changed
        self.files: dict[str, FileDiff] = {}
        self._file = FileDiff()
        self._hunk: _Hunk | None = None
        self._last_sign = " "
        self._is_patch = self._is_new = False

    def feed(self, line: str) -> None:
        hunk, sign = self._hunk, line[:1] or " "  # a blank context line may lack its space
        if hunk and sign == "\\":  # "No newline at end of file"
            for side in filter(None, hunk.sides(self._last_sign)):
                side[-1] = side[-1].removesuffix(b"\n")
        elif hunk and not hunk.is_complete and sign in "+- ":
            self._last_sign, content = sign, bytes_of(line[1:])
            for side in hunk.sides(sign):
                side.append(content + b"\n")
            if sign != " ":
                self._file.counts[content] += 1 if sign == "+" else -1
        else:
            self._hunk = None
            if self._read_header(line):
                self._is_patch = True
            elif found := reads.first_match(line, self._patterns):
                self._read_groups(reads.groups_of(found))
            elif self._is_patch and _CHANGED_LINE.match(line):
                raise OracleFailure(f"it shows a changed line outside any hunk: {line[:EXCERPT]!r}")

    def _read_header(self, line: str) -> bool:
        """Take in one of the header lines of a unified patch. Return False if it is none."""
        if found := _HUNK.match(line):
            old_start, old_count, new_start, new_count = map(int, found.groups("1"))
            self._hunk = _Hunk(old_start, old_count, new_start, new_count)
            self._file.hunks.append(self._hunk)
        elif found := _FILE_HEADER.match(line):
            self._open_pair(found[1])
        elif (side := _SIDE_HEADER.match(line)) and self._is_file_name(side[2]):
            self._read_side(side[1] == "+++", side[2])
        elif found := _BINARY.match(line):
            self._read_side(False, found[1])
            self._read_side(True, found[2])
        elif found := _MODE.match(line):
            what = found[1]
            types = self._file.old_types if what.startswith(("old", "deleted")) else self._file.new_types
            types.add(_TYPES.get(found[2], found[2]))
            if "file" in what:
                self._file.changes.add("added" if what.startswith("new") else "deleted")
        elif found := _MOVE.match(line):
            self._file.source, self._file.is_rename = unquote(found[2]), found[1] == "rename"
        else:
            return False
        return True

    def _is_file_name(self, name: str) -> bool:
        """Tell a `---` or `+++` header from a line of prose that starts the same way."""
        return " " not in name or bool(re.match(r'"?\w/', name)) or self._path(name) in self._changed

    def _read_side(self, is_new_side: bool, name: str) -> None:
        if name == _NO_FILE and not is_new_side:
            self._is_new = True  # the next line says of which file
            return
        if name == _NO_FILE:
            self._file.changes.add("deleted")
        elif is_new_side or self._file.source not in (self._path(name), unquote(name).partition("/")[2]):
            self._open(self._path(name))
        if self._is_new:
            self._file.changes.add("added")
        self._is_new = False

    def _open_pair(self, names: str) -> None:
        """Start the file of a `diff --git OLD NEW` line, in which either name may contain spaces."""
        splits = (space.start() for space in re.finditer(" ", names))
        pairs = [(self._path(names[:at]), self._path(names[at + 1 :])) for at in splits]
        same = [pair for pair in pairs if pair[0] == pair[1]]
        old, new = (same or [pair for pair in pairs if pair[1] in self._changed] or pairs)[0]
        self._open(new)
        if old != new:
            self._file.source = old

    def _path(self, name: str) -> str:
        """Return the path in a header, whose prefix may be `a/`, another folder name or nothing."""
        name = unquote(name)
        prefix, _, rest = name.partition("/")
        if rest and len(prefix) == 1:
            return name if name in self._changed and rest not in self._changed else rest
        return rest if rest in self._changed and name not in self._changed else name

    def _open(self, path: str) -> None:
        self._file = self.files.setdefault(path, FileDiff())

    def _read_groups(self, groups: Mapping[str, str]) -> None:
        if "path" in groups:
            self._open(unquote(groups["path"]))
        file = self._file
        file.changes |= {name.removeprefix("is_") for name in groups if name.startswith("is_")}
        if "executable" in groups or "regular" in groups:
            types = file.old_types if "is_deleted" in groups else file.new_types
            types.add("executable" if "executable" in groups else "file")
        if "source" in groups:
            file.source = unquote(groups["source"])
        if groups.get("added_count", "").isdecimal() and groups.get("removed_count", "").isdecimal():
            file.totals = int(groups["added_count"]), int(groups["removed_count"])
        for name, sign in (("added", 1), ("removed", -1)):
            if name in groups:
                file.counts[bytes_of(groups[name])] += sign
        if groups.get("number", "").isdecimal():
            number, shown = int(groups["number"]), groups.get("added", groups.get("context", ""))
            file.numbered[number] = file.numbered.get(number, b"") + bytes_of(shown)


def parse(
    text: str, patterns: Sequence[re.Pattern[str]], changed: Container[str] = ()
) -> dict[str, FileDiff]:
    """Return what the diff says, by path. The `changed` paths help to tell a prefix from a folder."""
    parser = _DiffParser(patterns, changed)
    for line in reads.lines(text):
        parser.feed(line)
    return parser.files


def preamble(text: str, patterns: Sequence[re.Pattern[str]]) -> str:
    """Return the lines that come before the first file of a diff."""

    def is_preamble(line: str) -> bool:
        return not (line.startswith(("diff -", "--- ")) or reads.first_match(line, patterns))

    return "\n".join(takewhile(is_preamble, reads.lines(text)))


def edited_contents(truth: ExpectedRepository, work: Path) -> dict[str, bytes]:
    """Read the working files whose changed lines are known."""
    known = (path for path, lines in truth.lines.items() if lines is not None)
    return {path: (work / path).read_bytes() for path in known if (work / path).is_file()}


def diff(
    text: str,
    stderr: str,
    truth: ExpectedRepository,
    kind: SubjectKind,
    contents: Mapping[str, bytes],
    submodules: Container[str] = (),
    stored: bool = False,
) -> float:
    """Check a diff, and return the share of the changed paths and lines that its stdout states.

    `contents` is what `edited_contents` gave for the diff's new side. What it says of `submodules` is not
    checked. With `stored`, it compares two snapshots, and so must show the added files too.
    """
    changed = truth.changes
    shown = {p: file for p, file in parse(text, kind.output["diff"], changed).items() if p not in submodules}
    for files in (shown, parse(stderr, kind.output["diff"], changed)):
        if untrue := files.keys() - changed.keys():
            raise OracleFailure(f"it shows changes in {list_some(untrue)}, where there are none")
        for path, file in files.items():
            _check_header(path, file, changed, truth)
            _check_lines(path, file, truth, contents.get(path, b""))
    if not shown:  # the lines of a patch may name any path
        reads.require_only_changed(text, truth, kind)
    named = shown.keys() | reads.mentioned(text, changed.keys() - shown.keys())
    moved = {path for target, file in shown.items() if file.source for path in (file.source, target)}
    stated = facts = 0
    for path in (
        path for path in changed if stored or changed[path] != "added"
    ):  # it may omit untracked files
        facts += 1
        stated += path in named or path in moved
        if (known := truth.lines.get(path)) is not None and not (stored and path in moved):
            facts += _total(known.values())
            if path in shown and not shown[path].source:
                stated += _total(shown[path].counts.values())
    return recall(stated, facts, "changed paths and lines")


def _total(counts: Iterable[int]) -> int:
    return sum(map(abs, counts))


def _check_header(path: str, file: FileDiff, changed: Mapping[str, str], truth: ExpectedRepository) -> None:
    if file.source:
        move = "renamed" if file.is_rename else "copied"
        reads.require_move(move, file.source, path, changed, truth.head.stored)
    old, new = truth.head.stored.get(file.source or path), truth.files.get(path)
    # A file that became a link, or the reverse, is shown as deleted and added again.
    was_replaced = old and new and (old.type == "link") != (new.type == "link")
    if not (was_replaced or file.source):
        for change in sorted(file.changes):
            reads.require_change(change, path, changed, truth)
    for side, entry, types in (("old", old, file.old_types), ("new", new, file.new_types)):
        if entry and (untrue := types - {entry.type}):
            raise OracleFailure(f"it gives the {side} {path} the mode {min(untrue)!r}, not {entry.type!r}")


def _check_lines(path: str, file: FileDiff, truth: ExpectedRepository, content: bytes) -> None:
    known = truth.lines.get(path)
    if known is None:
        return
    if not file.source:  # the edits do not say how a file differs from the one that it was renamed from
        _check_counts(path, file, known)
    if not (file.hunks or file.numbered):
        return
    new_lines = io.BytesIO(content).readlines()
    for hunk in file.hunks:
        for index, line in enumerate(hunk.new, hunk.new_index):
            if new_lines[index : index + 1] != [line]:
                raise _wrong_line(path, index + 1, line)
    for number, line in file.numbered.items():
        characters = iter(line)
        if not 0 < number <= len(new_lines) or not all(
            character in characters for character in new_lines[number - 1].rstrip(b"\r\n")
        ):
            raise _wrong_line(path, number, line)
    shows_everything = _total(file.counts.values()) == _total(known.values())
    if file.hunks and shows_everything and not file.source:
        _check_old_side(path, file.hunks, new_lines, truth)


def _wrong_line(path: str, number: int, line: bytes) -> OracleFailure:
    excerpt = line.removesuffix(b"\n")[:EXCERPT]
    return OracleFailure(f"at line {number} it shows a line that {path} does not hold: {excerpt!r}")


def _check_counts(path: str, file: FileDiff, known: Counter[bytes]) -> None:
    for verb, untrue in (("adds", +file.counts - +known), ("removes", -file.counts - -known)):
        if untrue:
            line = next(iter(untrue))[:EXCERPT]
            raise OracleFailure(f"in {path} it {verb} a line that the edits did not: {line!r}")
    if file.totals:
        # A diff may also remove an unchanged line and add it again, which raises both numbers alike.
        (added, removed), really_added, really_removed = file.totals, (+known).total(), (-known).total()
        if not 0 <= added - really_added == removed - really_removed:
            raise OracleFailure(
                f"it counts +{added} -{removed} lines in {path}, not +{really_added} -{really_removed}"
            )


def _check_old_side(
    path: str, hunks: Sequence[_Hunk], new_lines: Sequence[bytes], truth: ExpectedRepository
) -> None:
    """Undo the hunks, which must give back the stored file with each hunk at the line that it names."""
    old_lines, position = list[bytes](), 0
    for hunk in hunks:
        old_lines += new_lines[position : hunk.new_index]
        if hunk.old_count and hunk.old_start != len(old_lines) + 1:
            raise OracleFailure(
                f"it puts a hunk of {path} at old line {hunk.old_start}, not {len(old_lines) + 1}"
            )
        old_lines += hunk.old
        position = hunk.new_index + len(hunk.new)
    stored = truth.head.stored.get(path)
    digest = hashlib.sha256(b"".join((*old_lines, *new_lines[position:]))).digest()
    if stored and stored.type != "link" and digest != stored.digest:
        raise OracleFailure(f"undoing its hunks does not give back the stored {path}")
