"""The kind of trial that runs a scenario's steps on a version control system."""

import errno
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from oakbench.catalog import Catalog
from oakbench.catalog.selection import Selection, choose_profile, select_subjects, subject_fields, with_rival
from oakbench.documents.units import plural, size
from oakbench.errors import InputError, RunStoppedError
from oakbench.execution import machine
from oakbench.execution.counters import CountingTool
from oakbench.results.labels import Labels
from oakbench.rows import FAILURE_STATUSES, Row
from oakbench.runner.outcome import Outcome, merge_counted
from oakbench.runner.plan import Round
from oakbench.runner.setup import (
    FIXED,
    NewFolders,
    Options,
    Provenance,
    RunContext,
    RunSettings,
    Setup,
    Steps,
    TrialKind,
    read_settings,
)
from oakbench.scenarios.lanes import Lane, Profile
from oakbench.scenarios.steps import (
    AgentStep,
    EditStep,
    ExecStep,
    OperationStep,
    ParallelStep,
    Scenario,
    ServiceStep,
)
from oakbench.subjects.discovery import Build
from oakbench.vcs.checkouts import Trial
from oakbench.vcs.oracles.expectations import require_same_output
from oakbench.vcs.oracles.history import HISTORY_METRIC
from oakbench.vcs.own_repository import ExportedRevision, on_history, on_project
from oakbench.vcs.race import RACE_METRICS
from oakbench.vcs.steps import run_steps, skipped_trial

if TYPE_CHECKING:
    from oakbench.vcs.repositories.library import Library

_COPIES = 4  # the tree, the store, a copy of the store, and the tree restored from that copy
_NEARLY_FULL_BYTES = 1_000_000
_DISK_FULL = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT)]


@dataclass(frozen=True, slots=True)
class VcsSettings:
    """Each field holds the flag of the same name."""

    workers: tuple[int, ...] | None = field(default=None, metadata=FIXED)
    rtt_ms: float | None = field(default=None, metadata=FIXED)
    repo: str | None = field(default=None, metadata=FIXED)
    revision: str | None = field(default=None, metadata=FIXED)


