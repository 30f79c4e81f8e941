"""Measures `oakbench compare` beside hyperfine: false alarms, and the time to settle a real difference."""

import json
import math
import random
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from oakbench.calibration.context import CalibrationContext, Figure, format_rate, own_environment
from oakbench.documents.units import duration
from oakbench.reporting import statistics
from oakbench.rows.metrics import TIME

_IDENTICAL_TRIES, _DIFFERENT_TRIES = 60, 30
_HYPERFINE_RUNS = 30
_FALSE_ALARMS, _SETTLE_MS, _SETTLED = 0.05, 3000, 0.95
_COMMAND_MS, _SLOWDOWN = 10, 1.2
_PROBE_BYTES = 4_000_000


def compare(context: CalibrationContext) -> Iterator[Figure]:
    """The two tools take turns, so that both meet the same noise."""
    status = f"{shlex.quote(str(context.subject().program))} status"
    folder = context.repository("compare", context.fixture()).work
    tries, own, theirs = context.scaled(_IDENTICAL_TRIES), 0, 0
    for number in range(tries):
        answer, _, _ = _compare(context, [status, status], folder, number)
        own += answer in ("better", "worse")
        theirs += _hyperfine_p_value(context, [status, status], folder) < _FALSE_ALARMS
    is_met = own <= _FALSE_ALARMS * tries if context.effort >= 1 else None
    yield Figure("identical commands called different", format_rate(own, tries), "at most 1 in 20", is_met)
    yield Figure("the same, by a rank test on hyperfine's times", format_rate(theirs, tries))

    commands, tries, found = _hashing_commands(context), context.scaled(_DIFFERENT_TRIES), []
    for number in range(tries):
        found.append(_compare(context, commands, context.scratch, number))
    answers, ratios, times = zip(*found, strict=True)
    settled = sum(answer == "worse" and ms <= _SETTLE_MS for answer, ms in zip(answers, times, strict=True))
    yield Figure(f"the slower of two commands of about {_COMMAND_MS} ms", f"{median(ratios):.2f}x")
    is_met = settled >= _SETTLED * tries if context.effort >= 1 else None
    yield Figure("named within 3 s, start-up included", format_rate(settled, tries), "19 in 20", is_met)
    yield Figure("the median time, and the longest", f"{duration(median(times))}, {duration(max(times))}")
    default = context.run([context.tool("hyperfine"), "-N", *commands], context.scratch, own_environment())
    yield Figure("hyperfine's time for them, with its default number of runs", duration(default.wall_ms))


def _compare(
    context: CalibrationContext, commands: Sequence[str], folder: Path, number: int
) -> tuple[str, float, float]:
    """Return the answer about time, its ratio, and the milliseconds that the whole command took."""
    flags = ["--cwd", str(folder), "--format=json", f"--seed={context.seed + number}"]
    result = context.python("-m", "oakbench", "compare", *commands, *flags)
    (found,) = (c for c in json.loads(result.stdout)["comparisons"] if c["metric"] == TIME and c["answer"])
    return found["answer"], found["ratio"], result.wall_ms


def _hyperfine_p_value(context: CalibrationContext, commands: Sequence[str], folder: Path) -> float:
    times = context.hyperfine(commands, _HYPERFINE_RUNS, folder, own_environment())
    return statistics.unpaired_shift(*([math.log(ms) for ms in each] for each in times)).p_value


def _hashing_commands(context: CalibrationContext) -> list[str]:
    """Return two commands that use the processor, sized to take the usual time and the slower one."""

    def command(size: int) -> str:
        (path := context.scratch / f"{size}.bin").write_bytes(random.Random(size).randbytes(size))
        return shlex.join([context.tool("md5sum"), str(path)])

    probes = [command(0), command(_PROBE_BYTES)]
    empty, full = map(median, context.hyperfine(probes, 100, context.scratch, own_environment()))
    targets = _COMMAND_MS, _COMMAND_MS * _SLOWDOWN
    return [command(round(_PROBE_BYTES * (ms - empty) / (full - empty))) for ms in targets]
