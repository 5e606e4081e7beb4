"""Finding the daemon that holds a state folder. The folder's lock says so, never a time-out."""

import fcntl
import json

from ..config import SERVICE_STATE, Settings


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
