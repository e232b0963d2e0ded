"""/v1/info"""

from fastapi import APIRouter, Request, Response

from fairgpu import wire
from fairgpu._version import __version__
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Who
from fairgpu.controller.clock import iso
from fairgpu.units import SECOND

router = APIRouter(prefix="/v1")


@router.get("/info", response_model=wire.Info, tags=["server"])
async def show_info(request: Request, server: Server, caller: Who) -> Response:
    policy = server.controller.policy
    info = wire.Info(
        version=__version__,
        user=caller.name,
        admin=caller.admin,
        fake_gpus=request.app.state.fake_gpus,
        multi_user=request.app.state.multi_user,
        time=iso(server.controller.clock.now()),
        window=policy.window / SECOND,
        max_min_runtime=policy.max_min_runtime / SECOND,
        max_grace=policy.max_grace / SECOND,
    )
    return reply(info)
