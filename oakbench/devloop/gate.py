"""Runs a gate, with one run for each lane under one budget, and draws up its verdict."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from oakbench.devloop.check import Finding, State, Workload
from oakbench.devloop.counted import CountedPass
from oakbench.devloop.evidence import (
    ControlRounds,
    FailedOperation,
    GateEvidence,
    Result,
    gated_metrics,
    sample,
)
from oakbench.devloop.explain import Explanation, explain, explaining_tools
from oakbench.devloop.next_steps import with_next_steps
from oakbench.devloop.setup import (
    BUDGET_S,
    THRESHOLD,
    GateSetup,
    counted_setup,
    gate_settings,
    gated_lane,
    selected_scenarios,
)
from oakbench.devloop.verdict import (
    OUTPUT_METRICS,
    BuildIdentity,
    OutputChange,
    Verdict,
    read_output_change,
    store_output_changes,
)
from oakbench.devloop.verdict_text import render
from oakbench.environment import is_script
from oakbench.errors import RunStoppedError
from oakbench.execution.counters import COUNTED_METRICS, find_counters
from oakbench.reporting.disclosures import describe_projects
from oakbench.results import reader
from oakbench.results.labels import Labels
from oakbench.results.reader import RowsFile
from oakbench.rows import Row
from oakbench.rows.metrics import TIME
from oakbench.runner.plan import MAX_ROUNDS
from oakbench.runner.rounds import RoundOutcomes
from oakbench.runner.run import Run
from oakbench.subjects.discovery import subject_provenance
from oakbench.vcs.trials import VcsTrials

_BUDGET_MARGIN = 1.5
"""An estimate of the budget is more often too low than too high."""
_MOST_EXPLAINED = 3
_STORED = {"json": "verdict.json", "markdown": "verdict.md"}
OnRound = Callable[[Workload], None]


@dataclass(frozen=True, slots=True)
class GateLimits:
    threshold: float = THRESHOLD
    budget_s: float = BUDGET_S
    max_rounds: int | None = None


def workloads_of(setups: Iterable[GateSetup]) -> list[Workload]:
    return [
        Workload(setup.settings.lane, scenario, track)
        for setup in setups
        for scenario, track in itertools.product(selected_scenarios(setup), setup.plan.tracks)
    ]


def new_evidence(setups: Sequence[GateSetup], arms: tuple[str, str], threshold: float) -> GateEvidence:
    """Return the evidence of a gate that has run no round yet."""
    builds = setups[0].trials.selection.builds
    kinds = [builds[name].kind.name for name in setups[0].plan.subjects[:2]]
    by_lane = {setup.settings.lane: setup for setup in setups}

    def is_screened(workload: Workload, operation: str) -> bool:
        setup = by_lane[workload.lane]
        screens = gate_settings(setup).screens
        return screens and setup.trials.selection.profile.is_screened(kinds[1], workload.scenario, operation)

    lanes = {name: gated_lane(setup) for name, setup in by_lane.items()}
    repeats = {name: setup.trials.selection.profile.repeats for name, setup in by_lane.items()}
    return GateEvidence(lanes, workloads_of(setups), arms, set(kinds), threshold, repeats, is_screened)


def unmeasurable(setup: GateSetup, limits: GateLimits) -> Verdict | None:
    """Return a verdict at once if a build is missing, or would start another copy of its system.

    A candidate that exists and does not work is left to the gate, which calls it a regression.
    """
    baseline, candidate = (setup.trials.selection.builds[name] for name in setup.plan.subjects[:2])
    absent = [baseline] if baseline.program is None else []
    if not candidate.installed or candidate.starts_other_copy:
        absent.append(candidate)
    if not absent:
        return None
    warnings = [f"{build.name}: {build.skip_reason}" for build in absent]
    return Verdict(
        Result.NOT_MEASURED,
        baseline.name,
        candidate.name,
        limits.threshold,
        limits.budget_s,
        0,
        versions={build.name: build.version for build in (baseline, candidate)},
        builds=_arms(
            setup,
            {
                build.name: subject_provenance(build, setup.trials.selection.catalog)
                for build in (baseline, candidate)
            },
        ),
        warnings=warnings,
    )


def _arms(setup: GateSetup, subjects: Mapping[str, Mapping[str, Any]]) -> dict[str, BuildIdentity]:
    """Identify the baseline and the candidate, given the manifest's table of `subjects`."""
    arms = {}
    for name in setup.plan.subjects[:2]:
        entry, source = subjects[name], subjects[name]["source"] or {}
        path = entry["path"] or setup.trials.selection.builds[name].subject.bin
        arms[name] = BuildIdentity(path, entry["version"], source.get("revision"), source.get("modified"))
    return arms


