"""The command `show`."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from oakbench.cli import options
from oakbench.cli.output import Exit, check_output, complain, inform, write_output
from oakbench.documents.units import plural, printable
from oakbench.errors import InputError

if TYPE_CHECKING:
    from oakbench.reporting.trial_views import Trial, TrialReader

_VERSION = 1
_FORMATS = ("table", "json")
_SHOWN_BYTES, _ALL_BYTES = 20_000, 2**31
_CAUSE_COLUMNS = 200


def configure_show(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_rows(parser, "run")
    add(
        "trial",
        metavar="TRIAL",
        nargs="?",
        type=options.nonempty,
        help="a name from the list, or its first parts, such as a task's id for all the trials of that task",
    )
    add("--full", action="store_true", help="print long texts whole (default: 20 KB of each)")
    add("--format", choices=_FORMATS, help="default: by the --output suffix, else table")
    options.add_output(parser)


def execute_show(args: argparse.Namespace) -> int:
    """List the trials of a run of agents or tasks, failures first, or print what happened in one."""
    from oakbench.reporting.trial_views import TrialReader
    from oakbench.results.reader import RowsFile

    file = RowsFile(args.run)
    check_output(args.output, file.sources)
    reader, most_bytes = TrialReader(file), _ALL_BYTES if args.full else _SHOWN_BYTES
    for warning in file.warnings:
        complain(warning)
    if not reader.trials:
        raise InputError(f"{file.path} holds no trial of an agent or a task; `oakbench report` reads it")
    trials = reader.find(args.trial) if args.trial else reader.trials
    if options.chosen_format(args, _FORMATS) == "json":
        entries = [
            {"name": each.name, "outcome": each.outcome, "cause": each.cause or None, "row": each.row}
            | ({"parts": [part._asdict() for part in reader.parts(each, most_bytes)]} if args.trial else {})
            for each in trials
        ]
        write_output(json.dumps({"schema_version": _VERSION, "trials": entries}), args.output)
    elif args.trial:
        views = ("\n".join(_view(reader, each, most_bytes)) for each in trials)
        write_output("\n\n\n".join(views), args.output)
    else:
        _write_list(trials, args)
    return Exit.OK


def _write_list(trials: "Sequence[Trial]", args: argparse.Namespace) -> None:
    from oakbench.reporting.markup import columns
    from oakbench.results.artifacts import show_command

    rows = ([each.name, each.outcome, each.time, each.cause[:_CAUSE_COLUMNS]] for each in trials)
    write_output(columns(["trial", "outcome", "time", "cause"], rows), args.output)
    counts = ", ".join(f"{count:,} {name}" for name, count in Counter(t.outcome for t in trials).items())
    inform(f"{plural(len(trials), 'trial')}: {counts}. To read one: {show_command(args.run, trials[0].name)}")


def _view(reader: "TrialReader", trial: "Trial", most_bytes: int) -> Iterator[str]:
    yield printable(trial.name)
    folder = reader.folder_of(trial)
    for name, value in (*trial.facts(), *([("files", str(folder))] if folder else [])):
        yield f"  {name:<9}{printable(value)}"
    for part in reader.parts(trial, most_bytes):
        yield from ("", printable(part.title))
        yield from (f"  {line}".rstrip() for line in part.lines())
