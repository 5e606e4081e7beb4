"""Held-out images as the adapters see them, and the enrolments that can be tried on them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...engines.base import FACE, PICTURE
from ...features.adapter import Adapter
from ...heads import bayes
from ...heads.base import Support
from ...labels import ALTERED, REAL, Item
from ...verdicts import SIZEABLE
from ..evaluation.episodes import draw
from .histories import ENROLLED
from .projection import Arrays
from .seen import Scene, Seen

_SHOTS, _FEWEST = 10, 10  # examples a class, and the images that a source needs to be enrolled at all


def adapted(adapter: Arrays, blocks: Mapping[str, np.ndarray]) -> np.ndarray:
    apply = Adapter(adapter, list(blocks))
    return np.array([apply([x.astype(np.float32) for x in row]) for row in zip(*blocks.values(), strict=True)])


@dataclass(frozen=True)
class Cases:
    """A row for each view of an image. Where an expert sees nothing, its row is NaN."""

    items: Sequence[Item]
    views: np.ndarray
    scenes: Sequence[Scene]
    vectors: Mapping[str, np.ndarray]
    foreign: np.ndarray  # its whole collection was held out

    @classmethod
    def of(cls, seen: Mapping[str, Seen], adapters: Mapping[str, Arrays], foreign: set[str]) -> "Cases":
        pictures, vectors = seen[PICTURE], {}
        places = {key: row for row, key in enumerate(zip(pictures.items, pictures.views, strict=True))}
        for name, each in seen.items():
            each = each.where(np.array([key in places for key in zip(each.items, each.views, strict=True)]))
            if each.items:
                found = adapted(adapters[name], each.blocks)
                vectors[name] = np.full((len(places), found.shape[1]), np.nan, np.float32)
                vectors[name][[places[key] for key in zip(each.items, each.views, strict=True)]] = found
        strange = np.array([item.collection in foreign for item in pictures.items])
        return cls(pictures.items, pictures.views, pictures.scenes, vectors, strange)

    def column(self, field: str) -> np.ndarray:
        return np.array([getattr(item, field) for item in self.items])

    def episodes(self, count: int, seed: int) -> Iterator[tuple[dict[str, Support], np.ndarray, np.ndarray]]:
        """Each generated source beside the two real ones most like it: each expert's support, the rows of those two
        sources' other images, and the rows of the other sources."""
        rng, sources, groups = np.random.default_rng(seed), self.column("source"), self.column("group")
        rows = {key: row for row, key in enumerate(zip(self.items, self.views, strict=True))}
        members = defaultdict(list)
        for row in np.flatnonzero(self.views == "found").tolist():
            members[sources[row]].append(row)
        usable = {source: own for source, own in members.items() if len(own) >= _FEWEST}
        looks = {source: self.vectors[PICTURE][own, bayes.METRIC :].mean(0) for source, own in usable.items()}
        reals = [source for source, own in usable.items() if self.items[own[0]].label == REAL]
        asked, names = ~np.isin(self.views, ENROLLED[1:]), groups.tolist()
        for source in sorted(usable.keys() - set(reals)):
            gaps = [np.linalg.norm(looks[real] - looks[source]) for real in reals]
            for real in [reals[at] for at in np.argsort(gaps)[:2]] * count:
                drawn = [draw(names, usable[each], min(_SHOTS, len(usable[each]) // 2), rng) for each in (real, source)]
                if drawn[0] and drawn[1]:
                    chosen = np.array(
                        [[rows[self.items[row], view] for view in ENROLLED] for row in drawn[0] + drawn[1]]
                    )
                    unused, own = asked & ~np.isin(groups, groups[chosen]), np.isin(sources, [real, source])
                    if len(set(sources[own & unused])) == 2:
                        yield self._supports(chosen), own & unused, ~own & unused

    def _supports(self, chosen: np.ndarray) -> dict[str, Support]:
        labels, supports = np.array([self.items[row].label for row in chosen[:, 0]]), {}
        for name, vectors in self.vectors.items():
            seen = np.isfinite(vectors[chosen, 0]).all(1)
            if name == FACE:
                seen &= np.array([self.scenes[row].share >= SIZEABLE for row in chosen[:, 0]])
            if seen.any():
                taught = ~np.isin(labels[seen], ALTERED) | (name == FACE)
                supports[name] = Support(vectors[chosen[seen]], labels[seen].tolist(), taught)
        return supports
