"""Choosing the nodes that come free first. Every protection has a known end, so that time is known too."""

from collections.abc import Callable, Iterable
from math import inf

from fairgpu.core import zones
from fairgpu.core.model import Attempt, Job, NodeState, Reservation, Resources
from fairgpu.core.node import Node
from fairgpu.core.placement import cost


def earliest(
    job: Job, nodes: Iterable[Node], now: int, before: float = inf, may_clear: Callable[[Attempt], bool] | None = None
) -> Reservation | None:
    """The reservation that falls due first, if that is `before` then and only attempts that `may_clear` are stopped."""
    options, held = [], job.reservation
    for node in nodes if now < before else ():
        ours = held is not None and node.reservation is held
        if (ours or not (node.reservation or node.cleared_for)) and node.state is NodeState.READY:
            leaving = _must_leave(node, job.request.each, now, before, None if ours else may_clear)
            if leaving is not None and node.open_until((ready := _gone_at(leaving, now)) + job.contract):
                options.append((ready, not ours, -node.room.gpus, node, leaving))
                before = ready + 1 if job.request.nodes == 1 else before
    options.sort(key=lambda option: option[:3])
    while len(options) >= job.request.nodes:  # a gang waits for its last node, which may be too late for another
        due = options[job.request.nodes - 1][0]
        if len(kept := [option for option in options if option[3].open_until(due + job.contract)]) == len(options):
            break
        options = kept
    else:
        return None
    chosen = [option[3] for option in options[: job.request.nodes]]
    if zones.spread(chosen) > 1:
        in_time = {node: leaving for ready, _, _, node, leaving in options if ready <= due}

        def price(group: list[Node]) -> float:
            return sum(map(cost, {attempt for node in group for attempt in in_time[node]}))

        chosen = next((group for group in zones.closer(chosen, in_time) if price(group) <= price(chosen)), chosen)
    return Reservation(job, chosen, due)


def not_before(reservation: Reservation, time: int) -> Reservation | None:
    """Put it off until then, unless its contract would run into maintenance."""
    reservation.due = max(reservation.due, time)
    end = reservation.due + reservation.job.contract
    return reservation if all(node.open_until(end) for node in reservation.nodes) else None


def ready_at(node: Node, each: Resources, now: int) -> int | None:
    """When enough of the node's protections will have ended."""
    leaving = _must_leave(node, each, now, inf, None)
    return None if leaving is None else _gone_at(leaving, now)


def clear_at(reservation: Reservation, now: int) -> int:
    """When it can be cleared. That is after it is due if an attempt was slow to start, or others took room."""
    times = (ready_at(node, reservation.job.request.each, now) for node in reservation.nodes)
    return max(reservation.due, *(time or now for time in times))


def _must_leave(
    node: Node, each: Resources, now: int, before: float, may_clear: Callable[[Attempt], bool] | None
) -> list[Attempt] | None:
    """The attempts whose going makes room soonest, in the order in which their protections end."""
    if node.room.covers(each):
        return []
    ending, gpus = [], node.room.gpus
    for attempt in node.attempts:
        if attempt.notice is None and attempt.yields_at(now) < before and each.may_displace(attempt):
            ending.append(attempt)
            gpus += len(attempt.slots[node.name])
    if gpus < each.gpus:
        return None
    leaving, gpus = [], node.room.gpus
    for attempt in filter(may_clear, sorted(ending, key=lambda attempt: attempt.yields_at(now))):
        leaving.append(attempt)
        gpus += len(attempt.slots[node.name])
        if gpus >= each.gpus and node.room_without(leaving).covers(each):
            return leaving
    return None


def _gone_at(leaving: list[Attempt], now: int) -> int:
    return max(now, leaving[-1].yields_at(now)) if leaving else now


def can_start(reservation: Reservation) -> bool:
    """Whether its victims have gone. On a shared node, the reservation that was cleared first is served first."""
    each = reservation.job.request.each
    return all(node.has_free(each, reservation) for node in reservation.nodes)


def is_intact(reservation: Reservation, now: int) -> bool:
    """Whether its nodes are all in service for long enough, and have not shrunk beneath it."""
    each, end = reservation.job.request.each, max(reservation.due, now) + reservation.job.contract
    return all(
        node.state is NodeState.READY
        and node.open_until(end)
        and (node.room.covers(Resources()) if reservation.cleared else node.capacity.covers(each))
        for node in reservation.nodes
    )
