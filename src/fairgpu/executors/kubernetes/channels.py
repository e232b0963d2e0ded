"""A pod's `attach`, `exec` and `portforward`: WebSockets on which the first byte of a message names a channel."""

from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

STDIN, STDOUT, STDERR, STATUS, RESIZE = b"\0", b"\1", b"\2", b"\3", b"\4"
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
