"""GPUs that a job keeps from others without holding them. Its owner pays for those too, in rank.

A fraction keeps the rest of its GPU from jobs that need whole ones. A job with more than its GPUs' part of a node's
CPUs or memory can leave other GPUs there unusable. Neither costs anything unless somebody else waits for those GPUs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fairgpu.core.accounts import Account
from fairgpu.core.model import Attempt, NodeState
from fairgpu.core.node import Node
from fairgpu.core.pool import Pool
from fairgpu.spec import Resources
from fairgpu.units import WHOLE

Waiters = dict[Resources, set[Account]]  # These users wait for that much on a node.


def blockers(pool: Pool) -> Counter[Attempt]:
    """How many centigpus each attempt keeps from waiting jobs now. Spare work can be in the way of spare work only."""
    found: Counter[Attempt] = Counter()
    if not (pool.room.shared_gpus or pool.queue.hungriest.millicpus or pool.queue.hungriest.memory):
        return found
    waiters: dict[bool, Waiters] = {True: defaultdict(set), False: defaultdict(set)}
    for job in (*(line.jobs[0] for line in pool.queue.lines), *(held.job for held in pool.reservations)):
        if job.request.centigpus:
            waiters[job.funded][job.request.each].add(pool.ledger.payer(job.request, job.funded))
    for node in pool.nodes.values():
        for funded, waiting in waiters.items() if node.state is NodeState.READY else ():
            staying = [attempt for attempt in node.attempts if attempt.notice is None]
            if waiting and (holders := [attempt for attempt in staying if attempt.funded == funded]):
                room = node.room_without([attempt for attempt in staying if funded and not attempt.funded])
                for attempt, centigpus, users in (
                    *_gaps(node, holders, waiting),
                    *_idled(node, holders, waiting, room),
                ):
                    if centigpus and not users <= {pool.ledger.payer(attempt.job.request, funded)}:
                        found[attempt] += centigpus
    return found


def out_of_proportion(blocking: Counter[Attempt]) -> list[Attempt]:
    """Those that block ten times what they hold, where their owners block the best part of a GPU in all."""
    by_user: Counter[str] = Counter()
    for attempt, centigpus in blocking.items():
        by_user[attempt.job.request.user] += centigpus
    return [
        attempt
        for attempt, centigpus in blocking.items()
        if centigpus >= 10 * attempt.centigpus and 2 * by_user[attempt.job.request.user] >= WHOLE
    ]


def _gaps(node: Node, holders: list[Attempt], waiting: Waiters) -> Iterator[tuple[Attempt, int, set[Account]]]:
    """The sharers of a GPU pay for the gap that they leave, in proportion to their fractions."""
    by_device: defaultdict[tuple[int, ...], list[Attempt]] = defaultdict(list)
    for attempt in holders:
        if attempt.job.request.each.fraction:
            by_device[attempt.slots[node.name]].append(attempt)
    for sharers in by_device.values():
        load = sum(attempt.centigpus for attempt in sharers)
        too_large = (each for each in waiting if each.centigpus > WHOLE - load and node.capacity.covers(each))
        users = {user for each in too_large for user in waiting[each]}
        yield from ((attempt, (WHOLE - load) * attempt.centigpus // load, users) for attempt in sharers)


def _idled(
    node: Node, holders: list[Attempt], waiting: Waiters, room: Resources
) -> Iterator[tuple[Attempt, int, set[Account]]]:
    """Those that hold more than their part of the CPUs or memory pay for the GPUs that this leaves unusable."""
    short = (each for each in waiting if room.covers(Resources.of(each.centigpus)) and not room.covers(each))
    if room.gpus > 0 and (users := {user for each in short if node.capacity.covers(each) for user in waiting[each]}):
        excess = {attempt: _excess(node.capacity, attempt.job.request.each) for attempt in holders}
        total = max(sum(excess.values()), room.gpus * WHOLE)
        yield from ((attempt, over * room.gpus * WHOLE // total, users) for attempt, over in excess.items())


def _excess(capacity: Resources, each: Resources) -> int:
    """The centigpus that go with its part of the node's CPUs or memory, less those that it holds."""
    part = max(each.millicpus / (capacity.millicpus or 1), each.memory / (capacity.memory or 1))
    return max(round(part * capacity.gpus * WHOLE) - each.centigpus, 0)
