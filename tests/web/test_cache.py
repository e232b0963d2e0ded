"""Figures that take longer to add up than a page waits."""

import asyncio
from concurrent.futures import Future

from fairgpu.web import cache


def test_the_last_figures_are_shown_while_newer_ones_are_added_up_unless_they_are_old(monkeypatch):
    now = 0
    monkeypatch.setattr(cache, "monotonic", lambda: now)
    store = cache.Cache()

    async def look(answer):
        return await store.figures("week", lambda: answer, wait_for_first=None, wait_for_newer=0)

    async def story():
        nonlocal now
        first, slow = Future(), Future()
        first.set_result("first")
        assert await look(first) == "first"
        now += cache.FIGURES_MAX_AGE + 1
        assert await look(slow) == "first"
        now += cache.FIGURES_KEPT
        asyncio.get_running_loop().call_later(0.05, slow.set_result, "second")
        assert await look(slow) == "second"

    asyncio.run(story())
