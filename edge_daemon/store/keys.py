"""CURVE keys: the daemon's own pair, and the public keys of the clients that it admits."""

import json
import os
from pathlib import Path

import zmq
import zmq.utils.z85

from ..errors import BadRequest, StorageError
from ..files import replacing

FORMAT = 1


class Keys:
    """One file in the state folder. A running daemon sees each change at its next request."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "keys.json"
        self._seen: tuple[int, int] | None = None
        self._owners: dict[str, str] = {}

    def read(self) -> dict:
        try:
            keys = json.loads(self.path.read_bytes())
            if keys["format"] > FORMAT:
                raise StorageError(
                    f"{self.path} has format {keys['format']}, and this edge-daemon reads up to {FORMAT}: upgrade it"
                )
            return {
                "format": FORMAT,
                "public": keys["public"],
                "secret": keys["secret"],
                "clients": dict(keys["clients"]),
            }
        except FileNotFoundError:
            return {"format": FORMAT, "public": None, "secret": None, "clients": {}}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StorageError(f"cannot read {self.path}: {error}") from None

    def make(self) -> str:
        """Make the daemon's pair unless it has one, and return its public key."""
        if not (keys := self.read())["public"]:
            keys["public"], keys["secret"] = _pair()
            self._write(keys)
        return str(keys["public"])

    def add(self, name: str, public: str | None = None, file: Path | None = None) -> None:
        """Admit a client by its own public key, or make it a pair and write that to `file`."""
        server, keys = self.make(), self.read()
        if name in keys["clients"]:
            raise BadRequest(f"there is already a key named {name!r}: revoke it first")
        if file:
            public, secret = _pair()
            with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as out:
                json.dump({"server": server, "public": public, "secret": secret}, out, indent=1)
        elif not public or len(public) != 40 or not set(public.encode()) <= set(zmq.utils.z85.Z85CHARS):
            raise BadRequest("a public key is 40 characters of Z85")
        if public in keys["clients"].values():
            raise BadRequest("that public key is already admitted under another name")
        keys["clients"][name] = public
        self._write(keys)

    def revoke(self, name: str) -> None:
        if (keys := self.read())["clients"].pop(name, None) is None:
            raise BadRequest(f"there is no key named {name!r}")
        self._write(keys)

    def owner(self, public: str) -> str | None:
        """The name under which a key is admitted. A file that cannot be read admits nobody."""
        try:
            status = self.path.stat()
            if self._seen != (status.st_ino, status.st_mtime_ns):
                self._owners = {key: name for name, key in self.read()["clients"].items()}
                self._seen = status.st_ino, status.st_mtime_ns
        except (OSError, StorageError):
            return None
        return self._owners.get(public)

    def _write(self, keys: dict) -> None:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(self.path, state=True) as file:  # a revocation must outlive a power cut
            file.write(json.dumps(keys, indent=1).encode())


def _pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()
