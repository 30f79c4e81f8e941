"""The command `calibrate`."""

import argparse
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from oakbench.cli import options
from oakbench.cli.output import Exit, check_output, inform, write_output
from oakbench.errors import pick

if TYPE_CHECKING:
    from oakbench.calibration.context import CalibrationContext, Figure

_PARTS = {
    **{
        part: ("harness", part)
        for part in ("clock", "memory", "speed", "large", "overhead", "growth", "scale")
    },
    "compare": ("commands", "compare"),
    "grading": ("tasks", "grading"),
    "replays": ("gates", "identical_builds"),
    "gates": ("gates", "planted_slowdowns"),
    "regressions": ("regressions", "real_regressions"),
    "counters": ("gates", "counters"),
    "dispatch": ("cluster", "dispatch"),
    "plan": ("cluster", "long_plan"),
    "trials": ("tasks", "trials"),
    "evaluations": ("evaluations", "evaluations"),
}
"""The module of oakbench.calibration and the function that measure each part."""
_GROUPS = {"quick": ("clock", "memory", "speed"), "gate": ("replays", "gates"), "all": tuple(_PARTS)}
_TARGET_WORDS = {True: "met", False: "MISSED", None: ""}


def configure_calibrate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "parts",
        metavar="PART",
        nargs="*",
        help=f"what to measure: any of {', '.join(_PARTS)}; or quick (the first three, and the default), "
        "gate (replays and gates, which take about 35 minutes) or all",
    )
    add(
        "--effort",
        metavar="SHARE",
        type=options.parse_share,
        default=1.0,
        help="do only this share of the work, such as 10%%, for a rough check (default: 100%%)",
    )
    add(
        "--seed",
        metavar="N",
        type=int,
        default=0,
        help="the seed for the order of subjects and for replays (default: 0)",
    )
    add(
        "--subject",
        metavar="NAME",
        default="git",
        help="the subject whose gate `replays` measures; the other parts need a git (default: git)",
    )
    add(
        "--real-gates",
        metavar="N",
        type=options.positive,
        help="how many real gates `replays` and `gates` run for each case (default: 10)",
    )
    add(
        "--format",
        choices=("table", "markdown", "json"),
        help="the output format (default: chosen by the suffix of --output, or else table)",
    )
    options.add_output(parser)
    options.add_workdir(parser)


def execute_calibrate(args: argparse.Namespace) -> int:
    """Measure oakbench's own accuracy, speed and memory on an idle machine. Exits 1 if a target is missed."""
    import json
    import tempfile
    from dataclasses import asdict
    from pathlib import Path

    from oakbench.calibration.context import CalibrationContext
    from oakbench.catalog import load_catalog
    from oakbench.cli import progress
    from oakbench.reporting.markup import Table, as_markdown, as_terminal
    from oakbench.runner import workdir

    known = {name: (name,) for name in _PARTS} | _GROUPS
    parts = dict.fromkeys(part for name in args.parts or ["quick"] for part in pick("part", name, known))
    check_output(args.output)
    catalog, folder = load_catalog(), workdir.choose_workdir(args.workdir)
    catalog.check_workdir(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with progress.stop_signals(), tempfile.TemporaryDirectory(prefix="oakbench-", dir=folder) as scratch:
        context = CalibrationContext(
            catalog, Path(scratch), args.seed, args.effort, inform, args.subject, args.real_gates
        )
        figures = [figure for part in parts for figure in _measure(part, context)]
    rows = [
        [f.what, f.measured or f"not measured: {f.why_not}", f.target, _TARGET_WORDS[f.met]] for f in figures
    ]
    table = [Table(["what", "measured", "target", ""], rows)]
    texts = {
        "table": as_terminal(table),
        "markdown": as_markdown(table),
        "json": json.dumps(
            {"schema_version": 1, "figures": [asdict(figure) for figure in figures]}, indent=2
        ),
    }
    write_output(texts[options.chosen_format(args, texts)], args.output)
    if any(figure.met is False for figure in figures):
        return Exit.FINDING
    return Exit.OK if any(figure.measured for figure in figures) else Exit.NOT_MEASURED


def _measure(part: str, context: "CalibrationContext") -> "Iterator[Figure]":
    from oakbench.calibration.context import Figure, UnavailableError

    module, function = _PARTS[part]
    inform(f"measuring: {part}")
    try:
        for figure in getattr(importlib.import_module(f"oakbench.calibration.{module}"), function)(context):
            inform(f"  {figure.what}: {figure.measured or figure.why_not}")
            yield figure
    except UnavailableError as error:
        yield Figure(part, None, why_not=str(error))
