"""A hidden layer over frozen features, trained on episodes: the top of the adapters and of the board-sized FSD."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from torch import nn
from torch.nn import functional as F

from .episodes import Episodes
from .loop import Run, fit, warm_cosine

MEMBERS = 3  # small networks trained side by side, whose errors partly cancel
OUTPUTS = MEMBERS * 48
_EPISODES, _DROPOUT = 8, 0.1
_COARSE = 2  # episodes of a step that are blind to fine traces, since reposting can erase them all


class Top(NamedTuple):
    """The members as one network."""

    first: np.ndarray
    bias: np.ndarray
    second: np.ndarray
    linear: np.ndarray  # a logistic regression on the inputs

    def embed(self, z: np.ndarray) -> np.ndarray:
        parts = np.array_split(z, len(z) // 4096 + 1)
        return np.vstack(
            [np.maximum(part.astype(np.float32) @ self.first.T + self.bias, 0) @ self.second.T for part in parts]
        )


def train(z: np.ndarray, fine: np.ndarray, episodes: Episodes, hidden: int, steps: int, run: Run) -> Top:
    """`z` has a row of standardised features for each of the episodes' rows, and `fine` marks some of its columns."""
    torch.manual_seed(run.seed)
    x, coarse = torch.from_numpy(z).to(run.device), torch.from_numpy(~fine).to(run.device)
    first, linear = nn.Linear(x.shape[1], MEMBERS * hidden), nn.Linear(x.shape[1], 1)
    second = nn.ModuleList(nn.Linear(hidden, OUTPUTS // MEMBERS, bias=False) for _ in range(MEMBERS))
    nn.init.zeros_(linear.weight)
    model = nn.ModuleList([first, second, linear]).to(run.device)
    masks = (torch.rand(2048, x.shape[1]) > _DROPOUT).to(run.device) / (1 - _DROPOUT)  # drawn once: it is slow
    fake = torch.ones(len(x), device=run.device)
    fake[episodes.members[0]] = 0

    def loss(rng: np.random.Generator) -> torch.Tensor:
        drawn = episodes.draw(rng, _EPISODES)
        batch = x[drawn] * masks[rng.integers(len(masks) - len(drawn)) :][: len(drawn)]
        batch[: len(drawn) // _EPISODES * _COARSE] *= coarse
        with run.autocast():
            outputs = [layer(h) for layer, h in zip(second, first(batch).relu().chunk(MEMBERS, 1), strict=True)]
        truth = fake[drawn]
        even = (1 - truth.mean()) / truth.mean()
        direct = F.binary_cross_entropy_with_logits(linear(batch)[:, 0], truth, pos_weight=even)
        return episodes.loss(torch.stack(outputs)) + direct

    optimizer = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.5, fused=True)
    fit("adapter", model, loss, warm_cosine(optimizer, steps), steps, run)
    weight, bias, *rest, direct, _ = (each.detach().cpu().numpy() for each in model.parameters())
    return Top(weight, bias, scipy.linalg.block_diag(*rest) / np.float32(np.sqrt(MEMBERS)), direct)
