"""The routes /v1/info, /healthz and /readyz, and the small application that a standby serves."""

from collections.abc import Callable

from fastapi import APIRouter, FastAPI, Request, Response, WebSocket

from fairgpu import wire
from fairgpu._version import __version__
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Bearer, Who, only_owner_submits
from fairgpu.api.routes.metrics import standby_metrics
from fairgpu.errors import Unavailable
from fairgpu.state.clock import iso
from fairgpu.units import SECOND

router = APIRouter(prefix="/v1")


@router.get("/info", response_model=wire.Info, tags=["server"])
async def show_info(request: Request, server: Server, caller: Who, bearer: Bearer) -> Response:
    policy = server.controller.policy
    info = wire.Info(
        version=__version__,
        user=caller.name,
        admin=caller.admin,
        fake_gpus=request.app.state.fake_gpus,
        multi_user=request.app.state.multi_user,
        cluster=not server.controller.executor.inherits_env,
        only_owner_submits=only_owner_submits(request),
        in_job=bool(bearer and server.controller.view.tokens.is_of_a_job(bearer.credentials)),
        time=iso(server.controller.clock.now()),
        window=policy.window / SECOND,
        max_min_runtime=policy.max_min_runtime / SECOND,
        max_grace=policy.max_grace / SECOND,
    )
    if request.app.state.slurm:
        info["slurm"] = True
    return reply(info)


RETRY = {"Connection": "close", "Retry-After": "1"}  # A new connection may reach the leader.


def probe_router(must_lead: Callable[[], None]) -> APIRouter:
    """The probes need no token."""
    probes = APIRouter(include_in_schema=False)

    @probes.get("/healthz")
    async def check_health() -> Response:
        """The process is alive. A database outage does not fail this probe, since a restart would not help."""
        return reply({"status": "alive"})

    @probes.get("/readyz")
    async def check_readiness() -> Response:
        """This server is the leader, and in touch with its database."""
        must_lead()
        return reply({"status": "ready"})

    return probes


def standby_app() -> FastAPI:
    def refuse() -> None:
        raise Unavailable

    async def refuse_socket(_: WebSocket) -> None:
        raise Unavailable

    async def explain(*_: object) -> Response:
        message = "this server is a standby, not the leader. Use the leader's address, or try again after a takeover"
        return reply({"error": message}, 503, RETRY)

    app = FastAPI(openapi_url=None, exception_handlers={Unavailable: explain, 404: explain})
    app.include_router(probe_router(refuse))
    app.add_api_route("/metrics", standby_metrics)
    app.add_api_websocket_route("/{path:path}", refuse_socket)
    return app
