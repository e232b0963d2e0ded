"""`fairgpu queue`."""

import click

from fairgpu.cli.live_jobs import MOST, print_live_jobs
from fairgpu.cli.params import any_budget, json_option
from fairgpu.cli.text import wants_json
from fairgpu.client import Client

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
    else:
        print_live_jobs(client, user, budget, limit, wants_json())
