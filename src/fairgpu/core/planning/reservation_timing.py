"""When nodes will come free. Every minimum runtime has a known end, and the end of unsaved work is estimated."""

from bisect import insort
from collections.abc import Callable, Mapping
from heapq import heapify, heappop
from math import inf
from typing import NamedTuple

from fairgpu.core import unsaved
from fairgpu.core.constraints import are_enough
from fairgpu.core.model import Attempt, Job, NodeState, Reservation
from fairgpu.core.node import Node
from fairgpu.core.planning.placement import Cost, in_fewer_zones, zone_count
from fairgpu.core.policy import Policy
from fairgpu.spec import Resources
from fairgpu.units import LONGEST

MayClear = Callable[[Attempt], bool]
MayClearOn = Callable[[Node], MayClear | None]
_NOTHING = Resources()


class Leaving(NamedTuple):
    attempts: list[Attempt]
    gone_at: int


def earliest(
    job: Job,
    soonest_room: Mapping[Node, int],
    cost: Cost,
    before: float,
    leaving_from: Callable[[Node, float], Leaving | None],
) -> Reservation | None:
    """The reservation that would be due soonest, if that is earlier than `before`.

    It counts only on stopping attempts that `leaving_from` names. The caller sets its deadline. Nodes are
    tried in order of `soonest_room`, which is a lower bound, until none can do better.
    """
    request = job.request
    hopeful = [
        (soonest, not node.reservation, -node.room.gpus, place, node)
        for place, (node, soonest) in enumerate(soonest_room.items())
    ]
    heapify(hopeful)
    # The soonest nodes win, unless some are required or may prove to be too close to maintenance.
    soonest_win = request.nodes == 1 or not (request.including or any(n.maintenance is not None for n in soonest_room))
    one_zone = request.nodes == 1 or zone_count(soonest_room) == 1  # Otherwise every tie may be of use.
    options: list[tuple[int, bool, int, int, Node, list[Attempt]]] = []
    while hopeful and hopeful[0][0] < before and len(options) + len(hopeful) >= request.nodes:
        enough = soonest_win and one_zone and len(options) >= request.nodes
        if enough and hopeful[0][:4] > options[request.nodes - 1][:4]:
            break
        _, _, _, place, node = heappop(hopeful)
        found = leaving_from(node, before)
        if found is not None and node.open_until(found.gone_at + job.min_runtime):
            insort(options, (found.gone_at, not node.reservation, -node.room.gpus, place, node, found.attempts))
            if soonest_win and len(options) >= request.nodes:
                before = options[request.nodes - 1][0] + 1
    if request.including:
        options.sort(key=lambda option: option[4].name not in request.including)
    # A gang waits for its last node, and by then another of its nodes may be too close to maintenance.
    while are_enough(request, chosen := [option[4] for option in options[: request.nodes]]):
        due = max(option[0] for option in options[: request.nodes])
        if len(kept := [option for option in options if option[4].open_until(due + job.min_runtime)]) == len(options):
            break
        options = kept
    else:
        return None
    if zone_count(chosen) > 1:
        in_time = {node: leaving for ready, _, _, _, node, leaving in options if ready <= due}

        def price(group: list[Node]) -> float:
            return sum(map(cost, {attempt for node in group for attempt in in_time[node]}))

        groups = in_fewer_zones(request, chosen, in_time)
        chosen = next((group for group in groups if price(group) <= price(chosen)), chosen)
    return Reservation(job, chosen, due)


def not_before(reservation: Reservation, time: int) -> Reservation | None:
    """Postpone the reservation to that time. Returns None if the job would then run into maintenance."""
    reservation.due, reservation.deadline = max(reservation.due, time), max(reservation.deadline, time)
    end = reservation.due + reservation.job.min_runtime
    return reservation if all(node.open_until(end) for node in reservation.nodes) else None


def ready_at(node: Node, each: Resources, policy: Policy, now: int) -> int | None:
    """When enough of the node's work should be ready to stop."""
    leaving = must_leave(node, each, policy, now)
    return None if leaving is None else leaving.gone_at


def soonest_by_any_stops(node: Node, each: Resources, policy: Policy, now: int) -> float:
    """No choice of attempts to stop makes room on the node before this time."""
    leaving = _leaving(node, each, now, lambda attempt: ready_to_stop(attempt, policy, now))
    return inf if leaving is None else leaving.gone_at


def timed_out_at(node: Node, each: Resources, now: int) -> int | None:
    """When timeouts alone will have made room on the node, or None if they never will."""

    def end(attempt: Attempt) -> int:
        began = now if attempt.running_since is None else attempt.running_since
        return began + (attempt.job.request.timeout or 0)

    leaving = _leaving(node, each, now, end, may_clear=lambda attempt: attempt.job.request.timeout is not None)
    return None if leaving is None else leaving.gone_at


