"""Checks each operation on an imported history. The truth comes from the source repository."""

import hashlib
import shutil
import stat
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from oakbench.documents.files import walk
from oakbench.scenarios.steps import CLONE_FOLDER, IMPORTED_READS, TOPIC_BRANCH
from oakbench.subjects.checkout import Checkout
from oakbench.vcs.oracles.checkout_oracle import CheckoutOracle, OracleMetrics, StepOutput
from oakbench.vcs.oracles.imported_reads import HistoryReader
from oakbench.vcs.oracles.reads import OracleFailure, text_of
from oakbench.vcs.oracles.scanner import working_files
from oakbench.vcs.oracles.store import StoreCopy, restore, store_files
from oakbench.vcs.oracles.tree import Position, Snapshot, Tree, changes, difference, list_some, with_files
from oakbench.vcs.repositories.importing import ImportedRepository, named_ids, snapshot_graph

_FEW_FILES = 10
"""A loose store of at most this many files is a database, as in Fossil, and gc need not reduce them."""
_VERIFY = "store.verify"


class ImportedOracle:
    """Starts `oracle` from the imported state. `upstream` is the later state that a fetch brings in."""

    def __init__(
        self,
        oracle: CheckoutOracle,
        repository: ImportedRepository,
        upstream: ImportedRepository | None,
        store: str,
        scratch: Path,
    ) -> None:
        self._oracle, self._repository, self._upstream = oracle, repository, upstream
        self._source, self._scratch = repository.source, scratch
        self._bare, self._loose = store == "bare", store == "loose"
        self._head = repository.ids[self._source.head]
        self._files = self._source.tree(self._source.head)
        stored = {} if self._bare else self._files
        snapshot = Snapshot(None, self._head, files=None if self._bare else stored, by_command=True)
        oracle.start_from(Position(stored, (snapshot,)), self.prove)

    def prove(self, output: StepOutput) -> OracleMetrics:
        if output.step.oracle not in IMPORTED_READS:
            return _WRITES[output.step.oracle](self, output) or OracleMetrics()
        proved = self._repository.proved_outputs
        key = output.step.name, self._oracle.kind.name, hashlib.sha256(output.stdout + output.stderr).digest()
        if key not in proved:
            texts = text_of(output.stdout), text_of(output.stderr)
            proved[key] = HistoryReader(self._repository, self._oracle.kind, output.step, *texts).check()
        return OracleMetrics({"information_recall": proved[key]})

    def require_history_kept(self, checkout: Checkout) -> dict[str, tuple[str, ...]]:
        """Require the whole history of the imported head, and return the parents of every snapshot."""
        graph, ids = snapshot_graph(checkout), self._repository.ids
        if lost := [c[:12] for c in self._source.ancestors(self._source.head) if ids[c] not in graph]:
            raise OracleFailure(f"the history has lost {list_some(lost)}")
        return graph

    def _with_topic(self, commits: int | None = None) -> Tree:
        """Return the newest files with the changes of the topic's first commits, by default all of them."""
        choices = self._source.choices
        topic = self._source.tree(choices.topic_commits[:commits][-1])
        changed = changes(self._source.tree(choices.marks["fork"]), topic)
        return with_files(self._files, {path: topic[path] for path in changed})

    def _prove_checkout(self, output: StepOutput) -> None:
        commit = self._source.choices.marks[str(output.step.snapshot)]
        self._oracle.require_files(self._source.tree(commit), self._oracle.scan())
        if self._oracle.ask("head") != self._repository.ids[commit]:
            raise OracleFailure("the files are right, but another snapshot is the current one")

    def _prove_merge(self, _: StepOutput) -> OracleMetrics:
        self._oracle.require_files(files := self._with_topic(), self._oracle.scan())
        with self._oracle.asking() as copy:
            head, graph = copy.query("head"), self.require_history_kept(copy)
            if graph.get(head) != (self._head, self._repository.ids[self._source.choices.marks["topic"]]):
                raise OracleFailure("the current snapshot is not a merge of the two branches")
            _require_restored(files, restore(copy))
        return self._oracle.sizes()

    def _prove_rebase(self, _: StepOutput) -> OracleMetrics:
        self._oracle.require_files(files := self._with_topic(), self._oracle.scan())
        count = len(self._source.choices.topic_commits)
        with self._oracle.asking() as copy:
            line, graph = [copy.query("head")], self.require_history_kept(copy)
            while len(line) <= count and len(graph.get(line[0], ())) == 1:
                line.insert(0, graph[line[0]][0])
            if len(line) != count + 1 or line[0] != self._head:
                raise OracleFailure(f"it did not put the branch's {count} snapshots on top of the main line")
            if line[-1] not in copy.ids("branch", branch=TOPIC_BRANCH):
                raise OracleFailure("the branch does not point at its rebased snapshots")
            _require_restored(files, restore(copy))
            _require_restored(self._with_topic(count // 2), restore(copy, line[count // 2]))
        return self._oracle.sizes()

    def _prove_gc(self, output: StepOutput) -> OracleMetrics:
        checkout = self._oracle.checkout
        before, after = (
            store_files(replace(checkout, work=work)) for work in (self._repository.work, checkout.work)
        )
        if before.items() <= after.items() or (self._loose and _FEW_FILES < len(before) <= len(after)):
            raise OracleFailure(f"it packed nothing: the store had {len(before)} files, and has {len(after)}")
        with self._oracle.asking() as copy:
            if lost := set(self._repository.ids.values()) - snapshot_graph(copy).keys():
                raise OracleFailure(f"it deleted the snapshots {list_some(lost)}")
            if spec := checkout.kind.command_spec(_VERIFY, output.track, output.version):
                for command in spec.commands:
                    copy.require(command)
            if not self._bare:
                _require_restored(self._files, restore(copy))
        return self._oracle.sizes()

    def _prove_verify(self, output: StepOutput) -> None:
        """A check that passes a sound store has proved nothing, unless it also fails a damaged one."""
        with self._oracle.asking() as copy:
            files = [
                (name, status.st_size) for name, status in walk(copy.work) if stat.S_ISREG(status.st_mode)
            ]
            for name, size in files:
                if size * 10 > max(size for _, size in files) and size > 100:
                    with (copy.work / name).open("r+b") as file:
                        file.seek(size // 2)
                        file.write(bytes(size // 4))
            if all(copy.run(command, False).returncode == 0 for command in output.commands):
                raise OracleFailure("it also passes a copy of the store whose largest files are damaged")

    def _prove_clone(self, output: StepOutput) -> None:
        original = self._oracle.checkout
        clone = replace(original, work=original.work.with_name(CLONE_FOLDER), daemons=None)
        if not original.kind.has_repository_at(clone.work):
            raise OracleFailure(f"it made no {' or '.join(original.kind.markers)}")
        # A clone obeys the project's attributes, so a file that they convert is proved from the store alone.
        found = working_files(clone)
        different = (path for path, entry in found.items() if self._files.get(path, entry) != entry)
        converted = {path: found[path] for path in different if self._source.is_converted(path)}
        self._oracle.require_files(with_files(self._files, converted), found)
        with StoreCopy(clone, self._scratch / CLONE_FOLDER).fresh() as copy:
            for name in self._repository.kept_files:
                (copy.work / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._repository.work / name, copy.work / name)
            if copy.query("head") != self._head:
                raise OracleFailure("the clone's current snapshot is another one")
            if output.step.oracle == "full_clone":
                self.require_history_kept(copy)
            else:
                tips = {self._source.head, *self._source.tags.values()}
                older = {own for commit, own in self._repository.ids.items() if commit not in tips}
                if fetched := older.intersection(snapshot_graph(copy)):
                    raise OracleFailure(f"the clone is not shallow: it has {len(fetched)} older snapshots")
            _require_restored(self._files, restore(copy))

    def _prove_fetch(self, _: StepOutput) -> OracleMetrics:
        upstream = self._upstream
        assert upstream is not None
        wanted = {name: upstream.ids[commit] for name, commit in upstream.source.branches.items()}
        prunes = "fetched_branches" in self._oracle.kind.queries
        with self._oracle.asking() as copy:
            found = named_ids(copy, "fetched_branches" if prunes else "branches")
            _require_branches(wanted, found if prunes else {name: found.get(name, "") for name in wanted})
            tip = upstream.source.head
            _require_restored(upstream.source.tree(tip), restore(copy, upstream.ids[tip]))
        return self._oracle.sizes()

    def _prove_deletion(self, _: StepOutput) -> None:
        stale, ids = set(self._source.choices.deleted_branches), self._repository.ids
        wanted = {name: ids[commit] for name, commit in self._source.branches.items() if name not in stale}
        with self._oracle.asking() as copy:
            _require_branches(wanted, named_ids(copy, "branches"))


def _require_restored(expected: Tree, restored: Tree) -> None:
    if wrong := difference(expected, restored):
        raise OracleFailure(f"restored from the store alone, the snapshot {wrong}")


def _require_branches(wanted: Mapping[str, str], found: Mapping[str, str]) -> None:
    if wrong := [name for name in wanted.keys() | found.keys() if wanted.get(name) != found.get(name)]:
        raise OracleFailure(f"these branches are missing, left over or misplaced: {list_some(wrong)}")


_WRITES: dict[str, Callable[[ImportedOracle, StepOutput], OracleMetrics | None]] = {
    "checkout": ImportedOracle._prove_checkout,
    "merge": ImportedOracle._prove_merge,
    "rebase": ImportedOracle._prove_rebase,
    "gc": ImportedOracle._prove_gc,
    "verify": ImportedOracle._prove_verify,
    **dict.fromkeys(("full_clone", "shallow_clone"), ImportedOracle._prove_clone),
    "fetch": ImportedOracle._prove_fetch,
    "delete_branches": ImportedOracle._prove_deletion,
}
