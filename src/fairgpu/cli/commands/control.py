"""The commands that change submitted jobs: `cancel`, `hold`, `release` and `update`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from fairgpu.cli import describe
from fairgpu.cli.params import DURATION, JOB, SAVES, job_ids, json_option, leaf_budget, live_job
from fairgpu.cli.text import duration, exit_if_json, print_json, say, wants_json
from fairgpu.client import Client
from fairgpu.client.transport import Transport

if TYPE_CHECKING:
    from fairgpu.wire import Job


@click.command()
@job_ids
@json_option
def cancel(ids: tuple[int | str, ...]) -> None:
    """Cancel jobs. A running job gets its signal and grace period.

    If an id is unknown or not yours to cancel, nothing is cancelled.

    \b
    Examples:
      fairgpu cancel 7
      fairgpu cancel 7 8 9
      fairgpu cancel 10_3   # one task of array 10
    """
    jobs = Transport().call("POST", "/jobs/cancel", has="attempts", many=True, body={"ids": ids})
    _print_each(jobs, _cancelled)


def _cancelled(job: Job) -> str:
    if not job["ended"] and job.get("reference"):
        return f"{describe.title(job)} is being cancelled."
    if not job["ended"]:
        return f"{describe.title(job)} is stopping: it has up to {duration(job['grace'])} of grace."
    if job["tasks"]:
        return f"{describe.title(job)} has ended: {describe.counts(job['tasks'])}."
    if job["state"] == "cancelled":
        return f"{describe.title(job)} is cancelled."
    return f"{describe.title(job)} had already ended: {job['state']}."


@click.command()
@job_ids
@json_option
def hold(ids: tuple[int | str, ...]) -> None:
    """Keep jobs from starting until they are released.

    A held job gives up its reservation. A running job keeps running, and is held if it is requeued.

    \b
    Examples:
      fairgpu hold 7
      fairgpu hold 7_3 7_4
    """
    client = Client()
    _print_each(map(client.hold, _resolve(client, ids)), _held)


def _held(job: Job) -> str:
    running = "" if job["state"] == "queued" else " What is running runs on, and waits if it is requeued."
    return f"{describe.title(job)} is held.{running}"


@click.command()
@job_ids
@json_option
def release(ids: tuple[int | str, ...]) -> None:
    """Let held jobs start.

    \b
    Examples:
      fairgpu release 7
    """
    client = Client()
    jobs = map(client.release, _resolve(client, ids))
    _print_each(jobs, lambda job: describe.ending(job) if job["ended"] else describe.now(job))


def _resolve(client: Client, ids: Iterable[int | str]) -> list[int]:
    """Look every job up first, so that a wrong id is refused before anything changes."""
    return [client.job(id)["id"] for id in ids]


def _print_each(jobs: Iterable[Job], sentence: Callable[[Job], str]) -> None:
    if wants_json():
        print_json(list(jobs))
    else:
        for job in jobs:
            say(sentence(job))


@click.command()
@click.argument("id", type=JOB, shell_complete=live_job)
@click.option("--priority", type=int, metavar="N", help="Order among your own jobs, higher first.")
@click.option("--budget", metavar="PATH", shell_complete=leaf_budget, help="The budget to charge from now on.")
@click.option("--min-runtime", type=DURATION, help="How long each attempt is safe from preemption. 0 makes it spare.")
@click.option("--saves", type=SAVES, help="When it checkpoints: notice, an interval like 1h, or never.")
@json_option
def update(id: int | str, **changes: Any) -> None:
    """Change a queued job, or an array's queued tasks.

    Past attempts stay charged to the budget that paid for them.

    \b
    Examples:
      fairgpu update 7 --priority 10
      fairgpu update 7 --budget vision --min-runtime 30m
    """
    job = Client().update(id, **changes)
    exit_if_json(job)
    funded = f"is charged to {job['budget']} and protected for {duration(job['min_runtime'])}"
    terms = funded if job["funded"] else "is SPARE and NOT PROTECTED"
    say(f"{describe.title(job)} {terms}, with priority {job['priority']}.")
    if changes["saves"] is not None:
        say(f"It saves {describe.save_policy(job)}.")
    say(describe.now(job))
