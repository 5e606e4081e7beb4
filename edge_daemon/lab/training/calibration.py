"""Calibrating a composed engine on images that shaped none of its weights."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ... import verdicts
from ...engines.base import FACE, PICTURE
from ...heads import bayes
from ...heads.base import Reference, bound
from ...labels import ALTERED, FAKE, REAL
from ...verdicts import Kind
from . import reference
from .cases import Cases
from .histories import ASKED
from .projection import Arrays

RATES = np.array([0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5])
_FLOOR = 2.5
_ENOUGH = 60  # rows of a kind, below which it takes the limits of all kinds together
_EPISODES = 2
_NAMED = 0.9  # share of a generator's images that should be near enough to be named

Heads: TypeAlias = Mapping[str, Arrays]  # by expert


@dataclass(frozen=True)
class Rehearsal:
    """Heads that never saw these cases."""

    cases: Cases
    heads: Heads


def built_in(vectors: np.ndarray, labels: np.ndarray, untouched: np.ndarray, art: np.ndarray) -> Arrays:
    """The zero-shot head over vectors of training images, before it is calibrated."""
    known = Counter(labels[labels != REAL].tolist())
    names = sorted(name for name, count in known.items() if name != FAKE and count >= 20) or sorted(known)
    means = [vectors[labels == name, bayes.METRIC :].mean(0) for name in names]
    # The average of a few generators is too near each of them.
    head = {"centre": np.mean(means, 0) if len(names) >= 4 else vectors[:, bayes.METRIC :].mean(0)}
    each = bayes.signature(vectors, head)
    members = [[(labels == name) * (side + 0.01) for name in names] for side in (untouched, ~untouched)]
    signatures = np.array(members, np.float32) @ each
    head["signatures"] = signatures / np.linalg.norm(signatures, axis=-1, keepdims=True)

    head["art"], head["art_bias"], real = np.zeros(vectors.shape[1], np.float32), np.array(1.0), labels == REAL
    if min(art.sum(), (real & ~art).sum()) >= _ENOUGH:
        probe = LogisticRegression(C=0.1, class_weight={0: 1, 1: 3}).fit(vectors[real, bayes.METRIC :], art[real])
        head["art"][bayes.METRIC :], head["art_bias"] = probe.coef_[0], -probe.intercept_[0]

    plain = {"slope": 1, "vote": (1, 0), "alarms": (RATES, [bound(rate) for rate in RATES])}
    plain["misses"] = RATES, [-bound(rate) for rate in RATES]
    numbers = {**plain, **{f"enrolled_{name}": value for name, value in plain.items()}, "validation": np.zeros((2, 3))}
    numbers |= {"bias": 0, "floor": 0, "enrolled_floor": _FLOOR, "strangest": np.inf, "sharpness": 10}
    numbers |= {"enrolled_likeness": 0, "least_likeness": np.zeros(len(names)), "held_out": ()}
    head |= {name: np.array(value, float) for name, value in numbers.items()}
    weights = np.eye(1, vectors.shape[1], bayes.LOGIT, np.float32)[0]
    return head | {"kind": np.array("bayes"), "generators": np.array(names), "weights": weights}


class Asked:
    """The rehearsals' questions, side by side."""

    def __init__(self, rehearsals: Sequence[Rehearsal]) -> None:
        cases = [each.cases for each in rehearsals]
        kept = np.concatenate([np.isin(each.views, ASKED) for each in cases])
        self.labels, self.sources = (np.concatenate([c.column(f) for c in cases])[kept] for f in ("label", "source"))
        self.views, self.foreign = (np.concatenate([getattr(c, f) for c in cases])[kept] for f in ("views", "foreign"))
        self.fake, self.altered = self.labels != REAL, np.isin(self.labels, ALTERED)
        self.scenes = [scene for scene, keep in zip((s for c in cases for s in c.scenes), kept, strict=True) if keep]
        self.vectors = {name: np.vstack([c.vectors[name] for c in cases])[kept] for name in cases[0].vectors}
        drawn = [r.cases.vectors[PICTURE] @ r.heads[PICTURE]["art"] > r.heads[PICTURE]["art_bias"] for r in rehearsals]
        self.drawn, sizes = np.concatenate(drawn)[kept], Counter(self.sources.tolist())
        self.portrait = np.array([scene.share >= verdicts.PORTRAIT for scene in self.scenes]) & (FACE in self.vectors)
        # A collection that was never seen stands for what users will bring, so it counts for more.
        self.weights = np.array([sizes[source] ** -0.75 for source in self.sources]) * np.where(self.foreign, 3, 1)

    def rows(self, expert: str) -> np.ndarray:
        """Those that the expert sees, and is meant to get right."""
        return np.isfinite(self.vectors[expert][:, 0]) if expert == FACE else ~self.altered

    def kinds(self, expert: str) -> np.ndarray:
        seen = (scene.face_evidence or scene.evidence if expert == FACE else scene.evidence for scene in self.scenes)
        own = [
            each.kind(expert == FACE, expert == PICTURE and portrait)
            for each, portrait in zip(seen, self.portrait, strict=True)
        ]
        return np.where(self.drawn, Kind.ART, np.where(self.views == "video", Kind.VIDEO, own))


