"""A command of `fairgpu exec` in a pod."""

import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection

from fairgpu.errors import Unavailable
from fairgpu.executors.kubernetes.channels import CLOSE, STATUS, STDIN, Console
from fairgpu.executors.kubernetes.manifest import CONTAINER
from fairgpu.executors.reach import TOO_OLD, Entry, Output

# Its arguments are a mark, TERM and the command. entry.sh writes the file just before it starts the job.
_ENTER = f"""for _ in 1 2 3 4 5; do [ -e /fairgpu/run/env ] || (PATH=$PATH:/usr/bin:/bin; sleep 1); done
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


class Guest(Console):
    _status = b""

    async def read(self) -> Output | None:
        while (message := await self._receive())[0] == STATUS:
            self._status += message[1]
        return Output(message[0][0], message[1]) if message[1] else None

    async def finish(self) -> None:
        await self._send(CLOSE, STDIN)

    def status(self) -> int | None:
        try:
            status = json.loads(self._status)
        except ValueError:
            raise Unavailable("the connection to the pod broke") from None
        if status.get("status") == "Success":
            return 0
        if status.get("reason") != "NonZeroExitCode":
            raise Unavailable(f"Kubernetes could not run it: {status.get('message')}")
        return int(status["details"]["causes"][0]["message"])


@asynccontextmanager
async def enter(open_exec: Callable[[str], Awaitable[ClientConnection]], entry: Entry) -> AsyncIterator[Guest]:
    mark, streams = secrets.token_hex(8), ("stdin", "stdout", "tty" if entry.size else "stderr")
    socket = await open_exec(_query(_ENTER, [mark, entry.term, *entry.command], streams))
    socket.ping_timeout = None  # An answer may queue behind output that the client has yet to take.
    try:
        async with socket:
            guest = Guest(socket)
            if entry.size:
                await guest.resize(*entry.size)
            yield guest
    finally:
        with suppress(Unavailable):  # If the pod is gone, so is the command.
            async with await open_exec(_query(_END, [mark], ["stdout"])) as cleaner:
                await Guest(cleaner).read()


def _query(script: str, arguments: Sequence[str], streams: Sequence[str]) -> str:
    command = ["/bin/sh", "-c", script, "fairgpu", *arguments]
    return urlencode({"container": CONTAINER, "command": command} | dict.fromkeys(streams, "true"), doseq=True)
