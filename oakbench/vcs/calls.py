"""Runs the commands of a recorded step, and adds all that they cost to its outcome."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from oakbench.documents import placeholders
from oakbench.documents.placeholders import Command
from oakbench.errors import LaunchError
from oakbench.execution import TimedResult
from oakbench.execution.counters import CountingTool
from oakbench.execution.timed import AtExit
from oakbench.execution.untimed import flush_writes
from oakbench.runner.outcome import Outcome
from oakbench.scenarios.steps import OperationStep
from oakbench.subjects.checkout import Checkout
from oakbench.tokens import interaction_token_fields
from oakbench.vcs.server import Server

_TRIAL = "/trial"


def snapshot_message(serial: int) -> str:
    return f"Snapshot {serial:05d} of the fixture"


def step_values(step: OperationStep, message: str) -> dict[str, str]:
    """Return the values of the placeholders that depend only on the scenario."""
    values = {
        "message": message,
        "branch": step.branch,
        "limit": str(step.limit),
        "path": step.path,
        "folder": step.path and str(PurePosixPath(step.path).parent),
        "text": step.text,
        "name": step.into,
        "dest": step.into and f"../{step.into}",
    }
    return {name: value for name, value in values.items() if value is not None}


def charge_tokens(
    outcome: Outcome, checkout: Checkout, command: Command, values: Mapping[str, str], result: TimedResult
) -> None:
    """Count a call's tokens, with the program named as its kind and the trial in a fixed folder."""
    root = checkout.work.parent
    paths = {name: f"{_TRIAL}/{getattr(checkout, name).name}" for name in ("work", "home")}
    typed = placeholders.expand(command, {"bin": checkout.kind.name, "python": "python", **paths, **values})
    shown = (stream.replace(os.fsencode(root), _TRIAL.encode()) for stream in (result.stdout, result.stderr))
    outcome.add_tokens(interaction_token_fields(typed, *shown, _stand_ins=checkout.kind.stand_ins))


@contextlib.contextmanager
def charging_server(outcome: Outcome, server: Server | None, wait_s: float = 0) -> Iterator[None]:
    """Charge the server's CPU and traffic in the block, waiting `wait_s` for any prefetching."""
    if server is None:
        yield
        return
    relay = server.relay
    cpu_ms, bytes_relayed = server.process.cpu_ms(), relay.bytes_relayed()
    yield
    outcome.metrics["wire_bytes"] = relay.bytes_relayed(wait_s) - bytes_relayed
    outcome.add_daemon_cpu(server.process.cpu_ms() - cpu_ms)
    if exit_description := server.exit_description():
        outcome.end("failed", "; ".join(filter(None, (exit_description, outcome.detail))))


def time_calls(
    outcome: Outcome,
    checkout: Checkout,
    commands: Sequence[Command],
    values: Mapping[str, str],
    expected: tuple[int, ...],
    counter: CountingTool | None,
    at_exit: AtExit | None = None,
) -> list[TimedResult]:
    """Time the commands until one exits with anything but 0. `at_exit` applies only to the last command."""
    flush_writes(checkout.work.parent)
    results: list[TimedResult] = []
    try:
        for number, command in enumerate(commands, 1):
            outcome.commands.append(placeholders.as_recorded(command, values))
            watched = replace(checkout, at_exit=at_exit if number == len(commands) else None)
            results.append(
                _counted(outcome, checkout, command, values, counter)
                if counter
                else watched.run(command, **values)
            )
            if results[-1].returncode != 0:
                break
    except LaunchError as error:
        outcome.end("failed", checkout.portable(str(error)))
        return []
    outcome.add_costs(results, os.fsencode(checkout.work.parent))
    last = results[-1]
    if last.timed_out or last.returncode not in expected:
        wanted = "" if expected == (0,) else f" (expected {' or '.join(map(str, expected))})"
        explanation = f"`{' '.join(outcome.commands[-1])}` {checkout.explain(last)}{wanted}"
        outcome.end("timeout" if last.timed_out else "failed", explanation)
    return results


def _counted(
    outcome: Outcome, checkout: Checkout, command: Command, values: Mapping[str, str], counter: CountingTool
) -> TimedResult:
    with counter.counting() as count:
        result = replace(checkout, prefix=count.prefix).run(command, False, **values)
        outcome.add_counts(counter, count)
    return result
