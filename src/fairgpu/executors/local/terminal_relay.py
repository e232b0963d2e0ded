"""Give a job a terminal: `python -I -S terminal_relay.py NAME SERVER_UID SCROLLBACK COMMAND...`.

It becomes the command, on a new pseudo-terminal, and leaves behind a relay that holds the other end. The relay copies
the output to the job's log and to whoever is attached, and lasts until the last program has closed the terminal. So
neither the client nor the server matters to the job.

Its socket is abstract, since the job may write to no folder that the server can read, and has a random suffix, so that
nobody can take its name first. Each end checks the other's uid. A packet to the relay begins with its kind. The answer
to OFFSET is a packet that says from where the output comes and where the present is, and then the output.
"""

import fcntl
import os
import select
import signal
import socket
import struct
import sys
import termios
from contextlib import suppress

OFFSET, KEYS, SIZE = b"o", b"k", b"s"
NUMBER, RANGE, WINDOW = struct.Struct("Q"), struct.Struct("QQ"), struct.Struct("HH4x")
PACKET = 16 << 10
KEPT = 4 << 20  # A viewer who falls further behind is dropped, so that the job never waits for one.
MAX_VIEWERS = 16


def peer_uid(connection: socket.socket) -> int:
    uid: int = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
    return uid


class Relay:
    def __init__(self, terminal: int, listener: socket.socket, server_uid: int, scrollback: int) -> None:
        self._terminal, self._listener, self._server_uid, self._scrollback = terminal, listener, server_uid, scrollback
        self._output = bytearray()
        self._end = 0  # This counts all the output so far.
        self._keys = b""  # The terminal has not taken this input yet.
        self._viewers: dict[socket.socket, int | None] = {}  # Each has an offset once it has sent one.

    def run(self) -> None:
        os.set_blocking(self._terminal, False)
        while True:
            behind = [viewer for viewer, offset in self._viewers.items() if offset not in (None, self._end)]
            senders = list(self._viewers) if len(self._keys) < KEPT else []
            to_read: list[int | socket.socket] = [self._terminal, self._listener, *senders]
            to_write: list[int | socket.socket] = [*behind, *([self._terminal] if self._keys else [])]
            readable, writable, _ = select.select(to_read, to_write, [])
            if self._terminal in readable and not self._take_output():
                return  # The server sends the rest from the log.
            if self._terminal in writable:
                with suppress(OSError):
                    self._keys = self._keys[os.write(self._terminal, self._keys) :]
            if self._listener in readable:
                self._accept()
            for viewer in list(self._viewers):
                try:
                    if viewer in readable:
                        self._receive(viewer)
                    self._show(viewer)
                except BlockingIOError:
                    pass
                except (OSError, struct.error):
                    del self._viewers[viewer]
                    viewer.close()

    def _take_output(self) -> bool:
        try:
            data = os.read(self._terminal, PACKET)
        except BlockingIOError:
            return True
        except OSError:
            return False
        self._output += data
        self._end += len(data)
        del self._output[:-KEPT]
        with suppress(OSError):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        return bool(data)

    def _accept(self) -> None:
        with suppress(OSError):
            viewer = self._listener.accept()[0]
            if peer_uid(viewer) == self._server_uid and len(self._viewers) < MAX_VIEWERS:
                viewer.setblocking(False)
                self._viewers[viewer] = None
            else:
                viewer.close()

    def _receive(self, viewer: socket.socket) -> None:
        packet = viewer.recv(PACKET + 1)
        kind, body = packet[:1], packet[1:]
        if kind == KEYS:
            self._keys += body
        elif kind == SIZE:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, body)
        elif kind == OFFSET:
            start = self._viewers[viewer] = min(max(NUMBER.unpack(body)[0], self._end - self._scrollback), self._end)
            viewer.send(RANGE.pack(start, self._end))
        else:
            raise ConnectionError

    def _show(self, viewer: socket.socket) -> None:
        if (offset := self._viewers[viewer]) is not None and offset < self._end:
            if (start := len(self._output) - (self._end - offset)) < 0:
                raise ConnectionError
            self._viewers[viewer] = offset + viewer.send(self._output[start : start + PACKET])


def _start_relay(ours: int, theirs: int, name: str, server_uid: int, scrollback: int) -> None:
    """Fork twice, so that the command does not find the relay among its children."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"\0{name}{os.urandom(8).hex()}")
    listener.listen()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN)  # Programs need their terminal while they save.
        if not os.fork():
            os.close(theirs)
            Relay(ours, listener, server_uid, scrollback).run()
    finally:
        os._exit(0)


def _become(command: list[str], terminal: int) -> None:
    with suppress(PermissionError):  # The leader of a process group may not start a session.
        os.setpgid(0, os.getpgid(os.getppid()))
    os.login_tty(terminal)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two.
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:  # Python has added a locale to os.environ.
        env = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry)
    os.execve(command[0], command, env)


def main(name: str, server_uid: str, scrollback: str, *command: str) -> None:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    modes = termios.tcgetattr(theirs)
    modes[0] |= 0o40000  # With IUTF8, Backspace erases a whole character.
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    _start_relay(ours, theirs, name, int(server_uid), int(scrollback))
    _become(list(command), theirs)


if __name__ == "__main__":
    main(*sys.argv[1:])
