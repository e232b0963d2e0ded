"""Serves an application on the Unix socket and the TCP port, within the process's limit of open files."""

import asyncio
import errno
import logging
import os
import resource
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic

import uvicorn
from fastapi import FastAPI

from fairgpu.api.connections import Protocol, WebSocketProtocol
from fairgpu.errors import BadInput
from fairgpu.server.port import Port

log = logging.getLogger("fairgpu")

MAX_MESSAGE = 1 << 20  # This limits one WebSocket message.
BACK_OFF = 0.05  # seconds
WARN_EVERY = 600.0


class HttpServer(uvicorn.Server):
    """Runs until `done` returns true. It leaves the sockets open, so that a standby can go on as the leader."""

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
                proxy_headers=False,  # Otherwise a header could forge the caller's address.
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
        """Accept connections. asyncio's own loop would use up the open files, then log a traceback for each caller."""
        listener.setblocking(False)
        while True:
            try:
                _check_open_files()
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
                await asyncio.sleep(0)  # A flood of new connections must not hold up the existing ones.

    async def _serve_one(self, connection: socket.socket, tls: ssl.SSLContext | None) -> None:
        with suppress(OSError):  # The handshake failed.
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Protocol(self.config, self.server_state, self.lifespan.state),
                connection,
                ssl=tls,
                ssl_shutdown_timeout=0.5 if tls else None,  # An idle client never answers TLS's closing message.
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
    """Wait for a connection. Unlike `sock_accept`, this accepts none, so cancelling it loses none."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(listener)


MIN_OPEN_FILES, WANTED_OPEN_FILES = 64, 65536


def raise_open_file_limit() -> None:
    """Each connection and each running attempt takes one open file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < MIN_OPEN_FILES:
        raise BadInput(
            f"this process may open only {hard} files, and a server needs {MIN_OPEN_FILES} at the very least: "
            "raise `ulimit -Hn`, or LimitNOFILE in its unit, to 4096 or more"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, WANTED_OPEN_FILES)), hard))


def _check_open_files() -> None:
    """Raise OSError unless one more connection leaves some files for the database and the jobs."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    os.close(lowest_free := os.open("/", os.O_PATH))
    if lowest_free >= limit - max(limit // 8, 16):
        raise OSError(errno.EMFILE, f"the server is near its limit of {limit} open files")
