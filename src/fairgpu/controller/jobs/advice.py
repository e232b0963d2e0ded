"""What the owner of a queued job could do about it."""

from collections.abc import Iterator

from fairgpu.budgets.following import path_in_accounts
from fairgpu.controller import nodes
from fairgpu.controller.lab import LabView
from fairgpu.core.constraints import allowed_among
from fairgpu.core.explaining.alternatives import alternatives
from fairgpu.core.model import Job, NodeState
from fairgpu.core.planning import debug_lane
from fairgpu.core.planning.planner import FairPlanner
from fairgpu.core.wait_reasons import Wait
from fairgpu.executors.base import Spelling
from fairgpu.slurm.accounts import account_of
from fairgpu.spec import Request
from fairgpu.units import AT_NOTICE, format_duration

SHOWN = 3


def spelling_for(lab: LabView, job: Job) -> Spelling:
    return lab.jobs.spelling if job.reported else Spelling()


def advice(lab: LabView, job: Job) -> Iterator[str]:
    scheduler, asked = lab.scheduler, job.request
    pool, planner, tree = scheduler.pools[asked.pool], scheduler.planners[asked.pool], scheduler.tree
    line = pool.queue.line_of.get(job)
    spelling = spelling_for(lab, job)
    if job.held_for_overruns:
        yield (
            f"If it can save and resume, `fairgpu update {job.label} --saves notice`, or a span such as 1h, says so. "
            "Released as it is, it may lose all its work again."
        )
    if job.held and not job.held_for_overruns and (release := spelling.commands.get("release")):
        if not job.barred:
            yield f"`{release.format(lab.jobs[job.id].payload.reference)}` lets it go."
    elif job.held:
        whole = "" if job.array is None else f", and `fairgpu release {job.array}` its whole array"
        yield f"`fairgpu release {job.label}` lets it go{whole}."
    elif line and line.wait is Wait.NO_NODES:
        allowed = allowed_among(asked, list(pool.nodes.values()))
        away = [nodes.view(lab, node.name) for node in allowed if node.state is not NodeState.READY]
        for node in away[:SHOWN]:
            yield f"Node {node['name']} is {node['state']}" + (f": {node['reason']}." if node["reason"] else ".")
        yield "`fairgpu node list` shows what is out of service. If it will not return, cancel and ask for less."
    elif (line or (job.reservation and not job.reservation.cleared)) and isinstance(planner, FairPlanner):
        budgets = [leaf.path for leaf in tree.leaves() if tree.names(leaf.path, asked.user)]
        for other in alternatives(pool, planner.headroom, scheduler.now, job, budgets):
            hasty = other.min_runtime < asked.min_runtime and other.min_runtime <= scheduler.policy.debug_runtime
            risky = hasty and job.saves != AT_NOTICE and scheduler.policy.unsaved_limit
            risk = " A stop might then not wait for it to save." if risky else ""
            payer = account_of(path_in_accounts(lab.budgets, other.budget)) if job.reported else other.budget
            yield f"With {_option(asked, other, spelling, payer)} it could start now.{risk}"
        if line in pool.queue.debug_lines and (refusal := debug_lane.refusal(pool, job, scheduler.now)):
            yield f"It cannot use the debug lane for now: {refusal}."


def _option(asked: Request, other: Request, spelling: Spelling, payer: str) -> str:
    spell = spelling.option
    if other.min_runtime != asked.min_runtime:
        return spell("--min-runtime", format_duration(other.min_runtime)) if other.min_runtime else spell("--spare")
    if other.budget != asked.budget:
        return spell("--budget", payer)
    if other.saves != asked.saves:
        return f"{spell('--saves', 'notice')}, if that is true of it,"
    if other.priority != asked.priority:
        return spell("--priority", other.priority)
    gpus = spell("--gpus", other.each.gpus)
    return f"{spell('--nodes', other.nodes)} {gpus}" if asked.nodes > 1 else gpus
