"""Asking a running daemon. Needs no numerical library, so a device imports it at once."""

import itertools
import json
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from .. import config
from ..errors import Busy, ConfigError, Forbidden, NotReady, TooLarge, UnknownImage, Unreachable, from_code
from ..protocol import CONTROL_OPS, MAX_FRAME, Bytes, Reply, sizes
from . import discovery
from .api import Api, Progress
from .connection import Connection, Disconnected

T = TypeVar("T")
Addresses = tuple[tuple[str, ...], str | None]  # the query sockets, and the control socket

_REMEMBERED_BYTES = 32 * 2**20


class Client(Api):
    """A daemon's client, safe to share between threads and to inherit in a fork.

    With no `endpoint` it finds the daemon as the command line does. With several, they share the queries.
    A query that meets `busy`, a restart or a dead board is sent again until `timeout` seconds have passed.
    `connect_timeout` gives up sooner when no daemon is there at all. `key` is a file from `edge-daemon keys add`.
    With `remember`, recent images are kept, to send again one that the daemon has forgotten.
    """

    def __init__(
        self,
        endpoint: str | Sequence[str] | None = None,
        control: str | None = None,
        *,
        key: str | Path | None = None,
        timeout: float = 30,
        control_timeout: float = 600,
        connect_timeout: float | None = None,
        remember: bool = True,
    ) -> None:
        if not endpoint and not control:
            settings = config.load()
            found = None if settings.endpoint else discovery.running_daemon(settings)
            endpoint, control = found or (settings.query_addresses, settings.control_address)
            key = key or settings.key
        self._control = (control,) if control else ()
        self._endpoints = (endpoint,) if isinstance(endpoint, str) else tuple(endpoint or self._control)
        self._timeout, self._control_timeout, self._patience = timeout, control_timeout, connect_timeout or timeout
        try:
            self._key = json.loads(Path(key).read_bytes()) if key else None
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot read the key file {key}: {error}") from None
        self._remembers = remember
        self._start_afresh()
        _clients.add(self)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[tuple[str, ...], list[Connection]] = {}
        self._sent: OrderedDict[str, tuple[Any, bytes]] = OrderedDict()
        self._sent_bytes = 0

    def request(self, header: dict[str, Any], frames: Sequence[Bytes] = (), progress: Progress | None = None) -> Reply:
        if max(sizes(frames), default=0) > MAX_FRAME:
            raise TooLarge(f"an image is larger than the {MAX_FRAME >> 20} MB that any daemon takes")
        if header["op"] in CONTROL_OPS:
            if not self._control:
                raise Forbidden(f"{header['op']} needs the address of the control socket")
            return self._ask(self._control, header, frames, self._control_timeout, self._patience, progress)
        deadline = time.monotonic() + self._timeout
        try:
            reply = self._ask(self._endpoints, header, frames, self._timeout, self._patience)
        except UnknownImage:
            if (found := self._find(header, deadline)) is None:
                raise
            return found
        if self._remembers and frames and "image_id" in reply and header.get("cache", True):
            self._remember(reply["image_id"], header.get("raw"), bytes(frames[0]))
        return reply

    def close(self) -> None:
        with self._lock:
            for connection in itertools.chain.from_iterable(self._idle.values()):
                connection.close()
            self._idle.clear()

    def _ask(
        self,
        addresses: tuple[str, ...],
        header: Reply,
        frames: Sequence[Bytes],
        timeout: float,
        patience: float,
        progress: Progress | None = None,
    ) -> Reply:
        deadline, pause = time.monotonic() + timeout, 0.005
        while True:
            try:
                with self._connection(addresses) as connection:
                    reply = connection.exchange(header, frames, patience, deadline - time.monotonic(), progress)
                if reply["ok"]:
                    return reply
                error = from_code(reply["error"]["code"], reply["error"]["message"])
            except Disconnected:
                error = Unreachable(f"the daemon at {', '.join(addresses)} stopped or refused the connection")
                if header["op"] in CONTROL_OPS:
                    raise Unreachable(f"{error}; the {header['op']} was carried out in full or not at all") from None
            passing = isinstance(error, Busy) or (isinstance(error, NotReady) and header["op"] not in CONTROL_OPS)
            if not passing or time.monotonic() + 2 * pause > deadline:
                raise error
            time.sleep(pause)
            pause = min(2 * pause, 0.25)

    @contextmanager
    def _connection(self, addresses: tuple[str, ...]) -> Iterator[Connection]:
        with self._lock:
            idle = self._idle.setdefault(addresses, [])
            connection = idle.pop() if idle else None
        if connection is None:
            connection = Connection(addresses, None if addresses == self._control else self._key)
        try:
            yield connection
        except BaseException:  # it may hold half a message, or have been turned away for good
            connection.close()
            raise
        with self._lock:
            self._idle.setdefault(addresses, []).append(connection)

    def _find(self, header: Reply, deadline: float) -> Reply | None:
        """Answer a query by id that one daemon could not: from the bytes if they are here, else from another board."""
        if sent := self._sent.get(header["image_id"]):
            again = header | {"image_id": None, "raw": sent[0]}
            return self._ask(self._endpoints, again, [sent[1]], deadline - time.monotonic(), self._patience)
        for address in self._endpoints if len(self._endpoints) > 1 else ():
            try:
                return self._ask((address,), header, (), deadline - time.monotonic(), 0.5)
            except (UnknownImage, Unreachable):
                continue
        return None

    def _remember(self, image_id: str, raw: Any, data: bytes) -> None:
        with self._lock:
            if image_id not in self._sent:
                self._sent[image_id] = (raw, data)
                self._sent_bytes += len(data)
            self._sent.move_to_end(image_id)
            while self._sent_bytes > _REMEMBERED_BYTES and len(self._sent) > 1:
                self._sent_bytes -= len(self._sent.popitem(last=False)[1][1])


class Redialling:
    """For a process that outlives daemons. After a failure it looks again, since one may have come back elsewhere."""

    def __init__(self, find: Callable[[], Addresses], key: Path | None, timeout: float) -> None:
        self._find, self.addresses, self._lost = find, find(), True
        self._connect = partial(Client, key=key, timeout=timeout, connect_timeout=1, remember=False)
        self.client = self._connect(*self.addresses)

    def ask(self, work: Callable[[Client], T]) -> T:
        if self._lost and (found := self._find()) != self.addresses:
            old, self.client, self.addresses = self.client, self._connect(*found), found
            old.close()
        self._lost = False
        try:
            return work(self.client)
        except Unreachable:
            self._lost = True
            raise


_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def _after_fork() -> None:
    """The parent's sockets have no threads behind them in the child, and its locks may be held for ever."""
    for client in _clients:
        client._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
