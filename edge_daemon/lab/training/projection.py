"""Fitting an expert's adapter to its blocks' features."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ...features.adapter import LIMIT, pack
from . import embedding
from .episodes import Episodes
from .loop import Run
from .plans import Plan

Arrays = dict[str, np.ndarray]

_WHITENED = 6000  # rows from which a block's whitening is taken


@dataclass(frozen=True)
class Rows:
    """Views of training images. Every array has a row for each."""

    blocks: Mapping[str, np.ndarray]
    labels: np.ndarray
    sources: np.ndarray
    kinds: np.ndarray  # as `episodes.kinds` gives them
    untouched: np.ndarray  # neither resized nor compressed by us
    weights: np.ndarray
    art: np.ndarray


def fit(rows: Rows, plan: Plan, steps: int, run: Run) -> Arrays:
    """Its logit is not calibrated yet."""
    arrays, sample = Arrays(), slice(None, None, len(rows.labels) // 10_000 + 1)
    ends = np.cumsum([rows.blocks[name].shape[1] for name in plan.parts])
    columns = {name: slice(end - rows.blocks[name].shape[1], end) for name, end in zip(plan.parts, ends, strict=True)}
    z, fine = np.empty((len(rows.labels), ends[-1]), np.float16), np.zeros(ends[-1], bool)
    for name, part in plan.parts.items():
        x = rows.blocks[name]
        mean, gain = x[sample].mean(0, np.float32), 1 / (x[sample].std(0, np.float32) + 0.02)
        arrays |= {f"{name}_mean": mean, f"{name}_gain": gain}
        for start in range(0, len(x), 4096):
            z[start : start + 4096, columns[name]] = ((x[start : start + 4096] - mean) * gain).clip(-LIMIT, LIMIT)
        fine[columns[name]] = part.fine
    episodes = Episodes(rows.labels.tolist(), rows.kinds)
    top = embedding.train(z, fine, episodes, plan.hidden, steps, run)
    arrays |= _prototypes(top.embed(z), top.second, episodes, plan) | {"bias": top.bias, "linear_rows": np.array(1)}
    linear = plan.linear * top.linear
    linear[0, 0] += plan.trusted / arrays[f"{next(iter(plan.parts))}_gain"][0]

    for name, part in plan.parts.items():
        # Fine detail is whitened as found. Among degraded copies it varies so much that its traces would be evened out.
        used = np.random.default_rng(run.seed).permutation(np.flatnonzero(rows.untouched | (not part.fine)))[:_WHITENED]
        own = columns[name]
        metric = _whitening(
            z[used, own].astype(np.float32), rows.sources[used], rows.weights[used], part.width, run.seed
        )
        arrays |= pack(name, np.vstack([top.first[:, own], linear[:, own], metric * np.sqrt(part.share)]))
    return arrays


def _prototypes(embeddings: np.ndarray, weights: np.ndarray, episodes: Episodes, plan: Plan) -> Arrays:
    """The embedding on its principal axes, sized for the metric; and each class's nearness as a linear function."""
    centre = embeddings.mean(0)
    variances, axes = (each[..., -plan.width :] for each in np.linalg.eigh(np.cov(embeddings.T)))
    scale = np.sqrt(plan.share / variances.sum())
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
