"""Records a session's model calls: each reply's usage, model and error, their totals, and retry delays."""

import contextlib
import json
import random
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from oakbench.stream_adapters.adapter import Event
from oakbench.stream_adapters.api_errors import ApiError, Cause, classify
from oakbench.stream_adapters.claude import spend_of
from oakbench.stream_adapters.facts import CACHE_READ, CACHE_WRITE, INPUT, MODEL_CALLS, OUTPUT, TOKENS

_OPENING_EVENTS = ("message_start", "response.created", "response.queued", "response.in_progress")
_BYTES_PER_TOKEN = 4
MAX_ATTEMPTS = 9
MAX_CALL_WAIT_S = 240
"""The longest total backoff for one call. Some CLIs send a call again after five minutes without a reply."""
MAX_SESSION_WAIT_S = 1800
_FIRST_DELAY_S, _LONGEST_DELAY_S = 1, 60
_RETRY_DELAY = re.compile(rb'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')


class ReplyReader:
    """Reads a reply.

    Each subclass reads one protocol. This class is used for an unknown protocol: it gives no usage, and the
    reply is finished when its body ends.
    """

    has_usage = False
    torn_event: bytes | None = None
    """Ends a stream that broke off, so that the client asks again. If None, the connection is closed."""

    def __init__(self) -> None:
        self.usage: dict[str, float] = {}
        self.model: str | None = None
        self.error: ApiError | None = None
        self.finished = not self.has_usage
        self.has_content = False
        """Whether an event other than the opening ones has arrived."""

    def read(self, document: bytes) -> None:
        """Read one event's data, or a whole body. Anything that cannot be parsed is ignored."""
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(document)
            for event in map(Event, value if isinstance(value, list) else [value]):
                self.has_content |= event.get("type") not in _OPENING_EVENTS
                if error := _error_in(event):
                    status = code if isinstance(code := error.get("code"), int) and code >= 400 else None
                    self.error = classify(status, json.dumps(error.fields), _message(error))
                self._read(event)

    def _read(self, event: Event) -> None:
        """Record the usage, model and end of the reply from one event."""

    def _set_model(self, name: object) -> None:
        if isinstance(name, str) and name:
            self.model = name


class _Messages(ReplyReader):
    has_usage = True

    def _read(self, event: Event) -> None:
        message = event.at("message") if event.get("type") == "message_start" else event
        self._set_model(message.get("model"))
        self.finished |= event.get("type") in ("message", "message_stop")
        if message.get("usage", "iterations"):  # the other counts leave out a compaction by the server
            steps = [spend_of(step) for step in message.each("usage", "iterations")]
            self.usage = {name: sum(s[name] for s in steps if name in s) for name in steps[-1]}
        elif message.has("usage"):
            self.usage |= spend_of(message.at("usage"))


class _Responses(ReplyReader):
    has_usage = True

    def _read(self, event: Event) -> None:
        response = event.at("response") if event.has("response") else event
        self._set_model(response.get("model"))
        self.finished |= event.get("type") in ("response.completed", "response.incomplete")
        self.finished |= event.has("output") and event.get("status") not in ("queued", "in_progress")
        if response.has("usage"):
            self.usage = _openai_usage(response.at("usage"), "input_tokens", "output_tokens")


class _ChatCompletions(ReplyReader):
    has_usage = True

    def _read(self, event: Event) -> None:
        self._set_model(event.get("model"))
        if event.has("usage"):
            self.usage = _openai_usage(event.at("usage"), "prompt_tokens", "completion_tokens")
        self.finished |= any(
            each.has("finish_reason") or each.has("message") for each in event.each("choices")
        )


