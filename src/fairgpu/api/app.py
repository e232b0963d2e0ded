"""The web application: its routes, what they share, and its limit on request size."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairgpu._version import __version__
from fairgpu.api import errors
from fairgpu.api.bridge import Bridge
from fairgpu.api.connections import is_upload
from fairgpu.api.rate_limits import PerUserThreads, RateLimits
from fairgpu.api.routes import (
    budgets,
    idle,
    jobs,
    logs,
    metrics,
    nodes,
    previews,
    reports,
    slurm,
    snapshots,
    status,
    tokens,
    websockets,
    what_if,
)
from fairgpu.api.routes.previews import Previews
from fairgpu.api.submission_route import SubmissionRoute
from fairgpu.config.sign_in import SignIn
from fairgpu.controller.controller import Controller
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.telemetry.settings import Telemetry

MAX_BODY = 2 << 20
# Routes are tried in order, so the busiest come first.
_ROUTES = (
    jobs,
    logs,
    tokens,
    websockets,
    snapshots,
    status,
    nodes,
    budgets,
    previews,
    reports,
    metrics,
    slurm,
    idle,
    what_if,
)


def create_app(
    controller: Controller,
    fake_gpus: bool,
    settings: SignIn,
    port_url: str | None,
    multi_user: bool = False,
    share_account: bool = False,
) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(PerUserThreads())
        app.state.bridge, app.state.previews = Bridge(controller), Previews()
        app.state.what_ifs = what_if.WhatIfs()
        yield
        await app.state.what_ifs.close()
        await app.state.previews.close()

    app = FastAPI(
        title="fairgpu",
        version=__version__,
        description="Times are ISO 8601 in UTC, durations are seconds and memory is bytes.",
        lifespan=lifespan,
        docs_url=None,  # These two pages would load scripts from the internet.
        redoc_url=None,
        responses=errors.RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Or every request looks for OpenTelemetry.
    )
    app.state.controller, app.state.fake_gpus = controller, fake_gpus
    app.state.multi_user, app.state.rate_limits = multi_user, RateLimits()
    app.state.share_account, app.state.telemetry = share_account, Telemetry()
    app.state.slurm = controller.executor if isinstance(controller.executor, SlurmExecutor) else None
    app.state.unix_users = multi_user or app.state.slurm is not None  # Jobs run as the people who submit them.
    app.state.sign_in, app.state.port_url, app.state.links = settings, port_url, tokens.Links()
    for routes in _ROUTES:
        app.include_router(routes.router)
    app.include_router(status.probe_router(controller.store.must_lead))
    app.add_middleware(SubmissionRoute)
    app.add_middleware(_BodyLimit)
    errors.install(app)
    return app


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
