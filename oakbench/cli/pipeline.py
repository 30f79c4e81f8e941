"""The command `pipeline`, and the flags that `pipeline run` shares with `harbor run`."""

import argparse
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from oakbench.cli import agent_options, options
from oakbench.cli.options import nonempty
from oakbench.cli.output import Exit, complain, inform, short_path, show
from oakbench.documents.units import duration, plural, printable
from oakbench.errors import InputError

_MAX_INPUT_BYTES = 10_000_000
_EXITS = {"finished": Exit.OK, "broken": Exit.NOT_MEASURED}
_NOT_FOR_PIPELINES = ("jobs", "retries", "instruction_levels", "host_stands_in", "containers")


def configure_pipeline(parser: argparse.ArgumentParser) -> None:
    actions = {
        "run": (configure_run, execute_run),
        "show": (configure_show, execute_show),
        "lint": (configure_lint, execute_lint),
    }
    options.add_actions(parser, **actions)


def execute_pipeline(args: argparse.Namespace) -> int:
    """Run, draw and check pipelines: graphs of agents and checks that solve a task."""
    return int(args.execute(args))


def add_solver_flags(parser: argparse.ArgumentParser, hidden: Collection[str]) -> None:
    parser.add_argument(
        "--script",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="a bash script that the scripted model runs when an agent node is visited; repeat it to give "
        "one for each visit",
    )
    options.add_results(parser)
    options.add_workdir(parser)
    agent_options.add(parser)
    agent_options.add_host(parser)
    options.hide_flags(parser, hidden)
    for action in parser._actions:
        if action.dest == "agents":
            action.help = "the agent that runs agent nodes (default: the first that is installed)"


def read_input(path: Path) -> str:
    from oakbench.documents.formats import read_text

    return read_text(path, _MAX_INPUT_BYTES)


def solver_settings(args: argparse.Namespace, solvers: list[str], **extra: Any) -> dict[str, Any]:
    from oakbench.agent_workflow.solvers import TASK_LANE
    from oakbench.cli.benchmark import absolute_solver
    from oakbench.documents.paths import absolute

    paths: dict[str, Any] = {
        name: str(absolute(path))
        for name in ("data", "config", "dataset", "workdir")
        if (path := getattr(args, name, None))
    }
    return {
        "lane": TASK_LANE,
        "solver": tuple(dict.fromkeys(map(absolute_solver, solvers))),
        **paths,
        **agent_options.settings(args),
        **agent_options.host_settings(args),
        **extra,
    }


def configure_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "pipeline",
        metavar="NAME_OR_DIR",
        type=nonempty,
        help="a pipeline's name or folder",
    )
    add("--project", metavar="DIR", type=nonempty, required=True, help="the folder to work in")
    add(
        "--instruction",
        metavar="FILE",
        type=Path,
        help="a file with the task for the agents, which is put before each node's prompt",
    )
    add(
        "--subject",
        metavar="NAME",
        type=nonempty,
        help="the version control system to use (default: the first subject of the project's kind)",
    )
    add(
        "--throwaway",
        action="store_true",
        help="treat the project as a disposable copy: commit everything in it, with oakbench as the author, "
        "and protect nothing",
    )
    options.add_data(parser)
    options.add_bins(parser)
    add_solver_flags(parser, _NOT_FOR_PIPELINES)


def execute_run(args: argparse.Namespace) -> int:
    """Run a pipeline on a project, changing its files in place, and store a row for each visit of a node."""
    from oakbench.agent_workflow.project.run import ProjectRequest, ProjectRun
    from oakbench.agent_workflow.solvers import PIPELINE
    from oakbench.cli import progress
    from oakbench.documents.paths import absolute

    options.reject_flags(args, _NOT_FOR_PIPELINES, "one walk of a pipeline")
    project, results = absolute(args.project).resolve(), options.results_folder(args).resolve()
    if results.is_relative_to(project) and (args.no_sandbox or results == project):
        raise InputError(
            f"--results {results} lies in the project, and would be stored with it; name another"
        )
    subjects = args.subject and (args.subject,)
    settings = solver_settings(args, [PIPELINE + args.pipeline], subjects=subjects, bins=options.bins(args))
    instruction = read_input(args.instruction) if args.instruction else ""
    scripts = list(map(read_input, args.script))
    run = ProjectRun(settings, ProjectRequest(project, instruction, scripts, args.throwaway))
    agent = f", with {run.variant.agent} ({run.variant.model})" if run.variant.model else ""
    inform(f"{'live: ' if run.agent_setup.live else ''}{run.pipeline.name} in {project}{agent}")
    with progress.stop_signals():
        result, rows = run.walk(results, _show_visit, lambda text: inform(printable(text)))
    show(f"{run.pipeline.name}: {result.ending}")
    if result.why:
        complain(result.why)
    inform(f"rows: {short_path(rows)}")
    return _EXITS.get(result.ending, Exit.FINDING)


def _show_visit(row: dict[str, Any]) -> None:
    words = (row["verdict"] or row["status"], row["wall_ms"] and duration(row["wall_ms"]), row["detail"])
    show(printable(f"{row['operation']} ({row['node_type']}): {', '.join(filter(None, words))}"))


def configure_show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pipeline", metavar="NAME", type=nonempty, help="a pipeline's name or folder")
    parser.add_argument(
        "--format", choices=("text", "mermaid"), help="print only this drawing (default: both)"
    )
    options.add_data_folder(parser)


def execute_show(args: argparse.Namespace) -> int:
    """Draw a pipeline as text and as a Mermaid flowchart."""
    from oakbench.pipelines import drawing, load_pipeline

    pipeline = load_pipeline(args.pipeline, args.data)
    text, mermaid = drawing.as_text(pipeline), drawing.as_mermaid(pipeline)
    show({"text": text, "mermaid": mermaid, None: f"{text}\n\n```mermaid\n{mermaid}\n```"}[args.format])
    return Exit.OK


def configure_lint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=nonempty,
        help="a pipeline's folder or name, a folder of pipelines or a data folder (default: all known "
        "pipelines)",
    )
    options.add_data_folder(parser)


def execute_lint(args: argparse.Namespace) -> int:
    """Check pipelines, and report every error with its code, file and line."""
    from oakbench.documents.data_folders import DataFolders
    from oakbench.pipelines import loading

    folders = DataFolders.open(args.data)
    chosen = Path(args.folder) if args.folder and os.path.isdir(args.folder) else args.folder
    files = loading.in_data(folders) if args.folder is None else loading.find(chosen, folders)
    faults = loading.lint_files(files, folders)
    for fault in faults:
        show(printable(str(fault)))
    show(f"{plural(len(faults), 'lint error')} in {plural(len(files), 'pipeline')}")
    return Exit.FINDING if faults else Exit.OK
