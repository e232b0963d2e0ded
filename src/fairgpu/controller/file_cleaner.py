"""Deletes, on a thread of its own, the snapshots and copies that nobody uses, and the files of old jobs.

It goes by what the database says has ended, so the files of a job that the database does not know are never touched.
"""

import logging
import threading
import time
from collections import defaultdict
from itertools import starmap

from fairgpu.controller import trimming
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import Executor, Finished
from fairgpu.state.clock import Clock
from fairgpu.store import cleanup
from fairgpu.store.store import Store

log = logging.getLogger("fairgpu")

EVERY = 60.0  # seconds
TRIM_EVERY = 1.0
BATCH = 200
RETRY_ROUNDS = 60


class Cleaner:
    def __init__(self, store: Store, executor: Executor, clock: Clock, retention: int | None) -> None:
        self._store, self._executor, self._clock, self._retention = store, executor, clock, retention
        self._seen_until = -1  # a new server looks at every job once more, which is safe
        self._failed: list[Finished] = []
        self._kept: list[Finished] = []  # old enough, but a later job depends on them or has their folders
        self._rounds = 0
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="cleaner", daemon=True).start()

    def stop(self) -> None:
        """It does not wait: a deletion may be slow, and the next server finishes it."""
        self._stopping.set()

    def _run(self) -> None:
        cleaned, passed_over = time.monotonic(), set[int]()
        while not self._stopping.wait(min(EVERY, TRIM_EVERY)):
            try:
                if time.monotonic() >= cleaned + EVERY:
                    cleaned, passed_over = time.monotonic(), set()
                    self.clean()
                trimming.trim(self._store, self._executor, passed_over)
            except Exception as error:
                known = isinstance(error, FairgpuError | OSError)
                log.warning("cannot clean up", exc_info=not known, extra={"fields": {"error": str(error)}})

    def clean(self) -> None:
        self._store.must_lead()
        with self._store.reading() as db:
            in_use = cleanup.snapshots_in_use(db)
        self._executor.snapshots.sweep(in_use)
        if self._retention is not None:
            self._prune(self._clock.now() - self._retention)

    def _prune(self, until: int) -> None:
        with self._store.reading() as db:
            old = [*self._kept, *starmap(Finished, cleanup.ended_between(db, self._seen_until, until))]
            needed = cleanup.depended_on(db)  # the next stage of a pipeline reads what the last one wrote
            needed |= cleanup.continued(db, until, needed)
        self._rounds += 1
        is_retry = self._rounds % RETRY_ROUNDS == 0
        if is_retry:
            old += self._failed
        failed = self._delete([job for job in old if job.id not in needed])
        self._failed = failed if is_retry else self._failed + failed
        self._kept = [job for job in old if job.id in needed]
        self._seen_until = until

    def _delete(self, due: list[Finished]) -> list[Finished]:
        """Returns those to try again."""
        failures: defaultdict[str, list[Finished]] = defaultdict(list)  # by cause, since one may hit thousands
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
        for why, jobs in failures.items():
            fields = {"job": jobs[0].id, "jobs": len(jobs), "error": why}
            log.warning("cannot delete a job's files", extra={"fields": fields})
        return [job for jobs in failures.values() for job in jobs]
