"""Imports a source history with a subject's own importer, verifies the result, and caches it."""

import json
import logging
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from oakbench.documents import placeholders
from oakbench.documents.files import remove_tree, sha256_of, walk
from oakbench.environment import Launcher
from oakbench.execution import Daemons
from oakbench.fixtures.history import HistoryRecipe
from oakbench.fixtures.ignored import write_ignored_files
from oakbench.fixtures.recipe import BACKDATED_S
from oakbench.scenarios.steps import MAIN, TOPIC_BRANCH
from oakbench.subject_kinds import SubjectKind
from oakbench.subjects.cache import cached, digest_of
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.subjects.discovery import Build
from oakbench.vcs.oracles.reads import SHORTEST_ID, OracleFailure
from oakbench.vcs.oracles.scanner import working_files
from oakbench.vcs.oracles.store import StoreCopy, restore
from oakbench.vcs.oracles.tree import Tree, difference, list_some
from oakbench.vcs.repositories.source import SourceHistory
from oakbench.vcs.repositories.sources import TIMEOUT_S, content_digest

_FORMAT = 2
"""Raise it when an entry's layout or its verification changes."""
_IDS = "ids.json"
_VERIFIED_MARKS = ("head", "recent", "old", "topic")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportedRepository:
    """One subject's verified import of a source history."""

    work: Path
    source: SourceHistory
    ids: Mapping[str, str]
    """The subject's id for each source commit that it imported."""
    other_ids: frozenset[str]
    """Its snapshots that stand for no commit, such as one that holds the importer's tags."""
    kept_files: frozenset[str]
    """The store's files that oracles normally distrust, but which the import itself wrote."""
    proved_outputs: dict[Any, float] = field(default_factory=dict)
    """The recall of each output that an oracle has accepted. Equal output need not be checked again."""

    @cached_property
    def _by_prefix(self) -> dict[str, list[tuple[str, str | None]]]:
        pairs = [
            *((own, commit) for commit, own in self.ids.items()),
            *((own, None) for own in self.other_ids),
        ]
        found: dict[str, list[tuple[str, str | None]]] = {}
        for own, commit in pairs:
            found.setdefault(own[:SHORTEST_ID], []).append((own, commit))
        return found

    def commit_of(self, prefix: str) -> str | None:
        """Return the source commit behind an id that the subject printed, or None for one of `other_ids`."""
        for own, commit in self._by_prefix.get(prefix[:SHORTEST_ID], ()):
            if own.startswith(prefix):
                return commit
        raise OracleFailure(f"it names {prefix}, which is no snapshot of this repository")

    def trusting(self, kind: SubjectKind) -> SubjectKind:
        """Return the kind, with `kept_files` no longer left out of an oracle's copy of the store."""
        return _trusting(kind, self.kept_files)


def _trusting(kind: SubjectKind, kept: Iterable[str]) -> SubjectKind:
    return replace(kind, left_out_of_copies=tuple(sorted({*kind.left_out_of_copies}.difference(kept))))


def import_history(
    source: SourceHistory, build: Build, recipe: HistoryRecipe, source_program: Path
) -> ImportedRepository:
    """Return the cached import, which is made if need be. A failure raises CommandError or OracleFailure."""
    kind, importer, program = build.kind, build.kind.importer, build.program
    assert importer is not None and program is not None

    def make(entry: Path) -> None:
        _log.info(f"importing history into {build.name}, which is then cached")
        launcher = None if kind.name in kind.tools else Launcher.write(entry / "bin", kind.name, program)
        with Daemons(*kind.daemons) as daemons:
            checkout = Checkout(kind, program, build.subject.env, entry / MAIN, entry / "home", TIMEOUT_S)
            checkout = replace(checkout, daemons=daemons, launcher=launcher)
            checkout.make_folders()
            path = placeholders.literal(f"{checkout.env['PATH']}{os.pathsep}{source_program.parent}")
            importing = replace(checkout, variables={**checkout.variables, "PATH": path})
            values = {"source": str(source.path), "branch": source.choices.branch}
            for command in importer.commands:
                importing.require(command, **values)
            kept = [name for name in importer.settings_files if (checkout.work / name).exists()]
            ids, others = _verify(replace(checkout, kind=_trusting(kind, kept)), source, entry)
            if not recipe.bare:
                _settle(checkout, source, recipe)
            for command in importer.stores.get(recipe.store, ()):
                importing.require(command, **values)
            if not snapshot_graph(checkout).keys() >= set(ids.values()):
                raise OracleFailure(f"making the store {recipe.store} lost snapshots")
        (entry / _IDS).write_text(json.dumps({"ids": ids, "others": others, "kept": kept}))
        for name in ("home", "bin", "scratch"):
            remove_tree(entry / name)

    subject = sha256_of(program) or str(program), build.version, kind.env, build.subject.env, kind.home_files
    definition = importer.commands, importer.stores.get(recipe.store), kind.ignore_rules, kind.queries
    shape = recipe.store, recipe.ignored, content_digest(source), source.choices.marks
    entry = cached(digest_of(_FORMAT, subject, definition, shape), make)
    stored = json.loads((entry / _IDS).read_text())
    return ImportedRepository(
        entry / MAIN, source, stored["ids"], frozenset(stored["others"]), frozenset(stored["kept"])
    )


