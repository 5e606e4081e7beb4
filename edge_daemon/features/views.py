"""The small views of an image that the engines look at. Their cost does not grow with the image.

Every kernel takes strided arrays, so a rotated or cropped image is never copied, and gives what its copy would.
"""

import cv2
import numpy as np

from .jit import array, kernel
from .layout import RESIDUAL_LIMITS, TILE, Box

cv2.setNumThreads(1)  # the daemon's workers are the parallelism

_IMAGE = array("uint8", 3, "A")
_TAPS = 4  # samples a side of a box, when an image is reduced by more than that
_GRID = 6  # candidate tiles a side


@kernel(_IMAGE)
def _flat_rows(rgb: np.ndarray) -> int:
    """How many rows, from the top, have the corner's colour all along."""
    height, width, _ = rgb.shape
    for y in range(height):
        for x in range(0, width, max(1, width // 96)):
            for c in range(3):
                if abs(np.int32(rgb[y, x, c]) - np.int32(rgb[0, 0, c])) > 5:
                    return y
    return height


def content_at(rgb: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """The picture without its letterbox or margins, and its left and top in the image."""
    offsets = [0, 0]
    for axis in (1, 0):
        top, bottom = _flat_rows(rgb), _flat_rows(rgb[::-1])
        if min(top, bottom) >= 4 and len(rgb) - top - bottom >= TILE // 2:
            rgb, offsets[axis] = rgb[top:-bottom], top
        rgb = rgb.transpose(1, 0, 2)
    return rgb, (offsets[0], offsets[1])


def content(rgb: np.ndarray) -> np.ndarray:
    return content_at(rgb)[0]


def centre(rgb: np.ndarray, side: int) -> np.ndarray:
    top, left = (max(0, length - side) // 2 for length in rgb.shape[:2])
    return rgb[top : top + side, left : left + side]


@kernel(_IMAGE, "int64", "int64")
def _reduce(rgb: np.ndarray, down: int, across: int) -> np.ndarray:
    height, width = rgb.shape[0] // down, rgb.shape[1] // across
    rows, columns = min(down, _TAPS), min(across, _TAPS)
    offsets = np.array([(2 * i + 1) * across // (2 * columns) for i in range(columns)]).astype(np.uint64)
    out, sums = np.empty((height, width, 3), np.uint8), np.empty((width, 3), np.int32)
    scale = np.float32(1 / (rows * columns))
    for y in range(height):
        sums[:] = 0
        for i in range(rows):
            row = rgb[y * down + (2 * i + 1) * down // (2 * rows)]
            for x in range(width):
                red = green = blue = 0
                for j in range(columns):
                    at = np.uint64(x * across) + offsets[j]
                    red += row[at, 0]
                    green += row[at, 1]
                    blue += row[at, 2]
                sums[x, 0] += red
                sums[x, 1] += green
                sums[x, 2] += blue
        for x in range(width):
            for c in range(3):
                out[y, x, c] = np.uint8(np.float32(sums[x, c]) * scale + np.float32(0.5))
    return out


def resize(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    """The one resizer: whole boxes first, then area averaging for the rest."""
    down, across = max(1, int(rgb.shape[0] / height / 1.5)), max(1, int(rgb.shape[1] / width / 1.5))
    if down > 1 or across > 1:
        rgb = _reduce(rgb, down, across)
    enlarging = height > rgb.shape[0] or width > rgb.shape[1]
    return cv2.resize(
        np.ascontiguousarray(rgb), (width, height), interpolation=cv2.INTER_CUBIC if enlarging else cv2.INTER_AREA
    )


def square(rgb: np.ndarray, side: int) -> np.ndarray:
    """The centre square, at `side` pixels."""
    return resize(centre(rgb, min(rgb.shape[:2])), side, side)


def whole(rgb: np.ndarray, side: int, step: int = 32) -> np.ndarray:
    """All of the picture, on about `side` squared pixels, in whole steps. Past 3:1 it is squeezed."""
    stretch = float(np.clip(rgb.shape[1] / rgb.shape[0], 1 / 3, 3)) ** 0.5
    height = round(side / stretch / step)
    return resize(rgb, step * (round(side / step) ** 2 // height), step * height)


def surroundings(rgb: np.ndarray, box: Box, margin: float) -> Box:
    """The square around a box, with `margin` of its longer side all round, moved or shrunk to lie inside the image."""
    x, y, width, height = box
    side = min(round(max(width, height) * (1 + 2 * margin)), *rgb.shape[:2])
    top = min(max(0, y + (height - side) // 2), rgb.shape[0] - side)
    return min(max(0, x + (width - side) // 2), rgb.shape[1] - side), top, side, side


def around(rgb: np.ndarray, box: Box, margin: float) -> np.ndarray:
    left, top, side, _ = surroundings(rgb, box, margin)
    return rgb[top : top + side, left : left + side]


def at_least(rgb: np.ndarray, side: int) -> np.ndarray:
    """Enlarge a thumbnail to hold a crop of `side`. Padding it would be a mark to learn."""
    return rgb if min(rgb.shape[:2]) >= side else square(rgb, side)


@kernel(_IMAGE, brief=True)
def texture(tile: np.ndarray) -> float:
    """Mean step between neighbours. It saturates, so that grain counts for more than text and edges do."""
    total = 0
    for y in range(1, tile.shape[0], 4):
        for x in range(1, tile.shape[1]):
            here = np.int32(tile[y, x, 1])
            total += min(abs(here - np.int32(tile[y, x - 1, 1])), 6) + min(abs(here - np.int32(tile[y - 1, x, 1])), 6)
    return 2.0 * total / (tile.shape[0] * tile.shape[1])


def tiles(rgb: np.ndarray, count: int) -> np.ndarray:
    """The `count` most textured tiles of native pixels, from a grid over the image."""
    rgb = at_least(rgb, TILE)
    starts = []
    for length in rgb.shape[:2]:
        cells = min(_GRID, max(2, length // TILE))
        margin = max(0, length // cells - TILE) // 2
        starts.append([margin + i * (length - TILE - 2 * margin) // (cells - 1) for i in range(cells)])
    candidates = [rgb[y : y + TILE, x : x + TILE] for y in starts[0] for x in starts[1]]
    candidates.sort(key=texture, reverse=True)
    return np.ascontiguousarray(np.stack([candidates[i % len(candidates)] for i in range(count)]))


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
