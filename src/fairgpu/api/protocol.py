"""Two things that uvicorn's HTTP protocol lacks: the peer of a Unix socket, and a limit on headers."""

import asyncio
import socket
import struct

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

UNIX_PEER = "uid"  # no TCP peer has this for its address
MAX_HEAD = 1 << 20


def _unix_peer(transport: asyncio.BaseTransport) -> tuple[str, int] | None:
    connection = transport.get_extra_info("socket")
    if connection.family != socket.AF_UNIX:
        return None
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return UNIX_PEER, uid


class WebSocketProtocol(WebSocketsSansIOProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.client = _unix_peer(transport) or self.client


class Protocol(HttpToolsProtocol):
    _head: int | None = None  # bytes so far of a request whose headers have not ended

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.client = _unix_peer(transport) or self.client

    def on_message_begin(self) -> None:
        self._head = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head is not None and not self.transport.is_closing():
            self._head += len(data)
            if self._head > MAX_HEAD:
                self.send_400_response(f"The headers are larger than the limit of {MAX_HEAD >> 20} MiB.")
