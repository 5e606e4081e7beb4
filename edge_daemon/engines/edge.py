"""The default engine: four blocks of features, a frozen adapter, and a head that starts from the zero-shot model."""

from collections.abc import Sequence

import numpy as np

from ..config import Settings
from ..features import blocks, views
from ..features.adapter import Adapter
from ..features.evidence import MIN_SIDE
from ..features.physical import Box
from ..heads import bayes
from ..heads.base import Arrays, Head, Support
from ..imaging import degrade
from .arrays import unpack
from .base import Engine, fingerprint, shapley
from .bundles import Bundle

_COPIES = ((0.85, 88), (0.7, 75))  # scale and JPEG quality
_LARGEST_COPY = 800  # pixels on the short side, before scaling


def copies(rgb: np.ndarray) -> list[np.ndarray]:
    """Both classes get the same recompressed copies, so that the head cannot lean on the file format."""
    short = min(rgb.shape[:2])
    if short > _LARGEST_COPY or max(rgb.shape[:2]) > 3 * short:
        rgb = views.square(rgb, short := min(short, _LARGEST_COPY))
    return [degrade.repost(rgb, min(1, max(scale, MIN_SIDE / short)), quality) for scale, quality in _COPIES]


class Edge(Engine):
    name = "edge"

    def __init__(self, bundle: Bundle) -> None:
        self.fingerprint, self.multiply_adds = fingerprint(bundle.checksum), bundle.info["multiply_adds"]
        self.blocks = blocks.Blocks(bundle.read("scene.onnx"), bundle.read("detail.onnx"))
        self.adapter = Adapter(unpack(bundle.read("adapter.npz")))
        self.built_in = self._built_in = bayes.Bayes(unpack(bundle.read("head.npz")))

    def embed(self, rgb: np.ndarray, faces: Sequence[Box]) -> np.ndarray:
        return self.adapter(self.blocks(rgb, faces))

    def copies(self, rgb: np.ndarray) -> list[np.ndarray]:
        return copies(rgb)

    def fit(self, support: Support, validate: bool = True) -> Arrays:
        return bayes.fit(support, self._built_in.arrays, validate)

    def head(self, arrays: Arrays) -> Head:
        return bayes.Bayes(arrays)

    def nearness(self, vectors: np.ndarray) -> np.ndarray:
        return bayes.signature(vectors, self._built_in.arrays)

    def contributions(self, rgb: np.ndarray, faces: Sequence[Box], head: Head) -> dict[str, float]:
        parts, strangeness = self.adapter.project(self.blocks(rgb, faces))
        return shapley(
            blocks.NAMES,
            lambda kept: (
                head.score(self.adapter.finish([p * k for p, k in zip(parts, kept, strict=True)], strangeness)).logit
            ),
        )


def load(settings: Settings) -> Engine:
    return Edge(Bundle(settings.model, "edge"))
