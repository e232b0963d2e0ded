"""Turns exceptions into replies, and pydantic's validation errors into plain sentences."""

import re
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from fairgpu.api.bridge import reply
from fairgpu.api.identity import SignedOut, TryMunge
from fairgpu.api.rate_limits import TooMany
from fairgpu.api.routes.status import RETRY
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
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: RETRY}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds", "required": True, "schema": {"type": "integer"}}}


class Error(TypedDict):
    error: str


# These describe the errors in the OpenAPI document.
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Refused"},
    429: {"model": Error, "description": "Past a limit. Nothing changed", "headers": _RETRY_AFTER},
    503: {"model": Error, "description": "Try again", "headers": _RETRY_AFTER},
}


def install(app: FastAPI) -> None:
    for kind in (FairgpuError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, error_reply)


def _status_of(error: FairgpuError) -> int:
    return next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 500)


async def error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, FairgpuError):
        status = _status_of(error)
        headers = {"Retry-After": str(error.wait)} if isinstance(error, TooMany) else _HEADERS.get(status)
        if isinstance(error, TryMunge):
            headers = {"WWW-Authenticate": error.challenge}
        return reply(Error(error=str(error)), status, headers)
    if isinstance(error, HTTPException) and isinstance(error.__cause__, RecursionError | ValueError):
        return reply(Error(error="the request body must be JSON in UTF-8, without deep nesting or huge numbers"), 400)
    if isinstance(error, HTTPException):
        if error.status_code in (404, 405):
            error.detail = f"there is no route {request.method} {request.scope['path'][:100]!r}: see /openapi.json"
        return reply(Error(error=error.detail), error.status_code, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        return reply(Error(error="; ".join(map(describe, error.errors()[:5]))), 422)
    return reply(Error(error="the server hit a bug: its log has the details"), 500)


_WHOLE, _NUMBER = "must be a whole number", "must be a number"
_SENTENCES = {
    "missing": "must be given",
    "extra_forbidden": "is not a known field: /openapi.json lists them",
    "json_invalid": "must be JSON",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "less_than": "must be below {lt}",
    "string_too_short": "must not be empty",
    "string_too_long": "must be at most {max_length} characters long",
    "string_pattern_mismatch": "must match {pattern}",
    "greater_than": "must be above {gt}",
    "too_short": "must not be empty",
    "too_long": "must have at most {max_length} entries",
    "string_type": "must be text",
    "string_unicode": "must be text in UTF-8",
    "list_type": "must be a list",
    "dict_type": "must be a JSON object",
    "model_attributes_type": "must be a JSON object",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "int_type": _WHOLE,
    "int_parsing": _WHOLE,
    "float_type": _NUMBER,
    "float_parsing": _NUMBER,
    "finite_number": _NUMBER,
    "literal_error": "must be {expected}",
    "value_error": "{error}",
}
# Pydantic puts each member of a union that it tried into the error's location. This matches those names.
_TYPE = re.compile(r"constrained-|(list|literal|function-after|)\[")
_UNITS = dict.fromkeys(("min_runtime", "grace", "timeout", "saves", "lifetime", "wait"), " seconds") | {
    "memory": " bytes"
}


def describe(fault: dict[str, Any]) -> str:
    if isinstance(fault.get("input"), bytes):
        return "the request body must be JSON, sent with the header `Content-Type: application/json`"
    kind = fault["type"]
    place = ".".join(
        str(part)[:40] for part in fault["loc"][1:] if kind != "json_invalid" and not _TYPE.match(str(part))
    )
    limits = {
        key: f"{value:,.3f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
        for key, value in fault.get("ctx", {}).items()
    }
    unit = _UNITS.get(place, "") if "_than" in kind else ""
    return f"{place or 'the request body'} {_SENTENCES.get(kind, 'is not valid').format_map(limits)}{unit}"
