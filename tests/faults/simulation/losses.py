"""Unsaved work, judged by what the programs really saved and when."""

import json

from fairgpu.controller.attempts import LIVE
from fairgpu.units import SECOND, WHOLE
from tests.faults.simulation.machines import label
from tests.faults.simulation.world import DAWDLE, POLICY, require

LAG = DAWDLE + round(LIVE * SECOND)  # A save may be dated this much too late, since news waits for the next step.


def judge_save(row, before, process, offset):
    """The stored time of the last save moves only for a new line, and only to when that was printed."""
    name, stamp = label(process.launch.id), row["save_stamp"]
    require(stamp != before["save_stamp"], f"unsaved: an old line of {name} passes for a new one")
    require(stamp <= len(process.lines), f"unsaved: {name} is credited with a line that it never printed")
    error = row["saved"] - offset - process.lines[stamp - 1]
    require(0 <= error <= LAG, f"unsaved: line {stamp} of {name} is dated {error} ms after it was printed")


def judge_preemption(world, row, process, before, stored):
    """Of a funded attempt. `before` and `stored` are the last commit and this one."""
    name, patience = label(process.launch.id), world.policy.unsaved_limit
    job, was = stored.jobs[row["displaced_by"]], before.jobs.get(row["displaced_by"])
    at_risk, slack = process.unsaved(world.now) - LAG, process.program.slack
    centigpus = max(row["nodes"] * (row["gpus"] * WHOLE + row["fraction"]), WHOLE)
    taken_back = process.took_it_back
    unheard = taken_back is not None and world.now - taken_back <= world.delayed_since(taken_back, process.nodes) + LAG
    in_lane = job["used_lane"] and not (was and was["used_lane"]) and _is_short(job) and job["nodes"] == 1
    reasons = {
        "nobody waits for saves": not patience,
        "it saves at the notice": process.saves_at_notice or unheard,
        "it has ended": process.end is not None,
        "it has just saved": at_risk <= POLICY.small_loss + slack,
        "it borrowed its GPUs": row["borrowed"] and row["number"] == 1 and _is_short(stored.jobs[row["job"]]),
        "it held CPUs and no GPU, and kept GPUs from others": row["borrowed"] and _is_blocking(row, job),
        "the lane destroys little": in_lane and at_risk * centigpus <= POLICY.preemption_margin * WHOLE,
        "patience ran out": min(stored.time - job["queued_at"], _unheard_of(row, stored)) >= patience,
        "a promise fell due": any(_is_due(other, job, stored.time) for other in before.jobs.values()),
    }
    reason = next((reason for reason, holds in reasons.items() if holds), None)
    require(reason, f"unsaved: {name} loses {at_risk + LAG} ms of work to job {job['id']}")
    world.saw(f"preempted: {reason}")
    world.saw(f"preempted after a save: {process.program.habit}", reason == "it has just saved")


def judge_hold(world, job, stops):
    """A job is held only after two stops that each lost as much as anybody waits for."""
    losses = [process.unsaved(at, doubt=process.program.slack + LAG) for process, at in stops]
    overruns = sum(loss >= world.policy.unsaved_limit for loss in losses)
    require(overruns >= 2, f"unsaved: job {job} is held for not saving, after losing {losses} ms")


def _is_short(job):
    return 0 < job["min_runtime"] <= POLICY.debug_runtime


def _is_blocking(row, waiting):
    return row["gpus"] + row["fraction"] == 0 and waiting["gpus"] + waiting["fraction"] > 0


def _unheard_of(row, stored):
    """For how long the attempt has run since the server last heard of a save."""
    return stored.time - (row["saved"] or row["running_since"])


def _is_due(holder, job, time):
    """Whether that reservation is at its deadline, and is the job's own or may just have been handed to it."""
    is_ours = holder["id"] == job["id"] or (holder["owner"] == job["owner"] and holder["priority"] < job["priority"])
    held = json.loads(holder["reservation"] or "null")
    return is_ours and held and not held["cleared"] and held["deadline"] <= time
