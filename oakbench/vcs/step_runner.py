"""Runs the commands of one step, and has the oracles check their work."""

import itertools
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from oakbench.documents.placeholders import names_in
from oakbench.execution import TimedResult
from oakbench.execution.untimed import flush_writes
from oakbench.runner.outcome import Outcome
from oakbench.runner.setup import Turn
from oakbench.scenarios.steps import (
    GENERAL,
    READS,
    ExecStep,
    OperationStep,
    ParallelStep,
    RecordedStep,
    command_for,
)
from oakbench.subject_kinds import CommandSpec
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.vcs.calls import charge_tokens, charging_server, snapshot_message, step_values, time_calls
from oakbench.vcs.checkouts import Trial, TrialCheckouts
from oakbench.vcs.oracles import expectations, pipes
from oakbench.vcs.oracles.checkout_oracle import CheckoutOracle, OracleMetrics, StepOutput, WorkingTreeFailure
from oakbench.vcs.oracles.history import HISTORY_METRIC, follow_history
from oakbench.vcs.oracles.reads import OracleFailure, text_of
from oakbench.vcs.oracles.remote_oracle import REMOTE_ORACLES, StateAtExit
from oakbench.vcs.oracles.store import disk_bytes, store_state
from oakbench.vcs.oracles.tree import Tree
from oakbench.vcs.race import Race
from oakbench.vcs.repeats import Rewinder, merged


class SkipRestOfTrial(Exception):
    """Skips the rest of the trial. Its message is the reason."""


@dataclass(frozen=True, slots=True)
class _Call:
    """A step that is ready to run."""

    step: OperationStep | ExecStep
    spec: CommandSpec
    checkout: Checkout
    """Where its commands run."""
    made: CheckoutOracle | None
    """The oracle of the checkout that it makes, if any."""
    values: dict[str, str]

    @property
    def expected_returncodes(self) -> tuple[int, ...]:
        return self.step.expected_returncodes or self.spec.expected_returncodes

    @property
    def operation(self) -> OperationStep | None:
        """The step, unless only the general oracles judge it."""
        return self.step if isinstance(self.step, OperationStep) and self.step.oracle not in GENERAL else None

    @property
    def message(self) -> str | None:
        """The snapshot's message, if the commands take one."""
        takes_one = any("message" in names_in(word) for command in self.spec.commands for word in command)
        return self.values["message"] if takes_one else None


