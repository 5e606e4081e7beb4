"""The composed engines' head: Bayesian logistic regression whose prior mean is the zero-shot model.

A vector is [zero-shot logit, strangeness, metric coordinates...]. The metric is whitened, so a unit normal
prior on its weights is a fair one. Examples that the zero-shot model already gets right move it little, so one example
does no harm, and one class can be enrolled alone.
"""

from statistics import NormalDist

import numpy as np

from ..verdicts import Kind, Limits
from .base import TELLING, Arrays, Head, Reference, Score, Support, bound, softmax

LOGIT, STRANGENESS, METRIC = 0, 1, 2  # where a vector's parts start
_COPY_WEIGHT = 0.3
_ANCHOR_LOGIT = 1.5
_ANCHORS = (6, 3, 60)  # examples that the real and the fake reference images, and the recompressions, each weigh
_BIAS_PRIOR = 0.5  # standard deviation, in logits
_MAX_FOLDS = 20
_VALIDATED_FROM = 4  # examples a class
_USUAL_SPREAD = 1.2  # of a class's logits
_SURE = 2.0  # log odds that a sure verdict needs, as the examples' own held-out logits give them
_UNREACHED = -1000.0  # a logit
_SUSPECT = -1.0  # held-out logit, on the side of the example's label
_BLATANT = 4.0  # and on the other side
_SUSPECT_WEIGHT = 0.1
_FIT_NOISE = 1.0  # one example's scatter about its generator's signature, over the signature's own size


_CALIBRATION = {  # each has a twin, `enrolled_NAME`, which takes its place once examples are enrolled
    "floor": "",  # by which enrolment may lower an image's zero-shot logit, and no more: that would be forgetting
    "slope": "",
    "vote": "pair",  # the weights of this logit and of the face's, in a portrait
    "alarms": "* rate",  # rates, then for each Kind (or for all) the logits that so many held-out reals passed
    "misses": "* rate",  # the same for fakes, from below
}


class Bayes(Head):
    SCHEMA = {
        **Head.SCHEMA,
        **_CALIBRATION,
        **{f"enrolled_{name}": axes for name, axes in _CALIBRATION.items()},
        "weights": "width",
        "bias": "",
        "art": "width",  # a vector is art if its product with this passes `art_bias`
        "art_bias": "",
        "strangest": "",
        "centre": "metric",
        "signatures": "view generator metric",
        "sharpness": "",
        "least_likeness": "generator",
        "enrolled_likeness": "",
        "validation": "class figure",  # of the real and the fake examples' held-out logits: count, mean, deviation
    }

    def __init__(self, arrays: Arrays, reference: Reference | None = None) -> None:
        super().__init__(arrays)
        self.reference = reference
        self.weights, self._signatures = arrays["weights"], arrays["signatures"]
        self._bias, self._floor, self._slope, self._strangest, self._sharpness = (
            float(arrays[name]) for name in ("bias", "floor", "slope", "strangest", "sharpness")
        )
        self._art, self._art_bias, self._vote = arrays["art"], float(arrays["art_bias"]), arrays["vote"].tolist()

    def logit(self, vector: np.ndarray) -> float:
        return self._slope * max(float(vector @ self.weights) + self._bias, float(vector[LOGIT]) - self._floor)

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return self._slope * np.maximum(vectors @ self.weights + self._bias, vectors[:, LOGIT] - self._floor)

    def score(self, vector: np.ndarray) -> Score:
        likeness = (self._signatures @ signature(vector, self.arrays)).max(0).astype(float)
        best = likeness.argmax()
        fits = bool(likeness[best] >= self.arrays["least_likeness"][best])
        familiar, drawn = bool(vector[STRANGENESS] <= self._strangest), bool(vector @ self._art > self._art_bias)
        return Score(self.logit(vector), softmax(self._sharpness * likeness), fits, familiar, drawn)

    def suspects(self, fake: np.ndarray) -> np.ndarray:
        return self.arrays["suspects"]

    def validated(self, logits: np.ndarray, fake: np.ndarray, vouches: bool) -> "Bayes":
        sides = [logits[np.isfinite(logits) & side] for side in (~fake, fake)]
        figures = [(len(each), np.median(each), each.std()) if len(each) else (0, 0, 0) for each in sides]
        misses = self.arrays["misses"].copy()
        if not vouches:
            misses[1:] = _UNREACHED
        return Bayes({**self.arrays, "validation": np.array(figures, float), "misses": misses}, self.reference)

    def with_face(self, picture: float, face: float) -> float:
        return float(self._vote[0] * picture + self._vote[1] * face)

    def limits(self, false_alarm_rate: float, miss_rate: float) -> list[Limits]:
        """From the logits that images of held-out sources got. Neither limit may contradict p_fake."""

        def at(rate: float, table: np.ndarray) -> np.ndarray:
            return np.resize([np.interp(rate, table[0], logits) for logits in table[1:]], len(Kind))

        real, fake = at(miss_rate, self.arrays["misses"]), at(false_alarm_rate, self.arrays["alarms"])
        own = _validated(self.arrays["validation"], false_alarm_rate, miss_rate)
        real, fake = np.minimum(real, own.real), np.maximum(fake, own.fake)
        return list(map(Limits, np.minimum(real, 0).tolist(), np.maximum(fake, 0).tolist()))


