"""What the runner needs in order to start a run, and the interface that every kind of trial implements."""

import hashlib
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from oakbench.documents.formats import MAX_BYTES, read_text
from oakbench.execution import machine
from oakbench.rows import Row
from oakbench.rows.contracts import Contract
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Plan, Round
from oakbench.runner.workdir import TrialFolders

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_PACKAGE = Path(__file__).parents[1]

Options = Mapping[str, Any]
"""Every setting of a run by name, as its manifest stores them. None means that one was not given."""
Provenance = Mapping[str, Any]
"""What a manifest records about the programs, data and machine of a run."""
NewFolders = Callable[[int], AbstractContextManager[TrialFolders]]
"""Opens empty folders for a trial, given the bytes of scratch space that it may need."""


class Turn(NamedTuple):
    """A timed call, which trials in lockstep make one after another while nothing else runs."""

    step: int
    repeat: int = 0


Steps = Generator[Turn | None, None, list[Outcome]]
"""A running trial. It yields a Turn before a timed call and None after it, and returns its rows' outcomes."""


@dataclass(frozen=True, slots=True)
class RunContext:
    """What all the trials of a run share."""

    run_dir: Path
    """The run's folder in the results."""
    workdir: Path
    """The folder that holds the trials' work directories."""
    contended: bool = False
    """Whether other trials may run at the same time."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set when the trials that are running must end early."""


class TrialKind(Protocol):
    """One kind of trial, set up for one run. `scenario` is always a name from the run's plan."""

    def provenance(self) -> Provenance:
        """Return the manifest's entries for the programs and data that the trials use."""

    def differences(self, one: Provenance, other: Provenance) -> Iterator[str]:
        """Name each program or input that differs between two runs, such as "the data files"."""

    def row_names(self, scenario: str) -> Sequence[str]:
        """Return the `operation` of each row that a trial gives, in order."""

    def metrics(self, scenario: str) -> Iterable[str]:
        """Return the metrics that a trial's rows hold beyond those that the lane requires."""

    def row_fields(self, scenario: str, subject: str, operation: str) -> Row:
        """Return the fields of a row that are known before its trial runs."""

    def run_trial(self, round_: Round, subject: str, new_folders: NewFolders) -> Steps:
        """Run one trial. With `Setup.jobs` above 1, several threads call this at once."""

    def start(self, context: RunContext) -> None:
        """Prepare for the run's first trial."""
        return

    def compare(self, round_: Round, outcomes: Mapping[str, Sequence[Outcome]]) -> None:
        """Correct the outcomes whose proof lies in another subject's trial of the same round."""
        return

    def write_files(self, run_dir: Path, rows: Sequence[Row]) -> None:
        """Write any files that go with a round's rows, just before the rows are stored."""
        return


def run_to_end(steps: Steps) -> list[Outcome]:
    """Take all the steps of a trial, and return its outcomes."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            outcomes: list[Outcome] = end.value
            return outcomes


FIXED = {"fixed": True}
"""The metadata of a setting that a resumed run may not change."""


@dataclass(frozen=True, slots=True)
class RunSettings:
    """The settings of every run. None leaves a choice to the profile. Paths are absolute."""

    lane: str
    profile: str | None = field(default=None, metadata=FIXED)
    subjects: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    scenarios: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    tracks: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    runs: int | None = field(default=None, metadata=FIXED)
    seed: int | None = field(default=None, metadata=FIXED)
    randomize_subject_order: bool | None = field(default=None, metadata=FIXED)
    config: str | None = None
    data: str | None = None
    workdir: str | None = None
    keep_workdirs: bool | None = None
    bins: Mapping[str, str] = field(default_factory=dict)
    copies: Mapping[str, str] = field(default_factory=dict)
    """Further subjects, each declared like the one that it names. One that is not in `bins` is a control."""
    revisions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each subject that oakbench built, the `source` entry of its manifest."""
    stops_early: bool = False
    """Whether the run goes on only until it has an answer. A gate always does."""
    purpose: str = "run"
    """The command that the run is for, such as `gate`. Only that command resumes it."""
    scheduler: str | None = None
    """The address of the Dask cluster that runs the rounds."""


_Settings = TypeVar("_Settings", bound="DataclassInstance")


def read_settings(settings_class: type[_Settings], options: Options) -> _Settings:
    """Make a settings object from those of the options that are its fields."""
    given = {each.name: options.get(each.name) for each in fields(settings_class)}
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    return settings_class(**{name: value for name, value in values.items() if value is not None})


_Kind = TypeVar("_Kind", bound=TrialKind, covariant=True)


@dataclass(frozen=True, slots=True)
class Setup(Generic[_Kind]):
    """A run that has been checked and is ready to start."""

    settings: RunSettings
    """The settings, with the profile's choices filled in."""
    contract: Contract
    plan: Plan
    workdir: Path
    trials: _Kind
    more_settings: "tuple[DataclassInstance, ...]" = ()
    """The settings of the kind of trial and of the command, which the manifest stores too."""
    jobs: int = 1
    """How many trials run at once."""
    lockstep: bool = False
    """Whether the trials of a round take their steps in turn, and not one whole trial after another."""

    def options(self) -> dict[str, Any]:
        every = (self.settings, *self.more_settings)
        return {name: value for settings in every for name, value in asdict(settings).items()}

    def fixed_options(self) -> list[str]:
        """Return the names of the settings that a resumed run may not change."""
        every = (self.settings, *self.more_settings)
        return [each.name for settings in every for each in fields(settings) if each.metadata == FIXED]

    def provenance(self) -> dict[str, Any]:
        return {
            "seed": self.plan.seed,
            "settings": self.options(),
            "machine": machine.describe(),
            "filesystem": machine.filesystem(self.workdir),
            **self.trials.provenance(),
            "harness_digest": harness_digest(),
        }

    def differences(self, one: Provenance, other: Provenance) -> Iterator[str]:
        """Name whatever would make two runs measure different things."""
        yield from self.trials.differences(one, other)
        if one.get("harness_digest") != other.get("harness_digest"):
            yield "oakbench itself"


def harness_digest() -> str:
    """Return a digest of oakbench's code. The data files in a wheel have a digest of their own."""
    code = (path for path in sorted(_PACKAGE.rglob("*.py")) if not path.is_relative_to(_PACKAGE / "_bundled"))
    return text_digest((str(path.relative_to(_PACKAGE)), path) for path in code)


def text_digest(files: Iterable[tuple[str, Path]]) -> str:
    """Hash files by name and text, so that neither their folder nor their encoding matters."""
    digest = hashlib.sha256()
    for name, path in files:
        digest.update(f"{name}\0{read_text(path, MAX_BYTES)}\0".encode(errors="surrogateescape"))
    return digest.hexdigest()
