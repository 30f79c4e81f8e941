"""The `devloop` command."""

import argparse
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oakbench.cli import options
from oakbench.cli.output import Exit, check_output, inform, write_output
from oakbench.errors import InputError, RunStoppedError

if TYPE_CHECKING:
    from oakbench.devloop.gate import Gate
    from oakbench.devloop.setup import GateSetup
    from oakbench.devloop.verdict import Verdict
    from oakbench.runner.resume import StoredRun

_BASELINE, _CANDIDATE, _GUARDRAIL = "oak_installed", "oak_local", "git"
_EXITS = {"PASS": Exit.OK, "REGRESSED": Exit.FINDING, "INCONCLUSIVE": Exit.INCONCLUSIVE}


def _seconds(text: str) -> float:
    seconds = options.parse_quantity(text, "s")
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return seconds


def configure_devloop(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for role, default in (("baseline", _BASELINE), ("candidate", _CANDIDATE)):
        add(
            f"--{role}",
            metavar="NAME",
            type=options.nonempty,
            help=f"a subject, a path, or a release such as git@2.43.0 (default: {default})",
        )
    add(
        "--lanes",
        metavar="A,B",
        type=options.names,
        default=("core",),
        help="the lanes to gate (default: core)",
    )
    add(
        "--threshold",
        metavar="SHARE",
        type=options.parse_share,
        help="the worsening to rule out: 10%% (default) or 0.1",
    )
    add(
        "--budget",
        metavar="SECONDS",
        type=_seconds,
        help="how long to sample before INCONCLUSIVE (default: 120)",
    )
    add(
        "--guardrail",
        metavar="NAME",
        default=_GUARDRAIL,
        help="timed in the first rounds (default: git), or none",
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
    options.add_scenario_flags(parser)


def execute_devloop(args: argparse.Namespace) -> int:
    """Gate a candidate build against a baseline. Exits 0 for PASS, 1 for REGRESSED and 3 for INCONCLUSIVE."""
    from oakbench.catalog import load_catalog
    from oakbench.cli import progress
    from oakbench.cli.run import show_plan
    from oakbench.devloop.gate import Gate, GateLimits, unmeasurable
    from oakbench.devloop.setup import BUDGET_S, PURPOSE, THRESHOLD, gate_settings, set_up_lane
    from oakbench.documents.data_folders import absolute
    from oakbench.runner import resume
    from oakbench.runner.run import Run

    check_output(args.output)
    args.screens = None if args.resume else not (args.budget or args.operations)
    args.budget = args.budget or BUDGET_S
    results = absolute(args.results)
    if args.resume:
        if args.baseline or args.candidate or args.subjects or args.dry_run:
            raise InputError("--resume goes on with the gate's own builds; drop the other flags")
        stored = [resume.newest_run(results, lane, PURPOSE) for lane in args.lanes]
        merged = [_resumed_settings(args, run) for run in stored]
        setups = [set_up_lane(each, load_catalog(each["data"], each["config"])) for each in merged]
        limits = GateLimits(gate_settings(setups[0]).threshold, args.budget, args.runs)
        runs = (Run.resume(setup, run) for setup, run in zip(setups, stored, strict=True))
    else:
        setups = _setups(args)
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
            return _conclude(_judge(gate, args), args)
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
    from oakbench.catalog import load_catalog
    from oakbench.devloop.setup import gate_setups

    if args.subjects and (len(args.subjects) != 2 or args.baseline or args.candidate):
        raise InputError(
            "in a gate, --subjects is BASELINE,CANDIDATE, in place of --baseline and --candidate"
        )
    baseline, candidate = args.subjects or (args.baseline or _BASELINE, args.candidate or _CANDIDATE)
    settings = _settings(args, args.lanes[0])
    guardrail = None if args.guardrail == "none" else args.guardrail
    catalog = load_catalog(settings.get("data"), settings.get("config"))
    return gate_setups(
        settings, catalog, args.lanes, (baseline, candidate), guardrail, probe=not args.dry_run
    )


def _judge(gate: "Gate", args: argparse.Namespace) -> "Verdict":
    from oakbench.cli import progress
    from oakbench.devloop.check import Workload
    from oakbench.documents.data_folders import absolute

    started = time.monotonic()  # installs and imports are done, and do not count against the budget
    announced: set[tuple[Workload, str]] = set()
    with progress.bar(args.budget, unit="s") as bar:

        def on_round(workload: Workload, slower: Sequence[tuple[Workload, str]]) -> None:
            for found, operation in (each for each in slower if each not in announced):
                bar.clear()
                inform(
                    f"after {time.monotonic() - started:.0f} s: {operation} is slower, in {found.scenario}"
                )
            announced.update(slower)
            bar.set_description_str(workload.scenario, refresh=False)
            bar.update(min(round(time.monotonic() - started), args.budget) - bar.n)

        spent_s = gate.sample(started, on_round)
    if gate.count_threshold:
        gate.count(absolute(args.results), lambda workload: inform(f"counting {workload.scenario}"))
    return gate.conclude(spent_s)


def _conclude(verdict: "Verdict", args: argparse.Namespace) -> int:
    from oakbench.devloop.verdict import FORMATS

    write_output(FORMATS[options.chosen_format(args, FORMATS)](verdict), args.output)
    if args.output:
        inform(verdict.headline)
    for path in verdict.rows:
        inform(f"rows: {path}")
    return _EXITS.get(verdict.verdict, Exit.NOT_MEASURED)
