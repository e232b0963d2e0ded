"""Queues and cancels the jobs that an executor reports, which people submitted to Slurm or Kubernetes and not to us."""

from collections.abc import Iterable

from fairgpu.controller.jobs.changing import cancel
from fairgpu.controller.jobs.submitting import job_with_key, submit
from fairgpu.controller.tokens import Tokens
from fairgpu.errors import BadInput, Conflict, Forbidden, NotFound
from fairgpu.executors.base import JobGone, JobSeen, OfJob
from fairgpu.state.callers import Caller
from fairgpu.state.jobs import Jobs
from fairgpu.text import printable


def observe(jobs: Jobs, tokens: Tokens, observations: Iterable[OfJob]) -> list[tuple[JobSeen, str]]:
    """Apply the reports, and return each job that was refused, with the reason. A repeated report changes nothing.

    Pass the refusals on only after the commit, since they may rest on a change that is never committed.
    """
    refused = []
    for seen in observations:
        # The idempotency key queues a job only once. A user's own key cannot collide, since it cannot contain a tab.
        # The reference is escaped, or one that the database cannot store would fail every step from now on.
        key, owner = f"reported\t{seen.reference!a}", Caller(seen.user, admin=False)
        match seen:
            case JobSeen():
                spec = seen.spec.updated(
                    reference=seen.reference, name=printable(seen.spec.name or seen.reference)[:128]
                )
                try:
                    submit(jobs, tokens, owner, spec, key)
                except (BadInput, Conflict, Forbidden, NotFound) as refusal:
                    refused.append((seen, str(refusal)))
            case JobGone() if (id := job_with_key(jobs, seen.user, key)) and id in jobs:
                cancel(jobs, owner, id)
    return refused
