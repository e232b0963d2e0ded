"""Remembers the limits that show only when Slurm declines a start, such as an account's GPU minutes.

A declined start costs its job nothing. So without this, a long array at such a limit would keep the GPUs idle while its
tasks were tried one after another, and others would be preempted for each.
"""

import re
import time
from collections import Counter
from operator import attrgetter
from typing import NamedTuple

from fairgpu.executors.slurm.records import LIVE, Cluster, SlurmJob

KEPT_FOR = 300  # Usage also decays with time, so the jobs are tried again after so many seconds.
_NOT_FOLLOWED = re.compile("(Assoc|QOS|Max).*(Minutes|GrpWall|Mem|Billing)")  # limits.py foresees the other limits.
_LIKENESS = attrgetter("user", "account", "qos", "tres", "time_limit")


class _Refusal(NamedTuple):
    reason: str
    account: str
    running: int  # The account had so many running jobs. The end of one may make room.
    until: float


class Refusals:
    """Any thread may call these methods."""

    def __init__(self) -> None:
        self._known: dict[object, _Refusal] = {}

    def note(self, job: SlurmJob, cluster: Cluster) -> None:
        """Slurm would not start this job."""
        if _NOT_FOLLOWED.match(job.reason):
            running, until = _running(cluster)[job.account], time.monotonic() + KEPT_FOR
            self._known[_LIKENESS(job)] = _Refusal(job.reason, job.account, running, until)

    def clear(self) -> None:
        self._known.clear()

    def reached(self, cluster: Cluster) -> dict[str, str]:
        """Say why, for each waiting job that is like one that Slurm has just declined."""
        if not self._known:
            return {}
        now, running = time.monotonic(), _running(cluster)
        for likeness, refusal in self._known.copy().items():
            if refusal.until < now or running[refusal.account] < refusal.running:
                self._known.pop(likeness, None)
        return {
            job.id: f"a limit on its account or QOS in Slurm keeps it back ({found.reason})"
            for job in cluster.jobs.values()
            if job.state == "PENDING" and (found := self._known.get(_LIKENESS(job)))
        }


def _running(cluster: Cluster) -> Counter[str]:
    return Counter(job.account for job in cluster.jobs.values() if job.state in LIVE)
