"""Keeps a server from acknowledging what it would write into files that no other server will find."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from fairgpu.errors import Unavailable
from fairgpu.executors.local.presence import Presence
from fairgpu.store import sqlite
from fairgpu.store.store import Store


class Guard:
    def __init__(self, stack: ExitStack) -> None:
        """The stack closes what it opens."""
        self._stack = stack
        self._checks: list[Callable[[], str | None]] = []

    def watch(self, path: Path, name: str) -> None:
        self._checks.append(self._stack.enter_context(closing(Presence(path, name))).trouble)

    def check(self) -> None:
        """Any thread may call it."""
        for check in self._checks:
            if trouble := check():
                raise Unavailable(f"{trouble}, so nothing is accepted or started. Put it back, or restart the server")

    @contextmanager
    def sqlite_store(self, file: Path) -> Iterator[Store]:
        engines, wal = sqlite.engines(file), sqlite.wal_of(file)
        # Closing any copy of the file would drop SQLite's locks, so this one outlasts the store.
        with file.open("rb") as header, closing(Store(*engines, self.check)) as store:

            def overwritten() -> str | None:
                return None if sqlite.uses_wal(header.fileno()) else f"the database {file} has been overwritten"

            self.watch(file, f"the database {file}")
            self.watch(wal, f"the database's log {wal}")
            self._checks.append(overwritten)
            with wal.open("r+b") as log:
                try:
                    yield store
                finally:
                    if overwritten():  # Or SQLite would write our log into the new content as it closes.
                        with suppress(OSError):
                            os.ftruncate(log.fileno(), 0)
