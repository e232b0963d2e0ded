"""The debug lane's caps, which keep it from being gamed."""

from fairgpu.core import unsaved
from fairgpu.core.model import Attempt, Job
from fairgpu.core.policy import Policy
from fairgpu.core.pool import Pool
from fairgpu.units import WHOLE

POOL_FRACTION = 0.03
DAILY_FRACTION = 0.25


def width(pool: Pool) -> int:
    """The most GPUs that may be in the lane at once."""
    return max(pool.room.node_size(), int(POOL_FRACTION * pool.capacity.level))


def refusal(pool: Pool, job: Job, now: int) -> str | None:
    """Which cap keeps a short job out of the lane, if any."""
    request = job.request
    if pool.ledger.debugging[request.user] + request.centigpus > pool.room.node_size() * WHOLE:
        return "its owner would have more than a node's worth of GPUs in the lane"
    if pool.ledger.all_debugging + request.centigpus > width(pool) * WHOLE:
        return "the lane is full"
    account = pool.ledger.budget(request.budget)
    if account.debugged.total(now) / WHOLE >= DAILY_FRACTION * account.claim * pool.capacity.level * pool.policy.day:
        return "its budget has spent a quarter of its daily share in the lane"
    return None


def may_displace(attempt: Attempt) -> bool:
    """Restarting a large gang wastes more than any debugging is worth."""
    return not (attempt.funded and attempt.job.request.is_large_gang)


def may_destroy(attempt: Attempt, policy: Policy, now: int) -> bool:
    """The lane does not wait for a save that would keep no more than the margin on one GPU."""
    at_risk = attempt.at_risk(now) * max(attempt.centigpus, WHOLE)
    return at_risk <= policy.preemption_margin * WHOLE or unsaved.is_cheap(attempt, policy, now)
