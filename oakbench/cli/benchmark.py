"""The commands `benchmark` and `ci-matrix`, and the flags that choose a benchmark and its tasks."""

import argparse
import json
import os
import shlex
from collections import Counter
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any

from oakbench.cli import agent_options, options
from oakbench.cli.options import nonempty
from oakbench.cli.output import Exit, inform, short_path, show, show_table
from oakbench.cli.run import report_run, show_report, start_or_resume
from oakbench.documents.units import plural, printable
from oakbench.errors import InputError, OakbenchError, unknown

if TYPE_CHECKING:
    from oakbench.benchmarks import Benchmark, Task
    from oakbench.catalog import Catalog

_NOT_FOR_VALIDATION = (
    "agents",
    "agent_bin",
    "instruction_levels",
    "live",
    "model",
    "base_url",
    "max_cost_usd",
    "max_tokens",
)
_HEADERS = "benchmark revision metric train dev test dependencies services track dataset"
_MAX_JOBS = 256  # GitHub's limit for one matrix
_PIPELINE_AGENT = "codex"


def configure_benchmark(parser: argparse.ArgumentParser) -> None:
    from oakbench.cli.grade import configure_grade, execute_grade

    actions = {
        "run": (configure_run, execute_run),
        "validate": (configure_validate, execute_validate),
        "regrade": (configure_regrade, execute_regrade),
        "grade": (configure_grade, execute_grade),
        "list": (configure_list, execute_list),
        "new": (configure_new, execute_new),
    }
    options.add_actions(parser, **actions)


def execute_benchmark(args: argparse.Namespace) -> int:
    """Run, grade and check benchmarks of graded tasks."""
    return int(args.execute(args))


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "benchmark",
        metavar="NAME_OR_DIR",
        type=nonempty,
        help="a name from `oakbench benchmark list`, or a folder with a benchmark.yaml or with Harbor tasks",
    )
    add(
        "--split",
        type=nonempty,
        help="train, dev, test or all (default: test, or the only split that there is)",
    )
    add(
        "--tasks",
        metavar="GLOB",
        type=nonempty,
        action="append",
        help="only the tasks whose id matches; may be repeated",
    )
    add(
        "--dataset",
        metavar="PATH",
        type=nonempty,
        help="your copy of the benchmark's public dataset: its folder, or its file of test tasks",
    )
    options.add_data_folder(parser)


def chosen_tasks(args: argparse.Namespace) -> "tuple[Benchmark, list[tuple[str, Task]]]":
    """Load the benchmark, and return it with a (split, task) pair for each selected task."""
    from oakbench.benchmarks import load_benchmark
    from oakbench.benchmarks.task_set import select_tasks

    benchmark = load_benchmark(args.benchmark, data_dir=args.data, dataset=args.dataset)
    return benchmark, select_tasks(benchmark, args.split, args.tasks)


def configure_run(parser: argparse.ArgumentParser) -> None:
    _add_run_flags(parser)
    parser.add_argument(
        "--solver",
        "--solvers",
        metavar="A,B",
        type=options.names,
        action="extend",
        help="what tries the tasks: reference (default), nop, partial:NAME, chat, an agent or pipeline:NAME; "
        "the first is the baseline",
    )
    parser.add_argument(
        "--play",
        metavar="A,B",
        type=options.names,
        help="the solutions that the scripted model carries out, one each time that an agent runs, with the "
        "last one repeated (default: reference)",
    )
    options.add_k(parser)
    options.add_verbose(parser)
    agent_options.add_sampling(parser)


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    add_task_flags(parser)
    options.add_rounds(parser)
    options.add_scheduler(parser)
    agent_options.add(parser)
    agent_options.add_host(parser)
    options.hide_flags(parser, ("instruction_levels",))


def execute_run(args: argparse.Namespace) -> int:
    """Solve a benchmark's tasks in the sandbox, store a row and a file for each trial, and print a report."""
    solvers = args.solver and tuple(dict.fromkeys(map(absolute_solver, args.solver)))
    if args.k and not args.resume and max(args.k) > (args.runs or 1):
        raise InputError(f"--k {max(args.k)} needs as many trials of each task; add --runs {max(args.k)}")
    own = {name: getattr(args, name) for name in ("play", "k", "temperature", "max_output_tokens")}
    run = start_or_resume(args, benchmark_settings(args) | {"solver": solvers, **own})
    return report_run(run, args.verbose) if run else Exit.OK


def absolute_if_path(name: str, known: Container[str] = ()) -> str:
    """Make `name` absolute if it is a path, so that the run can be resumed or regraded from any directory."""
    path = os.path.abspath(os.path.expanduser(name))
    return path if name not in known and os.path.exists(path) else name


