"""Submits a job and stays with it."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from fairgpu.cli import INTERRUPTED, describe
from fairgpu.cli.following import Commentary, Printer, tell_outage
from fairgpu.cli.job_files import with_files
from fairgpu.cli.submitting import send
from fairgpu.cli.text import complain, duration, tell
from fairgpu.client import Client
from fairgpu.client.reader import ReadAhead, with_backpressure
from fairgpu.client.transport import Transport, until_answered
from fairgpu.client.watch import Step, read_output, until_ended
from fairgpu.errors import FairgpuError

if TYPE_CHECKING:
    from fairgpu.wire import Job

READ_AT_ONCE = 32  # The output of so many tasks of an array is read ahead.


def run(given: Mapping[str, Any]) -> int:
    """Do what `fairgpu run` does, and return its exit status."""
    client, interrupted = Client(), _catch_first_interrupt()
    job = send(client, **with_files(client, given, waits=True))
    if not job["id"]:  # It was a dry run.
        return 0
    if job["nodes"] > 1:
        tell(describe.other_ranks(job), "cyan")
    # Cancelling from another thread leaves the output flowing, so that the job's last words are shown.
    threading.Thread(target=_cancel_when, args=(interrupted, client, job), daemon=True).start()
    printer = Printer()
    try:
        job = _follow_array(client, job, printer) if job["tasks"] else _follow(job, _steps(job), printer)
    except (KeyboardInterrupt, BrokenPipeError):
        tell(f"Job {job['id']} may still be running: see `fairgpu show {job['id']}` and `fairgpu cancel {job['id']}`.")
        raise
    if job["state"] != "succeeded":
        said = job["reason"] and not job["tasks"] and printer.tail.endswith(f"fairgpu: {job['reason']}\n".encode())
        tell(describe.ending(job | {"reason": None} if said else job), "red")
        own = job["exit_code"] if job["state"] == "failed" else None
        return INTERRUPTED if interrupted.is_set() else own or 1
    if printer.has_gaps:
        raise FairgpuError(f"job {job['id']} succeeded, but some of its output is missing here. --output keeps it all")
    return 0


def _catch_first_interrupt() -> threading.Event:
    interrupted = threading.Event()

    def handle(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return interrupted


def _cancel_when(interrupted: threading.Event, client: Client, job: Job) -> None:
    interrupted.wait()
    if sys.stderr.isatty():
        tell("")  # Move past the terminal's ^C.
    tell(
        f"Cancelling {describe.title(job).lower()}. "
        f"It has {duration(job['grace'])} to stop; Ctrl-C again to stop waiting.",
        "yellow",
    )
    try:
        until_answered(lambda: client.cancel(job["id"]))
    except FairgpuError as error:
        complain(str(error))


def _follow_array(client: Client, array: Job, printer: Printer) -> Job:
    """The tasks run side by side, but their output is shown one after another."""
    listed = until_answered(lambda: client.tasks(array["id"]), tell=tell_outage)
    tasks = [task for task in listed if task["attempts"] or not task["ended"]]
    ahead: dict[int, Iterable[Step]] = {}
    for place, task in enumerate(tasks):
        for later in tasks[place + 1 : place + READ_AT_ONCE]:
            if later["id"] not in ahead:
                ahead[later["id"]] = ReadAhead(_steps(later, None))
        tell(f"--- task {describe.label(task)} ---", "cyan")
        _follow(task, ahead.pop(task["id"]) if task["id"] in ahead else _steps(task), printer)
    return until_ended(Transport(), array, tell=tell_outage)


def _steps(job: Job, tell: Callable[[bool], None] | None = tell_outage) -> Iterator[Step]:
    transport = Transport()
    return with_backpressure(transport, job["id"], read_output(transport, job, None, 0, follow=True, tell=tell))


def _follow(job: Job, steps: Iterable[Step], printer: Printer) -> Job:
    """Print the job's output and news, and return the job once it has ended."""
    commentary = Commentary()
    commentary.before(job, 1)
    for step in steps:
        job = step.job
        commentary.before(job, step.attempt)
        printer.print(step)
        commentary.after(job, step.attempt, step.last)
    return job
