"""The bank of reference vectors that ships with an expert: held-out images of many sources, in a few plain groups."""

from collections.abc import Sequence

import numpy as np

from ...engines.base import FACE
from ...labels import ALTERED, REAL, Item
from ...verdicts import PORTRAIT
from . import samples
from .cases import adapted
from .projection import Arrays
from .seen import Scene, Seen

_OF_A_SOURCE, _OF_A_GROUP, _FEWEST = 10, 60, 10
_LOSSLESS = 15  # photos of a source


def choose(items: Sequence[Item]) -> set[Item]:
    return set(samples.capped(items, _OF_A_SOURCE))


def group(item: Item, scene: Scene, expert: str) -> str | None:
    if item.label in ALTERED:
        return "swapped faces" if expert == FACE else None
    if expert == FACE:
        return "real faces" if item.label == REAL else "generated faces"
    if item.art:
        return "art, memes and screenshots"
    return f"{'real' if item.label == REAL else 'generated'} {'portraits' if scene.share >= PORTRAIT else 'scenes'}"


def members(items: Sequence[Item], views: np.ndarray, scenes: Sequence[Scene], expert: str) -> dict[str, np.ndarray]:
    """Each group's rows: images as found and as reposted, so that neither a format nor its absence can mean fake."""
    groups = np.array([group(item, scene, expert) or "" for item, scene in zip(items, scenes, strict=True)])
    usable, rng = np.isin(views, ["found", "reposted"]), np.random.default_rng(0)
    rows = {
        name: rng.permutation(np.flatnonzero(usable & (groups == name)))[:_OF_A_GROUP] for name in sorted(set(groups))
    }
    return {str(name): own for name, own in rows.items() if name and len(own) >= _FEWEST}


def recompressed(items: Sequence[Item], views: np.ndarray) -> np.ndarray:
    """(2, pairs): the rows of lossless real photos, and those of their JPEG copies."""
    rows = {key: row for row, key in enumerate(zip(items, views, strict=True))}
    paired = [item for item, view in rows if view == "copy 1" and (item, "found") in rows]
    photos = [item for item in paired if item.label == REAL and not item.art]
    lossless = samples.capped([item for item in photos if item.path.suffix.lower() == ".png"], _LOSSLESS)
    return np.array([[rows[item, view] for item in lossless[: 2 * _OF_A_GROUP]] for view in ("found", "copy 1")], int)


def pack(whole: Seen, chosen: set[Item], adapter: Arrays, expert: str) -> Arrays:
    def vectors(seen: Seen, rows: np.ndarray) -> np.ndarray:
        return adapted(adapter, {name: values[rows] for name, values in seen.blocks.items()}).astype(np.float16)

    seen, pairs = (
        whole.where(np.array([item in chosen for item in whole.items])),
        recompressed(whole.items, whole.views),
    )
    if not (groups := members(seen.items, seen.views, seen.scenes, expert)):
        return {}
    rows = np.concatenate(list(groups.values()))
    gaps = {"recompression": vectors(whole, pairs[0]) - vectors(whole, pairs[1])} if pairs.size else {}
    return gaps | {
        "vectors": vectors(seen, rows),
        "members": np.repeat(np.arange(len(groups)), [len(own) for own in groups.values()]),
        "names": np.array(list(groups)),
        "fake": np.array([seen.items[own[0]].label != REAL for own in groups.values()]),
    }
