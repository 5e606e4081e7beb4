"""From a network's 8-bit, channels-last maps to features. The sums are exact, which ONNX's 8-bit pooling is not."""

from collections.abc import Sequence

import numpy as np

from .jit import array, kernel
from .layout import CENTRE_FROM


@kernel(array("uint8", 4), brief=True)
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


@kernel(array("uint8", 4), "int64", brief=True)
def _means(maps: np.ndarray, margin: int) -> np.ndarray:
    """Every channel's mean inside a margin, for a square of up to 256 positions a side."""
    side, width = maps.shape[1] - 2 * margin, maps.shape[3]
    columns, out = np.zeros(side * width, np.uint16), np.zeros(width, np.float32)
    for y in range(margin, margin + side):
        row = maps[0, y, margin : margin + side].ravel()
        for i in range(side * width):
            columns[i] += row[i]
    for column in columns.reshape(side, width):
        for c in range(width):
            out[c] += column[c]
    return out / np.float32(side * side)


def roots(maps: Sequence[np.ndarray], spread: int) -> np.ndarray:
    """The square roots of every map's means, and for the first `spread` maps of their deviations too."""
    parts = [moments(each)[: None if number < spread else each.shape[3]] for number, each in enumerate(maps)]
    return np.sqrt(np.concatenate(parts))


def by_region(maps: Sequence[np.ndarray]) -> np.ndarray:
    """Means of every map, then of the later maps' centres: a face and its background go wrong differently."""
    centres = [_means(each, (each.shape[1] + 1) // 4) for each in maps[CENTRE_FROM:]]
    return np.concatenate([*(_means(each, 0) for each in maps), *centres])
