"""The commands that work on the data files: `list`, `init` and `lint`."""

import argparse
import shlex
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from oakbench.cli import options
from oakbench.cli.output import Exit, inform, show, show_table
from oakbench.documents.units import plural, printable, size
from oakbench.errors import pick

if TYPE_CHECKING:
    from oakbench.catalog import Catalog
    from oakbench.scenarios.lanes import Lane, Profile


def _profile_rows(lane: "Lane", profile: "Profile") -> Iterable[tuple[object, ...]]:
    head: tuple[object, ...] = (f"{lane.name} {profile.name}", profile.rounds, ",".join(profile.tracks))
    for name in profile.scenarios:
        fixture = lane.sized(name, profile).fixture
        history = f", {plural(fixture.commits, 'commit')}" if fixture.commits > 1 else ""
        yield *head, f"{name}: {fixture.files:,} x {size(fixture.file_bytes)}{history}"
        head = ("", "", "")


_LISTS: dict[str, tuple[str, Callable[["Catalog"], Iterable[tuple[object, ...]]]]] = {
    "lanes": (
        "lane profiles description",
        lambda c: ((name, ",".join(lane.profiles), lane.description) for name, lane in c.lanes.items()),
    ),
    "profiles": (
        "profile rounds tracks scenarios",
        lambda c: (
            row for lane in c.lanes.values() for p in lane.profiles.values() for row in _profile_rows(lane, p)
        ),
    ),
    "scenarios": (
        "scenario lane version description",
        lambda c: (
            (s.name, lane.name, s.fixture.version, s.description)
            for lane in c.lanes.values()
            for s in lane.scenarios.values()
        ),
    ),
    "subjects": (
        "subject kind runs description",
        lambda c: (
            (s.name, s.kind, "by default" if s.default else "if named", s.description)
            for s in c.subjects.values()
        ),
    ),
    "agents": (
        "agent usage description",
        lambda c: ((a.name, "read" if a.adapter else "null", a.description) for a in c.agents.values()),
    ),
    "kinds": (
        "kind version description",
        lambda c: ((k.name, k.version, k.description) for k in c.kinds.values()),
    ),
    "tracks": ("track description", lambda c: c.semantics.tracks.items()),
    "operations": (
        "operation label oracle description",
        lambda c: ((o.name, o.label, o.oracle, o.description) for o in c.semantics.operations.values()),
    ),
    "metrics": (
        "metric unit better class margin description",
        lambda c: (
            (m.name, m.unit, m.better, "noisy" if m.noisy else "exact", m.margin, m.description)
            for m in c.metrics.values()
        ),
    ),
    "packages": (
        "package version program",
        lambda c: ((p.name, p.version, p.program) for p in c.packages.values()),
    ),
}
"""For each thing that can be listed: its column headers, and a function that gives its rows."""


def configure_list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what", metavar="WHAT", nargs="*", help=f"what to list: any of {', '.join(_LISTS)} (default: all)"
    )
    options.add_data(parser)


def execute_list(args: argparse.Namespace) -> int:
    """Show what the data files declare. For benchmarks, see `oakbench benchmark list`."""
    from oakbench.catalog import load_catalog

    chosen = [pick("list", name, _LISTS) for name in args.what or _LISTS]
    catalog = load_catalog(args.data, args.config)
    for index, (headers, rows) in enumerate(chosen):
        if index:
            show()
        show_table(rows(catalog), headers.split())
    return Exit.OK


def configure_init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        type=options.nonempty,
        help="the data folder, which is created if it does not exist",
    )


def execute_init(args: argparse.Namespace) -> int:
    """Create a data folder of your own, with a small example lane to edit. Existing files are not changed."""
    from oakbench.catalog.scaffold import create_data_folder
    from oakbench.documents.paths import absolute

    root = absolute(args.folder)
    written, kept = create_data_folder(root)
    for verb, paths in (("wrote", written), ("kept", kept)):
        for path in paths:
            show(printable(f"{verb} {path}"))
    show(printable(f"next: oakbench run mine --data {shlex.quote(str(root))}"))
    return Exit.OK


def configure_lint(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument(
        "--record",
        action="store_true",
        help="before checking, add new names and versions to config/names.toml",
    )


def execute_lint(args: argparse.Namespace) -> int:
    """Check the data files' schemas and command contract, and that no name has changed its meaning."""
    from oakbench.benchmarks.validation import lint_benchmarks
    from oakbench.catalog import load_catalog, names
    from oakbench.catalog.lint import lint
    from oakbench.pipelines.loading import in_data, lint_files

    catalog = load_catalog(args.data, args.config)
    if args.record:
        for line in names.record_names(catalog):
            inform(line)
    findings = lint(catalog)
    findings.errors += map(str, lint_files(in_data(catalog.folders), catalog.folders))
    findings.errors += lint_benchmarks(catalog.folders)
    for note in findings.notes:
        inform(f"note: {note}")
    for error in findings.errors:
        show(printable(error))
    show(plural(len(findings.errors), "lint error"))
    return Exit.FINDING if findings.errors else Exit.OK