class _GenerateContent(ReplyReader):
    has_usage = True
    # Gemini CLI gives up when the connection is closed. It asks again after a reset, but Node.js reports a
    # reset as a close if unread data came before it.
    torn_event = b"data: {"

    def _read(self, event: Event) -> None:
        self._set_model(event.get("modelVersion"))
        if event.has("usageMetadata", "totalTokenCount"):
            usage = event.at("usageMetadata")
            prompt = usage.count("promptTokenCount") + _count_or_zero(usage, "toolUsePromptTokenCount")
            cached = _count_or_zero(usage, "cachedContentTokenCount")
            self.usage = {
                INPUT: prompt - cached,
                CACHE_READ: cached,
                OUTPUT: usage.count("totalTokenCount") - prompt,
            }
        self.finished |= event.has("promptFeedback", "blockReason")
        self.finished |= any(each.has("finishReason") for each in event.each("candidates"))


_PROTOCOLS: dict[str, type[ReplyReader]] = {
    "/messages": _Messages,
    "/responses(/compact)?": _Responses,
    "/chat/completions": _ChatCompletions,
    "/models/.+:(streamG|g)enerateContent": _GenerateContent,
}


def reader_for(path: str) -> type[ReplyReader] | None:
    """Return the reader for a model call at this path below an endpoint's address."""
    return next((c for pattern, c in _PROTOCOLS.items() if re.fullmatch(rf"(/v\d\w*)?{pattern}", path)), None)


def error_of(status: int, body: bytes) -> ApiError:
    """Classify a response whose status is an error."""
    text, message = body.decode(errors="replace"), None
    with contextlib.suppress(ValueError, RecursionError, IndexError):
        value = json.loads(text)
        event = Event(value[0] if isinstance(value, list) else value)
        message = _message(_error_in(event) or event)
    return classify(status, text, message)


def _error_in(event: Event) -> Event | None:
    error = event.get("error") or event.get("response", "error")
    if error:
        return Event(error if isinstance(error, dict) else {"message": error})
    return event if event.get("type") == "error" else None


def _message(error: Event) -> str | None:
    return message if isinstance(message := error.get("message"), str) else None


def _count_or_zero(usage: Event, *path: str) -> int:
    """Return a count, or 0 if it is absent, because Gemini's API leaves out a count that is zero."""
    return usage.count(*path) if usage.has(*path) else 0


def _openai_usage(usage: Event, input_key: str, output_key: str) -> dict[str, float]:
    """Convert OpenAI's usage, whose input count includes the cache reads and writes."""
    details = f"{input_key}_details"
    keys = {CACHE_READ: "cached_tokens", CACHE_WRITE: "cache_write_tokens"}
    cache = {name: usage.count(details, key) for name, key in keys.items() if usage.has(details, key)}
    return {INPUT: usage.count(input_key) - sum(cache.values()), **cache, OUTPUT: usage.count(output_key)}


@dataclass(slots=True)
class ModelCall:
    """One request to the API. A retry is another call."""

    path: str
    asked_model: str | None
    request_bytes: int
    reply: ReplyReader
    active_at: float = field(default_factory=time.monotonic)
    """When it was sent, or when it last received data."""
    status: int | None = None
    ended: bool = False
    """False while it is under way. It stays false if the session ends first."""
    error: ApiError | None = None
    retried: bool = False
    """Whether the gateway sent it again, so that the agent never saw its error."""

    @property
    def answered(self) -> bool:
        return self.ended and self.error is None

    @property
    def has_usage(self) -> bool:
        usage = self.reply.usage
        return INPUT in usage and OUTPUT in usage and min(usage.values()) >= 0 and any(usage.values())

    def asks_for(self, model: str | None) -> bool:
        """Return whether it asks for `model`, which may have a prefix such as the provider's name."""
        return bool(model and self.asked_model and f"/{model}".endswith(f"/{self.asked_model}"))

    def record(self) -> dict[str, Any]:
        """Return its line of `calls.jsonl`."""
        return {
            "schema_version": 1,
            "path": self.path,
            "status": self.status,
            "ended": self.ended,
            "asked_model": self.asked_model,
            "model": self.reply.model,
            "usage": self.reply.usage,
            "error": self.error and self.error.message,
            "cause": self.error and self.error.cause,
        }


