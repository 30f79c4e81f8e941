"""Runs the trials of a round, and turns their outcomes into rows."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from oakbench.documents.files import safe_file_name
from oakbench.errors import RunStoppedError
from oakbench.execution import machine
from oakbench.execution.timed import taking_turns
from oakbench.rows import Row
from oakbench.rows.contracts import ROW_VERSION, Contract
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round
from oakbench.runner.setup import NewFolders, RunContext, Setup, Steps, TrialKind, Turn, run_to_end
from oakbench.runner.workdir import RunFolder

_ROUNDS_AHEAD = 4
"""Rounds to queue for each job: enough that a slow trial delays no other, but few enough to bound memory."""

RoundOutcomes = Mapping[str, Sequence[Outcome]]
"""The outcomes of a round's trials, by subject."""


def make_row(
    run_id: str,
    contract: Contract,
    profile: str,
    round_: Round,
    subject: str,
    fields: Row,
    outcome: Outcome,
    metrics: Iterable[str],
) -> Row:
    """Assemble a row. `fields` and `metrics` are those that its kind of trial adds."""
    return {
        "schema_version": ROW_VERSION,
        "run_id": run_id,
        "machine_id": machine.describe()["id"],
        "lane": contract.lane,
        "profile": profile,
        "scenario": round_.scenario,
        "operation": outcome.name,
        "subject": subject,
        "track": round_.track,
        "round": round_.number,
        "position": round_.order.index(subject),
        "warmup": round_.warmup,
        **fields,
        **outcome.fields(contract.metrics_of(metrics)),
    }


class RoundRunner:
    """Runs rounds on this machine. A machine failure raises RunStoppedError instead of failing a subject."""

    def __init__(
        self, setup: Setup[TrialKind], run_dir: Path, folder: RunFolder, contended: bool = False
    ) -> None:
        self._setup, self._folder = setup, folder
        self.context = RunContext(run_dir, folder.path, contended or setup.jobs > 1)
        setup.trials.start(self.context)

    def run(self, round_: Round) -> RoundOutcomes:
        if self._setup.lockstep:
            return self._run_in_lockstep(round_)
        return {subject: self.run_trial(round_, subject) for subject in round_.order}

    def rows(self, round_: Round, outcomes: RoundOutcomes) -> list[Row]:
        setup, scenario = self._setup, round_.scenario
        setup.trials.compare(round_, outcomes)
        run = self.context.run_dir.name, setup.contract, str(setup.settings.profile)
        metrics = list(setup.trials.metrics(scenario))
        return [
            make_row(
                *run, round_, subject, setup.trials.row_fields(scenario, subject, each.name), each, metrics
            )
            for subject in round_.order
            for each in outcomes[subject]
        ]

    def run_trial(self, round_: Round, subject: str, slot: int = 0) -> list[Outcome]:
        """Run one whole trial. Trials that run at once must have different slots."""
        steps = self._setup.trials.run_trial(round_, subject, self._new_folders(round_, subject, slot))
        with self._stopping_on_os_errors(), contextlib.closing(steps):
            return run_to_end(steps)

    def _run_in_lockstep(self, round_: Round) -> RoundOutcomes:
        """Let each trial make a timed call before any makes its next. Their untimed work overlaps."""
        running: dict[str, Steps] = {}
        turns: dict[str, Turn | None] = dict.fromkeys(round_.order)
        outcomes, lock = {}, threading.Lock()

        def advance(subject: str) -> None:
            try:
                turns[subject] = next(running[subject])
            except StopIteration as end:
                outcomes[subject] = end.value
                del turns[subject]

        def reach_turn(subject: str) -> None:
            with taking_turns(lock):
                while subject in turns and turns[subject] is None:
                    advance(subject)

        with (
            self._stopping_on_os_errors(),
            contextlib.ExitStack() as folders,
            contextlib.ExitStack() as stack,
            ThreadPoolExecutor(len(round_.order)) as pool,
        ):

            def kept_open(new_folders: NewFolders) -> NewFolders:
                """Keep the folders until the round ends, since deleting them would disturb other trials."""
                return lambda size: contextlib.nullcontext(folders.enter_context(new_folders(size)))

            for slot, subject in enumerate(round_.order):
                new_folders = kept_open(self._new_folders(round_, subject, slot))
                steps = self._setup.trials.run_trial(round_, subject, new_folders)
                running[subject] = stack.enter_context(contextlib.closing(steps))
            while True:
                list(pool.map(reach_turn, round_.order))
                if (turn := min(filter(None, turns.values()), default=None)) is None:
                    break
                # The second call of a pair finds warmer caches, so repeats alternate their order.
                for subject in round_.order[:: -1 if turn.repeat % 2 else 1]:
                    if turns.get(subject) == turn:
                        advance(subject)
        return outcomes

    def _new_folders(self, round_: Round, subject: str, slot: int) -> NewFolders:
        label = safe_file_name(f"{round_.scenario}.{round_.track}.{round_.number}.{subject}")
        return partial(self._folder.trial, label, slot=slot)

    @contextlib.contextmanager
    def _stopping_on_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunStoppedError(f"in the work directory {self._folder.path}: {error}") from error


def run_in_threads(
    runner: RoundRunner, rounds: Iterable[Round], jobs: int
) -> Generator[tuple[Round, list[Row]], None, None]:
    """Run the trials in `jobs` threads, and yield each round with its rows, in order.

    If the generator is closed or a trial raises, it stops the other trials and waits for them to clean up.
    """
    stopping = runner.context.stopping
    slots: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in range(jobs):
        slots.put(number)
    errors: list[Exception] = []

    def run(round_: Round, subject: str) -> list[Outcome]:
        slot = slots.get()
        try:
            return runner.run_trial(round_, subject, slot)
        except Exception as error:
            errors.append(error)
            stopping.set()
            raise errors[0] from None  # the first error is the cause, and later ones result from the stop
        finally:
            slots.put(slot)

    def wait_for_oldest() -> tuple[Round, list[Row]]:
        round_, trials = pending.popleft()
        return round_, runner.rows(round_, {name: trial.result() for name, trial in trials.items()})

    pending: deque[tuple[Round, dict[str, Future[list[Outcome]]]]] = deque()
    pool = ThreadPoolExecutor(jobs)
    try:
        for round_ in rounds:
            pending.append((round_, {name: pool.submit(run, round_, name) for name in round_.order}))
            if len(pending) > _ROUNDS_AHEAD * jobs:
                yield wait_for_oldest()
        while pending:
            yield wait_for_oldest()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
