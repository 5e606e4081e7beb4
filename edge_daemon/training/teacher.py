"""DINOv2's view of each training picture, which the trunk learns to imitate beside its labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F
from tqdm import tqdm

from ..features import views
from .loop import Run
from .networks import normalise
from .samples import Sample

TEACHER, WIDTH = "facebook/dinov2-small", 384
_PATCH, _PATCHES = 14, 13  # pixels a patch, and patches along a square picture's side


def tokens(samples: Sequence[Sample], folder: Path, run: Run) -> list[torch.Tensor]:
    """Each picture's patch tokens, (width, rows, columns), standardised over the set. They are kept in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{sample.key}.npy" for sample in samples]
    if missing := [(sample, file) for sample, file in zip(samples, files, strict=True) if not file.exists()]:
        from transformers import AutoModel

        model = AutoModel.from_pretrained(TEACHER).to(run.device).eval()
        with torch.no_grad(), run.autocast():
            for sample, file in tqdm(missing, "teacher", unit="image", disable=None):
                stretch = float(np.clip(sample.overview.shape[0] / sample.overview.shape[1], 0.25, 4)) ** 0.5
                rows, columns = round(_PATCHES * stretch), round(_PATCHES / stretch)
                pixels = normalise(run.pixels([views.resize(sample.overview, columns * _PATCH, rows * _PATCH)]))
                grid = model(pixels).last_hidden_state[0, 1:].T.reshape(WIDTH, rows, columns)
                np.save(folder / "partial.npy", grid.half().cpu().numpy())
                (folder / "partial.npy").replace(file)
    grids = [torch.from_numpy(np.load(file)) for file in files]
    some = torch.cat([grid.flatten(1) for grid in grids[:: len(grids) // 300 + 1]], 1).float()[..., None]
    mean, deviation = some.mean(1, keepdim=True), some.std(1, keepdim=True)
    return [((grid - mean) / deviation).half() for grid in grids]


def under(grid: torch.Tensor, place: np.ndarray, side: int) -> torch.Tensor:
    """The tokens under a crop, resampled to the trunk's `side` x `side` map."""
    points = F.affine_grid(torch.from_numpy(place)[None], [1, WIDTH, side, side], align_corners=False)
    return F.grid_sample(grid[None].float(), points, padding_mode="border", align_corners=False)[0]
