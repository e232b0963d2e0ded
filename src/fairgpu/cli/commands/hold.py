import click

from fairgpu.cli import describe
from fairgpu.cli.params import JOB, json_option, live_job
from fairgpu.cli.text import print_json, say
from fairgpu.client import Client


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
