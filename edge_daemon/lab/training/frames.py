"""The frames of training clips, as images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
from tqdm import tqdm

from ...files import replacing
from ...imaging import video
from ...labels import Item
from . import store

_FRAMES = 16


def of_clips(items: Sequence[Item], folder: Path) -> list[Item]:
    """Each clip's frames keep its label, source and group. They are written once, without loss, into `folder`."""
    found = []
    for item in tqdm(items, "clips", unit="clip", disable=None):
        own = folder / store.identity([item])
        if not (own / "complete").exists():
            own.mkdir(parents=True, exist_ok=True)
            for number, (_, bgr) in enumerate(video.sample(item.path, _FRAMES)):
                with replacing(own / f"{number:02}.png") as file:
                    file.write(cv2.imencode(".png", bgr)[1].tobytes())
            (own / "complete").touch()
        found += [replace(item, path=path) for path in sorted(own.glob("*.png"))]
    return found
