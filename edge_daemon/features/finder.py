"""The neural face finder: MobileNetV4's first stages, and a head that predicts a box at every eighth pixel."""

import cv2
import numpy as np

from . import views
from .layout import Box
from .network import Network

SIDE = 160  # to which the short side is shrunk, so that a face of a tenth of it has 16 pixels
STRIDE, CELL = 16, 8  # the network's, and that of its predictions: two by two for each position
UNIT = 40  # pixels of a box whose logarithm is zero
_LONGEST = 6  # times the short side; a longer panorama is searched at a smaller scale
_THOROUGH = 3  # the second search's scale, over the first's
_CONFIDENCE, _OVERLAP = 0.4, 0.3


class Finder:
    def __init__(self, model: bytes) -> None:
        self._network = Network(model)

    def __call__(self, rgb: np.ndarray, thorough: bool = False) -> list[Box]:
        """Faces, largest first. By default those of a tenth of the short side or more; `thorough` to a thirtieth."""
        found = self.detect(rgb, thorough)
        corners = np.clip([found[:, :2], found[:, :2] + found[:, 2:4]], 0, rgb.shape[1::-1]).round().astype(int)
        boxes = [(x, y, right - x, bottom - y) for (x, y), (right, bottom) in zip(*corners.tolist(), strict=True)]
        return sorted((box for box in boxes if min(box[2:]) > 0), key=lambda box: (-box[2] * box[3], box))

    def detect(self, rgb: np.ndarray, thorough: bool = False, confidence: float = _CONFIDENCE) -> np.ndarray:
        """A row a face: x, y, width, height, five landmarks' x and y, and the confidence."""
        short = min(rgb.shape[:2])
        if short < STRIDE:
            return np.empty((0, 15))
        rows = self._candidates(rgb, SIDE, confidence)
        if thorough and short > SIDE:
            small = self._candidates(rgb, min(short, _THOROUGH * SIDE), confidence)
            rows = np.vstack([rows, small[small[:, 3] < short / 4]])
        return rows[_apart(rows)]

    def _candidates(self, rgb: np.ndarray, side: int, confidence: float) -> np.ndarray:
        scale = side / max(min(rgb.shape[:2]), max(rgb.shape[:2]) / _LONGEST)
        height, width = (max(1, round(length * scale / STRIDE)) * STRIDE for length in rgb.shape[:2])
        logits, boxes, marks = (each[0] for each in self._network(views.resize(rgb, width, height)[None]))
        y, x, cell = np.nonzero(logits > np.log(confidence / (1 - confidence)))
        if not len(y):
            return np.empty((0, 15))
        boxes, marks = (each.reshape(*logits.shape, -1)[y, x, cell] for each in (boxes, marks))
        sizes = UNIT * np.exp(boxes[:, 2:])
        centres = STRIDE * np.column_stack([x, y]) + CELL * (np.column_stack([cell % 2, cell // 2]) + 0.5)
        centres += boxes[:, :2] * sizes / 4
        points = np.hstack([centres - sizes / 2, sizes, np.tile(centres, 5) + marks * np.tile(sizes, 5) / 4])
        points *= np.tile([rgb.shape[1] / width, rgb.shape[0] / height], 7)
        return np.column_stack([points, 1 / (1 + np.exp(-logits[y, x, cell]))])


def _apart(rows: np.ndarray) -> list[int]:
    """The most confident of each set of overlapping boxes."""
    return list(cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, -1].tolist(), 0, _OVERLAP)) if len(rows) else []
