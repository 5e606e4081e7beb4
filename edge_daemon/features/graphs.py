"""Writing our networks as ONNX from their weights, in float or in 8 bits, without torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .layout import IMAGENET_MEAN, IMAGENET_STD
from .network import Network

Weights = Mapping[str, np.ndarray]
Ranges = Mapping[str, Sequence[float]]

WEIGHT_LIMIT = 63  # 7 bits: with 8, products saturate on x86 processors that lack VNNI


class Graph:
    """A network under construction. Given each activation's range it computes in 8 bits, otherwise in float."""

    def __init__(self, weights: Weights, ranges: Ranges | None = None) -> None:
        self.weights, self.ranges = weights, ranges
        self.activations: list[str] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._spare = 0  # channels that a byte input gains
        self._grids: dict[str, tuple[float, int]] = {}  # an 8-bit tensor's scale and zero point

    def node(self, op: str, *inputs: str | np.ndarray | np.generic, name: str = "", **attributes: Any) -> str:
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self._constants.append(numpy_helper.from_array(np.asarray(each), f"c{len(self._constants)}"))
            names.append(each if isinstance(each, str) else self._constants[-1].name)
        self._nodes.append(helper.make_node(op, names, [name or f"t{len(self._nodes)}"], **attributes))
        return str(self._nodes[-1].output[0])

    def byte_input(self, scale: float, zero: int) -> str:
        """The input `x`: channels-last bytes that stand for (byte - zero) * scale."""
        x = self.node("Transpose", "x", perm=[0, 3, 1, 2], name="bytes")
        self._grids[x] = (scale, zero)
        return x if self.ranges else self.node("DequantizeLinear", x, *self._grid(x))

    def unit_input(self) -> str:
        """The input `x`: channels-first floats from 0 to 1."""
        if not self.ranges:
            return "x"
        x = self.node("QuantizeLinear", "x", np.float32(1 / 255), np.uint8(0))
        self._grids[x] = (1 / 255, 0)
        return x

    def conv(
        self, x: str, name: str, norm: str, stride: int, relu: bool = True, pad: int | None = None, pixels: bool = False
    ) -> str:
        """A convolution with its batch norm folded in, and for `pixels` ImageNet's normalisation as well."""
        gain = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
        weight = self.weights[f"{name}.weight"] * gain[:, None, None, None]
        bias = self.weights[f"{norm}.bias"] - gain * self.weights[f"{norm}.running_mean"]
        pad = weight.shape[-1] // 2 if pad is None else pad
        if pixels:
            mean, weight = (
                np.asarray(IMAGENET_MEAN, np.float32)[:, None, None],
                weight / np.asarray(IMAGENET_STD, np.float32)[:, None, None],
            )
            if self.ranges:  # 8-bit padding is the zero point, so let that be the mean grey
                self._grids[x] = (1 / 255, 114)
                bias = bias + (weight * (114 / 255 - mean)).sum((1, 2, 3))
            else:
                x = self.node("Sub", x, mean)
        shape: dict[str, Any] = {"strides": [stride] * 2, "pads": [pad] * 4}
        if weight.shape[1] == 1:
            shape["group"] = len(weight)
        if not self.ranges:
            return self._activation(self.node("Conv", x, np.float32(weight), np.float32(bias), **shape), name, relu)
        # A dead filter's step is kept large enough for its bias to fit 32 bits.
        limit = 127 if "group" in shape else WEIGHT_LIMIT  # depthwise kernels widen their operands first
        steps = np.maximum(np.abs(weight).max((1, 2, 3)) / limit, np.abs(bias) / self._grids[x][0] / 2**30 + 1e-12)
        levels = np.round(weight / steps[:, None, None, None]).astype(np.int8)
        if x == "bytes":  # ONNX Runtime's fast 8-bit kernels take channels in fours; `Network` fills the input up
            self._spare = -levels.shape[1] % 4
            levels = np.pad(levels, [(0, 0), (0, self._spare), (0, 0), (0, 0)])
        offsets = np.round(bias / (steps * self._grids[x][0])).astype(np.int32)
        filters = (levels, np.float32(steps), np.zeros(len(steps), np.int8))
        return self.node("QLinearConv", x, *self._grid(x), *filters, *self._new_grid(name), offsets, name=name, **shape)

    def add(self, a: str, b: str, name: str, relu: bool = True) -> str:
        if not self.ranges:
            return self._activation(self.node("Add", a, b), name, relu)
        return self.node(
            "QLinearAdd", a, *self._grid(a), b, *self._grid(b), *self._new_grid(name), name=name, domain="com.microsoft"
        )

    def max_pool(self, x: str) -> str:
        y = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        if self.ranges:
            self._grids[y] = self._grids[x]
        return y

    def real(self, x: str) -> str:
        return self.node("DequantizeLinear", x, *self._grid(x)) if self.ranges else x

    def mean(self, x: str, margin: int = 0) -> str:
        real = self.real(x)
        if margin:
            real = self.node("Slice", real, np.full(2, margin), np.full(2, -margin), np.array([2, 3]))
        return self.node("Flatten", self.node("GlobalAveragePool", real))

    def standard_roots(self, parts: Sequence[str]) -> str:
        roots = self.node("Sqrt", self.node("Add", self.node("Concat", *parts, axis=1), np.float32(1e-4)))
        return self.node("Mul", self.node("Sub", roots, self.weights["mean"]), self.weights["gain"])

    def linear(self, x: str, name: str, relu: bool = False) -> str:
        """Beside 8-bit layers, its matrix is stored in half precision."""
        matrix: str | np.ndarray = self.weights[f"{name}.weight"]
        if self.ranges:
            matrix = self.node("Cast", np.asarray(matrix, np.float16), to=TensorProto.FLOAT)
        y = self.node("Gemm", x, matrix, self.weights[f"{name}.bias"], transB=1)
        return self.node("Relu", y) if relu else y

    def channels_last(self, maps: Iterable[str]) -> list[str]:
        return [self.node("Transpose", x, perm=[0, 2, 3, 1]) for x in maps]

    def model(self, shape: Sequence[Any], outputs: Sequence[str], **metadata: str) -> bytes:
        """A side of the input's `shape` that is a name may vary from call to call."""
        kind = TensorProto.FLOAT if shape[1] == 3 else TensorProto.UINT8
        ends = (
            [helper.make_tensor_value_info("x", kind, [*shape[:-1], shape[-1] + self._spare])],
            [helper.make_empty_tensor_value_info(y) for y in outputs],
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self._nodes, "edge-daemon", *ends, self._constants)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _activation(self, x: str, name: str, relu: bool) -> str:
        self.activations.append(name)
        return self.node("Relu" if relu else "Identity", x, name=name)

    def _grid(self, x: str) -> tuple[np.generic, np.generic]:
        return np.float32(self._grids[x][0]), np.uint8(self._grids[x][1])

    def _new_grid(self, name: str) -> tuple[np.generic, np.generic]:
        """After a ReLU the range starts at zero, so saturation is the ReLU."""
        low, high = (self.ranges or {})[name]
        scale = max(high - low, 1e-6) / 255
        self._grids[name] = (scale, round(-low / scale))
        return self._grid(name)


