"""`edge-daemon train`: all of the edge engine's weights, from labelled images.

It is built twice. A rehearsal without some whole sources gives the calibration, the thresholds and honest figures.
The model that is written then sees everything, and inherits those.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...config import Settings
from ...engines import arrays, bundles, hub
from ...engines.edge import copies
from ...features import faces, graphs, views
from ...features.adapter import Adapter
from ...features.blocks import NAMES, Blocks
from ...features.layout import SCENE_SIDE, TILES
from ...labels import Item
from . import calibration, decoders, detail, episodes, export, projection
from . import samples as sampling
from .loop import Run
from .networks import ResNet, pretrained
from .projection import Arrays, Rows, Shape
from .samples import Sample

log = logging.getLogger(__name__)

_HELD_A_SOURCE = 80
_RETOUCHED = (0.3, 0, 0, 0, 0.3, 0.6)  # the odds of it in each history from which the adapter learns
_UNTOUCHED = 2  # views before those
_NETWORKS = ("scene.onnx", "detail.onnx")

Variants = Callable[[Sample, np.random.Generator], list[np.ndarray]]


@dataclass(frozen=True)
class Recipe:
    steps: int  # of the detail network; the adapter takes a third as many
    twins: int  # reconstructions by each decoder
    hold_out: tuple[str, ...]


def _training_views(sample: Sample, rng: np.random.Generator) -> list[np.ndarray]:
    rgb = sample.native if sample.twin else sampling.picture(sample.item)
    histories = [sampling.history(rgb, rng, odds) for odds in _RETOUCHED[: 1 if sample.twin else None]]
    return [rgb, rgb[:, ::-1] if sample.twin else sampling.reframe(rgb, rng), *histories]


def _held_out_views(sample: Sample, rng: np.random.Generator) -> list[np.ndarray]:
    rgb = sampling.picture(sample.item)
    usual, retouched = sampling.history(rgb, rng, 0.15), sampling.history(rgb, rng, 1)
    return [rgb, *copies(rgb), retouched, usual]


class Stage:
    """The networks trained on some samples, and the adapter fitted to their features. All is kept in `folder`."""

    def __init__(self, samples: Sequence[Sample], folder: Path, run: Run) -> None:
        self.samples, self.folder, self.run = samples, folder, run

    def train_networks(self, stock: Path, steps: int) -> None:
        """The trunk keeps its stock weights: tuned, it did no better on held-out sources."""
        net = detail.train(self.samples, steps, self.run, self.folder / "detail.pt")
        if self.run.rank == 0:
            typical = [sample.native for sample in self.samples[:: len(self.samples) // 150 + 1] if not sample.twin]
            scenes = [views.square(rgb, SCENE_SIDE)[None] for rgb in typical]
            tiles = [views.residuals(views.tiles(rgb, TILES)) for rgb in typical]
            (self.folder / "scene.onnx").write_bytes(
                export.to_onnx(pretrained(ResNet(), stock), export.scene_maps, scenes)
            )
            (self.folder / "detail.onnx").write_bytes(export.to_onnx(net, export.detail_maps, tiles))

    def networks(self) -> dict[str, bytes]:
        return {name: (self.folder / name).read_bytes() for name in _NETWORKS}

    def features(self, name: str, samples: Sequence[Sample], variants: Variants) -> Arrays:
        """A row for each variant of each sample: its blocks, the sample's number, its own number and its kind."""
        if not (file := self.folder / f"{name}.npz").exists():
            blocks, rows = Blocks(*self.networks().values()), []
            for number, sample in enumerate(tqdm(samples, f"{name} features", unit="image", disable=None)):
                each = variants(sample, np.random.default_rng([self.run.seed, int(sample.key, 16)]))
                boxes = [faces.find(rgb) for rgb in each]
                for view, rgb in enumerate(each):
                    kind = -1 if sample.twin else episodes.kind(any(boxes), min(rgb.shape[:2]), view >= _UNTOUCHED)
                    rows.append([*(x.astype(np.float16) for x in blocks(rgb, boxes[view])), number, view, kind])
            columns = zip((*NAMES, "sample", "view", "kind"), map(np.array, zip(*rows, strict=True)), strict=True)
            (partial := self.folder / "partial").write_bytes(arrays.pack(dict(columns)))
            partial.replace(file)
        return arrays.unpack(file.read_bytes())

    def adapter(self, shape: Shape) -> tuple[Arrays, Arrays]:
        """The adapter, and the zero-shot head over its outputs. Neither is calibrated yet."""
        found = self.features("training", self.samples, _training_views)
        blocks, owners = [found[name] for name in NAMES], found["sample"]
        labels, sources = np.array([(sample.item.label, sample.item.source) for sample in self.samples])[owners].T
        weights = sampling.balanced(self.samples)[owners]
        rows = Rows(blocks, labels, sources, found["kind"], found["view"] < _UNTOUCHED, weights)
        fitted = projection.fit(rows, shape, replace(self.run, world=1))
        vectors = adapted(fitted, [block[np.isin(found["view"], [0, _UNTOUCHED])] for block in blocks], 2)
        return fitted, calibration.built_in(vectors, labels[found["view"] == 0].tolist())

    def held_out(self, samples: Sequence[Sample], adapter: Arrays) -> calibration.HeldOut:
        found = self.features("held-out", samples, _held_out_views)
        vectors = adapted(adapter, [found[name] for name in NAMES], found["view"].max() + 1)
        return calibration.HeldOut(vectors, *np.array([(s.item.label, s.item.source, s.item.group) for s in samples]).T)


