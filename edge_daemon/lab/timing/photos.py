"""Test photos of any size, none like another to a cache."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from ...imaging import decode, degrade

# name: format, width, height
CASES = {
    "128 px JPEG": ("JPEG", 128, 128),
    "256 px JPEG": ("JPEG", 256, 256),
    "500 px JPEG": ("JPEG", 500, 375),
    "512 px PNG": ("PNG", 512, 512),
    "1024 px JPEG": ("JPEG", 1024, 1024),
    "12 MP JPEG": ("JPEG", 4000, 3000),
    "48 MP JPEG": ("JPEG", 8000, 6000),
}


def photo(format: str, width: int, height: int) -> bytes:
    """scikit-learn's sample photo of a temple at that size, with a sensor's grain, so that it costs what photos do."""
    spec = find_spec("sklearn")
    assert spec and spec.origin
    rgb = cv2.resize(
        decode.pixels((Path(spec.origin).parent / "datasets/images/china.jpg").read_bytes()), (width, height)
    )
    grain = np.random.default_rng(0).integers(0, 10, (250, width, 1), np.uint8).repeat(3, 2)
    for top in range(0, height, len(grain)):
        rgb[top : top + len(grain)] = cv2.add(rgb[top : top + len(grain)], grain[: height - top])
    return degrade.encode(rgb, format, **({"quality": 90} if format == "JPEG" else {}))


def variants(data: bytes, start: int = 0) -> Iterator[bytes]:
    """The same picture under ever new ids: decoders ignore what follows its end."""
    while True:
        yield data + (start := start + 1).to_bytes(8)
