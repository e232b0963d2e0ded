"""The server's end of the launcher: it starts that process, and sends it requests with the files that they need."""

import logging
import os
import resource
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from fairgpu.executors.local import confinement, launcher
from fairgpu.executors.local.confinement import Allocation
from fairgpu.executors.local.supervision import records
from fairgpu.executors.local.supervision.requests import SupervisorRequest, encode

log = logging.getLogger("fairgpu")

PROGRAM = Path(launcher.__file__)
USERS = "users"  # On a multi-user server, this holds a private folder for each user, named by uid.
TIMEOUT = 5.0  # A frozen launcher may hold up the executor's thread once, for this many seconds.
_SOFT_FILES, _HARD_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)  # The server raises its own limit later.


class Frozen(OSError):
    """The launcher lives but does not answer, as after SIGSTOP. It carries out the last request when it wakes."""

    def __init__(self) -> None:
        super().__init__("the server's launcher does not answer: ask an administrator whether it is suspended")


class Launcher:
    """Runs jobs as the server's own user. If its process dies, the next request starts another."""

    multi_user = False

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._unanswered = False
        self._confinement: confinement.Confinement | None = None

    @property
    def lost(self) -> bool:
        """Whether the launcher died and this server cannot start another."""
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

    def spawn(
        self, user: str, request: SupervisorRequest, folder: Path, *held: int, allocation: Allocation | None = None
    ) -> int:
        """Start a supervisor, and return the FIFO of its updates. The first of `held` is the folder's lock."""
        with ExitStack() as ours:
            stops, updates = (_open_fifo(folder / name, ours) for name in (records.STOP, records.UPDATES))
            self.send(user, (stops, updates, _in_memory(request, ours), *held), allocation)
            return os.open(folder / records.UPDATES, os.O_RDONLY | os.O_NONBLOCK)

    def spawn_helper(self, user: str, request: SupervisorRequest, *held: int) -> int:
        """Start a process for a request that belongs to no attempt, and return a pipe with its output."""
        output, theirs = os.pipe()
        with ExitStack() as ours:
            ours.callback(os.close, theirs)
            try:
                no_stops, no_folder = _open(os.devnull, os.O_RDONLY, ours), _open("/", os.O_RDONLY, ours)
                self.send(user, (no_stops, theirs, _in_memory(request, ours), no_folder, *held))
            except OSError:
                os.close(output)
                raise
        return output

    def send(self, user: str, files: Sequence[int], allocation: Allocation | None = None) -> None:
        """Have a supervisor forked with these files. After an OSError, it may or may not exist."""
        limits = self._confinement.limits(allocation).encode() if self._confinement and allocation else b""
        self.open()
        try:
            if self._unanswered:
                self._await_answer(0)
            socket.send_fds(self._socket, [limits + b"\0" + os.fsencode(user)], files)
            self._await_answer(TIMEOUT)
        except ConnectionError:
            self.close()
            raise

    def close(self) -> None:
        if self._process:
            self._socket.close()
            with suppress(subprocess.TimeoutExpired):  # A frozen launcher exits when it wakes.
                self._process.wait(TIMEOUT)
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


def _in_memory(request: SupervisorRequest, stack: ExitStack) -> int:
    """A request may hold the submitter's environment, so it is never written to a disk."""
    file = stack.enter_context(os.fdopen(os.memfd_create("request"), "wb"))
    file.write(encode(request))
    file.flush()
    return file.fileno()


def _open_fifo(path: Path, stack: ExitStack) -> int:
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    # The supervisor holds both ends, so it is unaffected when a server exits.
    return _open(path, os.O_RDWR | os.O_NONBLOCK, stack)


def _open(path: Path | str, flags: int, stack: ExitStack) -> int:
    fd = os.open(path, flags)
    stack.callback(os.close, fd)
    return fd
