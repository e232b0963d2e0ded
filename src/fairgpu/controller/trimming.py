"""Once an array's task has ended, what it left untouched of its snapshot is deleted, on the file cleaner's thread.

A lone job and an array's first task keep all, since theirs may be the only copy of the code that made a result.
"""

import logging
from pathlib import PurePath

from fairgpu.core.model import State
from fairgpu.executors.base import Executor
from fairgpu.executors.job_files import WORK
from fairgpu.executors.local import LocalExecutor
from fairgpu.executors.local.launcher import NoAccount
from fairgpu.store import cleanup
from fairgpu.store.records import JobRecord
from fairgpu.store.store import Store

log = logging.getLogger("fairgpu")


def trim(store: Store, executor: Executor, passed_over: set[int]) -> None:
    """Jobs whose copies are still needed, or cannot be trimmed, are added to `passed_over`."""
    if not (ids := executor.snapshots.untrimmed() - passed_over):
        return
    if not (ended := [record for record in store.jobs(sorted(ids)) if record.job.ended is not None]):
        return
    with store.reading() as db:
        needed, folders = cleanup.depended_on(db), cleanup.folders_to_run_in(db, f"/{WORK}/")
    # A job may have submitted another from its copy, which then runs there.
    entered = {parent.name for folder in folders for parent in PurePath(folder).parents if parent.parent.name == WORK}
    stuck = set()
    for record in ended:
        id, user = record.job.id, record.job.request.user
        passed_over.add(id)
        if id in needed or str(record.first_job or id) in entered or user in stuck:
            continue
        store.must_lead()
        try:
            if isinstance(executor, LocalExecutor):
                _trim(executor, record)
        except (OSError, NoAccount) as error:
            log.warning("cannot trim a job's copy of its snapshot", extra={"fields": {"job": id, "error": repr(error)}})
            if isinstance(error, TimeoutError):
                stuck.add(user)
        executor.snapshots.done_with(id)


def _trim(executor: LocalExecutor, record: JobRecord) -> None:
    job, first = record.job, record.first_job or record.job.id
    if record.first_job or job.state is not State.SUCCEEDED:  # It, or one before it, may be resubmitted.
        executor.snapshots.keep_for(first, job.id)
    if job.array is None or job.id == job.array + 1:
        return
    with executor.snapshots.open_untrimmed(job.id) as archive:
        executor.as_user.trim(job.request.user, first, f"{job.id}.{record.earlier_attempts + job.attempts}", archive)
