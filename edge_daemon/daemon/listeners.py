"""The listening sockets, and who may come through each."""

import ipaddress
import os
import stat
from dataclasses import dataclass
from pathlib import Path

import zmq
from zmq.utils import z85

from ..config import Settings
from ..errors import ConfigError, StateLocked
from ..protocol import MAX_FRAME
from ..store.keys import Keys
from ..store.lock import Lock

_UNREAD_REPLIES = 20_000  # a client that lets more pile up loses the rest
_MAX_PATH = 107


@dataclass(frozen=True)
class Listener:
    socket: zmq.Socket
    control: bool
    curve: bool


def is_local(address: str) -> bool:
    host = address[6:].rpartition(":")[0].strip("[]")
    try:
        return address.startswith("ipc://") or host in ("localhost", "lo") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check(settings: Settings) -> None:
    """Refuse addresses that are unsafe or cannot work."""
    addresses = (*settings.query_addresses, settings.control_address)
    if len(set(addresses)) < len(addresses):
        raise ConfigError("each endpoint and the control socket need an address of their own")
    if not is_local(settings.control_address):
        raise ConfigError(f"the control socket must stay on this machine, not on {settings.control_address}")
    for address in addresses:
        if address.startswith("ipc://") and len(os.fsencode(address[6:])) > _MAX_PATH:
            raise ConfigError(
                f"{address[6:]} is longer than the {_MAX_PATH} bytes of a socket path: set endpoint and control"
            )
        if not is_local(address) and not Keys(settings.state_dir).read()["clients"]:
            raise ConfigError(
                f"{address} reaches other machines, so it needs CURVE and allowed keys: run `edge-daemon keys add NAME`"
            )


class Listeners:
    """Claims the addresses at once, so that a second daemon stops early, and listens only from `open`."""

    def __init__(self, settings: Settings) -> None:
        self._addresses = {**dict.fromkeys(settings.query_addresses, False), settings.control_address: True}
        self._paths = [Path(address[6:]) for address in self._addresses if address.startswith("ipc://")]
        self._locks = [_claim(path) for path in self._paths]
        self._context, self.keys = zmq.Context(), Keys(settings.state_dir)
        self.all: list[Listener] = []
        self.authenticator: zmq.Socket | None = None

    def open(self) -> None:
        for address, control in self._addresses.items():
            socket = self._context.socket(zmq.ROUTER)
            socket.router_mandatory, socket.sndhwm, socket.rcvhwm, socket.maxmsgsize = 1, _UNREAD_REPLIES, 4, MAX_FRAME
            socket.linger, socket.ipv6, socket.tcp_keepalive = 2000, "[" in address, 1
            if curve := not is_local(address):
                if self.authenticator is None:
                    self.authenticator = self._context.socket(zmq.REP)
                    self.authenticator.bind("inproc://zeromq.zap.01")
                socket.curve_secretkey, socket.curve_server, socket.zap_domain = (
                    self.keys.read()["secret"].encode(),
                    True,
                    b"edge",
                )
            mask = os.umask(0o177 if control else 0o117)  # a socket has its mode from its first instant
            try:
                socket.bind(address.replace("tcp://localhost:", "tcp://127.0.0.1:"))
            except zmq.ZMQError as error:
                raise ConfigError(f"cannot listen on {address}: {os.strerror(error.errno or 0)}") from None
            finally:
                os.umask(mask)
            self.all.append(Listener(socket, control, curve))

    def authenticate(self) -> None:
        """Answer one ZAP request (RFC 27). The key becomes the user id, to be checked again on each message."""
        assert self.authenticator
        version, number, _, _, _, mechanism, *credentials = self.authenticator.recv_multipart()
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        outcome = [b"200", b"OK", key] if self.keys.allows(key.decode()) else [b"400", b"unknown key", b""]
        self.authenticator.send_multipart([version, number, *outcome, b""])

    def close(self) -> None:
        self._context.destroy()
        for path, lock in zip(self._paths, self._locks, strict=True):
            path.unlink(missing_ok=True)
            lock.close()


def _claim(path: Path) -> Lock:
    """ZeroMQ would take over a live socket, and delete any other file in its way."""
    try:
        if os.path.lexists(path) and not stat.S_ISSOCK(path.lstat().st_mode):
            raise ConfigError(f"{path} exists and is not a socket")
        path.parent.mkdir(0o750, parents=True, exist_ok=True)
        return Lock(path.with_name(path.name + ".lock"), exclusive=True)
    except BlockingIOError:
        raise StateLocked(f"another daemon is listening on {path}") from None
    except OSError as error:
        raise ConfigError(f"cannot listen on {path}: {error.strerror}") from None
