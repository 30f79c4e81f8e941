"""The oracles of operations that involve a second checkout or the server, and of background work."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from oakbench.documents.files import remove_tree
from oakbench.documents.units import size
from oakbench.execution import Daemons
from oakbench.fixtures.recipe import Fixture
from oakbench.scenarios.steps import (
    CLONE_FOLDER,
    MAKES_CHECKOUT,
    READS,
    USES_SERVER,
    WRITES_FILES,
    OperationStep,
)
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.vcs.oracles import ledger
from oakbench.vcs.oracles.checkout_oracle import CheckoutOracle, OracleMetrics, StepOutput, WorkingTreeFailure
from oakbench.vcs.oracles.reads import OracleFailure
from oakbench.vcs.oracles.scanner import working_files
from oakbench.vcs.oracles.store import store_files
from oakbench.vcs.oracles.tree import Entry, ExpectedRepository, Tree, changes, difference, list_some

REMOTE_ORACLES = MAKES_CHECKOUT | USES_SERVER
_LAZY_SHARE = 0.5
_CONFLICT_MARKER = b"<<<<<<<"
_QUERIES = {
    **dict.fromkeys(
        ("snapshot", "switch", "revert", "pull", "rename", "checkout", "merge", "rebase"), "head"
    ),
    "branch": "branch",
    "delete_branches": "branches",
    "fetch": "fetched_branches",
}
_LATE_WORK = ("printed its output", "wrote the files", "made the store", "updated the store")


class RemoteOracle:
    """Tracks what the server's main line should hold, and checks clones, pushes and pulls against that."""

    def __init__(self, template: Checkout, scratch: Path, fixture: Fixture) -> None:
        self._template, self._scratch = template, scratch
        self._fixture = fixture
        self.url = ""
        """The server's direct address. It bypasses the relay, so that oracles add nothing to `wire_bytes`."""
        self._files: Tree = {}
        self._served_id: str | None = None
        self._pushed_lines: dict[str, list[bytes]] = {}

    @contextlib.contextmanager
    def fresh_clone(self, query: str = "clone", **values: str) -> Iterator[Checkout]:
        """Yield a new clone of the server, with a HOME of its own."""
        work, home = self._scratch / "work", self._scratch / "home"
        try:
            with Daemons(*self._template.kind.daemons) as daemons:
                clone = replace(self._template, work=work, home=home, daemons=daemons)
                clone.make_folders()
                replace(clone, cwd=home).query(query, url=self.url, dest=str(work), **values)
                yield clone
        finally:
            remove_tree(self._scratch)

    def served_files(self, query: str = "clone", **values: str) -> Tree:
        with self.fresh_clone(query, **values) as clone:
            return working_files(clone)

    def prove(self, oracle: CheckoutOracle, made: CheckoutOracle | None, output: StepOutput) -> OracleMetrics:
        """Check a step. A set-up step gets no fresh clone and no restore, since later checks cover it."""
        name, full = output.step.oracle, output.step.record
        try:
            if made is None:
                (self._push if name == "push" else self._pull)(oracle, output, full)
            elif name == "lazy":
                self._lazy(made, output)
            else:
                self._checkout(oracle, made, output, full)
        except CommandError as error:
            raise OracleFailure(str(error)) from error
        return OracleMetrics()

    def _checkout(self, source: CheckoutOracle, made: CheckoutOracle, output: StepOutput, full: bool) -> None:
        files, base = self._files, self._files
        if output.step.oracle == "workspace":
            source.require_untouched()
            files, base = source.truth.head.stored, source.truth.base
            if made.kind.workspaces_share_store:
                made.store, made.store_owner = None, source.store_owner
                made.stored_elsewhere = source.files_of
        made.require_files(files, made.scan())
        if not made.kind.has_repository_at(made.checkout.work):
            raise WorkingTreeFailure(f"it made no {' or '.join(made.kind.markers)}")
        made.truth = made.truth.restarted(files, self._head(made, files, full), base)

    def require_lazy(self, output: StepOutput) -> None:
        """Require that a step fetched under half of the fixture's bytes outside the folder that it read."""
        assert output.wire_bytes is not None
        folder = output.step.path and os.path.dirname(output.step.path)
        asked = sum(os.path.dirname(path) == folder for path in self._files) * self._fixture.file_bytes
        whole = self._fixture.files * self._fixture.file_bytes
        if asked < whole and output.wire_bytes >= asked + _LAZY_SHARE * (whole - asked):
            raise OracleFailure(
                f"it was not lazy: it moved {size(output.wire_bytes)}, and the files hold {size(whole)}"
            )

    def _lazy(self, made: CheckoutOracle, output: StepOutput) -> None:
        self.require_lazy(output)
        made.take_as_lazy(self._files)
        made.truth = made.truth.restarted(self._files, made.checkout.query("head"), self._files)
        if not made.truth.head_id:
            raise OracleFailure("it has no current snapshot")
        made.stored_elsewhere = lambda _: self._published(made.checkout)

    def _published(self, checkout: Checkout) -> Tree:
        """Return a lazy checkout's snapshot by pushing and cloning it, since its store is incomplete."""
        return self.served_files("clone_branch", branch=checkout.query("publish_branch"))

    def _push(self, oracle: CheckoutOracle, _: StepOutput, full: bool) -> None:
        """Check a push. A server that merges by itself may also bring the checkout up to date."""
        merged, both = self._merged(oracle.truth)
        found = oracle.scan()
        if found != merged:
            oracle.require_files(oracle.truth.files, found)
        if both:
            raise OracleFailure(f"it pushed over another's change to {list_some(both)}")
        if full:
            with self.fresh_clone() as clone:
                if wrong := difference(merged, working_files(clone)):
                    raise OracleFailure(f"a fresh clone of the server {wrong}")
                self._require_history(clone)
        self._files = merged
        self._pushed_lines |= _added_lines(oracle.truth)
        oracle.truth = oracle.truth.restarted(found, oracle.checkout.query("head"), found)
        self._served_id = oracle.truth.head_id if found == merged else None

    def _require_history(self, checkout: Checkout) -> None:
        if self._served_id and "changes" in checkout.kind.queries:
            history = ledger.list_snapshots(checkout, "changes", checkout.query("head"))
            if not any(self._served_id.startswith(snapshot.id) for snapshot in history):
                raise OracleFailure("the server's earlier snapshot is no longer in the history")

    def _pull(self, oracle: CheckoutOracle, output: StepOutput, full: bool) -> None:
        merged, both = self._merged(oracle.truth)
        found, conflict = oracle.scan(), output.step.oracle == "conflict"
        oracle.require_files(merged | {path: found[path] for path in both if path in found}, found)
        ours, marked = _added_lines(oracle.truth), False
        for path in both:
            text = (oracle.checkout.work / path).read_bytes()
            if not all(line in text for side in (ours, self._pushed_lines) for line in side.get(path, ())):
                raise WorkingTreeFailure(f"{path} has lost the change of one side")
            marked |= _CONFLICT_MARKER in text
        if marked != conflict:
            raise WorkingTreeFailure("it left a conflict" if marked else "it marked no conflict")
        oracle.truth = oracle.truth.restarted(
            found, None if conflict else self._head(oracle, found, full), self._files
        )

    @staticmethod
    def _head(oracle: CheckoutOracle, files: Tree, full: bool) -> str:
        return oracle.stored_id(files) if full else oracle.checkout.query("head")

    def _merged(self, truth: ExpectedRepository) -> tuple[dict[str, Entry], list[str]]:
        """Return the checkout's files with the server's changes, and the paths that both have changed."""
        merged, both = dict(truth.files), []
        for path in changes(truth.base, self._files):
            if truth.files.get(path) not in (truth.base.get(path), self._files.get(path)):
                both.append(path)
            elif path in self._files:
                merged[path] = self._files[path]
            else:
                merged.pop(path, None)
        return merged, both


