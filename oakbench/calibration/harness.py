"""Checks the harness's clock against hyperfine and its peak memory readings against GNU time.

It also measures the time and memory that the harness itself takes.
"""

import json
import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from oakbench.calibration.context import LANE, SOURCE_TREE, SUBJECT, WARMUPS, CalibrationContext, Figure
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.documents.units import duration, size
from oakbench.reporting import statistics
from oakbench.reporting.statistics import Ratio
from oakbench.results.reader import RowsFile
from oakbench.rows import Row
from oakbench.rows.metrics import TIME
from oakbench.subjects.checkout import Checkout

_BLOCKS, _RUNS = 60, 20
_CLOCK_TOLERANCE = 0.05
_MEMORY_RUNS = 15
_MEMORY_TOLERANCE, _MEMORY_SLACK = 0.1, 500_000
_BALLAST_BYTES = 500_000_000
_HELP_RUNS, _HELP_MS = 20, 150
_MICRO_MS = 20_000
_LARGE_BYTES = 200_000_000
_MILLION, _SCALE_MS, _SCALE_BYTES = 1_000_000, 15_000, 1_000_000_000
_MICRO_SUBJECTS = ("git", "oak_installed", "jj")
_OVERHEAD_SUBJECTS = ("git_current", "git_tuned", "oak_installed", "jj", "hg")
_MAX_OVERHEAD = 0.1
_FEW_FILES, _MANY_FILES, _MAX_GROWTH = 5_000, 50_000, 1.1
_ONE_ROUND = ("--runs", "1", "--track", DEFAULT_TRACK)
# Runs oakbench, and prints the peak memory of the harness, that plus the peaks of its idle supervisors, and
# the time spent in commands. The peaks come from /proc, since wait4 would mix in those of the subjects.
_SELF_REPORT = """
import re, sys, pathlib, psutil
from oakbench.cli import main
from oakbench.execution.timed import Supervisor
code = main(sys.argv[1:])
processes = psutil.Process(), *psutil.Process().children()
statuses = [pathlib.Path(f"/proc/{process.pid}/status").read_text() for process in processes]
own, *others = (int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]) * 1024 for status in statuses)
print(own, own + sum(others), Supervisor.commands_ms, file=sys.stderr)
sys.exit(code)
"""


def _commands(context: CalibrationContext, checkout: Checkout) -> dict[str, list[str]]:
    return {"true": [context.tool("true")], "git status": [str(checkout.program), "status"]}


def clock(context: CalibrationContext) -> Iterator[Figure]:
    """Compare the two clocks in short alternating blocks, so that the machine's drift affects both alike."""
    context.tool("hyperfine")
    checkout = context.repository("clock", context.fixture())
    for name, argv in _commands(context, checkout).items():
        blocks: dict[bool, list[float]] = {True: [], False: []}
        for block in range(context.scaled(_BLOCKS, 6)):
            for own in (True, False) if block % 2 else (False, True):
                if own:
                    runs = [context.run(argv, checkout.work, checkout.env) for _ in range(WARMUPS + _RUNS)]
                    times = [run.wall_ms for run in runs[WARMUPS:]]
                else:
                    (times,) = context.hyperfine([shlex.join(argv)], _RUNS, checkout.work, checkout.env)
                blocks[own].append(median(times))
        shift = statistics.paired_shift(
            [math.log(a / b) for a, b in zip(blocks[True], blocks[False], strict=True)]
        )
        ratio = Ratio.from_logs(shift.estimate, *shift.interval(0.05) or ())
        yield Figure(
            f"time of `{name}` over hyperfine's",
            f"{ratio} of {duration(median(blocks[False]))}",
            "within 5%",
            abs(ratio.estimate - 1) <= _CLOCK_TOLERANCE,
        )


def memory(context: CalibrationContext) -> Iterator[Figure]:
    """Compare peak memory with GNU time's while the harness is large, which must not inflate the reading."""
    gnu_time = context.tool("time")
    checkout = context.repository("memory", context.fixture())
    ballast = b"\1" * context.scaled(_BALLAST_BYTES)
    commands = _commands(context, checkout)
    commands["dd bs=100M"] = [context.tool("dd"), "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1"]
    for name, argv in commands.items():
        ours, theirs = [], []
        for _ in range(context.scaled(_MEMORY_RUNS, 3)):
            ours.append(context.run(argv, checkout.work, checkout.env).peak_rss_bytes)
            report = context.run([gnu_time, "-f", "%M", *argv], checkout.work, checkout.env).stderr
            theirs.append(1024 * int(report.split()[-1]))
        what = f"peak memory of `{name}` under a {size(len(ballast))} harness"
        if not (measured := [peak for peak in ours if peak is not None]):
            yield Figure(what, None, why_not="this system cannot observe it")
            continue
        own, reference = median(measured), median(theirs)
        yield Figure(
            what,
            f"{size(own)}; GNU time {size(reference)}",
            "within 10% or 0.5 MB",
            abs(own - reference) <= max(_MEMORY_TOLERANCE * reference, _MEMORY_SLACK),
        )


class _Cost(NamedTuple):
    own_bytes: int
    all_bytes: int
    """The peak memory of the harness together with its supervisors."""
    commands_ms: float
    wall_ms: float


def _run_cost(context: CalibrationContext, name: str, *flags: str) -> _Cost:
    context.subject()
    result = context.python("-c", _SELF_REPORT, *_run_flags(context, name), *flags)
    own, everything, commands_ms = result.stderr.split()[-3:]
    return _Cost(int(own), int(everything), float(commands_ms), result.wall_ms)


def _ok_rows(context: CalibrationContext, name: str) -> list[Row]:
    return [row for row in RowsFile(context.scratch / name) if row["status"] == "ok"]


