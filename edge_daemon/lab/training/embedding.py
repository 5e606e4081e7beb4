"""A hidden layer over frozen features, trained on episodes: the top of the edge adapter and of the board-sized FSD."""

import numpy as np
import scipy.linalg
import torch
from torch import nn

from .episodes import Episodes
from .loop import Run, fit, warm_cosine

_MEMBERS = 3  # small networks trained side by side, whose errors partly cancel
HIDDEN, OUTPUTS = _MEMBERS * 256, _MEMBERS * 48
_EPISODES, _DROPOUT = 8, 0.1
_SCENE_ONLY = 2  # episodes of a step that see the scene alone, since reposting can erase all that other blocks see


def train(blocks: list[np.ndarray], episodes: Episodes, steps: int, run: Run) -> list[np.ndarray]:
    """The members as one network: its hidden weights and biases, and its output weights. The scene's block is first."""
    torch.manual_seed(run.seed)
    x = torch.cat([torch.from_numpy(z).half() for z in blocks], 1).to(run.device)
    first = nn.Linear(x.shape[1], HIDDEN)
    second = nn.ModuleList(nn.Linear(HIDDEN // _MEMBERS, OUTPUTS // _MEMBERS, bias=False) for _ in range(_MEMBERS))
    model = nn.ModuleList([first, second]).to(run.device)
    masks = (torch.rand(2048, x.shape[1]) > _DROPOUT).to(run.device) / (1 - _DROPOUT)  # drawn once: it is slow

    def loss(rng: np.random.Generator) -> torch.Tensor:
        drawn = episodes.draw(rng, _EPISODES)
        batch = x[drawn] * masks[rng.integers(len(masks) - len(drawn)) :][: len(drawn)]
        batch[: len(drawn) // _EPISODES * _SCENE_ONLY, blocks[0].shape[1] :] = 0
        with run.autocast():
            outputs = [layer(h) for layer, h in zip(second, first(batch).relu().chunk(_MEMBERS, 1), strict=True)]
        return episodes.loss(torch.stack(outputs))

    optimizer = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.5, fused=True)
    fit("adapter", model, loss, warm_cosine(optimizer, steps), steps, run)
    weight, bias, *rest = (each.detach().cpu().numpy() for each in model.parameters())
    return [weight, bias, scipy.linalg.block_diag(*rest) / np.float32(np.sqrt(_MEMBERS))]


def apply(weights: list[np.ndarray], blocks: list[np.ndarray]) -> np.ndarray:
    first, bias, second = weights
    return (
        np.maximum(sum(z @ part.T for z, part in zip(blocks, split(first, blocks), strict=True)) + bias, 0) @ second.T
    )


def split(first: np.ndarray, blocks: list[np.ndarray]) -> list[np.ndarray]:
    """The hidden weights of each block."""
    return np.split(first, np.cumsum([z.shape[1] for z in blocks])[:-1], 1)
