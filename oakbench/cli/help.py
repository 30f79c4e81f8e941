"""Lays out each command's --help: what it does, one example, the common flags, and then the others."""

import argparse

EXAMPLES = {
    "compare": (
        "'git status' 'git status --untracked-files=no'",
        "runs warmup prepare setup check same-output",
    ),
    "run": ("core --subjects git,jj", "subjects profile repo runs verbose results resume"),
    "devloop": (
        "--baseline git@2.42.0 --candidate git@2.43.0",
        "baseline candidate source operations threshold budget explain verbose",
    ),
    "bisect": (
        "--source ~/src/git --good v2.42.0 --bad v2.43.0",
        "good bad source operations command explain resume",
    ),
    "history": ("git@2.41.0..2.45.0", "source operations command budget threshold"),
    "benchmark": ("run arithmetic", ""),
    "benchmark run": ("legacybench --solver codex", "solver tasks runs live model base-url jobs verbose"),
    "benchmark validate": ("./my-benchmark", "tasks dataset containers"),
    "benchmark regrade": ("results", "benchmark results"),
    "benchmark grade": (
        "gsm8k --dataset DIR --answers a=a.jsonl --answers b=b.jsonl",
        "answers dataset format",
    ),
    "benchmark list": ("", ""),
    "benchmark new": ("sums --data mine", ""),
    "pipeline": ("show legacybench", ""),
    "pipeline run": (
        "legacybench --project . --instruction task.md --agents codex --live --model NAME",
        "project instruction agents live model",
    ),
    "pipeline show": ("legacybench", ""),
    "pipeline lint": ("./my-pipeline", ""),
    "harbor": ("run legacybench", ""),
    "harbor run": ("legacybench --solver reference", "solver tasks env live model"),
    "harbor import": ("jobs/my-job", ""),
    "ci-matrix": ("--agent codex", ""),
    "report": ("results --output report.html", "verbose output baseline metrics"),
    "show": ("results", "full"),
    "export": ("results --format csv --output rows.csv", ""),
    "replay": ("results --subject jj --output trial.sh", "subject scenario output"),
    "fixture": (
        """files --recipe '{"version": 1, "content": "text", "files": 5, "file_bytes": 900}'""",
        "recipe",
    ),
    "parity": ("before after", ""),
    "doctor": ("", "verbose"),
    "list": ("scenarios", ""),
    "init": ("mine", ""),
    "subject": ("install jj", ""),
    "subject add": ("my_git --kind git --bin ~/src/git/git --config subjects.toml", "kind bin config data"),
    "subject install": ("jj hg", ""),
    "agent": ("install codex", ""),
    "agent install": ("codex", ""),
    "transcript": ("stream.jsonl --agent codex", "agent"),
    "lint": ("--data mine", "data record"),
    "calibrate": ("clock memory", "effort"),
}
"""For each command: the arguments of its example, and its common flags. If none is named, all are common."""


def format_help(parser: argparse.ArgumentParser) -> str | None:
    """Return a command's help, or None for the top level, which has a layout of its own."""
    command = parser.prog.removeprefix("oakbench ")
    if command not in EXAMPLES:
        return None
    arguments, names = EXAMPLES[command]
    by_flag = parser._option_string_actions
    positionals = [action for action in parser._actions if not action.option_strings]
    flags = [action for action in parser._actions if action.option_strings]
    common = [by_flag[f"--{name}"] for name in names.split()] or flags
    groups = [("arguments", positionals), ("common options" if names else "options", common)]
    for group in parser._action_groups:
        others = [action for action in group._group_actions if action in flags and action not in common]
        groups.append(("more options" if group is parser._optionals else str(group.title), others))

    formatter = parser._get_formatter()
    required = [action for action in flags if action.required]
    usage = parser._get_formatter()
    usage.add_usage(None, [*required, *positionals], [], prefix="")
    formatter.add_usage(f"{' '.join(usage.format_help().split())} [options]".replace("%", "%%"), [], [])
    formatter.add_text(parser.description)
    start = f"{formatter.format_help()}\nexample:\n  {parser.prog} {arguments}".rstrip()
    formatter = parser._get_formatter()
    for title, actions in groups:
        formatter.start_section(title)
        formatter.add_arguments(actions)
        formatter.end_section()
    return f"{start}\n\n{formatter.format_help()}"
