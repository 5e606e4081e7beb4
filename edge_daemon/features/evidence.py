"""How much an image has to go on, whatever the engine. Measured from pixels alone, so every container scores alike."""

from typing import Any, NamedTuple

import numpy as np

from ..imaging.frames import Pixels
from ..replies import Reason
from ..verdicts import Kind
from .jit import kernel
from .pixels import IMAGE, at, parts

_POINTS = 48  # sampled along a side
_DETAIL = 200  # sharpness is judged as if the shorter side had this many pixels
MIN_SIDE = 128  # pixels; below this the networks see an enlargement
MIN_FACE = 40
_SMALL, _SMALL_FACE = 250, 80
_MIN_COLOUR = 1.0
_MIN_CONTRAST = 4.0  # grey levels
_MIN_SHARPNESS = 0.8
_MAX_FLAT = 0.7


class Evidence(NamedTuple):
    side: int  # the shorter one, without any letterbox
    contrast: float
    sharpness: float  # second differences over first ones: about 1.4 for a photo, less once blurred or enlarged
    flat: float  # share of the picture that has no texture at all, as in a drawing or a page of text
    colour: float  # grey levels by which red and blue stray from green

    def doubt(self, of_face: bool = False) -> Reason | None:
        """Why no verdict should rest on this region. A face may be small and soft, since the face expert knows such."""
        if self.side < (MIN_FACE if of_face else MIN_SIDE):
            return Reason.TOO_SMALL
        if self.contrast < _MIN_CONTRAST:
            return Reason.BLANK
        if self.flat > _MAX_FLAT:
            return Reason.UNFAMILIAR
        return Reason.TOO_DEGRADED if self.sharpness < _MIN_SHARPNESS and not of_face else None

    def kind(self, of_face: bool = False, portrait: bool = False) -> Kind:
        if self.colour < _MIN_COLOUR:
            return Kind.GREY
        if self.side < (_SMALL_FACE if of_face else _SMALL):
            return Kind.SMALL
        return Kind.PORTRAIT if portrait else Kind.PHOTO


@kernel(*IMAGE, "int64", brief=True)
def _measure(rgb: np.ndarray, chroma: np.ndarray, place: Any, matrix: Any, step: int) -> tuple[float, ...]:
    """On a grid of points, each with its four neighbours `step` pixels away."""
    height, width = rgb.shape[0] - 2 * step, rgb.shape[1] - 2 * step
    total = power = first = second = flat = colour = 0
    for i in range(_POINTS):
        y = step + (2 * i + 1) * height // (2 * _POINTS)
        for j in range(_POINTS):
            x = step + (_POINTS * j + 7 * i % _POINTS) * width // _POINTS**2  # staggered, so as not to follow a pattern
            red, here, blue = at(rgb, chroma, place, matrix, y, x)
            west = at(rgb, chroma, place, matrix, y, x - step)[1] - here
            east = at(rgb, chroma, place, matrix, y, x + step)[1] - here
            north = at(rgb, chroma, place, matrix, y - step, x)[1] - here
            south = at(rgb, chroma, place, matrix, y + step, x)[1] - here
            total, power = total + here, power + here * here
            first += west * west + east * east + north * north + south * south
            second += 2 * ((west + east) ** 2 + (north + south) ** 2)
            flat += (west | east | north | south) == 0
            colour += abs(red - here) + abs(blue - here)
    count = _POINTS**2
    return np.sqrt(count * power - total * total) / count, np.sqrt(second / (first + 1)), flat / count, colour / count


def measure(rgb: Pixels) -> Evidence:
    side = min(rgb.shape[:2])
    return Evidence(side, *_measure(*parts(rgb), max(1, round(side / _DETAIL))) if side > 2 else (0.0, 0.0, 1.0, 0.0))
