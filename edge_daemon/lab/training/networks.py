"""The networks of `features.architectures` in torch, and their way from there to ONNX."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional as F

from ...features import graphs
from ...features.layout import IMAGENET_MEAN, IMAGENET_STD

Weights = dict[str, np.ndarray]

_FROZEN = ("running_mean", "running_var", "mean", "gain")


class Trainable(nn.Module):
    """Named weights, and the layers that use them. With `frozen_norms`, batch norms keep their statistics."""

    def __init__(self, weights: Mapping[str, np.ndarray], frozen_norms: bool = False) -> None:
        super().__init__()
        self._keys, self._frozen_norms = {name: "/" + name.replace(".", "/") for name in weights}, frozen_norms
        for name, key in self._keys.items():
            tensor = torch.tensor(weights[name], dtype=torch.float32)
            if name.rpartition(".")[2] in _FROZEN:
                self.register_buffer(key, tensor)
            else:
                self.register_parameter(key, nn.Parameter(tensor))

    @property
    def weights(self) -> Mapping[str, object]:
        return self._keys

    def __getitem__(self, name: str) -> torch.Tensor:
        return getattr(self, self._keys[name])

    def arrays(self) -> Weights:
        return {name: self[name].detach().cpu().contiguous().numpy() for name in self._keys}

    def conv(
        self,
        x: torch.Tensor,
        name: str,
        norm: str,
        stride: int,
        relu: bool = True,
        pad: int | None = None,
        pixels: bool = False,
    ) -> torch.Tensor:
        if pixels:
            x = (x - x.new_tensor(IMAGENET_MEAN).view(3, 1, 1)) / x.new_tensor(IMAGENET_STD).view(3, 1, 1)
        weight = self[f"{name}.weight"]
        pad = weight.shape[-1] // 2 if pad is None else pad
        if weight.shape[1:] == (1, 5, 5):  # in bfloat16, a CPU takes ten times as long over this one's gradient
            with torch.autocast(x.device.type, enabled=False):
                x = F.conv2d(x.float(), weight, None, stride, pad, groups=len(weight)).to(x.dtype)
        else:
            x = F.conv2d(x, weight, None, stride, pad, groups=x.shape[1] // weight.shape[1])
        mean, variance, gain, bias = (self[f"{norm}.{part}"] for part in (*_FROZEN[:2], "weight", "bias"))
        x = F.batch_norm(x, mean, variance, gain, bias, self.training and not self._frozen_norms, 0.05)
        return F.relu(x, inplace=True) if relu else x

    def add(self, a: torch.Tensor, b: torch.Tensor, name: str, relu: bool = True) -> torch.Tensor:
        return F.relu(a + b, inplace=True) if relu else a + b

    def max_pool(self, x: torch.Tensor) -> torch.Tensor:
        return F.max_pool2d(x, 3, 2, 1)

    def mean(self, x: torch.Tensor, margin: int = 0) -> torch.Tensor:
        return (x[..., margin:-margin, margin:-margin] if margin else x).mean((2, 3), dtype=torch.float32)

    def standard_roots(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return ((torch.cat(list(parts), 1) + 1e-4).sqrt() - self["mean"]) * self["gain"]

    def linear(self, x: torch.Tensor, name: str, relu: bool = False) -> torch.Tensor:
        y = F.linear(x, self[f"{name}.weight"], self[f"{name}.bias"])
        return y.relu() if relu else y


def stock(file: Path, without: tuple[str, ...]) -> Weights:
    """A pretrained network's weights, less the layers whose names start as given."""
    return {
        name: each
        for name, each in load_file(file).items()
        if not name.startswith(without) and not name.endswith("num_batches_tracked")
    }


def fresh_conv(name: str, norm: str, inputs: int, outputs: int, size: int, gain: float = 1, bias: float = 0) -> Weights:
    weight = nn.Conv2d(inputs, outputs, size).weight.detach().numpy()
    values = {"weight": gain, "bias": bias, "running_mean": 0, "running_var": 1}
    return {f"{name}.weight": weight} | {f"{norm}.{part}": np.full(outputs, each) for part, each in values.items()}


def fresh_linear(name: str, inputs: int, outputs: int) -> Weights:
    return {f"{name}.{part}": each.numpy() for part, each in nn.Linear(inputs, outputs).state_dict().items()}


def to_onnx(
    weights: graphs.Weights,
    build: Callable[[graphs.Graph], list[str]],
    inputs: Sequence[np.ndarray],
    quantise: bool = True,
    any_size: bool = False,
    **metadata: str,
) -> bytes:
    """`inputs` are typical ones, of one shape, from which the activations' ranges are taken."""
    graph = graphs.Graph(weights, graphs.measure_ranges(weights, build, inputs) if quantise else None)
    shape = [1, "height", "width", 3] if any_size else inputs[0].shape
    return graph.model(shape, build(graph), **metadata)
