"""The messages on the wire. docs/protocol.md is the reference."""

import hashlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias, get_args

import msgspec
from msgspec import Meta, Struct

from .errors import BadRequest, EdgeDaemonError, TooLarge

Reply: TypeAlias = dict[str, Any]
Bytes: TypeAlias = bytes | memoryview

DEFAULT_PROFILE, BUILT_IN_PROFILE = "default", "built-in"
MAX_FRAME = 256 * 2**20  # past this, ZeroMQ drops the connection before the daemon can reply
MAX_QUERY_HEADER, MAX_CONTROL_HEADER, MAX_ID = 2**16, 2**22, 1024
MAX_PROFILE_BYTES, MAX_PROFILE_EXAMPLES = 512 * 2**20, 5000

Name = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z")]
Side = Annotated[int, Meta(ge=1, le=1_000_000)]


class Raw(Struct, frozen=True):
    """The shape of an unencoded frame: rows of 8-bit pixels, without padding."""

    width: Side
    height: Side
    order: Literal["rgb", "bgr"] = "rgb"


class _Message(Struct, tag_field="op", tag=str.lower, kw_only=True):
    pass


class Ping(_Message):
    pass


class Status(_Message):
    pass


class Submit(_Message):
    raw: Raw | None = None


class Classify(_Message):
    image_id: Annotated[str, Meta(max_length=128)] | None = None
    profile: Name | None = None
    faces: bool = False
    raw: Raw | None = None


class Enroll(_Message):
    labels: list[Name]
    profile: Name = DEFAULT_PROFILE
    names: list[Annotated[str, Meta(max_length=4096)]] | None = None
    replace: bool = False
    dry_run: bool = False
    progress: bool = False


class Import(Enroll):
    """An enrolment that may be as large as a whole profile."""


class Profiles(_Message):
    profile: Name | None = None


class Remove(_Message):
    profile: Name
    examples: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)] | None = None
    dry_run: bool = False


class Rollback(_Message):
    profile: Name = DEFAULT_PROFILE


class Export(_Message):
    profile: Name = DEFAULT_PROFILE


class Explain(_Message):
    profile: Name | None = None


class Purge(_Message):
    pass


class Reload(_Message):
    pass


ControlRequest: TypeAlias = Enroll | Import | Profiles | Remove | Rollback | Export | Explain | Purge | Reload
Request: TypeAlias = Ping | Status | Submit | Classify | ControlRequest

_KINDS: dict[str, type[Request]] = {kind.__name__.lower(): kind for kind in get_args(Request)}
CONTROL_OPS = frozenset(kind.__name__.lower() for kind in get_args(ControlRequest))

encode = msgspec.json.encode


def read_header(frame: Bytes, limit: int) -> dict[str, Any]:
    if len(frame) > limit:
        raise BadRequest(f"frame 0 must be a JSON object of at most {limit} bytes; images go in the frames after it")
    try:
        header = msgspec.json.decode(frame)
        too_long = isinstance(header, dict) and "id" in header and len(encode(header["id"])) > MAX_ID
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"frame 0 is not JSON: {error}") from None
    if not isinstance(header, dict):
        raise BadRequest("frame 0 must be a JSON object")
    if too_long:
        raise BadRequest(f"id may take at most {MAX_ID} bytes")
    return header


def parse(header: dict[str, Any], frames: Sequence[Bytes], max_image_bytes: int) -> Request:
    """Check a request's fields, and the number and size of its images."""
    op = header.get("op")
    if not isinstance(op, str) or op not in _KINDS:
        raise BadRequest(f"op must be one of {', '.join(_KINDS)}")
    try:
        request = msgspec.convert(header, _KINDS[op])
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{op}: {str(error)[:300]}") from None

    if isinstance(request, Enroll):
        if not frames or len(request.labels) != len(frames) or len(request.names or frames) != len(frames):
            raise BadRequest(
                f"{op} needs one image a label, and got {len(request.labels)} labels and {len(frames)} images"
            )
    elif isinstance(request, Classify):
        if len(frames) != (request.image_id is None):
            raise BadRequest("classify needs either one image or an image_id")
    elif len(frames) != (wanted := isinstance(request, Submit | Explain)):
        raise BadRequest(f"{op} takes {'one image' if wanted else 'no image'}, and got {len(frames)}")
    for frame in frames:
        if len(frame) > max_image_bytes:
            raise TooLarge(
                f"an image of {len(frame) / 2**20:.1f} MB is past the limit of {max_image_bytes / 2**20:g} MB"
            )
    return request


def image_id(data: Bytes, raw: Raw | None = None) -> str:
    """SHA-256 of a file. A raw frame's id covers its shape too, and uses another hash so that no file can share it."""
    digest = hashlib.blake2b(encode(raw), digest_size=32) if raw else hashlib.sha256()
    digest.update(data)
    return digest.hexdigest()


def failure(error: EdgeDaemonError) -> Reply:
    return {"ok": False, "error": {"code": error.code, "message": str(error)}}
