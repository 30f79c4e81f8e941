"""The commands that find and install programs: `doctor`, `subject` and `agent`."""

import argparse
import shlex
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from oakbench.cli import options
from oakbench.cli.output import Exit, complain, inform, show, show_table
from oakbench.documents.units import printable, size
from oakbench.errors import InputError, pick

if TYPE_CHECKING:
    from oakbench.catalog import Catalog
    from oakbench.subjects.discovery import Build
    from oakbench.subjects.packages import Package

_MOST_GAPS = 4
_ADD_HELP = "Add a subject to the file given by --config, or to the data folder given by --data."
_INSTALL_HELP = "Install pinned packages into oakbench's cache; `oakbench list packages` shows them."


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_bins(parser)
    options.add_workdir(parser)
    options.add_verbose(parser, "each operation that a subject lacks")


def execute_doctor(args: argparse.Namespace) -> int:
    """Show which subjects and agents were found, what is missing, and what makes this machine noisy."""
    from oakbench.catalog import load_catalog
    from oakbench.catalog.selection import with_bins
    from oakbench.execution import machine
    from oakbench.execution.counters import find_counters
    from oakbench.runner import workdir
    from oakbench.subjects.discovery import find_build

    catalog = load_catalog(args.data, args.config)
    builds = [find_build(s, catalog) for s in with_bins(catalog.subjects, options.bins(args)).values()]
    show_table(
        [
            (
                b.name,
                "by default" if b.subject.default else "if named",
                b.version or "-",
                b.program or b.skip_reason,
            )
            for b in builds
        ],
        ["subject", "runs", "version", "program"],
    )
    _show_section(
        "What these versions cannot do",
        [gap for build in builds for gap in _capability_gaps(build, catalog, args.verbose)],
    )
    _show_section("Agents", list(_agent_lines(catalog)))
    _show_section("Containers", list(_container_lines()))
    counters, missing = find_counters()
    _show_section("Counters", [*(f"{', '.join(c.metrics)}: {c.name}" for c in counters), *missing])
    folder, facts = workdir.choose_workdir(args.workdir), machine.describe()
    disk = machine.filesystem(folder)
    memory = size(facts["memory_bytes"])
    lines = [
        f"{facts['system']} {facts['kernel']}, {facts['cores']} x {facts['cpu']}, {memory}",
        f"work directory {folder}: {disk['type']}, {size(disk['free_bytes'])} free",
    ]
    try:
        catalog.check_workdir(folder)
    except InputError as error:
        lines.append(str(error))
    _show_section("Folders", list(_folder_lines(catalog)))
    _show_section("Machine", lines)
    _show_section("Noise", list(machine.noise_sources(folder)) or ["no source of noise was found"])
    return Exit.OK if any(build.program for build in builds) else Exit.NOT_MEASURED


def _agent_lines(catalog: "Catalog") -> Iterator[str]:
    """Yield a line on each agent and one on the sandbox, without starting any agent."""
    from oakbench.agent_workflow.sandbox.bubblewrap import open_sandbox
    from oakbench.agent_workflow.setup import find_agent

    for name, agent in catalog.agents.items():
        try:
            build = find_agent(agent, catalog, None)
            yield f"{name}: {build.program or build.skip_reason}"
        except InputError as error:
            yield f"{name}: {error}"
    try:
        yield f"the sandbox works: {open_sandbox(()).bwrap}"
    except InputError as error:
        yield str(error)


def _container_lines() -> Iterator[str]:
    from oakbench.agent_workflow.sandbox.engine import find_engine
    from oakbench.agent_workflow.sandbox.image_sandbox import why_no_network

    if isinstance(engine := find_engine(), str):
        yield f"no engine works, so tasks that need an image are skipped: {engine}"
        return
    yield f"the engine for tasks' images: {engine.version}"
    if problem := why_no_network():
        yield f"a task in an image is skipped if it may use the network: {problem}"


def _folder_lines(catalog: "Catalog") -> Iterator[str]:
    """Yield oakbench's folders. After a wheel install, this is the only way to find the guides' examples."""
    from oakbench.documents.cache import cache_dir

    yield f"data: {', then '.join(map(str, catalog.folders.roots))}"
    yield f"schemas: {resources.files('oakbench') / 'schemas'}"
    yield f"cache: {cache_dir()}"


def _capability_gaps(build: "Build", catalog: "Catalog", in_full: bool) -> Iterator[str]:
    """Yield a line with the operations and servers that this version lacks, if it lacks any."""
    from oakbench.reporting.wording import listing

    contract, kind = catalog.semantics, build.kind
    gaps = [
        name
        for name in contract.operations
        if not all(kind.command_spec(name, t, build.version) for t in contract.tracks)
    ]
    gaps += [f"the server {name}" for name in kind.servers if not kind.server(name, build.version)]
    if build.program and gaps:
        yield f"{build.name} {build.version}: {listing(gaps, None if in_full else _MOST_GAPS)}"


def _show_section(title: str, lines: list[str]) -> None:
    from oakbench.reporting.markup import Heading, Items, as_terminal

    if lines:
        show(f"\n{as_terminal([Heading(title), Items(lines)])}")


