"""Telling a job's `--webhook` that it has started, been preempted, been held for not saving, or ended.

The URL is in the job's context, so it is as secret as the environment, and goes with the job's last message.
An array makes four calls at most, however many tasks it has: for the first start, preemption and hold, and the end.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from fairgpu.config.webhooks import Webhooks
from fairgpu.controller.jobs import reasons
from fairgpu.controller.lab import HELD, Lab
from fairgpu.controller.outbox import Outbox
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Change, Event, Outcome, State
from fairgpu.errors import BadInput
from fairgpu.store.payloads import payload_id
from fairgpu.store.records import JobRecord, Message, Writes
from fairgpu.units import SECOND, count

log = logging.getLogger("fairgpu")

STARTED, PREEMPTED, ENDED = "job started", "job preempted", "job ended"
_INTERRUPTIONS = (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST)


class _News(NamedTuple):
    event: str
    text: str  # what follows the job's name
    fields: Mapping[str, object]


class JobWebhooks:
    def __init__(self, settings: Webhooks, owner: str | None = None) -> None:
        """`owner` is the server's own user, who could call any host without it."""
        self._settings, self._owner = settings, owner
        self._outboxes: defaultdict[str, Outbox] = defaultdict(Outbox)  # by user, so that none delays another

    def check(self, user: str, url: str | None) -> None:
        """Refuse a URL that this user may not call. Any thread may ask."""
        if url is not None:
            self._settings.check(url, any_host=user == self._owner)

    def close(self) -> None:
        for outbox in self._outboxes.values():
            outbox.close()

    def send(self, message: Message, done: Callable[[], None]) -> None:
        user = str(message.fields["user"])
        try:
            self.check(user, message.url)  # the configuration may have changed since the submission
        except BadInput:
            log.warning("a job's webhook is no longer allowed", extra={"fields": {"job": message.fields["job"]}})
            done()
        else:
            self._outboxes[user].send(message.event, message.text, message.fields, done, message.url)

    def follow(self, lab: Lab, events: Iterable[Event], writes: Writes) -> None:
        """Add the step's messages to its writes."""
        payloads = {id: submission.payload for id, submission in writes.submissions_by_payload().items()}
        urls = lab.webhooks
        for id, payload in (payloads | writes.revived).items():
            if payload.webhook:
                urls[id] = payload.webhook
        if not urls:
            return
        for event in events:
            if url := urls.get(payload_id(event.job)):
                record = writes.jobs[event.job.id]
                news = _news(event, record)
                if news and event.job.array is not None:
                    news = self._if_first(lab, writes.arrays[event.job.array], news, record, writes)
                if news:
                    self._post(lab, writes, url, record, news)
        for record in writes.jobs.values():
            array = writes.arrays.get(record.job.array or 0)
            if (array or record.job).ended is None:
                continue
            url = urls.pop(payload_id(record.job), None)
            if url and array:
                self._post(lab, writes, url, record, _end_of(array))
                lab.told.pop(array.id, None)

    def _if_first(self, lab: Lab, array: Array, news: _News, task: JobRecord, writes: Writes) -> _News | None:
        if news.event == ENDED or news.event in lab.told[array.id]:
            return None
        lab.told[array.id].add(news.event)
        if news.event == STARTED and (task.job.attempts > 1 or _ran_before(array, writes)):
            return None  # an earlier server told of it
        has = "has" if news.event == HELD else "had"
        text = "started its first task" if news.event == STARTED else f"{has} a task that {news.text}"
        return _News(news.event, text, {**news.fields, "index": task.job.index, "tasks": {"total": array.size}})

    def _post(self, lab: Lab, writes: Writes, url: str, record: JobRecord, news: _News) -> None:
        job, user = record.job, record.job.request.user
        kind, id = ("Job", job.id) if job.array is None else ("Array", job.array)
        fields = {"job": id, "name": record.name, "user": user, "budget": job.request.budget, **news.fields}
        text = f"{kind} {id} ({record.name}) {news.text}."
        lab.post(writes, news.event, text, fields | {"mrkdwn": False}, url)


def _ran_before(array: Array, writes: Writes) -> bool:
    running = any(job.attempt not in writes.started for job in array.holding)
    return running or any(number for state, number in array.ends.items() if state is not State.CANCELLED)


def _news(event: Event, record: JobRecord) -> _News | None:
    change, job, attempt = event
    if change is Change.START and attempt:
        again = f" again, as attempt {attempt.number}" if attempt.number > 1 else ""
        return _News(STARTED, f"started{again}", {"attempt": attempt.number, "nodes": list(attempt.slots)[:100]})
    if change is Change.ENDED and attempt and attempt.outcome in _INTERRUPTIONS:
        fields = {"attempt": attempt.number, "outcome": attempt.outcome, "requeued": job.ended is None}
        fields["lost"] = attempt.lost / SECOND
        requeued = ". It is queued again" if job.ended is None else ""
        return _News(PREEMPTED, f"was stopped: {reasons.outcome(record, attempt)}{requeued}", fields)
    if change is Change.HELD:
        return _News(HELD, f"is {reasons.overran(job)}", {"stops": job.unsaved_stops})
    if change is Change.FINISHED:
        reason, exit_code = reasons.ending(record), record.attempts[-1].exit_code if record.attempts else None
        verb = {State.CANCELLED: "was cancelled", State.PREEMPTED: "was stopped"}.get(job.state, job.state.value)
        text = f"{verb}: {reason}" if reason and reason != job.state else verb
        return _News(ENDED, text, {"state": job.state, "exit_code": exit_code, "reason": reason})
    return None


def _end_of(array: Array) -> _News:
    counts = {state.value: array.ends[state] for state in State if array.ends[state]}
    tally = ", ".join(f"{number:,} {state}" for state, number in counts.items())
    tasks = {"total": array.size, "counts": counts}
    return _News(ENDED, f"ended. Of {count(array.size, 'task')}, {tally}", {"state": array.state, "tasks": tasks})
