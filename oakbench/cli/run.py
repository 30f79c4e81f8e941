"""The command `run`, and the code that other commands share with it to run rounds and print a report."""

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oakbench.cli import agent_options, options
from oakbench.cli.output import Exit, complain, exit_for, inform, short_path, show, show_table, write_output
from oakbench.documents.units import plural
from oakbench.errors import InputError

if TYPE_CHECKING:
    from oakbench.agent_workflow.trials import SolverTrials
    from oakbench.catalog import Catalog
    from oakbench.runner.plan import Round
    from oakbench.subjects.building import Builder
    from oakbench.trial_kinds import AnyRun, AnySetup

_PAGE = "report.html"
_KEPT_ON_WORKERS = "on the workers; the manifest has each one's `workdir`"


def configure_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "lane", help="the set of scenarios to run, such as core; `oakbench list lanes` shows them"
    )
    options.add_scenario_flags(parser)
    options.add_verbose(parser)
    options.add_scheduler(parser)
    agent_options.add(parser)


def execute_run(args: argparse.Namespace) -> int:
    """Measure version control systems on a lane (a set of scenarios), store the rows and compare them."""
    run = start_or_resume(args, options.settings(args, args.lane) | agent_options.settings(args))
    return report_run(run, args.verbose) if run else Exit.OK


def start_or_resume(args: argparse.Namespace, settings: dict[str, Any]) -> "AnyRun | None":
    """Start or resume a run, and return it once finished. For --dry-run, print the plan and return None."""
    from oakbench.cli import progress
    from oakbench.runner import resume
    from oakbench.runner.run import Run
    from oakbench.trial_kinds import set_up, solver_trials

    results, stored = options.results_folder(args), None
    settings = settings | {"scheduler": args.scheduler}
    if args.source or args.build or args.artifact or any("/" in name for name in args.subjects or ()):
        from oakbench.catalog import load_catalog, naming

        catalog = load_catalog(settings.get("data"), settings.get("config"))
        builder = options.builder(args, catalog)
        if not args.subjects:
            raise InputError("--source needs --subjects, which names its revisions")
        if args.dry_run and show_builds(args.subjects, catalog, builder):
            return None
        with progress.stop_signals():
            choices = {choice.text: choice for choice in naming.choose(args.subjects, catalog, builder)}
        settings |= naming.subject_options(choices, catalog, settings["bins"])
    if args.resume:
        stored = resume.newest_run(results, settings["lane"])
        if stored.manifest["settings"].get("live") and not settings.get("live"):
            raise InputError(
                f"{stored.run_dir.name} used a real model; to spend more on it, say --live again"
            )
        settings = stored.options_with(settings)
    if args.dry_run:
        show_plan(set_up(settings, probe=False))
        return None
    with progress.stop_signals(), contextlib.ExitStack() as stack:
        client = None
        if scheduler := settings.get("scheduler"):
            from oakbench.cluster.dask_client import DaskClient
            from oakbench.cluster.driver import Driver

            client = stack.enter_context(contextlib.closing(DaskClient(scheduler)))
        setup = set_up(settings)
        run = Run.resume(setup, stored) if stored else Run.start(setup, results)
        with run, progress.resumable(run):
            for warning in run.warnings:
                complain(warning)
            inform(_summary(run.setup))
            if reruns := sum(map(len, run.reruns.values())):
                inform(f"{plural(reruns, 'trial')} that ended in api_error or infra_error will run again")
            if solvers := solver_trials(setup):
                inform(_describe_agent_trials(solvers, run.remaining()))
            with progress.bar(len(run.setup.plan), len(run.finished) - len(run.reruns)) as bar:
                run.run_remaining(lambda _: bar.update(), Driver(client, run, complain) if client else None)
            run.finish()
    return run


def _summary(setup: "AnySetup") -> str:
    from oakbench.reporting.markup import WIDTH
    from oakbench.reporting.wording import listing

    builds = setup.trials.selection.builds.values()
    names = [f"{b.name} {b.version or ''}".strip() for b in builds if b.program]
    counts = f"{plural(setup.plan.rounds, 'round')} of {setup.trials.summary}"
    lines = [f"Running {counts}, with {listing(names, most)}" for most in range(len(names), 0, -1)]
    return (
        next((line for line in lines if len(line) <= WIDTH), lines[-1])
        if lines
        else f"No subject was found for {counts}"
    )