@dataclass(frozen=True)
class VcsTrials(TrialKind):
    selection: Selection
    settings: VcsSettings
    scenarios: Mapping[str, Scenario]
    export: ExportedRevision | None = None
    """Holds a reference, so that the temporary export of --repo is not deleted."""
    counters: tuple[CountingTool, ...] = ()
    """The counting tools. If there are any, trials are counted instead of timed."""
    full_oracle_rounds: int | None = None
    """After this many rounds, snapshots are verified only at the end of each trial. None means never."""
    controls: Mapping[str, str] = field(default_factory=dict)
    """Maps each control subject to the subject that it measures a second time."""
    planned: frozenset[tuple[str, str]] | None = None
    """The pairs of a scenario and a subject that will run, if not all do."""
    library: "Library | None" = None
    """The imported repositories, if any scenario starts from one."""

    @property
    def summary(self) -> str:
        return plural(len(self.scenarios), "scenario")

    def provenance(self) -> Provenance:
        fixtures = {name: each.fixture.recipe() for name, each in self.scenarios.items()}
        labels = Labels.from_data(self.selection.catalog.folders, self.selection.lane.name, fixtures)
        return self.selection.provenance() | {"fixtures": fixtures, "labels": labels.to_json()}

    def differences(self, one: Provenance, other: Provenance) -> Iterator[str]:
        return self.selection.differences(one, other)

    def row_names(self, scenario: str) -> Sequence[str]:
        return self.scenarios[scenario].row_names

    def metrics(self, scenario: str) -> list[str]:
        counted = [name for counter in self.counters for name in counter.metrics]
        if self.scenarios[scenario].has_own_commands:
            counted.append(HISTORY_METRIC)
        return [*counted, *RACE_METRICS] if self.scenarios[scenario].workers else counted

    def row_fields(self, scenario: str, subject: str, operation: str) -> Row:
        chosen, build = self.scenarios[scenario], self.selection.builds[subject]
        fields = {"fixture_version": chosen.fixture.version, **subject_fields(build, self.selection.catalog)}
        if subject in self.controls:
            fields["control_of"] = self.controls[subject]
        if chosen.workers:
            fields["workers"] = chosen.workers
        for step in chosen.steps:
            if isinstance(step, ServiceStep):
                server = build.kind.servers.get(step.server)
                fields |= {"rtt_ms": self._rtt_ms, "transport": server and server.transport}
        for total in chosen.totals:
            if total.name == operation:
                fields["total_of"] = list(total.parts)
        return fields

    def start(self, context: RunContext) -> None:
        """Import what the trials start from, so that no round waits for it."""
        for (name, scenario), build in itertools.product(
            self.scenarios.items(), self.selection.builds.values()
        ):
            will_run = build.program and (self.planned is None or (name, build.name) in self.planned)
            if self.library and scenario.imported and will_run:
                self.library.prepared(scenario, build)

    def compare(self, round_: Round, outcomes: Mapping[str, Sequence[Outcome]]) -> None:
        scenario, builds = self.scenarios[round_.scenario], self.selection.builds
        steps = (step for step in scenario.steps if isinstance(step, OperationStep | ExecStep))
        for name in (step.name for step in steps if step.expect.same_output):
            for kind in {build.kind.name for build in builds.values()}:
                subjects = (subject for subject in builds if builds[subject].kind.name == kind)
                found = [(s, each) for s in subjects for each in outcomes.get(s, ()) if each.name == name]
                require_same_output(found, kind)
            for trial in outcomes.values():
                if any(each.name == name and each.status != "ok" for each in trial):
                    for total in (t.name for t in scenario.totals if name in t.parts):
                        for each in (each for each in trial if each.name == total):
                            each.skip(f"prerequisite_failed:{name}")

    def run_trial(self, round_: Round, subject: str, new_folders: NewFolders) -> Steps:
        trial = self.trial(round_, subject)
        if trial.build.skip_reason:
            return skipped_trial(trial.scenario, trial.build.skip_reason)
        if self.library and trial.scenario.imported:
            if isinstance(
                prepared := self.library.prepared(self.scenarios[round_.scenario], trial.build), str
            ):
                return skipped_trial(trial.scenario, prepared)
            trial = replace(
                trial, prepared=prepared, scenario=replace(trial.scenario, fixture=prepared.fixture)
            )
        if not self.counters:
            return (yield from self.run_in_new_folders(trial, new_folders))
        passes = []
        for counter in self.counters:  # each runs in its own trial, or the tools would count each other
            passes.append((yield from self.run_in_new_folders(replace(trial, counter=counter), new_folders)))
        return [merge_counted(step) for step in zip(*passes, strict=True)]

    def trial(self, round_: Round, subject: str) -> Trial:
        selection, last_full = self.selection, self.full_oracle_rounds
        scenario, build = self.scenarios[round_.scenario], selection.builds[subject]
        metrics = frozenset(selection.lane.contract.metrics_of(self.metrics(round_.scenario)))
        calls = round_.calls or {}
        repeats = {row: count for row, count in calls.items() if count > 1 and scenario.can_rewind}
        is_late = last_full is not None and round_.number > last_full
        deferred = is_late and not repeats and _can_defer(scenario, build)
        scenario = scenario.only(calls) if calls else scenario
        trial = Trial(build, scenario, round_.track, selection.profile, deferred, None, self._rtt_ms, metrics)
        return replace(trial, repeats=repeats)

    def run_in_new_folders(self, trial: Trial, new_folders: NewFolders) -> Steps:
        with new_folders(_scratch_bytes(trial.scenario)) as folders:
            outcomes = yield from run_steps(trial, folders)
            _require_free_disk(outcomes, folders.root.parent)
        self.selection.require_unchanged()
        return outcomes

    @property
    def _rtt_ms(self) -> float:
        return 0 if self.settings.rtt_ms is None else self.settings.rtt_ms


def set_up_vcs_trials(options: Options, catalog: Catalog, probe: bool = True) -> Setup[VcsTrials]:
    """Check the options of a run of scenarios. The caller then calls `check_disk` on the final setup."""
    run_settings, settings = read_settings(RunSettings, options), read_settings(VcsSettings, options)
    scenarios = _choose_scenarios(run_settings, settings, *choose_profile(run_settings, catalog))
    selection, export, library = select_subjects(run_settings, catalog, probe), None, None
    if not any(scenario.has(AgentStep) for scenario in scenarios.values()):
        selection = with_rival(selection, probe)
    if settings.repo:
        scenarios = {name: on_history(scenario) or scenario for name, scenario in scenarios.items()}
    if probe and any(scenario.imported for scenario in scenarios.values()):
        from oakbench.vcs.repositories.library import Library  # libgit2 is slow to load

        library = Library(catalog, selection.seed)
    if settings.repo and probe:
        kinds = {build.subject.kind for build in selection.builds.values()}
        tree, revision = None, None
        if library:
            library.own = library.sources.copied(settings.repo, settings.revision, kinds)
            revision = library.own.choices.facts["revision"]
        if not all(scenario.imported for scenario in scenarios.values()):
            export = ExportedRevision(settings.repo, settings.revision, catalog, selection.workdir)
            tree, revision = export.fixture(kinds, selection.seed), export.revision
        scenarios = on_project(scenarios.values(), tree, library.own if library else None, selection.seed)
        settings = replace(settings, revision=revision)
    selection = replace(selection, settings=replace(selection.settings, scenarios=tuple(scenarios)))
    trials = VcsTrials(selection, settings, scenarios, export, library=library)
    return selection.setup(trials, scenarios, settings)


