"""Which jobs may make a reservation. Reserved nodes stand partly idle, so a pool can afford only a few at a time."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import Names, allowed_among
from fairgpu.core.lazy import lazy
from fairgpu.core.model import Attempt, Job
from fairgpu.core.node import Node
from fairgpu.core.planning.fair_share import FairShare
from fairgpu.units import WHOLE


class Rationing:
    """The answers hold for one moment, so make another after anything has changed."""

    def __init__(self, pool: Pool, fair_share: FairShare, now: int) -> None:
        self._pool, self._fair_share, self._now = pool, fair_share, now
        self._turns: dict[object, bool] = {}
        self._ahead: dict[object, bool] = {}

    def has_turn(self, job: Job) -> bool:
        """Whether the job's budget may make another reservation. Large gangs and other jobs are counted separately.

        A budget that has had less than its claim may always hold one. Any other budget may only if nobody else does
        on nodes that the job could use. Jobs that are confined to some nodes are counted separately too, so that their
        longer waits hold up no job that could go anywhere.
        """
        pool, request = self._pool, job.request
        narrow, each = pool.scopes.narrow(request), request.each
        # A one-GPU job needs no reservation, unless constraints, fractions or a lack of CPUs or memory can keep it out.
        if request.centigpus <= WHOLE:
            choosy = narrow or pool.room.shared_gpus or each.millicpus or each.memory
            if not (request.centigpus and choosy):
                return False
        kind = request.is_large_gang, narrow
        if (turn := self._turns.get(key := (request.budget, kind, request.allowed))) is None:
            held = self._reserving.get(kind, {})
            turn = self._turns[key] = request.budget not in held and (
                not any(allowed_among(request, nodes) for nodes in held.values())
                or pool.ledger.is_under_served(pool.ledger.budget(request.budget), self._now)
            )
        return turn

    @lazy
    def _reserving(self) -> dict[tuple[bool, bool], dict[str, list[Node]]]:
        """The nodes that each budget still waits for, by whether the job is a large gang and whether it is confined."""
        reserving: dict[tuple[bool, bool], dict[str, list[Node]]] = {}
        for held in self._pool.reservations:
            if not held.cleared:
                request = held.job.request
                by_budget = reserving.setdefault((request.is_large_gang, self._pool.scopes.narrow(request)), {})
                by_budget.setdefault(request.budget, []).extend(held.nodes)
        return reserving

    def is_far_enough_ahead(self, job: Job, account: Account) -> bool:
        """Whether the job is ahead of enough work to fit, wherever that work runs and however long it is protected."""
        pool, request = self._pool, job.request
        obtainable = (
            pool.room.idle_centigpus + pool.ledger.spare.preemptible_centigpus + self._fair_share.behind(job).centigpus
        )
        if obtainable < request.centigpus <= obtainable + account.centigpus:
            obtainable += sum(attempt.centigpus for attempt in overtakers(pool, job, account))
        return obtainable >= request.centigpus

    def may_push_aside(self, job: Job, attempt: Attempt) -> bool:
        """Whether a confined job may count on moving an attempt that it does not outrank.

        It must be far enough ahead on the nodes that the attempt could move to, or GPUs that neither of them can use
        would win it the attempt's.
        """
        pool, request = self._pool, job.request
        if not is_easier_to_place(pool, attempt, job):
            return False
        if (names := pool.scopes.in_place_of(attempt, attempt.job.request)) is None:
            return True
        if (key := (job, names)) not in self._ahead:
            self._ahead[key] = any(total >= request.centigpus for total in accumulate(self._obtainable_on(names, job)))
        return self._ahead[key]

    def _obtainable_on(self, names: frozenset[str], job: Job) -> Iterator[int]:
        pool = self._pool
        for gpus, nodes in pool.room.by_gpus.items():
            yield from (gpus * WHOLE for node in (nodes if gpus > 0 else ()) if node.name in names)
        behind = chain.from_iterable(branch.staying for branch in self._fair_share.behind(job).branches)
        for attempt in chain(
            pool.ledger.spare.staying, behind, overtakers(pool, job, pool.ledger.payer(job.request, True))
        ):
            yield sum(attempt.on(name).centigpus for name in attempt.slots if name in names)

    def may_wait_for_saves(self, job: Job) -> bool:
        """Waiting for saves can idle GPUs for days, so few reservations may do it. A starved budget may add one."""
        ledger, now = self._pool.ledger, self._now
        leaf = ledger.budget(job.request.budget)
        if not leaf.centigpus and 2 * leaf.used.total(now) < leaf.claim * ledger.funded.used.total(now):
            return True
        waiting = sum(held.due < held.deadline for held in self._pool.reservations)
        return waiting < max(2, len(self._pool.nodes) // 8)


def overtakers(pool: Pool, job: Job, account: Account) -> list[Attempt]:
    """The owner's attempts that are easier to place, if one has overtaken the job. They could keep it out for ever."""
    easier = [attempt for attempt in account.staying if is_easier_to_place(pool, attempt, job)]
    return easier if any(attempt.job.order() > job.order() for attempt in easier) else []


def is_easier_to_place(pool: Pool, attempt: Attempt, job: Job) -> bool:
    """Whether the attempt is smaller, or else has as many GPUs, a wider choice of nodes and no work to lose."""
    request = job.request
    if (smaller := attempt.bulk < request.bulk) or not request.has_constraints:
        return smaller
    if attempt.centigpus > request.centigpus or unsaved.is_waited_for(attempt, pool.policy):
        return False
    return _is_wider(pool.scopes.in_place_of(attempt, attempt.job.request), pool.scopes.in_place_of(attempt, request))


@lru_cache(maxsize=1024)
def _is_wider(theirs: Names, ours: Names) -> bool:
    return ours is not None and (theirs is None or theirs > ours)
