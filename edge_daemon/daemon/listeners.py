"""The daemon's addresses: which are safe, and claiming their files."""

import errno
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from ..config import Settings, host_and_port, is_loopback, socket_file
from ..errors import ConfigError, StateLocked
from ..store.keys import Keys
from ..store.lock import Lock

_MAX_PATH = 107
NO_NETWORK = "the service has no network until deploy/systemd/network.conf is installed: see docs/deploy.md"


def is_local(address: str) -> bool:
    return bool(socket_file(address)) or is_loopback(host_and_port(address)[0])


def check(settings: Settings) -> None:
    """Refuse addresses that are unsafe or cannot work."""
    addresses = (*settings.query_addresses, settings.control_address)
    if len(set(addresses)) < len(addresses):
        raise ConfigError("each endpoint and the control socket need an address of their own")
    if not is_local(settings.control_address):
        raise ConfigError(f"the control socket must stay on this machine, not on {settings.control_address}")
    if settings.metrics and not find_spec("prometheus_client"):
        raise ConfigError("the metrics setting needs the 'metrics' extra")
    for address in addresses:
        if (path := socket_file(address)) and len(os.fsencode(path)) > _MAX_PATH:
            raise ConfigError(f"{path} is longer than the {_MAX_PATH} bytes of a socket path: set endpoint and control")
        if not is_local(address) and not Keys(settings.state_dir).read()["clients"]:
            raise ConfigError(
                f"{address} reaches other machines, so it needs CURVE and allowed keys: run `edge-daemon keys add NAME`"
            )


@contextmanager
def claimed(settings: Settings) -> Iterator[None]:
    """Hold the socket files' names, so that a second daemon stops before it has loaded anything."""
    with ExitStack() as stack:
        for path in filter(None, map(socket_file, (*settings.query_addresses, settings.control_address))):
            stack.enter_context(closing(_claim(path)))
            stack.callback(path.unlink, missing_ok=True)
        yield


def bound(address: str, control: bool) -> socket.socket:
    """A listening socket for an address on this machine."""
    if not (path := socket_file(address)):
        host, port = host_and_port(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server(("127.0.0.1" if host in ("localhost", "lo") else host, port), family=family)
    path.unlink(missing_ok=True)
    mask = os.umask(0o177 if control else 0o117)  # a socket has its mode from its first instant
    try:
        return socket.create_server(str(path), family=socket.AF_UNIX)  # type: ignore[arg-type]
    finally:
        os.umask(mask)


def failure(address: str, error: OSError) -> ConfigError:
    cause = NO_NETWORK if error.errno == errno.EAFNOSUPPORT else os.strerror(error.errno or 0)
    return ConfigError(f"cannot listen on {address}: {cause}")


def _claim(path: Path) -> Lock:
    try:
        if os.path.lexists(path) and not stat.S_ISSOCK(path.lstat().st_mode):
            raise ConfigError(f"{path} exists and is not a socket")
        path.parent.mkdir(0o750, parents=True, exist_ok=True)
        return Lock(path.with_name(path.name + ".lock"), exclusive=True)
    except BlockingIOError:
        raise StateLocked(f"another daemon is listening on {path}") from None
    except OSError as error:
        raise failure(str(path), error) from None
