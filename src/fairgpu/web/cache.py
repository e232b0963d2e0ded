"""Caches costly results for all viewers, so that more viewers cost the scheduler no more."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any, TypeVar, cast

from fastapi import Request

from fairgpu.api import rate_limits

T = TypeVar("T")
FRESH_FOR = 2.0  # seconds
FRESH_FOR_COSTS = 40  # A result stays fresh for this many times as long as it took to compute.
MAX_AGE = 10.0
FIGURES_MAX_AGE = 300.0
FIGURES_KEPT = 2 * FIGURES_MAX_AGE  # Older figures would mislead, so they are not shown while new ones are computed.


@dataclass(slots=True)
class _Entry:
    task: asyncio.Task[Any]
    stale_at: float = inf


class Cache:
    """Every viewer gets the same results, so check roles outside this class. Only the event loop uses it."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._figures: dict[Hashable, tuple[float, Any]] = {}  # Each result is kept with the time when it was finished.

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]], longest: float) -> asyncio.Task[T]:
        began = monotonic()
        self._entries = {key: entry for key, entry in self._entries.items() if entry.stale_at > began}
        if key not in self._entries:
            entry = self._entries[key] = _Entry(asyncio.create_task(_for_all(work)))

            def set_expiry(task: asyncio.Task[T]) -> None:
                now, failed = monotonic(), task.cancelled() or task.exception() is not None
                entry.stale_at = now if failed else now + min(max(FRESH_FOR, FRESH_FOR_COSTS * (now - began)), longest)

            entry.task.add_done_callback(set_expiry)
        return cast("asyncio.Task[T]", self._entries[key].task)

    async def figures(
        self,
        key: Hashable,
        work: Callable[[], Future[T]],
        *,
        version: int = 0,
        wait_for_first: float | None,
        wait_for_newer: float,
    ) -> T | None:
        """Compute slow figures on a thread. If the wait runs out, return the previous result, if there is one.

        A new `version` starts the work again at once. The waits are in seconds, and None means as long as it takes.
        """

        async def renew() -> None:
            result = await asyncio.wrap_future(work())
            self._figures[key] = monotonic(), result

        self._figures = {key: kept for key, kept in self._figures.items() if kept[0] > monotonic() - FIGURES_KEPT}
        renewal = self.start((key, version), renew, FIGURES_MAX_AGE)
        last = self._figures.get(key)
        await asyncio.wait([renewal], timeout=wait_for_newer if last else wait_for_first)
        if renewal.done():
            renewal.result()
        last = self._figures.get(key, last)
        return cast(T, last[1]) if last else None

    def forget(self, key: Hashable) -> None:
        self._entries.pop(key, None)


async def _for_all(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    rate_limits.never_refuse()
    return await work()


async def cached(request: Request, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """The page's script sends `no-cache` after a change, so that whoever made the change sees it at once."""
    if request.headers.get("cache-control") == "no-cache":
        request.app.state.cache.forget(key)
    return cast(T, await asyncio.shield(request.app.state.cache.start(key, work, MAX_AGE)))
