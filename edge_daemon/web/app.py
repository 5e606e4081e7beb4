"""From an HTTP request to one of the routes, and back: tokens, parameters, limits and errors."""

import logging
from functools import cache, partial
from pathlib import Path
from typing import get_origin

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.routing import Route as Endpoint
from starlette.staticfiles import StaticFiles

from .. import protocol
from ..errors import BadRequest, EdgeDaemonError, Forbidden
from ..store.tokens import Role, Token, Tokens, digest
from .backend import Backend
from .routes import ROUTES, Call, Route
from .uploads import Uploads

log = logging.getLogger(__name__)

_STATUSES = {"bad_request": 400, "unauthorized": 401, "forbidden": 403, "too_large": 413, "bad_image": 422}
_STATUSES |= {"unknown_image": 404, "unknown_profile": 404, "unknown_path": 404, "busy": 503, "not_ready": 503}


class Unauthorized(EdgeDaemonError):
    code = "unauthorized"


class UnknownPath(EdgeDaemonError):
    code = "unknown_path"


def _json(reply: protocol.Reply, status: int = 200, **headers: str) -> Response:
    return Response(protocol.encode(reply), status, headers, "application/json")


def _failure(error: EdgeDaemonError) -> Response:
    status = _STATUSES.get(error.code, 500)
    extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})
    return _json(protocol.failure(error), status, **extra)


class App:
    def __init__(self, backend: Backend, tokens: Tokens, given: str | None) -> None:
        """`given` is an operator's token that is not in the file."""
        self._backend, self._tokens, self._uploads = backend, tokens, Uploads()
        self._given = [Token("environment", Role.OPERATOR, digest(given))] if given else []
        endpoints = [Endpoint(route.path, partial(self._serve, route), methods=[route.method]) for route in ROUTES]
        elsewhere = Endpoint("/v1/{rest:path}", self._elsewhere, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
        console = Mount("/", StaticFiles(directory=Path(__file__).with_name("console"), html=True))
        self.asgi = Starlette(
            routes=[*endpoints, elsewhere, console], exception_handlers={HTTPException: self._elsewhere}
        )

    async def _serve(self, route: Route, request: Request) -> Response:
        try:
            token = self._authenticate(request)
            if route.role is Role.OPERATOR and token.role is not Role.OPERATOR:
                raise Forbidden("a device's token may only ask; this needs an operator's")
            query, settings = _query(route, request), self._backend.settings
            limit = {"none": 0, "file": settings.max_image_bytes}.get(route.body, settings.max_enroll_bytes)
            async with self._uploads.read(request, limit) as files:
                try:
                    reply = await route.handle(Call(self._backend, token, files), query)
                finally:
                    files.clear()
        except EdgeDaemonError as error:
            return _failure(error)
        except ClientDisconnect:
            return _failure(BadRequest("the upload was cut short"))
        except Exception:
            log.exception("a request failed")
            return _failure(EdgeDaemonError("an internal error; the web server's log has the details"))
        return reply if isinstance(reply, Response) else _json({"ok": True, **reply})

    async def _elsewhere(self, request: Request, _: Exception | None = None) -> Response:
        try:
            self._authenticate(request)
        except EdgeDaemonError as error:
            return _failure(error)
        if methods := [route.method for route in ROUTES if route.path == request.url.path]:
            return _failure(BadRequest(f"this path takes {methods[0]}"))
        return _failure(UnknownPath("there is no such path: /v1/openapi.json lists them"))

    def _authenticate(self, request: Request) -> Token:
        """Hashes are compared, so the time that it takes says nothing of a token."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        wanted = digest(secret.strip())
        found = next((token for token in (*self._given, *self._tokens.read()) if token.sha256 == wanted), None)
        if scheme.lower() != "bearer" or not found:
            raise Unauthorized("this needs the header 'Authorization: Bearer TOKEN', with a token that is not revoked")
        return found


def _query(route: Route, request: Request) -> msgspec.Struct:
    lists, given = _lists(route.query), request.query_params
    values = {name: given.getlist(name) if name in lists else given[name] for name in given}
    try:
        return msgspec.convert(values, route.query, strict=False)
    except ValueError as error:
        raise BadRequest(f"a wrong parameter: {str(error)[:300]}") from None


@cache
def _lists(query: type[msgspec.Struct]) -> set[str]:
    return {field.name for field in msgspec.structs.fields(query) if get_origin(field.type) is list}
