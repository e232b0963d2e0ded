"""Whose rights a supervisor uses. On a single-user server there is one uid, and nothing here changes anything.

On a multi-user server its real and saved uids are the server's, and its effective uid is the job's owner's. By the
rules of kill(2), it may then signal the owner's processes, while the owner can neither signal nor trace it. It has
no capabilities. It touches files as the server, which keeps its records from the owner, except within `rights()`.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None)


def prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(f"this system does not allow prctl({option})")


def is_not_the_server() -> bool:
    return os.geteuid() != os.getuid()


def touch_files_as_the_server() -> None:
    _libc.setfsuid(os.getuid())


@contextmanager
def rights() -> Iterator[None]:
    """Touch files as the owner: to look at the job in /proc, or to make a pipe or terminal that it may open again."""
    before = _libc.setfsuid(os.geteuid())
    try:
        yield
    finally:
        _libc.setfsuid(before)


def become() -> None:
    """Become the owner for good, and forbid new privileges: a job that gained another uid could not be stopped."""
    if is_not_the_server():
        owner = os.geteuid()
        os.setresuid(owner, owner, owner)
        prctl(PR_SET_NO_NEW_PRIVS, 1)
