"""The half of the Slurm executor that acts. Its calls never block, since two threads of its own do the work.

One thread works the gate, and writes comments when it has time to spare. The other follows runs, which can mean waiting
for the accounting database.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from fairgpu.errors import FairgpuError
from fairgpu.executors.base import AttemptId, Launch, Observation, Stalled
from fairgpu.executors.slurm.attempts import Attempt, Shared, Stage, soonest
from fairgpu.executors.slurm.comments import Comments
from fairgpu.executors.slurm.output.outputs import Outputs
from fairgpu.executors.slurm.records import Cluster, parts_of
from fairgpu.executors.slurm.refusals import Refusals
from fairgpu.executors.slurm.runs import Runs
from fairgpu.executors.slurm.starts import Starts
from fairgpu.executors.slurm.stopping.graces import Graces
from fairgpu.executors.slurm.stopping.stops import Stops

log = logging.getLogger(__name__)

RETRY = 1  # A step that failed is taken again after so many seconds.


class Governor:
    def __init__(
        self,
        folder: Path,
        report: Callable[[Observation], None],
        read_again: Callable[..., None],
        refusals: Refusals,
        now: Callable[[], float] = time.time,
    ) -> None:
        """`read_again` takes references and must not block, and `now` is Slurm's clock."""
        self._shared = Shared(report, read_again, refusals, now)
        self.outputs, self._graces, self._stops = Outputs(folder, report), Graces(report), Stops(folder)
        self._starts, self._comments = Starts(self._shared, self.outputs.mark), Comments(self._shared)
        self._runs = Runs(self._shared, self._stops, self.outputs, self._graces)
        self._references: dict[AttemptId, str] = {}
        self._starting = _Worker("slurm-starts", self._start_jobs)
        self._following = _Worker("slurm-runs", self._runs.step)

    def govern(self, partitions: Collection[str]) -> None:
        """The server was told to govern these."""
        self._shared.governed = frozenset(partitions)
        self._starting.wake()

    def update(self, cluster: Cluster) -> None:
        """Take each reading, before its jobs are reported. Nothing is done before the first."""
        self._shared.cluster = cluster
        for worker in self._starting, self._following:
            worker.begin()
            worker.wake()

    def start(self, launch: Launch) -> None:
        self._request(launch, self._stops.reason(launch.id))

    def stop(self, launch: Launch, reason: str) -> None:
        self._stops.ask(launch.id, reason)
        self._request(launch, reason)

    def forget(self, attempt: AttemptId) -> None:
        reference = self._references.pop(attempt, None)
        if reference and (known := self._shared.attempts.get(reference)) and known.id == attempt:
            del self._shared.attempts[reference]
        self._stops.forget(attempt)

    def explain(self, reasons: Mapping[str, str]) -> None:
        self._comments.explain(reasons)
        self._starting.wake()

    def close(self) -> None:
        for worker in self._starting, self._following:
            worker.close()
        for part in self._starts, self.outputs, self._graces:
            part.close()

    def _request(self, launch: Launch, stop_reason: str | None) -> None:
        shared, reference = self._shared, launch.payload.reference
        assert reference, "every job on Slurm was reported from there"
        attempt = shared.attempts.get(reference)
        if attempt is None or attempt.id != launch.id:
            stage, planned = Stage.LEFT if launch.has_run else Stage.WAITING, parts_of(shared.cluster.jobs, reference)
            attempt = shared.attempts[reference] = Attempt(launch, reference, stage, planned, stop_reason)
            self._references[launch.id] = reference
        elif attempt.end:
            if attempt.running and not launch.has_run:
                shared.announce(attempt)
            shared.finish(attempt, attempt.end)
        elif attempt.stalled:
            shared.report(Stalled(attempt.id, attempt.stalled))
        attempt.launch, attempt.stop_reason = launch, attempt.stop_reason if stop_reason is None else stop_reason
        attempt.announced, attempt.asked = launch.has_run, True
        (self._starting if attempt.stage is Stage.WAITING else self._following).wake()

    def _start_jobs(self) -> float | None:
        waiting = self._shared.at(Stage.WAITING)
        try:
            wait = self._starts.step()
        finally:
            if left := [attempt.reference for attempt in waiting if attempt.stage is Stage.LEFT]:
                self._following.wake()
                self._shared.read_again(*left)
        if self._starts.is_busy or self._is_wanted():
            return wait
        return soonest([wait, self._comments.step(self._is_wanted)])

    def _is_wanted(self) -> bool:
        return any(attempt.asked for attempt in self._shared.at(Stage.WAITING))


class _Worker:
    """Takes a step whenever it is woken, or after as many seconds as the last step returned."""

    def __init__(self, name: str, step: Callable[[], float | None]) -> None:
        self._step, self._woken, self._closing = step, threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def begin(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        """A command that hangs is not waited for. Whatever it leaves behind is tidied at the next start."""
        self._closing.set()
        self.wake()
        if self._thread.ident is not None:
            self._thread.join(5)

    def _run(self) -> None:
        last_failure = ""
        while True:
            self._woken.clear()
            if self._closing.is_set():
                return
            try:
                wait, last_failure = self._step(), ""
            except Exception as error:
                if repr(error) != last_failure:
                    log.warning("Will try again: %s", error, exc_info=not isinstance(error, FairgpuError))
                wait, last_failure = 0, repr(error)
                self._closing.wait(RETRY)
            self._woken.wait(wait)