class Gate:
    """One gate. It counts the stored rounds of resumed runs, and closes its runs after a `with` block."""

    def __init__(self, runs: Iterable[Run[VcsTrials]], limits: GateLimits) -> None:
        self._limits = limits
        with contextlib.ExitStack() as stack:
            self._runs = {run.setup.settings.lane: stack.enter_context(run) for run in runs}
            self._setups = [run.setup for run in self._runs.values()]
            first = self._setups[0]
            self._settings = gate_settings(first)
            self._subjects = first.plan.subjects
            self._lanes = {setup.settings.lane: gated_lane(setup) for setup in self._setups}
            self.count_threshold = self._settings.count_threshold
            self._uncounted: list[FailedOperation] = []
            self._evidence = new_evidence(
                self._setups, (self._subjects[0], self._subjects[1]), limits.threshold
            )
            self._control = ControlRounds(self._subjects, first.trials.selection.catalog.metrics[TIME])
            self._counts: list[Finding] = []
            self._warnings = [warning for run in self._runs.values() for warning in run.warnings]
            if not first.plan.shuffle:
                self._warnings.append(
                    "the order is fixed, which favours one arm: the error rates do not hold"
                )
            self._rows = [str(run.store.rows_path) for run in self._runs.values()]
            self._add_stored_rounds()
            self._stack = stack.pop_all()

    def _add_stored_rounds(self) -> None:
        for lane, run in self._runs.items():
            stored = RowsFile(run.store.rows_path)
            for key, group in itertools.groupby(stored, lambda r: (r["scenario"], r["track"], r["round"])):
                rows = list(group)
                self._evidence.add_round(Workload(lane, *key[:2]), rows)
                self._control.add_round(rows)

    def count(self, results_dir: Path, on_round: OnRound) -> None:
        """Make the counted pass, as a run of its own so that its rows never mix with timed ones."""
        assert self.count_threshold is not None
        counters, missing = find_counters()
        self._warnings += missing
        lacking = COUNTED_METRICS.difference(*(counter.metrics for counter in counters))
        for workload in workloads_of(self._setups):
            self._uncounted += [
                FailedOperation(
                    *workload, "every operation", self._subjects[1], f"no {name}", "nothing here can count it"
                )
                for name in self._lanes[workload.lane].contract.gated_metrics
                if name in lacking
            ]
        for name in self._subjects[:2]:
            program = self._setups[0].trials.selection.builds[name].program
            self._warnings += [
                f"{name}: {c.blind_spot}" for c in counters if c.blind_spot and is_script(program)
            ]
        if not counters:
            return
        for setup in self._setups:
            with Run.start(
                counted_setup(setup, counters, self._subjects[:2]), results_dir, latest=False
            ) as run:
                counting = CountedPass(run, self._lanes[setup.settings.lane], self.count_threshold)
                self._counts += counting.findings(
                    workloads_of([setup]), on_round, self._settings.gated_operations
                )
                run.finish()
            self._warnings += counting.warnings
            self._uncounted += counting.unjudged
            self._rows.append(str(run.store.rows_path))

    def sample(
        self, started: float, on_round: Callable[[Workload, Sequence[tuple[Workload, str]]], None]
    ) -> float:
        """Run rounds until all is decided or the budget ends. Return the seconds since `started`.

        Before each round, `on_round` gets its workload and the operations that are known to be slower.
        """

        def run_round(workload: Workload, number: int, calls: Mapping[str, int] | None) -> list[Row]:
            on_round(workload, self._evidence.slower_operations)
            run = self._runs[workload.lane]
            round_ = replace(run.setup.plan.round(workload.scenario, workload.track, number), calls=calls)
            arms = self._subjects[:2]
            kinds = [run.setup.trials.selection.builds[name].kind for name in arms]

            def store_changes(outcomes: RoundOutcomes) -> None:
                store_output_changes(run.store.run_dir, round_, kinds, outcomes[arms[0]], outcomes[arms[1]])

            rows = run.run_round(round_, store_changes)
            self._control.add_round(rows)
            return rows

        most = self._limits.max_rounds or MAX_ROUNDS
        sample(self._evidence, run_round, lambda: time.monotonic() - started, self._limits.budget_s, most)
        return time.monotonic() - started

    def conclude(self, spent_s: float, explains: bool = False) -> Verdict:
        """Return the verdict, and store it beside each lane's rows."""
        evidence, limits = self._evidence, self._limits
        checks = [check.finding() for checks in evidence.checks.values() for check in checks.values()]
        counts = [finding for finding in self._counts if self._is_selected(finding)]
        unjudged = [*evidence.unjudged, *self._uncounted, *self._never_measured([*checks, *counts])]
        result = self._result(counts, bool(unjudged))
        is_open = any(map(evidence.is_open, evidence.checks))
        needs_time = is_open and (result is Result.REGRESSED or not unjudged)
        more_s = 10 * math.ceil(max(_BUDGET_MARGIN * evidence.seconds_to_settle(), 1) / 10)
        manifest = reader.read_manifest(next(iter(self._runs.values())).store.run_dir)
        verdict = Verdict(
            verdict=result,
            baseline=self._subjects[0],
            candidate=self._subjects[1],
            threshold=limits.threshold,
            budget_s=limits.budget_s,
            spent_s=round(spent_s, 1),
            versions={name: build.version for name, build in self._setups[0].trials.selection.builds.items()},
            builds=_arms(self._setups[0], manifest["subjects"]),
            count_threshold=self.count_threshold,
            rounds=evidence.rounds.total(),
            budget_needed_s=10 * math.ceil(max(spent_s, limits.budget_s) / 10) + more_s
            if needs_time
            else None,
            broken=list(evidence.broken),
            unjudged=unjudged,
            capability_gaps=list(evidence.gaps),
            checks=checks,
            counts=counts,
            output_changes=list(self._output_changes(checks)),
            noise_floor=self._control.noise,
            guardrail=next(iter(self._subjects[3:]), None),
            against_guardrail=self._control.against_guardrail,
            warnings=[
                *self._warnings,
                *describe_projects(manifest),
                *self._control.warnings,
                *self._unmeasured(checks),
            ],
            rows=self._rows,
            labels={
                lane: Labels.of_run(reader.read_manifest(run.store.run_dir), lane, ())
                for lane, run in self._runs.items()
            },
        )
        verdict = with_next_steps(verdict, self._runs, max(more_s, limits.budget_s) if needs_time else None)
        if explains:
            verdict = replace(verdict, explanations=list(self._explanations(verdict)), explain_command=None)
        for run in self._runs.values():
            _store(verdict, run)
        return verdict

    def _explanations(self, verdict: Verdict) -> Iterator[Explanation]:
        """Explain the operations that regressed most, or else those that were asked for or that moved."""
        found = verdict.with_state(State.REGRESSED)
        if not found:
            found = [*verdict.with_state(State.CHANGED), *verdict.with_state(State.UNDECIDED)]
            found += [*verdict.checks, *verdict.counts] if self._settings.gated_operations else []
        places = dict.fromkeys((f.lane, f.scenario, f.track, f.operation) for f in found)
        for lane, scenario, track, operation in itertools.islice(places, _MOST_EXPLAINED):
            run = self._runs[lane]
            setup = counted_setup(run.setup, explaining_tools(), self._subjects[:2])
            with Run.start(setup, run.store.run_dir.parent, latest=False) as counted:
                yield explain(counted, scenario, track, operation)
                counted.finish()

    def _result(self, counts: Sequence[Finding], any_unjudged: bool) -> Result:
        result = self._evidence.result
        if any(finding.state is State.REGRESSED for finding in counts):
            return Result.REGRESSED
        if result is Result.NOT_MEASURED and any(self._is_gated(finding) for finding in counts):
            result = Result.PASS  # only counts were chosen
        if result is Result.NOT_MEASURED and self._evidence.compared_pairs and any_unjudged:
            return Result.INCONCLUSIVE  # both builds ran, and the chosen metrics were null
        return Result.INCONCLUSIVE if result is Result.PASS and any_unjudged else result

    def _is_selected(self, finding: Finding) -> bool:
        chosen = self._settings.gated_operations
        return chosen is None or finding.operation in chosen

    def _is_gated(self, finding: Finding) -> bool:
        return finding.metric in (m.name for m in gated_metrics(self._lanes[finding.lane], finding.operation))

    def _never_measured(self, findings: Sequence[Finding]) -> Iterator[FailedOperation]:
        """A gate cannot pass on a metric or an operation that was asked for by name and never compared."""
        settings, workload = self._settings, workloads_of(self._setups)[0]
        gated = [finding for finding in findings if self._is_gated(finding)]
        for name in settings.gated_metrics or ():
            if not any(finding.metric == name for finding in gated):
                yield FailedOperation(
                    *workload, "every operation", self._subjects[1], f"no {name}", "it was never measured"
                )
        for name in settings.gated_operations or ():
            if not any(finding.operation == name for finding in gated):
                yield FailedOperation(
                    *workload, name, self._subjects[1], "not compared", "it has no gated metric"
                )

    def _output_changes(self, checks: Sequence[Finding]) -> Iterator[OutputChange]:
        """Yield the stored diff of each operation whose output is known to have changed."""
        moved = (
            f for f in checks if f.state not in (State.PASSED, State.SCREENED) and f.metric in OUTPUT_METRICS
        )
        for lane, *step in dict.fromkeys((f.lane, f.scenario, f.track, f.operation) for f in moved):
            if diff := read_output_change(self._runs[lane].store.run_dir, *step):
                yield OutputChange(lane, step[0], step[1], step[2], diff)

    def _unmeasured(self, checks: Sequence[Finding]) -> Iterator[str]:
        if not checks or self._evidence.broken or self._evidence.unjudged:
            return
        for setup in self._setups:
            contract = self._lanes[setup.settings.lane].contract
            judged = {check.metric for check in checks if check.lane == contract.lane}
            judged.add("history_snapshots")  # only a scenario with an `exec` has it
            for name in contract.gated_metrics:
                if name not in judged and name not in COUNTED_METRICS and not self._settings.gated_operations:
                    yield f"{name} was not gated, because nothing in the {contract.lane} lane measured it"

    @property
    def round_seconds(self) -> Mapping[Workload, Sequence[float]]:
        """How long each round took that this gate has run."""
        return self._evidence.seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _store(verdict: Verdict, run: Run[VcsTrials]) -> None:
    try:
        for form, name in _STORED.items():
            (run.store.run_dir / name).write_text(render(verdict, form) + "\n", encoding="utf-8")
    except OSError as error:
        raise RunStoppedError(f"{run.store.run_dir}: {error.strerror}") from error
    run.finish()
