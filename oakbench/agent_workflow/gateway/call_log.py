"""Keeps the model calls of one session, and decides when a failed call is sent again."""

import threading
import time
from collections.abc import Mapping

from oakbench.agent_workflow.gateway import calls
from oakbench.agent_workflow.gateway.calls import ModelCall, Traffic
from oakbench.stream_adapters.api_errors import ApiError, Cause

_ATTEMPTS_TO_FIRST_CONNECT = 3


class CallLog:
    """`model` is the one that the run asked for.

    `api_has_answered` says that an earlier session of the run reached the API, so that a failure to connect
    is an outage and not a wrong setting.
    """

    def __init__(self, model: str | None, api_has_answered: bool) -> None:
        self.stopped_by: ApiError | None = None
        self._model, self._api_has_answered = model, api_has_answered
        self._calls: list[ModelCall] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._waited_s = self._waiting_until = 0.0

    def traffic(self) -> Traffic:
        with self._lock:
            remaining_s = max(self._waiting_until - time.monotonic(), 0)
            return Traffic(tuple(self._calls), self._waited_s - remaining_s, self.stopped_by)

    def abort(self) -> None:
        """End any wait, and send no more calls."""
        self._closed.set()
        with self._lock:
            now = time.monotonic()
            self._waited_s -= max(self._waiting_until - now, 0)
            self._waiting_until = min(self._waiting_until, now)

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def add(self, call: ModelCall) -> None:
        with self._lock:
            self._calls.append(call)

    def stop(self, error: ApiError) -> None:
        """Refuse all further calls, because of this error."""
        self.stopped_by = self.stopped_by or error

    def may_succeed_later(self, call: ModelCall) -> bool:
        """Return whether the call failed for a passing reason. Stop if no later call can succeed.

        An unknown model counts only if it is the run's own, because a CLI may do without one that it uses for
        side calls.
        """
        if (error := call.error) is None:
            return False
        is_own_model = error.cause == Cause.MODEL and call.asks_for(self._model)
        if is_own_model or error.cause in (Cause.ACCOUNT, Cause.CONFIGURATION):
            self.stop(error)
        return error.cause == Cause.TEMPORARY

    def back_off(self, call: ModelCall, delays: list[float], headers: Mapping[str, str], body: bytes) -> bool:
        """Wait after a failed call, and return whether to send it again. Its waits are added to `delays`."""
        assert call.error is not None
        delays.append(calls.backoff_delay_s(attempt := len(delays) + 1, headers, body))
        has_connected = self._api_has_answered or any(each.status for each in self.traffic().calls)
        if call.status is None and attempt >= _ATTEMPTS_TO_FIRST_CONNECT and not has_connected:
            self.stop(ApiError(Cause.CONFIGURATION, call.error.message))
        elif attempt >= calls.MAX_ATTEMPTS or sum(delays) > calls.MAX_CALL_WAIT_S:
            self.stop(call.error)
        return self.wait(delays[-1], call.error)

    def wait(self, delay_s: float, error: ApiError) -> bool:
        """Return whether to try again afterwards. Waits that overlap count once."""
        with self._lock:
            if self._waited_s + delay_s > calls.MAX_SESSION_WAIT_S:
                self.stop(error)
            if self.stopped_by or self.is_closed:
                return False
            now = time.monotonic()
            self._waited_s += max(now + delay_s - max(self._waiting_until, now), 0)
            self._waiting_until = max(self._waiting_until, now + delay_s)
        return not (self._closed.wait(delay_s) or self.stopped_by)
