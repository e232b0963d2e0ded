"""Run the commands of `fairgpu exec` beside the job. They end with the job, which never waits for them.

The server connects to a socket in the attempt's folder, which only it can open. For each connection the supervisor
forks a session process, which takes the job owner's rights and exchanges these packets:

    from the server    the command, the variables to add, and the size of its terminal or None
    to the server      the files of the command's stdin, stdout and stderr, or else of its terminal
    to the server      the command's exit status, once all that it started is gone

The session ends the command if the server hangs up.
"""

import marshal
import os
import select
import signal
import socket
import termios
import time
from contextlib import suppress

from . import command, owner, processes, records, shutdown
from .requests import RunJob

MAX_SESSIONS = 64
MAX_REQUEST = 1 << 18
HANGUP_GRACE = 2.0  # An editor has this many seconds to write its recovery file.
IUTF8 = 0o40000  # With this, Backspace erases a whole character.


class ExecServer:
    def __init__(self, job: RunJob) -> None:
        self._job = job
        self.sessions: set[int] = set()
        self.was_used = False
        self.listener = _listen()

    def listen_anew(self) -> None:
        """Listen on a new socket, after the old one was deleted with the attempt's folder."""
        with suppress(OSError):
            old, self.listener = self.listener, _listen()
            old.close()

    def accept(self, main: int) -> None:
        with suppress(OSError), self.listener.accept()[0] as server:
            if len(self.sessions) >= MAX_SESSIONS:
                return
            if session := os.fork():
                self.sessions.add(session)
                self.was_used = True
                return
            try:
                self._run_session(_leave_supervisor(server), main)
            finally:
                os._exit(0)

    def close(self) -> None:
        self.listener.close()
        if self.sessions:
            with owner.rights():
                started = processes.descendants(processes.scan(), list(self.sessions))
            for pid in (*self.sessions, *(each.pid for each in started)):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

    def _run_session(self, server: socket.socket, main: int) -> None:
        signals = shutdown.Signals()
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # The stop signal is only for the job.
        words, added, size = marshal.loads(server.recv(MAX_REQUEST))
        ours, theirs = _open_terminal(size) if size else _open_pipes()
        env = _script_environment(main) or self._job.env
        pid = command.start_beside(self._job, words, env | added, theirs)
        try:
            socket.send_fds(server, [b"."], ours)
            for file in {*ours, *theirs}:
                os.close(file)
            while (status := _reap().get(pid)) is None:
                if server.fileno() in select.select([server.fileno(), signals.file], [], [])[0]:
                    return
                signals.read()
        finally:
            _end_descendants()
        server.send(b"%d" % (status if status >= 0 else 128 - status))


def _listen() -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    os.fchmod(listener.fileno(), 0o600)
    with suppress(FileNotFoundError):  # An earlier supervisor may have failed before the job started.
        os.unlink(records.EXEC)
    listener.bind(records.EXEC)
    listener.listen(MAX_SESSIONS)
    return listener


def _script_environment(main: int) -> dict[bytes, bytes]:
    """The variables of a Slurm job's script, to which its runner has added some. Empty for any other job."""
    for child in processes.children(main):
        with suppress(OSError), open(f"/proc/{child}/environ", "rb") as file:
            env = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry[1:])
            if env.get(b"SLURM_TASK_PID") == b"%d" % child:
                return env
    return {}


def _leave_supervisor(server: socket.socket) -> socket.socket:
    """Give up the supervisor's rights and files, including the lock that shows that it is alive."""
    os.dup2(server.fileno(), 0)
    for number in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), number)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    owner.become()
    owner.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    return socket.socket(fileno=0)


def _open_terminal(size: tuple[int, int]) -> tuple[list[int], list[int]]:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, size)
    modes = termios.tcgetattr(theirs)
    modes[0] |= IUTF8
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return [ours], [theirs] * 3


def _open_pipes() -> tuple[list[int], list[int]]:
    stdin, stdout, stderr = (os.pipe() for _ in range(3))
    return [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]


def _reap() -> dict[int, int]:
    statuses = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[child[0]] = os.waitstatus_to_exitcode(child[1])
    return statuses


def _end_descendants() -> None:
    deadline, told = time.monotonic() + HANGUP_GRACE, set()
    while left := processes.descendants(processes.scan(), [os.getpid()]):
        for process in left:
            if time.monotonic() > deadline:
                process.send(signal.SIGKILL)
            elif process.identity not in told:
                told.add(process.identity)
                process.send(signal.SIGHUP)
                process.send(signal.SIGCONT)
        time.sleep(0.05)