def _run_flags(context: CalibrationContext, name: str) -> list[str]:
    return ["run", LANE, "--results", str(context.scratch / name), "--workdir", str(context.scratch)]


def speed(context: CalibrationContext) -> Iterator[Figure]:
    took = median(
        context.python("-m", "oakbench", "--help").wall_ms for _ in range(context.scaled(_HELP_RUNS, 3))
    )
    yield Figure("`oakbench --help`", duration(took), "within 0.15 s", took <= _HELP_MS)
    rounds = context.catalog.lanes[LANE].profiles["micro"].rounds
    flags = [*_run_flags(context, "micro"), "--subjects", ",".join(_MICRO_SUBJECTS)]
    took = context.python("-m", "oakbench", *flags, "--runs", str(context.scaled(rounds))).wall_ms
    rows = _ok_rows(context, "micro")
    ran = [name for name in _MICRO_SUBJECTS if any(row["subject"] == name for row in rows)]
    yield Figure(
        f"micro on {', '.join(ran)}",
        f"{duration(took)}, of which {duration(sum(row[TIME] for row in rows))} in timed commands",
        "within 20 s, on all three",
        took <= _MICRO_MS if len(ran) == len(_MICRO_SUBJECTS) and context.scaled(rounds) >= rounds else None,
    )


def large(context: CalibrationContext) -> Iterator[Figure]:
    peak = _run_cost(context, "large", "--profile", "large", "--subjects", SUBJECT, *_ONE_ROUND).all_bytes
    yield Figure("peak memory of the harness on `large`", size(peak), "under 200 MB", peak < _LARGE_BYTES)


def overhead(context: CalibrationContext) -> Iterator[Figure]:
    """Measure the share of a whole run that is spent outside any command.

    Below full effort, one round of `smoke` stands in for the whole run.
    """
    profile, rounds = ("standard", ()) if context.effort >= 1 else ("smoke", _ONE_ROUND)
    cost = _run_cost(
        context, "share", "--profile", profile, "--subjects", ",".join(_OVERHEAD_SUBJECTS), *rounds
    )
    ran = sorted({row["subject"] for row in _ok_rows(context, "share")})
    own = 1 - cost.commands_ms / cost.wall_ms
    yield Figure(
        f"time outside any command, in `{profile}` on {', '.join(ran)}",
        f"{own:.1%} of {duration(cost.wall_ms)}",
        f"under {_MAX_OVERHEAD:.0%}",
        own < _MAX_OVERHEAD if context.effort >= 1 else None,
    )


def growth(context: CalibrationContext) -> Iterator[Figure]:
    """Check that the harness's memory does not grow with the number of files.

    The supervisors' memory is shown but not judged, because background work needs a second supervisor
    whatever the number of files.
    """
    counts = context.scaled(_FEW_FILES, 20), context.scaled(_MANY_FILES, 20)
    few, many = (_cost_with_files(context, count) for count in counts)
    yield Figure(
        f"peak memory of the harness with {counts[0]:,} and {counts[1]:,} files",
        f"{size(few.own_bytes)} and {size(many.own_bytes)}; "
        f"with its supervisors, {size(few.all_bytes)} and {size(many.all_bytes)}",
        "flat: within a tenth",
        many.own_bytes <= _MAX_GROWTH * few.own_bytes if context.effort >= 1 else None,
    )


def _cost_with_files(context: CalibrationContext, files: int) -> _Cost:
    sizes = {SOURCE_TREE: {"files": files}}
    profile = {"rounds": 1, "timeout_s": 600, "background_wait_s": 600, "scenarios": sizes}
    (lanes := context.scratch / "sized/config/lanes").mkdir(parents=True, exist_ok=True)
    (lanes / f"{LANE}.yaml").write_text(json.dumps({"profiles": {"sized": profile}}), encoding="utf-8")
    flags = ("--data", str(context.scratch / "sized"), "--profile", "sized", "--subjects", SUBJECT)
    return _run_cost(context, "growth", *flags, *_ONE_ROUND)


def scale(context: CalibrationContext) -> Iterator[Figure]:
    """Measure `report` and `parity` on a million rows, and on a tenth of that to show how the cost grows."""
    context.python("-m", "oakbench", *_run_flags(context, "seed"), "--runs", str(context.scaled(10)))
    for count in (context.scaled(_MILLION // 10), context.scaled(_MILLION)):
        path = _write_repeated_rows(RowsFile(context.scratch / "seed"), count, context.scratch / "many.jsonl")
        commands = {
            "report": ["report", str(path)],
            "detailed report": ["report", str(path), "--verbose"],
            "parity": ["parity", str(path), str(path)],
        }
        for name, command in commands.items():
            result = context.python("-m", "oakbench", *command)
            peak = result.peak_rss_bytes
            judged = count == _MILLION and peak is not None
            yield Figure(
                f"{name} on {count:,} rows{' a side' if name == 'parity' else ''}",
                f"{duration(result.wall_ms)}, {'memory unmeasured' if peak is None else size(peak)}",
                "within 15 s and 1 GB" if judged else "",
                result.wall_ms <= _SCALE_MS and peak <= _SCALE_BYTES if judged and peak else None,
            )
        path.unlink()


def _write_repeated_rows(source: RowsFile, count: int, path: Path) -> Path:
    """Write `count` rows to `path`, by repeating the real rows with ever higher round numbers."""
    rows = [(row.pop("round"), json.dumps(row, separators=(",", ":"))[1:]) for row in source]
    rounds = max(number for number, _ in rows)
    with path.open("w", encoding="utf-8") as file:
        for index in range(count):
            repeat, position = divmod(index, len(rows))
            file.write(f'{{"round":{rows[position][0] + repeat * rounds},{rows[position][1]}\n')
    return path
