"""Training the network on tiles of native pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from ...features import architectures, graphs, views
from ...features.layout import DETAIL_LAYERS, RESIDUAL_LIMITS
from ...labels import REAL
from . import networks
from . import samples as sampling
from .loop import Run, fit, warm_cosine
from .samples import Sample

_BATCH, _SIDE = 64, 48


def fresh() -> networks.Weights:
    weights, inputs = networks.Weights(), 3 * len(RESIDUAL_LIMITS)
    for number, (width, _) in enumerate(DETAIL_LAYERS):
        weights |= networks.fresh_conv(f"convs.{number}", f"norms.{number}", inputs, width, 3)
        inputs = width
    return weights


def outputs(graph: graphs.Graph) -> list[str]:
    return graph.channels_last(architectures.detail(graph, graphs.on_residuals(graph)))


def train(samples: Sequence[Sample], steps: int, checkpoint: Path, run: Run) -> networks.Weights:
    """It learns whether a tile is real, overall and at each position, and which generator made it."""
    odds = np.cumsum(sampling.balanced([sample.item for sample in samples]))
    names, numbers = np.unique([sample.item.label for sample in samples], return_inverse=True)
    labels = torch.tensor(numbers, device=run.device)
    fakes = torch.tensor([0.02 if sample.item.label == REAL else 0.98 for sample in samples], device=run.device)

    torch.manual_seed(run.seed)
    net = run.place(networks.Trainable(fresh() | networks.fresh_linear("fc", DETAIL_LAYERS[-1][0], 1 + len(names))))

    def loss(rng: np.random.Generator) -> torch.Tensor:
        drawn = np.searchsorted(odds, rng.random(_BATCH) * odds[-1])
        crops = np.ascontiguousarray([sampling.detail_crop(samples[at], _SIDE, rng) for at in drawn])
        with run.autocast():
            last = architectures.detail(net, (run.pixels(list(views.residuals(crops))) - 64) / 32)[-1]
            logits = net.linear(last.permute(0, 2, 3, 1), "fc").float()
        overall, fake = logits.mean((1, 2)), fakes[drawn]
        everywhere = F.binary_cross_entropy_with_logits(logits[..., 0], fake[:, None, None].expand_as(logits[..., 0]))
        which = F.cross_entropy(overall[:, 1:], labels[drawn], label_smoothing=0.05)
        return F.binary_cross_entropy_with_logits(overall[:, 0], fake) + 0.5 * which + 0.1 * everywhere

    optimizer = torch.optim.AdamW(net.parameters(), 3e-3, weight_decay=0.05, fused=True)
    fit("detail", net, loss, warm_cosine(optimizer, steps), steps, run, checkpoint)
    return net.arrays()
