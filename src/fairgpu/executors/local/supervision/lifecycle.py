"""One attempt, from its claim to its exit record.

    a stop:                  notice -> pause -> signal -> rest of the grace -> SIGKILL
    the main process exits:  signal to whatever it left behind -> a short grace -> SIGKILL
    a shutdown:              as a stop, but with no exit status, so that the job is queued again

The supervisor is a subreaper: orphans become its children, so having no child means that every
descendant is gone. Only then does it write the exit record. Its stdin and stdout are the `stop` and
`news` FIFOs, and its working folder is the attempt's.
"""

# ruff: noqa: PTH104, PTH108, PTH110, PTH115, PTH123, SIM105

import marshal
import os
import select
import signal
import time
from contextlib import suppress

from . import as_user, command, confined, heartbeat, owner, processes, records, shutdown, survivors
from .folder import LOOK_EVERY, Folder
from .guests import Guests
from .output import Log
from .saves import TELL_EVERY, Scanner

STOPS, NEWS = 0, 1
LEFTOVER_GRACE = 5.0
RESCAN = 0.5  # nothing tells a subreaper that it has a new orphan, so it looks this often during a stop
HELD_POLL = 0.02  # Nothing tells it that a slow reader has moved on, either.
NEVER = float("inf")


def main(orders_file: int, folder: int, *held: int) -> None:
    """Carry out one of the orders of ../orders.py. With a snapshot, the last file that it holds is the archive."""
    for fd in (folder, *held):  # the folder's lock and the port's lease last as long as we do, not as long as the job
        os.set_inheritable(fd, False)
    owner.touch_files_as_the_server()
    os.fchdir(folder)
    orders = marshal.loads(os.pread(orders_file, os.fstat(orders_file).st_size, 0))
    os.close(orders_file)
    if "operation" in orders:
        as_user.run(orders["operation"], *held)  # does not return
    if "snapshot" in orders.get("setup", ()):
        orders["setup"]["archive"] = b"%d" % held[-1]
    if "bury" in orders:  # in the place of a supervisor that died
        until_now = survivors.kill_all(*orders["bury"])
        at = (None if until_now else records.last_alive(".")) or records.stamp()
        record = records.ending(None, os.path.exists(records.NOTICE), orders["message"], at)
    else:
        owner.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
        supervisor = Supervisor(orders["pause"], orders["grace"], orders["signal"], Folder(folder, *orders["folder"]))
        record = supervisor.run(orders["command"], orders["cwd"], confined.environment(orders["env"]), orders["setup"])
    while os.path.exists(records.CLAIM):  # unless the folder was deleted, and nobody is left to tell
        try:
            records.write_exit(".", record)
            break
        except OSError:
            time.sleep(1)
    os._exit(0)


