"""Decides what to report of each job, as readings of the queue and answers from the history come in."""

import logging
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from fairgpu.core.model import State
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import JobGone, JobSeen, Observation, Run, RunEnd
from fairgpu.executors.slurm import history, translation
from fairgpu.executors.slurm.allocations import from_totals, read_allocations
from fairgpu.executors.slurm.annotations import own_comment
from fairgpu.executors.slurm.background import in_background
from fairgpu.executors.slurm.history import Past
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.outcomes import PastRun, fate_of, run_of
from fairgpu.executors.slurm.records import FINAL, LIVE, NAMELESS, Cluster, SlurmJob, handles_of, home_of, parts_of

log = logging.getLogger("fairgpu")

_WAIT_FOR_RUNS = 5  # A job's report waits so many seconds for its earlier runs, so that they arrive in order.
_TRIES = 6  # The database is asked so often, over 15 s, before it is taken to know nothing.
_ENDING = ("COMPLETING", "STAGE_OUT")


@dataclass(frozen=True, slots=True)
class Context:
    cluster: Cluster
    pools: Pools
    governed: frozenset[str]
    limited: Mapping[str, str]  # Slurm's own limits keep these jobs back, for these reasons.
    now: Callable[[], float]

    def is_watched(self, job: SlurmJob) -> bool:
        partitions = job.partitions[:1] if job.state in LIVE else job.partitions
        return self.governed.isdisjoint(map(home_of, partitions))

    def describe(self, past: Past, watched: bool = True) -> JobSeen:
        """Ages count from this moment, so report the result at once."""
        now, leader = self.now(), past.parts[0]
        seen = translation.job_seen(past.parts, self.cluster, self.pools, now, watched, self.limited.get(leader.id))
        runs = tuple(
            Run(
                handles_of(restarts),
                {node: self.pools.held(node, *allocation) for node, allocation in run.allocations.items()},
                max(now - run.started, 0),
                None if run.ended is None else RunEnd(max(now - run.ended, 0), run.outcome, run.exit_code),
            )
            for restarts, run in sorted(past.runs.items())
        )
        if problem := next((part.problem for part in past.parts if part.problem), None):
            seen = replace(seen, barred=f"fairgpu cannot read what Slurm says of it ({problem}): submit it again")
        return replace(seen, runs=runs, ended=past.ended and (past.ended[0], max(now - past.ended[1], 0)))


@dataclass(slots=True)
class _Job:
    user: str
    parts: Sequence[SlurmJob] = ()  # The queue last showed these.
    submitted: int | None = None  # Slurm's own time of submission moves with each requeue.
    runs: dict[int, PastRun] = field(default_factory=dict)
    ended: tuple[State, int] | None = None
    reported: object = None  # This is the last report, without its ages.
    terms: object = None  # Only a change of these is worth a report while the governor follows the job.
    settled: int = 0  # The history has no more to tell of runs with a lower restart count.
    withheld_until: float | None = None
    tries: int = 0

    def cancel_if_waiting_task(self, now: float) -> None:
        """A task that is cancelled before Slurm has split it from its array leaves no trace."""
        if self.parts and self.parts[0].state == "PENDING" and "_" in self.parts[0].id:
            self.parts, self.ended = [replace(self.parts[0], state="CANCELLED")], (State.CANCELLED, int(now))


