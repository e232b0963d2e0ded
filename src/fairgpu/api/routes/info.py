"""/v1/info"""

from fastapi import APIRouter, Request, Response

from fairgpu import wire
from fairgpu._version import __version__
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Bearer, Who, only_owner_submits
from fairgpu.controller import tokens
from fairgpu.controller.clock import iso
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
        in_job=bool(bearer and tokens.is_of_a_job(server.controller.lab, bearer.credentials)),
        time=iso(server.controller.clock.now()),
        window=policy.window / SECOND,
        max_min_runtime=policy.max_min_runtime / SECOND,
        max_grace=policy.max_grace / SECOND,
    )
    return reply(info)
