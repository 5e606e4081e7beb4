"""Training the face expert's network: ResNet-18 up to `layer3`, tuned whole to tell real, swapped and generated faces.

Tuning pays here, as it does not for whole pictures, because nearly every swap has a real twin.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from ...features import architectures, graphs, views
from ...features.finder import Finder
from ...features.layout import FACE_MARGIN, FACE_SIDE
from ...imaging import degrade
from ...labels import ALTERED, REAL, Item
from . import blends, networks, store
from .loop import Run, fit, warm_cosine

REAL_FACE, SWAPPED, GENERATED = range(3)
_SMALLEST, _LARGEST = 56, 176  # pixels of a face's height: a smaller one is left out, and a larger one is shrunk
_SHARP = 110  # and from this height it fills the network's view
_CONTEXT = 0.3  # of the face, kept on each side
_DOUBTFUL, _SURE = 0.3, 0.6  # the finder's confidence
_BATCH = 48
_AMPLE = 1500  # faces, past which a source is drawn no more often
# What a batch holds: reals, swaps and generated faces as found, and swaps made here.
_SHARES = {"real": 0.48, "swapped": 0.16, "generated": 0.16, "blended": 0.2}
# Taken off the logit of `GENERATED` in the end. Retouched real faces score high there, and would push the limit for
# `fake` above the swaps, which no other expert sees.
_DISCOUNT = 1.5


@dataclass(frozen=True)
class Crop:
    item: Item
    rgb: np.ndarray
    points: np.ndarray  # (7, 2): the box's corner, its size, and five landmarks

    @property
    def kind(self) -> int:
        return REAL_FACE if self.item.label == REAL else SWAPPED if self.item.label in ALTERED else GENERATED

    @property
    def sharp(self) -> bool:
        return bool(self.points[1, 1] >= _SHARP)


def crops(items: Sequence[Item], finder: Finder, file: Path) -> list[Crop]:
    """Up to four faces of each picture; of a swap only the largest, since the others may be real.

    A real picture's doubtful boxes are kept too. Unless the network has seen dogs and doorways, it calls them fake.
    """

    def cut(item: Item) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rgb = store.picture(item)
        found = sorted(
            finder.detect(rgb, confidence=_DOUBTFUL if item.label == REAL else _SURE), key=lambda row: -row[3]
        )
        for row in found[: 1 if item.label in ALTERED else 4]:
            if row[3] >= _SMALLEST:
                points = row[:14].reshape(7, 2)
                reach, centre = points[1].max() * (0.5 + _CONTEXT), points[0] + points[1] / 2
                start, end = np.maximum(centre - reach, 0).astype(int), (centre + reach).astype(int)
                part, scale = rgb[start[1] : end[1], start[0] : end[0]], min(1, _LARGEST / row[3])
                points[[0, *range(2, 7)]] -= start
                if min(part.shape[:2]) >= _SMALLEST:
                    yield views.resize(part, *(round(length * scale) for length in part.shape[1::-1])), points * scale

    return [Crop(item, rgb, numbers.reshape(7, 2)) for item, rgb, numbers in store.mapped(file, items, cut)]


def worn(rgb: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The network's view of a face after a random history, which is the same for every class."""
    centre, size = points[0] + points[1] / 2, points[1].max()
    if rng.random() < 0.5:
        scale = np.clip(rng.uniform(44, 170) / size, 0.25, 1.4)
        height, width = (max(8, round(length * scale)) for length in rgb.shape[:2])
        rgb = degrade.resize(rgb, width, height, rng)
        centre, size = centre * scale, size * scale
    if rng.random() < 0.6:
        rgb = degrade.relight(rgb, rng)
    if rng.random() < 0.07:
        rgb = degrade.grey(rgb)
    if rng.random() < 0.25:
        rgb = degrade.video_frame(rgb, int(rng.integers(20, 36)))
    else:
        rgb = degrade.wear(rgb[rng.integers(4) :, rng.integers(4) :], rng, retouched=0.08, compressed=0.6)
    size *= rng.uniform(0.92, 1.1)
    left, top = (centre - size / 2 + rng.normal(0, 0.03, 2) * size).astype(int)
    view = views.square(views.around(rgb, (left, top, int(size), int(size)), FACE_MARGIN), FACE_SIDE)
    return view[:, :: rng.choice([-1, 1])]


