"""Short operations that belong to no attempt, and need a user's own rights. ../as_user.py asks for them.

The last line of the output is `done`, or else says what went wrong.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from . import owner, work_folder
from .requests import UserOperation

CHECK_SECONDS = 3

_REMOVE = b"""
find "$@" -xdev -type d ! -perm -700 -exec chmod u+rwx {} ';' 2>/dev/null
rm -rf --one-file-system "$@" && echo done
"""


def run(operation: UserOperation, *files: int) -> NoReturn:
    owner.become()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    problem = _OPERATIONS[operation.name](*operation.arguments, *files)
    os.write(1, f"{problem or 'done'}\n".encode(errors="replace"))
    os._exit(0)


def remove_if_left(path: bytes) -> None:
    """Delete a folder of the job's from its supervisor, and wait for that."""
    with suppress(OSError):
        with owner.rights():
            os.lstat(path)
        if not (child := os.fork()):
            try:
                run(UserOperation("remove", [path]))
            finally:
                os._exit(1)
        os.waitpid(child, 0)


def _remove(*paths: bytes) -> None:
    """`rm` follows no link, and stays off other file systems."""
    os.execve("/bin/sh", [b"sh", b"-c", _REMOVE, b"sh", *paths], {"PATH": "/usr/bin:/bin"})


def _check(folder: bytes, program: bytes, search_path: bytes) -> str | None:
    """Say whether the folder or the program would keep a job from starting, and why. An empty one is not checked."""
    signal.alarm(CHECK_SECONDS)  # A file system that hangs must not collect these processes.
    try:
        os.chdir(folder or b"/")
    except OSError as error:
        return f"folder: {error.strerror}"
    places = [os.path.join(each, program) for each in ([b""] if b"/" in program else search_path.split(b":"))]
    if not program or any(os.path.isfile(path) and os.access(path, os.X_OK) for path in places):
        return None
    return "program: " + ("is not executable" if any(map(os.path.isfile, places)) else "was not found")


_OPERATIONS: dict[str, Callable[..., str | None]] = {"remove": _remove, "check": _check, "trim": work_folder.trim}
