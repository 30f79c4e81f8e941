"""Sends one call to an OpenAI-compatible endpoint, through the official client."""

import itertools
import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from oakbench.agent_workflow.command import network_variables
from oakbench.agent_workflow.conversation import Message, Reply, ToolCall
from oakbench.agent_workflow.gateway import upstream
from oakbench.agent_workflow.gateway.calls import ModelCall, error_of, reader_for
from oakbench.catalog.agents import Endpoint
from oakbench.documents.secrets import SHORTEST_ISSUED_KEY, Secrets
from oakbench.errors import InputError
from oakbench.stream_adapters.api_errors import ApiError, Cause

_PATH = "/chat/completions"
_CONNECT_TIMEOUT_S = 15
_MOST_REJECTIONS = 30
"""If the API rejects this many calls before it answers one, it is taken to reject them all."""


class Received(NamedTuple):
    call: ModelCall
    headers: Mapping[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class Sampling:
    """None leaves the choice to the server."""

    temperature: float | None
    max_output_tokens: int | None


class ChatClient:
    """Any thread may use it. Raises InputError for an address or a key that cannot be used."""

    def __init__(self, endpoint: Endpoint, base_url: str | None, sampling: Sampling) -> None:
        try:
            import openai
        except ModuleNotFoundError as error:
            raise InputError("--solver chat needs OpenAI's client: pip install '.[chat]'") from error

        url = base_url or upstream.url_from(endpoint.url_variable, endpoint.url)
        key = next(filter(None, map(upstream.key_from, endpoint.keys)), None)
        if key is None and url == endpoint.url:
            raise InputError(f"--live: chat needs {endpoint.keys[0]} in the environment, or a --base-url")
        names = (*endpoint.keys, endpoint.url_variable)
        passed = {name: os.environ[name] for name in names if name in os.environ} | network_variables()
        self._error_secrets = Secrets.in_variables(passed, endpoint.keys)
        self.secrets = Secrets.in_variables(
            passed, endpoint.keys if len(key or "") >= SHORTEST_ISSUED_KEY else ()
        )
        """What is masked in the model's replies."""
        self.host = urlsplit(url).netloc.rpartition("@")[2]
        self.address = self._error_secrets.mask_text(self.host + urlsplit(url).path)
        self._rejections = itertools.count(1)
        # OpenAI's newer models refuse the name that other servers know.
        limit = "max_completion_tokens" if url == endpoint.url else "max_tokens"
        given = {"temperature": sampling.temperature, limit: sampling.max_output_tokens}
        self._sampling = {name: value for name, value in given.items() if value is not None}
        self.has_answered = threading.Event()
        http = openai.DefaultHttpxClient(verify=upstream.trusted_context(), follow_redirects=False)
        self._client = openai.OpenAI(
            base_url=url, api_key=key or upstream.NO_KEY, max_retries=0, http_client=http
        )

    def new_call(self, model: str, messages: Sequence[Message], tools: Sequence[Message]) -> ModelCall:
        reader = reader_for(_PATH)
        assert reader is not None
        return ModelCall(_PATH, model, len(json.dumps([messages, tools])), reader())

    def send(
        self, call: ModelCall, messages: Sequence[Message], tools: Sequence[Message], timeout_s: float
    ) -> Received:
        """Send the call once, and note its status, usage and error in it."""
        import openai

        # The client checks typed arguments one by one, which would take longer than a fast server does.
        body = {"messages": messages, **({"tools": tools} if tools else {}), **self._sampling}
        headers: Mapping[str, str] = {}
        data = b""
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=str(call.asked_model),
                messages=[],
                extra_body=json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace")),
                timeout=openai.Timeout(timeout_s, connect=_CONNECT_TIMEOUT_S),
            ).http_response
        except openai.APIStatusError as failure:
            call.status, headers, data = (
                failure.status_code,
                failure.response.headers,
                failure.response.content,
            )
            call.error = error_of(call.status, data)
        except openai.APIConnectionError as failure:
            message = str(failure.__cause__ or failure)
            cause = Cause.CONFIGURATION if "CERTIFICATE_VERIFY_FAILED" in message else Cause.TEMPORARY
            call.error = ApiError(cause, f"the connection to {self.host} failed: {message}")
        else:
            call.status, headers, data = response.status_code, response.headers, response.content
            call.reply.read(data)
            call.error = call.reply.error
            if call.error is None and reply_in(data) is None:
                start = " ".join(data[:200].decode(errors="replace").split())
                cause = Cause.TEMPORARY if self.has_answered.is_set() else Cause.CONFIGURATION
                call.error = ApiError(cause, f"the reply of {self.host} is no chat completion: {start}")
        if call.error is None:
            self.has_answered.set()
        else:
            cause = call.error.cause
            is_early_rejection = cause == Cause.REQUEST and not self.has_answered.is_set()
            if is_early_rejection and next(self._rejections) >= _MOST_REJECTIONS:
                cause = Cause.CONFIGURATION
            call.error = ApiError(cause, self._error_secrets.mask_text(call.error.message))
        call.ended = True
        return Received(call, headers, data)


def reply_in(body: bytes) -> Reply | None:
    """Return the model's reply, or None if the body holds none."""
    try:
        choice = json.loads(body)["choices"][0]
        message = choice["message"]
        calls = [_tool_call(number, each) for number, each in enumerate(message.get("tool_calls") or ())]
        text = message.get("content") or message.get("refusal")
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        thought = message.get("reasoning_content") or message.get("reasoning")
        was_cut = choice.get("finish_reason") == "length"
        return Reply(None if text is None else str(text), calls, was_cut, str(thought) if thought else None)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _tool_call(number: int, entry: Mapping[str, Any]) -> ToolCall:
    arguments = entry["function"].get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(str(entry.get("id") or f"call_{number}"), str(entry["function"]["name"]), text)
