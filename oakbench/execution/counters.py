"""Counts a command's instructions and system calls, with perf, Cachegrind or strace."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from oakbench.environment import base_env, find_program
from oakbench.execution import run_timed
from oakbench.execution.breakdown import Breakdown, read_callgrind, read_strace

_SYNCS = ("fsync", "fdatasync", "sync", "syncfs", "msync", "sync_file_range")
_PROBE_TIMEOUT_S = 60

Counts = dict[str, int]


@dataclass(frozen=True, slots=True)
class Count:
    """The counting of one command. Run the command with `prefix` in front of it, and then call `read`."""

    prefix: tuple[str, ...]
    folder: Path
    parse: Callable[[str], Counts | None]

    def text(self) -> str:
        return "".join(path.read_text(errors="replace") for path in self.folder.glob("count*"))

    def read(self) -> Counts | None:
        return self.parse(self.text())


@dataclass(frozen=True, slots=True)
class CountingTool:
    name: str
    metrics: tuple[str, ...]
    program: str
    arguments: tuple[str, ...]
    """`{out}` stands for a folder, where the tool must write its counts to files named `count*`."""
    parse: Callable[[str], Counts | None]
    slowdown: int
    """The factor by which time limits are extended while this tool runs."""
    blind_spot: str | None = None
    """A description of what the tool fails to count when the measured program is a script."""
    break_down: Callable[[str], Breakdown] | None = None
    """Reads the counts by function or by system call."""

    @contextlib.contextmanager
    def counting(self) -> Iterator[Count]:
        with tempfile.TemporaryDirectory(prefix="oakbench-") as out:
            prefix = (self.program, *(word.replace("{out}", out) for word in self.arguments))
            yield Count(prefix, Path(out), self.parse)


def _sum_instructions(pattern: str, text: str) -> Counts | None:
    found = re.findall(pattern, text, re.M)
    return {"instructions": sum(map(int, found))} if found else None


def _parse_perf(text: str) -> Counts | None:
    """Sum perf's lines. A processor with two kinds of core gives one line for each kind."""
    return _sum_instructions(r"^([1-9]\d*),[^,]*,[^,]*instructions", text)


def _parse_valgrind(text: str) -> Counts | None:
    return _sum_instructions(r"^summary: (\d+)", text)


def _parse_strace(text: str) -> Counts | None:
    calls = read_strace(text).system_calls.items()
    if not calls:
        return None
    return {"syscalls": sum(n for _, n in calls), "fsyncs": sum(n for name, n in calls if name in _SYNCS)}


_PERF = ("stat", "-x,", "-e", "instructions:u", "-o", "{out}/count", "--")
_VALGRIND = ("--cache-sim=no", "--trace-children=yes", "--vgdb=no", "--log-file={out}/log.%p")
_CACHEGRIND = ("--tool=cachegrind", *_VALGRIND, "--cachegrind-out-file={out}/count.%p")
_CALLGRIND = (
    *("--tool=callgrind", *_VALGRIND, "--callgrind-out-file={out}/count.%p"),
    *("--compress-strings=no", "--compress-pos=no"),
)
_STRACE = ("-f", "-c", "-w", "-o", "{out}/count")
_BEFORE_EXEC = "its program is a script, and Valgrind does not count what a script does before an `exec`"
_TOOLS_BEST_FIRST = {
    "instructions": (
        CountingTool("hardware counters", ("instructions",), "perf", _PERF, _parse_perf, 2),
        CountingTool(
            "Cachegrind", ("instructions",), "valgrind", _CACHEGRIND, _parse_valgrind, 50, _BEFORE_EXEC
        ),
    ),
    "system calls": (CountingTool("strace", ("syscalls", "fsyncs"), "strace", _STRACE, _parse_strace, 20),),
}
_TOOLS_THAT_BREAK_DOWN = {
    "instructions": (
        replace(
            _TOOLS_BEST_FIRST["instructions"][-1],
            name="Callgrind",
            arguments=_CALLGRIND,
            slowdown=100,
            break_down=read_callgrind,
        ),
    ),
    "system calls": (replace(_TOOLS_BEST_FIRST["system calls"][-1], break_down=read_strace),),
}
COUNTED_METRICS = frozenset(name for choices in _TOOLS_BEST_FIRST.values() for name in choices[0].metrics)


def find_counters(break_down: bool = False) -> tuple[tuple[CountingTool, ...], list[str]]:
    """Return the best working tool for each kind of count, and a message for each kind that has none.

    With `break_down`, the tools also count by function and by system call.
    """
    found, missing = [], []
    for what, choices in (_TOOLS_THAT_BREAK_DOWN if break_down else _TOOLS_BEST_FIRST).items():
        if counter := next(filter(None, map(_working, choices)), None):
            found.append(counter)
        else:
            missing.append(f"{what} cannot be counted without a working {choices[-1].program}; install it")
    return tuple(found), missing


def _working(counter: CountingTool) -> CountingTool | None:
    """Return the tool with its full path if it can count a test command, or else None.

    The exit code is not enough, because perf exits 0 on a machine without hardware counters.
    """
    if (program := find_program(counter.program)) is None:
        return None
    located = replace(counter, program=str(Path(program).absolute()))
    with located.counting() as count:
        run_timed([*count.prefix, "true"], cwd=count.folder, env=base_env(), timeout_s=_PROBE_TIMEOUT_S)
        return located if count.read() else None
