"""Deletes, on a thread of its own, the snapshots that nobody uses and the files of jobs that ended long ago.

It goes by what the database says has ended, so the files of a job that the database does not know are never touched.
"""

import logging
import threading
from itertools import starmap

from fairgpu.controller.clock import Clock
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import Executor, Finished
from fairgpu.store import cleanup
from fairgpu.store.store import Store

log = logging.getLogger("fairgpu")

EVERY = 60.0  # seconds
BATCH = 200
RETRY_ROUNDS = 60


class Cleaner:
    def __init__(self, store: Store, executor: Executor, clock: Clock, retention: int | None) -> None:
        self._store, self._executor, self._clock, self._retention = store, executor, clock, retention
        self._seen_until = -1  # a new server looks at every job once more, which is safe
        self._failed: list[Finished] = []
        self._rounds = 0
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="cleaner", daemon=True).start()

    def stop(self) -> None:
        """It does not wait: a deletion may be slow, and the next server finishes it."""
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.wait(EVERY):
            try:
                self.clean()
            except Exception as error:
                known = isinstance(error, FairgpuError | OSError)
                log.warning("cannot clean up", exc_info=not known, extra={"fields": {"error": str(error)}})

    def clean(self) -> None:
        self._store.must_lead()
        with self._store.snapshot() as db:
            in_use = cleanup.snapshots_in_use(db)
        self._executor.snapshots.sweep(in_use)
        if self._retention is not None:
            self._prune(self._clock.now() - self._retention)

    def _prune(self, until: int) -> None:
        with self._store.snapshot() as db:
            due = list(starmap(Finished, cleanup.ended_between(db, self._seen_until, until)))
        self._rounds += 1
        retry = self._rounds % RETRY_ROUNDS == 0
        due, failed = (due + self._failed, []) if retry else (due, list(self._failed))
        for start in range(0, len(due), BATCH):
            if self._stopping.is_set():
                return
            self._store.must_lead()
            for job, why in self._executor.prune(due[start : start + BATCH]).items():
                log.warning("cannot delete a job's files", extra={"fields": {"job": job.id, "error": why}})
                failed.append(job)
        self._seen_until, self._failed = until, failed
