"""What `bisect` and `history` time on each build: a lane's operations, or a command of the user's."""

import contextlib
import os
import re
import shlex
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from oakbench import command_trials
from oakbench.catalog import Catalog
from oakbench.catalog.naming import Choice, subject_options
from oakbench.command_trials import CommandSettings, OwnCommand, set_up_commands
from oakbench.comparisons.commands import command_run
from oakbench.devloop.check import Workload
from oakbench.devloop.gate import workloads_of
from oakbench.devloop.setup import GateSetup, check_choices, counted_setup, lane_setups
from oakbench.documents.cache import cache_dir
from oakbench.environment import Launcher
from oakbench.errors import InputError, OakbenchError
from oakbench.execution.counters import CountingTool
from oakbench.rows import Row
from oakbench.runner.run import Run
from oakbench.runner.setup import RunSettings, TrialKind
from oakbench.subjects import find_subject, reads
from oakbench.subjects.discovery import find_build
from oakbench.subjects.trees import file_names

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

COMMAND_TIMEOUT_S = 60.0
_BIN = "{bin}"


@dataclass(frozen=True, slots=True)
class WorkSettings:
    """The flags that choose the work. All of them can be stored as JSON."""

    options: Mapping[str, Any]
    """The settings of a gate's runs, apart from the subjects."""
    lanes: Sequence[str]
    timeout_s: float | None = None
    command: Mapping[str, Any] | None = None
    """For --command: its text and the steps around it, as in `OwnCommand`, with `shell` and `same_output`."""
    folder: str | None = None
    """Where the user gave that command."""


@dataclass(frozen=True, slots=True)
class RunRequest:
    builds: Mapping[str, Choice]
    purpose: str
    results: Path
    counters: tuple[CountingTool, ...] = ()
    settings: "tuple[DataclassInstance, ...]" = ()
    """More for the manifest."""
    latest: bool = False


@dataclass(frozen=True, slots=True)
class BuildsRun:
    """An open run of several builds."""

    run: Run[TrialKind]
    operations: Mapping[Workload, Sequence[str]]
    repeats: int
    """How often a trial can usefully make each call."""
    timeout_s: float

    def round(
        self, workload: Workload, number: int, calls: Mapping[str, int], builds: Sequence[str]
    ) -> list[Row]:
        """Run and store a round of these builds, and return the rows of the operations in `calls`."""
        plan = replace(self.run.setup.plan, subjects=tuple(builds))
        round_ = replace(plan.round(workload.scenario, workload.track, number), calls=calls)
        return [row for row in self.run.run_round(round_) if row["operation"] in calls]


class Work(Protocol):
    @property
    def lanes(self) -> Sequence[str]: ...

    def open(
        self, request: RunRequest, lane: str, only: tuple[Workload, str] | None = None
    ) -> contextlib.AbstractContextManager[BuildsRun]:
        """Start a run of one lane, or of one operation in it. It is complete when the block ends."""


def names_program(command: str, programs: Collection[str]) -> bool:
    """Whether a user's command starts the build by {bin}, or by one of these names."""
    return _BIN in command or command.split()[0] in programs


def choose_work(settings: WorkSettings, catalog: Catalog) -> Work:
    return CommandWork(settings, catalog) if settings.command else OperationWork(settings, catalog)


class OperationWork:
    def __init__(self, settings: WorkSettings, catalog: Catalog) -> None:
        self._settings, self._catalog = settings, catalog
        self.lanes = [
            setup.settings.lane for setup in check_choices(settings.options, catalog, settings.lanes)
        ]

    def setups(self, options: Mapping[str, Any], lanes: Sequence[str]) -> list[GateSetup]:
        """Return each lane's setup, for options that name the subjects."""
        # Unless one scenario is chosen, a scenario or an operation that was named may be of another lane.
        all_lanes = lanes if "scenarios" in options else self._settings.lanes
        setups = lane_setups({**self._settings.options, **options}, self._catalog, all_lanes)
        return [self._with_timeout(setup) for setup in setups if setup.settings.lane in lanes]

    def _with_timeout(self, setup: GateSetup) -> GateSetup:
        selection = setup.trials.selection
        profile = replace(
            selection.profile, timeout_s=self._settings.timeout_s or selection.profile.timeout_s
        )
        return replace(setup, trials=replace(setup.trials, selection=replace(selection, profile=profile)))

    @contextlib.contextmanager
    def open(
        self, request: RunRequest, lane: str, only: tuple[Workload, str] | None = None
    ) -> Iterator[BuildsRun]:
        options = subject_options(request.builds, self._catalog, self._settings.options.get("bins", {}))
        options |= {"purpose": request.purpose, "stops_early": True}
        if only:
            (_, scenario, track), operation = only
            options |= {"scenarios": (scenario,), "tracks": (track,), "gated_operations": (operation,)}
        (setup,) = self.setups(options, [lane])
        if request.counters:
            setup = counted_setup(setup, request.counters, list(request.builds))
        chosen, profile = setup.options()["gated_operations"], setup.trials.selection.profile
        operations = {
            workload: [
                name for name in setup.trials.row_names(workload.scenario) if not chosen or name in chosen
            ]
            for workload in workloads_of([setup])
        }
        setup = replace(setup, more_settings=(*setup.more_settings, *request.settings))
        with Run.start(setup, request.results, request.latest) as run:
            yield BuildsRun(run, operations, 1 if request.counters else profile.repeats, profile.timeout_s)
            run.finish()


