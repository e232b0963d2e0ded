"""When work may be stopped, worked out once for a pass. A search in a large pool can then skip most of it."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf

from fairgpu.core import unsaved
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt
from fairgpu.core.node import Node
from fairgpu.core.planning.reservation_timing import Leaving, MayClear, must_leave, ready_to_stop, soonest_by_any_stops
from fairgpu.spec import Resources


class Estimates:
    """The answers hold for a whole pass, since no time passes and nothing saves during one."""

    def __init__(self, pool: Pool, now: int) -> None:
        self._pool, self._policy, self._now = pool, pool.policy, now
        self._within_reach: dict[Attempt, bool] = {}
        self._ready: dict[Node, tuple[int, list[int]]] = {}  # At this revision, the node's GPUs had these times.
        self._leaving: dict[tuple[object, ...], Leaving | None] = {}
        # At this revision, the node's CPUs or memory kept that much from coming free before this time.
        self._cramped: defaultdict[Resources, dict[Node, tuple[int, float]]] = defaultdict(dict)

    def is_within_reach(self, attempt: Attempt) -> bool:
        """Whether any job could stop the preemptible attempt before the next review, however long it has waited."""
        if (known := self._within_reach.get(attempt)) is None:
            policy, now = self._policy, self._now
            known = self._within_reach[attempt] = (
                unsaved.is_cheap(attempt, policy, now)
                or unsaved.limit(attempt, 0, policy, now) <= now + policy.review_every
                or (unsaved.next_save(attempt, now, now) or inf) <= now + policy.review_every
            )
        return known

    def must_leave(self, node: Node, each: Resources, before: float, may_clear: MayClear | None) -> Leaving | None:
        """The attempts whose departure would make room on the node soonest, if that is earlier than `before`."""
        now, going, gpus = self._now, [], node.room.gpus
        for attempt in node.attempts:
            if attempt.staying and attempt.preemptible_at(now) < before and (may_clear is None or may_clear(attempt)):
                going.append(attempt)
                gpus += len(attempt.slots[node.name])
        if gpus < each.gpus:
            return None
        key = node, node.revision, each, *going
        if key not in self._leaving:
            self._leaving[key] = must_leave(node, each, self._policy, now, going.__contains__)
            if self._leaving[key] is None:
                self._cramped[each][node] = node.revision, soonest_by_any_stops(node, each, self._policy, now)
        found = self._leaving[key]
        return found if found and found.gone_at < before else None

    def soonest_room(self, nodes: Iterable[Node], each: Resources, before: float) -> dict[Node, int]:
        """Minimum runtimes and unsaved work keep that much of each node from coming free before these times.

        Nodes that cannot have it earlier than `before` are left out.
        """
        now, waits_for_saves, found = self._now, self._pool.ledger.funded.save_delay, {}
        gpus, cramped = each.gpus, self._cramped[each]
        for node in nodes if now < before else ():
            if node in cramped and cramped[node][0] == node.revision and cramped[node][1] >= before:
                continue
            if (last := gpus - node.room.gpus - 1) < 0:
                found[node] = now
            elif last < len(node.protected_until) and (at := node.protected_until[last]) < before:
                if waits_for_saves:
                    at = self._ready_times(node)[last]
                if at < before:
                    found[node] = at if at > now else now
        return found

    def _ready_times(self, node: Node) -> list[int]:
        known = self._ready.get(node)
        if known is None or known[0] != node.revision:
            times: list[int] = []
            for attempt in node.attempts:
                if attempt.staying:
                    times += [ready_to_stop(attempt, self._policy, self._now)] * len(attempt.slots[node.name])
            known = self._ready[node] = node.revision, sorted(times)
        return known[1]
