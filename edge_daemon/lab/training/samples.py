"""Which images train what, and the random views from which the networks learn."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import BadRequest
from ...features import views
from ...features.layout import TILE
from ...imaging import degrade
from ...labels import REAL, Item
from . import store

FOLDS = 3
_HELD_PERCENT = 12
_KEPT = 512  # native pixels kept a side


@dataclass(frozen=True)
class Sample:
    item: Item
    native: np.ndarray
    twin: bool = False  # a crop, or its reconstruction by a decoder


def load(items: Sequence[Item], work: Path) -> list[Sample]:
    def middle(item: Item) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield views.centre(views.at_least(store.picture(item), 2 * TILE), _KEPT), np.empty(0)

    stored = store.mapped(work / f"native-{store.identity(items)}.bin", items, middle)
    return [Sample(item, native) for item, native, _ in stored]


def luck(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest()[:12], 16)


def capped(items: Sequence[Item], most: int, a_group: int = 6) -> list[Item]:
    """At most so many images of a source, and of each of its groups."""
    sources, groups, kept = Counter[str](), Counter[tuple[str, str]](), set()
    for item in sorted(items, key=lambda item: luck(item.group + item.path.name)):
        groups[item.source, item.group] += 1
        if groups[item.source, item.group] <= a_group:
            sources[item.source] += 1
            if sources[item.source] <= most:
                kept.add(item)
    return [item for item in items if item in kept]


class Split:
    """What calibration uses, and so no network learns from: whole collections, and a share of the others' groups.

    The collections are those of the `named` sources, or else every fourth of each class. They are dealt into folds.
    """

    def __init__(self, items: Sequence[Item], named: Sequence[str] = ()) -> None:
        homes = {item.source: item.collection for item in items}
        if unknown := set(named) - homes.keys():
            raise BadRequest(f"there is no source {min(unknown)!r}; there are {', '.join(sorted(homes))}")
        classes = [[item for item in items if (item.label == REAL) == real] for real in (True, False)]
        usual = [name for members in classes for name in sorted({item.collection for item in members})[3::4]]
        chosen = dict.fromkeys([homes[source] for source in named] or usual)
        self._folds = {name: number % FOLDS for number, name in enumerate(chosen)}
        if min(sum(self.held(item) == held for item in members) for members in classes for held in (True, False)) < 2:
            raise BadRequest(
                "too few images: both classes need some to train on and some to hold out; start with a few hundred"
            )

    def foreign(self, item: Item) -> bool:
        return item.collection in self._folds

    def held(self, item: Item) -> bool:
        return self.foreign(item) or luck(item.group) % 100 < _HELD_PERCENT

    @property
    def folds(self) -> list[int]:
        return sorted(set(self._folds.values())) or [0]

    def left_out(self, item: Item, fold: int) -> bool:
        """By that fold's rehearsal, which learns from the other folds' collections."""
        return self._folds[item.collection] == fold if self.foreign(item) else self.held(item)


def twins(items: Sequence[Item], folder: Path) -> list[Sample]:
    """The pairs that `decoders.make_all` wrote for these images. Both halves stay in their photo's group."""
    parents, found = {store.identity([item]): item for item in items}, []
    for file in sorted(folder.glob("*/*.png")):
        if parent := parents.get(file.stem):
            halves = np.hsplit(np.asarray(Image.open(file)), 2)
            for label, half in zip((REAL, file.parent.name), map(np.ascontiguousarray, halves), strict=True):
                found.append(
                    Sample(replace(parent, label=label, source=f"{file.parent.name}/{label}"), half, twin=True)
                )
    return found


def balanced(items: Sequence[Item]) -> np.ndarray:
    """Weights that give each class a half, and a small source more than its share."""
    sizes = Counter(item.source for item in items)
    weights = np.array([sizes[item.source] ** -0.35 for item in items])
    fake = np.array([item.label != REAL for item in items])
    return weights / np.where(fake, weights[fake].sum(), weights[~fake].sum()) / 2


def _crop(rgb: np.ndarray, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    top, left = (
        int((rgb.shape[0] - height + 1) * rng.beta(1.5, 1.5)),
        int((rgb.shape[1] - width + 1) * rng.beta(1.5, 1.5)),
    )
    return np.ascontiguousarray(rgb[top : top + height, left : left + width])


def detail_crop(sample: Sample, side: int, rng: np.random.Generator) -> np.ndarray:
    """A textured tile of native pixels after a random history, at any phase of the JPEG grid."""
    short, wide = min(sample.native.shape[:2]), side + 8
    history = rng.random()
    zoom = 1 if history < 0.4 else rng.uniform(1.03, 1.5) if history < 0.75 else rng.uniform(1.5, 4)
    zoom = min(zoom, max(short / 150, min(1.5, short / wide)))
    extent = min(short, round(wide * zoom))
    rgb = max((_crop(sample.native, extent, extent, rng) for _ in range(2)), key=views.texture)
    if extent != wide:
        rgb = degrade.resize(rgb, wide, wide, rng)
    rgb = _crop(degrade.wear(rgb, rng, retouched=0.15, compressed=0.65), side, side, rng)
    if rng.random() < 0.08:
        rgb = degrade.grey(rgb)
    return np.rot90(rgb[:, ::-1] if rng.random() < 0.5 else rgb, int(rng.integers(4)))
