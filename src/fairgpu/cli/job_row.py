"""A job's row in the tables of `fairgpu queue`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairgpu.cli import describe
from fairgpu.cli.text import between, duration

if TYPE_CHECKING:
    from fairgpu.wire import Job

LONGEST_NAME = 20
LONGEST_INDICES = 12


def short_name(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 2] + ".."


def job_row(job: Job, narrow: bool) -> list[object]:
    name = short_name(job["name"]) if narrow else job["name"]
    gpus = job["gpus"] if job["nodes"] == 1 else f"{job['nodes']}x{job['gpus']}"
    status = "; ".join(filter(None, [describe.status(job), describe.unsaved_and_lost(job)]))
    return [_id(job), name, job["user"], job["budget"], gpus, job["state"], _time(job), status]


def _id(job: Job) -> str:
    if not (tasks := job["tasks"]):
        return describe.label(job)
    indices = tasks["indices"]
    return f"{job['id']}_[{indices if len(indices) <= LONGEST_INDICES else indices[:LONGEST_INDICES] + '..'}]"


def _time(job: Job) -> str:
    latest = job["attempts"][-1] if job["attempts"] else None
    if job["state"] == "queued":
        return duration(int(between((latest and latest["end"]) or job["submitted"])))
    return duration(int(describe.run_time(latest))) if latest else "-"
