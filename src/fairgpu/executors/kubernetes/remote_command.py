"""A command in a running container, as with `kubectl exec`."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from urllib.parse import urlencode

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.channels import STATUS, STDERR, STDIN, Channels
from fairgpu.executors.kubernetes.manifest import CONTAINER

_BROKEN = "the connection to the pod broke"


class RemoteCommand(Channels):
    """Every fault of the connection is an ApiError."""

    _status = _errors = b""

    async def write(self, data: bytes) -> None:
        try:
            await self._send(STDIN, data)
        except ConnectionError:
            raise ApiError(0, _BROKEN) from None

    async def read(self) -> bytes:
        """Some of its output. Empty once it has ended."""
        while True:
            channel, data = await self._receive()
            if channel == STATUS:
                self._status += data
            elif channel == STDERR:
                self._errors = (self._errors + data)[-500:]
            else:
                return data

    async def failure(self) -> str | None:
        """Wait for its end. If its status is not 0, this is the last that it wrote to stderr."""
        while await self.read():
            pass
        try:
            status = json.loads(self._status)
        except ValueError:
            raise ApiError(0, _BROKEN) from None
        if status.get("status") == "Success":
            return None
        if status.get("reason") != "NonZeroExitCode":
            raise ApiError(0, status.get("message", "the command could not be started"))
        return " ".join(self._errors.decode(errors="replace").split()) or str(status.get("message"))


@asynccontextmanager
async def execute(api: Api, pod: str, command: Sequence[str]) -> AsyncIterator[RemoteCommand]:
    query = {"container": CONTAINER, "command": command, "stdin": "true", "stdout": "true", "stderr": "true"}
    async with await api.socket(pod, f"exec?{urlencode(query, doseq=True)}") as socket:
        yield RemoteCommand(socket)
