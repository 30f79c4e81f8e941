"""The solver `chat`: holds a task's conversation with a model, and accounts for it as for an agent."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from oakbench.agent_workflow.attempts import AgentAttempt, Spend
from oakbench.agent_workflow.chat_client import Received, reply_in
from oakbench.agent_workflow.conversation import Conversation, Ending, Message, Reply, Request
from oakbench.agent_workflow.gateway.call_log import CallLog
from oakbench.agent_workflow.running import AGENT_METRICS, TIMEOUT, SolverResult, stop_if_fatal
from oakbench.agent_workflow.session import archive_calls
from oakbench.errors import RunStoppedError
from oakbench.execution.parallel import SharedClock
from oakbench.results import artifacts
from oakbench.rows import API_ERROR
from oakbench.rows.metrics import TIME, token_cost
from oakbench.runner.outcome import SUMMED, Outcome
from oakbench.stream_adapters.api_errors import Cause
from oakbench.stream_adapters.atif import ATIF_VERSION
from oakbench.stream_adapters.facts import COST

_POLL_S = 0.25
_NO_PROCESS = (
    *SUMMED,
    "peak_rss_bytes",
    "stdout_bytes",
    "stderr_bytes",
    "tool_calls",
    "command_tokens",
    "output_tokens",
)
_SOURCES = {"system": "system", "developer": "system"}


class ChatSession:
    def __init__(self, attempt: AgentAttempt, timeout_s: float) -> None:
        client = attempt.run_context.agent_setup.chat
        assert client is not None
        self._attempt, self._client, self._timeout_s = attempt, client, timeout_s
        self._model, self._log = (
            str(attempt.variant.model),
            CallLog(attempt.variant.model, client.has_answered.is_set()),
        )
        self._messages: list[Message] = []
        self._steps: list[dict[str, Any]] = []
        self._tools: Sequence[Message] = ()
        self._asking_ms, self._tool_calls = 0.0, 0
        self._timed_out = self._was_cut = self._is_over = False

    def run(self, name: str, conversation: Conversation) -> tuple[SolverResult, Ending]:
        """Raises RunStoppedError at a cap, or after an error that would fail every trial."""
        try:
            request = next(conversation)
            while True:
                request = conversation.send(Reply(was_cut=True) if self._is_over else self._ask(request))
        except StopIteration as end:
            ending: Ending = end.value
        finally:
            self._log.abort()
            self._archive()
        output = ending.output and self._attempt.secrets.mask_text(ending.output)
        return self._result(name), ending._replace(output=output)

    def _ask(self, request: Request) -> Reply:
        self._attempt.run_context.spending.require_budget()
        self._messages += request.messages
        self._note(request)
        clock = SharedClock()
        received = self._await(lambda: self._call_with_retries(request.tools), clock)
        self._asking_ms += clock.now_ms()
        self._record_spend()
        if received is None or received.call.error or (reply := reply_in(received.body)) is None:
            self._is_over, self._timed_out = True, received is None
            return Reply(was_cut=True)
        self._was_cut |= reply.was_cut
        self._tool_calls += len(reply.calls)
        self._add_reply(reply)
        return reply

    def _await(self, work: Callable[[], Received], clock: SharedClock) -> Received | None:
        """Do the work in a thread, which is abandoned if the run stops. Return None if the time runs out."""
        future: Future[Received] = Future()

        def complete() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=complete, daemon=True).start()
        while (self._asking_ms + clock.now_ms()) / 1000 - self._log.traffic().waited_s < self._timeout_s:
            with contextlib.suppress(TimeoutError):
                return future.result(_POLL_S)
            if self._attempt.is_stopped():
                raise RunStoppedError("the trials were stopped")
        self._log.abort()
        return None

    def _call_with_retries(self, tools: Sequence[Message]) -> Received:
        log, delays = self._log, list[float]()
        while True:
            log.add(call := self._client.new_call(self._model, self._messages, tools))
            received = self._client.send(call, self._messages, tools, self._timeout_s + 1)
            if not (
                log.may_succeed_later(call) and log.back_off(call, delays, received.headers, received.body)
            ):
                return received
            call.retried = True

    def _record_spend(self) -> None:
        tokens, attempt = self._log.traffic().tokens_for_caps(), self._attempt
        cost = token_cost(tokens, attempt.variant.prices)
        attempt.run_context.spending.note(attempt.name, Spend(sum(tokens.values()), cost or None))

    def _add_reply(self, reply: Reply) -> None:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text or ""}
        step: dict[str, Any] = {"source": "agent", "message": reply.text or ""}
        if reply.reasoning:
            step["reasoning_content"] = reply.reasoning
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.arguments}
            message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
            entry = {
                "tool_call_id": call.id,
                "function_name": call.name,
                "arguments": _arguments(call.arguments),
            }
            step.setdefault("tool_calls", []).append(entry)
        self._messages.append(message)
        self._steps.append(step)

    def _note(self, request: Request) -> None:
        for message in request.messages:
            if message["role"] == "tool":
                replied = next(step for step in reversed(self._steps) if step["source"] == "agent")
                result = {"source_call_id": message["tool_call_id"], "content": message["content"]}
                replied.setdefault("observation", {"results": []})["results"].append(result)
            else:
                source = "agent" if message["role"] == "assistant" else _SOURCES.get(message["role"], "user")
                self._steps.append({"source": source, "message": message["content"]})
        self._tools = request.tools

    def _archive(self) -> None:
        folder, secrets = self._attempt.folder, self._attempt.secrets
        archive_calls(self._log.traffic(), folder, secrets)
        agent = {
            "name": "chat",
            "version": "1",
            "model_name": self._model,
            "tool_definitions": self._tools or None,
        }
        steps = [{"step_id": number, **step} for number, step in enumerate(self._steps, 1)]
        text = json.dumps({"schema_version": ATIF_VERSION, "agent": agent, "steps": steps})
        (folder / artifacts.TRAJECTORY).write_bytes(secrets.mask(text.encode()))

    def _result(self, name: str) -> SolverResult:
        attempt, traffic = self._attempt, self._log.traffic()
        figures, reasons = traffic.figures()
        outcome = Outcome(name, ran=True, metrics={**figures, "agent_tool_calls": self._tool_calls})
        outcome.sources = dict.fromkeys(outcome.metrics, "the API's replies")
        outcome.metrics[TIME] = round(self._asking_ms, 4)
        outcome.unmeasured = dict.fromkeys((*_NO_PROCESS, *AGENT_METRICS), "a chat runs no program") | reasons
        if (cost := token_cost(figures, attempt.variant.prices)) is None:
            outcome.unmeasured[COST] = "it needs the tokens, and the model in [prices]"
        else:
            outcome.metrics[COST], outcome.sources[COST] = cost, "its tokens at the listed prices"
        outcome.extra = {
            "completed": not self._is_over,
            "artifacts": attempt.name,
            "endpoint": self._client.address,
            **({"reply_cut": True} if self._was_cut else {}),
            "failed_model_calls": sum(call.error is not None for call in traffic.calls),
            "backoff_ms": round(max(traffic.waited_s, 0) * 1000),
        }
        if model := traffic.models():
            outcome.extra["model_reported"] = attempt.secrets.mask_text(model)
        result = SolverResult(outcome)
        error = traffic.stopped_by or (
            traffic.calls[-1].error if self._is_over and not self._timed_out else None
        )
        message = attempt.secrets.mask_text(error.message) if error else ""
        stop_if_fatal(error, message, self._model)
        if error and error.cause == Cause.CONTEXT_FULL and traffic.answered:
            outcome.extra["context_full"], outcome.detail = True, f"the model filled its context: {message}"
        elif error:
            result.cut, outcome.detail = API_ERROR, f"the API failed: {message}"
        elif self._timed_out and traffic.silent_s(time.monotonic()) > self._timeout_s / 2:
            remedy = "raise --agent-timeout, or set --max-output-tokens"
            result.cut, outcome.detail = (
                API_ERROR,
                f"the API gave no answer within {self._timeout_s:g} s; {remedy}",
            )
        elif self._timed_out:
            result.cut, outcome.detail = TIMEOUT, f"it was stopped after {self._timeout_s:g} s"
        elif self._was_cut:
            outcome.detail = "a reply was cut off at the limit on its length"
        return result


def _arguments(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    return {"unreadable": text}
