"""`edge-daemon train fsd`: FSD's episodic training, its export, and its metadata vectors."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from ...config import Settings
from ...engines import arrays, bundles, hub
from ...engines.fsd import engine
from ...features import architectures, graphs
from ...features.layout import SCENE_SIDE
from ...features.network import Network
from ...heads import prototypes
from ...heads.base import Arrays, Support, slope
from ...labels import ALTERED, REAL, Item
from ..cache import FeatureCache
from . import embedding, histories, networks, store
from . import samples as sampling
from .episodes import Episodes, kinds
from .loop import Run, fit
from .samples import Split

METADATA_IMAGES = 1024
_FROZEN_VIEWS = 3  # of an image, while the trunk is frozen
_MOST, _HIDDEN = 500, 256  # the board's images of one source, and its members' hidden units


@dataclass(frozen=True)
class Recipe:
    backbone: str
    steps: int
    frozen_steps: int  # board only: steps before those, on features that the stock trunk gave once
    rate: float
    rate_step: int


@dataclass(frozen=True)
class Backbone:
    side: int
    view: str
    stock: hub.Pretrained
    unused: tuple[str, ...]  # the stock network's layers that it leaves out


BACKBONES = {
    "resnet50": Backbone(224, "crop", hub.RESNET50, ("fc",)),  # the paper's: timm's `resnet50(num_classes=1024)`
    "board": Backbone(
        SCENE_SIDE, "square", hub.RESNET18, ("fc", "layer4")
    ),  # pooled at every depth, and a hidden layer
}


def _view(rgb: np.ndarray, net: Backbone, rng: np.random.Generator, as_found: bool = False) -> np.ndarray:
    if as_found:
        return engine.view(rgb, net.side, net.view)
    if net.view == "square":
        return engine.view(
            (histories.reposted if rng.random() < 0.7 else histories.edited)(rgb, rng), net.side, net.view
        )
    top, left = (rng.integers(max(0, length - net.side) + 1) for length in rgb.shape[:2])
    return engine.view(rgb[top : top + net.side, left : left + net.side], net.side, net.view)


def _pooled(trunk: networks.Weights, items: Sequence[Item], work: Path, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The stock trunk's features of some views of each image, and each view's kind."""
    backbone = BACKBONES["board"]
    typical = [_floats(_view(store.picture(item), backbone, np.random.default_rng(0), True)) for item in _some(items)]
    plain = trunk | {"mean": np.zeros(1, np.float32), "gain": np.ones(1, np.float32)}
    model = networks.to_onnx(plain, lambda g: [architectures.fsd_pooled(g, g.unit_input(), backbone.side)], typical)
    network, recipe = Network(model), (hashlib.sha256(model).hexdigest(), run.seed)
    kept = FeatureCache(work / "features", recipe, histories, sys.modules[__name__])

    def rows(item: Item, content: str) -> bytes:
        rgb, rng = store.picture(item), np.random.default_rng([run.seed, int(content[:16], 16)])
        views = [_view(rgb, backbone, rng, n == 0) for n in range(_FROZEN_VIEWS)]
        values = [[min(rgb.shape[:2]) > 300, *network(_floats(view))[0][0]] for view in views]
        return np.array(values, np.float16).tobytes()

    found = []
    for item in tqdm(items, "features", unit="image", disable=None):
        content = hashlib.sha256(item.path.read_bytes()).hexdigest()
        found.append(
            np.frombuffer(kept.get(content, partial(rows, item, content)), np.float16).reshape(_FROZEN_VIEWS, -1)
        )
    table = np.vstack(found).astype(np.float32)
    return table[:, 1:], kinds(table, np.arange(len(table)) % _FROZEN_VIEWS == 0, table[:, 0] > 0, run.seed)


