"""Training the edge engine's two networks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

from ..features import views
from ..features.layout import DETAIL_LAYERS
from . import samples as sampling
from . import teacher
from .loop import Run, fit, warm_cosine
from .networks import Detail, ResNet, normalise
from .samples import Sample

_TWIN_SHARE = 0.7  # of the weight that a source of their size would get
_IMITATION = 6.0
_TUNED_SHARE = 0.5  # the trunk ships halfway between its stock and tuned weights, which generalises better than either


class _Task:
    """Draws samples, and scores a map of logits: real or fake at each position and overall, and which generator."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._weights = sampling.balanced(samples) * [_TWIN_SHARE if sample.twin else 1 for sample in samples]
        names, labels = np.unique([sample.item.label for sample in samples], return_inverse=True)
        self.outputs, self._labels = 1 + len(names), torch.from_numpy(labels)
        self._fake = torch.tensor([0.98 if sample.fake else 0.02 for sample in samples])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self._weights), count, p=self._weights / self._weights.sum())

    def loss(self, logits: torch.Tensor, drawn: np.ndarray, dense: float) -> torch.Tensor:
        fake, labels, overall = (
            self._fake[drawn].to(logits.device),
            self._labels[drawn].to(logits.device),
            logits.mean((2, 3)),
        )
        everywhere = F.binary_cross_entropy_with_logits(logits[:, 0], fake[:, None, None].expand_as(logits[:, 0]))
        which = F.cross_entropy(overall[:, 1:], labels, label_smoothing=0.05)
        return F.binary_cross_entropy_with_logits(overall[:, 0], fake) + 0.5 * which + dense * everywhere


def pretrained(network: ResNet, file: Path) -> ResNet:
    weights = load_file(file)
    network.load_state_dict(
        {name: weights[name] for name in network.state_dict() if name in weights and not name.startswith("fc.")},
        strict=False,
    )
    return network


def scene(
    samples: Sequence[Sample], tokens: dict[str, torch.Tensor], stock: Path, steps: int, run: Run, checkpoint: Path
) -> ResNet:
    torch.manual_seed(run.seed)
    task, net = _Task(samples), pretrained(ResNet(), stock)
    head, projector = nn.Conv2d(net.outputs, task.outputs, 1), nn.Conv2d(net.outputs, teacher.WIDTH, 3, padding=1)
    model = run.place(nn.ModuleDict({"net": net, "head": head, "proj": projector}))
    groups: list[dict] = [
        {"params": net.parameters()},
        {"params": [*head.parameters(), *projector.parameters()], "lr": 2e-3},
    ]

    def loss(rng: np.random.Generator) -> torch.Tensor:
        drawn = task.draw(48, rng)
        crops, places = zip(*(sampling.scene_crop(samples[at], 112, rng) for at in drawn), strict=True)
        taught = [n for n, at in enumerate(drawn) if not samples[at].twin and samples[at].key in tokens]
        with run.autocast():
            last = net(normalise(run.pixels(list(crops))))[-1]
            logits, guess = head(last).float(), projector(last)[taught].float()
        total = task.loss(logits, drawn, dense=1)
        if taught:
            truth = torch.stack(
                [teacher.under(tokens[samples[drawn[n]].key], places[n], guess.shape[-1]) for n in taught]
            ).to(run.device)
            alike = (
                F.cosine_similarity(guess, truth).mean()
                + F.cosine_similarity(guess.mean((2, 3)), truth.mean((2, 3))).mean()
            )
            total = total + _IMITATION * (2 - alike)
        return total

    fit(
        "scene",
        model,
        loss,
        warm_cosine(torch.optim.AdamW(groups, 4e-4, weight_decay=0.05, fused=True), steps),
        steps,
        run,
        checkpoint,
    )
    start, tuned = pretrained(ResNet(), stock).state_dict(), net.cpu().state_dict()
    net.load_state_dict(
        {
            name: start[name].lerp(each, _TUNED_SHARE) if each.is_floating_point() else each
            for name, each in tuned.items()
        }
    )
    return net


def detail(samples: Sequence[Sample], steps: int, run: Run, checkpoint: Path) -> Detail:
    torch.manual_seed(run.seed)
    task, net = _Task(samples), Detail()
    head = nn.Conv2d(DETAIL_LAYERS[-1][0], task.outputs, 1)
    model = run.place(nn.ModuleDict({"net": net, "head": head}))

    def loss(rng: np.random.Generator) -> torch.Tensor:
        drawn = task.draw(64, rng)
        residuals = views.residuals(np.ascontiguousarray([sampling.detail_crop(samples[at], 48, rng) for at in drawn]))
        with run.autocast():
            logits = head(net((run.pixels(list(residuals)) - 64) / 32)[-1]).float()
        return task.loss(logits, drawn, dense=0.1)

    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05, fused=True)
    fit("detail", model, loss, warm_cosine(optimizer, steps), steps, run, checkpoint)
    return net.cpu()
