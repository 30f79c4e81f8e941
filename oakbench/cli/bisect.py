"""The `bisect` command."""

import argparse
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from oakbench.cli import options, work_options
from oakbench.cli.output import Exit, check_output, inform, write_output
from oakbench.errors import InputError, RunStoppedError, pick

if TYPE_CHECKING:
    from oakbench.catalog import Catalog
    from oakbench.comparisons.bisect_record import BisectRecord
    from oakbench.subjects.building import Builder


def configure_bisect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--good", metavar="REV", type=options.nonempty, help="a revision without the regression")
    add(
        "--bad",
        metavar="REV",
        type=options.nonempty,
        help="a later one with it (default: the one checked out)",
    )
    options.add_source(parser, " (default: the current folder)")
    add("--explain", action="store_true", help="also say which functions and system calls the commit moved")
    add("--resume", action="store_true", help="go on with the newest bisection in --results")
    add(
        "--budget",
        metavar="SECONDS",
        type=options.seconds,
        help="how long one step may sample (default: 120)",
    )
    options.add_metrics(parser, "the metrics in which to look for a regression (default: time and CPU)")
    add("--format", choices=("table", "markdown", "json"), help="default: by the --output suffix, else table")
    work_options.add(parser)


def execute_bisect(args: argparse.Namespace) -> int:
    """Find the commit that made an operation or a command slower. Exits 0 if one is blamed, and else 3."""
    from oakbench.cli import progress
    from oakbench.cli.devloop import judge
    from oakbench.comparisons.bisect_record import FORMATS, BisectRecord
    from oakbench.comparisons.bisection import Bisection
    from oakbench.comparisons.work import choose_work
    from oakbench.devloop.explain import explaining_tools
    from oakbench.devloop.setup import BUDGET_S

    check_output(args.output)
    if args.explain:
        explaining_tools()
    if args.source or args.good or not BisectRecord.newest(options.results_folder(args)):
        args.source = args.source or "."
    results, budget_s = options.results_folder(args), args.budget or BUDGET_S
    with progress.stop_signals():
        record, builder, catalog = _new_or_resumed(args) if args.good or not args.resume else _newest(args)
        work = choose_work(record.settings.work, catalog)
        bisection = Bisection(
            record, work, builder, catalog, budget_s, lambda gate: judge(gate, budget_s, results)
        )
        try:
            if not record.is_finished:
                record.save()
                bisection.run()
            if args.explain:
                bisection.explain()
        except (KeyboardInterrupt, RunStoppedError):
            go_on = shlex.join(["oakbench", "bisect", "--resume", "--results", str(results)])
            inform(f"the builds and the finished steps are kept; to go on: {go_on}")
            raise
    write_output(FORMATS[options.chosen_format(args, FORMATS)](record, catalog.metrics), args.output)
    inform(f"record: {record.path}")
    return Exit.OK if record.culprit else Exit.INCONCLUSIVE


def _new_or_resumed(args: argparse.Namespace) -> "tuple[BisectRecord, Builder, Catalog]":
    """The same flags go on with a bisection that has not finished."""
    from oakbench.catalog import load_catalog
    from oakbench.comparisons.bisect_record import BisectRecord, BisectSettings
    from oakbench.devloop import counted
    from oakbench.execution.counters import COUNTED_METRICS
    from oakbench.rows.metrics import TIME
    from oakbench.subjects.revisions import WORKING_TREE

    if not args.good:
        raise InputError("name a revision without the regression: --good REV")
    catalog, metrics = load_catalog(args.data, args.config), args.metrics or (TIME, "total_cpu_ms")
    for name in metrics:
        pick("metric", name, catalog.metrics)
    count_threshold = None if COUNTED_METRICS.isdisjoint(metrics) else args.threshold or counted.THRESHOLD
    args.threshold = args.threshold or (count_threshold if args.command else None)
    work = work_options.settings(
        args, gated_metrics=metrics, count_threshold=count_threshold, screens=not args.operations
    )
    builder = options.builder(args, catalog, needs_program=not args.command)
    assert builder is not None
    good, bad = builder.source.revision(args.good), builder.source.revision(args.bad or "")
    if good == bad or good.id == WORKING_TREE:
        raise InputError("--good must be an earlier commit than --bad")
    if (base := builder.source.merge_base(good, bad)) and base != good:
        inform(
            f"{args.good} is no ancestor of {bad.short_id}, so the search starts at their merge base, {base}"
        )
        good = base
    builder.source.line(good, bad)
    tree = builder.build(bad).source["tree"] if bad.id == WORKING_TREE else None
    build = replace(builder.settings, source=str(builder.source.root))
    settings, results = BisectSettings(build, good.id, bad.id, work, tree), options.results_folder(args)
    record = BisectRecord.newest(results, settings)
    if record and (args.resume or not record.is_finished):
        if record.regression:
            inform(f"going on from {record.path}")
        return record, builder, catalog
    if args.resume:
        raise InputError(f"{results} holds no bisection with these flags; drop them, or drop --resume")
    return BisectRecord.start(results, settings), builder, catalog


def _newest(args: argparse.Namespace) -> "tuple[BisectRecord, Builder, Catalog]":
    from oakbench.catalog import load_catalog
    from oakbench.comparisons.bisect_record import BisectRecord
    from oakbench.subjects.building import Builder

    own = ("bad", "build", "artifact", "metrics", *work_options.FLAGS)
    options.reject_flags(args, own, "--resume without --good")
    if (record := BisectRecord.newest(results := options.results_folder(args))) is None:
        raise InputError(f"{results} holds no bisection to resume; check --results and --source")
    settings = record.settings
    catalog = load_catalog(settings.work.options.get("data"), settings.work.options.get("config"))
    builder = Builder(settings.build, catalog, needs_program=not settings.work.command)
    bad = builder.source.revision(settings.bad)
    if settings.bad_tree and builder.build(bad).source["tree"] != settings.bad_tree:
        raise InputError("the working tree has changed since this bisection began; start a new one")
    return record, builder, catalog
