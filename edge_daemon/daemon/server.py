"""The daemon's life: start, the socket loop, reload and a clean stop."""

import gc
import logging
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import zmq

from .. import engines, protocol
from ..config import Settings
from ..errors import ConfigError, EdgeDaemonError, ModelError
from ..protocol import Bytes, Reply
from ..service.core import Service
from ..store.lock import Lock
from ..store.state import State
from . import listeners, systemd
from .dispatch import Dispatcher
from .metrics import Metrics, serve_prometheus
from .workers import Workers

log = logging.getLogger(__name__)

_MORE, _NO_WAIT = int(zmq.SNDMORE | zmq.NOBLOCK), int(zmq.NOBLOCK)


class Server:
    def __init__(
        self, read_settings: Callable[[], Settings], settings: Settings, state: State, sockets: listeners.Listeners
    ) -> None:
        self._read_settings, self._state, self._listeners = read_settings, state, sockets
        self._posted: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._bell, self._ringer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._workers, self._metrics = Workers("worker", settings.workers), Metrics()
        signal.signal(signal.SIGHUP, lambda *_: self._post(lambda: self._dispatcher.reload()))
        self._dispatcher = Dispatcher(
            self._warm_service(settings), self._workers, self._metrics, self._post, self._reload
        )
        if settings.metrics:
            serve_prometheus(settings.metrics, self._dispatcher.status)

    def run(self) -> None:
        dispatcher, poller = self._dispatcher, zmq.Poller()
        signal.set_wakeup_fd(self._ringer, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        self._listeners.open()
        handlers: dict[Any, Callable[[], None]] = {self._bell: self._run_posted}
        handlers |= {listener.socket: partial(self._receive, listener) for listener in self._listeners.all}
        if self._listeners.authenticator:
            handlers[self._listeners.authenticator] = self._listeners.authenticate
        for source in handlers:
            poller.register(source, zmq.POLLIN)

        settings = dispatcher.service.settings
        log.info(
            "%s engine ready: queries on %s, control on %s",
            settings.engine,
            ", ".join(settings.query_addresses),
            settings.control_address,
        )
        systemd.notify("READY=1", f"STATUS=serving with the {settings.engine} engine")
        interval, fed = systemd.watchdog_interval(), 0.0
        while not (dispatcher.draining and dispatcher.idle):
            if interval and time.monotonic() - fed >= interval / 2:
                fed = time.monotonic()
                if dispatcher.stuck:
                    log.error("an extraction is stuck, so the watchdog is not fed")
                else:
                    systemd.notify("WATCHDOG=1")
            for source, _ in poller.poll(int(1000 * interval) if interval else None):
                handlers[source]()

    def _warm_service(self, settings: Settings) -> Service:
        service = Service(settings, engines.load(settings), self._state, self._workers.map, self._metrics.observe)
        service.warm()
        service.profiles.refresh(progress=lambda *_: systemd.notify("EXTEND_TIMEOUT_USEC=300000000"))
        return service

    def _reload(self) -> Reply:
        """On the control thread. The old service answers until the new one is warm, and stays if that fails."""
        try:
            settings = self._read_settings()
            if fixed := settings.needing_restart(self._dispatcher.service.settings):
                raise ConfigError(f"a change of {', '.join(fixed)} needs a restart")
            if settings.engine == "decoupled" and not settings.hub:
                from ..engines.hub import RESNET18

                if not RESNET18.intact(RESNET18.path(settings)):  # a running daemon never reaches out
                    raise ModelError("ResNet-18 is missing or damaged: run `edge-daemon models pull`")
            self._dispatcher.service = service = self._warm_service(settings)
        except EdgeDaemonError as error:
            log.error("reload failed, and the old settings stay: %s", error)
            raise
        systemd.start_logging(settings.log_level)
        systemd.notify(f"STATUS=serving with the {settings.engine} engine")
        log.info("reloaded: %s engine, model %s", settings.engine, service.engine.fingerprint)
        return service.ping()

    def _stop(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait
        systemd.notify("STOPPING=1")
        self._dispatcher.draining = True

    def _post(self, function: Callable[..., None], *arguments: Any) -> None:
        """From any thread: have the socket thread call `function`."""
        self._posted.append((function, arguments))
        try:
            os.write(self._ringer, b"\0")
        except BlockingIOError:  # it is ringing already
            return

    def _run_posted(self) -> None:
        os.read(self._bell, 65536)
        while self._posted:
            function, arguments = self._posted.popleft()
            function(*arguments)

    def _receive(self, listener: listeners.Listener) -> None:
        socket = listener.socket
        parts = [socket.recv(copy=False)]
        while parts[-1].more:
            parts.append(socket.recv(copy=False))
        frames: list[Bytes] = [part.buffer for part in parts]
        # The envelope ends at an empty frame: after the identity, or after what a proxy or REQ_CORRELATE put there.
        end = 1
        for at, frame in enumerate(frames[1:5], 1):
            if not len(frame) or len(frame) > 255 or (frame[:1] == b"{" and frame[-1:] in (b"}", b"\n")):
                end = 1 if len(frame) else at + 1
                break
        envelope = [bytes(frame) for frame in frames[:end]]
        key = str(parts[-1].get("User-Id")) if listener.curve else ""  # type: ignore[arg-type]
        allowed = not listener.curve or self._listeners.keys.allows(key)
        self._dispatcher.receive(
            partial(self._send, socket, envelope), key or envelope[0], frames[end:], listener.control, allowed
        )

    def _send(self, socket: zmq.Socket, envelope: list[bytes], reply: Reply) -> None:
        files: list[bytes] = reply.pop("frames", [])
        parts = [*envelope, protocol.encode(reply), *files]
        try:
            for part in parts[:-1]:
                socket.send(part, _MORE, copy=not files)
            socket.send(parts[-1], _NO_WAIT)
        except zmq.ZMQError:  # the client has gone, or has stopped reading
            self._metrics.events["dropped_replies"] += 1


def serve(read_settings: Callable[[], Settings], settings: Settings, lock: Lock, sockets: listeners.Listeners) -> None:
    sys.setswitchinterval(0.0003)  # the socket thread must not wait 5 ms for a worker's Python
    with closing(State(settings, lock)) as state:
        server = Server(read_settings, settings, state, sockets)
        gc.freeze()  # or each full collection would walk all of Numba's objects, and stall a query
        server.run()
    log.info("stopped")
