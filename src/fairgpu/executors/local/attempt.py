"""The server's side of one attempt. Its folder is the truth, so a new server picks up where the last one died:

    exit record     it has ended
    folder locked   a supervisor lives: listen to it, and pass on a stop
    sign only       the folder was deleted: wait for its supervisor to make it anew
    claim only      its supervisor died: have another kill the survivors, and write the exit record
    nothing         it never started: start it when the machine can, or claim it so that it never will

The server takes the lock before it spawns a supervisor, which inherits it. So there is no moment at
which a supervisor exists and the folder is unlocked.
"""

import errno
import logging
import os
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from fairgpu.errors import NotFound
from fairgpu.executors import saving
from fairgpu.executors.base import Ended, Launch, Observation, Running, Stalled
from fairgpu.executors.job_files import LOST_SNAPSHOT, open_snapshot
from fairgpu.executors.local import layout, orders, spawn
from fairgpu.executors.local.accounts import MissingAccounts
from fairgpu.executors.local.disk import Disk
from fairgpu.executors.local.folder import state_id, try_lock
from fairgpu.executors.local.launcher import NoAccount, UnknownAccount
from fairgpu.executors.local.launching import Frozen, Launcher
from fairgpu.executors.local.signs import Signs
from fairgpu.executors.local.supervision import records, scope

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 0.005, 2.0
MAX_TRIES = 3  # to get a supervisor as far as its claim
KILLED = "it was killed"
SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)  # of processes, memory and open files


@dataclass(frozen=True, slots=True)
class Context:
    """What all attempts share."""

    home: Path
    launcher: Launcher
    disk: Disk
    signs: Signs
    report: Callable[[Observation], None]
    has_room: Callable[[], bool]  # It says whether one more attempt may run.
    missing_accounts: MissingAccounts = field(default_factory=MissingAccounts)


