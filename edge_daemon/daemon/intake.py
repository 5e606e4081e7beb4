"""A request as it arrives, frame by frame. Each frame is admitted by its size before any of it is kept."""

import io
from collections.abc import Hashable, Sequence
from typing import Protocol

from .. import protocol
from ..errors import BadRequest, EdgeDaemonError, Forbidden, TooLarge
from ..protocol import Bytes, Reply
from ..service.core import Service
from ..store.spool import Spool
from .admission import Admission, Ticket

_FREE = 2**16  # bytes that any request may take without asking
_SPOOLED_FROM = 2**23  # bytes of an enrolment past which it waits on disk
_MAX_ENVELOPE = 4  # frames: what proxies and REQ_CORRELATE put before the empty one


class Gate(Protocol):
    """What decides on a request's room."""

    service: Service
    queries: Admission
    changes: Admission


class Incoming:
    """Once it is refused, the rest is thrown away as it comes, and only what the reply needs is kept."""

    def __init__(self, gate: Gate, client: Hashable, name: str, control: bool) -> None:
        """`client` is who shares a turn, and `name` is who the history says has asked."""
        self._gate, self.client, self.name, self.control = gate, client, name, control
        self.envelope: list[bytes] = []
        self.header: Reply | None = None
        self.refusal: EdgeDaemonError | None = None
        self.size = 0  # of the images
        self._opened = False  # the envelope is over
        self._images: list[Bytes] = []
        self._spool: Spool | None = None
        self._sink: io.BytesIO | Spool | None = None
        self._count = 0
        self._ticket: Ticket | None = None

    @property
    def frames(self) -> Sequence[Bytes]:
        return self._spool.frames() if self._spool else self._images

    def add(self, frame: Bytes) -> None:
        """A frame that is here whole."""
        self._admit(len(frame))
        if self._spool:
            self._spooled(frame, begin=True)
        elif not self.refusal:
            self._take(frame)

    def begin(self, size: int) -> None:
        """A frame that will come in pieces."""
        self._admit(size)
        if self._spool:
            self._spooled(b"", begin=True)
        self._sink = None if self.refusal else self._spool or io.BytesIO()

    def write(self, piece: Bytes) -> None:
        if isinstance(self._sink, Spool):
            self._spooled(piece)
        elif self._sink:
            try:
                self._sink.write(piece)
            except MemoryError:
                self.refuse(protocol.short_of_memory())

    def end(self) -> None:
        sink, self._sink = self._sink, None
        if isinstance(sink, io.BytesIO):
            self._take(sink.getvalue())

    def finish(self) -> None:
        """After the last frame."""
        if not self._opened:  # no empty frame came, so there was no envelope
            self._open_bare()
        if self.header is None and not self.refusal:
            self.refuse(BadRequest("frame 0 must be a JSON object"))

    def hold(self, size: int | None = None) -> None:
        """Take room in the queue, or raise Busy."""
        if not self._ticket:
            op = str(self.header and self.header.get("op"))
            change = self.control and (op in protocol.CONTROL_OPS or self.header is None)
            owners = (self.client, "submitted") if op == "submit" else (self.client,)
            self._ticket = Ticket(self._gate.changes if change else self._gate.queries, *owners)
        self._ticket.hold(self.size if size is None else size)

    def refuse(self, error: EdgeDaemonError) -> None:
        self.refusal = self.refusal or error.with_traceback(None)
        self.release()

    def release(self) -> None:
        self._images.clear()
        self._spool = self._sink = None
        if self._ticket:
            self._ticket.release()
            self._ticket = None

    def _admit(self, size: int) -> None:
        if not self._opened and size > 255:
            self._open_bare()
        if self.refusal:
            return
        try:
            if self.header is not None:
                self._admit_image(self.header.get("op"), size)
            elif size > (limit := protocol.MAX_CONTROL_HEADER if self.control else protocol.MAX_QUERY_HEADER):
                raise BadRequest(f"frame 0 must be a JSON object of at most {limit} bytes; images go after it")
            elif size > _FREE:
                self.hold(size)
        except EdgeDaemonError as error:
            self.refuse(error)

    def _admit_image(self, op: object, size: int) -> None:
        self.size, self._count = self.size + size, self._count + 1
        if self._count > protocol.MAX_PROFILE_EXAMPLES:
            raise TooLarge(f"a request has at most {protocol.MAX_PROFILE_EXAMPLES} images")
        service = self._gate.service
        service.check_sizes(op, size, self.size)
        if self.size > _FREE:
            self.hold()
        if op in ("enroll", "import") and self.size > _SPOOLED_FROM and not self._spool:
            self._spool = Spool(service.settings.state_dir)
            while self._images:
                self._spool.add(self._images.pop(0))

    def _spooled(self, data: Bytes, begin: bool = False) -> None:
        assert self._spool
        try:
            (self._spool.add if begin else self._spool.write)(data)
        except EdgeDaemonError as error:
            self.refuse(error)

    def _take(self, frame: Bytes) -> None:
        if self.header is not None:
            self._images.append(frame)
        elif self._opened:
            self._read_header(frame)
        else:
            self.envelope.append(frame := bytes(frame))
            if not frame:
                self._opened = True
            elif len(self.envelope) == _MAX_ENVELOPE or (frame[:1] == b"{" and frame[-1:] in (b"}", b"\n")):
                self._open_bare()

    def _open_bare(self) -> None:
        """What looked like an envelope was the request itself."""
        frames, self.envelope, self._opened = self.envelope, [], True
        for frame in frames:
            self.add(frame)

    def _read_header(self, frame: Bytes) -> None:
        try:
            self.header = protocol.read_header(frame)
            if not self.control and (op := str(self.header.get("op"))) in protocol.CONTROL_OPS:
                raise Forbidden(f"{op} works on the control socket only")
        except EdgeDaemonError as error:
            self.refuse(error)
