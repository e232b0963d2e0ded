"""The main process of a job that was written for Slurm. It does the work of slurmstepd, and sends two signals:

    the warning of --signal     to the script alone with B:, and otherwise to the tasks of srun
    the final signal            TERM to the script, the tasks and the commands of shells; then KILL after the grace

The warning comes before the time limit, or earlier if fairgpu stops the job. In a stop, the final signal follows once
the warning has had its time. After `scontrol requeue`, `scancel` or the script's exit it comes at once.

The attempt's supervisor signals only this process, whose output is the job's log. Its arguments come from
executors/job_setup.py.
"""

from __future__ import annotations

import json
import os
import pwd
import resource
import shutil
import signal
import stat
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

from . import install, processes, streams
from .allocation import Allocation, Job, StartedJob, listen, stop_reason, write_record
from .processes import LEFTOVER_GRACE, NEVER, ProcessTree
from .streams import say

_TIME_FOR_TRAPS = 30.0  # A script gets this long to set its traps, unless its time limit is very short.
_WARNING_OF_A_CANCEL = 10.0


def main() -> NoReturn:
    job, command = json.loads(sys.argv[1]), sys.argv[2:]
    try:
        status = Runner(job, command).run()
    except OSError as error:
        say(f"fairgpu: Cannot start the script: {error.filename!r}: {error.strerror}.")
        status = 126
    shutil.rmtree(job["folder"], ignore_errors=True)
    if status < 0:  # Die by the script's signal, so that fairgpu can name it.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


