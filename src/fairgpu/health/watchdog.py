"""Runs one command, and kills it with all its descendants if it takes too long: watchdog.py SECONDS COMMAND...

It is a program of its own, so that a repair outlives the server and still ends on time. It prints one line as it
starts, and then a line of JSON: what went wrong, or null.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
KEPT = 400  # So many bytes are kept from the end of the output.
KILL_FOR = 5  # Killing is given up after these seconds, since a process that is stuck in a driver never dies.


def watch(seconds: float, command: list[str]) -> str | None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    reading, writing = os.pipe()
    try:
        process = subprocess.Popen(command, stdout=writing, stderr=writing, start_new_session=True)
    except OSError as error:
        return f"could not start: {error.strerror}"
    os.close(writing)
    tail = bytearray()
    reader = threading.Thread(target=_read, args=(reading, tail), daemon=True)
    reader.start()
    try:
        if (status := process.wait(seconds)) == 0:
            return None
        problem = f"exited with status {status if status > 0 else 128 - status}"
    except subprocess.TimeoutExpired:
        problem = "timed out"
        _kill_descendants()
    reader.join(1)  # A daemon that the command started may hold the pipe for ever.
    output = " ".join(tail.decode(errors="replace").split())
    return f"{problem}: {output}" if output else problem


def _read(pipe: int, tail: bytearray) -> None:
    while data := os.read(pipe, 1 << 16):
        tail[:] = (tail + data)[-KEPT:]


def _kill_descendants() -> None:
    """Orphans become our children, whichever group or session they moved to."""
    deadline = time.monotonic() + KILL_FOR
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError, IndexError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
            time.sleep(0.01)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # Nobody may be waiting for this check any more.
        os.write(1, b"started\n")
        os.write(1, json.dumps(watch(float(sys.argv[1]), sys.argv[2:])).encode() + b"\n")
