"""Fitting the edge engine's adapter to the blocks' features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ...features.adapter import LIMIT, pack
from ...features.blocks import NAMES
from . import embedding
from .episodes import Episodes
from .loop import Run

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Shape:
    """Tuples have a value for the embedding, then one for each of `blocks.NAMES`. Held-out sources chose them."""

    steps: int
    widths: tuple[int, ...] = (48, 128, 96, 96, 8)  # of the metric
    shares: tuple[float, ...] = (5, 15, 14, 14, 0.5)  # prior variance of an enrolled logit
    without: str = ""  # a block to silence, to see what it adds


@dataclass(frozen=True)
class Rows:
    """Views of training images. Every array has a row for each."""

    blocks: Sequence[np.ndarray]
    labels: np.ndarray
    sources: np.ndarray
    kinds: np.ndarray
    untouched: np.ndarray  # neither resized nor compressed by us
    weights: np.ndarray


def fit(rows: Rows, shape: Shape, run: Run) -> Arrays:
    arrays, scores, sample = Arrays(), [], slice(None, None, len(rows.labels) // 10_000 + 1)
    for name, x in zip(NAMES, rows.blocks, strict=True):
        mean, gain = x[sample].mean(0, np.float32), 1 / (x[sample].std(0, np.float32) + 0.02) * (name != shape.without)
        arrays |= {f"{name}_mean": mean, f"{name}_gain": gain}
        scores.append(((x - mean) * gain).clip(-LIMIT, LIMIT))
    episodes = Episodes(rows.labels.tolist(), rows.kinds)
    first, arrays["bias"], second = weights = embedding.train(scores, episodes, shape.steps, run)
    arrays |= _prototypes(embedding.apply(weights, scores), second, episodes, shape)

    parts = embedding.split(first, scores)
    for at, (name, z, part) in enumerate(zip(NAMES, scores, parts, strict=True), 1):
        # Fine detail is whitened as found. Among degraded copies it varies so much that its traces would be evened out.
        used = np.flatnonzero(rows.untouched | (name == "scene"))
        used = np.random.default_rng(run.seed).permutation(used)[:12_000]
        metric = _whitening(z[used], rows.sources[used], rows.weights[used], shape.widths[at], run.seed)
        arrays |= pack(name, np.vstack([part, metric * np.sqrt(shape.shares[at])]))
    return arrays


def _prototypes(embeddings: np.ndarray, weights: np.ndarray, episodes: Episodes, shape: Shape) -> Arrays:
    """The embedding on its principal axes, sized for the metric; and each class's nearness as a linear function."""
    centre = embeddings.mean(0)
    variances, axes = (each[..., -shape.widths[0] :] for each in np.linalg.eigh(np.cov(embeddings.T)))
    scale = np.sqrt(shape.shares[0] / variances.sum())
    means = np.stack([embeddings[members].mean(0) - centre for members in episodes.members]) @ axes
    arrays = {"centre": scale * centre @ axes, "prototypes": 2 * means / scale, "offsets": -np.square(means).sum(1)}
    arrays = {name: each.astype(np.float32) for name, each in arrays.items()}
    return arrays | pack("embedding", scale * axes.T @ weights) | {"line": np.array([1, 0], np.float32)}


def _whitening(z: np.ndarray, sources: np.ndarray, weights: np.ndarray, width: int, seed: int) -> np.ndarray:
    """Evens out how the images of one source differ. Rows are axes, and the mean squared length is 1."""
    weights = (weights / weights.sum()).astype(np.float32)
    principal = randomized_svd(z * np.sqrt(weights)[:, None], min(2 * width, *z.shape), n_iter=3, random_state=seed)[2]
    x = z @ principal.T
    within = x.astype(float)
    for source in np.unique(sources):
        within[sources == source] -= x[sources == source].mean(0)
    variances, axes = np.linalg.eigh((within.T * weights) @ within)
    white = axes / np.sqrt(variances.clip(0) + 0.1)
    variances, axes = np.linalg.eigh(white.T @ ((x.T * weights) @ x) @ white)
    return (white @ axes[:, -width:] / np.sqrt(variances[-width:].sum() + 1e-9)).T @ principal
