"""The server's end of a command of `fairgpu exec`. supervision/guests.py has the other."""

import asyncio
import marshal
import os
import socket
import termios
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from pathlib import Path

from fairgpu.errors import Unavailable
from fairgpu.executors.local.supervision import records
from fairgpu.executors.local.supervision.guests import MAX_GUESTS
from fairgpu.executors.reach import TOO_OLD, Entry, Output

PATIENCE = 30.0


class Guest:
    def __init__(self, keeper: socket.socket, files: Sequence[FileIO]) -> None:
        self._keeper, self._input, self._on_terminal = keeper, files[0], len(files) == 1
        self._outputs = deque(enumerate(files[1:] or files, start=1))
        self._last_word: bytes | None = None

    async def read(self) -> Output | None:
        while True:
            if self._last_word is None:  # This comes first, so that what was written before the end is read.
                with suppress(BlockingIOError):
                    self._last_word = self._keeper.recv(16)
            self._outputs.rotate()
            for stream, file in list(self._outputs):
                if data := _read(file):
                    return Output(stream, data)
                if data is not None:
                    self._outputs.remove((stream, file))
            if self._last_word is not None:
                return None
            await _until_ready([self._keeper, *(file for _, file in self._outputs)])

    async def write(self, data: bytes) -> None:
        while data and not self._input.closed:
            if data := data[self._input.write(data) or 0 :]:
                await _until_ready([self._input], to_write=True)

    async def finish(self) -> None:
        if not self._on_terminal:
            self._input.close()

    async def resize(self, rows: int, columns: int) -> None:
        with suppress(termios.error, ValueError):
            termios.tcsetwinsize(self._input, (rows, columns))

    def status(self) -> int | None:
        return int(self._last_word) if self._last_word else None


@asynccontextmanager
async def enter(folder: Path, entry: Entry) -> AsyncIterator[Guest]:
    with ExitStack() as stack:
        keeper = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        try:
            fds = await asyncio.to_thread(_ask, keeper, folder, entry)
        except FileNotFoundError:
            raise Unavailable(TOO_OLD) from None
        except ConnectionRefusedError:
            raise Unavailable("the job is ending") from None
        except ConnectionError:
            fds = []
        except OSError as error:
            raise Unavailable(f"the job's supervisor does not answer ({error})") from None
        if not fds:
            raise Unavailable(f"the job can take no more processes or open files, or has {MAX_GUESTS} such commands")
        for fd in fds:
            os.set_blocking(fd, False)
        keeper.setblocking(False)
        yield Guest(keeper, [stack.enter_context(FileIO(fd, "r+")) for fd in fds])


def _ask(keeper: socket.socket, folder: Path, entry: Entry) -> list[int]:
    keeper.settimeout(PATIENCE)
    place = os.open(folder, os.O_PATH)
    try:
        keeper.connect(f"/proc/self/fd/{place}/{records.EXEC}")  # Its own path may be too long for a socket's.
    finally:
        os.close(place)
    added = {b"TERM": os.fsencode(entry.term)} if entry.term else {}
    keeper.send(marshal.dumps(([os.fsencode(word) for word in entry.command], added, entry.size)))
    return socket.recv_fds(keeper, 1, 3)[1]


def _read(file: FileIO) -> bytes | None:
    """None if there is nothing yet, and empty at the end, which a terminal reports as an error."""
    try:
        return file.read(1 << 16)
    except OSError:
        return b""


async def _until_ready(files: Sequence[FileIO | socket.socket], *, to_write: bool = False) -> None:
    loop, ready, fds = asyncio.get_running_loop(), asyncio.Event(), [file.fileno() for file in files]
    watch, forget = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    try:
        for fd in fds:
            watch(fd, ready.set)
        await ready.wait()
    finally:
        for fd in fds:
            forget(fd)
