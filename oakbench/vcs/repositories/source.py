"""Reads the truth about a history from its source repository, with libgit2 and never with a subject."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pygit2
from pygit2.enums import AttrCheck, FileMode

from oakbench.fixtures.edits import line_counts
from oakbench.vcs.oracles.tree import Entry, Tree, with_files

STORE_NAME, CHOICES_NAME = "history.git", "choices.json"
_DELETED_BRANCHES = 20
_TYPES = {int(FileMode.LINK): "link", int(FileMode.BLOB_EXECUTABLE): "executable"}


@dataclass(frozen=True, slots=True)
class Choices:
    """The revisions, paths and texts that a scenario's steps work on. `choosing` picks them."""

    branch: str
    marks: Mapping[str, str]
    """Commit ids by the names that steps use. A history may lack some."""
    editable: list[str]
    path: str
    folder: str
    text: str
    text_commit: str
    """A commit that added a line with `text`."""
    message_text: str
    topic_commits: list[str]
    stale_branches: list[str]
    """The branches that the upstream has deleted."""
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def deleted_branches(self) -> list[str]:
        """The branches that a step deletes."""
        return self.stale_branches[:_DELETED_BRANCHES]


@dataclass(frozen=True, slots=True)
class TreeChange:
    """The files that differ between two commits."""

    old: Tree
    new: Tree
    lines: Mapping[str, Counter[bytes] | None]
    contents: Mapping[str, bytes]
    submodules: frozenset[str]


