"""Sockets that other machines reach. libzmq does their encryption, and admits the keys that `Keys` allows."""

import asyncio
import os
import socket as sockets
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import zmq
import zmq.asyncio
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from ..errors import Forbidden
from ..protocol import MAX_FRAME, Bytes
from ..store.keys import Keys
from .dispatch import Dispatcher
from .intake import Incoming

_UNREAD_REPLIES = 20_000  # a client that lets more pile up loses the rest
_BYTES_RECEIVED = struct.Struct("128xQ")  # in Linux's tcp_info
_SMALL = 2**18
_WATCHED = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED
_WATCHED |= zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL


@dataclass
class _Link:
    socket: sockets.socket  # a second handle on libzmq's connection
    delivered: int = 0  # bytes that had arrived when it last gave a whole request

    def received(self) -> int:
        info = self.socket.getsockopt(sockets.IPPROTO_TCP, sockets.TCP_INFO, _BYTES_RECEIVED.size)
        return int(_BYTES_RECEIVED.unpack(info)[0])


class Curve:
    """libzmq keeps a request whole before it can be refused. So the kernel's count of each connection's bytes is
    watched, and those that would overfill the queue are cut, which a `Client` takes as `busy`."""

    def __init__(self, dispatcher: Dispatcher, keys: Keys) -> None:
        self._dispatcher, self._keys, self._context = dispatcher, keys, zmq.asyncio.Context()
        self._links: dict[int, _Link] = {}
        self._linked = asyncio.Event()
        authenticator = self._context.socket(zmq.REP)
        authenticator.bind("inproc://zeromq.zap.01")
        self._tasks = [asyncio.create_task(each) for each in (self._authenticate(authenticator), self._guard())]

    def listen(self, address: str) -> None:
        socket = self._context.socket(zmq.ROUTER)
        socket.router_mandatory, socket.sndhwm, socket.rcvhwm, socket.maxmsgsize = 1, _UNREAD_REPLIES, 2, MAX_FRAME
        socket.linger, socket.ipv6, socket.tcp_keepalive = 2000, "[" in address, 1
        socket.curve_secretkey, socket.curve_server = self._keys.read()["secret"].encode(), True
        socket.zap_domain = b"edge"
        events = socket.get_monitor_socket(_WATCHED)
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise OSError(error.errno, str(error)) from None
        self._tasks += [asyncio.create_task(each) for each in (self._serve(socket), self._follow(events))]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._context.destroy()

    async def _serve(self, socket: zmq.asyncio.Socket) -> None:
        while True:
            self._receive(socket, await socket.recv_multipart(copy=False))
            await asyncio.sleep(0)  # a busy socket must not starve the others

    def _receive(self, socket: zmq.asyncio.Socket, parts: list[zmq.Frame]) -> None:
        key = str(parts[-1].get("User-Id"))  # type: ignore[arg-type]
        name = self._keys.owner(key)
        if link := self._links.get(int(parts[-1].get(zmq.SRCFD))):
            link.delivered = link.received()
        incoming = Incoming(self._dispatcher, key, f"key {name}", control=False)
        for part in parts[1:]:
            incoming.add(part.buffer)
        if name is None:
            incoming.refusal = None
            incoming.refuse(Forbidden("this key was revoked"))
        self._dispatcher.receive(incoming, partial(self._send, socket, parts[0].bytes))

    def _send(self, socket: zmq.asyncio.Socket, identity: bytes, parts: Sequence[bytes], _: Sequence[Bytes]) -> bool:
        sent = asyncio.ensure_future(socket.send_multipart([identity, *parts], zmq.NOBLOCK))
        return not sent.done() or sent.exception() is None

    async def _authenticate(self, socket: zmq.asyncio.Socket) -> None:
        """Answer ZAP requests (RFC 27). The key becomes the user id, to be checked again on each message."""
        while True:
            version, number, _, address, _, mechanism, *credentials = await socket.recv_multipart()
            key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
            if self._keys.owner(key.decode()) is not None:
                await socket.send_multipart([version, number, b"200", b"OK", key, b""])
            else:
                self._dispatcher.turned_away(f"its key {key.decode()}, from {address.decode()}, is unknown or revoked")
                await socket.send_multipart([version, number, b"400", b"unknown key", b"", b""])

    async def _follow(self, events: zmq.asyncio.Socket) -> None:
        while True:
            event = parse_monitor_message(await events.recv_multipart())
            if event["event"] not in (zmq.EVENT_ACCEPTED, zmq.EVENT_DISCONNECTED):
                self._dispatcher.turned_away("it has no key, or one for another daemon")
                continue
            if old := self._links.pop(number := event["value"], None):
                old.socket.close()
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._link(number)

    def _link(self, number: int) -> None:
        with suppress(OSError):  # it has gone already, and the number may be another file's by now
            if os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
                link = _Link(sockets.socket(fileno=os.dup(number)))
                link.received()
                self._links[number] = link
                self._linked.set()

    async def _guard(self) -> None:
        while await self._linked.wait():
            await asyncio.sleep(0.05)
            if not self._links:
                self._linked.clear()
            settings, total = self._dispatcher.service.settings, 0
            waiting = [(link.received() - link.delivered, link) for link in self._links.values()]
            for size, link in sorted(waiting, key=lambda pair: -pair[0]):  # the nearest to being whole go on
                too_large = size > 2 * settings.max_image_bytes + _SMALL
                if too_large or (total and size > _SMALL and total + size > self._dispatcher.queries.capacity):
                    self._dispatcher.turned_away(f"it sent {size >> 20} MB, for which there is no room")
                    with suppress(OSError):
                        link.socket.shutdown(sockets.SHUT_RDWR)
                    link.delivered += size
                else:
                    total += size
