"""Moves queued jobs after their nodes, when those get a new label and so leave a pool empty."""

from collections.abc import Mapping
from dataclasses import replace

from fairgpu.core.admission import could_fit
from fairgpu.executors.base import NodeSeen
from fairgpu.state.nodes import Nodes


def follow_nodes(nodes: Nodes, seen: Mapping[str, NodeSeen]) -> None:
    scheduler = nodes.scheduler
    for old, successors in nodes.successors.items():
        pool = scheduler.pools[old]
        if any(name not in seen or seen[name].pool == old for name in pool.nodes):
            continue
        for job in [queued.proxy_for or queued for queued in pool.queue.line_of]:
            if job.reported:  # Its engine says where it may run.
                continue
            kept = (name for name in job.request.pools if name != old)
            fitting = (name for name in sorted(successors) if could_fit(job.request, scheduler.pools[name]))
            if pools := tuple(dict.fromkeys([*kept, *fitting])):
                scheduler.update(job, replace(job.request, pool=pools[0], pools=pools if len(pools) > 1 else ()))