class StepRunner:
    def __init__(self, trial: Trial, checkouts: TrialCheckouts) -> None:
        self._trial, self._checkouts = trial, checkouts
        self.outcomes: list[Outcome] = []
        self.serial = itertools.count(1)
        """Gives each edit and snapshot its number."""
        lazy = any(step.oracle == "lazy" for step in trial.scenario.operations)
        self._counts_bytes = lazy or "wire_bytes" in trial.metrics

    def _prepare(self, step: OperationStep | ExecStep, spec: CommandSpec) -> _Call:
        oracle = self._checkouts.checkout_oracles[step.checkout]
        if isinstance(step, ExecStep):
            return _Call(step, spec, oracle.checkout, None, {})
        values = step_values(step, snapshot_message(next(self.serial)))
        if self._checkouts.server:
            values["url"] = self._checkouts.server.url
        if step.snapshot in oracle.marks:
            mark = oracle.marks[step.snapshot]
            base = oracle.marks[step.base].id if step.base in oracle.marks else str(mark.before.head_id)
            values |= {"id": mark.id, "parent": str(mark.before.head_id), "base": base}
        elif self._trial.prepared:
            values = self._trial.prepared.values(step) | values
        checkout, made = self._checkouts.make(step, spec) if step.into else (oracle.checkout, None)
        return _Call(step, spec, checkout, made, values)

    def _prove(self, made: CheckoutOracle | None, output: StepOutput) -> OracleMetrics:
        oracle = self._checkouts.checkout_oracles[output.step.checkout]
        if output.step.oracle in REMOTE_ORACLES:
            proof = self._checkouts.remote_oracle.prove(oracle, made, output)
        else:
            if oracle.lazy and output.step.oracle != "grep":
                self._checkouts.remote_oracle.require_lazy(output)
            proof = oracle.prove(output)
        oracle.update_ignored()  # the operation may have checked out other rules
        return proof

    def set_up(self, step: OperationStep | ExecStep, spec: CommandSpec) -> None:
        """Run a step untimed, and follow what it did."""
        call, oracle = self._prepare(step, spec), self._checkouts.checkout_oracles[step.checkout]
        *leading, last = spec.commands
        meter, operation, state = Outcome(step.name), call.operation, _store_state(oracle, call)
        server = self._checkouts.server if operation and operation.oracle == "lazy" else None
        with charging_server(meter, server, call.checkout.background_wait_s):
            for command in leading:
                call.checkout.require(command, **call.values)
            call.checkout.require(last, call.expected_returncodes, **call.values)
        if operation is None:
            oracle.note_command()
            self._follow_command(oracle, True, state)
        elif 0 in (step.expected_returncodes or (0,)):
            output = StepOutput(operation, call.message, wire_bytes=meter.metrics.get("wire_bytes"))
            if operation.oracle in REMOTE_ORACLES:
                self._prove(call.made, output)
            else:
                oracle.note_setup(output)
        self._run_checks(step, call.made or oracle)

    def record(
        self, step: OperationStep | ExecStep, spec: CommandSpec, number: int
    ) -> Generator[Turn | None, None, Outcome]:
        """Time and prove a step, as often as the trial repeats it. `number` is its place among the steps."""
        call, repeats, calls = (
            self._prepare(step, spec),
            self._trial.repeats.get(step.name, 1),
            list[Outcome](),
        )
        rewinder = Rewinder(self._checkouts) if repeats > 1 or step.undo else None
        for repeat in range(repeats):
            outcome = Outcome(step.name, compatibility_note=self._compatibility_note(call))
            self.outcomes.append(outcome)
            keeps_result = repeat == repeats - 1 and not step.undo
            try:
                yield from self._call_once(call, outcome, Turn(number, repeat), rewinder, keeps_result)
            except SkipRestOfTrial:
                if not step.undo:
                    raise
            if outcome.status != "ok":
                if rewinder and step.undo:
                    rewinder.rewind()
                return outcome
            calls.append(self.outcomes.pop())
            if rewinder and not keeps_result:
                rewinder.rewind()
        self.outcomes.append(merged(calls) if repeats > 1 else calls[0])
        return self.outcomes[-1]

    def _call_once(
        self, call: _Call, outcome: Outcome, turn: Turn, rewinder: Rewinder | None, keeps_result: bool
    ) -> Generator[Turn | None, None, None]:
        oracle, server = self._checkouts.checkout_oracles[call.step.checkout], self._checkouts.server
        state, states_at_exit = _store_state(oracle, call), list[StateAtExit]()

        def at_exit(printed: int) -> None:
            assert call.operation is not None
            if call.operation.oracle in READS or not (rewinder and rewinder.work_is_done()):
                remote = self._checkouts.remote_oracle
                states_at_exit.append(StateAtExit.take(call.made or oracle, remote, call.operation, printed))

        flush_writes(call.checkout.work.parent)  # now, so that the calls of a pair lie closer together
        yield turn
        with charging_server(outcome, server, call.checkout.background_wait_s if self._counts_bytes else 0):
            results = time_calls(
                outcome,
                call.checkout,
                call.spec.commands,
                call.values,
                call.expected_returncodes,
                self._trial.counter,
                at_exit if call.operation else None,
            )
        yield None
        for command, result in zip(call.spec.commands, results, strict=False):
            charge_tokens(outcome, call.checkout, command, call.values, result)
        if rewinder:
            is_read = call.operation is not None and call.operation.oracle in READS | {"version"}
            rewinder.observe(
                results, may_look_later=is_read and turn.repeat < self._trial.repeats.get(outcome.name, 1) - 1
            )
        if outcome.status == "timeout" or (server and server.exit_description()):
            raise SkipRestOfTrial(f"prerequisite_failed:{outcome.name}")  # a killed command may leave a lock
        if (
            rewinder
            and not states_at_exit
            and outcome.status == "ok"
            and rewinder.adopt_proof(outcome, keeps_result)
        ):
            return
        try:
            if call.operation:
                self._judge_operation(call, call.operation, outcome, results, states_at_exit)
            else:
                self._judge_command(call, outcome, results, state)
            if outcome.status == "ok":
                self._check_output(call, outcome, results)
                self._conclude(call.step, call.made or oracle, outcome)
        except OracleFailure as failure:
            self._mark_invalid(outcome, failure)
        if outcome.status != "ok" and call.step.changes_tree:
            raise SkipRestOfTrial(f"prerequisite_failed:{outcome.name}")
        if rewinder and outcome.status == "ok" and not call.step.checks:  # a check may change the files
            rewinder.remember(outcome)

    def _judge_operation(
        self,
        call: _Call,
        step: OperationStep,
        outcome: Outcome,
        results: Sequence[TimedResult],
        states_at_exit: Sequence[StateAtExit],
    ) -> None:
        oracle, trial = self._checkouts.checkout_oracles[step.checkout], self._trial
        # A step that was expected to fail has done no work, so it only has to leave the files alone.
        if outcome.status != "ok" or outcome.process_returncode not in call.spec.expected_returncodes:
            outcome.oracle = "untouched" if outcome.status == "ok" else None
            oracle.require_untouched()
            return
        outcome.oracle = step.oracle
        stdout = b"".join(result.stdout for result in results)
        output = StepOutput(
            step=step,
            message=call.message,
            stdout=stdout,
            complete=len(stdout) == sum(result.stdout_bytes for result in results),
            wire_bytes=outcome.metrics.get("wire_bytes"),
            stderr=b"".join(result.stderr for result in results),
            commands=call.spec.commands,
            track=trial.track,
            version=trial.build.version,
        )
        proof = self._prove(call.made, output)
        outcome.metrics |= proof.metrics
        outcome.unmeasured |= proof.unmeasured
        for state_at_exit in states_at_exit:
            remote, printed = self._checkouts.remote_oracle, results[-1].stdout_bytes
            state_at_exit.require_same(StateAtExit.take(call.made or oracle, remote, step, printed))
        outcome.add_pipe_checks(pipes.checks(oracle, step, call.spec.commands[-1], call.values, results))

    def _judge_command(
        self, call: _Call, outcome: Outcome, results: Sequence[TimedResult], store_state: int | None
    ) -> None:
        """Judge an `exec`, or an operation with a general oracle."""
        step, oracle = call.step, self._checkouts.checkout_oracles[call.step.checkout]
        if outcome.status == "ok":
            outcome.oracle = next(iter(step.expect.oracles), "check" if step.changes_tree else "untouched")
        if step.changes_tree:
            expected = expectations.expected_tree(step.expect, self._files_of(step.expect.snapshot, oracle))
            oracle.note_command()
            if outcome.status == "ok" and "tree" in step.expect.oracles:
                oracle.require_files(expected, oracle.truth.files)
        else:
            oracle.require_untouched()
        size = self._follow_command(oracle, step.changes_tree, store_state)
        if outcome.status == "ok":
            if size is None:
                outcome.unmeasured[HISTORY_METRIC] = "there is no history, or the subject cannot list it"
            else:
                outcome.metrics[HISTORY_METRIC], outcome.sources[HISTORY_METRIC] = size, "oracle"
            if isinstance(step, ExecStep):
                outcome.metrics |= {name: _captured(name, p, results[0]) for name, p in step.capture.items()}

    def _files_of(self, mark: str | None, oracle: CheckoutOracle) -> Tree:
        """Return a marked snapshot's files, or without a mark, the working files."""
        if mark is None or mark in oracle.marks:
            return oracle.marks[mark].before.files if mark else oracle.truth.files
        assert self._trial.prepared is not None
        source = self._trial.prepared.repository.source
        return source.tree(source.choices.marks[mark])

    def _follow_command(
        self, oracle: CheckoutOracle, may_rewrite: bool, store_state: int | None
    ) -> int | None:
        size = follow_history(oracle, may_rewrite)
        if store_state != _store_state(oracle):
            self._follow_workspaces(oracle, may_rewrite)
        return size

    def _check_output(self, call: _Call, outcome: Outcome, results: Sequence[TimedResult]) -> None:
        """Check what the step's `expect` says of its output."""
        expect, oracle = call.step.expect, self._checkouts.checkout_oracles[call.step.checkout]
        if not (expect.prints or expect.never_prints or expect.same_output):
            return
        stdout, stderr = (
            call.checkout.portable(text_of(b"".join(getattr(result, stream) for result in results)))
            for stream in ("stdout", "stderr")
        )
        head, prepared = oracle.truth.head, self._trial.prepared
        is_as_imported = prepared and len(head.history) == 1
        commits = prepared.fixture.facts["commits"] if prepared and is_as_imported else len(head.history)
        known = {"commits": str(commits), "files": str(len(head.stored))}
        known |= {"id": head.id} if head.id else {}
        expectations.require_facts(expect, stdout, stderr, known | call.values)
        if expect.same_output:
            outcome.output_digests = frozenset([expectations.output_digest(stdout, oracle.kind.stand_ins)])

    def _compatibility_note(self, call: _Call) -> str | None:
        notes = [call.spec.compatibility_note]
        lacks_rules = self._trial.scenario.fixture.ignored and not self._trial.build.kind.ignore_rules
        if lacks_rules and call.operation and call.operation.oracle in ("snapshot", "status"):
            notes.append("Its kind declares no `ignore_rules`, so its fixture has no ignored files.")
        return " ".join(filter(None, notes)) or None

    def race(
        self,
        step: ParallelStep,
        command_specs: dict[str, CommandSpec],
        names: Sequence[str],
        note: str | None,
    ) -> None:
        """Run a parallel step. `names` has the name of each worker's checkout."""
        race = Race(
            self._trial,
            self._checkouts,
            step,
            command_specs,
            [self._checkouts.checkout_oracles[name] for name in names],
        )
        outcome = Outcome(step.name, compatibility_note=note)
        self.outcomes.append(outcome)
        race.run(outcome)
        try:
            if outcome.status == "ok":
                race.settle(outcome)
            self._conclude(step, self._checkouts.checkout_oracles[step.checkout], outcome)
        except OracleFailure as failure:
            self._mark_invalid(outcome, failure)

    def _conclude(self, step: RecordedStep, oracle: CheckoutOracle, outcome: Outcome) -> None:
        """Measure the sizes after a step that is ok, and run its checks."""
        if outcome.status != "ok":
            return
        if "disk_bytes" in self._trial.metrics:
            outcome.metrics["disk_bytes"] = disk_bytes(oracle.checkout)
        is_own = isinstance(step, ExecStep) or (isinstance(step, OperationStep) and step.oracle in GENERAL)
        if (is_own or step.name == self._trial.scenario.last_step) and oracle.truth.head.history:
            sizes = oracle.sizes()
            outcome.metrics |= sizes.metrics
            outcome.unmeasured |= sizes.unmeasured
        self._run_checks(step, oracle)

    def _run_checks(self, step: RecordedStep, oracle: CheckoutOracle) -> None:
        for check in step.checks:
            state, command = _store_state(oracle), command_for(check.commands, oracle.kind.name)
            assert command is not None  # or the step would have been skipped
            try:
                oracle.checkout.require(command, check.expected_returncodes)
            except CommandError as error:
                raise OracleFailure(f"the check {error}") from error
            finally:
                oracle.note_command()
            # Most checks leave the store alone, and no step comes after a race.
            if not isinstance(step, ParallelStep) and state != _store_state(oracle):
                may_rewrite = isinstance(step, ExecStep | OperationStep) and step.changes_tree
                follow_history(oracle, may_rewrite)
                self._follow_workspaces(oracle, may_rewrite)

    def _follow_workspaces(self, oracle: CheckoutOracle, may_rewrite: bool) -> None:
        """Follow the history in the other checkouts that share this one's store."""
        for other in self._checkouts.checkout_oracles.values():
            if other is not oracle and other.store_owner is oracle.store_owner:
                follow_history(other, may_rewrite)

    @staticmethod
    def _mark_invalid(outcome: Outcome, failure: OracleFailure) -> None:
        if outcome.status == "ok":
            outcome.end("invalid", str(failure))
        if isinstance(failure, WorkingTreeFailure):
            raise SkipRestOfTrial(f"prerequisite_failed:{outcome.name}") from failure


def _store_state(oracle: CheckoutOracle, call: _Call | None = None) -> int | None:
    """Return a number that changes with the store. A call with an oracle of its own needs none."""
    if not oracle.store_owner.store or (call and call.operation):
        return None
    return store_state(oracle.store_owner.checkout)


def _captured(metric: str, pattern: re.Pattern[str], result: TimedResult) -> float:
    found = pattern.search(result.stdout.decode(errors="replace"))
    if not found or not re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", found[1] or ""):
        raise OracleFailure(f"its output holds no number for {metric}")
    return float(found[1]) if "." in found[1] else int(found[1])
