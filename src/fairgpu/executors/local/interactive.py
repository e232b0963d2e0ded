"""The terminal, the ports and `fairgpu exec` for an attempt on this machine."""

import asyncio
import hashlib
import marshal
import os
import pwd
import re
import socket
import sys
import termios
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from io import FileIO
from pathlib import Path

from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.interactive import SCROLLBACK, TOO_OLD, ExecRequest, Output, Scrollback, shell_command
from fairgpu.executors.local import ports, terminal_relay
from fairgpu.executors.local.supervision import records
from fairgpu.executors.local.supervision.exec_server import MAX_SESSIONS
from fairgpu.executors.logs import read_tail, replace_file

TIMEOUT, EXEC_TIMEOUT = 10.0, 30.0


def on_terminal(launch: Launch, folder: Path) -> Launch:
    """Wrap the command of a job that wants a terminal in terminal_relay.py and shell.sh."""
    if not launch.payload.terminal:
        return launch
    arguments = _socket_name(folder), str(os.geteuid()), str(SCROLLBACK)
    relay = sys.executable, "-I", "-S", terminal_relay.__file__, *arguments
    interpreter = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"  # dash drops functions like `module`.
    command = (*relay, *shell_command(launch, "machine", interpreter))
    return replace(launch, payload=replace(launch.payload, command=command))


def _socket_name(folder: Path) -> str:
    return f"fairgpu-terminal-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}-"


class _Connection:
    def __init__(self, peer: socket.socket) -> None:
        self._peer, self._loop = peer, asyncio.get_running_loop()

    async def read(self) -> bytes:
        return await self._loop.sock_recv(self._peer, 1 << 16)

    async def write(self, data: bytes) -> None:
        await self._loop.sock_sendall(self._peer, data)

    async def finish(self) -> None:
        self._peer.shutdown(socket.SHUT_WR)


class _Terminal(_Connection):
    def __init__(self, relay: socket.socket) -> None:
        super().__init__(relay)
        self._turn = asyncio.Lock()

    async def read_scrollback(self, offset: int) -> None:
        await self._send(terminal_relay.OFFSET + terminal_relay.NUMBER.pack(offset))
        if len(answer := await self.read()) != terminal_relay.RANGE.size:
            raise ConnectionError
        (start, end), data = terminal_relay.RANGE.unpack(answer), b""
        while len(data) < min(end - start, SCROLLBACK) and (more := await self.read()):
            data += more
        self.scrollback = Scrollback(start, data)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), terminal_relay.PACKET):
            await self._send(terminal_relay.KEYS + data[start : start + terminal_relay.PACKET])

    async def resize(self, rows: int, columns: int) -> None:
        await self._send(terminal_relay.SIZE + terminal_relay.WINDOW.pack(rows, columns))

    async def _send(self, packet: bytes) -> None:
        async with self._turn:
            await super().write(packet)


class _ExecSession:
    """The server's end of a session of supervision/exec_server.py."""

    def __init__(self, session: socket.socket, files: Sequence[FileIO]) -> None:
        self._session, self._input, self._on_terminal = session, files[0], len(files) == 1
        self._outputs = deque(enumerate(files[1:] or files, start=1))
        self._status: bytes | None = None

    async def read(self) -> Output | None:
        while True:
            if self._status is None:  # This comes first, so that what was written before the end is read.
                with suppress(BlockingIOError):
                    self._status = self._session.recv(16)
            self._outputs.rotate()
            for stream, file in list(self._outputs):
                if data := _read(file):
                    return Output(stream, data)
                if data is not None:
                    self._outputs.remove((stream, file))
            if self._status is not None:
                return None
            await _until_ready([self._session, *(file for _, file in self._outputs)])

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
        return int(self._status) if self._status else None


