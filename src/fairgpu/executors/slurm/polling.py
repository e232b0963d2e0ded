"""Keeps a copy of the cluster fresh, at a bounded cost to this machine and to Slurm's controller.

The whole queue is read when a hint says that it changed, for as long as that is affordable. When it is not, only the
newest and the running jobs, and those that waited for a job that has just ended, are read, since starts wait for those.
"""

import re
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import NamedTuple

from fairgpu.executors.cpu_time import cpu_time
from fairgpu.executors.slurm import reading
from fairgpu.executors.slurm.hints import EVERYTHING, NOTHING, OF_JOBS, Hints, News
from fairgpu.executors.slurm.queue import Queue, counts_gpus
from fairgpu.executors.slurm.records import FINAL, Cluster, SlurmJob

_BURST = 0.5  # So many seconds of CPU time may be saved up.
_COSTLY = 0.1  # A reading of the whole queue that takes this long would delay a start.
_FEW = 8  # Up to so many jobs are cheaper to read one by one from a long queue.
_NEWEST = 200
_SETTINGS_EVERY = 30
_LONGEST_WAIT = 60
_DEPENDENCY_LAG = 10  # Slurm may take so many seconds to notice that a dependency is met.


class Pace(NamedTuple):
    tick: float  # Hints are read this often.
    share: float  # Whole readings may take this part of a core, and so may partial ones.
    at_rest: float  # Time alone changes some things, so the queue is read this often with no hint, if that is cheap.


GOVERNING, WATCHING = Pace(0.25, 0.025, 1), Pace(1, 0.01, 5)


class _Allowance:
    """Limits the CPU time of one kind of work, with the commands that it runs."""

    def __init__(self) -> None:
        self.cost, self.done_at = 0.0, -inf
        self._left, self._counted_at = _BURST, time.monotonic()
        self._recent: deque[float] = deque(maxlen=3)

    def allows(self, share: float, on_credit: bool = False) -> bool:
        now = time.monotonic()
        self._left, self._counted_at = min(self._left + (now - self._counted_at) * share, _BURST), now
        return self._left >= (0 if on_credit else min(self.cost, _BURST))

    @contextmanager
    def spending(self) -> Iterator[None]:
        began, used = time.monotonic(), cpu_time()
        yield
        self.done_at = time.monotonic()
        # Other threads' commands are counted too, and must not make a short queue pass for a long one.
        self._recent.append(min(cpu_time() - used, self.done_at - began))
        self.cost = min(self._recent)
        self._left = max(self._left - self.cost, -self.cost)


