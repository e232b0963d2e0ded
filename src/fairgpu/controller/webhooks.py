"""Telling a job's `--webhook` that it has started, been preempted or ended.

The URL is in the job's context, so it is as secret as the environment, and goes with it when the job ends.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

from fairgpu.config.webhooks import Webhooks
from fairgpu.controller import explain
from fairgpu.controller.lab import Lab
from fairgpu.core.model import Change, Event, Outcome, State
from fairgpu.errors import BadInput
from fairgpu.health.webhook import Webhook
from fairgpu.store.records import JobRecord, Writes

log = logging.getLogger("fairgpu")

_INTERRUPTIONS = (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST)


class JobWebhooks:
    def __init__(self, settings: Webhooks, owner: str | None = None) -> None:
        """`owner` is the server's own user, who could call any host without it."""
        self._settings, self._owner = settings, owner
        self._outboxes: defaultdict[str, Webhook] = defaultdict(Webhook)  # by user, so that none delays another

    def check(self, user: str, url: str | None) -> None:
        """From any thread."""
        if url is not None:
            self._settings.check(url, any_host=user == self._owner)

    def close(self) -> None:
        for outbox in self._outboxes.values():
            outbox.close()

    def follow(self, lab: Lab, events: Iterable[Event], writes: Writes) -> None:
        """Call it once the step is committed."""
        contexts = {id: submission.context for id, submission in writes.submissions.items()} | writes.revived
        lab.webhooks |= {id: context["webhook"] for id, context in contexts.items() if context.get("webhook")}
        for event in events if lab.webhooks else ():
            if event.job.id in lab.webhooks and (news := _news(event, writes.jobs[event.job.id])):
                self._send(lab.webhooks[event.job.id], writes.jobs[event.job.id], *news)
        for id, record in writes.jobs.items() if lab.webhooks else ():
            if record.job.ended is not None:
                lab.webhooks.pop(id, None)

    def _send(self, url: str, record: JobRecord, event: str, text: str, fields: Mapping[str, object]) -> None:
        job, user = record.job, record.job.request.user
        try:
            self.check(user, url)  # the configuration may have changed since the submission
        except BadInput:
            log.warning("a job's webhook is no longer allowed", extra={"fields": {"job": job.id}})
            return
        about = {"job": job.id, "name": record.name, "user": user, "budget": job.request.budget, "mrkdwn": False}
        self._outboxes[user].send(event, f"Job {job.id} ({record.name}) {text}.", {**about, **fields}, url=url)


def _news(event: Event, record: JobRecord) -> tuple[str, str, Mapping[str, object]] | None:
    change, job, attempt = event
    if change is Change.START and attempt:
        again = f" again, as attempt {attempt.number}" if attempt.number > 1 else ""
        return "job started", f"started{again}", {"attempt": attempt.number, "nodes": list(attempt.slots)[:100]}
    if change is Change.ENDED and attempt and attempt.outcome in _INTERRUPTIONS:
        fields = {"attempt": attempt.number, "outcome": attempt.outcome, "requeued": job.ended is None}
        requeued = ". It is queued again" if job.ended is None else ""
        return "job preempted", f"was stopped: {explain.outcome(record, attempt)}{requeued}", fields
    if change is Change.FINISHED:
        reason, exit_code = explain.ending(record), record.attempts[-1].exit_code if record.attempts else None
        verb = {State.CANCELLED: "was cancelled", State.PREEMPTED: "was stopped"}.get(job.state, job.state.value)
        text = f"{verb}: {reason}" if reason and reason != job.state else verb
        return "job ended", text, {"state": job.state, "exit_code": exit_code, "reason": reason}
    return None
