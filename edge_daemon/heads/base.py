"""What every head takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from ..errors import ModelError
from ..labels import REAL
from ..verdicts import Kind, Limits

Arrays: TypeAlias = Mapping[str, np.ndarray]

TELLING = 0.7  # held-out accuracy below which a profile has learned little


@dataclass(frozen=True)
class Support:
    """A profile's examples. A first view is the image as enrolled; any others are degraded copies of it."""

    vectors: np.ndarray  # (examples, views, width)
    labels: Sequence[str]
    taught: np.ndarray | None = None  # the examples that move the score, if not all; the others only name generators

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
    drawn: bool = False  # it is art, a render or a screen, and not a photograph


@dataclass(frozen=True)
class Reference:
    """Vectors of images that a model did not learn from. They hold a head in place away from its examples."""

    vectors: np.ndarray
    members: np.ndarray  # each one's group
    groups: list[tuple[str, bool]]  # a name, and whether they are fake
    recompression: np.ndarray  # rows: what JPEG does to the vector of a lossless real photo

    @property
    def fake(self) -> np.ndarray:
        return np.array([fake for _, fake in self.groups])[self.members]


class Head(ABC):
    """A fitted classifier. It is only named arrays, so it is stored without pickling and runs without its trainer.

    `SCHEMA` gives each array's axes. Axes of one name have one length, and `*` any; a head checks that as it is made.
    """

    SCHEMA: ClassVar[Mapping[str, str]] = {
        "kind": "",
        "generators": "generator",
        "held_out": "example",  # its logit from a fit without it, or NaN
    }
    reference: Reference | None = None

    def __init__(self, arrays: Arrays) -> None:
        lengths: dict[str, int] = {}
        for name, axes in self.SCHEMA.items():
            if name not in arrays or np.ndim(arrays[name]) != len(axes.split()):
                raise ModelError(f"a head needs an array {name!r} with the axes ({axes})")
            for axis, length in zip(axes.split(), np.shape(arrays[name]), strict=True):
                if axis != "*" and lengths.setdefault(axis, length) != length:
                    raise ModelError(f"a head's array {name!r} has {length} along {axis!r}, not {lengths[axis]}")
        self.arrays = arrays
        self.kind = str(arrays["kind"])
        self.generators: list[str] = arrays["generators"].tolist()
        self.held_out = arrays["held_out"]

    @abstractmethod
    def score(self, vector: np.ndarray) -> Score: ...

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return np.array([self.score(vector).logit for vector in vectors])

    def suspects(self, fake: np.ndarray) -> np.ndarray:
        """Which examples the others speak clearly against."""
        return np.where(fake, self.held_out, -self.held_out) < -1.5

    def validated(self, logits: np.ndarray, fake: np.ndarray, vouches: bool) -> "Head":
        """This head, with limits that follow its examples' held-out logits. A head whose slope does so needs none.

        Where the profile's fakes pass for its reals, no score `vouches` for a picture.
        """
        return self

    def with_face(self, picture: float, face: float) -> float:
        """A portrait's logit, given this head's and the face expert's."""
        return picture

    def limits(self, false_alarm_rate: float, miss_rate: float) -> list[Limits]:
        """For each `Kind` of picture."""
        return [Limits(-bound(miss_rate), bound(false_alarm_rate))] * len(Kind)


def bound(rate: float) -> float:
    """The logit that no more than `rate` of the wrong class pass.

    With calibrated scores that are normal in each class, of means ∓m, a logit's deviation is √(2m).
    The rate then holds for every m if the threshold is half the square of the normal quantile.
    """
    return NormalDist().inv_cdf(1 - rate) ** 2 / 2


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
