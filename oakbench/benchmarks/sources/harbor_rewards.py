"""Reads the rewards that Harbor's verifiers write. See docs/harbor.md."""

import math
import re
import sys
from typing import Any

from oakbench.benchmarks.causes import ExplainedReward, with_named
from oakbench.benchmarks.environment import (
    LOGS,
    BrokenVerifierError,
    Reward,
    VerifierResult,
    zero_for_tampering,
)
from oakbench.documents import untrusted
from oakbench.documents.strict_json import DECODER

TEXT_REWARD, JSON_REWARD, REPORT = "reward.txt", "reward.json", "ctrf.json"
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_LARGEST_BYTES, _MOST_REWARDS = 20_000_000, 100


def reward_of(rewards: object, name: str | None = None) -> Reward:
    """Read a number, or a mapping of named rewards. Raises BrokenVerifierError.

    The score is the reward called `name`, or else the one called `reward`, or else the mean of all.
    """
    named: dict[str, Any] = rewards if isinstance(rewards, dict) else {name or "reward": rewards}
    if not named or (name and name not in named):
        raise BrokenVerifierError(f"it gave no reward{f' named {name!r}' if name else ''}")
    chosen = {key: named[key] for key in named.keys() & {name or "reward"}} or named
    for key, value in chosen.items():
        if not (_is_number(value) and 0 <= value <= 1):
            which = "reward" if len(named) == 1 else f"reward {key[:40]!r}"
            hint = "; `reward` in a benchmark.yaml names the one to score" if len(chosen) > 1 else ""
            raise BrokenVerifierError(
                f"its {which} is {repr(value)[:40]}, which is no number from 0 to 1{hint}"
            )
    score = abs(math.fsum(chosen.values()) / len(chosen))
    reward = Reward(score, sum(value == 1 for value in chosen.values()), len(chosen))
    if len(named) == 1:
        return reward
    return with_named(reward, dict([pair for pair in named.items() if _is_number(pair[1])][:_MOST_REWARDS]))


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max  # type: ignore[arg-type]


def by_reward_file(finished: VerifierResult, name: str | None = None) -> Reward:
    """Read reward.json, or else reward.txt. A reward.json is tampering if the reference's run had none."""
    if finished.timed_out:
        raise BrokenVerifierError("it did not finish")
    if (text := _text(finished, JSON_REWARD)) is not None:
        if finished.reference_logs is not None and JSON_REWARD not in finished.reference_logs:
            return zero_for_tampering(f"{LOGS}/{JSON_REWARD} appeared, which the verifier does not write")
        reward = reward_of(_parsed(text, JSON_REWARD), name)
    elif (text := _text(finished, TEXT_REWARD)) is None:
        raise BrokenVerifierError(f"it wrote no {TEXT_REWARD}")
    else:
        reward = reward_of(float(text) if _NUMBER.fullmatch(text) else text)
    if reward.total > 1 or not (counts := _counts(finished, reward.score)):
        return reward
    counted = Reward(reward.score, *counts)
    return (
        with_named(counted, reward.named) if isinstance(reward, ExplainedReward) and reward.named else counted
    )


def _text(finished: VerifierResult, name: str) -> str | None:
    data = untrusted.read(finished.logs, finished.logs / name, _LARGEST_BYTES)
    return None if data is None else data.decode("utf-8-sig", errors="replace").strip()


def _parsed(text: str, name: str) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise BrokenVerifierError(f"its {name} is not valid JSON") from error


def _counts(finished: VerifierResult, score: float) -> tuple[int, int] | None:
    """Return the passed and total counts of the test report, if there is one that agrees with the reward."""
    try:
        summary = _parsed(_text(finished, REPORT) or "", REPORT)["results"]["summary"]
        passed, total = summary["passed"], summary["tests"]
    except (BrokenVerifierError, KeyError, TypeError):
        return None
    is_valid = type(passed) is type(total) is int and 0 <= passed <= total and total > 0
    return (passed, total) if is_valid and (passed == total) == (score == 1) else None
