"""The ROUTER's side of ZMTP 3 without encryption (ZeroMQ's RFCs 23 and 37), for sockets on this machine.

libzmq keeps a whole message before it shows any of it, however many frames and clients there are. Reading the framing
here lets each frame be admitted or refused by its size, which is what bounds the daemon's memory.
"""

import asyncio
import socket
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from typing import cast

from ..errors import Busy
from ..protocol import Bytes, Lazy
from .dispatch import Dispatcher
from .intake import Incoming

_MORE, _LONG, _COMMAND = 1, 2, 4
_GREETING = b"\xff" + bytes(7) + b"\x01\x7f\x03\x01" + b"NULL".ljust(52, b"\0")
_READY = b"\x05READY\x0bSocket-Type\0\0\0\x06ROUTER\x08Identity\0\0\0\0"
_WHOLE = 2**14  # bytes of a frame or command that are waited for, and not taken in pieces
_PIECE = 2**18
_MAX_PEERS = 1024
_UNREAD = 48 * 2**20  # bytes of replies that may wait for all the clients that do not read them
_STALLED = 10.0  # seconds for which half a request may keep its room without sending more


def _prefix(size: int, flags: int) -> bytes:
    return bytes((flags, size)) if size < 256 else bytes((flags | _LONG,)) + size.to_bytes(8)


def _name(connection: socket.socket) -> str:
    """Who is at the other end, as the kernel says."""
    if connection.family != socket.AF_UNIX:
        return "loopback"
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return f"uid {user}"


class Peer(asyncio.Protocol):
    """One client's connection. `peers` is shared by all of them."""

    def __init__(self, dispatcher: Dispatcher, control: bool, peers: set["Peer"]) -> None:
        self._dispatcher, self._control, self._peers = dispatcher, control, peers
        self._pending, self._greeted = b"", False
        self._incoming: Incoming | None = None
        self._left, self._last = 0, False  # of the frame that is coming in pieces: bytes, and whether it ends a request
        self._timer: asyncio.TimerHandle | None = None
        self._received = 0
        self._outbox: deque[Iterator[Bytes]] = deque()  # replies that wait for the client to read earlier ones
        self._paused, self._queued = False, 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if len(self._peers) >= _MAX_PEERS:
            return self.transport.abort()
        self._peers.add(self)
        self._name = _name(transport.get_extra_info("socket"))
        self.transport.write(_GREETING)

    def connection_lost(self, _: Exception | None) -> None:
        self._peers.discard(self)
        self._outbox.clear()
        if self._incoming:
            self._incoming.release()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._pending:
            data, self._pending = self._pending + data, b""
        at = 0
        while at < len(data) and not self.transport.is_closing():
            if self._left:
                after = self._read_piece(data, at)
            else:
                after = self._read_frame(data, at) if self._greeted else self._read_greeting(data)
            if after == at:
                self._pending = data[at:]
                break
            at = after
        if self._incoming and not self._timer:
            self._watch(None)

    def _read_greeting(self, data: bytes) -> int:
        if data[0] != 0xFF or data[10:11] in (b"\0", b"\1", b"\2"):
            self._hang_up("it does not speak ZMTP 3")
        elif len(data) >= len(_GREETING):
            if data[12:32] != _GREETING[12:32]:
                self._hang_up("it brought a key or a password, which this machine's own sockets do not take")
            else:
                self._greeted = True
                self.transport.write(_prefix(len(_READY), _COMMAND) + _READY)
                return len(_GREETING)
        return 0

    def _read_frame(self, data: bytes, at: int) -> int:
        flags = data[at]
        start = at + (9 if flags & _LONG else 2)
        if start > len(data):
            return at
        size = int.from_bytes(data[at + 1 : start])
        if (end := start + size) > len(data) and size <= _WHOLE:
            return at
        if flags & _COMMAND:
            if size > _WHOLE:
                self._hang_up("it sent an overlong command")
            elif data[start : start + 5] == b"\x04PING" and not self._paused:
                pong = b"\x04PONG" + data[start + 7 : end][:16]
                self._write(_prefix(len(pong), _COMMAND) + pong)
            return end
        incoming = self._incoming = self._incoming or Incoming(self._dispatcher, self, self._name, self._control)
        if end > len(data):
            self._left, self._last = size, not flags & _MORE
            incoming.begin(size)
            return start
        incoming.add(data[start:end])
        if not flags & _MORE:
            self._deliver(incoming)
        return end

    def _read_piece(self, data: bytes, at: int) -> int:
        assert self._incoming
        piece = memoryview(data)[at : at + self._left]
        self._incoming.write(piece)
        self._left -= len(piece)
        if not self._left:
            self._incoming.end()
            if self._last:
                self._deliver(self._incoming)
        return at + len(piece)

    def _deliver(self, incoming: Incoming) -> None:
        self._incoming = None
        self._dispatcher.receive(incoming, self.send)

    def _watch(self, received: int | None) -> None:
        self._timer = None
        if self._incoming and received == self._received:
            self._incoming.refuse(Busy("the request arrived too slowly: send it again"))
        elif self._incoming:
            self._timer = asyncio.get_running_loop().call_later(_STALLED, self._watch, self._received)

    def _hang_up(self, why: str) -> None:
        self._dispatcher.turned_away(why)
        self.transport.abort()

    def send(self, parts: Sequence[bytes], files: Sequence[Bytes]) -> bool:
        """Queue a reply. False if the client has gone, or has stopped reading."""
        if self.transport.is_closing() or (self._paused and sum(peer._queued for peer in self._peers) > _UNREAD):
            return False
        last = -1 if files else len(parts) - 1
        text = b"".join(_prefix(len(part), 0 if n == last else _MORE) + part for n, part in enumerate(parts))
        self._write(text, files)
        return True

    def _write(self, text: bytes, files: Sequence[Bytes] = ()) -> None:
        if not (files or self._paused):
            return self.transport.write(text)
        size = len(text) + (_PIECE if isinstance(files, Lazy) else sum(map(len, files)))

        def pieces() -> Iterator[Bytes]:
            yield text
            for number, file in enumerate(files, 1):
                yield _prefix(len(file), _MORE if number < len(files) else 0)
                yield from (memoryview(file)[at : at + _PIECE] for at in range(0, len(file), _PIECE))
            self._queued -= size

        self._queued += size
        self._outbox.append(pieces())
        self._flush()

    def _flush(self) -> None:
        while self._outbox and not self._paused and not self.transport.is_closing():
            if (piece := next(self._outbox[0], None)) is None:
                self._outbox.popleft()
            else:
                self.transport.write(piece)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._flush()

    @property
    def flushed(self) -> bool:
        return not self._outbox and not self.transport.get_write_buffer_size()
