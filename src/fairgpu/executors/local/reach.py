"""The terminal and the ports of an attempt on this machine."""

import asyncio
import hashlib
import os
import pwd
import re
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from fairgpu.errors import Unavailable
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.local import guest, listeners, terminal
from fairgpu.executors.local.supervision import records
from fairgpu.executors.logs import hold_log, read_tail
from fairgpu.executors.reach import SCROLLBACK, Entry, Guest, Scrollback, shell_command

PATIENCE = 10.0


def on_terminal(launch: Launch, folder: Path) -> Launch:
    if not launch.payload.terminal:
        return launch
    relay = (sys.executable, "-I", "-S", terminal.__file__, _socket_name(folder), str(os.geteuid()), str(SCROLLBACK))
    interpreter = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"  # dash drops functions such as `module`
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


class _Terminal:
    def __init__(self, relay: socket.socket) -> None:
        self._relay, self._turn = _Connection(relay), asyncio.Lock()

    async def greet(self, offset: int) -> None:
        await self._send(terminal.OFFSET + terminal.NUMBER.pack(offset))
        if len(answer := await self.read()) != terminal.RANGE.size:
            raise ConnectionError
        (start, end), data = terminal.RANGE.unpack(answer), b""
        while len(data) < min(end - start, SCROLLBACK) and (more := await self.read()):
            data += more
        self.scrollback = Scrollback(start, data)

    async def read(self) -> bytes:
        return await self._relay.read()

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), terminal.PACKET):
            await self._send(terminal.KEYS + data[start : start + terminal.PACKET])

    async def resize(self, rows: int, columns: int) -> None:
        await self._send(terminal.SIZE + terminal.WINDOW.pack(rows, columns))

    async def _send(self, packet: bytes) -> None:
        async with self._turn:
            await self._relay.write(packet)


class LocalReach:
    def __init__(self, folder_of: Callable[[AttemptId], Path]) -> None:
        self._folder_of = folder_of

    @asynccontextmanager
    async def terminal(self, attempt: AttemptId, user: str, offset: int) -> AsyncIterator[_Terminal]:
        with await asyncio.to_thread(self._find_relay, attempt, user) as relay:
            opened = _Terminal(relay)
            try:
                await asyncio.wait_for(opened.greet(offset), PATIENCE)
            except OSError:
                raise Unavailable(f"its terminal does not answer, or {terminal.MAX_VIEWERS} are attached") from None
            yield opened

    @asynccontextmanager
    async def port(self, attempt: AttemptId, user: str, port: int) -> AsyncIterator[_Connection]:
        with await asyncio.to_thread(self._connect, attempt, user, port) as peer:
            yield _Connection(peer)

    def enter(self, attempt: AttemptId, entry: Entry) -> AbstractAsyncContextManager[Guest]:
        return guest.enter(self._folder_of(attempt), entry)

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
                if terminal.peer_uid(relay) in (os.geteuid(), _uid(user)):
                    return relay
            relay.close()
        raise Unavailable("its terminal is not open")

    def _connect(self, attempt: AttemptId, user: str, port: int) -> socket.socket:
        folder = self._folder_of(attempt)
        supervisor = records.read(folder / records.CLAIM).get("session")
        if not supervisor or (folder / records.EXIT).exists():
            raise Unavailable(f"job {attempt.job} is not running")
        everyone = listeners.all_listeners()
        own = listeners.of_job(everyone, int(supervisor), _uid(user))
        on_port = {listener for listener in everyone if listener.port == port}
        if on_port.isdisjoint(own):
            ports = ", ".join(map(str, sorted({listener.port for listener in own})[:12]))
            remedy = f"It listens on {ports}" if ports else "Start the program in the job first"
            raise Unavailable(f"job {attempt.job} does not listen on port {port}. {remedy}")
        if not on_port.issubset(own):  # the kernel would choose among them
            raise Unavailable(f"a program outside job {attempt.job} listens on port {port} too: use another")
        try:
            peer = socket.create_connection((min(on_port, key=lambda each: each.host.version).address, port), PATIENCE)
        except OSError as error:
            raise Unavailable(f"port {port} of job {attempt.job} does not answer ({error})") from None
        if not on_port.issuperset(listener for listener in listeners.all_listeners() if listener.port == port):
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
