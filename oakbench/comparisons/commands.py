"""Times a user's commands in turn, until it is known how each compares with the first."""

import contextlib
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oakbench.command_trials import OPERATION, TRACK, CommandTrials
from oakbench.errors import InputError
from oakbench.reporting.comparison import Conclusion, Measure, compare_so_far
from oakbench.results import reader
from oakbench.rows.metrics import TIME
from oakbench.runner.plan import MAX_ROUNDS, WARMUP_ROUND
from oakbench.runner.run import Run
from oakbench.runner.setup import Setup

MIN_RUNS = 10
_SECONDS_FOR_EACH = 5
_PATIENT_ROUNDS, _PATIENT_S = 30, 120
"""Slow commands get this many rounds past the default budget, within this time."""
_NARROW = math.log(1.1)
_NARROWING_S = 1
"""An answer whose interval spans more than `_NARROW` is sampled for at least this long."""
_ROUNDS_BETWEEN_LOOKS = 0.1  # as a share of the rounds so far


@dataclass(frozen=True, slots=True)
class SamplingLimits:
    warmup: int = 0
    min_runs: int = MIN_RUNS
    max_runs: int = MAX_ROUNDS
    budget_s: float | None = None

    def is_spent(self, commands: int, rounds: int, seconds: float) -> bool:
        if self.budget_s is not None:
            return seconds >= self.budget_s
        is_patient = rounds < _PATIENT_ROUNDS and seconds < _PATIENT_S
        return seconds >= _SECONDS_FOR_EACH * commands and not is_patient


def sample_commands(
    run: Run[CommandTrials],
    scenario: str,
    names: Sequence[str],
    limits: SamplingLimits,
    comparisons: int,
    on_round: Callable[[], object],
) -> None:
    """Run rounds of these commands. One that fails takes no further part.

    `comparisons` is their number in the whole run, for which the error rate is corrected.
    """
    times: dict[str, dict[int, float]] = {name: {} for name in names}
    metric, started, next_look = run.setup.contract.metrics[TIME], time.monotonic(), limits.min_runs
    for number in range(WARMUP_ROUND if limits.warmup else 1, limits.max_runs + 1):
        round_ = replace(run.setup.plan, subjects=tuple(times)).round(scenario, TRACK, number)
        for row in run.run_round(replace(round_, calls={OPERATION: limits.warmup})):
            if row["status"] != "ok":
                del times[row["subject"]]
            elif not row["warmup"]:
                times[row["subject"]][number] = row[TIME]
        on_round()
        if round_.warmup:
            started = time.monotonic()
        seconds = time.monotonic() - started
        if not times or (number >= limits.min_runs and limits.is_spent(len(names), number, seconds)):
            return
        if number >= next_look:
            next_look = number + max(int(number * _ROUNDS_BETWEEN_LOOKS), 1)
            first, *others = times.values()
            measures = (compare_so_far(first, other, metric, comparisons) for other in others)
            is_long_enough = len(names) > 1 or seconds >= _NARROWING_S
            if is_long_enough and all(_is_known(each, seconds) for each in measures):
                return


def _is_known(measure: Measure, seconds: float) -> bool:
    if measure.conclusion in (Conclusion.NOT_SHOWN, Conclusion.TOO_FEW):
        return False
    assert measure.ratio and measure.ratio.low and measure.ratio.high
    return seconds >= _NARROWING_S or math.log(measure.ratio.high / measure.ratio.low) <= _NARROW


@contextlib.contextmanager
def command_run(setup: Setup[CommandTrials], results: Path, latest: bool) -> Iterator[Run[CommandTrials]]:
    """Open a run whose rows end up in `results`, also if it is interrupted.

    If that lies in a folder where the commands run, they could read or delete the growing rows. The run is
    then kept elsewhere until it ends.
    """
    folders = {Path(command.cwd).resolve() for command in setup.trials.commands.values()}
    is_in_the_way = any(map(results.resolve().is_relative_to, folders))
    reader.require_usable(results)
    if not is_in_the_way:
        _make_ignored_folder(results)
    meanwhile = Path(tempfile.mkdtemp(prefix="oakbench-")) if is_in_the_way else results
    run = Run.start(setup, meanwhile, latest and not is_in_the_way)
    try:
        with run, contextlib.closing(setup.trials):
            yield run
            run.finish()
    finally:
        if is_in_the_way:
            _move_run(run.store.run_dir, results, latest)


def _make_ignored_folder(results: Path) -> None:
    with contextlib.suppress(FileExistsError):
        results.mkdir(parents=True)
        (results / ".gitignore").write_text("*\n", encoding="utf-8")


def _move_run(run_dir: Path, results: Path, latest: bool) -> None:
    try:
        _make_ignored_folder(results)
        shutil.move(run_dir, results)
        if latest:
            reader.point_latest(results / run_dir.name)
    except OSError as error:
        raise InputError(f"{results}: {error.strerror or error}; the rows are kept in {run_dir}") from error
    run_dir.parent.rmdir()
