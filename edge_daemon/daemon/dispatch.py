"""What becomes of each request. All of this runs on the socket thread, and none of it grows with a file."""

import logging
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .. import protocol
from ..config import MB
from ..errors import Busy, EdgeDaemonError, Forbidden, NotReady
from ..protocol import Bytes, Reply
from ..service.core import Service
from . import host
from .admission import Admission
from .metrics import Metrics
from .workers import Job, Priority, Workers

log = logging.getLogger(__name__)

_MAX_CONTROL_CALLS = 8


@dataclass(slots=True)
class Call:
    """One request, from its arrival to its reply."""

    send: Callable[[Reply], None]
    client: Hashable
    frames: list[Bytes]
    service: Service  # the one at its arrival, which a reload leaves alone
    arrived: float = field(default_factory=time.perf_counter)
    echo: Reply = field(default_factory=dict)
    request: Any = None
    charge: tuple[tuple[Hashable, ...], int] | None = None
    answered: bool = False


@dataclass(slots=True)
class Extraction:
    job: Job
    priority: Priority
    waiting: list[Call]


class Dispatcher:
    def __init__(
        self,
        service: Service,
        workers: Workers,
        metrics: Metrics,
        post: Callable[..., None],
        reload: Callable[[], Reply],
    ) -> None:
        self.service, self.draining = service, False
        self._workers, self._metrics, self._post, self._reload = workers, metrics, post, reload
        self._hasher, self._controller = Workers("hasher", 1), Workers("control", 1)
        self._admission = Admission(int(service.settings.queue_mb * MB))
        self._extractions: dict[str, Extraction] = {}
        self._control_calls = self._control_bytes = 0

    @property
    def idle(self) -> bool:
        return not self._admission.requests and not self._control_calls

    @property
    def stuck(self) -> bool:
        return max(self._workers.longest_job(), self._hasher.longest_job()) > self.service.settings.stuck_seconds

    def status(self) -> Reply:
        queue = {
            "requests": self._admission.requests,
            "bytes": self._admission.bytes,
            "capacity": self._admission.capacity,
        }
        vitals = {
            "workers": self.service.settings.workers,
            "resident_bytes": host.resident_bytes(),
            "temperature_c": host.temperature(),
        }
        return self.service.status() | self._metrics.snapshot() | {"queue": queue} | vitals

    def receive(
        self, send: Callable[[Reply], None], client: Hashable, frames: list[Bytes], control: bool, allowed: bool = True
    ) -> None:
        call = Call(send, client, frames[1:], self.service)
        self._guard(call, self._route, frames[0] if frames else b"", control, allowed)

    def reload(self) -> None:
        self.receive(lambda _: None, "signal", [b'{"op": "reload"}'], control=True)

    def _route(self, call: Call, text: Bytes, control: bool, allowed: bool) -> None:
        header = protocol.read_header(text, protocol.MAX_CONTROL_HEADER if control else protocol.MAX_QUERY_HEADER)
        if "id" in header:
            call.echo["id"] = header["id"]
        if not allowed:
            raise Forbidden("this key was revoked")
        if not control and isinstance(header.get("op"), str) and header["op"] in protocol.CONTROL_OPS:
            raise Forbidden(f"{header['op']} works on the control socket only")
        if self.draining:
            raise NotReady("the daemon is stopping")
        call.request = request = call.service.parse(header, call.frames)
        if isinstance(request, protocol.Classify):
            call.service.profiles.get(request.profile)  # refuse before any work
            if request.image_id is not None:
                return self._look_up(call, request.image_id)
        if isinstance(request, protocol.Classify | protocol.Submit):
            self._admit(call, submitted=isinstance(request, protocol.Submit))
            job = Job(
                partial(protocol.image_id, call.frames[0], request.raw),
                partial(self._post, self._guard, call, self._look_up),
            )
            self._hasher.put(job, client=call.client)
        elif isinstance(request, protocol.Ping):
            self._reply(call, call.service.ping())
        elif isinstance(request, protocol.Status):
            self._reply(call, self.status())
        else:
            self._control(call)

    def _admit(self, call: Call, submitted: bool = False) -> None:
        charge = (call.client, "submitted") if submitted else (call.client,), sum(map(len, call.frames))
        self._admission.admit(*charge)
        call.charge = charge

    def _look_up(self, call: Call, image_id: str) -> None:
        submitted, service = isinstance(call.request, protocol.Submit), call.service
        each_face = not submitted and call.request.faces
        key = service.extractor.key(image_id, each_face)
        if submitted:
            self._reply(call, {"image_id": image_id}, release=False)
        record, extraction = service.cache.get(key), self._extractions.get(key)
        if not submitted:
            self._metrics.events["hits" if record else "misses"] += 1
        if record or not (extraction or call.frames):
            return self._answer(call, image_id, True, record)

        priority = Priority.SUBMITTED if submitted else Priority.LIVE
        if not call.charge:
            self._admit(call)
        if extraction is None:
            work = partial(self._extract, call, key, each_face)
            job = Job(work, partial(self._post, self._extracted, key, image_id))
            extraction = self._extractions[key] = Extraction(job, priority, [])
            self._workers.put(job, priority, call.client)
        elif priority < extraction.priority:
            extraction.priority = priority
            self._workers.put(extraction.job, priority, call.client)
        extraction.waiting.append(call)

    def _extract(self, call: Call, key: str, each_face: bool) -> bytes:
        """On a worker."""
        self._metrics.observe("queue", time.perf_counter() - call.arrived)
        return call.service.extract(key, call.frames.pop(), call.request.raw, each_face)

    def _extracted(self, key: str, image_id: str, record: bytes | Exception) -> None:
        self._metrics.events["extractions"] += 1
        for call in self._extractions.pop(key).waiting:
            self._guard(call, self._answer, image_id, False, record)

    def _answer(self, call: Call, image_id: str, cached: bool, record: bytes | None) -> None:
        if call.answered:  # submitted
            return self._release(call)
        started = time.perf_counter()
        reply = call.service.answer(image_id, record, call.service.profiles.get(call.request.profile), cached)
        scored = time.perf_counter()
        self._reply(call, reply)
        self._metrics.verdicts[reply["verdict"]] += 1
        self._metrics.observe("head", scored - started)
        self._metrics.observe("total", scored - call.arrived)

    def _control(self, call: Call) -> None:
        size = sum(map(len, call.frames))
        if self._control_calls >= _MAX_CONTROL_CALLS or (
            self._control_bytes and self._control_bytes + size > self._admission.capacity
        ):
            raise Busy("other changes are waiting: try again shortly")
        self._control_calls, self._control_bytes = self._control_calls + 1, self._control_bytes + size

        def progress(done: int, total: int) -> None:
            self._post(call.send, {"progress": [done, total], **call.echo})

        def work() -> Reply:  # with the service of that moment: a reload may be ahead in this queue
            if isinstance(call.request, protocol.Reload):
                return self._reload()
            return self.service.control(
                call.request, call.frames, progress if getattr(call.request, "progress", False) else None
            )

        def done(result: Reply | Exception) -> None:
            self._control_calls, self._control_bytes = self._control_calls - 1, self._control_bytes - size
            self._guard(call, self._reply, result)

        self._controller.put(Job(work, partial(self._post, done)))

    def _guard(self, call: Call, step: Callable[..., None], *arguments: Any) -> None:
        """Take a step, unless its last argument is the exception of a job. Either way, a failure is answered."""
        try:
            if isinstance(arguments[-1], Exception):
                raise arguments[-1]
            step(call, *arguments)
        except Exception as error:
            if not isinstance(error, EdgeDaemonError):
                log.exception("a request failed")
                error = EdgeDaemonError("an internal error; the daemon's log has the details")
            self._metrics.errors[error.code] += 1
            self._reply(call, protocol.failure(error))

    def _reply(self, call: Call, reply: Reply, release: bool = True) -> None:
        if not call.answered:
            call.send({"ok": True, **reply, **call.echo})
            call.answered = True
        if release:
            self._release(call)

    def _release(self, call: Call) -> None:
        call.frames.clear()
        if call.charge:
            self._admission.release(*call.charge)
            call.charge = None
