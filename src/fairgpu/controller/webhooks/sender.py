"""Posting messages as JSON. Slack, Mattermost and the like show the `text`, and programs read the other fields."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

log = logging.getLogger("fairgpu")

TIMEOUT = 10
PAUSES = (1, 5, 30, 120)  # These are the seconds between tries.
BACKLOG = 1000


@dataclass(slots=True)
class _Message:
    about: Mapping[str, object]  # These fields identify the message in the log.
    body: bytes
    done: Callable[[], None]
    failures: int = 0
    due: float = 0


class Sender:
    """Each URL gets its messages in order, and a wait to try one URL again delays no other."""

    def __init__(self, url: str | None = None, pauses: Sequence[float] = PAUSES) -> None:
        """`url` is for messages that name none. Without it, they are dropped."""
        self.url, self._pauses = url, pauses
        # Each URL has a queue. A thread runs for as long as any message waits.
        self._waiting: dict[str, deque[_Message]] = {}
        self._size = 0
        self._changed = threading.Condition()
        self._closed = False

    def send(
        self,
        event: str,
        text: str,
        fields: Mapping[str, object] = {},
        done: Callable[[], None] | None = None,
        url: str | None = None,
    ) -> None:
        """This never blocks. `done` is called, from any thread, once the message is delivered or given up."""
        done = done or (lambda: None)
        if not (url := url or self.url):
            done()
            return
        # The text is escaped as Slack asks, so that a job's name or a command's output cannot become a link or a
        # mention.
        body = json.dumps({**fields, "event": event, "text": escape(text, quote=False)}).encode()
        message = _Message({"about": event} | ({"job": fields["job"]} if "job" in fields else {}), body, done)
        with self._changed:
            if self._size < BACKLOG:
                if not self._waiting:
                    threading.Thread(target=self._run, name="webhook", daemon=True).start()
                self._waiting.setdefault(url, deque()).append(message)
                self._size += 1
                self._changed.notify()
                return
        _give_up(message, "too many messages are waiting")
        done()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _run(self) -> None:
        more = True
        while more and (url := self._next_due()):
            message = self._waiting[url][0]
            problem = _post(url, message.body)
            if problem and message.failures < len(self._pauses):
                message.due = time.monotonic() + self._pauses[message.failures]
                message.failures += 1
                continue
            more = self._drop_first(url)
            if problem:
                _give_up(message, problem)
            message.done()

    def _next_due(self) -> str | None:
        with self._changed:
            while not self._closed:
                url = min(self._waiting, key=lambda url: self._waiting[url][0].due)
                if (pause := self._waiting[url][0].due - time.monotonic()) <= 0:
                    return url
                self._changed.wait(pause)
        return None

    def _drop_first(self, url: str) -> bool:
        """Remove this URL's first message, and return whether any messages are left."""
        with self._changed:
            queue = self._waiting.pop(url)
            queue.popleft()
            if queue:
                self._waiting[url] = queue  # The URL goes behind the others.
            self._size -= 1
            return bool(self._waiting)


class _NoRedirects(HTTPRedirectHandler):
    """Following a redirect would drop the message, and could lead to a host that is not allowed."""

    def redirect_request(self, *_: object) -> None:
        return None


def _post(url: str, body: bytes) -> str | None:
    """Post the body. Returns what went wrong, if anything, without the URL, which is often a secret."""
    try:
        request = Request(url, body, {"Content-Type": "application/json", "User-Agent": "fairgpu"})
        with build_opener(_NoRedirects).open(request, timeout=TIMEOUT):
            return None
    except HTTPError as error:
        error.close()
        redirect = ", and redirects are not followed" if error.code < 400 else ""
        return f"it answered with status {error.code}{redirect}"
    except OSError as error:
        return str(getattr(error, "reason", error))
    except (HTTPException, ValueError) as error:
        return type(error).__name__


def _give_up(message: _Message, cause: str) -> None:
    log.error("the webhook was not told", extra={"fields": {**message.about, "cause": cause}})