def _even(weights: np.ndarray, fake: np.ndarray) -> np.ndarray:
    return weights / np.where(fake, weights[fake].sum(), weights[~fake].sum()) * len(fake) / 2


def _fitted(x: np.ndarray, fake: np.ndarray, weights: np.ndarray, offset: bool = False) -> np.ndarray | None:
    """A logistic regression's weights, none of them negative, and then any offset. None if a class has too few rows."""
    if min(fake.sum(), (~fake).sum()) < 5:
        return None
    model = LogisticRegression(C=10, fit_intercept=offset).fit(x, fake, _even(weights, fake))
    return np.array([*model.coef_[0].clip(0.01), *(model.intercept_ if offset else ())], np.float32)


def line(asked: Asked, expert: str) -> np.ndarray:
    """The slope and offset that make a logit of an adapter's raw score."""
    rows = asked.rows(expert)
    # Faces count alike: weighted by source, a few small ones that nothing catches would flatten every face's score.
    weights = np.ones(rows.sum()) if expert == FACE else asked.weights[rows]
    found = _fitted(asked.vectors[expert][rows, :1], asked.fake[rows], weights, offset=True)
    return np.array([1, 0], np.float32) if found is None else found


def evenness(asked: Asked) -> float:
    """What to add to the picture's logit so that even odds are even. Merging takes the stronger of two cases, which
    alone would tilt every picture with a face towards fake."""
    rows, shifts = ~asked.altered, np.linspace(-1, 0, 21)
    if FACE not in asked.vectors or len(set(fake := asked.fake[rows])) < 2:
        return 0
    signed, heads = _even(asked.weights[rows], fake) * np.where(fake, -1, 1), zero_shot(asked)
    gaps = [signed @ ((_merged(asked, heads, shift)[rows] > 0) != fake) for shift in shifts]
    return float(shifts[np.argmin(np.abs(gaps))])


def _merged(asked: Asked, constants: Heads, shift: float = 0) -> np.ndarray:
    scores = asked.vectors[PICTURE][:, bayes.LOGIT] + shift
    if FACE not in asked.vectors:
        return scores
    face, vote = asked.vectors[FACE][:, bayes.LOGIT], constants[PICTURE].get("vote", np.array([1, 0]))
    return np.fmax(np.where(asked.portrait, vote[0] * scores + vote[1] * face, scores), face - verdicts.FACE_PRIOR)


def _by_kind(chosen: np.ndarray, kinds: np.ndarray) -> list[np.ndarray]:
    """The numbers of the chosen rows of each kind, or of them all where a kind has too few."""
    own = [np.flatnonzero(chosen & (kinds == kind)) for kind in Kind]
    return [rows if len(rows) >= _ENOUGH else np.flatnonzero(chosen) for rows in own]


