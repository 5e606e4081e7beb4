"""How kernels read a picture, be it a strided RGB array or a YUV frame."""

from typing import Any

import numba
import numpy as np
from numba import types

from ..imaging.frames import Pixels, Yuv
from .jit import array, kernel

_STRIDED = array("uint8", 3, "A")
_NO_CHROMA = np.empty((0, 0, 2), np.uint8), (0, 0, 0), (0, 0.0, 0.0, 0.0, 0.0, 0.0)

# The arguments that `parts` gives a kernel: the pixels or the luma; the chroma; where it lies; and its matrix.
IMAGE = _STRIDED, _STRIDED, types.UniTuple(types.int64, 3), types.Tuple((types.int64, *[types.float64] * 5))


def parts(image: Pixels) -> tuple[Any, ...]:
    if isinstance(image, Yuv):
        return image.luma, image.chroma, (image.top, image.left, image.down), image.matrix
    return image, *_NO_CHROMA


@numba.njit(inline="always")
def _converted(luma: float, u: float, v: float, matrix: Any) -> tuple[int, int, int]:
    black, gain, v_red, u_green, v_green, u_blue = matrix
    level, cool, warm = gain * max(np.float64(luma) - black, 0.0) + 0.5, u - 128.0, v - 128.0
    red, green, blue = level + v_red * warm, level + u_green * cool + v_green * warm, level + u_blue * cool
    return min(max(int(red), 0), 255), min(max(int(green), 0), 255), min(max(int(blue), 0), 255)


@numba.njit(inline="always")
def at(rgb: np.ndarray, chroma: np.ndarray, place: Any, matrix: Any, y: int, x: int) -> tuple[Any, Any, Any]:
    """A pixel's red, green and blue."""
    row, column = np.uint64(y), np.uint64(x)
    if not len(chroma):
        return np.int64(rgb[row, column, 0]), np.int64(rgb[row, column, 1]), np.int64(rgb[row, column, 2])
    down, across = np.uint64((y + place[0]) >> place[2]), np.uint64((x + place[1]) >> 1)
    return _converted(rgb[row, column, 0], chroma[down, across, 0], chroma[down, across, 1], matrix)


@kernel(*IMAGE)
def _copy(rgb: np.ndarray, chroma: np.ndarray, place: Any, matrix: Any) -> np.ndarray:
    out = np.empty(rgb.shape, np.uint8)
    for y in range(rgb.shape[0]):
        for x in range(rgb.shape[1]):
            out[y, x, 0], out[y, x, 1], out[y, x, 2] = at(rgb, chroma, place, matrix, y, x)
    return out


@kernel(_STRIDED, _STRIDED, _STRIDED, IMAGE[3])
def from_planes(luma: np.ndarray, u: np.ndarray, v: np.ndarray, matrix: Any) -> np.ndarray:
    """RGB from three planes of one size, whose first two channels are whole levels and 256ths."""
    out = np.empty(luma.shape, np.uint8)
    for y in range(luma.shape[0]):
        for x in range(luma.shape[1]):
            cool, warm = u[y, x, 0] + u[y, x, 1] / 256, v[y, x, 0] + v[y, x, 1] / 256
            out[y, x, 0], out[y, x, 1], out[y, x, 2] = _converted(
                luma[y, x, 0] + luma[y, x, 1] / 256, cool, warm, matrix
            )
    return out


def contiguous(image: Pixels) -> np.ndarray:
    if isinstance(image, np.ndarray) and image.strides[1:] == (3, 1):
        return np.ascontiguousarray(image)
    return _copy(*parts(image))
