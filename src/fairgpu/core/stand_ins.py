"""A job that accepts several pools waits in one, and has a stand-in in the queue of each of the others.

A stand-in is ranked like any job, but is not demand. What a planner gives it goes to the job, which moves to that
pool. While the job has a reservation its stand-ins can get no other, and once nodes are cleared for it they go.
"""

from collections.abc import Mapping
from dataclasses import replace

from fairgpu.core.model import Job
from fairgpu.core.pool import Pool
from fairgpu.spec import Request


def usable(request: Request, pools: Mapping[str, Pool]) -> list[str]:
    """Where it would be funded, or else all that it accepts: it never gives up its protection to start sooner."""
    accepted = list(request.pools or [request.pool])
    return [name for name in accepted if pools[name].ledger.can_fund(request)] or accepted


class StandIns:
    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools = pools
        self._of: dict[Job, list[Job]] = {}

    def of(self, job: Job) -> list[Job]:
        return self._of.get(job, [])

    def add(self, job: Job) -> None:
        if job.request.pools and not (job.reservation and job.reservation.cleared):
            others = [name for name in usable(job.request, self._pools) if name != job.request.pool]
            self._of[job] = [_stand_in(job, name) for name in others]
            for stand_in in self._of[job]:
                self._pools[stand_in.request.pool].queue.add(stand_in)

    def remove(self, job: Job) -> None:
        for stand_in in self._of.pop(job, ()):
            self._pools[stand_in.request.pool].queue.remove(stand_in)

    def renew(self, job: Job) -> None:
        self.remove(job)
        self.add(job)


def _stand_in(job: Job, pool: str) -> Job:
    return replace(job, request=replace(job.request, pool=pool), reservation=None, stands_for=job)
