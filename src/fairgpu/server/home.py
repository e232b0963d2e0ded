"""The state folder: its lock, its Unix socket, and a guard that notices if its files are removed or replaced."""

import errno
import fcntl
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from fairgpu.client.address import SOCKET
from fairgpu.errors import BadInput, FairgpuError, Unavailable
from fairgpu.executors.local.disk import PathGuard
from fairgpu.executors.local.launcher_client import USERS
from fairgpu.store import sqlite
from fairgpu.store.store import Store


@contextmanager
def locked(home: Path, database: str | None, multi_user: bool) -> Iterator[None]:
    """Lock the folder. Only servers of one PostgreSQL database may share it, and the first records which that is."""
    if not multi_user and os.path.lexists(home / USERS):  # Its users' queued jobs would run as this server's account.
        raise BadInput(f"{home} belongs to a multi-user server: add --multi-user, or set another FAIRGPU_HOME")
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.fdopen(os.open(home / "server.lock", os.O_CREAT | os.O_RDWR, 0o600))
    except OSError as error:
        raise BadInput(f"cannot use {home} as the state folder: {error.strerror}. Set FAIRGPU_HOME") from None
    ours = (database or secrets.token_hex(8)).encode().ljust(32)
    with lock:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(lock.fileno(), ours, 0)
            (home / SOCKET).unlink(missing_ok=True)  # A killed server may have left it.
        fcntl.flock(lock, fcntl.LOCK_SH)
        if os.pread(lock.fileno(), len(ours), 0) != ours:
            raise FairgpuError(f"a server is already running in {home}: use it, or set another FAIRGPU_HOME")
        if multi_user:
            _open_to_users(home)
        yield


def _open_to_users(home: Path) -> None:
    """Let users reach the socket, their own folders and their notice files, after closing everything else."""
    _close_entries(home, but=(SOCKET, USERS, "attempts"))
    home.chmod(0o711)


def share_socket(home: Path) -> None:
    """Let users pass through the folder, and keep all that this process puts there from them."""
    os.umask(0o077)
    if not (mode := home.stat().st_mode) & 0o001:  # What is in it may have relied on that.
        _close_entries(home, but=(SOCKET,))
        home.chmod(mode | 0o011)


def _close_entries(home: Path, but: tuple[str, ...]) -> None:
    for entry in home.iterdir():
        if entry.name not in but and not entry.is_symlink():
            with suppress(FileNotFoundError):
                if (mode := entry.stat().st_mode) & 0o077:
                    entry.chmod(mode & 0o700)


@contextmanager
def unix_socket(home: Path, *, leader: bool, shared: bool) -> Iterator[socket.socket | None]:
    """Listen on the folder's socket. A leader takes it from any other server; a standby gets it only if it is free."""
    path = home / SOCKET
    with socket.socket(socket.AF_UNIX) as listener:
        while not _bind(listener, home):
            if not leader:
                yield None
                return
            path.unlink(missing_ok=True)
        path.chmod(0o666 if shared else 0o600)
        ours = path.stat()
        try:
            listener.listen(2048)
            yield listener
        finally:
            with suppress(FileNotFoundError):
                if os.path.samestat(path.stat(), ours):  # By now the path may belong to the next leader.
                    path.unlink()


def _bind(listener: socket.socket, home: Path) -> bool:
    folder = os.open(home, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{folder}/{SOCKET}")  # A socket address has room for only 108 bytes.
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    finally:
        os.close(folder)
    return True


class Guard:
    """Keeps a server from acknowledging writes to deleted or replaced files, which no later server would find."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._checks: list[Callable[[], str | None]] = []

    def watch(self, path: Path, name: str) -> None:
        self._checks.append(self._stack.enter_context(closing(PathGuard(path, name))).trouble)

    def check(self) -> None:
        """Raise Unavailable if a watched file is gone. Any thread may call this."""
        for check in self._checks:
            if trouble := check():
                raise Unavailable(f"{trouble}, so nothing is accepted or started. Put it back, or restart the server")

    @contextmanager
    def sqlite_store(self, file: Path) -> Iterator[Store]:
        engines, wal = sqlite.engines(file), sqlite.wal_of(file)
        # Closing any descriptor of the file would drop SQLite's locks, so this one stays open longer than the store.
        with file.open("rb") as header, closing(Store(*engines, self.check)) as store:

            def overwritten() -> str | None:
                return None if sqlite.uses_wal(header.fileno()) else f"the database {file} has been overwritten"

            self.watch(file, f"the database {file}")
            self.watch(wal, f"the database's log {wal}")
            self._checks.append(overwritten)
            with wal.open("r+b") as log:
                try:
                    yield store
                finally:
                    if overwritten():  # Otherwise SQLite would write the old log into the new database as it closes.
                        with suppress(OSError):
                            os.ftruncate(log.fileno(), 0)
