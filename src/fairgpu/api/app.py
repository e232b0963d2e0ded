"""The web application: its routes, its limit on request size, and how errors become replies."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from typing_extensions import TypedDict

from fairgpu._version import __version__
from fairgpu.api import validation_errors
from fairgpu.api.allowances import Allowances, MeteredThreads, TooMany
from fairgpu.api.bridge import Bridge, reply
from fairgpu.api.connections import is_upload
from fairgpu.api.identity import SignedOut
from fairgpu.api.preview_runs import Previews
from fairgpu.api.routes import (
    admin,
    budgets,
    export,
    jobs,
    metrics,
    nodes,
    previews,
    probes,
    report,
    sign_in,
    snapshots,
    websockets,
)
from fairgpu.config.sign_in import SignIn
from fairgpu.controller.controller import Controller
from fairgpu.errors import BadInput, Conflict, FairgpuError, Forbidden, NotFound, Unavailable
from fairgpu.store.store import Deposed

MAX_BODY = 2 << 20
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


def create_app(
    controller: Controller, fake_gpus: bool, settings: SignIn, port_url: str | None, multi_user: bool = False
) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(MeteredThreads())
        app.state.bridge, app.state.previews = Bridge(controller), Previews()
        yield
        await app.state.previews.close()

    app = FastAPI(
        title="fairgpu",
        version=__version__,
        description="Times are ISO 8601 in UTC, durations are seconds and memory is bytes.",
        lifespan=lifespan,
        docs_url=None,  # these two pages load scripts from the internet
        redoc_url=None,
        responses={
            "4XX": {"model": Error, "description": "Refused"},
            429: {"model": Error, "description": "Past a limit. Nothing changed", "headers": _RETRY_AFTER},
            503: {"model": Error, "description": "Try again", "headers": _RETRY_AFTER},
        },
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.controller, app.state.fake_gpus = controller, fake_gpus
    app.state.multi_user, app.state.allowances = multi_user, Allowances()
    app.state.sign_in, app.state.port_url, app.state.links = settings, port_url, sign_in.Links()
    app.include_router(jobs.router)  # routes are tried in order, so the busiest come first
    app.include_router(sign_in.router)
    app.include_router(websockets.router)
    app.include_router(snapshots.router)
    app.include_router(admin.router)
    app.include_router(budgets.router)
    app.include_router(previews.router)
    app.include_router(nodes.router)
    app.include_router(export.router)
    app.include_router(report.router)
    app.include_router(metrics.router)
    app.include_router(probes.probes(controller.store.must_lead))
    app.add_middleware(_BodyLimit)
    for kind in (FairgpuError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_reply)
    return app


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


class _BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY:
                raise HTTPException(413, f"the request is larger than the limit of {MAX_BODY >> 20} MiB")
            return message

        await self._app(scope, receive if is_upload(scope.get("method", ""), scope.get("path", "")) else counted, send)