def _validated(validation: np.ndarray, false_alarm_rate: float, miss_rate: float) -> Limits:
    """The limits that the examples themselves call for. The less they can be told apart, the wider `unsure` is."""
    (reals, low, _), (fakes, high, _) = validation
    if min(reals, fakes) < _VALIDATED_FROM:
        return Limits(0, 0)
    variance = (validation[:, 0] @ validation[:, 2] ** 2 + _USUAL_SPREAD**2 * 6) / (reals + fakes + 6)
    alarm, miss = (NormalDist().inv_cdf(1 - rate) * variance**0.5 for rate in (false_alarm_rate, miss_rate))
    odds = variance * _SURE / max(high - low, 1e-3)  # how far from their middle one class is that much the likelier
    return Limits(min(high - miss, (low + high) / 2 - odds), max(low + alarm, (low + high) / 2 + odds))


def completed(arrays: Arrays) -> Arrays:
    """A stored built-in head in today's schema. Format 1 had one `clear` limit, which stands for a miss rate of 5%."""
    if "clear" not in arrays:
        return arrays
    added = {"art": np.zeros_like(arrays["weights"]), "art_bias": np.array(1.0), "validation": np.zeros((2, 3))}
    for prefix in ("", "enrolled_"):
        rates = arrays["alarms"][0]
        added[f"{prefix}misses"] = np.stack([rates, [arrays[f"{prefix}clear"] * bound(r) / bound(0.05) for r in rates]])
        added[f"{prefix}vote"] = np.array([1.0, 0.0])
    return {**arrays, **added}


