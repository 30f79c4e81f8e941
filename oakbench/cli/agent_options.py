"""The flags of the commands that run agents or solve tasks."""

import argparse
import contextlib
import math
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from oakbench.cli import options

_MAX_JOBS = 256
_PASSED_AS_GIVEN = (
    *("agents", "instruction_levels", "agent_timeout", "jobs", "retries", "no_sandbox"),
    *("live", "allow_network", "max_cost_usd", "max_tokens", "base_url"),
)


def _positive_amount(unit: str, example: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        number = options.parse_quantity(text.strip().removeprefix(unit), unit)
        if not 0 < number < math.inf:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0, such as {example}")
        return number

    return parse


def _integer_between(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        digits = text.strip().replace("_", "").replace(",", "")
        if not digits.isdecimal() or not least <= int(digits) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
        return int(digits)

    return parse


def _base_url(text: str) -> str:
    """The manifest stores it, so it may hold no secret."""
    url = text.strip().rstrip("/").removesuffix("/chat/completions")
    try:
        parts = urlsplit(url)
        is_usable = (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        )
    except ValueError:
        is_usable = False
    if not is_usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise argparse.ArgumentTypeError(
            "it must be an address such as http://localhost:8000/v1, with no login or query; "
            "put a key in OPENAI_API_KEY"
        )
    return url


def _temperature(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 100:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 100, such as 0.7")


def add_sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the solver chat").add_argument
    add("--temperature", metavar="T", type=_temperature, help="default: the server's")
    add(
        "--max-output-tokens",
        metavar="N",
        type=_integer_between(1, 10**9),
        help="the longest reply (default: the server's limit)",
    )


def add(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("agents").add_argument
    names: dict[str, Any] = {"metavar": "A,B", "type": options.names}
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    add("--agents", "--agent", **names, help="the agents to run; `oakbench list agents` shows them")
    add(
        "--instruction-levels",
        "--instruction-level",
        **names,
        help="how much the prompt says about the subject: zero-shot, cheat-sheet or full-docs",
    )
    add(
        "--agent-bin",
        metavar="NAME=PATH",
        type=options.assignment,
        action="append",
        help="use this program for the agent NAME; may be repeated",
    )
    add(
        "--agent-timeout",
        metavar="S",
        type=_positive_amount("s", "600"),
        help="the seconds that one agent session may take (default: set by the profile)",
    )
    add(
        "--jobs",
        metavar="N",
        type=_integer_between(1, _MAX_JOBS),
        help="how many trials to run at once; their rows are then marked as contended",
    )
    add(
        "--live",
        **switch,
        help="use a real model instead of the scripted one; oakbench adds your API key to the agent's calls",
    )
    add("--allow-network", **switch, help="let a --live agent reach any host, including this machine's ports")
    add(
        "--model",
        metavar="[AGENT=]MODEL",
        type=options.names,
        action="extend",
        help="the model to use with --live, for all agents or for one",
    )
    add(
        "--base-url",
        metavar="URL",
        type=_base_url,
        help="an OpenAI-compatible endpoint for --live, such as http://localhost:8000/v1",
    )
    add(
        "--max-cost-usd",
        metavar="USD",
        type=_positive_amount("$", "2.50"),
        help="stop a --live run when it has spent this much",
    )
    add(
        "--max-tokens",
        metavar="N",
        type=_integer_between(1, 10**13),
        help="stop a --live run when it has used this many tokens, including cached ones (default: "
        "10,000,000, unless --max-cost-usd is given)",
    )
    add(
        "--retries",
        metavar="N",
        type=_integer_between(0, 10),
        help="how often to retry a trial after a failure that is not the agent's (default: 2)",
    )
    add(
        "--readable",
        metavar="PATH",
        type=options.nonempty,
        action="append",
        help="let the sandbox read this path; may be repeated",
    )
    add(
        "--no-sandbox",
        **switch,
        help="run agents without a sandbox, so that they can do anything that you can",
    )


def add_host(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where a task runs")
    group.add_argument(
        "--containers",
        choices=("auto", "always", "never"),
        help="when to run a task in its image, which Podman or Docker builds or pulls (default: auto, which "
        "is when it needs more than files)",
    )
    group.add_argument(
        "--host-stands-in",
        action="store_true",
        default=None,
        help="assume that this machine already has what a task's Dockerfile installs, and run it without "
        "its image",
    )
    add_tools(group)


def add_tools(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--tools",
        metavar="DIR",
        type=options.nonempty,
        action="append",
        help="add this folder to the sandbox's PATH; may be repeated",
    )


def host_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "host_stands_in": args.host_stands_in,
        "containers": args.containers,
        "tools": _absolute_paths(args.tools),
    }


def _absolute_paths(given: list[str] | None) -> tuple[str, ...] | None:
    from oakbench.documents.paths import absolute

    return tuple(str(absolute(path)) for path in given) if given else None


def settings(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _PASSED_AS_GIVEN} | {
        "agent_bin": args.agent_bin and options.programs(args.agent_bin),
        "model": args.model and tuple(args.model),
        "readable": _absolute_paths(args.readable),
    }
