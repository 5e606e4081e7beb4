"""What an engine needs and offers, known without loading it."""

from dataclasses import dataclass

from .hub import Pretrained


@dataclass(frozen=True)
class Needs:
    downloads: tuple[Pretrained, ...] = ()
    heads: tuple[str, ...] = ("auto",)  # the values of the `head` setting
    extras: tuple[str, ...] = ()  # those of the heads that need the extra of their own name
    bare_network: bool = False  # `model` may be an ONNX file
