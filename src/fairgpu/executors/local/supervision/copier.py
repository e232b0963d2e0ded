"""Copy the job's output to the file of `--output`.

The copier is one of the job's processes. So it has only the job's rights, and a file system that hangs holds up
the job but never its supervisor.
"""

# ruff: noqa: PTH103, PTH120

import _signal as signal  # type: ignore[import-not-found]  # `signal` without its slow enums
import os
import select


def open_copy(path: bytes) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    os.set_blocking(file, True)  # only the opening must not wait, as it would for a FIFO that nobody reads
    return file


def start(file: int) -> None:
    """From now on this process's output passes through a copier, which ends when its last writer does."""
    reader, writer = os.pipe()
    if middle := os.fork():
        os.waitpid(middle, 0)
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        return
    try:
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN)
        if not os.fork():  # an orphan, so that the job never finds a child that it did not start
            os.dup2(reader, 0)
            os.dup2(file, 2)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            _copy(source=0, log=1, file=2)
    finally:
        os._exit(0)


def _copy(source: int, log: int, file: int) -> None:
    complained = False
    while data := os.read(source, 1 << 16):
        _write(log, data)
        try:
            _write(file, data)
        except OSError as error:
            if not complained:
                _write(log, f"\nfairgpu: The file of --output lacks some output: {error.strerror}.\n".encode())
            complained = True


def _write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])
