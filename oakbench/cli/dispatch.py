"""Finds and runs the command, and turns its errors into messages and exit codes."""

import argparse
import errno
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from oakbench import __version__
from oakbench.cli.help import format_help
from oakbench.cli.output import Exit, complain, inform, show_progress_messages
from oakbench.errors import InputError, OakbenchError, suggestion, unknown

_COMMANDS = {
    "compare": ("compare", "time commands in turn, and say which is faster"),
    "run": ("run", "measure version control systems on a set of scenarios, and compare them"),
    "devloop": ("devloop", "check whether a candidate build has regressed from a baseline"),
    "bisect": ("bisect", "find the commit that made an operation or a command slower"),
    "history": ("history", "measure many revisions or releases, and say where each operation changed"),
    "benchmark": ("benchmark", "run, grade and check benchmarks of graded tasks"),
    "report": ("results", "report on one stored run or several, as a table, Markdown, JSON or HTML"),
    "doctor": ("programs", "show which subjects and agents were found, and what makes this machine noisy"),
    "pipeline": ("pipeline", "run, draw and check pipelines that solve tasks"),
    "harbor": ("harbor", "run a benchmark in real Harbor, or import Harbor's results"),
    "ci-matrix": ("benchmark", "print a GitHub Actions matrix of benchmarks and solvers"),
    "show": ("show", "list the trials of a stored run, or print what happened in one"),
    "export": ("results", "convert a stored run for a spreadsheet or another benchmark tool"),
    "replay": ("results", "print a shell script that repeats one trial"),
    "fixture": ("results", "write or edit a trial's generated files (used by replay scripts)"),
    "parity": ("results", "check that two runs measured the same thing"),
    "list": ("data", "list the lanes, profiles, scenarios, subjects, agents and more"),
    "init": ("data", "create a data folder for your own scenarios and subjects"),
    "subject": ("programs", "add a version control system to measure, or install the pinned ones"),
    "agent": ("programs", "install the pinned agent CLIs"),
    "transcript": ("results", "print the calls, tokens and cost in an agent's stored output"),
    "lint": ("data", "check the data files"),
    "calibrate": ("calibrate", "measure oakbench itself, and check it against hyperfine and GNU time"),
}
"""For each command: the module that holds its `configure_` and `execute_` functions, and its summary."""
_COMMON = 8
"""How many of the commands above are listed as the common ones."""
_OVERVIEW = """Measures version control systems and coding agents, and checks that they did the work.

example:
  oakbench run core

common commands:
{}

more commands:
{}"""

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# Even asking whether a path exists can raise these. Uncaught, they would exit 1, the code for a finding.
_BAD_PATH_ERRNOS = (errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EROFS)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def format_help(self) -> str:
        return format_help(self) or super().format_help()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Reject an unknown argument here, where a similar flag of this action can be suggested.

        argparse would pass it up to the parent parser, which does not know the action's flags.
        """
        parsed, extra = super().parse_known_args(args, namespace)
        if self.get_default("intermixed"):  # its first pass leaves the positional arguments over
            left, extra = extra, [word for word in extra if word.startswith("-") and " " not in word]
            if not extra:
                return parsed, left
        if extra:
            flag = extra[0].partition("=")[0]
            near = suggestion(flag, self._option_string_actions)
            self.error(f"unknown argument {flag!r}" + (f" {near}" if "mean" in near else ""))
        return parsed, extra


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code."""
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except OakbenchError as error:
        complain(str(error))
        for line in getattr(error, "__notes__", ()):
            inform(line)
        return Exit.BAD_INPUT if isinstance(error, InputError) else Exit.NOT_MEASURED
    except ModuleNotFoundError as error:
        if (error.name or "oakbench").startswith("oakbench"):
            raise
        complain(_how_to_install(str(error.name)))
        return Exit.BAD_INPUT
    except KeyboardInterrupt:
        complain("interrupted")
        return Exit.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno not in _BAD_PATH_ERRNOS or error.filename is None:
            raise
        complain(f"{error.filename}: {error.strerror}")
        return Exit.BAD_INPUT
    return int(code)


def run_as_program(command: Sequence[str] = ()) -> NoReturn:
    """Run `command` with the process's arguments, and exit.

    Most objects come from imports and live until the end. Not searching them for cycles saves a tenth of a
    short run's time.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    code = main([*command, *sys.argv[1:]])
    gc.freeze()
    sys.exit(code)


def _dispatch(words: list[str]) -> int:
    if not words or words[0] not in _COMMANDS:
        return _top_level(words)
    module = importlib.import_module(f"{__package__}.{_COMMANDS[words[0]][0]}")
    name = words[0].replace("-", "_")
    configure, execute = getattr(module, f"configure_{name}"), getattr(module, f"execute_{name}")
    parser = _Parser(prog=f"oakbench {words[0]}", description=execute.__doc__, allow_abbrev=False)
    configure(parser)
    show_progress_messages()
    # While it parses intermixed arguments, argparse hides the positional ones, even from the help.
    is_intermixed = parser.get_default("intermixed") and words[1:] not in (["-h"], ["--help"])
    parse = parser.parse_intermixed_args if is_intermixed else parser.parse_args
    code: int = execute(parse(words[1:]))
    return code


def _top_level(words: list[str]) -> int:
    if words and not words[0].startswith("-"):
        raise InputError(f"{unknown('command', words[0], _COMMANDS)}; see `oakbench --help`")
    listed = [f"  {name:<12}{text}" for name, (_, text) in _COMMANDS.items()]
    parser = _Parser(
        prog="oakbench",
        usage="oakbench COMMAND [--help] ...",
        description=_OVERVIEW.format(*("\n".join(part) for part in (listed[:_COMMON], listed[_COMMON:]))),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"oakbench {__version__}")
    parser.parse_args(words)
    parser.print_help(sys.stderr)
    return Exit.BAD_INPUT


def _how_to_install(module: str) -> str:
    checkout = Path(__file__).resolve().parents[2]
    if not (checkout / "pyproject.toml").exists():
        return f"the Python package {module!r} is missing; install oakbench again, with its dependencies"
    return (
        f"the Python package {module!r} is missing. Run `make setup` in {checkout} and then "
        f"`. .venv/bin/activate`, or `pip install -e {checkout}` in an environment of your own"
    )
