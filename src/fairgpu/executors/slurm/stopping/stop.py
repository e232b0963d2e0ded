"""One stop: `python -m fairgpu.executors.slurm.stopping.stop FOLDER`.

Each step starts from Slurm's state and the stored progress, so the process may be killed and started again at any time.

Slurm tells everybody when a job ends, so where possible the job is requeued before it can. A shell that only runs
programs is paused while they save, which also keeps it from dying of TERM and taking them with it. A script that must
act itself may exit, and is requeued a moment later, while dependants.py keeps other jobs waiting.
"""

import fcntl
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fairgpu.errors import FairgpuError, Unavailable
from fairgpu.executors.slurm import updates
from fairgpu.executors.slurm.annotations import with_reason
from fairgpu.executors.slurm.commands import Refused
from fairgpu.executors.slurm.output import user_files
from fairgpu.executors.slurm.output.output import Output
from fairgpu.executors.slurm.output.paths import read_paths
from fairgpu.executors.slurm.queue import read_job, read_jobs, read_numbers
from fairgpu.executors.slurm.reading import read_config
from fairgpu.executors.slurm.records import FINAL, LIVE, SlurmJob, requeues_by_default
from fairgpu.executors.slurm.stopping import dependants, submitit
from fairgpu.executors.slurm.stopping.control import EVERYTHING, SHELL, STEPS, Control
from fairgpu.executors.slurm.stopping.record import ORDER, PROGRESS, Order, Progress, load, store
from fairgpu.executors.slurm.stopping.submission import ACCOUNTING_LAG, Submission, has_successor, read_submission

POLL = 0.2
PAUSE_WITHIN = 2  # A node that has not paused the shell after so many seconds is not waited for.
FINISH_WITHIN = 10
RESTORE_TRIES = 20
GUARD = "guard"
# In Slurm 22.05 the first of these does not reach the steps.
TO_WRAPPER: list[tuple[str, tuple[str, ...]]] = [("URG", EVERYTHING), ("URG", STEPS)]
_EXITED = ("COMPLETED", "FAILED", "OUT_OF_MEMORY")  # Any other end was a person's or Slurm's decision, and stands.