def _choose_scenarios(
    run_settings: RunSettings, settings: VcsSettings, lane: Lane, profile: Profile
) -> dict[str, Scenario]:
    names = list(run_settings.scenarios or profile.scenarios)
    if settings.repo:
        if lane.repo_scenario is None:
            raise InputError(
                f"--repo: the lane {lane.name} has no repo_scenario; use core, workflow or contention"
            )
        # A resumed run gives its stored names, which end in the digest of the repository.
        names = [
            re.sub(r"@[0-9a-f]{10}$", "", name) for name in run_settings.scenarios or [lane.repo_scenario]
        ]
    elif settings.revision:
        raise InputError("--revision needs --repo")
    variants = (each for name in names for each in lane.variants(name, settings.workers or profile.workers))
    scenarios = {name: lane.sized(name, profile) for name in variants}
    for flag, given, step_type, needed in (
        ("--workers", settings.workers, ParallelStep, "a parallel step"),
        ("--rtt-ms", settings.rtt_ms, ServiceStep, "a server"),
    ):
        if given and run_settings.purpose == "run" and not any(s.has(step_type) for s in scenarios.values()):
            raise InputError(f"{flag} would change nothing, since no chosen scenario has {needed}; drop it")
    return scenarios


def check_disk(setup: Setup[TrialKind], scenarios: Sequence[Scenario]) -> None:
    """Refuse a run that would not fit on the disk. `scenarios` has one entry for each of the plan's."""
    plan, folder = setup.plan, setup.workdir
    largest = max(scenarios, key=lambda scenario: scenario.checkouts * scenario.fixture.disk_bytes)
    at_once = len(plan.subjects) if setup.lockstep else setup.jobs
    needed = at_once * _COPIES * largest.checkouts * largest.fixture.disk_bytes
    free = machine.filesystem(folder)["free_bytes"]
    fix = "free some disk, or choose another --workdir or a smaller --profile"
    if needed > free:
        problem = (
            f"needs about {size(needed)} with its store and its proof, and {folder} has {size(free)} free"
        )
        raise largest.place.at("fixture").error(f"{problem}; {fix}")
    trials = len(plan) // len(scenarios) * len(plan.subjects)
    kept = trials * sum(2 * each.checkouts * each.fixture.disk_bytes for each in scenarios)
    if setup.settings.keep_workdirs and kept > free:
        raise InputError(
            f"--keep-workdirs needs about {size(kept)}, and {folder} has {size(free)} free; {fix}"
        )


def _require_free_disk(outcomes: Iterable[Outcome], folder: Path) -> None:
    """Stop the run if a step failed on a full disk, which is not the subject's fault."""
    for outcome in outcomes:
        if outcome.status in FAILURE_STATUSES and (
            any(words in str(outcome.detail) for words in _DISK_FULL)
            or shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES
        ):
            raise RunStoppedError(f"the disk of the work directory {folder} is full")


def _scratch_bytes(scenario: Scenario) -> int:
    """Estimate the space for a copy of the store and a restored tree.

    There is no upper bound if an agent or a scenario's own command writes files.
    """
    if scenario.has(AgentStep) or any(
        isinstance(s, ExecStep | OperationStep) and s.changes_tree for s in scenario.steps
    ):
        return sys.maxsize
    snapshots = 1 if scenario.imported else scenario.fixture.commits
    return 4 * scenario.checkouts * scenario.fixture.disk_bytes * snapshots


def _can_defer(scenario: Scenario, build: Build) -> bool:
    """Return whether the checks at the end of a trial can verify everything that it stored.

    They cannot if a server, a second checkout or a scenario's own command may have rewritten history.
    """
    if scenario.imported or scenario.has_own_commands or "materialise_id" not in build.kind.queries:
        return False
    return all(
        isinstance(step, EditStep)
        or (isinstance(step, OperationStep) and not (step.into or step.checks or step.undo))
        for step in scenario.steps
    )
