"""The `compare` command, and the flags that other commands share with it to time a user's own command."""

import argparse
from typing import TYPE_CHECKING

from oakbench.cli import options
from oakbench.cli.output import Exit, check_output, complain, exit_for, inform, short_path, write_output
from oakbench.errors import InputError

if TYPE_CHECKING:
    from oakbench.comparisons.commands import SamplingLimits
    from oakbench.comparisons.parameters import Groups

STEPS = {
    "setup": ("-s", "run this before the first run; a server that it starts lives until the last"),
    "prepare": ("-p", "run this before each run"),
    "check": (None, "run this after each run, with that run's output as its input; it must exit 0"),
    "conclude": ("-C", "run this after each run and its check"),
    "cleanup": ("-c", "run this after the last run"),
}
"""The untimed commands around a timed one, each with its short flag and its help."""
_FORMATS = ("table", "markdown", "json", "html")


def add_command_flags(parser: argparse.ArgumentParser, cwd_help: str, action: str = "store") -> None:
    """Add the flags that say how a user's own command is run and checked."""
    add = parser.add_argument
    add("--cwd", metavar="DIR", type=options.nonempty, help=cwd_help)
    for step, (short, text) in STEPS.items():
        add(f"--{step}", *filter(None, [short]), metavar="CMD", action=action, help=text)
    add("--same-output", action="store_true", default=None, help="require the same stdout as from the first")
    add(
        "--shell",
        "-S",
        type=options.nonempty,
        help="the shell that runs the timed commands, or none (default: sh, only if one needs a shell)",
    )
    add("-N", dest="shell", action="store_const", const="none", help="the same as --shell none")


def configure_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("commands", metavar="COMMAND", nargs="*", type=options.nonempty, help="a command line, in quotes")
    add_command_flags(parser, "where to run them (default: the current folder)", "append")
    add("--runs", "-r", metavar="N", type=options.rounds, help="run each exactly N times")
    add("--min-runs", "-m", metavar="N", type=options.rounds, help="run each at least N times (default: 10)")
    add("--max-runs", "-M", metavar="N", type=options.rounds, help="run each at most N times")
    add(
        "--warmup", "-w", metavar="N", type=options.count, default=0, help="first run each N times, uncounted"
    )
    add(
        "--budget",
        metavar="SECONDS",
        type=options.seconds,
        help="when to give up without an answer (default: 5 for each command, and more for slow ones)",
    )
    add("--timeout", metavar="SECONDS", type=options.seconds, help="fail a command that runs for longer")
    add(
        "--parameter-list",
        "-L",
        nargs=2,
        metavar=("VAR", "VALUES"),
        action="append",
        default=[],
        help="put each of the comma-separated values in place of {VAR}; may be repeated",
    )
    add("--parameter-scan", "-P", nargs=3, metavar=("VAR", "MIN", "MAX"), help="likewise, for a range")
    add("--parameter-step-size", "-D", metavar="DELTA", help="the step of that range (default: 1)")
    add(
        "--command-name",
        "-n",
        metavar="NAME",
        type=options.nonempty,
        action="append",
        default=[],
        help="a name for the next command; may be repeated",
    )
    add("--explain", action="store_true", help="also say which functions and system calls differ most")
    add("--format", choices=_FORMATS, help="default: by the --output suffix, else table")
    options.add_output(parser)
    options.add_results(parser)
    add("--seed", metavar="N", type=int, help="the seed for the order in each round (default: 0)")
    parser.set_defaults(intermixed=True)


