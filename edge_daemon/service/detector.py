"""The library: the daemon's work, in this process and without sockets."""

import os
from collections.abc import Callable, Coroutine, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .. import config as configuration
from .. import engines, protocol
from ..client.api import Api, Progress
from ..config import Settings
from ..protocol import DEFAULT_PROFILE, Bytes, Reply
from ..store.lock import Lock
from ..store.state import State
from .core import Service
from .extraction import Search

T = TypeVar("T")


class _AtOnce:
    """Runs a query's steps on the caller's thread."""

    client = "library"

    async def identify(self, work: Callable[[], str]) -> str:
        return work()

    async def extract(self, key: Hashable, work: Callable[[], bytes] | None) -> bytes | None:
        return work() if work else None


def _finish(steps: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never waits, and so needs no event loop."""
    try:
        steps.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("the coroutine waited")


class Detector(Api):
    """Enrols and classifies on the same state as the command line. Safe to share between threads.

    `settings` are those of the config file, such as `state_dir` and `engine`. With `in_memory`, no state is read or
    written. While a daemon holds the state, this raises StateLocked: use a `Client` then.
    """

    def __init__(
        self, config: str | Path | Settings | None = None, *, in_memory: bool = False, **settings: Any
    ) -> None:
        self.settings = config if isinstance(config, Settings) else configuration.load(config, **settings)
        self._engine, self._in_memory = engines.load(self.settings), in_memory
        self._opened: dict[int, tuple[State, Service]] = {}
        self._service()

    def request(self, header: dict[str, Any], frames: Sequence[Bytes] = (), progress: Progress | None = None) -> Reply:
        service = self._service()
        request = service.parse(header, frames)
        if isinstance(request, protocol.Classify | protocol.Explain):
            service.profiles.refresh(request.profile or DEFAULT_PROFILE)  # another process may have changed it
        match request:
            case protocol.Ping():
                reply = service.ping()
            case protocol.Status():
                service.profiles.refresh()
                reply = service.status()
            case protocol.Submit():
                reply = {"image_id": protocol.image_id(frames[0], request.raw)}
                _finish(service.record(reply["image_id"], frames, request.raw, Search(), _AtOnce()))
            case protocol.Classify():
                reply = msgspec.to_builtins(_finish(service.classify(request, frames, _AtOnce())))
            case _:
                reply = service.control(request, frames, progress)
        return {"ok": True, **reply}

    def close(self) -> None:
        if opened := self._opened.get(self._process()):
            opened[0].close()

    def _process(self) -> int:
        return 0 if self._in_memory else os.getpid()

    def _service(self) -> Service:
        """A forked child opens the state for itself, since SQLite's connections must not cross a fork."""
        if (process := self._process()) not in self._opened:
            state = State(self.settings, None if self._in_memory else Lock.on_state(self.settings))
            self._opened[process] = state, Service(self.settings, self._engine, state, self._parallel)
        return self._opened[process][1]

    def _parallel(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
        pool = ThreadPoolExecutor(self.settings.workers)
        try:
            yield from pool.map(function, jobs)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