class Supervisor:
    def __init__(self, pause: float, grace: float, stop_signal: int, folder: Folder) -> None:
        self._folder = folder
        self._look_at = time.monotonic() + LOOK_EVERY  # This is when to see whether the folder is still there.
        self._pause = pause
        self._grace = grace
        self._stop_signal = stop_signal
        self._log = Log(".")
        self._scanner = Scanner()
        self._saves_told: records.Record = {}
        self._tell_at = 0.0  # The server hears no more of the job's saves until then.
        self._main = 0
        self._status: int | None = None  # of the main process; -N for signal N
        self._noticed = False
        self._terminated = False  # we were told to go, as at shutdown
        self._killed = False
        self._told: set[tuple[int, int]] = set()
        self._act_at = NEVER
        self._kill_at = NEVER
        self._doubt_until = NEVER  # A shutdown that we hear of before then is what ended the main process.
        self._signals = shutdown.Signals()

    def run(self, words: list[bytes], cwd: bytes, env: dict[bytes, bytes], setup: dict[str, bytes]) -> records.Record:
        with owner.rights():  # or the job could not open /dev/stdout
            output, job_output = os.pipe()
        complaints, job_complaints = os.pipe()
        claim = records.create(records.CLAIM, os.O_EXCL)
        try:
            _secure(claim, output)
            if _read(STOPS):
                return records.ending(128 + self._stop_signal, True, records.NEVER_STARTED, records.stamp())
            self._guests = Guests(cwd, env, setup)
            # We keep `job_output` open, so that the pipe never reads as ended, whatever the job closes.
            self._main = command.start(words, cwd, env, setup, job_output, job_complaints)
        except OSError:
            os.unlink(records.CLAIM)  # the disk or the fork failed and nothing has run, so it may start later
            raise
        try:
            os.write(claim, records.encode({"started": records.stamp()}))
        except OSError:
            pass
        os.write(NEWS, b"\n")
        heartbeat.start(claim)
        self._handler = shutdown.Handler(self._main, is_for_slurm=b"FAIRGPU_SLURM" in env)

        os.set_blocking(output, False)
        os.set_blocking(complaints, False)
        self._watch(output, claim)
        confined.free_reserve()
        ended = records.stamp()
        self._keep_folder(claim)
        self._take(_read(output))
        self._scanner.feed(b"\n", ended)  # The last line need not be finished.
        self._tell_saves()
        return self._outcome(_read(complaints).decode(errors="replace"), ended)

    def _watch(self, output: int, claim: int) -> None:
        while True:
            held = not self._ending() and self._log.is_ahead_of_reader()
            files = [self._signals.file, STOPS]
            if not held:
                files.append(output)
            if self._status is None:
                files.append(self._guests.listener.fileno())
            ready = select.select(files, [], [], HELD_POLL if held else self._timeout())[0]
            if not self._ending() and time.monotonic() >= self._handler.due:
                self._handler.look()
            if time.monotonic() >= self._look_at:
                self._keep_folder(claim)
            if output in ready:
                self._take(_read(output))
            if time.monotonic() >= self._tell_at:
                self._tell_saves()
            self._heed_shutdown()
            if not self._reap() and not self._in_doubt():
                return
            # After reaping: a job that has already finished by itself was not stopped.
            if STOPS in ready and (reasons := _read(STOPS)) and not self._ending():
                self._noticed = True
                reason, *rest = reasons.splitlines(keepends=True)
                with suppress(IndexError, ValueError):  # A second line may shorten the grace.
                    self._grace = min(self._grace, float(rest[0]))
                self._give_notice(reason)
            if self._guests.listener.fileno() in ready:
                self._guests.admit(self._main)
            if time.monotonic() >= self._act_at:
                with owner.rights():
                    self._act()

    def _timeout(self) -> float:
        due = min(
            self._look_at,
            self._act_at,
            NEVER if self._scanner.record == self._saves_told else self._tell_at,
            NEVER if self._ending() else self._handler.due,
        )
        return max(due - time.monotonic(), 0)

    def _keep_folder(self, claim: int) -> None:
        self._look_at = time.monotonic() + LOOK_EVERY
        if self._folder.restore(claim):
            self._log.start_anew()
            self._guests.listen_anew()
            self._saves_told = {}

    def _in_doubt(self) -> bool:
        return time.monotonic() < self._doubt_until

    def _heed_shutdown(self) -> None:
        self._signals.read()
        if self._signals.shutdown and self._in_doubt():
            self._terminated = True
            if self._signals.job_got_sigterm and self._stop_signal == signal.SIGTERM:
                with owner.rights():
                    self._told |= {each.identity for each in processes.descendants(processes.scan(), [os.getpid()])}
            self._give_notice(b"the job's supervisor was told to terminate\n")

    def _take(self, output: bytes) -> None:
        self._scanner.feed(output, records.stamp())
        self._log.write(output)

    def _tell_saves(self) -> None:
        if self._scanner.record != self._saves_told:
            self._tell_at = time.monotonic() + TELL_EVERY
            try:
                records.write_saves(self._scanner.record)
                self._saves_told = self._scanner.record
                os.write(NEWS, b"\n")
            except OSError:  # A full disk gets another try. If the FIFO is full, the next server reads the record.
                pass

    def _ending(self) -> bool:
        return self._kill_at != NEVER

    def _give_notice(self, reason: bytes) -> None:
        draft = f"{records.NOTICE}.draft"
        try:
            try:
                with open(records.create(draft), "wb") as file:
                    if owner.is_not_the_server():
                        os.fchmod(file.fileno(), 0o644)  # `fairgpu show` tells everyone the same
                    file.write(reason)
            finally:
                os.rename(draft, records.NOTICE)  # on a full disk, an empty notice is still a notice
        except OSError:
            pass
        now = time.monotonic()
        self._doubt_until = now
        self._act_at = now + self._pause
        self._kill_at = now + self._grace

    def _reap(self) -> bool:
        """Collect the children that have exited, and say whether any are left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._guests.keepers.discard(pid)
            if pid == self._main and self._status is None:
                self._guests.evict()
                self._status = os.waitstatus_to_exitcode(status)
                if not self._ending():
                    self._doubt_until = time.monotonic() + self._handler.wait_after(self._status)
                    self._kill_at = self._doubt_until + min(self._grace, LEFTOVER_GRACE)
            if self._status is not None:
                self._act_at = self._doubt_until  # it may have left orphans

    def _act(self) -> None:
        table = processes.scan()
        table += processes.hidden_children(table)
        now = time.monotonic()
        if now >= self._kill_at:
            self._killed = True
            for process in processes.descendants(table, [os.getpid()]):
                process.send(signal.SIGKILL)
            self._act_at = now + RESCAN
        else:
            for process in processes.to_signal(table, os.getpid(), self._told):
                self._told.add(process.identity)
                process.send(self._stop_signal)
                process.send(signal.SIGCONT)  # a suspended process hears nothing
            self._act_at = min(now + RESCAN, self._kill_at)

    def _outcome(self, complaint: str, ended: str) -> records.Record:
        assert self._status is not None
        code: int | None = self._status if self._status >= 0 else 128 - self._status
        message = complaint
        if self._terminated:
            code, message = None, "The job's supervisor was told to terminate, as happens at shutdown."
        elif self._noticed and self._killed:
            message = f"Killed: it was still running at the end of its grace of {self._grace:g} s."
        if message:
            self._log.write(f"fairgpu: {message}\n".encode())
            if message == complaint and owner.is_not_the_server():  # it quotes the command, and everyone would see it
                message = "The command could not be started: the job's log says why."
        elif self._status < 0 and not self._noticed:
            message = f"Ended by signal {-self._status} ({signal.strsignal(-self._status)})."
        record = records.ending(code, self._noticed, message, ended)
        record, out_of_memory = confined.with_memory(record, self._guests.entered)
        if out_of_memory:
            self._log.write(f"fairgpu: {out_of_memory}\n".encode())
        return record


def _secure(claim: int, output: int) -> None:
    """The claim is the attempt's one start. See that not even a power cut gives it another."""
    marks = {"boot": records.BOOT, "session": str(os.getsid(0)), "output": os.readlink(f"/proc/self/fd/{output}")}
    os.write(claim, heartbeat.line() + records.encode(marks | confined.marks()))
    records.reserve_exit(".")
    os.fsync(claim)
    records.sync_folder(".")
    records.sync_folder("..")


def _read(fd: int) -> bytes:
    """All that a pipe holds now."""
    try:
        return os.read(fd, 1 << 20)
    except BlockingIOError:
        return b""
