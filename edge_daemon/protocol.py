"""The messages on the wire. docs/protocol.md is the reference."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeAlias, get_args

import msgspec
from msgspec import Meta, Struct

from .errors import BadRequest, Busy, EdgeDaemonError, TooLarge

Reply: TypeAlias = dict[str, Any]
Bytes: TypeAlias = bytes | memoryview

DEFAULT_PROFILE, BUILT_IN_PROFILE = "default", "built-in"
MAX_FRAME = 256 * 2**20  # no setting admits a larger image
MAX_QUERY_HEADER, MAX_CONTROL_HEADER, MAX_ID = 2**16, 2**22, 1024
MAX_PROFILE_BYTES, MAX_PROFILE_EXAMPLES = 512 * 2**20, 5000
MAX_BOXES = 64

Name = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z")]
Reference = Annotated[str, Meta(max_length=256)]
Chosen = Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)]  # ids, their starts, or names
Side = Annotated[int, Meta(ge=1, le=1_000_000)]
Place = Annotated[float, Meta(ge=-1e6, le=1e6)]
Length = Annotated[float, Meta(ge=1, le=1e6)]


class Lazy(Sequence[bytes]):
    """Files of known sizes, each read when it is asked for."""

    def __init__(self, sizes: list[int], read: Callable[[int], bytes]) -> None:
        self.sizes, self._read = sizes, read

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, number: Any) -> Any:
        chosen = range(len(self))[number]
        return [self._read(each) for each in chosen] if isinstance(chosen, range) else self._read(chosen)


def sizes(frames: Sequence[Bytes]) -> list[int]:
    return frames.sizes if isinstance(frames, Lazy) else [len(frame) for frame in frames]


class Raw(Struct, frozen=True, forbid_unknown_fields=True):
    """The layout of an unencoded frame."""

    width: Side
    height: Side
    order: Literal["rgb", "bgr", "rgba", "bgra", "grey", "yuv420", "nv12", "yuyv"] = "rgb"
    stride: Annotated[int, Meta(ge=1, le=2**24)] | None = None  # bytes from one row to the next
    colours: Literal["bt601", "bt709", "jpeg"] = "bt601"  # of YUV


class _Message(Struct, tag_field="op", tag=str.lower, kw_only=True, forbid_unknown_fields=True):
    """A misspelt field must not be passed over: without its `examples`, a `remove` takes the whole profile."""

    id: Any = None
    progress: bool = False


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
    require_face: bool = False
    boxes: Annotated[list[tuple[Place, Place, Length, Length]], Meta(max_length=MAX_BOXES)] | None = None
    video: bool = False
    reference: Reference | None = None
    via: Name | None = None
    cache: bool = True
    raw: Raw | None = None


class Enroll(_Message):
    labels: list[Name]
    profile: Name = DEFAULT_PROFILE
    names: list[Annotated[str, Meta(max_length=4096)]] | None = None
    replace: bool = False
    strict: bool = False
    preview: Annotated[list[str], Meta(max_length=MAX_PROFILE_EXAMPLES)] = []
    dry_run: bool = False


class Import(Enroll):
    """An enrolment that may be as large as a whole profile."""


class Profiles(_Message):
    profile: Name | None = None


class Remove(_Message):
    profile: Name
    examples: Chosen | None = None
    dry_run: bool = False


class Relabel(_Message):
    profile: Name
    examples: Chosen
    label: Name
    dry_run: bool = False


class Rollback(_Message):
    profile: Name = DEFAULT_PROFILE
    redo: bool = False


class Export(_Message):
    profile: Name = DEFAULT_PROFILE
    examples: list[str] | None = None


class Explain(_Message):
    profile: Name | None = None


class History(_Message):
    text: Reference | None = None
    verdict: Literal["real", "unsure", "fake"] | None = None
    profile: Name | None = None
    since: float | None = None
    until: float | None = None
    before: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    bucket: Annotated[int, Meta(ge=1, le=10**9)] | None = None


class Purge(_Message):
    pass


class Reload(_Message):
    pass


ControlRequest: TypeAlias = (
    Enroll | Import | Profiles | Remove | Relabel | Rollback | Export | Explain | History | Purge | Reload
)
Request: TypeAlias = Ping | Status | Submit | Classify | ControlRequest

_KINDS: dict[str, type[Request]] = {kind.__name__.lower(): kind for kind in get_args(Request)}
CONTROL_OPS = frozenset(kind.__name__.lower() for kind in get_args(ControlRequest))

encode, fields = msgspec.json.encode, msgspec.structs.asdict


def read_header(frame: Bytes) -> dict[str, Any]:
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


def parse(header: dict[str, Any], frames: Sequence[Bytes]) -> Request:
    """Check a request's fields, and the number of its images."""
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
        if len(frames) != (0 if request.image_id is not None else 1):
            raise BadRequest("classify needs either one image or an image_id")
        if not (frames or request.cache):
            raise BadRequest("without the cache, classify needs the image itself")
    elif isinstance(request, Submit | Explain):
        if len(frames) != 1:
            raise BadRequest(f"{op} takes one image, and got {len(frames)}")
    elif frames:
        raise BadRequest(f"{op} takes no image, and got {len(frames)}")
    return request


def check_sizes(op: object, largest: int, total: int, max_image: int, max_enrolment: int) -> None:
    """Refuse a request by the sizes of its images, in bytes. They are known before the images have arrived."""
    if largest > max_image:
        raise TooLarge(f"an image of {largest / 2**20:.1f} MB is past the limit of {max_image / 2**20:g} MB")
    if op in ("enroll", "import"):
        if total > (limit := max_enrolment if op == "enroll" else MAX_PROFILE_BYTES):
            raise TooLarge(f"the enrolment is past the limit of {limit / 2**20:g} MB: enrol it in parts")
    elif total > max_image:
        raise TooLarge(f"the request's frames are together past the limit of {max_image / 2**20:g} MB")


def image_id(data: Bytes, raw: Raw | None = None) -> str:
    """SHA-256 of a file. A raw frame's id covers its shape too, and uses another hash so that no file can share it."""
    digest = hashlib.blake2b(encode(raw), digest_size=32) if raw else hashlib.sha256()
    digest.update(data)
    return digest.hexdigest()


def short_of_memory() -> Busy:
    return Busy("memory is short at the moment: try again shortly")


def failure(error: EdgeDaemonError) -> Reply:
    return {"ok": False, "error": {"code": error.code, "message": str(error)}}
