from ...config import Settings
from .. import composed
from ..base import Engine
from ..bundles import Bundle


def load(settings: Settings) -> Engine:
    return composed.load(settings, Bundle(settings.model, "edge"))
