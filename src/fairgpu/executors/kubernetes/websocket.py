"""A pod's `attach`, `exec` and `portforward`: WebSockets on which the first byte of a message names a channel."""

import json
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from fairgpu.errors import Unavailable
from fairgpu.executors.interactive import Output, Scrollback
from fairgpu.executors.kubernetes.manifest import CONTAINER

STDIN, STDOUT, STATUS, RESIZE = b"\0", b"\1", b"\3", b"\4"
CLOSE = b"\xff"  # It ends the channel that follows it, since version 5 of the protocol.
PORT_DATA, PORT_ERROR = STDIN, STDOUT  # A forwarded port uses the first two channels.
BROKEN = "the connection to the pod broke"


def exec_query(script: str, arguments: Sequence[str], streams: Sequence[str]) -> str:
    """The query that runs a shell script in the job's container. The first argument is the script's $0."""
    command = ["/bin/sh", "-c", script, *arguments]
    return urlencode({"container": CONTAINER, "command": command} | dict.fromkeys(streams, "true"), doseq=True)


class _Channels:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def write(self, data: bytes, channel: bytes = STDIN) -> None:
        try:
            await self._socket.send(channel + data)
        except ConnectionClosed:
            raise ConnectionError(BROKEN) from None

    async def resize(self, rows: int, columns: int) -> None:
        await self.write(json.dumps({"Height": rows, "Width": columns}).encode(), RESIZE)

    async def _receive(self) -> tuple[bytes, bytes]:
        """Return a channel and its data. Both are empty at the end."""
        with suppress(ConnectionClosed):
            while True:
                if len(message := await self._socket.recv(decode=False)) > 1:
                    return message[:1], message[1:]
        return b"", b""


class PodTerminal(_Channels):
    scrollback: Scrollback

    async def read(self) -> bytes:
        channel, data = await self._receive()
        return data if channel == STDOUT else b""  # Any other channel reports that the process has ended.


class PodPort(_Channels):
    async def read(self) -> bytes:
        channel, data = await self._receive()
        if channel == PORT_ERROR and b"refused" in data:
            raise Unavailable("nothing listens on that port of its pod's loopback. Start the program in the job first")
        return data if channel == PORT_DATA else b""

    async def finish(self) -> None:
        """This protocol cannot close one direction alone. Closing both at least frees the program's end."""
        await self._socket.close()


class PodCommand(_Channels):
    """A command that runs in a pod, as with `kubectl exec`."""

    _status = b""

    async def read(self) -> Output | None:
        while (message := await self._receive())[0] == STATUS:
            self._status += message[1]
        return Output(message[0][0], message[1]) if message[1] else None

    async def finish(self) -> None:
        await self.write(STDIN, CLOSE)

    def status(self) -> int:
        """Raises Unavailable unless the command ran to its end."""
        try:
            status = json.loads(self._status)
        except ValueError:
            raise Unavailable(BROKEN) from None
        if status.get("status") == "Success":
            return 0
        if status.get("reason") != "NonZeroExitCode":
            raise Unavailable(f"Kubernetes could not run it: {status.get('message')}")
        return int(status["details"]["causes"][0]["message"])