def execute_compare(args: argparse.Namespace) -> int:
    """Time commands in turn until it is known how each compares with the first. Exits 1 if one fails."""
    from oakbench.cli import progress
    from oakbench.command_trials import LANE, METRICS, NO_TIMEOUT_S, CommandSettings, set_up_commands
    from oakbench.comparisons.commands import command_run, sample_commands
    from oakbench.reporting import commands as short_report
    from oakbench.reporting import markup
    from oakbench.reporting.formats import FORMATS
    from oakbench.reporting.report import build_report
    from oakbench.reporting.samples import Samples
    from oakbench.results.reader import ROWS, RowsFile
    from oakbench.runner.setup import RunSettings

    check_output(args.output)
    groups, limits, form = _groups(args), _limits(args), options.chosen_format(args, _FORMATS)
    if args.explain and form not in ("table", "markdown"):
        raise InputError(f"--explain has no place in the {form} report; choose table or markdown")
    if args.explain:
        from oakbench.devloop.explain import explaining_tools

        explaining_tools()
    commands = {name: command for group in groups.values() for name, command in group.items()}
    if len(commands) == 1 and (args.same_output or args.explain):
        raise InputError("--same-output and --explain need a second command")
    setup = set_up_commands(
        commands,
        CommandSettings(args.shell, bool(args.same_output), args.timeout or NO_TIMEOUT_S),
        RunSettings(LANE, runs=args.runs, seed=args.seed, purpose="compare", stops_early=not args.runs),
    )
    results, comparisons = options.results_folder(args), max(len(commands) - len(groups), 1)
    total = len(groups) * (args.runs + bool(args.warmup)) if args.runs else None
    with progress.stop_signals(), command_run(setup, results, True) as run, progress.bar(total) as bar:
        for scenario, group in groups.items():
            sample_commands(run, scenario, list(group), limits, comparisons, bar.update)
    for warning in setup.trials.warnings:
        complain(warning)
    rows = results / run.store.run_id / ROWS
    is_short = form in ("table", "markdown")
    report = build_report([Samples(RowsFile(rows))], metrics=METRICS if is_short else None)
    if is_short:
        blocks = list(short_report.blocks(report, as_table=form == "markdown"))
        if args.explain:
            from oakbench.comparisons.explaining import explain_commands

            with progress.stop_signals():
                blocks += explain_commands(setup, report, results)
        write_output(
            markup.as_markdown(blocks) if form == "markdown" else markup.as_terminal(blocks), args.output
        )
    else:
        write_output(FORMATS[form](report), args.output)
    if args.output or not is_short:
        for line in (
            *report.warnings,
            *(f"`{p.subject}` is not ranked: {p.reason}" for p in report.problems),
        ):
            complain(line)
    inform(f"rows: {short_path(rows)}")
    return Exit.FINDING if setup.trials.warnings else exit_for(report.statuses)


def _groups(args: argparse.Namespace) -> "Groups":
    from oakbench.comparisons.parameters import listed_values, name_commands, scanned_values
    from oakbench.documents.paths import absolute

    if not args.commands:
        raise InputError("name the commands to compare, each in quotes: oakbench compare 'CMD A' 'CMD B'")
    parameters = [(name, listed_values(values)) for name, values in args.parameter_list]
    if args.parameter_scan:
        name, low, high = args.parameter_scan
        parameters.append((name, scanned_values(low, high, args.parameter_step_size)))
    elif args.parameter_step_size:
        raise InputError("--parameter-step-size needs --parameter-scan")
    if len(dict(parameters)) < len(parameters):
        raise InputError("a parameter is named twice")
    if any(len(set(values)) < len(values) for _, values in parameters) and len(args.commands) > 1:
        raise InputError("a parameter has the same value twice")
    steps = {step: getattr(args, step) or [] for step in STEPS}
    return name_commands(
        args.commands, args.command_name, steps, dict(parameters), str(absolute(args.cwd or "."))
    )


def _limits(args: argparse.Namespace) -> "SamplingLimits":
    from oakbench.comparisons.commands import MIN_RUNS, SamplingLimits
    from oakbench.runner.plan import MAX_ROUNDS

    if args.runs:
        options.reject_flags(args, ("min_runs", "max_runs", "budget"), "a fixed number of --runs")
        return SamplingLimits(args.warmup, args.runs, args.runs)
    most = args.max_runs or MAX_ROUNDS
    if args.min_runs and args.min_runs > most:
        raise InputError("--min-runs is above --max-runs")
    return SamplingLimits(args.warmup, args.min_runs or min(MIN_RUNS, most), most, args.budget)
