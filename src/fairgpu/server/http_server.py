"""An application served on the Unix socket and the port."""

import asyncio
import socket
from collections.abc import Callable
from time import monotonic

import uvicorn
from fastapi import FastAPI

from fairgpu.api.connections import Protocol, WebSocketProtocol
from fairgpu.server.port import Port

MAX_MESSAGE = 1 << 20  # on a WebSocket


class HttpServer(uvicorn.Server):
    """Runs until `done` says so. It listens on copies of the sockets, so that another can carry on from it."""

    def __init__(self, app: FastAPI, unix: socket.socket | None, port: Port | None, done: Callable[[], bool]) -> None:
        self._app, self._unix, self._port, self._done = app, unix, port, done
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
        await super().startup([self._unix.dup()] if self._unix else [])
        if self._port:  # uvicorn would put TLS on every socket or on none
            server = await asyncio.get_running_loop().create_server(
                lambda: Protocol(self.config, self.server_state, self.lifespan.state),
                sock=self._port.listener.dup(),
                ssl=self._port.tls,
                ssl_shutdown_timeout=0.5 if self._port.tls else None,  # an idle client never answers the goodbye
                backlog=self.config.backlog,
            )
            self.servers.append(server)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            now = monotonic()
            for connection in list(self.server_state.connections):
                if isinstance(connection, Protocol):
                    connection.drop_if_slow(now)
        return await super().on_tick(counter) or self._done()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if bridge := getattr(self._app.state, "bridge", None):
            bridge.close()
        await super().shutdown(sockets)
