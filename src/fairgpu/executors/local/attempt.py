"""The server's side of one attempt. Its folder is the truth, so a new server picks up where the last one died:

    an exit record          the attempt has ended
    the folder is locked    a supervisor lives: read its updates, and pass on any stop
    only a liveness socket  the folder was deleted: wait for the supervisor to make it again
    only a claim            the supervisor died: start another to kill the job's processes and write the exit record
    nothing                 it never started: start it when the machine can, or claim it if it must not start

The server takes the lock before it spawns a supervisor, which inherits it. So there is no moment at
which a supervisor exists and the folder is unlocked.
"""

import errno
import logging
import os
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from fairgpu.errors import NotFound
from fairgpu.executors import logs
from fairgpu.executors.base import Ended, Launch, Observation, Running, Stalled
from fairgpu.executors.job_setup import LOST_SNAPSHOT, open_snapshot, stop_signal
from fairgpu.executors.local import state_folder
from fairgpu.executors.local.confinement import Allocation
from fairgpu.executors.local.disk import Disk
from fairgpu.executors.local.launcher import NoAccount, UnknownAccount
from fairgpu.executors.local.launcher_client import Frozen, Launcher
from fairgpu.executors.local.liveness import LivenessSockets
from fairgpu.executors.local.ports import lease_port
from fairgpu.executors.local.run_request import run_request
from fairgpu.executors.local.state_folder import state_id, try_lock
from fairgpu.executors.local.supervision import records, systemd_scope
from fairgpu.executors.local.supervision.requests import CleanUp

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 0.005, 2.0
MAX_TRIES = 3  # A supervisor gets this many tries to write its claim.
ACCOUNT_WAIT = 300.0  # An attempt waits this many seconds for an account that cannot be looked up.
KILLED = "it was killed"
SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)  # Processes, memory or open files have run out.


class MissingAccounts:
    """Decides how long to wait for an account that cannot be looked up, as during an outage of LDAP.

    The time counts for each user, so that a deleted account's jobs do not each hold GPUs for that long.
    """

    def __init__(self) -> None:
        self._misses: dict[str, tuple[float, float]] = {}  # These are the times of each user's first and latest miss.

    def is_worth_waiting_for(self, user: str) -> bool:
        """Note a failed lookup, and return whether to keep waiting."""
        now = time.monotonic()
        first, latest = self._misses.get(user, (now, now))
        if now - latest > ACCOUNT_WAIT:  # The earlier misses belong to another outage.
            first = now
        self._misses[user] = first, now
        return now - first < ACCOUNT_WAIT

    def found(self, user: str) -> None:
        self._misses.pop(user, None)


@dataclass(frozen=True, slots=True)
class Context:
    """What all attempts share."""

    home: Path
    launcher: Launcher
    disk: Disk
    liveness: LivenessSockets
    report: Callable[[Observation], None]
    has_room: Callable[[], bool]  # It says whether one more attempt may run.
    missing_accounts: MissingAccounts = field(default_factory=MissingAccounts)


