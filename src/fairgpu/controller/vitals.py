"""What the controller counts as it goes, from when this server took the lead."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from fairgpu.core.model import Attempt, Change, Event, Outcome
from fairgpu.health.repair_rules import Repair
from fairgpu.units import SECOND, WHOLE

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_PREEMPTIONS = {Outcome.PREEMPTED: "job", Outcome.DRAINED: "drain"}


class Vitals:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = ours = CollectorRegistry()
        self._steps = Histogram("fairgpu_step_seconds", "How long each step took.", buckets=_SECONDS, registry=ours)
        self._failures = Counter("fairgpu_step_failures", "Steps that failed.", registry=ours)
        self._notices = Counter("fairgpu_preemptions", "Notices, for a job or a drain.", ["cause"], registry=ours)
        self._ends = Counter("fairgpu_attempts_ended", "Attempts that ended.", ["outcome"], registry=ours)
        self._repairs = Counter("fairgpu_repairs", "Repairs that ended.", ["needed_person"], registry=ours)
        self._lost = Counter(
            "fairgpu_lost_gpu_seconds",
            "GPU time whose progress a stop threw away.",
            ["pool", "budget", "funding"],
            registry=ours,
        )
        self._committed = time.monotonic()
        age = Gauge("fairgpu_last_commit_age_seconds", "An idle server commits nothing.", registry=ours)
        age.set_function(lambda: time.monotonic() - self._committed)
        # Prometheus sees no increase in a series that first appears at 1.
        ends = [outcome for outcome in Outcome if outcome is not Outcome.RUNNING]
        for counter, values in (
            (self._notices, _PREEMPTIONS.values()),
            (self._ends, ends),
            (self._repairs, ("no", "yes")),
        ):
            for value in values:
                counter.labels(value)

    def expect_losses(self, payers: Iterable[tuple[str, ...]]) -> None:
        """It starts a series at 0 for each pool, budget and funding, so that the first loss shows as an increase."""
        for labels in payers:
            self._lost.labels(*labels)

    @contextmanager
    def step(self) -> Iterator[None]:
        with self._steps.time(), self._failures.count_exceptions():
            yield

    def committed(self, events: Iterable[Event], repairs: Iterable[Repair]) -> None:
        self._committed = time.monotonic()
        losers = set()
        for change, _, attempt in events:
            if attempt and attempt.lost and change in (Change.ENDED, Change.RECLASSIFIED):
                losers.add(attempt)
            if attempt and change is Change.STOP and attempt.cause in _PREEMPTIONS:
                self._notices.labels(_PREEMPTIONS[attempt.cause]).inc()
            elif attempt and change is Change.ENDED:
                self._ends.labels(attempt.outcome).inc()
        for attempt in losers:
            self._count_loss(attempt)
        for repair in repairs:
            if repair.drained is not None and repair.ended is not None:
                self._repairs.labels("yes" if repair.needed_person else "no").inc()

    def _count_loss(self, attempt: Attempt) -> None:
        """The lost work lies just before the stop, so an attempt that became spare work lost that part first."""
        stopped = min(moment for moment in (attempt.notice, attempt.end) if moment is not None)
        spare = 0 if attempt.funded else min(attempt.lost, max(stopped - (attempt.demoted or attempt.start), 0))
        for funding, lost in ("funded", attempt.lost - spare), ("spare", spare):
            self._lost.labels(attempt.pool, attempt.budget, funding).inc(lost * attempt.centigpus / (WHOLE * SECOND))