def harder(rows: np.ndarray, scores: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Of these rows of fakes, those of the half of the sources that score lowest."""
    names, numbers = np.unique(sources[rows], return_inverse=True)
    usual = np.array([np.median(scores[rows[numbers == at]]) for at in range(len(names))])
    return rows[usual[numbers] <= np.median(usual[numbers])]


def _table(scores: np.ndarray, weights: np.ndarray, rows: Sequence[np.ndarray], levels: np.ndarray) -> np.ndarray:
    """The rates, and for each kind's rows the scores at its row of `levels`."""
    quantiles = [
        np.quantile(scores[own], level, weights=weights[own], method="inverted_cdf")
        for own, level in zip(rows, levels, strict=True)
    ]
    return np.stack([RATES, *quantiles])


def _alarms(expert: str, scores: np.ndarray, weights: np.ndarray, rows: Sequence[np.ndarray]) -> np.ndarray:
    """Where both experts can raise an alarm, each has half of the rate."""
    shares = np.array([[0.5 if expert == FACE or kind is Kind.PORTRAIT else 1] for kind in Kind])
    return _table(scores, weights, rows, 1 - shares * RATES)


def zero_shot(asked: Asked) -> dict[str, Arrays]:
    """Each built-in head's constants. The rehearsals' logits are calibrated already."""
    scores = {name: vectors[:, bayes.LOGIT].astype(float) for name, vectors in asked.vectors.items()}
    found = {name: Arrays() for name in scores}
    if FACE in scores:
        pairs, rows = np.column_stack([scores[PICTURE], scores[FACE]]), asked.portrait & ~asked.altered
        if (vote := _fitted(pairs[rows], asked.fake[rows], asked.weights[rows])) is not None:
            found[PICTURE]["vote"], scores[PICTURE] = vote, np.where(asked.portrait, pairs @ vote, scores[PICTURE])
    for name, own in scores.items():
        reals, fakes, kinds = asked.rows(name) & ~asked.fake, asked.rows(name) & asked.fake, asked.kinds(name)
        missable = _by_kind(fakes, kinds)
        if name == PICTURE and (fakes & asked.foreign).sum() >= _ENOUGH:
            # `real` is a promise about generators that the model has not seen. Easy ones must not hide hard ones.
            fakes &= asked.foreign
            missable = [harder(rows, own, asked.sources) for rows in _by_kind(fakes, kinds)]
        if reals.any() and fakes.any():
            found[name]["alarms"] = _alarms(name, own, asked.weights, _by_kind(reals, kinds))
            found[name]["misses"] = _table(own, asked.weights, missable, np.tile(RATES, (len(Kind), 1)))
            found[name]["strangest"] = 1.1 * np.quantile(asked.vectors[name][reals | fakes, bayes.STRANGENESS], 0.99)
    return found


def naming(rehearsal: Rehearsal, expert: str) -> dict[str, float]:
    """How sharply likeness picks a built-in generator, and how like one an image must be to get its name."""
    head, vectors, labels = rehearsal.heads[expert], rehearsal.cases.vectors[expert], rehearsal.cases.column("label")
    if not (known := np.isin(labels, head["generators"]) & np.isfinite(vectors[:, 0])).any():
        return {"sharpness": 10, "least_likeness": 0}
    alike, right = _likeness(head, vectors[known]), np.searchsorted(head["generators"], labels[known])
    candidates = np.geomspace(3, 60, 40)
    losses = [np.mean(np.log(np.exp(c * alike).sum(1)) - c * alike[np.arange(len(right)), right]) for c in candidates]
    least = np.quantile(
        alike.max(1), 0.05 if expert == FACE else 0.25
    )  # among many generators one is always fairly near
    return {"sharpness": float(candidates[np.argmin(losses)]), "least_likeness": float(least)}


def _likeness(head: Mapping[str, np.ndarray], vectors: np.ndarray) -> np.ndarray:
    return np.einsum("iw,vgw->ivg", bayes.signature(vectors, head), head["signatures"]).max(1)


def _reference(
    cases: Cases, expert: str, groups: Mapping[str, np.ndarray], pairs: np.ndarray, allowed: np.ndarray
) -> Reference | None:
    """A rehearsal's own bank, less the sources that are being enrolled."""
    if not (rows := [row for own in groups.values() for row in own if allowed[row]]):
        return None
    fake = np.array([cases.items[row].label != REAL for row in rows], int)
    vectors = cases.vectors[expert]
    gaps = np.subtract(*vectors[pairs[:, allowed[pairs[0]]]])
    return Reference(vectors[rows], fake, [("real", False), ("fake", True)], gaps[np.isfinite(gaps[:, 0])])


def enrolled(rehearsals: Sequence[Rehearsal], seed: int) -> dict[str, Arrays]:
    """The heads' constants once examples are enrolled, from trial enrolments."""
    names, tables, likeness = list(rehearsals[0].cases.vectors), [], {PICTURE: [], FACE: []}  # type: ignore[var-annotated]
    for rehearsal in rehearsals:
        cases, labels = rehearsal.cases, rehearsal.cases.column("label")
        portrait, fake = np.array([scene.share >= verdicts.PORTRAIT for scene in cases.scenes]), labels != REAL
        sources, banks = cases.column("source"), {}
        lossless = reference.recompressed(cases.items, cases.views)
        for name in names:
            usable = np.isfinite(cases.vectors[name][:, 0]) & ~cases.foreign
            banks[name] = reference.members(cases.items, np.where(usable, cases.views, ""), cases.scenes, name)
        anchors = np.isin(
            np.arange(len(fake)), [row for bank in banks.values() for own in bank.values() for row in own]
        )
        for supports, own, others in cases.episodes(_EPISODES, seed):
            strangers = np.random.default_rng(len(tables)).permutation(np.flatnonzero(others & ~fake & ~anchors))[:100]
            rows, scores = np.concatenate([np.flatnonzero(own), strangers]), []
            for name in names:
                bank = _reference(cases, name, banks[name], lossless, ~np.isin(sources, sources[own]))
                head = bayes.fit(supports[name], rehearsal.heads[name], False, bank) if name in supports else None
                scores.append(bayes.Bayes(head or rehearsal.heads[name]).logits(cases.vectors[name][rows]))
                if head and supports[name].generators:
                    likeness[name] += _likeness(head, cases.vectors[name][own & fake]).ravel().tolist()
            weights = 1 / np.where(fake[rows], (own & fake).sum(), (own & ~fake).sum())
            altered = np.isin(labels[own], ALTERED).any().repeat(len(rows))
            tables.append(np.column_stack([fake[rows], own[rows], portrait[rows], altered, weights, *scores]))
    found = {name: Arrays() for name in names}
    if not tables:
        return found
    table = np.vstack(tables)
    (fake, own, portrait, altered), weights, pairs = table[:, :4].T > 0, table[:, 4], table[:, 5:]
    for at, name in enumerate(names):
        rows = own & np.isfinite(pairs[:, at]) & (~altered | (name == FACE))
        if (slope := _fitted(pairs[rows, at : at + 1], fake[rows], weights[rows])) is not None:
            found[name]["enrolled_slope"] = np.array(max(slope[0], 0.1))
            pairs[:, at] *= found[name]["enrolled_slope"]
        if np.isfinite(likeness[name]).any():
            found[name]["enrolled_likeness"] = np.nanquantile(likeness[name], 1 - _NAMED)
    rows = own & portrait & ~altered
    if FACE in names and (vote := _fitted(pairs[rows], fake[rows], weights[rows])) is not None:
        found[PICTURE]["enrolled_vote"], pairs[:, 0] = vote, np.where(portrait, pairs @ vote, pairs[:, 0])
    for at, name in enumerate(names):  # the limits of the enrolled camera's own images come from its examples
        if (rows := ~own & np.isfinite(pairs[:, at])).sum() >= _ENOUGH:
            by_kind = _by_kind(rows, np.where(portrait, Kind.PORTRAIT, Kind.PHOTO))
            found[name]["enrolled_alarms"] = _alarms(name, pairs[:, at], np.ones(len(rows)), by_kind)
    return found


def figures(asked: Asked, constants: Heads) -> dict[str, float]:
    """AUC in percent with nothing enrolled: of each view of whole pictures, and of swapped faces."""
    scores = _merged(asked, constants)
    sets = {view: (asked.views == view) & ~asked.altered for view in ASKED}
    sets |= {"unseen": asked.foreign & ~asked.altered, "swaps": asked.portrait & (asked.altered | ~asked.fake)}
    return {
        name: round(100 * float(roc_auc_score(asked.fake[rows], scores[rows], sample_weight=asked.weights[rows])), 1)
        for name, rows in sets.items()
        if len(set(asked.fake[rows])) == 2
    }
