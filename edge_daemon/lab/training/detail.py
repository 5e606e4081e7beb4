"""Training the edge engine's network on tiles of native pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ...features import views
from ...features.layout import DETAIL_LAYERS
from . import samples as sampling
from .loop import Run, fit, warm_cosine
from .networks import Detail
from .samples import Sample

_BATCH, _SIDE = 64, 48
_TWIN_SHARE = 0.7  # of the weight that a source of their size would get


def train(samples: Sequence[Sample], steps: int, run: Run, checkpoint: Path) -> Detail:
    """It learns whether a tile is real, overall and at each position, and which generator made it."""
    odds = sampling.balanced(samples) * [_TWIN_SHARE if sample.twin else 1 for sample in samples]
    names, numbers = np.unique([sample.item.label for sample in samples], return_inverse=True)
    labels = torch.tensor(numbers, device=run.device)
    fakes = torch.tensor([0.98 if sample.fake else 0.02 for sample in samples], device=run.device)

    torch.manual_seed(run.seed)
    net, head = Detail(), nn.Conv2d(DETAIL_LAYERS[-1][0], 1 + len(names), 1)
    model = run.place(nn.ModuleDict({"net": net, "head": head}))

    def loss(rng: np.random.Generator) -> torch.Tensor:
        drawn = rng.choice(len(odds), _BATCH, p=odds / odds.sum())
        crops = np.ascontiguousarray([sampling.detail_crop(samples[at], _SIDE, rng) for at in drawn])
        with run.autocast():
            logits = head(net((run.pixels(list(views.residuals(crops))) - 64) / 32)[-1]).float()
        overall, fake = logits.mean((2, 3)), fakes[drawn]
        everywhere = F.binary_cross_entropy_with_logits(logits[:, 0], fake[:, None, None].expand_as(logits[:, 0]))
        which = F.cross_entropy(overall[:, 1:], labels[drawn], label_smoothing=0.05)
        return F.binary_cross_entropy_with_logits(overall[:, 0], fake) + 0.5 * which + 0.1 * everywhere

    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05, fused=True)
    fit("detail", model, loss, warm_cosine(optimizer, steps), steps, run, checkpoint)
    return net.cpu()
