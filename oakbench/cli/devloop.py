"""The `devloop` command."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oakbench.cli import options
from oakbench.cli.output import Exit, check_output, inform, short_path, write_output
from oakbench.errors import InputError, RunStoppedError

if TYPE_CHECKING:
    from oakbench.devloop.gate import Gate
    from oakbench.devloop.setup import GateSetup
    from oakbench.devloop.verdict import Verdict
    from oakbench.runner.resume import StoredRun
    from oakbench.subjects.building import Builder

_BASELINE, _CANDIDATE, _GUARDRAIL = "oak_installed", "oak_local", "git"
_EXITS = {"PASS": Exit.OK, "REGRESSED": Exit.FINDING, "INCONCLUSIVE": Exit.INCONCLUSIVE}


def configure_devloop(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for role, default, with_source in (
        ("baseline", _BASELINE, "the merge base with the main branch"),
        ("candidate", _CANDIDATE, "the working tree"),
    ):
        add(
            f"--{role}",
            metavar="NAME",
            type=options.nonempty,
            help="a subject, a path, a release such as git@2.43.0, or a revision of --source "
            f"(default: {default}, or with --source, {with_source})",
        )
    options.add_lanes(parser)
    add("--explain", action="store_true", help="also say which functions and system calls moved most")
    add(
        "--threshold",
        metavar="SHARE",
        type=options.parse_share,
        help="the worsening to rule out: 10%% (default) or 0.1",
    )
    add(
        "--budget",
        metavar="SECONDS",
        type=options.seconds,
        help="how long to sample before INCONCLUSIVE (default: 120)",
    )
    add(
        "--guardrail",
        metavar="NAME",
        default=_GUARDRAIL,
        help="a third subject, timed in the first rounds for scale (default: git), or none",
    )
    add(
        "--counters", action="store_true", help="also count instructions and system calls, outside the budget"
    )
    add(
        "--count-threshold",
        metavar="SHARE",
        type=options.parse_share,
        help="with --counters, the rise in a count that fails the gate (default: 1%%)",
    )
    options.add_metrics(parser, "the metrics to gate (default: the lane's gated_metrics)")
    add("--operations", metavar="A,B", type=options.names, help="the operations to gate (default: all)")
    add("--format", choices=("table", "markdown", "json"), help="default: by the --output suffix, else table")
    options.add_output(parser)
    options.add_verbose(parser, "every finding, note and next step")
    options.add_scenario_flags(parser)


def execute_devloop(args: argparse.Namespace) -> int:
    """Gate a candidate build against a baseline. Exits 0 for PASS, 1 for REGRESSED and 3 for INCONCLUSIVE."""
    from oakbench.catalog import load_catalog
    from oakbench.cli import progress
    from oakbench.cli.run import show_plan
    from oakbench.devloop.explain import explaining_tools
    from oakbench.devloop.gate import Gate, GateLimits, unmeasurable
    from oakbench.devloop.setup import BUDGET_S, LANE, PURPOSE, THRESHOLD, gate_settings, set_up_lane
    from oakbench.runner import resume
    from oakbench.runner.run import Run

    check_output(args.output)
    args.lanes = args.lanes or (LANE,)
    if args.explain:
        explaining_tools()
    args.screens = None if args.resume else not (args.budget or args.operations)
    args.budget = args.budget or BUDGET_S
    results = options.results_folder(args)
    if args.resume:
        if args.baseline or args.candidate or args.subjects or args.dry_run:
            raise InputError("--resume goes on with the gate's own builds; drop the other flags")
        stored = [resume.newest_run(results, lane, PURPOSE) for lane in args.lanes]
        merged = [_resumed_settings(args, run) for run in stored]
        setups = [set_up_lane(each, load_catalog(each["data"], each["config"])) for each in merged]
        limits = GateLimits(gate_settings(setups[0]).threshold, args.budget, args.runs)
        runs = (Run.resume(setup, run) for setup, run in zip(setups, stored, strict=True))
    else:
        with progress.stop_signals():
            if not (setups := _setups(args)):
                return Exit.OK
        limits = GateLimits(args.threshold or THRESHOLD, args.budget, args.runs)
        if args.dry_run:
            for setup in setups:
                show_plan(setup)
            inform("a gate stops each scenario when it is decided, and goes past these rounds if it is not")
            return Exit.OK
        if verdict := unmeasurable(setups[0], limits):
            return _conclude(verdict, args)
        runs = (Run.start(setup, results) for setup in setups)
    with progress.stop_signals(), Gate(runs, limits) as gate:
        try:
            return _conclude(judge(gate, args.budget, results, args.explain), args)
        except (KeyboardInterrupt, RunStoppedError):
            inform(f"the finished rounds are kept in {results}; --resume goes on from them")
            raise


def _settings(args: argparse.Namespace, lane: str) -> dict[str, Any]:
    from oakbench.devloop import counted

    if args.count_threshold and not args.counters:
        raise InputError("--count-threshold needs --counters")
    return options.settings(args, lane) | {
        "runs": None,
        "threshold": args.threshold,
        "count_threshold": (args.count_threshold or counted.THRESHOLD) if args.counters else None,
        "gated_metrics": args.metrics,
        "gated_operations": args.operations,
        "screens": args.screens,
    }


def _resumed_settings(args: argparse.Namespace, stored: "StoredRun") -> dict[str, Any]:
    """A resumed gate may add a counted pass, and may not change the threshold of one."""
    merged = stored.options_with(_settings(args, stored.manifest["lane"]))
    if before := stored.manifest["settings"].get("count_threshold"):
        if args.count_threshold not in (None, before):
            raise InputError(
                f"cannot resume {stored.run_dir.name}: its count threshold changed from {before} to "
                f"{args.count_threshold}. Undo that, or start a new run without --resume"
            )
        merged["count_threshold"] = before
    return merged


def _setups(args: argparse.Namespace) -> "list[GateSetup]":
    """Build and find the subjects. A dry run builds nothing, and so has no setups if it names a revision."""
    from oakbench.catalog import load_catalog
    from oakbench.cli.run import show_builds
    from oakbench.devloop.setup import check_choices, gate_setups

    if args.subjects and (len(args.subjects) != 2 or args.baseline or args.candidate):
        raise InputError(
            "in a gate, --subjects is BASELINE,CANDIDATE, in place of --baseline and --candidate"
        )
    settings = _settings(args, args.lanes[0])
    guardrail = None if args.guardrail == "none" else args.guardrail
    catalog = load_catalog(settings.get("data"), settings.get("config"))
    builder = options.builder(args, catalog)
    builds = args.subjects or _builds(args, builder)
    if builder:
        check_choices(settings, catalog, args.lanes)
    if args.dry_run and show_builds(builds, catalog, builder):
        return []
    return gate_setups(settings, catalog, args.lanes, builds, guardrail, not args.dry_run, builder)


def _builds(args: argparse.Namespace, builder: "Builder | None") -> tuple[str, str]:
    from oakbench.subjects.revisions import WORKING_TREE

    if builder is None:
        return args.baseline or _BASELINE, args.candidate or _CANDIDATE
    candidate, source = args.candidate or WORKING_TREE, builder.source
    if args.baseline:
        return args.baseline, candidate
    baseline = source.fork_point(source.find(candidate) or source.head)
    inform(f"the baseline is {baseline}, the merge base with the main branch")
    return baseline.short_id, candidate


def judge(gate: "Gate", budget_s: float, results: Path, explains: bool = False) -> "Verdict":
    """Run a gate to its verdict, and show its progress."""
    from oakbench.cli import progress
    from oakbench.devloop.check import Workload
    from oakbench.results.labels import bundled_labels

    started = time.monotonic()  # installs and imports are done, and do not count against the budget
    announced: set[tuple[Workload, str]] = set()
    with progress.bar(budget_s, unit="s") as bar:

        def on_round(workload: Workload, slower: Sequence[tuple[Workload, str]]) -> None:
            for _, operation in (each for each in slower if each not in announced):
                bar.clear()
                label = bundled_labels().operation(operation)
                inform(f'After {time.monotonic() - started:.0f} s: "{label}" is slower.')
            announced.update(slower)
            bar.set_description_str(workload.scenario, refresh=False)
            bar.update(min(round(time.monotonic() - started), budget_s) - bar.n)

        spent_s = gate.sample(started, on_round)
    if gate.count_threshold:
        gate.count(results, lambda workload: inform(f"counting {workload.scenario}"))
    return gate.conclude(spent_s, explains)


def _conclude(verdict: "Verdict", args: argparse.Namespace) -> int:
    from oakbench.devloop.verdict_text import FORMATS, render

    write_output(render(verdict, options.chosen_format(args, FORMATS), args.verbose), args.output)
    if args.output:
        inform(verdict.headline)
    for path in verdict.rows:
        inform(f"rows: {short_path(path)}")
    return _EXITS.get(verdict.verdict, Exit.NOT_MEASURED)
