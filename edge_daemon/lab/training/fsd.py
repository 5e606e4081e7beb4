"""`edge-daemon train fsd`: FSD's episodic training, its export, and its metadata vectors."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from ...config import Settings
from ...engines import arrays, bundles, hub
from ...engines import fsd as engine
from ...features import faces, graphs
from ...features.layout import CENTRE_FROM, SCENE_SIDE
from ...heads import prototypes
from ...heads.base import Support, slope
from ...labels import REAL, Item
from . import embedding, export
from . import samples as sampling
from .episodes import Episodes, kind
from .loop import Run, fit
from .networks import ResNet, normalise, pretrained

METADATA_IMAGES = 1024
_FROZEN_VIEWS = 4  # of an image, while the trunk is frozen


@dataclass(frozen=True)
class Recipe:
    backbone: str
    steps: int
    frozen_steps: int  # board only: steps before those, on features that the stock trunk gave once
    rate: float
    rate_step: int


class Paper(ResNet):
    """timm's `resnet50(num_classes=1024)`."""

    side, view, stock = 224, "crop", hub.RESNET50

    def __init__(self) -> None:
        super().__init__((3, 4, 6, 3), bottleneck=True)
        self.fc = nn.Linear(self.outputs, 1024)

    def embed(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.fc(self(pixels / 255)[-1].mean((2, 3)))


class Board(ResNet):
    """ResNet-18 up to `layer3`, pooled at every depth, and a hidden layer."""

    side, view, stock = SCENE_SIDE, "square", hub.RESNET18
    mean: torch.Tensor
    gain: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.fc = nn.Linear(3392, embedding.HIDDEN), nn.Linear(embedding.HIDDEN, embedding.OUTPUTS)
        self.register_buffer("mean", torch.zeros(3392))
        self.register_buffer("gain", torch.ones(3392))

    def train(self, mode: bool = True) -> "Board":
        """The batch norms keep their stock statistics: an episode's thirty images come from only three classes."""
        return super().train(False)

    def pool(self, pixels: torch.Tensor) -> torch.Tensor:
        maps = self(normalise(pixels))
        centres = [x[..., (m := (x.shape[-1] + 1) // 4) : -m, m:-m] for x in maps[CENTRE_FROM:]]
        return (torch.cat([x.mean((2, 3), dtype=torch.float32) for x in maps + centres], 1) + 1e-4).sqrt()

    def embed(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.fc(self.hidden((self.pool(pixels) - self.mean) * self.gain).relu())


def _view(rgb: np.ndarray, net: Paper | Board, rng: np.random.Generator, as_found: bool = False) -> np.ndarray:
    if net.view == "square":
        return engine.view(rgb if as_found else sampling.history(rgb, rng, 0.25), net.side, net.view)
    top, left = (rng.integers(max(0, length - net.side) + 1) for length in rgb.shape[:2])
    return engine.view(rgb if as_found else rgb[top : top + net.side, left : left + net.side], net.side, net.view)


def _train_top(net: Board, items: Sequence[Item], classes: Episodes, steps: int, run: Run, folder: Path) -> float:
    """Train the layers above the frozen trunk. Returns the slope that calibrates a rehearsal without some sources."""
    rng = np.random.default_rng(run.seed)
    some = [items[at] for members in classes.members for at in rng.permutation(members)[: 4 * METADATA_IMAGES]]
    with run.first():
        if not (file := folder / "pooled.pt").exists():
            pooled, kinds = [], list[int]()
            for rgb in map(sampling.picture, tqdm(some, "features", unit="image", disable=None)):
                views = [_view(rgb, net, rng, n == 0) for n in range(_FROZEN_VIEWS)]
                with torch.no_grad(), run.autocast():
                    pooled.append(net.eval().pool(run.pixels(views)))
                kinds += [kind(any(map(faces.find, views)), min(rgb.shape[:2]), False)] * _FROZEN_VIEWS
            torch.save([torch.cat(pooled), torch.tensor(kinds)], folder / "partial")
            (folder / "partial").replace(file)
    features, saved_kinds = torch.load(file, map_location=run.device)
    labels, kinds_of = np.repeat([item.label for item in some], _FROZEN_VIEWS), saved_kinds.cpu().numpy()
    net.mean, net.gain = features.mean(0), 1 / (features.std(0) + 0.005)
    z, held = ((features - net.mean) * net.gain).cpu().numpy(), sampling.hold_out(some, ()).repeat(_FROZEN_VIEWS)
    rehearsal, final = (
        embedding.train([z[rows]], Episodes(labels[rows].tolist(), kinds_of[rows]), steps, run)
        for rows in (~held, slice(None))
    )
    for parameter, values in zip([*net.hidden.parameters(), *net.fc.parameters()], [*final, 0], strict=True):
        parameter.data.copy_(torch.as_tensor(values))

    vectors = embedding.apply(rehearsal, [z])
    head = prototypes.fit(Support(vectors[~held, None], labels[~held].tolist()), 1.0, None)
    scorer = prototypes.Prototypes({**head, "slope": np.array(1.0)})
    return slope(np.array([scorer.score(vector).logit for vector in vectors[held]]), labels[held] != REAL, 1.0)


def _metadata(model: bytes, items: Sequence[Item], classes: Episodes, factor: float, seed: int) -> bytes:
    embed: Callable[..., np.ndarray] = engine.Fsd(model, "the trained model").embed
    chosen = [
        items[at]
        for members in classes.members
        for at in np.random.default_rng(seed).permutation(members)[:METADATA_IMAGES]
    ]
    vectors = np.array(
        [[embed(sampling.picture(item), ())] for item in tqdm(chosen, "metadata vectors", unit="image", disable=None)]
    )
    head = prototypes.fit(Support(vectors, [item.label for item in chosen]), 1.0, None)
    return arrays.pack({**head, "slope": np.array(factor), "held_out": np.empty(0)})


def train(items: Sequence[Item], out: Path, work: Path, recipe: Recipe, settings: Settings, run: Run) -> None:
    classes, net = Episodes([item.label for item in items]), Board() if recipe.backbone == "board" else Paper()
    identity = repr(
        (recipe, run.seed, run.world, [(item.group, item.label, item.path.stat().st_size) for item in items])
    )
    with run.first():
        run.place(pretrained(net, net.stock.pull(settings)))
        (folder := work / hashlib.sha256(identity.encode()).hexdigest()[:12]).mkdir(parents=True, exist_ok=True)
    factor = _train_top(net, items, classes, recipe.frozen_steps, run, folder) if isinstance(net, Board) else 1.0

    def loss(rng: np.random.Generator) -> torch.Tensor:
        """Images are read as they are needed, since GenImage has over a million."""
        pixels = run.pixels([_view(sampling.picture(items[at]), net, rng) for at in classes.draw(rng)])
        with run.autocast():
            embeddings = net.embed(pixels)
        return classes.loss(embeddings)

    schedule = torch.optim.lr_scheduler.StepLR(
        torch.optim.Adam(net.parameters(), recipe.rate, fused=True), recipe.rate_step, 0.5
    )
    fit("fsd", net, loss, schedule, recipe.steps, run, folder / "fsd.pt")
    if run.rank:
        return

    rng, build = np.random.default_rng(run.seed), partial(graphs.embedding, side=net.side)
    typical = [
        np.float32(_view(sampling.picture(item), net, rng, True).transpose(2, 0, 1)[None] / 255)
        for item in items[:: len(items) // 60 + 1]
    ]
    model = export.to_onnx(
        net, build, [np.ascontiguousarray(x) for x in typical], quantise=isinstance(net, Board), view=net.view
    )
    files = {"embedding.onnx": model, "metadata.npz": _metadata(model, items, classes, factor, run.seed)}
    labels = {label: len(members) for label, members in zip(classes.labels, classes.members, strict=True)}
    bundles.write(
        out,
        "fsd",
        files,
        multiply_adds=graphs.multiply_adds(model),
        recipe=asdict(recipe) | {"seed": run.seed},
        labels=labels,
    )
