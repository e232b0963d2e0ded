"""Follow one kind of object: list it once, then watch it, and say when what was seen can no longer be trusted."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import aclosing

from fairgpu.executors.kubernetes.api import PAGE, Api, ApiError
from fairgpu.executors.kubernetes.settings import Json

log = logging.getLogger(__name__)

# These are all in seconds.
RENEW = 10  # A watch is renewed this often, so that a silent connection is known to be dead.
CATCH_UP = 1  # Nothing marks the end of the changes that were missed, so a short watch is read to its end.
STALE_AFTER = 3.0  # A break that is mended sooner is routine.
FIRST_DELAY, LONGEST_DELAY = 0.2, 15.0


class Watch:
    def __init__(
        self,
        api: Api,
        resource: str,
        see: Callable[[Json, bool], None],
        listed: Callable[[dict[str, str]], None],
        on_stale: Callable[[], None],
    ) -> None:
        """`resource` is as for `Api.pages`, and `on_stale` is called whenever `stale` changes.

        `see` gets each object that is listed or changes, with whether it was deleted. A listed one may lack its `kind`.
        After each list, `listed` gets the names of all that exist, by UID, and must forget the others.
        """
        self.stale: str | None = None  # This says why nothing may be decided from what was seen.
        self._api, self._resource = api, resource
        self._see, self._listed, self._on_stale = see, listed, on_stale
        self._version: str | None = None
        self._behind = False
        self._timer: asyncio.TimerHandle | None = None

    async def load(self) -> None:
        present: dict[str, str] = {}
        async for subjects, version in self._api.pages(self._resource):  # noqa: B007
            for subject in subjects:
                self._see(subject, False)
                present[subject["metadata"]["uid"]] = subject["metadata"]["name"]
        self._listed(present)
        self._version = version
        self._caught_up()

    async def follow(self) -> None:
        """Run until cancelled."""
        delay = FIRST_DELAY
        try:
            while True:
                try:
                    if self._version is None:
                        await self.load()
                    routine = not self._behind
                    await self._watch()
                    delay = FIRST_DELAY if routine else delay
                except Exception as error:
                    least = self._note_failure(error)
                    await asyncio.sleep(least + delay * random.uniform(0.5, 1))
                    delay = min(delay * 2, LONGEST_DELAY)
        finally:
            self._expect(None)

    async def _watch(self) -> None:
        assert self._version is not None
        seconds, began, changes = CATCH_UP if self._behind else RENEW, time.monotonic(), 0
        if not self._behind:
            self._expect(seconds + 2 * STALE_AFTER, f"its watch on {self._resource} is late")
        async with aclosing(self._api.watch(self._resource, self._version, seconds)) as events:
            async for event, subject in events:
                if event != "BOOKMARK":
                    self._see(subject, event == "DELETED")
                    changes += 1
                self._version = subject["metadata"]["resourceVersion"]
        if time.monotonic() - began < seconds / 2:
            raise ApiError(0, f"it closed the watch on {self._resource}")
        if not self._behind or changes < PAGE:
            self._caught_up()

    def _note_failure(self, error: Exception) -> float:
        """Return how long the API server asked us to stay away."""
        if not self._behind:
            self._behind = True
            self._expect(STALE_AFTER, str(error))
        if not isinstance(error, ApiError):
            log.exception("The watch on %s hit an error and starts again", self._resource)
            self._version = None
            return 0
        # Our version has expired, or it is ahead of a cluster that was restored from a backup.
        if error.code == 410 or "Too large resource version" in str(error):
            self._version = None
        return error.retry_after

    def _caught_up(self) -> None:
        self._behind = False
        self._expect(None)
        self._set_stale(None)

    def _expect(self, seconds: float | None, otherwise: str = "") -> None:
        if self._timer:
            self._timer.cancel()
        if seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._set_stale, otherwise)

    def _set_stale(self, why: str | None) -> None:
        if why != self.stale:
            self.stale = why
            self._on_stale()
