"""Do things with a user's own rights, in a separate process. supervision/user_operations.py carries them out."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO

from fairgpu.executors.base import Finished
from fairgpu.executors.local import state_folder
from fairgpu.executors.local.launcher import NoAccount
from fairgpu.executors.local.launcher_client import Launcher
from fairgpu.executors.local.supervision.requests import UserOperation
from fairgpu.executors.local.supervision.user_operations import CHECK_SECONDS

TIMEOUT = 600.0  # A user can suspend their own process, and must not hold up everyone else's for ever.


class AsUser:
    """Any thread may call these methods."""

    def __init__(self, launcher: Launcher, home: Path, on_thread: Callable[[Callable[[], None]], None]) -> None:
        """Only the executor's thread talks to the launcher, so `on_thread` runs a call there."""
        self._launcher, self._home, self._on_thread = launcher, home, on_thread

    async def look(self, user: str, folder: str, program: str, search_path: str) -> tuple[str, str]:
        """Whether the "folder" or the "program" would keep a job from starting, and why. Both are empty if unknown."""
        with suppress(OSError, NoAccount):
            answer = await self._run(user, ["check", folder, program, search_path], CHECK_SECONDS)
            what, _, why = answer.partition(": ")
            return what, why
        return "", ""

    def remove(self, job: Finished) -> None:
        """Delete what the job wrote. Raises OSError or NoAccount."""
        own = self._launcher.own_folder(self._home, job.user)
        paths = [state_folder.checkpoint_folder(own, job.id), state_folder.work_folder(own, job.id)]
        if self._launcher.multi_user:  # These hold the copies of its script.
            paths += [state_folder.attempt_folder(own, attempt) for attempt in job.attempt_ids]
        self._must_do(job.user, ["remove", *map(str, paths)])

    def trim(self, user: str, first_job: int, attempt: str, archive: IO[bytes]) -> None:
        """Delete the snapshot's files that no attempt up to `attempt`, which is JOB.NUMBER, has changed."""
        work = state_folder.work_folder(self._launcher.own_folder(self._home, user), first_job)
        self._must_do(user, ["trim", str(work), attempt], archive.fileno())

    def _must_do(self, user: str, operation: list[str], *files: int) -> None:
        if (answer := asyncio.run(self._run(user, operation, TIMEOUT, *files))) != "done":
            raise OSError(answer or "the deletion was killed")

    async def _run(self, user: str, operation: list[str], patience: float, *files: int) -> str:
        """Return the operation's last line. No thread waits for it, so a hung file system blocks nobody else."""
        request = UserOperation(operation[0], [os.fsencode(word) for word in operation[1:]])
        started: Future[IO[bytes]] = Future()

        def start() -> None:
            if started.set_running_or_notify_cancel():
                try:
                    pipe = self._launcher.spawn_helper(user, request, *files)
                    started.set_result(os.fdopen(pipe, "rb", buffering=0))
                except (OSError, NoAccount) as error:
                    started.set_exception(error)

        self._on_thread(start)
        reader, output = asyncio.StreamReader(), b""
        async with asyncio.timeout(patience):
            pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), await asyncio.wrap_future(started)
            )
            try:
                while more := await reader.read(4096):
                    output = (output + more)[-1000:]
            finally:
                pipe.close()
        return output.decode(errors="replace").strip().rpartition("\n")[2]
