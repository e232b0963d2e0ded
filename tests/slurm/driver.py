"""Plays the controller and the watcher for a Governor, so that a test chooses what starts, where and when."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

from fairgpu.errors import FairgpuError
from fairgpu.executors.base import AttemptId, Declined, Ended, Launch, Prepared
from fairgpu.executors.slurm.governor import Governor
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.reading import read_cluster, read_partitions
from fairgpu.executors.slurm.records import parts_of
from fairgpu.executors.slurm.refusals import Refusals
from fairgpu.executors.slurm.translation import job_seen
from tests.support.waiting import eventually


class Driver:
    def __init__(self, folder):
        self.seen, self.launches, self.commits = [], {}, True
        self._seen_at = []
        self._woken, self._closed = threading.Event(), False
        self.cluster = read_cluster()
        self.refusals = Refusals()
        self.governor = Governor(folder, self._observe, lambda *_: self._woken.set(), self.refusals)
        self.governor.govern({"h100"})
        self.governor.update(self.cluster)
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()

    def close(self):
        self._closed = True
        self._woken.set()
        self._thread.join()
        self.governor.close()

    def plan(self, reference, *nodes, **options):
        """Return a launch of the job as it is now."""
        parts = parts_of(read_jobs([reference]), reference)
        spec = job_seen(parts, self.cluster, Pools(self.cluster), 0, False).spec
        slots = dict.fromkeys(nodes, tuple(range(spec.request.each.gpus)))
        launch = Launch(AttemptId(len(self.launches) + 1, 1), spec.request, spec.payload, slots, grace=1)
        self.launches[launch.id] = replace(launch, **options)
        return self.launches[launch.id]

    def start(self, reference, *nodes, **options):
        return self.repeat(self.plan(reference, *nodes, **options))

    def repeat(self, launch):
        self.launches[launch.id] = launch
        self.governor.start(launch)
        return launch.id

    def explain(self, reasons):
        eventually(lambda: self.cluster.jobs.keys() >= reasons.keys())
        self.governor.explain(reasons)

    def stop(self, id):
        self.governor.stop(self.launches[id], "preempted")

    def find(self, kind, id=None):
        return next((each for each in self.seen if isinstance(each, kind) and (id is None or each.id == id)), None)

    def wait(self, kind, id, timeout=60):
        """Return the attempt's first observation of this kind. It fails at once if the attempt ends without one."""
        eventually(lambda: self.find((kind, Ended, Declined), id), timeout)
        assert self.find(kind, id), self.seen
        return self.find(kind, id)

    def moment(self, seen):
        """When a start or an end happened. Its age counts from its report."""
        return round(next(at for at, each in self._seen_at if each is seen) - seen.age)

    def _observe(self, seen):
        self._seen_at.append((time.time(), seen))
        if isinstance(seen, Prepared) and self.commits:
            self.repeat(replace(self.launches[seen.id], handles=seen.handles))
        elif isinstance(seen, Ended | Declined):
            self.governor.forget(seen.id)
        self.seen.append(seen)

    def _watch(self):
        while not self._closed:
            self._woken.wait(0.25)
            self._woken.clear()
            with suppress(FairgpuError):
                self.cluster = replace(self.cluster, jobs=read_jobs(), partitions=read_partitions())
                self.governor.update(self.cluster)
