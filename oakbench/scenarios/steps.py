"""Defines a scenario and every type of step that it can contain."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from oakbench.documents.loading import Place
from oakbench.documents.placeholders import Command
from oakbench.fixtures.edits import Edit
from oakbench.fixtures.history import HistoryRecipe
from oakbench.fixtures.recipe import Fixture

MAIN = "work"
"""The checkout that holds the fixture."""
TOTAL = "total"

TOPIC_BRANCH = "oakbench-topic"
"""The branch that is added to an imported history, to be merged and rebased."""
IMPORTED_MARKS = ("head", "recent", "fork", "old", "moves", "topic")
"""The snapshots of an imported history that a step can name."""
CLONE_FOLDER, UPSTREAM_FOLDER = "clone", "origin"
"""The folders beside an imported checkout that a clone makes, and that a fetch reads."""
MOVED_SUFFIX = ".moved"

# Oracle names, grouped by what their operations do.
HISTORY_READS = frozenset(
    {"count", "ancestry", "message_search", "patches", "blame", "range_diff", "path_diff", "merge_base"}
    | {"describe", "branches", "tags", "containing", "file_list", "stored_file", "objects", "object_bytes"}
)
HISTORY_WRITES = frozenset(
    {"checkout", "merge", "rebase", "gc", "full_clone", "shallow_clone", "fetch", "delete_branches"}
)
NEEDS_IMPORT = HISTORY_READS | HISTORY_WRITES | {"verify"}
IMPORTED_READS = HISTORY_READS | {"log", "path_log", "search", "show"}
"""On an imported history, these are judged by its source repository."""
READS = IMPORTED_READS | {"status", "diff", "file", "grep", "ignored"}
GENERAL = frozenset({"tree", "facts", "same_output"})
"""Their proof is whatever the step's `expect` says."""
CLONES = frozenset({"clone", "lazy"})
MAKES_CHECKOUT = CLONES | {"workspace"}
USES_SERVER = CLONES | {"push", "pull", "conflict"}
WRITES_FILES = frozenset(
    {"switch", "restore", "revert", "pull", "conflict", "clean", "rename", "stash", "tree"}
    | {"checkout", "merge", "rebase"}
)
UNPROVED = "none"
PREREQUISITES = WRITES_FILES | MAKES_CHECKOUT | {"init", "snapshot", "push", UNPROVED}
"""Later steps depend on these, and are skipped if one of them did not do its work."""

ANY_KIND = "*"
KindCommands = Mapping[str, Command]
"""A command for each subject kind, or one for ANY_KIND."""


def command_for(commands: KindCommands, kind: str) -> Command | None:
    return commands.get(kind) or commands.get(ANY_KIND)


@dataclass(frozen=True, slots=True)
class Check:
    commands: KindCommands
    expected_returncodes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Expectation:
    """What a step's `expect` says. The schema describes the fields."""

    snapshot: str | None = None
    write: Mapping[str, str] = field(default_factory=dict)
    remove: tuple[str, ...] = ()
    prints: tuple[str, ...] = ()
    never_prints: tuple[str, ...] = ()
    same_output: bool = False

    @property
    def oracles(self) -> list[str]:
        """The general oracles that have something to check."""
        tree = self.snapshot or self.write or self.remove
        given = {"tree": tree, "facts": self.prints, "same_output": self.same_output}
        return [name for name, value in given.items() if value]


@dataclass(frozen=True, slots=True)
class OperationStep:
    name: str
    operation: str
    oracle: str
    branch: str = "topic"
    limit: int = 20
    expected_returncodes: tuple[int, ...] | None = None
    """If None, the subject kind's exit codes are used."""
    record: bool = True
    settle: bool = False
    checks: tuple[Check, ...] = ()
    checkout: str = MAIN
    into: str | None = None
    path: str | None = None
    text: str | None = None
    mark: str | None = None
    snapshot: str | None = None
    pipe: bool = False
    needs: tuple[str, ...] = ()
    """The step keys that the command contract requires for this operation."""
    base: str | None = None
    undo: bool = False
    expect: Expectation = field(default_factory=Expectation)
    left_out: bool = False
    """A gate has decided the step, and no later one needs it. It only takes its number."""

    @property
    def changes_tree(self) -> bool:
        return self.oracle == "tree"


@dataclass(frozen=True, slots=True)
class ExecStep:
    name: str
    commands: KindCommands
    expected_returncodes: tuple[int, ...]
    changes_tree: bool
    capture: Mapping[str, re.Pattern[str]]
    checks: tuple[Check, ...] = ()
    checkout: str = MAIN
    record: bool = True
    undo: bool = False
    expect: Expectation = field(default_factory=Expectation)


@dataclass(frozen=True, slots=True)
class EditStep:
    edit: Edit
    history: OperationStep | None
    checkout: str = MAIN
    until_percent: int = 100


@dataclass(frozen=True, slots=True)
class ServiceStep:
    server: str
    port: int | None


@dataclass(frozen=True, slots=True)
class Retry:
    tries: int = 1
    backoff_ms: float = 0


@dataclass(frozen=True, slots=True)
class ParallelStep:
    name: str
    steps: tuple[OperationStep | ExecStep | EditStep, ...]
    """The steps of one attempt by one worker."""
    attempts: int
    retry: Retry
    each: OperationStep | None
    """The operation that gives each worker its own checkout. If None, they share one."""
    checks: tuple[Check, ...] = ()
    checkout: str = MAIN

    @property
    def operations(self) -> list[OperationStep]:
        return [step for step in self.steps if isinstance(step, OperationStep)]


