"""Tell a machine's shutdown from a job's own end.

In a systemd scope a shutdown sends SIGURG, which only the supervisor acts on. Otherwise it sends SIGTERM to every
process in no set order, so a job may exit, even with status 0, before its supervisor gets the signal. So when SIGTERM
could have ended a job, the supervisor waits a moment to see whether it gets one too.
"""

import ctypes
import os
import signal
import struct
import time
from contextlib import suppress

from . import owner, processes

WAIT_IF_KILLED, WAIT_IF_HANDLED = 2.0, 0.5

_WATCHED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGURG)
_MASK = (ctypes.c_ulong * 16)(sum(1 << (number - 1) for number in _WATCHED))
_signalfd = ctypes.CDLL(None).signalfd  # The launcher looks it up once, and not each job as it starts.
_INFO = struct.Struct("I8xI112x")  # The signal and its sender, as in signalfd(2).


class Signals:
    """The supervisor's own signals, as a file that names their senders."""

    def __init__(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _WATCHED)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A job could have the kernel send it, by orphaning our group.
        self.file: int = _signalfd(-1, _MASK, os.O_NONBLOCK | os.O_CLOEXEC)
        if self.file < 0:
            raise OSError("this system does not allow signalfd")
        self.shutdown = False
        self.job_got_sigterm = False

    def read(self) -> None:
        with suppress(BlockingIOError):
            for number, sender in _INFO.iter_unpack(os.read(self.file, _INFO.size * len(_WATCHED))):
                self.shutdown |= number != signal.SIGCHLD
                if number == signal.SIGTERM and (process := processes.find(sender)):
                    self.job_got_sigterm |= process.name.startswith("systemd")  # It signals a whole control group.


class Handler:
    """Finds out whether the main process handles SIGTERM. It looks early, since Python drops handlers at exit."""

    def __init__(self, main: int, is_for_slurm: bool) -> None:
        """A Slurm job's main process is fairgpu's runner, which always does, so its script is looked at instead."""
        self._main, self._is_for_slurm, self._began = main, is_for_slurm, time.monotonic()
        self._seen = False
        self.due = self._began

    def look(self) -> None:
        with owner.rights():
            for process in map(processes.find, processes.children(self._main) if self._is_for_slurm else [self._main]):
                self._seen |= bool(process and process.name != "slurmstepd" and process.handles(signal.SIGTERM))
        now = time.monotonic()
        self.due = float("inf") if self._seen else now + min(max((now - self._began) / 20, 0.02), 10)

    def wait_after(self, status: int) -> float:
        """How many seconds to wait for a shutdown's signal after the main process exits with this status."""
        if status in (-signal.SIGTERM, 128 + signal.SIGTERM):
            return WAIT_IF_KILLED
        return WAIT_IF_HANDLED if self._seen else 0