class Lessons:
    """Draws faces so that no source, and no clip with its many frames, outweighs the others."""

    def __init__(self, faces: Sequence[Crop]) -> None:
        self.faces, kinds = faces, np.array([face.kind for face in faces])
        sources = [face.item.source for face in faces]
        sizes, groups = (
            Counter(sources),
            Counter(source for source, _ in {(f.item.source, f.item.group) for f in faces}),
        )
        odds = np.array([min(groups[source] * sizes[source], _AMPLE**2) ** 0.3 / sizes[source] for source in sources])
        sharp = np.array([face.sharp for face in faces])
        pools = {
            "real": odds * (kinds == REAL_FACE),
            "portrait": odds * (kinds == REAL_FACE) * np.where(sharp, 1, 0.01),
            "swapped": odds * (kinds == SWAPPED),
            "generated": odds * (kinds == GENERATED),
            "blended": odds * (kinds == REAL_FACE) * np.where(sharp, 1, 0.2),
            "donor": odds * (kinds != SWAPPED) * np.where(sharp, 1, 0.01) * np.where(kinds == GENERATED, 2, 1),
        }
        self._pools = {name: np.cumsum(each) for name, each in pools.items()}
        self._ways = [name for name in _SHARES if pools[name].any()]
        self._odds = np.array([_SHARES[name] for name in self._ways]) / sum(_SHARES[name] for name in self._ways)
        self._twins: dict[str, list[Crop]] = {}
        for face in faces:
            if face.kind == REAL_FACE:
                self._twins.setdefault(face.item.group, []).append(face)
                self._twins.setdefault(face.item.collection, []).append(face)

    def batch(self, count: int, rng: np.random.Generator) -> list[tuple[np.ndarray, int, Item]]:
        """Views, their kinds and their images. The reals are, as far as they go, matched to the batch's fakes.

        Most generated faces are large, sharp portraits. Unless as many real ones are, that look is what gets learned.
        """
        drawn, twins = list[tuple[np.ndarray, int, Item]](), list[Crop]()
        for way in sorted(rng.choice(self._ways, count, p=self._odds), key=lambda way: way == "real"):
            face = twins.pop() if way == "real" and twins else self._one(way, rng)
            rgb, kind = face.rgb, face.kind
            if way == "blended":
                rgb, kind = blends.swap((rgb, face.points), self._donor(face, rng), rng), SWAPPED
            elif rng.random() < (0.12 if way == "swapped" else 0.3):
                rgb = blends.evenly((rgb, face.points), rng)
            own = self._twins.get(face.item.group) or self._twins.get(face.item.collection)
            if kind == SWAPPED and own and rng.random() < 0.7:
                twins.append(face if way == "blended" else own[rng.integers(len(own))])
            elif kind == GENERATED and face.sharp:
                twins.append(self._one("portrait", rng))
            drawn.append((worn(rgb, face.points, rng), kind, face.item))
        return drawn

    def _one(self, pool: str, rng: np.random.Generator) -> Crop:
        odds = self._pools[pool]
        return self.faces[np.searchsorted(odds, rng.random() * odds[-1], "right")]

    def _donor(self, host: Crop, rng: np.random.Generator) -> blends.Face | None:
        """For some blends, the one of a few other faces whose pose is nearest."""
        if rng.random() < 0.55:
            return None

        def pose(face: Crop) -> np.ndarray:
            marks = face.points[2:] @ [1, 1j]
            return (marks - marks.mean()) / (marks[3:].mean() - marks[:2].mean() + 1e-6)

        best = min((self._one("donor", rng) for _ in range(8)), key=lambda face: np.abs(pose(face) - pose(host)).sum())
        return best.rgb, best.points


def outputs(graph: graphs.Graph) -> list[str]:
    """The three kinds' logits, and every map."""
    maps = architectures.resnet(graph, graphs.on_bytes(graph))
    return [graph.linear(graph.mean(maps[-1]), "fc"), *graph.channels_last(maps)]


def train(faces: Sequence[Crop], stock: Path, steps: int, checkpoint: Path, run: Run) -> networks.Weights:
    lessons = Lessons(faces)
    torch.manual_seed(run.seed)
    weights = networks.stock(stock, ("layer4", "fc")) | networks.fresh_linear("fc", 256, 3)
    net = run.place(networks.Trainable(weights))

    def loss(rng: np.random.Generator) -> torch.Tensor:
        pixels, kinds, _ = zip(*lessons.batch(_BATCH, rng), strict=True)
        with run.autocast():
            pooled = net.mean(architectures.resnet(net, run.pixels(list(pixels)) / 255)[-1])
        return F.cross_entropy(net.linear(pooled, "fc"), torch.tensor(kinds, device=run.device), label_smoothing=0.04)

    optimizer = torch.optim.AdamW(net.parameters(), 6e-4, weight_decay=0.05, fused=True)
    fit("faces", net, loss, warm_cosine(optimizer, steps), steps, run, checkpoint)
    tuned = dict(net.arrays())
    tuned["fc.bias"][GENERATED] -= _DISCOUNT
    return tuned
