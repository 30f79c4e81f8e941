"""The commands for stored results: `report`, `export`, `parity`, `replay`, `fixture` and `transcript`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from oakbench.cli import options
from oakbench.cli.output import Exit, check_output, complain, exit_for, inform, show, write_output
from oakbench.documents.units import plural, printable
from oakbench.errors import InputError, pick, unknown

if TYPE_CHECKING:
    from oakbench.reporting.samples import Samples
    from oakbench.stream_adapters.accounting import RunFigures

_REPORT_SUFFIXES = {"table": ".txt", "markdown": ".md", "json": ".json", "html": ".html"}
_EXPORT_FORMATS = ("csv", "hyperfine", "go", "bencher", "github-action-benchmark")
_TRIAL_KEYS = ("scenario", "track", "subject", "round")
_TRANSCRIPT_VERSION = 1


def configure_report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_rows(parser)
    add("more", metavar="MORE", nargs="*", type=Path, help="a second run to compare, or several for a series")
    add(
        "--format",
        metavar="A,B",
        type=options.names,
        help="any of table, markdown, json and html (default: chosen by the suffix of --output, or else "
        "table)",
    )
    options.add_output(parser)
    add(
        "--baseline",
        metavar="NAME",
        help="the subject that the others are compared with (default: the run's first)",
    )
    add("--subject", metavar="NAME", help="also list the operations in which this subject loses most")
    options.add_metrics(
        parser, "the metrics to show; the first is the main one (default: time and the lane's usual metrics)"
    )
    options.add_k(parser)
    options.add_verbose(parser)
    add(
        "--threshold",
        metavar="SHARE",
        type=options.parse_share,
        help="report a series, also of two runs, and list its changes of this size or more (default: 10%%)",
    )


def execute_report(args: argparse.Namespace) -> int:
    """Compare the subjects of a stored run. Two runs are compared unpaired, and more make a series."""
    from oakbench.execution.forked import map_in_processes
    from oakbench.reporting.formats import FORMATS, render_table
    from oakbench.reporting.report import build_report
    from oakbench.reporting.samples import Samples
    from oakbench.results.reader import HISTORY_PURPOSE, RowsFile

    files = [RowsFile(path) for path in (args.rows, *args.more)]
    outputs = _outputs(args)
    for path in outputs.values():
        check_output(path, (source for file in files for source in file.sources))
    sources = [Samples(file, map_in_processes) for file in files]
    if (
        len(sources) > 2
        or args.threshold
        or all(s.settings.get("purpose") == HISTORY_PURPOSE for s in sources)
    ):
        return _report_series(args, sources, outputs)
    verbose = bool(args.verbose or args.metrics or args.subject or args.k)
    for_summary = not verbose and outputs.keys() == {"table"}
    report = build_report(sources, args.baseline, args.metrics, args.subject, args.k, for_summary)
    for format_name, path in outputs.items():
        write_output(
            render_table(report, verbose) if format_name == "table" else FORMATS[format_name](report), path
        )
    if outputs != {"table": None}:
        for warning in report.warnings:
            complain(warning)
    if not report.sections and not report.successes:
        complain("nothing was measured, or nothing could be compared")
        return exit_for(report.statuses) or Exit.NOT_MEASURED
    return exit_for(report.statuses)


def _report_series(
    args: argparse.Namespace, sources: "list[Samples]", outputs: dict[str, Path | None]
) -> int:
    """A results folder whose latest run is of a history stands for all the runs of that history."""
    from oakbench.reporting.samples import Samples
    from oakbench.reporting.series import build_history
    from oakbench.reporting.series_formats import FORMATS
    from oakbench.results.reader import RowsFile, history_runs

    options.reject_flags(args, ("subject",), "a series of runs")
    if len(sources) == 1 and (series := sources[0].settings.get("series")):
        sources = [Samples(RowsFile(run_dir)) for run_dir, _ in history_runs(args.rows, series)] or sources
    history = build_history(sources, args.baseline, args.metrics, args.threshold)
    for format_name, path in outputs.items():
        write_output(FORMATS[format_name](history), path)
    if outputs != {"table": None}:
        for warning in history.warnings:
            complain(warning)
    if not history.series:
        complain("a series needs runs that each measured two subjects or more, and that share a build")
    return exit_for(history.statuses) or (Exit.OK if history.series else Exit.NOT_MEASURED)


def _outputs(args: argparse.Namespace) -> dict[str, Path | None]:
    """Return each format's file, or None for stdout. Several formats share a name and differ in suffix."""
    formats = args.format or (options.chosen_format(args, _REPORT_SUFFIXES),)
    for format_name in formats:
        if format_name not in _REPORT_SUFFIXES:
            raise InputError(f"--format: {unknown('format', format_name, _REPORT_SUFFIXES)}")
    if len(formats) == 1:
        return {formats[0]: args.output}
    if args.output is None or not args.output.name:
        raise InputError("several formats need --output NAME; each gets its own suffix")
    stem = args.output.with_suffix("") if args.output.suffix in _REPORT_SUFFIXES.values() else args.output
    return {format_name: stem.with_name(stem.name + _REPORT_SUFFIXES[format_name]) for format_name in formats}


