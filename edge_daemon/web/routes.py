"""The API's operations. Each one's parameters are a typed struct, which both checks a request and describes it."""

import base64
import csv
import io
import itertools
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, get_type_hints

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from .. import protocol, replies
from ..client import archive, trail
from ..errors import BadRequest
from ..protocol import DEFAULT_PROFILE, Name, Reply
from ..store.tokens import Role, Token
from .backend import Backend
from .uploads import Upload

Body: TypeAlias = Literal["none", "file", "examples", "archive"]


@dataclass(frozen=True)
class Call:
    backend: Backend
    token: Token
    files: list[Upload]

    @property
    def file(self) -> bytes:
        if len(self.files) != 1 or self.files[0].field not in ("", "image", "file"):
            raise BadRequest("send one file: as the body, or as the form field 'image'")
        return self.files[0].data

    async def forward(self, op: str, **fields: Any) -> Reply:
        return await self.backend.ask(lambda client: client.request({"op": op, **fields}))


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    role: Role
    body: Body
    query: type[Struct]
    handle: Callable[[Call, Any], Awaitable[Reply | Response]]
    answers: Any  # a type, or a media type


ROUTES: list[Route] = []


def route(
    method: str, path: str, role: Role = Role.OPERATOR, body: Body = "none", answers: Any = dict
) -> Callable[..., Any]:
    def register(handle: Callable[..., Any]) -> Callable[..., Any]:
        ROUTES.append(Route(method, f"/v1/{path}", role, body, get_type_hints(handle)["query"], handle, answers))
        return handle

    return register


