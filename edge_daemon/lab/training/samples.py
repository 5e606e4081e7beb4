"""Training images held in memory, and the random crops that the networks learn from."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from ...errors import BadImage, BadRequest, TooLarge
from ...features import views
from ...features.layout import TILE
from ...imaging import decode, degrade
from ...labels import REAL, Item

_HELD_PERCENT = 18
_KEPT = 1024  # native pixels kept a side


@dataclass(frozen=True)
class Sample:
    item: Item
    key: str
    native: np.ndarray
    twin: bool = False  # a crop, or its reconstruction by a decoder

    @property
    def fake(self) -> bool:
        return self.item.label != REAL


def load(items: Sequence[Item], folder: Path) -> list[Sample]:
    """Decode the images into one file in `folder` and map it, so that the set may be larger than memory."""
    keys = [hashlib.sha256(item.path.read_bytes()).hexdigest()[:16] for item in items]
    pixels = folder / f"native-{hashlib.sha256(''.join(keys).encode()).hexdigest()[:12]}.bin"
    if not (index := pixels.with_suffix(".npy")).exists():
        folder.mkdir(parents=True, exist_ok=True)
        shapes = []
        with pixels.open("wb") as file:
            for item in tqdm(items, "decoding", unit="image", disable=None):
                native = views.centre(views.at_least(picture(item), 2 * TILE), _KEPT)
                file.write(native.tobytes())
                shapes.append(native.shape)
        np.save(index, shapes)
    shapes = np.load(index)
    parts = np.split(np.asarray(np.memmap(pixels, mode="r")), np.cumsum(np.prod(shapes, axis=1))[:-1])
    arrays = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    return [Sample(*fields) for fields in zip(items, keys, arrays, strict=True)]


def picture(item: Item) -> np.ndarray:
    try:
        return views.content(decode.pixels(item.path.read_bytes()))
    except (BadImage, TooLarge) as error:
        raise type(error)(f"{item.path}: {error}") from None


def hold_out(items: Sequence[Item], named: Sequence[str]) -> np.ndarray:
    """Marks whole sources (those named, or else every fourth of each class), and a share of the others' groups."""
    fake, origins = np.array([item.label != REAL for item in items]), np.array([item.source for item in items])
    sources = [np.unique(origins[side]).tolist() for side in (~fake, fake)]
    if unknown := set(named) - {*sources[0], *sources[1]}:
        raise BadRequest(f"there is no source {min(unknown)!r}; there are {', '.join(sources[0] + sources[1])}")
    luck = np.array([int(hashlib.sha256(item.group.encode()).hexdigest(), 16) % 100 for item in items])
    held = np.isin(origins, named or sources[0][3::4] + sources[1][3::4]) | (luck < _HELD_PERCENT)
    if min((side & part).sum() for side in (fake, ~fake) for part in (held, ~held)) < 2:
        raise BadRequest(
            "too few images: both classes need some to train on and some to hold out; a few hundred of each are a start"
        )
    return held


def twins(samples: Sequence[Sample], folder: Path) -> list[Sample]:
    """The pairs that `decoders.make_twins` wrote for these samples. Both halves stay in their photo's group."""
    parents, found = {sample.key: sample for sample in samples}, []
    for file in sorted(folder.glob("*/*.png")):
        if parent := parents.get(file.stem):
            halves = np.hsplit(np.asarray(Image.open(file)), 2)
            for label, half in zip((REAL, file.parent.name), map(np.ascontiguousarray, halves), strict=True):
                item = replace(parent.item, label=label, source=f"{file.parent.name}/{label}")
                found.append(Sample(item, parent.key, half, twin=True))
    return found


def balanced(samples: Sequence[Sample]) -> np.ndarray:
    """Weights that give each class a half, and a small source more than its share."""
    sizes = Counter(sample.item.source for sample in samples)
    weights = np.array([sizes[sample.item.source] ** -0.25 for sample in samples])
    fake = np.array([sample.fake for sample in samples])
    return weights / np.where(fake, weights[fake].sum(), weights[~fake].sum()) / 2


def _crop(rgb: np.ndarray, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    top, left = (
        int((rgb.shape[0] - height + 1) * rng.beta(1.5, 1.5)),
        int((rgb.shape[1] - width + 1) * rng.beta(1.5, 1.5)),
    )
    return np.ascontiguousarray(rgb[top : top + height, left : left + width])


def reframe(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Most of the picture, mirrored, with its pixels untouched."""
    height, width = (round(length * rng.uniform(0.85, 1)) for length in rgb.shape[:2])
    return _crop(rgb[:, ::-1], height, width, rng)


def detail_crop(sample: Sample, side: int, rng: np.random.Generator) -> np.ndarray:
    """A textured tile of native pixels after a random history, at any phase of the JPEG grid."""
    short, wide = min(sample.native.shape[:2]), side + 8
    history = rng.random()
    zoom = 1 if history < 0.4 else rng.uniform(1.03, 1.5) if history < 0.75 else rng.uniform(1.5, 4)
    zoom = min(zoom, max(short / 176, min(1.5, short / wide)))
    extent = min(short, round(wide * zoom))
    rgb = max((_crop(sample.native, extent, extent, rng) for _ in range(2)), key=views.texture)
    if extent != wide:
        rgb = degrade.resize(rgb, wide, wide, rng)
    rgb = _crop(degrade.wear(rgb, rng, retouched=0.15, compressed=0.65), side, side, rng)
    return np.rot90(rgb[:, ::-1] if rng.random() < 0.5 else rgb, int(rng.integers(4)))


def history(rgb: np.ndarray, rng: np.random.Generator, retouched: float) -> np.ndarray:
    """The whole picture after a random history: reframed, resized, perhaps retouched or captioned, compressed."""
    short = min(rgb.shape[:2])
    side = max(2 * TILE, round(min(short, rng.choice([256, 256, 400, 640, 900])) * rng.uniform(0.68, 1)))
    extent = round(short * rng.uniform(0.85, 1))
    rgb = _crop(views.centre(rgb, round(short * 1.2)), extent, extent, rng)
    if extent > 3 * side:
        rgb = views.resize(rgb, 2 * side, 2 * side)
    rgb = degrade.resize(np.ascontiguousarray(rgb[:, :: rng.choice([-1, 1])]), side, side, rng)
    if rng.random() < retouched / 6:
        rgb = degrade.caption(rgb, rng)
    return views.content(degrade.wear(rgb, rng, retouched, compressed=0.85))