def configure_export(parser: argparse.ArgumentParser) -> None:
    options.add_rows(parser)
    parser.add_argument(
        "--format",
        choices=_EXPORT_FORMATS,
        default=_EXPORT_FORMATS[0],
        help="the format to write (default: csv)",
    )
    options.add_output(parser)
    options.add_metrics(
        parser, "the metrics to export (default: all, or wall_ms for github-action-benchmark)"
    )


def execute_export(args: argparse.Namespace) -> int:
    """Convert a stored run for a spreadsheet or another tool. Unmeasured values are left out and counted."""
    from oakbench.reporting.exports import WRITERS, Export
    from oakbench.reporting.samples import Samples
    from oakbench.results.reader import RowsFile

    file = RowsFile(args.rows)
    check_output(args.output, file.sources)
    export = Export(Samples(file), args.metrics)
    write_output(WRITERS[args.format](export), args.output)
    for warning in export.samples.warnings:
        complain(warning)
    for line in export.left_out():
        inform(line)
    if export.samples.statuses["ok"] == export.samples.warmups:
        complain("every row is a warm-up or is not ok, so no measurement was exported")
        return Exit.NOT_MEASURED
    return Exit.OK


def configure_parity(parser: argparse.ArgumentParser) -> None:
    for name in ("old", "new"):
        options.add_rows(parser, name)


def execute_parity(args: argparse.Namespace) -> int:
    """List every difference between two runs, apart from noisy metrics and fields specific to a run."""
    from oakbench.execution.forked import map_in_processes
    from oakbench.results.parity import compare
    from oakbench.results.reader import RowsFile

    old, new = RowsFile(args.old), RowsFile(args.new)
    try:
        parity = compare(old, new, map_in_processes)
    finally:
        for warning in (*old.warnings, *new.warnings):
            complain(warning)
    if old.path.samefile(new.path):
        complain("OLD and NEW are the same file")
    for drift in parity.drifts:
        rounds = ", ".join(map(str, drift.rounds)) + (", ..." if drift.count > len(drift.rounds) else "")
        show(printable(f"{drift.place}: {drift.what} (round {rounds})"))
    if parity.drifts:
        show(f"DRIFT: {plural(len(parity.drifts), 'difference')}; {plural(parity.compared, 'row')} compared")
        return Exit.FINDING
    if not parity.measured:
        complain("every row is a skip, so no measurement was compared")
        return Exit.NOT_MEASURED
    show(f"PARITY: zero drift in {plural(parity.compared, 'row')}")
    return Exit.OK


def configure_replay(parser: argparse.ArgumentParser) -> None:
    options.add_rows(parser)
    for key in _TRIAL_KEYS:
        metavar, parse = ("N", int) if key == "round" else ("NAME", str)
        parser.add_argument(f"--{key}", metavar=metavar, type=parse, help=f"choose a trial with this {key}")
    options.add_data(parser)
    options.add_output(parser)


def execute_replay(args: argparse.Namespace) -> int:
    """Print a shell script that repeats one stored trial: the first that ran and matches the flags."""
    from oakbench.results.reader import RowsFile
    from oakbench.vcs.replay import find_trial, replay_script

    file = RowsFile(args.rows)
    check_output(args.output, file.sources)
    trial = find_trial(file, {key: getattr(args, key) for key in _TRIAL_KEYS}, args.data, args.config)
    write_output(replay_script(trial), args.output)
    for warning in file.warnings:
        complain(warning)
    return Exit.OK


