"""One attempt, from its claim to its exit record.

    a stop:                  notice -> pause -> signal -> rest of the grace -> SIGKILL
    the main process exits:  signal to whatever it left behind -> a short grace -> SIGKILL
    a shutdown:              as a stop, but with no exit status, so that the job is queued again

The supervisor is a subreaper: orphans become its children, so having no child means that every
descendant is gone. Only then does it write the exit record. Its stdin and stdout are the FIFOs STOP
and UPDATES of records.py, and its working folder is the attempt's.
"""

import os
import select
import signal
import time
from contextlib import suppress

from . import command, crash_cleanup, inside_scope, owner, processes, records, requests, shutdown, user_operations
from .attempt_folder import CHECK_EVERY, Folder, heartbeat_line, start_heartbeat
from .exec_server import ExecServer
from .log_writer import Log
from .saves import REPORT_EVERY, Scanner

STOPS, UPDATES = 0, 1
LEFTOVER_GRACE = 5.0
RESCAN = 0.5  # The kernel does not announce a new orphan, so during a stop the process table is read this often.
HELD_POLL = 0.02  # While a slow reader holds the job back, its progress is read this often.
NEVER = float("inf")


def main(request_file: int, folder: int, *held: int) -> None:
    """Carry out one request, and exit. `held` are files to keep open, of which the last is any snapshot's archive."""
    for fd in (folder, *held):  # The folder's lock and the port's lease must end with the supervisor, not the job.
        os.set_inheritable(fd, False)
    owner.touch_files_as_the_server()
    os.fchdir(folder)
    request = requests.decode(os.pread(request_file, os.fstat(request_file).st_size, 0))
    os.close(request_file)
    if isinstance(request, requests.UserOperation):
        user_operations.run(request, *held)
    if isinstance(request, requests.CleanUp):
        # The job may have run on after its supervisor's last sign of life, so it is charged until now.
        crash_cleanup.kill_all(request)
        record = records.exit_record(None, os.path.exists(records.NOTICE), request.message, records.stamp())
    else:
        owner.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
        job = request._replace(env=inside_scope.environment(request.env))
        record = Supervisor(job, folder).run(archive=held[-1])
    while os.path.exists(records.CLAIM):  # If the folder was deleted for good, nobody would read the record.
        try:
            records.write_exit(".", record)
            break
        except OSError:
            time.sleep(1)
    os._exit(0)


