"""An engine is a folder here: its `__init__` has its `NEEDS`, and its `engine` module has `load`.

Only the one in use is loaded, and until then no numerical library is imported.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..config import ENGINES, Settings
from ..errors import ConfigError
from .hub import Pretrained
from .needs import Needs

if TYPE_CHECKING:
    from .base import Engine


def needs(name: str) -> Needs:
    declared: Needs = import_module(f".{name}", __name__).NEEDS
    return declared


def check(settings: Settings) -> None:
    """Refuse settings that are each valid, but cannot work together or on this machine."""
    own, head = needs(settings.engine), settings.head
    if head not in own.heads:
        if others := [name for name in ENGINES if head in needs(name).heads]:
            raise ConfigError(f"head is {head!r}, but only the {' or '.join(others)} engine has that head")
        raise ConfigError(f"head is {head!r}, but must be one of {', '.join(own.heads)}")
    if head in own.extras and not find_spec(head):
        raise ConfigError(f"the {head} head needs the '{head}' extra")
    try:
        if settings.model:
            settings.model.stat()
    except OSError as error:
        raise ConfigError(f"model is {settings.model}, which cannot be read: {error.strerror}") from None


def missing(settings: Settings) -> list[Pretrained]:
    """The downloads that the chosen engine needs, and that are not here or are damaged."""
    return [each for each in needs(settings.engine).downloads if not each.present(settings)]


def load(settings: Settings) -> "Engine":
    check(settings)
    engine: Engine = import_module(f".{settings.engine}.engine", __name__).load(settings)
    return engine
