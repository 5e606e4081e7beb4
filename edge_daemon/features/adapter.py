"""The edge engine's frozen adapter: from the blocks' 7,700 values to a zero-shot logit and a whitened metric."""

from collections.abc import Mapping, Sequence

import numpy as np

from .blocks import NAMES
from .jit import array, kernel

LIMIT = 6  # standard deviations at which a feature is clipped


@kernel(array("int8", 2), array("float32", 1), array("float32", 1))
def _product(levels: np.ndarray, steps: np.ndarray, x: np.ndarray) -> np.ndarray:
    out = np.empty(len(levels), np.float32)
    for i in range(len(levels)):
        row, total = levels[i], np.float32(0)
        for j in range(len(x)):
            total += np.float32(row[j]) * x[j]
        out[i] = total * steps[i]
    return out


def pack(name: str, matrix: np.ndarray) -> dict[str, np.ndarray]:
    """A matrix in 8 bits, with a step for each row: reading it from memory is what a product costs."""
    steps = np.abs(matrix).max(1) / 127 + 1e-12
    return {
        f"{name}_levels": np.ascontiguousarray(np.round(matrix / steps[:, None]), np.int8),
        f"{name}_steps": np.asarray(steps, np.float32),
    }


def unpacked(arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    return arrays[f"{name}_levels"] * arrays[f"{name}_steps"][:, None]


class Adapter:
    """Each block is standardised and reduced to its principal components. On those, Gaussian bumps around training
    images give the zero-shot logit, and a whitening gives the coordinates in which examples are enrolled."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays

    def __call__(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return self.finish(*self.project(features))

    def project(self, features: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
        """Each block's components, and how far the scene lies from the training images (about 1 for a typical one)."""
        scores = [
            (x - self._arrays[f"{name}_mean"]) * self._arrays[f"{name}_gain"]
            for name, x in zip(NAMES, features, strict=True)
        ]
        parts = [
            self._times(name, np.minimum(np.maximum(z, -LIMIT), LIMIT)) for name, z in zip(NAMES, scores, strict=True)
        ]
        return parts, min(float(scores[0] @ scores[0]) / len(scores[0]), 1000)

    def finish(self, parts: Sequence[np.ndarray], strangeness: float) -> np.ndarray:
        x = np.concatenate(parts)
        bumps = np.exp(2 * self._times("centres", x) - self._arrays["centre_norms"] - x @ x)
        logit = bumps @ self._arrays["heights"] + self._arrays["offset"]
        return np.concatenate([np.asarray([logit, strangeness], np.float32), self._times("metric", x)])

    def _times(self, name: str, x: np.ndarray) -> np.ndarray:
        return _product(self._arrays[f"{name}_levels"], self._arrays[f"{name}_steps"], x)
