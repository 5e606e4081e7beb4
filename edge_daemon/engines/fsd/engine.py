"""FSD: an ONNX embedding and the nearest prototype."""

from collections.abc import Sequence

import numpy as np

from ...config import Settings
from ...errors import BadRequest, ModelError
from ...features import views
from ...features.layout import Box
from ...features.network import Network
from ...features.pixels import contiguous
from ...heads import prototypes
from ...heads.base import Arrays, Head, Support
from ...imaging.frames import Pixels
from .. import precision
from ..arrays import unpack
from ..base import PICTURE, Engine, Expert, fingerprint
from ..bundles import Bundle, checksum
from ..composed import shipped_finder


def view(rgb: Pixels, side: int, kind: str) -> np.ndarray:
    """The paper's centre `crop` of native pixels, or the centre `square` shrunk to fit."""
    return views.square(rgb, side) if kind == "square" else contiguous(views.centre(views.at_least(rgb, side), side))


class Fsd(Expert):
    def __init__(self, network: Network, name: str, metadata_vectors: bytes = b"") -> None:
        self._network = network
        shape = network.input.shape
        if network.input.type != "tensor(float)" or len(shape) != 4 or shape[1] != 3:
            raise ModelError(
                f"{name} must take floats of shape (1, 3, side, side), not {network.input.type} of shape {shape}"
            )
        self._side, self._view = shape[2] if isinstance(shape[2], int) else 224, network.metadata.get("view", "crop")
        self.built_in = self.head(unpack(metadata_vectors)) if metadata_vectors else None
        try:
            self.embed(np.zeros((self._side, self._side, 3), np.uint8), ())
        except Exception as error:
            raise ModelError(f"{name} does not run on one {self._side}-pixel image: {str(error)[:200]}") from None

    def embed(self, rgb: Pixels, faces: Sequence[Box]) -> np.ndarray:
        pixels = np.ascontiguousarray(view(rgb, self._side, self._view).transpose(2, 0, 1)[None])
        return self._network(pixels * np.float32(1 / 255))[0].ravel()

    def fit(self, support: Support, validate: bool = True) -> Arrays:
        if not self.built_in and (support.fake.all() or not support.fake.any()):
            raise BadRequest(
                "too few examples: a model without metadata vectors needs at least one real and one generated image"
            )
        built_in = self.built_in.arrays if self.built_in else None
        return prototypes.fit(support, float(built_in["slope"]) if built_in else 1.0, built_in)

    def head(self, arrays: Arrays) -> Head:
        return prototypes.Prototypes(arrays)


def load(settings: Settings) -> Engine:
    if settings.model and settings.model.is_file():
        try:
            name, model, metadata, cost = str(settings.model), settings.model.read_bytes(), b"", 0
        except OSError as error:
            raise ModelError(f"cannot read {settings.model} ({error.strerror})") from None
    else:
        bundle = Bundle(settings.model, "fsd")
        name, cost = str(bundle.folder), bundle.info["multiply_adds"]
        model, metadata = bundle.read("embedding.onnx"), bundle.read("metadata.npz")
    network = precision.network(settings, model, name) if metadata else Network(model, name)  # others' run as they are
    (finder, of_finder), own = shipped_finder(settings), checksum(settings.model, "fsd")
    return Engine("fsd", fingerprint(own, of_finder), finder, {PICTURE: Fsd(network, name, metadata)}, cost, own)
