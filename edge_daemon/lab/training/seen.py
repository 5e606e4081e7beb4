"""What frozen blocks see in training images. Each block's values are cached, so another adapter costs only its fit."""

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tqdm import tqdm

from ...engines import composed
from ...features import blocks, evidence, views
from ...features.evidence import MIN_FACE, Evidence
from ...features.finder import Finder
from ...features.layout import Box
from ...features.network import Network
from ...labels import Item
from ..cache import FeatureCache
from . import histories, store

Described = Sequence[tuple[str, Mapping[str, Any]]]  # an expert's blocks, as in a model.json


class Scene(msgspec.Struct, array_like=True):
    """What a view is like, whatever the blocks."""

    evidence: Evidence
    face: Box | None  # the largest, if it can be judged
    face_evidence: Evidence | None

    @property
    def share(self) -> float:
        return self.face[3] / self.evidence.side if self.face else 0


@dataclass(frozen=True)
class Seen:
    """A row for each view of an image."""

    items: list[Item]
    views: np.ndarray
    scenes: list[Scene]
    blocks: dict[str, np.ndarray]

    def where(self, chosen: np.ndarray) -> "Seen":
        rows = np.flatnonzero(chosen)
        blocks = {name: values[rows] for name, values in self.blocks.items()}
        return Seen([self.items[row] for row in rows], self.views[rows], [self.scenes[row] for row in rows], blocks)


class Viewer:
    def __init__(self, networks: Mapping[str, bytes], finder: bytes, folder: Path, seed: int) -> None:
        self._networks, self._folder, self._seed = networks, folder, seed
        self._finder, self._finder_id = Finder(Network(finder)), hashlib.sha256(finder).hexdigest()
        self._scenes = self._cache(self._finder_id)

    def build(self, described: Described) -> dict[str, blocks.Block]:
        return {name: blocks.build(about, lambda file: Network(self._networks[file])) for name, about in described}

    def identity(self, about: Mapping[str, Any]) -> str:
        return (
            repr(sorted(about.items())) + hashlib.sha256(self._networks.get(about.get("network", ""), b"")).hexdigest()
        )

    def see(self, wanted: Sequence[tuple[Item, Sequence[str]]], described: Described, of_face: bool = False) -> Seen:
        """For each image, the named views. A face expert's blocks get rows only where there is a face."""
        built, rows = self.build(described), []
        caches = {name: self._cache((self.identity(about), of_face and self._finder_id)) for name, about in described}
        values: dict[str, list[bytes]] = {name: [] for name in built}
        for item, names in tqdm(wanted, "features", unit="image", disable=None):
            content = hashlib.sha256(item.path.read_bytes()).hexdigest()
            picture = cache(partial(store.picture, item))
            for view in names:
                key, rgb = f"{content}/{view}", cache(partial(self._view, picture, content, view))
                scene = msgspec.msgpack.decode(self._scenes.get(key, partial(self._scene, rgb)), type=Scene)
                if scene.face or not of_face:
                    look = cache(partial(_look, rgb, scene.face if of_face else None))
                    for name, block in built.items():
                        values[name].append(caches[name].get(key, partial(_values, block, look)))
                    rows.append((item, view, scene))
        items, names, scenes = zip(*rows, strict=True) if rows else ((), (), ())
        arrays = {name: np.array([np.frombuffer(row, np.float16) for row in values.pop(name)]) for name in built}
        return Seen(list(items), np.array(names, str), list(scenes), arrays)

    def _cache(self, recipe: object) -> FeatureCache:
        return FeatureCache(self._folder, (recipe, self._seed), histories, composed, sys.modules[__name__])

    def _view(self, picture: Callable[[], np.ndarray], content: str, view: str) -> np.ndarray:
        rng = np.random.default_rng([self._seed, int(content[:16], 16), *view.encode()])
        return histories.HISTORIES[view](picture(), rng)

    def _scene(self, rgb: Callable[[], np.ndarray]) -> bytes:
        face = next((box for box in self._finder(rgb()) if max(box[2:]) >= MIN_FACE), None)
        of_face = evidence.measure(views.around(rgb(), face, 0)) if face else None
        return msgspec.msgpack.encode(Scene(evidence.measure(rgb()), face, of_face))


def _look(rgb: Callable[[], np.ndarray], face: Box | None) -> blocks.Look:
    return blocks.Look(rgb(), [face] if face else [])


def _values(block: blocks.Block, look: Callable[[], blocks.Look]) -> bytes:
    return block(look()).astype(np.float16).tobytes()
