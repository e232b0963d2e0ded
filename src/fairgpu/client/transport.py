"""Requests and replies over kept-alive connections. Every failure becomes a FairgpuError."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from fairgpu.client.address import Local, Remote, Unreachable, locate
from fairgpu.client.connection import Connection, NotHttp, Reply
from fairgpu.errors import BadInput, Conflict, FairgpuError, Forbidden, NotFound, Unavailable
from fairgpu.text import one_line

T = TypeVar("T")

CONNECT_TIMEOUT = 10.0
REPLY_TIMEOUT = 60.0  # on top of the time that a long poll asks for
PAGE = 2000  # items
RATE_LIMIT_WAIT = 600  # A rate-limited request is retried for this many seconds.

_ERRORS: dict[int, type[FairgpuError]] = {
    **dict.fromkeys((400, 413, 422, 431), BadInput),
    **dict.fromkeys((401, 403), Forbidden),
    404: NotFound,
    409: Conflict,
    **dict.fromkeys((408, 429, 503), Unavailable),
}


class Transport:
    """A pool of connections to one server. Threads may share it, and a forked process opens its own connections."""

    def __init__(self, address: Local | Remote | None = None) -> None:
        self._idle: dict[int, list[Connection]] = {}  # by process id
        self.address = address or locate(None, None, None)

    def close(self) -> None:
        while self._idle:
            for connection in self._idle.popitem()[1]:
                connection.close()

    __del__ = close

    def call(
        self,
        method: str,
        path: str,
        *,
        has: str,
        many: bool = False,
        query: Mapping[str, Any] | None = None,
        body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """The JSON reply: an object with the key `has`, or with `many` a list of them. Values of None are not sent."""
        headers = dict(headers or {})
        payload = b""
        if body is not None:
            headers["Content-Type"] = "application/json"
            payload = json.dumps({key: value for key, value in body.items() if value is not None}).encode()
        return self._parsed(self.request(method, path, query or {}, payload, headers), has, many)

    def pages(self, path: str, *, has: str, query: Mapping[str, Any], limit: int | None) -> Iterator[Any]:
        """The items of a list that the server sends in pages, up to `limit`."""
        cursor = None
        while True:
            size = PAGE if limit is None else min(limit, PAGE)
            response = self.request("GET", path, {**query, "limit": size, "cursor": cursor}, b"", {})
            yield from (items := self._parsed(response, has, many=True))
            limit = None if limit is None else limit - len(items)
            if limit == 0 or not (cursor := response.headers.get("x-next-cursor")):
                return

    def _parsed(self, response: Reply, has: str, many: bool) -> Any:
        with suppress(ValueError, RecursionError):
            reply = json.loads(response.body)
            items = reply if many else [reply]
            if isinstance(items, list) and all(isinstance(item, dict) and has in item for item in items):
                return reply
        raise self.not_fairgpu(f"HTTP {response.status}")

    def request(
        self, method: str, path: str, query: Mapping[str, Any], body: bytes, headers: Mapping[str, str]
    ) -> Reply:
        """Returns a successful reply, or raises the server's error. A rate-limited request is sent again."""
        target = f"{self.address.prefix}/v1{path}{_query_string(query)}"
        headers = {"Host": self.address.host, "Accept-Encoding": "identity", **headers}
        idle = self._idle.setdefault(os.getpid(), [])
        reused, waited, was_challenged = False, 0, False
        while True:
            sent = self.address.credentials() | headers
            try:
                connection, reused = idle.pop(), True
            except IndexError:
                connection, reused = self._connect(again=reused), False
            try:
                reply = connection.exchange(method, target, sent, body, REPLY_TIMEOUT + (query.get("wait") or 0))
            except BaseException as error:
                connection.close()
                if reused and isinstance(error, ConnectionError):
                    continue  # the server closes connections that have been idle
                if isinstance(error, OSError | NotHttp):
                    raise self._broken(error) from None
                raise
            if connection.reusable:
                idle.append(connection)
            else:
                connection.close()
            if reply.status < 300:
                return reply
            if reply.status == 401 and not was_challenged:
                was_challenged = True
                if self.address.take_up(reply.headers.get("www-authenticate", "")):
                    continue
            refusal = self.refusal(reply.status, reply.body)
            if reply.status != 429 or waited >= RATE_LIMIT_WAIT:
                raise refusal
            waited = _wait_as_told(reply.headers.get("retry-after", ""), waited, refusal)
            reused = False

    def _connect(self, again: bool) -> Connection:
        try:
            return Connection(self.address.connect(CONNECT_TIMEOUT))
        except Unreachable as error:
            if again:  # the request did go out, and the server may have carried it out before it died
                raise Unavailable(str(error)) from None
            raise

    def not_fairgpu(self, answer: str) -> FairgpuError:
        return FairgpuError(
            f"{self.address.name} does not answer like a fairgpu server ({answer}). Check FAIRGPU_URL or FAIRGPU_HOME."
        )

    def _broken(self, error: OSError | NotHttp) -> FairgpuError:
        if isinstance(error, NotHttp):
            return self.not_fairgpu("not HTTP")
        hint = " If it serves TLS, use https://." if self.address.name.startswith("http://") else ""
        return Unavailable(
            f"the server at {self.address.name} did not answer ({error}). See its log, and try again.{hint}"
        )

    def refusal(self, status: int, data: bytes) -> FairgpuError:
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            if isinstance(message := json.loads(data)["error"], str):
                return _ERRORS.get(status, FairgpuError)(message)
        if status in (429, 502, 503, 504):  # from a proxy in front of the server
            return Unavailable(f"the server behind {self.address.name} did not answer (HTTP {status}). Try again.")
        if status == 500:
            return FairgpuError(f"the server at {self.address.name} failed (HTTP 500). Its log says why.")
        return self.not_fairgpu(f"HTTP {status}")


def _wait_as_told(retry_after: str, waited: int, cause: FairgpuError) -> int:
    """Obeys a Retry-After header and returns the total seconds waited. After three seconds it tells the user why."""
    seconds = min(max(int(retry_after[:9]), 1), 60) if retry_after.isdecimal() else 1
    if waited < 3 <= waited + seconds:
        import logging

        logging.getLogger("fairgpu").warning("fairgpu is waiting: %s", one_line(str(cause).partition(". ")[0][:200]))
    time.sleep(seconds)
    return waited + seconds


def _query_string(query: Mapping[str, Any]) -> str:
    if not (given := {key: value for key, value in query.items() if value is not None and value is not False}):
        return ""
    if all(isinstance(value, int | float) and abs(value) < 1e16 for value in given.values()):
        return "?" + "&".join(f"{key}={value}" for key, value in given.items())
    from urllib.parse import urlencode  # This is imported late because the busiest commands send only numbers.

    return "?" + urlencode(given, errors="replace")


def until_answered(
    call: Callable[[], T], deadline: float | None = None, tell: Callable[[bool], None] | None = None
) -> T:
    """Repeat a call until the server answers, or `time.monotonic()` passes the deadline.

    `tell` is called with False when the server goes away, and with True when it is back.
    """
    failures = 0
    while True:
        try:
            result = call()
        except Unavailable:
            if deadline is not None and time.monotonic() >= deadline:
                raise
            if tell and not failures:
                tell(False)
            failures += 1
            time.sleep(min(0.05 * failures, 1.0))
        else:
            if tell and failures:
                tell(True)
            return result