class Nothing(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class OfProfile(Nothing, kw_only=True):
    profile: Name = DEFAULT_PROFILE


class Change(OfProfile, kw_only=True):
    dry_run: bool = False


class Asking(Nothing, kw_only=True):
    profile: Name | None = None


class Question(Asking, kw_only=True):
    faces: bool = False
    require_face: bool = False
    reference: Annotated[protocol.Reference, Meta(description="Your own name for it, kept in the history")] | None = (
        None
    )
    image_id: Annotated[str, Meta(description="Of an image that the daemon knows, in place of a file")] | None = None
    boxes: Annotated[str, Meta(description="JSON: [[x, y, width, height], …]")] | None = None
    cache: Annotated[bool, Meta(description="False for an image that will not come again")] = True
    frames: Annotated[int, Meta(ge=1, le=256, description="To sample from a clip")] = 16


@route("POST", "classify", Role.DEVICE, "file", replies.Answer)
async def classify(call: Call, query: Question) -> Reply:
    """Judge a still or a clip."""
    fields = {name: getattr(query, name) for name in ("profile", "faces", "require_face", "reference")}
    fields["via"], frames = call.token.name, [] if query.image_id and not call.files else [call.file]
    if frames and (clip := await call.backend.clip(frames[0], frames=query.frames, **fields)):
        return clip
    try:
        fields |= {"op": "classify", "image_id": query.image_id, "cache": query.cache}
        fields["boxes"] = msgspec.json.decode(query.boxes or "null")
    except ValueError:
        raise BadRequest("boxes must be JSON, such as [[10, 20, 100, 120]]") from None
    return await call.backend.ask(lambda client: client.request(fields, frames))


@route("GET", "status", Role.DEVICE)
async def status(call: Call, query: Nothing) -> Reply:
    """The daemon's settings, load and health."""
    return await call.forward("status")


@route("GET", "token", Role.DEVICE)
async def token(call: Call, query: Nothing) -> Reply:
    """This token's name and role."""
    return {"name": call.token.name, "role": call.token.role}


@route("POST", "explain", body="file")
async def explain(call: Call, query: Asking) -> Reply:
    """A still's verdict with its grounds. `picture` is a PNG in base64."""
    reply = await call.backend.ask(lambda client: client.explain(call.file, query.profile))
    return reply | {"picture": base64.b64encode(reply["picture"]).decode()}


@route("GET", "profiles")
async def profiles(call: Call, query: Nothing) -> Reply:
    """The profiles."""
    return await call.forward("profiles")


@route("GET", "examples")
async def examples(call: Call, query: OfProfile) -> Reply:
    """A profile's examples."""
    return await call.forward("profiles", profile=query.profile)


class OneExample(OfProfile, kw_only=True):
    id: str


@route("GET", "example", answers="application/octet-stream")
async def example(call: Call, query: OneExample) -> Response:
    """An example's own file."""
    reply = await call.forward("export", profile=query.profile, examples=[query.id])
    return Response(reply["frames"][0], media_type="application/octet-stream")


class Enrolment(Change, kw_only=True):
    replace: bool = False
    strict: Annotated[bool, Meta(description="Refuse a label that looks wrong as a whole")] = False


@route("POST", "enroll", body="examples")
async def enroll(call: Call, query: Enrolment) -> Reply:
    """Add examples, all or none. A file's form field is its label. A field `?preview` lists image ids to rescore."""
    files = [file for file in call.files if file.field != "?preview"]
    preview = [each for file in call.files if file.field == "?preview" for each in file.data.decode("latin-1").split()]
    if not files or not all(file.field for file in files):
        raise BadRequest("send a form in which each file's field is its label, such as -F real=@a.jpg -F sdxl=@b.png")
    columns = {"labels": [file.field for file in files], "names": [file.name for file in files], "preview": preview}
    header = {"op": "enroll", **protocol.fields(query), **columns}
    return await call.backend.ask(lambda client: client.request(header, [file.data for file in files]))


class Removal(Change, kw_only=True):
    example: list[str] = []
    all: Annotated[bool, Meta(description="The whole profile")] = False


@route("POST", "remove")
async def remove(call: Call, query: Removal) -> Reply:
    """Remove examples by id or name, or the whole profile."""
    if query.all == bool(query.example):
        raise BadRequest("give either example or all=true")
    return await call.forward("remove", profile=query.profile, examples=query.example or None, dry_run=query.dry_run)


class Relabelling(Change, kw_only=True):
    example: list[str]
    label: Name


@route("POST", "relabel")
async def relabel(call: Call, query: Relabelling) -> Reply:
    """Give examples another label."""
    fields = protocol.fields(query)
    return await call.forward("relabel", examples=fields.pop("example"), **fields)


class Undoing(OfProfile, kw_only=True):
    redo: bool = False


@route("POST", "rollback")
async def rollback(call: Call, query: Undoing) -> Reply:
    """Undo a profile's last change, or redo it."""
    return await call.forward("rollback", **protocol.fields(query))


@route("GET", "export", answers="application/zip")
async def export(call: Call, query: OfProfile) -> Response:
    """A profile as one file."""
    listed = await call.backend.ask(lambda client: client.examples(query.profile))
    return StreamingResponse(
        archive.pieces(call.backend.daemon.client, query.profile, listed), media_type="application/zip"
    )


class Importing(Asking, kw_only=True):
    replace: bool = False
    dry_run: bool = False


@route("POST", "import", body="archive")
async def import_profile(call: Call, query: Importing) -> Reply:
    """Enrol the examples of an exported file."""
    file, options = io.BytesIO(call.file), protocol.fields(query)
    return await call.backend.ask(lambda client: archive.import_profile(client, file, **options))


class Filter(Asking, kw_only=True):
    text: Annotated[str, Meta(description="In the reference, the image id or the client")] | None = None
    verdict: replies.Verdict | None = None
    since: Annotated[float, Meta(description="Seconds since 1970")] | None = None
    until: float | None = None


class Page(Filter, kw_only=True):
    before: Annotated[int, Meta(description="The last page's `next`")] | None = None
    limit: int = 100
    bucket: Annotated[int, Meta(description="Count the verdicts by so many seconds instead")] | None = None


@route("GET", "history")
async def history(call: Call, query: Page) -> Reply:
    """Past verdicts, newest first."""
    return await call.forward("history", **protocol.fields(query))


@route("GET", "history.csv", answers="text/csv")
async def history_csv(call: Call, query: Filter) -> Response:
    """All the past verdicts that match."""
    await call.forward("history", limit=1, **protocol.fields(query))  # so that a failure still gets its status
    rows = map(trail.row, trail.entries(call.backend.daemon.client, **protocol.fields(query)))
    return StreamingResponse(_csv(itertools.chain([trail.COLUMNS], rows)), media_type="text/csv")


def _csv(rows: Iterator[Iterable[str]]) -> Iterator[str]:
    while batch := list(itertools.islice(rows, 1000)):
        csv.writer(text := io.StringIO()).writerows(batch)
        yield text.getvalue()


@route("GET", "doctor")
async def doctor(call: Call, query: Nothing) -> Reply:
    """What `edge-daemon doctor` finds."""
    return {"findings": await call.backend.doctor()}


@route("POST", "purge")
async def purge(call: Call, query: Nothing) -> Reply:
    """Erase the cache and the history."""
    return await call.forward("purge")


@route("GET", "openapi.json", Role.DEVICE)
async def openapi(call: Call, query: Nothing) -> Response:
    """This description."""
    from .openapi import describe

    return Response(protocol.encode(describe(ROUTES)), media_type="application/json")
