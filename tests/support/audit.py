"""Checks a simulated schedule against the contract, using none of the code that made it.

This repeats fairgpu.sim.violations on purpose. That check is part of the product, and changes with the engine whose
output it judges. This one shares no code with either, so a mistake made in both still fails a test.
"""

from collections import defaultdict
from math import inf


def violations(scenario, history):
    """A sentence for each rule that the schedule breaks."""
    on_node = defaultdict(list)
    for job in history.jobs:
        for attempt in job.attempts:
            for node in attempt.nodes:
                on_node[node].append((job, attempt))
    for node in scenario.nodes:
        yield from _node_violations(scenario, node, on_node[node.name])
    asked = {job.id: job for job in scenario.jobs}
    for job in history.jobs:
        yield from _job_violations(scenario, asked[job.id], job.attempts)


def _node_violations(scenario, node, placed):
    held = 0
    for at, gpus in sorted(step for job, a in placed for step in ((a.start, job.gpus), (a.end, -job.gpus))):
        held = round(held + gpus, 2)
        if held > node.gpus:
            yield f"node {node.name} holds {held} GPUs at {at}"
    for job, _ in placed:
        if job.pool != node.pool:
            yield f"job {job.id} runs outside its pool"
    for fault in scenario.faults:
        if fault.node == node.name:
            empty = max([fault.at] + [attempt.end for _, attempt in placed if attempt.start < fault.at])
            if fault.kind == "dead" and empty > fault.at:
                yield f"node {node.name} holds work after it died"
            for job, attempt in placed:
                if fault.at <= attempt.start < empty + fault.repair_time:
                    yield f"job {job.id} starts on {node.name} while it is out of service"


def _job_violations(scenario, job, attempts):
    deaths = {(fault.node, fault.at) for fault in scenario.faults if fault.kind == "dead"}
    contract = _contract(scenario, job)
    free_at, work, lost_some = job.submit, 0, False
    for a in attempts:
        if a.start < free_at:
            yield f"job {job.id} starts at {a.start}, before its submission or its last attempt's end"
        free_at = inf if a.outcome == "completed" else a.end
        if not len(set(a.nodes)) == len(a.nodes) == job.nodes:
            yield f"job {job.id} does not run whole at {a.start}"
        if a.notice is not None and a.notice < a.start + contract:
            yield f"job {job.id} is stopped at {a.notice}, inside its minimum runtime"
        if any((node, a.end) in deaths for node in a.nodes):
            lost_some |= job.saves == 0  # It may not have had the time to save.
        elif a.outcome == "running":
            if a.end < scenario.until:
                yield f"job {job.id} vanishes at {a.end}"
        elif a.outcome != "completed" and (a.notice is None or a.end - a.notice != scenario.stop_time):
            yield f"job {job.id} is not given its stop time at {a.end}"
        works_from = a.start + (scenario.restart_time if a.number > 1 else 0)
        work += _kept(job, a, max(0, (a.end if a.notice is None else a.notice) - works_from))
    if (work > job.duration and not lost_some) or (work < job.duration and free_at == inf):
        yield f"job {job.id} works for {work} but needs {job.duration}"


def _kept(job, attempt, worked):
    """A job saves at the notice (0), never (None), or after each such span of work."""
    if job.saves == 0 or attempt.outcome in ("completed", "running"):
        return worked
    return worked - worked % job.saves if job.saves else 0


def _contract(scenario, job):
    """The protection that every attempt must get. A budget that can be spent promises none for certain."""
    lineage = [budget for budget in scenario.budgets if f"{job.budget}/".startswith(f"{budget.path}/")]
    pays = all(b.pool_shares.get(job.pool, b.share) and b.max_gpu_hours is None for b in lineage)
    return job.min_runtime if pays else 0
