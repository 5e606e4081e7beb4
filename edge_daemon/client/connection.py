"""One socket to one or more daemons, and one request over it at a time."""

import itertools
import json
import os
import sys
import time
from collections.abc import Sequence

import zmq

from ..config import socket_file
from ..errors import ConfigError, EdgeDaemonError, Forbidden, Unreachable
from ..protocol import Bytes, Reply
from .api import Progress

_REFUSALS: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "does not admit this key: it is unknown there, or was revoked",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "wants a key of its own making, or none on its own machine: check --key",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "hangs up at the handshake: the key is missing or is for another daemon",
}
_HANG_UPS = 8  # in a row, since a daemon that is stopping hangs up too


class Disconnected(Exception):
    """A daemon went away while a request was out."""


class Connection:
    """A DEALER socket. ZeroMQ deals its requests among the daemons that are up."""

    def __init__(self, addresses: tuple[str, ...], key: dict[str, str] | None) -> None:
        _check_access(addresses)
        self._addresses, self._where, self._numbers = addresses, ", ".join(addresses), itertools.count()
        self._refused: dict[str, list[int]] = {}  # each address's failed handshakes since its last good one
        socket: zmq.Socket = zmq.Context.instance().socket(zmq.DEALER)
        self._socket = socket
        socket.linger, socket.immediate, socket.reconnect_ivl = 0, 1, 25
        watched = zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | sum(_REFUSALS)
        self._events = socket.get_monitor_socket(watched, f"inproc://monitor-{os.urandom(8).hex()}")
        self._up: set[str] = set()
        self._poller = zmq.Poller()
        for each in (socket, self._events):
            self._poller.register(each, zmq.POLLIN)
        if not all(map(socket_file, addresses)):  # a board that loses power closes nothing
            socket.heartbeat_ivl, socket.heartbeat_timeout = 1000, 10_000
            socket.ipv6 = any("[" in address for address in addresses)
        try:
            if key:
                socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = (
                    key[part].encode() for part in ("server", "public", "secret")
                )
            for address in addresses:
                socket.connect(address)
        except (zmq.ZMQError, KeyError, TypeError, AttributeError) as error:
            self.close()
            raise ConfigError(f"cannot connect to {self._where}: a wrong address or key ({error})") from None

    def exchange(
        self, header: Reply, frames: Sequence[Bytes], patience: float, timeout: float, progress: Progress | None
    ) -> Reply:
        number, deadline = next(self._numbers), time.monotonic() + timeout
        self._wait_for_a_daemon(min(deadline, time.monotonic() + patience))
        try:
            self._send([json.dumps(header | {"id": number, "progress": True}).encode()], frames)
        except zmq.Again:
            raise Disconnected from None
        while ready := dict(self._poller.poll(max(0, int(1000 * (deadline - time.monotonic()))))):
            if self._socket not in ready:
                if not self._read_events() or self._socket.poll(20):  # a last reply may trail the event
                    continue
                raise Disconnected
            _, text, *files = self._socket.recv_multipart()
            reply: Reply = json.loads(text)
            if reply.pop("id", number) != number:
                continue  # the late answer to a request that was given up
            if "ok" in reply:
                return reply | {"frames": files} if files else reply
            deadline = time.monotonic() + timeout
            if progress:
                progress(*reply["progress"])
        raise Unreachable(f"the daemon at {self._where} did not answer within {timeout:.3g} s")

    def close(self) -> None:
        self._socket.disable_monitor()
        self._events.close()
        self._socket.close()

    def _send(self, opening: list[bytes], frames: Sequence[Bytes]) -> None:
        """Frames are read one by one as they are sent, and bytes, which cannot change, are not copied."""
        for part, more in zip(itertools.chain([b""], opening, frames), range(len(frames) + 1, -1, -1), strict=True):
            self._socket.send(part, zmq.NOBLOCK | (zmq.SNDMORE if more else 0), copy=not isinstance(part, bytes))

    def _wait_for_a_daemon(self, deadline: float) -> None:
        self._read_events()
        while not (self._up and self._socket.poll(0, zmq.POLLOUT)):
            if refusal := self._refusal():
                raise refusal
            if time.monotonic() > deadline:
                raise Unreachable(f"no daemon answers at {self._where}")
            self._events.poll(1 if self._up else 20)
            self._read_events()

    def _read_events(self) -> bool:
        """Whether a daemon that was up has gone."""
        lost = False
        while self._events.events & zmq.POLLIN:  # type: ignore[arg-type,operator]
            event, endpoint = self._events.recv_multipart()  # pyzmq's own reader would import asyncio
            kind, address = int.from_bytes(event[:2], sys.byteorder), endpoint.decode()
            if kind == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._up.add(address)
                self._refused.pop(address, None)
            elif kind in _REFUSALS:
                self._refused[address] = [*self._refused.get(address, [])[-_HANG_UPS:], kind]
            elif address in self._up:
                self._up.remove(address)
                lost = True
        return lost

    def _refusal(self) -> EdgeDaemonError | None:
        """Once every daemon has turned this client away."""
        final = [
            kinds[-1]
            for kinds in self._refused.values()
            if kinds[-1] != zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL or len(kinds) >= _HANG_UPS
        ]
        if len(final) < len(self._addresses):
            return None
        return Forbidden(f"the daemon at {self._where} {_REFUSALS[final[0]]}")


def _check_access(addresses: tuple[str, ...]) -> None:
    """ZeroMQ retries a forbidden socket for ever, in silence."""
    for path in filter(None, map(socket_file, addresses)):
        try:
            path.stat()
            allowed = os.access(path, os.W_OK)
        except OSError as error:
            allowed = not isinstance(error, PermissionError)
        if not allowed:
            raise Forbidden(f"you may not use {path}: queries need the daemon's group, and changes need sudo")