@dataclass(frozen=True, slots=True)
class Traffic:
    """A session's calls so far, in the order in which they began."""

    calls: Sequence[ModelCall]
    waited_s: float
    """The time spent backing off."""
    stopped_by: ApiError | None
    """The error after which the gateway forwarded nothing more."""

    @property
    def answered(self) -> list[ModelCall]:
        return [call for call in self.calls if call.answered]

    @property
    def is_metered(self) -> bool:
        """Whether the agent made calls, and all in a protocol that gives usage."""
        return bool(self.calls) and all(call.reply.has_usage for call in self.calls)

    def figures(self) -> tuple[dict[str, float], dict[str, str]]:
        """Return the totals of the answered calls, and why each other figure is null.

        A call that the API failed is not the agent's cost, and is left out.
        """
        if any(not call.ended and (call.status or call is self.calls[-1]) for call in self.calls):
            return {}, dict.fromkeys((MODEL_CALLS, *TOKENS), "the agent ended during a model call")
        answered = self.answered
        if not all(call.has_usage for call in answered):
            return {MODEL_CALLS: len(answered)}, dict.fromkeys(TOKENS, "the API gave no usage for a call")
        totals: dict[str, float] = {MODEL_CALLS: len(answered), **_sum(answered)}
        unreported = {
            name: f"the API reports no cache {verb}"
            for name, verb in ((CACHE_READ, "reads"), (CACHE_WRITE, "writes"))
            if answered and not any(name in call.reply.usage for call in answered)
        }
        return {name: total for name, total in totals.items() if name not in unreported}, unreported

    def tokens_for_caps(self) -> dict[str, int]:
        """Return all the usage that was reported. An answered call with none is estimated from its size."""
        tokens = _sum([call for call in self.calls if call.has_usage])
        unreported = (call for call in self.answered if not call.has_usage)
        tokens[INPUT] += sum(call.request_bytes // _BYTES_PER_TOKEN + 1 for call in unreported)
        return tokens

    def models(self) -> str | None:
        """Return the models that answered, the one with the most tokens first."""
        tokens: Counter[str] = Counter()
        for call in self.answered:
            if call.reply.model:
                tokens[call.reply.model] += int(sum(call.reply.usage.values()))
        return ", ".join(name for name, _ in tokens.most_common()) or None

    def silent_s(self, now: float) -> float:
        """Return how long the API has sent nothing, while a call waits for it."""
        waiting = [call.active_at for call in self.calls if not call.ended]
        received = (call.active_at for call in self.calls if call.status and not call.error)
        return now - max(min(waiting), *received, 0) if waiting and not self.calls[-1].ended else 0

    def final_error(self, model: str | None, completed: bool, cli_blames_api: bool) -> ApiError | None:
        """Return the error that ended the session. One that the agent recovered from does not count."""
        if self.stopped_by or not self.calls:
            return self.stopped_by
        last = self.calls[-1]
        if last.error and (not completed or last.asks_for(model) or last.error.cause == Cause.TEMPORARY):
            return last.error
        seen = [call.error for call in self.calls if call.error and not call.retried]
        return seen[-1] if seen and cli_blames_api else None


def _sum(calls: Sequence[ModelCall]) -> dict[str, int]:
    usages = [dict.fromkeys((CACHE_READ, CACHE_WRITE), 0.0) | call.reply.usage for call in calls]
    return {name: int(sum(usage[name] for usage in usages)) for name in TOKENS}


def backoff_delay_s(attempt: int, headers: Mapping[str, str], body: bytes) -> float:
    """Return the delay that the API asks for, or else one that doubles with each attempt, from 1."""
    for name, units_per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if (delay := float(headers[name]) / units_per_second) > 0:
                return delay
    with contextlib.suppress(KeyError, ValueError):
        if (delay := parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()) > 0:
            return delay
    if (found := _RETRY_DELAY.search(body)) and float(found[1]) > 0:
        return float(found[1])
    return min(_FIRST_DELAY_S * 2.0 ** (attempt - 1), _LONGEST_DELAY_S) * random.uniform(0.75, 1)
