"""Reads the jobs that ended within the policy's window, with only the fields that the ledger needs.

A restart reads hundreds of thousands of these rows, and reading them whole would take several times as long.
"""

from functools import cache

from sqlalchemy import bindparam, case, select

from fairgpu.core.model import Attempt, Demand, Job
from fairgpu.spec import Request, Resources
from fairgpu.store.direct import Direct
from fairgpu.store.schema import attempts, jobs, past_demand

_IDS = select(jobs.c.id).where(jobs.c.ended > bindparam("since"))
_JOBS = _IDS.add_columns(
    *jobs.c["submitted", "funded", "wanted_since", "ended", "watched"],
    *jobs.c["budget", "owner", "pool", "nodes", "gpus", "fraction", "min_runtime"],
    case((jobs.c.gpus + jobs.c.fraction == 0, jobs.c.millicpus), else_=0),
)
_ATTEMPTS = (
    select(*attempts.c["job", "number", "started", "contract", "debug", "running_since", "demoted", "notice", "ended"])
    .add_columns(attempts.c.pool, attempts.c.budget, attempts.c.centigpus)
    .where(attempts.c.job.in_(_IDS))
    .order_by(attempts.c.job, attempts.c.number)
)
_DEMAND = (
    select(*past_demand.c["job", "pool", "budget", "started", "ended", "centigpus"])
    .where(past_demand.c.job.in_(_IDS))
    .order_by(past_demand.c.number)
)


def ended_jobs(db: Direct, since: int) -> list[tuple[Job, list[Attempt]]]:
    """Return the jobs with their attempts, in no particular order."""

    @cache
    def request(
        budget: str, user: str, pool: str, nodes: int, gpus: int, fraction: int, min_runtime: int, millicpus: int
    ) -> Request:
        return Request(budget, user, pool, nodes, Resources(gpus, millicpus, 0, fraction), min_runtime)

    found: dict[int, tuple[Job, list[Attempt]]] = {}
    for id, submitted, funded, wanted_since, ended, watched, *asked in db.rows(_JOBS, since=since):
        job = Job(id, request(*asked), submitted, submitted, watched=bool(watched))
        job.funded, job.wanted_since, job.ended = bool(funded), wanted_since, ended
        found[id] = job, []
    for row in db.rows(_ATTEMPTS, since=since):
        id, number, start, minimum, debug, running_since, demoted, notice, end, pool, budget, centigpus = row
        job, past = found[id]
        times = running_since, demoted, notice
        past.append(Attempt(job, number, {}, start, minimum, bool(debug), *times, end=end, pool=pool, budget=budget))
        if centigpus is not None:
            past[-1].centigpus = centigpus
    for id, *demand in db.rows(_DEMAND, since=since):
        found[id][0].past_demand += (Demand(*demand),)
    return list(found.values())
