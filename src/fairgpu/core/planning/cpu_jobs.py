"""Jobs without GPUs. They take CPUs and memory that are free or spare, and never destroy each other's funded work.

So they make no reservations, which would be kept by force. But small jobs would then take each CPU as it came free, and
a large one would never start. Instead, one line at a time *keeps* the nodes on which timeouts will soonest make room.
Other jobs without GPUs may still have what it does not need, and anything that they will give back in time.
"""

from collections.abc import Iterable

from fairgpu.core.books.accounts import Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.books.queue import Kept
from fairgpu.core.constraints import allowed_among, are_enough
from fairgpu.core.model import Attempt, Job, NodeState, Reservation
from fairgpu.core.node import Node
from fairgpu.core.policy import Policy
from fairgpu.spec import Resources
from fairgpu.units import AT_NOTICE, WHOLE


def may_stop(job: Job, attempt: Attempt) -> bool:
    """Whether a job without GPUs may count the attempt among its possible victims."""
    if attempt.centigpus or (job.funded and not attempt.funded):
        return True
    return attempt.job.saves == AT_NOTICE and attempt.job.request.requeue


def fits_beside(node: Node, held: Reservation, each: Resources) -> bool:
    """Whether the reserved job can do without these CPUs and this memory, whichever jobs give up their GPUs for it."""
    need = held.job.request.each
    missing = need.centigpus - node.room.gpus * WHOLE - sum(WHOLE - load for load in node.shared)
    holders = [there for attempt, there in node.attempts.items() if attempt.staying and there.centigpus]
    cpus = _least_freed(missing, ((holder.millicpus, holder.centigpus) for holder in holders))
    memory = _least_freed(missing, ((holder.memory, holder.centigpus) for holder in holders))
    return _covers(node.room.plus(Resources(0, cpus, memory)).minus(need), each)


def _least_freed(missing: int, holders: Iterable[tuple[int, int]]) -> int:
    """The least of a resource that comes free with so many centigpus. Each holder has an amount, and its centigpus."""
    freed = 0
    for amount, centigpus in sorted(holders, key=lambda holder: holder[0] / holder[1]):
        freed += amount * min(max(missing, 0), centigpus) // centigpus
        missing -= centigpus
    return freed


def _covers(left: Resources, each: Resources) -> bool:
    return each.millicpus <= max(left.millicpus, 0) and each.memory <= max(left.memory, 0)


def keep(pool: Pool, line: Line, now: int) -> Kept | None:
    """The nodes to keep for the line's first job, if it has waited long and the room that it needs will come."""
    job = line.jobs[0]
    request = job.request
    if request.centigpus or not job.funded or now - job.queued_at < pool.policy.preemption_margin:
        return None
    times = {
        node: at
        for node in allowed_among(request, list(pool.nodes.values()))
        if node.state is NodeState.READY and not node.reservation
        if (at := _room_at(node, request.each, pool.policy, now)) is not None and node.open_until(at + job.min_runtime)
    }
    nodes = sorted(times, key=lambda node: (node.name not in request.including, times[node]))[: request.nodes]
    return Kept(line, nodes, max(times[node] for node in nodes)) if are_enough(request, nodes) else None


def closed_to(pool: Pool, job: Job, now: int) -> frozenset[Node]:
    """The kept nodes on which the job would delay the one that they are kept for. Spare work would make way."""
    kept, timeout = pool.queue.kept, job.request.timeout
    if kept is None or not job.funded:
        return frozenset()
    if pool.queue.line_of.get(job) is kept.line or (timeout and now + timeout <= kept.due):
        return frozenset()

    def left_over(node: Node) -> Resources:
        gone = [attempt for attempt, end in _ends(node, pool.policy, now).items() if end <= kept.due]
        return node.room_without(gone).minus(kept.line.jobs[0].request.each)

    return frozenset(node for node in kept.nodes if not _covers(left_over(node), job.request.each))


def _room_at(node: Node, each: Resources, policy: Policy, now: int) -> int | None:
    room, at, ends = node.room, now, _ends(node, policy, now)
    for attempt in sorted(ends, key=ends.__getitem__):
        if not room.covers(each):
            room, at = room.plus(node.attempts[attempt]), max(ends[attempt], now)
    return at if room.covers(each) else None


def _ends(node: Node, policy: Policy, now: int) -> dict[Attempt, int]:
    """When the node's spare work and its jobs without GPUs should be gone.

    A funded job with no timeout gets the longest minimum runtime to end in.
    """
    ends = {}
    for attempt in node.attempts:
        if attempt.staying and not (attempt.funded or attempt.exempt):
            ends[attempt] = now
        elif attempt.staying and not attempt.centigpus:
            timeout, since = attempt.job.request.timeout, attempt.running_since
            end = (now if since is None else since) + (timeout or policy.max_min_runtime)
            if timeout or end > now:
                ends[attempt] = end
    return ends
