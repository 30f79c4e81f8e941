"""Tracks what one checkout should hold, and checks each local operation against that."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.documents.placeholders import Command
from oakbench.fixtures.edits import Change
from oakbench.scenarios.steps import (
    IMPORTED_READS,
    MOVED_SUFFIX,
    NEEDS_IMPORT,
    READS,
    WRITES_FILES,
    OperationStep,
)
from oakbench.subjects.checkout import OUTPUT_LIMIT, Checkout, CommandError
from oakbench.vcs.oracles import diffs, logs, reads, summaries
from oakbench.vcs.oracles.ignoring import IgnoreRules, rule_files
from oakbench.vcs.oracles.reads import SHORTEST_ID, OracleFailure, text_of
from oakbench.vcs.oracles.scanner import LazyCheckoutScanner, Scanner, working_files
from oakbench.vcs.oracles.store import SIZES, StoreCopy, restore, store_sizes
from oakbench.vcs.oracles.tree import (
    ExpectedRepository,
    Position,
    Snapshot,
    Tree,
    changes,
    difference,
    list_some,
    with_files,
    within,
)

ID_PREFIX = 12


@dataclass(frozen=True, slots=True)
class StepOutput:
    step: OperationStep
    message: str | None
    """The snapshot's message, if the commands were given one."""
    stdout: bytes = b""
    complete: bool = True
    """False if the output was longer than what is kept of it."""
    wire_bytes: float | None = None
    stderr: bytes = b""
    commands: Sequence[Command] = ()
    track: str = DEFAULT_TRACK
    version: str | None = None


@dataclass(frozen=True, slots=True)
class OracleMetrics:
    """The metrics that an oracle measured while it checked a step."""

    metrics: dict[str, float] = field(default_factory=dict)
    unmeasured: dict[str, str] = field(default_factory=dict)


class WorkingTreeFailure(OracleFailure):
    """The working files are wrong, so nothing after this step can be judged."""


class Mark(NamedTuple):
    """A snapshot that a later step refers to."""

    id: str
    before: ExpectedRepository
    """The expected state just before it: its edits are made, but not yet stored."""
    contents: dict[str, bytes]


class OracleState(NamedTuple):
    """What an oracle knows at one moment."""

    truth: ExpectedRepository
    marks: Mapping[str, Mark]
    scanner: Scanner
    rules: IgnoreRules


