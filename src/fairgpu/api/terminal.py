"""The server's side of `fairgpu attach`: one client on a job's terminal, across attempts until the job ends."""

import asyncio
import json
from contextlib import suppress
from typing import Annotated

from fastapi import WebSocket
from pydantic import Field, ValidationError

from fairgpu import wire
from fairgpu.api.bodies import Body
from fairgpu.api.bridge import Bridge, happens
from fairgpu.controller.jobs import job_views
from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId
from fairgpu.executors.interactive import Scrollback, Terminal

REFRESH = 5.0  # The reason for a wait can change without any event of the job's own.
COMPLAIN_AFTER = 1.0  # The client is told of trouble once the pause between tries has grown to this many seconds.


class Size(Body):
    rows: Annotated[int, Field(ge=1, lt=2**16)]
    columns: Annotated[int, Field(ge=1, lt=2**16)]


class Attachment:
    def __init__(self, client: WebSocket, server: Bridge, job: wire.Job, attempt: int, offset: int) -> None:
        self._client, self._server, self._job = client, server, job
        self._interactive = server.controller.executor.interactive
        self._attempt = AttemptId(job["id"], attempt)
        self._offset = offset
        self._changed = asyncio.Event()
        self._size: Size | None = None
        self._terminal: Terminal | None = None

    async def watch(self) -> None:
        with self._server.watching(self._job["id"]) as changed:
            while not self._server.closing:
                self._job = await self._server.read(
                    lambda lab: job_views.view(lab.jobs, lab.jobs.record(self._job["id"]))
                )
                self._changed.set()
                if self._terminal:  # Otherwise `show` sends the job, in order with the output.
                    await self._tell(job=self._job)
                await happens(changed, REFRESH)

    async def listen(self) -> None:
        """Pass on keys and window sizes.

        Keys typed between attempts are dropped, as they were meant for the last one.
        """
        while (message := await self._client.receive())["type"] == "websocket.receive":
            with suppress(OSError):
                if (keys := message.get("bytes")) is None:
                    try:
                        self._size = Size.model_validate_json(message["text"])
                    except ValidationError:
                        await self._client.close(1003, 'send keys as bytes, or {"rows": 24, "columns": 80}')
                        return
                    await self._resize()
                elif self._terminal:
                    await self._terminal.write(keys)

    async def show(self) -> None:
        pause = 0.01
        while True:
            job, number = self._job, self._attempt.number
            begun = number <= len(job["attempts"])
            if begun and job["attempts"][number - 1]["end"]:
                await self._replay(
                    await asyncio.to_thread(self._interactive.scrollback, self._attempt, self._offset), False
                )
                await self._tell(job=job, ended=number)
                self._attempt, self._offset, pause = AttemptId(job["id"], number + 1), 0, 0.01
            elif job["ended"]:
                return await self._tell(job=job, done=True)
            else:
                await self._tell(job=job)
                if begun and job["state"] != "starting":
                    try:
                        await self._stay()
                        pause = 0.01
                    except Unavailable as error:
                        if pause >= COMPLAIN_AFTER and job["state"] == "running":
                            await self._tell(trouble=str(error))
                await happens(self._changed, pause if begun else None)
                pause = min(pause * 1.5, 2)

    async def _stay(self) -> None:
        async with self._interactive.terminal(self._attempt, self._job["user"], self._offset) as terminal:
            self._terminal = terminal
            try:
                redraw = self._offset == 0 and terminal.scrollback.data
                await self._replay(terminal.scrollback, True)
                await self._tell(job=self._job)
                with suppress(OSError):
                    if redraw:  # Programs redraw their whole screen only when its size changes.
                        await self._resize(narrower=1)
                        await asyncio.sleep(0.1)
                    await self._resize()
                    while data := await terminal.read():
                        self._offset += len(data)
                        await self._client.send_bytes(data)
            finally:
                self._terminal = None

    async def _resize(self, narrower: int = 0) -> None:
        if self._terminal and self._size:
            await self._terminal.resize(self._size.rows, max(self._size.columns - narrower, 1))

    async def _replay(self, scrollback: Scrollback, live: bool) -> None:
        await self._tell(attempt=self._attempt.number, offset=scrollback.offset, live=live)
        await self._client.send_bytes(scrollback.data)
        self._offset = scrollback.offset + len(scrollback.data)

    async def _tell(self, **news: object) -> None:
        await self._client.send_text(json.dumps(news))
