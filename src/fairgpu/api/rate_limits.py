"""How much of the server one user may have: requests a second, requests open at once, and the server's time.

Requests are weighed by what they really take, so a new route needs no price. The time is counted where the work is
done: on the controller's thread and in the pools of threads. Each user's work goes there one piece at a time, so that
others never wait behind a pile of it. A refusal always comes before anything has changed.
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
FAILED_SIGN_INS = Rate(10, 200)  # for each address
ROUTE_TIME = Rate(0.25, 15)  # in seconds. Each route has its own, so a loop of `queue` does not hold up `logs`
USER_TIME = Rate(0.4, 30)
SCHEDULER_TIME = Rate(0.2, 2)  # This is for changes, and again for each route's reads.
FREE_TIME = 0.05  # So much of each piece of work is not counted.
MAX_WAIT = 20  # For so many seconds a request may wait for its turn. Clients give up after a minute.
MAX_OPEN = 1000  # reads, and as many changes, so that long polls never keep a user from cancelling
MAX_ADDRESSES = 10_000


class TooMany(Unavailable):
    def __init__(self, cause: str, wait: float) -> None:
        self.wait = int(wait) + 1
        super().__init__(f"{cause}. Nothing changed: try again in {self.wait} s")


class Bucket:
    """It fills at a steady rate, so all that it need remember is when it will be full again.

    Threads share it without a lock: a race forgets one charge at worst.
    """

    def __init__(self, rate: Rate) -> None:
        self._rate, self._full_at = rate, 0.0

    def spend(self, amount: float, now: float) -> None:
        self._full_at = max(self._full_at, now) + amount / self._rate.per_second

    def wait(self, now: float) -> float:
        """Seconds until it is out of debt."""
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
    """Who pays for the work of one request."""

    name: str
    user: _User
    route: object
    buckets: tuple[Bucket, Bucket]
    only_reads: bool  # so it may be refused half-way

    def check(self, now: float) -> None:
        if wait := max(self.buckets[0].wait(now), self.buckets[1].wait(now)):
            raise _too_costly(self.name, wait)


_charge: ContextVar[_Charge | None] = ContextVar("charge", default=None)


class RateLimits:
    """Only the event loop uses this."""

    def __init__(self) -> None:
        self._users: defaultdict[str, _User] = defaultdict(_User)
        self._failures: dict[str, Bucket] = {}

    def admit(self, name: str, scope: Scope) -> None:
        """Count the request that the current task serves, or raise TooMany."""
        if scope["state"].get("admitted"):  # a WebSocket's caller is identified again and again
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
        """Only failures are refused, since everyone behind a proxy or a tunnel has the same address."""
        now, bucket = monotonic(), self._failures.pop(address, None) or Bucket(FAILED_SIGN_INS)
        self._failures[address] = bucket
        if len(self._failures) > MAX_ADDRESSES:
            del self._failures[next(iter(self._failures))]
        if wait := bucket.wait(now):
            limit = f"the limit of {FAILED_SIGN_INS.per_second} failed sign-ins a second"
            raise TooMany(f"this address has passed {limit}: check FAIRGPU_TOKEN", wait)
        bucket.spend(1, now)


def check() -> None:
    """For costly work that comes before a request's first change."""
    if charge := _charge.get():
        charge.check(monotonic())


def only_reads() -> None:
    """For a request that looks like a change and is none."""
    if charge := _charge.get():
        _charge.set(charge._replace(only_reads=True))


def never_refuse() -> None:
    """For the delay of this task, whose result others wait for too. It is still paid for."""
    if charge := _charge.get():
        _charge.set(charge._replace(only_reads=False))


@asynccontextmanager
async def turn(kind: str | None = None) -> AsyncIterator[Callable[[float], None]]:
    """Wait for the user's earlier work of that kind, or else of this route, and for a delay after any that was costly.

    It yields the function that takes the seconds which this work cost.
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
    """`work`, for another thread, at the cost of the current request's user.

    It asks again when its turn comes, or a hundred reads sent at once would all be let in before one was paid for.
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
    """The event loop's pool, behind every `asyncio.to_thread`. A user has few, as busy threads slow all others."""

    def submit(self, work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        if charge := _charge.get():
            return charge.user.threads.submit(metered(work), *args, **kwargs)
        return super().submit(work, *args, **kwargs)
