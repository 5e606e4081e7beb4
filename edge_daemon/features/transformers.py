"""The middle layers of SigLIP 2 and DINOv2 as ONNX with 8-bit matrices, written without torch.

Each network takes RGB bytes, and returns the mean and the deviation of its tokens after some of its layers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from .graphs import WEIGHT_LIMIT, Graph
from .layout import IMAGENET_MEAN, IMAGENET_STD

SIDE = 224
_HEAD = 64  # values of an attention head

Read = Callable[[str], np.ndarray]


@dataclass(frozen=True)
class Transformer:
    """Where a checkpoint keeps each part, and the layers that are pooled."""

    taps: tuple[int, ...]
    patches: str
    positions: str
    layer: str
    norms: tuple[str, str]
    attention: tuple[str, str, str, str]  # query, key, value, output
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    class_token: str = ""
    scales: tuple[str, ...] = ()


SIGLIP = Transformer(
    (3, 5, 7, 9),
    "vision_model.embeddings.patch_embedding",
    "vision_model.embeddings.position_embedding.weight",
    "vision_model.encoder.layers",
    ("layer_norm1", "layer_norm2"),
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj"),
    (0.5, 0.5, 0.5),
    (0.5, 0.5, 0.5),
)
DINO = Transformer(
    (3, 6, 9, 12),
    "embeddings.patch_embeddings.projection",
    "embeddings.position_embeddings",
    "encoder.layer",
    ("norm1", "norm2"),
    ("attention.attention.query", "attention.attention.key", "attention.attention.value", "attention.output.dense"),
    IMAGENET_MEAN,
    IMAGENET_STD,
    "embeddings.cls_token",
    ("layer_scale1.lambda1", "layer_scale2.lambda1"),
)


def convert(kind: Transformer, read: Read, quantise: bool = True) -> bytes:
    """`read` gives one weight at a time, so that a checkpoint larger than the memory can be converted."""
    graph = Graph({})
    node = graph.node

    def affine(x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        if not quantise:
            return node("Add", node("MatMul", x, np.ascontiguousarray(matrix.T)), bias)
        steps = np.abs(matrix).max(1) / WEIGHT_LIMIT + 1e-12
        levels = np.ascontiguousarray(np.round(matrix.T / steps), np.int8)
        # A few tokens are a hundred times the others' size, so each gets a scale of its own.
        size = node("Add", node("ReduceMax", node("Abs", x), axes=[-1]), np.float32(1e-6))
        product = node("DynamicQuantizeMatMul", node("Div", x, size), levels, steps, domain="com.microsoft")
        return node("Add", node("Mul", product, size), bias)

    def layer(name: str, scale: np.ndarray | np.float32 = np.float32(1)) -> tuple[np.ndarray, np.ndarray]:
        return read(f"{name}.weight") * np.reshape(scale, (-1, 1)), read(f"{name}.bias") * scale

    def normed(x: str, name: str) -> str:
        return node("LayerNormalization", x, read(f"{name}.weight"), read(f"{name}.bias"), epsilon=1e-6)

    x, width = _tokens(graph, kind, read)
    pooled = []
    for number in range(max(kind.taps)):
        at = f"{kind.layer}.{number}"
        first, second = [read(f"{at}.{name}") for name in kind.scales] or [np.ones(1, np.float32)] * 2
        matrices, biases = zip(*(layer(f"{at}.{name}") for name in kind.attention[:3]), strict=True)
        mixed = affine(normed(x, f"{at}.{kind.norms[0]}"), np.vstack(matrices), np.concatenate(biases))
        parts = (node("Slice", mixed, *np.array([[n * width], [(n + 1) * width], [2]])) for n in range(3))
        attended = node("MultiHeadAttention", *parts, num_heads=width // _HEAD, domain="com.microsoft")
        x = node("Add", x, affine(attended, *layer(f"{at}.{kind.attention[3]}", first)))
        hidden = affine(normed(x, f"{at}.{kind.norms[1]}"), *layer(f"{at}.mlp.fc1"))
        x = node("Add", x, affine(node("Gelu", hidden, domain="com.microsoft"), *layer(f"{at}.mlp.fc2", second)))
        if number + 1 in kind.taps:
            tokens = node("LayerNormalization", x, np.ones(width, np.float32))
            pooled.append(mean := node("ReduceMean", tokens, axes=[1]))
            gaps = node("Sub", tokens, mean)
            pooled.append(node("Sqrt", node("ReduceMean", node("Mul", gaps, gaps), axes=[1])))
            if kind.class_token:
                pooled.append(node("Slice", tokens, *np.array([[0], [1], [1]])))
    return graph.model([1, SIDE, SIDE, 3], [node("Concat", *pooled, axis=2)])


def _tokens(graph: Graph, kind: Transformer, read: Read) -> tuple[str, int]:
    filters = read(f"{kind.patches}.weight")
    width, patch = len(filters), filters.shape[-1]
    mean, deviation = (np.array(values, np.float32)[:, None, None] for values in (kind.mean, kind.deviation))
    x = graph.node("Div", graph.node("Sub", graph.byte_input(1 / 255, 0), mean), deviation)
    x = graph.node("Conv", x, filters, read(f"{kind.patches}.bias"), strides=[patch, patch])
    x = graph.node("Transpose", graph.node("Reshape", x, np.array([1, width, -1])), perm=[0, 2, 1])
    positions = read(kind.positions).reshape(-1, width)
    if not kind.class_token:
        return graph.node("Add", x, positions), width
    side = round((len(positions) - 1) ** 0.5)
    planes = positions[1:].T.reshape(width, side, side)
    grid = np.stack([cv2.resize(each, (SIDE // patch,) * 2, interpolation=cv2.INTER_CUBIC).ravel() for each in planes])
    x = graph.node("Add", x, np.ascontiguousarray(grid.T))
    return graph.node("Concat", read(kind.class_token) + positions[0], x, axis=1), width
