"""Finds the line of a verifier's output that says why a trial failed."""

import re
from collections.abc import Iterable, Mapping, Sequence

from oakbench.benchmarks.environment import ForcedZero, Reward

_LONGEST_LINE, _ANSWER_END = 200, 40
_MISSING_PROGRAM = re.compile(
    r"(?:^|[\s:])(?P<shell>[\w./+-]+): command not found"
    r"|: \d+: (?P<dash>[\w./+-]+): not found"
    r"|\benv: ['\u2018]?(?P<env>[\w./+-]+)['\u2019]?: No such file or directory"
    r"|python[\d.]*: No module named (?P<module>[\w.]+)"
)
_FAILURE = re.compile(
    r"\s*(FAILED|FAIL\b|ERROR\b|not ok\b|[\w.]*(Error|Exception)( ?[:\[(]|$)|fatal:|error:)"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class ExplainedReward(Reward):
    """A score, with the likely cause if it is below 1, or with the named rewards that it was made from."""

    cause: str | None = None
    named: Mapping[str, float] | None = None


def explained(reward: Reward, cause: str | None) -> Reward:
    if not cause or reward.score == 1 or isinstance(reward, ForcedZero):
        return reward
    with_cause = _explainable(reward)
    with_cause.cause = with_cause.cause or cause
    return with_cause


def with_named(reward: Reward, named: Mapping[str, float]) -> Reward:
    detailed = _explainable(reward)
    detailed.named = named
    return detailed


def _explainable(reward: Reward) -> ExplainedReward:
    return reward if isinstance(reward, ExplainedReward) else ExplainedReward(*reward)


def missing_program(text: str) -> str | None:
    """Return a program that the text says is not installed. A path is a file of the task, and no program."""
    names = (next(filter(None, found.groups())) for found in _MISSING_PROGRAM.finditer(text))
    return next((name for name in names if "/" not in name or name.startswith(("/usr/", "/bin/"))), None)


def cause_in(verifier_outputs: Sequence[str], solver_errors: str = "") -> str | None:
    """Return the first line that names a missing program, or else a failure, or else the last line."""
    lines = list(_lines(verifier_outputs))
    missing = (line for line in (*lines, *_lines([solver_errors])) if missing_program(line))
    return next(missing, None) or next(
        filter(_FAILURE.match, lines), f"the verifier's output ends: {lines[-1]}" if lines else None
    )


def _lines(texts: Iterable[str]) -> Iterable[str]:
    lines = (line[: 10 * _LONGEST_LINE] for text in texts for line in _COLOUR.sub("", text).split("\n"))
    return filter(None, (" ".join(line.split())[:_LONGEST_LINE] for line in lines))


def wrong_answer(output: str | None, expected: str | None) -> str | None:
    """Quote the end of each, which is where a worked answer has its result."""
    if output is None or not output.strip():
        return "it gave no answer"
    if expected is None:
        return None
    own, right = (" ".join(text.rstrip()[-10 * _ANSWER_END :].split()) for text in (output, expected))
    own, right = (text if len(text) <= _ANSWER_END else f"...{text[-_ANSWER_END:]}" for text in (own, right))
    return f"it answered {own!r}, and {right!r} was expected"