def snapshot_graph(checkout: Checkout) -> dict[str, tuple[str, ...]]:
    """Return the parents of every snapshot. An id of zeros means "none", and is dropped."""
    lines = (
        [word for word in line.split() if word.strip("0")] for line in checkout.query("snapshots").split("\n")
    )
    return {ids[0]: tuple(dict.fromkeys(ids[1:])) for ids in lines if ids}


def named_ids(checkout: Checkout, query: str) -> dict[str, str]:
    """Run a query that prints an id and a name on each line."""
    pairs = (line.strip().partition(" ") for line in checkout.query(query).split("\n"))
    return {name: snapshot_id for snapshot_id, _, name in pairs if name}


def _verify(checkout: Checkout, source: SourceHistory, entry: Path) -> tuple[dict[str, str], list[str]]:
    """Check the imported graph, refs and trees. Return the ids by commit, and the other snapshots."""
    if not checkout.kind.has_repository_at(checkout.work):
        raise OracleFailure("the importer made no repository")
    _require_tree("the working tree", source.tree(source.head), working_files(checkout), checkout.kind)
    graph = snapshot_graph(checkout)
    ids = _match(source, graph, _tips(checkout, source))
    # Unlike a trial's folder, the entry holds the copy too, so it cannot be moved aside.
    with StoreCopy(checkout, entry / "scratch", hides_original=False).fresh() as copy:
        for commit_id in {source.choices.marks.get(name) for name in _VERIFIED_MARKS} & ids.keys():
            assert commit_id is not None
            restored = restore(copy, ids[commit_id])
            _require_tree(f"commit {commit_id[:12]}", source.tree(commit_id), restored, checkout.kind)
    return ids, sorted(graph.keys() - set(ids.values()))


def _require_tree(what: str, expected: Tree, found: Tree, kind: SubjectKind) -> None:
    def storable(tree: Tree) -> Tree:
        return {p: e for p, e in tree.items() if not any(rule.search(p) for rule in kind.cannot_store)}

    if expected != found and (wrong := difference(storable(expected), storable(found))):
        raise OracleFailure(f"{what} {wrong}")


def _tips(checkout: Checkout, source: SourceHistory) -> Iterator[tuple[str, str]]:
    """Yield each ref's commit with the subject's id for it, for the refs that the kind says it imports."""
    yield source.head, checkout.query("head")
    for query, refs in (("branches", source.branches), ("tags", source.tags)):
        if query in checkout.kind.queries:
            found = named_ids(checkout, query)
            if missing := refs.keys() - found.keys():
                raise OracleFailure(f"it lacks the {query} {list_some(missing)}")
            yield from ((commit_id, found[name]) for name, commit_id in refs.items())
    importer = checkout.kind.importer
    if importer and importer.keeps_branches and TOPIC_BRANCH in source.branches:
        yield source.branches[TOPIC_BRANCH], checkout.ids("branch", branch=TOPIC_BRANCH)[0]


def _match(
    source: SourceHistory, graph: Mapping[str, tuple[str, ...]], tips: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """Walk both graphs from the same tips, parent by parent. They must have the same shape."""
    ids: dict[str, str] = {}
    pending = list(tips)
    while pending:
        commit_id, own = pending.pop()
        if commit_id in ids and ids[commit_id] == own:
            continue
        if commit_id in ids or own not in graph:
            raise OracleFailure(f"its history has another shape than the source's at commit {commit_id[:12]}")
        ids[commit_id] = own
        parents = source.parents[commit_id]
        if len(parents) != len(graph[own]):
            raise OracleFailure(
                f"commit {commit_id[:12]} has {len(parents)} parents, and its import {len(graph[own])}"
            )
        pending += zip(parents, graph[own], strict=True)
    if len(set(ids.values())) != len(ids):
        raise OracleFailure("it made one snapshot of several commits")
    return ids


def _settle(checkout: Checkout, source: SourceHistory, recipe: HistoryRecipe) -> None:
    """Add the ignored files, backdate every file, and let the subject record that state."""
    write_ignored_files(
        checkout.work,
        recipe.ignored,
        source.choices.editable,
        checkout.kind.ignore_rules,
        checkout.kind.ignore_files,
    )
    for name, status in walk(checkout.work, checkout.kind.metadata):
        if not stat.S_ISDIR(status.st_mode):
            os.utime(checkout.work / name, (BACKDATED_S, BACKDATED_S), follow_symlinks=False)
    try:
        checkout.query("refresh")
    except CommandError as error:
        raise OracleFailure(f"after the import, {error}") from error