def _describe_agent_trials(trials: "SolverTrials", rounds: Iterable["Round"]) -> str:
    """Describe the trials that the agents are about to run, and what they may cost."""
    from oakbench.agent_workflow.setup import is_metered

    agent_setup = trials.agent_setup
    count = sum(
        not trials.skip_reason(round_.scenario, subject)
        for round_ in rounds
        if round_.scenario in trials.variants
        for subject in round_.order
    )
    labels = []
    for variant in agent_setup.variants:
        if variant.build.program:
            name = " with ".join(dict.fromkeys(filter(None, (variant.solver, variant.agent))))
            labels.append(f"{name} ({variant.model})" if variant.model else name)
    agents = ", ".join(dict.fromkeys(labels))
    words = f"{plural(count, 'trial')} of {agents or 'no agent'}"
    if not agent_setup.live:
        return f"{words}; no real model is used without --live"
    cost, tokens = agent_setup.settings.max_cost_usd, agent_setup.max_tokens
    caps = " or ".join(([f"${cost:g}"] if cost else []) + ([plural(tokens, "token")] if tokens else []))
    words = f"live: {words}; it stops at {caps}"
    if not agent_setup.has_chosen_cap:
        words += " (--max-tokens or --max-cost-usd changes that)"
    if agent_setup.settings.allow_network or agent_setup.settings.no_sandbox:
        for name, build in agent_setup.builds.items():
            if not is_metered(build.agent):
                words += f"; {name} has no endpoint and no adapter, so what it spends is not counted"
    return words


def show_builds(names: Iterable[str], catalog: "Catalog", builder: "Builder | None") -> bool:
    """For --dry-run, print the revisions among these subjects, and return whether there are any."""
    from oakbench.catalog.naming import find_revision

    revisions = [(name, found) for name in names if (found := find_revision(name, catalog, builder))]
    if revisions:
        show_table(revisions, ["subject", "the revision to build"])
        inform("the plan depends on these builds, which a dry run does not make")
    return bool(revisions)


def show_plan(setup: "AnySetup") -> None:
    from oakbench.trial_kinds import solver_trials

    show(f"{_summary(setup)}; seed {setup.plan.seed}\n")
    if solvers := solver_trials(setup):
        show(f"{_describe_agent_trials(solvers, setup.plan)}\n")
    show_table(
        [(b.name, b.program or f"skipped: {b.skip_reason}") for b in setup.trials.selection.builds.values()],
        ["subject", "program"],
    )
    show("\nround, scenario, track: order")
    for round_ in setup.plan:
        show(f"{round_.number} {round_.scenario} {round_.track}: {' '.join(round_.order)}")
    if solvers and (in_images := solvers.in_images()):
        show("")
        show_table(in_images, ["will run in an image, if it can be had", "from"])
    if solvers and (skipped := _skipped_trials(solvers)):
        show("")
        show_table(skipped, ["will be skipped", "why"])


def _skipped_trials(trials: "SolverTrials") -> list[tuple[str, str]]:
    """Return each task or scenario with what is known, before any trial, to keep a solver from it."""
    subjects = [name for name, build in trials.selection.builds.items() if build.program]
    reasons = ((name, trials.skip_reason(name, subject)) for name in trials.variants for subject in subjects)
    return list(dict.fromkeys((trials.base_names[name], reason) for name, reason in reasons if reason))


def report_run(run: "AnyRun", verbose: bool) -> int:
    from oakbench.results.reader import RowsFile
    from oakbench.rows import ended_in_error
    from oakbench.trial_kinds import solver_trials

    solvers = solver_trials(run.setup)
    code = show_report(run.store.rows_path, verbose)
    if solvers and (errors := sum(map(ended_in_error, RowsFile(run.store.rows_path)))):
        inform(f"{plural(errors, 'trial')} ended in api_error or infra_error; --resume runs only those again")
    if solvers and solvers.agent_setup.live:
        inform(str(solvers.run_context.spending))
    if run.setup.settings.keep_workdirs:
        inform(f"work directories: {_KEPT_ON_WORKERS if run.setup.settings.scheduler else run.folder.path}")
    return code


def show_report(rows: Path, verbose: bool = False) -> int:
    """Print a finished run's report, and write its page beside the rows."""
    from oakbench.execution.forked import map_in_processes
    from oakbench.reporting.formats import render_table
    from oakbench.reporting.page import render_html
    from oakbench.reporting.report import build_report
    from oakbench.reporting.samples import Samples
    from oakbench.results.reader import RowsFile

    report = build_report([Samples(RowsFile(rows), map_in_processes)])
    show(f"\n{render_table(report, verbose)}\n")
    write_output(render_html(report), page := rows.with_name(_PAGE))
    inform(f"rows: {short_path(rows)}")
    inform(f"page: {short_path(page)}")
    if (code := exit_for(report.statuses)) is Exit.NOT_MEASURED:
        complain("nothing was measured; `oakbench doctor` shows what is missing")
    return code
