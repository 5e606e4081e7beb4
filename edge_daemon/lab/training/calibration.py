"""Calibrating the edge engine on images that shaped none of its weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from ...heads import bayes
from ...heads.base import Support
from ...labels import REAL
from ..evaluation.episodes import draw
from .projection import Arrays

RATES = np.array([0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5])
_FLOOR = 2.5  # enrolment may lower an image's zero-shot logit by this much, and no more: that would be forgetting
_CLEAR, _ENROLLED_CLEAR = -1.3, -1.5  # logits below which the verdict is real
_SHOTS, _EPISODES = 10, 4
_NAMED = 0.9  # share of a generator's images that should be near enough to be named


@dataclass(frozen=True)
class HeldOut:
    vectors: np.ndarray  # (images, views, width): as found, the enrolment's copies, retouched, after a usual history
    labels: np.ndarray
    sources: np.ndarray
    groups: np.ndarray

    @property
    def fake(self) -> np.ndarray:
        return self.labels != REAL

    @property
    def asked(self) -> np.ndarray:
        return self.vectors[:, [0, -1]]

    def episodes(self, shots: int, count: int, seed: int) -> Iterator[tuple[Support, np.ndarray, np.ndarray]]:
        """Each generated source beside the two reals most like it: (support, their other images, the rest)."""
        rng, groups = np.random.default_rng(seed), self.groups.tolist()
        members = {source: np.flatnonzero(self.sources == source) for source in np.unique(self.sources)}
        looks = {source: self.vectors[rows, -1, bayes.METRIC :].mean(0) for source, rows in members.items()}
        for source in np.unique(self.sources[self.fake]):
            reals = sorted(
                np.unique(self.sources[~self.fake]), key=lambda real: float(np.linalg.norm(looks[real] - looks[source]))
            )
            for real in reals[:2] * count:
                drawn = [
                    draw(groups, members[each].tolist(), min(shots, len(members[each]) // 2), rng)
                    for each in (real, source)
                ]
                if drawn[0] and drawn[1]:
                    rows, own = drawn[0] + drawn[1], np.isin(self.sources, [real, source])
                    unused = ~np.isin(self.groups, self.groups[rows])
                    if len(set(self.fake[own & unused])) == 2:
                        yield Support(self.vectors[rows, :-2], self.labels[rows].tolist()), own & unused, ~own & unused


def zero_shot_line(held: HeldOut) -> np.ndarray:
    """The slope and offset that make a logit of the adapter's raw score."""
    scores = held.asked[..., bayes.LOGIT].reshape(-1, 1)
    model = LogisticRegression(C=10, class_weight="balanced").fit(scores, held.fake.repeat(2))
    return np.array([max(model.coef_[0, 0], 0.01), model.intercept_[0]], np.float32)


def built_in(vectors: np.ndarray, labels: Sequence[str]) -> Arrays:
    """The zero-shot head over the training images' vectors, before it is calibrated."""
    support, weights = Support(vectors, labels), np.zeros(vectors.shape[-1], np.float32)
    weights[bayes.LOGIT] = 1
    members, metric = support.members(support.generators), vectors[..., bayes.METRIC :]
    if len(members) < 4:  # the average of a few generators is too near each of them
        centre = metric.mean((0, 1))
    else:
        centre = (members / members.sum(1, keepdims=True)).mean(0, np.float32) @ metric.mean(1)
    numbers = {
        "bias": 0,
        "floor": 0,
        "slope": 1,
        "clear": _CLEAR,
        "strangest": np.inf,
        "sharpness": 10,
        "enrolled_floor": _FLOOR,
        "enrolled_slope": 1,
        "enrolled_clear": _ENROLLED_CLEAR,
        "enrolled_likeness": 0,
        "enrolled_alarms": 0,
    }
    head = {
        "kind": np.array("bayes"),
        "generators": np.array(support.generators),
        "held_out": np.empty(0),
        "weights": weights,
        "centre": centre,
        **{name: np.array(value, float) for name, value in numbers.items()},
    }
    return head | {"signatures": bayes.signatures(support, head)}


