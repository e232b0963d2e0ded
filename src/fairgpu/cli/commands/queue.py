"""`fairgpu queue`."""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import TYPE_CHECKING

import click

from fairgpu.cli import describe
from fairgpu.cli.job_row import job_row, short_name
from fairgpu.cli.params import any_budget, json_option
from fairgpu.cli.table import print_table
from fairgpu.cli.text import clock_at, duration, print_json, say, tell, terminal_width, wants_json
from fairgpu.client import Client
from fairgpu.errors import NotFound, did_you_mean
from fairgpu.units import SECOND, count

if TYPE_CHECKING:
    from fairgpu.wire import Alike, Job

MOST = 100_000  # This is the API's limit.
ROWS = 10_000  # A table shows no more than this.
STATES = ("queued", "starting", "running", "stopping", "ended", "succeeded", "failed", "cancelled", "preempted")


@click.command()
@click.option("-a", "--all", "finished", is_flag=True, help="Ended jobs too, newest ending first.")
@click.option("--mine", is_flag=True, help="Only your own jobs.")
@click.option("--user", metavar="NAME", help="Only this user's jobs.")
@click.option("--budget", metavar="PATH", shell_complete=any_budget, help="Only this budget's jobs.")
@click.option("--state", type=click.Choice(STATES, False), metavar="STATE", help=f"One of: {', '.join(STATES)}.")
@click.option("--name", metavar="TEXT", help="Only names that contain this, in any letter case.")
@click.option("--since", metavar="WHEN", help="Leave out what ended before this time ago or date in UTC.")
@click.option("--until", metavar="WHEN", help="Only what ended before this, in the same form.")
@click.option("--limit", type=click.IntRange(1, MOST), metavar="N", help="At most N rows (100 with --all).")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every job and task that matches.")
@json_option
def queue(
    finished: bool,
    mine: bool,
    user: str | None,
    budget: str | None,
    limit: int | None,
    as_csv: bool,
    **filters: str | None,
) -> None:
    """List running jobs, then waiting ones in order.

    TIME is how long a job has run in its latest attempt or, if it is queued, has waited. A job that starts "by" a
    time has a promise; "~" marks an estimate. The queued tasks of an array share a row, except in JSON. "Unsaved"
    work is what a stop would destroy now, and "lost" work what stops have destroyed.

    --state, --name, --since, --until and --csv imply --all, which searches all history. There a whole array is one
    row, which is shown if any of its tasks matches.

    \b
    Examples:
      fairgpu queue
      fairgpu queue --mine --all
      fairgpu queue --all --state failed --name sweep --since 2d
      fairgpu queue --budget language --json
    """
    if mine and user:
        raise click.UsageError("--mine and --user each name a user: give only one of them.")
    if as_csv and wants_json():
        raise click.UsageError("give either --csv or --json.")
    client = Client()
    user = client.info()["user"] if mine else user
    if finished or as_csv or any(filters.values()):
        from fairgpu.cli.all_jobs import print_all_jobs

        print_all_jobs(client, filters | {"user": user, "budget": budget}, limit, as_csv)
        return
    gc.disable()  # A long queue is many objects and no garbage.
    most = limit or (MOST if wants_json() else ROWS)
    jobs: Sequence[Job | Alike]
    if wants_json():
        jobs = client.jobs(live=True, user=user, budget=budget, limit=most)
    else:
        jobs = client._brief_jobs(user, budget, most)
    if budget and not jobs and budget not in (paths := [each["path"] for each in client.budgets()]):
        raise NotFound(f"there is no budget {budget!r}. {did_you_mean(budget, paths)}")
    if wants_json():
        print_json(jobs)
    elif jobs:
        narrow = terminal_width() is not None
        print_table(["ID", "NAME", "USER", "BUDGET", ">GPUS", "STATE", ">TIME", "STATUS"], _rows(jobs, narrow))
        if narrow:
            states: Counter[str] = Counter()
            for job in jobs:
                if isinstance(job, dict):
                    states[job["state"]] += job["tasks"]["total"] if job["tasks"] else 1
                else:
                    states["queued"] += 1
            say()
            say(f"{count(states.total(), 'job')}: " + ", ".join(f"{n:,} {state}" for state, n in states.items()))
    else:
        which = "matching jobs" if mine or user or budget else "jobs"
        say(f"No {which} are running or waiting. Add --all for finished ones.")
        say("Start one with `fairgpu run COMMAND`.")
    if len(jobs) == most and not limit:
        tell(f"Only {most:,} jobs are shown: choose others with --user, --budget or --limit.")


def _rows(jobs: Sequence[Job | Alike], narrow: bool) -> list[list[str]]:
    """A short entry takes most of its cells from the row of the job that it is like."""
    rows, now, today, waited = [], time.time(), date.today().isoformat(), cache(duration)
    shared: dict[int, tuple[list[str], str]] = {}
    for job in jobs:
        if isinstance(job, dict):
            rows.append(row := list(map(str, job_row(job, narrow))))
            expected = job["expected_start"]
            shared[job["id"]] = row, describe.before_the_start(job, expected) if expected else row[-1]
        else:
            like, id, name, submitted, start = job
            (_, _, user, budget, gpus, state, _, _), status = shared[like]
            if start is not None:
                status += clock_at(start // SECOND, today)
            name = short_name(name) if narrow else name
            rows.append([str(id), name, user, budget, gpus, state, waited(int(now - submitted / SECOND)), status])
    return rows
