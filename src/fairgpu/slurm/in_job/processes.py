"""Start a job's programs, and choose which of their processes get a signal."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

# The local executor's supervisor has the same two lists, but a pod has no copy of the supervisor.
SHELLS = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "ksh93", "mksh", "tcsh", "zsh"}
FILTERS = {"awk", "cat", "cut", "gawk", "grep", "gzip", "logger", "mawk", "sed", "tee", "tr", "ts"}
CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
LEFTOVER_GRACE = 5.0
NEVER = float("inf")
_TICK = 0.25  # The kernel does not announce a new orphan, so the process table is read this often.
_PR_SET_CHILD_SUBREAPER = 36


def environment() -> dict[str, str]:
    """This process's environment as it was passed in, without the LC_CTYPE that Python adds."""
    entries = os.fsdecode(_read("self", "environ")).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])


def with_variables(variables: dict[str, str]) -> list[int]:
    """The processes that were started with all of these variables."""
    entries = {os.fsencode(f"{name}={value}") for name, value in variables.items()}
    return [pid for pid in _pids() if entries <= set(_read(pid, "environ").split(b"\0"))]


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


class Process(NamedTuple):
    pid: int
    parent: int
    started: int
    name: str

    def is_shell(self) -> bool:
        return self.name in SHELLS or os.path.basename(_link(self.pid, "exe")) in SHELLS

    def is_filter(self) -> bool:
        """In `train | tee log`, killing tee would break the trainer's output as it saves."""
        return self.name in FILTERS and _link(self.pid, "fd/0").startswith("pipe:")

    def expects(self, number: int) -> bool:
        """Whether the process set a handler of its own for this signal.

        A data loader does not count: it is a fork that inherits its handlers, and catches TERM only to exit.
        """
        caught = _read(self.pid, "status").partition(b"SigCgt:")[2].split()[:1] or [b"0"]
        is_fork = _read(self.pid, "cmdline") == _read(self.parent, "cmdline")
        return number not in (signal.SIGTERM, signal.SIGINT) and bool(int(caught[0], 16) >> number - 1 & 1) > is_fork


class ProcessTree:
    """The descendants of this process. It adopts their orphans, so once it has no child they are all gone."""

    def __init__(self, name: str, signals: Collection[int]) -> None:
        with suppress(ImportError):  # Some images have a Python without it.
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        with suppress(OSError), open("/proc/self/comm", "w") as comm:  # A script's `pkill python` must spare us.
            comm.write(name)
        self._signals, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in {*signals, signal.SIGCHLD} & CATCHABLE:
            signal.signal(number, lambda *_: None)
        self._signalled: set[tuple[int, int]] = set()
        self.statuses: dict[int, int] = {}  # Each exited child has its status here, or -N for signal N.

    def start(self, streams: list[int], become: Callable[[], int]) -> int:
        """Fork, and call `become` in the child. It should exec, and returns an exit status only if that fails."""
        signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            return pid
        status = 126
        try:
            os.setpgid(0, 0)
            for number, stream in enumerate([os.dup(stream) for stream in streams]):
                os.dup2(stream, number)
            for number in CATCHABLE:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            status = become()
        finally:
            os._exit(status)

    def wait(self, *others: int) -> bytes:
        """Wait briefly for a signal or for one of the files to be readable, and return the signals that arrived."""
        select.select([self._signals, *others], [], [], _TICK)
        return pending(self._signals)

    def reap(self) -> bool:
        """Collect the children that have exited, and return whether any is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self.statuses.setdefault(ended[0], os.waitstatus_to_exitcode(ended[1]))
            return True
        return False

    def signal(self, number: int, again: bool = False, spared: Collection[int] = ()) -> None:
        """Signal each child, the commands that shells run, and any deeper program that expects this signal.

        Slurm signals every process, but a trainer needs its data loaders in order to save. Without `again`, only new
        orphans are signalled, which spares the commands that a trap has started since.
        """
        if again:
            self._signalled.clear()
        silent_parents, targets = {os.getpid()}, []
        for process in _descendants(spared):
            if (process.pid, process.started) in self._signalled or process.is_filter():
                continue
            if process.parent in silent_parents or (again and process.expects(number)):
                targets.append(process)
                if process.is_shell():
                    silent_parents.add(process.pid)
        for process in targets:
            self._signalled.add((process.pid, process.started))
            send(process.pid, number)
            if number == signal.SIGTERM:
                send(process.pid, signal.SIGCONT)  # A suspended process cannot act on the signal.

    def signal_all(self, number: int) -> None:
        for process in _descendants(()):
            send(process.pid, number)


def pending(fd: int) -> bytes:
    try:
        return os.read(fd, 4096)
    except BlockingIOError:
        return b""


def _descendants(spared: Collection[int]) -> Iterator[Process]:
    """Parents come before their children."""
    children: dict[int, list[Process]] = {}
    for pid in _pids():
        name, _, rest = _read(pid, "stat").partition(b"(")[2].rpartition(b")")
        if (fields := rest.split()) and pid not in spared:
            process = Process(pid, int(fields[1]), int(fields[19]), os.fsdecode(name))
            children.setdefault(process.parent, []).append(process)
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process.pid, [])
        yield process


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _link(pid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""
