"""The small views of an image that the engines look at. Their cost does not grow with the image.

They take a picture as it lies in memory, so a turned or cropped one is never copied, and gives what its copy would.
"""

from typing import Any, TypeVar, cast

import cv2
import numpy as np

from ..imaging.frames import Pixels
from .jit import array, kernel
from .layout import RESIDUAL_LIMITS, TILE, Box
from .pixels import IMAGE, at, contiguous, parts
from .shrinking import shrink

P = TypeVar("P", bound=Pixels)

cv2.setNumThreads(1)  # the daemon's workers are the parallelism

_GRID = 6  # candidate tiles a side


@kernel(*IMAGE, "int64", "int64", brief=True)
def _flat_lines(rgb: np.ndarray, chroma: np.ndarray, place: Any, matrix: Any, axis: int, first: int) -> int:
    """How many rows or columns, inwards from the `first`, have the corner's colour all along."""
    lines, length = rgb.shape[axis], rgb.shape[1 - axis]
    red, green, blue = at(rgb, chroma, place, matrix, 0 if axis else first, first if axis else 0)
    for count in range(lines):
        line = abs(first - count)
        for along in range(0, length, max(1, length // 96)):
            r, g, b = at(rgb, chroma, place, matrix, along if axis else line, line if axis else along)
            if max(abs(r - red), abs(g - green), abs(b - blue)) > 5:
                return count
    return lines


def content_at(rgb: P) -> tuple[P, tuple[int, int]]:
    """The picture without its letterbox or margins, and its left and top in the image."""
    offsets = [0, 0]
    for axis in (0, 1):
        lines = rgb.shape[axis]
        if (before := _flat_lines(*parts(rgb), axis, 0)) >= 4:
            after = _flat_lines(*parts(rgb), axis, lines - 1)
            if after >= 4 and lines - before - after >= TILE // 2:
                rgb, offsets[axis] = _cut(rgb, axis, before, lines - after), before
    return rgb, (offsets[1], offsets[0])


def _cut(rgb: Any, axis: int, start: int, end: int) -> Any:
    return rgb[:, start:end] if axis else rgb[start:end, :]


def content(rgb: P) -> P:
    return content_at(rgb)[0]


def crop(rgb: P, left: int, top: int, side: int) -> P:
    return cast(P, rgb[top : top + side, left : left + side])


def centre(rgb: P, side: int) -> P:
    top, left = (max(0, length - side) // 2 for length in rgb.shape[:2])
    return crop(rgb, left, top, side)


def resize(rgb: Pixels, width: int, height: int, samples: int = 4) -> np.ndarray:
    """The one resizer: area averaging, and cubic interpolation where a side grows.

    A large picture is known by so many `samples` along each side of a box, so the cost does not grow with it.
    """
    size = min(height, rgb.shape[0]), min(width, rgb.shape[1])
    if size == (height, width):
        return contiguous(rgb) if size == rgb.shape[:2] else shrink(rgb, width, height, samples)
    far = rgb.shape[0] > 2 * height or rgb.shape[1] > 2 * width
    small = shrink(rgb, size[1], size[0], samples) if far else contiguous(rgb)
    cv2.ipp.setUseIPP(False)  # for this thread: Intel's code rounds otherwise than that which an Arm board runs
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_CUBIC)


def square(rgb: Pixels, side: int) -> np.ndarray:
    """The centre square, at `side` pixels."""
    return resize(centre(rgb, min(rgb.shape[:2])), side, side)


def whole(rgb: Pixels, side: int, step: int = 32) -> np.ndarray:
    """All of the picture, on about `side` squared pixels, in whole steps. Past 3:1 it is squeezed."""
    stretch = float(np.clip(rgb.shape[1] / rgb.shape[0], 1 / 3, 3)) ** 0.5
    height = round(side / stretch / step)
    return resize(rgb, step * (round(side / step) ** 2 // height), step * height)


def surroundings(rgb: Pixels, box: Box, margin: float) -> Box:
    """The square around a box, with `margin` of its longer side all round, moved or shrunk to lie inside the image."""
    x, y, width, height = box
    side = min(round(max(width, height) * (1 + 2 * margin)), *rgb.shape[:2])
    top = min(max(0, y + (height - side) // 2), rgb.shape[0] - side)
    return min(max(0, x + (width - side) // 2), rgb.shape[1] - side), top, side, side


def around(rgb: P, box: Box, margin: float) -> P:
    return crop(rgb, *surroundings(rgb, box, margin)[:3])


def at_least(rgb: P, side: int) -> P | np.ndarray:
    """Enlarge a thumbnail to hold a crop of `side`. Padding it would be a mark to learn."""
    return rgb if min(rgb.shape[:2]) >= side else square(rgb, side)


@kernel(*IMAGE, array("int64", 2), "int64")
def _textures(rgb: np.ndarray, chroma: np.ndarray, place: Any, matrix: Any, corners: np.ndarray, side: int) -> Any:
    """Mean step between neighbours. It saturates, so that grain counts for more than text and edges do."""
    out, row, above = np.empty(len(corners)), np.empty(side, np.int16), np.empty(side, np.int16)
    for number in range(len(corners)):
        top, left, total = corners[number, 0], corners[number, 1], 0
        for y in range(top + 1, top + side, 4):
            for x in range(side):
                row[x] = at(rgb, chroma, place, matrix, y, left + x)[1]
                above[x] = at(rgb, chroma, place, matrix, y - 1, left + x)[1]
            for x in range(side - 1):
                total += min(abs(row[x + 1] - row[x]), 6) + min(abs(row[x + 1] - above[x + 1]), 6)
        out[number] = 2 * total / side**2
    return out


def texture(tile: np.ndarray) -> float:
    """Of a square."""
    return float(_textures(*parts(tile), np.zeros((1, 2), np.int64), len(tile))[0])


def tiles(rgb: Pixels, count: int) -> np.ndarray:
    """The `count` most textured tiles of native pixels, from a grid over the image."""
    rgb = at_least(rgb, TILE)
    starts = []
    for length in rgb.shape[:2]:
        cells = min(_GRID, max(2, length // TILE))
        margin = max(0, length // cells - TILE) // 2
        starts.append([margin + i * (length - TILE - 2 * margin) // (cells - 1) for i in range(cells)])
    corners = [(top, left) for top in starts[0] for left in starts[1]]
    best = np.argsort(-_textures(*parts(rgb), np.array(corners), TILE), kind="stable").tolist()
    chosen = (corners[best[number % len(best)]] for number in range(count))
    return np.array([contiguous(crop(rgb, left, top, TILE)) for top, left in chosen])


def _companding() -> np.ndarray:
    residual = np.arange(-4096, 4096) / 8
    return np.stack([np.round(64 + 63 * residual / (limit + np.abs(residual))) for limit in RESIDUAL_LIMITS], 1).astype(
        np.uint8
    )


_COMPANDING = _companding()


@kernel(array("uint8", 4), array("uint8", 2))
def _residuals(tiles: np.ndarray, table: np.ndarray) -> np.ndarray:
    count, side = tiles.shape[0], tiles.shape[1] - 2
    out, high = np.empty((count, side, side, 6), np.uint8), np.empty(3 * side, np.int32)
    flat = tiles.reshape(count, side + 2, 3 * (side + 2))
    for n in range(count):
        for y in range(side):
            above, row, below = flat[n, y], flat[n, y + 1], flat[n, y + 2]
            for i in range(3 * side):
                around = np.int32(above[i + 3]) + np.int32(below[i + 3]) + np.int32(row[i]) + np.int32(row[i + 6])
                high[i] = 4 * np.int32(row[i + 3]) - around
            for x in range(side):
                red, green, blue = high[3 * x], high[3 * x + 1], high[3 * x + 2]
                luma, warm, cool = (
                    np.uint64(4096 + 2 * green),
                    np.uint64(4096 + 2 * (red - green)),
                    np.uint64(4096 + 2 * (blue - green)),
                )
                out[n, y, x, 0], out[n, y, x, 1] = table[luma, 0], table[luma, 1]
                out[n, y, x, 2], out[n, y, x, 3] = table[warm, 0], table[warm, 1]
                out[n, y, x, 4], out[n, y, x, 5] = table[cool, 0], table[cool, 1]
    return out


def residuals(tiles: np.ndarray) -> np.ndarray:
    """The Laplacian of G, R-G and B-G, companded around 64 at two scales, so that 8 bits keep its faintest traces."""
    return _residuals(tiles, _COMPANDING)
