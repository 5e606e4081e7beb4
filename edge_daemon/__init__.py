"""Tell real photos from generated ones, offline.

`Client` asks a running daemon and needs no numerical library. `Detector` does the same work in this process.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Set before any library is imported: none may phone home.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__version__ = "0.2.0"
__all__ = ["Client", "Detector", "EdgeDaemonError", "Frame", "Tracker"]

if TYPE_CHECKING:
    from .client.api import Frame
    from .client.remote import Client
    from .client.tracking import Tracker
    from .errors import EdgeDaemonError
    from .service.detector import Detector

_HOMES = {
    "Client": ".client.remote",
    "Detector": ".service.detector",
    "EdgeDaemonError": ".errors",
    "Frame": ".client.api",
    "Tracker": ".client.tracking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
