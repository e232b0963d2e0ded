"""Joins this process's stdin, stdout and stderr to a command in a job. docs/api.md has the protocol."""

import json
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from fairgpu.cli.terminal import screen
from fairgpu.cli.text import write_output
from fairgpu.errors import FairgpuError, Unavailable
from fairgpu.wire import EXEC_WINDOW

_TAKEN = json.dumps({"taken": True})


class Execution:
    """One thread sends, so that neither a signal handler nor the output waits for the network."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._outgoing: queue.SimpleQueue[bytes | str] = queue.SimpleQueue()
        self._room = threading.Semaphore(EXEC_WINDOW)

    def run(self, command: Sequence[str]) -> int | None:
        """Return the command's exit status, or None if the job ended first."""
        request: dict[str, object] = {"command": list(command)}
        terminal = screen.Screen() if all(map(os.isatty, (0, 1, 2))) else None
        if terminal:
            request |= {"terminal": screen.size(), "term": os.environ.get("TERM", "")}
            signal.signal(signal.SIGWINCH, lambda *_: self._outgoing.put(json.dumps(screen.size())))
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        with terminal.raw() if terminal else nullcontext():
            try:
                self._socket.send(json.dumps(request))
                for target in (self._read_input, self._send):
                    threading.Thread(target=target, daemon=True).start()
                return self._show(terminal.show if terminal else write_output)
            except ConnectionClosed:
                if reason := self._socket.close_reason:
                    raise FairgpuError(reason) from None
                raise Unavailable("the connection to the server broke, which ends the command") from None

    def _show(self, show: Callable[[bytes], None]) -> int | None:
        while True:
            if isinstance(message := self._socket.recv(), bytes):
                (show if message[0] == 1 else _write_errors)(message[1:])
                self._outgoing.put(_TAKEN)
            elif "exit" in (news := json.loads(message)):
                status: int | None = news["exit"]
                return status
            else:
                self._room.release()

    def _read_input(self) -> None:
        with suppress(OSError):
            while sys.stdin and self._room.acquire() and (data := os.read(0, 1 << 16)):
                self._outgoing.put(data)
        self._outgoing.put(b"")

    def _send(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                self._socket.send(self._outgoing.get())


def _write_errors(data: bytes) -> None:
    while data and sys.stderr:
        data = data[os.write(2, data) :]
