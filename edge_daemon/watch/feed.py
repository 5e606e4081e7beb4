"""A stream's newest frame. A thread reads all that comes and keeps one, so a slow board skips and never lags."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

from ..client.api import Frame
from ..errors import BadImage
from ..imaging import video
from ..imaging.video import cv2
from .source import Kind, Source

# Over UDP, lost packets smear a picture in ways that no camera does.
os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_transport;tcp|analyzeduration;300000")

_SILENCE = 5.0  # seconds after which a stream counts as lost
_RETRY = 0.25, 4.0  # the first and the longest pause between attempts
_BEHIND = 3.0  # seconds by which decoding may trail a stream before it is joined afresh


class Shot(NamedTuple):
    image: Frame | bytes
    taken: float  # on the monotonic clock


class Lost(NamedTuple):
    why: str


class Feed:
    """Iterating gives the newest shot, or the news of a loss. Only a file comes to an end."""

    def __init__(self, source: Source, fps: float) -> None:
        self._source, self._period = source, 1 / fps
        self._changed = threading.Condition()
        self._shot: Shot | None = None
        self._lost: Lost | None = None
        self._failure: Exception | None = None
        self._ended, self._closing = False, threading.Event()
        self._reader = threading.Thread(target=self._run, name="feed", daemon=True)

    def __enter__(self) -> Self:
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._reader.join(2 * _SILENCE)  # a process that ends while a decoder runs can crash

    def __iter__(self) -> Iterator[Shot | Lost]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lost or self._shot or self._ended)
                news: Shot | Lost | None = self._lost or self._shot
                self._shot, self._lost = self._shot if self._lost else None, None
            if news:
                yield news
            elif self._failure:
                raise self._failure
            else:
                return

    def _run(self) -> None:
        try:
            (self._play if self._source.kind is Kind.FILE else self._follow)()
        except Exception as error:
            self._failure = error
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _post(self, news: Shot | Lost) -> None:
        with self._changed:
            self._shot, self._lost = (news, self._lost) if isinstance(news, Shot) else (None, news)
            self._changed.notify()

    def _play(self) -> None:
        """At the pace at which it was filmed."""
        with video.opened(Path(self._source.place)) as reader:
            started, due = math.nan, -math.inf
            while reader.grab():
                started = time.monotonic() - reader.time if math.isnan(started) else started
                if self._closing.wait(started + reader.time - time.monotonic()):
                    break
                due = self._offer(reader.clip, due)
        if math.isnan(started):
            raise BadImage("the video has no frames")

    def _follow(self) -> None:
        pause = _RETRY[0]
        while not self._closing.is_set():
            started = time.monotonic()
            if why := self._connection():
                self._post(Lost(why))
                pause = _RETRY[0] if time.monotonic() - started > 2 * _SILENCE else pause
                self._closing.wait(pause)
                pause = min(2 * pause, _RETRY[1])

    def _connection(self) -> str | None:
        """Reads until it breaks, and says why; or until it has fallen behind."""
        camera = self._source.kind is Kind.CAMERA
        if camera and not os.access(self._source.place, os.R_OK | os.W_OK):
            return "the camera is not there, or this user is not in the group 'video'"
        with ExitStack() as stack:
            stack.callback((stream := self._open(camera)).release)
            if not stream.isOpened():
                return "it is in use, or gives no picture" if camera else "it does not answer, or refuses the password"
            # Such frames are skipped without being decoded, and reach the daemon as the camera wrote them.
            jpegs = not camera and stream.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*"MJPG")
            jpegs = jpegs and stream.set(cv2.CAP_PROP_FORMAT, -1)
            if not jpegs:
                video.check_size(stream)
            due, earliest = -math.inf, math.inf
            with suppress(cv2.error):
                while stream.grab():
                    lag = time.monotonic() - stream.get(cv2.CAP_PROP_POS_MSEC) / 1000
                    earliest = min(earliest, lag)
                    if self._closing.is_set() or (not (camera or jpegs) and lag - earliest > _BEHIND):
                        return None
                    due = self._offer(stream, due)
        return "its frames stopped"

    def _open(self, camera: bool) -> cv2.VideoCapture:
        if camera:
            return cv2.VideoCapture(self._source.place, cv2.CAP_V4L2)
        patience = int(1000 * _SILENCE)
        options = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, patience, cv2.CAP_PROP_READ_TIMEOUT_MSEC, patience
        return cv2.VideoCapture(self._source.place, cv2.CAP_FFMPEG, [*options, cv2.CAP_PROP_N_THREADS, 1])

    def _offer(self, stream: cv2.VideoCapture, due: float) -> float:
        """Post the frame that was just grabbed, if one is due. Returns when the next is."""
        if (now := time.monotonic()) < due:
            return due
        found, pixels = stream.retrieve()
        if found:
            self._post(Shot(video.as_frame(pixels) if pixels.ndim == 3 else pixels.tobytes(), now))
        return max(due, now - self._period / 2) + self._period
