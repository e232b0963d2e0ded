"""Messages for a job's `--webhook`: that it started, was preempted, was held for not saving, or ended.

The URL is in the job's payload, so it is as secret as the environment, and is deleted with the job's last message. An
array makes four calls at most, however many tasks it has: for the first start, preemption and hold, and the end.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fairgpu.controller.jobs import reasons
from fairgpu.core.eligibility import Array
from fairgpu.core.explaining.reasons import held_for_overruns
from fairgpu.core.model import Change, Event, Job, Outcome, State
from fairgpu.executors.base import Engine
from fairgpu.state.jobs import HELD
from fairgpu.store.payloads import payload_id
from fairgpu.store.reading import Reader
from fairgpu.store.records import JobRecord, Message, Writes
from fairgpu.units import SECOND, count

STARTED, PREEMPTED, ENDED = "job started", "job preempted", "job ended"
_INTERRUPTIONS = (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST)


class _Report(NamedTuple):
    event: str
    text: str  # This follows the job's name in the message.
    fields: Mapping[str, object]


class JobEvents:
    def __init__(self, store: Reader) -> None:
        self._urls = store.webhooks()  # These are of the unfinished jobs that have one.
        self._told: defaultdict[int, set[str]] = defaultdict(set)  # Each array's webhook has heard of these events.

    def messages(self, events: Iterable[Event], writes: Writes, engine: Engine | None = None) -> Iterator[Message]:
        """Call this before the commit. The outbox gives each message its id."""
        payloads = {id: submission.payload for id, submission in writes.submissions_by_payload().items()}
        urls = self._urls
        for id, payload in (payloads | writes.revived).items():
            if payload.webhook:
                urls[id] = payload.webhook
        for id, record in writes.jobs.items() if engine else ():  # The engine keeps those of the jobs that it took.
            if engine and record.payload.command and (reference := record.payload.reference) and id not in writes.past:
                urls.update({_hook_id(record.job): url} if (url := engine.webhook(reference)) else {})
        if not urls:
            return
        for event in events:
            if url := urls.get(_hook_id(event.job)):
                record = writes.jobs[event.job.id]
                report = _report(event, record)
                if report and event.job.array is not None:
                    report = self._if_first(writes.arrays[event.job.array], report, record, writes)
                if report:
                    yield self._message(url, record, report)
        for record in writes.jobs.values():
            array = writes.arrays.get(record.job.array or 0)
            if (array or record.job).ended is None:
                continue
            url = urls.pop(_hook_id(record.job), None)
            if url and array:
                yield self._message(url, record, _end_of(array))
                self._told.pop(array.id, None)

    def _if_first(self, array: Array, report: _Report, task: JobRecord, writes: Writes) -> _Report | None:
        if report.event == ENDED or report.event in self._told[array.id]:
            return None
        self._told[array.id].add(report.event)
        if report.event == STARTED and (task.job.attempts > 1 or _ran_before(array, writes)):
            return None  # An earlier server has reported the start.
        has = "has" if report.event == HELD else "had"
        text = "started its first task" if report.event == STARTED else f"{has} a task that {report.text}"
        return _Report(report.event, text, {**report.fields, "index": task.job.index, "tasks": {"total": array.size}})

    def _message(self, url: str, record: JobRecord, report: _Report) -> Message:
        job, user = record.job, record.job.request.user
        kind, id = ("Job", job.id) if job.array is None else ("Array", job.array)
        fields = {"job": id, "name": record.name, "user": user, "budget": job.request.budget, **report.fields}
        text = f"{kind} {id} ({record.name}) {report.text}."
        return Message(0, report.event, text, fields | {"mrkdwn": False}, url)


def _hook_id(job: Job) -> int:
    return (job.array or job.id) if job.reported else payload_id(job)


def _ran_before(array: Array, writes: Writes) -> bool:
    running = any(job.attempt not in writes.started for job in array.holding)
    return running or any(number for state, number in array.ends.items() if state is not State.CANCELLED)


def _report(event: Event, record: JobRecord) -> _Report | None:
    change, job, attempt = event
    if change is Change.START and attempt:
        again = f" again, as attempt {attempt.number}" if attempt.number > 1 else ""
        return _Report(STARTED, f"started{again}", {"attempt": attempt.number, "nodes": list(attempt.slots)[:100]})
    if change is Change.ENDED and attempt and attempt.outcome in _INTERRUPTIONS:
        fields = {"attempt": attempt.number, "outcome": attempt.outcome, "requeued": job.ended is None}
        fields["lost"] = attempt.lost / SECOND
        requeued = ". It is queued again" if job.ended is None else ""
        return _Report(PREEMPTED, f"was stopped: {reasons.outcome(record, attempt)}{requeued}", fields)
    if change is Change.HELD:
        return _Report(HELD, f"is {held_for_overruns(job)}", {"stops": job.unsaved_stops})
    if change is Change.FINISHED:
        reason, exit_code = reasons.ending(record), record.attempts[-1].exit_code if record.attempts else None
        verb = {State.CANCELLED: "was cancelled", State.PREEMPTED: "was stopped"}.get(job.state, job.state.value)
        text = f"{verb}: {reason}" if reason and reason != job.state else verb
        return _Report(ENDED, text, {"state": job.state, "exit_code": exit_code, "reason": reason})
    return None


def _end_of(array: Array) -> _Report:
    counts = {state.value: array.ends[state] for state in State if array.ends[state]}
    tally = ", ".join(f"{number:,} {state}" for state, number in counts.items())
    tasks = {"total": array.size, "counts": counts}
    return _Report(ENDED, f"ended. Of {count(array.size, 'task')}, {tally}", {"state": array.state, "tasks": tasks})
