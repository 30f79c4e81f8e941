"""The flags that several commands share, and the parsers of their values."""

import argparse
import math
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oakbench.errors import InputError

if TYPE_CHECKING:
    from oakbench.catalog import Catalog
    from oakbench.subjects.building import Builder

_Configure = Callable[[argparse.ArgumentParser], None]
_Execute = Callable[[argparse.Namespace], int]
_SUFFIXES = {".md": "markdown", ".json": "json", ".html": "html", ".htm": "html"}
_BIN_FLAGS = {"--git-bin": "git", "--oak-installed-bin": "oak_installed", "--oak-local-bin": "oak_local"}


def names(text: str) -> tuple[str, ...]:
    listed = [name.strip() for name in text.split(",") if name.strip()]
    if not listed:
        raise argparse.ArgumentTypeError("needs at least one name")
    if repeated := [name for name in listed if listed.count(name) > 1]:
        raise argparse.ArgumentTypeError(f"{repeated[0]!r} is named twice")
    return tuple(listed)


def positive(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) <= 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1,000,000,000")
    return int(text)


def rounds(text: str) -> int:
    from oakbench.runner.plan import MAX_ROUNDS

    digits = text.strip()
    if not digits.isdecimal() or not 0 < float(digits) <= MAX_ROUNDS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_ROUNDS:,}")
    return int(digits)


def count(text: str) -> int:
    return 0 if text.strip() == "0" else rounds(text)


def parse_quantity(text: str, unit: str) -> float:
    """Parse a number with an optional unit. Return NaN if it is no number, so that any range check fails."""
    try:
        return float(text.removesuffix(unit))
    except ValueError:
        return math.nan


def seconds(text: str) -> float:
    number = parse_quantity(text, "s")
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return number


def parse_share(text: str) -> float:
    """Parse a share, such as a threshold. `10%`, `10` and `0.1` all mean a tenth."""
    number = parse_quantity(text.strip(), "%")
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share above 0, such as 10% or 0.1")
    return number / 100 if number >= 1 or "%" in text else number


def _milliseconds(text: str) -> float:
    number = parse_quantity(text.strip(), "ms")
    if not 0 <= number <= 10_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of milliseconds from 0 to 10,000")
    return int(number) if number.is_integer() else number


