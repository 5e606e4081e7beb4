"""A composed expert's frozen adapter: from its blocks' values to a zero-shot logit and a metric."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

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


@kernel(*[array("float32", 1)] * 3, brief=True)
def _standardise(x: np.ndarray, mean: np.ndarray, gain: np.ndarray) -> tuple[np.ndarray, float]:
    """The clipped z-scores, and their mean square before clipping."""
    z, power = np.empty(len(x), np.float32), np.float32(0)
    for i in range(len(x)):
        score = (x[i] - mean[i]) * gain[i]
        z[i] = min(max(score, -LIMIT), LIMIT)
        power += score * score
    return z, float(power / len(x))


def pack(name: str, matrix: np.ndarray) -> dict[str, np.ndarray]:
    """A matrix in 8 bits, with a step for each row: reading it from memory is what a product costs."""
    steps = np.abs(matrix).max(1) / 127 + 1e-12
    levels = np.ascontiguousarray(np.round(matrix / steps[:, None]), np.int8)
    return {f"{name}_levels": levels, f"{name}_steps": steps.astype(np.float32)}


class Projected(NamedTuple):
    products: np.ndarray
    strangeness: float  # how far the block lies from the training images: about 1 for a typical one


class Adapter:
    """A hidden layer embeds the standardised blocks. The logit compares the distances from there to the real
    prototype and to the generators', and adds a linear function of the blocks. The metric, in which examples are
    enrolled, is that embedding and a whitening of each block, which keeps what no training generator showed.
    One matrix a block computes all three."""

    def __init__(self, arrays: Mapping[str, np.ndarray], names: Sequence[str]) -> None:
        self._arrays, self._names, self._hidden = arrays, names, len(arrays["bias"])
        self._metric = self._hidden + int(arrays.get("linear_rows", 0))  # where it starts in a block's products

    def __call__(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return self.finish([self.project(name, x) for name, x in zip(self._names, features, strict=True)])

    def project(self, name: str, x: np.ndarray) -> Projected:
        z, power = _standardise(x, self._arrays[f"{name}_mean"], self._arrays[f"{name}_gain"])
        return Projected(self._times(name, z), power)

    def finish(self, blocks: Sequence[Projected]) -> np.ndarray:
        arrays, hidden = self._arrays, self._hidden
        parts, strangeness = [block.products for block in blocks], min(blocks[0].strangeness, 1000)
        active = np.maximum(sum((part[:hidden] for part in parts), arrays["bias"]), 0)
        embedding = self._times("embedding", active) - arrays["centre"]
        nearness = arrays["prototypes"] @ embedding + arrays["offsets"]
        slope, offset = arrays["line"]
        linear = sum(part[hidden : self._metric].sum() for part in parts)
        logit = slope * (np.logaddexp.reduce(nearness[1:]) - nearness[0] + linear) + offset
        return np.concatenate(
            [[logit, strangeness], embedding, *(part[self._metric :] for part in parts)], dtype=np.float32
        )

    def _times(self, name: str, x: np.ndarray) -> np.ndarray:
        return _product(self._arrays[f"{name}_levels"], self._arrays[f"{name}_steps"], x)
