"""Follows each attempt whose job has left the queue, and reports its start and its end with Slurm's own times."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from fairgpu.core.model import Outcome, State
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import Declined, Ended
from fairgpu.executors.slurm.allocations import from_totals, read_allocations
from fairgpu.executors.slurm.attempts import Attempt, Shared, Stage, soonest
from fairgpu.executors.slurm.history import Past, has_database, read_past
from fairgpu.executors.slurm.outcomes import PastRun, fate_of, run_of
from fairgpu.executors.slurm.output.outputs import Outputs
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.records import FINAL, LIVE, Parts, SlurmJob, parts_of
from fairgpu.executors.slurm.stopping.graces import Graces
from fairgpu.executors.slurm.stopping.stops import Status, Stops
from fairgpu.executors.slurm.stopping.submission import TOO_LATE
from fairgpu.text import some

log = logging.getLogger(__name__)

_OF_THE_WRAPPER = (124, 126, 127)  # With these statuses, our wrapper may have said why it ended the job.
SLOW_END = 2  # An end that takes more seconds than this is explained.
STOP_POLL = 1  # A stop is looked at this often, which also resumes it if its process has died.
RECORD_LAG = 4  # The database may need so many seconds to learn of a requeue.
LONGEST_OUTAGE = 120  # Resources that are known to be free wait at most so many seconds for the database to answer.


class Runs:
    def __init__(self, shared: Shared, stops: Stops, outputs: Outputs, graces: Graces) -> None:
        self._shared, self._stops, self._outputs, self._graces = shared, stops, outputs, graces
        self._ends: dict[Attempt, Ended] = {}

    def step(self) -> float | None:
        """Return the seconds until the next step, or None if that can wait for news."""
        self._stops.tidy()
        attempts = self._shared.at(Stage.LEFT)
        if due := [attempt for attempt in attempts if self._is_due(attempt)]:
            try:
                self._look(due)
            finally:
                self._report_ends()
        now = time.monotonic()
        return soonest(each.look_at and max(each.look_at - now, 0) for each in attempts if each.stage is Stage.LEFT)

    def _is_due(self, attempt: Attempt) -> bool:
        if attempt.asked or (attempt.look_at is not None and attempt.look_at <= time.monotonic()):
            return True
        if attempt.unsettled_since is not None:
            return False
        # The last reading of all jobs may be older than our own, so it only tells which ones to read again.
        return not _is_live(attempt, parts_of(self._shared.cluster.jobs, attempt.reference))

    def _look(self, attempts: list[Attempt]) -> None:
        now = time.monotonic()
        for attempt in attempts:  # Each will be looked at again, even if Slurm does not answer.
            attempt.asked, attempt.unsettled_since = False, attempt.unsettled_since or now
            attempt.look_at = now + min(0.05 + (now - attempt.unsettled_since) / 10, 1)
        # A stop is read first, since it may requeue a job that has ended just before it says that it is over.
        stops = {attempt: self._stops.status(attempt.id) for attempt in attempts if attempt.stop_reason is not None}
        jobs = read_jobs({attempt.reference for attempt in attempts})
        found = {attempt: parts_of(jobs, attempt.reference) for attempt in attempts}
        current = {attempt: parts for attempt, parts in found.items() if _is_current(attempt, parts)}
        new = (parts for attempt, parts in current.items() if not attempt.announced)
        allocations = read_allocations([part for parts in new for part in parts])
        forgotten = []
        for attempt, parts in found.items():
            stop = attempt.stop = stops.get(attempt)
            run = run_of(parts, (allocations.get(part.id) or from_totals(part) for part in parts)) if parts else None
            if _is_live(attempt, parts):
                self._follow(attempt, parts, run)
            elif _is_ending(attempt, parts):
                self._explain_end(attempt, parts)
            elif stop and not stop.over and now < (attempt.awaited_since or now) + LONGEST_OUTAGE:
                attempt.awaited_since = attempt.awaited_since or now
                self._shared.stall(attempt, stop.problem)
            elif attempt in current:
                self._end(attempt, run, fate_of(parts[0]))
            else:
                forgotten.append(attempt)
        if forgotten:
            self._look_up(forgotten, jobs)

    def _follow(self, attempt: Attempt, parts: Parts, run: PastRun | None) -> None:
        if attempt.stop_reason is not None and not attempt.stop and self._shared.governs(parts[0]):
            self._stops.begin(attempt.launch, parts[0].restarts, attempt.stop_reason)
        if any(part.state == "CONFIGURING" for part in parts):
            is_slow = _unsettled_for(attempt) > SLOW_END
            self._shared.stall(attempt, "Slurm is still preparing its nodes." if is_slow else None)
        elif run:
            self._announce(attempt, run)
            self._outputs.follow(attempt.launch)
            self._shared.stall(attempt, attempt.stop.problem if attempt.stop else None)
            attempt.unsettled_since = None
            if attempt.stop_reason is None:
                self._graces.follow(attempt.launch)
                attempt.look_at = None
            else:
                attempt.look_at = time.monotonic() + STOP_POLL

    def _explain_end(self, attempt: Attempt, parts: Parts) -> None:
        if _unsettled_for(attempt) > SLOW_END:
            nodes = some(sorted({node for part in parts for node in part.nodes})) or "its nodes"
            self._shared.stall(attempt, f"Slurm is waiting for its last processes, or the epilog, on {nodes}.")

    def _look_up(self, attempts: list[Attempt], jobs: Mapping[str, SlurmJob]) -> None:
        """The controller forgets a run when its job is requeued, and the whole job some minutes after its end."""
        config, now = self._shared.cluster.config, time.monotonic()
        pasts: Mapping[str, Past] | None = None
        try:
            pasts = read_past({attempt.reference for attempt in attempts}, config, jobs)
        except FairgpuError as error:
            log.warning("Cannot read how job %s ended: %s", some([each.reference for each in attempts]), error)
        for attempt in attempts:
            parts, past = parts_of(jobs, attempt.reference), (pasts or {}).get(attempt.reference)
            run = past.runs.get(attempt.restarts or 0) if past else None
            if not parts and past and past.ended and max(past.runs, default=0) <= (attempt.restarts or 0):
                fate = past.ended[0]
            else:
                fate = State.QUEUED  # Whatever followed is reported with the job.
            if run and run.ended is not None:
                self._end(attempt, _as_it_will_be(run, attempt, parts) if has_database(config) else run, fate)
                continue
            attempt.sought_since = attempt.sought_since or now
            patience = LONGEST_OUTAGE if pasts is None and not parts else RECORD_LAG * has_database(config)
            if now >= attempt.sought_since + patience or (past and past.ended and not parts):
                self._end_unrecorded(attempt, parts, run, fate)

    def _end_unrecorded(self, attempt: Attempt, parts: Parts, run: PastRun | None, fate: State) -> None:
        """A requeue sets the time of submission, within a second or so of the run's end."""
        was_requeued = bool(parts) and parts[0].restarts > (attempt.restarts or 0)
        ended = parts[0].submitted if was_requeued else int(self._shared.now())
        outcome = Outcome.REQUEUED if was_requeued else Outcome.LOST
        if run is None and (attempt.announced or attempt.launch.has_run):
            run, attempt.announced = PastRun(0, {}, None, outcome, None), True
        self._end(attempt, run and run._replace(ended=ended, outcome=outcome, exit_code=None), fate)

    def _announce(self, attempt: Attempt, run: PastRun) -> None:
        if not attempt.announced:
            pools = self._shared.pools
            attempt.running = run.started, {node: pools.held(node, *each) for node, each in run.allocations.items()}
            self._shared.announce(attempt)

    def _end(self, attempt: Attempt, run: PastRun | None, fate: State) -> None:
        id, was_stopped = attempt.id, attempt.stop_reason is not None
        if run is None or run.ended is None:
            outcome = Outcome.CANCELLED if fate is State.CANCELLED else Outcome.LOST
            never_ran = Ended(id, None, was_stopped, launched=False, outcome=outcome, fate=fate)
            is_declined = fate is State.QUEUED and not was_stopped
            self._shared.finish(attempt, Declined(id, "It left Slurm's queue unstarted.") if is_declined else never_ran)
            return
        self._announce(attempt, run)
        stop = attempt.stop or Status()
        exit_code = run.exit_code if stop.exit_code is None else stop.exit_code
        attempt.ended_at = run.ended
        self._ends[attempt] = Ended(id, exit_code, stop.noticed, done=stop.done, outcome=run.outcome, fate=fate)

    def _report_ends(self) -> None:
        ends, self._ends = self._ends, {}
        if ends:
            self._outputs.finish(*(attempt.id for attempt in ends))
        for attempt, end in ends.items():
            if attempt.launch.payload.command and end.outcome is Outcome.FAILED and end.exit_code in _OF_THE_WRAPPER:
                remark = self._outputs.last_remark(attempt.id)
                end = replace(end, outcome=Outcome.TIMEOUT) if remark == TOO_LATE else replace(end, message=remark)
            self._shared.finish(attempt, end)


