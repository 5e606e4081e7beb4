"""What decoding a file costs in memory, and the budget that the decoders of a process share."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, JpegImagePlugin, TiffImagePlugin

from . import jpeg

_RGB, _PILLOW = 3, 4  # bytes a pixel: of the result, and of Pillow's own copy
_WORKSPACE = {"WEBP": 7, "AVIF": 8, "HEIF": 3}  # and of a codec's planes and canvases, at their measured worst
_UNCOUNTED = 16 * 2**20


def cost(image: Image.Image, data: bytes) -> int:
    """Bytes at the peak of decoding, beyond the file's own."""
    pixels, name = image.width * image.height, image.format or ""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        blocks = [across * down for _, across, down, _ in image.layer]
        coefficients = 0 if jpeg.in_one_pass(image, data) else 2 * sum(blocks) / max(*blocks, 1)
        plain = image.mode != "CMYK" and blocks in ([1], [4], [1, 1, 1], [2, 1, 1], [4, 1, 1])
        return int(pixels * (_RGB + coefficients + (0 if plain else _PILLOW))) + len(data)
    total = pixels * (_RGB + (1 if image.mode in ("1", "L", "P") else _PILLOW) + _WORKSPACE.get(name, 0)) + len(data)
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # one strip or tile, which may be larger than the picture
        tags = image.tag_v2
        part = tags.get(322, image.width) * tags.get(323, min(tags.get(278, image.height), image.height))
        depth = max(4, tags.get(277, 1) * max(tags.get(258, (8,))) // 8)
        return int(total + part * depth + (4 * pixels if image.mode in ("I", "F") else 0))
    if name == "AVIF":  # its frames may be larger than it declares, up to the size at which Pillow stops them
        return max(total, (Image.MAX_IMAGE_PIXELS or 0) // 2 * 6)
    return total


class Budget:
    """Lets large images into memory in turn: one that takes it all, or several that take a third together.

    Small ones never wait.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._turn, self._changed, self._held = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def holding(self, size: int, capacity: int) -> Iterator[None]:
        if size <= _UNCOUNTED:
            yield
            return
        with self._turn, self._changed:
            self._changed.wait_for(lambda: not self._held or self._held + size <= capacity / 3)
            self._held += size
        try:
            yield
        finally:
            with self._changed:
                self._held -= size
                self._changed.notify_all()


BUDGET = Budget()
