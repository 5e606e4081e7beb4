"""The neural face finder: MobileNetV4's first stages, and a head that predicts a box at every eighth pixel."""

import cv2
import numpy as np

from ..imaging.frames import Pixels
from . import views
from .jit import array, kernel
from .layout import Box
from .network import Network

SIDE = 160  # to which the short side is shrunk, so that a face of a tenth of it has 16 pixels
_FRAME = 480  # height from which a landscape picture's smallest faces can be judged
_FRAME_SIDE = 176  # and at which such a picture is searched
STRIDE, CELL = 16, 8  # the network's, and that of its predictions: two by two for each position
UNIT = 40  # pixels of a box whose logarithm is zero
_LONGEST = 6  # times the short side; a longer panorama is searched at a smaller scale
_THOROUGH = 3  # the second search's scale, over the first's
_CONFIDENCE, _OVERLAP = 0.4, 0.3


class Finder:
    def __init__(self, network: Network) -> None:
        self._network = network

    def __call__(self, rgb: Pixels, thorough: bool = False) -> list[Box]:
        """Faces, largest first. By default those of a tenth of the short side or more; `thorough` to a thirtieth."""
        boxes = []
        for x, y, width, height in self.detect(rgb, thorough)[:, :4].tolist():
            left, top = round(max(x, 0)), round(max(y, 0))
            right, bottom = round(min(x + width, rgb.shape[1])), round(min(y + height, rgb.shape[0]))
            boxes.append((left, top, right - left, bottom - top))
        return sorted((box for box in boxes if min(box[2:]) > 0), key=lambda box: (-box[2] * box[3], box))

    def detect(self, rgb: Pixels, thorough: bool = False, confidence: float = _CONFIDENCE) -> np.ndarray:
        """A row a face: x, y, width, height, five landmarks' x and y, and the confidence."""
        short = min(rgb.shape[:2])
        if short < STRIDE:
            return np.empty((0, 15))
        rows = self._candidates(rgb, _FRAME_SIDE if short >= _FRAME and rgb.shape[1] > short else SIDE, confidence)
        if thorough and short > SIDE:
            small = self._candidates(rgb, min(short, _THOROUGH * SIDE), confidence)
            rows = np.vstack([rows, small[small[:, 3] < short / 4]])
        return rows[_apart(rows)]

    def _candidates(self, rgb: Pixels, side: int, confidence: float) -> np.ndarray:
        scale = side / max(min(rgb.shape[:2]), max(rgb.shape[:2]) / _LONGEST)
        height, width = (max(1, round(length * scale / STRIDE)) * STRIDE for length in rgb.shape[:2])
        logits, boxes, marks = (each[0] for each in self._network(views.resize(rgb, width, height, samples=2)[None]))
        return _decoded(logits, boxes, marks, confidence, rgb.shape[1] / width, rgb.shape[0] / height)


@kernel(*[array("float32", 3)] * 3, *["float64"] * 3, brief=True)
def _decoded(
    logits: np.ndarray, boxes: np.ndarray, marks: np.ndarray, confidence: float, across: float, down: float
) -> np.ndarray:
    least, count = np.log(confidence / (1 - confidence)), 0
    rows = np.empty((logits.size, 15))
    for y, x, cell in np.ndindex(logits.shape):
        if logits[y, x, cell] > least:
            for axis in range(2):
                place, half, scale = (y, cell // 2, down) if axis else (x, cell % 2, across)
                size = UNIT * np.exp(boxes[y, x, 4 * cell + 2 + axis])
                centre = STRIDE * place + CELL * (half + 0.5) + boxes[y, x, 4 * cell + axis] * size / 4
                rows[count, axis], rows[count, 2 + axis] = scale * (centre - size / 2), scale * size
                for at in range(axis, 10, 2):
                    rows[count, 4 + at] = scale * (centre + marks[y, x, 10 * cell + at] * size / 4)
            rows[count, 14] = 1 / (1 + np.exp(-logits[y, x, cell]))
            count += 1
    return rows[:count]


def _apart(rows: np.ndarray) -> list[int]:
    """The most confident of each set of overlapping boxes."""
    return list(cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, -1].tolist(), 0, _OVERLAP)) if len(rows) else []