class LocalInteractive:
    def __init__(self, folder_of: Callable[[AttemptId], Path]) -> None:
        self._folder_of = folder_of

    @asynccontextmanager
    async def terminal(self, attempt: AttemptId, user: str, offset: int) -> AsyncIterator[_Terminal]:
        with await asyncio.to_thread(self._find_relay, attempt, user) as relay:
            opened = _Terminal(relay)
            try:
                await asyncio.wait_for(opened.read_scrollback(offset), TIMEOUT)
            except OSError:
                raise Unavailable(
                    f"its terminal does not answer, or {terminal_relay.MAX_VIEWERS} are attached"
                ) from None
            yield opened

    @asynccontextmanager
    async def port(self, attempt: AttemptId, user: str, port: int) -> AsyncIterator[_Connection]:
        with await asyncio.to_thread(self._connect, attempt, user, port) as peer:
            yield _Connection(peer)

    @asynccontextmanager
    async def exec(self, attempt: AttemptId, request: ExecRequest) -> AsyncIterator[_ExecSession]:
        with ExitStack() as stack:
            session = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            try:
                fds = await asyncio.to_thread(_send_request, session, self._folder_of(attempt), request)
            except FileNotFoundError:
                raise Unavailable(TOO_OLD) from None
            except ConnectionRefusedError:
                raise Unavailable("the job is ending") from None
            except ConnectionError:
                fds = []
            except OSError as error:
                raise Unavailable(f"the job's supervisor does not answer ({error})") from None
            if not fds:
                raise Unavailable(
                    f"the job can take no more processes or open files, or has {MAX_SESSIONS} such commands"
                )
            for fd in fds:
                os.set_blocking(fd, False)
            session.setblocking(False)
            yield _ExecSession(session, [stack.enter_context(FileIO(fd, "r+")) for fd in fds])

    def scrollback(self, attempt: AttemptId, offset: int) -> Scrollback:
        return Scrollback(*read_tail(self._folder_of(attempt), offset, SCROLLBACK))

    def hold_log(self, attempt: AttemptId, offset: int | None) -> None:
        hold_log(self._folder_of(attempt), offset)

    def _find_relay(self, attempt: AttemptId, user: str) -> socket.socket:
        pattern = f"@({_socket_name(self._folder_of(attempt))}[0-9a-f]+)".encode()
        for name in set(re.findall(pattern, Path("/proc/net/unix").read_bytes())):
            relay = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
            with suppress(OSError):
                relay.connect(b"\0" + name)
                if terminal_relay.peer_uid(relay) in (os.geteuid(), _uid(user)):
                    return relay
            relay.close()
        raise Unavailable("its terminal is not open")

    def _connect(self, attempt: AttemptId, user: str, port: int) -> socket.socket:
        folder = self._folder_of(attempt)
        supervisor = records.read(folder / records.CLAIM).get("session")
        if not supervisor or (folder / records.EXIT).exists():
            raise Unavailable(f"job {attempt.job} is not running")
        everyone = ports.all_listeners()
        own = ports.of_job(everyone, int(supervisor), _uid(user))
        on_port = {listener for listener in everyone if listener.port == port}
        if on_port.isdisjoint(own):
            listed = ", ".join(map(str, sorted({listener.port for listener in own})[:12]))
            remedy = f"It listens on {listed}" if listed else "Start the program in the job first"
            raise Unavailable(f"job {attempt.job} does not listen on port {port}. {remedy}")
        if not on_port.issubset(own):  # The kernel would pick either listener.
            raise Unavailable(f"a program outside job {attempt.job} listens on port {port} too: use another")
        try:
            peer = socket.create_connection((min(on_port, key=lambda each: each.host.version).address, port), TIMEOUT)
        except OSError as error:
            raise Unavailable(f"port {port} of job {attempt.job} does not answer ({error})") from None
        if not on_port.issuperset(listener for listener in ports.all_listeners() if listener.port == port):
            peer.close()
            raise Unavailable(f"port {port} has just changed hands: try again")
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.setblocking(False)
        return peer


def _uid(user: str) -> int | None:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def _send_request(session: socket.socket, folder: Path, request: ExecRequest) -> list[int]:
    session.settimeout(EXEC_TIMEOUT)
    place = os.open(folder, os.O_PATH)
    try:
        session.connect(f"/proc/self/fd/{place}/{records.EXEC}")  # Its own path may be too long for a socket's.
    finally:
        os.close(place)
    added = {b"TERM": os.fsencode(request.term)} if request.term else {}
    session.send(marshal.dumps(([os.fsencode(word) for word in request.command], added, request.size)))
    return socket.recv_fds(session, 1, 3)[1]


def _read(file: FileIO) -> bytes | None:
    """Read without waiting. None means no data yet, and empty means the end, which a terminal reports as an error."""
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


def hold_log(folder: Path, offset: int | None) -> None:
    """Ask the log's writer to keep the output from `offset` on for another while. None withdraws the request."""
    lease = b"" if offset is None else records.encode({"offset": str(offset), "at": records.stamp()})
    with suppress(OSError):  # If output is dropped as a result, the reader sees a gap.
        replace_file(folder / records.READER, lease)
