"""The further facts that the core takes about jobs that belong to an engine such as Slurm. See lifecycle.py."""

from collections.abc import Mapping

from fairgpu.core import lifecycle
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Attempt, Change, Job, Outcome, Phase, State
from fairgpu.core.scheduler import Scheduler
from fairgpu.spec import Held


class EngineScheduler(Scheduler):
    """A scheduler that also keeps the books for what an engine decides. It plans just as its base does."""

    def set_watched(self, job: Job, watched: bool) -> None:
        """A running job that ceases to be watched has the minimum runtime that it would have had from its start."""
        if job.watched == watched or job.ended is not None:
            return
        if attempt := job.attempt:
            with self._recounting(attempt):
                job.watched, attempt.governed_since = watched, self.now
        else:
            job.debt = 0
            with self._requeueing(job):
                job.watched, job.queued_at = watched, self.now

    def bar(self, job: Job, reason: str | None) -> None:
        """Like a hold, but with its own reason. None lifts the bar."""
        if job.barred == reason or job.ended is not None:
            return
        with self._requeueing(job):
            job.barred = reason

    def set_at_once(self, array: Array, at_once: int | None) -> None:
        if array.at_once != at_once:
            self.eligibility.set_limit(array, at_once)
            self._take_back_turns(array.id)
            if task := next(iter(array.tasks.values()), None):
                self._emit(Change.REVISED, task)  # An array is stored with its tasks.

    def adopt(
        self,
        job: Job,
        held: Mapping[str, Held],
        ago: int = 0,
        ended_ago: int | None = None,
        outcome: Outcome = Outcome.COMPLETED,
        exit_code: int | None = None,
    ) -> Attempt:
        """Enter a run of an unfinished job that began without us. One that has ended leaves the job's state alone."""
        start, other = self.now - ago, job.attempt
        end = None if ended_ago is None else max(self.now - ended_ago, start)
        if job.ended is not None or (other and end is None):
            raise lifecycle.IllegalMove(f"job {job.label} is {job.state}, and cannot adopt that run")
        if not other:
            self.waiting.remove(job)
        pool = self._pool_of({name: there.gpus for name, there in held.items()}, job.request.pool)
        self.waiting.note_run(job, pool.name, start, end, self.now)
        min_runtime = job.request.min_runtime if pool.ledger.can_fund(job.request) else 0
        attempt = lifecycle.adopt(job, held, start, min_runtime, live=end is None)
        attempt.pool, attempt.governed_since = pool.name, self.now
        self._emit(Change.ADOPTED, job, attempt)
        if end is None:
            self._hold(attempt)
            self.eligibility.track(job)
            self._take_back_turns(job.array)
            self.running(attempt, ago)
        else:
            lifecycle.end(attempt, end, outcome, exit_code)
            pool.ledger.enter(attempt)
            if not other:
                self.waiting.add(job, self.now)
        return attempt

    def allocate(self, attempt: Attempt, held: Mapping[str, Held]) -> None:
        """Replace what the attempt holds with what the engine really gave it, and charge for that from its start."""
        if attempt.phase is not Phase.ENDED and not attempt.has(held):
            with self._recounting(attempt):
                attempt.allot(held)

    def shrink(self, attempt: Attempt, held: Mapping[str, Held]) -> Attempt:
        """Continue a running attempt as one that holds less, since an attempt is charged alike from start to end.

        The new one inherits the unsaved work, and only what is left of the minimum runtime.
        """
        protection = max(attempt.protected_until - self.now, 1) if attempt.funded else 0
        unsaved_since = attempt.unsaved_since(self.now)
        self.ended(attempt, 0, noticed=False, outcome=Outcome.COMPLETED, fate=State.QUEUED)
        rest = self.adopt(attempt.job, held)
        with self._recounting(rest):
            rest.min_runtime, rest.saved = protection, unsaved_since
        return rest

    def decline(self, attempt: Attempt, message: str) -> None:
        """The engine would not start the attempt. It costs nothing, and the job is tried again after a pause."""
        if attempt.phase is Phase.ENDED or attempt.running_since is not None:
            return
        job = attempt.job
        self.pools[attempt.pool].withdraw(attempt)
        self._surcharges.declined(attempt)
        self._emit(Change.DECLINED if lifecycle.decline(attempt) else Change.ENDED, job, attempt)
        self.eligibility.track(job)
        if job.cancelled:
            self._finish(job, State.CANCELLED, self.now)
        else:
            lifecycle.move_job(job, State.QUEUED)
            self.waiting.pause(job, message, attempt.made_room, self.now)
            self.waiting.add(job, self.now)

    def conclude(self, job: Job, state: State, ago: int = 0) -> None:
        """Record that a reported job, which has no live attempt, reached this final state."""
        if job.ended is not None:
            return
        if job.attempt or not job.reported or state not in lifecycle.FINAL:
            raise lifecycle.IllegalMove(f"job {job.label} cannot be concluded as {state} while it is {job.state}")
        self._surcharges.withdrawn(job, self.now)
        self.waiting.remove(job)
        at = max(self.now - ago, job.submitted)
        job.delay = min(job.delay, at - job.submitted)
        self._finish(job, state, at)

    def _take_back_turns(self, array: int | None) -> None:
        for task in self.eligibility.surplus(array):
            self.waiting.remove(task)
            self.waiting.add(task, self.now)
