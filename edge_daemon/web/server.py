"""Where the web process may listen, and how long a connection may keep it waiting."""

import asyncio
import ctypes
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .. import systemd
from ..client.remote import Addresses
from ..config import Settings, host_and_port, is_loopback
from ..errors import BadRequest, ConfigError
from ..store.tokens import Role, Tokens
from .app import App
from .backend import Backend

_MAX_CONNECTIONS = 200
_MAX_HEADERS, _MAX_PIPELINED = 2**16, 8
_IDLE = 10.0  # seconds within which a request's headers must have arrived
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _KEPT = -1, -3, 8 * 2**20  # two options in malloc.h, and bytes
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:"
_HEADERS = [
    (
        "Content-Security-Policy",
        f"{_POLICY}; media-src blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
]


class _Impatient(HttpToolsProtocol):
    """Uvicorn would wait for ever for a request's headers, or for the rest of a body that was refused.
    It would also keep headers of any length, and any number of requests that are sent ahead.

    Here a connection that has no request in hand is closed after a while, or at once if its place is needed.
    """

    _waiting: dict["_Impatient", asyncio.TimerHandle] = {}
    _unparsed = 0  # bytes since the last end of headers or piece of a body

    def connection_made(self, transport: Any) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait()
        if len(self.connections) > _MAX_CONNECTIONS:
            next(each for each in self._waiting if each._idle and not each.transport.is_closing()).transport.abort()

    def data_received(self, data: Any) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > _MAX_HEADERS:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        if len(self.pipeline) > _MAX_PIPELINED:
            raise BadRequest("too many requests ahead of their replies")  # Uvicorn answers 400, and hangs up
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._wait()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    @property
    def _idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _wait(self) -> None:
        self._stop_waiting()
        self._waiting[self] = self.loop.call_later(_IDLE, self._give_up)

    def _give_up(self) -> None:
        if self._idle:
            self.transport.close()

    def _stop_waiting(self) -> None:
        if timer := self._waiting.pop(self, None):
            timer.cancel()


def _keep_freed_memory() -> None:
    """An upload lands in the last one's memory. Fresh pages would cost as much again as receiving it."""
    with suppress(AttributeError):  # not glibc
        for option, size in ((_MMAP_THRESHOLD, _KEPT), (_TRIM_THRESHOLD, 2 * _KEPT)):
            ctypes.CDLL(None).mallopt(option, size)


def run(settings: Settings, config_file: Path | None, find: Callable[[], Addresses], say: Callable[..., None]) -> None:
    (host, port), tls = host_and_port(settings.web_listen), settings.web_tls_cert
    if not (is_loopback(host) or tls or settings.web_behind_proxy):
        raise ConfigError(
            f"{settings.web_listen} reaches other machines, so tokens and images need TLS: "
            "give --tls-cert and --tls-key, or --behind-proxy if a proxy provides it"
        )
    tokens, given = Tokens(settings.state_dir), os.environ.get("EDGE_DAEMON_WEB_TOKEN", "").strip()
    config = uvicorn.Config(
        App(Backend(settings, config_file, find), tokens, given).asgi,
        http=_Impatient,
        loop="asyncio",
        ws="none",
        lifespan="off",
        headers=_HEADERS,
        server_header=False,
        proxy_headers=False,
        log_level="error",
        timeout_graceful_shutdown=10,
        ssl_certfile=tls,
        ssl_keyfile=settings.web_tls_key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise ConfigError(f"cannot use the certificate {tls} with the key {settings.web_tls_key}: {error}") from None
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"cannot listen on {settings.web_listen}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    shown = f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else settings.web_listen
    address = f"{'https' if tls else 'http'}://{shown}/"
    if given or tokens.path.exists():
        say(f"listening at {address}")
    else:
        say(f"sign in at {address}#token={tokens.add('operator', Role.OPERATOR)}", "that link is shown only once")
    _keep_freed_memory()
    systemd.notify("READY=1")
    uvicorn.Server(config).run([listener])
