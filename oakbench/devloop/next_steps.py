"""Writes the commands that end a verdict: to reproduce, resume, explain and bisect."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from oakbench.devloop.check import Finding, State
from oakbench.devloop.evidence import FailedOperation, Result
from oakbench.devloop.setup import LANE, PROFILE, THRESHOLD, GateSetup, gate_settings
from oakbench.devloop.verdict import Verdict
from oakbench.documents import placeholders
from oakbench.results.reader import read_manifest
from oakbench.rows.metrics import TIME
from oakbench.runner.run import Run
from oakbench.subjects.revisions import SHORT_ID, WORKING_TREE
from oakbench.vcs.trials import VcsTrials


def with_next_steps(verdict: Verdict, runs: Mapping[str, Run[VcsTrials]], budget_s: float | None) -> Verdict:
    """Add the commands for the first finding. `budget_s` is for going on, if anything is undecided."""
    if budget_s is not None:
        results = str(next(iter(runs.values())).store.run_dir.parent)
        words = ["--resume", "--lanes", ",".join(runs), "--results", results, "--budget", f"{budget_s:g}"]
        go_on = shlex.join(["oakbench", "devloop", *words])
        verdict = replace(verdict, commands=[go_on], resume_command=go_on)
    if verdict.verdict is not Result.REGRESSED:
        return verdict
    findings: list[FailedOperation | Finding] = [*verdict.broken, *verdict.with_state(State.REGRESSED)]
    worst = findings[0]
    run = runs[worst.lane]
    gate = ["oakbench", "devloop", *_same_builds(run.setup), *_same_work(worst, run.setup, verdict.threshold)]
    if isinstance(worst, Finding):
        gate += ["--operations", worst.operation]
    if metrics := gate_settings(run.setup).gated_metrics:
        gate += ["--metrics", ",".join(metrics)]
    if verdict.count_threshold and (metrics or worst in verdict.counts):
        gate += ["--counters", "--count-threshold", f"{verdict.count_threshold * 100:g}%"]
    replay = ["oakbench", "replay", str(run.store.run_dir), "--scenario", worst.scenario]
    replay += ["--track", worst.track, "--subject", verdict.candidate]
    revisions, advice = _range_to_bisect(run)
    threshold = verdict.count_threshold if worst in verdict.counts else verdict.threshold
    bisect = ["oakbench", "bisect", *revisions, *_same_work(worst, run.setup, threshold)]
    bisect += ["--operations", worst.operation]
    if isinstance(worst, Finding) and worst.metric != TIME:
        bisect += ["--metrics", worst.metric]
    return replace(
        verdict,
        commands=[shlex.join(gate), shlex.join(replay), *verdict.commands],
        explain_command=shlex.join([*gate, "--explain"]) if isinstance(worst, Finding) else None,
        bisect_command=shlex.join(bisect),
        bisect_advice=advice,
    )


def _given(flags: Sequence[tuple[str, str | None]]) -> Iterator[str]:
    for flag, value in flags:
        if value:
            yield from (flag, value)


def _same_work(worst: FailedOperation | Finding, setup: GateSetup, threshold: float | None) -> Iterator[str]:
    """Yield the flags that choose the finding's scenario, without those that only repeat a default."""
    settings, vcs = setup.settings, setup.trials.settings
    return _given(
        [
            ("--lanes", worst.lane if worst.lane != LANE else None),
            ("--profile", settings.profile if settings.profile != PROFILE else None),
            ("--scenarios", worst.scenario),
            ("--track", worst.track if (worst.track,) != setup.trials.selection.profile.tracks else None),
            ("--threshold", f"{threshold * 100:g}%" if threshold and threshold != THRESHOLD else None),
            ("--data", settings.data),
            ("--config", settings.config),
            ("--repo", vcs.repo),
            ("--revision", vcs.revision),
            ("--rtt-ms", str(vcs.rtt_ms) if vcs.rtt_ms else None),
        ]
    )


def _revision_name(source: Mapping[str, Any]) -> str:
    return WORKING_TREE if source["modified"] else str(source["revision"])[:SHORT_ID]


def _source_flags(source: Mapping[str, Any]) -> Iterator[str]:
    return _given(
        [
            ("--source", source["path"]),
            ("--build", source.get("build")),
            ("--artifact", source.get("artifact")),
        ]
    )


def _same_builds(setup: GateSetup) -> Iterator[str]:
    settings = setup.settings
    if settings.revisions:
        yield from _source_flags(next(iter(settings.revisions.values())))
    for flag, name in zip(("--baseline", "--candidate"), settings.subjects or (), strict=False):
        if name in settings.revisions:
            yield from (flag, _revision_name(settings.revisions[name]))
        else:
            yield from (
                flag,
                settings.bins.get(name, settings.copies[name]) if name in settings.copies else name,
            )
    for name, program in settings.bins.items():
        if name not in settings.copies:
            yield from ("--bin", f"{name}={program}")


def _range_to_bisect(run: Run[VcsTrials]) -> tuple[list[str], str | None]:
    """Return the flags that name the source and the two revisions, and what the user must add to them."""
    subjects, builds = read_manifest(run.store.run_dir)["subjects"], run.setup.trials.selection.builds
    ends: list[str | None] = []
    known_source: Mapping[str, Any] | None = None
    for name in run.setup.plan.subjects[:2]:
        source, build = subjects[name]["source"], builds[name]
        if source and source["revision"]:
            known_source = source  # the candidate's, if it has one
            ends.append(_revision_name(source))
        elif build.version and build.kind.build and (tag := build.kind.build.release_tag):
            ends.append(placeholders.fill(tag, {"version": build.version}))
        else:
            ends.append(None)
    advice = [] if known_source else [f"in a clone of the source of {build.kind.description}"]
    good, bad = ends
    if not good or not bad or good == bad:
        good, bad = "GOOD", "BAD"
        advice.append("with the builds' revisions in place of GOOD and BAD")
    flags = [*_source_flags(known_source or {"path": "."}), "--good", good, "--bad", bad]
    return flags, ", and ".join(advice) or None
