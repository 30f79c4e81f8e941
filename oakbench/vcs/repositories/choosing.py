"""Chooses what the steps work on in a source history, and adds the branch that they merge and rebase.

Generated and real histories go through the same choices, which depend only on the commits.
"""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import pygit2
from pygit2.enums import FileMode

from oakbench.errors import InputError
from oakbench.fixtures.project import EDITABLE_BYTES, is_plain_text
from oakbench.scenarios.steps import TOPIC_BRANCH
from oakbench.vcs.repositories.source import Choices, SourceHistory

_STEPS_BACK = {"head": 0, "recent": 5, "fork": 20, "old": 50}
"""How far back each mark lies on the first-parent line, if the history is that long."""
_COMMITS_SURVEYED = 1000
_TOPIC_COMMITS = 5
_STALE_EVERY = 2
_LONGEST_BLAMED_BYTES = 1_000_000
_SEARCHABLE = re.compile(r"[A-Za-z][A-Za-z0-9_]{7,40}")


def choose(source: SourceHistory, facts: Mapping[str, Any]) -> Choices:
    """Make the choices, and add the topic branch to the source."""
    line = [source.head]
    while len(line) <= _COMMITS_SURVEYED and (parents := source.commit(line[-1]).parent_ids):
        line.append(str(parents[0]))
    marks = {name: line[min(back, len(line) - 1)] for name, back in _STEPS_BACK.items()}
    marks["recent"] = line[min(_STEPS_BACK["recent"], (len(line) - 1) // 2)]  # so that it differs from `old`
    changes = {new: source.changed_paths(old, new) for new, old in pairwise(line)}
    texts = {
        path: len(content)
        for path, each in source.files(source.head)
        if each.filemode in (FileMode.BLOB, FileMode.BLOB_EXECUTABLE)
        and len(content := source.blob(each.id)) <= _LONGEST_BLAMED_BYTES
        and content
        and not path.rpartition("/")[2].startswith(".")
        and is_plain_text(path, content)
    }
    editable = sorted(path for path, size in texts.items() if size in EDITABLE_BYTES)
    if not editable:
        raise InputError(
            f"{facts.get('repo', 'the fixture')} holds no plain text file of 100 to 60,000 bytes to edit"
        )
    edits = Counter(path for paths in changes.values() for path in paths)
    path = max(sorted(texts), key=lambda path: edits[path])
    if moves := max(changes, key=lambda commit: _renames_at_most(changes[commit]), default=None):
        marks |= {"moves": moves} if _renames_at_most(changes[moves]) else {}
    text_commit, text = _searchable_text(source, [c for c in line if path in changes.get(c, [path])], path)
    subject_words = _SEARCHABLE.findall(source.message(marks["old"])) or ["the"]
    branch = source.repository.head.shorthand
    others = sorted(name for name in source.branches if name not in (branch, TOPIC_BRANCH))
    topic = _add_topic(source, marks["fork"], editable) if len(line) > 1 else []
    return Choices(
        branch=branch,
        marks=marks | ({"topic": topic[-1]} if topic else {}),
        editable=editable,
        path=path,
        folder=_busiest_folder(source.changed_paths(marks["old"], marks["recent"])) or path,
        text=text,
        text_commit=text_commit,
        message_text=subject_words[-1],
        topic_commits=topic,
        stale_branches=others[::_STALE_EVERY],
        facts=facts,
    )


def _renames_at_most(paths: Mapping[str, str]) -> int:
    counts = Counter(paths.values())
    return min(counts["A"], counts["D"])


def _busiest_folder(paths: Mapping[str, str]) -> str | None:
    folders = Counter(path.rpartition("/")[0] for path in sorted(paths) if is_plain_text(path, b"\n"))
    return next((folder for folder, _ in folders.most_common() if folder), None)


def _searchable_text(source: SourceHistory, commits: list[str], path: str) -> tuple[str, str]:
    """Return a commit that is no merge and no rename, and a word that it brought into the file."""
    for commit_id in commits:
        parents = [str(parent) for parent in source.commit(commit_id).parent_ids]
        versions = [source.version_of(each, path) for each in (commit_id, *parents)]
        new, old, *_ = [*(source.blob(v[0]).decode(errors="replace") if v else "" for v in versions), ""]
        if len(parents) > 1 or (parents and "D" in source.changed_paths(parents[0], commit_id).values()):
            continue
        if word := next((word for word in _SEARCHABLE.findall(new) if word not in old), None):
            return commit_id, word
    return "", "oakbench"


def _add_topic(source: SourceHistory, fork: str, editable: list[str]) -> list[str]:
    """Add commits on `fork` that change files which the main line has left alone, so that none conflicts."""
    if clash := next((name for name in source.branches if name.startswith(f"{TOPIC_BRANCH}/")), None):
        raise InputError(f"--repo: the branch {clash} is in the way of {TOPIC_BRANCH}, which oakbench adds")
    changed = source.changed_paths(fork, source.head)
    untouched = [path for path in editable if path not in changed]
    paths = untouched[:: max(len(untouched) // _TOPIC_COMMITS, 1)][:_TOPIC_COMMITS]
    paths += [f"oakbench-topic-{number}.txt" for number in range(len(paths), _TOPIC_COMMITS)]
    commits = [fork]
    for number, path in enumerate(paths, 1):
        version = source.version_of(fork, path)
        content = (source.blob(version[0]) if version else b"") + f"# Topic change {number}\n".encode()
        edit = {path: (content, version[1] if version and version[1] else FileMode.BLOB)}
        commits.append(add_commit(source, commits[-1], f"Topic change {number}", edit))
    source.repository.references.create(f"refs/heads/{TOPIC_BRANCH}", commits[-1], force=True)
    return commits[1:]


def add_commit(
    source: SourceHistory, parent: str, message: str, edits: Mapping[str, tuple[bytes, int] | None]
) -> str:
    """Store a commit with these contents and modes, in which None deletes a path. No ref is moved."""
    repository, before = source.repository, source.commit(parent)

    def edited(tree: pygit2.Tree | None, changes: Mapping[bytes, tuple[bytes, int] | None]) -> bytes:
        entries = {each.raw_name or b"": (each.filemode or 0, each.id) for each in tree or ()}
        inner: dict[bytes, dict[bytes, tuple[bytes, int] | None]] = {}
        for path, edit in changes.items():
            name, _, rest = path.partition(b"/")
            if rest:
                inner.setdefault(name, {})[rest] = edit
            elif edit:
                entries[name] = edit[1], repository.create_blob(edit[0])
            else:
                del entries[name]
        for name, below in inner.items():
            if raw := edited(repository[entries.pop(name)[1]].peel(pygit2.Tree), below):
                entries[name] = FileMode.TREE, repository.odb.write(pygit2.enums.ObjectType.TREE, raw)
        # libgit2's own builder refuses some names that git stores, so the tree is written directly.
        order = sorted(entries, key=lambda name: name + b"/" if entries[name][0] == FileMode.TREE else name)
        return b"".join(b"%o %b\0%b" % (entries[name][0], name, entries[name][1].raw) for name in order)

    encoded = {path.encode(errors="surrogateescape"): edit for path, edit in edits.items()}
    tree = repository.odb.write(pygit2.enums.ObjectType.TREE, edited(before.tree, encoded))
    time_s = max(before.commit_time, source.commit(source.head).commit_time) + 1
    who = pygit2.Signature("oakbench", "oakbench@example.invalid", time_s, 0)
    return str(repository.create_commit(None, who, who, f"{message}\n", tree, [before.id]))
