from typing import Any

import click

from fairgpu.cli import describe, saving
from fairgpu.cli.params import DURATION, JOB, SAVES, json_option, leaf_budget, live_job
from fairgpu.cli.text import duration, print_json, say
from fairgpu.client import Client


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
        say(f"It saves {saving.habit(job)}.")
    say(describe.now(job))
