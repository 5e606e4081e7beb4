"""The slow half of the pipeline: from bytes to a record that holds all that a query needs."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from ..engines.base import Engine
from ..errors import BadImage, TooLarge, from_code
from ..features import evidence, faces, views
from ..features.evidence import Evidence
from ..features.physical import Box
from ..imaging import decode, provenance
from ..protocol import Bytes, Raw

FACE_MARGIN = 0.2  # a face is scored with about the framing of a portrait


class Features(msgspec.Struct, array_like=True):
    packed: bytes  # the adapter's output, in half precision
    evidence: Evidence

    @property
    def vector(self) -> np.ndarray:
        return np.frombuffer(self.packed, np.float16).astype(np.float32)


class Record(msgspec.Struct, array_like=True, tag=0):
    image: Features
    boxes: list[Box]
    faces: list[Features]  # one a box, if they were asked for
    provenance: dict[str, Any]


class Failure(msgspec.Struct, array_like=True, tag=1):
    code: str
    message: str


class Enrolled(msgspec.Struct, array_like=True):
    """An example, then its degraded copies."""

    views: list[Features]


_decode_outcome = msgspec.msgpack.Decoder(Record | Failure).decode


def read_record(data: bytes) -> Record:
    outcome = _decode_outcome(data)
    if isinstance(outcome, Failure):
        raise from_code(outcome.code, outcome.message)
    return outcome


class Extractor:
    def __init__(
        self, engine: Engine, max_megapixels: float, observe: Callable[[str, float], None] = lambda *_: None
    ) -> None:
        self.engine, self.max_megapixels, self._observe = engine, max_megapixels, observe
        self._namespace = f"{engine.fingerprint}/{max_megapixels:g}/{provenance.HAS_C2PA:d}{decode.HAS_HEIC:d}"

    def key(self, image_id: str, each_face: bool = False) -> str:
        """Names a record by its content and by everything else that shaped it."""
        return f"{self._namespace}{each_face:d}/{image_id}"

    def record(self, data: Bytes, raw: Raw | None = None, each_face: bool = False) -> bytes:
        """An encoded Record, or the Failure that the same bytes would always meet."""
        started = time.perf_counter()
        try:
            with decode.opened(data, self.max_megapixels, raw) as picture:
                decoded = time.perf_counter()
                rgb, (left, top) = views.content_at(picture.rgb)
                boxes = faces.find(rgb)
                searched = time.perf_counter()
                image, crops = self.features(rgb, boxes), []
                if each_face:
                    boxes = faces.find(rgb, thorough=True) or boxes
                    crops = [self.features(faces.crop(rgb, box, FACE_MARGIN)) for box in boxes]
                boxes = [(x + left, y + top, width, height) for x, y, width, height in boxes]
                record = Record(image, boxes, crops, provenance.declared(picture.header, data))
        except (BadImage, TooLarge) as error:
            return msgspec.msgpack.encode(Failure(error.code, str(error)))
        for stage, seconds in (
            ("decode", decoded - started),
            ("faces", searched - decoded),
            ("embed", time.perf_counter() - searched),
        ):
            self._observe(stage, seconds)
        return msgspec.msgpack.encode(record)

    def example(self, data: Bytes) -> Enrolled:
        with decode.opened(data, self.max_megapixels) as picture:
            return self.enrolled(picture.rgb)

    def enrolled(self, rgb: np.ndarray) -> Enrolled:
        rgb = views.content(rgb)
        boxes = faces.find(rgb)
        found = [self.features(rgb, boxes)]
        for copy in self.engine.copies(rgb):
            scale = len(copy) / len(rgb)
            found.append(
                self.features(
                    copy, [(int(x * scale), int(y * scale), int(w * scale), int(h * scale)) for x, y, w, h in boxes]
                )
            )
        return Enrolled(found)

    def features(self, rgb: np.ndarray, boxes: Sequence[Box] | None = None) -> Features:
        vector = self.engine.embed(rgb, faces.find(rgb) if boxes is None else boxes).astype(np.float16)
        if not np.isfinite(vector).all():
            raise ArithmeticError("the model's output is not finite")
        return Features(vector.tobytes(), evidence.measure(rgb))