def absolute_solver(name: str) -> str:
    kind, _, pipeline = name.partition(":")
    return f"{kind}:{absolute_if_path(pipeline)}" if os.sep in pipeline else name


def benchmark_settings(args: argparse.Namespace) -> dict[str, Any]:
    from oakbench.agent_workflow.solvers import TASK_LANE
    from oakbench.benchmarks.registry import all_benchmarks
    from oakbench.documents.paths import absolute

    return {
        **options.settings(args, TASK_LANE),
        **agent_options.settings(args),
        **agent_options.host_settings(args),
        "benchmark": absolute_if_path(args.benchmark, all_benchmarks(args.data)),
        "dataset": args.dataset and str(absolute(args.dataset)),
        "split": args.split,
        "tasks": tuple(args.tasks) if args.tasks else None,
    }


def configure_validate(parser: argparse.ArgumentParser) -> None:
    _add_run_flags(parser)
    options.hide_flags(parser, _NOT_FOR_VALIDATION)


def execute_validate(args: argparse.Namespace) -> int:
    """Check that each task's reference solution passes, and that doing nothing and partial solutions fail."""
    from oakbench.benchmarks import validation
    from oakbench.results.artifacts import show_command
    from oakbench.results.reader import RowsFile

    options.reject_flags(args, _NOT_FOR_VALIDATION, "validation, which runs no agent")
    benchmark, selected = chosen_tasks(args)
    tasks, run_dir = [task for _, task in selected], None
    if not any(task.env for task in tasks):
        if args.dry_run:
            show(printable(f"{benchmark.name}: {plural(len(tasks), 'task')} would be graded, with no trial"))
            return Exit.OK
        checks = list(validation.validate_outputs(benchmark, tasks))
    elif ran := start_or_resume(args, benchmark_settings(args) | {"solver": validation.solvers_for(tasks)}):
        checks, run_dir = list(validation.validate_rows(RowsFile(ran.store.rows_path))), ran.store.run_dir
        inform(f"rows: {short_path(ran.store.rows_path)}")
    else:
        return Exit.OK
    for check in checks:
        see = f"; see `{show_command(run_dir, check.trial)}`" if run_dir and check.trial else ""
        if check.fault:
            show(printable(f"{check.task_id}: {check.solver}: {check.fault}{see}"))
        elif check.skip_reason:
            show(printable(f"{check.task_id}: skipped: {check.skip_reason}{see}"))
    faulty = {check.task_id for check in checks if check.fault}
    skipped = {check.task_id for check in checks if check.skip_reason} - faulty
    valid = len(tasks) - len(faulty) - len(skipped)
    tried = Counter(check.solver.partition(":")[0] for check in checks if not check.skip_reason)
    counts = ", ".join(f"{name} {count:,}" for name, count in tried.items()) or "none"
    others = f"{len(faulty):,} faulty, {len(skipped):,} skipped"
    show(printable(f"{benchmark.name}: {valid:,} of {plural(len(tasks), 'task')} valid, {others}"))
    show(f"solutions tried: {counts}")
    if faulty:
        return Exit.FINDING
    return Exit.OK if valid else Exit.NOT_MEASURED


def configure_regrade(parser: argparse.ArgumentParser) -> None:
    options.add_rows(parser, "run")
    add = parser.add_argument
    add(
        "--benchmark",
        metavar="NAME_OR_DIR",
        type=nonempty,
        help="the benchmark to grade with (default: the one that the run used)",
    )
    add(
        "--dataset",
        metavar="DIR",
        type=nonempty,
        help="your copy of the public dataset (default: the one that the run used)",
    )
    add(
        "--results",
        metavar="DIR",
        type=nonempty,
        help="the folder in which the regraded run is stored (default: beside the original)",
    )
    agent_options.add_host(parser)


def execute_regrade(args: argparse.Namespace) -> int:
    """Grade a stored run again with the current version of its benchmark, without solving anything."""
    from oakbench.benchmarks.registry import all_benchmarks
    from oakbench.benchmarks.regrading import Regrading
    from oakbench.cli import progress
    from oakbench.documents.paths import absolute
    from oakbench.results.reader import RowsFile

    old = RowsFile(RowsFile(args.run).path.resolve())  # latest.jsonl will move to the new run
    given = {
        "benchmark": args.benchmark and absolute_if_path(args.benchmark, all_benchmarks()),
        "dataset": args.dataset and str(absolute(args.dataset)),
        **agent_options.host_settings(args),
    }
    regrading = Regrading(old, {name: value for name, value in given.items() if value})
    results = absolute(args.results) if args.results else old.path.parents[1]
    with progress.stop_signals(), progress.bar(sum(1 for _ in old), unit="trial") as bar:
        rows = regrading.into(results, bar.update)
    return show_report(rows)


