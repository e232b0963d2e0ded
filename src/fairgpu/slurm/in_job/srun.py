"""srun waits for free resources in the job, runs one step's tasks, and exits with the worst of their statuses."""

from __future__ import annotations

import os
import shutil
import signal
import time
from collections.abc import Callable
from functools import partial

from .. import notation
from . import processes, streams
from .allocation import Allocation, Record, UnsupportedError, UsageError, stop_reason
from .options import HONOURED, parse_srun
from .processes import LEFTOVER_GRACE, NEVER, ProcessTree
from .step import Step
from .streams import say

VERSION = "slurm 22.05.8 (as fairgpu stands in for it)"
_FORWARDED = (signal.SIGUSR1, signal.SIGUSR2)
_FATAL = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def run(words: list[str], allocation: Allocation) -> int:
    options, command = parse_srun(words)
    if options.keys() & {"version", "help", "usage"}:
        print(VERSION if "version" in options else f"Usage: srun [OPTIONS...] COMMAND\n--{' --'.join(HONOURED)}")
        return 0
    if not command:
        raise UsageError("No command given to execute.")
    if not os.path.isdir(folder := options.get("chdir", ".")):  # Slurm would run the tasks in /tmp.
        raise UnsupportedError(f"--chdir names {folder!r}, which is not a folder")
    return Srun(Step(options, command, allocation, processes.environment()), allocation).run()


