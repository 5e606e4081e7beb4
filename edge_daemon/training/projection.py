"""Fitting the edge engine's adapter to the blocks' features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import torch
from sklearn.utils.extmath import randomized_svd
from torch import nn

from ..features.adapter import LIMIT, pack
from ..features.blocks import NAMES
from .episodes import Episodes
from .loop import Run, warm_cosine
from .loop import fit as minimise

Arrays = dict[str, np.ndarray]

_EPISODES = 8  # in a step
_DROPOUT = 0.1
_SCENE_ONLY = 2  # episodes of a step that see the scene alone, since reposting can erase all that the other blocks see


@dataclass(frozen=True)
class Shape:
    """Tuples have a value for the embedding, then one for each of `blocks.NAMES`. Held-out sources chose them."""

    steps: int
    members: int = 3  # small networks trained side by side, whose errors partly cancel
    hidden: int = 256  # units a member
    outputs: int = 48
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
    first, arrays["bias"], second = _embedding(scores, episodes, shape, run)

    parts = np.split(first, np.cumsum([z.shape[1] for z in scores])[:-1], 1)
    embeddings = (
        np.maximum(sum(z @ part.T for z, part in zip(scores, parts, strict=True)) + arrays["bias"], 0) @ second.T
    )
    arrays |= _prototypes(embeddings, second, episodes, shape)

    for at, (name, z, part) in enumerate(zip(NAMES, scores, parts, strict=True), 1):
        # Fine detail is whitened as found. Among degraded copies it varies so much that its traces would be evened out.
        used = np.flatnonzero(rows.untouched | (name == "scene"))
        used = np.random.default_rng(run.seed).permutation(used)[:12_000]
        metric = _whitening(z[used], rows.sources[used], rows.weights[used], shape.widths[at], run.seed)
        arrays |= pack(name, np.vstack([part, metric * np.sqrt(shape.shares[at])]))
    return arrays


def _embedding(scores: list[np.ndarray], episodes: Episodes, shape: Shape, run: Run) -> list[np.ndarray]:
    """The members as one network: its hidden weights and biases, and its output weights."""
    torch.manual_seed(run.seed)
    x = torch.cat([torch.from_numpy(z).half() for z in scores], 1).to(run.device)
    first = nn.Linear(x.shape[1], shape.members * shape.hidden)
    second = nn.ModuleList(nn.Linear(shape.hidden, shape.outputs, bias=False) for _ in range(shape.members))
    model = nn.ModuleList([first, second]).to(run.device)
    masks = (torch.rand(2048, x.shape[1]) > _DROPOUT).to(run.device) / (1 - _DROPOUT)  # drawn once: it is slow

    def loss(rng: np.random.Generator) -> torch.Tensor:
        drawn = episodes.draw(rng, _EPISODES)
        batch = x[drawn] * masks[rng.integers(len(masks) - len(drawn)) :][: len(drawn)]
        batch[: len(drawn) // _EPISODES * _SCENE_ONLY, scores[0].shape[1] :] = 0
        with run.autocast():
            outputs = [layer(h) for layer, h in zip(second, first(batch).relu().chunk(shape.members, 1), strict=True)]
        return episodes.loss(torch.stack(outputs))

    optimizer = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.5, fused=True)
    minimise("adapter", model, loss, warm_cosine(optimizer, shape.steps), shape.steps, run)
    weight, bias, *rest = (each.detach().cpu().numpy() for each in model.parameters())
    return [weight, bias, scipy.linalg.block_diag(*rest) / np.float32(np.sqrt(shape.members))]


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
