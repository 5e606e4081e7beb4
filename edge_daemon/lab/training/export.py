"""From trained torch modules to ONNX."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import nn

from ...features import graphs


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in module.state_dict().items()}


def to_onnx(
    module: nn.Module,
    build: Callable[[graphs.Graph], list[str]],
    inputs: Sequence[np.ndarray],
    quantise: bool = True,
    **metadata: str,
) -> bytes:
    """`inputs` are typical ones, from which the activations' ranges are taken."""
    weights = weights_of(module)
    graph = graphs.Graph(weights, graphs.measure_ranges(weights, build, inputs) if quantise else None)
    return graph.model(inputs[0].shape, build(graph), **metadata)


def scene_maps(graph: graphs.Graph) -> list[str]:
    return graph.channels_last(graphs.scene(graph))


def detail_maps(graph: graphs.Graph) -> list[str]:
    return graph.channels_last(graphs.detail(graph))
