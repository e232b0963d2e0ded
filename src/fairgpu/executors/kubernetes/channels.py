"""A pod's `attach`, `exec` and `portforward`: WebSockets on which the first byte of a message names a channel."""

import json
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

STDIN, STDOUT, STDERR, STATUS, RESIZE = b"\0", b"\1", b"\2", b"\3", b"\4"
CLOSE = b"\xff"  # It ends the channel that follows it, since version 5 of the protocol.
PORT_DATA, PORT_ERROR = b"\0", b"\1"


class Channels:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def _send(self, channel: bytes, data: bytes) -> None:
        try:
            await self._socket.send(channel + data)
        except ConnectionClosed:
            raise ConnectionError from None

    async def _receive(self) -> tuple[bytes, bytes]:
        """A channel and its data. Both are empty at the end."""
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
