"""Chooses a run's lane, profile and subjects from the catalog. Every kind of trial starts from this."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from oakbench.catalog import Catalog
from oakbench.errors import InputError, RunStoppedError, pick
from oakbench.rows import Row
from oakbench.runner.plan import Plan
from oakbench.runner.setup import Provenance, RunSettings, Setup, TrialKind, text_digest
from oakbench.runner.workdir import choose_workdir
from oakbench.scenarios.lanes import DEFAULT_PROFILE, Lane, Profile
from oakbench.subjects import Subject, find_subject
from oakbench.subjects.discovery import Build, find_build, subject_provenance

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

DEFAULT_SEED = 0
_Kind = TypeVar("_Kind", bound=TrialKind)


@dataclass(frozen=True, slots=True)
class Selection:
    settings: RunSettings
    catalog: Catalog
    lane: Lane
    profile: Profile
    workdir: Path
    builds: Mapping[str, Build]
    stamps: Mapping[str, object]
    """The `Build.stamp` of each subject when it was found."""

    @property
    def seed(self) -> int:
        return DEFAULT_SEED if self.settings.seed is None else self.settings.seed

    def setup(self, trials: _Kind, scenarios: Iterable[str], *settings: "DataclassInstance") -> Setup[_Kind]:
        """Plan the rounds of these scenarios. `settings` are those of the kind of trial."""
        given, profile = self.settings, self.profile
        plan = Plan(
            subjects=tuple(self.builds),
            scenarios=tuple(scenarios),
            tracks=given.tracks or profile.tracks,
            rounds=given.runs or profile.rounds,
            seed=self.seed,
            warmup=profile.warmup,
            shuffle=given.randomize_subject_order is not False,
            missing=frozenset(name for name, build in self.builds.items() if build.program is None),
        )
        chosen = replace(
            given,
            profile=profile.name,
            subjects=plan.subjects,
            tracks=plan.tracks,
            runs=plan.rounds,
            seed=plan.seed,
            randomize_subject_order=plan.shuffle,
            workdir=str(self.workdir),
            keep_workdirs=bool(given.keep_workdirs),
        )
        return Setup(chosen, self.lane.contract, plan, self.workdir, trials, settings)

    def provenance(self) -> dict[str, Any]:
        config = [("--config", Path(self.settings.config))] if self.settings.config else []
        return {
            "subjects": {name: subject_provenance(b, self.catalog) for name, b in self.builds.items()},
            "data_digest": text_digest([*self.catalog.folders.files(), *config]),
        }

    @staticmethod
    def differences(one: Provenance, other: Provenance) -> Iterator[str]:
        yield from changed_programs(one["subjects"], other["subjects"])
        if one.get("data_digest") != other.get("data_digest"):
            yield "the data files"

    def require_unchanged(self) -> None:
        """Stop the run if a subject's program has been rebuilt or removed since it was found."""
        for name, build in self.builds.items():
            if build.program and build.stamp() != self.stamps[name]:
                raise RunStoppedError(f"{build.program}, the program of {name}, changed during the run")


def choose_profile(settings: RunSettings, catalog: Catalog) -> tuple[Lane, Profile]:
    lane = pick("lane", settings.lane, catalog.lanes)
    return lane, pick("profile", settings.profile or DEFAULT_PROFILE, lane.profiles)


def select_subjects(
    settings: RunSettings,
    catalog: Catalog,
    probe: bool,
    most_by_default: int | None = None,
) -> Selection:
    """Check the settings and find the subjects. Unless `probe` is true, no process is started.

    If no subject is named, the first `most_by_default` of the default ones are chosen, or else all of them.
    """
    lane, profile = choose_profile(settings, catalog)
    for track in settings.tracks or ():
        pick("track", track, catalog.semantics.tracks)
    known = _known_subjects(settings, catalog)
    names = (
        settings.subjects or [name for name, subject in known.items() if subject.default][:most_by_default]
    )
    if not names:
        raise InputError("no subject runs by default; name some with --subjects")
    subjects = {name: find_subject(name, known) for name in names}
    catalog.check_workdir(workdir := choose_workdir(settings.workdir))
    builds = {name: find_build(subject, catalog, probe, workdir) for name, subject in subjects.items()}
    stamps = {name: build.stamp() for name, build in builds.items()}
    return Selection(settings, catalog, lane, profile, workdir, builds, stamps)


def with_rival(selection: Selection, probe: bool) -> Selection:
    """If only one default subject is installed, add the subject that it names, run with the same program."""
    settings, found = selection.settings, [build for build in selection.builds.values() if build.program]
    if settings.subjects or len(found) != 1:
        return selection
    rival = found[0].subject._compare_alone_with
    if (
        rival is None
        or rival in selection.builds
        or selection.catalog.subjects[rival].kind != found[0].kind.name
    ):
        return selection
    bins = {**settings.bins, rival: str(found[0].program)}
    return select_subjects(replace(settings, bins=bins), selection.catalog, probe)


def controls_of(settings: RunSettings) -> dict[str, str]:
    """Return the subjects that measure another one a second time, each with that one."""
    return {name: original for name, original in settings.copies.items() if name not in settings.bins}


def _known_subjects(settings: RunSettings, catalog: Catalog) -> dict[str, Subject]:
    """Return the catalog's subjects, with those that the settings add."""
    subjects, controls = dict(catalog.subjects), controls_of(settings)
    for name, original in settings.copies.items():
        template, source = find_subject(original, subjects), settings.revisions.get(name)
        subjects[name] = replace(template, name=name, source=None, _release=None, _built_from=source)
    subjects = with_bins(subjects, settings.bins)
    for name, original in controls.items():
        subjects[name] = replace(find_subject(original, subjects), name=name)
    return subjects


def with_bins(known: Mapping[str, Subject], bins: Mapping[str, str]) -> dict[str, Subject]:
    """Apply the --bin flags. A subject named there runs by default, and never falls back to its package."""
    subjects = dict(known)
    for name, program in bins.items():
        if "@" in name and name not in known:
            raise InputError(f"--bin: {name} names a release; name a declared subject, such as git")
        subjects[name] = replace(find_subject(name, subjects), bin=program, package=None, default=True)
    return subjects


def subject_fields(build: Build, catalog: Catalog) -> Row:
    """Return the fields of a row that identify its subject and the commands that it was given."""
    return {
        "contract_version": catalog.semantics.contract_version,
        "subject_kind": build.kind.name,
        "subject_version": build.version,
        "kind_version": build.kind.version,
    }


def changed_programs(one: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[str]:
    """Name the programs that differ between two manifests' tables of subjects, or of agents."""
    for name in sorted(one.keys() & other.keys()):
        if any(one[name][key] != other[name][key] for key in ("sha256", "version")):
            yield f"the binary of {name}"
