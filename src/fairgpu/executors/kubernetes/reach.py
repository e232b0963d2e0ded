"""The terminal and the ports of a pod, through the API server's `attach` and `portforward`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from websockets.asyncio.client import ClientConnection

from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes import guest
from fairgpu.executors.kubernetes.api import ApiError, Endpoint
from fairgpu.executors.kubernetes.channels import PORT_DATA, PORT_ERROR, STDOUT, Channels, Console
from fairgpu.executors.kubernetes.folders import LogFolders
from fairgpu.executors.kubernetes.manifest import CONTAINER, pod_name
from fairgpu.executors.kubernetes.settings import Settings
from fairgpu.executors.logs import hold_log, read_log
from fairgpu.executors.reach import SCROLLBACK, Entry, Guest, Scrollback


class _Terminal(Console):
    scrollback: Scrollback

    async def read(self) -> bytes:
        channel, data = await self._receive()
        return data if channel == STDOUT else b""  # any other says how it ended


class _Connection(Channels):
    async def read(self) -> bytes:
        channel, data = await self._receive()
        if channel == PORT_ERROR and b"refused" in data:
            raise Unavailable("nothing listens on that port of its pod's loopback. Start the program in the job first")
        return data if channel == PORT_DATA else b""

    async def write(self, data: bytes) -> None:
        await self._send(PORT_DATA, data)

    async def finish(self) -> None:
        """This protocol cannot close one direction alone. Closing both at least frees the program's end."""
        await self._socket.close()


class PodReach:
    def __init__(self, endpoint: Endpoint, installation: str, settings: Settings, logs: LogFolders) -> None:
        self._endpoint, self._installation, self._settings, self._logs = endpoint, installation, settings, logs

    @asynccontextmanager
    async def terminal(self, attempt: AttemptId, user: str, offset: int) -> AsyncIterator[_Terminal]:
        query = f"container={CONTAINER}&stdin=true&stdout=true&tty=true"
        async with await self._open(attempt, "attach", query) as socket:
            terminal = _Terminal(socket)
            terminal.scrollback = await asyncio.to_thread(self.scrollback, attempt, offset)
            yield terminal

    @asynccontextmanager
    async def port(self, attempt: AttemptId, user: str, port: int) -> AsyncIterator[_Connection]:
        if self._settings.template_spec.get("hostNetwork"):
            raise Unavailable("pods here use their node's network, so a job's ports cannot be told from the node's")
        async with await self._open(attempt, "portforward", f"ports={port}") as socket:
            connection = _Connection(socket)
            for _ in (PORT_DATA, PORT_ERROR):
                await connection.read()  # each begins with the port's number
            yield connection

    def enter(self, attempt: AttemptId, entry: Entry) -> AbstractAsyncContextManager[Guest]:
        return guest.enter(partial(self._open, attempt, "exec", rank=entry.rank), entry)

    def scrollback(self, attempt: AttemptId, offset: int) -> Scrollback:
        """The kubelet drops the carriage return from the end of each line, which shifts every offset."""
        position, end, tail = 0, 0, b""
        while (chunk := read_log(self._logs.of(attempt) / "0", position, 1 << 20)).data:
            shown = chunk.data.replace(b"\n", b"\r\n")
            end += chunk.next_offset - position + len(shown) - len(chunk.data)
            position, tail = chunk.next_offset, (tail + shown)[-SCROLLBACK:]
        start = max(end - len(tail), offset)
        return Scrollback(start, tail[len(tail) - (end - start) :] if start < end else b"")

    def hold_log(self, attempt: AttemptId, offset: int | None) -> None:
        hold_log(self._logs.of(attempt) / "0", offset)

    async def _open(self, attempt: AttemptId, what: str, query: str, rank: int = 0) -> ClientConnection:
        pod = pod_name(self._installation, attempt, rank)
        url = f"{self._endpoint.url}/api/v1/namespaces/{self._settings.namespace}/pods/{pod}"
        try:
            return await self._endpoint.socket(url, f"{what}?{query}")
        except ApiError as error:
            if error.code == 403:
                raise Unavailable(
                    f"Kubernetes does not let the server use pods/{what}: an administrator must apply deploy/rbac.yaml"
                ) from None
            if error.code:
                raise Unavailable(f"Kubernetes refused pods/{what} ({error})") from None
            raise Unavailable(f"cannot reach its pod ({error})") from None
