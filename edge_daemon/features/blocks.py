"""The blocks of features from which a `model.json` composes an expert."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..imaging.frames import Pixels
from . import haar, physical, pooling, residual, views
from .layout import FACE_MARGIN, FACE_SIDE, PRIOR_SIDE, TILES, Box
from .network import Network


class Look:
    """A picture and its faces, with the tiles that several blocks share."""

    def __init__(self, rgb: Pixels, faces: Sequence[Box]) -> None:
        self.rgb, self.faces = rgb, faces
        # Not cached_property, whose one lock in Python 3.11 would make the workers take turns.
        self._tiles: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def tiles(self) -> tuple[np.ndarray, np.ndarray]:
        """Their pixels, and their residuals."""
        if self._tiles is None:
            self._tiles = (tiles := views.tiles(self.rgb, TILES)), views.residuals(tiles)
        return self._tiles


Block: TypeAlias = Callable[[Look], np.ndarray]


def centre_means(network: Network) -> Block:
    """A trunk on the centre square: the means of its maps, and of their centres."""
    side = network.input.shape[1]
    return lambda look: np.sqrt(pooling.by_region(network(views.square(look.rgb, side)[None])))


def whole_means(network: Network, side: int, spread: int = 0) -> Block:
    """A trunk on the whole picture: the means of its maps, and the deviations of the first `spread`."""
    return lambda look: pooling.roots(network(views.whole(look.rgb, side)[None]), spread)


def tuned_face(network: Network, spread: int = 0) -> Block:
    """A classifier of faces: the logit that it is not real, the classes' own logits, then its maps' moments."""

    def block(look: Look) -> np.ndarray:
        logits, *maps = network(views.square(views.around(look.rgb, look.faces[0], FACE_MARGIN), FACE_SIDE)[None])
        return np.concatenate(
            [[np.logaddexp.reduce(logits[0, 1:]) - logits[0, 0]], logits[0], pooling.roots(maps, spread)],
            dtype=np.float32,
        )

    return block


def detail(network: Network) -> Block:
    """A network on the high-pass residual of tiles of native pixels."""
    return lambda look: pooling.roots(maps := network(look.tiles[1]), len(maps))


def residual_statistics() -> Block:
    return lambda look: residual.statistics(*look.tiles)


def priors(centre: int = PRIOR_SIDE) -> Block:
    """The decoupled paper's physical values: of the first face, or else of the centre square at `centre` pixels."""

    def block(look: Look) -> np.ndarray:
        region = views.around(look.rgb, look.faces[0], 0.1) if look.faces else views.square(look.rgb, centre)
        values = physical.priors(views.resize(region, PRIOR_SIDE, PRIOR_SIDE), haar.usual_eyes(PRIOR_SIDE))
        return np.arcsinh(10 * values)  # they span six orders of magnitude

    return block


def tokens(network: Network) -> Block:
    """A transformer on the whole picture, squeezed into its square."""
    side = network.input.shape[1]
    return lambda look: network(views.resize(look.rgb, side, side)[None])[0].ravel()


KINDS: dict[str, Callable[..., Block]] = {
    each.__name__: each for each in (centre_means, whole_means, tuned_face, detail, residual_statistics, priors, tokens)
}
NEEDS_FACES = {each.__name__ for each in (tuned_face, priors)}


def build(description: Mapping[str, Any], network: Callable[[str], Network]) -> Block:
    """From its entry in a `model.json`: its `kind`, and that kind's arguments, of which `network` names a file."""
    arguments: dict[str, Any] = {
        key: network(value) if key == "network" else value for key, value in description.items()
    }
    return KINDS[arguments.pop("kind")](**arguments)