def nonempty(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty")
    return text


def assignment(text: str) -> tuple[str, str]:
    name, _, program = text.partition("=")
    if not name or not program:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=PATH")
    return name, program


def _assigned_to(name: str) -> Callable[[str], tuple[str, str]]:
    return lambda program: (name, nonempty(program))


def add_data_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        metavar="DIR",
        type=nonempty,
        help="your data folder, which adds to or overrides the bundled data",
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add --data and --config."""
    add_data_folder(parser)
    parser.add_argument(
        "--config",
        metavar="FILE",
        type=nonempty,
        help="a TOML file that declares subjects, which then run by default",
    )


def add_bins(parser: argparse.ArgumentParser) -> None:
    shared: dict[str, Any] = {"dest": "bins", "action": "append", "default": []}
    parser.add_argument(
        "--bin",
        metavar="NAME=PATH",
        type=assignment,
        help="use this program for the subject NAME; may be repeated",
        **shared,
    )
    for flag, name in _BIN_FLAGS.items():
        parser.add_argument(
            flag, metavar="PATH", type=_assigned_to(name), help=f"the same as --bin {name}=PATH", **shared
        )


def add_workdir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        metavar="DIR",
        type=nonempty,
        help="the folder in which trials run, which must be outside any repository (default: TMPDIR)",
    )


def add_results(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        metavar="DIR",
        type=nonempty,
        help="the folder in which runs are stored (default: results)",
    )


def results_folder(args: argparse.Namespace) -> Path:
    """Return --results. If the default would lie in --source, which must not change, it is in the cache."""
    from oakbench.documents.paths import absolute

    folder, source = absolute(args.results or "results"), getattr(args, "source", None)
    if args.results or not source or not folder.resolve().is_relative_to(absolute(source).resolve()):
        return folder
    from oakbench.documents.cache import cache_dir
    from oakbench.subjects.cache import digest_of

    root = absolute(source).resolve()
    return cache_dir() / "results" / f"{root.name}-{digest_of(root)[:8]}"


def add_rows(parser: argparse.ArgumentParser, name: str = "rows") -> None:
    parser.add_argument(
        name,
        metavar=name.upper(),
        type=Path,
        help="a stored run: its rows file, its folder, or a results folder for the latest run",
    )


def add_k(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--k",
        metavar="A,B",
        type=lambda text: tuple(map(positive, names(text))),
        help="the numbers of tries for pass@k and pass^k (default: 1, 5, 10, 100 and all that there are)",
    )


def add_metrics(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("--metrics", "--metric", metavar="A,B", type=names, help=help_text)


def add_verbose(parser: argparse.ArgumentParser, what: str = "every operation and metric") -> None:
    parser.add_argument("--verbose", "-v", action="store_true", help=f"print {what}, and not just a summary")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", "-o", metavar="FILE", type=Path, help="write to this file instead of stdout"
    )


def chosen_format(args: argparse.Namespace, formats: Collection[str]) -> str:
    """Return --format, or else the format that the suffix of --output suggests, or else the first one."""
    by_suffix = _SUFFIXES.get(args.output.suffix.lower()) if args.output else None
    return str(args.format or (by_suffix if by_suffix in formats else next(iter(formats))))


def add_source(parser: argparse.ArgumentParser, default: str = "") -> None:
    add = parser.add_argument
    add(
        "--source",
        metavar="DIR",
        type=nonempty,
        help=f"the repository whose revisions are built, which is not changed{default}",
    )
    add(
        "--build",
        metavar="CMD",
        type=nonempty,
        help="the shell command that builds it (default: that of git, jj, Oak or Mercurial)",
    )
    add("--artifact", metavar="PATH", type=nonempty, help="the program that --build makes, within the source")


def builder(args: argparse.Namespace, catalog: "Catalog", needs_program: bool = True) -> "Builder | None":
    """Return what builds the revisions of --source, if that was given."""
    if args.source is None:
        reject_flags(args, ("build", "artifact"), "a run without --source")
        return None
    from oakbench.subjects.building import Builder, BuildSettings

    return Builder(BuildSettings(args.source, args.build, args.artifact), catalog, needs_program)


def add_scenario_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of the commands that run rounds of scenarios."""
    add_rounds(parser)
    add = parser.add_argument
    add(
        "--scenarios",
        "--workflows",
        metavar="A,B",
        type=names,
        help="the scenarios to run (default: all in the profile)",
    )
    add(
        "--workers",
        metavar="N,M",
        type=names,
        help="the numbers of concurrent workers to try in a parallel step (default: set by the profile)",
    )
    add_workload_flags(parser)


def add_workload_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that change what the scenarios work on."""
    add = parser.add_argument
    add(
        "--rtt-ms",
        metavar="MS",
        type=_milliseconds,
        help="the delay to add to each round trip between a subject and its server (default: 0)",
    )
    add(
        "--repo",
        metavar="PATH",
        type=nonempty,
        help="measure on the history and the files of this git repository, which is not changed",
    )
    add("--revision", metavar="REV", type=nonempty, help="the revision of --repo (default: HEAD)")
    add_data(parser)


def add_rounds(parser: argparse.ArgumentParser) -> None:
    """Add the flags of the commands that run rounds, whether of scenarios or of tasks."""
    parser.set_defaults(**dict.fromkeys(("scenarios", "workers", "rtt_ms", "repo", "revision", "config")))
    add = parser.add_argument
    add(
        "--profile",
        metavar="NAME",
        type=nonempty,
        help="how much to measure, such as micro or standard; `oakbench list profiles` shows them",
    )
    add(
        "--subjects",
        metavar="A,B",
        type=names,
        help="the programs to measure, by name (git,jj), path, release (git@2.43.0) or revision; the others "
        "are compared with the first",
    )
    add_source(parser)
    add(
        "--track",
        metavar="A,B",
        type=names,
        help="which commands to measure: agent-default (the usual ones), core-equivalent (with flags that "
        "ask every subject for the same information), or both with a comma",
    )
    add(
        "--runs",
        metavar="N",
        type=rounds,
        help="how many times each subject does the work (default: set by the profile); for devloop, the most",
    )
    add(
        "--seed",
        metavar="N",
        type=int,
        help="the seed for the order of subjects in each round, and for the files that --repo edits "
        "(default: 0)",
    )
    add_results(parser)
    add_workdir(parser)
    add(
        "--keep-workdirs", action="store_true", default=None, help="do not delete each trial's work directory"
    )
    add(
        "--randomize-subject-order",
        action=argparse.BooleanOptionalAction,
        help="shuffle the subjects in each round (default: on)",
    )
    add_bins(parser)
    add("--dry-run", action="store_true", help="print the plan and run nothing")
    add("--resume", action="store_true", help="finish the newest run in --results")


def add_lanes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--lanes", metavar="A,B", type=names, help="the lanes to run (default: core)")


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", type=nonempty, help="run the rounds on this Dask cluster"
    )


def add_actions(parser: argparse.ArgumentParser, **actions: tuple[_Configure, _Execute]) -> None:
    """Add a command's actions, such as `benchmark run`. The docstring of each `execute` is its help."""
    subparsers = parser.add_subparsers(dest="action", required=True)
    for name, (configure, execute) in actions.items():
        text = execute.__doc__
        action = subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        configure(action)
        action.set_defaults(execute=execute)


def hide_flags(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    """Hide these shared flags from the help of a command that does not accept them."""
    for action in parser._actions:
        if action.dest in names:
            action.help = argparse.SUPPRESS


def reject_flags(args: argparse.Namespace, names: Collection[str], what: str) -> None:
    """Raise InputError if any of these flags was given, because they do not apply to `what`."""
    for name in names:
        if getattr(args, name) is not None:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {what}; drop it")


def bins(args: argparse.Namespace) -> dict[str, str]:
    return programs(args.bins)


def programs(assignments: Iterable[tuple[str, str]]) -> dict[str, str]:
    from oakbench.subjects import absolute_program

    chosen: dict[str, str] = {}
    for name, text in assignments:
        if chosen.setdefault(name, absolute_program(text)) != absolute_program(text):
            raise InputError(f"two programs are named for {name}; keep one")
    return chosen


def settings(args: argparse.Namespace, lane: str) -> dict[str, Any]:
    """Return the run settings that the flags of `add_scenario_flags` or `add_rounds` give."""
    from oakbench.documents.paths import absolute
    from oakbench.scenarios.lanes import worker_count

    paths = {
        name: str(absolute(path))
        for name in ("config", "data", "workdir", "repo")
        if (path := getattr(args, name))
    }
    return {
        "lane": lane,
        "profile": args.profile,
        "subjects": args.subjects,
        "scenarios": None if args.scenarios == ("all",) else args.scenarios,
        "workers": args.workers and tuple(map(worker_count, args.workers)),
        "rtt_ms": args.rtt_ms,
        "revision": args.revision,
        "tracks": args.track,
        "runs": args.runs,
        "seed": args.seed,
        "randomize_subject_order": args.randomize_subject_order,
        "keep_workdirs": args.keep_workdirs,
        "bins": bins(args),
        **paths,
    }
