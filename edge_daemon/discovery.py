"""Who holds a state folder, and where it listens. The folder's lock says so, never a time-out.

A daemon holds the lock alone and writes its addresses into it. Programs that work in their own process share it.
"""

import fcntl
import json
import os
from pathlib import Path
from typing import Self

from .config import SERVICE_STATE, Settings
from .errors import StateLocked, StorageError


def create(path: Path, folder: bool = False) -> None:
    """Make a private file or folder if it is missing. Under sudo it goes to the owner of the folder around it."""
    if os.path.lexists(path):
        return
    if folder:
        path.mkdir(0o700, exist_ok=True)
    else:
        path.touch(0o600)
    if os.geteuid() == 0:
        owner = path.parent.stat()
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


class Lock:
    """Held until it is closed, or its process dies."""

    def __init__(self, path: Path, exclusive: bool) -> None:
        create(path)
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


def running_daemon(settings: Settings) -> tuple[str, str] | None:
    """The query and control addresses of the daemon that holds the state, if one does."""
    addresses = {"endpoint": settings.query_addresses, "control": settings.control_address}
    try:
        with (settings.state_dir / "lock").open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return None
            except BlockingIOError:
                addresses = json.loads(file.read())
    except ValueError:  # the daemon took the lock an instant ago
        pass
    except OSError as error:
        if not (isinstance(error, PermissionError) and settings.state_dir == SERVICE_STATE):
            return None  # else the state is the service's alone, and this user can only ask
    return min(addresses["endpoint"]), str(addresses["control"])  # ipc before tcp
