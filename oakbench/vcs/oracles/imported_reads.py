"""Checks what a command says about an imported history against the source repository.

As with every output oracle, a false claim raises OracleFailure, and an omission lowers the recall. A listing
that has only one right answer must be complete.
"""

import hashlib
import io
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import pygit2

from oakbench.scenarios.steps import OperationStep
from oakbench.subject_kinds import SubjectKind
from oakbench.vcs.oracles import diffs, logs, reads
from oakbench.vcs.oracles.reads import EXCERPT, OracleFailure, bytes_of, recall
from oakbench.vcs.oracles.tree import ExpectedRepository, Position, Tree, list_some, within
from oakbench.vcs.repositories.importing import ImportedRepository
from oakbench.vcs.repositories.source import SourceHistory, TreeChange, path_of, reached_from

_ID = re.compile(r"\b[0-9a-f]{7,64}\b")
_PATCH_HEADER = re.compile(r"^commit ([0-9a-f]{7,64})$", re.M)
_OBJECT_HEADER = re.compile(rb"([0-9a-f]{40,64}) [a-z]+ (\d{1,12})\n")
_COMPARED_CHARACTERS = 30
"""Systems shorten a message in different places, so only its start is compared."""
_MOST_DOUBTFUL = 0.1
"""The share of a blame's lines that a different diff algorithm may attribute differently."""


