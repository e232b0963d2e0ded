from typing import Any

import click

from fairgpu.cli import describe
from fairgpu.cli.params import DURATION, JOB, SAVES, json_option, leaf_budget, live_job
from fairgpu.cli.text import duration, print_json, say
from fairgpu.client import Client
from fairgpu.client.transport import Transport


@click.command()
@click.argument("ids", metavar="ID...", type=JOB, nargs=-1, required=True, shell_complete=live_job)
@json_option
def cancel(ids: tuple[int | str, ...], as_json: bool) -> None:
    """Cancel jobs. A running one gets its notice and grace.

    If an id is unknown or not yours to cancel, nothing is cancelled.

    \b
    Examples:
      fairgpu cancel 7
      fairgpu cancel 7 8 9
      fairgpu cancel 10_3   # one task of array 10
    """
    jobs = Transport().call("POST", "/jobs/cancel", has="attempts", many=True, body={"ids": ids})
    if as_json:
        print_json(jobs)
    else:
        for job in jobs:
            if not job["ended"]:
                say(f"{describe.title(job)} is stopping: it has up to {duration(job['grace'])} of grace.")
            elif job["tasks"]:
                say(f"{describe.title(job)} has ended: {describe.counts(job['tasks'])}.")
            elif job["state"] == "cancelled":
                say(f"{describe.title(job)} is cancelled.")
            else:
                say(f"{describe.title(job)} had already ended: {job['state']}.")


@click.command()
@click.argument("ids", metavar="ID...", type=JOB, nargs=-1, required=True, shell_complete=live_job)
@json_option
def hold(ids: tuple[int | str, ...], as_json: bool) -> None:
    """Keep jobs from starting until they are released.

    A held job gives up its reservation. One that is running runs on, and waits if it is requeued.

    \b
    Examples:
      fairgpu hold 7
      fairgpu hold 7_3 7_4
    """
    client, jobs = Client(), []
    for id in [client.job(id)["id"] for id in ids]:  # refuse a wrong id before anything changes
        jobs.append(job := client.hold(id))
        if not as_json:
            running = "" if job["state"] == "queued" else " What is running runs on, and waits if it is requeued."
            say(f"{describe.title(job)} is held.{running}")
    if as_json:
        print_json(jobs)


@click.command()
@click.argument("ids", metavar="ID...", type=JOB, nargs=-1, required=True, shell_complete=live_job)
@json_option
def release(ids: tuple[int | str, ...], as_json: bool) -> None:
    """Let held jobs start.

    \b
    Examples:
      fairgpu release 7
    """
    client, jobs = Client(), []
    for id in [client.job(id)["id"] for id in ids]:  # refuse a wrong id before anything changes
        jobs.append(job := client.release(id))
        if not as_json:
            say(describe.ending(job) if job["ended"] else describe.now(job))
    if as_json:
        print_json(jobs)


@click.command()
@click.argument("id", type=JOB, shell_complete=live_job)
@click.option("--priority", type=int, metavar="N", help="Order among your own jobs, higher first.")
@click.option("--budget", metavar="PATH", shell_complete=leaf_budget, help="Who pays from now on.")
@click.option("--min-runtime", type=DURATION, help="How long each attempt is protected. 0 makes it spare.")
@click.option("--saves", type=SAVES, help="When it saves: notice, a span like 1h, or never.")
@json_option
def update(id: int | str, as_json: bool, **changes: Any) -> None:
    """Change a queued job, or an array's queued tasks.

    Past attempts stay charged to the budget that paid for them.

    \b
    Examples:
      fairgpu update 7 --priority 10
      fairgpu update 7 --budget vision --min-runtime 30m
    """
    job = Client().update(id, **changes)
    if as_json:
        print_json(job)
        return
    funded = f"is charged to {job['budget']} and protected for {duration(job['min_runtime'])}"
    terms = funded if job["funded"] else "is SPARE and NOT PROTECTED"
    say(f"{describe.title(job)} {terms}, with priority {job['priority']}.")
    if changes["saves"] is not None:
        say(f"It saves {describe.save_policy(job)}.")
    say(describe.now(job))
