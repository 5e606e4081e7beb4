"""Our convolutional networks, each written once, over weights in timm's names.

`graphs.Graph` runs these functions to write ONNX, and `lab.training.networks.Trainable` runs them in torch.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from .layout import CENTRE_FROM, DETAIL_LAYERS

T = TypeVar("T")


class Layers(Protocol[T]):
    """What a network is made of, for some kind of tensor."""

    @property
    def weights(self) -> Mapping[str, Any]: ...

    def conv(
        self, x: T, name: str, norm: str, stride: int, relu: bool = True, pad: int | None = None, pixels: bool = False
    ) -> T:
        """A convolution and its batch norm. `pixels` run from 0 to 1, and get ImageNet's normalisation first."""

    def add(self, a: T, b: T, name: str, relu: bool = True) -> T: ...

    def max_pool(self, x: T) -> T: ...

    def mean(self, x: T, margin: int = 0) -> T:
        """The spatial mean inside a margin, in float: (batch, channels)."""

    def standard_roots(self, parts: Sequence[T]) -> T:
        """The parts side by side, their square roots taken, less the weight `mean` and times the weight `gain`."""

    def linear(self, x: T, name: str, relu: bool = False) -> T: ...


def resnet(net: Layers[T], x: T, normalise: bool = True) -> list[T]:
    """The map after every ReLU of whichever ResNet the weights describe."""
    maps = [net.conv(x, "conv1", "bn1", 2, pixels=normalise)]
    x = net.max_pool(maps[0])
    blocks = {tuple(map(int, key[5:].split(".")[:2])) for key in net.weights if key.startswith("layer")}
    for layer, number in sorted(blocks):
        at, stride = f"layer{layer}.{number}", 2 if layer > 1 and number == 0 else 1
        strides = (1, stride, 1) if f"{at}.conv3.weight" in net.weights else (stride, 1)
        y = x
        for depth, each in enumerate(strides, 1):
            y = net.conv(y, f"{at}.conv{depth}", f"{at}.bn{depth}", each, relu=depth < len(strides))
            maps.append(y)
        if f"{at}.downsample.0.weight" in net.weights:
            x = net.conv(x, f"{at}.downsample.0", f"{at}.downsample.1", stride, relu=False)
        maps[-1] = x = net.add(y, x, at)
    return maps


def mobilenet(net: Layers[T], x: T) -> tuple[list[T], T]:
    """MobileNetV4-small, as far as the weights go: the map after every ReLU, and the last block's output."""
    maps = [x := net.conv(x, "conv_stem", "bn1", 2, pixels=True)]
    blocks = {tuple(map(int, key.split(".")[1:3])) for key in net.weights if key.startswith("blocks.")}
    for stage, number in sorted(blocks):
        at, stride = f"blocks.{stage}.{number}", 2 if number == 0 and stage < 4 else 1
        if f"{at}.conv.weight" in net.weights:
            maps.append(x := net.conv(x, f"{at}.conv", f"{at}.bn1", stride))
            continue
        y = x
        for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):  # a universal inverted bottleneck
            if f"{at}.{part}.conv.weight" in net.weights:
                relu = part in ("pw_exp", "dw_mid")
                y = net.conv(y, f"{at}.{part}.conv", f"{at}.{part}.bn", stride if part == "dw_mid" else 1, relu)
                if relu:
                    maps.append(y)
        x = y if stride > 1 else net.add(y, x, at, relu=False)
    return maps, x


def finder(net: Layers[T], x: T) -> list[T]:
    """At a sixteenth of the picture's size: the logits that faces are centred there, their boxes, their landmarks."""
    x = net.conv(mobilenet(net, x)[1], "neck", "neck_bn", 1)
    return [net.conv(x, name, f"{name}_bn", 1, relu=False) for name in ("score", "box", "marks")]


def detail(net: Layers[T], x: T) -> list[T]:
    """The network on residual tiles. Returns the map after every ReLU."""
    maps = [x]
    for number, (_, stride) in enumerate(DETAIL_LAYERS):
        maps.append(net.conv(maps[-1], f"convs.{number}", f"norms.{number}", stride, pad=0))
    return maps[1:]


def fsd_pooled(net: Layers[T], x: T, side: int) -> T:
    """What the board-sized FSD network's top sees: every map's means, and those of the later maps' centres."""
    maps = resnet(net, x)
    sides = [-(-side // stride) for stride in [8] * 4 + [16] * 4]
    centres = [net.mean(each, (n + 1) // 4) for each, n in zip(maps[CENTRE_FROM:], sides, strict=True)]
    return net.standard_roots([*map(net.mean, maps), *centres])


def fsd(net: Layers[T], x: T, side: int) -> T:
    """FSD's embedding. The paper's is a ResNet and a linear layer, on pixels that are not normalised."""
    if "hidden.weight" in net.weights:
        return net.linear(net.linear(fsd_pooled(net, x, side), "hidden", relu=True), "fc")
    return net.linear(net.mean(resnet(net, x, normalise=False)[-1]), "fc")
