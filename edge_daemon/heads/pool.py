"""The decoupled paper's classifiers, and its choice among them by leave-one-out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import kan, trees
from .base import Arrays, Head, Score, Support, slope, softmax
from .prototypes import distances, prototypes

AUTO = ("svm", "forest", "xgboost")  # a tie goes to the earlier
_CHOOSING_FROM = 5  # examples a class
_MAX_FOLDS = 20  # past 20 examples several are left out at a time, so that the time grows as one fit's does


def _svm(x: np.ndarray, fake: np.ndarray) -> Arrays:
    from sklearn.svm import SVC

    gamma = 1 / (x.var(0).sum() * 2 + 1e-9)
    model = SVC(C=3, gamma=gamma, class_weight="balanced").fit(x, fake)
    return {
        "vectors": np.float32(model.support_vectors_),
        "weights": model.dual_coef_[0],
        "bias": model.intercept_,
        "gamma": np.array(gamma),
    }


def _svm_margin(arrays: Arrays, x: np.ndarray) -> float:
    return float(np.exp(-arrays["gamma"] * distances(arrays["vectors"], x)) @ arrays["weights"] + arrays["bias"][0])


class Classifier(NamedTuple):
    fit: Callable[[np.ndarray, np.ndarray], Arrays]
    margin: Callable[[Arrays, np.ndarray], float]
    slope: float  # from margin to logit, before the examples have their say


KINDS = {
    "forest": Classifier(lambda x, fake: trees.from_forest(trees.forest(x, fake)), trees.margin, 4),
    "svm": Classifier(_svm, _svm_margin, 3),
    "xgboost": Classifier(lambda x, fake: trees.from_xgboost(trees.xgboost(x, fake)), trees.margin, 1),
    "lightgbm": Classifier(lambda x, fake: trees.from_lightgbm(trees.lightgbm(x, fake)), trees.margin, 1),
    "catboost": Classifier(lambda x, fake: trees.from_catboost(trees.catboost(x, fake)), trees.margin, 1),
    "kan": Classifier(kan.fit, kan.margin, 0.5),
}


class Pooled(Head):
    """A classifier says whether an image is generated, and prototypes say by which generator."""

    SCHEMA = {**Head.SCHEMA, "prototypes": "generator width", "reach": "generator", "slope": ""}

    def score(self, vector: np.ndarray) -> Score:
        logit = float(self.arrays["slope"]) * KINDS[self.kind].margin(self.arrays, vector)
        squared = distances(self.arrays["prototypes"], vector).astype(float)
        nearest = squared.argmin()
        return Score(
            logit,
            softmax(-20 * squared / (squared[nearest] + 1e-9)),
            bool(squared[nearest] <= self.arrays["reach"][nearest]),
        )


def held_out_margins(kind: Classifier, x: np.ndarray, fake: np.ndarray) -> np.ndarray:
    margins, folds = np.full(len(x), np.nan), np.argsort(np.argsort(fake, kind="stable")) % _MAX_FOLDS
    for fold in np.unique(folds):
        kept = folds != fold
        if fake[kept].any() and not fake[kept].all():
            arrays = kind.fit(x[kept], fake[kept])
            margins[~kept] = [kind.margin(arrays, each) for each in x[~kept]]
    return margins


def fit(support: Support, head: str, validate: bool = True) -> Arrays:
    """Without `validate`, a head that needs no choosing skips leave-one-out and keeps its prior slope."""
    x, fake = np.ascontiguousarray(support.vectors[:, 0]), support.fake
    names = (head,) if head != "auto" else AUTO if min(fake.sum(), (~fake).sum()) >= _CHOOSING_FROM else ("forest",)
    best, margins, name = -1.0, np.full(len(x), np.nan), names[0]
    for candidate in names if validate or len(names) > 1 else ():
        held_out = held_out_margins(KINDS[candidate], x, fake)
        accuracy = ((held_out[fake] > 0).mean() + (held_out[~fake] <= 0).mean()) / 2
        if accuracy > best:
            best, margins, name = accuracy, held_out, candidate
        if best == 1:
            break
    factor = slope(margins, fake, KINDS[name].slope)
    common = {
        "kind": np.array(name),
        "generators": np.array(support.generators),
        "slope": np.array(factor),
        "held_out": factor * margins,
    }
    return {**KINDS[name].fit(x, fake), **prototypes(support, support.generators), **common}