class Attempt:
    def __init__(self, launch: Launch, folder: Path, context: Context) -> None:
        self.updates: int | None = None  # The executor calls `reconcile` when this FIFO is readable.
        self.due: float | None = None  # It also calls `reconcile` at this time.
        self._launch = launch
        self._folder = folder
        self._context = context
        self._launcher = context.launcher
        self._retry = FIRST_RETRY
        self._stop_reason: str | None = None
        self._grace = launch.grace
        self._supervised = False  # This server has seen the supervisor alive.
        self._stderr = b""
        self._reported_running = False
        self._reported_trouble: str | None = None
        self._reported_saves: records.Record = {}
        self._has_run = launch.has_run
        self._warned: str | None = None
        self._tries = 0
        self._failure = KILLED
        self._next_clean_up = 0.0
        self._exit: records.Record = {}

    def start(self) -> None:
        self._reported_running, self._reported_trouble, self._reported_saves = False, None, {}
        self.reconcile()

    def stop(self, reason: str, grace: float) -> None:
        self._stop_reason, self._grace, self._reported_saves = reason, grace, {}
        self.reconcile()

    def close(self) -> None:
        if self.updates is not None:
            os.close(self.updates)
            self.updates = None

    def reconcile(self) -> None:
        self.due = None
        try:
            is_connected = self._read_updates()
            if self._context.disk.state_folder.trouble():  # What lies at our path now may be another server's.
                self._retry_later()
                return
            self._advance(is_connected)
            self._report()
        except OSError as error:
            if str(error) != self._warned:
                self._warned = str(error)
                log.warning("Cannot tell what became of job %d, attempt %d: %s", *self._launch.id, error)
            self._retry_later()

    def _advance(self, is_connected: bool) -> None:
        if self._exit:
            return
        if not self._folder.exists() and self._context.liveness.is_alive(self._launch):
            self._retry_later()
            return
        try:
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, exist_ok=True)
                if self._launcher.multi_user:
                    folder.chmod(0o711)  # The job can then read its notice, but cannot lock the folder.
        except OSError as error:
            if is_connected or self._supervised or self._has_run or self._folder.exists():
                raise
            if self._stop_reason is not None:
                self._cancel_start()
            elif not self._must_wait(suspect=True):
                self._end(None, f"The attempt could not be started: {error}")
            return
        lock = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            alive = is_connected or not try_lock(lock)
            self._exit = records.read(self._folder / records.EXIT)
            if self._exit:
                self.close()
            elif alive:
                self._follow_supervisor()
            elif self._context.liveness.is_alive(self._launch):
                self._retry_later()
            elif self._has_run or (self._folder / records.CLAIM).exists():
                self._clean_up(lock)
            elif self._stop_reason is not None:
                self._cancel_start()
            elif not self._must_wait(suspect=bool(self._tries)):
                self._spawn(lock)
        finally:
            os.close(lock)

    def _read_updates(self) -> bool:
        """Drain the supervisor's FIFO, which has its stderr too, and return whether it is still open."""
        if self.updates is None:
            return False
        try:
            while data := os.read(self.updates, 4096):
                self._stderr = (self._stderr + data)[-500:]
        except BlockingIOError:
            return True
        self.close()
        return False

    def _cancel_start(self) -> None:
        self._end(128 + stop_signal(self._launch), records.NEVER_STARTED, noticed=True)

    def _must_wait(self, *, suspect: bool) -> bool:
        """Whether the machine is in trouble that would fail any job. Tries that fail for that reason do not count."""
        trouble = self._context.disk.trouble(suspect=suspect)
        if not trouble and any(f"[Errno {number}]" in self._cause() for number in SHORTAGES):
            trouble = f"this machine is short of processes, memory or open files ({self._cause()})"
        if not trouble and not self._context.has_room():
            trouble = "the server is short of open files: ask an administrator to raise its `ulimit -Hn`"
        if not trouble and systemd_scope.FAILED in self._cause():
            trouble = self._cause().removeprefix("OSError: ")
        if trouble:
            self._postpone(trouble)
        return bool(trouble)

    def _postpone(self, trouble: str) -> None:
        self._tries, self._stderr, self._failure = 0, b"", KILLED
        self._retry_later()
        if trouble != self._reported_trouble:
            self._reported_trouble = trouble
            self._context.report(Stalled(self._launch.id, trouble))

    def _spawn(self, lock: int) -> None:
        if self._tries == MAX_TRIES or self._stderr:
            self._end(None, f"The attempt could not be started: {self._cause()}")
            return
        try:
            self.updates = self._start_supervisor(lock)
        except UnicodeError as error:
            self._end(126, f"The command, its folder or its environment is not valid text: {error.args[-1]}.")
        except NotFound:
            self._end(126, LOST_SNAPSHOT)
        except UnknownAccount as error:
            if self._context.missing_accounts.is_worth_waiting_for(self._launch.user):
                self._postpone(f"{error}, or the directory of accounts does not answer")
            else:
                self._end(None, f"The attempt could not be started: {error}.")
        except NoAccount as error:
            self._end(126, f"The job cannot run: {error}.")
        except Frozen as error:
            self._postpone(str(error))
        except OSError as error:  # A supervisor may exist all the same, which the next pass will show.
            if not self._launcher.lost:  # Otherwise the next server starts the attempt.
                self._tries += 1
                self._failure = str(error)
            self._retry_later()
        else:
            self._tries += 1
            self._follow_supervisor()

    def _start_supervisor(self, lock: int) -> int:
        launch, home = self._launch, self._context.home
        own_folder = self._launcher.own_folder(home, launch.user)
        self._context.missing_accounts.found(launch.user)
        with socket.socket(socket.AF_UNIX) as lease, socket.socket(socket.AF_UNIX) as liveness, ExitStack() as files:
            held = [lock, lease.fileno(), liveness.fileno()]
            if launch.payload.snapshot:  # It goes as an open file, since the owner may not enter the server's folders.
                held.append(files.enter_context(open_snapshot(state_folder.snapshots_in(home), launch)).fileno())
            request = run_request(launch, home, state_id(home), own_folder, lease_port(lease, launch.id.job))
            self._context.liveness.listen(liveness, launch)
            gpus = tuple(gpu for gpus in launch.slots.values() for gpu in gpus)
            allocation = Allocation(*launch.id, gpus, launch.fraction, launch.cpus, launch.memory, launch.grace)
            return self._launcher.spawn(launch.user, request, self._folder, *held, allocation=allocation)

    def _follow_supervisor(self) -> None:
        self._supervised = True
        if self.updates is None:
            self.updates = os.open(self._folder / records.UPDATES, os.O_RDONLY | os.O_NONBLOCK)
        if not self._read_updates():  # The supervisor is exiting at this moment.
            self._retry_later()
        elif self._stop_reason is not None:
            line = " ".join(self._stop_reason.split())[:500].encode(errors="replace") + b"\n"
            stops = os.open(self._folder / records.STOP, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(stops, line + b"%g\n" % self._grace)
            finally:
                os.close(stops)

    def _clean_up(self, lock: int) -> None:
        claim = records.read(self._folder / records.CLAIM)
        if claim.get("boot", records.BOOT) != records.BOOT:
            noticed = (self._folder / records.NOTICE).exists()
            last_alive = records.last_alive(self._folder) or records.stamp_of_boot()
            self._end(None, "The machine restarted while the job ran.", noticed=noticed, at=last_alive)
            return
        if time.monotonic() < self._next_clean_up:
            log.warning("Cannot clean up after job %d, attempt %d: %s", *self._launch.id, self._cause())
            self.due = self._next_clean_up
            return
        (self._folder / records.CLAIM).touch(mode=0o600)  # The claim is missing if the folder was deleted.
        message = f"The job's supervisor died ({self._cause()}), so its processes were ended."
        if not claim:
            message = "The attempt's folder was deleted, and its exit status with it."
        just_died = self._supervised and not self._next_clean_up
        request = CleanUp(os.fsencode(self._folder / records.NOTICE), claim, just_died, message)
        self.updates = self._launcher.spawn(self._launch.user, request, self._folder, lock)
        self._next_clean_up = time.monotonic() + LAST_RETRY
        self._follow_supervisor()

    def _cause(self) -> str:
        return self._stderr.decode(errors="replace").strip().rpartition("\n")[2] or self._failure

    def _end(self, code: int | None, message: str, *, noticed: bool = False, at: str | None = None) -> None:
        """End an attempt that has no process, even if the disk refuses the record."""
        self._exit = records.exit_record(code, noticed, message, at or records.stamp())
        with suppress(OSError):
            (self._folder / records.CLAIM).touch(mode=0o600)
            records.write_exit(str(self._folder), self._exit)

    def _report(self) -> None:
        # An attempt that is already over is reported as running too, so that time with no server up is charged.
        if not self._reported_running and (started := records.read(self._folder / records.CLAIM).get("started")):
            self._reported_running = self._has_run = True
            self._context.report(Running(self._launch.id, records.age(started), just_launched=True))
        saves = records.read(self._folder / records.SAVES) if self._has_run else {}
        if saves != self._reported_saves or self._exit:
            self._reported_saves = saves
            for seen in logs.save_observations(self._launch.id, [saves], _when):
                self._context.report(seen)
        if end := self._exit:
            code = int(end["code"]) if end["code"] else None
            noticed, message = bool(end["noticed"]), end["message"] or None
            age, done = records.age(end["at"]), bool(saves.get("done"))
            peak = int(end["peak_memory"]) if end.get("peak_memory") else None
            requeue, launched = "requeue" in saves, self._has_run or bool(records.read(self._folder / records.CLAIM))
            self._context.report(Ended(self._launch.id, code, noticed, message, age, done, requeue, peak, launched))

    def _retry_later(self) -> None:
        self.due = time.monotonic() + self._retry
        self._retry = min(self._retry * 2, LAST_RETRY)


def tidy(folder: Path) -> None:
    """Delete all but the logs, and the records that keep the attempt from starting again."""
    for name in (records.UPDATES, records.STOP, records.EXEC, records.READER, records.NOTICE, records.EXIT_DRAFT):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / records.SCRIPT, ignore_errors=True)


def _when(stamp: str) -> tuple[int, float]:
    """Date a save by the time since boot, which only grows during an attempt."""
    return int(float(stamp.split()[1]) * 1000), records.age(stamp)
