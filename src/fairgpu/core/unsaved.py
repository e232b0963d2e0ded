"""When work that has not been saved may be stopped.

After its minimum runtime, an attempt is stopped when that destroys little: at any time if it saves at the notice or is
idle, and otherwise just after a save. A job that is owed GPUs waits for that moment, but no longer than the policy's
`unsaved_limit`. Spare work has this protection only from other spare work.
"""

from fairgpu.core.model import Attempt, Job
from fairgpu.core.policy import Policy
from fairgpu.units import AT_NOTICE


def save_delay(job: Job, policy: Policy) -> int:
    """For how long after its minimum runtime the job may keep others waiting for a save."""
    saves, timeout = job.saves, job.request.timeout
    if saves == AT_NOTICE or not job.funded:
        return 0
    longest = policy.unsaved_limit if saves is None else min(saves, policy.unsaved_limit)
    return longest if timeout is None else min(longest, max(timeout - job.min_runtime, 0))


def is_waited_for(attempt: Attempt, policy: Policy) -> bool:
    """Whether funded work may have to wait for the attempt to save."""
    return attempt.funded and not attempt.exempt and not _is_always_cheap(attempt, policy)


def _is_always_cheap(attempt: Attempt, policy: Policy) -> bool:
    return attempt.job.saves == AT_NOTICE or attempt.idle or attempt.may_lose_work or not policy.unsaved_limit


def is_cheap(attempt: Attempt, policy: Policy, now: int) -> bool:
    """Whether a stop would destroy little now."""
    if _is_always_cheap(attempt, policy):
        return True
    since = attempt.unsaved_since(now)
    assumed = since not in (attempt.saved, attempt.running_since)
    return now - since <= policy.small_loss + (attempt.slack if assumed else 0)


def limit(attempt: Attempt, waiting_since: int, policy: Policy, now: int) -> int:
    """When a job that has been owed GPUs since then will have waited long enough for this attempt's unsaved work."""
    waiting_since = max(waiting_since, attempt.governed_since)
    return max(waiting_since, attempt.unsaved_since(now)) + policy.unsaved_limit


def next_save(attempt: Attempt, after: int, now: int) -> int | None:
    """By when the attempt should have made its first save after that time, or None if it has no known habit."""
    if not (span := attempt.span(now)):
        return None
    first = attempt.unsaved_since(now) + attempt.slack
    return first + max((after - first) // span + 1, 1) * span
