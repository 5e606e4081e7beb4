from functools import partial

from ...config import Settings
from ...features.network import Network
from .. import composed
from ..base import Engine
from ..bundles import Bundle
from ..hub import DINO, SIGLIP, Converted


def load(settings: Settings) -> Engine:
    def network(download: Converted) -> Network:
        return Network(download.pull(settings), download.repository)

    fetched = {each.architecture: partial(network, each) for each in (SIGLIP, DINO)}
    return composed.load(settings, Bundle(settings.model, "deep"), fetched)
