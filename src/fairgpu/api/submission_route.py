"""Takes submissions, the busiest requests, past FastAPI's routing and its search of their parameters.

Those cost more than validating the job does. The route is still declared in routes/jobs.py, which describes it and
answers whatever is not a plain JSON object.
"""

import json
from contextlib import suppress

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from typing_extensions import TypedDict

from fairgpu.api.bodies import JobBody, Name
from fairgpu.api.errors import error_reply
from fairgpu.api.identity import submitter
from fairgpu.api.routes.jobs import router, submit_job
from fairgpu.errors import FairgpuError

KEY = "idempotency-key"


class _Parts(TypedDict):
    """FastAPI gives these names to the places of a request's faults."""

    header: dict[str, Name | None]
    body: JobBody


_PARTS = TypeAdapter(_Parts)


class SubmissionRoute:
    """This must be the innermost middleware, so that the others apply to submissions too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope.get("method") == "POST" and scope["path"] == router.prefix:
            request = Request(scope, receive)
            try:
                body = await request.body()
                answer, receive = await _submit(request, body) or answer, _replaying(body)
            except (FairgpuError, HTTPException, RequestValidationError) as error:
                answer = await error_reply(request, error)
            except ClientDisconnect:
                return
        await answer(scope, receive, send)


async def _submit(request: Request, body: bytes) -> Response | None:
    """Check the submitter, the body and the key as FastAPI would. Return None to leave the request to FastAPI."""
    fields = None
    if request.headers.get("content-type") == "application/json":
        with suppress(ValueError, RecursionError):
            fields = json.loads(body)
    if not isinstance(fields, dict):
        return None
    request.scope["endpoint"] = submit_job  # Each route has its own rate limit.
    caller = await submitter(request)
    try:
        parts = _PARTS.validate_python({"header": {KEY: request.headers.get(KEY)}, "body": fields})
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_url=False)) from None
    return await submit_job(request, caller, parts["body"], parts["header"][KEY])


def _replaying(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive
