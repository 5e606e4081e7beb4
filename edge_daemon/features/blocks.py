"""The edge engine's four blocks of features."""

from collections.abc import Sequence

import numpy as np

from . import faces as haar
from . import physical, pooling, residual, views
from .layout import PRIOR_SIDE, TILES
from .network import Network
from .physical import Box

NAMES = ("scene", "detail", "residual", "priors")


class Blocks:
    """`scene` is a ResNet-18 trunk on the whole picture. `detail` and `residual` look at tiles of native pixels,
    through a network and through fixed statistics. `priors` are the decoupled paper's physical values."""

    def __init__(self, scene: bytes, detail: bytes) -> None:
        self._scene, self._detail = Network(scene), Network(detail)
        self._side = self._scene.input.shape[1]

    def __call__(self, rgb: np.ndarray, faces: Sequence[Box]) -> list[np.ndarray]:
        view, tiles = views.square(rgb, self._side), views.tiles(rgb, TILES)
        residuals = views.residuals(tiles)
        face = views.resize(haar.crop(rgb, faces[0], 0.1) if faces else view, PRIOR_SIDE, PRIOR_SIDE)
        priors = physical.priors(face, haar.usual_eyes(PRIOR_SIDE))
        return [
            np.sqrt(pooling.by_region(self._scene(view[None]))),
            np.sqrt(np.concatenate([pooling.moments(each) for each in self._detail(residuals)])),
            residual.statistics(tiles, residuals),
            np.arcsinh(10 * priors),  # they span six orders of magnitude
        ]
