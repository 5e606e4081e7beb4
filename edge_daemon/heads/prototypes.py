"""FSD's head: class means, and a softmax over negative squared distances."""

import numpy as np

from ..labels import REAL
from .base import Arrays, Head, Score, Support, slope, softmax

_REACH = 3.0  # a generator is named up to this many times its examples' mean squared distance from their prototype


def prototypes(support: Support, labels: list[str]) -> dict[str, np.ndarray]:
    """Each label's mean, and how far from it an image of that label may lie."""
    vectors, members = support.vectors[:, 0], support.members(labels)
    means = (members / members.sum(1, keepdims=True)) @ vectors
    freedom = members.sum() - len(labels)
    scatter = np.square(vectors - members.T @ means)[members.any(0)].sum() / freedom if freedom else np.inf
    return {"prototypes": means.astype(np.float32), "reach": _REACH * scatter * (1 + 1 / members.sum(1))}


def distances(means: np.ndarray, vector: np.ndarray) -> np.ndarray:
    gaps = means - vector
    return np.einsum("ij,ij->i", gaps, gaps)


class Prototypes(Head):
    """The real prototype comes first. The verdict is the nearest prototype's, as in the paper.

    The built-in generators come with a `lean`: by that much the nearest of so many is too near, by chance alone.
    """

    SCHEMA = {**Head.SCHEMA, "prototypes": "class width", "reach": "class", "slope": ""}

    def score(self, vector: np.ndarray) -> Score:
        squared = distances(self.arrays["prototypes"], vector)
        nearest = 1 + int(squared[1:].argmin())
        logit = float(self.arrays["slope"] * (squared[0] - squared[nearest] - self.arrays.get("lean", 0)))
        return Score(
            logit, softmax(-squared[1:].astype(float)), bool(squared[nearest] <= self.arrays["reach"][nearest])
        )


def fit(support: Support, prior_slope: float, built_in: Arrays | None) -> Arrays:
    """A class with no examples is taken from the metadata vectors."""
    labels = sorted(set(support.labels), key=lambda label: (label != REAL, label))
    arrays, generators = prototypes(support, labels), support.generators
    if built_in and REAL not in labels:
        arrays = {key: np.concatenate([built_in[key][:1], own]) for key, own in arrays.items()}
    elif built_in and not generators:
        arrays = {key: np.concatenate([own, built_in[key][1:]]) for key, own in arrays.items()}
        generators = built_in["generators"].tolist()
        arrays["lean"] = np.array(built_in.get("lean", 0.0))

    members = support.members([REAL, *generators]).T
    squared = np.stack([distances(arrays["prototypes"], vector) for vector in support.vectors[:, 0]])
    sizes = members @ members.sum(0)
    squared[members] *= np.where(
        sizes > 1, (sizes / np.maximum(sizes - 1, 1)) ** 2, np.nan
    )  # the mean without that example
    margins = squared[:, 0] - np.fmin.reduce(squared[:, 1:], 1) - arrays.get("lean", 0)
    factor = slope(margins, support.fake, prior_slope)
    return arrays | {
        "kind": np.array("prototypes"),
        "generators": np.array(generators),
        "slope": np.array(factor),
        "held_out": factor * margins,
    }
