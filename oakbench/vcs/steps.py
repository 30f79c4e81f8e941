"""Runs a scenario's steps for one subject in a new work directory, and sums their rows into totals."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from oakbench.errors import InputError, LaunchError
from oakbench.execution.untimed import sleep_past_second
from oakbench.rows import FAILURE_STATUSES
from oakbench.runner.outcome import SUMMED, Outcome
from oakbench.runner.setup import Steps, Turn
from oakbench.runner.workdir import TrialFolders
from oakbench.scenarios.steps import (
    MAIN,
    MOVED_SUFFIX,
    PREREQUISITES,
    AgentStep,
    EditStep,
    ExecStep,
    OperationStep,
    ParallelStep,
    Scenario,
    ServiceStep,
    Step,
    Total,
    command_for,
    is_recorded,
)
from oakbench.subject_kinds import CommandSpec, Probe
from oakbench.subjects.checkout import CommandError, MissingQueryError
from oakbench.vcs.checkouts import Trial, TrialCheckouts
from oakbench.vcs.oracles.probe import storage_fault
from oakbench.vcs.oracles.reads import OracleFailure
from oakbench.vcs.oracles.retention import losses, prove_ending
from oakbench.vcs.oracles.tree import Tree
from oakbench.vcs.step_runner import SkipRestOfTrial, StepRunner

_NOTHING_TO_CLEAN = "not_in_history: it has no untracked file that its rules do not ignore"
_SETUP_ERRORS = (
    CommandError,
    LaunchError,
    OracleFailure,
    InputError,
    IsADirectoryError,
    NotADirectoryError,
    FileExistsError,
)
_OF_EVERY_PART: Mapping[str, Callable[[Sequence[float]], float]] = {
    **dict.fromkeys((*SUMMED, "stdout_bytes", "stderr_bytes", "tool_calls", "wire_bytes"), sum),
    **dict.fromkeys(("command_tokens", "output_tokens", "instructions", "syscalls", "fsyncs"), sum),
    "peak_rss_bytes": max,
    "disk_bytes": lambda values: values[-1],
}
_OF_SOME_PARTS: Mapping[str, tuple[Callable[[Sequence[float]], float], str]] = {
    "information_recall": (fmean, "the mean of the steps that state facts"),
    "pipe_faults": (sum, "the sum of the operations"),
}


def skipped_trial(scenario: Scenario, reason: str) -> list[Outcome]:
    return [Outcome(name, "skipped", reason) for name in scenario.row_names]


def run_steps(trial: Trial, folders: TrialFolders) -> Steps:
    """Run the steps and return an outcome for each row. Yields so that trials can take turns."""
    with contextlib.ExitStack() as stack:
        try:
            checkouts = TrialCheckouts(trial, folders, stack)
        except (CommandError, OracleFailure) as error:
            first, *others = trial.scenario.row_names
            skipped = (Outcome(name, "skipped", f"prerequisite_failed:{first}") for name in others)
            return [
                Outcome(first, "failed", f"set-up: in a copy of the imported repository, {error}"),
                *skipped,
            ]
        outcomes = yield from _TrialSteps(trial, checkouts).run()
    for outcome in outcomes:
        outcome.oracle_depth = ("deferred" if trial.deferred else "full") if outcome.oracle else None
    return outcomes


class _TrialSteps:
    def __init__(self, trial: Trial, checkouts: TrialCheckouts) -> None:
        self._trial, self._checkouts = trial, checkouts
        self._build, self._scenario = trial.build, trial.scenario
        self._main = checkouts.checkout_oracles[MAIN]
        self._step_runner = StepRunner(trial, checkouts)
        self._outcomes = self._step_runner.outcomes
        self._lost_branches: dict[str, str] = {}
        self._start_files: Tree = {}

    def run(self) -> Steps:
        recorded, outcomes = self._scenario.recorded_steps, self._outcomes
        explained = False
        try:
            for number, step in enumerate(self._scenario.steps):
                if len(outcomes) == len(recorded):
                    break
                done = len(outcomes)
                if not done:
                    self._start_files = self._main.truth.head.stored
                try:
                    yield from self._run_step(step, number)
                except MissingQueryError as error:
                    del outcomes[done:]  # it may have been timed, and cannot be proved
                    raise SkipRestOfTrial(error.skip_reason) from error
                except _SETUP_ERRORS as error:
                    name = recorded[done].name
                    outcomes[done:] = [Outcome(name, "failed", f"set-up: {self._explain(error)}")]
                    raise SkipRestOfTrial(f"prerequisite_failed:{name}") from error
        except SkipRestOfTrial as stop:
            outcomes += skipped_trial(self._scenario, str(stop))[len(outcomes) : len(recorded)]
            # The row that stopped the trial explains whatever is wrong with the store from then on.
            explained = str(stop).startswith("prerequisite_failed:") and not self._trial.deferred
        if not explained and not self._scenario.has(AgentStep):
            self._check_retention()
        return outcomes + self._totals()

    def _check_retention(self) -> None:
        """Make a row invalid if what the trial stored does not come back from its own store."""
        rows = {outcome.name: outcome for outcome in self._outcomes if outcome.status == "ok"}
        if not rows or self._checkouts.holds_only_the_import():
            return
        last = list(rows.values())[-1]
        if imported := self._checkouts.imported_oracle:
            try:
                with self._main.asking() as copy:
                    imported.require_history_kept(copy)
            except (CommandError, OracleFailure) as error:
                if not any(
                    isinstance(s, ExecStep | OperationStep) and s.changes_tree for s in self._scenario.steps
                ):
                    last.end("invalid", f"at the end of the trial, {error}")
        race = bool(self._scenario.workers)
        # A race moves branches, and so may an operation that went wrong.
        check_branches = not race and not any(
            outcome.status in FAILURE_STATUSES for outcome in self._outcomes
        )
        # The ledger has already read the checkouts of a race's workers.
        for oracle in [self._main] if race else self._checkouts.checkout_oracles.values():
            for loss in losses(oracle, check_branches):
                # A snapshot that was proved after its own step was lost by a later one.
                blamed = rows.get(str(loss.row), last) if self._trial.deferred else last
                if blamed.status == "ok":
                    blamed.end("invalid", f"at the end of the trial, {loss.reason}")
        if all(row.status == "ok" for row in rows.values()) and (
            fault := storage_fault(self._main, self._build.version, self._scenario.fixture)
        ):
            storing = [row for row in rows.values() if row.oracle in ("snapshot", "revert")]
            for row in storing or [last]:
                row.end("invalid", fault)

    def _explain(self, error: Exception) -> str:
        exit_description = self._checkouts.server.exit_description() if self._checkouts.server else None
        return self._main.checkout.portable("; ".join(filter(None, (exit_description, str(error)))))

    def _totals(self) -> list[Outcome]:
        totals = [total_of(total, self._outcomes) for total in self._scenario.totals]
        if (ending := self._scenario.ending) and totals[-1].status == "ok":
            totals[-1].oracle = "ending"
            try:
                prove_ending(ending, self._checkouts.checkout_oracles[ending.checkout], self._start_files)
            except OracleFailure as failure:
                totals[-1].end("invalid", str(failure))
        return totals

    def _run_step(self, step: Step, number: int) -> Generator[Turn | None, None, None]:
        if isinstance(step, ServiceStep):
            self._serve(step)
        elif isinstance(step, EditStep):
            self._edit(step)
        elif isinstance(step, ParallelStep):
            yield from self._race(step, number)
        elif isinstance(step, AgentStep):
            assert self._trial.run_agent_step is not None
            self._outcomes.append(self._trial.run_agent_step(step, self._trial, self._checkouts))
        elif isinstance(step, OperationStep) and step.left_out:
            next(self._step_runner.serial)
        else:
            if isinstance(step, OperationStep) and self._trial.prepared:
                step = self._trial.prepared.completed(step)
            if (command_spec := self._command_spec(step)) is None:
                return
            if isinstance(step, OperationStep) and step.settle and self._trial.profile.settle:
                oracle = self._checkouts.checkout_oracles[step.checkout]
                sleep_past_second(oracle.changed_at)
                oracle.checkout.query("refresh")
            if not step.record:
                self._step_runner.set_up(step, command_spec)
            elif (yield from self._step_runner.record(step, command_spec, number)).status != "ok":
                self._skip_dependents(step, f"prerequisite_failed:{step.name}")

    def _serve(self, step: ServiceStep) -> None:
        command_spec = self._build.kind.server(step.server, self._build.version)
        if command_spec is None:
            raise SkipRestOfTrial(f"capability_gap:{self._build.kind.name}:{step.server}")
        if reason := self._unmet(command_spec.requires):
            raise SkipRestOfTrial(reason)
        self._checkouts.serve(command_spec, step.port)

    def _unmet(self, probes: Iterable[Probe]) -> str | None:
        return (why := self._main.checkout.first_failed_probe(probes)) and f"not_installed: {why}"

    def _spec_or_reason(self, step: OperationStep | ExecStep) -> CommandSpec | str:
        """Return the step's commands, or the reason why it must be skipped."""
        kind, prepared = self._build.kind, self._trial.prepared
        if not all(command_for(check.commands, kind.name) for check in step.checks):
            return f"capability_gap:{kind.name}:the check of {step.name}"
        if isinstance(step, ExecStep):
            command = command_for(step.commands, kind.name)
            gap = f"capability_gap:{kind.name}:{step.name}"
            lacking = prepared and prepared.lacks_mark([step.expect.snapshot], gap, self._main.marks)
            return lacking or (CommandSpec.of(command) if command else gap)
        command_spec = kind.command_spec(step.operation, self._trial.track, self._build.version)
        if command_spec is None:
            return f"capability_gap:{kind.name}:{step.operation}"
        if prepared and (reason := prepared.skip_reason(step, self._build, self._main.marks)):
            return reason
        if prepared and step.oracle == "clean" and "added" not in self._main.truth.changes.values():
            return _NOTHING_TO_CLEAN
        if prepared and step.oracle == "rename" and self._main.would_ignore(f"{step.path}{MOVED_SUFFIX}"):
            return "not_in_history: its rules ignore the new name"
        lost = self._lost_branches.get(step.branch) if step.oracle == "switch" else None
        return lost or self._unmet(command_spec.requires) or command_spec

    def _command_spec(self, step: OperationStep | ExecStep) -> CommandSpec | None:
        """Return the step's commands, or record a skip and return None."""
        if isinstance(found := self._spec_or_reason(step), CommandSpec):
            return found
        if is_recorded(step):
            self._outcomes.append(Outcome(step.name, "skipped", found))
        self._skip_dependents(step, found)
        return None

    def _required_spec(self, step: OperationStep) -> CommandSpec:
        if isinstance(found := self._spec_or_reason(step), CommandSpec):
            return found
        raise SkipRestOfTrial(found)

    def _skip_dependents(self, step: OperationStep | ExecStep, reason: str) -> None:
        """Handle a step that did not do its work: skip whatever depends on it."""
        if step.undo or reason == _NOTHING_TO_CLEAN:
            return
        if isinstance(step, ExecStep):
            if step.changes_tree or not step.record:
                raise SkipRestOfTrial(reason)
        elif step.oracle in PREREQUISITES:
            raise SkipRestOfTrial(reason)
        elif step.oracle == "branch":
            self._lost_branches[step.branch] = reason

    def _edit(self, step: EditStep) -> None:
        oracle, fixture = self._checkouts.checkout_oracles[step.checkout], self._scenario.fixture
        work = oracle.checkout.work
        if step.history is None:
            oracle.note_edits(step.edit.apply(fixture, work, next(self._step_runner.serial)))
            return
        command_spec = self._required_spec(step.history)
        for number in range(len(oracle.truth.head.history), fixture.commits * step.until_percent // 100):
            oracle.note_edits(step.edit.apply(fixture, work, next(self._step_runner.serial), shift=number))
            self._step_runner.set_up(step.history, command_spec)

    def _race(self, step: ParallelStep, number: int) -> Generator[Turn | None, None, None]:
        if not all(command_for(check.commands, self._build.kind.name) for check in step.checks):
            raise SkipRestOfTrial(f"capability_gap:{self._build.kind.name}:the check of {step.name}")
        command_specs = {inner.operation: self._required_spec(inner) for inner in step.operations}
        assert self._scenario.workers is not None
        names = [step.checkout] * self._scenario.workers
        notes = [command_spec.compatibility_note for command_spec in command_specs.values()]
        if step.each:
            command_spec = self._required_spec(step.each)
            names = [f"worker.{n}" for n in range(1, len(names) + 1)]
            notes.append(command_spec.compatibility_note)
            for name in names:
                self._step_runner.set_up(replace(step.each, into=name), command_spec)
        yield Turn(number)
        self._step_runner.race(step, command_specs, names, " ".join(filter(None, notes)) or None)
        yield None


def total_of(total: Total, outcomes: Sequence[Outcome]) -> Outcome:
    """Sum the parts of a total. A metric that one part lacks is null, and a part that is not ok skips it."""
    parts = [outcome for outcome in outcomes if outcome.name in total.parts]
    if bad := next((part for part in parts if part.status != "ok"), None):
        return Outcome(
            total.name,
            "skipped",
            bad.detail if bad.status == "skipped" else f"prerequisite_failed:{bad.name}",
        )
    notes = dict.fromkeys(part.compatibility_note for part in parts if part.compatibility_note)
    outcome = Outcome(total.name, oracle="parts", compatibility_note=" ".join(notes) or None, ran=True)
    for part in parts:
        outcome.commands += part.commands
        outcome.sources |= part.sources
        outcome.counted |= part.counted
    outcome.background_killed = any(part.background_killed for part in parts)
    outcome.extra = {
        "tokenizer": parts[0].extra["tokenizer"],
        "output_truncated": any(part.extra["output_truncated"] for part in parts),
    }
    for name, join in _OF_EVERY_PART.items():
        if all(name in part.metrics for part in parts):
            outcome.metrics[name] = round(join([part.metrics[name] for part in parts]), 4)
        else:
            outcome.unmeasured[name] = "a step of this total lacks it"
    for name, (join, source) in _OF_SOME_PARTS.items():
        if values := [part.metrics[name] for part in parts if name in part.metrics]:
            outcome.metrics[name], outcome.sources[name] = join(values), source
    return outcome
