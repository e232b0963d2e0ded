"""The launcher: `python -I -S launcher.py SOCKET_FD [SERVER_UID]`. It forks a supervisor for each message.

Forking spares every attempt the start of an interpreter. With SERVER_UID this is the one process that runs as root, so
keep it short and to the standard library. Messages come only from the server that holds the other end of its socket.
A message has the numbers for a systemd scope, a user's name and some open files, which are not read until root is given
up. So no secret enters this process, and none is inherited by another user's supervisor.

It exits with the server. Supervisors outlive both.
"""

import ctypes
import gc
import os
import pwd
import signal
import socket
import sys
from contextlib import suppress
from types import ModuleType

NOBODY = 65534
MAX_FILES = 16
SYS_KEYCTL = {"x86_64": 250, "aarch64": 219, "ppc64le": 271}.get(os.uname().machine)
KEYCTL_JOIN_SESSION_KEYRING = 1


class NoAccount(Exception):
    pass


class UnknownAccount(NoAccount):
    """The account was deleted, or a directory such as LDAP does not answer. A lookup cannot tell which."""


def account(name: str, server_uid: int) -> pwd.struct_passwd:
    """The account under which this user's jobs run."""
    try:
        found = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise UnknownAccount(f"{name!r} has no Unix account on this machine") from None
    if found.pw_name != name:  # Some directories ignore letter case, which would give one person two names.
        raise NoAccount(f"{name!r} is spelled {found.pw_name!r} on this machine")
    if found.pw_uid in (0, NOBODY, server_uid) or found.pw_uid < _first_user_uid():
        raise NoAccount(f"{name} is a system account, and jobs run only as ordinary users")
    return found


def _first_user_uid() -> int:
    try:
        with open("/etc/login.defs", "rb") as file:
            return next(int(words[1]) for words in map(bytes.split, file) if words[:1] == [b"UID_MIN"])
    except (OSError, ValueError, IndexError, StopIteration):
        return 1000


def _give_up_root(user: pwd.struct_passwd, server_uid: int) -> None:
    """Take the ids that supervision/owner.py explains. The working folder is `users`, in which only root can write."""
    os.makedirs(str(user.pw_uid), 0o700, exist_ok=True)
    os.chown(str(user.pw_uid), user.pw_uid, user.pw_gid, follow_symlinks=False)
    if SYS_KEYCTL:  # Without a new keyring, every job would hold the keys of whoever started the server.
        ctypes.CDLL(None).syscall(*map(ctypes.c_long, (SYS_KEYCTL, KEYCTL_JOIN_SESSION_KEYRING, 0)))
    os.initgroups(user.pw_name, user.pw_gid)
    os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
    os.setresuid(server_uid, user.pw_uid, server_uid)


def _become_supervisor(message: bytes, files: list[int], server_uid: int | None, supervision: ModuleType) -> None:
    stops, updates, *others = files
    for number, file in enumerate((stops, updates, updates)):
        os.dup2(file, number)
    os.close(stops)
    os.close(updates)
    os.setsid()
    limits, _, name = message.partition(b"\0")
    if limits:
        supervision.inside_scope.enter(limits)
    if server_uid is not None:
        user = account(os.fsdecode(name), server_uid)
        if limits:
            supervision.systemd_scope.hide_user_manager(user.pw_uid, user.pw_gid)
        _give_up_root(user, server_uid)
    supervision.lifecycle.main(*others)


def serve(server: socket.socket, server_uid: int | None, supervision: ModuleType) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the supervisors.
    gc.freeze()
    while True:
        message, files, _, _ = socket.recv_fds(server, 8192, MAX_FILES)
        if not files:
            return
        try:
            child = os.fork()
        except OSError as error:
            child = -1
            os.write(files[1], f"{error}\n".encode())
        if child == 0:
            try:
                server.close()
                _become_supervisor(message, files, server_uid, supervision)
            except BaseException as error:
                os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
            finally:
                os._exit(1)
        for file in files:
            os.close(file)
        server.send(b".")


if __name__ == "__main__":
    sys.path.append(__file__.rpartition("/")[0])  # As a top-level package, it loads nothing else of fairgpu.
    import supervision.inside_scope  # type: ignore[import-not-found]
    import supervision.lifecycle  # type: ignore[import-not-found]

    with suppress(ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]) if sys.argv[2:] else None, supervision)
