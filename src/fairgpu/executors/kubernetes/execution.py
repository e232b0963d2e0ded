"""A command in a running container, as with `kubectl exec`: a WebSocket whose messages begin with a channel."""

import base64
import json
import secrets
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import httpcore2 as httpcore
from websockets.exceptions import InvalidState
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import Protocol, Side, State

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.manifest import CONTAINER

STDIN, STDOUT, STDERR, STATUS = range(4)
SILENCE = 300.0  # seconds


class Execution:
    """Every fault of the connection is an ApiError."""

    def __init__(self, stream: httpcore.AsyncNetworkStream) -> None:
        self._stream = stream
        self._protocol = Protocol(Side.CLIENT, state=State.OPEN)
        self._messages: deque[bytes] = deque()
        self._partial = b""
        self._status = self._errors = b""

    async def write(self, data: bytes) -> None:
        with _translated():
            self._protocol.send_binary(bytes([STDIN]) + data)
            await self._flush()

    async def read(self) -> bytes:
        """Some of its output. Empty once it has ended."""
        while (message := await self._receive()) is not None:
            if message[:1] == bytes([STATUS]):
                self._status += message[1:]
            elif message[:1] == bytes([STDERR]):
                self._errors = (self._errors + message[1:])[-500:]
            elif message[1:]:
                return message[1:]
        return b""

    async def failure(self) -> str | None:
        """Wait for its end. If its status is not 0, this is the last that it wrote to stderr."""
        while await self.read():
            pass
        try:
            status = json.loads(self._status)
        except ValueError:
            raise ApiError(0, "the connection to the pod broke") from None
        if status.get("status") == "Success":
            return None
        if status.get("reason") != "NonZeroExitCode":
            raise ApiError(0, status.get("message", "the command could not be started"))
        return " ".join(self._errors.decode(errors="replace").split()) or str(status.get("message"))

    async def _receive(self) -> bytes | None:
        with _translated():
            while not self._messages:
                if self._protocol.state is not State.OPEN or not (data := await self._stream.read(1 << 16, SILENCE)):
                    return None
                self._protocol.receive_data(data)
                for frame in self._protocol.events_received():
                    if isinstance(frame, Frame) and frame.opcode in DATA_OPCODES:
                        self._partial += frame.data
                        if frame.fin:
                            self._messages.append(self._partial)
                            self._partial = b""
        return self._messages.popleft()

    async def _flush(self) -> None:
        await self._stream.write(b"".join(self._protocol.data_to_send()), SILENCE)


@asynccontextmanager
async def execute(api: Api, pod: str, command: Sequence[str]) -> AsyncIterator[Execution]:
    query = {"container": CONTAINER, "command": list(command), "stdin": "true", "stdout": "true", "stderr": "true"}
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(secrets.token_bytes(16)).decode(),
        "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
    }
    async with api.upgrade(f"{pod}/exec", query, headers) as stream:
        yield Execution(stream)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (httpcore.NetworkError, httpcore.TimeoutException, InvalidState, OSError) as error:
        raise ApiError(0, f"the connection to the pod broke ({error or type(error).__name__})") from error
