"""Shows an error as a page, wherever a browser may have been sent. The API, the probes and /metrics keep their JSON."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fairgpu.web import pages

_FOR_PROGRAMS = re.compile(r"/(v1(/.*)?|healthz|readyz|metrics|openapi\.json)", re.DOTALL)
_KEPT_HEADERS = ("allow", "connection", "retry-after")
_NO_PAGE = "there is no page at this address"


def install(app: FastAPI) -> None:
    handlers: dict[Any, Any] = app.exception_handlers  # Their type allows plain functions, but all are coroutines.
    app.exception_handlers = {kind: partial(_explain, answer) for kind, answer in handlers.items()}


async def _explain(answer: Callable[..., Any], request: Request, error: Exception) -> Response:
    reply: Response = await answer(request, error)
    if request.scope["type"] != "http" or _FOR_PROGRAMS.fullmatch(request.scope["path"]):
        return reply
    status, message = reply.status_code, json.loads(bytes(reply.body)).get("error", _NO_PAGE)
    if isinstance(error, RequestValidationError):
        in_path = any(fault["loc"][0] == "path" for fault in error.errors())
        status, message = (404, _NO_PAGE) if in_path else (400, f"in the address, {message}")
    elif isinstance(error, HTTPException) and status in (404, 405):
        message = _NO_PAGE
    # A standby has no controller, and so can tell a template nothing of the cluster.
    render = pages.page if hasattr(request.app.state, "controller") else pages.bare_page
    page = render(request, "signed_out.html" if status == 401 else "error.html", status, message=message)
    # The reply to a bug does not pass through the middleware that adds the security headers.
    page.headers.update(pages.HEADERS | {name: reply.headers[name] for name in _KEPT_HEADERS if name in reply.headers})
    return page