@dataclass(frozen=True, slots=True)
class HistoryReader:
    repository: ImportedRepository
    kind: SubjectKind
    step: OperationStep
    text: str
    stderr: str

    def check(self) -> float:
        """Return the share of the known facts that the output states."""
        return _READERS[self.step.oracle](self)

    @property
    def _source(self) -> SourceHistory:
        return self.repository.source

    @property
    def _history(self) -> frozenset[str]:
        return self._source.ancestors(self._source.head)

    def _mark(self, name: str | None) -> str:
        return self._source.choices.marks[name or "head"]

    def _listed(self, is_right: Callable[[str], bool], which: str) -> list[str]:
        """Return the commits that a log lists, after checking each and its message."""
        listed: dict[str, None] = {}
        for entry in logs.parse(self.text, self.kind, (), strict=False):
            if not entry.id:
                continue
            commit = self.repository.commit_of(entry.id)
            if commit not in self._history and self.kind.log_lists_other_branches:
                continue
            if commit is None or commit not in self._history or not is_right(commit):
                raise OracleFailure(f"it lists {entry.id}, which is no snapshot {which}")
            if commit in listed and not entry.paths:
                raise OracleFailure(f"it lists {entry.id} twice")
            listed[commit] = None
            said = "".join(entry.messages[0].split())[:_COMPARED_CHARACTERS] if entry.messages else ""
            message = "".join(self._source.message(commit).split())
            if message and said.isascii() and said not in message:
                raise OracleFailure(f"it gives {entry.id} the message {entry.messages[0][:EXCERPT]!r}")
        return list(listed)

    def _log(self) -> float:
        listed = self._listed(lambda _: True, "of this history")
        reachable = {self._source.head}.union(*(self._source.parents[commit] for commit in listed))
        gaps = [commit[:12] for commit in listed if commit not in reachable]
        if gaps and not self.kind.log_lists_other_branches:
            raise OracleFailure(f"it lists {list_some(gaps)}, and leaves out newer snapshots")
        wanted = min(self.step.limit, len(self._history))
        return recall(min(len(listed) - len(gaps), wanted), wanted, "newest snapshots")

    def _path_log(self) -> float:
        source, path = self._source, str(self.step.path)
        version = cache(lambda commit: source.version_of(commit, path))

        def changed_it(commit: str) -> bool:
            return any(version(commit) != each for each in [*map(version, source.parents[commit])] or [None])

        def parents_to_follow(commit: str) -> Iterable[str]:
            parents = source.parents[commit]
            return [parent for parent in parents if version(parent) == version(commit)][:1] or parents

        listed = self._listed(changed_it, f"that changed {path}")
        # Every system lists the ordinary commits whose change survived; some also list merges and the rest.
        followed = reached_from(source.head, parents_to_follow)
        wanted = {commit for commit in followed if len(source.parents[commit]) < 2 and changed_it(commit)}
        return recall(len(wanted.intersection(listed)), len(wanted), f"snapshots that changed {path}")

    def _search(self) -> float:
        source, words = self._source, str(self.step.text)

        def changed_it(commit: str) -> bool:
            patches = (
                patch for parent in source.parents[commit] or [None] for patch in source.diff(parent, commit)
            )
            return any(words.encode() in line for patch in patches for line in _lines(patch, "+-"))

        listed = self._listed(changed_it, f"that added or removed {words!r}")
        known = [source.choices.text_commit] if words == source.choices.text else []
        wanted = [commit for commit in known if commit]
        return recall(sum(commit in listed for commit in wanted), len(wanted), "snapshots with the text")

    def _message_search(self) -> float:
        words = str(self.step.text)
        messages = {commit: self._source.message(commit) for commit in self._history}
        listed = self._listed(
            lambda commit: words.lower() in messages[commit].lower(), f"that says {words!r}"
        )
        wanted = {commit for commit, message in messages.items() if words in message}
        return _require_all(wanted, listed, f"snapshots that say {words!r}")

    def _count(self) -> float:
        numbers = re.findall(r"\b\d+\b", self.text)
        if set(numbers) != {str(len(self._history))}:
            said = " and ".join(numbers[:3]) or "no number of"
            raise OracleFailure(f"it counts {said} snapshots, and there are {len(self._history)}")
        return 1

    def _first_ids(self) -> list[str]:
        return [found[0] for line in reads.lines(self.text) if (found := _ID.search(line))]

    def _ancestry(self) -> float:
        listed = [self.repository.commit_of(each) or each for each in self._first_ids()]
        _require_exactly(self._history, listed, "snapshots of this history")
        # Systems go by the graph or by the dates, and the two may disagree.
        reached = {self._source.head}
        for before, commit in pairwise(listed):
            reached.update(self._source.parents[before])
            if commit not in reached and self._time(commit) > self._time(before):
                raise OracleFailure(f"it lists {commit[:12]} out of order")
        return 1

    def _time(self, commit: str) -> int:
        return self._source.commit(commit).commit_time

    def _merge_base(self) -> float:
        if [self.repository.commit_of(each) for each in self._first_ids()] != [self._mark("fork")]:
            raise OracleFailure("it does not name the snapshot at which the branch began")
        return 1

    def _describe(self) -> float:
        source = self._source
        tags = {name: commit for name, commit in source.tags.items() if commit in self._history}
        word = next(iter(self.text.split()), "")
        named = [name for name in tags if re.match(rf"{re.escape(name)}($|[-:+])", word)]
        if not named:
            raise OracleFailure(f"it names no tag of this history: {word[:EXCERPT]!r}")
        commit = tags[max(named, key=len)]
        if nearer := (source.descendants(commit) - {commit}).intersection(tags.values()):
            names = [name for name in tags if tags[name] in nearer]
            raise OracleFailure(f"it names {word[:EXCERPT]}, and {list_some(names)} came later")
        return 1

    def _names(self, commits: Mapping[str, str]) -> list[str]:
        """Return the refs that a list names, after checking the id that may follow each."""
        names = []
        for line in reads.lines(self.text):
            if found := reads.first_match(line, self.kind.output["refs"]):
                names.append(name := reads.unquote(found["name"]))
                said = _ID.search(line, found.end())
                if said and name in commits and not self.repository.ids[commits[name]].startswith(said[0]):
                    raise OracleFailure(f"it says that {name} is at {said[0]}, which is wrong")
        return names

    def _branches(self) -> float:
        return _require_exactly(self._source.branches, self._names(self._source.branches), "branches")

    def _tags(self) -> float:
        refs = {name.removeprefix("refs/tags/") for name in self._source.repository.references}
        # A tag of a file or of a tree may be listed or not.
        listed = [
            name for name in self._names(self._source.tags) if name in self._source.tags or name not in refs
        ]
        return _require_exactly(self._source.tags, listed, "tags")

    def _containing(self) -> float:
        later = self._source.descendants(self._mark(self.step.snapshot))
        wanted = [name for name, commit in self._source.branches.items() if commit in later]
        return _require_exactly(wanted, self._names(self._source.branches), "branches that hold the snapshot")

    def _file_list(self) -> float:
        commit = self._mark(self.step.snapshot)
        files, entries = self._source.tree(commit), dict(self._source.files(commit))
        found = [
            f'"{hit["path"]}"' for pattern in self.kind.output["files"] for hit in pattern.finditer(self.text)
        ]
        listed = (line if line in files else reads.unquote(line) for line in found or reads.lines(self.text))
        return _require_exactly(files, [p for p in listed if p in files or p not in entries], "stored files")

    def _stored_file(self) -> float:
        entry = self._source.tree(self._mark(self.step.snapshot)).get(str(self.step.path))
        if entry is None or hashlib.sha256(bytes_of(self.text)).digest() != entry.digest:
            raise OracleFailure(f"it did not print the stored bytes of {self.step.path}")
        return 1

    def _objects(self) -> float:
        return _require_exactly(self._source.objects, self._first_ids(), "stored objects")

    def _object_bytes(self) -> float:
        stream, listed = io.BytesIO(bytes_of(self.text)), list[str]()
        while header := stream.readline():
            found = _OBJECT_HEADER.fullmatch(header)
            if not found or (object_id := found[1].decode()) not in self._source.objects:
                raise OracleFailure(f"{header[:EXCERPT]!r} names no stored object")
            if stream.read(int(found[2]) + 1) != self._source.repository[object_id].read_raw() + b"\n":
                raise OracleFailure(f"it did not print the stored bytes of {object_id}")
            listed.append(object_id)
        return _require_all(self._source.objects, listed, "stored objects")

    def _range_diff(self) -> float:
        new = self._mark(self.step.snapshot)
        old = self._mark(self.step.base) if self.step.base else self._source.first_parent(new)
        folder = self.step.path if self.step.oracle == "path_diff" else None
        return self._check_diff(self.text, self._source.change(old, new), folder)

    def _check_diff(self, text: str, change: TreeChange, folder: str | None = None) -> float:
        def limited(tree: Tree) -> Tree:
            return {path: entry for path, entry in tree.items() if folder is None or within(path, folder)}

        truth = ExpectedRepository(limited(change.new), Position(limited(change.old), ()), change.lines)
        return diffs.diff(
            text, self.stderr, truth, self.kind, change.contents, change.submodules, stored=True
        )

    def _patches(self) -> float:
        source, (_, *parts) = self._source, _PATCH_HEADER.split(self.text)
        commits = [self.repository.commit_of(each) for each in parts[::2]]
        ordinary = {commit for commit in self._history if len(source.parents[commit]) < 2}
        if len(set(commits)) != len(commits) or not ordinary.issuperset(commits):
            raise OracleFailure("it shows a snapshot twice, or a merge, or one from outside this history")
        if len(commits) != (wanted := min(self.step.limit, len(ordinary))):
            raise OracleFailure(f"it shows {len(commits)} snapshots, and not {wanted}")
        reached = reached_from(
            source.head, lambda each: source.parents[each] if each in commits or each not in ordinary else ()
        )
        if not reached.issuperset(commits):
            raise OracleFailure("it shows older snapshots, and leaves out newer ones")
        changes = (source.change(source.first_parent(str(commit)), str(commit)) for commit in commits)
        return sum(map(self._check_diff, parts[1::2], changes)) / wanted

    def _blame(self) -> float:
        source, path = self._source, str(self.step.path)
        version = source.version_of(source.head, path)
        content = source.blob(version[0]).removesuffix(b"\n").split(b"\n") if version else []
        matches = (reads.first_match(line, self.kind.output["blame"]) for line in reads.lines(self.text))
        claims = [(found["id"], bytes_of(found["text"] or "")) for found in matches if found]
        if [line for _, line in claims] != content:
            raise OracleFailure(f"it does not show the {len(content)} lines of {path}")
        lines_of = cache(lambda commit, only: _added_and_held(source, commit, only))
        confirmed = 0
        for number, (own_id, line) in enumerate(claims, 1):
            commit = self.repository.commit_of(own_id)
            found = [lines_of(commit, path)] if commit in self._history else []
            if found and line not in found[0][0]:  # the file may have had another name then
                found.append(lines_of(commit, None))
            if not any(line in held for _, held in found):
                raise OracleFailure(f"it attributes line {number} to {own_id}, which did not write it")
            confirmed += any(line in added for added, _ in found)
        if confirmed < (1 - _MOST_DOUBTFUL) * len(content):
            raise OracleFailure(
                f"it attributes {len(content) - confirmed} of {len(content)} lines "
                "to snapshots that left them as they were"
            )
        return recall(confirmed, len(content), "lines")