def solve(x: np.ndarray, prior: np.ndarray, fake: np.ndarray, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The most probable w, for a unit normal prior and logits prior + x·w, by Newton's method with backtracking.

    `fake` is each row's truth, or its probability.
    """
    w = start.copy()

    def loss(w: np.ndarray) -> float:
        logits = prior + x @ w
        return float(weights @ (np.logaddexp(0, logits) - fake * logits) + w @ w / 2)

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


def fit(support: Support, built_in: Arrays, validate: bool = True, reference: Reference | None = None) -> Arrays:
    (count, views, _), fake = support.vectors.shape, support.fake
    x = np.column_stack([support.vectors[..., METRIC:].reshape(count * views, -1), np.full(count * views, _BIAS_PRIOR)])
    prior, truth, anchors = support.vectors[..., LOGIT].ravel(), np.repeat(fake, views), np.empty(0)
    span = x  # only the examples' span may move, and the direction of recompression
    if reference:
        held, leaning, anchors = _anchors(reference)
        span, x = np.vstack([x, held[len(reference.vectors) :].sum(0)]), np.vstack([x, held])
        prior, truth = np.concatenate([prior, leaning]), np.concatenate([truth, 1 / (1 + np.exp(-leaning))])
    basis = np.linalg.qr(span.T)[0] if len(span) < x.shape[1] else np.eye(x.shape[1])
    x = x @ basis

    def fitted(trust: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The larger class is weighted down to the smaller one's size, or to ten examples, to keep the odds even."""
        trust = trust if support.taught is None else trust * support.taught
        sizes = np.where(fake, trust[fake].sum(), trust[~fake].sum())
        balance = np.minimum(1, max(10, sizes.min()) / np.maximum(sizes, 1))
        weights = np.outer(trust * balance, [1, *[_COPY_WEIGHT] * (views - 1)]).ravel()
        return solve(x, prior, truth, np.concatenate([weights, anchors]), start)

    whole = fitted(np.ones(count), np.zeros(x.shape[1]))  # from which the other fits are a step or two
    floor, slope = float(built_in["enrolled_floor"]), float(built_in["enrolled_slope"])
    folds = np.argsort(np.argsort(support.labels, kind="stable")) % _MAX_FOLDS

    def each_left_out(trust: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The examples' held-out logits, and the suspects."""
        logits = np.full(count, np.nan)
        for fold in np.unique(folds) if validate else ():
            rows = np.flatnonzero(out := folds == fold) * views  # an example and its copies leave together
            logits[out] = slope * np.maximum(prior[rows] + x[rows] @ fitted(trust * ~out, whole), prior[rows] - floor)
        return logits, _suspects(np.where(fake, logits, -logits), support)

    held_out, suspects = each_left_out(np.ones(count))
    if (blatant := suspects & (np.abs(held_out) > _BLATANT)).any():  # it has cast doubt on sound examples too
        held_out, suspects = each_left_out(np.where(blatant, _SUSPECT_WEIGHT, 1))
    w = basis @ fitted(np.where(suspects, _SUSPECT_WEIGHT, 1), whole)

    arrays = dict(built_in) | {
        "weights": np.asarray([1, 0, *w[:-1]], np.float32),
        "bias": w[-1] * _BIAS_PRIOR,
        "held_out": held_out,
        "suspects": suspects,
    }
    arrays |= {name: built_in[f"enrolled_{name}"] for name in _CALIBRATION}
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


def _anchors(reference: Reference) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, logits and weights that are met exactly at w = 0, and so only resist a change: of a reference image's
    score, or of the gap between a lossless photo's and its JPEG's. The latter is how a file format would be learned."""
    sizes = np.bincount(kinds := np.r_[reference.fake, [2] * len(reference.recompression)].astype(int))
    rows = np.vstack([reference.vectors, reference.recompression])[:, METRIC:]
    leaning = np.array([-_ANCHOR_LOGIT, _ANCHOR_LOGIT, 0])[kinds]
    return np.column_stack([rows, _BIAS_PRIOR * (kinds < 2)]), leaning, np.array(_ANCHORS)[kinds] / sizes[kinds]


def _suspects(agreement: np.ndarray, support: Support) -> np.ndarray:
    """The examples that the others speak against, but at most a fifth of a label: more is a lesson, not a slip.

    Where the others cannot be told apart themselves, only a blatant case counts.
    """
    suspects = np.zeros(len(agreement), bool)
    for members in support.members(sorted(set(support.labels))):
        worst = np.flatnonzero(members)[np.argsort(agreement[members])][: members.sum() // 5]
        suspects[worst] = agreement[worst] < min(_SUSPECT, np.median(agreement[members]) - 3)
    return suspects if np.mean(agreement[~suspects] > 0) >= TELLING else suspects & (agreement < -_BLATANT)