class Runner:
    def __init__(self, job: Job, command: list[str]) -> None:
        self._job, self._command = job, command
        self._signal: int = signal.Signals[f"SIG{job['signal']}"]
        self._processes = ProcessTree("slurmstepd", [self._signal, signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
        self._env = processes.environment()
        self._warning: int | None = job["warning"]
        self._last_signal = self._signal if self._warning is None else signal.SIGTERM
        self._warn_at = self._end_at = self._kill_at = NEVER
        self._warning_ends_at = 0.0  # The processes that were warned may save until then.
        self._signalled = self._stopping = self._warned = self._ended = False
        self._failure = ""
        self._sruns: set[int] = set()
        self._script = 0
        self._copies: list[threading.Thread] = []
        self._done = threading.Event()

    def run(self) -> int:
        self._prepare()
        env = self._env
        requests = listen(f"{self._job['folder']}/requests")
        files = [os.open(self._job["input"] or os.devnull, os.O_RDONLY), self._open(self._job["output"])]
        files.append(files[1] if self._job["error"] in (None, self._job["output"]) else self._open(self._job["error"]))
        output = os.fstat(files[1])
        started: StartedJob = {
            **self._job,
            "gpus": list(filter(None, env.get("CUDA_VISIBLE_DEVICES", "").split(","))),
            "variables": {name: value for name, value in env.items() if name.startswith("SLURM")},
            "cwd": os.getcwd(),
            "stdout": [output.st_dev, output.st_ino],
        }
        write_record(f"{self._job['folder']}/job", started)
        self._allocation = Allocation(self._job["folder"])
        self._script = self._processes.start(files, self._become_the_script)
        for file in set(files) - {1}:
            os.close(file)
        for thread in self._copies:
            thread.start()
        while self._processes.reap():
            self._act(time.monotonic())
            self._signalled |= bool({self._signal, signal.SIGTERM} & set(self._processes.wait(requests)))
            self._handle(requests)
        self._handle(requests)
        self._done.set()
        for thread in self._copies:
            thread.join()
        status = self._processes.statuses[self._script]
        if self._failure:
            say(f"fairgpu: The job has failed, because {self._failure}")
        return status or int(bool(self._failure))

    # Starting.

    def _prepare(self) -> None:
        job, env, start = self._job, self._env, int(time.time())
        if job["login"]:
            if job["login_path"]:
                env.pop("PATH", None)
            env.update({**_login_environment(), **env})
        env.update(SLURM_JOB_UID=str(os.getuid()), SLURM_JOB_GID=str(os.getgid()), SLURM_JOB_START_TIME=str(start))
        if limit := job["timeout"]:
            env["SLURM_JOB_END_TIME"] = str(start + round(limit))
            if self._warning is not None:
                self._warn_at = time.monotonic() + max(limit - self._warning, min(limit / 2, _TIME_FOR_TRAPS))
        install.install(job["folder"], env)
        for name in ("output", "error"):
            if path := job[name]:
                job[name] = os.path.join(job["origin"] or env["FAIRGPU_CHECKPOINT_DIR"], path)

    def _open(self, path: str | None) -> int:
        """Return the descriptor that the script writes to, and arrange that both `path` and the log get the output.

        The script writes directly to a file that is this job's alone, so it can read its output back at once. A file
        that other jobs may share is written through a pipe, since following it would copy their lines into this log.
        """
        if path is None or path in ("/dev/stdout", "/dev/stderr"):
            return 1
        file = streams.open_output(path, self._job["append"])
        if self._job["own_files"] and stat.S_ISREG(os.fstat(file).st_mode):
            reader = os.open(path, os.O_RDONLY)
            os.lseek(reader, 0, os.SEEK_END)
            self._copies.append(threading.Thread(target=streams.follow_to_log, args=(reader, self._done)))
            return file
        reader, writer = os.pipe()
        self._copies.append(threading.Thread(target=streams.copy_to_log, args=(reader, file, path)))
        return writer

    def _become_the_script(self) -> int:
        try:
            os.execvpe(self._command[0], self._command, {**self._env, "SLURM_TASK_PID": str(os.getpid())})
        except OSError as error:
            say(f"fairgpu: Cannot run {self._command[0]!r}: {error.strerror}. Check the script's #! line.")
            return 127 if isinstance(error, FileNotFoundError) else 126

    # Running.

    def _act(self, now: float) -> None:
        steps = self._allocation.steps()
        self._sruns = {step["pid"] for step in steps.values()}
        # A script may signal this process by mistake, as with `pkill -f python`. A real stop writes the notice first.
        if self._signalled and not self._stopping and (reason := stop_reason()) is not None:
            self._stop(now, reason)
        if now >= self._warn_at:
            self._warn(now)
        if self._script in self._processes.statuses and self._kill_at == NEVER:
            grace = self._job["grace"]
            self._kill_at = now + (grace if self._warned or steps or stop_reason() else min(grace, LEFTOVER_GRACE))
            if not (steps and self._warning_ends_at > now and not self._job["warn_script"]):
                self._end_at = now
        if now >= self._kill_at:
            self._processes.signal_all(signal.SIGKILL)
        elif now >= self._end_at:
            self._end()
        elif self._kill_at != NEVER and not steps:  # The script has exited, and so have the tasks that were saving.
            self._end_at = now

    def _stop(self, now: float, reason: str) -> None:
        self._stopping = True
        self._warn(now)
        grace = self._job["grace"]
        patience = min(grace - min(grace / 4, 10), _WARNING_OF_A_CANCEL if reason == "cancelled" else NEVER)
        self._end_at = min(self._end_at, self._warning_ends_at, now + patience)

    def _warn(self, now: float) -> None:
        self._warn_at = NEVER
        if self._warning is None or self._warned or self._ended:
            return
        if self._signal_script(self._signal) if self._job["warn_script"] else self._signal_steps(self._signal):
            self._warned, self._warning_ends_at = True, now + self._warning

    def _end(self) -> None:
        number = self._last_signal if self._stopping else signal.SIGTERM
        is_first, self._ended = not self._ended, True
        if is_first:
            self._allocation.end()
        self._processes.signal(number, again=is_first, spared=self._sruns)
        if is_first:
            self._signal_steps(number)

    def _signal_script(self, number: int) -> bool:
        if is_alive := self._script not in self._processes.statuses:
            processes.send(self._script, number)
        return is_alive

    def _signal_steps(self, number: int) -> bool:
        return any([self._allocation.signal_step(id, number) for id in self._allocation.steps()])  # noqa: C419

    def _handle(self, requests: int) -> None:
        for line in os.fsdecode(processes.pending(requests)).splitlines():
            request, _, detail = line.partition(" ")
            if request == "fail":
                self._failure = self._failure or detail
            elif request == "no-warning":
                self._warning = None
            elif request == "signal-script":
                self._signal_script(int(detail))
            elif request == "signal-all":
                self._processes.signal(int(detail), again=True, spared=self._sruns)
                self._signal_steps(int(detail))
            elif request in ("requeue", "cancel"):
                if request == "requeue":
                    say("\nfairgpu: requeue", 1)
                else:
                    self._failure = "it cancelled itself."
                self._end_at = time.monotonic()
                self._kill_at = min(self._kill_at, self._end_at + self._job["grace"])


def _login_environment() -> dict[str, str]:
    """The variables of a login shell, which Slurm starts from when it does not export all of the submitter's."""
    import subprocess

    with suppress(KeyError, OSError, subprocess.TimeoutExpired):
        user = pwd.getpwuid(os.getuid())
        env = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
        with open(os.memfd_create("env"), "w+b") as file:
            command = ["-" + os.path.basename(user.pw_shell), "-c", f"env -0 >/proc/{os.getpid()}/fd/{file.fileno()}"]
            quiet = subprocess.DEVNULL
            subprocess.run(command, executable=user.pw_shell, env=env, stdout=quiet, stderr=quiet, timeout=60)
            entries = os.fsdecode(file.read()).split("\0")
        return {**env, **dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])}
    return {}
