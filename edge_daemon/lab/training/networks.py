"""The networks in torch, with timm's parameter names. `features.graphs` writes the same ones as ONNX."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

from ...features.layout import DETAIL_LAYERS, IMAGENET_MEAN, IMAGENET_STD, RESIDUAL_LIMITS


class Block(nn.Module):
    """A basic block, or a bottleneck, of a ResNet."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = width * 4 if bottleneck else width
        shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        self.depth = len(shapes)
        for number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{number}", _conv(*shape))
            self.add_module(f"bn{number}", nn.BatchNorm2d(shape[1]))
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != self.outputs:
            self.downsample = nn.Sequential(_conv(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs))

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        maps = [x]
        for number in range(1, self.depth + 1):
            y = self.get_submodule(f"bn{number}")(self.get_submodule(f"conv{number}")(maps[-1]))
            maps.append(F.relu(y + self.downsample(x) if number == self.depth else y, inplace=True))
        return maps[1:]


class ResNet(nn.Module):
    """Returns the map after every ReLU. The default is ResNet-18 up to `layer3`."""

    def __init__(self, depths: tuple[int, ...] = (2, 2, 2), bottleneck: bool = False) -> None:
        super().__init__()
        self.conv1, self.bn1, self.outputs = _conv(3, 64, 7, 2), nn.BatchNorm2d(64), 64
        self.blocks: list[Block] = []
        for layer, depth in enumerate(depths):
            for number in range(depth):
                self.blocks.append(Block(self.outputs, 64 << layer, 2 if layer and not number else 1, bottleneck))
                self.outputs = self.blocks[-1].outputs
            self.add_module(f"layer{layer + 1}", nn.ModuleList(self.blocks[-depth:]))

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        maps = [F.relu(self.bn1(self.conv1(x)), inplace=True)]
        x = F.max_pool2d(maps[0], 3, 2, 1)
        for block in self.blocks:
            maps += block(x)
            x = maps[-1]
        return maps


class Detail(nn.Module):
    """A small network on the high-pass residual of native pixels. Returns the map after every ReLU."""

    def __init__(self) -> None:
        super().__init__()
        inputs = [3 * len(RESIDUAL_LIMITS), *(width for width, _ in DETAIL_LAYERS)]
        self.convs = nn.ModuleList(
            _conv(i, width, 3, stride, 0) for i, (width, stride) in zip(inputs, DETAIL_LAYERS, strict=False)
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width, _ in DETAIL_LAYERS)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        maps = [x]
        for conv, norm in zip(self.convs, self.norms, strict=True):
            maps.append(F.relu(norm(conv(maps[-1])), inplace=True))
        return maps[1:]


def pretrained(network: ResNet, file: Path) -> ResNet:
    """With ImageNet's weights, in all the layers that it shares with that classifier."""
    weights = {name: each for name, each in load_file(file).items() if not name.startswith("fc.")}
    network.load_state_dict(weights, strict=False)
    return network


def normalise(pixels: torch.Tensor) -> torch.Tensor:
    mean, deviation = (pixels.new_tensor(values).view(3, 1, 1) * 255 for values in (IMAGENET_MEAN, IMAGENET_STD))
    return (pixels - mean) / deviation


def _conv(inputs: int, outputs: int, size: int, stride: int, padding: int | None = None) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2 if padding is None else padding, bias=False)
