"""From a network's 8-bit, channels-last maps to features. The sums are exact, which ONNX's 8-bit pooling is not."""

from collections.abc import Sequence

import numpy as np

from .jit import array, kernel
from .layout import CENTRE_FROM

_RUN = 512  # bytes of a map that are summed side by side: several positions of a narrow one


@kernel(array("uint8", 4), "boolean", brief=True)
def moments(maps: np.ndarray, spread: bool) -> np.ndarray:
    """Every channel's mean, and with `spread` then its deviation, over up to 66,000 positions."""
    width, flat = maps.shape[3], maps.ravel()
    count, run = len(flat) // width, max(1, _RUN // width) * width
    sums, squares = np.zeros(run, np.uint32), np.zeros(run, np.uint32)
    for start in range(0, len(flat), run):
        part = flat[start : start + run]
        if spread:
            for i in range(len(part)):
                sums[i] += part[i]
                squares[i] += np.uint16(np.uint16(part[i]) * part[i])
        else:
            for i in range(len(part)):
                sums[i] += part[i]
    out = np.empty(2 * width if spread else width, np.float32)
    for c in range(width):
        total = power = np.int64(0)
        for i in range(c, run, width):
            total, power = total + np.int64(sums[i]), power + np.int64(squares[i])
        out[c] = total / count
        if spread:
            out[width + c] = np.sqrt(count * power - total * total) / count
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
    return np.sqrt(np.concatenate([moments(each, number < spread) for number, each in enumerate(maps)]))


def by_region(maps: Sequence[np.ndarray]) -> np.ndarray:
    """Means of every map, then of the later maps' centres: a face and its background go wrong differently."""
    centres = [_means(each, (each.shape[1] + 1) // 4) for each in maps[CENTRE_FROM:]]
    return np.concatenate([*(_means(each, 0) for each in maps), *centres])
