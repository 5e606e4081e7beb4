"""Fitting the edge engine's adapter, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from sklearn.utils.extmath import randomized_svd

from ..features.adapter import LIMIT, pack, unpacked
from ..features.blocks import NAMES

Arrays = dict[str, np.ndarray]
_BATCH = 4096


@dataclass(frozen=True)
class Shape:
    """One value a block, in the order of `blocks.NAMES`, where there are four. All were chosen on held-out sources."""

    components: tuple[int, ...] = (448, 64, 48, 16)
    kernel_shares: tuple[float, ...] = (0.55, 0.055, 0.03, 0.008)  # mean squared length of a block's components
    centres: int = 3000
    ridge: float = 0.05
    metric_widths: tuple[int, ...] = (208, 48, 36, 10)
    metric_shares: tuple[float, ...] = (30, 12, 12, 1.5)  # prior variance of an enrolled logit
    whitening_floor: float = 0.3
    emphasis: tuple[float, ...] = (1, 1.6, 1.6, 1)  # in attribution


def fit(
    blocks: Sequence[np.ndarray], fake: np.ndarray, sources: np.ndarray, weights: np.ndarray, shape: Shape, seed: int
) -> Arrays:
    """`blocks` are (views, width), and the other arrays have a value a view. `weights` sum to 1."""
    arrays, parts, metrics = Arrays(), [], []
    for at, (name, x) in enumerate(zip(NAMES, blocks, strict=True)):
        fitted, part, scale = _components(name, x, weights, shape.components[at], shape.kernel_shares[at], seed)
        arrays |= fitted
        parts.append(part)
        whitening = _whitening(part / scale, sources, weights, shape.whitening_floor, shape.metric_widths[at])
        metrics.append(whitening * np.sqrt(shape.metric_shares[at]) / scale)
    arrays["emphasis"] = np.repeat(np.asarray(shape.emphasis, np.float32), [len(metric) for metric in metrics])
    return (
        arrays
        | pack("metric", scipy.linalg.block_diag(*metrics))
        | _bumps(np.hstack(parts), fake, weights, shape, seed)
    )


def _components(
    name: str, x: np.ndarray, weights: np.ndarray, count: int, share: float, seed: int
) -> tuple[Arrays, np.ndarray, float]:
    weights, z = np.asarray(weights, np.float32), np.array(x, np.float32)
    z -= (mean := weights @ z)
    z *= (gain := 1 / (np.sqrt(np.einsum("i,ij,ij->j", weights, z, z)) + np.float32(0.02)))
    z.clip(-LIMIT, LIMIT, out=z)
    axes = randomized_svd(z * np.sqrt(weights)[:, None], min(count, *z.shape), n_iter=3, random_state=seed)[2]
    scale = float(np.sqrt(share / z.shape[1])) + 1e-9
    arrays = pack(name, axes * scale) | {f"{name}_mean": mean, f"{name}_gain": gain}
    return arrays, z @ unpacked(arrays, name).T, scale


def _whitening(x: np.ndarray, sources: np.ndarray, weights: np.ndarray, floor: float, width: int) -> np.ndarray:
    """Evens out how one source's images and their copies differ. Rows are axes; the mean squared length is 1."""
    within = x.astype(float)
    for source in np.unique(sources):
        within[sources == source] -= x[sources == source].mean(0)
    variances, axes = np.linalg.eigh((within.T * weights) @ within)
    white = axes / np.sqrt(variances.clip(0) + floor)
    variances, axes = np.linalg.eigh(white.T @ ((x.T * weights) @ x) @ white)
    return (white @ axes[:, -width:] / np.sqrt(variances[-width:].sum())).T


def _bumps(x: np.ndarray, fake: np.ndarray, weights: np.ndarray, shape: Shape, seed: int) -> Arrays:
    """Kernel ridge regression on a subset of centres: half drawn at random, then half where that fit was worst."""
    rng, count = np.random.default_rng(seed), min(shape.centres, len(x))
    chosen = rng.choice(len(x), count // 2, replace=False, p=weights)
    need = weights * (np.abs(_regress(x, fake, weights, chosen, shape.ridge)[1]) + 0.05) ** 2
    need[chosen] = 0
    chosen = np.concatenate([chosen, rng.choice(len(x), count - len(chosen), replace=False, p=need / need.sum())])
    return _regress(x, fake, weights, chosen, shape.ridge)[0]


def _regress(
    x: np.ndarray, fake: np.ndarray, weights: np.ndarray, chosen: np.ndarray, ridge: float
) -> tuple[Arrays, np.ndarray]:
    arrays, targets = pack("centres", x[chosen]), np.where(fake, 1.0, -1.0)
    centres = unpacked(arrays, "centres")
    norms, batches = np.square(centres).sum(1), [slice(at, at + _BATCH) for at in range(0, len(x), _BATCH)]

    def bumps(points: np.ndarray) -> np.ndarray:
        return np.exp(2 * points @ centres.T - norms - np.square(points).sum(1, keepdims=True)).astype(float)

    gram, moment = ridge / 6000 * (bumps(centres) + 1e-3 * np.eye(len(centres))), np.zeros(len(centres))
    for batch in batches:
        scaled = bumps(x[batch]) * (roots := np.sqrt(weights[batch]))[:, None]
        gram += scaled.T @ scaled
        moment += (roots * targets[batch]) @ scaled
    heights = scipy.linalg.solve(gram, moment, assume_a="pos")
    errors = np.concatenate([bumps(x[batch]) @ heights for batch in batches]) - targets
    return arrays | {"centre_norms": norms, "heights": np.float32(heights), "offset": np.array(0, np.float32)}, errors
