"""From episodes' answers to figures. Both classes weigh the same in every one, and so does each generator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from ...labels import REAL
from .episodes import Episode
from .images import Extracted

_RESAMPLES, _BINS = 200, 10


def _pairs(episodes: Sequence[Episode], view: str) -> list[tuple[Any, Any]]:
    return [(episode.answers[view, REAL], episode.answers[view, episode.generator]) for episode in episodes]


def _labelled(real: Any, fake: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sizes = len(real.p_fake), len(fake.p_fake)
    return (
        np.repeat([False, True], sizes),
        np.concatenate([real.p_fake, fake.p_fake]),
        np.repeat([0.5 / size for size in sizes], sizes),
    )


def summary(episodes: Sequence[Episode], view: str, images: Sequence[Extracted]) -> dict[str, Any]:
    pairs = _pairs(episodes, view)
    each = [_labelled(*pair) for pair in pairs]
    truth, p_fake, weights = (np.concatenate(column) for column in zip(*each, strict=True))
    verdicts = np.concatenate([answers.verdicts for pair in pairs for answers in pair])
    weights, right, sure = weights / weights.sum(), (p_fake > 0.5) == truth, verdicts != "unsure"

    bins = np.minimum((p_fake * _BINS).astype(int), _BINS - 1)
    mass, said, was = (np.bincount(bins, weights * value, _BINS) for value in (1, p_fake, truth))
    false_alarms, hits, _ = roc_curve(truth, p_fake, sample_weight=weights)
    grid = np.linspace(0, 1, 101) ** 2
    return {
        "accuracy": float(np.average(right, weights=weights)),
        "interval": _interval(pairs, right, weights, images),
        "auc": float(np.mean([roc_auc_score(y, p) for y, p, _ in each])),
        "ap": float(np.mean([average_precision_score(y, p, sample_weight=w) for y, p, w in each])),
        "false_alarms": float(2 * weights @ (~truth & (verdicts == "fake"))),
        "missed": float(2 * weights @ (truth & (verdicts == "real"))),
        "sure": float(weights @ sure),
        "sure_wrong": float(weights @ (sure & ~right) / max(weights @ sure, 1e-12)),
        "calibration_error": float(np.abs(said - was).sum()),
        "reliability": [
            [s / m, w / m, m] for m, s, w in zip(mass.tolist(), said.tolist(), was.tolist(), strict=True) if m
        ],
        "roc": np.column_stack([grid, np.interp(grid, false_alarms, hits)]).round(4).tolist(),
    }


def _interval(
    pairs: list[tuple[Any, Any]], right: np.ndarray, weights: np.ndarray, images: Sequence[Extracted]
) -> list[float]:
    """95%, from a Bayesian bootstrap over groups and episodes: more episodes do not make a small set large."""
    rng, sizes = np.random.default_rng(0), [len(answers.images) for pair in pairs for answers in pair]
    groups = np.unique([image.item.group for image in images], return_inverse=True)[1]
    group, cell = (
        groups[np.concatenate([answers.images for pair in pairs for answers in pair])],
        np.repeat(np.arange(len(sizes)), sizes),
    )
    repeated = len({id(real) for real, _ in pairs}) > 1  # zero-shot has no support to vary
    means = []
    for _ in range(_RESAMPLES):
        drawn = rng.exponential(size=groups.max() + 1)[group]
        recalls = (np.bincount(cell, drawn * right) / np.bincount(cell, drawn)).reshape(-1, 2).mean(1)
        means.append(np.average(recalls, weights=rng.exponential(size=len(pairs)) if repeated else None))
    low, high = np.percentile(means, [2.5, 97.5])
    return [
        float(min(low, 0.025 ** (1 / len(np.unique(group))))),
        float(high),
    ]  # a clean sheet still has an exact bound


def cross_matrix(episodes: Sequence[Episode], generators: list[str]) -> list[list[float | None]]:
    """Balanced accuracy on the column's generator, with the row's enrolled."""

    def cell(enrolled: str, asked: str) -> float | None:
        answers = [e.answers for e in episodes if e.generator == enrolled and ("found", asked) in e.answers]
        scores = [
            ((each["found", REAL].p_fake <= 0.5).mean() + (each["found", asked].p_fake > 0.5).mean()) / 2
            for each in answers
        ]
        return float(np.mean(scores)) if scores else None

    return [[cell(enrolled, asked) for asked in generators] for enrolled in generators]


def mistakes(episodes: Sequence[Episode], images: Sequence[Extracted], count: int = 12) -> list[tuple[int, float]]:
    """The images whose mean p_fake, as found, is furthest on the wrong side."""
    answers = [each for pair in _pairs(episodes, "found") for each in pair]
    numbers, scores = (
        np.concatenate([each.images for each in answers]),
        np.concatenate([each.p_fake for each in answers]),
    )
    asked = np.unique(numbers)
    means = np.bincount(numbers, scores)[asked] / np.bincount(numbers)[asked]
    errors = np.abs(means - [images[number].fake for number in asked])
    return [(int(asked[at]), float(means[at])) for at in np.argsort(-errors)[:count] if errors[at] > 0.5]


def shortcut(images: Sequence[Extracted]) -> float | None:
    """Cross-validated balanced accuracy of a small tree that sees only each file's format and dimensions."""
    fake = np.array([image.fake for image in images])
    if (folds := min(5, fake.sum(), (~fake).sum())) < 2:
        return None
    formats = sorted({image.file[0] for image in images})
    x = [
        [*(format == each for each in formats), width, height, width / height]
        for format, width, height, _ in (i.file for i in images)
    ]
    tree = DecisionTreeClassifier(max_depth=4, class_weight="balanced", random_state=0)
    return float(
        cross_val_score(
            tree, x, fake, cv=StratifiedKFold(folds, shuffle=True, random_state=0), scoring="balanced_accuracy"
        ).mean()
    )
