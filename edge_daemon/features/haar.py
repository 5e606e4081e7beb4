"""Haar face and eye regions, searched on a shrunken copy."""

import os
import queue
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np

from ..imaging.frames import Pixels
from . import views
from .layout import Box

_FACE, _EYE = "haarcascade_frontalface_alt2.xml", "haarcascade_eye.xml"
_idle: dict[str, queue.SimpleQueue[cv2.CascadeClassifier]] = {_FACE: queue.SimpleQueue(), _EYE: queue.SimpleQueue()}


@contextmanager
def _cascade(name: str) -> Iterator[cv2.CascadeClassifier]:
    """A cascade serves one thread at a time, and is slow to load."""
    try:
        cascade = _idle[name].get_nowait()
    except queue.Empty:
        cascade = cv2.CascadeClassifier(os.path.join(cv2.data.haarcascades, name))  # type: ignore[attr-defined]
    try:
        yield cascade
    finally:
        _idle[name].put(cascade)


def find(rgb: Pixels, thorough: bool = False) -> list[Box]:
    """Faces, largest first. The quick search sees those of a third of the side, or a quarter in a large photo."""
    height, width = rgb.shape[:2]
    extent = (height * width) ** 0.5
    scale = min(1, (640 if thorough else min(max(56, extent / 20), 80)) / extent)
    size = round(width * scale), round(height * scale)
    if min(size) < 24:
        return []
    grey = cv2.cvtColor(views.resize(rgb, *size), cv2.COLOR_RGB2GRAY)
    with _cascade(_FACE) as cascade:
        found = (
            cascade.detectMultiScale(grey, 1.1, 4, minSize=(24, 24))
            if thorough
            else cascade.detectMultiScale(grey, 1.3, 1)
        )
    boxes = [(int(x / scale), int(y / scale), int(w / scale), int(h / scale)) for x, y, w, h in found]
    return sorted(boxes, key=lambda box: (-box[2], box))


def usual_eyes(side: int) -> tuple[Box, Box]:
    """Where the eyes lie in a face crop with a margin of a tenth."""
    width, height, top, left = round(0.24 * side), round(0.16 * side), round(0.33 * side), round(0.22 * side)
    return (left, top, width, height), (side - left - width, top, width, height)


def eyes(face: np.ndarray) -> tuple[Box, Box]:
    """The usual boxes, each centred on the eye that the cascade finds near it."""
    small = cv2.cvtColor(views.resize(face, len(face) // 2, len(face) // 2), cv2.COLOR_RGB2GRAY)
    boxes, slack = [], len(face) // 22
    with _cascade(_EYE) as cascade:
        for x, y, width, height in usual_eyes(len(face)):
            left, top = (x - slack) // 2, (y - 2 * slack) // 2
            found = cascade.detectMultiScale(
                small[top : top + height // 2 + 2 * slack, left : left + width // 2 + slack], 1.15, 1
            )
            for fx, fy, fw, fh in sorted(map(tuple, found))[:1]:
                x, y = int(2 * (left + fx) + fw - width // 2), int(2 * (top + fy) + fh - height // 2)
            boxes.append((x, y, width, height))
    return boxes[0], boxes[1]
