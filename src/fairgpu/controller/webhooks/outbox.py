"""Calls to webhooks wait in the database, so that a restart loses none. A call that is cut off is made again."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from fairgpu.config.webhooks import Webhooks
from fairgpu.controller.webhooks.sender import Sender
from fairgpu.core.explaining.reasons import held_for_overruns
from fairgpu.errors import BadInput
from fairgpu.state.jobs import HELD
from fairgpu.store.records import Message, Writes

log = logging.getLogger("fairgpu")


class Outbox:
    def __init__(self, url: str | None, last_id: int, wake: Callable[[], object]) -> None:
        """`url` is the server's own webhook, and `wake` asks for a step."""
        self.allowed = Webhooks()
        self.owner: str | None = None  # The server's own user may call any host, as they could without the server.
        self.server = Sender(url)
        self._of_users: defaultdict[str, Sender] = defaultdict(Sender)  # No user's messages delay another's.
        self._last_id, self._wake = last_id, wake
        self._unstored: deque[Message] = deque()
        self._storing = 0  # So many of the unstored messages are in the last step's writes.
        self._delivered: deque[int] = deque()

    def check(self, user: str, url: str | None) -> None:
        """Refuse a URL that this user may not call. Any thread may ask."""
        if url is not None:
            self.allowed.check(url, any_host=user == self.owner)

    def notify(
        self, event: str, text: str, fields: Mapping[str, object], done: Callable[[], None] | None = None
    ) -> None:
        """Call the server's webhook, from any thread. The message is stored first, unless `done` keeps track of it."""
        if done:
            self.server.send(event, text, fields, done)
        elif self.server.url:
            self._unstored.append(Message(0, event, text, fields))
            self._wake()

    def close(self) -> None:
        for sender in (self.server, *self._of_users.values()):
            sender.close()

    def add_to(self, writes: Writes, of_jobs: Iterable[Message]) -> None:
        """Put the new messages, and the deletion of the delivered ones, into a step's commit."""
        writes.delivered = list(self._delivered.copy())
        self._storing = len(unstored := self._unstored.copy())
        new = [*of_jobs, *unstored]
        for note in writes.notes if self.server.url else ():
            if note.kind == HELD and note.job:
                job = writes.jobs[note.job].job
                text = f"Job {job.label} of {job.request.user} is {held_for_overruns(job)}."
                new.append(Message(0, HELD, text, {"job": job.id, **note.details}))
        writes.messages = [message._replace(id=id) for id, message in enumerate(new, self._last_id + 1)]
        self._last_id += len(new)

    def committed(self, writes: Writes) -> None:
        for _ in writes.delivered:
            self._delivered.popleft()
        for _ in range(self._storing):
            self._unstored.popleft()
        self.send(writes.messages)

    def send(self, stored: Iterable[Message]) -> None:
        for id, event, text, fields, url in stored:
            done = partial(self._forget, id)
            try:
                self.check(user := str(fields.get("user")), url)  # The configuration may have changed meanwhile.
            except BadInput:
                log.warning("a job's webhook is no longer allowed", extra={"fields": {"job": fields["job"]}})
                done()
            else:
                (self._of_users[user] if url else self.server).send(event, text, fields, done, url)

    def _forget(self, id: int) -> None:
        self._delivered.append(id)
        self._wake()
