"""An engine is a face finder and a set of experts. An expert turns one kind of region into a vector, and fits heads."""

import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from ..features.layout import Box
from ..heads.base import Arrays, Head, Support
from ..imaging.frames import Pixels

T = TypeVar("T")

# Raise this with any change to what an engine computes from pixels or examples: it voids all that was derived.
CODE_REVISION = b"5"

PICTURE, FACE = "picture", "face"  # the experts' names


class Aside(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Callable[[], T]:
        """Offer work to a spare core. Calling the result gives its outcome, and does it there if none has begun it."""


def later(work: Callable[[], T]) -> Callable[[], T]:
    """The `Aside` of a board with no core to spare."""
    return work


def gathered(pending: Sequence[Callable[[], T]]) -> list[T]:
    """Last first, since spare cores start from the other end."""
    return [each() for each in reversed(pending)][::-1]


class FaceFinder(Protocol):
    def __call__(self, rgb: Pixels, thorough: bool = False) -> list[Box]:
        """Faces, largest first. A `thorough` search finds smaller ones too."""


class Expert(ABC):
    built_in: Head | None = None  # answers with nothing enrolled

    @abstractmethod
    def embed(self, rgb: Pixels, faces: Sequence[Box]) -> np.ndarray:
        """The adapter's output for an upright image and the faces in it. A face expert looks at the first."""

    def begin(self, rgb: Pixels, aside: Aside) -> Callable[[Sequence[Box]], np.ndarray]:
        """`embed` in two steps: what needs no faces is set aside now, and the result is called once they are known."""
        return partial(self.embed, rgb)

    @abstractmethod
    def fit(self, support: Support, validate: bool = True) -> Arrays: ...

    @abstractmethod
    def head(self, arrays: Arrays) -> Head: ...

    def copies(self, rgb: np.ndarray, faces: Sequence[Box]) -> list[tuple[np.ndarray, list[Box]]]:
        """Degraded copies to enrol beside an example, each with where the faces are in it."""
        return []

    def nearness(self, vectors: np.ndarray) -> np.ndarray:
        """The part of vectors in which distance means likeness."""
        return vectors

    def contributions(self, rgb: np.ndarray, faces: Sequence[Box], head: Head) -> dict[str, float]:
        """How much of the logit each kind of feature gives."""
        return {"embedding": head.score(self.embed(rgb, faces)).logit}


@dataclass(frozen=True)
class Engine:
    name: str
    fingerprint: str  # of the finder and the experts
    finder: FaceFinder
    experts: Mapping[str, Expert]  # always one for the PICTURE; without one for a FACE, faces are judged on request
    multiply_adds: int  # in its networks, for a square picture with one face
    checksum: str  # of the model alone, as `bundles.checksum` gives it
    head_setting: str = ""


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
