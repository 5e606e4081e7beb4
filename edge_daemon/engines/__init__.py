"""The three engines. Only the one in use is imported."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..config import Settings, check

if TYPE_CHECKING:
    from .base import Engine


def load(settings: Settings) -> "Engine":
    check(settings)
    engine: Engine = import_module(f".{settings.engine}", __name__).load(settings)
    return engine
