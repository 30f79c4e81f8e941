"""The flags with which `bisect` and `history` choose what is timed on each build."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from oakbench.cli import options
from oakbench.cli.compare import STEPS, add_command_flags

if TYPE_CHECKING:
    from oakbench.comparisons.work import WorkSettings

_OF_COMMANDS = ("cwd", "shell", "same_output", *STEPS)
_OF_OPERATIONS = ("operations", "scenarios", "lanes", "profile", "track", "repo", "revision", "rtt_ms")
FLAGS = (*_OF_COMMANDS, *_OF_OPERATIONS, "command", "timeout", "threshold", "seed", "workdir")


def add(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--operations", metavar="A,B", type=options.names, help="the operations to time (default: all)")
    add(
        "--scenarios", metavar="A,B", type=options.names, help="the scenarios to run (default: the profile's)"
    )
    options.add_lanes(parser)
    add("--profile", metavar="NAME", type=options.nonempty, help="the sizes of the scenarios (default: gate)")
    add("--track", metavar="A,B", type=options.names, help="which of a subject's commands to time")
    options.add_workload_flags(parser)
    add(
        "--command",
        metavar="CMD",
        type=options.nonempty,
        help="time this in place of operations; {bin} and the program's name both start the build",
    )
    add_command_flags(
        parser, "where to run it (default: the current folder, or the built tree if it names no build)"
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=options.seconds,
        help="the time limit of one call (default: the profile's, or 60 for --command)",
    )
    add(
        "--threshold",
        metavar="SHARE",
        type=options.parse_share,
        help="the least change that matters (default: 10%%)",
    )
    add("--seed", metavar="N", type=int, help="the seed for the order of builds in each round (default: 0)")
    options.add_output(parser)
    options.add_results(parser)
    options.add_workdir(parser)
    unused = ("subjects", "workers", "runs", "randomize_subject_order", "keep_workdirs")
    parser.set_defaults(**dict.fromkeys(unused), bins=[])


def settings(args: argparse.Namespace, **more: Any) -> "WorkSettings":
    from oakbench.comparisons.work import WorkSettings
    from oakbench.devloop.setup import LANE
    from oakbench.documents.paths import absolute

    lanes = args.lanes or (LANE,)
    chosen = options.settings(args, lanes[0]) | {"runs": None, "threshold": args.threshold, **more}
    chosen["gated_operations"] = args.operations
    if args.command is None:
        options.reject_flags(args, _OF_COMMANDS, "operations, but only to a --command")
        return WorkSettings(chosen, lanes, args.timeout)
    options.reject_flags(args, _OF_OPERATIONS, "a --command")
    command = {name: getattr(args, name) for name in _OF_COMMANDS}
    command |= {"text": args.command, "cwd": args.cwd and str(absolute(args.cwd))}
    return WorkSettings(chosen, lanes, args.timeout, command, os.getcwd())
