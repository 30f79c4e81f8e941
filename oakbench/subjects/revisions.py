"""Reads the revisions and the working tree of the repository that --source names, which is never changed."""

import contextlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from oakbench.documents import placeholders
from oakbench.documents.cache import cache_dir
from oakbench.documents.paths import absolute
from oakbench.errors import InputError
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.subjects.discovery import SubjectCatalog, released_program
from oakbench.subjects.trees import apply_changes

WORKING_TREE = "working-tree"
"""Stands for the files as they are now, wherever a revision is named."""
SHORT_ID = 10
_TIMEOUT_S = 3600
_APPLIED = re.compile(r"[0-9a-f]{40,}(\+[0-9a-f]{40,}){2}")
_COMPILED = (b"\x7fELF", b"!<arch>\n")
_UNTRACKED, _LEFT_OUT_BY_SPARSE_CHECKOUT = "?", "S"
_log = logging.getLogger(__name__)

Graph = Mapping[str, tuple[str, ...]]
"""The parents of each commit."""


def applied_id(commit: str, onto: str, fork: str) -> str:
    """Name the files that result if the changes from `fork` to `commit` are applied to `onto`."""
    return f"{commit}+{onto}+{fork}"


def own_commit(revision_id: str) -> str:
    """Return the commit whose changes an `applied_id` applies. Any other id is returned as it is."""
    return revision_id.partition("+")[0]


@dataclass(frozen=True, slots=True)
class Revision:
    id: str
    """The commit's full id, WORKING_TREE, or an `applied_id`."""
    author: str
    date: str
    subject: str

    @property
    def short_id(self) -> str:
        return (
            self.id
            if self.id == WORKING_TREE
            else "+".join(part[:SHORT_ID] for part in self.id.split("+")[:2])
        )

    def __str__(self) -> str:
        return f"{self.short_id} ({self.subject})"


