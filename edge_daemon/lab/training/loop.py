"""The one training loop: seeded by step, resumable, and data-parallel under torchrun."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from tqdm import tqdm

from ...files import replacing

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Run:
    """Where and how a command trains."""

    seed: int = 0
    device: str = "cpu"
    rank: int = 0
    world: int = 1

    @classmethod
    def start(cls, seed: int, device: str = "auto") -> "Run":
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(seed)
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return cls(seed, device)
        if device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device == "cuda" else "gloo", timeout=timedelta(hours=24))
        return cls(seed, device, dist.get_rank(), dist.get_world_size())

    @contextmanager
    def first(self) -> Iterator[None]:
        """Rank 0 runs the block before the others do, so that they find the files that it wrote."""
        if self.rank:
            dist.barrier()
        yield
        if self.world > 1 and not self.rank:
            dist.barrier()

    def autocast(self) -> torch.autocast:
        """bfloat16 where the hardware has it; emulated, it is slower than float32."""
        native = torch.cuda.is_bf16_supported() if self.device == "cuda" else torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(self.device, torch.bfloat16, enabled=native)

    def place(self, model: Module) -> Module:
        model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model

    def pixels(self, images: list[np.ndarray]) -> torch.Tensor:
        """Stack RGB bytes as a channels-last batch of floats from 0 to 255."""
        return torch.from_numpy(np.stack(images)).to(self.device).permute(0, 3, 1, 2).float()


class _Objective(nn.Module):
    """A model and its loss as one module, which is the shape that DistributedDataParallel wraps."""

    def __init__(self, model: nn.Module, loss: Callable[[np.random.Generator], torch.Tensor]) -> None:
        super().__init__()
        self.model, self._loss = model, loss

    def forward(self, rng: np.random.Generator) -> torch.Tensor:
        return self._loss(rng)


def fit(
    name: str,
    model: nn.Module,
    loss: Callable[[np.random.Generator], torch.Tensor],
    schedule: torch.optim.lr_scheduler.LRScheduler,
    steps: int,
    run: Run,
    checkpoint: Path | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> None:
    """Minimise `loss`, which draws its batch from the generator that it is given.

    That generator depends on the seed, the step and the rank alone, so a resumed run ends where an unbroken one would.
    """
    optimizer, first = schedule.optimizer, 0
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location=run.device, weights_only=True)
        first = saved["step"]
        for key, part in parts.items():
            part.load_state_dict(saved[key])  # type: ignore[attr-defined]

    objective: nn.Module = _Objective(model, loss)
    if run.world > 1:
        objective = nn.parallel.DistributedDataParallel(objective)
    bar = tqdm(range(first, steps), name, steps, initial=first, unit="step", disable=True if run.rank else None)
    for step in bar:
        model.train()
        optimizer.zero_grad()
        rng = np.random.default_rng([run.seed, step, run.rank, *name.encode()])
        torch.manual_seed(rng.integers(2**62))
        value = objective(rng)
        value.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{value.item():.3f}", refresh=False)
        if checkpoint and run.rank == 0 and ((step + 1) % 200 == 0 or step + 1 == steps):
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            state = {key: part.state_dict() for key, part in parts.items()}  # type: ignore[attr-defined]
            with replacing(checkpoint) as file:
                torch.save(state | {"step": step + 1}, file)
        if stop():
            break
    model.eval()


def warm_cosine(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LRScheduler:
    def factor(step: int) -> float:
        return min(1, (step + 1) / 50) * 0.5 * (1 + float(np.cos(np.pi * step / max(steps, 1))))

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def prototypical_loss(support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """Cross-entropy of a softmax over negative squared distances to class means: (episode, way, shot, width)."""
    distances = (query[:, :, :, None] - support.mean(2)[:, None, None]).square().sum(-1)
    return -(-distances).log_softmax(-1).diagonal(dim1=1, dim2=3).mean()
