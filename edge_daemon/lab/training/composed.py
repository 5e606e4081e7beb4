"""`edge-daemon train`: all of a composed engine's weights, from labelled images.

The networks never see the held-out images. The picture's adapter is rehearsed without each fold of them in turn, which
gives the calibration, the thresholds and honest figures. The adapter that is written then sees all, and inherits those.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ... import engines
from ...engines import arrays, bundles
from ...engines.base import FACE, PICTURE
from ...engines.bundles import Bundle
from ...engines.hub import Converted
from ...errors import BadRequest
from ...features import graphs
from ...features.finder import SIDE, Finder
from ...features.layout import FACE_SIDE, PICTURE_SIDE
from ...features.network import Network
from ...heads import bayes
from . import calibration, faces, histories, lessons, plans, projection, reference
from .calibration import Asked, Rehearsal
from .cases import Cases, adapted
from .parts import Workshop
from .plans import Plan
from .projection import Arrays, Rows
from .seen import Seen, Viewer

_FEWEST_FACES = 200  # real ones, below which the model has no face expert
_SIGNED = 15_000  # rows from which the built-in head is made


@dataclass(frozen=True)
class Recipe:
    engine: str
    steps: int  # of the detail network
    face_steps: int
    adapter_steps: int
    twins: int  # reconstructions by each decoder
    hold_out: tuple[str, ...]


@dataclass(frozen=True)
class Fitted:
    adapter: Arrays
    head: Arrays

    @classmethod
    def to(cls, rows: Rows, plan: Plan, steps: int, shop: Workshop) -> "Fitted":
        adapter = projection.fit(rows, plan, steps, replace(shop.run, world=1))
        some = np.random.default_rng(shop.run.seed).permutation(len(rows.labels))[:_SIGNED]
        vectors = adapted(adapter, {name: rows.blocks[name][some] for name in plan.parts})
        return cls(adapter, calibration.built_in(vectors, rows.labels[some], rows.untouched[some], rows.art[some]))


def train_networks(
    shop: Workshop, recipe: Recipe, finder: bytes, reuse: Path | None
) -> tuple[dict[str, bytes], list[faces.Crop]]:
    crops = shop.crops(Finder(Network(finder)), hashlib.sha256(finder).hexdigest())
    enough = sum(crop.kind == faces.REAL_FACE and not shop.split.held(crop.item) for crop in crops) >= _FEWEST_FACES
    if reuse:
        given = Bundle(reuse, "edge")
        if "trunk.onnx" not in given.info["files"]:
            raise BadRequest(f"{reuse} is a model of format 1, whose networks cannot be reused")
        names = ("trunk.onnx", "detail.onnx", *(["face.onnx"] if enough else []))
        return {name: given.read(name) for name in names if name in given.info["files"]}, crops
    files = {"trunk.onnx": shop.trunk(), "detail.onnx": shop.detail_network(recipe.steps, recipe.twins)}
    if enough and recipe.face_steps:
        files["face.onnx"] = shop.face_network(crops, recipe.face_steps)
    return files, crops


class Studio:
    """The frozen features of one training set, and the adapters that are fitted to them."""

    def __init__(self, shop: Workshop, recipe: Recipe, viewer: Viewer, crops: list[faces.Crop] | None) -> None:
        self._shop, self._recipe, self.plan = shop, recipe, plans.PICTURE[recipe.engine]
        self.pictures = viewer.see(lessons.wanted(shop, self.plan), self.plan.described)
        self._twins = [] if self.plan.sparse else shop.twins(recipe.twins)
        self._twin_blocks = lessons.of_twins(self._twins, viewer, self.plan)
        self._asked, self._views = (
            lessons.asked(shop, self.plan),
            list(dict.fromkeys(histories.ENROLLED + histories.ASKED)),
        )
        self._referred = reference.choose([item for item in self._asked if not shop.split.foreign(item)])
        self.faces: Seen | None = None
        if crops:
            self.faces = viewer.see([(item, self._views) for item in self._asked], plans.FACE.described, of_face=True)
            self.face_rows = lessons.of_faces(
                shop, crops, viewer, plans.FACE, min(4 * len(crops), 5 * recipe.face_steps + 400)
            )

    def picture(self, plan: Plan, fold: int | None = None) -> Fitted:
        """Without that fold, or with none, without the reference images alone."""
        left_out = self._referred.__contains__ if fold is None else partial(self._shop.split.left_out, fold=fold)
        kept = [not left_out(item) for item in self.pictures.items]
        rows = lessons.of_pictures(
            self.pictures.where(np.array(kept)), self._twins, self._twin_blocks, self._shop.run.seed
        )
        return Fitted.to(rows, plan, self._recipe.adapter_steps, self._shop)

    def face(self, plan: Plan) -> Fitted:
        return Fitted.to(self.face_rows, plan, self._recipe.adapter_steps // 2 + 1, self._shop)

    def reference(self, expert: str, adapter: Arrays) -> Arrays:
        seen = self.faces if expert == FACE and self.faces else self.pictures
        return reference.pack(seen, self._referred, adapter, expert)

    def rehearsal(self, fitted: Mapping[str, Fitted], parts: Mapping[str, Plan], fold: int) -> Rehearsal:
        split, asked = self._shop.split, set(self._asked)
        out = np.array([item in asked and split.left_out(item, fold) for item in self.pictures.items])
        seen = {PICTURE: self.pictures.where(out & np.isin(self.pictures.views, self._views))}
        seen |= {FACE: self.faces} if self.faces and FACE in fitted else {}
        seen = {
            name: replace(each, blocks={b: each.blocks[b] for b in parts[name].parts}) for name, each in seen.items()
        }
        foreign = {item.collection for item in asked if split.foreign(item)}
        cases = Cases.of(seen, {name: each.adapter for name, each in fitted.items()}, foreign)
        return Rehearsal(cases, {name: each.head for name, each in fitted.items()})

    def rehearsals(self, parts: Mapping[str, Plan], face: Mapping[str, Fitted]) -> list[Rehearsal]:
        folds = self._shop.split.folds
        return [self.rehearsal({PICTURE: self.picture(parts[PICTURE], fold), **face}, parts, fold) for fold in folds]


def calibrate(
    rehearsals: list[Rehearsal], seed: int
) -> tuple[dict[str, np.ndarray], dict[str, Arrays], dict[str, float]]:
    """Each adapter's line, each head's constants, and the held-out figures. The rehearsals get the lines."""
    asked = Asked(rehearsals)
    lines = {name: calibration.line(asked, name) for name in asked.vectors}
    for rehearsal in rehearsals:
        for name, vectors in rehearsal.cases.vectors.items():
            vectors[:, bayes.LOGIT] = lines[name][0] * vectors[:, bayes.LOGIT] + lines[name][1]
    shift = calibration.evenness(Asked(rehearsals))
    lines[PICTURE][1] += shift
    for rehearsal in rehearsals:
        rehearsal.cases.vectors[PICTURE][:, bayes.LOGIT] += shift
    asked = Asked(rehearsals)
    zero_shot, enrolled = calibration.zero_shot(asked), calibration.enrolled(rehearsals, seed)
    constants = {}
    for name in lines:
        named = [calibration.naming(rehearsal, name) for rehearsal in rehearsals]
        naming = {key: np.array(np.mean([each[key] for each in named])) for key in named[0]}
        constants[name] = zero_shot[name] | enrolled[name] | naming
    return lines, constants, calibration.figures(asked, constants)


def train(
    shop: Workshop, recipe: Recipe, out: Path, finder: Path | None, reuse: Path | None, ablate: bool
) -> dict[str, Any]:
    finder_model = Bundle(finder, "finder").read("finder.onnx")
    files, crops = train_networks(shop, recipe, finder_model, reuse)
    shop.twins(recipe.twins)
    if shop.run.rank:
        return {}
    downloads = [each for each in engines.needs(recipe.engine).downloads if isinstance(each, Converted)]
    fetched = {each.architecture: each.pull(shop.settings).read_bytes() for each in downloads}
    viewer = Viewer(files | fetched, finder_model, shop.work / "features", shop.run.seed)
    studio = Studio(shop, recipe, viewer, crops if "face.onnx" in files else None)
    parts = {PICTURE: studio.plan} | ({FACE: plans.FACE} if studio.faces else {})
    face = {FACE: studio.face(plans.FACE)} if FACE in parts else {}
    lines, constants, figures = calibrate(studio.rehearsals(parts, face), shop.run.seed)
    report = {"held_out": figures}
    for expert, plan in parts.items() if ablate else ():
        for block in plan.parts:
            fewer = parts | {expert: replace(plan, parts={n: p for n, p in plan.parts.items() if n != block})}
            own = {FACE: studio.face(fewer[FACE])} if expert == FACE else face
            report[f"without_{block}"] = calibrate(studio.rehearsals(fewer, own), shop.run.seed)[2]

    experts, cost = dict[str, dict[str, Any]](), _multiply_adds(files, finder_model, parts)
    for name, fitted in {PICTURE: studio.picture(studio.plan), **face}.items():
        head = fitted.head | constants.get(name, {})
        head["least_likeness"] = np.resize(head["least_likeness"], len(head["generators"]))
        experts[name] = {"adapter": f"{name}.npz", "head": f"{name}-head.npz", "blocks": parts[name].described}
        adapter = fitted.adapter | ({"line": lines[name]} if name in lines else {})
        files[f"{name}.npz"] = arrays.pack(adapter)
        if bank := studio.reference(name, adapter):
            experts[name]["reference"], files[f"{name}-reference.npz"] = f"{name}-reference.npz", arrays.pack(bank)
        files[f"{name}-head.npz"] = arrays.pack(head)
        cost += sum(each.size for key, each in fitted.adapter.items() if key.endswith("_levels"))
    files |= {"finder.onnx": finder_model} if finder else {}
    about: dict[str, Any] = {
        "recipe": asdict(recipe) | {"seed": shop.run.seed},
        "sources": Counter(item.source for item in shop.items),
    }
    about |= {"finder": "finder.onnx" if finder else "shipped", "experts": experts, "figures": report}
    bundles.write(out, recipe.engine, files, multiply_adds=cost, **about)
    return report


def _multiply_adds(files: Mapping[str, bytes], finder: bytes, parts: Mapping[str, Plan]) -> int:
    total = graphs.multiply_adds(finder, SIDE)
    for name, plan in parts.items():
        for part in plan.parts.values():
            if network := files.get(part.about.get("network", "")):
                total += graphs.multiply_adds(network, FACE_SIDE if name == FACE else PICTURE_SIDE)
            total += part.multiply_adds
    return total
