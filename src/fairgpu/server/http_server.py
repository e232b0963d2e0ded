"""An application served on the Unix socket and the port."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic

import uvicorn
from fastapi import FastAPI

from fairgpu.api.connections import Protocol, WebSocketProtocol
from fairgpu.server import open_files
from fairgpu.server.port import Port

log = logging.getLogger("fairgpu")

MAX_MESSAGE = 1 << 20  # on a WebSocket
BACK_OFF = 0.05  # seconds
WARN_EVERY = 600.0


class HttpServer(uvicorn.Server):
    """Runs until `done` says so. It leaves the sockets open, so that another can carry on from it."""

    def __init__(self, app: FastAPI, unix: socket.socket | None, port: Port | None, done: Callable[[], bool]) -> None:
        self._app, self._unix, self._port, self._done = app, unix, port, done
        self._tasks: set[asyncio.Task[None]] = set()
        self._warn_at = 0.0
        super().__init__(
            uvicorn.Config(
                app,
                http=Protocol,
                ws=WebSocketProtocol,
                ws_max_size=MAX_MESSAGE,
                ws_per_message_deflate=False,
                loop="asyncio",
                log_config=None,
                access_log=False,
                proxy_headers=False,  # or a header could forge the peer
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=5,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        if self._unix:
            self._spawn(self._accept(self._unix, None))
        if self._port:
            self._spawn(self._accept(self._port.listener, self._port.tls))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        """The loop of asyncio would take the last open file, and then log a traceback for each caller who waits."""
        listener.setblocking(False)
        while True:
            try:
                open_files.check_room()
                connection, _ = listener.accept()
            except BlockingIOError:
                await _readable(listener)
            except ConnectionError:
                continue
            except OSError as error:
                if monotonic() >= self._warn_at:
                    self._warn_at = monotonic() + WARN_EVERY
                    fields = {"error": error.strerror, "remedy": "raise the server's `ulimit -Hn`"}
                    log.warning("new connections must wait", extra={"fields": fields})
                await asyncio.sleep(BACK_OFF)
            else:
                connection.setblocking(False)
                self._spawn(self._serve_one(connection, tls))
                await asyncio.sleep(0)  # A flood of callers must not hold up those who are in.

    async def _serve_one(self, connection: socket.socket, tls: ssl.SSLContext | None) -> None:
        with suppress(OSError):  # The handshake failed.
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Protocol(self.config, self.server_state, self.lifespan.state),
                connection,
                ssl=tls,
                ssl_shutdown_timeout=0.5 if tls else None,  # an idle client never answers the goodbye
            )

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            now = monotonic()
            for connection in list(self.server_state.connections):
                if isinstance(connection, Protocol):
                    connection.drop_if_slow(now)
        return await super().on_tick(counter) or self._done()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._tasks:
            task.cancel()
        if bridge := getattr(self._app.state, "bridge", None):
            bridge.close()
        await super().shutdown(sockets)


async def _readable(listener: socket.socket) -> None:
    """Unlike the loop's `sock_accept`, this takes no connection, so cancelling it loses none."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(listener)
