"""Area averaging in one pass over a picture where it lies: cropped, turned, in any order of channels, or in YUV.

The sums are whole numbers, rounded once, so every layout of the same pixels gives the same bytes.
"""

from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..imaging.frames import Pixels, Yuv
from . import pixels
from .jit import array, kernel

_ONE = 256  # the sum of an output's weights along one axis

Taps: TypeAlias = tuple[np.ndarray, np.ndarray]  # (outputs, taps): the places that each output reads, and their weights


@kernel(*["int64"] * 3, brief=True)
def _weighed(length: int, outputs: int, samples: int) -> Taps:
    """The picture is cut into whole boxes, each known by a few samples. An output averages the boxes that it covers."""
    box = max(1, int(length / outputs / 1.5))
    boxes, samples = length // box, min(box, samples)
    most = 1
    for n in range(outputs):
        most = max(most, -(-(n + 1) * boxes // outputs) - n * boxes // outputs)
    places, weights = np.empty((outputs, most * samples), np.int64), np.empty((outputs, most * samples), np.uint16)
    for n in range(outputs):
        start, covered, given = n * boxes, 0, 0  # in units of which a box has `outputs`
        for i in range(most):
            own = start // outputs + i
            overlap = max(0, min((own + 1) * outputs, start + boxes) - max(own * outputs, start))
            for j in range(samples):
                covered += overlap
                weight = (2 * _ONE * covered + boxes * samples) // (2 * boxes * samples) - given
                places[n, i * samples + j] = min(own, boxes - 1) * box + (2 * j + 1) * box // (2 * samples)
                weights[n, i * samples + j], given = weight, given + weight
    return places, weights


_taps = lru_cache(32)(_weighed)
_PLACES, _WEIGHTS = array("int64", 2), array("uint16", 2)


@kernel(array("uint8", 1), "int64", "int64", "boolean", _PLACES, _WEIGHTS, _PLACES, _WEIGHTS)
def _sums(
    memory: np.ndarray,
    span: int,
    between: int,
    fine: bool,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Rows are summed as the runs of bytes that they are, whatever lies between their pixels. Then the columns are.

    A `fine` plane is not rounded: its second channel holds the 256ths.
    """
    sums, out = np.empty(span, np.uint16), np.empty((len(rows), len(columns), 3), np.uint8)
    second, third, places = sums[between:], sums[2 * between :], columns.astype(np.uint32)
    for y in range(len(rows)):
        sums[:] = 0
        for i in range(rows.shape[1]):
            weight, run = row_weights[y, i], memory[rows[y, i] :]
            if weight:
                for at in range(span):
                    sums[at] += weight * np.uint16(run[at])
        for x in range(len(columns)):
            a = b = c = _ONE * _ONE // 2
            if between:
                for i in range(columns.shape[1]):
                    place, share = places[x, i], np.int64(weights[x, i])
                    a += share * sums[place]
                    b += share * second[place]
                    c += share * third[place]
            else:  # one plane
                for i in range(columns.shape[1]):
                    a += np.int64(weights[x, i]) * sums[places[x, i]]
                b = c = a
                if fine:
                    a, b = a - _ONE * _ONE // 2, (a - _ONE * _ONE // 2) << 8
            out[y, x, 0], out[y, x, 1], out[y, x, 2] = a >> 16, b >> 16, c >> 16
    return out


def _plane(image: np.ndarray, number: int) -> np.ndarray:
    return np.broadcast_to(image[..., number, None], (*image.shape[:2], 3))


def _averaged(image: np.ndarray, rows: Taps, columns: Taps, fine: bool = False) -> np.ndarray:
    down, across, between = image.strides
    if abs(down) < abs(across):
        return _averaged(image.transpose(1, 0, 2), columns, rows, fine).transpose(1, 0, 2)
    if abs(between) > abs(across) and image.shape[1] > 1:  # a plane for each colour
        return np.dstack([_averaged(_plane(image, n), rows, columns)[..., 0] for n in range(3)])
    if between < 0:
        return _averaged(image[..., ::-1], rows, columns)[..., ::-1]
    height, width, _ = image.shape
    span = abs(across) * (width - 1) + 2 * between + 1
    lowest = image[:: 1 if down > 0 else -1, :: 1 if across > 0 else -1]
    memory = as_strided(lowest, (abs(down) * (height - 1) + span,), (1,), writeable=False)
    starts = (rows[0] - (height - 1) * (down < 0)) * down
    places = (columns[0] - (width - 1) * (across < 0)) * across
    return _sums(memory, span, between, fine, starts, rows[1], places, columns[1])


def shrink(image: Pixels, width: int, height: int, samples: int) -> np.ndarray:
    """To a size that is no larger on either side."""
    rows, columns = _taps(image.shape[0], height, samples), _taps(image.shape[1], width, samples)
    if not isinstance(image, Yuv):
        return pixels.contiguous(_averaged(image, rows, columns))
    shared = ((rows[0] + image.top) >> image.down, rows[1]), ((columns[0] + image.left) >> 1, columns[1])
    u, v = (_averaged(_plane(image.chroma, n), *shared, True) for n in (0, 1))
    return pixels.from_planes(_averaged(image.luma, rows, columns, True), u, v, image.matrix)
