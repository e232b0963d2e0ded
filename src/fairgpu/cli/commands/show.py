"""`fairgpu show` and `fairgpu why`, which describe one job."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from fairgpu.cli import describe
from fairgpu.cli.params import JOB, json_option, recent_job
from fairgpu.cli.table import print_table
from fairgpu.cli.text import clock, duration, exit_if_json, paragraph, print_fields, say
from fairgpu.client import Client
from fairgpu.client.transport import Transport
from fairgpu.client.watch import get_job, get_tasks
from fairgpu.units import count, format_size

if TYPE_CHECKING:
    from fairgpu.wire import Attempt, Job, Tasks


TASKS_SHOWN = 20


@click.command()
@click.argument("id", type=JOB, shell_complete=recent_job)
@json_option
def show(id: int | str) -> None:
    """Show one job and each of its attempts, or an array and its tasks.

    \b
    Examples:
      fairgpu show 7
      fairgpu show 7 --json
    """
    transport = Transport()
    job = get_job(transport, id)
    exit_if_json(job)
    print_fields(_fields(job))
    if job["tasks"]:
        shown = get_tasks(transport, id, TASKS_SHOWN)
        say()
        print_table(["TASK", "STATE", "STATUS"], [[describe.label(t), t["state"], describe.status(t)] for t in shown])
        if (more := job["tasks"]["total"] - len(shown)) > 0:
            say(f"... and {more:,} more.")
    if job["attempts"]:
        say()
        print_table(["ATTEMPT", "START", ">TIME", "OUTCOME", "WHERE"], [_row(job, each) for each in job["attempts"]])


def _row(job: Job, attempt: Attempt) -> list[object]:
    payer = f"charged to {attempt['budget']}" if attempt["funded"] and attempt["budget"] != job["budget"] else None
    where = "; ".join(filter(None, [describe.place(attempt), describe.remark(attempt), payer]))
    return [attempt["number"], clock(attempt["start"]), duration(describe.run_time(attempt)), attempt["outcome"], where]


def _tasks(tasks: Tasks) -> str:
    limit = f", at most {tasks['at_once']:,} at once" if tasks["at_once"] else ""
    return f"{tasks['indices']}{limit}: {describe.counts(tasks)}"


def _output(job: Job, pattern: str) -> str:
    """Name rank 0's output file in the last attempt. Parts that are unknown, or differ by task, stay as written."""
    from fairgpu.slurm.notation import fill_pattern, job_fields

    if job["tasks"]:
        return pattern
    array = None if job["array_id"] is None else (job["array_id"], job["array_index"] or 0)
    node = job["attempts"][-1]["slots"][0]["node"] if job["attempts"] else "%N"
    return fill_pattern(pattern, job_fields(job["id"], array, job["name"], job["user"], node, rank=0))


def _contract(job: Job) -> list[tuple[str, str | None]]:
    return [
        ("Minimum runtime", duration(job["min_runtime"]) if job["funded"] else "none"),
        ("If preempted", f"{duration(job['grace'])} of grace, then {'requeued' if job['requeue'] else 'ended'}"),
        ("Saves", describe.save_policy(job)),
    ]


def _fields(job: Job) -> list[tuple[str, str | None]]:
    resources = [describe.size(job)]
    if job["cpus"]:
        resources.append(count(job["cpus"], "CPU"))
    if job["memory"]:
        resources.append(format_size(job["memory"]))
    peaks = [peak for attempt in job["attempts"] if (peak := attempt["peak_memory"])]
    status = job["reason"] if job["tasks"] and job["state"] == "running" else describe.status(job)
    return [
        ("Array" if job["tasks"] else "Job", f"{describe.label(job)} ({job['name']})"),
        ("State", f"{job['state']}: {status}" if status else job["state"]),
        ("Tasks", job["tasks"] and _tasks(job["tasks"])),
        ("Held", (f"by {job['held_by']}" if job["held_by"] else "yes") if job["held"] and not job["ended"] else None),
        ("After", ", ".join(job["after"])),
        ("Exit status", None if job["exit_code"] is None else str(job["exit_code"])),
        ("Command", shlex.join(job["command"])),
        ("Known as", None if job["reference"] == describe.label(job) else job["reference"]),
        ("Image", job["image"]),
        ("Folder", job["folder"]),
        ("Checkpoints", f"those of job {job['first_job']}" if job["first_job"] else None),
        ("Output", job["output"] and _output(job, job["output"])),
        ("User", job["user"]),
        ("Budget", job["budget"] if job["funded"] else f"{job['budget']} (spare: not charged)"),
        ("Size", f"{', '.join(resources)} in pool {job['pool']}"),
        ("Peak memory", format_size(max(peaks)) if peaks else None),
        ("Pools accepted", ", ".join(job["pools"]) if len(job["pools"]) > 1 else None),
        ("Nodes allowed", job["within"] or "none" if "within" in job else None),
        ("Nodes required", job.get("including")),
        *([] if job.get("watched") else _contract(job)),
        ("Last save", next((clock(each["saved"]) for each in reversed(job["attempts"]) if each["saved"]), None)),
        ("Work at risk", None if job["at_risk"] is None else duration(job["at_risk"])),
        ("Work lost", duration(job["lost"]) if job["lost"] else None),
        ("Timeout", duration(job["timeout"]) if job["timeout"] else None),
        ("Retries", str(job["retries"] or "")),
        ("Priority", str(job["priority"] or "")),
        *describe.activity_fields(job),
        ("Submitted", clock(job["submitted"])),
        ("Ended", job["ended"] and clock(job["ended"])),
    ]


@click.command()
@click.argument("id", type=JOB, shell_complete=recent_job)
@json_option
def why(id: int | str) -> None:
    """Explain why a job waits or was stopped, and what would help.

    \b
    Examples:
      fairgpu why 7
    """
    story = Client().why(id)
    exit_if_json(story)
    paragraph(f"Job {id} ({story['state']}): {story['reason']}")
    for detail in story["details"]:
        paragraph(detail, lead="  ")
    if start := story["expected_start"]:
        promise = "a promise" if start["firm"] else "an estimate"
        paragraph(f"It should start {describe.expected(start)} ({promise}).", lead="  ")
    if ahead := story["ahead"]:
        say()
        first = f", first of all these {len(ahead)}" if story["ahead_count"] > len(ahead) else ""
        say(f"{count(story['ahead_count'], 'job')} ahead of it{first}:")
        print_table(["ID", "USER", ">GPUS", "BUDGET"], [[j["label"], j["user"], j["gpus"], j["budget"]] for j in ahead])
    if story["advice"]:
        say()
        say("What would help:")
        for advice in story["advice"]:
            paragraph(advice, lead="  - ")
