"""The daemon: sockets and threads around a Service."""

import signal
from collections.abc import Callable

from .. import systemd
from ..config import Settings
from ..store.lock import Lock
from . import listeners


def run(read_settings: Callable[[], Settings]) -> None:
    """Serve until SIGTERM. The locks come first, so that a second daemon is refused before it loads anything."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    settings = read_settings()
    systemd.start_logging(settings.log_level)
    listeners.check(settings)
    lock = Lock.on_state(settings, daemon=True)
    with listeners.claimed(settings):
        from .server import serve

        serve(read_settings, settings, lock)
