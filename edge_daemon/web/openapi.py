"""The API's description, made from the routes that serve it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from .. import __version__
from ..replies import Answer, Clip

if TYPE_CHECKING:
    from .routes import Route

_REFERENCE = "#/components/schemas/{name}"
_FILE = {"type": "string", "contentMediaType": "application/octet-stream"}
_ONE_FILE = {
    "application/octet-stream": {"schema": _FILE},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}}},
}
_LABELLED = {"type": "object", "additionalProperties": {"type": "array", "items": _FILE}}
_BODIES = {"file": _ONE_FILE, "archive": _ONE_FILE, "examples": {"multipart/form-data": {"schema": _LABELLED}}}
_ERRORS = "An error, whose `code` is as on the daemon's socket"


class Error(msgspec.Struct):
    code: str
    message: str


class Failure(msgspec.Struct):
    ok: bool
    error: Error


def describe(routes: Sequence["Route"]) -> dict[str, Any]:
    (answer, clip, failure), schemas = msgspec.json.schema_components([Answer, Clip, Failure], ref_template=_REFERENCE)
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        (_,), own = msgspec.json.schema_components([route.query], ref_template=_REFERENCE)
        query = own.pop(route.query.__name__)
        schemas |= own
        schema = {"anyOf": [answer, clip]} if route.answers is Answer else {"type": "object"}
        content = {route.answers: {}} if isinstance(route.answers, str) else {"application/json": {"schema": schema}}
        operation = {
            "operationId": route.handle.__name__,
            "summary": route.handle.__doc__,
            "description": f"Needs a token of the role {route.role}, or above.",
            "parameters": [
                {"name": name, "in": "query", "required": name in query["required"], "schema": about}
                for name, about in query["properties"].items()
            ],
            "responses": {
                "200": {"description": "Done", "content": content},
                "default": {"description": _ERRORS, "content": {"application/json": {"schema": failure}}},
            },
        }
        body = {"requestBody": {"content": _BODIES[route.body]}} if route.body in _BODIES else {}
        paths.setdefault(route.path, {})[route.method.lower()] = operation | body
    return {
        "openapi": "3.1.0",
        "info": {"title": "edge-daemon", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