class Stop:
    def __init__(self, folder: Path, order: Order) -> None:
        self._folder, self._order, self._control = folder, order, Control(order.reference)
        self._progress = load(Progress, folder / PROGRESS) or Progress()
        self._output: Output | None = None
        self._guard_again_at = self._remind_at = 0.0
        self._finish_by = 0.0
        self._refusals = 0

    @cached_property
    def _config(self) -> dict[str, str]:
        return read_config()

    def carry_out(self) -> None:
        while not self._progress.over and self._folder.exists():
            try:
                self._step()
                self._note(problem=None)
                time.sleep(POLL)
            except FairgpuError as error:
                self._note(problem=f"Its stop is held up: {error}")
                time.sleep(1)

    def _note(self, **changes: Any) -> None:
        if (progress := replace(self._progress, **changes)) != self._progress:
            store(progress, self._folder / PROGRESS)
            self._progress = progress

    def _read(self) -> SlurmJob | None:
        if (job := read_job(self._order.reference)) and job.problem:  # Nobody knows which run this is.
            raise Unavailable(f"Slurm's record of the job cannot be read ({job.problem})")
        return job

    def _look(self) -> SlurmJob | None:
        """Return the job if the run that is meant is still going."""
        job = self._read()
        return job if job and job.restarts == self._order.restarts and job.state in LIVE else None

    def _step(self) -> None:
        job, progress = self._read(), self._progress
        if not job or job.restarts != self._order.restarts or job.state == "PENDING":
            self._after_requeue(job)
        elif job.state in FINAL:
            self._after_end(job)
        elif job.state not in LIVE:  # Slurm does not say how a job ended until its nodes are free.
            self._keep_guarding(at_once=True)
        elif progress.deadline is None:
            self._give_notice(job)
        elif time.time() >= progress.deadline:
            self._end(job, kill=not progress.ending)
        elif progress.paused_for and self._programs_have_left(job):
            self._after_programs(job)
        else:
            self._remind()
            self._keep_guarding()

    def _remind(self) -> None:
        """A wrapper that had only just begun ignored its signal."""
        if self._progress.wrapped and (now := time.time()) >= self._remind_at:
            self._remind_at = now + (now + self._order.grace - (self._progress.deadline or 0)) / 2
            with suppress(Refused):
                for name, to in TO_WRAPPER:
                    self._control.signal(name, to)

    def _give_notice(self, job: SlurmJob) -> None:
        submission, config = read_submission(job), self._config
        if not submission.whole and time.time() < (job.started or 0) + ACCOUNTING_LAG:
            return
        if self._progress.requeue is None:
            # Where no job is requeued by default, the flag is not the owner's choice, so do not cancel for it.
            by_default = not requeues_by_default(config) and not submission.forbids_requeue
            self._note(requeue=job.batch and (job.requeue or by_default))
        if job.batch and not job.requeue:  # Even a job that is to be cancelled needs this, if it exits with 0.
            parts = [part for part in read_jobs([job.reference]).values() if part.reference == job.reference]
            updates.send({"JobId": part.id, "Requeue": "1"} for part in parts)
            # Slurm 24.11 refuses that if it would count the tasks anew, and 22.05 refuses this.
            updates.send({"JobId": part.id, "Requeue": "1", "NumTasks": str(part.tasks)} for part in parts)
            return
        if job.state in ("CONFIGURING", "SUSPENDED"):  # It can do nothing with a grace.
            self._end(job)
            return
        if submission.is_wrapper:  # It finds the reason in the comment.
            self._note(wrapped=True)
            updates.send([updates.of_job(job, {"Comment": with_reason(job.comment, self._order.reason)})])
            self._send(job, TO_WRAPPER, "")
            return
        said = self._said(job)
        saves = self._order.saves_at_notice or said.get("saves") == "notice"
        speaks = saves or bool(said) or "fairgpu: done" in submission.script
        kill_wait = int(config.get("KillWait", "30").split()[0])
        self._note(saves=saves)
        signals, pause_for = self._choose(job, submission, saves, speaks, kill_wait)
        if job.batch and not signals:
            self._end(job)
        else:
            if submission.submits_itself and not pause_for:
                self._note(successor_after=self._progress.successor_after or time.time())
            self._send(job, signals, pause_for)

    def _choose(
        self, job: SlurmJob, submission: Submission, saves: bool, speaks: bool, kill_wait: int
    ) -> tuple[list[tuple[str, tuple[str, ...]]], str]:
        """Return the signals to send, and what to pause the shell for. With none, a requeue's TERM is the notice."""
        asked, has_steps, bare = submission.signal, bool(self._control.steps()), submission.is_bare_shell
        if asked and asked.to_shell and job.batch:
            return [(asked.name, SHELL)], ""
        if asked and has_steps and not submitit.would_give_up(job, submission.script):
            return [(asked.name, STEPS)], "steps" if bare and submission.ends_with_its_step else ""
        if not job.batch:
            return [("TERM", STEPS)] if saves and has_steps else [], ""
        if bare and has_steps:  # TERM would make srun itself kill its tasks.
            return [("TERM", STEPS)], "steps"
        if bare:
            can_wait = saves or self._control.processes()
            return [("TERM", EVERYTHING)] if can_wait else [], "programs"
        if abs(self._order.grace - kill_wait) < 1 and not speaks and not submission.submits_itself:
            return [], ""
        if has_steps:
            return [("TERM", STEPS), *([("TERM", SHELL)] if "exec srun" not in submission.script else [])], ""
        return [("TERM", EVERYTHING)], ""

    def _send(self, job: SlurmJob, signals: list[tuple[str, tuple[str, ...]]], pause_for: str) -> None:
        if pause_for:
            self._pause()
            if self._is_finishing(job):
                self._control.signal("CONT", SHELL)
                return
        elif job.batch:
            self._guard(job)
        if not self._look():
            return
        earlier = self._progress.noticed
        self._note(noticed=True, paused_for=pause_for)
        if not job.batch:
            reason = self._order.reason.rstrip(".")
            self._control.tell(f"fairgpu will end this job in {self._order.grace:.0f} s, so save your work ({reason})")
        for number, (name, to) in enumerate(signals):
            try:
                self._control.signal(name, to)
            except Refused:
                if number == 0:
                    self._note(noticed=earlier)
                    raise
        self._note(deadline=time.time() + self._order.grace)

    def _is_finishing(self, job: SlurmJob) -> bool:
        """A script whose program has said that it is done gets a moment to end, or finished work would run again."""
        if not self._said(job).get("done"):
            return False
        self._finish_by = self._finish_by or time.monotonic() + FINISH_WITHIN
        return time.monotonic() < self._finish_by

    def _pause(self) -> None:
        give_up_at = time.monotonic() + PAUSE_WITHIN
        if (job := self._look()) and job.state == "RUNNING":
            with suppress(Refused):
                self._control.signal("STOP", SHELL)
        while (job := self._look()) and job.state != "STOPPED" and time.monotonic() < give_up_at:
            time.sleep(POLL / 10)

    def _programs_have_left(self, job: SlurmJob) -> bool:
        progress = self._progress
        if progress.paused_for == "steps":
            return not self._control.steps()
        count = self._control.processes()
        if count != 2 or "cgroup" not in self._config.get("ProctrackType", ""):
            return count == 1
        # Under cgroup v2 the second is Slurm's own. Under v1 it is a program, which may not be cut short if it saves.
        noticed_at = (progress.deadline or 0) - self._order.grace
        return not progress.saves or int(self._said(job).get("saved", 0)) / 1000 >= noticed_at

    def _after_programs(self, job: SlurmJob) -> None:
        if self._progress.paused_for == "steps":
            time.sleep(POLL)  # srun may still be writing their last output.
            if self._said(job).get("done"):
                self._guard(job)
                self._control.signal("CONT", SHELL)
                self._note(paused_for="")
                return
            # Slurm resumes the shell just before its own TERM, which would let the script's next command begin.
            self._control.signal("TERM", SHELL)
            time.sleep(POLL)
        self._end(job)

    def _end(self, job: SlurmJob, kill: bool = False) -> None:
        """Slurm's own TERM and KillWait follow, so a job whose grace is over is killed first."""
        if kill and job.batch:
            self._pause()
            if self._look():
                self._note(killed=True)
                self._control.kill()
                time.sleep(POLL)  # Signals reach the nodes a moment later.
        if not (now := self._look()):
            return
        self._note(ending=True)
        if self._progress.requeue and now.requeue and not self._has_successor(now):
            self._control.requeue(running=True)
        else:
            self._control.cancel()

    def _after_end(self, job: SlurmJob) -> None:
        progress = self._progress
        if progress.ending and job.state == "CANCELLED":
            self._note(noticed=True)
        elif progress.noticed and job.state in _EXITED:
            succeeded = job.state == "COMPLETED"
            if succeeded and self._said(job, is_over=True).get("done"):
                self._note(done=True)
            elif job.batch and job.requeue and (progress.requeue or succeeded) and not self._has_successor(job):
                self._note(exit_code=job.exit_code)
                self._control.requeue(running=False)
                return
        self._finish()

    def _has_successor(self, job: SlurmJob) -> bool:
        since = self._progress.successor_after
        with suppress(Refused):  # If nobody can tell, running twice is better than not at all.
            return since is not None and has_successor(job, since)
        return False

    def _after_requeue(self, job: SlurmJob | None) -> None:
        progress = self._progress
        waits = job and job.restarts == self._order.restarts + 1 and job.state in ("PENDING", "COMPLETING")
        if waits and progress.exit_code is not None and not progress.requeue:
            self._control.cancel()  # It must not run again, and was requeued only so that it is no success.
        self._note(noticed=progress.noticed or progress.ending)
        self._finish()

    def _finish(self) -> None:
        if self._progress.guarded:
            (self._folder / GUARD).unlink(missing_ok=True)
            try:
                self._settle(self._order.reference if self._progress.exit_code else None)
            except Refused:
                self._refusals += 1
                if self._refusals < RESTORE_TRIES:
                    raise
        self._note(over=True, problem=None)

    def _guard(self, job: SlurmJob) -> None:
        self._note(guarded=True)
        store(dependants.Guard(job.reference, read_numbers(job.reference), job.user, job.name), self._folder / GUARD)
        self._keep_guarding(at_once=True)

    def _keep_guarding(self, at_once: bool = False) -> None:
        """Dependants may be submitted during the grace. The longer the queue, the less often it is read."""
        began = time.monotonic()
        if (at_once or began >= self._guard_again_at) and (self._folder / GUARD).exists():
            with suppress(Refused):  # One job that cannot be changed must not make another safe from preemption.
                self._settle()
            self._guard_again_at = time.monotonic() + min(10 * (time.monotonic() - began), 5)

    def _settle(self, tainted: str | None = None) -> None:
        """One job may depend on several that are being stopped, so stops take turns, and each acts for all."""
        stops = self._folder.parent
        with (stops / "dependants.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            guards = [load(dependants.Guard, path) for path in stops.glob(f"*/{GUARD}")]
            dependants.settle([guard for guard in guards if guard], tainted)

    def _said(self, job: SlurmJob, is_over: bool = False) -> dict[str, str]:
        """Search on from where the server last got to, since it may be down."""
        stored = Output.load(Path(self._order.output))
        output = stored if stored and stored.files is not None else self._output or stored
        self._output = output = output or Output(job.user, job.reference)
        if output.files is None:
            output.locate(read_paths([job.reference])[0])
        files = output.files or []
        for file, answer in zip(files, user_files.ask([output.question(file, is_over) for file in files]), strict=True):
            if answer is not None:
                output.take(file, answer)
        return {} if output.shared else output.said


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if order := load(Order, folder / ORDER):
        Stop(folder, order).carry_out()
