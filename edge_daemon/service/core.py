"""One engine at work on one state. The daemon and the library both carry out their requests here."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Protocol

import msgspec
import numpy as np

from .. import __version__, protocol
from ..client.api import Progress
from ..config import MB, Settings
from ..engines.base import Engine
from ..errors import BadImage, BadRequest, TooLarge, UnknownImage
from ..protocol import Bytes, Reply
from ..replies import Answer
from ..store.history import Entry
from ..store.spool import Spool
from ..store.state import State
from . import records
from .extraction import Extractor, Search
from .profiles import Map, Profile, Profiles

_EXPORTED_IN_MEMORY = 32 * MB


class Runner(Protocol):
    """Where the slow steps of a query run: at once in the library, and on other threads in the daemon."""

    @property
    def client(self) -> str:
        """Who asks, for the history."""

    async def identify(self, work: Callable[[], str]) -> str:
        """Hash the image."""

    async def extract(self, key: Hashable, work: Callable[[], records.Encoded] | None) -> records.Encoded | None:
        """Make the record, or wait for it if it is being made. Without `work`, only the latter can be done."""


class Service:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        state: State,
        parallel: Map = map,
        observe: Callable[[str, float], None] = lambda *_: None,
    ) -> None:
        self.settings, self.engine, self.cache, self._folder = settings, engine, state.cache, state.folder
        self.history = state.history
        self.extractor = Extractor(engine, settings, observe)
        self.profiles = Profiles(state.profiles, self.extractor, settings, parallel)

    def warm(self) -> None:
        """Take the first image's costs now."""
        noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
        self.engine.finder(noise)
        for name, expert in self.engine.experts.items():
            features = self.extractor.features(name, noise, [(64, 64, 128, 128)])
            if expert.built_in:
                expert.built_in.score(features.vector)

    def check_sizes(self, op: object, largest: int, total: int) -> None:
        protocol.check_sizes(op, largest, total, self.settings.max_image_bytes, self.settings.max_enroll_bytes)

    def parse(self, header: Reply, frames: Sequence[Bytes]) -> protocol.Request:
        request, sizes = protocol.parse(header, frames), protocol.sizes(frames)
        self.check_sizes(header["op"], max(sizes, default=0), sum(sizes))
        return request

    def ping(self) -> Reply:
        return {
            "engine": self.engine.name,
            "model": self.engine.fingerprint,
            "version": __version__,
            "board": self.settings.board,
        }

    def status(self) -> Reply:
        return self.ping() | {
            **{
                name: getattr(self.settings, name)
                for name in ("head", "false_alarm_rate", "miss_rate", "max_image_mb", "history_days")
            },
            "model_checksum": self.engine.checksum,
            "profiles": self.profiles.in_use(),
            "profile_hashes": self.profiles.hashes(),
            "unusable_profiles": sorted(self.profiles.unusable()),
            "cache": {"entries": len(self.cache), "bytes": self.cache.bytes},
        }

    async def classify(self, request: protocol.Classify, frames: Sequence[Bytes], runner: Runner) -> Answer:
        self.profiles.get(request.profile)  # refuse before any work
        image_id = request.image_id
        if image_id is None and (request.cache or not request.raw):  # a file may be one of the profile's examples
            image_id = await runner.identify(partial(protocol.image_id, frames[0], request.raw))
        boxes = None if request.boxes is None else tuple((*map(round, box),) for box in request.boxes)
        search = Search(request.faces, request.require_face, boxes)  # type: ignore[arg-type]
        record, cached = await self.record(image_id if request.cache else None, frames, request.raw, search, runner)
        if record is None:
            raise UnknownImage("that image is not in the cache: send its bytes")
        answer = self.answer(image_id, records.read(record), request, cached)
        if self.history.enabled:
            client = f"{request.via} via {runner.client}" if request.via else runner.client
            own = {name: getattr(answer, name) for name in Entry._fields if hasattr(answer, name)}
            own["image_id"] = image_id or ""
            self.history.add(Entry(time=time.time(), reference=request.reference, client=client, **own))
        return answer

    async def record(
        self, image_id: str | None, frames: Sequence[Bytes], raw: protocol.Raw | None, search: Search, runner: Runner
    ) -> tuple[records.Encoded | None, bool]:
        """An image's record, and whether the cache had it. With no id, the cache is left out."""
        key = None if image_id is None else self.extractor.key(image_id, search)
        if key and (record := self.cache.get(key)):
            return record, True

        def work() -> records.Encoded:
            with _shortage_is_passing():
                made = self.extractor.record(frames[0], raw, search)
            if key:
                self.cache.put(key, made)
            return made

        return await runner.extract(key or work, work if frames else None), False

    def answer(self, image_id: str | None, record: records.Record, request: protocol.Classify, cached: bool) -> Answer:
        profile = self.profiles.get(request.profile)
        return Answer(
            **protocol.fields(profile.judge(image_id, record, request.video, request.require_face)),
            enrolled=image_id in profile.labels,
            image_id=image_id,
            provenance=record.provenance,
            profile=profile.name,
            revision=profile.revision,
            profile_hash=profile.hash,
            board=self.settings.board,
            model=self.engine.fingerprint,
            cached=cached,
        )

    def control(self, request: protocol.Request, frames: Sequence[Bytes], progress: Progress | None) -> Reply:
        with _shortage_is_passing():
            match request:
                case protocol.Enroll():
                    return self.profiles.enroll(request, frames, progress, partial(self._preview, request.preview))
                case protocol.Profiles():
                    return self.profiles.describe(request.profile)
                case protocol.Remove():
                    return self.profiles.remove(request)
                case protocol.Relabel():
                    return self.profiles.relabel(request)
                case protocol.Rollback():
                    return self.profiles.rollback(request)
                case protocol.Export():
                    return self._export(request)
                case protocol.Purge():
                    purged = self.cache.purge()
                    self.history.purge()
                    return {"purged": purged}
                case protocol.History():
                    return self.history.search(request)
                case protocol.Explain():
                    return self._explain(request, frames[0])
        raise BadRequest("that needs a running daemon")

    def _preview(self, image_ids: Sequence[str], profile: Profile) -> Reply:
        """What a profile would say of images that the cache holds."""
        found = {}
        for image_id in image_ids:
            with suppress(BadImage, TooLarge):
                if record := self.cache.get(self.extractor.key(image_id)):
                    picture = profile.judge(image_id, records.read(record))
                    found[image_id] = {"verdict": str(picture.verdict), "p_fake": picture.p_fake}
        return {"preview": found} if image_ids else {}

    def _explain(self, request: protocol.Explain, data: Bytes) -> Reply:
        from .explanation import explain

        profile, record = self.profiles.get(request.profile), records.read(self.extractor.record(data))
        answer = self.answer(protocol.image_id(data), record, protocol.Classify(profile=request.profile), cached=False)
        reply: Reply = msgspec.to_builtins(answer)
        return reply | explain(data, answer, record, profile, self.extractor, self.profiles)

    def _export(self, request: protocol.Export) -> Reply:
        with self.profiles.changing:
            examples = {example.id: example for example in self.profiles.examples(request.profile)}
            if gone := set(request.examples or ()) - examples.keys():
                raise BadRequest(f"{request.profile!r} has no example {min(gone)[:64]!r}")
            chosen = [
                examples[each] for each in dict.fromkeys(examples if request.examples is None else request.examples)
            ]
            large = sum(example.bytes for example in chosen) > _EXPORTED_IN_MEMORY
            spool, frames = Spool(self._folder) if large and self._folder else None, list[Bytes]()
            for example in chosen:
                try:
                    (spool.add if spool else frames.append)(self.profiles.original(example))
                except BadImage as error:
                    raise BadImage(f"{example.name}: {error}") from None
        listed = [asdict(example) for example in chosen]
        return {"profile": request.profile, "examples": listed, "frames": spool.frames() if spool else frames}


@contextmanager
def _shortage_is_passing() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise protocol.short_of_memory() from None
