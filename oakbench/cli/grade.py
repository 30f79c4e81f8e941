"""The command `benchmark grade`."""

import argparse
import json

from oakbench.cli import agent_options, options
from oakbench.cli.benchmark import add_task_flags
from oakbench.cli.output import Exit, check_output, inform, write_output
from oakbench.documents.units import plural
from oakbench.errors import InputError

_FORMATS = ("json", "table", "markdown")


def configure_grade(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_task_flags(parser)
    add(
        "--answers",
        metavar="[NAME=]FILE",
        type=options.nonempty,
        required=True,
        action="append",
        help="a solver's answers, with a task_id and an output for each sample; repeat it to compare solvers",
    )
    options.add_k(parser)
    add("--format", choices=_FORMATS, help="default: by the --output suffix, else json")
    options.add_output(parser)
    add(
        "--results",
        metavar="DIR",
        type=options.nonempty,
        help="also store a row for each sample there, for `report` and `show`",
    )
    agent_options.add_tools(parser)


def execute_grade(args: argparse.Namespace) -> int:
    """Grade files of answers, and give each solver's score and the differences between them."""
    from oakbench.agent_workflow.sandbox.task_sandbox import Host
    from oakbench.benchmarks import load_benchmark
    from oakbench.benchmarks.answers import read_solvers
    from oakbench.documents.paths import absolute
    from oakbench.evaluation import evaluate
    from oakbench.reporting.markup import Items, as_markdown, as_terminal
    from oakbench.reporting.success_text import success_blocks, success_method
    from oakbench.results.reader import require_usable

    check_output(
        args.output, (absolute(text) for each in args.answers for text in (each, each.partition("=")[2]))
    )
    if args.output and args.output.suffix.lower() == ".html" and not args.format:
        raise InputError(
            "for a page, give --results DIR, and then run `oakbench report DIR --output FILE.html`"
        )
    if args.results:
        require_usable(absolute(args.results))
    benchmark = load_benchmark(args.benchmark, data_dir=args.data, dataset=args.dataset)
    benchmark.tool_folders = tuple(str(absolute(folder)) for folder in args.tools or ())
    Host(benchmark.tool_folders).check()
    answers = read_solvers(args.answers, benchmark)
    if len(answers) == 1 < len(set(args.answers)):
        inform("note: these files count as one solver's; to compare them, give each a name, as NAME=FILE")
    evaluation = evaluate(benchmark, answers, split=args.split, tasks=args.tasks, k=args.k)
    found = [evaluation.success]
    if (form := options.chosen_format(args, _FORMATS)) == "json":
        is_brief = evaluation.is_simple and all(absolute(each).exists() for each in args.answers)
        write_output(json.dumps(evaluation.summary(is_brief)), args.output)
        if is_brief and (score := evaluation.success.subjects[0].score):
            inform("the score is {:.3f}, with a 95% interval from {:.3f} to {:.3f}".format(*score))
    else:
        blocks = [*success_blocks(found), Items(list(success_method(found)))]
        write_output((as_terminal if form == "table" else as_markdown)(blocks), args.output)
    has_nulls = False
    for name, samples in evaluation.samples.items():
        whose = f"{name}: " if len(answers) > 1 else ""
        if unselected := evaluation.unselected[name]:
            inform(
                f"note: {whose}left out {plural(unselected, 'answer')} to tasks beyond --split and --tasks"
            )
        if missing := evaluation.missing(name):
            tasks = plural(len(evaluation.splits), "task")
            inform(f"note: {whose}{missing:,} of {tasks} had no answer, and scored 0")
        if zeros := sum(bool(each.trajectory.zero_reason) for each in samples):
            inform(f"note: {whose}zero_reasons in the JSON says why {plural(zeros, 'answer')} scored 0")
        if errors := [each.trajectory for each in samples if each.trajectory.error is not None]:
            first = f"{errors[0].task_id}: {errors[0].error}"
            inform(f"{whose}{plural(len(errors), 'answer')} could not be scored, such as that to {first}")
            has_nulls = True
    if args.results:
        from oakbench.catalog import load_catalog
        from oakbench.evaluation.storing import store_evaluation

        inform(f"rows: {store_evaluation(evaluation, absolute(args.results), load_catalog(args.data))}")
    return Exit.FINDING if has_nulls else Exit.OK
