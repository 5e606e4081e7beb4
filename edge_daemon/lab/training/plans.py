"""What each composed engine's experts are made of. Held-out sources chose the blocks and their shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...features.layout import PICTURE_SIDE


@dataclass(frozen=True)
class Part:
    about: Mapping[str, Any]  # its entry in a model.json
    width: int  # coordinates that it gives the metric in which examples are enrolled
    share: float  # their prior variance of an enrolled logit
    fine: bool = False  # it sees traces that recompression erases
    multiply_adds: int = 0  # of a network that the model folder does not hold


@dataclass(frozen=True)
class Plan:
    parts: Mapping[str, Part]
    width: int = 48  # the same two, for the adapter's own embedding
    share: float = 8
    hidden: int = 128  # units of each of the adapter's members
    linear: float = 1  # the weight, in the zero-shot logit, of a logistic regression on the blocks
    trusted: float = 0  # the weight there of the first block's first value, where that is a tuned network's own logit
    sparse: bool = False  # its blocks are slow, so it learns from two views of each image

    @property
    def described(self) -> list[tuple[str, Mapping[str, Any]]]:
        return [(name, part.about) for name, part in self.parts.items()]


_SMALL = {
    "scene": Part({"kind": "whole_means", "network": "trunk.onnx", "side": PICTURE_SIDE, "spread": 5}, 128, 24),
    "detail": Part({"kind": "detail", "network": "detail.onnx"}, 96, 22, fine=True),
    "residual": Part({"kind": "residual_statistics"}, 96, 22, fine=True),
}
PICTURE = {
    "edge": Plan(_SMALL),
    "deep": Plan(
        {
            **_SMALL,
            "siglip": Part({"kind": "tokens", "network": "SIGLIP"}, 128, 24, multiply_adds=13_130_000_000),
            "dino": Part({"kind": "tokens", "network": "DINO"}, 96, 16, multiply_adds=6_120_000_000),
        },
        hidden=64,
        sparse=True,
    ),
}
FACE = Plan(
    {
        "face": Part({"kind": "tuned_face", "network": "face.onnx", "spread": 9}, 128, 16),
        "priors": Part({"kind": "priors"}, 16, 1),
    },
    hidden=64,
    trusted=12,  # on swaps the network alone does better than the adapter
)