class SourceHistory:
    """A bare git repository in the cache. It is never given to a subject's timed command."""

    def __init__(self, entry: Path) -> None:
        self.entry, self.path = entry, entry / STORE_NAME
        self.repository = pygit2.Repository(str(self.path))
        self._trees: dict[str, Tree] = {}
        self._ancestors: dict[str, frozenset[str]] = {}

    @cached_property
    def choices(self) -> Choices:
        return Choices(**json.loads((self.entry / CHOICES_NAME).read_text()))

    @cached_property
    def head(self) -> str:
        return str(self.repository.head.target)

    def commit(self, commit_id: str) -> pygit2.Commit:
        return self.repository[commit_id].peel(pygit2.Commit)

    def blob(self, blob_id: pygit2.Oid) -> bytes:
        return self.repository[blob_id].read_raw()

    @cached_property
    def branches(self) -> dict[str, str]:
        return self._refs("refs/heads/")

    @cached_property
    def tags(self) -> dict[str, str]:
        """The tags that lead to a commit."""
        return self._refs("refs/tags/")

    def _refs(self, prefix: str) -> dict[str, str]:
        found = {}
        for name in self.repository.references:
            if name.startswith(prefix):
                target = self.repository.references[name].peel(None)
                if isinstance(target, pygit2.Commit):
                    found[name.removeprefix(prefix)] = str(target.id)
        return found

    @cached_property
    def parents(self) -> dict[str, tuple[str, ...]]:
        """The parents of every commit that a branch or a tag leads to."""
        found: dict[str, tuple[str, ...]] = {}
        pending = [*self.branches.values(), *self.tags.values()]
        while pending:
            if (commit_id := pending.pop()) not in found:
                found[commit_id] = tuple(dict.fromkeys(map(str, self.commit(commit_id).parent_ids)))
                pending += found[commit_id]
        return found

    @cached_property
    def objects(self) -> frozenset[str]:
        """The ids of the commits, trees, files and annotated tags that a branch or a tag leads to."""
        references = self.repository.references
        pending = [self.repository[references[name].resolve().target] for name in references]
        pending += (self.repository[commit_id] for commit_id in self.parents)
        found = set[str]()
        while pending:
            each = pending.pop()
            if (object_id := str(each.id)) not in found:
                found.add(object_id)
                if isinstance(each, pygit2.Tree):
                    pending += (entry for entry in each if entry.filemode != FileMode.COMMIT)
                elif isinstance(each, pygit2.Commit):
                    pending.append(each.tree)
                elif isinstance(each, pygit2.Tag):
                    pending.append(self.repository[each.target])
        return frozenset(found)

    def ancestors(self, commit_id: str) -> frozenset[str]:
        """Return the commit and all that come before it."""
        if commit_id not in self._ancestors:
            self._ancestors[commit_id] = frozenset(reached_from(commit_id, self.parents.__getitem__))
        return self._ancestors[commit_id]

    def descendants(self, commit_id: str) -> set[str]:
        """Return the commit and all that come after it."""
        children: dict[str, list[str]] = {}
        for child, parents in self.parents.items():
            for parent in parents:
                children.setdefault(parent, []).append(child)
        return reached_from(commit_id, lambda each: children.get(each, ()))

    def message(self, commit_id: str) -> str:
        return self.commit(commit_id).raw_message.decode(errors="surrogateescape")

    def files(self, commit_id: str) -> Iterator[tuple[str, pygit2.Object]]:
        """Yield the path and the tree entry of each file, link and submodule."""
        folders = [("", self.commit(commit_id).tree)]
        while folders:
            prefix, tree = folders.pop()
            for each in tree:
                path = prefix + (each.raw_name or b"").decode(errors="surrogateescape")
                if isinstance(each, pygit2.Tree):
                    folders.append((f"{path}/", each))
                else:
                    yield path, each

    def tree(self, commit_id: str) -> Tree:
        """Return the files that a checkout of the commit must hold. Submodules are left out."""
        if commit_id not in self._trees:
            files = {
                path: _entry(each.filemode or 0, self.blob(each.id))
                for path, each in self.files(commit_id)
                if each.filemode != FileMode.COMMIT
            }
            self._trees[commit_id] = with_files({}, files)
        return self._trees[commit_id]

    def version_of(self, commit_id: str, path: str) -> tuple[pygit2.Oid, int | None] | None:
        """Return the id and the mode of a file or a folder in a commit, or None if it is not there."""
        tree = self.commit(commit_id).tree
        return (tree[path].id, tree[path].filemode) if path in tree else None

    def is_converted(self, path: str) -> bool:
        """Whether the newest commit's attributes make this file's checkout differ from its stored bytes."""
        flags, head = AttrCheck.NO_SYSTEM | AttrCheck.INCLUDE_COMMIT, self.repository.head.target
        eol, ident, encoding = (
            self.repository.get_attr(os.fsencode(path), name, flags, head)
            for name in ("eol", "ident", "working-tree-encoding")
        )
        return eol == "crlf" or bool(ident or encoding)

    def diff(self, old: str | None, new: str) -> pygit2.Diff:
        """Compare two commits, without looking for renames. None stands for the empty tree."""
        tree = self.commit(new).tree
        return self.commit(old).tree.diff_to_tree(tree) if old else tree.diff_to_tree(swap=True)

    def changed_paths(self, old: str | None, new: str) -> dict[str, str]:
        """Map each path that differs to A, D or M."""
        return {path_of(delta): delta.status_char() for delta in self.diff(old, new).deltas}

    def change(self, old: str | None, new: str) -> TreeChange:
        sides: tuple[dict[str, Entry], dict[str, Entry]] = {}, {}
        contents: tuple[dict[str, bytes], dict[str, bytes]] = {}, {}
        submodules = set()
        for delta in self.diff(old, new).deltas:
            path = path_of(delta)
            for entries, texts, file in zip(sides, contents, (delta.old_file, delta.new_file), strict=True):
                if file.mode == FileMode.COMMIT:
                    submodules.add(path)
                elif file.mode:
                    texts[path] = self.blob(file.id)
                    entries[path] = _entry(file.mode, texts[path])
        lines: dict[str, Counter[bytes] | None] = {}
        for path in sides[0].keys() | sides[1].keys():
            before, after = (line_counts(texts.get(path, b"")) for texts in contents)
            is_link = any(path in entries and entries[path].type == "link" for entries in sides)
            if before is not None and after is not None and not is_link:
                after.subtract(before)
                lines[path] = after
        return TreeChange(*sides, lines, contents[1], frozenset(submodules))

    def first_parent(self, commit_id: str) -> str | None:
        return next(iter(self.parents[commit_id]), None)


def reached_from(start: str, neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Return `start` and every commit that following `neighbours` from it leads to."""
    found, pending = set[str](), [start]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += neighbours(each)
    return found


def path_of(delta: pygit2.DiffDelta) -> str:
    return delta.new_file.raw_path.decode(errors="surrogateescape")


def _entry(mode: int, content: bytes) -> Entry:
    kind = _TYPES.get(mode, "file")
    return Entry(kind, content if kind == "link" else hashlib.sha256(content).digest())
