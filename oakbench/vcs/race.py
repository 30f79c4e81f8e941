"""Runs a parallel step, and then checks the repository to find out what each attempt really stored.

`Race` runs the workers at the same time. Each `RaceWorker` makes its attempts, and retries failed commands as
the step's retry policy declares.
"""

import contextlib
import math
import os
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from oakbench.documents import placeholders
from oakbench.documents.placeholders import Command
from oakbench.documents.units import plural
from oakbench.execution import Daemons, TimedResult
from oakbench.execution.parallel import SharedClock, await_background, run_in_parallel
from oakbench.execution.untimed import flush_writes
from oakbench.fixtures.edits import Edit
from oakbench.fixtures.recipe import Fixture
from oakbench.runner.outcome import Outcome
from oakbench.scenarios.steps import ANY_KIND, READS, EditStep, ExecStep, OperationStep, ParallelStep
from oakbench.subject_kinds import CommandSpec
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.vcs.calls import charge_tokens, charging_server, step_values
from oakbench.vcs.checkouts import Trial, TrialCheckouts
from oakbench.vcs.oracles import ledger
from oakbench.vcs.oracles.checkout_oracle import CheckoutOracle, StepOutput
from oakbench.vcs.oracles.ledger import AttemptResult, RaceAttempt
from oakbench.vcs.oracles.reads import OracleFailure
from oakbench.vcs.oracles.scanner import working_files
from oakbench.vcs.oracles.tree import Tree, difference, list_some

_LATENCY_QUANTILES = {"latency_p50_ms": 0.5, "latency_p95_ms": 0.95}
RACE_METRICS = (
    *(f"attempts_{fate}" for fate in AttemptResult),
    "attempts_given_up",
    "retries",
    "verified_commits_per_s",
    *_LATENCY_QUANTILES,
    "repository_sound",
)


class WorkerCall(NamedTuple):
    command: Command
    values: Mapping[str, str]
    result: TimedResult


@dataclass(slots=True)
class RaceWorker:
    number: int
    step: ParallelStep
    command_specs: Mapping[str, CommandSpec]
    """The commands to run, by operation."""
    checkout: Checkout
    fixture: Fixture
    values: Mapping[str, str]
    calls: list[WorkerCall] = field(default_factory=list)
    outputs: list[tuple[OperationStep, TimedResult]] = field(default_factory=list)
    """The last call of each operation that succeeded."""

    def __call__(self, clock: SharedClock) -> list[RaceAttempt]:
        """Make the attempts. Stop after a timeout, because the killed command may have left a lock behind."""
        attempts = []
        for number in range(1, self.step.attempts + 1):
            attempt = RaceAttempt(
                self.number, number, f"Attempt {number} of worker {self.number}", clock.now_ms()
            )
            attempts.append(attempt)
            for step in self.step.steps:
                if attempt.fate is AttemptResult.EXACT:
                    self._run_step(step, attempt, clock)
            attempt.ms = clock.now_ms() - attempt.started_ms
            if self.calls and self.calls[-1].result.timed_out:
                break
        return attempts

    def _run_step(
        self, step: OperationStep | ExecStep | EditStep, attempt: RaceAttempt, clock: SharedClock
    ) -> None:
        numbers = {"worker": str(attempt.worker), "attempt": str(attempt.number)}
        if isinstance(step, EditStep):
            texts = {
                placeholders.fill(path, numbers): placeholders.fill(text, numbers)
                for path, text in step.edit.write.items()
            }
            list(Edit(write=texts).apply(self.fixture, self.checkout.work, 0))
            attempt.files |= {path: text.encode() for path, text in texts.items()}
        elif isinstance(step, ExecStep):
            self._run_with_retries(
                [step.commands[ANY_KIND]], numbers, step.expected_returncodes, attempt, clock
            )
        else:
            spec = self.command_specs[step.operation]
            step = replace(step, path=step.path and placeholders.fill(step.path, numbers))
            values = {**self.values, **step_values(step, attempt.message)}
            expected = step.expected_returncodes or spec.expected_returncodes
            self._run_with_retries(spec.commands, values, expected, attempt, clock)
            if attempt.fate is AttemptResult.EXACT:
                self.outputs.append((step, self.calls[-1].result))

    def _run_with_retries(
        self,
        commands: Sequence[Command],
        values: Mapping[str, str],
        expected: tuple[int, ...],
        attempt: RaceAttempt,
        clock: SharedClock,
    ) -> None:
        policy = self.step.retry
        jitter = random.Random(attempt.message)
        for tries in range(1, policy.tries + 1):
            last = self._run(commands, values)
            if not last.timed_out and last.returncode in expected:
                return
            output = (last.stdout + last.stderr).decode(errors="replace")
            recovery = next((r for r in self.checkout.kind.recoveries if r.when.search(output)), None)
            if recovery is None or last.timed_out or tries == policy.tries:
                attempt.fate = (
                    AttemptResult.LOCKED if recovery and not last.timed_out else AttemptResult.FAILED
                )
                attempt.said = self.checkout.explain(last)
                return
            attempt.retries += 1
            clock.stopped.wait(tries * policy.backoff_ms * jitter.uniform(0.5, 1.5) / 1000)
            if recovery.commands and (found := recovery.when.search(output)):
                self._run(recovery.commands, found.groupdict(""))  # if it fails, so does the next try

    def _run(self, commands: Sequence[Command], values: Mapping[str, str]) -> TimedResult:
        for command in commands:
            self.calls.append(WorkerCall(command, values, result := self.checkout.run(command, **values)))
            if result.returncode != 0:
                break
        return result


