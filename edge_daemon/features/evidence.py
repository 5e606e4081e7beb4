"""How much an image has to go on, whatever the engine. Measured from pixels alone, so every container scores alike."""

from typing import NamedTuple

import numpy as np

from . import views
from .jit import array, kernel

_SIDE = 128
MIN_SIDE = 128  # pixels; below this the networks see an enlargement
_MIN_CONTRAST = 4.0  # grey levels
_MIN_SHARPNESS = 0.5
_MAX_FLAT = 0.7


class Evidence(NamedTuple):
    side: int  # the shorter one, without any letterbox
    contrast: float
    sharpness: float  # second differences over first ones: about 1 for a photo, less once blurred or enlarged
    flat: float  # share of the picture that has no texture at all, as in a drawing or a page of text

    def doubt(self) -> str | None:
        """Why no verdict should rest on this image."""
        if self.side < MIN_SIDE:
            return "too_small"
        if self.contrast < _MIN_CONTRAST:
            return "blank"
        if self.flat > _MAX_FLAT:
            return "unfamiliar"
        return "too_degraded" if self.sharpness < _MIN_SHARPNESS else None


@kernel(array("uint8", 3))
def _measure(rgb: np.ndarray) -> tuple[float, float, float]:
    grey = np.empty((_SIDE, _SIDE), np.int32)
    for y in range(_SIDE):
        for x in range(_SIDE):
            grey[y, x] = np.int32(rgb[y, x, 0]) + 2 * np.int32(rgb[y, x, 1]) + np.int32(rgb[y, x, 2])
    total = power = first = second = flat = 0
    for y in range(_SIDE - 2):
        above, row, below = grey[y], grey[y + 1], grey[y + 2]
        for x in range(_SIDE - 2):
            here = row[x + 1]
            west, east, north, south = row[x] - here, row[x + 2] - here, above[x + 1] - here, below[x + 1] - here
            total, power = total + here, power + here * here
            first += west * west + north * north
            second += (west + east) ** 2 + (north + south) ** 2
            flat += (west | east | north | south) == 0
    count = (_SIDE - 2) ** 2
    return np.sqrt(count * power - total * total) / count / 4, np.sqrt(second / (first + 1)), flat / count


def measure(rgb: np.ndarray) -> Evidence:
    return Evidence(min(rgb.shape[:2]), *_measure(views.square(rgb, _SIDE)))
