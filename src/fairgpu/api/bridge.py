"""How request handlers, on the event loop, reach the controller's thread."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Annotated, TypeVar

from fastapi import Depends, Request, Response

from fairgpu.api import rate_limits
from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import Lab, LabView

T = TypeVar("T")
R = TypeVar("R")
L = TypeVar("L", bound=LabView)
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Bridge:
    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self.closing = False
        self._loop = asyncio.get_running_loop()
        self._watchers: defaultdict[int, set[asyncio.Event]] = defaultdict(set)
        controller.on_change = self._on_change

    async def read(self, view: Callable[[LabView], R]) -> R:
        return await _in_turn(None, rate_limits.metered(view), self.controller.read)

    async def change(self, change: Callable[[Lab], T], reply: Callable[[LabView, T], R], is_small: bool = False) -> R:
        """Run a change, and return its reply once it is committed.

        Small changes share a commit. Any other change ends the controller's step, so that its user can be charged for
        the whole step.
        """
        if is_small:
            return await asyncio.wrap_future(self.controller.change(change, reply))
        return await _in_turn("change", change, lambda timed: self.controller.change(timed, reply, last=True))

    @contextmanager
    def watching(self, job: int) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the job changes, and when the server begins to shut down."""
        changed = asyncio.Event()
        self._watchers[job].add(changed)
        try:
            yield changed
        finally:
            self._watchers[job].remove(changed)
            if not self._watchers[job]:
                del self._watchers[job]

    def close(self) -> None:
        """Make every long poll return."""
        self.closing = True
        self._wake(list(self._watchers))

    def _on_change(self, jobs: Container[int]) -> None:
        if watched := [job for job in list(self._watchers) if job in jobs]:
            self._loop.call_soon_threadsafe(self._wake, watched)

    def _wake(self, jobs: list[int]) -> None:
        for job in jobs:
            for changed in self._watchers.get(job, ()):
                changed.set()


async def _in_turn(kind: str | None, work: Callable[[L], T], post: Callable[[Callable[[L], T]], Future[R]]) -> R:
    """Run the work in the user's turn. They are charged from its start to the reply, but not for the wait."""
    began: list[float] = []

    def timed(lab: L) -> T:
        began.append(monotonic())
        return work(lab)

    async with rate_limits.turn(kind) as pay:
        future = post(timed)
        future.add_done_callback(lambda _: pay(monotonic() - began[0]) if began else None)
        return await asyncio.wrap_future(future)


def as_is(_: LabView, result: T) -> T:
    """Pass this as `reply` when the change's own result is the reply."""
    return result


async def happens(event: asyncio.Event, within: float | None) -> bool:
    """Wait for the event, for `within` seconds or for ever, and clear it. Return whether it was set."""
    if within is None or within > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), within)
    happened = event.is_set()
    event.clear()
    return happened


async def _bridge(request: Request) -> Bridge:
    bridge: Bridge = request.app.state.bridge
    return bridge


Server = Annotated[Bridge, Depends(_bridge)]


def reply(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Reply with ASCII-only JSON, which can carry undecodable bytes and skips FastAPI's slow validation."""
    return Response(to_json(content), status, headers, media_type="application/json")


def to_json(content: object) -> str:
    return _ENCODER.encode(content)