class Race:
    """One parallel step. It takes an oracle for each worker; workers in one checkout share theirs."""

    def __init__(
        self,
        trial: Trial,
        checkouts: TrialCheckouts,
        step: ParallelStep,
        command_specs: Mapping[str, CommandSpec],
        checkout_oracles: Sequence[CheckoutOracle],
    ) -> None:
        self._trial, self._checkouts, self._step = trial, checkouts, step
        self._command_specs, self._oracles = command_specs, checkout_oracles
        self._oracle_names = {inner.oracle for inner in step.operations}
        self._workers: list[RaceWorker] = []
        self._attempts: list[RaceAttempt] = []
        self._ids_before: set[str] = set()

    def run(self, outcome: Outcome) -> None:
        server, first = self._checkouts.server, self._oracles[0].checkout
        values = {"url": server.url} if server else {}
        with contextlib.ExitStack() as stack:
            worker_daemons = [stack.enter_context(Daemons(*first.kind.daemons)) for _ in self._oracles]
            fixture = self._trial.scenario.fixture
            for number, (oracle, daemons) in enumerate(zip(self._oracles, worker_daemons, strict=True), 1):
                checkout = replace(oracle.checkout, daemons=daemons)
                worker = RaceWorker(number, self._step, self._command_specs, checkout, fixture, values)
                self._workers.append(worker)
            if "snapshot" in self._oracle_names and (start := self._oracles[0].truth.head_id):
                self._ids_before = {
                    snapshot.id for snapshot in ledger.list_snapshots(first, "changes", start)
                }
            flush_writes(first.work.parent)
            with charging_server(outcome, server):
                by_worker = run_in_parallel(list(zip(worker_daemons, self._workers, strict=True)))
                self._attempts = [attempt for attempts in by_worker for attempt in attempts]
                self._charge(outcome)
            left_running = any(worker.calls[-1].result.background_killed for worker in self._workers)
            heads_at_exit = self._heads() if left_running else None
            background = [await_background(daemons, first.background_wait_s) for daemons in worker_daemons]
        outcome.background_killed = any(result.background_killed for result in background)
        for result in background:
            if result.background_cpu_ms is not None:
                outcome.metrics["background_cpu_ms"] += result.background_cpu_ms
        if outcome.status == "ok" and heads_at_exit and heads_at_exit != self._heads():
            outcome.end(
                "invalid", "it exited before its work was done, and updated the store in the background"
            )

    def _heads(self) -> list[str]:
        """Return the head snapshots that should contain the attempts, or nothing if they cannot be read."""
        with contextlib.suppress(CommandError):
            if "push" in self._oracle_names:
                with self._checkouts.remote_oracle.fresh_clone() as clone:
                    return [clone.query("head")]
            if "snapshot" in self._oracle_names:
                return [oracle.checkout.query("head") for oracle in dict.fromkeys(self._oracles)]
        return []

    def _charge(self, outcome: Outcome) -> None:
        first, attempts = self._workers[0].checkout, self._attempts
        results = [call.result for worker in self._workers for call in worker.calls]
        outcome.add_costs(results, os.fsencode(first.work.parent))
        outcome.process_returncode = None
        outcome.commands = [placeholders.expand(command, {}) for command in self._commands()]
        for worker in self._workers:
            for call in worker.calls:
                charge_tokens(outcome, worker.checkout, *call)
        span = max(a.started_ms + a.ms for a in attempts) - min(a.started_ms for a in attempts)
        latencies = sorted(attempt.ms for attempt in attempts)
        outcome.metrics |= {
            "wall_ms": round(span, 4),
            "retries": sum(attempt.retries for attempt in attempts),
            **{
                name: round(latencies[math.ceil(q * len(latencies)) - 1], 4)
                for name, q in _LATENCY_QUANTILES.items()
            },
        }
        outcome.sources |= dict.fromkeys(_LATENCY_QUANTILES, "monotonic clock") | {"retries": "counted"}
        if timeouts := sum(result.timed_out for result in results):
            outcome.end(
                "timeout", f"{plural(timeouts, 'command')} had to be killed after {first.timeout_s:g} s"
            )

    def _commands(self) -> Iterator[Sequence[str]]:
        for inner in self._step.steps:
            if isinstance(inner, OperationStep):
                yield from self._command_specs[inner.operation].commands
            elif isinstance(inner, ExecStep):
                yield inner.commands[ANY_KIND]

    def settle(self, outcome: Outcome) -> None:
        """Classify every attempt, and add the counts to the outcome.

        Raise OracleFailure for a lost update or a damaged repository, but not for a command that reported
        failure.
        """
        outcome.oracle = "ledger"
        attempts, makes_snapshots = self._attempts, "snapshot" in self._oracle_names
        outcome.sources |= dict.fromkeys(RACE_METRICS, "ledger") | outcome.sources
        try:
            if makes_snapshots:
                self._check_stores()
            else:
                self._prove_reads()
        except CommandError as error:
            outcome.metrics["repository_sound"] = 0
            raise OracleFailure(f"the repository is not sound: {error}") from error
        fates = Counter(attempt.fate for attempt in attempts)
        outcome.metrics |= {f"attempts_{fate}": fates[fate] for fate in AttemptResult}
        outcome.metrics["attempts_given_up"] = sum(attempt.said is not None for attempt in attempts)
        if makes_snapshots:
            # Whose commit took a file is chance, and a system with no messages could not even be asked.
            committed = fates[AttemptResult.EXACT] + fates[AttemptResult.ABSORBED]
            rate = 1000 * committed / outcome.metrics["wall_ms"]
            outcome.metrics |= {"verified_commits_per_s": round(rate, 4), "repository_sound": 1}
        outcome.extra["attempts"] = [attempt.entry() for attempt in attempts]
        if lost := [attempt.message.lower() for attempt in attempts if attempt.fate is AttemptResult.LOST]:
            raise OracleFailure(
                f"lost update: every command succeeded, and the store lacks {list_some(lost)}"
            )
        if fates[AttemptResult.FAILED] == len(attempts):
            outcome.end("failed", f"every attempt failed; the first {attempts[0].said}")

    def _prove_reads(self) -> None:
        """Verify each read's output. Nothing was edited, so each can be checked as if it had run alone."""
        for oracle, worker in zip(self._oracles, self._workers, strict=True):
            oracle.require_untouched()
            for step, result in worker.outputs:
                if step.oracle in READS | {"version"}:
                    complete = len(result.stdout) == result.stdout_bytes
                    oracle.prove(StepOutput(step, None, result.stdout, complete, stderr=result.stderr))

    def _check_stores(self) -> None:
        """Classify each attempt by what was stored. Raise CommandError if the repository is damaged."""
        if "push" in self._oracle_names:
            with self._checkouts.remote_oracle.fresh_clone() as clone:
                self._classify_attempts(self._attempts, clone, lambda _: working_files(clone))
                clone.query("verify")
            return
        oracles = list(dict.fromkeys(self._oracles))
        for oracle in oracles:
            own = [a for a in self._attempts if self._oracles[a.worker - 1] is oracle]
            self._classify_attempts(own, oracle.checkout, oracle.files_of)
        with_store = [oracle for oracle in oracles if oracle.store]
        for oracle in with_store or [self._checkouts.checkout_oracles[self._step.checkout]]:
            oracle.checkout.query("verify")

    def _classify_attempts(
        self, attempts: Sequence[RaceAttempt], checkout: Checkout, restore: Callable[[str], Tree]
    ) -> None:
        head = checkout.query("head")
        files, history = restore(head), ledger.list_snapshots(checkout, "changes", head)
        strays = ledger.list_snapshots(checkout, "strays", head) if "strays" in checkout.kind.queries else []
        written = {path for attempt in self._attempts for path in attempt.files}
        working = {path for path in written if os.path.lexists(checkout.work / path)}
        recent = [each for each in history if each.id not in self._ids_before]
        ledger.classify_attempts(attempts, files, recent, strays, working)
        if self._ids_before - {snapshot.id for snapshot in history}:
            raise CommandError("a snapshot from before the race is no longer in its history")
        before = {
            path: entry for path, entry in self._oracles[0].truth.head.stored.items() if path not in written
        }
        if wrong := difference(before, {path: files[path] for path in files.keys() - written}):
            raise CommandError(f"its current snapshot {wrong}")