class Poller:
    def __init__(self) -> None:
        self.cluster, self.hints = Cluster({}, {}, {}), Hints()
        self.whole_at = -inf  # The whole queue was last read at this time, on Slurm's clock.
        self._queue, self._whole, self._partial = Queue(), _Allowance(), _Allowance()
        self._unread = EVERYTHING
        self._is_stale = True  # Only a whole reading would show all that has happened.
        self._has_cancels = False  # That reading is then urgent, or others might be stopped for a job that is gone.
        self._settings_at, self._dependants_at, self._next_id = -inf, -inf, 0

    def doubt(self, news: News = EVERYTHING) -> None:
        self._unread |= news

    def poll(self, pace: Pace, asked: Collection[str], followed: Collection[str]) -> News:
        """Bring `cluster` up to date, and always the jobs that were `asked` for. Return the latest hints."""
        self._unread |= (news := self.hints.read())
        unread, now = self._unread, time.monotonic()
        is_costly = self._whole.cost > _COSTLY
        self._is_stale |= bool(unread & (News.RUNS | News.EDITS if is_costly else OF_JOBS) or asked)
        self._has_cancels |= News.CANCELS in unread
        self._read_layout(unread if now - self._settings_at < _SETTINGS_EVERY else EVERYTHING)
        self._unread &= OF_JOBS

        share = pace.share / 2 if is_costly else pace.share  # Partial readings then do the urgent work.
        rest = min(max(pace.at_rest, 2 * self._whole.cost / share), _LONGEST_WAIT)
        is_due = now - self._whole.done_at > rest or (self._whole.allows(share, self._has_cancels) and self._is_stale)
        if is_costly and not is_due and now > self._dependants_at + pace.at_rest and self._partial.allows(pace.share):
            asked, self._dependants_at = {*asked, *self._dependants()}, now
        is_urgent = bool(asked) or bool(unread & (News.SUBMISSIONS | News.RUNS) and self._partial.allows(pace.share))
        may_wait = is_costly and now - self._whole.done_at < 2 * rest
        if unread == EVERYTHING or (is_due and not (is_urgent and may_wait)):
            self._read_whole()
        elif is_urgent:
            self._read_part(unread, {*asked}, followed)
        return news

    def _dependants(self) -> Iterator[str]:
        """Yield the jobs that still seem to wait for a job, or a whole array, that has just ended."""
        jobs, since = self.cluster.jobs.values(), self.hints.now() - _DEPENDENCY_LAG
        if ended := {job.reference for job in jobs if job.state in FINAL and (job.ended or 0) > since}:
            unfinished = {job.id.partition("_")[0] for job in jobs if job.state not in FINAL}
            ended |= {id.partition("_")[0] for id in ended} - unfinished
            for job in jobs:
                if job.dependency and ended.intersection(re.findall(r":([0-9_]*[0-9])(?:_\*)?\(unf", job.dependency)):
                    yield job.reference.partition("_")[0]

    def _read_layout(self, unread: News) -> None:
        if News.SETTINGS in unread:
            self._read_config()
            self.cluster, self._settings_at = replace(self.cluster, bookings=reading.read_bookings()), time.monotonic()
        if unread & (News.PARTITIONS | News.NODES):
            self.cluster = replace(self.cluster, partitions=reading.read_partitions())
        if News.NODES in unread:
            self.cluster = replace(self.cluster, nodes=reading.read_nodes())

    def _read_config(self) -> None:
        self.cluster = replace(self.cluster, config=reading.read_config())
        self._queue.shows_gpus = counts_gpus(self.cluster.config)

    def _read_whole(self) -> None:
        began, next_id = self.hints.now(), self._known_next_id()
        with self._whole.spending():
            self.cluster = replace(self.cluster, jobs=self._queue.read(), nodes=reading.read_nodes())
        self.whole_at, self._next_id, self._unread, self._is_stale = began, next_id, NOTHING, False
        self._has_cancels = False

    def _read_part(self, unread: News, ids: set[str], followed: Collection[str]) -> None:
        jobs = self.cluster.jobs
        with self._partial.spending():
            if News.SUBMISSIONS in unread:
                self._read_config()
                newest = range(self._next_id, self._known_next_id())
                ids.update(str(id) for id in newest[-_NEWEST:] if str(id) not in jobs)
                self._is_stale |= not 0 < len(newest) <= _NEWEST
            if News.RUNS in unread:
                ids.update(followed)
                ids.update(job.reference for job in jobs.values() if job.state != "PENDING" and job.state not in FINAL)
            fresh: dict[str, SlurmJob] = {}
            for some in [[id] for id in ids] if len(ids) <= _FEW else [list(ids)]:
                fresh |= self._queue.read(some)
        gone = [id for id in jobs.keys() - fresh.keys() if id in ids or id.replace("+", "_").partition("_")[0] in ids]
        fresh = {**jobs, **fresh}
        for id in gone:
            del fresh[id]
        self.cluster, self._unread = replace(self.cluster, jobs=fresh), NOTHING
        if News.SUBMISSIONS in unread:
            self._next_id = self._known_next_id()

    def _known_next_id(self) -> int:
        return int(self.cluster.config.get("NEXT_JOB_ID", 1))
