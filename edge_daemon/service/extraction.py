"""The slow half of the pipeline: from bytes to a record."""

import hashlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..config import Settings
from ..engines.base import FACE, PICTURE, Engine
from ..errors import BadImage, BadRequest, TooLarge
from ..features import evidence, views
from ..features.layout import Box
from ..imaging import manifests, provenance
from ..imaging.decode import Decoder
from ..protocol import Bytes, Raw
from ..replies import Reason
from ..verdicts import SIZEABLE
from . import records
from .records import Enrolled, Failure, Features, FoundFace, Record

_PORTRAIT_MARGIN = 0.2  # with which a picture expert is shown a face
_JUDGED, _JUDGED_ON_REQUEST = 16, 64  # faces of a picture; the smallest of any more are listed as not judged
_CANDIDATES = 3  # faces of an example, of which the most suspicious is enrolled


class Search(NamedTuple):
    """Which faces a request wants judged."""

    thorough: bool = False
    required: bool = False
    boxes: tuple[Box, ...] | None = None  # the caller's own


class Extractor:
    def __init__(
        self, engine: Engine, settings: Settings, observe: Callable[[str, float], None] = lambda *_: None
    ) -> None:
        self.engine, self.decoder, self._observe = engine, Decoder.of(settings), observe
        self._trust = manifests.trust_list(settings.trust_list)
        readers = repr((self.decoder.fingerprint, manifests.HAS_C2PA, self._trust))
        self._namespace = f"{engine.fingerprint}/{hashlib.sha256(readers.encode()).hexdigest()[:8]}"

    def key(self, image_id: str, search: Search = Search()) -> str:
        """Names a record by its content and by everything else that shaped it."""
        if search.boxes is not None:
            faces = hashlib.sha256(repr(search.boxes).encode()).hexdigest()[:16]
        else:
            faces = "thorough" if search.thorough else "judged" if self._judges(search) else "listed"
        return f"{self._namespace}/{faces}/{image_id}"

    def record(self, data: Bytes, raw: Raw | None = None, search: Search = Search()) -> records.Encoded:
        started = time.perf_counter()
        try:
            with self.decoder.opened(data, raw) as picture:
                self._observe("decode", time.perf_counter() - started)
                record = self.of_pixels(picture.rgb, search)
                record.provenance = provenance.declared(picture.header, data, self._trust)
        except (BadImage, TooLarge) as error:
            return records.encode(Failure(error.code, str(error)))
        return records.encode(record)

    def of_pixels(self, upright: np.ndarray, search: Search = Search()) -> Record:
        started = time.perf_counter()
        rgb, (left, top) = views.content_at(upright)
        if search.boxes is None:
            usual = self.engine.finder(rgb)
            boxes = (search.thorough and self.engine.finder(rgb, thorough=True)) or usual
            around = rgb
        else:
            boxes = [_inside(box, upright) for box in search.boxes]
            usual = [(x - left, y - top, width, height) for x, y, width, height in boxes]
            around, left, top = upright, 0, 0
        searched = time.perf_counter()
        picture, faces = self.features(PICTURE, rgb, usual), list[FoundFace]()
        judges, asked = self._judges(search), search.boxes is not None
        room = _JUDGED_ON_REQUEST if asked or search.thorough else _JUDGED
        for number, box in enumerate(boxes):
            seen = self.face(around, box) if judges and number < room else Reason.NOT_JUDGED
            share = box[3] / min(rgb.shape[:2])
            counts = judges and (asked or share >= SIZEABLE)
            faces.append(FoundFace((box[0] + left, box[1] + top, box[2], box[3]), share, seen, counts))
        self._observe("faces", searched - started)
        self._observe("embed", time.perf_counter() - searched)
        return Record(picture, faces, {})

    def face(self, rgb: np.ndarray, box: Box) -> Features | Reason:
        if FACE not in self.engine.experts:
            portrait = views.around(rgb, box, _PORTRAIT_MARGIN)
            return self.features(PICTURE, portrait, self.engine.finder(portrait))
        return self.features(FACE, rgb, [box]) if max(box[2:]) >= evidence.MIN_FACE else Reason.TOO_SMALL

    def features(self, expert: str, rgb: np.ndarray, boxes: Sequence[Box]) -> Features:
        vector = self.engine.experts[expert].embed(rgb, boxes).astype(np.float16)
        if not np.isfinite(vector).all():
            raise ArithmeticError("the model's output is not finite")
        region = views.around(rgb, boxes[0], 0) if expert == FACE else rgb
        return Features(expert, vector.tobytes(), evidence.measure(region))

    def example(self, data: Bytes) -> Enrolled:
        with self.decoder.opened(data) as picture:
            return self.enrolled(picture.rgb)

    def enrolled(self, upright: np.ndarray) -> Enrolled:
        rgb = views.content(upright)
        boxes, short = self.engine.finder(rgb), min(rgb.shape[:2])
        regions, share = [(self.features(PICTURE, rgb, boxes), boxes)], 0.0
        if (expert := self.engine.experts.get(FACE)) and (head := expert.built_in):
            sizeable = [box for box in boxes if box[3] >= max(SIZEABLE * short, evidence.MIN_FACE)]
            if faces := [(self.features(FACE, rgb, [box]), [box]) for box in sizeable[:_CANDIDATES]]:
                regions.append(max(faces, key=lambda face: head.score(face[0].vector).logit))
                share = regions[-1][1][0][3] / short
        found = {}
        for first, where in regions:
            copies = self.engine.experts[first.expert].copies(rgb, where)
            found[first.expert] = [first, *(self.features(first.expert, *copy) for copy in copies)]
        return Enrolled(found, share)

    def _judges(self, search: Search) -> bool:
        return FACE in self.engine.experts or search != Search()


def _inside(box: Box, rgb: np.ndarray) -> Box:
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[0] + box[2], rgb.shape[1]), min(box[1] + box[3], rgb.shape[0])
    if right <= left or bottom <= top:
        raise BadRequest(f"the box {list(box)} has no pixel in the upright {rgb.shape[1]}x{rgb.shape[0]} picture")
    return left, top, right - left, bottom - top
