"""Calls to webhooks wait in the database, so that a restart loses none. One that it cuts off is made again."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from fairgpu.controller.jobs import reasons
from fairgpu.controller.jobs.webhooks import JobWebhooks
from fairgpu.controller.lab import HELD, Lab
from fairgpu.controller.outbox import Outbox
from fairgpu.store.records import Message, Writes


class Messages:
    def __init__(self, wake: Callable[[], object]) -> None:
        """`wake` asks for a step."""
        self._wake = wake
        self._unstored: deque[tuple[str, str, Mapping[str, object]]] = deque()
        self._delivered: deque[int] = deque()
        self._storing = 0  # So many of the unstored are in the last step's writes.

    def keep(self, event: str, text: str, fields: Mapping[str, object]) -> None:
        """Have the next step store a message for the server's webhook. Any thread may call it."""
        self._unstored.append((event, text, fields))
        self._wake()

    def add_to(self, lab: Lab, writes: Writes, own: Outbox) -> None:
        """Call it before the commit. `own` is the server's webhook."""
        writes.delivered = list(self._delivered.copy())
        self._storing = len(unstored := self._unstored.copy())
        for message in unstored:
            lab.post(writes, *message)
        for note in writes.notes if own.url else ():
            if note.kind == HELD and note.job:
                job = writes.jobs[note.job].job
                text = f"Job {job.label} of {job.request.user} is {reasons.overran(job)}."
                lab.post(writes, HELD, text, {"job": job.id, **note.details})

    def committed(self, writes: Writes) -> None:
        for _ in writes.delivered:
            self._delivered.popleft()
        for _ in range(self._storing):
            self._unstored.popleft()

    def send(self, stored: Iterable[Message], own: Outbox, jobs: JobWebhooks) -> None:
        for message in stored:
            done = partial(self._forget, message.id)
            if message.url:
                jobs.send(message, done)
            else:
                own.send(message.event, message.text, message.fields, done)

    def _forget(self, id: int) -> None:
        self._delivered.append(id)
        self._wake()
