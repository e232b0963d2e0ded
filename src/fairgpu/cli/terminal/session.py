"""Keeps the user attached to a job's terminal, through waits, requeues and broken connections."""

from __future__ import annotations

import json
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from fairgpu.cli.terminal import screen
from fairgpu.cli.terminal.news import News
from fairgpu.client.sockets import open_socket
from fairgpu.client.transport import Transport
from fairgpu.errors import Unavailable

if TYPE_CHECKING:
    from fairgpu.wire import Job

ESCAPE, INTERRUPT = b"\x1d", b"\x03"  # These are Ctrl-] and Ctrl-C.
EARLIER_ATTEMPTS = 3  # The scrollback of this many earlier attempts is shown.


class End(Enum):
    JOB_ENDED = auto()
    DETACHED = auto()
    INTERRUPTED = auto()  # Ctrl-C was pressed while the job had no terminal to receive it.


class Keys:
    """Ctrl-] d detaches, and Ctrl-] twice types it once."""

    def __init__(self) -> None:
        self._escaped = False
        self.detach = False

    def for_job(self, typed: bytes) -> bytes:
        kept = bytearray()
        for key in (typed[at : at + 1] for at in range(len(typed))):
            if not self._escaped:
                self._escaped = key == ESCAPE
                kept += b"" if self._escaped else key
            elif key in b"dD\x04":
                self.detach = True
                break
            else:
                self._escaped = False
                kept += key if key == ESCAPE else ESCAPE + key
        return bytes(kept)


class Session:
    """Only the main thread writes to the screen.

    The other threads wait for the keyboard and the network, and queue work for it, so the detach key works whatever the
    network does.
    """

    def __init__(self, transport: Transport, job: Job) -> None:
        self.job = job
        self._transport = transport
        self._screen = screen.Screen()
        self._news = News(self._screen)
        self._work: queue.SimpleQueue[Callable[[], End | None]] = queue.SimpleQueue()
        self._room = threading.Semaphore(16)  # This bounds the output that is not shown yet.
        self._outgoing: queue.SimpleQueue[tuple[ClientConnection, bytes | str]] = queue.SimpleQueue()
        self._socket: ClientConnection | None = None
        self._keys = Keys()
        self._live = self._replaying = self._lost = False

    def run(self) -> End:
        signal.signal(signal.SIGWINCH, lambda *_: self._work.put(self._send_size))
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: self._work.put(lambda: End.DETACHED))
        with self._screen.raw():
            for target in (self._read_keyboard, self._read_server, self._write_server):
                threading.Thread(target=target, daemon=True).start()
            while True:
                with suppress(queue.Empty):
                    if end := self._work.get(timeout=0.5)():
                        return end
                if self._live and not self._replaying:
                    self._news.warn()

    # On the main thread

    def _typed(self, typed: bytes) -> End | None:
        keys = self._keys.for_job(typed)
        if self._live and keys:
            self._send(keys)
        if self._keys.detach or not typed:
            return End.DETACHED
        return End.INTERRUPTED if INTERRUPT in keys and not self._live else None

    def _connected(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._send_size()
        if self._lost:
            self._screen.note("Connected again.", "cyan")
        self._lost = False

    def _disconnected(self) -> None:
        if not self._lost:
            self._screen.note("The connection is lost, but the shell goes on. Trying again; Ctrl-C gives up.", "yellow")
        self._socket, self._live, self._lost = None, False, True

    def _output(self, data: bytes) -> None:
        self._room.release()
        (self._screen.replay if self._replaying else self._screen.show)(data)
        self._replaying = False

    def _told(self, news: dict[str, Any]) -> End | None:
        self.job = news.get("job", self.job)
        if "attempt" in news:
            self._live, self._replaying = news["live"], True
            if self._live:
                self._news.attached()
        elif "ended" in news:
            self._screen.reset()
            self._news.ended(self.job, news["ended"])
        elif "trouble" in news:
            self._live = False
            self._news.trouble(news["trouble"])
        elif "done" in news:
            return End.JOB_ENDED
        elif "job" in news:
            self._news.hear(self.job)
        return None

    def _send_size(self) -> None:
        self._send(json.dumps(screen.size()))

    def _send(self, message: bytes | str) -> None:
        if self._socket:
            self._outgoing.put((self._socket, message))

    # On the other threads

    def _read_keyboard(self) -> None:
        with suppress(OSError):
            while typed := os.read(0, 4096):
                self._work.put(partial(self._typed, typed))
        self._work.put(partial(self._typed, b""))

    def _write_server(self) -> None:
        while True:
            socket, message = self._outgoing.get()
            with suppress(ConnectionClosed):
                socket.send(message)

    def _read_server(self) -> None:
        attempt, offset, failures = max(len(self.job["attempts"]) - EARLIER_ATTEMPTS, 1), 0, 0
        try:
            while True:
                path = f"/jobs/{self.job['id']}/terminal?attempt={attempt}&offset={offset}"
                with suppress(Unavailable, ConnectionClosed), open_socket(self._transport, path) as socket:
                    self._work.put(partial(self._connected, socket))
                    failures = 0
                    for message in socket:
                        if isinstance(message, bytes):
                            offset += len(message)
                            self._room.acquire()
                            self._work.put(partial(self._output, message))
                        else:
                            news = json.loads(message)
                            if "attempt" in news:
                                attempt, offset = news["attempt"], news["offset"]
                            elif "ended" in news:
                                attempt, offset = news["ended"] + 1, 0
                            self._work.put(partial(self._told, news))
                self._work.put(self._disconnected)
                failures += 1
                time.sleep(min(0.05 * failures, 1.0))
        except Exception as error:
            self._work.put(partial(_raise, error))


def _raise(error: Exception) -> None:
    raise error