def _top(
    trunk: networks.Weights, items: Sequence[Item], steps: int, work: Path, run: Run
) -> tuple[networks.Weights, Arrays]:
    """The layers above the frozen trunk, and the calibration of a rehearsal without some sources."""
    with run.first():
        features, alike = _pooled(trunk, items, work, run)
    labels, split = np.repeat([item.label for item in items], _FROZEN_VIEWS), Split(items)
    mean, gain = features.mean(0), 1 / (features.std(0) + 0.005)
    z, held = (
        ((features - mean) * gain).astype(np.float16),
        np.repeat([split.held(item) for item in items], _FROZEN_VIEWS),
    )
    rehearsal, final = (
        embedding.train(
            z[rows], np.zeros(len(mean), bool), Episodes(labels[rows].tolist(), alike[rows]), _HIDDEN, steps, run
        )
        for rows in (~held, slice(None))
    )
    vectors = rehearsal.embed(z)
    head = prototypes.fit(Support(vectors[~held, None], labels[~held].tolist()), 1.0, None)
    scorer = prototypes.Prototypes({**head, "slope": np.array(1.0)})
    foreign = np.repeat([split.foreign(item) for item in items], _FROZEN_VIEWS)
    asked = foreign if len(set(labels[foreign] == REAL)) == 2 else held
    calibration = calibrated(scorer.logits(vectors[asked]), labels[asked] != REAL)
    layers = {"hidden.weight": final.first, "hidden.bias": final.bias, "fc.weight": final.second}
    return layers | {"fc.bias": np.zeros(embedding.OUTPUTS), "mean": mean, "gain": gain}, calibration


def calibrated(margins: np.ndarray, fake: np.ndarray) -> Arrays:
    """The lean at which both classes are as often wrong, and the slope about it."""
    cuts = np.quantile(margins, np.linspace(0, 1, 201))
    gaps = [np.mean(margins[fake] <= cut) - np.mean(margins[~fake] > cut) for cut in cuts]
    lean = cuts[np.argmin(np.abs(gaps))]
    return {"lean": np.array(lean), "slope": np.array(slope(margins - lean, fake, 1.0))}


def _floats(view: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(view.transpose(2, 0, 1)[None] / 255, np.float32)


def _some(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: len(items) // 60 + 1]


def _metadata(model: bytes, items: Sequence[Item], classes: Episodes, calibration: Arrays, seed: int) -> bytes:
    embed: Callable[..., np.ndarray] = engine.Fsd(Network(model), "the trained model").embed
    chosen = [
        items[at]
        for members in classes.members
        for at in np.random.default_rng(seed).permutation(members)[:METADATA_IMAGES]
    ]
    vectors = np.array(
        [[embed(store.picture(item), ())] for item in tqdm(chosen, "metadata vectors", unit="image", disable=None)]
    )
    head = prototypes.fit(Support(vectors, [item.label for item in chosen]), 1.0, None)
    return arrays.pack({**head, **calibration, "held_out": np.empty(0)})


def train(items: Sequence[Item], out: Path, work: Path, recipe: Recipe, settings: Settings, run: Run) -> None:
    backbone, board = BACKBONES[recipe.backbone], recipe.backbone == "board"
    with run.first():
        weights = networks.stock(backbone.stock.pull(settings), backbone.unused)
    if board:  # it sees the picture alone, in which a swap is real
        items = sampling.capped([item for item in items if item.label not in ALTERED], _MOST)
        top, calibration = _top(weights, items, recipe.frozen_steps, work, run)
    else:
        top, calibration = networks.fresh_linear("fc", 2048, 1024), {"slope": np.array(1.0)}
    # The board's batch norms keep their stock statistics: an episode's thirty images come from only three classes.
    classes = Episodes([item.label for item in items])
    net = run.place(networks.Trainable(weights | top, frozen_norms=board))

    def loss(rng: np.random.Generator) -> torch.Tensor:
        """Images are read as they are needed, since GenImage has over a million."""
        pixels = run.pixels([_view(store.picture(items[at]), backbone, rng) for at in classes.draw(rng)])
        with run.autocast():
            embeddings = architectures.fsd(net, pixels / 255, backbone.side)
        return classes.loss(embeddings)

    optimizer = torch.optim.Adam(net.parameters(), recipe.rate, fused=True)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, recipe.rate_step, 0.5)
    fit(
        "fsd",
        net,
        loss,
        schedule,
        recipe.steps,
        run,
        work / f"fsd-{store.identity(items, recipe, run.seed, run.world)}.pt",
    )
    if run.rank:
        return

    def build(graph: graphs.Graph) -> list[str]:
        return [architectures.fsd(graph, graph.unit_input(), backbone.side)]

    typical = [_floats(engine.view(store.picture(item), backbone.side, backbone.view)) for item in _some(items)]
    model = networks.to_onnx(net.arrays(), build, typical, quantise=board, view=backbone.view)
    files = {"embedding.onnx": model, "metadata.npz": _metadata(model, items, classes, calibration, run.seed)}
    labels = {label: len(members) for label, members in zip(classes.labels, classes.members, strict=True)}
    about = {"recipe": asdict(recipe) | {"seed": run.seed}, "labels": labels}
    bundles.write(out, "fsd", files, multiply_adds=graphs.multiply_adds(model), **about)