class SourceRepository:
    def __init__(self, path: str, catalog: SubjectCatalog) -> None:
        self.root = absolute(path).resolve()
        if not self.root.is_dir():
            raise InputError(f"--source: {path} is not a folder")
        readable = [kind for kind in catalog.kinds.values() if "source_top" in kind.queries]
        marked = [kind for kind in readable if kind.has_repository_at(self.root)]
        problem = f"it is no repository of {' or '.join(kind.description for kind in readable)}"
        for kind in marked or readable:
            if (program := released_program(kind, catalog)) is None:
                problem = (
                    f"reading it needs {kind.description}, which is not installed" if marked else problem
                )
                continue
            self._checkout = Checkout(kind, program, kind.query_env, self.root, Path(), _TIMEOUT_S)
            try:
                top = Path(self._query("source_top").removesuffix("\n")).resolve()
            except CommandError as error:
                problem = str(error) if marked else problem
                continue
            if top == self.root:
                return
            problem = f"it is a subfolder; name the top of the repository with --source {top}"
        raise InputError(f"cannot read the source in {self.root}: {problem}")

    def _query(self, name: str, variables: Mapping[str, str] | None = None, **values: str) -> str:
        with tempfile.TemporaryDirectory(prefix="oakbench-") as home:
            given = {**self._checkout.variables, **(variables or {})}
            checkout = replace(self._checkout, home=Path(home), variables=given)
            outputs = [checkout.require(command, **values) for command in checkout.kind.queries[name]]
        return os.fsdecode(outputs[-1])

    def _required(
        self, what: str, name: str, variables: Mapping[str, str] | None = None, **values: str
    ) -> str:
        try:
            return self._query(name, variables, **values)
        except CommandError as error:
            raise InputError(
                f"--source: cannot read {what} of {self.root}: {_without_command(error)}"
            ) from error

    def find(self, text: str) -> Revision | None:
        """Return the one revision that `text` names. An empty text names the commit that is checked out."""
        if text == WORKING_TREE:
            return Revision(WORKING_TREE, "", "", "the uncommitted changes")
        if _APPLIED.fullmatch(text):
            return replace(self.revision(own_commit(text)), id=text)
        try:
            lines = self._query("source_log", id=text).split("\n")
        except CommandError:
            return None
        return Revision(*lines[:4]) if len(lines) == 5 else None

    def revision(self, text: str) -> Revision:
        if (found := self.find(text)) is None:
            raise InputError(
                f"{self.root} has no revision {text!r}" if text else f"{self.root} has no commit"
            )
        return found

    @cached_property
    def head(self) -> Revision:
        return self.revision("")

    def commit_of(self, revision_id: str) -> str:
        """Return the commit itself, or for the working tree, the one that is checked out."""
        return self.head.id if revision_id == WORKING_TREE else own_commit(revision_id)

    def fork_point(self, revision: Revision) -> Revision:
        """Return the merge base of this revision and the main branch."""
        with contextlib.suppress(CommandError):
            if found := self._query("source_fork", id=self.commit_of(revision.id)).strip():
                return self.revision(found)
        raise InputError(
            f"{self.root} has no main branch that shares history with {revision.short_id}, or its clone "
            "is too shallow; name the --baseline"
        )

    def depth(self, revision: Revision) -> int:
        """Return the number of its ancestors, which grows along every line of history."""
        count = int(self._required("the history", "source_depth", id=self.commit_of(revision.id)))
        return count + (revision.id == WORKING_TREE)

    def graph(self, old: str, new: str) -> Graph:
        """Return the commits that `new` has and `old` lacks."""
        text = self._required("the history", "source_graph", base=self.commit_of(old), id=self.commit_of(new))
        lines = ([word for word in line.split() if word.strip("0")] for line in text.split("\n"))
        graph = {ids[0]: tuple(ids[1:]) for ids in lines if ids}
        return graph | {WORKING_TREE: (self.head.id,)} if new == WORKING_TREE else graph

    def merge_base(self, one: Revision, other: Revision) -> Revision | None:
        """Return their newest common ancestor, unless there is none or it is `other` itself."""
        graph = self.graph(one.id, other.id)
        shared = {parent for parents in graph.values() for parent in parents if parent not in graph}
        return (
            one if one.id in shared else max(map(self.revision, sorted(shared)), key=self.depth, default=None)
        )

    def line(self, old: Revision, new: Revision) -> list[str]:
        """Return the commits from `old` to `new`, each a parent of the next."""
        if found := line_of_descent(self.graph(old.id, new.id), old.id, new.id):
            return found
        raise InputError(f"{old} is no ancestor of {new}; name an earlier commit of the same line")

    def export(self, revision: Revision, folder: Path, output: str | None) -> None:
        """Write a revision's files into a new folder. `output` is a path that the build will make."""
        if revision.id == WORKING_TREE:
            self._copy_working_tree(folder, output)
        elif _APPLIED.fullmatch(revision.id):
            with tempfile.TemporaryDirectory(prefix="oakbench-") as scratch:
                new, old = Path(scratch, "new"), Path(scratch, "old")
                for commit, target in zip(revision.id.split("+"), (new, folder, old), strict=True):
                    self._export_commit(commit, target)
                if conflicts := apply_changes(folder, old, new):
                    left_out = ", ".join(conflicts[:3]) + (", ..." if len(conflicts) > 3 else "")
                    _log.info(f"{revision.short_id} leaves out the changes that conflict, in {left_out}")
        else:
            self._export_commit(revision.id, folder)

    def _export_commit(self, commit: str, folder: Path) -> None:
        folder.mkdir()
        self._required(commit[:SHORT_ID], "source_export", id=commit, dest=str(folder))

    def _copy_working_tree(self, folder: Path, output: str | None) -> None:
        folder.mkdir()
        # The user's own settings say what else is ignored.
        own = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if os.environ.get(name)}
        own.setdefault("XDG_CONFIG_HOME", "")
        variables = {name: placeholders.literal(value) for name, value in own.items()}
        cache = cache_dir().resolve()
        for entry in dict.fromkeys(
            self._required("the working tree", "source_files", variables).split("\0")[:-1]
        ):
            state, name = entry[0], entry[2:]
            path, copy = self.root / name, folder / name
            if state == _LEFT_OUT_BY_SPARSE_CHECKOUT and not os.path.lexists(path):
                raise InputError(
                    f"{self.root} is a sparse checkout; commit your changes, and name that commit"
                )
            is_file = path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file())
            if not is_file or path.is_relative_to(cache) or os.path.lexists(copy):
                continue
            if state != _UNTRACKED or not (name == output or _is_compiled(path)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, copy, follow_symlinks=False)  # a generated file may be out of date


def _without_command(error: CommandError) -> str:
    return str(error).rpartition("` ")[2]


def _is_compiled(path: Path) -> bool:
    """Whether a compiler made the file. A build could take a copy of it for up to date."""
    if path.is_symlink():
        return False
    with path.open("rb") as file:
        return file.read(8).startswith(_COMPILED)


def line_of_descent(graph: Graph, old: str, new: str) -> list[str] | None:
    """Return a line from `old` to `new` that takes the first parent wherever it can, or None."""
    line, seen = [new], {new}
    while line and line[-1] != old:
        parents = (each for each in graph.get(line[-1], ()) if each not in seen)
        if parent := next(parents, None):
            seen.add(parent)
            line.append(parent)
        else:
            line.pop()
    return line[::-1] or None