class Srun:
    def __init__(self, step: Step, allocation: Allocation) -> None:
        self._step, self._options, self._allocation = step, step.options, allocation
        self._processes = ProcessTree("srun", [*_FORWARDED, *_FATAL, signal.SIGINT, signal.SIGALRM])
        self._tasks: list[int] = []
        self._statuses: dict[int, int] = {}
        self._files: dict[str, int] = {}
        self._copies: list[Callable[[], None]] = []
        self._failures: list[OSError] = []
        self._last_signal = 0  # Orphans that appear later get this signal too.
        self._abort_at = self._kill_at = self._limit_at = NEVER
        self._interrupted_at = -NEVER
        self._wait = step.number("wait") or NEVER

    def run(self) -> int:
        record, signals = self._admit()
        try:
            self._start(record)
            threads = [streams.in_background(copy) for copy in self._copies]
            self._limit_at = time.monotonic() + (self._step.limit or NEVER)
            while self._collect():
                # Leftover processes get a moment to finish their output, or the whole grace if they may be saving.
                if len(self._statuses) == len(self._tasks) and not self._last_signal and stop_reason() is None:
                    is_writing = any(thread.is_alive() for thread in threads)
                    self._kill_at = min(self._kill_at, time.monotonic() + LEFTOVER_GRACE * is_writing)
                self._act(time.monotonic())
                for number in self._processes.wait(signals):
                    self._on_signal(number, time.monotonic())
                for number in processes.pending(signals):
                    self._signal(number)
        finally:
            if self._processes.reap():
                self._processes.signal_all(signal.SIGKILL)
            self._allocation.remove_step(self._id)
        for thread in threads:
            thread.join()
        for failure in self._failures:
            raise failure
        statuses = self._statuses.values()
        return 128 - min(statuses) if min(statuses) < 0 else max(statuses)

    def _admit(self) -> tuple[Record, int]:
        patience = int(self._options["immediate"] or 1) if "immediate" in self._options else NEVER
        deadline, has_waited = time.monotonic() + patience, False
        while not self._allocation.is_ending:
            with self._allocation.locked():
                if record := self._step.take(self._allocation.steps().values()):
                    record.update(pid=os.getpid(), tasks=self._tasks)
                    self._id, signals = self._allocation.add_step(record)
                    return record, signals
            if time.monotonic() > deadline:
                raise UsageError(f"Unable to create step for job {self._allocation.id}: Requested nodes are busy")
            if not has_waited and "quiet" not in self._options:
                say(f"srun: Job {self._allocation.id} step creation temporarily disabled, retrying (nodes are busy)")
            has_waited = True
            for number in {*_FATAL, signal.SIGINT}.intersection(self._processes.wait()):
                raise UsageError(f"Cancelled pending job step with signal {int(number)}")
        raise UsageError(f"Unable to create step for job {self._allocation.id}: Job/step already completing")

    # Starting. No thread runs yet, so forking is safe.

    def _start(self, record: Record) -> None:
        inputs: list[int] = []
        for rank in range(self._step.tasks):
            files = [self._input(rank, inputs), self._output(rank, "output", 1)]
            # If stdout and stderr are one file, one pipe serves both and keeps their order.
            is_joined = "error" not in self._options and ("output" in self._options or os.path.sameopenfile(1, 2))
            files.append(files[1] if is_joined else self._output(rank, "error", 2))
            self._tasks.append(self._processes.start(files, partial(self._become_a_task, rank, record["gpus"])))
            for file in set(files):
                os.close(file)
        self._allocation.update_step(self._id, record)
        if inputs:
            streams.in_background(streams.broadcast, 0, inputs)

    def _input(self, rank: int, inputs: list[int]) -> int:
        mode = self._options.get("input", "all")
        if mode == "none" or (mode.isdigit() and int(mode) != rank):
            return os.open(os.devnull, os.O_RDONLY)
        if mode != "all" and not mode.isdigit():
            return os.open(self._path(mode, rank), os.O_RDONLY)
        if mode != "all" or self._step.tasks == 1 or os.path.samestat(os.fstat(0), os.stat(os.devnull)):
            return os.dup(0)
        reader, writer = os.pipe()
        inputs.append(writer)
        return reader

    def _output(self, rank: int, option: str, target: int) -> int:
        mode = self._options.get(option, "all")
        if mode == "none" or (mode.isdigit() and int(mode) != rank):
            return os.open(os.devnull, os.O_WRONLY)
        if mode != "all" and not mode.isdigit():
            if (path := self._path(mode, rank)) not in self._files:
                append = self._options.get("open-mode", "a" if self._allocation.job["append"] else "t")[:1] == "a"
                self._files[path] = streams.open_output(path, append)
            target = self._files[path]
        label = b"%*d: " % (len(str(self._step.tasks - 1)), rank) if "label" in self._options else b""
        whole = bool(label) or (self._step.tasks > 1 and "unbuffered" not in self._options)
        reader, writer = os.pipe()
        self._copies.append(partial(streams.copy_lines, reader, target, label, whole, self._failures))
        return writer

    def _path(self, pattern: str, rank: int) -> str:
        fields = self._allocation.job["fields"]
        step = {"s": str(self._id), "J": f"{self._allocation.id}.{self._id}", "t": str(rank)}
        name = notation.fill_as_slurm(pattern, {**fields, **step, "x": self._options.get("job-name", fields["x"])})
        # In Slurm, srun opens a file that all tasks share, and each task opens its own after --chdir.
        is_own = notation.pattern_letters(pattern) & set("tnN")
        return os.path.join(self._options.get("chdir", "") if is_own else "", name)

    def _become_a_task(self, rank: int, gpus: list[int]) -> int:
        command, env = self._step.commands[rank], self._step.environment(self._id, rank, gpus)
        try:
            if "chdir" in self._options:
                os.chdir(self._options["chdir"])
                env["PWD"] = os.getcwd()
            # Slurm also looks in the working folder.
            is_here = os.path.isfile(command[0]) and not shutil.which(command[0], path=env.get("PATH"))
            os.execvpe(os.path.abspath(command[0]) if is_here else command[0], command, env)
        except OSError as error:
            say(f"slurmstepd: error: execve(): {command[0]}: {error.strerror}")
            return error.errno or 1

    # Running.

    def _collect(self) -> bool:
        """Note which tasks have exited, and return whether any process is left."""
        is_alive = self._processes.reap()
        for rank, pid in enumerate(self._tasks):
            if rank not in self._statuses and (status := self._processes.statuses.get(pid)) is not None:
                self._statuses[rank] = status
                self._abort_at = min(self._abort_at, time.monotonic() + self._wait)
                if status:
                    how = signal.strsignal(-status) if status < 0 else f"Exited with exit code {status}"
                    say(f"srun: error: {self._step.node}: task {rank}: {how}")
                    if self._options.get("kill-on-bad-exit", "0") != "0":
                        self._terminate()
        return is_alive

    def _act(self, now: float) -> None:
        if now >= self._limit_at:
            say(f"slurmstepd: error: *** STEP {self._allocation.id}.{self._id} CANCELLED DUE TO TIME LIMIT ***")
            self._limit_at = NEVER
            self._terminate()
        if now >= self._abort_at:
            self._abort_at = NEVER
            self._kill_at = now if stop_reason() is None else self._kill_at  # A job that must stop gets its grace.
            self._terminate()
        if now >= self._kill_at:
            self._processes.signal_all(signal.SIGKILL)
        elif self._last_signal:
            self._processes.signal(self._last_signal)

    def _on_signal(self, number: int, now: float) -> None:
        if number in _FORWARDED:
            self._signal(number)
        elif number in _FATAL:  # Slurm kills the tasks. At a shutdown, the job's notice comes just after this signal.
            say("srun: forcing job termination")
            self._abort_at = min(self._abort_at, now + 1)
        elif number == signal.SIGINT:
            if now - self._interrupted_at < 1 or "quit-on-interrupt" in self._options:
                self._signal(number)
                self._abort_at = min(self._abort_at, now + 1)
            else:
                say("srun: interrupt (one more within 1 sec to abort)")
            self._interrupted_at = now

    def _terminate(self) -> None:
        if stop_reason() is None:
            self._kill_at = min(self._kill_at, time.monotonic() + notation.KILL_WAIT)
        if self._last_signal != signal.SIGTERM and self._kill_at > time.monotonic():
            self._signal(signal.SIGTERM)

    def _signal(self, number: int) -> None:
        if number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT):
            self._processes.signal_all(number)
        else:
            self._last_signal = number
            self._processes.signal(number, again=True)
