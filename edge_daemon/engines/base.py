"""An engine is a choice of embedder, adapter and head."""

import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from ..features.physical import Box
from ..heads.base import Arrays, Head, Support

# Raise this with any change to what an engine computes from pixels or examples: it voids all that was derived.
CODE_REVISION = b"1"


class Engine(ABC):
    name: str
    fingerprint: str  # of the embedder and the adapter
    multiply_adds: int  # an image, in its networks
    head_setting = ""
    built_in: Head | None = None  # answers with nothing enrolled

    @abstractmethod
    def embed(self, rgb: np.ndarray, faces: Sequence[Box]) -> np.ndarray:
        """The adapter's output for an upright image and the faces in it."""

    @abstractmethod
    def fit(self, support: Support, validate: bool = True) -> Arrays: ...

    @abstractmethod
    def head(self, arrays: Arrays) -> Head: ...

    def copies(self, rgb: np.ndarray) -> list[np.ndarray]:
        """Degraded copies to enrol beside an example."""
        return []

    def nearness(self, vectors: np.ndarray) -> np.ndarray:
        """The part of vectors in which distance means likeness."""
        return vectors

    def contributions(self, rgb: np.ndarray, faces: Sequence[Box], head: Head) -> dict[str, float]:
        """How much of the logit each kind of feature gives."""
        return {"embedding": head.score(self.embed(rgb, faces)).logit}


def fingerprint(*parts: str) -> str:
    return hashlib.sha256(CODE_REVISION + " ".join(parts).encode()).hexdigest()[:16]


def shapley(names: Sequence[str], logit: Callable[[np.ndarray], float]) -> dict[str, float]:
    """Exact Shapley values, given the logit when only the masked kinds of feature differ from their training means.

    With the starting point, they sum to the image's logit.
    """
    count = len(names)
    logits = {mask: logit(np.array(mask)) for mask in itertools.product((False, True), repeat=count)}
    shares = dict.fromkeys(names, 0.0)
    for mask, without in logits.items():
        for at in (at for at in range(count) if not mask[at]):
            shares[names[at]] += (logits[(*mask[:at], True, *mask[at + 1 :])] - without) / (
                count * math.comb(count - 1, sum(mask))
            )
    return shares | {"starting point": logits[(False,) * count]}
