"""The terminal, the ports and `fairgpu exec` for a pod, through `attach`, `portforward` and `exec` of the
API server.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial

from websockets.asyncio.client import ClientConnection

from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId
from fairgpu.executors.interactive import SCROLLBACK, TOO_OLD, ExecRequest, Output, Scrollback
from fairgpu.executors.kubernetes.api import ApiError, Endpoint
from fairgpu.executors.kubernetes.manifest import CONTAINER, pod_name
from fairgpu.executors.kubernetes.settings import LogFolders, Settings
from fairgpu.executors.kubernetes.websocket import (
    CLOSE,
    PORT_DATA,
    PORT_ERROR,
    STATUS,
    STDIN,
    STDOUT,
    Channels,
    Console,
    exec_query,
    exit_status,
)
from fairgpu.executors.logs import hold_log, read_log

# Its arguments are a mark, TERM and the command. request.sh writes the file just before it starts the job.
_EXEC = f"""for _ in 1 2 3 4 5; do [ -e /fairgpu/run/env ] || (PATH=$PATH:/usr/bin:/bin; sleep 1); done
[ -e /fairgpu/run/env ] || {{ echo "fairgpu: {TOO_OLD}" >&2; exit 1; }}
. /fairgpu/run/env
cd "$PWD" || exit 126
{{ echo 1000 >/proc/self/oom_score_adj; }} 2>/dev/null
export FAIRGPU_EXEC="$1"
[ -z "$2" ] || export TERM="$2"
shift 2
exec "$@"
"""
# Kubernetes lets a command live on when its connection closes. This finds it, and its children, by the mark.
_END = """PATH=$PATH:/usr/bin:/bin
for signal in HUP KILL; do
    found=
    for process in /proc/[0-9]*; do
        case $(cat "$process/environ") in *"FAIRGPU_EXEC=$1"*) found="$found ${process#/proc/}" ;; esac
    done
    [ -n "$found" ] || exit 0
    kill -s $signal $found
    sleep 2
done 2>/dev/null
"""


class _Terminal(Console):
    scrollback: Scrollback

    async def read(self) -> bytes:
        channel, data = await self._receive()
        return data if channel == STDOUT else b""  # Any other channel reports that the process has ended.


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


class _ExecSession(Console):
    _status = b""

    async def read(self) -> Output | None:
        while (message := await self._receive())[0] == STATUS:
            self._status += message[1]
        return Output(message[0][0], message[1]) if message[1] else None

    async def finish(self) -> None:
        await self._send(CLOSE, STDIN)

    def status(self) -> int | None:
        try:
            return exit_status(self._status)
        except ApiError as error:
            raise Unavailable(str(error)) from None


class PodInteractive:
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
                await connection.read()  # Each channel begins with the port's number.
            yield connection

    def exec(self, attempt: AttemptId, request: ExecRequest) -> AbstractAsyncContextManager[_ExecSession]:
        return _exec(partial(self._open, attempt, "exec", rank=request.rank), request)

    def scrollback(self, attempt: AttemptId, offset: int) -> Scrollback:
        """The kubelet's log lacks the terminal's carriage returns. They are put back, so that offsets match."""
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


@asynccontextmanager
async def _exec(
    open_exec: Callable[[str], Awaitable[ClientConnection]], request: ExecRequest
) -> AsyncIterator[_ExecSession]:
    mark, streams = secrets.token_hex(8), ("stdin", "stdout", "tty" if request.size else "stderr")
    socket = await open_exec(_query(_EXEC, [mark, request.term, *request.command], streams))
    socket.ping_timeout = None  # An answer may queue behind output that the client has yet to take.
    try:
        async with socket:
            session = _ExecSession(socket)
            if request.size:
                await session.resize(*request.size)
            yield session
    finally:
        with suppress(Unavailable):  # If the pod is gone, so is the command.
            async with await open_exec(_query(_END, [mark], ["stdout"])) as cleaner:
                await _ExecSession(cleaner).read()


def _query(script: str, arguments: Sequence[str], streams: Sequence[str]) -> str:
    return exec_query(["/bin/sh", "-c", script, "fairgpu", *arguments], streams)
