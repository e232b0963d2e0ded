"""What would let a queued job start now. Each idea is put to the same search that the planner uses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Job
from fairgpu.core.planning.debug_lane import Headroom
from fairgpu.core.planning.placement import Placement
from fairgpu.core.planning.search import Search
from fairgpu.spec import Request
from fairgpu.units import AT_NOTICE


def alternatives(pool: Pool, headroom: Headroom, now: int, job: Job, budgets: Iterable[str]) -> list[Request]:
    """Requests that differ from the job's in one way and would start at once: the best of each kind of change."""
    search, asked = Search(pool, headroom, now), job.request

    def starts(request: Request) -> bool:
        probe = Job(job.id, request, now, now, funded=pool.ledger.can_fund(request))
        if pool.policy.is_debug(probe) and search.by_lane(probe):
            return True
        return isinstance(search.by_fair_share(probe, pool.ledger.payer(request, probe.funded)), Placement)

    first = max(
        (a.job.request.priority for a in pool.ledger.payer(asked, job.funded).preemptible), default=asked.priority - 1
    )
    kinds: list[Iterable[Request]] = [
        (replace(asked, min_runtime=min_runtime) for min_runtime in _min_runtimes(pool, asked)),
        _smaller(asked),
        (replace(asked, budget=budget) for budget in budgets if asked.min_runtime),
        [replace(asked, saves=AT_NOTICE)],
        [replace(asked, priority=first + 1)] if first >= asked.priority else [],
    ]
    found = (next((request for request in kind if request != asked and starts(request)), None) for kind in kinds)
    return [request for request in found if request]


def _min_runtimes(pool: Pool, asked: Request) -> list[int]:
    """Minimum runtimes to try, longest first. A shorter one may fit before a reservation, or use the debug lane."""
    policy = pool.policy
    usual = {policy.max_min_runtime // part for part in (2, 4, 8, 16)} | {policy.debug_runtime, 0}
    longest = min(asked.min_runtime or policy.max_min_runtime // 8, asked.timeout or policy.max_min_runtime)
    return sorted((min_runtime for min_runtime in usual if min_runtime <= longest), reverse=True)


def _smaller(asked: Request) -> Iterator[Request]:
    while not asked.parts and asked.size > 1 and (asked.nodes == 1 or asked.nodes // 2 >= len(asked.including)):
        if asked.nodes > 1:
            asked = replace(asked, nodes=asked.nodes // 2)
        else:
            asked = replace(asked, each=asked.each._replace(gpus=asked.each.gpus // 2))
        yield asked