def _lines(patch: pygit2.Patch | None, origins: str) -> Iterable[bytes]:
    hunks = patch.hunks if patch else []
    return (line.raw_content.removesuffix(b"\n") for h in hunks for line in h.lines if line.origin in origins)


def _added_and_held(source: SourceHistory, commit: str, only: str | None) -> tuple[set[bytes], set[bytes]]:
    """Return the lines that a commit added, and all the lines of the files that it changed."""
    added, held = set[bytes](), set[bytes]()
    for parent in source.parents[commit] or [None]:
        diff = source.diff(parent, commit)
        for index, delta in enumerate(diff.deltas):
            if only in (None, path_of(delta)) and delta.new_file.id in source.repository:
                added.update(_lines(diff[index], "+"))
                held.update(source.blob(delta.new_file.id).split(b"\n"))
    return added, held


def _require_all(wanted: Collection[str], listed: Iterable[str], what: str) -> float:
    if missing := set(wanted).difference(listed):
        raise OracleFailure(f"it leaves out {len(missing)} of the {len(wanted)} {what}: {list_some(missing)}")
    return 1


def _require_exactly(wanted: Collection[str], listed: Collection[str], what: str) -> float:
    if untrue := set(listed).difference(wanted):
        raise OracleFailure(f"it lists {list_some(untrue)} among the {what}, which is wrong")
    if len(set(listed)) != len(listed):
        raise OracleFailure(f"it lists one of the {what} twice")
    return _require_all(wanted, listed, what)


_READERS: dict[str, Callable[[HistoryReader], float]] = {
    "log": HistoryReader._log,
    "path_log": HistoryReader._path_log,
    "search": HistoryReader._search,
    "message_search": HistoryReader._message_search,
    "count": HistoryReader._count,
    "ancestry": HistoryReader._ancestry,
    "merge_base": HistoryReader._merge_base,
    "describe": HistoryReader._describe,
    "branches": HistoryReader._branches,
    "tags": HistoryReader._tags,
    "containing": HistoryReader._containing,
    "file_list": HistoryReader._file_list,
    "stored_file": HistoryReader._stored_file,
    "objects": HistoryReader._objects,
    "object_bytes": HistoryReader._object_bytes,
    **dict.fromkeys(("show", "range_diff", "path_diff"), HistoryReader._range_diff),
    "patches": HistoryReader._patches,
    "blame": HistoryReader._blame,
}
