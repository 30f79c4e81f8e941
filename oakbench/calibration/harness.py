"""The harness's own speed and size."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from oakbench.calibration.bench import LANE, SOURCE_TREE, SUBJECT, Bench, Figure
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.metrics import TIME
from oakbench.results.reader import RowsFile
from oakbench.rows import Row
from oakbench.units import duration, size

__all__: list[str] = []

_HELP_RUNS, _HELP_MS = 20, 150
_MICRO_MS = 30_000
_LARGE_BYTES = 200_000_000
_MILLION, _SCALE_MS, _SCALE_BYTES = 1_000_000, 30_000, 1_000_000_000
_MICRO_SUBJECTS = ("git", "oak_installed", "jj")
_COMPARED = ("git_current", "git_tuned", "oak_installed", "jj", "hg")
_OWN_SHARE = 0.2
_FEW_FILES, _MANY_FILES, _FLAT = 5_000, 50_000, 1.1
_ONE_ROUND = ("--runs", "1", "--track", DEFAULT_TRACK)

# The peaks of the harness, which wait4 would mix with its subjects', and of its idle supervisors.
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


class _Cost(NamedTuple):
    own_bytes: int
    all_bytes: int
    """With its supervisors."""
    commands_ms: float
    wall_ms: float


def _cost(bench: Bench, name: str, *flags: str) -> _Cost:
    bench.subject()
    result = bench.python("-c", _SELF_REPORT, *_run_flags(bench, name), *flags)
    own, everything, commands_ms = result.stderr.split()[-3:]
    return _Cost(int(own), int(everything), float(commands_ms), result.wall_ms)


def _measured(bench: Bench, name: str) -> list[Row]:
    return [row for row in RowsFile(bench.scratch / name) if row["status"] == "ok"]


def _run_flags(bench: Bench, name: str) -> list[str]:
    return ["run", LANE, "--results", str(bench.scratch / name), "--workdir", str(bench.scratch)]


def speed(bench: Bench) -> Iterator[Figure]:
    took = median(
        bench.python("-m", "oakbench", "--help").wall_ms for _ in range(bench.scaled(_HELP_RUNS, 3))
    )
    yield Figure("`oakbench --help`", duration(took), "within 0.15 s", took <= _HELP_MS)
    rounds = bench.catalog.lanes[LANE].profiles["micro"].rounds
    flags = [*_run_flags(bench, "micro"), "--subjects", ",".join(_MICRO_SUBJECTS)]
    took = bench.python("-m", "oakbench", *flags, "--runs", str(bench.scaled(rounds))).wall_ms
    rows = _measured(bench, "micro")
    ran = [name for name in _MICRO_SUBJECTS if any(row["subject"] == name for row in rows)]
    yield Figure(
        f"micro on {', '.join(ran)}",
        f"{duration(took)}, of which {duration(sum(row[TIME] for row in rows))} in timed commands",
        "within 30 s, on all three",
        took <= _MICRO_MS if len(ran) == len(_MICRO_SUBJECTS) and bench.scaled(rounds) >= rounds else None,
    )


def large(bench: Bench) -> Iterator[Figure]:
    peak = _cost(bench, "large", "--profile", "large", "--subjects", SUBJECT, *_ONE_ROUND).all_bytes
    yield Figure("peak memory of the harness on `large`", size(peak), "under 200 MB", peak < _LARGE_BYTES)


def overhead(bench: Bench) -> Iterator[Figure]:
    """Of a whole run, as the target is. Below full effort, one round of `smoke` stands in."""
    profile, rounds = ("standard", ()) if bench.effort >= 1 else ("smoke", _ONE_ROUND)
    cost = _cost(bench, "share", "--profile", profile, "--subjects", ",".join(_COMPARED), *rounds)
    ran = sorted({row["subject"] for row in _measured(bench, "share")})
    own = 1 - cost.commands_ms / cost.wall_ms
    yield Figure(
        f"time outside any command, in `{profile}` on {', '.join(ran)}",
        f"{own:.1%} of {duration(cost.wall_ms)}",
        "under 20%",
        own < _OWN_SHARE if bench.effort >= 1 else None,
    )


def growth(bench: Bench) -> Iterator[Figure]:
    """Supervisors are not judged: background work takes a second one, whatever the count of files."""
    counts = bench.scaled(_FEW_FILES, 20), bench.scaled(_MANY_FILES, 20)
    few, many = (_with_files(bench, count) for count in counts)
    yield Figure(
        f"peak memory of the harness with {counts[0]:,} and {counts[1]:,} files",
        f"{size(few.own_bytes)} and {size(many.own_bytes)}; "
        f"with its supervisors, {size(few.all_bytes)} and {size(many.all_bytes)}",
        "flat: within a tenth",
        many.own_bytes <= _FLAT * few.own_bytes if bench.effort >= 1 else None,
    )


def _with_files(bench: Bench, files: int) -> _Cost:
    sizes = {SOURCE_TREE: {"files": files}}
    profile = {"rounds": 1, "timeout_s": 600, "background_wait_s": 600, "scenarios": sizes}
    (lanes := bench.scratch / "sized/config/lanes").mkdir(parents=True, exist_ok=True)
    (lanes / f"{LANE}.yaml").write_text(json.dumps({"profiles": {"sized": profile}}), encoding="utf-8")
    flags = ("--data", str(bench.scratch / "sized"), "--profile", "sized", "--subjects", SUBJECT)
    return _cost(bench, "growth", *flags, *_ONE_ROUND)


def scale(bench: Bench) -> Iterator[Figure]:
    """A tenth of the size too, to show how the cost grows."""
    bench.python("-m", "oakbench", *_run_flags(bench, "seed"), "--runs", str(bench.scaled(10)))
    for count in (bench.scaled(_MILLION // 10), bench.scaled(_MILLION)):
        path = _repeated(RowsFile(bench.scratch / "seed"), count, bench.scratch / "many.jsonl")
        for command in (["report", str(path)], ["parity", str(path), str(path)]):
            result = bench.python("-m", "oakbench", *command)
            peak = result.peak_rss_bytes
            judged = count == _MILLION and peak is not None
            yield Figure(
                f"{command[0]} on {count:,} rows{' a side' * (len(command) > 2)}",
                f"{duration(result.wall_ms)}, {'memory unmeasured' if peak is None else size(peak)}",
                "within 30 s and 1 GB" * judged,
                result.wall_ms <= _SCALE_MS and peak <= _SCALE_BYTES if judged and peak else None,
            )
        path.unlink()


def _repeated(source: RowsFile, count: int, path: Path) -> Path:
    """Real rows over and over, as later and later rounds."""
    rows = [(row.pop("round"), json.dumps(row, separators=(",", ":"))[1:]) for row in source]
    rounds = max(number for number, _ in rows)
    with path.open("w", encoding="utf-8") as file:
        for index in range(count):
            lap, place = divmod(index, len(rows))
            file.write(f'{{"round":{rows[place][0] + lap * rounds},{rows[place][1]}\n')
    return path
