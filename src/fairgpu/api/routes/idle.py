"""The route /v1/idle, which lists the jobs that hold or held GPUs without using them."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from fairgpu import wire
from fairgpu.api.bridge import reply
from fairgpu.api.identity import Who
from fairgpu.api.rate_limits import metered
from fairgpu.api.routes.reports import Since
from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import LabView
from fairgpu.core.model import Attempt
from fairgpu.errors import FairgpuError
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.reports.holders import largest
from fairgpu.state.clock import iso
from fairgpu.store.activity import IDLE
from fairgpu.store.records import JobRecord
from fairgpu.telemetry.settings import Telemetry
from fairgpu.units import DAY, HOUR, SECOND, format_duration

router = APIRouter(prefix="/v1", tags=["server"])
MOST = 500  # So many attempts that have ended are examined.
_one_at_a_time = ThreadPoolExecutor(1, "idle")
_HOW_TO_MEASURE = 'run dcgm-exporter on the nodes, and set `telemetry: {dcgm_exporter: "http://{node}:9400/metrics"}`'


@router.get("/idle", response_model=wire.Idle)
async def list_idle(request: Request, caller: Who, since: Since = 7 * DAY / SECOND) -> Response:
    return reply(await asyncio.wrap_future(look_for_idle(request, round(since * SECOND))))


def look_for_idle(request: Request, period: int) -> Future[wire.Idle]:
    state = request.app.state
    return _one_at_a_time.submit(metered(lambda: _look(state.controller, state.telemetry, period), monotonic))


class _Held(NamedTuple):
    holder: wire.IdleHolder  # It has no evidence unless our own readings show that it is idle.
    reference: str | None  # Slurm may be asked about this job, of whose latest run we have no readings.


def _look(controller: Controller, settings: Telemetry, period: int) -> wire.Idle:
    now, store, least = controller.clock.now(), controller.store, settings.idle_after

    def running(lab: LabView) -> list[_Held]:
        return [_held(record, run, now) for record, run in lab.jobs.running() if run.size and now - run.start >= least]

    with store.reading() as db:
        past = largest(db, now - period, least, MOST)
    records = {record.job.id: record for record in store.jobs(list({id for id, _ in past}))}
    held = controller.read(running).result()
    held += [_held(records[id], records[id].attempts[number - 1], now) for id, number in past if id in records]
    notes = [f"Runs shorter than {format_duration(least)} (telemetry.idle_after) are left out."]
    if len(past) == MOST:
        notes.append(f"Of the runs that have ended, the {MOST} that held the most were examined.")
    if isinstance(slurm := controller.executor, SlurmExecutor):
        notes = _ask_slurm(slurm, {each.reference: each.holder for each in held if each.reference}, settings) + notes
    elif not (settings.dcgm_exporter or controller.executor.inherits_env):
        notes.insert(0, f"Nothing measures the GPUs: {_HOW_TO_MEASURE}.")
    holders = [each.holder for each in held if each.holder["evidence"]]
    holders.sort(key=lambda holder: (not holder["running"], -holder["gpu_hours"]))
    return wire.Idle(since=iso(max(now - period, 0)), holders=holders, notes=notes)


def _held(record: JobRecord, attempt: Attempt, now: int) -> _Held:
    activity, evidence = record.activity.get(attempt.number), ""
    idle = activity.sums.get(IDLE) if activity else None
    if activity and attempt.end is None and attempt.idle:
        evidence = f"its GPUs have been idle for {format_duration(activity.idle_for)}"
    elif idle and attempt.end is not None and (idle.mean or 0) >= 0.5:
        measured = format_duration(idle.gpu_time / attempt.size)
        evidence = f"its GPUs were idle for {idle.mean:.0%} of the {measured} that was measured"
    holder = wire.IdleHolder(
        id=record.job.id,
        label=record.job.label,
        name=record.name,
        user=attempt.user,
        budget=attempt.budget,
        gpus=attempt.size,
        running=attempt.end is None,
        gpu_hours=attempt.size * ((attempt.end or now) - attempt.start) / HOUR,
        measured=bool(evidence),
        evidence=evidence,
    )
    is_latest = attempt.start == max(each.start for each in record.attempts)
    return _Held(holder, record.payload.reference if is_latest and not idle else None)


def _ask_slurm(slurm: SlurmExecutor, holders: dict[str, wire.IdleHolder], settings: Telemetry) -> list[str]:
    """Fill in the evidence that Slurm has, and return notes on what is missing."""
    try:
        for id, verdict in slurm.find_idle({id: holder["running"] for id, holder in holders.items()}).items():
            holders[id].update({"evidence": verdict.evidence, "measured": verdict.measured})
    except FairgpuError as error:
        return [f"Slurm could not be asked: {error}."]
    if settings.dcgm_exporter:
        return []
    if slurm.idleness.records_gpus:
        return [f"Slurm's readings of the GPUs cover only jobs that have ended. For the others, {_HOW_TO_MEASURE}."]
    return [
        f"Nothing measures the GPUs, so steps and CPU time give only hints. For readings, {_HOW_TO_MEASURE}.",
        "Slurm 23.02 and later can record them too, with `AutoDetect=nvml`, a `JobAcctGatherType` and "
        "`AccountingStorageTRES=gres/gpu`.",
    ]