def configure_list(parser: argparse.ArgumentParser) -> None:
    options.add_data_folder(parser)


def execute_list(args: argparse.Namespace) -> int:
    """Show each benchmark's revision, metric, splits and requirements."""
    from oakbench.benchmarks.registry import all_benchmarks

    rows, broken = [], []
    for name, benchmark in all_benchmarks(args.data).items():
        try:
            rows.append((name, *_list_cells(benchmark)))
        except OakbenchError as error:
            broken.append(f"{name} is broken: {error}")
    show_table(rows, _HEADERS.split())
    for line in broken:
        show(printable(line))
    return Exit.FINDING if broken else Exit.OK


def _list_cells(benchmark: "Benchmark") -> tuple[object, ...]:
    counts = ["-", "-", "on demand"]
    if not benchmark.installs_its_tasks:
        counts = [f"{len(tasks):,}" for tasks in (benchmark.train, benchmark.dev, benchmark.test)]
    metadata = benchmark.metadata
    needs = [_joined(metadata[key]) for key in ("dependencies", "services")]
    dataset = metadata["dataset"]["name"] if "dataset" in metadata else "-"
    return metadata["revision"], benchmark.primary_metric, *counts, *needs, metadata["track"], dataset


def _joined(names: object) -> str:
    return (", ".join(map(str, names)) if isinstance(names, tuple | list) else str(names)) or "-"


def configure_new(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME", type=nonempty, help="the benchmark's name, or the path of its new folder"
    )
    parser.add_argument(
        "--data",
        metavar="DIR",
        type=nonempty,
        help="create it in this data folder instead of the current directory",
    )


def execute_new(args: argparse.Namespace) -> int:
    """Create a benchmark of your own: a folder with a benchmark.yaml and two example tasks."""
    from oakbench.benchmarks.registry import FOLDER, create_benchmark
    from oakbench.documents.paths import absolute

    if args.data and ("/" in args.name or args.name.startswith((".", "~"))):
        raise InputError(f"with --data, {args.name!r} must be a name, and no path")
    folder = absolute(args.name, absolute(args.data) / FOLDER if args.data else None)
    for path in create_benchmark(folder):
        show(printable(str(path)))
    inform(f"next: oakbench benchmark validate {shlex.quote(str(folder))}")
    return Exit.OK


def configure_ci_matrix(parser: argparse.ArgumentParser) -> None:
    options.add_data_folder(parser)
    parser.add_argument(
        "--agent",
        default=_PIPELINE_AGENT,
        help=f"the agent that runs the agent nodes of pipelines (default: {_PIPELINE_AGENT})",
    )


def execute_ci_matrix(args: argparse.Namespace) -> int:
    """Print a GitHub Actions matrix with one job for each benchmark and solver, which runs its smoke task."""
    from oakbench.benchmarks.registry import all_benchmarks
    from oakbench.catalog import load_catalog

    catalog = load_catalog(args.data)
    if args.agent not in catalog.agents:
        raise InputError(unknown("agent", args.agent, catalog.agents))
    jobs = [job for found in all_benchmarks(args.data).values() for job in _matrix_jobs(found, catalog, args)]
    if len(jobs) > _MAX_JOBS:
        raise InputError(f"{len(jobs)} jobs are over GitHub's limit of {_MAX_JOBS}; list fewer `solvers`")
    show(json.dumps({"include": jobs}))
    return Exit.OK


def _matrix_jobs(
    benchmark: "Benchmark", catalog: "Catalog", args: argparse.Namespace
) -> Iterator[dict[str, str]]:
    """Yield the matrix entry of each of the benchmark's solvers.

    `agents` is the value for --agents, and `install` the one for `oakbench agent install`. Either may be
    empty.
    """
    from oakbench.agent_workflow.solvers import read_solvers
    from oakbench.benchmarks.task_set import ALL, by_split

    task = benchmark.metadata["smoke_task"]
    splits = {task: ALL}
    if not benchmark.installs_its_tasks:
        splits = {each.task_id: split for split, tasks in by_split(benchmark).items() for each in tasks}
    if task not in splits:
        raise InputError(f"{benchmark.name}: its smoke_task {task!r} is none of its tasks")
    for name in benchmark.metadata["solvers"]:
        try:
            (solver,) = read_solvers([name], catalog, args.data).values()
        except InputError as error:
            raise InputError(f"{benchmark.name}: solvers: {error}") from error
        agents = args.agent if solver.needs_agent else ""
        agent = catalog.agents.get(solver.agent or agents)
        yield {
            "benchmark": benchmark.name,
            "solver": name,
            "task": task,
            "split": splits[task],
            "agents": agents,
            "install": agent.name if agent and agent.package else "",
        }
