"""Opens WebSockets to the server, with the same address and credentials as requests, and forwards ports over them."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from fairgpu.client.transport import CONNECT_TIMEOUT, REPLY_TIMEOUT, Transport
from fairgpu.errors import FairgpuError, Unavailable

PING = 10.0  # A dead connection is noticed within twice this many seconds.

logging.getLogger("websockets").addHandler(logging.NullHandler())


def open_socket(transport: Transport, path: str, max_queue: int | None = 16) -> ClientConnection:
    """Open a WebSocket. Use the result as a context manager."""
    address = transport.address
    peer = address.connect(CONNECT_TIMEOUT)  # If the server uses TLS, this socket already has it.
    peer.settimeout(None)
    try:
        return connect(
            f"ws://{address.host}{address.prefix}/v1{path}",
            sock=peer,
            additional_headers=address.credentials(),
            compression=None,
            max_queue=max_queue,
            open_timeout=REPLY_TIMEOUT,
            close_timeout=1,
            ping_interval=PING,
            ping_timeout=PING,
        )
    except InvalidStatus as error:
        raise transport.refusal(error.response.status_code, bytes(error.response.body)) from None
    except (OSError, WebSocketException) as error:
        raise Unavailable(f"the server at {address.name} did not answer ({error})") from None


class Tunnel:
    """Forwards local connections to a port in a job. Each has its own WebSocket, and so reaches the newest attempt."""

    def __init__(self, transport: Transport, job: int, port: int, complain: Callable[[str], None]) -> None:
        self._transport, self._path, self._complain = transport, f"/jobs/{job:d}/ports/{port:d}", complain
        self._problem = ""  # A browser retries, so a repeated problem is reported only once.

    def serve(self, listener: socket.socket) -> None:
        while True:
            try:
                threading.Thread(target=self._carry, args=(listener.accept()[0],), daemon=True).start()
            except OSError:  # There may be too many open files.
                time.sleep(0.1)

    def _carry(self, local: socket.socket) -> None:
        with local:
            try:
                remote = open_socket(self._transport, self._path)
            except FairgpuError as error:
                self._report(str(error))
                return
            local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sender = threading.Thread(target=_send, args=(local, remote), daemon=True)
            with suppress(OSError, ConnectionClosed), remote:
                sender.start()
                while True:
                    local.sendall(remote.recv(decode=False))
            with suppress(OSError):
                local.shutdown(socket.SHUT_RDWR)
            sender.join()
            self._report(remote.close_reason or "")

    def _report(self, problem: str) -> None:
        last, self._problem = self._problem, problem
        if problem not in ("", last):
            self._complain(problem)


def _send(local: socket.socket, remote: ClientConnection) -> None:
    try:
        while data := local.recv(1 << 16):
            remote.send(data)
        remote.send(b"")
    except (OSError, ConnectionClosed):
        remote.close()
