"""What becomes of each request. All of this runs on the socket thread, and none of it grows with a file."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeAlias

from .. import protocol
from ..config import MB
from ..errors import Busy, EdgeDaemonError, NotReady
from ..protocol import Bytes, Reply
from ..replies import Answer
from ..service.core import Service
from ..service.extraction import Search
from . import host
from .admission import Admission
from .intake import Incoming
from .metrics import Metrics
from .workers import Job, Priority, Workers

log = logging.getLogger(__name__)

# Sends a reply's envelope and header, then its files. False if the client has gone, or has stopped reading.
Send: TypeAlias = Callable[[Sequence[bytes], Sequence[Bytes]], bool]

_MAX_CHANGES = 8
_QUIET = 10.0  # seconds between two log lines about clients that were turned away


class Dispatcher:
    def __init__(self, service: Service, workers: Workers, metrics: Metrics, reload: Callable[[], Reply]) -> None:
        self.service, self.draining = service, False
        self.queries, self.changes = (Admission(int(service.settings.queue_mb * MB)) for _ in range(2))
        self.workers, self.hasher, self.metrics = workers, Workers("hasher", 1), metrics
        self.extractions: dict[Hashable, Job[bytes]] = {}
        self._controller, self._reload = Workers("control", 1), reload
        self._calls: set[asyncio.Task[None]] = set()
        self._complained = -_QUIET

    @property
    def stuck(self) -> bool:
        return max(self.workers.longest_job(), self.hasher.longest_job()) > self.service.settings.stuck_seconds

    def status(self) -> Reply:
        queue = {"requests": self.queries.requests, "bytes": self.queries.bytes, "capacity": self.queries.capacity}
        vitals = {"resident_bytes": host.resident_bytes(), "temperature_c": host.temperature()}
        counts = self.metrics.snapshot() | {"queue": queue, "workers": self.service.settings.workers}
        return self.service.status() | counts | vitals

    def receive(self, incoming: Incoming, send: Send) -> None:
        incoming.finish()
        if self.draining:
            incoming.refuse(NotReady("the daemon is stopping"))
        self._calls.add(task := asyncio.create_task(self._serve(_Call(self, incoming, send))))
        task.add_done_callback(self._calls.discard)

    def reload(self) -> None:
        """As if a client had asked."""
        incoming = Incoming(self, "signal", "signal", control=True)
        incoming.add(b'{"op": "reload"}')
        self.receive(incoming, lambda *_: True)

    def turned_away(self, why: str) -> None:
        self.metrics.events["refused_connections"] += 1
        if time.monotonic() - self._complained >= _QUIET:  # a client retries many times a second
            self._complained = time.monotonic()
            log.warning("a client was turned away: %s", why)

    async def drain(self) -> None:
        """Refuse new requests, and finish those that were accepted."""
        self.draining = True
        if self._calls:
            await asyncio.wait(self._calls)

    async def _serve(self, call: "_Call") -> None:
        try:
            await self._route(call, call.incoming)
        except Exception as error:
            if not isinstance(error, EdgeDaemonError):
                log.exception("a request failed")
                error = EdgeDaemonError("an internal error; the daemon's log has the details")
            self.metrics.errors[error.code] += 1
            call.reply(protocol.failure(error))
        finally:
            call.incoming.release()

    async def _route(self, call: "_Call", incoming: Incoming) -> None:
        if incoming.refusal:
            raise incoming.refusal
        service, frames = self.service, incoming.frames  # the service of this moment, which a reload leaves alone
        match request := service.parse(incoming.header or {}, frames):
            case protocol.Classify():
                call.answer(await service.classify(request, frames, call))
            case protocol.Submit():
                call.priority = Priority.SUBMITTED
                image_id = await call.identify(partial(protocol.image_id, frames[0], request.raw))
                call.reply({"image_id": image_id})
                await service.record(image_id, frames, request.raw, Search(), call)
            case protocol.Ping():
                call.reply(service.ping())
            case protocol.Status():
                call.reply(self.status())
            case _:
                call.reply(await self._change(call, request, frames))

    async def _change(self, call: "_Call", request: protocol.Request, frames: Sequence[Bytes]) -> Reply:
        call.incoming.hold()
        if self.changes.requests > _MAX_CHANGES:
            raise Busy("other changes are waiting: try again shortly")
        loop = asyncio.get_running_loop()

        def progress(done: int, total: int) -> None:
            loop.call_soon_threadsafe(call.tell, {"progress": [done, total]})

        def work() -> Reply:  # with the service of that moment: a reload may be ahead in this queue
            try:
                if isinstance(request, protocol.Reload):
                    return self._reload()
                return self.service.control(request, frames, progress if request.progress else None)
            finally:
                host.return_memory()

        return await asyncio.wrap_future(self._controller.put(Job(work)))


class _Call:
    """One request, from its arrival to its reply. It is the `Runner` of its own query."""

    def __init__(self, dispatcher: Dispatcher, incoming: Incoming, send: Send) -> None:
        self._dispatcher, self._metrics, self.incoming, self._send = dispatcher, dispatcher.metrics, incoming, send
        self._arrived = self._resumed = time.perf_counter()
        self._answered, self.priority = False, Priority.LIVE
        self.client = incoming.name

    async def identify(self, work: Callable[[], str]) -> str:
        self.incoming.hold()
        if self.incoming.size <= 2**16:  # quicker than a change of threads
            return work()
        image_id = await asyncio.wrap_future(self._dispatcher.hasher.put(Job(work), client=self.incoming.client))
        self._resumed = time.perf_counter()
        return image_id

    async def extract(self, key: Hashable, work: Callable[[], bytes] | None) -> bytes | None:
        extractions = self._dispatcher.extractions
        if self.priority is Priority.LIVE:
            self._metrics.events["misses"] += 1
        first = key not in extractions
        if first and not work:
            return None
        self.incoming.hold()
        if first and work:
            extractions[key] = Job(partial(self._timed, work))
        try:
            done = self._dispatcher.workers.put(extractions[key], self.priority, self.incoming.client)
            return await asyncio.wrap_future(done)
        finally:
            self._resumed = time.perf_counter()
            if first:
                del extractions[key]
                self._metrics.events["extractions"] += 1

    def _timed(self, work: Callable[[], bytes]) -> bytes:
        self._metrics.observe("queue", time.perf_counter() - self._arrived)
        return work()

    def answer(self, answer: Answer) -> None:
        scored = time.perf_counter()
        self.reply(protocol.fields(answer))
        self._metrics.verdicts[answer.verdict] += 1
        self._metrics.events["hits"] += answer.cached
        self._metrics.observe("head", scored - self._resumed)
        self._metrics.observe("total", scored - self._arrived)

    def reply(self, reply: Reply) -> None:
        if not self._answered:
            self.tell({"ok": True, **reply})
            self._answered = True

    def tell(self, message: Reply) -> None:
        files = message.pop("frames", ())
        if self.incoming.header and "id" in self.incoming.header:
            message["id"] = self.incoming.header["id"]
        if not self._send([*self.incoming.envelope, protocol.encode(message)], files):
            self._metrics.events["dropped_replies"] += 1
