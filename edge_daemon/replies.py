"""What `classify` answers, as types. They become dicts only on their way out."""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class Verdict(StrEnum):
    REAL = "real"
    FAKE = "fake"
    UNSURE = "unsure"


class Reason(StrEnum):
    """Why a verdict is `unsure`."""

    TOO_SMALL = "too_small"
    BLANK = "blank"
    TOO_DEGRADED = "too_degraded"
    UNFAMILIAR = "unfamiliar"
    BORDERLINE = "borderline"
    NO_FACE = "no_face"
    FACE_IN_DOUBT = "face_in_doubt"
    NOT_JUDGED = "not_judged"
    DECLARED_AI = "declared_ai"

    @property
    def words(self) -> str:
        return "unlike the examples" if self is Reason.UNFAMILIAR else self.replace("_", " ")


class Judgement(Struct, kw_only=True):
    verdict: Verdict
    reason: Reason | None
    p_fake: float
    generator: str | None = None
    generators: dict[str, float] = {}


class Face(Judgement):
    box: list[int]


class Picture(Judgement):
    """One verdict on a picture and its faces."""

    faces: list[Face]


class Answer(Picture):
    image_id: str | None  # None for a raw frame that bypassed the cache
    provenance: dict[str, Any]
    profile: str
    revision: int
    profile_hash: str
    board: str
    model: str
    cached: bool
    enrolled: bool  # it is one of the profile's examples


class Moment(Picture):
    """A sampled frame of a clip."""

    time: float


class Track(Judgement):
    """One face, followed through a clip."""

    start: float
    end: float
    frames: int
    box: list[int]  # where it was last seen


class Event(Struct, kw_only=True, omit_defaults=True):
    """News of a live face, or of the whole picture."""

    event: str
    track: int = 0
    verdict: Verdict
    reason: Reason | None
    p_fake: float
    generator: str | None
    box: list[int] = []
    frames: int


class Clip(Judgement):
    timeline: list[Moment]
    tracks: list[Track]
    provenance: dict[str, Any]
    profile: str
    revision: int
    profile_hash: str
    board: str
    model: str
