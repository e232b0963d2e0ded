"""/healthz and /readyz, which need no token, and all that a standby serves."""

from collections.abc import Callable

from fastapi import APIRouter, FastAPI, Response, WebSocket

from fairgpu.api.bridge import reply
from fairgpu.api.routes.metrics import standby_metrics
from fairgpu.errors import Unavailable

RETRY = {"Connection": "close", "Retry-After": "1"}  # a new connection may reach the leader


def router(must_lead: Callable[[], None]) -> APIRouter:
    probes = APIRouter(include_in_schema=False)

    @probes.get("/healthz")
    async def check_health() -> Response:
        """The process answers. An outage of its database does not change that, since a restart would not help."""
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
    app.include_router(router(refuse))
    app.add_api_route("/metrics", standby_metrics)
    app.add_api_websocket_route("/{path:path}", refuse_socket)
    return app
