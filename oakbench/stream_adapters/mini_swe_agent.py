"""Reads the events that config/agents/mini_swe_agent.py prints."""

from collections.abc import Iterator
from types import MappingProxyType

from oakbench.stream_adapters import Event, StreamAdapter, facts
from oakbench.stream_adapters.facts import CACHE_READ, CACHE_WRITE, COST, INPUT, OUTPUT, Fact


class MiniSweAgent(StreamAdapter):
    hides = MappingProxyType(
        {COST: "mini-swe-agent's cost is not read", CACHE_WRITE: "the API reports no cache writes"}
    )

    def read(self, event: Event) -> Iterator[Fact]:
        match event.text("type"):
            case "start":
                yield facts.Began(event.text("id"))
            case "request":
                yield facts.Asked()
            case "reply":
                yield from _reply(event)
            case "command":
                yield facts.Called(event.text("id"), "bash", {"command": event.get("command")})
            case "output":
                sizes = event.count("printed"), event.count("seen")
                failed, is_cut = event.get("code") != 0, event.get("cut") is True
                yield facts.Returned(event.text("id"), event.text("text"), failed, *sizes, is_cut)
            case "end":
                failure = event.text("api_error") if event.has("api_error") else None
                yield facts.Ended(event.get("completed") is True, api_failure=failure)
            case _:
                yield facts.Unknown()


def _reply(event: Event) -> Iterator[Fact]:
    usage, cached = event.at("usage"), ("prompt_tokens_details", "cached_tokens")
    spend: dict[str, float] = {INPUT: usage.count("prompt_tokens"), OUTPUT: usage.count("completion_tokens")}
    if not any(spend.values()):
        yield facts.Hidden(facts.SPEND, "the API gave no usage for a call")
    if usage.has(*cached):
        spend |= {INPUT: spend[INPUT] - usage.count(*cached), CACHE_READ: usage.count(*cached)}
    else:
        yield facts.Hidden([CACHE_READ], "the API reports no cache reads")
    if text := event.text("text"):
        yield facts.Said(text)
    yield facts.Answered(spend, event.text("model"))