class CheckoutOracle:
    """The expected state of one checkout, and the checks of its operations.

    It keeps a copy of the store in `scratch`. With `deferred`, it restores no snapshot, and leaves that to
    the checks at the end of the trial.
    """

    def __init__(
        self,
        checkout: Checkout,
        version: str | None,
        scratch: Path,
        deferred: bool = False,
    ) -> None:
        self.checkout, self.kind = checkout, checkout.kind
        self._version, self._deferred = version, deferred
        self.store: StoreCopy | None = StoreCopy(checkout, scratch)
        self.store_owner = self
        """For a linked workspace, the oracle of the checkout that holds the store."""
        self.stored_elsewhere: Callable[[str], Tree] | None = None
        """Returns a snapshot's files, for a checkout whose own folder does not hold the store."""
        self.marks: dict[str, Mark] = {}
        self._prove_imported: Callable[[StepOutput], OracleMetrics] | None = None
        self._started_at = time.time()
        self._scanner = Scanner(checkout.work, self.kind.metadata)
        self._rules = IgnoreRules(self.kind, checkout.work, {})
        self.truth = ExpectedRepository(self._scanner.scan())
        self.update_ignored()

    def start_from(self, head: Position, prove_imported: Callable[[StepOutput], OracleMetrics]) -> None:
        """Expect an imported repository, whose own operations `prove_imported` judges."""
        self.truth, self._prove_imported = replace(self.truth, head=head, made=head.history), prove_imported
        self.update_ignored(changes(self.truth.files, head.stored))  # tracked files that a rule matches
        self.require_files(head.stored, self.truth.files)

    def state(self) -> OracleState:
        return OracleState(self.truth, dict(self.marks), self._scanner.copy(), self._rules)

    def resume(self, state: OracleState, rewritten: Iterable[str]) -> None:
        """Go on from a saved state. The files are as they were then, though some were written again."""
        self.truth, self.marks, self._rules = state.truth, dict(state.marks), state.rules
        self._scanner = state.scanner.copy()
        self._scanner.rescan(rewritten)

    @property
    def lazy(self) -> bool:
        return isinstance(self._scanner, LazyCheckoutScanner)

    @property
    def changed_at(self) -> float:
        return self._scanner.changed_at

    def take_as_lazy(self, files: Tree) -> None:
        self._scanner, self.store = LazyCheckoutScanner(self.checkout.work, files), None

    def note_edits(self, edits: Iterable[Change]) -> None:
        made = list(edits)
        files = self._scanner.rescan(change.path for change in made)
        kept = (change for change in made if not self._scanner.ignores(change.path))
        self.truth = replace(self.truth.edited(files, kept), ignored=self._scanner.ignored)
        self.update_ignored(change.path for change in made)

    def update_ignored(self, paths: Iterable[str] = ()) -> None:
        """Decide again whether `paths` are ignored, or whether any file is if the rules have changed.

        A file is ignored if the rules match it and the current snapshot does not hold it.
        """
        truth = self.truth
        if self.lazy:  # reading the rules would fetch them
            return
        if (files := rule_files(self.kind, truth.files, truth.ignored)) != self._rules.files:
            self._rules = IgnoreRules(self.kind, self.checkout.work, files)
            paths = (*truth.files, *truth.ignored)
        ignored = {path: self._rules.match(path) and path not in truth.head.stored for path in paths}
        if ignored:
            self.truth = replace(
                truth,
                files=self._scanner.set_ignored(ignored),
                ignored=self._scanner.ignored,
                lines={path: lines for path, lines in truth.lines.items() if not ignored.get(path)},
            )

    def would_ignore(self, path: str) -> bool:
        return self._rules.match(path)

    def note_command(self) -> None:
        """Accept whatever a scenario's own command did to the files. Its `check` steps are the proof."""
        files = self._scan(self._scanner)
        changed = changes(self.truth.files, files)
        self.truth = replace(self.truth.changed_by_command(files), ignored=self._scanner.ignored)
        self.update_ignored(changed)

    def note_setup(self, output: StepOutput) -> None:
        """Assume that a set-up operation did its work. If it did not, a later check fails."""
        step = output.step
        if step.oracle == "revert":
            self.truth = self._reverted(step, self.scan())
        if step.oracle in ("snapshot", "revert"):
            self._note_snapshot(output, self.checkout.query("head"))
        elif step.oracle == "init" and self.kind.init_adds_snapshot:
            self._note_first_snapshot(self.checkout)
        elif step.oracle == "branch":
            if self.kind.branch_adds_snapshot:
                self.truth = self.truth.with_empty_snapshot(self.checkout.query("head"))
            self.truth = self.truth.branched(step.branch)
        elif step.oracle in ("switch", "restore"):
            self.truth = self._after_checkout(step, self.scan())
        elif step.oracle in ("clean", "rename", "stash"):
            self.prove(output)
        self.update_ignored()

    def prove(self, output: StepOutput) -> OracleMetrics:
        """Raise OracleFailure unless the operation did its work."""
        oracle = output.step.oracle
        if oracle in READS and not output.complete:
            raise OracleFailure(
                f"it printed over {OUTPUT_LIMIT >> 20} MiB, which is more than an oracle can check"
            )
        if oracle not in WRITES_FILES:
            self.require_untouched()
        if self.truth.head.history and not self.lazy and not self.kind.has_repository_at(self.checkout.work):
            raise WorkingTreeFailure("it removed the store")
        before = self.truth
        try:
            if self._prove_imported and oracle in IMPORTED_READS | NEEDS_IMPORT:
                return self._prove_imported(output)
            metrics = _ORACLES[oracle](self, output) or OracleMetrics()
        except CommandError as error:
            raise OracleFailure(f"in {'a copy of ' if self._asks_copy else ''}the store, {error}") from error
        if oracle in summaries.ORACLES and output.complete:
            printed = text_of(output.stdout + b"\n" + output.stderr)
            summaries.require_true(printed, self.kind, before, self.truth, self._current_branch)
        return metrics

    def _current_branch(self) -> str | None:
        with suppress(CommandError):  # the query may fail before the first snapshot
            return self.ask("current_branch") if "current_branch" in self.kind.queries else None
        return None

    def require_untouched(self) -> None:
        if wrong := difference(self.truth.files, self.scan()):
            raise WorkingTreeFailure(f"it changed the working tree, which now {wrong}")
        if self._scanner.rewritten:
            raise WorkingTreeFailure(f"it rewrote {list_some(self._scanner.rewritten)}")

    def require_files(self, expected: Tree, found: Tree) -> None:
        if wrong := difference(expected, found):
            raise WorkingTreeFailure(f"the working tree {wrong}")

    def scan(self) -> Tree:
        """Return the working files that are not ignored, or raise if an ignored one has changed."""
        files = self._scan(self._scanner)
        if wrong := difference(self.truth.ignored, self._scanner.ignored):
            raise WorkingTreeFailure(f"it changed the ignored files: the working tree now {wrong}")
        return files

    def _scan(self, scanner: Scanner) -> Tree:
        try:
            return scanner.scan()
        except OSError as error:
            if not self.lazy and not isinstance(
                error, FileNotFoundError | NotADirectoryError | PermissionError
            ):
                raise
            raise WorkingTreeFailure(
                f"the working tree cannot be read: {self.checkout.portable(str(error))}"
            ) from error

    def ask(self, query: str, /, **values: str) -> str:
        with self.asking() as checkout:
            return checkout.query(query, **values)

    @property
    def _asks_copy(self) -> bool:
        return self.store is not None and not self._deferred

    def asking(self) -> AbstractContextManager[Checkout]:
        """Return a checkout in which to run queries that change nothing."""
        if self.store and self._asks_copy:
            return self.store.fresh()
        # The daemons' supervisor may still be holding a command's background work.
        return nullcontext(replace(self.checkout, daemons=None))

    def files_of(self, snapshot_id: str) -> Tree:
        """Return a snapshot's files, restored from the store alone."""
        restore_files = self.store.files_of if self.store else self.stored_elsewhere
        assert restore_files is not None
        return restore_files(snapshot_id)

    def sizes(self) -> OracleMetrics:
        if self.store:
            return OracleMetrics(store_sizes(self.checkout))
        return OracleMetrics(unmeasured=dict.fromkeys(SIZES, "the store is elsewhere"))

    def stored_id(self, files: Tree, parent: str | None = None) -> str:
        """Return the id of the current snapshot, after checking that the store alone restores `files`."""
        with self.asking() as checkout:
            snapshot_id = checkout.query("head")
            can_tell = "history" in self.kind.queries and not self.lazy
            if parent and can_tell and parent[:SHORTEST_ID] not in checkout.query("history"):
                raise OracleFailure("the snapshot before it is no longer in the history")
            restored = restore(checkout) if self._asks_copy else files
        if self.stored_elsewhere:
            restored = self.stored_elsewhere(snapshot_id)
        if wrong := difference(files, restored):
            raise OracleFailure(f"restored from the store alone, the snapshot {wrong}")
        if not snapshot_id:
            raise OracleFailure("the snapshot has no id")
        return snapshot_id

    def _shown_state(self, step: OperationStep) -> ExpectedRepository:
        """Return the expected state whose unsaved edits a diff or a show must state."""
        return self.marks[step.snapshot].before if step.snapshot else self._in_scope(step)

    def _in_scope(self, step: OperationStep) -> ExpectedRepository:
        """Return the expected state with only the edits that the step should store or show."""
        truth = self.truth
        if step.oracle not in ("snapshot", "diff") or step.path is None:
            return truth
        files = {path: entry for path, entry in truth.head.stored.items() if not within(path, step.path)}
        files |= {path: entry for path, entry in truth.files.items() if within(path, step.path)}
        return replace(
            truth, files=files, lines={p: n for p, n in truth.lines.items() if within(p, step.path)}
        )

    def _note_snapshot(self, output: StepOutput, snapshot_id: str) -> None:
        step, stored, everything = output.step, self._in_scope(output.step), self.truth
        if step.mark:
            self.marks[step.mark] = Mark(
                snapshot_id, stored, diffs.edited_contents(stored, self.checkout.work)
            )
        row = step.name if step.record else None
        after = stored.snapshotted(output.message, snapshot_id, row, self.kind.branches_follow_snapshots)
        unsaved = {path: lines for path, lines in everything.lines.items() if path not in stored.lines}
        self.truth = replace(after, files=everything.files, lines=unsaved)

    def _prove_version(self, output: StepOutput) -> None:
        if self.kind.version_in(output.stdout) != self._version:
            raise OracleFailure(f"it did not print its version, {self._version}")

    def _prove_init(self, _: StepOutput) -> None:
        if not self.kind.has_repository_at(self.checkout.work):
            raise OracleFailure(f"it made no {' or '.join(self.kind.markers)}")
        if self.store:
            with self.store.fresh() as copy:
                copy.query("refresh")
                if self.kind.init_adds_snapshot:
                    self._note_first_snapshot(copy)

    def _note_first_snapshot(self, checkout: Checkout) -> None:
        """Note the empty snapshot with which some systems begin, so that a log may list it."""
        self.truth = replace(self.truth, made=(Snapshot(None, checkout.query("head")),))

    def _prove_snapshot(self, output: StepOutput) -> OracleMetrics:
        snapshot_id = self.stored_id(self._in_scope(output.step).files, self.truth.head_id)
        if snapshot_id != self.truth.head_id:  # with nothing to store, some subjects make no snapshot
            self._note_snapshot(output, snapshot_id)
        elif self._in_scope(output.step).changes or output.step.mark:
            raise OracleFailure("it made no new snapshot")
        return self.sizes()

    def _prove_revert(self, output: StepOutput) -> OracleMetrics:
        self.truth = self._reverted(output.step, self.scan())
        return self._prove_snapshot(output)

    def _reverted(self, step: OperationStep, found: Tree) -> ExpectedRepository:
        reverted = self._shown_state(step)
        undone = reverted.changes
        files = {path: entry for path, entry in self.truth.files.items() if path not in undone}
        self.require_files(
            files | {p: reverted.head.stored[p] for p in undone if p in reverted.head.stored}, found
        )
        return self.truth.changed_by_command(found)

    def _prove_branch(self, output: StepOutput) -> None:
        branch = output.step.branch
        if self.kind.branch_adds_snapshot:
            self.truth = self.truth.with_empty_snapshot(
                self.stored_id(self.truth.head.stored, self.truth.head_id)
            )
        with self.asking() as checkout:
            target = checkout.query("branch", branch=branch)
            if self.truth.head_id is None or self.truth.head_id[:ID_PREFIX] not in target:
                raise OracleFailure(f"no branch {branch} points at the current snapshot")
            self._require_on(checkout, branch)
        self.truth = self.truth.branched(branch)

    def _prove_checkout(self, output: StepOutput) -> None:
        found = self.scan()
        expected = self._after_checkout(output.step, found)
        self.require_files(expected.files, found)
        with self.asking() as checkout:
            if checkout.query("head") != expected.head_id:
                raise OracleFailure("the files are right, but another snapshot is the current one")
            if output.step.oracle == "switch":
                self._require_on(checkout, output.step.branch)
        self.truth = expected

    def _require_on(self, checkout: Checkout, branch: str) -> None:
        if "current_branch" in self.kind.queries and checkout.query("current_branch") != branch:
            raise OracleFailure(f"{branch} is not the current branch")

    def _after_checkout(self, step: OperationStep, found: Tree) -> ExpectedRepository:
        if step.oracle == "restore":
            return self.truth.checked_out(self.truth.head, self.truth.branch, found)
        if step.branch not in self.truth.branches:
            raise WorkingTreeFailure(f"it switched to {step.branch}, which no step created")
        return self.truth.checked_out(self.truth.branches[step.branch], step.branch, found)

    def _prove_clean(self, _: StepOutput) -> None:
        untracked = {path for path, change in self.truth.changes.items() if change == "added"}
        if not untracked:
            raise OracleFailure("there was no untracked file to delete; add an edit before the step")
        found = self.scan()
        self.require_files({p: entry for p, entry in self.truth.files.items() if p not in untracked}, found)
        self.truth = self.truth.changed_by_command(found)

    def _prove_rename(self, output: StepOutput) -> OracleMetrics:
        place = str(output.step.path)
        moved = {
            place + MOVED_SUFFIX + path.removeprefix(place) if within(path, place) else path: entry
            for path, entry in self.truth.files.items()
        }
        self.require_files(moved, found := self.scan())
        self.truth = self.truth.changed_by_command(found)
        return self._prove_snapshot(replace(output, step=replace(output.step, path=None)))

    def _prove_stash(self, _: StepOutput) -> None:
        """The edits must be gone from the files, and come back from a copy of the store."""
        before, found = self.truth, self.scan()
        self.truth = before.checked_out(before.head, before.branch, found)
        self.require_files(self.truth.files, found)
        assert self.store is not None
        with self.store.fresh() as copy:
            restore(copy)
            copy.query("unstash")
            unstashed = {**found, **working_files(copy)}
            unstashed = {
                p: e for p, e in unstashed.items() if p not in before.head.stored or (copy.work / p).exists()
            }
        if wrong := difference(before.files, unstashed):
            raise OracleFailure(f"after its edits are brought back from the store, the tree {wrong}")

    def _prove_file(self, output: StepOutput) -> OracleMetrics:
        path = str(output.step.path)
        entry = self.truth.files.get(path) or self.truth.ignored.get(path)
        if entry is None or hashlib.sha256(output.stdout).digest() != entry.digest:
            raise OracleFailure(f"it did not print the bytes of {output.step.path}")
        return OracleMetrics({"information_recall": 1.0})

    def _files_holding(self, words: str) -> list[str]:
        """Return the files that hold `words`. The search has read them all, so even lazy ones may be read."""
        work = self.checkout.work
        all_files = with_files(self.truth.files, self.truth.ignored)
        self.require_files(all_files, self._scan(Scanner(work, self.kind.metadata)))
        files = (path for path, entry in all_files.items() if entry.type != "link")
        return [path for path in files if words.encode() in (work / path).read_bytes()]

    def _prove_output(self, output: StepOutput) -> OracleMetrics:
        step = output.step
        text, truth, kind = text_of(output.stdout), self._shown_state(step), self.kind
        stderr, work = text_of(output.stderr), self.checkout.work
        log = logs.LogOracle(text, stderr, self.truth, kind, self.checkout.env, self._started_at)
        if step.oracle == "show":
            log.require_true_header(self.marks[str(step.snapshot)].id)
        readers: dict[str, Callable[[], float]] = {
            "status": lambda: reads.status(text, stderr, truth, kind),
            "diff": lambda: diffs.diff(text, stderr, truth, kind, diffs.edited_contents(truth, work)),
            "show": lambda: diffs.diff(text, stderr, truth, kind, self.marks[str(step.snapshot)].contents),
            "log": lambda: log.recent(step.limit),
            "path_log": lambda: log.of_path(str(step.path)),
            "search": lambda: log.search(str(step.text)),
            "ignored": lambda: reads.ignored_listing(text, truth, kind),
            "grep": lambda: reads.found_in_files(text, self._files_holding(str(step.text))),
        }
        return OracleMetrics({"information_recall": readers[step.oracle]()})


_ORACLES: dict[str, Callable[[CheckoutOracle, StepOutput], OracleMetrics | None]] = {
    "version": CheckoutOracle._prove_version,
    "init": CheckoutOracle._prove_init,
    "snapshot": CheckoutOracle._prove_snapshot,
    "revert": CheckoutOracle._prove_revert,
    "branch": CheckoutOracle._prove_branch,
    "switch": CheckoutOracle._prove_checkout,
    "restore": CheckoutOracle._prove_checkout,
    "file": CheckoutOracle._prove_file,
    "clean": CheckoutOracle._prove_clean,
    "rename": CheckoutOracle._prove_rename,
    "stash": CheckoutOracle._prove_stash,
    **dict.fromkeys(
        ("status", "diff", "show", "log", "path_log", "search", "grep", "ignored"),
        CheckoutOracle._prove_output,
    ),
    "untouched": lambda _oracle, _output: None,
}
