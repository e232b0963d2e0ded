"""A pod's `attach`, `exec` and `portforward`: WebSockets on which the first byte of a message names a channel."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.manifest import CONTAINER

STDIN, STDOUT, STDERR, STATUS, RESIZE = b"\0", b"\1", b"\2", b"\3", b"\4"
CLOSE = b"\xff"  # It ends the channel that follows it, since version 5 of the protocol.
PORT_DATA, PORT_ERROR = b"\0", b"\1"

BROKEN = "the connection to the pod broke"


def exec_query(command: Sequence[str], streams: Sequence[str]) -> str:
    return urlencode({"container": CONTAINER, "command": command} | dict.fromkeys(streams, "true"), doseq=True)


def exit_status(report: bytes) -> int:
    """Parse what came on the STATUS channel. Raises ApiError unless the command ran to its end."""
    try:
        status = json.loads(report)
    except ValueError:
        raise ApiError(0, BROKEN) from None
    if status.get("status") == "Success":
        return 0
    if status.get("reason") != "NonZeroExitCode":
        raise ApiError(0, f"Kubernetes could not run it: {status.get('message')}")
    return int(status["details"]["causes"][0]["message"])


class Channels:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def _send(self, channel: bytes, data: bytes) -> None:
        try:
            await self._socket.send(channel + data)
        except ConnectionClosed:
            raise ConnectionError from None

    async def _receive(self) -> tuple[bytes, bytes]:
        """Return a channel and its data. Both are empty at the end."""
        with suppress(ConnectionClosed):
            while True:
                if len(message := await self._socket.recv(decode=False)) > 1:
                    return message[:1], message[1:]
        return b"", b""


class Console(Channels):
    """The input of a process in a pod."""

    async def write(self, data: bytes) -> None:
        await self._send(STDIN, data)

    async def resize(self, rows: int, columns: int) -> None:
        await self._send(RESIZE, json.dumps({"Height": rows, "Width": columns}).encode())


class RemoteCommand(Channels):
    """A command that the server runs in a pod, as `kubectl exec` would. A broken connection raises ApiError."""

    _status = _errors = b""

    async def write(self, data: bytes) -> None:
        try:
            await self._send(STDIN, data)
        except ConnectionError:
            raise ApiError(0, BROKEN) from None

    async def read(self) -> bytes:
        """Wait for some of its stdout. The result is empty once it has ended."""
        while True:
            channel, data = await self._receive()
            if channel == STATUS:
                self._status += data
            elif channel == STDERR:
                self._errors = (self._errors + data)[-500:]
            else:
                return data

    async def failure(self) -> str | None:
        """Wait for the command to end. If it failed, return the end of its stderr."""
        while await self.read():
            pass
        if not (status := exit_status(self._status)):
            return None
        return " ".join(self._errors.decode(errors="replace").split()) or f"it exited with status {status}"


@asynccontextmanager
async def execute(api: Api, pod: str, command: Sequence[str]) -> AsyncIterator[RemoteCommand]:
    async with await api.socket(pod, f"exec?{exec_query(command, ('stdin', 'stdout', 'stderr'))}") as socket:
        yield RemoteCommand(socket)
