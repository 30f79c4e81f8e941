"""The gateway's HTTP server.

It forwards an agent's calls, and retries a failed one until its reply begins.
"""

import contextlib
import json
import select
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple, Self

import httpx

from oakbench.agent_workflow.archive import secrets_of
from oakbench.agent_workflow.gateway.call_log import CallLog
from oakbench.agent_workflow.gateway.calls import ModelCall, ReplyReader, error_of
from oakbench.agent_workflow.gateway.upstream import Upstream, routes_of
from oakbench.agent_workflow.http_server import Connections, Handler
from oakbench.catalog.agents import Mode
from oakbench.stream_adapters.api_errors import ApiError, Cause

_DRAIN_S, _DRAIN_POLL_S = 15, 0.01
_NOT_FORWARDED = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"),
    *("host", "expect", "accept-encoding", "proxy-authorization", "proxy-connection", "set-cookie"),
}
_UNFINISHED = ApiError(Cause.TEMPORARY, "the reply ended before the model had finished")
_STOPPED_MESSAGE = "oakbench has stopped forwarding this agent's model calls; calls.jsonl says why"
"""Sent with status 400, which no CLI retries."""


class Gateway(CallLog):
    """Forwards the model calls of one session, and records them. Use it as a context manager.

    Raises InputError for a setting of the user's that cannot be used.
    """

    def __init__(self, mode: Mode, model: str | None = None, api_has_answered: bool = False) -> None:
        super().__init__(model, api_has_answered)
        self.routes = routes_of(mode)
        self.upstreams = {name: Upstream(route.url) for name, route in self.routes.items()}
        self.secrets, self._mode = secrets_of(mode, in_errors=True), mode

    def __enter__(self) -> Self:
        self._connections = Connections(lambda connection: Forwarder(connection, self))
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Give a reply that is still arriving some seconds to finish, because its end holds the usage."""
        deadline = time.monotonic() + _DRAIN_S
        try:
            while not error and time.monotonic() < deadline and self._is_receiving():
                if self._closed.wait(_DRAIN_POLL_S):
                    break
        finally:
            self.abort()
            self._connections.close()
            for upstream in self.upstreams.values():
                upstream.close()

    def serve(self, listener: socket.socket) -> None:
        self._connections.serve(listener)

    def variables(self, url: str) -> Mapping[str, str]:
        """Return the addresses and dummy keys that point the agent at the gateway, which is at `url`."""
        addresses = {each.url_variable: f"{url}/{each.name}" for each in self._mode.endpoints}
        return addresses | {
            name: key for route in self.routes.values() for name, key in route.dummies.items()
        }

    def abort(self) -> None:
        """End the calls that are under way, and forward no more."""
        super().abort()
        for upstream in self.upstreams.values():
            upstream.abort()

    def _is_receiving(self) -> bool:
        now = time.monotonic()
        return any(c.status and not c.ended and now - c.active_at < _DRAIN_S for c in self.traffic().calls)


class _HttpRequest(NamedTuple):
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


@dataclass(slots=True)
class _HttpResponse:
    status: int = HTTPStatus.BAD_GATEWAY
    headers: dict[str, str] = field(default_factory=dict)
    held: list[bytes] = field(default_factory=list)
    """The part of the body that has not been sent to the agent yet."""
    begun: bool = False
    """Whether the status and headers have been sent to the agent."""
    broken: bool = False
    """Whether the connection to the API failed before the reply was complete."""
    torn_event: bytes | None = None


class Forwarder(Handler):
    """Forwards the requests of one connection."""

    def __init__(self, connection: socket.socket, gateway: Gateway) -> None:
        self._gateway = gateway
        super().__init__(connection)

    def do_POST(self) -> None:
        if (body := self.read_body()) is None:
            return
        name, _, rest = self.path.removeprefix("/").partition("/")
        path, _, query = f"/{rest}".partition("?")
        route = self._gateway.routes.get(name)
        reader = route and route.reader_for(self.command, path)
        if route is None or not query.isascii() or not (reader or route.is_free(self.command, path)):
            self._send_error(HTTPStatus.NOT_FOUND, "oakbench forwards only model calls")
        elif (authorized := route.authorize(self.headers.items(), query)) is None:
            self._send_error(
                HTTPStatus.UNAUTHORIZED, "the request lacks the key that oakbench gave the agent"
            )
        elif self._gateway.stopped_by:
            self._send_error(HTTPStatus.BAD_REQUEST, _STOPPED_MESSAGE)
        else:
            headers = {key: value for key, value in authorized[0].items() if key not in _NOT_FORWARDED}
            request = _HttpRequest(self.command, path, authorized[1], headers, body)
            upstream = self._gateway.upstreams[name]
            if reader:
                self._finish(self._call_with_retries(upstream, request, reader))
            else:
                self._finish(self._send(upstream, request, ModelCall(path, None, len(body), ReplyReader())))

    def do_GET(self) -> None:
        self.do_POST()

    def _call_with_retries(
        self, upstream: Upstream, request: _HttpRequest, reader: type[ReplyReader]
    ) -> _HttpResponse:
        gateway, model, delays = self._gateway, _asked_model(request), list[float]()
        while True:
            gateway.add(call := ModelCall(request.path, model, len(request.body), reader()))
            response = self._send(upstream, request, call)
            if not gateway.may_succeed_later(call) or response.begun or self._agent_has_disconnected():
                return response
            may_retry = gateway.back_off(call, delays, response.headers, b"".join(response.held))
            if not may_retry or self._agent_has_disconnected():
                return response
            call.retried = True

    def _send(self, upstream: Upstream, request: _HttpRequest, call: ModelCall) -> _HttpResponse:
        """Send the request once. A stream is passed on as it arrives, from its first content."""
        response, reply, error = _HttpResponse(torn_event=call.reply.torn_event), call.reply, None
        try:
            with upstream.send(*request) as received:
                response.status = call.status = received.status_code
                response.headers = {
                    name: value
                    for name, value in received.headers.items()
                    if name not in (*_NOT_FORWARDED, "content-encoding") and value.isascii()
                }
                if received.is_success and "text/event-stream" in received.headers.get("content-type", ""):
                    self._relay(received.iter_bytes(), response, call)
                else:
                    response.held = [body := received.read()]
                    reply.read(body)
                    error = None if received.is_success else error_of(received.status_code, body)
        except httpx.RequestError as failure:
            if self._gateway.is_closed:
                return _HttpResponse(begun=response.begun, broken=True)
            if not (reply.has_usage and reply.finished):
                error, response.broken = upstream.error_of(failure), True
        call.error = reply.error if call.status and call.status < 300 and reply.error else error
        call.error = call.error or (None if reply.finished else _UNFINISHED)
        call.active_at, call.ended = time.monotonic(), True
        if call.error:
            call.error = ApiError(call.error.cause, self._gateway.secrets.mask_text(call.error.message))
            response.held = [self._gateway.secrets.mask(b"".join(response.held))]
        return response

    def _relay(self, chunks: Iterable[bytes], response: _HttpResponse, call: ModelCall) -> None:
        for lines in _whole_lines(chunks):
            call.active_at = time.monotonic()
            for line in lines.splitlines():
                if line.startswith(b"data:"):
                    call.reply.read(line.removeprefix(b"data:"))
            response.held.append(lines)
            if call.reply.has_content and not call.reply.error:
                self._flush(response)

    def _flush(self, response: _HttpResponse, last: bool = False) -> None:
        """Send the held data. If the agent has gone, the reply is still read to its end for the usage."""
        begun, data = response.begun, b"".join(response.held)
        response.begun, response.held = True, []
        with contextlib.suppress(OSError):
            if not begun:
                mask = self._gateway.secrets.mask_text if response.status >= 300 else str
                headers = ((name, mask(value)) for name, value in response.headers.items())
                self.send_head(response.status, [*headers, ("Transfer-Encoding", "chunked")])
            chunks = [data] if data else []
            if last:
                chunks.append(b"")
            self.send_chunks(*chunks)

    def _finish(self, response: _HttpResponse) -> None:
        if self._gateway.stopped_by and not response.begun:
            self._send_error(HTTPStatus.BAD_REQUEST, _STOPPED_MESSAGE)
        elif not response.broken:
            self._flush(response, last=True)
        elif not response.begun:
            self._send_error(HTTPStatus.BAD_GATEWAY, "the connection to the API failed")
        elif response.torn_event:
            response.held = [response.torn_event]
            self._flush(response, last=True)
        else:
            self.close_connection = True

    def _send_error(self, status: int, message: str) -> None:
        error = {"type": "error", "error": {"type": "oakbench", "code": status, "message": message}}
        body = self._gateway.secrets.mask(json.dumps(error).encode())
        self._flush(_HttpResponse(status, {"content-type": "application/json"}, [body]), last=True)

    def _agent_has_disconnected(self) -> bool:
        """A client that waits for a reply sends nothing, so a readable connection has been closed."""
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        return bool(poller.poll(0))


def _asked_model(request: _HttpRequest) -> str | None:
    if "/models/" in request.path:
        return request.path.partition("/models/")[2].rpartition(":")[0]
    with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
        return str(json.loads(request.body)["model"])
    return None


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Return the same bytes, cut only at the ends of lines."""
    rest = b""
    for chunk in chunks:
        lines, end, rest = (rest + chunk).rpartition(b"\n")
        if end:
            yield lines + end
    if rest:
        yield rest
