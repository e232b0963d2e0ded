"""The reports of jobs that wait for a step. A report leaves only once a step that took it has committed."""

import logging
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from fairgpu.executors.base import HistorySeen, JobSeen, OfJob
from fairgpu.units import SECOND

log = logging.getLogger("fairgpu")

BATCH = 500  # A step takes so many reports, so that requests are answered in between.
LONG_AGO = 60.0  # A job that ended so many seconds before we first heard of it is history, and not news.


class Heard(NamedTuple):
    """A report, and the time from which its ages count."""

    at: int
    seen: OfJob
    is_history: bool = False  # It waits until there is no news.

    def time(self, age: float) -> int:
        return self.at - max(round(age * SECOND), 0)


class Backlog:
    def __init__(self) -> None:
        self._news: deque[Heard] = deque()
        self._history: deque[Heard] = deque()
        self._taken: list[Heard] = []
        self._limit = BATCH
        self._poisoned: set[str] = set()

    def __len__(self) -> int:
        return len(self._news) + len(self._history)

    def add(self, reports: Iterable[Heard]) -> None:
        for heard in reports:
            if not self._poisoned or _gist(heard.seen) not in self._poisoned:
                (self._history if heard.is_history else self._news).append(heard)

    def take(self) -> list[Heard]:
        for queue in self._news, self._history:
            # A mark goes in a step of its own, since the reports before it may be put off.
            while queue and len(self._taken) < self._limit and not (self._taken and type(queue[0].seen) is HistorySeen):
                self._taken.append(queue.popleft())
        return self._taken

    def committed(self, put_off: list[Heard]) -> None:
        self._limit = min(self._limit + len(self._taken), BATCH)
        self._return(put_off)

    def failed(self, by_bug: bool, culprit: Heard | None) -> None:
        """After a bug, take fewer until one report fails alone. That one is ignored until its job changes."""
        taken = self._taken
        if by_bug and taken:
            self._limit = max(len(taken) // 2, 1)
            if culprit := culprit or (taken[0] if len(taken) == 1 else None):
                log.error(
                    "a report is ignored, since it fails", extra={"fields": {"report": repr(culprit.seen)[:2000]}}
                )
                self._poisoned.add(_gist(culprit.seen))
                taken = [heard for heard in taken if heard is not culprit]
        self._return(taken)

    def _return(self, reports: list[Heard]) -> None:
        for heard in reversed(reports):
            (self._history if heard.is_history else self._news).appendleft(heard)
        self._taken = []


def _gist(seen: OfJob) -> str:
    """What stays the same when a report is repeated."""
    if not isinstance(seen, JobSeen):
        return repr(seen)
    runs = [(run.handles, run.end is None) for run in seen.runs]
    return repr((seen.user, seen.reference, seen.spec, seen.watched, seen.barred, runs, seen.ended and seen.ended[0]))
