"""`edge-daemon train`: all of the edge engine's weights, from labelled images.

It is built twice. A rehearsal without some whole sources gives the calibration, the thresholds and honest figures.
The model that is written then sees everything, and inherits those.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from .. import bundles, hub
from ..config import Settings
from ..engines.edge import copies
from ..features import faces, graphs, views
from ..features.adapter import Adapter
from ..features.blocks import NAMES, Blocks
from ..features.layout import SCENE_SIDE, TILES
from ..folders import Item
from ..store import arrays
from . import calibration, decoders, export, finetune, projection, teacher
from . import samples as sampling
from .loop import Run
from .projection import Arrays, Shape
from .samples import Sample

log = logging.getLogger(__name__)

_HELD_GROUPS, _HELD_A_SOURCE = 0.18, 80
_RETOUCHED = (0, 0.3, 0.6)  # of the three histories from which the adapter learns, beside the image as found


@dataclass(frozen=True)
class Recipe:
    steps: int  # of the trunk; the detail network takes three times as many
    twins: int  # reconstructions by each decoder
    teacher: bool
    hold_out: tuple[str, ...]


class Stage:
    """The networks trained on some samples, and the adapter fitted to their features. All is kept in `folder`."""

    def __init__(self, samples: Sequence[Sample], folder: Path, run: Run) -> None:
        self.samples, self.folder, self.run = samples, folder, run

    def networks(self, twins: Path, tokens: Callable[[], dict], stock: Path, steps: int) -> dict[str, bytes]:
        files = [self.folder / f"{name}.onnx" for name in ("scene", "detail")]
        if not files[1].exists():
            every = [*self.samples, *sampling.twins(self.samples, twins)]
            scene = finetune.scene(every, tokens(), stock, steps, self.run, self.folder / "scene.pt")
            detail = finetune.detail(every, 3 * steps, self.run, self.folder / "detail.pt")
            typical = [sample.native for sample in self.samples[:: len(self.samples) // 100 + 1]]
            if self.run.rank == 0:
                files[0].write_bytes(
                    export.to_onnx(scene, export.scene_maps, [views.square(x, SCENE_SIDE)[None] for x in typical])
                )
                model = export.to_onnx(
                    detail, export.detail_maps, [views.residuals(views.tiles(x, TILES)) for x in typical]
                )
                (partial := self.folder / "partial").write_bytes(model)
                partial.replace(files[1])
        return {file.name: file.read_bytes() for file in files if self.run.rank == 0}

    def features(
        self,
        name: str,
        samples: Sequence[Sample],
        variants: Callable[[np.ndarray, np.random.Generator], list[np.ndarray]],
    ) -> list[np.ndarray]:
        """A (samples, variants, width) array for each block."""
        if not (file := self.folder / f"{name}.npz").exists():
            blocks, rows = Blocks(*((self.folder / f"{each}.onnx").read_bytes() for each in ("scene", "detail"))), []
            for sample in tqdm(samples, f"{name} features", unit="image", disable=None):
                rng = np.random.default_rng([self.run.seed, int(sample.key, 16)])
                each = [blocks(rgb, faces.find(rgb)) for rgb in variants(sampling.picture(sample.item), rng)]
                rows.append([np.array(block, np.float16) for block in zip(*each, strict=True)])
            np.savez(self.folder / "partial.npz", *map(np.array, zip(*rows, strict=True)))
            (self.folder / "partial.npz").replace(file)
        return list(arrays.unpack(file.read_bytes()).values())

    def adapter(self, shape: Shape) -> tuple[Arrays, Arrays]:
        """The adapter, and the zero-shot head over its outputs. Neither is calibrated yet."""
        blocks = self.features(
            "training", self.samples, lambda rgb, rng: [rgb, *(sampling.history(rgb, rng, p) for p in _RETOUCHED)]
        )
        count = blocks[0].shape[1]
        fake, sources = (
            np.repeat(column, count) for column in zip(*((s.fake, s.item.source) for s in self.samples), strict=True)
        )
        weights = np.repeat(sampling.balanced(self.samples), count) / count
        fitted = projection.fit(
            [block.reshape(len(fake), -1) for block in blocks], fake, sources, weights, shape, self.run.seed
        )
        vectors = adapted(fitted, [block[:, :2] for block in blocks])
        return fitted, calibration.built_in(
            vectors, [sample.item.label for sample in self.samples], fitted.pop("emphasis")
        )

    def held_out(self, samples: Sequence[Sample], adapter: Arrays) -> calibration.HeldOut:
        blocks = self.features(
            "held-out", samples, lambda rgb, rng: [rgb, *copies(rgb), sampling.history(rgb, rng, 0.15)]
        )
        columns = zip(*((s.item.label, s.item.source, s.item.group) for s in samples), strict=True)
        return calibration.HeldOut(adapted(adapter, blocks), *map(np.array, columns))


def adapted(fitted: Arrays, blocks: Sequence[np.ndarray]) -> np.ndarray:
    adapter = Adapter(fitted)
    return np.array(
        [
            [adapter([np.asarray(x, np.float32) for x in view]) for view in zip(*image, strict=True)]
            for image in zip(*blocks, strict=True)
        ]
    )


def _calibrated(adapter: Arrays, line: tuple[float, float]) -> Arrays:
    return adapter | {"heights": adapter["heights"] * np.float32(line[0]), "offset": np.array(line[1], np.float32)}


def rehearse(
    stage: Stage, held: Sequence[Sample], shape: Shape
) -> tuple[tuple[float, float], Arrays, dict[str, float]]:
    """The zero-shot line, the head's constants, and the held-out figures."""
    adapter, head = stage.adapter(shape)
    line = calibration.zero_shot_line(stage.held_out(held, adapter))
    held_out = stage.held_out(held, _calibrated(adapter, line))
    return (
        line,
        calibration.constants(held_out, head, stage.run.seed),
        calibration.figures(held_out, head, stage.run.seed),
    )


