"""What every head takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np

from ..labels import REAL

Arrays: TypeAlias = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Support:
    """A profile's examples. A first view is the image as enrolled; any others are degraded copies of it."""

    vectors: np.ndarray  # (examples, views, width)
    labels: Sequence[str]

    @property
    def fake(self) -> np.ndarray:
        return np.array([label != REAL for label in self.labels])

    @property
    def generators(self) -> list[str]:
        return sorted(set(self.labels) - {REAL})

    def members(self, labels: Sequence[str]) -> np.ndarray:
        """(labels, examples): whether an example has a label."""
        return np.array(labels, str)[:, None] == np.array(self.labels, str)


class Score(NamedTuple):
    logit: float  # of "generated", at even prior odds
    shares: np.ndarray  # of the head's generators, given that it is generated
    fits: bool  # the likeliest generator is near enough to be named
    familiar: bool = True  # the image is like something that the head has seen


class Head(ABC):
    """A fitted classifier. It is only named arrays, so it is stored without pickling and runs without its trainer.

    Every head has `kind`, `generators`, and `held_out`: each example's logit from a fit without it, or NaN.
    """

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.kind = str(arrays["kind"])
        self.generators: list[str] = arrays["generators"].tolist()
        self.held_out = arrays["held_out"]

    @abstractmethod
    def score(self, vector: np.ndarray) -> Score: ...

    def suspects(self, fake: np.ndarray) -> np.ndarray:
        """Which examples the others speak clearly against."""
        return np.where(fake, self.held_out, -self.held_out) < -1.5

    def thresholds(self, false_alarm_rate: float) -> tuple[float, float]:
        """The logits below which the verdict is real, and above which it is fake.

        With calibrated scores that are normal in each class, of means ∓m, a logit's deviation is √(2m).
        The rate then holds for every m if the threshold is half the square of the normal quantile.
        """
        return -1.0, max(0.0, NormalDist().inv_cdf(1 - false_alarm_rate) ** 2 / 2)


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(initial=-np.inf))
    return weights / weights.sum()


def slope(margins: np.ndarray, fake: np.ndarray, prior: float) -> float:
    """The factor that makes logits of held-out margins: Platt's method through the origin, held near `prior`."""
    known = np.isfinite(margins)
    margins, fake = margins[known], fake[known]
    if fake.all() or not fake.any():
        return prior
    sizes = np.where(fake, fake.sum(), (~fake).sum())
    candidates = prior * np.geomspace(0.02, 5, 80)
    signed = candidates[:, None] * np.where(fake, margins, -margins)
    losses = (np.logaddexp(0, -signed) + signed / (sizes + 2)) @ (len(fake) / 2 / sizes)
    return float(candidates[np.argmin(losses + np.log(candidates / prior) ** 2 / 2)])
