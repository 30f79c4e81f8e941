"""Checks the order of a scenario's steps.

It rejects a step whose result no oracle could check, such as one on which correct subjects disagree.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from oakbench.documents.loading import Place
from oakbench.errors import unknown
from oakbench.fixtures.edits import Edit
from oakbench.fixtures.history import HistoryRecipe
from oakbench.scenarios.steps import (
    CLONES,
    GENERAL,
    HISTORY_WRITES,
    IMPORTED_MARKS,
    IMPORTED_READS,
    MAIN,
    MAKES_CHECKOUT,
    NEEDS_IMPORT,
    READS,
    UNPROVED,
    USES_SERVER,
    AgentStep,
    EditStep,
    ExecStep,
    OperationStep,
    ParallelStep,
    RecordedStep,
    Scenario,
    ServiceStep,
    Step,
    is_recorded,
)

_OR_FAIL = "or declare the expected_returncodes of its failure"
_LOGS = ("log", "path_log", "search")
_REQUIRED_KEYS = {
    **dict.fromkeys(MAKES_CHECKOUT, ("into",)),
    **dict.fromkeys(("path_log", "file", "rename"), ("path",)),
    **dict.fromkeys(("checkout", "containing"), ("snapshot",)),
    **dict.fromkeys(("search", "grep"), ("text",)),
    "show": ("snapshot",),
    "revert": ("snapshot", "path"),
}
_ORACLES_BY_KEY = {"into": MAKES_CHECKOUT, "mark": {"snapshot"}, "pipe": READS}
_ORACLES_BY_KEY |= {"base": GENERAL | {"range_diff", "path_diff"}}
_CHOSEN_IN_IMPORTS = ("path", "text")
_ALLOWED_WHEN_BARE = IMPORTED_READS | GENERAL - {"tree"} | {"version", "untouched", "verify", "gc", "fetch"}
_ALLOWED_WHEN_BARE |= {"full_clone", "shallow_clone", "delete_branches"}
_MOVES_THE_HEAD = {"snapshot", "revert", "switch", "branch", "rename", "tree"}
_NO_SNAPSHOT_NEEDED = {
    "version",
    "init",
    "snapshot",
    "status",
    "untouched",
    "file",
    "grep",
    "ignored",
} | GENERAL
_NO_UNSAVED_EDITS = {"switch", "revert", "push", "pull", "conflict", "rename"} | HISTORY_WRITES
_ALLOWED_WHEN_LAZY = {"file", "grep", "snapshot", "untouched"}
_ALLOWED_IN_PARALLEL = READS - {"show"} - NEEDS_IMPORT | {"version", "snapshot", "push", "untouched"}


@dataclass(slots=True)
class _CheckoutState:
    done: set[str] = field(default_factory=set)
    """The oracles of the operations that have run in this checkout."""
    branches: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)
    dirty: bool = False


class _OrderChecker:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._checkouts = {MAIN: _CheckoutState()}
        self._served = self._pushed = self._head_moved = False
        if scenario.imported:
            self._checkouts[MAIN] = _CheckoutState({"init", "snapshot"}, marks=set(IMPORTED_MARKS))

    def checkout(self, name: str, place: Place) -> _CheckoutState:
        if name not in self._checkouts:
            raise place.error(f"no earlier step makes it: {unknown('checkout', name, self._checkouts)}", "in")
        return self._checkouts[name]

    def check_step(self, step: Step, place: Place) -> None:
        self._check_start(step, place)
        if isinstance(step, ServiceStep):
            if self._served:
                raise place.error("a trial has one server; remove this step")
            self._served = True
            return
        state = self.checkout(step.checkout, place)
        if isinstance(step, EditStep):
            if step.history and "init" not in state.done:
                raise place.error("there is no repository yet; put repo.init before it")
            if "lazy" in state.done and step.edit != Edit(write=step.edit.write):
                raise place.error("a lazy checkout lacks some files, so an edit in it can only `write`")
            state.dirty = step.history is None or state.dirty
        elif isinstance(step, ExecStep):
            if step.changes_tree and step.record and not (step.checks or "tree" in step.expect.oracles):
                raise place.error(
                    "a step that changes the tree needs a `check` step after it, or an `expect`, as its proof"
                )
            self._check_expectation(step, state, place)
            self._head_moved |= step.changes_tree and not step.undo
        elif isinstance(step, ParallelStep):
            self._check_parallel(step, place)
        elif isinstance(step, AgentStep):
            if self._scenario.fixture.ignored:
                raise place.error("a goal is judged on every file, so its fixture can have no `ignored` ones")
            _check_agent(step, state, place)
        else:
            _check_keys(step, place, _CHOSEN_IN_IMPORTS if self._scenario.imported else ())
            self._check_expectation(step, state, place)
            if step.oracle == UNPROVED and (step.record or not self._scenario.has(AgentStep)):
                raise place.error(
                    f"{step.operation} has no oracle, so it can only be an agent step's set-up "
                    "(`record: false`) or part of its reference solution"
                )
            if 0 in (step.expected_returncodes or (0,)):
                self._check_prerequisites(step, state, place)
                if not step.undo:
                    self._update_state(step, state, place)

    def _check_start(self, step: Step, place: Place) -> None:
        """Check a step against what its trial starts from: bare files, or an imported repository."""
        fixture, oracle = self._scenario.fixture, step.oracle if isinstance(step, OperationStep) else None
        if not isinstance(fixture, HistoryRecipe):
            if oracle in NEEDS_IMPORT:
                raise place.error("its oracle needs an imported history; give the fixture a `store`")
            return
        builds_history = isinstance(step, EditStep) and step.history
        if oracle == "init" or builds_history or isinstance(step, ServiceStep | AgentStep):
            raise place.error(
                "the fixture has a `store`, so its history is imported; this step needs one without"
            )
        if fixture.bare and oracle not in _ALLOWED_WHEN_BARE and not isinstance(step, ExecStep):
            raise place.error("a bare repository has no working files for this step")
        if oracle in IMPORTED_READS | NEEDS_IMPORT and self._head_moved:
            raise place.error(
                "its oracle knows the history as it was imported; put it first, or give the steps that "
                "change the history `undo: true`"
            )
        if isinstance(step, OperationStep) and oracle in HISTORY_WRITES and not step.undo:
            raise place.error(f"no oracle follows the history past {step.operation}; give it `undo: true`")
        if oracle == "fetch" and fixture.store != "cloned":
            raise place.error("a fetch needs a fixture with `store: cloned`")
        if isinstance(step, ParallelStep) and any(each.oracle in IMPORTED_READS for each in step.operations):
            raise place.error("a log of an imported history cannot be judged in a race")

    def _check_expectation(self, step: OperationStep | ExecStep, state: _CheckoutState, place: Place) -> None:
        given = step.expect.oracles
        if (
            isinstance(step, OperationStep)
            and step.oracle in GENERAL
            and step.record
            and step.oracle not in given
        ):
            keys = "`snapshot`, `write` or `remove`" if step.oracle == "tree" else "`prints`"
            raise place.error(f"the proof of {step.operation} is its `expect`; give that {keys}")
        if "tree" in given and not step.changes_tree:
            raise place.at("expect").error("this step may not change the files, so it can expect only output")
        _check_mark(step.expect.snapshot, state, place.at("expect"))
        if step.undo and not (step.record and self._scenario.can_rewind):
            raise place.error(
                "`undo` needs a recorded step, in a scenario with one checkout and no server", "undo"
            )

    def _check_prerequisites(self, step: OperationStep, state: _CheckoutState, place: Place) -> None:
        oracle = step.oracle
        if oracle in USES_SERVER and not self._served:
            raise place.error("there is no server yet; put a `service` step before it")
        if oracle in USES_SERVER - {"push"} and not self._pushed:
            raise place.error("the server holds nothing yet; put remote.publish before it")
        if oracle == "lazy" and not self._scenario.fixture.binary:
            raise place.error("laziness is proved by bytes on the wire, so it needs a fixture of binaries")
        if oracle in CLONES:
            return
        if oracle not in ("version", "init") and "init" not in state.done:
            raise place.error(f"there is no repository yet; put repo.init before it, {_OR_FAIL}")
        if oracle not in _NO_SNAPSHOT_NEEDED and "snapshot" not in state.done:
            raise place.error(f"there is no snapshot yet; put snapshot.initial before it, {_OR_FAIL}")
        if oracle in _NO_UNSAVED_EDITS and state.dirty:
            raise place.error(f"subjects treat unsaved edits differently here; snapshot first, {_OR_FAIL}")
        if oracle in _LOGS and state.done & (USES_SERVER | {"workspace"}):
            raise place.error("subjects rewrite a shared history differently, so no log of it can be judged")
        if "lazy" in state.done and oracle not in _ALLOWED_WHEN_LAZY:
            raise place.error("its oracle would read every file, so it cannot run in a lazy checkout")
        if oracle == "switch" and step.branch not in state.branches:
            problem = unknown("branch", step.branch, state.branches)
            raise place.error(f"no earlier step creates this branch: {problem}")
        _check_mark(step.snapshot, state, place)
        _check_mark(step.base, state, place)

    def _update_state(self, step: OperationStep, state: _CheckoutState, place: Place) -> None:
        if step.into:
            if step.into in self._checkouts:
                raise place.error(f"a checkout named {step.into} exists already; choose another name", "into")
            self._checkouts[step.into] = _CheckoutState({"init", "snapshot", step.oracle})
            return
        if step.oracle == "branch":
            state.branches.add(step.branch)
        if step.mark and "snapshot" not in state.done:
            raise place.error("the first snapshot has no parent, so it cannot be marked", "mark")
        state.marks.update(filter(None, [step.mark]))
        state.done.add(step.oracle)
        state.dirty = state.dirty and step.oracle not in ("snapshot", "restore", "stash", "clean", "tree")
        self._head_moved |= step.oracle in _MOVES_THE_HEAD
        self._pushed |= step.oracle == "push"

    def _check_parallel(self, step: ParallelStep, place: Place) -> None:
        name, oracles = step.checkout, [inner.oracle for inner in step.operations]
        if self._checkouts[name].dirty and "snapshot" in oracles:
            raise place.error("some worker would store the earlier edits with its own; snapshot them first")
        if step.each:
            if step.each.oracle not in ("workspace", "clone"):
                raise place.at("each").error("it must make a checkout: workspace.add or remote.clone")
            self.check_step(replace(step.each, into=(name := "each worker's")), place.at("each"))
        for index, inner in enumerate(step.steps):
            inner_place = place.at("parallel", index)
            if isinstance(inner, OperationStep) and inner.oracle not in _ALLOWED_IN_PARALLEL:
                raise inner_place.error(f"{inner.operation} cannot be judged in a race")
            if isinstance(inner, EditStep):
                paths = inner.edit.write
                if inner.edit != Edit(write=paths) or not all(
                    "{worker}" in p and "{attempt}" in p for p in paths
                ):
                    raise inner_place.error(
                        "in a race, an edit can only `write` to paths with {worker} and {attempt}"
                    )
            self.check_step(replace(inner, checkout=name), inner_place)
        if any(isinstance(inner, EditStep) for inner in step.steps) != ("snapshot" in oracles):
            raise place.error(
                "an attempt is traced by the files that it stores; give it an edit and a snapshot"
            )
        writes = [oracle for oracle in oracles if oracle in ("snapshot", "push")]
        if writes not in ([], ["snapshot"], ["snapshot", "push"]):
            raise place.error("an attempt takes one snapshot, and may then push it once")
        if self._checkouts[name].dirty and "snapshot" in oracles:
            raise place.error("an attempt must store its edits; put the snapshot after them")


def _check_mark(mark: str | None, state: _CheckoutState, place: Place) -> None:
    if mark and mark not in state.marks:
        raise place.error(f"no earlier step marks it: {unknown('snapshot', mark, state.marks)}")


def _check_agent(step: AgentStep, state: _CheckoutState, place: Place) -> None:
    if "snapshot" not in state.done:
        raise place.error("there is no snapshot yet; put snapshot.initial before it")
    if state.done & {"lazy", "workspace"}:
        raise place.error("an agent sees one folder, so it needs a checkout that holds its whole store")
    if (step.history == "merged") != ("conflict" in state.done):
        raise place.error("`history: merged` and a conflict.pull before it go together")
    if step.history != "extended" and (step.snapshots or step.purge):
        raise place.error(f"`snapshots` and `purge` mean nothing with `history: {step.history}`", "history")
    edits = step.changed or step.result != Edit()
    if step.history == "same" and not (edits or step.answer):
        raise place.error("doing nothing would reach this goal; give it an `answer`, `changed` or `result`")
    if step.history == "extended" and not (edits or state.dirty or step.purge):
        raise place.error("there would be nothing to store; give it `changed` or `result`")
    if step.changed and not step.validators:
        raise place.error("any edit would reach this goal; add `validators`, or use `result`", "changed")
    for key, named in (("answer", step.answer), ("purge", step.purge)):
        _check_mark(named.snapshot if named else None, state, place.at(key))
    for index, inner in enumerate(step.reference):
        if isinstance(inner, OperationStep):
            at = place.at("reference", index)
            if inner.oracle in USES_SERVER | MAKES_CHECKOUT:
                raise at.error(f"an agent reaches nothing outside its checkout, so not {inner.operation}")
            _check_keys(inner, at)
            _check_mark(inner.snapshot, state, at)


def _check_keys(step: OperationStep, place: Place, optional: Collection[str] = ()) -> None:
    for key in (*_REQUIRED_KEYS.get(step.oracle, ()), *step.needs):
        if getattr(step, key) is None and (key not in optional or key in step.needs):
            raise place.error(f"{step.operation} needs the key `{key}`")
    for key, oracles in _ORACLES_BY_KEY.items():
        if getattr(step, key) and step.oracle not in oracles:
            raise place.error(f"`{key}` means nothing to {step.operation}; remove it", key)


def check_order(scenario: Scenario, placed: Sequence[tuple[Step, Place]]) -> None:
    checker, names = _OrderChecker(scenario), set[str]()
    for step, place in placed:
        if isinstance(step, RecordedStep) and is_recorded(step):
            if step.name in names:
                raise place.error(f"{step.name!r} is recorded twice; give this step a `name` of its own")
            names.add(step.name)
        if isinstance(step, ParallelStep) and (step is not placed[-1][0] or scenario.totals):
            raise place.error("nobody knows what a race leaves, so only `check` steps may come after it")
        if isinstance(step, AgentStep) and (step is not placed[-1][0] or len(scenario.row_names) > 1):
            raise place.error(
                "an agent step comes last and gives the only row; use `record: false` before it, "
                "and no `totals` or `ending`"
            )
        checker.check_step(step, place)
    if not names:
        raise scenario.place.at("steps").error("no step is recorded; add an operation or an exec step")
    last, place = placed[-1]
    if isinstance(last, OperationStep | ExecStep) and not last.record:
        raise place.error("set-up comes after the last recorded step; remove it")
    for total in scenario.totals:
        place = scenario.place.at("totals", total.name)
        if scenario.row_names.count(total.name) > 1:
            raise place.error(f"{total.name!r} is recorded twice; choose another name")
        if missing := set(total.parts) - names:
            raise place.error(unknown("recorded step", min(missing), names))
    if scenario.ending:
        if not is_recorded(last):
            raise placed[-1][1].error("an edit comes after the last recorded step; remove it")
        if "lazy" in checker.checkout(scenario.ending.checkout, scenario.place.at("ending")).done:
            raise scenario.place.at("ending").error("a lazy checkout lacks some files, so it has no ending")