def without(shape: Shape, names: Iterable[str]) -> Shape:
    """The shape with some blocks silenced, to see what they add."""
    kept = np.array([name not in names for name in NAMES])
    return replace(
        shape, kernel_shares=tuple(shape.kernel_shares * kept), metric_shares=tuple(shape.metric_shares * kept)
    )


def stages(samples: Sequence[Sample], recipe: Recipe, work: Path, run: Run) -> tuple[Stage, Stage, list[Sample]]:
    """The rehearsal, the final stage, and the held-out samples. Other images or settings get another folder."""
    held = sampling.hold_out(samples, recipe.hold_out, _HELD_GROUPS)
    identity = repr(
        (recipe, run.seed, run.world, [(s.key, s.item.label, s.item.source, s.item.group) for s in samples])
    )
    folder, seen, kept = work / hashlib.sha256(identity.encode()).hexdigest()[:12], Counter[str](), []
    for sample in (sample for sample, out in zip(samples, held, strict=True) if out):
        seen[sample.item.source] += 1
        if seen[sample.item.source] <= _HELD_A_SOURCE:
            kept.append(sample)
    trained = [sample for sample, out in zip(samples, held, strict=True) if not out]
    return Stage(trained, folder / "rehearsal", run), Stage(samples, folder / "final", run), kept


def train(
    items: Sequence[Item], out: Path, work: Path, recipe: Recipe, settings: Settings, run: Run, ablate: bool = False
) -> dict:
    with run.first():
        samples, stock = sampling.load(items, work), hub.RESNET18.pull(settings)
        rehearsal, final, held = stages(samples, recipe, work, run)
        twins = work / f"twins-{run.seed}-{recipe.twins}"
        decoders.make_all(
            [(s.key, s.item.path) for s in samples if not s.fake], recipe.twins, twins, run.seed, run.device
        )

    def tokens() -> dict:
        with run.first():
            grids = teacher.tokens(samples, work / "teacher", run) if recipe.teacher else []
        return {sample.key: grid for sample, grid in zip(samples, grids, strict=False)}

    log.info("rehearsing without %d of the %d images", len(samples) - len(rehearsal.samples), len(samples))
    rehearsal.networks(twins, tokens, stock, recipe.steps)
    log.info("training on all %d images", len(samples))
    files = final.networks(twins, tokens, stock, recipe.steps)
    if run.rank:
        return {}
    line, constants, figures = rehearse(rehearsal, held, Shape())
    report = {"held_out": figures} | {
        f"without_{name}": rehearse(rehearsal, held, without(Shape(), [name]))[2] for name in NAMES if ablate
    }

    adapter, head = final.adapter(Shape())
    head |= constants | {"least_likeness": np.full(len(head["generators"]), constants["built_in_likeness"])}
    cost = sum(map(graphs.multiply_adds, files.values())) + sum(
        each.size for name, each in adapter.items() if name.endswith("_levels")
    )
    files |= {"adapter.npz": arrays.pack(_calibrated(adapter, line)), "head.npz": arrays.pack(head)}
    sources = dict(Counter(sample.item.source for sample in samples))
    bundles.write(
        out,
        "edge",
        files,
        multiply_adds=cost,
        recipe=asdict(recipe) | {"seed": run.seed},
        sources=sources,
        figures=report,
    )
    return report
