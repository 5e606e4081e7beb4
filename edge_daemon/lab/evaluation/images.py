"""An evaluation set, each image extracted once as found and once as reposted."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from ... import files, protocol
from ...client.api import Progress
from ...config import Settings
from ...engines import composed
from ...errors import BadImage, BadRequest, TooLarge
from ...features import views
from ...imaging import degrade, formats, provenance
from ...labels import REAL, Item
from ...service import extraction, records
from ...service.extraction import Extractor
from ...service.records import Enrolled, Record
from ..cache import FeatureCache

VIEWS = ("found", "reposted")
_MAX_REPOST = 640


@dataclass(frozen=True)
class Extracted:
    item: Item
    id: str
    enrolled: Enrolled
    found: Record
    reposted: Record
    file: tuple[str, int, int, int]  # format, width, height, bytes

    @property
    def fake(self) -> bool:
        return self.item.label != REAL

    def view(self, name: str) -> Record:
        return self.reposted if name == "reposted" else self.found


def repost_side(items: Sequence[Item]) -> int:
    """A size that nearly all images exceed, so that reposting makes the classes alike without enlarging them."""
    sides = []
    for item in items[:: len(items) // 500 + 1]:
        try:
            with item.path.open("rb") as file:
                sides.append(min(formats.header(file.read(2**20)).size))
        except (BadImage, TooLarge, OSError):
            continue
    return int(np.clip(np.percentile(sides or [_MAX_REPOST], 10), 180, _MAX_REPOST))


def extract(
    items: Sequence[Item], extractor: Extractor, settings: Settings, progress: Progress, cache: Path | None = None
) -> tuple[list[Extracted], list[str]]:
    """The usable images, and a note on each of the others."""
    side = repost_side(items)
    kept = FeatureCache(cache, (extractor.key(""), side), extraction, composed, sys.modules[__name__])
    read = msgspec.msgpack.Decoder(tuple[Enrolled, Record, Record, tuple[str, int, int, int]]).decode

    def extracted(data: bytes, image_id: str) -> bytes:
        with extractor.decoder.opened(data) as picture:
            rgb, rng = picture.rgb, np.random.default_rng(int(image_id[:16], 16))
            square = views.square(rgb, min(*rgb.shape[:2], 2048))
            reposted = degrade.repost(square, side * rng.uniform(0.72, 0.94) / len(square), int(rng.integers(70, 96)))
            file = (str(picture.header.format), picture.scale * rgb.shape[1], picture.scale * rgb.shape[0], len(data))
            found = extractor.of_pixels(rgb)
            found.provenance = provenance.declared(picture.header, data)
            return records.encode((extractor.enrolled(rgb), found, extractor.of_pixels(reposted), file))

    def one(item: Item) -> Extracted | str:
        try:
            image_id = protocol.image_id(data := files.read(item.path, settings.max_image_bytes))
            return Extracted(item, image_id, *read(kept.get(image_id, partial(extracted, data, image_id))))
        except (BadImage, TooLarge) as error:
            return f"{files.printable(item.path)}: {error}"

    found: dict[str, Extracted] = {}
    skipped = []
    pool = ThreadPoolExecutor(settings.workers)
    try:
        for done, outcome in enumerate(pool.map(one, items), 1):
            progress(done, len(items))
            if isinstance(outcome, str):
                skipped.append(outcome)
            elif (first := found.setdefault(outcome.id, outcome)) is not outcome:
                if first.item.label != outcome.item.label:
                    raise BadRequest(f"one image under two labels: {first.item.path} and {outcome.item.path}")
                skipped.append(
                    f"{files.printable(outcome.item.path)}: a duplicate of {files.printable(first.item.path)}"
                )
    finally:
        pool.shutdown(cancel_futures=True)
    return list(found.values()), skipped
