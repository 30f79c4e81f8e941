"""The helpers that all parts of a calibration share, and the figures that they report."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oakbench.catalog import Catalog
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.devloop.setup import PROFILE
from oakbench.environment import base_env, find_program
from oakbench.errors import OakbenchError
from oakbench.execution import Daemons, TimedResult, run_timed
from oakbench.fixtures.recipe import Fixture
from oakbench.reporting import statistics
from oakbench.subjects import find_subject
from oakbench.subjects.checkout import Checkout
from oakbench.subjects.discovery import Build, find_build

LANE = "core"
SUBJECT = "git"
SOURCE_TREE = "many_small_files"
"""The lane, subject and scenario for which the targets are stated."""
WARMUPS = 3

_DAY_S = 86_400
_BUSY_PROCESS = "oakbench-busy"


class UnavailableError(OakbenchError):
    """A part of the calibration cannot be measured here."""


@dataclass(frozen=True, slots=True)
class Figure:
    """One line of the calibration's report."""

    what: str
    measured: str | None
    target: str = ""
    met: bool | None = None
    """None if there is no target, or too little was measured to judge."""
    why_not: str | None = None


def format_rate(hits: int, tries: int) -> str:
    """Format a success rate with its confidence interval."""
    low, high = statistics.wilson(hits, tries)
    return f"{hits:,} of {tries:,}, {hits / tries:.1%} [{low:.1%}, {high:.1%}]"


@dataclass(frozen=True, slots=True)
class CalibrationContext:
    catalog: Catalog
    scratch: Path
    seed: int
    effort: float
    """The factor for every count and duration. The published method uses 1."""
    announce: Callable[[str], None]
    subject_name: str = SUBJECT
    real_gates: int | None = None
    """The number of real gates for each case, if not the published method's."""

    def scaled(self, count: int, least: int = 1) -> int:
        return max(round(count * self.effort), least)

    def fixture(self, scenario: str = SOURCE_TREE) -> Fixture:
        """Return the scenario's fixture at the size that a gate uses."""
        lane = self.catalog.lanes[LANE]
        return lane.sized(scenario, lane.profiles[PROFILE]).fixture

    def subject(self) -> Build:
        build = find_build(find_subject(self.subject_name, self.catalog.subjects), self.catalog)
        if build.program is None:
            raise UnavailableError(f"{self.subject_name}: {build.skip_reason}")
        return build

    def tool(self, name: str) -> str:
        package = self.catalog.packages.get(name)
        if found := (package and package.find()) or find_program(name):
            return str(found)
        raise UnavailableError(
            f"{name} is not installed" + (f" ({package.install_command})" if package else "")
        )

    def run(
        self, argv: Sequence[str], cwd: Path, env: dict[str, str] | None = None, codes: Sequence[int] = (0,)
    ) -> TimedResult:
        """Time a command. Raise UnavailableError unless it exits with one of the `codes`."""
        result = run_timed(argv, cwd=cwd, env=env or base_env(self.scratch), timeout_s=_DAY_S)
        if result.returncode not in codes:
            output = (result.stderr or result.stdout).decode(errors="replace").strip()[-300:]
            raise UnavailableError(f"`{' '.join(argv)}` exited {result.returncode}: {output}")
        return result

    def python(self, *arguments: str, codes: Sequence[int] = (0,)) -> TimedResult:
        """Time this Python interpreter with these arguments, in the user's environment."""
        return self.run([sys.executable, *arguments], self.scratch, own_environment(), codes)

    def repository(self, name: str, fixture: Fixture) -> Checkout:
        """Create a repository with one snapshot that holds the fixture."""
        build = self.subject()
        assert build.program is not None
        root = Path(tempfile.mkdtemp(prefix=name, dir=self.scratch))
        checkout = Checkout(build.kind, build.program, {}, root / "work", root / "home")
        checkout.make_folders()
        fixture.write(checkout.work)
        if fixture.ignored and build.kind.ignore_rules:
            fixture.write_ignored(checkout.work, build.kind.ignore_rules)
        for operation in ("repo.init", "snapshot.initial"):
            command_spec = build.kind.command_spec(operation, DEFAULT_TRACK, build.version)
            if command_spec:
                for command in command_spec.commands:
                    checkout.require(command, message="Calibrate")
        return checkout

    @contextlib.contextmanager
    def cpu_load(self, busy: bool) -> Iterator[None]:
        """If `busy` is true, keep one core occupied until the block ends."""
        with Daemons(_BUSY_PROCESS) as daemons:
            if busy:
                spin = ["sh", "-c", f"sh -c 'while :; do :; done' {_BUSY_PROCESS} &"]
                run_timed(spin, cwd=self.scratch, env=base_env(), timeout_s=_DAY_S, daemons=daemons)
            yield

    def hyperfine(
        self, commands: Sequence[str], runs: int, cwd: Path, env: dict[str, str]
    ) -> list[list[float]]:
        """Run hyperfine, and return each command's times in milliseconds."""
        export = self.scratch / "hyperfine.json"
        flags = ["-N", "--output=pipe", "--style=none", f"--warmup={WARMUPS}", f"--runs={runs}"]
        self.run([self.tool("hyperfine"), *flags, "--export-json", str(export), *commands], cwd, env)
        return [[1000 * s for s in result["times"]] for result in json.loads(export.read_text())["results"]]


def own_environment() -> dict[str, str]:
    """Return the user's environment, with a PYTHONPATH that finds this copy of oakbench from anywhere."""
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