class Supervisor:
    def __init__(self, job: requests.RunJob, lock: int) -> None:
        self._job = job
        self._folder = Folder(lock, job.folder, job.id_file, job.state_id)
        self._check_at = time.monotonic() + CHECK_EVERY  # This is when to see whether the folder is still there.
        self._grace = job.grace
        self._log = Log(".")
        self._scanner = Scanner()
        self._reported_saves: records.Record = {}
        self._report_at = 0.0  # Saves are reported no sooner than this.
        self._main = 0
        self._status: int | None = None  # This is the main process's, or -N for signal N.
        self._noticed = False
        self._terminated = False  # The supervisor itself was told to exit, as at a shutdown.
        self._killed = False
        self._signalled: set[tuple[int, int]] = set()
        self._act_at = NEVER
        self._kill_at = NEVER
        self._shutdown_until = NEVER  # A shutdown signal before then explains the main process's exit.
        self._signals = shutdown.Signals()

    def run(self, archive: int) -> records.Record:
        with owner.rights():  # The pipe must be the owner's, or the job could not open /dev/stdout.
            output, job_output = os.pipe()
        errors, job_errors = os.pipe()
        claim = records.create(records.CLAIM, os.O_EXCL)
        try:
            _write_claim(claim, output)
            if _read(STOPS):
                return records.exit_record(128 + self._job.stop_signal, True, records.NEVER_STARTED, records.stamp())
            self._exec_server = ExecServer(self._job)
            # We keep `job_output` open, so that the pipe never reads as ended, whatever the job closes.
            self._main = command.start(self._job, archive, job_output, job_errors)
        except OSError:
            os.unlink(records.CLAIM)  # The disk or the fork failed. Nothing has run, so the attempt may start later.
            raise
        with suppress(OSError):
            os.write(claim, records.encode({"started": records.stamp()}))
        os.write(UPDATES, b"\n")
        start_heartbeat(claim)
        self._handler = shutdown.Handler(self._main, is_for_slurm=b"FAIRGPU_SLURM" in self._job.env)

        os.set_blocking(output, False)
        os.set_blocking(errors, False)
        self._watch(output, claim)
        inside_scope.free_reserve()
        ended = records.stamp()
        self._keep_folder(claim)
        self._record_output(_read(output))
        self._scanner.feed(b"\n", ended)  # The last line need not be finished.
        self._report_saves()
        if slurm := self._job.env.get(b"FAIRGPU_SLURM"):  # A runner that was killed leaves SLURM_TMPDIR behind.
            user_operations.remove_if_left(slurm + b"/tmp")
        return self._outcome(_read(errors).decode(errors="replace"), ended)

    def _watch(self, output: int, claim: int) -> None:
        while True:
            held = not self._ending() and self._log.is_ahead_of_reader()
            files = [self._signals.file, STOPS]
            if not held:
                files.append(output)
            if self._status is None:
                files.append(self._exec_server.listener.fileno())
            ready = select.select(files, [], [], HELD_POLL if held else self._timeout())[0]
            if not self._ending() and time.monotonic() >= self._handler.due:
                self._handler.look()
            if time.monotonic() >= self._check_at:
                self._keep_folder(claim)
            if output in ready:
                self._record_output(_read(output))
            if time.monotonic() >= self._report_at:
                self._report_saves()
            self._check_shutdown()
            if not self._reap() and not self._awaits_shutdown():
                return
            # This comes after reaping, so that a job that has already finished does not count as stopped.
            if STOPS in ready and (reasons := _read(STOPS)) and not self._ending():
                self._noticed = True
                reason, *rest = reasons.splitlines(keepends=True)
                with suppress(IndexError, ValueError):  # A second line may shorten the grace.
                    self._grace = min(self._grace, float(rest[0]))
                self._give_notice(reason)
            if self._exec_server.listener.fileno() in ready:
                self._exec_server.accept(self._main)
            if time.monotonic() >= self._act_at:
                with owner.rights():
                    self._act()

    def _timeout(self) -> float:
        due = min(
            self._check_at,
            self._act_at,
            NEVER if self._scanner.record == self._reported_saves else self._report_at,
            NEVER if self._ending() else self._handler.due,
        )
        return max(due - time.monotonic(), 0)

    def _keep_folder(self, claim: int) -> None:
        self._check_at = time.monotonic() + CHECK_EVERY
        if self._folder.restore(claim):
            self._log.start_anew()
            self._exec_server.listen_anew()
            self._reported_saves = {}

    def _awaits_shutdown(self) -> bool:
        return time.monotonic() < self._shutdown_until

    def _check_shutdown(self) -> None:
        self._signals.read()
        if self._signals.shutdown and self._awaits_shutdown():
            self._terminated = True
            if self._signals.job_got_sigterm and self._job.stop_signal == signal.SIGTERM:
                with owner.rights():
                    signalled = processes.descendants(processes.scan(), [os.getpid()])
                self._signalled |= {each.identity for each in signalled}
            self._give_notice(b"the job's supervisor was told to terminate\n")

    def _record_output(self, output: bytes) -> None:
        self._scanner.feed(output, records.stamp())
        self._log.write(output)

    def _report_saves(self) -> None:
        if self._scanner.record != self._reported_saves:
            self._report_at = time.monotonic() + REPORT_EVERY
            with suppress(OSError):  # A full disk gets another try. With a full FIFO, the next server reads the record.
                records.write_saves(self._scanner.record)
                self._reported_saves = self._scanner.record
                os.write(UPDATES, b"\n")

    def _ending(self) -> bool:
        return self._kill_at != NEVER

    def _give_notice(self, reason: bytes) -> None:
        draft = f"{records.NOTICE}.draft"
        with suppress(OSError):
            try:
                with open(records.create(draft), "wb") as file:
                    if owner.is_not_the_server():
                        os.fchmod(file.fileno(), 0o644)  # The reason is no secret: `fairgpu show` gives it to everyone.
                    file.write(reason)
            finally:
                os.rename(draft, records.NOTICE)  # On a full disk, an empty notice is still a notice.
        now = time.monotonic()
        self._shutdown_until = now
        self._act_at = now + self._job.pause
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
            self._exec_server.sessions.discard(pid)
            if pid == self._main and self._status is None:
                self._exec_server.close()
                self._status = os.waitstatus_to_exitcode(status)
                if not self._ending():
                    self._shutdown_until = time.monotonic() + self._handler.wait_after(self._status)
                    self._kill_at = self._shutdown_until + min(self._grace, LEFTOVER_GRACE)
            if self._status is not None:
                self._act_at = self._shutdown_until  # The main process may have left orphans to signal.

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
            for process in processes.to_signal(table, os.getpid(), self._signalled):
                self._signalled.add(process.identity)
                process.send(self._job.stop_signal)
                process.send(signal.SIGCONT)  # A suspended process cannot act on the signal.
            self._act_at = min(now + RESCAN, self._kill_at)

    def _outcome(self, start_error: str, ended: str) -> records.Record:
        assert self._status is not None
        code: int | None = self._status if self._status >= 0 else 128 - self._status
        message = start_error
        if self._terminated:
            code, message = None, "The job's supervisor was told to terminate, as happens at shutdown."
        elif self._noticed and self._killed:
            message = records.KILLED_AFTER_GRACE.format(self._grace)
        if message:
            self._log.write(f"fairgpu: {message}\n".encode())
            if message == start_error and owner.is_not_the_server():  # Others must not see the command that it quotes.
                message = "The command could not be started: the job's log says why."
        elif self._status < 0 and not self._noticed:
            message = f"Ended by signal {-self._status} ({signal.strsignal(-self._status)})."
        record = records.exit_record(code, self._noticed, message, ended)
        record, out_of_memory = inside_scope.with_memory(record, self._exec_server.was_used)
        if out_of_memory:
            self._log.write(f"fairgpu: {out_of_memory}\n".encode())
        return record


def _write_claim(claim: int, output: int) -> None:
    """The claim records the attempt's one start. Sync it, so that not even a power cut allows a second."""
    marks = {"boot": records.BOOT, "session": str(os.getsid(0)), "output": os.readlink(f"/proc/self/fd/{output}")}
    os.write(claim, heartbeat_line() + records.encode(marks | inside_scope.marks()))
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