def _as_it_will_be(run: PastRun, attempt: Attempt, parts: Parts) -> PastRun:
    """When a job is requeued after its exit, the database soon moves the run's end to the moment of the requeue."""
    is_requeued = bool(parts) and parts[0].restarts == (attempt.restarts or 0) + 1
    is_stale = is_requeued and attempt.stop_reason is not None and run.outcome in (Outcome.COMPLETED, Outcome.FAILED)
    return run._replace(ended=max(run.ended or 0, parts[0].submitted)) if is_stale else run


def _is_current(attempt: Attempt, parts: Parts) -> bool:
    """Whether the controller still shows the attempt's run, be it live or ended."""
    if not parts or parts[0].restarts != attempt.restarts:
        return False
    return all(part.state in LIVE or part.state in FINAL for part in parts) or _is_live(attempt, parts)


def _is_live(attempt: Attempt, parts: Parts) -> bool:
    return any(part.state in LIVE and part.restarts == attempt.restarts for part in parts)


def _is_ending(attempt: Attempt, parts: Parts) -> bool:
    """Slurm counts a requeue at once, while the run's processes may still be there."""
    own = (attempt.restarts, (attempt.restarts or 0) + 1)
    is_completing = any(part.state in ("COMPLETING", "STAGE_OUT") and part.restarts in own for part in parts)
    return is_completing and not _is_live(attempt, parts)


def _unsettled_for(attempt: Attempt) -> float:
    return time.monotonic() - (attempt.unsettled_since or time.monotonic())
