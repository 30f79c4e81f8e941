"""Decides which requests the gateway forwards and with which key, and sends them to the model's API."""

import contextlib
import os
import re
import secrets
import socket
import ssl
import threading
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import httpx

from oakbench.agent_workflow import command
from oakbench.agent_workflow.gateway.calls import ReplyReader, reader_for
from oakbench.catalog.agents import OPENAI, Endpoint, Mode
from oakbench.errors import InputError
from oakbench.stream_adapters.api_errors import ApiError, Cause

NO_KEY = "none"
"""Sent to a --base-url if the user has no key, since clients insist on one."""
_PLAIN_PATH = re.compile(r"(/[\w@:-][\w@:.-]*)+", re.A)
_FREE_PATH = re.compile(
    r"(/v\d\w*)?(/messages/count_tokens|/responses/input_tokens|/models/.+:countTokens)", re.A
)
_MODEL_LIST = re.compile(r"(/v\d\w*)?/models(/[^:]+)?", re.A)
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_TIMEOUT = httpx.Timeout(600, connect=15)
_PROXY_DENIED_STATUSES = ("401", "403", "407")


@dataclass(frozen=True, slots=True)
class Route:
    """An endpoint with the address and keys that one session uses for it."""

    endpoint: Endpoint
    url: str = field(repr=False)
    dummies: Mapping[str, str]
    """The dummy key that the agent gets, by the name of each key variable that the user set."""
    keys: Mapping[str, str] = field(repr=False)
    """The real key for each dummy key."""

    def is_free(self, method: str, path: str) -> bool:
        """Return whether this request only counts tokens or lists models."""
        pattern = _MODEL_LIST if method == "GET" else _FREE_PATH
        return bool(_PLAIN_PATH.fullmatch(path) and pattern.fullmatch(path))

    def reader_for(self, method: str, path: str) -> type[ReplyReader] | None:
        """Return the reader of this call's reply, or None if the request is no model call."""
        if method != "POST" or not _PLAIN_PATH.fullmatch(path):
            return None
        declared = any(fnmatchcase(path, pattern) for pattern in self.endpoint.paths)
        return reader_for(path) or (ReplyReader if declared else None)

    def authorize(self, headers: Iterable[tuple[str, str]], query: str) -> tuple[dict[str, str], str] | None:
        """Return the headers and query with the real key, or None if the request lacks the dummy.

        The dummy is replaced only where a key belongs, because an API may repeat any other value.
        """
        given = {name.lower(): value for name, value in headers}
        sent, parameters = dict(given), query.split("&")
        for dummy, key in self.keys.items():
            for name in given.keys() & {*_KEY_HEADERS, self.endpoint.key_header}:
                if given[name].rpartition(" ")[2] == dummy:
                    sent[name] = given[name].removesuffix(dummy) + key
            parameters = [f"key={key}" if each == f"key={dummy}" else each for each in parameters]
        if self.keys and sent == given and "&".join(parameters) == query:
            return None
        return sent, "&".join(parameters)


def routes_of(mode: Mode) -> dict[str, Route]:
    """Return a route for each endpoint that has a key or needs none. Raises InputError for a bad value."""
    dummies = {name: f"oakbench-dummy-key-{secrets.token_hex(16)}" for name in mode.keys}
    routes = {}
    for endpoint in mode.endpoints:
        named = [name for name in endpoint.keys if name in mode.keys]
        keys = {name: key for name in named if (key := key_from(name))}
        chosen_url = mode.base_url if endpoint.name == OPENAI else None
        if chosen_url and not keys:
            keys = dict.fromkeys(named[:1], NO_KEY)
        if keys or not named:
            routes[endpoint.name] = Route(
                endpoint,
                chosen_url or url_from(endpoint.url_variable, mode.defaults[endpoint.url_variable]),
                {name: dummies[name] for name in keys},
                {dummies[name]: key for name, key in keys.items()},
            )
    return routes


def key_from(name: str) -> str:
    key = os.environ.get(name, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{name} holds a character that an HTTP header cannot carry; copy the key again")
    return key


def url_from(name: str, default: str) -> str:
    url = (os.environ.get(name, "").strip() or default).rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise InputError(f"{name} is not an address such as https://host/v1")
    return url


class Upstream:
    """The HTTP client for one endpoint, with the user's proxy and certificates. It connects only in `send`.

    Raises InputError for an address, proxy or certificate that cannot be used.
    """

    def __init__(self, url: str) -> None:
        context = trusted_context()
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InputError(f"the address of the model's API cannot be used: {error}") from error
        proxy = _proxy_for(self._url, context)
        self._proxied = proxy is not None
        self._client = httpx.Client(verify=context, proxy=proxy, timeout=_TIMEOUT, trust_env=False)
        self._sockets: list[socket.socket] = []
        self._lock, self._aborted = threading.Lock(), False

    def send(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> AbstractContextManager[httpx.Response]:
        """Open a streamed response. Redirects are not followed, so the key goes to no other host."""
        joined = b"&".join(filter(None, (self._url.query, query.encode())))
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path, query=joined or None)
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
        return self._client.stream(method, url, headers=raw, content=body, extensions={"trace": self._trace})

    def error_of(self, error: httpx.RequestError) -> ApiError:
        """Classify a failure to connect, or to receive a whole reply."""
        message = str(error) or type(error).__name__
        refused = isinstance(error, httpx.ProxyError) and message.startswith(_PROXY_DENIED_STATUSES)
        cause = Cause.CONFIGURATION if refused or "CERTIFICATE_VERIFY_FAILED" in message else Cause.TEMPORARY
        through = " through the proxy" if self._proxied else ""
        return ApiError(cause, f"the connection to {self._url.netloc.decode()}{through} failed: {message}")

    def abort(self) -> None:
        """End the calls that are under way. Closing the client would not wake a thread that is reading."""
        with self._lock:
            self._aborted = True
            while self._sockets:
                with self._sockets.pop() as connection, contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.abort()
        self._client.close()

    def _trace(self, event: str, details: Mapping[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            with self._lock:
                self._sockets.append(details["return_value"].get_extra_info("socket").dup())
            if self._aborted:
                self.abort()


def _proxy_for(url: httpx.URL, context: ssl.SSLContext) -> httpx.Proxy | None:
    names = [name for name in (f"{url.scheme.upper()}_PROXY", "ALL_PROXY") if command.network_setting(name)]
    if not names or proxy_bypass(url.netloc.decode()):
        return None
    address = command.network_setting(names[0])
    try:
        return httpx.Proxy(
            address if "://" in address else f"http://{address}",
            ssl_context=context if address.startswith("https:") else None,
        )
    except (httpx.InvalidURL, ValueError):  # their messages may repeat a password
        raise InputError(f"{names[0]} is not the address of an HTTP, HTTPS or SOCKS5 proxy") from None


def trusted_context() -> ssl.SSLContext:
    """Return a context that trusts the system's certificates and the user's."""
    return _ssl_context(
        tuple((name, path) for name, paths in command.certificates().items() for path in paths)
    )


@cache
def _ssl_context(trusted: tuple[tuple[str, Path], ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the CLIs accept company certificates that this refuses
    for name, path in trusted:
        try:
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
        except OSError as error:
            raise InputError(f"{name}: {path} cannot be read as certificates ({error.strerror})") from error
    return context