def configure_fixture(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the fixture's folder, which must be outside any repository")
    add("--recipe", metavar="JSON", required=True, help="the `fixture` entry of a scenario")
    add(
        "--ignore-rules",
        metavar="JSON",
        help="the `ignore_rules` of a subject kind, for a fixture with ignored files",
    )
    add("--edit", metavar="JSON", help="apply this edit to an existing fixture, instead of writing a new one")
    add(
        "--serial",
        metavar="N",
        type=int,
        default=1,
        help="a number that makes the edit's text unique (default: 1)",
    )
    add(
        "--shift",
        metavar="N",
        type=int,
        default=0,
        help="an offset that makes the edit change other files (default: 0)",
    )


def execute_fixture(args: argparse.Namespace) -> int:
    """Write a trial's generated files into an empty folder, or edit them, as a replay script does."""
    from oakbench.fixtures.edits import Edit
    from oakbench.fixtures.project import Project
    from oakbench.fixtures.recipe import Fixture, IgnoreFile

    try:
        recipe = json.loads(args.recipe)
        fixture = Project(**recipe) if "editable" in recipe and args.edit else Fixture(**recipe)
        if args.edit is not None:
            list(Edit(**json.loads(args.edit)).apply(fixture, args.folder, args.serial, args.shift))
            return Exit.OK
        _require_empty(args.folder)
        fixture.write(args.folder)
        if args.ignore_rules is not None:
            fixture.write_ignored(args.folder, IgnoreFile(**json.loads(args.ignore_rules)))
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"--recipe, --ignore-rules or --edit is not as `oakbench replay` writes it: {error}"
        ) from error
    except OSError as error:
        raise InputError(f"{args.folder}: {error.strerror}") from error
    return Exit.OK


def _require_empty(folder: Path) -> None:
    from oakbench.catalog import load_catalog

    load_catalog().check_workdir(folder.absolute())
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; name a new folder")


def configure_transcript(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", type=Path, help="what the agent's CLI printed, as JSON lines")
    add("--agent", metavar="NAME", required=True, help="the agent that printed it")
    add(
        "--home",
        metavar="DIR",
        type=Path,
        help="the agent's HOME, which holds its CLI's logs (default: the folder `home` beside FILE)",
    )
    add(
        "--atif", metavar="FILE", type=Path, help="also write the trajectory to this file, in the ATIF format"
    )
    options.add_data_folder(parser)


def execute_transcript(args: argparse.Namespace) -> int:
    """Print the calls, tokens and cost in an agent's stored output as JSON, with null for what it lacks."""
    from oakbench.catalog import load_catalog
    from oakbench.documents.untrusted import open_regular
    from oakbench.stream_adapters.atif import write_trajectory
    from oakbench.stream_adapters.transcript import Transcript, adapter_class

    agent = pick("agent", args.agent, load_catalog(args.data).agents)
    if agent.adapter is None:
        raise agent.place.error("this agent has no `adapter`, so its stream cannot be read")
    try:
        open_regular(args.file).close()
    except OSError as error:
        raise InputError(f"{args.file}: cannot be read: {error.strerror}") from error
    if args.home and not args.home.is_dir():
        raise InputError(f"--home {args.home} is not a folder")
    adapter, home = adapter_class(agent.adapter), args.home or args.file.with_name("home")
    transcript = Transcript(adapter, args.file, home)
    account = transcript.account()
    if args.atif and account.recognised:
        if args.atif.exists() and any(map(args.atif.samefile, (args.file, *transcript.log_files()))):
            raise InputError(f"--atif {args.atif} is an input too, and would be lost; choose another file")
        try:
            write_trajectory(adapter, args.file, home, args.atif, agent=agent.name, version=None, prompt=None)
        except OSError as error:
            raise InputError(f"--atif {args.atif} cannot be written: {error.strerror}") from error
    show(json.dumps(_transcript_fields(account), indent=2))
    if not account.recognised:
        complain(
            f"{args.file}: no run of {agent.name} begins in it; check --agent and the CLI's output format"
        )
    return Exit.OK if account.recognised else Exit.NOT_MEASURED


def _transcript_fields(account: "RunFigures") -> dict[str, object]:
    reasons = dict(account.reasons)
    if account.model is None:
        reasons["model"] = "the CLI does not name it"
    if account.tool_output_truncated is None:
        reasons["tool_output_truncated"] = "what the model was given is not known in full"
    return {
        "schema_version": _TRANSCRIPT_VERSION,
        **account.figures,
        "completed": account.completed,
        "model": account.model,
        "tool_output_truncated": account.tool_output_truncated,
        "api_failure": account.api_failure,
        "context_full": account.context_full is not None,
        "measurement_source": {**account.sources, **{k: f"unmeasured: {why}" for k, why in reasons.items()}},
    }
