import click

from fairgpu.cli import describe
from fairgpu.cli.commentary import Holds, tell_outage
from fairgpu.cli.params import JOB, json_option, live_job
from fairgpu.cli.text import print_json, say
from fairgpu.client.transport import Transport
from fairgpu.client.watch import get_job, until_ended


@click.command()
@click.argument("ids", metavar="ID...", type=JOB, nargs=-1, required=True, shell_complete=live_job)
@json_option
def wait(ids: tuple[int | str, ...], as_json: bool) -> None:
    """Wait for jobs to end. Exit with 0 only if all succeeded.

    It outlasts restarts of the server. Ctrl-C stops waiting and leaves the jobs alone.

    \b
    Examples:
      fairgpu wait 7 8 9 && echo all done
    """
    transport = Transport()
    jobs = [get_job(transport, id) for id in dict.fromkeys(ids)]  # refuse a wrong id now, not hours later
    for index, job in enumerate(jobs):
        jobs[index] = job = until_ended(transport, job, tell=tell_outage, watch=Holds().watch)
        if not as_json:
            say(describe.ending(job))
    if as_json:
        print_json(jobs)
    click.get_current_context().exit(0 if all(job["state"] == "succeeded" for job in jobs) else 1)
