"""The `history` command."""

import argparse

from oakbench.cli import options, work_options
from oakbench.cli.output import Exit, check_output, complain, exit_for, inform, short_path, write_output
from oakbench.errors import InputError, RunStoppedError, pick

_PAGE = "history.html"
_MOST_IN_RANGE = 20


def configure_history(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "builds",
        metavar="BUILD",
        nargs="*",
        type=options.names,
        help="a release, a subject, a path, a revision, or a range such as git@2.41.0..2.45.0 or v1.0..main",
    )
    add("--subjects", metavar="A,B", type=options.names, help="the same, as one list")
    options.add_source(parser)
    add(
        "--most",
        metavar="N",
        type=options.positive,
        default=_MOST_IN_RANGE,
        help=f"how many revisions of a range to measure, evenly spaced (default: {_MOST_IN_RANGE})",
    )
    add(
        "--budget",
        metavar="SECONDS",
        type=options.seconds,
        help="the time to spend for each build (default: 60)",
    )
    add("--runs", metavar="N", type=options.rounds, help="the most rounds of a scenario")
    options.add_metrics(parser, "the metrics to follow (default: wall_ms)")
    add(
        "--format",
        choices=("table", "markdown", "json", "html"),
        help="default: by the --output suffix, else table",
    )
    work_options.add(parser)
    parser.set_defaults(intermixed=True)


def execute_history(args: argparse.Namespace) -> int:
    """Measure releases or revisions, add them to the earlier ones in --results, and list what changed."""
    from oakbench.catalog import load_catalog
    from oakbench.cli import progress
    from oakbench.comparisons.history import (
        SECONDS_FOR_EACH_BUILD,
        HistorySettings,
        HistoryUpdate,
        series_name,
        work_digest,
    )
    from oakbench.comparisons.history_builds import MOST_BUILDS, BuildNames
    from oakbench.comparisons.work import choose_work
    from oakbench.execution.counters import COUNTED_METRICS
    from oakbench.reporting.changes import THRESHOLD
    from oakbench.reporting.samples import Samples
    from oakbench.reporting.series import build_history
    from oakbench.reporting.series_formats import FORMATS
    from oakbench.results.reader import RowsFile, history_runs
    from oakbench.rows.metrics import TIME
    from oakbench.runner.plan import MAX_ROUNDS

    check_output(args.output)
    texts, args.subjects = [text for names in (*args.builds, args.subjects or ()) for text in names], None
    if not texts:
        raise InputError("name the builds, such as git@2.41.0..2.45.0, or --source DIR with OLD..NEW")
    if not 2 <= args.most <= MOST_BUILDS:
        raise InputError(f"--most must be from 2 to {MOST_BUILDS}")
    catalog, metrics = load_catalog(args.data, args.config), args.metrics or (TIME,)
    for name in metrics:
        if pick("metric", name, catalog.metrics).name in COUNTED_METRICS:
            raise InputError(
                f"--metrics {name} is counted in a pass of its own, which a history does not make"
            )
    chosen = work_options.settings(args, gated_metrics=metrics)
    work, results = choose_work(chosen, catalog), options.results_folder(args)
    builder = options.builder(args, catalog, needs_program=not args.command)
    names = BuildNames(catalog, builder)
    builds = names.read(texts, args.most)
    series = series_name(names.describe(builds[0]), chosen, builder, catalog)
    settings = HistorySettings(
        series,
        work_digest(chosen),
        args.threshold or THRESHOLD,
        metrics,
        args.budget or SECONDS_FOR_EACH_BUILD,
        args.runs or MAX_ROUNDS,
    )
    update = HistoryUpdate(settings, names, work, results)
    with progress.stop_signals(), progress.bar(None) as bar:
        try:
            update.add(builds, bar.update)
        except (KeyboardInterrupt, RunStoppedError):
            inform("the builds and the finished runs are kept; the same command goes on from them")
            raise
    sources = [Samples(RowsFile(run_dir)) for run_dir, _ in history_runs(results, series)]
    history = build_history(sources, metrics=metrics, threshold=settings.threshold)
    history.warnings.extend(update.warnings)
    write_output(FORMATS[form := options.chosen_format(args, FORMATS)](history), args.output)
    if args.output or form == "json":
        for warning in history.warnings:
            complain(warning)
    if sources:
        write_output(FORMATS["html"](history), results / _PAGE)
        inform(f"page: {short_path(results / _PAGE)}")
    return exit_for(history.statuses) or (Exit.OK if history.series else Exit.NOT_MEASURED)
