"""What-if runs. Each has a process of its own, so that it takes nothing from the scheduler."""

import asyncio
import json
import logging
import pickle
import sys
from asyncio.subprocess import PIPE
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from fairgpu import wire
from fairgpu.errors import FairgpuError, NotFound, Unavailable
from fairgpu.sim.what_if import Question

log = logging.getLogger("fairgpu")

AT_ONCE = 2
TIME_LIMIT = 600.0  # seconds
KEPT = 50
_LONGEST_LINE = 64 << 20


@dataclass(frozen=True, slots=True)
class _Run:
    user: str
    view: wire.Preview
    task: asyncio.Task[None]


class Previews:
    """Lives on the event loop. Nothing is stored: a restart forgets every preview."""

    def __init__(self, time_limit: float = TIME_LIMIT) -> None:
        self._time_limit = time_limit
        self._runs: dict[int, _Run] = {}
        self._ids = count(1)
        self._reading = asyncio.Lock()

    def start(self, user: str, changes: list[str], ask: Callable[[], Question]) -> wire.Preview:
        """A user's new preview replaces their running one, so that nobody takes every place."""
        running = [run for run in self._runs.values() if run.view["state"] == "running"]
        if sum(run.user != user for run in running) >= AT_ONCE:
            raise Unavailable(f"{AT_ONCE} other previews are running, which is the limit: try again in a minute")
        for run in running:
            if run.user == user:
                _fail(run.view, "a newer preview of yours replaced this one")
                run.task.cancel()
        for id in [id for id, run in self._runs.items() if run.task.done()][:-KEPT]:
            del self._runs[id]
        view = wire.Preview(id=next(self._ids), state="running", progress=0.0, changes=changes, result=None, error=None)
        self._runs[view["id"]] = _Run(user, view, asyncio.create_task(self._run(view, ask)))
        return view

    def view(self, id: int) -> wire.Preview:
        if id not in self._runs:
            raise NotFound(f"there is no preview {id}: they are kept only for a while, so start another")
        return self._runs[id].view

    async def close(self) -> None:
        tasks = [run.task for run in self._runs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, view: wire.Preview, ask: Callable[[], Question]) -> None:
        try:
            async with asyncio.timeout(self._time_limit):
                await _answer(await self._read(ask), view)
        except TimeoutError:
            _fail(view, f"the replay passed its limit of {self._time_limit:g} seconds: try a shorter --since")
        except FairgpuError as error:
            _fail(view, str(error))
        except Exception:
            log.exception("a preview failed")
            _fail(view, "the replay hit a bug: the server's log has the details")

    async def _read(self, ask: Callable[[], Question]) -> bytes:
        """One history at a time. A thread cannot be cancelled, so a replaced run waits for its own."""
        async with self._reading:
            reading = asyncio.ensure_future(asyncio.to_thread(lambda: pickle.dumps(ask())))
            try:
                return await asyncio.shield(reading)
            finally:
                await asyncio.wait([reading])


async def _answer(question: bytes, view: wire.Preview) -> None:
    command = [sys.executable, "-P", "-m", "fairgpu.sim.what_if"]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, limit=_LONGEST_LINE, start_new_session=True
    )
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(question)
        process.stdin.close()
        async for line in process.stdout:
            if isinstance(message := json.loads(line), dict):
                view["result"] = message  # type: ignore[typeddict-item]
            else:
                view["progress"] = message
        await process.wait()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if view["result"] is None:
        raise FairgpuError(f"the replay ended with status {process.returncode}: see the server's log")
    view["state"], view["progress"] = "done", 1.0


def _fail(view: wire.Preview, error: str) -> None:
    view["state"], view["error"] = "failed", error
