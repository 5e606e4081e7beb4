"""The daemon's life: start, listening, reload and a clean stop."""

import asyncio
import gc
import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from .. import engines, systemd
from ..config import Settings, socket_file
from ..errors import BadRequest, ConfigError, EdgeDaemonError, ModelError, UnknownProfile
from ..protocol import Reply
from ..service.core import Service
from ..store.keys import Keys
from ..store.lock import Lock
from ..store.state import State
from . import host, listeners
from .dispatch import Dispatcher
from .metrics import Metrics, serve_prometheus
from .workers import Workers
from .zmtp import Peer

log = logging.getLogger(__name__)

_LINGER = 2.0  # seconds for which the last replies may wait for their clients


class Server:
    def __init__(self, read_settings: Callable[[], Settings], settings: Settings, state: State) -> None:
        self._read_settings, self._state = read_settings, state
        self._workers, self._metrics = Workers("worker", settings.workers), Metrics()
        self._dispatcher = Dispatcher(self._warm_service(settings), self._workers, self._metrics, self._reload)
        self._peers: set[Peer] = set()
        if settings.metrics:
            serve_prometheus(settings.metrics, self._dispatcher.status)

    async def run(self, reload_first: Callable[[], bool]) -> None:
        loop, stopping, settings = asyncio.get_running_loop(), asyncio.Event(), self._dispatcher.service.settings
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopping.set)
        loop.add_signal_handler(signal.SIGHUP, self._dispatcher.reload)
        with ExitStack() as stack:
            await self._listen(settings, stack)
            queries = ", ".join(settings.query_addresses)
            log.info(
                "%s engine ready: queries on %s, control on %s", settings.engine, queries, settings.control_address
            )
            systemd.notify("READY=1", f"STATUS=serving with the {settings.engine} engine")
            stack.callback(asyncio.create_task(self._feed_watchdog()).cancel)
            if reload_first():
                self._dispatcher.reload()
            await stopping.wait()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)  # a second signal does not wait
            systemd.notify("STOPPING=1")
            await self._dispatcher.drain()
            deadline = time.monotonic() + _LINGER
            while not all(peer.flushed for peer in self._peers) and time.monotonic() < deadline:
                await asyncio.sleep(0.01)

    async def _listen(self, settings: Settings, stack: ExitStack) -> None:
        loop, curve = asyncio.get_running_loop(), None
        for address in (*settings.query_addresses, settings.control_address):
            control = address == settings.control_address
            try:
                if listeners.is_local(address):
                    create = loop.create_unix_server if socket_file(address) else loop.create_server
                    peer = partial(Peer, self._dispatcher, control, self._peers)
                    stack.enter_context(closing(await create(peer, sock=listeners.bound(address, control))))
                else:
                    from .curve import Curve

                    curve = curve or stack.enter_context(closing(Curve(self._dispatcher, Keys(settings.state_dir))))
                    curve.listen(address)
            except OSError as error:
                raise listeners.failure(address, error) from None

    async def _feed_watchdog(self) -> None:
        while interval := systemd.watchdog_interval():
            if self._dispatcher.stuck:
                log.error("an extraction is stuck, so the watchdog is not fed")
            else:
                systemd.notify("WATCHDOG=1")
            await asyncio.sleep(interval)

    def _warm_service(self, settings: Settings) -> Service:
        service = Service(settings, engines.load(settings), self._state, self._workers.map, self._metrics.observe)
        service.warm()
        service.profiles.refresh(progress=lambda *_: systemd.notify("EXTEND_TIMEOUT_USEC=300000000"))
        return service

    def _reload(self) -> Reply:
        """On the control thread. The old service answers until the new one is warm, and stays if that fails."""
        old, warnings = self._dispatcher.service, []
        try:
            settings = self._read_settings()
            if fixed := settings.needing_restart(old.settings):
                raise ConfigError(f"a change of {', '.join(fixed)} needs a restart")
            if not settings.hub and (missing := engines.missing(settings)):  # a running daemon never reaches out
                raise ModelError(f"{missing[0].repository} is missing or damaged: run `edge-daemon models pull`")
            service = self._warm_service(settings)
            for name, why in service.profiles.unusable().items():
                if name in old.profiles.in_use():
                    raise BadRequest(f"the profile {name!r} could not be used with the new settings: {why}")
        except EdgeDaemonError as error:
            log.error("reload failed, and the old settings stay: %s", error)
            raise
        self._dispatcher.service = service
        systemd.start_logging(settings.log_level)
        systemd.notify(f"STATUS=serving with the {settings.engine} engine")
        log.info("reloaded: %s engine, model %s", settings.engine, service.engine.fingerprint)
        try:
            service.profiles.get(None)
        except (UnknownProfile, BadRequest) as error:
            warnings.append(f"queries that name no profile will fail: {error}")
            log.warning("%s", warnings[-1])
        return service.ping() | {"warnings": warnings}


def serve(read_settings: Callable[[], Settings], settings: Settings, lock: Lock) -> None:
    sys.setswitchinterval(0.0003)  # the socket thread must not wait 5 ms for a worker's Python
    hung_up: list[int] = []
    signal.signal(signal.SIGHUP, lambda number, _: hung_up.append(number))
    with closing(State(settings, lock)) as state:
        server = Server(read_settings, settings, state)
        gc.freeze()  # or each full collection would walk all of Numba's objects, and stall a query
        host.return_memory()
        asyncio.run(server.run(lambda: bool(hung_up)))
    log.info("stopped")