class Attempt:
    def __init__(self, launch: Launch, folder: Path, context: Context) -> None:
        self.news: int | None = None  # reconcile when this is readable
        self.due: float | None = None  # or at this time
        self._launch = launch
        self._folder = folder
        self._context = context
        self._launcher = context.launcher
        self._retry = FIRST_RETRY
        self._stop_reason: str | None = None
        self._grace = launch.grace
        self._supervised = False  # we have seen its supervisor alive
        self._last_words = b""
        self._reported_running = False
        self._reported_trouble: str | None = None
        self._reported_saves: records.Record = {}
        self._has_run = launch.has_run
        self._warned: str | None = None
        self._tries = 0
        self._failure = KILLED
        self._next_burial = 0.0
        self._exit: records.Record = {}

    def start(self) -> None:
        self._reported_running, self._reported_trouble, self._reported_saves = False, None, {}
        self.reconcile()

    def stop(self, reason: str, grace: float) -> None:
        self._stop_reason, self._grace, self._reported_saves = reason, grace, {}
        self.reconcile()

    def let_go(self) -> None:
        if self.news is not None:
            os.close(self.news)
            self.news = None

    def reconcile(self) -> None:
        self.due = None
        try:
            heard = self._listen()
            if self._context.disk.presence.trouble():  # What lies at our path now may be another server's.
                self._look_again()
                return
            self._advance(heard)
            self._tell()
        except OSError as error:
            if str(error) != self._warned:
                self._warned = str(error)
                log.warning("Cannot tell what became of job %d, attempt %d: %s", *self._launch.id, error)
            self._look_again()

    def _advance(self, heard: bool) -> None:
        if self._exit:
            return
        if not self._folder.exists() and self._context.signs.is_up(self._launch):
            self._look_again()
            return
        try:
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, exist_ok=True)
                if self._launcher.multi_user:
                    folder.chmod(0o711)  # the job must see its notice. Locking the folder takes more than that
        except OSError as error:
            if heard or self._supervised or self._has_run or self._folder.exists():
                raise
            if self._stop_reason is not None:
                self._call_off()
            elif not self._must_wait(suspect=True):
                self._settle(None, f"The attempt could not be started: {error}")
            return
        lock = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            alive = heard or not try_lock(lock)
            self._exit = records.read(self._folder / records.EXIT)
            if self._exit:
                self.let_go()
            elif alive:
                self._attend()
            elif self._context.signs.is_up(self._launch):
                self._look_again()
            elif self._has_run or (self._folder / records.CLAIM).exists():
                self._bury(lock)
            elif self._stop_reason is not None:
                self._call_off()
            elif not self._must_wait(suspect=bool(self._tries)):
                self._spawn(lock)
        finally:
            os.close(lock)

    def _listen(self) -> bool:
        """Take in the news, and say whether a supervisor is still at the other end."""
        if self.news is None:
            return False
        try:
            while words := os.read(self.news, 4096):
                self._last_words = (self._last_words + words)[-500:]
        except BlockingIOError:
            return True
        self.let_go()
        return False

    def _call_off(self) -> None:
        self._settle(128 + _signal_number(self._launch), records.NEVER_STARTED, noticed=True)

    def _must_wait(self, *, suspect: bool) -> bool:
        """The machine's troubles pass, and would fail every job in the queue, so the tries that they spoil are free."""
        trouble = self._context.disk.trouble(suspect=suspect)
        if not trouble and any(f"[Errno {number}]" in self._cause() for number in SHORTAGES):
            trouble = f"this machine is short of processes, memory or open files ({self._cause()})"
        if not trouble and not self._context.has_room():
            trouble = "the server is short of open files: ask an administrator to raise its `ulimit -Hn`"
        if not trouble and scope.FAILED in self._cause():
            trouble = self._cause().removeprefix("OSError: ")
        if trouble:
            self._wait_out(trouble)
        return bool(trouble)

    def _wait_out(self, trouble: str) -> None:
        self._tries, self._last_words, self._failure = 0, b"", KILLED
        self._look_again()
        if trouble != self._reported_trouble:
            self._reported_trouble = trouble
            self._context.report(Stalled(self._launch.id, trouble))

    def _spawn(self, lock: int) -> None:
        if self._tries == MAX_TRIES or self._last_words:
            self._settle(None, f"The attempt could not be started: {self._cause()}")
            return
        try:
            self.news = self._order_start(lock)
        except UnicodeError as error:
            self._settle(126, f"The command, its folder or its environment is not valid text: {error.args[-1]}.")
        except NotFound:
            self._settle(126, LOST_SNAPSHOT)
        except UnknownAccount as error:
            if self._context.missing_accounts.is_worth_waiting_for(self._launch.user):
                self._wait_out(f"{error}, or the directory of accounts does not answer")
            else:
                self._settle(None, f"The attempt could not be started: {error}.")
        except NoAccount as error:
            self._settle(126, f"The job cannot run: {error}.")
        except Frozen as error:
            self._wait_out(str(error))
        except OSError as error:  # a supervisor may exist all the same, which the next look will show
            if not self._launcher.lost:  # or else the next server starts it
                self._tries += 1
                self._failure = str(error)
            self._look_again()
        else:
            self._tries += 1
            self._attend()

    def _order_start(self, lock: int) -> int:
        launch = self._launch
        own_folder = self._launcher.own_folder(self._context.home, launch.user)
        self._context.missing_accounts.found(launch.user)
        with socket.socket(socket.AF_UNIX) as lease, socket.socket(socket.AF_UNIX) as sign, self._archive() as archive:
            port = spawn.lease_port(lease, launch.id.job)
            run = orders.to_run(launch, _signal_number(launch), self._folder, own_folder, port)
            home = self._context.home
            run["folder"] = os.fsencode(self._folder), os.fsencode(home / layout.ID), state_id(home)
            self._context.signs.put_up(sign, launch)
            held = lock, lease.fileno(), sign.fileno(), *archive
            return spawn.spawn(self._launcher, launch.user, run, self._folder, *held)

    @contextmanager
    def _archive(self) -> Iterator[list[int]]:
        """The snapshot goes as an open file, since the job's owner may not enter the server's folders."""
        if self._launch.payload.snapshot:
            with open_snapshot(layout.snapshots_in(self._context.home), self._launch) as file:
                yield [file.fileno()]
        else:
            yield []

    def _attend(self) -> None:
        self._supervised = True
        if self.news is None:
            self.news = os.open(self._folder / records.NEWS, os.O_RDONLY | os.O_NONBLOCK)
        if not self._listen():  # it is exiting at this moment
            self._look_again()
        elif self._stop_reason is not None:
            line = " ".join(self._stop_reason.split())[:500].encode(errors="replace") + b"\n"
            stops = os.open(self._folder / records.STOP, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(stops, line + b"%g\n" % self._grace)
            finally:
                os.close(stops)

    def _bury(self, lock: int) -> None:
        claim = records.read(self._folder / records.CLAIM)
        if claim.get("boot", records.BOOT) != records.BOOT:
            noticed = (self._folder / records.NOTICE).exists()
            last_alive = records.last_alive(self._folder) or records.stamp_of_boot()
            self._settle(None, "The machine restarted while the job ran.", noticed=noticed, at=last_alive)
            return
        if time.monotonic() < self._next_burial:
            log.warning("Cannot clean up after job %d, attempt %d: %s", *self._launch.id, self._cause())
            self.due = self._next_burial
            return
        (self._folder / records.CLAIM).touch(mode=0o600)  # in case the folder was deleted
        message = f"The job's supervisor died ({self._cause()}), so its processes were ended."
        if not claim:
            message = "The attempt's folder was deleted, and its exit status with it."
        just_died = self._supervised and not self._next_burial
        bury = orders.to_bury(self._folder, claim, just_died, message)
        self.news = spawn.spawn(self._launcher, self._launch.user, bury, self._folder, lock)
        self._next_burial = time.monotonic() + LAST_RETRY
        self._attend()

    def _cause(self) -> str:
        return self._last_words.decode(errors="replace").strip().rpartition("\n")[2] or self._failure

    def _settle(self, code: int | None, message: str, *, noticed: bool = False, at: str | None = None) -> None:
        """End an attempt that has no process. That holds even if the disk will not take the record."""
        self._exit = records.ending(code, noticed, message, at or records.stamp())
        with suppress(OSError):
            (self._folder / records.CLAIM).touch(mode=0o600)
            records.write_exit(str(self._folder), self._exit)

    def _tell(self) -> None:
        # Also for an attempt that is over: if it ran while no server was up, its time is still to be charged.
        if not self._reported_running and (started := records.read(self._folder / records.CLAIM).get("started")):
            self._reported_running = self._has_run = True
            self._context.report(Running(self._launch.id, records.age(started)))
        said = records.read(self._folder / records.SAVES) if self._has_run else {}
        if said != self._reported_saves or self._exit:
            self._reported_saves = said
            for seen in saving.observations(self._launch.id, [said], _when):
                self._context.report(seen)
        if end := self._exit:
            code = int(end["code"]) if end["code"] else None
            noticed, message = bool(end["noticed"]), end["message"] or None
            age, done = records.age(end["at"]), bool(said.get("done"))
            peak = int(end["peak_memory"]) if end.get("peak_memory") else None
            self._context.report(Ended(self._launch.id, code, noticed, message, age, done, "requeue" in said, peak))

    def _look_again(self) -> None:
        self.due = time.monotonic() + self._retry
        self._retry = min(self._retry * 2, LAST_RETRY)


def tidy(folder: Path) -> None:
    """Leave only the logs and the proof that the attempt has been and gone."""
    for name in (records.NEWS, records.STOP, records.EXEC, records.READER, records.NOTICE, records.EXIT_DRAFT):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / records.SCRIPT, ignore_errors=True)


def _when(stamp: str) -> tuple[int, float]:
    """An attempt lives within one boot, so the time since then orders its saves."""
    return int(float(stamp.split()[1]) * 1000), records.age(stamp)


def _signal_number(launch: Launch) -> int:
    return int(signal.Signals.__members__.get(f"SIG{launch.payload.signal}", signal.SIGTERM))
