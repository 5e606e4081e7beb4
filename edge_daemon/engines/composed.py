"""Engines whose `model.json` names their finder, their experts, and each expert's blocks of features."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..config import Settings
from ..errors import ModelError
from ..features import blocks, haar, views
from ..features.adapter import Adapter, Projected
from ..features.evidence import MIN_FACE, MIN_SIDE
from ..features.finder import Finder
from ..features.layout import Box
from ..features.network import Network
from ..heads import bayes
from ..heads.base import Arrays, Head, Reference, Support
from ..imaging import degrade
from ..imaging.frames import Pixels
from . import precision
from .arrays import unpack
from .base import FACE, Aside, Engine, Expert, FaceFinder, fingerprint, gathered, later, shapley
from .bundles import Bundle

_COPIES = ((0.85, 88), (0.7, 75))  # scale and JPEG quality
_LARGEST_COPY, _LARGEST_FACE = 800, 320  # pixels on the short side, before scaling


def copies(rgb: np.ndarray, faces: Sequence[Box], of_face: bool = False) -> list[tuple[np.ndarray, list[Box]]]:
    """Both classes get the same recompressed copies, so that the head cannot lean on the file format."""
    left = top = 0
    least, largest = MIN_SIDE / min(rgb.shape[:2]), _LARGEST_COPY
    if of_face:
        left, top, side, _ = views.surroundings(rgb, faces[0], 0.3)
        rgb, least, largest = rgb[top : top + side, left : left + side], MIN_FACE / faces[0][3], _LARGEST_FACE
    height, width = rgb.shape[:2]
    if (shrink := largest / max(min(height, width), max(height, width) / 3)) < 1:
        rgb, least = views.resize(rgb, *(max(1, round(n * shrink)) for n in (width, height))), least / shrink
    made = []
    for scale, quality in _COPIES:
        scale = min(1, max(scale, least))
        if of_face:  # it is resized again before it is seen, so the quickest resampler will do
            copy = degrade.recompress(views.square(rgb, max(1, round(scale * len(rgb)))), quality)
        else:
            copy = degrade.repost(rgb, scale, quality)
        moved = (np.reshape(faces, (-1, 4)) - [left, top, 0, 0]) * (len(copy) / height)
        made.append((copy, [(x, y, max(1, w), max(1, h)) for x, y, w, h in moved.astype(int).tolist()]))
    return made


class Composed(Expert):
    """Blocks of features, a frozen adapter, and a head that starts from the zero-shot model."""

    def __init__(
        self,
        parts: Mapping[str, blocks.Block],
        adapter: Arrays,
        head: Arrays,
        reference: Reference | None,
        of_face: bool,
        faceless: Sequence[str],
    ) -> None:
        """`faceless` names the blocks that need not wait for the finder."""
        self._faceless = faceless
        self._blocks, self._adapter, self._of_face = parts, Adapter(adapter, list(parts)), of_face
        self.built_in = self._built_in = bayes.Bayes(head, reference)

    def embed(self, rgb: Pixels, faces: Sequence[Box]) -> np.ndarray:
        return self.begin(rgb, later)(faces)

    def begin(self, rgb: Pixels, aside: Aside) -> Callable[[Sequence[Box]], np.ndarray]:
        look = blocks.Look(rgb, ())
        early = {name: aside(partial(self._project, name, look)) for name in self._faceless}

        def finish(faces: Sequence[Box]) -> np.ndarray:
            look.faces = faces
            pending = [early.get(name) or partial(self._project, name, look) for name in self._blocks]
            return self._adapter.finish(gathered(pending))

        return finish

    def _project(self, name: str, look: blocks.Look) -> Projected:
        return self._adapter.project(name, self._blocks[name](look))

    def copies(self, rgb: np.ndarray, faces: Sequence[Box]) -> list[tuple[np.ndarray, list[Box]]]:
        return copies(rgb, faces, self._of_face)

    def fit(self, support: Support, validate: bool = True) -> Arrays:
        return bayes.fit(support, self._built_in.arrays, validate, self._built_in.reference)

    def head(self, arrays: Arrays) -> Head:
        return bayes.Bayes(arrays, self._built_in.reference)

    def nearness(self, vectors: np.ndarray) -> np.ndarray:
        return bayes.signature(vectors, self._built_in.arrays)

    def contributions(self, rgb: np.ndarray, faces: Sequence[Box], head: Head) -> dict[str, float]:
        look = blocks.Look(rgb, faces)
        parts = [self._project(name, look) for name in self._blocks]

        def logit(kept: np.ndarray) -> float:
            masked = [part._replace(products=part.products * keep) for part, keep in zip(parts, kept, strict=True)]
            return head.score(self._adapter.finish(masked)).logit

        return shapley(list(self._blocks), logit)


def _reference(arrays: Arrays) -> Reference:
    groups = list(zip(arrays["names"].tolist(), arrays["fake"].tolist(), strict=True))
    vectors = arrays["vectors"].astype(np.float32)
    return Reference(vectors, arrays["members"], groups, arrays.get("recompression", vectors[:0]).astype(np.float32))


def shipped_finder(settings: Settings) -> tuple[FaceFinder, str]:
    """The wheel's finder, and its checksum."""
    bundle = Bundle(None, "finder")
    return Finder(precision.network(settings, bundle.read("finder.onnx"))), bundle.checksum


def load(settings: Settings, bundle: Bundle, fetched: Mapping[str, Callable[[], Network]] | None = None) -> Engine:
    """`fetched` gives the networks that the folder names but does not hold."""

    @cache
    def network(name: str) -> Network:
        return fetched[name]() if fetched and name in fetched else precision.network(settings, bundle.read(name), name)

    def expert(name: str, about: Mapping[str, Any]) -> Expert:
        parts = {block: blocks.build(description, network) for block, description in about["blocks"]}
        head = bayes.completed(unpack(bundle.read(about["head"])))
        reference = _reference(unpack(bundle.read(about["reference"]))) if "reference" in about else None
        faceless = [block for block, description in about["blocks"] if description["kind"] not in blocks.NEEDS_FACES]
        return Composed(parts, unpack(bundle.read(about["adapter"])), head, reference, name == FACE, faceless)

    info, finder_checksum = bundle.info, ""
    finder: FaceFinder
    if info["finder"] == "shipped":
        finder, finder_checksum = shipped_finder(settings)
    else:
        finder = haar.find if info["finder"] == "haar" else Finder(network(info["finder"]))
    try:
        experts = {name: expert(name, about) for name, about in info["experts"].items()}
    except (KeyError, TypeError) as error:
        raise ModelError(f"{bundle.folder} has a part that this edge-daemon does not know ({error!r})") from None
    identity = fingerprint(bundle.checksum, finder_checksum)
    return Engine(info["engine"], identity, finder, experts, info["multiply_adds"], bundle.checksum)
