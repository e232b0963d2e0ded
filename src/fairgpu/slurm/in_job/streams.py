"""Copy output and input. Each copy has a thread, so a slow reader or a file system that hangs delays no signal."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

CHUNK = 1 << 16
_writing = threading.Lock()


def in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def open_output(path: str, append: bool) -> int:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if append else os.O_TRUNC), 0o666)


def write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


def say(text: str, fd: int = 2) -> None:
    with suppress(OSError):
        write(fd, os.fsencode(f"{text}\n"))


def copy_to_log(source: int, file: int, name: str) -> None:
    """Copy output to a file and to the log. The job goes on if the file's disk is full."""
    complained = False
    while data := os.read(source, CHUNK):
        try:
            write(file, data)
        except OSError as error:
            if not complained:
                say(f"\nfairgpu: The file {name!r} lacks some output: {error.strerror}.")
            complained = True
        write(1, data)


def follow_to_log(file: int, ended: threading.Event) -> None:
    """Copy what is appended to a file to the log, as `tail -f` would."""
    while True:
        is_last = ended.wait(0.1)
        if os.fstat(file).st_size < os.lseek(file, 0, os.SEEK_CUR):  # The script has truncated it.
            os.lseek(file, 0, os.SEEK_SET)
        while data := os.read(file, CHUNK):
            write(1, data)
        if is_last:
            return


def copy_lines(source: int, target: int, label: bytes, whole: bool, failures: list[OSError]) -> None:
    """Copy a task's output. With `whole`, lines of several tasks never mix, and a carriage return ends a line too."""
    rest = b""
    try:
        while (data := os.read(source, CHUNK)) or rest:
            text = rest + data
            cut = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            if not whole or not data or len(text) - cut >= CHUNK:
                cut = len(text)
            lines, rest = text[:cut], text[cut:]
            if label and lines:
                lines = b"".join(label + line + b"\n" for line in lines.removesuffix(b"\n").split(b"\n"))
            with _writing:
                write(target, lines)
    except BrokenPipeError:  # Closing the source passes this on to the task.
        pass
    except OSError as error:
        failures.append(error)
    finally:
        os.close(source)


def broadcast(source: int, targets: Sequence[int]) -> None:
    """Send all the input to each task from a buffer, so that a task that never reads holds up no other."""
    kept = os.memfd_create("input")
    progress, size, read, ended = threading.Condition(), 0, 0, False

    def feed(target: int) -> None:
        nonlocal read
        offset = 0
        with suppress(OSError):
            while True:
                with progress:
                    read = max(read, offset)
                    progress.notify_all()
                    while offset == size and not ended:
                        progress.wait()
                if not (data := os.pread(kept, min(CHUNK, size - offset), offset)):
                    break
                write(target, data)
                offset += len(data)
        os.close(target)

    for target in targets:
        in_background(feed, target)
    with suppress(OSError):
        while data := os.read(source, CHUNK):
            write(kept, data)
            with progress:
                size += len(data)
                progress.notify_all()
                while read < size:
                    progress.wait()
    with progress:
        ended = True
        progress.notify_all()