def adapted(fitted: Arrays, blocks: Sequence[np.ndarray], count: int) -> np.ndarray:
    """(images, views, width), from rows of `count` views an image."""
    adapter = Adapter(fitted)
    vectors = np.array([adapter([x.astype(np.float32) for x in row]) for row in zip(*blocks, strict=True)])
    return vectors.reshape(-1, count, vectors.shape[1])


def rehearse(stage: Stage, held: Sequence[Sample], shape: Shape) -> tuple[Arrays, Arrays, dict[str, float]]:
    """The adapter's calibration, the head's constants, and the held-out figures."""
    adapter, head = stage.adapter(shape)
    line = {"line": calibration.zero_shot_line(stage.held_out(held, adapter))}
    held_out, seed = stage.held_out(held, adapter | line), stage.run.seed
    return line, calibration.constants(held_out, head, seed), calibration.figures(held_out, head, seed)


def stages(samples: Sequence[Sample], recipe: Recipe, work: Path, run: Run) -> tuple[Stage, Stage, list[Sample]]:
    """The rehearsal, the final stage, and the held-out samples. Other images or settings get another folder."""
    held = sampling.hold_out([sample.item for sample in samples], recipe.hold_out)
    twins = work / f"twins-{run.seed}-{recipe.twins}"
    decoders.make_all([(s.key, s.item.path) for s in samples if not s.fake], recipe.twins, twins, run.seed, run.device)
    images = [(sample.key, sample.item.label, sample.item.source, sample.item.group) for sample in samples]
    folder = work / hashlib.sha256(repr((recipe, run.seed, run.world, images)).encode()).hexdigest()[:12]
    seen, kept = Counter[str](), []
    for sample in (sample for sample, out in zip(samples, held, strict=True) if out):
        seen[sample.item.source] += 1
        if seen[sample.item.source] <= _HELD_A_SOURCE:
            kept.append(sample)
    trained = [sample for sample, out in zip(samples, held, strict=True) if not out]
    rehearsal = Stage([*trained, *sampling.twins(trained, twins)], folder / "rehearsal", run)
    return rehearsal, Stage([*samples, *sampling.twins(samples, twins)], folder / "final", run), kept


def train(
    items: Sequence[Item], out: Path, work: Path, recipe: Recipe, settings: Settings, run: Run, ablate: bool = False
) -> dict:
    with run.first():
        stock = hub.RESNET18.pull(settings)
        rehearsal, final, held = stages(sampling.load(items, work), recipe, work, run)
    for stage in (rehearsal, final):
        log.info("the %s stage trains on %d images", stage.folder.name, len(stage.samples))
        stage.train_networks(stock, recipe.steps)
    if run.rank:
        return {}
    shape = Shape(recipe.steps // 3 + 1)
    line, constants, figures = rehearse(rehearsal, held, shape)
    report = {"held_out": figures}
    for name in NAMES if ablate else ():
        report[f"without_{name}"] = rehearse(rehearsal, held, replace(shape, without=name))[2]

    (adapter, head), files = final.adapter(shape), final.networks()
    head |= constants | {"least_likeness": np.full(len(head["generators"]), constants["built_in_likeness"])}
    cost = sum(map(graphs.multiply_adds, files.values()))
    cost += sum(each.size for name, each in adapter.items() if name.endswith("_levels"))
    files |= {"adapter.npz": arrays.pack(adapter | line), "head.npz": arrays.pack(head)}
    about = {"recipe": asdict(recipe) | {"seed": run.seed}, "sources": Counter(item.source for item in items)}
    bundles.write(out, "edge", files, multiply_adds=cost, figures=report, **about)
    return report
