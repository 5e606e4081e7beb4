"""From a network's 8-bit, channels-last maps to features. The sums are exact, which ONNX's 8-bit pooling is not."""

from collections.abc import Sequence

import numpy as np

from .jit import array, kernel
from .layout import CENTRE_FROM, GRID_FROM


@kernel(array("uint8", 4))
def moments(maps: np.ndarray) -> np.ndarray:
    """Every channel's mean, then its deviation, over up to 66,000 positions."""
    width = maps.shape[3]
    rows = maps.reshape(-1, width)
    count, sums, squares = len(rows), np.zeros(width, np.uint32), np.zeros(width, np.uint32)
    for row in rows:
        for c in range(width):
            level = np.uint32(row[c])
            sums[c] += level
            squares[c] += level * level
    out = np.empty(2 * width, np.float32)
    for c in range(width):
        out[c] = sums[c] / count
        out[width + c] = np.sqrt(count * np.int64(squares[c]) - np.int64(sums[c]) ** 2) / count
    return out


@kernel(array("uint8", 4), "int64")
def _regions(maps: np.ndarray, count: int) -> np.ndarray:
    """Channel means of the first `count` regions: the whole; the centre half; a 3x3 grid, folded sideways."""
    _, side, _, width = maps.shape
    rows, third, quarter = maps.reshape(side, side * width), (side + 1) // 3, (side + 1) // 4
    tops, bottoms = (0, quarter, 0, third, side - third), (side, side - quarter, third, side - third, side)
    out, columns = np.zeros((8, width), np.float32), np.empty(side * width, np.uint16)
    for band in range(5 if count > 2 else count):
        columns[:] = 0
        for row in rows[tops[band] : bottoms[band]]:
            for i in range(side * width):
                columns[i] += row[i]
        for x in range(side):
            if band < 2:
                region, across = band, bottoms[band] - tops[band]
            elif third <= x < side - third:
                region, across = 2 * band - 2, side - 2 * third
            else:
                region, across = 2 * band - 1, 2 * third
            if band != 1 or quarter <= x < side - quarter:
                sums, column, share = (
                    out[region],
                    columns[x * width :],
                    np.float32(1 / (across * (bottoms[band] - tops[band]))),
                )
                for c in range(width):
                    sums[c] += column[c] * share
    return out[:count].ravel()


def by_region(maps: Sequence[np.ndarray]) -> np.ndarray:
    """The later a map, the more it matters where its evidence lies: a face and its background go wrong differently."""
    return np.concatenate(
        [_regions(each, 8 if at >= GRID_FROM else 2 if at >= CENTRE_FROM else 1) for at, each in enumerate(maps)]
    )
