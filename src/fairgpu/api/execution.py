"""The server's side of `fairgpu exec`: one command in a job, joined to a WebSocket.

Each side acknowledges every message of data, and sends only a few ahead of the acknowledgements. Neither side ever has
to stop reading the WebSocket, so a stalled command or reader is not mistaken for a dead connection.
"""

import asyncio
import json
import os
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import Field, TypeAdapter, ValidationError

from fairgpu.api.bodies import Body, List, Word
from fairgpu.api.terminal import Size
from fairgpu.errors import BadInput
from fairgpu.executors.interactive import DEFAULT_SHELL, ExecRequest, ExecSession
from fairgpu.wire import EXEC_WINDOW

MAX_COMMAND = 64 << 10
REQUEST_TIMEOUT = 60.0

T = TypeVar("T")


class _Request(Body):
    command: List[Word] = Field(default_factory=list)
    terminal: Size | None = None
    term: Annotated[str, Field(pattern=r"^[-+.\w]{0,64}$")] = ""


class _Taken(Body):
    taken: Literal[True]


_REQUEST: TypeAdapter[_Request] = TypeAdapter(_Request)
_NEWS: TypeAdapter[_Taken | Size] = TypeAdapter(_Taken | Size)


async def read_request(client: WebSocket, rank: int) -> ExecRequest:
    message = await asyncio.wait_for(client.receive(), REQUEST_TIMEOUT)
    if message["type"] != "websocket.receive":
        raise WebSocketDisconnect
    request = _parse(_REQUEST, message.get("text") or "", '{"command": ["ls"]}, in UTF-8 and with no NUL')
    if sum(len(os.fsencode(word)) + 8 for word in request.command) > MAX_COMMAND:
        raise BadInput(f"the command is longer than the limit of {MAX_COMMAND >> 10} KiB: send it to a shell's stdin")
    size = (request.terminal.rows, request.terminal.columns) if request.terminal else None
    return ExecRequest(tuple(request.command) or DEFAULT_SHELL, size, request.term, rank)


class Execution:
    def __init__(self, client: WebSocket, session: ExecSession) -> None:
        self._client, self._session = client, session
        self._input: asyncio.Queue[bytes] = asyncio.Queue()
        self._room = asyncio.Semaphore(EXEC_WINDOW)

    async def listen(self) -> None:
        while (message := await self._client.receive())["type"] == "websocket.receive":
            if (data := message.get("bytes")) is not None:
                if self._input.qsize() > EXEC_WINDOW:
                    raise BadInput(f"send at most {EXEC_WINDOW} messages of input that are not yet taken")
                self._input.put_nowait(data)
            elif isinstance(news := _parse(_NEWS, message["text"], '{"taken": true}, or rows and columns'), Size):
                with suppress(OSError):
                    await self._session.resize(news.rows, news.columns)
            else:
                self._room.release()

    async def feed(self) -> None:
        while True:
            data = await self._input.get()
            with suppress(OSError):  # A command need not read its input.
                await (self._session.write(data) if data else self._session.finish())
                await self._client.send_text(json.dumps({"taken": True}))

    async def show(self) -> None:
        while output := await self._session.read():
            await self._room.acquire()
            await self._client.send_bytes(bytes([output.stream]) + output.data)
        await self._client.send_text(json.dumps({"exit": self._session.status()}))
        # The client closes the socket. Closing it here could discard output that is not yet read.
        await asyncio.Future()


def _parse(shape: TypeAdapter[T], text: str, example: str) -> T:
    try:
        return shape.validate_json(text)
    except ValidationError:
        raise BadInput(f"expected a text message like {example}") from None
