"""When work may be stopped, worked out once for a pass. A search in a large pool can then skip most of it."""

from math import inf

from fairgpu.core import unsaved
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt
from fairgpu.core.node import Node
from fairgpu.core.planning.reservation_timing import Leaving, MayClear, must_leave, ready_to_stop
from fairgpu.spec import Resources


class Estimates:
    """The answers hold for a whole pass, since no time passes and nothing saves during one."""

    def __init__(self, pool: Pool, now: int) -> None:
        self._pool, self._policy, self._now = pool, pool.policy, now
        self._within_reach: dict[Attempt, bool] = {}
        self._ready: dict[Node, tuple[int, list[int]]] = {}  # At this revision, the node's GPUs had these times.
        self._leaving: dict[tuple[object, ...], Leaving | None] = {}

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
        now, going = self._now, []
        for attempt in node.attempts:
            if attempt.staying and attempt.preemptible_at(now) < before and (may_clear is None or may_clear(attempt)):
                going.append(attempt)
        if not going and node.room.gpus < each.gpus:
            return None
        key = node, node.revision, each, *going
        if key not in self._leaving:
            self._leaving[key] = must_leave(node, each, self._policy, now, going.__contains__)
        found = self._leaving[key]
        return found if found and found.gone_at < before else None

    def soonest_room(self, node: Node, gpus: int) -> float:
        """Minimum runtimes and unsaved work keep that many of the node's GPUs from coming free before this time."""
        if (missing := gpus - node.room.gpus) <= 0:
            return self._now
        if not self._pool.ledger.funded.save_delay:
            return max(node.soonest_room(gpus), self._now)
        known = self._ready.get(node)
        if known is None or known[0] != node.revision:
            times: list[int] = []
            for attempt in node.attempts:
                if attempt.staying:
                    times += [ready_to_stop(attempt, self._policy, self._now)] * len(attempt.slots[node.name])
            known = self._ready[node] = node.revision, sorted(times)
        return known[1][missing - 1] if missing <= len(known[1]) else inf