class CommandWork:
    lanes = (command_trials.LANE,)
    workload = Workload(command_trials.LANE, command_trials.SCENARIO, command_trials.TRACK)

    def __init__(self, settings: WorkSettings, catalog: Catalog) -> None:
        assert settings.command is not None
        self._settings, self._catalog, self._steps = settings, catalog, dict(settings.command)
        self._cwd: str | None = self._steps.pop("cwd")
        shell, same_output = self._steps.pop("shell"), self._steps.pop("same_output")
        self._command_settings = CommandSettings(
            shell, bool(same_output), settings.timeout_s or COMMAND_TIMEOUT_S
        )
        if self._cwd and not Path(self._cwd).is_dir():
            raise InputError(f"--cwd: {self._cwd} is not a folder")

    @contextlib.contextmanager
    def open(
        self, request: RunRequest, lane: str, only: tuple[Workload, str] | None = None
    ) -> Iterator[BuildsRun]:
        options = self._settings.options
        settings = RunSettings(
            lane,
            seed=options.get("seed"),
            workdir=options.get("workdir"),
            purpose=request.purpose,
            stops_early=True,
        )
        with tempfile.TemporaryDirectory(prefix="oakbench-") as launchers:
            commands = {
                name: self._command_for(choice, Path(launchers, str(index)))
                for index, (name, choice) in enumerate(request.builds.items())
            }
            setup = set_up_commands(commands, self._command_settings, settings)
            setup.trials.counters = request.counters
            setup = replace(setup, more_settings=(*setup.more_settings, *request.settings))
            name, last = list(request.builds.items())[-1]
            with (
                command_run(setup, request.results, request.latest) as run,
                self._requiring_use(last, commands[name]),
            ):
                operations = {self.workload: [command_trials.OPERATION]}
                yield BuildsRun(run, operations, 1, self._command_settings.timeout_s)

    @contextlib.contextmanager
    def _requiring_use(self, choice: Choice, command: OwnCommand) -> Iterator[None]:
        """Refuse a command that does not reach the build, as it would show every revision to be the same."""
        built, programs = choice.built, [Path(choice.program).name] if choice.program else []
        if built is None or names_program(self._steps["text"], programs):
            yield
            return
        root, artifact = Path(built.source["path"]), built.source["artifact"]
        words = re.findall(r"[^\s'\";&|<>()]+", command.text)
        given = {word: Path(command.cwd, word) for word in words if "/" in word}
        paths = {word: Path(os.path.realpath(path.parent), path.name) for word, path in given.items()}
        in_source = {
            word: path.relative_to(root) for word, path in paths.items() if path.is_relative_to(root)
        }
        advice = f"write {_BIN} for the program, or a path within the source without --cwd"
        is_in_tree = Path(command.cwd) == built.tree
        started = in_source.get(words[0]) if is_in_tree and words else None
        if artifact in map(str, in_source.values()) or (started and Path(command.cwd, started).is_file()):
            raise InputError(f"the command would run the same file of {root} for every revision; {advice}")
        folder = built.tree or (built.program and built.program.parent)
        is_watched = (in_source or not is_in_tree) and reads.records_reads(cache_dir())
        files = [folder / name for name in file_names(folder)] if folder and is_watched else []
        reads.mark_unread(files)
        yield
        if files and not any(map(reads.was_read, files)):
            raise InputError(f"the command, run in {command.cwd}, used no file of the build; {advice}")

    def _command_for(self, choice: Choice, launchers: Path) -> OwnCommand:
        """Both {bin} and the program's name start this build. Any other command runs in the build's tree."""
        program, tree = self._program_of(choice), choice.built and choice.built.tree
        text: str = self._steps["text"]
        env: dict[str, str] = {}
        if program:
            Launcher.write(launchers, program.name, program)
            env["PATH"] = f"{launchers}:{os.environ.get('PATH', os.defpath)}"
            for kind in self._catalog.kinds.values():
                env |= kind.build_folder_env(program)
        elif any(_BIN in line for line in self._steps.values() if line):
            raise InputError(f"{_BIN} stands for the program that is built; name it with --artifact")
        elif self._cwd:
            raise InputError(
                "with --cwd, nothing in the command would depend on the revision; give --artifact"
            )
        runs_in_tree = tree and not (program and names_program(text, [program.name]))
        steps = {
            step: line and line.replace(_BIN, shlex.quote(str(program))) for step, line in self._steps.items()
        }
        return OwnCommand(
            **steps,
            cwd=self._cwd or str(tree if runs_in_tree else self._settings.folder),
            env=env,
            version=choice.built.revision.short_id if choice.built else None,
            build={"path": program and str(program), "source": choice.built and choice.built.source},
        )

    def _program_of(self, choice: Choice) -> Path | None:
        if choice.program or choice.built:
            return Path(choice.program) if choice.program else None
        build = find_build(find_subject(choice.text, self._catalog.subjects), self._catalog)
        if build.program is None:
            raise OakbenchError(f"{choice.text}: {build.skip_reason}")
        return build.program
