"""What a SOURCE is, and what may be said of it. An address can hold a password anywhere, so little of it is shown."""

import os
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from ..errors import BadRequest
from ..files import printable
from ..imaging import containers

_SCHEMES = ("rtsp", "rtsps", "http", "https")


class Kind(Enum):
    FOLDER = auto()
    FILE = auto()
    CAMERA = auto()
    ADDRESS = auto()


@dataclass(frozen=True)
class Source:
    kind: Kind
    place: str = field(repr=False)
    shown: str

    @classmethod
    def of(cls, text: str) -> "Source":
        if address := re.fullmatch(r"\s*(\w{1,8})://(.*?)\s*", text, re.DOTALL):
            scheme, rest = address[1].lower(), address[2]
            if scheme not in _SCHEMES:
                raise BadRequest(f"an address starts with {', '.join(f'{each}://' for each in _SCHEMES)}")
            return cls(Kind.ADDRESS, f"{scheme}://{rest}", f"{scheme}://{_host(rest)}")
        if os.path.isdir(text):
            return cls(Kind.FOLDER, text, printable(text))
        if os.path.isfile(text):
            if not os.access(text, os.R_OK):
                raise BadRequest(f"cannot read {printable(text)}: permission denied")
            if not containers.is_video(Path(text)):
                raise BadRequest(f"{printable(text)} is not a video: judge a picture with `classify`")
            return cls(Kind.FILE, text, printable(text))
        if re.fullmatch(r"\d{1,3}|/dev/(video\d+|v4l/[\w./:-]+)", text) or Path(text).is_char_device():
            device = f"/dev/video{text}" if text.isdigit() else text  # it may be plugged in later
            return cls(Kind.CAMERA, device, device)
        name = "the source" if re.search("[@:=]", text) else printable(text)  # perhaps an address, mistyped
        raise BadRequest(f"{name} is not a folder, a video, a camera, or an address such as rtsp://HOST/PATH")


def _host(rest: str) -> str:
    """With an @ further on, there is no telling where a password ends."""
    authority = re.split("[/?#]", rest, maxsplit=1)[0]
    host = authority.rpartition("@")[2]
    plain = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?", host)
    return host if plain and "@" not in rest[len(authority) :] else "(hidden)"
