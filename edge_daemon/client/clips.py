"""A clip's verdict, from frames sampled along it."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from ..errors import BadImage, TooLarge
from ..protocol import Reply
from .api import Api, Frame

_STILL_BRANDS = (b"avif", b"avis", b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1", b"crx ")
_MAX_PIXELS = 4096 * 2304
_MAX_UNCOUNTED = 100_000  # frames of a clip that does not state its length


def is_video(path: Path) -> bool:
    """MP4, MOV, WebM, Matroska or AVI, by content."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(12)
            return (
                (start[4:8] == b"ftyp" and start[8:] not in _STILL_BRANDS)
                or start[:4] == b"\x1aE\xdf\xa3"
                or start[8:] == b"AVI "
            )
    return False


def sample(path: Path, count: int) -> Iterator[tuple[float, Frame]]:
    """Up to `count` evenly spaced frames, each with its time in seconds."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    import cv2

    with path.open("rb") as file:  # by descriptor: FFmpeg reads some names as URLs or patterns
        name = f"/proc/self/fd/{file.fileno()}"
        clip = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        try:
            if not clip.isOpened():
                raise BadImage("the video is truncated or damaged, or its codec is not supported")
            if clip.get(cv2.CAP_PROP_FRAME_WIDTH) * clip.get(cv2.CAP_PROP_FRAME_HEIGHT) > _MAX_PIXELS:
                raise TooLarge("the video's frames are larger than 4096x2304")
            total, rate = int(clip.get(cv2.CAP_PROP_FRAME_COUNT)), clip.get(cv2.CAP_PROP_FPS) or 25
            if total <= 0:  # a browser's recording
                total = next((number for number in range(_MAX_UNCOUNTED) if not clip.grab()), _MAX_UNCOUNTED)
                if total in (0, _MAX_UNCOUNTED):
                    raise BadImage("the video states no length, and is empty or too long to count")
                clip.open(name, cv2.CAP_FFMPEG)
            count, position = min(count, total), 0
            for number in ((2 * i + 1) * total // (2 * count) for i in range(count)):
                if number - position > 60:
                    clip.set(cv2.CAP_PROP_POS_FRAMES, number)
                else:
                    for _ in range(number - position):
                        clip.grab()
                (found, pixels), position = clip.read(), number + 1
                if not found and number < 0.9 * total:  # a container's count is an estimate
                    raise BadImage(f"the video is truncated or damaged at {number / rate:.1f} s")
                if found:
                    yield round(number / rate, 3), Frame(pixels.data, pixels.shape[1], pixels.shape[0], "bgr")
        finally:
            clip.release()


def verdict_of(reply: Reply) -> str:
    """An image's verdict, unless one of its faces was found fake."""
    return "fake" if any(face.get("verdict") == "fake" for face in reply.get("faces", ())) else str(reply["verdict"])


def classify(api: Api, path: Path, profile: str | None = None, frames: int = 16, faces: bool = False) -> Reply:
    """Fake when a third of the frames are. Real when half are and under a tenth are fake. Blank frames do not count."""
    timeline = [{"time": time, **api.classify(frame, profile, faces=faces)} for time, frame in sample(path, frames)]
    counted = [frame for frame in timeline if frame["reason"] != "blank"] or timeline
    shares = {name: count / len(counted) for name, count in Counter(map(verdict_of, counted)).items()}
    fake, real = shares.get("fake", 0), shares.get("real", 0)
    verdict = "fake" if fake >= 1 / 3 else "real" if real >= 0.5 and fake < 0.1 else "unsure"
    reason = _commonest(counted, "reason") or "borderline" if verdict == "unsure" else None
    return {
        "ok": True,
        "verdict": verdict,
        "reason": reason,
        "p_fake": fmean(frame["p_fake"] for frame in counted),
        "generator": _commonest(counted, "generator") if verdict == "fake" else None,
        **{key: timeline[0][key] for key in ("profile", "revision", "model")},
        "timeline": [
            {key: frame[key] for key in ("time", "verdict", "reason", "p_fake", "faces")} for frame in timeline
        ],
    }


def _commonest(frames: list[Reply], key: str) -> str | None:
    return next((value for value, _ in Counter(frame[key] for frame in frames).most_common() if value), None)
