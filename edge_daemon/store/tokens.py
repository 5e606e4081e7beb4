"""The tokens that HTTP needs. Each is 256 random bits, so a plain hash of it is safe to keep."""

import hashlib
import secrets
from enum import StrEnum
from pathlib import Path

import msgspec

from ..errors import BadRequest, StorageError
from ..files import replacing

FORMAT = 1


class Role(StrEnum):
    DEVICE = "device"  # may only ask
    OPERATOR = "operator"


class Token(msgspec.Struct, frozen=True):
    name: str
    role: Role
    sha256: str


class _File(msgspec.Struct):
    format: int
    tokens: list[Token]


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    """One small file in the state folder, read at each request, so that a revocation holds at once."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "tokens.json"

    def read(self) -> list[Token]:
        try:
            found = msgspec.json.decode(self.path.read_bytes(), type=_File)
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            raise StorageError(f"cannot read {self.path}: {error}") from None
        if found.format > FORMAT:
            raise StorageError(f"{self.path} has format {found.format}, and this edge-daemon reads up to {FORMAT}")
        return found.tokens

    def add(self, name: str, role: Role) -> str:
        if not (0 < len(name) <= 64 and name.isprintable()):
            raise BadRequest("a token's name has 1 to 64 printable characters")
        tokens = self.read()
        if name in {token.name for token in tokens}:
            raise BadRequest(f"there is already a token named {name!r}: revoke it first")
        self._write([*tokens, Token(name, role, digest(secret := secrets.token_hex(32)))])
        return secret

    def revoke(self, name: str) -> None:
        if len(kept := [token for token in self.read() if token.name != name]) == len(self.read()):
            raise BadRequest(f"there is no token named {name!r}")
        self._write(kept)

    def _write(self, tokens: list[Token]) -> None:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(self.path, state=True) as file:
            file.write(msgspec.json.format(msgspec.json.encode(_File(FORMAT, tokens))))
