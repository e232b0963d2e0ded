"""The server's end of the launcher."""

import logging
import os
import resource
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.local import confinement, launcher

log = logging.getLogger("fairgpu")

PROGRAM = Path(launcher.__file__)
USERS = "users"  # in the state folder of a multi-user server: a private folder for each user, named by uid
PATIENCE = 5.0  # seconds for which a frozen launcher may hold up the executor's thread, once
_SOFT_FILES, _HARD_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)  # The server raises its own limit later.


class Frozen(OSError):
    """The launcher lives but takes no orders, as after SIGSTOP. It carries out the last one when it wakes."""

    def __init__(self) -> None:
        super().__init__("the server's launcher does not answer: ask an administrator whether it is suspended")


class Launcher:
    """Runs jobs as the server's own user. If its process dies, the next order starts another."""

    multi_user = False

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._unanswered = False
        self._confinement: confinement.Confinement | None = None

    @property
    def lost(self) -> bool:
        """It died, and this server cannot start another."""
        return False

    def open(self) -> None:
        if self._process is None:
            self._start(Path("/"))

    def confine(self, fake_gpus: int | None) -> None:
        """From now on, give each attempt a scope if systemd offers one."""
        offer = confinement.offer(0 if self.multi_user else os.geteuid(), os.getpid())
        self._confinement, offer = confinement.prepare(offer, self.multi_user, fake_gpus)
        fields = {"confined": list(offer.confined) or "nothing"}
        if offer.unconfined:
            fields |= {"unconfined": offer.unconfined, "cause": offer.why_not_all}
        level = logging.WARNING if offer.unconfined and self.multi_user else logging.INFO
        log.log(level, "confinement", extra={"fields": fields})

    def own_folder(self, home: Path, user: str) -> Path:
        """Where this user's jobs keep their checkpoints. Only a job's own process may touch what is in it."""
        return home

    def order(self, user: str, files: Sequence[int], holding: confinement.Holding | None = None) -> None:
        """After an OSError a supervisor may or may not exist."""
        limits = self._confinement.limits(holding).encode() if self._confinement and holding else b""
        self.open()
        try:
            if self._unanswered:
                self._await_answer(0)
            socket.send_fds(self._socket, [limits + b"\0" + os.fsencode(user)], files)
            self._await_answer(PATIENCE)
        except ConnectionError:
            self.close()
            raise

    def close(self) -> None:
        if self._process:
            self._socket.close()
            with suppress(subprocess.TimeoutExpired):  # a frozen one exits when it wakes
                self._process.wait(PATIENCE)
            self._process, self._unanswered = None, False

    def _await_answer(self, seconds: float) -> None:
        self._unanswered = True
        self._socket.settimeout(seconds)
        try:
            if not self._socket.recv(1):
                raise ConnectionError("the launcher died")
        except (TimeoutError, BlockingIOError):
            raise Frozen from None
        self._unanswered = False

    def _start(self, folder: Path, *arguments: str) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", PROGRAM, str(theirs.fileno()), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=folder,
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
        files = (max(_SOFT_FILES, min(1024, _HARD_FILES)), _HARD_FILES)
        resource.prlimit(self._process.pid, resource.RLIMIT_NOFILE, files)  # Jobs inherit it.


class RootLauncher(Launcher):
    """Runs jobs as their submitters. The server makes it while it is still root, and so only once."""

    multi_user = True

    def __init__(self, users: Path, server_uid: int) -> None:
        super().__init__()
        self._server_uid = server_uid
        confinement.keep_shared_memory()
        self._start(users, str(server_uid))

    @property
    def lost(self) -> bool:
        process = self._process
        return process is None or process.poll() is not None

    def open(self) -> None:
        if self.lost:
            raise ConnectionError("the launcher died")

    def own_folder(self, home: Path, user: str) -> Path:
        return home / USERS / str(launcher.account(user, self._server_uid).pw_uid)
