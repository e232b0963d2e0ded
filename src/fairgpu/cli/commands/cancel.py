import click

from fairgpu.cli import describe
from fairgpu.cli.params import JOB, json_option, live_job
from fairgpu.cli.text import duration, print_json, say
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
