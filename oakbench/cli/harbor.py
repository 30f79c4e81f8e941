"""The command `harbor`, which runs a benchmark in real Harbor and imports Harbor's jobs."""

import argparse
import contextlib
from pathlib import Path

from oakbench.cli import benchmark as benchmark_flags
from oakbench.cli import options, pipeline
from oakbench.cli.output import Exit, complain, inform
from oakbench.cli.run import show_report
from oakbench.documents.units import plural
from oakbench.errors import InputError

_JOBS_FOLDER = "harbor-jobs"
_NOT_FOR_HARBOR = ("retries", "no_sandbox", "instruction_levels", "containers")


def configure_harbor(parser: argparse.ArgumentParser) -> None:
    actions = {
        "run": (configure_run, execute_run),
        "import": (configure_import, execute_import),
    }
    options.add_actions(parser, **actions)


def execute_harbor(args: argparse.Namespace) -> int:
    """Run a benchmark in real Harbor, or import Harbor's results."""
    return int(args.execute(args))


def configure_run(parser: argparse.ArgumentParser) -> None:
    benchmark_flags.add_task_flags(parser)
    add = parser.add_argument
    add(
        "--solver",
        "--solvers",
        metavar="A,B",
        type=options.names,
        action="extend",
        help="what tries the tasks: reference (default), nop or pipeline:NAME",
    )
    add(
        "--env",
        type=options.nonempty,
        default="sandbox",
        help="where the tasks run: sandbox (default), or one of Harbor's environments, such as docker",
    )
    pipeline.add_solver_flags(parser, _NOT_FOR_HARBOR)


def execute_run(args: argparse.Namespace) -> int:
    """Run a benchmark's tasks in real Harbor, import the results and print a report."""
    from oakbench.agent_workflow.solvers import REFERENCE
    from oakbench.benchmarks.registry import all_benchmarks
    from oakbench.cli import progress
    from oakbench.cli.benchmark import absolute_if_path
    from oakbench.harbor_bridge.importing import JobImport
    from oakbench.harbor_bridge.job import HarborJob
    from oakbench.harbor_bridge.job_files import has_started
    from oakbench.results.reader import new_run_id
    from oakbench.runner import workdir

    options.reject_flags(args, _NOT_FOR_HARBOR, "a Harbor job")
    for script in args.script:
        pipeline.read_input(script)  # report an unreadable script now, instead of in every trial
    settings = pipeline.solver_settings(
        args,
        args.solver or [REFERENCE],
        benchmark=absolute_if_path(args.benchmark, all_benchmarks(args.data)),
        containers="never",  # --env says where Harbor runs a task
        split=args.split,
        tasks=args.tasks and tuple(args.tasks),
    )
    job = HarborJob(settings, args.env, args.script)
    results, name = options.results_folder(args), new_run_id()
    work_root, folder = workdir.choose_workdir(settings.get("workdir")), _make_job_folder(results, name)
    catalog = job.task_set.agent_setup.catalog
    inform(f"{'live: ' if job.task_set.agent_setup.live else ''}Harbor's job, in {args.env}: {folder}")
    try:
        with (
            progress.stop_signals(),
            contextlib.closing(workdir.RunFolder(work_root, name, False)) as run_folder,
            run_folder.trial("harbor", 2**62, 0) as trial,
        ):
            failure = job.run(folder, trial.root)
    except KeyboardInterrupt:
        if has_started(folder):
            try:
                inform(f"finished trials are kept in {JobImport(folder, catalog).into(results)}")
            except InputError as error:
                complain(f"{error}; then use `oakbench harbor import {folder}`")
        raise
    code = show_report(JobImport(folder, catalog).into(results))
    if failure:
        complain(failure)
    return Exit.FINDING if failure else code


def _make_job_folder(results: Path, name: str) -> Path:
    try:
        (results / _JOBS_FOLDER / name).mkdir(parents=True)
        (results / _JOBS_FOLDER / ".gitignore").write_text("*\n", encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"{results}: cannot write there ({error.strerror}); choose another --results"
        ) from error
    return results / _JOBS_FOLDER / name


def configure_import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB_DIR",
        type=options.nonempty,
        help="the job's folder, which holds a folder for each trial",
    )
    options.add_results(parser)


def execute_import(args: argparse.Namespace) -> int:
    """Import a Harbor job as a run, with a row and a file for each trial, and print a report."""
    from oakbench.catalog import load_catalog
    from oakbench.documents.paths import absolute
    from oakbench.harbor_bridge.importing import JobImport

    job = JobImport(absolute(args.job), load_catalog())
    code = show_report(job.into(options.results_folder(args)))
    if job.absent:
        complain(f"{plural(job.absent, 'trial')} of the job left no folder, so the report is of a part")
    return Exit.FINDING if job.absent else code
