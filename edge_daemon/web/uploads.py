"""Reading a request's files: within a limit that is checked first, in memory alone, and not for ever."""

import asyncio
import io
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from ..config import MB
from ..errors import BadRequest, Busy, TooLarge
from ..protocol import MAX_PROFILE_EXAMPLES

_ROOM = 48 * MB  # for all uploads together; one that is alone may be larger
_FORM = 2**16  # bytes that a form may add to its files
_PATIENCE, _SLOWEST = 10.0, 50_000  # seconds that an upload gets, and bytes that earn it another second
_WAIT = 5.0  # seconds for which an upload waits for room


class Upload(NamedTuple):
    field: str  # empty for a bare body
    name: str
    data: bytes


class Uploads:
    def __init__(self) -> None:
        self._held, self._changed = 0, asyncio.Condition()

    @asynccontextmanager
    async def read(self, request: Request, limit: int) -> AsyncIterator[list[Upload]]:
        """The files' room is held until the block ends. With no stated length, it is that of the limit."""
        kind, options = parse_options_header(request.headers.get("content-type"))
        boundary = options.get(b"boundary") if kind == b"multipart/form-data" else None
        most = limit + (_FORM if boundary else 0)
        size = most if "transfer-encoding" in request.headers else int(request.headers.get("content-length", 0))
        if size > most:
            raise _too_large(limit)
        await self._reserve(size)
        try:
            yield await _receive(request, boundary, most, limit)
        finally:
            async with self._changed:
                self._held -= size
                self._changed.notify_all()

    async def _reserve(self, size: int) -> None:
        def fits() -> bool:  # small uploads keep some room even beside one that is larger than all of it
            return not self._held or self._held + size <= _ROOM or (size <= MB and self._held < 3 * _ROOM)

        try:
            async with self._changed, asyncio.timeout(_WAIT):
                await self._changed.wait_for(fits)
                self._held += size
        except TimeoutError:
            raise Busy("other uploads are under way: try again shortly") from None


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"the upload is past the limit of {limit / MB:g} MB")


async def _receive(request: Request, boundary: bytes | None, most: int, limit: int) -> list[Upload]:
    form, body, received, started = _Form(boundary) if boundary else None, io.BytesIO(), 0, time.monotonic()
    try:
        async with asyncio.timeout(_PATIENCE) as deadline:
            async for piece in request.stream():
                if (received := received + len(piece)) > most:
                    raise _too_large(limit)
                (form.parser if form else body).write(piece)
                deadline.reschedule(min(started + received / _SLOWEST, time.monotonic()) + _PATIENCE)
    except TimeoutError:
        raise BadRequest("the upload stalled, or is too slow") from None
    except FormParserError as error:
        raise BadRequest(f"the form is malformed: {error}") from None
    if form and not form.complete:
        raise BadRequest("the form is cut short")
    return form.files if form else [Upload("", "", body.getvalue())] if received else []


class _Form:
    """Starlette's own parser would put large files on the disk."""

    def __init__(self, boundary: bytes) -> None:
        self.files: list[Upload] = []
        self.complete, self._headers, self._data = False, bytearray(), io.BytesIO()
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._headers.extend(data[start:end].lower()),
                "on_header_value": lambda data, start, end: self._headers.extend(data[start:end]),
                "on_header_end": lambda: self._headers.append(10),
                "on_part_data": self._write,
                "on_part_end": self._end_part,
                "on_end": lambda: setattr(self, "complete", True),
            },
        )

    def _write(self, data: bytes, start: int, end: int) -> None:
        self._data.write(data[start:end])

    def _end_part(self) -> None:
        if len(self.files) == MAX_PROFILE_EXAMPLES:
            raise TooLarge(f"a form has at most {MAX_PROFILE_EXAMPLES} files")
        about = parse_options_header(bytes(self._headers.partition(b"content-disposition")[2].partition(b"\n")[0]))[1]
        field, name = (about.get(key, b"").decode(errors="replace") for key in (b"name", b"filename"))
        self.files.append(Upload(field, name, self._data.getvalue()))
        self._headers, self._data = bytearray(), io.BytesIO()
