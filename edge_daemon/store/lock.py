"""Who holds a state folder or a socket.

A daemon holds its state's lock alone, and writes its addresses into it. Commands and `Detector`s share it.
"""

import fcntl
import json
import os
from pathlib import Path
from typing import Self

from ..config import Settings
from ..errors import StateLocked, StorageError
from ..files import create


class Lock:
    """Held until it is closed, or its process dies."""

    def __init__(self, path: Path, exclusive: bool) -> None:
        create(path)
        self.exclusive = exclusive
        self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0)
        try:
            fcntl.flock(self._file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise

    @classmethod
    def on_state(cls, settings: Settings, daemon: bool = False) -> Self:
        try:
            settings.state_dir.mkdir(0o700, parents=True, exist_ok=True)
            lock = cls(settings.state_dir / "lock", exclusive=daemon)
            if daemon:  # padded and written in place, so that a full disk does not stop a restart
                addresses = {"endpoint": settings.query_addresses, "control": settings.control_address}
                lock._file.write(json.dumps(addresses).encode().ljust(4096))
            return lock
        except BlockingIOError:
            raise StateLocked(f"another edge-daemon process is using {settings.state_dir}") from None
        except OSError as error:
            raise StorageError(f"cannot use the state folder {settings.state_dir}: {error.strerror}") from None

    def close(self) -> None:
        self._file.close()