def clear_at(reservation: Reservation, now: int) -> int:
    """When the nodes will be cleared. A slow start by an attempt, or lost room, can put this past the deadline."""
    times = (
        _leaving(node, reservation.job.request.each, now, lambda a: a.preemptible_at(now)) for node in reservation.nodes
    )
    return max(reservation.deadline, *(leaving.gone_at if leaving else now for leaving in times))


def must_leave(
    node: Node, each: Resources, policy: Policy, now: int, may_clear: MayClear | None = None
) -> Leaving | None:
    """The attempts whose departure would make room on the node soonest."""
    leaving = _leaving(node, each, now, lambda attempt: ready_to_stop(attempt, policy, now), may_clear)
    if leaving is None or len(leaving.attempts) <= 1:
        return leaving
    # Nobody knows when work that never saves will end, but fewer such jobs will have ended sooner.
    unknown = sum(_waits_for(attempt, policy, now) and not attempt.span(now) for attempt in leaving.attempts)
    return Leaving(leaving.attempts, leaving.gone_at + max(unknown - 1, 0) * policy.lookahead)


def _waits_for(attempt: Attempt, policy: Policy, now: int) -> bool:
    """Whether others will have to wait for the attempt to save or finish, once its minimum runtime is over."""
    return unsaved.is_waited_for(attempt, policy) and not unsaved.is_cheap(
        attempt, policy, max(attempt.preemptible_at(now), now)
    )


def ready_to_stop(attempt: Attempt, policy: Policy, now: int) -> int:
    """When the attempt should be ready to stop. This is an estimate if it has to save or finish first."""
    at = max(attempt.preemptible_at(now), now)
    if not _waits_for(attempt, policy, now):
        return at
    guess = unsaved.next_save(attempt, at, now) or max(at, now + policy.lookahead + 1)
    if (timeout := attempt.job.request.timeout) is None:
        return guess
    return max(min(guess, attempt.preemptible_at(now) - attempt.min_runtime + timeout), now + 1)


def _leaving(
    node: Node,
    each: Resources,
    now: int,
    ready: Callable[[Attempt], int],
    may_clear: MayClear | None = None,
) -> Leaving | None:
    if node.room.covers(each):
        return Leaving([], now)
    times, gpus, before = {}, node.room.gpus, now + LONGEST
    for attempt in node.attempts:
        if attempt.staying and attempt.preemptible_at(now) < before and (may_clear is None or may_clear(attempt)):
            times[attempt] = ready(attempt)
            gpus += len(attempt.slots[node.name])
    if gpus < each.gpus:
        return None
    leaving, gpus = [], node.room.gpus
    for attempt in sorted(times, key=times.__getitem__):
        leaving.append(attempt)
        gpus += len(attempt.slots[node.name])
        if gpus >= each.gpus and node.room_without(leaving).covers(each):
            return Leaving(leaving, max(now, times[attempt]))
    return None


def can_start(reservation: Reservation) -> bool:
    """Whether the victims have gone. On a shared node, the reservation that was cleared first is served first."""
    each = reservation.job.request.each
    return all(node.has_free(each, reservation) for node in reservation.nodes)


def is_blocked(reservation: Reservation, now: int) -> bool:
    """Whether attempts that cannot be stopped will still be in the way at the deadline."""
    deadline = max(reservation.deadline, now)
    for node in () if reservation.cleared else reservation.nodes:
        if lasting := [a for a in node.attempts if a.exempt and a.staying and a.preemptible_at(now) > deadline]:
            room = node.room_without([a for a in node.attempts if a.staying and a not in lasting])
            for passing in (other.job.request.each for other in node.cleared_for):
                room = room.plus(passing._replace(gpus=passing.devices))
            if not room.covers(reservation.job.request.each):
                return True
    return False


def is_intact(reservation: Reservation, now: int) -> bool:
    """Whether every reserved node is in service for long enough, and is still large enough for the job."""
    job, in_service = reservation.job, NodeState.READY
    each, allowed, end = job.request.each, job.request.allowed, max(reservation.due, now) + job.min_runtime
    for node in reservation.nodes:
        if node.state is not in_service or end >= node.maintenance_cutoff:
            return False
        if (node.exclusive or allowed is not None) and not node.suits(allowed):
            return False
        if not (node.room.covers(_NOTHING) if reservation.cleared else node.capacity.covers(each)):
            return False
    return True
