"""How errors become replies."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from fairgpu.api import validation_errors
from fairgpu.api.allowances import TooMany
from fairgpu.api.bridge import reply
from fairgpu.api.identity import SignedOut
from fairgpu.api.routes import (
    probes,
)
from fairgpu.errors import BadInput, Conflict, FairgpuError, Forbidden, NotFound, Unavailable
from fairgpu.store.store import Deposed

_STATUS = {
    SignedOut: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    BadInput: 400,
    TooMany: 429,
    Unavailable: 503,
    Deposed: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: probes.RETRY}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds", "required": True, "schema": {"type": "integer"}}}


class Error(TypedDict):
    error: str


# For the OpenAPI document.
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Refused"},
    429: {"model": Error, "description": "Past a limit. Nothing changed", "headers": _RETRY_AFTER},
    503: {"model": Error, "description": "Try again", "headers": _RETRY_AFTER},
}


def install(app: FastAPI) -> None:
    for kind in (FairgpuError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_reply)


def status_of(error: FairgpuError) -> int:
    return next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 500)


async def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, TooMany):
        return reply(Error(error=str(error)), 429, {"Retry-After": str(error.wait)})
    if isinstance(error, FairgpuError):
        status = status_of(error)
        return reply(Error(error=str(error)), status, _HEADERS.get(status))
    if isinstance(error, HTTPException) and isinstance(error.__cause__, RecursionError | ValueError):
        return reply(Error(error="the request body must be JSON in UTF-8, without deep nesting or huge numbers"), 400)
    if isinstance(error, HTTPException):
        if error.status_code in (404, 405):
            error.detail = f"there is no route {request.method} {request.scope['path'][:100]!r}: see /openapi.json"
        return reply(Error(error=error.detail), error.status_code, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        faults = [validation_errors.describe(fault) for fault in error.errors()[:5]]
        return reply(Error(error="; ".join(faults)), 422)
    return reply(Error(error="the server hit a bug: its log has the details"), 500)
