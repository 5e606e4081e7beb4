"""The float twin of one of our 8-bit networks, for processors on which float is the quicker.

It takes and gives the same bytes, and saturates where the original does. Only the rounding between layers is gone.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .graphs import Graph


def twin(model: bytes) -> bytes:
    proto = onnx.load_from_string(model)
    values = {each.name: numpy_helper.to_array(each) for each in proto.graph.initializer}
    graph, grids = Graph({}), dict[str, tuple[np.ndarray, np.ndarray]]()
    real: dict[str, str] = {}  # an 8-bit tensor's name, and that of its value in float
    named = {"x": "x"}  # any other tensor's

    def read(name: str, scale: str, zero: str) -> str:
        if name not in real:
            real[name] = graph.node("DequantizeLinear", named[name], values[scale], values[zero])
        return real[name]

    def write(name: str, y: str, scale: str, zero: str) -> None:
        grids[name] = values[scale], values[zero]
        ends = (np.float32((level - int(values[zero])) * values[scale]) for level in (0, 255))
        real[name] = graph.node("Clip", y, *ends)

    for node in proto.graph.node:
        inputs, (name,) = list(node.input), node.output
        attributes: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "QLinearConv":
            steps = values[inputs[4]]
            weight, bias = values[inputs[3]] * steps[:, None, None, None], values[inputs[8]] * steps * values[inputs[1]]
            y = graph.node("Conv", read(*inputs[:3]), np.float32(weight), np.float32(bias), **attributes)
            write(name, y, *inputs[6:8])
        elif node.op_type == "QLinearAdd":
            write(name, graph.node("Add", read(*inputs[:3]), read(*inputs[3:6])), *inputs[6:8])
        elif inputs[0] not in grids:
            named[name] = graph.node(node.op_type, *(named.get(n) or values[n] for n in inputs), **attributes)
        elif node.op_type == "DequantizeLinear":
            named[name] = real[inputs[0]]
        else:  # pooling or transposing, which keep the grid
            real[name], grids[name] = graph.node(node.op_type, real[inputs[0]], **attributes), grids[inputs[0]]

    outputs = [
        named.get(each.name) or graph.node("QuantizeLinear", real[each.name], *grids[each.name])
        for each in proto.graph.output
    ]
    shape = [axis.dim_param or axis.dim_value for axis in proto.graph.input[0].type.tensor_type.shape.dim]
    return graph.model(shape, outputs, **{each.key: each.value for each in proto.metadata_props})
