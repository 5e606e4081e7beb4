"""A small Kolmogorov-Arnold network: two layers, each edge a learned spline on a basis of Gaussian bumps."""

import numpy as np

from .base import Arrays

_KNOTS = np.linspace(-2, 2, 5, dtype=np.float32)[:, None]
_HIDDEN, _STEPS, _RATE, _DECAY = 8, 120, 0.03, 1e-4


def basis(x: np.ndarray) -> np.ndarray:
    """(..., inputs) to (..., functions × inputs): each value itself, and its five bumps."""
    x = x[..., None, :]
    return np.concatenate([x, np.exp(-np.square(x - _KNOTS))], -2).reshape(*x.shape[:-2], -1)


def margin(arrays: Arrays, x: np.ndarray) -> float:
    return float(basis(basis((x - arrays["centre"]) * arrays["gain"]) @ arrays["inner"]) @ arrays["outer"])


def gradients(
    expanded: np.ndarray, fake: np.ndarray, inner: np.ndarray, outer: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the class-balanced logistic loss."""
    hidden = expanded @ inner
    second = basis(hidden)
    errors = (
        (0.5 + 0.5 * np.tanh(second @ outer / 2) - fake)
        / np.where(fake, fake.sum(), (~fake).sum()).astype(hidden.dtype)
        / 2
    )
    offsets, edges = hidden[:, None] - _KNOTS, outer.reshape(-1, hidden.shape[1])
    slopes = edges[0] + (-2 * offsets * np.exp(-np.square(offsets)) * edges[1:]).sum(1)
    return expanded.T @ (errors[:, None] * slopes), second.T @ errors


def fit(x: np.ndarray, fake: np.ndarray) -> Arrays:
    """Full-batch Adam."""
    rng, centre, gain = np.random.default_rng(0), x.mean(0), 1 / np.sqrt(x.var(0) + x.var(0).mean() + 1e-9)
    expanded = basis((x - centre) * gain)
    scale = np.float32(1 / expanded.shape[1])
    shapes = (expanded.shape[1], _HIDDEN), _HIDDEN * (1 + len(_KNOTS))
    inner, outer = weights = [rng.standard_normal(shape, np.float32) * 0.1 for shape in shapes]
    means, powers = [np.zeros_like(w) for w in weights], [np.zeros_like(w) for w in weights]
    for step in range(1, _STEPS + 1):
        for weight, gradient, mean, power in zip(
            weights, gradients(expanded * scale, fake, inner, outer), means, powers, strict=True
        ):
            gradient = gradient + _DECAY * weight / len(weight)
            mean += 0.1 * (gradient - mean)
            power += 0.01 * (gradient**2 - power)
            weight -= _RATE * mean / (1 - 0.9**step) / (np.sqrt(power / (1 - 0.99**step)) + 1e-8)
    return {"centre": centre, "gain": gain, "inner": inner * scale, "outer": outer}