def logits(head: Mapping[str, np.ndarray], vectors: np.ndarray) -> np.ndarray:
    scorer = bayes.Bayes(head)
    return np.array([scorer.logit(vector) for vector in vectors.reshape(-1, vectors.shape[-1])]).reshape(
        vectors.shape[:-1]
    )


def constants(held: HeldOut, head: Arrays, seed: int) -> Arrays:
    """What a head needs besides its weights: slopes, thresholds, and the bounds of the familiar."""
    own, truth, weights, reals, likeness = [], [], [], [], []
    for support, queries, others in held.episodes(_SHOTS, _EPISODES, seed):
        fitted = bayes.fit(support, head, validate=False)
        scores, fake = logits(fitted, held.asked[queries]), held.fake[queries]
        own.append(scores.ravel())
        truth.append(fake.repeat(2))
        weights.append(1 / np.where(fake, fake.sum(), (~fake).sum()).repeat(2))
        # Half the false alarms that matter come from the enrolled camera, and half from others.
        strangers = np.random.default_rng(len(own)).permutation(np.flatnonzero(others & ~held.fake))[: (~fake).sum()]
        reals += [scores[~fake].ravel(), logits(fitted, held.asked[strangers]).ravel()]
        likeness.append(_likeness(fitted, held.asked[queries & held.fake]).ravel())
    model = LogisticRegression(C=10, fit_intercept=False).fit(
        np.concatenate(own)[:, None], np.concatenate(truth), np.concatenate(weights)
    )
    slope = max(float(model.coef_[0, 0]), 0.1)

    known = held.fake & np.isin(held.labels, head["generators"])
    alike = _likeness(head, held.asked[known]).reshape(-1, len(head["generators"]))
    right = np.searchsorted(head["generators"], held.labels[known]).repeat(2)
    candidates = np.geomspace(3, 60, 40)
    losses = [np.mean(np.log(np.exp(c * alike).sum(1)) - c * alike[np.arange(len(right)), right]) for c in candidates]
    conditions = held.vectors[~held.fake][:, [0, -2, -1], bayes.LOGIT]  # a rate must hold for the worst of them
    return {
        "alarms": np.stack([RATES, np.quantile(conditions, 1 - RATES, 0).max(1)]),
        "enrolled_alarms": np.stack([RATES, slope * np.quantile(np.concatenate(reals), 1 - RATES)]),
        "enrolled_slope": np.array(slope),
        "enrolled_likeness": np.quantile(np.concatenate(likeness), 1 - _NAMED),
        "built_in_likeness": np.quantile(alike.max(1), 0.25),  # with so many generators, one is always fairly near
        "sharpness": candidates[np.argmin(losses)],
        "strangest": 1.1 * np.quantile(held.asked[..., bayes.STRANGENESS], 0.99),
    }


def _likeness(head: Mapping[str, np.ndarray], vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...w,vgw->...vg", bayes.signature(vectors, head), head["signatures"]).max(-2)


def figures(held: HeldOut, head: Arrays, seed: int) -> dict[str, float]:
    """Balanced accuracy on the held-out images, in percent, as found and after a random history."""

    def accuracy(scores: np.ndarray, fake: np.ndarray) -> np.ndarray:
        return 50 * ((scores[fake] > 0).mean(0) + (scores[~fake] <= 0).mean(0))

    zero = accuracy(held.asked[..., bayes.LOGIT], held.fake)
    ten = np.mean(
        [
            accuracy(logits(bayes.fit(s, head, False), held.asked[q]), held.fake[q])
            for s, q, _ in held.episodes(_SHOTS, _EPISODES, seed)
        ],
        0,
    )
    return {
        name: round(float(value), 1)
        for name, value in zip(("zero_found", "zero_degraded", "found", "degraded"), (*zero, *ten), strict=True)
    }
