import click

from fairgpu.cli import describe
from fairgpu.cli.params import JOB, json_option, live_job
from fairgpu.cli.text import print_json, say
from fairgpu.client import Client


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
