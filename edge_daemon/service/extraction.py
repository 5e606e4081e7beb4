"""The slow half of the pipeline: from bytes to a record."""

import hashlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..config import Settings
from ..engines.base import FACE, PICTURE, Engine, gathered
from ..errors import BadImage, BadRequest, TooLarge
from ..features import evidence, views
from ..features.layout import Box
from ..imaging import manifests, provenance
from ..imaging.decode import Decoder, reduction
from ..imaging.frames import Pixels
from ..protocol import Bytes, Raw
from ..replies import Reason
from ..verdicts import SIZEABLE
from . import records
from .cores import Cores
from .records import Enrolled, Failure, Features, FoundFace, Record

_PORTRAIT_MARGIN = 0.2  # with which a picture expert is shown a face
_JUDGED, _JUDGED_ON_REQUEST = 16, 64  # faces of a picture; the smallest of any more are listed as not judged
_CANDIDATES = 3  # faces of an example, of which the most suspicious is enrolled


class Search(NamedTuple):
    """Which faces a request wants judged."""

    thorough: bool = False
    required: bool = False
    boxes: tuple[Box, ...] | None = None  # the caller's own

    @property
    def reduced(self) -> bool:
        """Small faces and the caller's own boxes need all of a large picture's pixels."""
        return self.boxes is None and not self.thorough


class Extractor:
    def __init__(
        self, engine: Engine, settings: Settings, observe: Callable[[str, float], None] = lambda *_: None
    ) -> None:
        self.engine, self.decoder, self._observe = engine, Decoder.of(settings), observe
        self._cores = Cores(settings.workers)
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
        try:
            with self._cores.used():
                record = self._of_frame(data, raw, search) if raw else self._of_file(data, search)
        except (BadImage, TooLarge) as error:
            return records.encode(Failure(error.code, str(error)))
        return records.encode(record)

    def _of_file(self, data: Bytes, search: Search) -> Record:
        started = time.perf_counter()
        with self.decoder.opened(data, search.reduced) as picture:
            self._observe("decode", time.perf_counter() - started)
            record = self.of_pixels(picture.rgb, search, picture.scale)
            record.provenance = provenance.declared(picture.header, data, self._trust)
        return record

    def _of_frame(self, data: Bytes, raw: Raw, search: Search) -> Record:
        frame, scale = self.decoder.frame(data, raw), reduction(raw.width, raw.height) if search.reduced else 1
        if scale > 1:
            width, height = raw.width // scale, raw.height // scale
            frame = views.resize(frame[: height * scale, : width * scale], width, height)
        return self.of_pixels(frame, search, scale)

    def of_pixels(self, upright: Pixels, search: Search = Search(), scale: int = 1) -> Record:
        """The record's boxes are `scale` times those in these pixels."""
        started, aside = time.perf_counter(), self._cores.aside
        rgb, (left, top) = views.content_at(upright)
        embed = self.engine.experts[PICTURE].begin(rgb, aside)
        if search.boxes is None:
            usual = self.engine.finder(rgb)
            boxes = (search.thorough and self.engine.finder(rgb, thorough=True)) or usual
            around = rgb
        else:
            boxes = [_inside(box, upright) for box in search.boxes]
            usual = [(x - left, y - top, width, height) for x, y, width, height in boxes]
            around, left, top = upright, 0, 0
        searched = time.perf_counter()
        judges, asked = self._judges(search), search.boxes is not None
        room = 0 if not judges else _JUDGED_ON_REQUEST if asked or search.thorough else _JUDGED
        seen = gathered([aside(partial(self.face, around, box)) for box in boxes[:room]])
        faces, seen = [], seen + [Reason.NOT_JUDGED] * (len(boxes) - len(seen))
        for (x, y, width, height), own in zip(boxes, seen, strict=True):
            share, box = (
                height / min(rgb.shape[:2]),
                (scale * (x + left), scale * (y + top), scale * width, scale * height),
            )
            faces.append(FoundFace(box, share, own, judges and (asked or share >= SIZEABLE)))
        picture = _features(PICTURE, evidence.measure(rgb), embed(usual))
        self._observe("faces", searched - started)
        self._observe("embed", time.perf_counter() - searched)
        return Record(picture, faces, {})

    def face(self, rgb: Pixels, box: Box) -> Features | Reason:
        if FACE not in self.engine.experts:
            portrait = views.around(rgb, box, _PORTRAIT_MARGIN)
            return self.features(PICTURE, portrait, self.engine.finder(portrait))
        return self.features(FACE, rgb, [box]) if max(box[2:]) >= evidence.MIN_FACE else Reason.TOO_SMALL

    def features(self, expert: str, rgb: Pixels, boxes: Sequence[Box]) -> Features:
        region = views.around(rgb, boxes[0], 0) if expert == FACE else rgb
        return _features(expert, evidence.measure(region), self.engine.experts[expert].embed(rgb, boxes))

    def example(self, data: Bytes) -> Enrolled:
        with self._cores.used(), self.decoder.opened(data) as picture:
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


def _features(expert: str, measured: evidence.Evidence, output: np.ndarray) -> Features:
    if not np.isfinite(vector := output.astype(np.float16)).all():
        raise ArithmeticError("the model's output is not finite")
    return Features(expert, vector.tobytes(), measured)


def _inside(box: Box, rgb: Pixels) -> Box:
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[0] + box[2], rgb.shape[1]), min(box[1] + box[3], rgb.shape[0])
    if right <= left or bottom <= top:
        raise BadRequest(f"the box {list(box)} has no pixel in the upright {rgb.shape[1]}x{rgb.shape[0]} picture")
    return left, top, right - left, bottom - top
