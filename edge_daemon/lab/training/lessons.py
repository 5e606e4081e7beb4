"""The rows from which each expert's adapter learns."""

import hashlib
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from ...engines.arrays import pack, unpack
from ...features import blocks
from ...features.layout import FACE_MARGIN, FACE_SIDE
from ...labels import ALTERED, FACESWAP, Item
from ..cache import FeatureCache
from . import blends, episodes, faces, histories, store
from . import samples as sampling
from .parts import Workshop
from .plans import Plan
from .projection import Rows
from .samples import Sample
from .seen import Seen, Viewer

_BATCH = 200
_ASKED, _ASKED_SWAPS, _SPARSE = 70, 150, (200, 36, 10)  # images of a source; sparsely: taught, foreign, and asked
_INSET = round(FACE_SIDE * FACE_MARGIN / (1 + 2 * FACE_MARGIN))
_WHOLE_VIEW = (_INSET, _INSET, FACE_SIDE - 2 * _INSET + 1, FACE_SIDE - 2 * _INSET + 1)  # the box that fills a face view


def asked(shop: Workshop, plan: Plan) -> list[Item]:
    """The held-out images that calibration uses."""
    if plan.sparse:
        return [i for i in shop.asked(_SPARSE[1]) if shop.split.foreign(i)] + [
            i for i in shop.asked(_SPARSE[2]) if not shop.split.foreign(i)
        ]
    twinned = {item.collection for item in shop.items if item.label in ALTERED}
    return list(dict.fromkeys([*shop.asked(_ASKED), *(i for i in shop.asked(_ASKED_SWAPS) if i.collection in twinned)]))


def wanted(shop: Workshop, plan: Plan) -> list[tuple[Item, list[str]]]:
    """Each image with the views of it that are taught or asked."""
    if plan.sparse:
        choices = (["found", "reposted"], ["reposted", "edited"], ["edited", "found"])
        chosen = sampling.capped(shop.pictures(), _SPARSE[0])
        views = {item: choices[sampling.luck(item.path.name + item.group) // 7 % 3] for item in chosen}
    else:
        views = {item: list(histories.TAUGHT) for item in shop.pictures()}
    for item in asked(shop, plan):
        views[item] = list(dict.fromkeys([*views.get(item, ()), *histories.ENROLLED, *histories.ASKED]))
    return list(views.items())


def of_pictures(seen: Seen, twins: Sequence[Sample], twin_blocks: dict[str, np.ndarray], seed: int) -> Rows:
    """The taught views of all but swaps, and the decoders' twins."""
    seen = seen.where(np.isin(seen.views, histories.TAUGHT) & [item.label not in ALTERED for item in seen.items])
    items, untouched = [*seen.items, *(twin.item for twin in twins)], np.isin(seen.views, histories.UNTOUCHED)
    large = np.array([scene.evidence.side > 300 for scene in seen.scenes])
    kinds = episodes.kinds(next(iter(seen.blocks.values())), untouched, large, seed)
    return Rows(
        {name: np.vstack([values, twin_blocks[name]]) if twins else values for name, values in seen.blocks.items()},
        np.array([item.label for item in items]),
        np.array([item.source for item in items]),
        np.array([*kinds, *[-1] * len(twins)]),
        np.array([*untouched, *[True] * len(twins)]),
        sampling.balanced(items),
        np.array([item.art for item in items]),
    )


def of_twins(twins: Sequence[Sample], viewer: Viewer, plan: Plan) -> dict[str, np.ndarray]:
    built, looks = viewer.build(plan.described), [blocks.Look(twin.native, []) for twin in twins]
    return {name: np.array([block(look) for look in looks], np.float16) for name, block in built.items()}


def of_faces(shop: Workshop, crops: Sequence[faces.Crop], viewer: Viewer, plan: Plan, count: int) -> Rows:
    """More of the face network's own lessons."""
    crops = [crop for crop in crops if not shop.split.held(crop.item)]
    lessons, built = faces.Lessons(crops), viewer.build(plan.described)
    places = hashlib.sha256(b"".join(crop.points.tobytes() for crop in crops)).hexdigest()
    recipe = (
        store.identity([crop.item for crop in crops]),
        places,
        shop.run.seed,
        [viewer.identity(each) for _, each in plan.described],
    )
    kept = FeatureCache(shop.work / "features", recipe, faces, blends, sys.modules[__name__])

    def batch(number: int) -> bytes:
        drawn = lessons.batch(_BATCH, np.random.default_rng([shop.run.seed, number]))
        looks = [blocks.Look(np.ascontiguousarray(view), [_WHOLE_VIEW]) for view, *_ in drawn]
        values = {name: np.array([block(look) for look in looks], np.float16) for name, block in built.items()}
        labels = [FACESWAP if kind == faces.SWAPPED else item.label for _, kind, item in drawn]
        return pack(values | {"labels": np.array(labels), "sources": np.array([item.source for *_, item in drawn])})

    batches = [
        unpack(kept.get(str(n), partial(batch, n))) for n in tqdm(range(-(-count // _BATCH)), "faces", disable=None)
    ]
    table = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
    labels, sources, every = table.pop("labels"), table.pop("sources"), np.ones(len(batches) * _BATCH, bool)
    return Rows(table, labels, sources, np.unique(sources, return_inverse=True)[1], every, 1.0 * every, ~every)
