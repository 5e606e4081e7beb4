"""The edge engine's head: Bayesian logistic regression whose prior mean is the zero-shot model.

A vector is [zero-shot logit, strangeness, metric coordinates...]. The metric is whitened, so a unit normal
prior on its weights is a fair one. Examples that the zero-shot model already gets right move it little, so one example
does no harm, one class can be enrolled alone, and other generators are not forgotten.
"""

import numpy as np

from .base import Arrays, Head, Score, Support, softmax

LOGIT, STRANGENESS, METRIC = 0, 1, 2  # where a vector's parts start
_COPY_WEIGHT = 0.3
_BIAS_PRIOR = 0.5  # standard deviation, in logits
_MAX_FOLDS = 20
_SUSPECT = -1.0  # held-out logit, on the side of the example's label
_SUSPECT_WEIGHT = 0.1
_FIT_NOISE = 1.0  # one example's scatter about its generator's signature, over the signature's own size


class Bayes(Head):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.weights, self._signatures = arrays["weights"], arrays["signatures"]
        self._bias, self._floor, self._slope, self._strangest, self._sharpness = (
            float(arrays[name]) for name in ("bias", "floor", "slope", "strangest", "sharpness")
        )

    def logit(self, vector: np.ndarray) -> float:
        return self._slope * max(float(vector @ self.weights) + self._bias, float(vector[LOGIT]) - self._floor)

    def score(self, vector: np.ndarray) -> Score:
        likeness = (self._signatures @ signature(vector, self.arrays)).max(0).astype(float)
        best = likeness.argmax()
        fits = bool(likeness[best] >= self.arrays["least_likeness"][best])
        return Score(
            self.logit(vector), softmax(self._sharpness * likeness), fits, bool(vector[STRANGENESS] <= self._strangest)
        )

    def suspects(self, fake: np.ndarray) -> np.ndarray:
        return self.arrays["suspects"]

    def thresholds(self, false_alarm_rate: float) -> tuple[float, float]:
        """From the logits that real images of held-out sources got."""
        rates, logits = self.arrays["alarms"]
        return float(self.arrays["clear"]), max(0.0, float(np.interp(false_alarm_rate, rates, logits)))


def solve(x: np.ndarray, prior: np.ndarray, fake: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The most probable w, for a unit normal prior and logits prior + x·w, by Newton's method with backtracking."""
    sign, w = np.where(fake, 1.0, -1.0), np.zeros(x.shape[1])

    def loss(w: np.ndarray) -> float:
        return float(weights @ np.logaddexp(0, -sign * (prior + x @ w)) + w @ w / 2)

    for _ in range(50):
        p = 0.5 + 0.5 * np.tanh((prior + x @ w) / 2)
        gradient, scaled = x.T @ (weights * (p - fake)) + w, x * np.sqrt(weights * p * (1 - p))[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.eye(len(w)), gradient)
        before = loss(w)
        while loss(w - step) > before + 1e-12:
            step /= 2
        w -= step
        if gradient @ step < 1e-4:
            break
    return w


def signature(vectors: np.ndarray, arrays: Arrays) -> np.ndarray:
    """The direction in which an image lies from the average fake."""
    return _unit(vectors[..., METRIC:] - arrays["centre"])


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.square(x).sum(-1, keepdims=True) + 1e-9)


def signatures(support: Support, arrays: Arrays) -> np.ndarray:
    """(2, generators, width): each generator's mean direction as enrolled, and once degraded."""
    each = signature(support.vectors, arrays)
    return _unit(np.float32(support.members(support.generators)) @ np.stack([each[:, 0], each[:, 1:].sum(1)]))


def fit(support: Support, built_in: Arrays, validate: bool = True) -> Arrays:
    (count, views, _), fake = support.vectors.shape, support.fake
    x = np.column_stack([support.vectors[..., METRIC:].reshape(count * views, -1), np.full(count * views, _BIAS_PRIOR)])
    basis = (
        np.linalg.qr(x.T)[0] if len(x) < x.shape[1] else np.eye(x.shape[1])
    )  # the solution lies in the examples' span
    x, prior, truth = x @ basis, support.vectors[..., LOGIT].ravel(), np.repeat(fake, views)

    def fitted(trust: np.ndarray) -> np.ndarray:
        """The larger class is weighted down to the smaller one's size, or to ten examples, to keep the odds even."""
        sizes = np.where(fake, trust[fake].sum(), trust[~fake].sum())
        balance = np.minimum(1, max(10, sizes.min()) / np.maximum(sizes, 1))
        return solve(x, prior, truth, np.outer(trust * balance, [1, *[_COPY_WEIGHT] * (views - 1)]).ravel())

    floor, slope = float(built_in["enrolled_floor"]), float(built_in["enrolled_slope"])
    held_out, folds = np.full(count, np.nan), np.argsort(np.argsort(support.labels, kind="stable")) % _MAX_FOLDS
    for fold in np.unique(folds) if validate else ():
        rows = np.flatnonzero(out := folds == fold) * views  # an example and its copies leave together
        held_out[out] = slope * np.maximum(prior[rows] + x[rows] @ fitted(1.0 * ~out), prior[rows] - floor)
    suspects = _suspects(np.where(fake, held_out, -held_out), support)
    w = basis @ fitted(np.where(suspects, _SUSPECT_WEIGHT, 1))

    arrays = dict(built_in) | {
        "weights": np.asarray([1, 0, *w[:-1]], np.float32),
        "bias": w[-1] * _BIAS_PRIOR,
        "held_out": held_out,
        "suspects": suspects,
    }
    arrays |= {name: built_in[f"enrolled_{name}"] for name in ("floor", "slope", "clear", "alarms")}
    arrays["strangest"] = np.maximum(built_in["strangest"], 1.25 * support.vectors[..., STRANGENESS].max())
    if generators := support.generators:
        sizes = support.members(generators).sum(1)
        least = built_in["enrolled_likeness"] * np.sqrt((1 + _FIT_NOISE / 10) / (1 + _FIT_NOISE / sizes))
        arrays |= {
            "generators": np.array(generators),
            "signatures": signatures(support, built_in),
            "least_likeness": least,
        }
    return arrays


def _suspects(agreement: np.ndarray, support: Support) -> np.ndarray:
    """The examples that the others speak against, but at most a fifth of a label: more is a lesson, not a slip."""
    suspects = np.zeros(len(agreement), bool)
    for members in support.members(sorted(set(support.labels))):
        worst = np.flatnonzero(members)[np.argsort(agreement[members])][: members.sum() // 5]
        suspects[worst] = agreement[worst] < min(_SUSPECT, np.median(agreement[members]) - 3)
    return suspects
