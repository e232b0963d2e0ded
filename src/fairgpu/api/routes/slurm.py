"""The routes under /v1/slurm. `fairgpu slurm govern` and `release` use them, and change Slurm itself too."""

import asyncio
import os

from fastapi import APIRouter, Response

from fairgpu import wire
from fairgpu.api.bodies import Name
from fairgpu.api.bridge import Bridge, Server, reply
from fairgpu.api.identity import Who, user_name
from fairgpu.controller import governed
from fairgpu.controller.controller import Controller
from fairgpu.errors import BadInput
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.state.callers import Caller

router = APIRouter(prefix="/v1/slurm", tags=["slurm"])


@router.get("", response_model=wire.Slurm)
async def show_slurm(server: Server, caller: Who) -> Response:
    return reply(await asyncio.to_thread(_view, server.controller))


@router.put("/governed/{partition}", response_model=wire.Slurm)
async def govern_partition(server: Server, caller: Who, partition: Name) -> Response:
    """The server acts on the partition only while Slurm shows it DOWN, beside a twin that is not UP."""
    caller.must_be_admin("govern a partition")
    if (await asyncio.to_thread(_view, server.controller))["cluster"] is None:
        raise BadInput("this server does not follow Slurm: start it with `fairgpu serve --slurm`")
    return await _change(server, caller, partition, True)


@router.delete("/governed/{partition}", response_model=wire.Slurm)
async def release_partition(server: Server, caller: Who, partition: Name) -> Response:
    """The server starts nothing more there. The partition stays DOWN until `fairgpu slurm release` opens it."""
    return await _change(server, caller, partition, False)


async def _change(server: Bridge, caller: Caller, partition: str, govern: bool) -> Response:
    store, executor = server.controller.store, server.controller.executor
    await server.change(
        lambda lab: governed.set_governed(store, lab.writes, caller, partition, govern),
        lambda *_: governed.instruct(store, executor),
    )
    return reply(await asyncio.to_thread(_view, server.controller))


def is_loading(controller: Controller) -> bool:
    """Whether the past is still being read or stored. This asks the database."""
    read = controller.executor.status.history if isinstance(controller.executor, SlurmExecutor) else None
    return read is not None and (read < 1 or controller.store.history_until() is None)


def _view(controller: Controller) -> wire.Slurm:
    store, executor = controller.store, controller.executor
    status = executor.status if isinstance(executor, SlurmExecutor) else None
    site = store.last_site()[0]
    kind, _, name = site.key.partition(" ") if site else ("", "", "")
    return wire.Slurm(
        cluster=name if kind == "slurm" else None,
        account=user_name(os.geteuid()),
        governed=store.governed(),
        watched=list(status.watched) if status else [],
        loading=is_loading(controller),
        summary=list(status.summary()) if status else [],
    )