def on_bytes(graph: Graph) -> str:
    """The input of a network that takes RGB bytes."""
    return graph.byte_input(1 / 255, 0)


def on_residuals(graph: Graph) -> str:
    """The input of a network that takes `views.residuals`."""
    return graph.byte_input(1 / 32, 64)


def measure_ranges(
    weights: Weights, build: Callable[[Graph], object], inputs: Sequence[np.ndarray]
) -> dict[str, list[float]]:
    """Each activation's range on sample inputs: wide enough for most images' extremes, and no wider."""
    graph = Graph(weights)
    build(graph)
    network = Network(graph.model(inputs[0].shape, graph.activations))
    extremes = np.array([[(y.min(), y.max()) for y in network(x)] for x in inputs])
    low, high = np.percentile(extremes[..., 0], 25, 0), np.percentile(extremes[..., 1], 75, 0)
    return {name: [min(0.0, float(low[i])), float(high[i])] for i, name in enumerate(graph.activations)}


def multiply_adds(model: bytes, side: int = 0) -> int:
    """In a network's convolutions, for one input. `side` stands for those that may vary."""
    proto = onnx.load_from_string(model)
    filters = {each.name: int(np.prod(each.dims[1:])) for each in proto.graph.initializer}
    convolutions = [node for node in proto.graph.node if node.op_type in ("Conv", "QLinearConv")]
    del proto.graph.output[:]
    proto.graph.output.extend(helper.make_empty_tensor_value_info(node.output[0]) for node in convolutions)
    network = Network(proto.SerializeToString())
    shape = [length if isinstance(length, int) else side for length in network.input.shape]
    outputs = network(np.zeros(shape, np.uint8 if "uint8" in network.input.type else np.float32))
    return sum(
        y.size * filters[node.input[1 if node.op_type == "Conv" else 3]]
        for node, y in zip(convolutions, outputs, strict=True)
    )
