"""FSD's training episodes: 3-way, 5-shot, 5-query. The edge engine's adapter learns from them too."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from ...errors import BadRequest
from ...labels import REAL
from .loop import prototypical_loss

_WAYS, _SHOTS, _QUERIES = 3, 5, 5
_SEMANTIC = 1024
_MATCHED = 0.85  # share of an episode's real rows that are of the same kind as one of its generated rows
_ENOUGH = 10  # real rows of a kind, below which matching would only repeat a few


def kinds(trunk: np.ndarray, untouched: np.ndarray, large: np.ndarray, seed: int) -> np.ndarray:
    """What must say nothing about the label, though it does in most data sets: subject, history and size.

    Subjects are clusters of a trunk's last values. Matched by them, an episode cannot be won on a polished look.
    """
    x = trunk[:, -_SEMANTIC:].astype(np.float32)
    x = (x - x.mean(0)) / (x.std(0) + 0.02)
    some = x[:: len(x) // 5000 + 1]
    looks = normalize(PCA(min(32, *some.shape), svd_solver="randomized", random_state=seed).fit(some).transform(x))
    subjects = MiniBatchKMeans(min(64, len(x) // 400 + 1), random_state=seed, n_init=1).fit_predict(looks)
    return 4 * subjects + 2 * untouched + large


class Episodes:
    """Draws rows by their labels. The real class is always the first way."""

    def __init__(self, labels: Sequence[str], kinds: np.ndarray | None = None) -> None:
        self.labels = sorted(set(labels), key=lambda label: (label != REAL, label))
        if self.labels[0] != REAL or len(self.labels) < 2:
            raise BadRequest("training needs images labelled 'real', and those of at least one generator")
        self.members = [np.flatnonzero(each) for each in np.array(self.labels)[:, None] == np.array(labels)]
        sizes = np.array([len(members) for members in self.members[1:]]) ** 0.75
        self._odds, self._ways = sizes / sizes.sum(), min(_WAYS, len(self.labels))
        self._kinds, reals = np.zeros(len(labels), int) if kinds is None else kinds, self.members[0]
        alike = {each: reals[self._kinds[reals] == each] for each in np.unique(self._kinds)}
        self._alike = {each: rows if len(rows) >= _ENOUGH else reals for each, rows in alike.items()}

    def draw(self, rng: np.random.Generator, count: int = 1) -> np.ndarray:
        episodes, size = [], _SHOTS + _QUERIES
        for _ in range(count):
            ways = [0, *(1 + rng.choice(len(self._odds), self._ways - 1, replace=False, p=self._odds))]
            rows = np.stack([rng.choice(self.members[way], size, len(self.members[way]) < size) for way in ways])
            for at in np.flatnonzero(rng.random(size) < _MATCHED):
                alike = self._alike[self._kinds[rows[1 + at % (self._ways - 1), at]]]
                rows[0, at] = alike[rng.integers(len(alike))]
            episodes.append(rows)
        return np.ravel(episodes)

    def loss(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Of the rows that `draw` gave: (..., rows, width)."""
        episodes = embeddings.float().reshape(-1, self._ways, _SHOTS + _QUERIES, embeddings.shape[-1])
        return prototypical_loss(episodes[:, :, :_SHOTS], episodes[:, :, _SHOTS:])
