"""The views of a whole picture that the picture expert learns from. Each is a history that both classes get alike."""

from collections.abc import Callable

import numpy as np

from ...engines.composed import copies
from ...features import views
from ...features.evidence import MIN_SIDE
from ...imaging import degrade

History = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _part(rgb: np.ndarray, least: float, rng: np.random.Generator) -> np.ndarray:
    """Anywhere in the picture, of another shape, and perhaps mirrored."""
    height, width = (max(min(length, MIN_SIDE), int(length * rng.uniform(least, 1))) for length in rgb.shape[:2])
    top, left = rng.integers(rgb.shape[0] - height + 1), rng.integers(rgb.shape[1] - width + 1)
    return rgb[top : top + height, left : left + width][:, :: rng.choice([-1, 1])]


def _shrunk(rgb: np.ndarray, side: float, rng: np.random.Generator) -> np.ndarray:
    """To a short side of at most `side`."""
    scale = max(MIN_SIDE, side) / min(rgb.shape[:2])
    if scale >= 1:
        return np.ascontiguousarray(rgb[:2400, :2400])
    height, width = (round(length * scale) for length in rgb.shape[:2])
    if scale < 1 / 3:
        rgb = views.resize(rgb, 2 * width, 2 * height)
    return degrade.resize(np.ascontiguousarray(rgb), width, height, rng)


def reposted(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    short = min(rgb.shape[:2])
    rgb = views.centre(rgb, short) if rng.random() < 0.6 else _part(rgb, 0.85, rng)
    rgb = _shrunk(rgb, min(short, rng.choice([256, 400, 512, 640, 900])) * rng.uniform(0.7, 0.96), rng)
    return degrade.wear(rgb, rng, retouched=0, compressed=0.95)


def thumbnail(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rgb = _shrunk(views.centre(rgb, min(rgb.shape[:2])), rng.uniform(MIN_SIDE, 240), rng)
    return degrade.wear(rgb, rng, retouched=0, compressed=0.95)


def edited(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In grey or cut down, at its own resolution."""
    grey = rng.random() < 0.5
    rgb = views.centre(_part(rgb, 0.9 if grey else 0.45, rng), 1400)
    return degrade.recompress(degrade.grey(rgb) if grey else np.ascontiguousarray(rgb), int(rng.integers(70, 96)))


def video(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rgb = _part(rgb, 0.8, rng)
    if rng.random() < 0.7 and (spare := len(rgb) - max(MIN_SIDE, rgb.shape[1] * 9 // 16)) > 0:
        rgb = rgb[spare // 3 :][: len(rgb) - spare]
    return degrade.video_frame(_shrunk(rgb, rng.choice([240, 360, 480]), rng), int(rng.integers(20, 34)))


def rough(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As a video's frame, a collage, a meme, or after a filter."""
    way = rng.choice(["video", "collage", "caption", "retouched"], p=[0.3, 0.15, 0.15, 0.4])
    if way == "video":
        return video(rgb, rng)
    rgb = _shrunk(_part(rgb, 0.7, rng), rng.choice([200, 300, 480, 640]), rng)
    if way == "collage":
        height, width = (length // 2 for length in rgb.shape[:2])
        cells = [views.resize(_part(rgb, 0.4, rng), width, height) for _ in range(4)]
        cells = [np.pad(cell, [(0, 4), (0, 4), (0, 0)], constant_values=255) for cell in cells]
        rgb = np.vstack([np.hstack(cells[:2]), np.hstack(cells[2:])])
    elif way == "caption":
        rgb = degrade.caption(rgb, rng)
    return views.content(degrade.wear(degrade.relight(rgb, rng), rng, retouched=way == "retouched", compressed=0.85))


HISTORIES: dict[str, History] = {
    "found": lambda rgb, _: rgb,
    "reframed": lambda rgb, rng: _part(rgb, 0.7, rng),
    "reposted": reposted,
    "thumbnail": thumbnail,
    "edited": edited,
    "rough": rough,
    "video": video,
    "copy 1": lambda rgb, _: copies(rgb, [])[0][0],
    "copy 2": lambda rgb, _: copies(rgb, [])[1][0],
}
UNTOUCHED = ("found", "reframed")  # neither resized nor compressed here
TAUGHT = (*UNTOUCHED, "reposted", "thumbnail", "edited", "rough")
ENROLLED = ("found", "copy 1", "copy 2")
ASKED = ("found", "reposted", "thumbnail", "edited", "video")
