"""Finds idle jobs, all of whose GPUs are known to have done nothing for a while, and stops them if so configured."""

from math import ceil

from fairgpu.core.model import Attempt
from fairgpu.core.scheduler import Scheduler
from fairgpu.store.activity import IDLE, Activity, Sum
from fairgpu.store.records import JobRecord
from fairgpu.telemetry.settings import Telemetry
from fairgpu.units import HOUR, amount, format_duration

TOLD, STOPPED = "job idle", "idle job stopped"
FORGET_AFTER = 10  # After so many rounds without a reading, the job may have worked, and its idle time starts again.


def review(
    scheduler: Scheduler, settings: Telemetry, activity: Activity, attempt: Attempt, idle: list[bool | None], time: int
) -> str | None:
    """Returns the event to announce, if there is one.

    `idle` has the verdict on each GPU that was read. The time counts only if all the attempt's GPUs were read.
    """
    now = scheduler.now
    if False in idle or now - activity.idle_seen > FORGET_AFTER * (settings.every + settings.timeout):
        activity.idle_for = 0
    all_idle = attempt.size > 0 and idle.count(True) == ceil(attempt.size)
    if all_idle:
        activity.idle_for, activity.idle_seen = activity.idle_for + time, now
    attempt.idle = all_idle and activity.idle_for >= settings.idle_after
    if not attempt.idle or not attempt.staying:
        return None
    limit, protected = settings.stop_idle_after, attempt.protected_until > now
    activity.stop_after = limit = None if attempt.job.reported else limit  # Only people cancel an engine's jobs.
    if limit is not None and activity.idle_for >= limit and not protected and scheduler.paused is None:
        # The job is cancelled, since a requeued one would only take the GPUs again, with a new minimum runtime.
        activity.stopped = True
        scheduler.cancel(attempt.job)
        return STOPPED
    if not activity.told:
        activity.told = True
        return TOLD
    return None


def reason(record: JobRecord) -> str | None:
    """Tell the owner that the job is idle, or was stopped for that. Returns None for any other job."""
    attempt = record.attempts[-1] if record.attempts else None
    activity = record.activity.get(attempt.number) if attempt else None
    if not attempt or not activity:
        return None
    if activity.stopped:
        return f"stopped, and not requeued, because its GPUs were {_idleness(activity)}"
    if not attempt.idle or not attempt.staying:
        return None
    if record.job.watched:
        return f"its GPUs have been {_idleness(activity)}"
    fate = "it is first in line to be preempted"
    if activity.stop_after is not None:
        fate += f", and is stopped at {format_duration(activity.stop_after)} idle"
    if (left := attempt.protected_until - activity.idle_seen) > 0:
        fate = f"once its protection ends in {format_duration(left)}, {fate}"
    return f"its GPUs have been {_idleness(activity)}; {fate}"


def _idleness(activity: Activity) -> str:
    wasted = activity.sums.get(IDLE, Sum()).total / HOUR
    idle = f"idle for {format_duration(activity.idle_for)}"
    return f"{idle} ({amount(wasted)} GPU-hours wasted)" if wasted else idle
