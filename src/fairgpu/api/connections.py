"""Adds two things to uvicorn's protocols: the uid of a Unix socket's peer, and limits for unidentified callers."""

import asyncio
import json
import resource
import socket
import struct
from time import monotonic

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

UNIX_PEER = "uid"  # This stands in for the host of a Unix peer, whose uid stands in for the port.
MAX_HEAD = 1 << 20
MAX_HEADERS = 200
MAX_CONNECTIONS = 4000  # This is for each address.
MAX_ARRIVING = 64 << 20  # One address may have this many bytes of unfinished requests.
REQUEST_TIMEOUT = 60  # A request must arrive, and a reply must make progress, within this many seconds.


def address_of(client: tuple[str, int] | None) -> str:
    """On the Unix socket, each account counts as an address."""
    host, port = client or ("", 0)
    return f"{host} {port}" if host == UNIX_PEER else host


def is_upload(method: str, path: str) -> bool:
    """Whether this uploads a snapshot, which streams to the disk and has limits of its own."""
    return method == "PUT" and path.startswith("/v1/snapshots/")


def _unix_peer(transport: asyncio.BaseTransport) -> tuple[str, int] | None:
    connection = transport.get_extra_info("socket")
    if connection.family != socket.AF_UNIX:
        return None
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return UNIX_PEER, uid


class _Peer:
    """The connections of one address, and the bytes of its unfinished requests."""

    def __init__(self) -> None:
        self.connections: set[asyncio.BaseTransport] = set()
        self.arriving = 0


_peers: dict[str, _Peer] = {}  # This is global, because the limit of open files is for the whole process.


def _leave(client: tuple[str, int] | None, transport: asyncio.BaseTransport) -> None:
    if peer := _peers.get(address := address_of(client)):
        peer.connections.discard(transport)
        if not peer.connections:
            del _peers[address]


class WebSocketProtocol(WebSocketsSansIOProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.client = _unix_peer(transport) or self.client

    def connection_lost(self, exc: Exception | None) -> None:
        _leave(self.client, self.transport)  # The connection was counted before its upgrade to a WebSocket.
        super().connection_lost(exc)


class Protocol(HttpToolsProtocol):
    _since: float | None = None  # The wait for the current request began at this time.
    _in_head = False
    _held = 0  # This many bytes of the current request have arrived.
    _unsent = (0, 0.0)  # These are the bytes of replies not yet sent, and when their number last changed.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.client, self._since = _unix_peer(transport) or self.client, monotonic()
        self._peer = _peers.setdefault(address_of(self.client), _Peer())
        self._peer.connections.add(transport)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # The database and the jobs need some too.
        if len(self._peer.connections) > (most := min(MAX_CONNECTIONS, files // 2)):
            self._refuse(429, f"this address has reached the limit of {most:,} connections: close some")
        elif len(self.connections) > (most := files * 3 // 4):
            self._refuse(429, f"the server has reached its limit of {most:,} connections: raise its `ulimit -n`")

    def connection_lost(self, exc: Exception | None) -> None:
        self._peer.arriving -= self._held
        _leave(self.client, self.transport)
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._since, self._in_head = monotonic(), True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head = False
        if not self._has_few_headers():
            raise ValueError  # Raising stops the parser.
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._peer.arriving -= self._held
        self._since, self._held = None, 0
        super().on_message_complete()

    def data_received(self, data: bytes) -> None:
        if self._since is None:  # Empty lines count too: they begin no request, but they cancel uvicorn's own timer.
            self._since = monotonic()
        super().data_received(data)
        if self._since is None or not self._has_few_headers() or self._is_uploading():
            return
        # The request was refused, and the rest of it is discarded.
        if not self._in_head and self.cycle and self.cycle.response_complete:
            return
        self._held += len(data)
        self._peer.arriving += len(data)
        if self._in_head and self._held > MAX_HEAD:
            self._refuse(431, f"the headers are larger than the limit of {MAX_HEAD >> 20} MiB")
        elif self._peer.arriving > MAX_ARRIVING:
            self._refuse(429, f"this address has passed the limit of {MAX_ARRIVING >> 20} MiB of unfinished requests")

    def drop_if_slow(self, now: float) -> None:
        """The server calls this every second, which costs less than a timer for each request."""
        # A closing TLS transport has its own timer, and may be half torn down.
        if self.scheme == "https" and self.transport.is_closing():
            return
        if (unsent := self.transport.get_write_buffer_size()) != self._unsent[0]:
            self._unsent = unsent, now
        if unsent and now - self._unsent[1] > REQUEST_TIMEOUT:
            self.transport.abort()
        elif self._since is not None and now - self._since > REQUEST_TIMEOUT and not self._is_uploading():
            if self._in_head or (self.cycle and not self.cycle.response_started):
                self._refuse(408, f"the request did not arrive within the limit of {REQUEST_TIMEOUT} s: send it again")
            self.transport.close()  # An idle client gets no 408, which it would take as the reply to its next request.

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "the request is not valid HTTP, or its URL is longer than the limit of 64 KiB")

    def _has_few_headers(self) -> bool:
        if len(self.headers or ()) > MAX_HEADERS:
            self._refuse(431, f"the request has more than the limit of {MAX_HEADERS} headers")
        return not self.transport.is_closing()

    def _is_uploading(self) -> bool:
        cycle = self.cycle
        return bool(cycle) and not cycle.response_complete and is_upload(cycle.scope["method"], cycle.scope["path"])

    def _refuse(self, status: int, cause: str) -> None:
        if not self.transport.is_closing():
            body = json.dumps({"error": cause}).encode()
            retry = b"retry-after: 1\r\n" if status == 429 else b""
            head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[status] + retry + head + body)
            self.transport.close()
