"""What is kept of an image: each expert's vectors. It is all that a query needs, and holds no pixels."""

from typing import Any, TypeAlias

import msgspec
import numpy as np

from ..engines.base import FACE, PICTURE
from ..errors import from_code
from ..features.evidence import Evidence
from ..features.layout import Box
from ..replies import Reason


class Features(msgspec.Struct, array_like=True):
    """One expert's view of one region."""

    expert: str
    packed: bytes  # the adapter's output, in half precision
    evidence: Evidence

    @property
    def vector(self) -> np.ndarray:
        return np.frombuffer(self.packed, np.float16).astype(np.float32)


class FoundFace(msgspec.Struct, array_like=True):
    box: Box
    share: float  # its height over the picture's short side
    features: Features | Reason  # or why it has none
    counts: bool = True  # whether the picture's verdict waits for it


class Record(msgspec.Struct, array_like=True, tag=0):
    picture: Features
    faces: list[FoundFace]
    provenance: dict[str, Any]


class Failure(msgspec.Struct, array_like=True, tag=1):
    code: str
    message: str


class Enrolled(msgspec.Struct, array_like=True):
    """An example: for each expert that has something to see in it, the example and then its degraded copies."""

    views: dict[str, list[Features]]
    share: float  # of the face that the face expert saw

    def record(self) -> Record:
        """As a query would have it, but for any other faces."""
        faces = [FoundFace((0, 0, 0, 0), self.share, self.views[FACE][0])] if FACE in self.views else []
        return Record(self.views[PICTURE][0], faces, {})


Encoded: TypeAlias = bytes  # a Record, or the Failure that the same bytes would always meet

_decode = msgspec.msgpack.Decoder(Record | Failure).decode
encode = msgspec.msgpack.encode


def read(data: Encoded) -> Record:
    outcome = _decode(data)
    if isinstance(outcome, Failure):
        raise from_code(outcome.code, outcome.message)
    return outcome
