"""Limits for each user: requests a second, requests open at once, and seconds of the server's time.

A request is charged the time that it really takes, on the controller's thread and in the thread pools, so a new route
needs no price. Each user's work runs one piece at a time, so others never wait behind a pile of it. A request is always
refused before it has changed anything.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import ContextVar
from time import monotonic, thread_time
from typing import NamedTuple, ParamSpec, TypeVar

from starlette.types import Scope

from fairgpu.errors import Unavailable

P = ParamSpec("P")
R = TypeVar("R")


class Rate(NamedTuple):
    per_second: float
    burst: float


REQUESTS = Rate(1000, 20_000)
FAILED_SIGN_INS = Rate(10, 200)  # This is for each address.
# These three are in seconds. Each route has its own limit, so a loop of `queue` does not hold up `logs`.
ROUTE_TIME = Rate(0.25, 15)
USER_TIME = Rate(0.4, 30)
SCHEDULER_TIME = Rate(0.2, 2)  # A user has one such limit for changes, and one for each route's reads.
FREE_TIME = 0.05  # The first 50 ms of each piece of work on the controller's thread are not charged.
MAX_WAIT = 20  # A request may wait this many seconds for its turn. Clients give up after a minute.
MAX_OPEN = 1000  # Reads and changes are counted apart, so that long polls never keep a user from cancelling.
MAX_ADDRESSES = 10_000


class TooMany(Unavailable):
    def __init__(self, cause: str, wait: float) -> None:
        self.wait = int(wait) + 1
        super().__init__(f"{cause}. Nothing changed: try again in {self.wait} s")


class Bucket:
    """A token bucket. It fills at a steady rate, so it stores only the time at which it will be full again.

    Threads share it without a lock, because a race loses one charge at worst.
    """

    def __init__(self, rate: Rate) -> None:
        self._rate, self._full_at = rate, 0.0

    def spend(self, amount: float, now: float) -> None:
        self._full_at = max(self._full_at, now) + amount / self._rate.per_second

    def wait(self, now: float) -> float:
        """Return the seconds until more may be spent."""
        return max(self._full_at - now - self._rate.burst / self._rate.per_second, 0)


class _Queue:
    def __init__(self) -> None:
        self.lock, self.time = asyncio.Lock(), Bucket(SCHEDULER_TIME)


class _User:
    def __init__(self) -> None:
        self.requests, self.time = Bucket(REQUESTS), Bucket(USER_TIME)
        self.route_time: defaultdict[object, Bucket] = defaultdict(lambda: Bucket(ROUTE_TIME))
        self.queues: defaultdict[object, _Queue] = defaultdict(_Queue)
        self.threads = ThreadPoolExecutor(2, "request")
        self.open_reads: set[object] = set()
        self.open_changes: set[object] = set()


class _Charge(NamedTuple):
    """The user and the buckets that pay for one request's work."""

    name: str
    user: _User
    route: object
    buckets: tuple[Bucket, Bucket]
    only_reads: bool  # A request that changes nothing may be refused half-way.

    def check(self, now: float) -> None:
        if wait := max(self.buckets[0].wait(now), self.buckets[1].wait(now)):
            raise _too_costly(self.name, wait)


_charge: ContextVar[_Charge | None] = ContextVar("charge", default=None)


class RateLimits:
    """The limits of all users. Only the event loop uses this, so it needs no lock."""

    def __init__(self) -> None:
        self._users: defaultdict[str, _User] = defaultdict(_User)
        self._failures: dict[str, Bucket] = {}

    def admit(self, name: str, scope: Scope) -> None:
        """Count the request that the current task serves, or raise TooMany."""
        if scope["state"].get("admitted"):  # A WebSocket's caller is identified repeatedly, but counted once.
            return
        user, now, is_get = self._users[name], monotonic(), scope["method"] == "GET"
        is_socket = scope["scheme"] in ("ws", "wss")
        if wait := user.requests.wait(now):
            raise TooMany(f"{name} has passed the limit of {REQUESTS.per_second:,} requests a second", wait)
        user.requests.spend(1, now)
        tasks = user.open_reads if is_get or is_socket else user.open_changes
        if len(tasks) >= MAX_OPEN:
            raise TooMany(f"{name} has reached the limit of {MAX_OPEN:,} open requests, shells and tunnels", 0)
        route = scope.get("endpoint")
        charge = _Charge(name, user, route, (user.time, user.route_time[route]), is_get)
        charge.check(now)
        _charge.set(charge)
        scope["state"]["admitted"] = True
        if task := asyncio.current_task():
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    def count_failure(self, address: str) -> None:
        """Count a failed sign-in. Valid ones are never refused, since everyone behind a proxy has the same address."""
        now, bucket = monotonic(), self._failures.pop(address, None) or Bucket(FAILED_SIGN_INS)
        self._failures[address] = bucket
        if len(self._failures) > MAX_ADDRESSES:
            del self._failures[next(iter(self._failures))]
        if wait := bucket.wait(now):
            limit = f"the limit of {FAILED_SIGN_INS.per_second} failed sign-ins a second"
            raise TooMany(f"this address has passed {limit}: check FAIRGPU_TOKEN", wait)
        bucket.spend(1, now)


def check() -> None:
    """Raise TooMany if the current user is over a limit. Call this before costly work that precedes any change."""
    if charge := _charge.get():
        charge.check(monotonic())


def only_reads() -> None:
    """Mark the current request as a read, although its method is not GET."""
    if charge := _charge.get():
        _charge.set(charge._replace(only_reads=True))


def never_refuse() -> None:
    """Stop refusing the current task, because other users wait for its result too. The work is still charged."""
    if charge := _charge.get():
        _charge.set(charge._replace(only_reads=False))


@asynccontextmanager
async def turn(kind: str | None = None) -> AsyncIterator[Callable[[float], None]]:
    """Wait until the user's earlier work of this kind, or of this route, is done and has been paid for.

    This yields a function, which the caller gives the seconds that its own work took.
    """
    if (charge := _charge.get()) is None:
        yield lambda _: None
        return
    queue, began = charge.user.queues[kind or charge.route], monotonic()
    async with queue.lock:
        delay = queue.time.wait(monotonic())
        if (kind or charge.only_reads) and monotonic() + delay > began + MAX_WAIT:
            raise _too_costly(charge.name, delay)
        if delay:
            await asyncio.sleep(delay)
        yield lambda seconds: queue.time.spend(max(seconds - FREE_TIME, 0), monotonic())


def _too_costly(name: str, wait: float) -> TooMany:
    return TooMany(f"{name} has passed the limit on the server's time: ask less often, or for less", wait)


def metered(work: Callable[P, R], clock: Callable[[], float] = thread_time) -> Callable[P, R]:
    """Wrap `work` so that it charges the current request's user when it runs on another thread.

    The limit is checked again when the work starts. Otherwise a hundred reads sent at once would all be admitted before
    the first was charged.
    """
    if (charge := _charge.get()) is None:
        return work

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if charge.only_reads:
            charge.check(monotonic())
        began = clock()
        try:
            return work(*args, **kwargs)
        finally:
            for bucket in charge.buckets:
                bucket.spend(clock() - began, monotonic())

    return run


class PerUserThreads(ThreadPoolExecutor):
    """The executor behind `asyncio.to_thread`. Each user gets only two threads, as busy threads slow all others."""

    def submit(self, work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        if charge := _charge.get():
            return charge.user.threads.submit(metered(work), *args, **kwargs)
        return super().submit(work, *args, **kwargs)
