"""One engine at work on one state. The daemon and the library both carry out their requests here."""

from collections.abc import Callable, Sequence

import numpy as np

from .. import __version__, protocol
from ..client.api import Progress
from ..config import MB, Settings
from ..engines.base import Engine
from ..errors import BadRequest, TooLarge, UnknownImage
from ..protocol import Bytes, Raw, Reply
from ..store.state import State
from . import verdicts
from .extraction import Extractor, read_record
from .profiles import Map, Profile, Profiles


class Service:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        state: State,
        parallel: Map = map,
        observe: Callable[[str, float], None] = lambda *_: None,
    ) -> None:
        self.settings, self.engine, self.cache = settings, engine, state.cache
        self.extractor = Extractor(engine, settings.max_megapixels, observe)
        self.profiles = Profiles(state.profiles, self.extractor, settings.false_alarm_rate, parallel)

    def warm(self) -> None:
        """Take the first image's costs now."""
        noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
        features = self.extractor.features(noise)
        if self.engine.built_in:
            self.engine.built_in.score(features.vector)

    def parse(self, header: Reply, frames: Sequence[Bytes]) -> protocol.Request:
        request = protocol.parse(header, frames, self.settings.max_image_bytes)
        if isinstance(request, protocol.Enroll):
            limit = (
                protocol.MAX_PROFILE_BYTES if isinstance(request, protocol.Import) else self.settings.max_enroll_mb * MB
            )
            if (size := sum(map(len, frames))) > limit:
                raise TooLarge(
                    f"an enrolment of {size / MB:.0f} MB is past the limit of {limit / MB:g} MB: enrol it in parts"
                )
        return request

    def ping(self) -> Reply:
        return {"engine": self.engine.name, "model": self.engine.fingerprint, "version": __version__}

    def status(self) -> Reply:
        cache = {"entries": len(self.cache), "bytes": self.cache.bytes}
        return self.ping() | {
            "false_alarm_rate": self.settings.false_alarm_rate,
            "profiles": self.profiles.in_use(),
            "cache": cache,
        }

    def extract(self, key: str, data: Bytes, raw: Raw | None, each_face: bool) -> bytes:
        record = self.extractor.record(data, raw, each_face)
        self.cache.put(key, record)
        return record

    def answer(self, image_id: str, record: bytes | None, profile: Profile, cached: bool) -> Reply:
        if record is None:
            raise UnknownImage("that image is not in the cache: send its bytes")
        reply = verdicts.answer(read_record(record), profile.head, profile.thresholds)
        about = {
            "profile": profile.name,
            "revision": profile.revision,
            "model": self.engine.fingerprint,
            "cached": cached,
        }
        return {"image_id": image_id, **reply, **about}

    def control(self, request: protocol.Request, frames: Sequence[Bytes], progress: Progress | None) -> Reply:
        match request:
            case protocol.Enroll():
                return self.profiles.enroll(request, frames, progress)
            case protocol.Profiles():
                return self.profiles.describe(request.profile)
            case protocol.Remove():
                return self.profiles.remove(request)
            case protocol.Rollback():
                return self.profiles.rollback(request.profile)
            case protocol.Export():
                return self.profiles.export(request.profile)
            case protocol.Purge():
                return {"purged": self.cache.purge()}
            case protocol.Explain():
                from .explanation import explain

                profile = self.profiles.get(request.profile)
                verdict = self.answer(
                    protocol.image_id(frames[0]), self.extractor.record(frames[0]), profile, cached=False
                )
                return verdict | explain(frames[0], verdict, profile, self.extractor, self.profiles)
        raise BadRequest("that needs a running daemon")
