"""Adds GPU readings and progress counts to the attempts that they belong to, and shows the sums."""

from collections.abc import Iterable, Mapping

from fairgpu import wire
from fairgpu.core.model import Attempt, Change, Event, Phase
from fairgpu.core.view import SchedulerView
from fairgpu.executors.base import AttemptId
from fairgpu.state.jobs import Jobs, JobsView
from fairgpu.store.activity import IDLE, SIGNALS, WORK, Activity, Sum, Sums, added, work_in
from fairgpu.store.records import JobRecord
from fairgpu.store.sql import Statements
from fairgpu.telemetry import idle, tables
from fairgpu.telemetry.progress import MAX_UNITS, Counters
from fairgpu.telemetry.readings import Rank, Reading
from fairgpu.telemetry.settings import Telemetry
from fairgpu.units import HOUR


class Activities:
    """Adds measurements to the attempts' records. They are saved now and then, and when an attempt ends."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._unsaved = jobs, tables.ActivityWrites()

    def add_readings(self, settings: Telemetry, readings: Mapping[AttemptId, list[Reading]], span: int) -> None:
        """One round of readings stands for the last `span` milliseconds."""
        now = self._jobs.scheduler.now
        for record, attempt in self._jobs.running():
            if attempt.running_since is None:
                continue
            theirs = readings.get(AttemptId(attempt.job.id, attempt.number), [])
            time = min(span, now - attempt.running_since)
            if theirs and _shares_its_gpu(self._jobs.scheduler, attempt):
                # A shared GPU's signals cannot be divided among its jobs, but if it is idle then so is each job.
                _activity(record, attempt)
            elif sums := added(_sums(reading, time * min(attempt.size, 1)) for reading in theirs):
                _activity(record, attempt).add(sums)
            activity, verdicts = record.activity.get(attempt.number), [reading.idle for reading in theirs]
            if activity and (event := idle.review(self._jobs.scheduler, settings, activity, attempt, verdicts, time)):
                self._save(record, attempt)
                user, budget = attempt.user, attempt.budget
                self._jobs.writes.note(event, attempt.job.id, user=user, budget=budget, reason=idle.reason(record))

    def add_progress(self, reports: Mapping[AttemptId, Counters]) -> None:
        """An attempt is credited with what it adds to its job's highest counts, so work that is redone counts once."""
        records = {job: self._jobs.record(job) for job in {id.job for id in reports}}
        for (job, number), counters in sorted(reports.items()):
            record = records[job]
            attempt, held = record.attempts[number - 1], _gpu_time(record.attempts[:number], self._jobs.scheduler.now)
            credited = work_in(added(activity.sums for activity in record.activity.values()))
            for unit, value in counters.items():
                if unit in credited or len(credited) < MAX_UNITS:
                    had = credited.setdefault(unit, Sum())
                    gain = Sum(max(value - had.total, 0), max(held - had.gpu_time, 0))
                    _activity(record, attempt).add({WORK + unit: gain})
            if attempt.phase is Phase.ENDED:
                self._save(record, attempt)

    def save(self) -> None:
        for record, attempt in self._jobs.running():
            if (activity := record.activity.get(attempt.number)) and activity.unsaved:
                self._save(record, attempt)

    def expire(self, before: int) -> bool:
        """Delete old measurements, and return True, unless nothing is being measured: an idle server writes nothing."""
        if self._unsaved.attempts or any(record.activity for record, _ in self._jobs.running()):
            self._unsaved.expire_before = before
        return self._unsaved.expire_before is not None

    def end_step(self, events: Iterable[Event], save_all: bool) -> None:
        for change, job, attempt in events:
            if attempt and change is Change.ENDED:
                self._save(self._jobs[job.id], attempt)
        for record, attempt in self._jobs.running() if save_all else ():
            self._save(record, attempt)

    def take_statements(self) -> Statements:
        unsaved, self._unsaved = self._unsaved, tables.ActivityWrites()
        return tables.statements(unsaved)

    def _save(self, record: JobRecord, attempt: Attempt) -> None:
        """The attempt's sums and its budget's go into the same commit, so that the two always agree."""
        if activity := record.activity.get(attempt.number):
            until = self._jobs.scheduler.now if attempt.end is None else attempt.end
            self._unsaved.attempts[record.job.id, attempt.number] = activity
            self._unsaved.charges.append(
                tables.Charge(attempt.pool, attempt.budget, activity.saved, until, activity.unsaved)
            )
            activity.saved, activity.unsaved = until, {}


def ranks(jobs: JobsView) -> list[Rank]:
    return [
        Rank(AttemptId(attempt.job.id, attempt.number), number, node, slots)
        for _, attempt in jobs.running()
        for number, (node, slots) in enumerate(attempt.slots.items())
    ]


def _shares_its_gpu(scheduler: SchedulerView, attempt: Attempt) -> bool:
    node = scheduler.nodes.get(next(iter(attempt.slots)))
    others = node.attempts if node and attempt.each.fraction else ()
    return any(other is not attempt and other.slots == attempt.slots for other in others)


def _sums(reading: Reading, time: float) -> Sums:
    values = reading.signals | ({} if reading.idle is None else {IDLE: float(reading.idle)})
    return {measure: Sum(value * time, time) for measure, value in values.items()}


def _gpu_time(attempts: list[Attempt], now: int) -> float:
    return sum(attempt.size * ((now if attempt.end is None else attempt.end) - attempt.start) for attempt in attempts)


def _activity(record: JobRecord, attempt: Attempt) -> Activity:
    return record.activity.setdefault(attempt.number, Activity(saved=attempt.start))


def activity_view(activities: Iterable[Activity | None]) -> wire.Activity | None:
    sums = added(activity.sums for activity in activities if activity)
    if not sums:
        return None
    signals = {name: sums.get(name, Sum()) for name in SIGNALS}
    return wire.Activity(
        signals={name: amount.mean for name, amount in signals.items()},
        measured_gpu_hours=max(amount.gpu_time for amount in signals.values()) / HOUR,
        idle_gpu_hours=sums[IDLE].total / HOUR if IDLE in sums else None,
        progress={
            unit: wire.Progress(done=work.total, per_gpu_hour=work.mean and work.mean * HOUR)
            for unit, work in work_in(sums).items()
        },
    )
