"""The decoupled paper's engine: an 856-value reservoir, gφ = LN(x + αWx), and a pool of classifiers."""

from collections.abc import Sequence

import numpy as np
from safetensors.numpy import load_file

from ...config import Settings
from ...errors import BadRequest
from ...features import architectures, graphs, haar, physical, pooling, views
from ...features.layout import Box
from ...heads import pool
from ...heads.base import Arrays, Head, Support
from ...imaging.frames import Pixels
from .. import hub, precision
from ..arrays import unpack
from ..base import PICTURE, Engine, Expert, fingerprint, shapley
from ..bundles import Bundle

SIDE, DEEP, WIDTH = 224, 128, 856
_PADDED = 200
_MULTIPLY_ADDS = 2 * 1_814_000_000  # half of that with no face
_KINDS = {"illumination": 48, "texture": 84, "eyes": 12, "face network": DEEP, "image network": DEEP}


def resnet18(graph: graphs.Graph) -> list[str]:
    return architectures.resnet(graph, graphs.on_bytes(graph))[-1:]


def widen(values: np.ndarray) -> np.ndarray:
    """The 400 distinct values, then the paper's hybrid: the physical ones padded to 200, and the deep ones again."""
    padding = np.zeros((*values.shape[:-1], _PADDED - physical.WIDTH), np.float32)
    return np.concatenate([values, values[..., : physical.WIDTH], padding, values[..., physical.WIDTH :]], -1)


class Reservoir:
    """The static front end."""

    def __init__(self, weights: graphs.Weights, ranges: graphs.Ranges, settings: Settings) -> None:
        graph = graphs.Graph(weights, ranges)
        (last,) = outputs = resnet18(graph)
        self._step = np.float32(ranges[last][1] / 255)
        self._network = precision.network(settings, graph.model([1, SIDE, SIDE, 3], graph.channels_last(outputs)))

    def __call__(self, rgb: Pixels, faces: Sequence[Box]) -> np.ndarray:
        whole = views.resize(rgb, SIDE, SIDE)
        face = views.resize(views.around(rgb, faces[0], 0.1), SIDE, SIDE) if faces else whole
        priors = physical.priors(face, haar.eyes(face) if faces else haar.usual_eyes(SIDE))
        deep = self._deep(whole)
        return widen(np.concatenate([priors, self._deep(face) if faces else deep, deep]))

    def _deep(self, view: np.ndarray) -> np.ndarray:
        return pooling.moments(self._network(view[None])[0], False)[:DEEP] * self._step


class ResidualNorm:
    """gφ, after z-scores that are frozen with it, so that its outputs can be cached."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: np.asarray(value, np.float32) for name, value in arrays.items()}
        self.usual = self._arrays["mean"][:400]

    def standardise(self, x: np.ndarray) -> np.ndarray:
        return np.clip((x - self._arrays["mean"]) / self._arrays["deviation"], -6, 6)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = self.standardise(x)
        x = x + self._arrays["alpha"] * (x @ self._arrays["w"].T)
        x = x - x.mean(-1, keepdims=True)
        return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-5) * self._arrays["gamma"] + self._arrays["beta"]


class Decoupled(Expert):
    def __init__(self, bundle: Bundle, weights: graphs.Weights, settings: Settings) -> None:
        self._head = settings.head
        self.adapter = ResidualNorm(unpack(bundle.read("adapter.npz")))
        self.reservoir = Reservoir(weights, bundle.info["ranges"], settings)

    def embed(self, rgb: Pixels, faces: Sequence[Box]) -> np.ndarray:
        return self.adapter(self.reservoir(rgb, faces))

    def fit(self, support: Support, validate: bool = True) -> Arrays:
        if support.fake.all() or not support.fake.any():
            raise BadRequest("too few examples: the decoupled engine needs at least one real and one generated image")
        return pool.fit(support, self._head, validate)

    def head(self, arrays: Arrays) -> Head:
        return pool.Pooled(arrays)

    def contributions(self, rgb: np.ndarray, faces: Sequence[Box], head: Head) -> dict[str, float]:
        values = self.reservoir(rgb, faces)[:400]
        kind = np.repeat(np.arange(len(_KINDS)), list(_KINDS.values()))
        return shapley(
            list(_KINDS),
            lambda kept: head.score(self.adapter(widen(np.where(kept[kind], values, self.adapter.usual)))).logit,
        )


def load(settings: Settings) -> Engine:
    bundle = Bundle(settings.model, "decoupled")
    experts = {PICTURE: Decoupled(bundle, load_file(hub.RESNET18.pull(settings)), settings)}
    identity = fingerprint(bundle.checksum, hub.RESNET18.sha256)
    return Engine("decoupled", identity, haar.find, experts, _MULTIPLY_ADDS, bundle.checksum, settings.head)
