"""Deletes unused snapshots, array tasks' copies of them, and the files of old jobs, on a thread of its own.

It acts only on jobs that the database says have ended, so the files of a job that it does not know are never touched.
"""

import logging
import threading
import time
from collections import defaultdict
from pathlib import PurePath

from sqlalchemy import Connection, Text, func, select, type_coerce

from fairgpu.core.model import State
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import Executor, Finished
from fairgpu.executors.job_setup import WORK
from fairgpu.executors.local import LocalExecutor
from fairgpu.executors.local.launcher import NoAccount
from fairgpu.state.clock import Clock
from fairgpu.store.records import JobRecord
from fairgpu.store.schema import arrays, attempts, contexts, jobs, past_contexts
from fairgpu.store.store import Store

log = logging.getLogger("fairgpu")

EVERY = 60.0  # So many seconds pass between two cleanings.
TRIM_EVERY = 1.0  # So many seconds pass between two looks for copies to trim.
BATCH = 200
RETRY_ROUNDS = 60


class Cleaner:
    def __init__(self, store: Store, executor: Executor, clock: Clock, retention: int | None) -> None:
        self._store, self._executor, self._clock, self._retention = store, executor, clock, retention
        self._seen_until = -1  # A new server looks at every job once more, which is safe.
        self._failed: list[Finished] = []
        # These jobs are old enough, but a later job depends on them or uses their folders.
        self._kept: list[Finished] = []
        self._rounds = 0
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="cleaner", daemon=True).start()

    def stop(self) -> None:
        """This does not wait, since a deletion may be slow and the next server finishes it."""
        self._stopping.set()

    def _run(self) -> None:
        cleaned, passed_over = time.monotonic(), set[int]()
        while not self._stopping.wait(min(EVERY, TRIM_EVERY)):
            try:
                if time.monotonic() >= cleaned + EVERY:
                    cleaned, passed_over = time.monotonic(), set()
                    self.clean()
                trim(self._store, self._executor, passed_over)
            except Exception as error:
                known = isinstance(error, FairgpuError | OSError)
                log.warning("cannot clean up", exc_info=not known, extra={"fields": {"error": str(error)}})

    def clean(self) -> None:
        self._store.must_lead()
        with self._store.reading() as db:
            in_use = snapshots_in_use(db)
        self._executor.snapshots.sweep(in_use)
        if self._retention is not None:
            self._prune(self._clock.now() - self._retention)

    def _prune(self, until: int) -> None:
        with self._store.reading() as db:
            old = [*self._kept, *ended_between(db, self._seen_until, until)]
            needed = depended_on(db)  # The next stage of a pipeline reads what the last one wrote.
            needed |= continued(db, until, needed)
        self._rounds += 1
        is_retry = self._rounds % RETRY_ROUNDS == 0
        if is_retry:
            old += self._failed
        failed = self._delete([job for job in old if job.id not in needed])
        self._failed = failed if is_retry else self._failed + failed
        self._kept = [job for job in old if job.id in needed]
        self._seen_until = until

    def _delete(self, due: list[Finished]) -> list[Finished]:
        """Delete the files of these jobs, and return the jobs for which that failed."""
        # One cause may hit thousands of jobs, and is logged once.
        failures: defaultdict[str, list[Finished]] = defaultdict(list)
        for start in range(0, len(due), BATCH):
            if self._stopping.is_set():
                break
            self._store.must_lead()
            failed = self._executor.prune(batch := due[start : start + BATCH])
            for job in batch:
                if job in failed:
                    failures[failed[job]].append(job)
                else:
                    self._executor.snapshots.done_with(job.id, pruned=True)
        for why, hit in failures.items():
            fields = {"job": hit[0].id, "jobs": len(hit), "error": why}
            log.warning("cannot delete a job's files", extra={"fields": fields})
        return [job for hit in failures.values() for job in hit]


def trim(store: Store, executor: Executor, passed_over: set[int]) -> None:
    """Delete what each ended array task left untouched in its copy of the snapshot.

    A lone job and an array's first task keep everything, since theirs may be the only copy of the code that made a
    result. Jobs whose copies are still needed, or cannot be trimmed, are added to `passed_over`.
    """
    if not (ids := executor.snapshots.untrimmed() - passed_over):
        return
    if not (ended := [record for record in store.jobs(sorted(ids)) if record.job.ended is not None]):
        return
    with store.reading() as db:
        needed, folders = depended_on(db), folders_to_run_in(db, f"/{WORK}/")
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
    # This job, or an earlier one with the same folders, may be resubmitted.
    if record.first_job or job.state is not State.SUCCEEDED:
        executor.snapshots.keep_for(first, job.id)
    if job.array is None or job.id == job.array + 1:
        return
    with executor.snapshots.open_untrimmed(job.id) as archive:
        executor.as_user.trim(job.request.user, first, f"{job.id}.{record.earlier_attempts + job.attempts}", archive)


def snapshots_in_use(db: Connection) -> set[tuple[str, str]]:
    """The user and digest of each snapshot that an unfinished job needs."""
    query = select(jobs.c.owner, contexts.c.context).join_from(contexts, jobs, jobs.c.id == contexts.c.job)
    rows = db.execute(query.where(type_coerce(contexts.c.context, Text).contains('"snapshot":"')))
    return {(user, context["snapshot"]) for user, context in rows if context.get("snapshot")}


def folders_to_run_in(db: Connection, part: str) -> set[str]:
    """The working folders of unfinished jobs, and of those that may be resubmitted, whose paths contain `part`."""
    folders: set[str] = set()
    for table in (contexts, past_contexts):
        query = select(table.c.context).where(type_coerce(table.c.context, Text).contains(part))
        folders.update(context["cwd"] for context in db.scalars(query) if part in (context["cwd"] or ""))
    return folders


def depended_on(db: Connection) -> set[int]:
    """The jobs that an unfinished job names in `--after`. Naming one task counts as naming its whole array."""
    lists = db.scalars(select(jobs.c.after).where(jobs.c.ended.is_(None), jobs.c.after.is_not(None)).distinct())
    named = {int(text.rpartition(":")[2].partition("_")[0]) for after in lists for text in after}
    sizes = db.execute(select(arrays.c.id, arrays.c.size)) if named else ()
    return named | {task for id, size in sizes if id in named for task in range(id + 1, id + size + 1)}


def continued(db: Connection, until: int, needed: set[int]) -> set[int]:
    """The jobs whose folders passed to a resubmitted job that is `needed`, or that had not ended by `until`."""
    rows = db.execute(select(jobs.c.id, jobs.c.ended, jobs.c.first_job).where(jobs.c.first_job.is_not(None)))
    return {first for id, ended, first in rows if ended is None or ended > until or id in needed}


def ended_between(db: Connection, since: int, until: int) -> list[Finished]:
    """The id, user and number of attempts of each job that ran, and ended in that time."""
    query = select(jobs.c.id, jobs.c.owner, func.count()).join_from(jobs, attempts, jobs.c.id == attempts.c.job)
    query = query.where(jobs.c.ended > since, jobs.c.ended <= until).group_by(jobs.c.id, jobs.c.owner)
    return [Finished(*row) for row in db.execute(query.order_by(jobs.c.id))]
