"""For the commands that stay with a job: prints its output on stdout, and its events on stderr."""

from __future__ import annotations

import os
import re
import stat
import sys
from typing import TYPE_CHECKING

from fairgpu.cli import describe
from fairgpu.cli.text import duration, tell, write_output
from fairgpu.client.watch import Step

if TYPE_CHECKING:
    from fairgpu.wire import Job


def tell_outage(reachable: bool) -> None:
    if reachable:
        tell("The server is back.")
    else:
        tell("The server is not answering. Running jobs go on without it; waiting for it to return.", "yellow")


class Holds:
    """Reports once each time that the scheduler holds the job, since the user would otherwise wait for ever."""

    def __init__(self) -> None:
        self._told: set[tuple[int, int]] = set()

    def watch(self, job: Job) -> None:
        if job["held_for_overruns"] and job["reason"] and (hold := (job["id"], len(job["attempts"]))) not in self._told:
            self._told.add(hold)
            tell(describe.now(job), "yellow")


class Commentary:
    """Reports each event once. It prints nothing for a job that starts at once and runs to its end."""

    def __init__(self, started: int = 0) -> None:
        """The start of attempts up to number `started` is not reported."""
        self._waited_for: str | None = None
        self._started, self._noticed, self._idle = started, 0, 0
        self._stall = ""

    def before(self, job: Job, number: int) -> None:
        """Call this before printing a piece of the output of attempt `number`."""
        reason = describe.reason_without_numbers(job)
        if number > len(job["attempts"]):
            if job["state"] == "queued" and reason != self._waited_for:
                self._waited_for = reason
                tell(f"{describe.title(job)} is queued: {describe.status(job)}", "cyan")
        elif number > self._started:
            if number > 1 or self._waited_for is not None:
                tell(f"Attempt {number} starts on {describe.place(job['attempts'][number - 1])}.", "cyan")
            self._started, self._waited_for, self._stall = number, None, ""
        if job["state"] == "starting" and number == len(job["attempts"]) and reason not in ("", self._stall):
            self._stall = reason
            tell(f"{describe.title(job)} is starting: {job['reason']}", "cyan")

    def after(self, job: Job, number: int, last: bool) -> None:
        """Call this after printing that piece. `last` says that the attempt has no more output."""
        if number > len(job["attempts"]):
            return
        attempt = job["attempts"][number - 1]
        if last and (number < len(job["attempts"]) or not job["ended"]):
            tell(describe.requeued(job, attempt), "yellow")
        elif job["state"] == "stopping" and not attempt["end"] and number > self._noticed:
            self._noticed = number
            tell(
                f"{describe.title(job)} has its notice, and {duration(job['grace'])} to stop: {job['reason']}", "yellow"
            )
        elif job["idle"] and job["state"] == "running" and not attempt["end"] and number > self._idle:
            self._idle = number
            tell(f"{describe.title(job)} is idle: {job['reason']}", "yellow")


_SAID = rb"fairgpu: (?:saved|done|requeue|saves=notice|saves=never)"


class Printer:
    """Prints a job's output, and warns of gaps in it."""

    def __init__(self) -> None:
        self.has_gaps = False
        self.tail = b""
        # If this command runs inside a job, the followed job's `fairgpu: saved` could pass for the outer job's.
        self._is_in_job = "FAIRGPU_JOB_ID" in os.environ and not stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)

    def print(self, step: Step) -> None:
        data = self._attributed(step) if self._is_in_job else step.data
        write_output(data)
        self.tail = (self.tail + data)[-4096:]
        if step.gap:
            self.has_gaps = True
            tell(step.gap, "red")

    def _attributed(self, step: Step) -> bytes:
        """Add the job's id to its `fairgpu:` lines.

        A line may have begun in an earlier step, but it ends in this one.
        """
        text, end = self.tail + step.data, rb"(?=[\r\n]|\Z)" if step.last else rb"(?=[\r\n])"
        whose, printed = b" (job %d)" % step.job["id"], len(self.tail)
        return re.sub(_SAID + end, lambda said: said[0] + whose * (said.end() >= printed), text)[printed:]
