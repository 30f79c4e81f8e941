"""Writes a transcript in the Agent Trajectory Interchange Format, a step at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from oakbench.stream_adapters import facts
from oakbench.stream_adapters.adapter import StreamAdapter
from oakbench.stream_adapters.facts import CACHE_READ, CACHE_WRITE, COST, INPUT, OUTPUT
from oakbench.stream_adapters.transcript import FileReader, Transcript

_Json = dict[str, Any]

ATIF_VERSION = "ATIF-v1.6"
_MAX_STEP_FACTS = 500
_MAX_STEP_CHARACTERS = 4_000_000


def write_trajectory(
    adapter: type[StreamAdapter],
    stream: Path,
    home: Path | None,
    target: Path,
    *,
    agent: str,
    version: str | None,
    prompt: str | None,
    model: str | None = None,
) -> None:
    """Write the steps of the log if it is complete, or else of the stream. Null figures are left out."""
    transcript = Transcript(adapter, stream, home)
    account = transcript.account()
    log = transcript.open_log() if account.figures[facts.SEEN] is not None else None
    totals = {f"total_{key}": value for key, value in _metrics(account.figures).items()}
    head = {
        "schema_version": ATIF_VERSION,
        "agent": {"name": agent, "version": version or "unknown", "model_name": model or account.model},
        "final_metrics": totals | {"extra": dict(account.figures)},
        "extra": {"completed": account.completed, "api_failure": account.api_failure},
    }
    opening = {"source": "user", "message": prompt or "", "extra": {"prompt_known": prompt is not None}}
    with target.open("w", encoding="utf-8", errors="replace") as file:
        file.write(f'{_dump(head)[:-1]}, "steps": [\n{_dump({"step_id": 1} | opening)}')
        for number, step in enumerate(_group_by_step((log or FileReader(adapter, stream)).facts()), 2):
            file.write(f",\n{_dump({'step_id': number} | _step(step))}")
        file.write("\n]}\n")


def _dump(value: Mapping[str, object]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _group_by_step(source_facts: Iterable[facts.Fact]) -> Iterator[list[facts.Fact]]:
    """Yield the facts of each step.

    A step is one model call. If the file does not show model calls, a step ends with its tool results. A very
    large step is split.
    """
    step: list[facts.Fact] = []
    characters, shows_calls = 0, False
    for fact in source_facts:
        shows_calls |= isinstance(fact, facts.Asked)
        resumes = isinstance(fact, facts.Said | facts.Called) and not shows_calls
        begins = isinstance(fact, facts.Asked) or (resumes and step and isinstance(step[-1], facts.Returned))
        if step and (begins or len(step) >= _MAX_STEP_FACTS or characters >= _MAX_STEP_CHARACTERS):
            yield step
            step, characters = [], 0
        if isinstance(fact, facts.Said | facts.Called | facts.Returned | facts.Answered):
            step.append(fact)
            characters += len(repr(fact))
    if step:
        yield step


def _step(source_facts: list[facts.Fact]) -> _Json:
    step: _Json = {
        "source": "agent",
        "message": "".join(f.text for f in source_facts if isinstance(f, facts.Said)),
    }
    calls = {fact.id: fact for fact in source_facts if isinstance(fact, facts.Called)}
    if calls:
        step["tool_calls"] = [
            {"tool_call_id": call.id, "function_name": call.tool, "arguments": call.arguments}
            for call in calls.values()
        ]
    for fact in source_facts:
        if isinstance(fact, facts.Returned):
            result = {"source_call_id": fact.id if fact.id in calls else None, "content": fact.text}
            step.setdefault("observation", {"results": []})["results"].append(result)
        elif isinstance(fact, facts.Answered):
            step["metrics"] = _metrics(fact.spend)
    return step


def _metrics(spend: Mapping[str, float | None]) -> _Json:
    """Convert usage to ATIF's metrics, whose prompt tokens include the cached ones.

    If a CLI does not report cache writes, they are already part of its input tokens.
    """
    parts = [value for name in (INPUT, CACHE_READ, CACHE_WRITE) if (value := spend.get(name)) is not None]
    metrics = {
        "prompt_tokens": None if None in (spend.get(INPUT), spend.get(CACHE_READ)) else sum(parts),
        "completion_tokens": spend.get(OUTPUT),
        "cached_tokens": spend.get(CACHE_READ),
        "cost_usd": spend.get(COST),
    }
    return {key: value for key, value in metrics.items() if value is not None}
