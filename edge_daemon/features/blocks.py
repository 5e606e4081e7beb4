"""The blocks of features from which a `model.json` composes an expert."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from . import haar, physical, pooling, residual, views
from .layout import FACE_MARGIN, FACE_SIDE, PRIOR_SIDE, TILES, Box
from .network import Network


class Look:
    """A picture and its faces, with the views that several blocks share."""

    def __init__(self, rgb: np.ndarray, faces: Sequence[Box]) -> None:
        self.rgb, self.faces = rgb, faces

    @cached_property
    def tiles(self) -> np.ndarray:
        return views.tiles(self.rgb, TILES)

    @cached_property
    def residuals(self) -> np.ndarray:
        return views.residuals(self.tiles)

    @cached_property
    def face(self) -> np.ndarray:
        return views.square(views.around(self.rgb, self.faces[0], FACE_MARGIN), FACE_SIDE)


Block: TypeAlias = Callable[[Look], np.ndarray]


def centre_means(network: Network) -> Block:
    """A trunk on the centre square: the means of its maps, and of their centres."""
    side = network.input.shape[1]
    return lambda look: np.sqrt(pooling.by_region(network(views.square(look.rgb, side)[None])))


def whole_means(network: Network, side: int, spread: int = 0) -> Block:
    """A trunk on the whole picture: the means of its maps, and the deviations of the first `spread`."""
    return lambda look: pooling.roots(network(views.whole(look.rgb, side)[None]), spread)


def face_means(network: Network, spread: int = 0) -> Block:
    return lambda look: pooling.roots(network(look.face[None]), spread)


def tuned_face(network: Network) -> Block:
    """A classifier of faces: the logit that it is not real, the classes' own logits, then its maps' means."""

    def block(look: Look) -> np.ndarray:
        logits, *maps = network(look.face[None])
        return np.concatenate(
            [[np.logaddexp.reduce(logits[0, 1:]) - logits[0, 0]], logits[0], pooling.roots(maps, 0)], dtype=np.float32
        )

    return block


def detail(network: Network) -> Block:
    """A network on the high-pass residual of tiles of native pixels."""
    return lambda look: pooling.roots(maps := network(look.residuals), len(maps))


def residual_statistics() -> Block:
    return lambda look: residual.statistics(look.tiles, look.residuals)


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
    each.__name__: each
    for each in (centre_means, whole_means, face_means, tuned_face, detail, residual_statistics, priors, tokens)
}


def build(description: Mapping[str, Any], network: Callable[[str], Network]) -> Block:
    """From its entry in a `model.json`: its `kind`, and that kind's arguments, of which `network` names a file."""
    arguments: dict[str, Any] = {
        key: network(value) if key == "network" else value for key, value in description.items()
    }
    return KINDS[arguments.pop("kind")](**arguments)
