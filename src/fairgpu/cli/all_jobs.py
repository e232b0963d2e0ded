"""`fairgpu queue --all`, as a table, as JSON or as CSV."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from fairgpu.cli import describe
from fairgpu.cli.job_row import job_row
from fairgpu.cli.table import print_table
from fairgpu.cli.text import clock, plain, print_json, say, tell, terminal_width, wants_json
from fairgpu.client import Client
from fairgpu.errors import NotFound, did_you_mean
from fairgpu.slurm.notation import compress_hosts
from fairgpu.tables.cells import csv_row
from fairgpu.units import count

if TYPE_CHECKING:
    from fairgpu.wire import Job

ROWS = 100
_COLUMNS = (
    *("id", "name", "user", "budget", "pool", "state", "exit_code", "nodes", "gpus", "funded"),
    *("submitted", "started", "ended", "attempts", "run_seconds", "lost_seconds", "node_list", "reason"),
)


def print_all_jobs(client: Client, filters: dict[str, Any], limit: int | None, as_csv: bool) -> None:
    most = limit or (sys.maxsize if as_csv else ROWS)
    # The one job beyond the limit shows that there are more.
    found = client.history(**filters, fold=not (as_csv or wants_json()), limit=most + 1)
    first, budget = next(found, None), filters["budget"]
    if budget and not first and budget not in (paths := [each["path"] for each in client.budgets(archived=True)]):
        raise NotFound(f"there is no budget {budget!r}. {did_you_mean(budget, paths)}")
    jobs = (job for _, job in zip(range(most), chain([first] if first else [], found), strict=False))
    if as_csv:
        _print_csv(jobs)
    elif wants_json():
        print_json(list(jobs))
    elif first:
        narrow = terminal_width() is not None
        headers = ["ID", "NAME", "USER", "BUDGET", ">GPUS", "STATE", ">TIME", "ENDED", "STATUS"]
        print_table(headers, [_row(job, narrow) for job in jobs])
    elif any(filters.values()):
        say("No matching jobs so far.")
    else:
        say("No jobs so far.")
        say("Start one with `fairgpu run COMMAND`.")
    if next(found, None):
        tell(
            f"There are more than the {count(most, 'row')} shown: raise --limit, go back with --until, or narrow the "
            "list with --state, --name or --since. --csv without --limit prints all."
        )


def _row(job: Job, narrow: bool) -> list[object]:
    *cells, status = job_row(job, narrow)
    if job["tasks"] and job["state"] != "running":  # A running array's status has its counts already.
        status = "; ".join(filter(None, [describe.counts(job["tasks"]), str(status)]))
    return [*cells, clock(job["ended"]) if job["ended"] else "-", status]


def _print_csv(jobs: Iterable[Job]) -> None:
    """A column is the key of that name in the JSON, unless it is worked out here."""
    sys.stdout.write(csv_row(_COLUMNS) + "\n")
    for job in jobs:
        attempts = job["attempts"]
        row = job | {
            "id": describe.label(job),
            "started": attempts[0]["start"] if attempts else None,
            "attempts": len(attempts),
            "run_seconds": round(sum(map(describe.run_time, attempts)), 3),
            "lost_seconds": job["lost"],
            "node_list": compress_hosts([slot["node"] for slot in attempts[-1]["slots"]]) if attempts else None,
        }
        cells = (plain(cell) if isinstance(cell := row[column], str) else cell for column in _COLUMNS)
        sys.stdout.write(csv_row(cells) + "\n")
