"""What the server does with a user's own rights, in a process apart. supervision/errands.py carries it out."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from fairgpu.executors.local.launcher import NoAccount
from fairgpu.executors.local.launching import Launcher
from fairgpu.executors.local.spawn import spawn_helper


class Errands:
    """Any thread may use it."""

    def __init__(self, launcher: Launcher, home: Path, on_thread: Callable[[Callable[[], None]], None]) -> None:
        """Only the executor's thread talks to the launcher, so `on_thread` runs a call there."""
        self._launcher, self._home, self._on_thread = launcher, home, on_thread

    def _order(self, user: str, errand: list[str | Path], *files: int) -> Future[int]:
        ordered: Future[int] = Future()

        def order() -> None:
            try:
                orders = {"errand": list(map(os.fsencode, errand))}
                ordered.set_result(spawn_helper(self._launcher, user, orders, *files))
            except (OSError, NoAccount) as error:
                ordered.set_exception(error)

        self._on_thread(order)
        return ordered
