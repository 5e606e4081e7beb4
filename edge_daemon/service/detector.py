"""The library: the daemon's work, in this process and without sockets."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .. import config as configuration
from .. import engines, protocol
from ..client.api import Api, Progress
from ..config import Settings
from ..protocol import DEFAULT_PROFILE, Bytes, Reply
from ..store.lock import Lock
from ..store.state import State
from .core import Service


class Detector(Api):
    """Enrols and classifies on the same state as the command line. Safe to share between threads.

    `settings` are those of the config file, such as `state_dir` and `engine`. With `in_memory`, no state is read or
    written. While a daemon holds the state, this raises StateLocked: use a `Client` then.
    """

    def __init__(
        self, config: str | Path | Settings | None = None, *, in_memory: bool = False, **settings: Any
    ) -> None:
        self.settings = config if isinstance(config, Settings) else configuration.load(config, **settings)
        engine = engines.load(self.settings)
        self._state = State(self.settings, None if in_memory else Lock.on_state(self.settings))
        self._service = Service(self.settings, engine, self._state, self._parallel)

    def request(self, header: dict[str, Any], frames: Sequence[Bytes] = (), progress: Progress | None = None) -> Reply:
        service = self._service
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
                reply = {"image_id": self._record(None, frames, request.raw, False)[0]}
            case protocol.Classify():
                profile = service.profiles.get(request.profile)
                image_id, record, cached = self._record(request.image_id, frames, request.raw, request.faces)
                reply = service.answer(image_id, record, profile, cached)
            case _:
                reply = service.control(request, frames, progress)
        return {"ok": True, **reply}

    def close(self) -> None:
        self._state.close()

    def _record(
        self, image_id: str | None, frames: Sequence[Bytes], raw: protocol.Raw | None, faces: bool
    ) -> tuple[str, bytes | None, bool]:
        image_id = protocol.image_id(frames[0], raw) if image_id is None else image_id
        key = self._service.extractor.key(image_id, faces)
        if (record := self._state.cache.get(key)) or not frames:
            return image_id, record, True
        return image_id, self._service.extract(key, frames[0], raw, faces), False

    def _parallel(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
        with ThreadPoolExecutor(self.settings.workers) as pool:
            yield from pool.map(function, jobs)
