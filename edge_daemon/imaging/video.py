"""Frames of a clip, sampled evenly in time. Only the frames' own timestamps are trusted, never a rate or a count."""

import bisect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

import cv2
import numpy as np

from ..client.api import Frame
from ..errors import BadImage, TooLarge
from . import containers

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # type: ignore[attr-defined]

_MAX_PIXELS = 4096 * 2304
_MAX_FRAMES = 2_000_000
_NEAR = 40  # frames that are decoded in turn, rather than sought over
_EXACT = 0.0005  # seconds


class _Reader:
    def __init__(self, name: str) -> None:
        self._name, self.clip = name, cv2.VideoCapture()
        self.time = -np.inf  # of the frame that was grabbed last
        self.rewind()

    def rewind(self) -> None:
        if not self.clip.open(self._name, cv2.CAP_FFMPEG):
            raise BadImage("the file has no picture, is truncated or damaged, or its codec is not supported")
        self.clip.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.time = -np.inf

    def grab(self) -> bool:
        if found := self.clip.grab():
            self.time = self.clip.get(cv2.CAP_PROP_POS_MSEC) / 1000
        return found

    def times(self) -> list[float]:
        """When each frame is shown, from the packets and without decoding them all."""
        self.clip.set(cv2.CAP_PROP_FORMAT, -1)
        times, keys = [], []
        while self.grab():
            times.append(self.time)
            if self.clip.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME):
                keys.append(self.time)
            if len(times) > _MAX_FRAMES:
                raise TooLarge(f"the video has more than {_MAX_FRAMES:,} frames")
        self.rewind()
        if len(set(times)) <= len(times) // 2:  # packets with no times of their own
            times = [self.time for _ in iter(self.grab, False)]
        elif times:
            hidden = self._hidden(max(times), [*keys, max(times)])
            times = [time - hidden for time in times if time > hidden - _EXACT]
        self.rewind()
        return sorted(set(times))

    def _hidden(self, last: float, keys: list[float]) -> float:
        """Seconds of packets that are never shown: a clip cut without encoding keeps those back to a key frame."""
        self.seek_before(last)
        while self.grab():
            pass
        most = keys[min(1, len(keys) - 1)] + last - keys[max(-2, -len(keys))] + 0.5
        if last - self.time > most:
            raise BadImage("the video is truncated or damaged, or its codec is not supported")
        return max(0, last - self.time)

    def seek_before(self, time: float) -> None:
        """OpenCV seeks by the average rate, and overshoots where the true one is lower. So each landing is checked."""
        before, margin = self.time, 0.0
        while time - margin > max(before, 0):
            self.clip.set(cv2.CAP_PROP_POS_MSEC, 1000 * (time - margin))
            if self.grab() and self.time <= time + _EXACT:
                return
            margin = 4 * margin + 0.2
        self.rewind()


def sample(path: Path, count: int) -> Iterator[tuple[float, np.ndarray]]:
    """The upright BGR frames on screen at `count` evenly spaced moments, each with its own time in seconds.

    A frame that stays on screen for several of the moments is given for each. A shorter clip gives every frame once.
    """
    with opened(path) as reader:
        yield from _frames(reader, reader.times(), count)


@contextmanager
def opened(path: Path) -> Iterator[_Reader]:
    with path.open("rb") as file:
        if containers.cut_short(file):
            raise BadImage("the video is truncated: the file ends before its container does")
        reader = _Reader(f"/proc/self/fd/{file.fileno()}")  # by descriptor: FFmpeg reads some names as URLs or patterns
        try:
            check_size(reader.clip)
            yield reader
        finally:
            reader.clip.release()


def check_size(clip: cv2.VideoCapture) -> None:
    if clip.get(cv2.CAP_PROP_FRAME_WIDTH) * clip.get(cv2.CAP_PROP_FRAME_HEIGHT) > _MAX_PIXELS:
        raise TooLarge("the video's frames are larger than 4096x2304")


def as_frame(bgr: np.ndarray) -> Frame:
    return Frame(bgr.data, bgr.shape[1], bgr.shape[0], "bgr")


def _frames(reader: _Reader, times: list[float], count: int) -> Iterator[tuple[float, np.ndarray]]:
    if not times:
        raise BadImage("the video has no frames")
    count, given = min(count, len(times)), False
    end = 2 * times[-1] - times[-2] if len(times) > 1 else times[0]
    for moment in times[0] + (end - times[0]) * (np.arange(count) + 0.5) / count:
        wanted = bisect.bisect(times, moment + _EXACT) - 1
        if wanted - bisect.bisect(times, reader.time) > _NEAR:
            reader.seek_before(times[wanted])
        while reader.time < times[wanted] - _EXACT and reader.grab():
            pass
        found, pixels = reader.clip.retrieve()
        if found and reader.time >= times[wanted] - _EXACT:
            given = True
            yield round(reader.time, 3), pixels
        elif not given or wanted < len(times) - 4:  # the last few packets may lack the frames that they refer to
            raise BadImage(f"the video is truncated or damaged at {times[wanted]:.1f} s, or its codec is not supported")
