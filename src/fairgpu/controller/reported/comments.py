"""Words the reason and the expected start of each job that waits for us, for its engine to show.

Each change costs the engine a call, so the text has no countdown, and an estimate stands until it is clearly wrong.
"""

import time
from collections import deque
from collections.abc import Iterable
from itertools import islice

from fairgpu.controller.jobs import reasons
from fairgpu.controller.jobs.job_views import Forecasts, best_start
from fairgpu.core.model import Job, State
from fairgpu.state.jobs import JobsView
from fairgpu.store.records import JobRecord
from fairgpu.units import DAY, HOUR, MINUTE, SECOND, count

EVERY = SECOND
CHANGED, OTHERS = 500, 100  # Each round looks at so many jobs that have changed, and so many others.
TOLERANCE = 5 * MINUTE


class Comments:
    def __init__(self) -> None:
        self.wake_at: int | None = None
        # The values are the text, the start that it names, and when that start was last revised.
        self._told: dict[int, tuple[str, int | None, int]] = {}
        self._changed: dict[int, None] = {}
        self._rest: deque[int] = deque()  # These jobs have yet to be looked at in this pass.
        self._next = 0

    def update(self, jobs: JobsView, changed: Iterable[JobRecord]) -> dict[str, str]:
        """Returns the texts that are new, by reference."""
        for record in changed:
            if _waits_for_us(record.job):
                self._changed[record.job.id] = None
            else:
                self._changed.pop(record.job.id, None)
                self._told.pop(record.job.id, None)
        now, news, forecasts = jobs.scheduler.now, {}, Forecasts()
        if now >= self._next:
            self._next = now + EVERY
            if not self._rest:
                self._rest.extend(self._told)
            due = list(islice(self._changed, CHANGED))
            for id in due + [self._rest.popleft() for _ in range(min(OTHERS, len(self._rest)))]:
                self._changed.pop(id, None)
                if id not in jobs or not _waits_for_us(jobs[id].job):
                    self._told.pop(id, None)
                elif text := self._revise(jobs, jobs[id], forecasts):
                    news[jobs[id].payload.reference or ""] = text
        self.wake_at = self._next if self._told or self._changed else None
        return news

    def _revise(self, jobs: JobsView, record: JobRecord, forecasts: Forecasts) -> str | None:
        job, now = record.job, jobs.scheduler.now
        told, start, revised = self._told.get(job.id, ("", None, now))
        if job.reservation and jobs.scheduler.paused is None:
            text = f"reserved {count(len(job.reservation.nodes), 'node')}"
        elif job.refusal and not job.ineligible and job.unplanned:
            text = f"{job.refusal.message.rstrip('.')}; it will be tried again"
        else:
            text = reasons.reason(jobs.scheduler, record) or "waiting"
        if (best := best_start(jobs, job, forecasts)) is None:
            start = None
        else:
            is_far_off = start is None or abs(best.at - start) > max(TOLERANCE, (best.at - now) // 4)
            # Estimates jump about as other jobs come and go, so the longer a job has waited, the longer one stands.
            is_due = best.firm or now - revised >= min(revised - job.queued_at, TOLERANCE)
            if start is None or (is_far_off and is_due) or start < (best.at if best.firm else now):
                step = MINUTE if best.firm else _precision(best.at - now)
                start, revised = -(-best.at // step) * step, now
            when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(start // SECOND))
            text += f"; starts by {when}" if best.firm else f"; expected to start about {when}"
        self._told[job.id] = text, start, revised
        return None if text == told else text


def _precision(wait: int) -> int:
    """A distant estimate is rough. Rounding it lets many jobs share one text, which is written to them all at once."""
    return next((step for step in (DAY, 6 * HOUR, HOUR) if step <= wait // 4), TOLERANCE)


def _waits_for_us(job: Job) -> bool:
    return job.reported and job.state is State.QUEUED and not job.watched