def configure_subject(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("add", help=_ADD_HELP, description=_ADD_HELP)
    add.add_argument("name", metavar="NAME", help="the subject's name in rows and in --subjects")
    add.add_argument(
        "--kind", required=True, help="which version control system it is; `oakbench list kinds` shows them"
    )
    add.add_argument(
        "--bin", metavar="PATH", required=True, type=options.nonempty, help="the subject's program"
    )
    add.add_argument(
        "--description", metavar="TEXT", help="the description that `oakbench list subjects` shows"
    )
    add.add_argument("--source", metavar="DIR", help="the source checkout that the program was built from")
    add.add_argument(
        "--env",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="an environment variable to set for it; may be repeated",
    )
    add.add_argument("--opt-in", action="store_true", help="run it only when --subjects names it")
    install = actions.add_parser("install", help=_INSTALL_HELP, description=_INSTALL_HELP)
    install.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        help="the subjects or packages to install (default: every package except the agents and Harbor)",
    )
    for action in (add, install):
        options.add_data(action)


def execute_subject(args: argparse.Namespace) -> int:
    """Add a subject (a version control system to measure), or install the pinned ones into the cache."""
    return _add_subject(args) if args.action == "add" else _install_subjects(args)


def _add_subject(args: argparse.Namespace) -> int:
    from oakbench.catalog import load_catalog
    from oakbench.catalog.scaffold import add_subject
    from oakbench.documents.paths import absolute
    from oakbench.subjects import absolute_program
    from oakbench.subjects.discovery import find_build

    if not (args.config or args.data or Path("config/subjects.toml").is_file()):
        raise InputError("say where it goes: --config FILE, or --data DIR (`oakbench init DIR` makes one)")
    data = args.data or (None if args.config else ".")
    path = absolute(args.config) if args.config else absolute(data or ".") / "config" / "subjects.toml"
    if bad := [text for text in args.env if "=" not in text]:
        raise InputError(f"--env {bad[0]!r} is not NAME=VALUE")
    entry = {
        "kind": args.kind,
        "bin": args.bin if args.bin.startswith("~/") else absolute_program(args.bin),
        "description": args.description,
        "source": args.source and str(absolute(args.source)),
        "default": False if args.opt_in else None,
        "env": dict(text.split("=", 1) for text in args.env) or None,
    }
    known = load_catalog(data)
    add_subject(path, args.name, {k: v for k, v in entry.items() if v is not None}, known)
    catalog = load_catalog(data, path)
    build = find_build(catalog.subjects[args.name], catalog)
    version = f"; its version is {build.version}" if build.version else ""
    show(printable(f"added {args.name} to {path}{version}"))
    flags = []
    if data:
        flags += ["--data", data]
    if args.config:
        flags += ["--config", args.config]
    others = [each for each in known.subjects.values() if each.default and each.name != args.name]
    baseline = [each for each in others if each.kind == args.kind] or others
    compared = ",".join([*(each.name for each in baseline[:1]), args.name])
    show(printable(f"next: {shlex.join(['oakbench', 'run', 'core', '--subjects', compared, *flags])}"))
    if build.skip_reason:
        complain(f"for now it would be skipped: {build.skip_reason}")
    return Exit.OK


def _install_subjects(args: argparse.Namespace) -> int:
    from oakbench.catalog import load_catalog
    from oakbench.subjects import find_subject
    from oakbench.subjects.discovery import packages_of

    catalog = load_catalog(args.data, args.config)
    known = {name: [package] for name, package in catalog.packages.items()}
    known = {name: packages_of(s, catalog) for name, s in catalog.subjects.items() if s.package} | known
    names = args.names or [name for name, package in catalog.packages.items() if package.default]
    known |= {n: packages_of(find_subject(n, catalog.subjects), catalog) for n in names if "@" in n}
    return _install_packages(package for name in names for package in pick("package", name, known))


def _install_packages(packages: Iterable["Package"]) -> int:
    from oakbench.subjects.packages import InstallError, install

    code = Exit.OK
    for package in dict.fromkeys(packages):
        try:
            install(package, inform)
            show(printable(f"{package.name} {package.version}: {package.executable}"))
        except InstallError as error:
            complain(str(error))
            code = Exit.FINDING
    return code


def configure_agent(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    install = actions.add_parser("install", help=execute_agent.__doc__, description=execute_agent.__doc__)
    install.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        help="the agents to install (default: all that have a pinned version)",
    )
    options.add_data(install)


def execute_agent(args: argparse.Namespace) -> int:
    """Install the pinned agent CLIs from npm, and the pinned tools that they need, into the cache."""
    from oakbench.catalog import load_catalog

    catalog = load_catalog(args.data, args.config)
    needed = {n: (*filter(None, [a.package]), *a.tool_packages) for n, a in catalog.agents.items()}
    pinned = {name: packages for name, packages in needed.items() if packages}
    names = [package for name in args.names or pinned for package in pick("pinned agent", name, pinned)]
    return _install_packages(catalog.packages[name] for name in names)
