"""Checks the output of a status or a file search, and holds the text helpers that all output checks use.

A check returns the share of the known facts that the output states. It raises OracleFailure if the output
is false, or states nothing when there is something to state.
"""

import codecs
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from oakbench.subject_kinds import SubjectKind
from oakbench.vcs.oracles.tree import ExpectedRepository, Tree, list_some

SHORTEST_ID = 7
EXCERPT = 80
_SENTENCE_WORDS = 3
_QUOTED = re.compile(r'"(?:[^"\\\n]|\\.)*\\(?:[^"\\\n]|\\.)*"')
_WORD = re.compile(r"""[^\s"'`,:;()\[\]{}|]+""")
_MOVE_IN_BRACES = re.compile(r"(.*)\{(.*) => (.*)\}(.*)")


class OracleFailure(Exception):
    """An oracle's reason for calling a row invalid."""


def recall(stated: int, facts: int, what: str) -> float:
    if facts and not stated:
        raise OracleFailure(f"the output states none of the {what}")
    return stated / facts if facts else 1.0


def status(text: str, stderr: str, truth: ExpectedRepository, kind: SubjectKind) -> float:
    """Check a status. What it claims on `stderr` must be true too, but earns no recall."""
    changed = truth.changes
    claimed, unparsed = _check_status_lines(text, truth, changed, kind)
    _check_status_lines(stderr, truth, changed, kind)
    require_only_changed(unparsed, truth, kind)
    stated = mentioned(text, changed) | (claimed & changed.keys())
    if claimed and not stated:  # it named only a new folder, which is true but does not say which files
        return 0.0
    return recall(len(stated), len(changed), "changed paths")


def _check_status_lines(
    text: str, truth: ExpectedRepository, changed: Mapping[str, str], kind: SubjectKind
) -> tuple[set[str], str]:
    """Check each line that reports a path. Return those paths, and the lines that no pattern explains."""
    claimed, unparsed = set[str](), []
    for line in lines(text):
        claim = _first_claim(line, kind.output["status"])
        if claim and not _is_sentence(*claim, truth):
            claimed.update(require_change(*claim, changed, truth))
        elif not first_match(line, (*kind.output["status_other"], *kind.output["summary"])):
            unparsed.append(line)
    return claimed, "\n".join(unparsed)


def _is_sentence(change: str, text: str, truth: ExpectedRepository) -> bool:
    """Whether a supposed path is prose, as when "A new release is out" fits the pattern for an added file."""
    if change != "added":
        return False
    is_file = any(unquote(text) in tree for tree in (truth.files, truth.head.stored, truth.ignored))
    return len(text.split()) >= _SENTENCE_WORDS and not is_file and not text.endswith(("/", '"'))


def require_change(
    change: str, text: str, changed: Mapping[str, str], truth: ExpectedRepository
) -> tuple[str, ...]:
    """Check one claim that a path was modified, added, deleted, renamed or copied, and return its paths."""
    if change in ("renamed", "copied"):
        source, target = _source_and_target(text)
        require_move(change, source, target, changed, truth.head.stored)
        return source, target
    path = text if text in changed else unquote(text)
    is_new_folder = path.endswith("/") and any(
        changed[each] == "added" for each in changed if each.startswith(path)
    )
    if changed.get(path) != change and not (change == "added" and is_new_folder):
        state = (
            "ignored" if path in truth.ignored else "unchanged" if path in truth.files else "not in the tree"
        )
        raise OracleFailure(f"it calls {path} {change}, which is {changed.get(path, state)}")
    return (path,)


def _source_and_target(text: str) -> tuple[str, str]:
    """Split `old -> new`, `old => new` or `folder/{old => new}/name` into two paths."""
    if found := _MOVE_IN_BRACES.fullmatch(text):
        source, target = (f"{found[1]}{part}{found[4]}".replace("//", "/") for part in found.group(2, 3))
    else:
        source, target = re.split(" [-=]> ", text, maxsplit=1)[0], re.split(" [-=]> ", text)[-1]
    return unquote(source).lstrip("/"), unquote(target).lstrip("/")


def require_move(change: str, source: str, target: str, changed: Mapping[str, str], stored: Tree) -> None:
    """Check a rename or a copy. Systems differ on how alike the two files must be, so that is left open."""
    source_fits = changed.get(source) == "deleted" or (change == "copied" and source in stored)
    if not source_fits or changed.get(target) not in ("added", "modified"):
        raise OracleFailure(f"it says that {source} was {change} to {target}, which it was not")