def _added_lines(truth: ExpectedRepository) -> dict[str, list[bytes]]:
    """Return for each path the lines added by the last snapshot that changed it."""
    edits = (edit for snapshot in truth.head.history for edit in snapshot.lines.items())
    return {path: list(+lines) if lines else [] for path, lines in edits}


class StateAtExit(NamedTuple):
    """What the next command would have found at the moment that a command exited.

    A command that exits at once and does its work in the background would otherwise pass as a fast one.
    """

    stdout_bytes: int | None
    files: Tree | None
    has_store: bool
    answer: str | None

    @classmethod
    def take(
        cls,
        oracle: CheckoutOracle,
        remote_oracle: RemoteOracle,
        step: OperationStep,
        stdout_bytes: int,
    ) -> "StateAtExit":
        checkout, files, answer = oracle.checkout, None, None
        with contextlib.suppress(OSError, CommandError):
            if step.oracle in WRITES_FILES | {"clone", "workspace"}:
                files = working_files(checkout)
            if step.oracle == "push":
                files = remote_oracle.served_files()
            if step.oracle in ("full_clone", "shallow_clone"):
                files = working_files(replace(checkout, work=checkout.work.with_name(CLONE_FOLDER)))
            if step.oracle == "gc":
                answer = repr(sorted(store_files(checkout).items()))
            if _QUERIES.get(step.oracle) in checkout.kind.queries:
                answer = oracle.ask(_QUERIES[step.oracle], branch=step.branch)
        printed = stdout_bytes if step.oracle in READS | {"version"} else None
        return cls(printed, files, checkout.kind.has_repository_at(checkout.work), answer)

    def require_same(self, later: "StateAtExit") -> None:
        for words, then, now in zip(_LATE_WORK, self, later, strict=True):
            if then != now:
                raise OracleFailure(f"it exited before its work was done, and {words} in the background")
