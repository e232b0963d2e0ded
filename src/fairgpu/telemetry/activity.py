"""Adding readings and progress to the attempts that they belong to."""

from collections.abc import Iterator, Mapping

from fairgpu.controller.lab import Lab
from fairgpu.core.model import Attempt
from fairgpu.executors.base import AttemptId
from fairgpu.store.activity import IDLE, WORK, Activity, Sum, Sums, added, work_in
from fairgpu.store.records import JobRecord
from fairgpu.telemetry import idle
from fairgpu.telemetry.holders import Rank
from fairgpu.telemetry.progress import MAX_UNITS, Counters
from fairgpu.telemetry.readings import Reading
from fairgpu.telemetry.settings import Telemetry


def running(lab: Lab) -> Iterator[tuple[JobRecord, Attempt]]:
    for attempt in {attempt: None for node in lab.scheduler.nodes.values() for attempt in node.attempts}:
        yield lab.jobs[attempt.job.id], attempt


def ranks(lab: Lab) -> list[Rank]:
    return [
        Rank(AttemptId(attempt.job.id, attempt.number), number, node, slots)
        for _, attempt in running(lab)
        for number, (node, slots) in enumerate(attempt.slots.items())
    ]


def add_readings(lab: Lab, settings: Telemetry, readings: Mapping[AttemptId, list[Reading]], span: int) -> None:
    """One round of readings stands for the last `span` milliseconds."""
    now = lab.scheduler.now
    for record, attempt in running(lab):
        if attempt.running_since is None:
            continue
        theirs = readings.get(AttemptId(attempt.job.id, attempt.number), [])
        time = min(span, now - attempt.running_since)
        if theirs and _has_company(lab, attempt):
            # The signals are the whole GPU's, so they are nobody's. But if it is idle, then so is each sharer.
            _activity(record, attempt)
        elif sums := added(_sums(reading, time * min(attempt.size, 1)) for reading in theirs):
            _activity(record, attempt).add(sums)
        if attempt.number in record.activity:
            idle.review(lab, settings, record, attempt, [reading.idle for reading in theirs], time)


def _has_company(lab: Lab, attempt: Attempt) -> bool:
    name = next(iter(attempt.slots))
    others = lab.scheduler.nodes[name].attempts if attempt.job.request.each.fraction else ()
    return any(other is not attempt and other.slots == attempt.slots for other in others)


def _sums(reading: Reading, time: float) -> Sums:
    values = reading.signals | ({} if reading.idle is None else {IDLE: float(reading.idle)})
    return {measure: Sum(value * time, time) for measure, value in values.items()}


def add_progress(lab: Lab, reports: Mapping[AttemptId, Counters]) -> None:
    """An attempt is credited with what it adds to its job's highest counts, so work that is redone counts once."""
    records = {job: lab.job(job) for job in {id.job for id in reports}}
    for (job, number), counters in sorted(reports.items()):
        record = records[job]
        attempt, held = record.attempts[number - 1], _gpu_time(record.attempts[:number], lab.scheduler.now)
        credited = work_in(added(activity.sums for activity in record.activity.values()))
        for unit, value in counters.items():
            if unit in credited or len(credited) < MAX_UNITS:
                had = credited.setdefault(unit, Sum())
                gain = Sum(max(value - had.total, 0), max(held - had.gpu_time, 0))
                _activity(record, attempt).add({WORK + unit: gain})
        if attempt.end is not None:
            lab.save_activity(record, attempt)


def _gpu_time(attempts: list[Attempt], now: int) -> float:
    return sum(attempt.size * ((now if attempt.end is None else attempt.end) - attempt.start) for attempt in attempts)


def _activity(record: JobRecord, attempt: Attempt) -> Activity:
    return record.activity.setdefault(attempt.number, Activity(saved=attempt.start))


def save(lab: Lab) -> None:
    for record, attempt in running(lab):
        if (activity := record.activity.get(attempt.number)) and activity.unsaved:
            lab.save_activity(record, attempt)
