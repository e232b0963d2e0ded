"""Tells someone at a job's terminal about the job's events, such as a notice or the end of its protection."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from fairgpu.cli import describe
from fairgpu.cli.terminal.screen import Screen
from fairgpu.cli.text import between, duration

if TYPE_CHECKING:
    from fairgpu.wire import Job

WARNING = 300.0  # A warning comes this many seconds ahead, or a quarter of the period ahead if that is less.
LOSS = "GPU memory and running programs will be lost"


class News:
    """Reports each event once for each attempt."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._told: set[tuple[int, str]] = set()
        self._job: Job | None = None
        self._heard_at = 0.0

    def hear(self, job: Job) -> None:
        self._job, self._heard_at = job, time.monotonic()
        reason = describe.reason_without_numbers(job)
        if job["state"] == "queued":
            self._once(f"queued {reason}", f"Job {job['id']} is queued: {describe.status(job)}", "cyan")
        elif job["state"] == "starting" and reason:
            self._once(f"starting {reason}", f"Job {job['id']} is starting: {job['reason']}", "cyan")
        elif job["state"] == "stopping":
            line = f"Job {job['id']} has its notice: {job['reason']}. Programs have {duration(job['grace'])} to save."
            self._once("notice", line, "yellow")
        elif job["state"] == "running" and job["idle"]:
            self._once("idle", f"Job {job['id']} is idle: {job['reason']}", "yellow")

    def attached(self) -> None:
        if (job := self._job) and job["attempts"]:
            place = describe.place(job["attempts"][-1])
            terms = describe.protection(job)
            terms = "" if job["state"] == "stopping" else f", {terms}"
            self._once("attached", f"Job {job['id']} on {place}{terms}. Ctrl-] d detaches; exit ends it.", "cyan")

    def trouble(self, cause: str) -> None:
        self._once(cause, f"Cannot attach yet: {cause}. Still trying.", "yellow")

    def ended(self, job: Job, number: int) -> None:
        attempt = job["attempts"][number - 1]
        if number < len(job["attempts"]) or not job["ended"]:
            self._screen.note(describe.requeued(job, attempt), "yellow")

    def warn(self) -> None:
        """Warn if protection or the time limit is about to end. Call this often while attached."""
        if not (job := self._job) or job["state"] != "running":
            return
        if job["gpus"] and job["protection_left"] is not None:
            left = job["protection_left"] - (time.monotonic() - self._heard_at)
            if left <= 0:
                self._once("unprotected", f"Protection is over. If this shell is preempted, {LOSS}.", "yellow")
            elif left <= min(WARNING, job["min_runtime"] / 4):
                line = f"Protection ends in {duration(max(round(left), 1))}. After that this shell may be preempted"
                self._once("protection", f"{line}, and {LOSS}.", "yellow")
        if job["timeout"]:
            left = job["timeout"] - between(job["attempts"][-1]["start"])
            if 0 < left <= min(WARNING, job["timeout"] / 4):
                self._once("timeout", f"This shell's --timeout ends it in about {duration(round(left))}.", "yellow")

    def _once(self, subject: str, line: str, colour: str) -> None:
        key = (len(self._job["attempts"]) if self._job else 0, subject)
        if key not in self._told:
            self._told.add(key)
            self._screen.note(line, colour, bell=colour == "yellow")
