"""What the server does with a user's own rights, in a process apart. supervision/as_user.py carries it out."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO

from fairgpu.executors.base import Finished
from fairgpu.executors.local import layout, orders
from fairgpu.executors.local.launcher import NoAccount
from fairgpu.executors.local.launching import Launcher
from fairgpu.executors.local.spawn import spawn_helper
from fairgpu.executors.local.supervision.as_user import LOOK_FOR

PATIENCE = 600.0  # A user can suspend their own process, and must not hold up everyone else's for ever.


class AsUser:
    """Any thread may use it."""

    def __init__(self, launcher: Launcher, home: Path, on_thread: Callable[[Callable[[], None]], None]) -> None:
        """Only the executor's thread talks to the launcher, so `on_thread` runs a call there."""
        self._launcher, self._home, self._on_thread = launcher, home, on_thread

    async def look(self, user: str, folder: str, program: str, search_path: str) -> tuple[str, str]:
        """Whether the `folder` or the `program` would keep a job from starting, and why. Without an answer, neither."""
        with suppress(OSError, NoAccount):
            what, _, why = (await self._run(user, ["look", folder, program, search_path], LOOK_FOR)).partition(": ")
            return what, why
        return "", ""

    def remove(self, job: Finished) -> None:
        """Delete what the job wrote. Raises OSError or NoAccount, as `trim` does."""
        own = self._launcher.own_folder(self._home, job.user)
        paths = [layout.checkpoint_folder(own, job.id), layout.work_folder(own, job.id)]
        if self._launcher.multi_user:  # These hold the copies of its script.
            paths += [layout.attempt_folder(own, attempt) for attempt in job.attempt_ids]
        self._must_do(job.user, ["remove", *map(str, paths)])

    def trim(self, user: str, first_job: int, attempt: str, archive: IO[bytes]) -> None:
        """Delete what the attempts up to this one, which is JOB.FAIRGPU_ATTEMPT, left untouched of their snapshot."""
        work = layout.work_folder(self._launcher.own_folder(self._home, user), first_job)
        self._must_do(user, ["trim", str(work), attempt], archive.fileno())

    def _must_do(self, user: str, operation: list[str], *files: int) -> None:
        if (answer := asyncio.run(self._run(user, operation, PATIENCE, *files))) != "done":
            raise OSError(answer or "the deletion was killed")

    async def _run(self, user: str, operation: list[str], patience: float, *files: int) -> str:
        """The last line of its output. No thread waits for it, so a file system that hangs holds up nobody else."""
        ordered: Future[IO[bytes]] = Future()

        def order() -> None:
            if ordered.set_running_or_notify_cancel():
                try:
                    pipe = spawn_helper(self._launcher, user, orders.to_do_as_user(operation), *files)
                    ordered.set_result(os.fdopen(pipe, "rb", buffering=0))
                except (OSError, NoAccount) as error:
                    ordered.set_exception(error)

        self._on_thread(order)
        reader, heard = asyncio.StreamReader(), b""
        async with asyncio.timeout(patience):
            pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), await asyncio.wrap_future(ordered)
            )
            try:
                while more := await reader.read(4096):
                    heard = (heard + more)[-1000:]
            finally:
                pipe.close()
        return heard.decode(errors="replace").strip().rpartition("\n")[2]