def require_file_count(count: int, changed: Mapping[str, str]) -> None:
    """Check a number of changed files, in which a deleted and an added file may count as one rename."""
    if count == len(changed):
        return
    changes = list(changed.values())
    if not 0 < len(changes) - count <= min(changes.count("added"), changes.count("deleted")):
        raise OracleFailure(f"it counts {count} changed files, and there are {len(changes)}")


def require_only_changed(text: str, truth: ExpectedRepository, kind: SubjectKind) -> None:
    """Refuse text in any format that names an unchanged or missing file, unless it does so in a hint.

    A name with no folder and no suffix is left alone, since it may be an ordinary word.
    """
    text = "\n".join(line for line in lines(text) if not first_match(line, kind.output["hints"]))
    changed = truth.changes
    named = {path for path in mentioned(text, truth.files) if "/" in path}
    if words := _words_with_suffix(text) - changed.keys():
        suffixes = {os.path.splitext(path)[1] for path in (*truth.files, *changed, *truth.ignored)}
        for word in (word for word in words if os.path.splitext(word)[1] in suffixes):
            # The word may be part of a changed path that a diffstat shortened, or that contains a space.
            if word in truth.files or not any(word.lstrip("./") in path for path in changed):
                named.add(word)
    if untrue := named - changed.keys():
        raise OracleFailure(f"it names {list_some(untrue)}, where nothing has changed")


def found_in_files(text: str, matching_files: Collection[str]) -> float:
    """Check the list of files that a search printed."""
    named = {line.removeprefix("./") for line in text.splitlines()}
    if untrue := named - set(matching_files):
        raise OracleFailure(f"it names {list_some(untrue)}, where the text is not")
    return recall(len(named), len(matching_files), "files that hold the text")


def ignored_listing(text: str, truth: ExpectedRepository, kind: SubjectKind) -> float:
    """Check a list of the ignored files, in which a folder stands for all that it holds."""
    named = {unquote(path) for _, path in by_line(text, kind.output["ignored"])}
    folders = tuple(path for path in named if path.endswith("/"))
    covered = {path for path in truth.ignored if path in named or path.startswith(folders)}
    untrue = named - covered - {f for f in folders if any(path.startswith(f) for path in covered)}
    if untrue := untrue | {path for path in truth.files if path.startswith(folders)}:
        raise OracleFailure(f"it calls {list_some(untrue)} ignored, which is not so")
    return recall(len(covered), len(truth.ignored), "ignored files")


def text_of(output: bytes) -> str:
    return output.decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def unquote(path: str) -> str:
    """Undo C-style quoting, which git puts around unusual paths."""
    if len(path) < 2 or not path[0] == path[-1] == '"':
        return path
    try:
        return text_of(codecs.escape_decode(bytes_of(path[1:-1]))[0])
    except ValueError:
        return path


def lines(text: str) -> Iterator[str]:
    """Yield the lines one at a time. Unlike with `str.splitlines`, only a newline ends one."""
    return (found[0].removesuffix("\n") for found in re.finditer(r"[^\n]*\n|[^\n]+", text))


def first_match(line: str, patterns: Sequence[re.Pattern[str]]) -> re.Match[str] | None:
    return next(filter(None, (pattern.match(line) for pattern in patterns)), None)


def groups_of(match: re.Match[str]) -> dict[str, str]:
    """Return the named groups that took part in the match."""
    return {name: value for name, value in match.groupdict().items() if value is not None}


def _first_claim(line: str, patterns: Sequence[re.Pattern[str]]) -> tuple[str, str] | None:
    found = first_match(line, patterns)
    return next(iter(found.groupdict(default="").items())) if found else None


def by_line(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[tuple[str, str]]:
    """For each line that a pattern matches, yield the name and the value of that pattern's one group."""
    return (claim for line in lines(text) if (claim := _first_claim(line, patterns)))


def mentioned(text: str, paths: Collection[str]) -> set[str]:
    """Return those of `paths` that appear in the text as whole words, in any format."""
    text = _QUOTED.sub(lambda quoted: unquote(quoted[0]), text)
    words = (word[0] for word in _WORD.finditer(text))
    with_separators = (path for path in paths if not _WORD.fullmatch(path))
    return {word for word in words if word in paths} | {
        path for path in with_separators if re.search(rf"(?<![\w./-]){re.escape(path)}(?![\w./-])", text)
    }


def _words_with_suffix(text: str) -> set[str]:
    words = (word[0].rstrip(".") for word in _WORD.finditer(text))
    return {word for word in words if os.path.splitext(word)[1]}