class JobReports:
    """Only the watcher's thread may call this, but any may ask whether it has a job."""

    def __init__(self, report: Callable[[Observation], None], wake: Callable[[], None]) -> None:
        self.ends: dict[str, int] = {}  # These jobs were reported to have ended then, so the history may skip them.
        self._report, self._wake = report, wake
        self._jobs: dict[str, _Job] = {}
        self._listed: Mapping[str, SlurmJob] = {}
        self._listed_at = 0.0  # The whole queue was last read then.
        self._unreviewed: set[str] = set()
        self._due: dict[str, float] = {}  # These jobs are reviewed again at these times, on Slurm's clock.
        self._questions: dict[str, float] = {}  # The history is asked about these jobs at these times.
        self._answer: tuple[list[str], Future[dict[str, Past]]] | None = None

    def __contains__(self, reference: object) -> bool:
        return reference in self._jobs

    def expect(self, jobs: Mapping[str, str]) -> None:
        for reference, user in jobs.items():
            self._jobs.setdefault(reference, _Job(user))
        self.ends.clear()
        for job in self._jobs.values():
            job.reported = job.terms = None
        self.review_all()

    def repeat(self, reference: str, user: str) -> None:
        """Report the job again after an attempt, which the controller knows without waiting for the history."""
        job = self._jobs.setdefault(reference, _Job(user))
        job.reported, job.withheld_until = None, 0
        self._unreviewed.add(reference)

    def review_all(self) -> None:
        self._unreviewed.update(self._jobs)

    def review(self, ids: Iterable[str]) -> None:
        self._unreviewed.update(id.partition("+")[0] for id in ids)

    def update(self, context: Context, followed: Container[str], whole_at: float, database_lags: bool) -> None:
        listed, before, now = context.cluster.jobs, self._listed, context.now()
        if listed is not before:
            self.review(id for id, job in listed.items() if before.get(id) is not job)
            self.review(before.keys() - listed.keys())
            self._listed = listed
        self.review([reference for reference, at in self._due.items() if at <= now])
        self._take_answer(context, followed, database_lags)

        queued = {reference: parts_of(listed, reference) for reference in sorted(self._unreviewed, key=_in_order)}
        self._note_runs({reference: parts for reference, parts in queued.items() if parts}, followed)
        self._unreviewed.clear()
        for reference, parts in queued.items():
            self._due.pop(reference, None)
            if not parts:
                self._miss(context, reference, reference in followed)
            elif reference not in followed:
                self._tell_queued(context, reference)
            else:
                self._tell_followed(context, reference)
        self._listed_at = whole_at
        self._ask(context.cluster.config)

    def _note_runs(self, queued: Mapping[str, Sequence[SlurmJob]], followed: Container[str]) -> None:
        started: list[SlurmJob] = []
        for reference, parts in queued.items():
            leader, job = parts[0], self._jobs.get(reference)
            if not job or job.user != leader.user or (job.parts and leader.restarts < job.parts[0].restarts):
                job = self._jobs[reference] = _Job(leader.user)
            job.parts, job.ended = parts, None
            job.submitted = min(job.submitted or leader.submitted, leader.submitted)
            if reference not in followed and leader.state in LIVE and leader.restarts not in job.runs:
                started += parts
        allocations = read_allocations(started)
        for reference, parts in queued.items():
            leader, job = parts[0], self._jobs[reference]
            if leader.id in allocations:
                run = run_of(parts, [allocations[part.id] for part in parts])
            elif all(part.state in FINAL for part in parts):
                known = job.runs.get(leader.restarts)
                run = run_of(parts, [known.allocations] if known else map(from_totals, parts))
                job.ended = fate_of(leader), max(part.ended or part.submitted for part in parts)
            else:
                continue
            if run:
                job.runs[leader.restarts] = run

    def _tell_queued(self, context: Context, reference: str) -> None:
        job, now = self._jobs[reference], context.now()
        leader = job.parts[0]
        if any(part.state in _ENDING for part in job.parts):  # Its GPUs are not free yet, and its fate is hidden.
            return
        if not all(_has_ended(job.runs.get(restarts)) for restarts in range(job.settled, leader.restarts)):
            self._questions.setdefault(reference, 0)
            job.withheld_until = now + _WAIT_FOR_RUNS if job.withheld_until is None else job.withheld_until
            if now < job.withheld_until:
                self._due[reference] = job.withheld_until
                return
        else:
            job.withheld_until = None
        if leader.state == "PENDING" and leader.eligible and leader.eligible > now:
            self._due[reference] = leader.eligible
        runs = {restarts: run for restarts, run in job.runs.items() if run.ended or restarts == leader.restarts}
        self._tell(context, job, runs)

    def _tell_followed(self, context: Context, reference: str) -> None:
        """The governor reports the run. The row of a job that is starting or stopping shows mostly our own changes."""
        job = self._jobs[reference]
        if job.parts[0].state in LIVE and job.terms != _terms(context, job.parts[0]):
            self._tell(context, job, {})

    def _tell(self, context: Context, job: _Job, runs: Mapping[int, PastRun]) -> None:
        leader, *others = job.parts
        if job.submitted and job.submitted < leader.submitted:
            leader = replace(leader, submitted=job.submitted)
        try:
            seen = context.describe(Past([leader, *others], runs, job.ended), context.is_watched(leader))
        except Exception:  # One odd job must not hide the others.
            log.exception("a Slurm job cannot be followed", extra={"fields": {"job": leader.id}})
            return
        report = (
            replace(seen, age=0, eligible_age=None, runs=(), ended=None),
            seen.eligible_age is None,
            runs,
            job.ended,
        )
        job.terms = _terms(context, leader)
        if report != job.reported:
            job.reported = report
            self._report(seen)
            if job.ended:
                self.ends[leader.reference] = job.ended[1]

    def _miss(self, context: Context, reference: str, is_followed: bool) -> None:
        """Deal with a job that the controller no longer lists."""
        if is_followed or not (job := self._jobs.get(reference)):
            return
        kept_for = int(context.cluster.config.get("MinJobAge", "0").split()[0])
        is_new = reference not in self._questions
        if is_new and (not kept_for or context.now() - self._listed_at < kept_for):  # Had it run, it would be listed.
            job.cancel_if_waiting_task(context.now())
        if job.ended and is_new:
            self._tell(context, job, {restarts: run for restarts, run in job.runs.items() if run.ended})
            del self._jobs[reference]
        else:
            self._questions.setdefault(reference, 0)

    def _ask(self, config: Mapping[str, str]) -> None:
        now = time.monotonic()
        if not self._answer and (due := [reference for reference, at in self._questions.items() if at <= now]):
            known = {part.id: part for reference in due for part in self._jobs[reference].parts}
            self._answer = due, in_background(lambda: history.read_past(due, config, known), self._wake)

    def _take_answer(self, context: Context, followed: Container[str], database_lags: bool) -> None:
        if not self._answer or not self._answer[1].done():
            return
        (asked, answer), self._answer = self._answer, None
        try:
            found = answer.result()
        except FairgpuError:  # That says nothing of the jobs. The pass over the history logs the fault.
            self._questions.update(dict.fromkeys(asked, time.monotonic() + 10))
            return
        most = _TRIES if history.has_database(context.cluster.config) else 1
        for reference in asked:
            job, past = self._jobs[reference], found.get(reference)
            job.tries += not (database_lags and most > 1)
            past = past if past and job.user in (past.parts[0].user, NAMELESS) else None
            if reference in followed or self._learn(context, reference, past, is_last=job.tries >= most):
                job.tries = 0
                del self._questions[reference]
            else:
                self._questions[reference] = time.monotonic() + 2 ** min(job.tries, _TRIES) / 4

    def _learn(self, context: Context, reference: str, past: Past | None, is_last: bool) -> bool:
        """Take in what the history says of a job. Return False if it must be asked again."""
        job, parts = self._jobs[reference], parts_of(self._listed, reference)
        if past:
            job.submitted = min(job.submitted or past.parts[0].submitted, past.parts[0].submitted)
            for restarts, run in past.runs.items():
                if run.ended and (not parts or restarts < parts[0].restarts):
                    known = job.runs.get(restarts)
                    job.runs[restarts] = run._replace(allocations=known.allocations) if known else run
        if parts:
            restarts = parts[0].restarts
            if is_settled := is_last or all(_has_ended(job.runs.get(each)) for each in range(job.settled, restarts)):
                job.settled = restarts
                self._unreviewed.add(reference)
            return is_settled
        if past and past.ended:
            job.parts, job.ended = (
                [replace(part, state=past.parts[0].state) for part in job.parts] or past.parts,
                past.ended,
            )
        elif not is_last:
            return False
        elif not past and history.has_database(context.cluster.config):  # Had it run, it would be recorded.
            job.cancel_if_waiting_task(context.now())
        if job.ended:
            self._tell(context, job, {restarts: run for restarts, run in job.runs.items() if run.ended})
        else:
            self._report(JobGone(job.user, reference))
            log.warning("a job has left Slurm's queue with no record of its end", extra={"fields": {"job": reference}})
        del self._jobs[reference]
        return True


def _has_ended(run: PastRun | None) -> bool:
    return bool(run and run.ended)


def _terms(context: Context, job: SlurmJob) -> object:
    return context.is_watched(job), own_comment(job.comment), job.nice, job.name, job.time_limit


def _in_order(reference: str) -> list[tuple[int, str]]:
    return [(len(number), number) for number in reference.split("_")]
