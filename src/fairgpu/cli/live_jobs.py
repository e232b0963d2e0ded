"""`fairgpu queue` without --all, as a table or as JSON."""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import TYPE_CHECKING

from fairgpu.cli import describe
from fairgpu.cli.job_row import job_row, short_name
from fairgpu.cli.table import print_table
from fairgpu.cli.text import clock_at, duration, print_json, say, tell, terminal_width
from fairgpu.client import Client
from fairgpu.errors import NotFound, did_you_mean
from fairgpu.units import SECOND, count

if TYPE_CHECKING:
    from fairgpu.wire import Alike, Job

MOST = 100_000  # This is the API's limit.
ROWS = 10_000  # A table shows no more than this.


def print_live_jobs(
    client: Client, user: str | None = None, budget: str | None = None, limit: int | None = None, as_json: bool = False
) -> None:
    gc.disable()  # A long queue is many objects and no garbage.
    most = limit or (MOST if as_json else ROWS)
    jobs: Sequence[Job | Alike]
    if as_json:
        jobs = client.jobs(live=True, user=user, budget=budget, limit=most)
    else:
        jobs = client._brief_jobs(user, budget, most)
    if budget and not jobs and budget not in (paths := [each["path"] for each in client.budgets()]):
        raise NotFound(f"there is no budget {budget!r}. {did_you_mean(budget, paths)}")
    if as_json:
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
        which = "matching jobs" if user or budget else "jobs"
        say(f"No {which} are running or waiting. Add --all for finished ones.")
        say("Start one with `fairgpu run COMMAND`.")
    if len(jobs) == most and not limit:
        tell(f"Only {most:,} jobs are shown: choose others with --user, --budget or --limit.")


def _rows(jobs: Sequence[Job | Alike], narrow: bool) -> list[Sequence[str]]:
    """A short entry takes most of its cells from the row of the job that it is like."""
    now, today, waited = round(time.time() * SECOND), date.today().isoformat(), cache(duration)
    rows: list[Sequence[str]] = []
    shared: dict[int, list[str]] = {}

    @cache
    def status(before: str, start: int | None) -> str:
        return before if start is None else before + clock_at(start // SECOND, today)

    for job in jobs:
        if isinstance(job, dict):
            rows.append(row := list(map(str, job_row(job, narrow))))
            expected = job["expected_start"]
            shared[job["id"]] = [*row[2:6], describe.before_the_start(job, expected) if expected else row[-1]]
        else:
            like, id, name, submitted, start = job
            user, budget, gpus, state, before = shared[like]
            name, wait = short_name(name) if narrow else name, waited((now - submitted) // SECOND)
            rows.append((str(id), name, user, budget, gpus, state, wait, status(before, start)))
    return rows
