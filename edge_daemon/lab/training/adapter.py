"""`edge-daemon train adapter`: the decoupled paper's episodic meta-training of gφ."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn
from tqdm import tqdm

from ...config import Settings
from ...engines import arrays, bundles, hub
from ...engines.decoupled import engine as decoupled
from ...errors import BadRequest
from ...features import graphs, haar, views
from ...labels import REAL, Item
from .loop import Run, fit, prototypical_loss
from .store import picture

_SHOTS, _QUERIES, _PATIENCE, _VALIDATION_EPISODES = 10, 15, 50, 20


class Learner(nn.Module):
    """`decoupled.ResidualNorm` in torch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.w, self.alpha, self.norm = (
            nn.Linear(width, width, bias=False),
            nn.Parameter(torch.tensor(0.1)),
            nn.LayerNorm(width),
        )
        nn.init.constant_(
            self.norm.weight, 0.15
        )  # at 1, distances over 856 values saturate the softmax from the first step

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x + self.alpha * self.w(x))


def reservoirs(items: Sequence[Item], settings: Settings) -> tuple[np.ndarray, dict[str, list[float]]]:
    """Each image's 856 values, and the activation ranges with which ResNet-18 gave them in 8 bits."""
    weights = load_file(hub.RESNET18.pull(settings))
    typical = [
        views.resize(picture(item), decoupled.SIDE, decoupled.SIDE)[None] for item in items[:: len(items) // 100 + 1]
    ]
    ranges = graphs.measure_ranges(weights, decoupled.resnet18, typical)
    reservoir = decoupled.Reservoir(weights, ranges, settings)
    pictures = map(picture, tqdm(items, "features", unit="image", disable=None))
    return np.array([reservoir(rgb, haar.find(rgb)) for rgb in pictures]), ranges


def meta_train(
    x: np.ndarray, items: Sequence[Item], validation: str | None, episodes: int, run: Run
) -> dict[str, np.ndarray]:
    """2-way episodes of one generated source and a real one near it, stopped early on a held-out generator."""
    mean, deviation = x.mean(0), np.where(x.std(0) > 1e-6, x.std(0), 1)  # the padding has no variance
    z = torch.from_numpy(decoupled.ResidualNorm({"mean": mean, "deviation": deviation}).standardise(x)).to(run.device)
    members = {
        source: np.flatnonzero([(item.source, item.label) == source for item in items])
        for source in {(i.source, i.label) for i in items}
    }
    usable = sorted(source for source, rows in members.items() if len(rows) >= _SHOTS + _QUERIES)
    reals, fakes = (
        [source for source in usable if source[1] == REAL],
        [source for source in usable if source[1] != REAL],
    )
    if not reals or not fakes:
        raise BadRequest(f"an episode needs a real and a generated source of at least {_SHOTS + _QUERIES} images each")
    if validation and validation not in {label for _, label in fakes}:
        raise BadRequest(f"there is no generator {validation!r} with {_SHOTS + _QUERIES} images to validate on")
    held = [source for source in fakes if source[1] == (validation or fakes[-1][1])]
    trained = [source for source in fakes if source not in held] or held
    centres = {source: z[members[source]].mean(0) for source in usable}
    gaps = {fake: [float((centres[real] - centres[fake]).norm()) for real in reals] for fake in fakes}
    nearest = {fake: [reals[at] for at in np.argsort(gaps[fake])[:3]] for fake in fakes}

    def episode(sources: list[tuple[str, str]], rng: np.random.Generator) -> np.ndarray:
        fake = sources[rng.integers(len(sources))]
        pair = nearest[fake][rng.integers(len(nearest[fake]))], fake
        return np.stack([rng.choice(members[source], _SHOTS + _QUERIES, replace=False) for source in pair])

    def losses(rows: np.ndarray) -> torch.Tensor:
        embeddings = model(z[rows])
        return prototypical_loss(embeddings[:, :, :_SHOTS], embeddings[:, :, _SHOTS:])

    torch.manual_seed(run.seed)
    model, rng = Learner(x.shape[1]).to(run.device), np.random.default_rng(run.seed)
    checks, history, best = np.stack([episode(held, rng) for _ in range(_VALIDATION_EPISODES)]), list[float](), {}

    def stalled() -> bool:
        with torch.no_grad():
            history.append(float(losses(checks)))
        if history[-1] == min(history):
            best.update(copy.deepcopy(model.state_dict()))
        return len(history) - 1 - int(np.argmin(history)) >= _PATIENCE

    schedule = torch.optim.lr_scheduler.ConstantLR(torch.optim.Adam(model.parameters(), 1e-3), 1.0)
    fit("adapter", model, lambda rng: losses(episode(trained, rng)[None]), schedule, episodes, run, stop=stalled)
    learned = {
        name: best[key].cpu().numpy()
        for name, key in (("alpha", "alpha"), ("gamma", "norm.weight"), ("beta", "norm.bias"))
    }
    return learned | {
        "w": best["w.weight"].half().cpu().numpy(),
        "mean": mean,
        "deviation": deviation,
        "episodes": np.array(np.argmin(history) + 1),
    }


def train(items: Sequence[Item], out: Path, validation: str | None, episodes: int, settings: Settings, run: Run) -> int:
    """Returns the number of episodes after which validation was best."""
    x, ranges = reservoirs(items, settings)
    adapter = meta_train(x, items, validation, episodes, run)
    recipe = {
        "seed": run.seed,
        "validation": validation,
        "episodes": int(adapter.pop("episodes")),
        "images": len(items),
    }
    if run.rank == 0:
        bundles.write(out, "decoupled", {"adapter.npz": arrays.pack(adapter)}, ranges=ranges, recipe=recipe)
    return int(recipe["episodes"] or 0)
