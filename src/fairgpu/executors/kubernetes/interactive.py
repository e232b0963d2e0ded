"""The terminal, the ports and `fairgpu exec` for a pod, through the API server."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from websockets.asyncio.client import ClientConnection

from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId
from fairgpu.executors.interactive import SCROLLBACK, TOO_OLD, ExecRequest, Scrollback
from fairgpu.executors.kubernetes.api import ApiError, Endpoint
from fairgpu.executors.kubernetes.manifest import CONTAINER, pod_name
from fairgpu.executors.kubernetes.settings import LogFolders, Settings
from fairgpu.executors.kubernetes.websocket import PORT_DATA, PORT_ERROR, PodCommand, PodPort, PodTerminal, exec_query
from fairgpu.executors.local.interactive import hold_log
from fairgpu.executors.logs import read_log

# Its arguments are a mark, TERM and the command. entry.sh writes the file just before it starts the job.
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


class PodInteractive:
    def __init__(self, endpoint: Endpoint, installation: str, settings: Settings, logs: LogFolders) -> None:
        self._endpoint, self._installation, self._settings, self._logs = endpoint, installation, settings, logs

    @asynccontextmanager
    async def terminal(self, attempt: AttemptId, user: str, offset: int) -> AsyncIterator[PodTerminal]:
        query = f"container={CONTAINER}&stdin=true&stdout=true&tty=true"
        async with await self._open(attempt, "attach", query) as socket:
            terminal = PodTerminal(socket)
            terminal.scrollback = await asyncio.to_thread(self.scrollback, attempt, offset)
            yield terminal

    @asynccontextmanager
    async def port(self, attempt: AttemptId, user: str, port: int) -> AsyncIterator[PodPort]:
        if self._settings.template_spec.get("hostNetwork"):
            raise Unavailable("pods here use their node's network, so a job's ports cannot be told from the node's")
        async with await self._open(attempt, "portforward", f"ports={port}") as socket:
            connection = PodPort(socket)
            for _ in (PORT_DATA, PORT_ERROR):
                await connection.read()  # Each channel begins with the port's number.
            yield connection

    @asynccontextmanager
    async def exec(self, attempt: AttemptId, request: ExecRequest) -> AsyncIterator[PodCommand]:
        open_exec = partial(self._open, attempt, "exec", rank=request.rank)
        mark, streams = secrets.token_hex(8), ("stdin", "stdout", "tty" if request.size else "stderr")
        socket = await open_exec(exec_query(_EXEC, ["fairgpu", mark, request.term, *request.command], streams))
        socket.ping_timeout = None  # An answer may queue behind output that the client has yet to take.
        try:
            async with socket:
                session = PodCommand(socket)
                if request.size:
                    await session.resize(*request.size)
                yield session
        finally:
            with suppress(Unavailable):  # If the pod is gone, so is the command.
                async with await open_exec(exec_query(_END, ["fairgpu", mark], ["stdout"])) as cleaner:
                    await PodCommand(cleaner).read()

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