@dataclass(frozen=True, slots=True)
class Validator:
    command: Command
    prints: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """A file that must hold the id of a marked snapshot."""

    file: str
    snapshot: str


@dataclass(frozen=True, slots=True)
class Purge:
    """Text that a marked snapshot introduced, and that must be removed from all shareable history."""

    text: str
    snapshot: str


@dataclass(frozen=True, slots=True)
class AgentStep:
    """A goal for an agent. It must be the last step of its scenario, and the only recorded one."""

    name: str
    goal: str
    reference: tuple[OperationStep | ExecStep | EditStep, ...]
    checkout: str = MAIN
    changed: tuple[str, ...] = ()
    """Globs of the paths that must change, in whatever way the validators accept."""
    result: Edit = field(default_factory=Edit)
    """The exact edit that the agent must make to the other working files."""
    validators: tuple[Validator, ...] = ()
    history: Literal["extended", "same", "merged"] = "extended"
    snapshots: tuple[tuple[str, ...], ...] | None = None
    """Globs of what each new snapshot changes, oldest first. None allows any number of them."""
    answer: Answer | None = None
    purge: Purge | None = None
    pipeline: str | None = None
    """The name of a pipeline to run. The agent then carries out that pipeline's agent nodes."""
    checks: tuple[Check, ...] = ()
    """Always empty: a check would run the agent's code outside the sandbox."""


@dataclass(frozen=True, slots=True)
class Total:
    """A row that sums other rows."""

    name: str
    parts: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Ending:
    """The required final state of a checkout: these paths have changed, and nothing is unsaved."""

    changed: tuple[str, ...]
    checkout: str = MAIN


RecordedStep = OperationStep | ExecStep | ParallelStep | AgentStep
Step = RecordedStep | EditStep | ServiceStep


def is_recorded(step: Step) -> bool:
    return step.record if isinstance(step, OperationStep | ExecStep) else isinstance(step, RecordedStep)


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    lane: str
    """The lane whose file declares it."""
    description: str
    fixture: Fixture
    steps: tuple[Step, ...]
    declared: Mapping[str, object]
    """The scenario's entry, exactly as it is written in its file."""
    place: Place
    totals: tuple[Total, ...] = field(default_factory=tuple)
    ending: Ending | None = None
    workers: int | None = None
    """The number of workers for a parallel step. A run sets it."""
    last_step: str = ""
    """The name of the last step that its file records."""

    @property
    def imported(self) -> bool:
        """Whether a trial starts from an imported repository, and not from bare files."""
        return isinstance(self.fixture, HistoryRecipe)

    @property
    def operations(self) -> list[OperationStep]:
        return [step for step in self.steps if isinstance(step, OperationStep)]

    @property
    def has_own_commands(self) -> bool:
        """Whether a step may do anything at all to the history."""
        return self.has(ExecStep) or any(step.oracle in GENERAL for step in self.operations)

    @property
    def can_rewind(self) -> bool:
        """Whether all of a trial's state is in its one checkout, so that a step can be taken again."""
        return self.checkouts == 1 and not self.has(ParallelStep) and not self.has(AgentStep)

    def only(self, rows: Collection[str]) -> "Scenario":
        """Return a scenario that gives these rows, and those that they sum. Other steps become set-up."""
        totals = tuple(total for total in self.totals if total.name in rows)
        wanted = {*rows, *(part for total in totals for part in total.parts)}
        steps: list[Step] = []
        for step in self.steps:
            if isinstance(step, OperationStep | ExecStep) and step.record and step.name not in wanted:
                is_read = isinstance(step, OperationStep) and step.oracle in READS | {"version", "verify"}
                if isinstance(step, OperationStep):
                    step = replace(step, left_out=(is_read and not step.checks) or step.undo)
                elif step.undo:
                    continue
                step = replace(step, record=False)
            steps.append(step)
        ending = self.ending if any(total.name == TOTAL for total in totals) else None
        return replace(self, steps=tuple(steps), totals=totals, ending=ending)

    @property
    def recorded_steps(self) -> list[RecordedStep]:
        return [step for step in self.steps if isinstance(step, RecordedStep) and is_recorded(step)]

    @property
    def row_names(self) -> list[str]:
        """The names of the rows that every trial gives, even one that fails."""
        return [*(step.name for step in self.recorded_steps), *(total.name for total in self.totals)]

    def has(self, step_type: type) -> bool:
        return any(isinstance(step, step_type) for step in self.steps)

    @property
    def checkouts(self) -> int:
        """The number of copies of the tree that a trial holds, including the server's."""
        made = sum(
            isinstance(step, ServiceStep) or (isinstance(step, OperationStep) and bool(step.into))
            for step in self.steps
        )
        per_worker = any(isinstance(step, ParallelStep) and step.each for step in self.steps)
        return 1 + made + (self.workers if per_worker and self.workers else 0)


def pipelines_of(scenarios: Iterable[Scenario]) -> list[str]:
    steps = (step for scenario in scenarios for step in scenario.steps)
    return sorted({step.pipeline for step in steps if isinstance(step, AgentStep) and step.pipeline})
