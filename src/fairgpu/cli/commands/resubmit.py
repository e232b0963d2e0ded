"""`fairgpu resubmit`, which takes the options of `submit` except those that say what runs."""

from typing import Any

import click

from fairgpu.cli.commands.submit import TakesJobOptions, given_options, submit
from fairgpu.cli.params import JOB, recent_job
from fairgpu.cli.submitting import for_client, tell_id, tell_terms
from fairgpu.cli.text import tell, wants_json
from fairgpu.client import Client

_WHAT_RUNS = {"--array", "--snapshot", "--file", "--cwd"}
_PARAMETERS: list[click.Parameter] = [
    click.Argument(["id"], type=JOB, shell_complete=recent_job),
    *(each for each in submit.params if isinstance(each, click.Option) and _WHAT_RUNS.isdisjoint(each.opts)),
]


@click.command(cls=TakesJobOptions, params=_PARAMETERS)
def resubmit(id: int | str, **options: Any) -> None:
    """Queue an unsuccessful job again, with its checkpoint folder.

    It prints the id of the new job, which runs the same command in the same folder. An option that you leave out
    stays as it was, whatever default is shown below. The environment, the values of --env, --webhook and --after are
    not kept: it gets its environment as a new job does. Of an array, the tasks that did not succeed are queued.

    \b
    Examples:
      fairgpu resubmit 7
      fairgpu resubmit 7 --timeout 2d --memory 128G
      fairgpu resubmit 7_3
    """
    given = for_client({name: value for name, value in given_options().items() if name in options})
    job = Client().resubmit(id, **given)
    goes_on = f"gets the checkpoint folder of job {id}" if job["first_job"] else "starts afresh, as it never ran"
    folders = "Each task gets the checkpoint folder that it had" if job["tasks"] else f"It {goes_on}"
    tell(f"{folders}. The old environment, --webhook and --after are not kept.")
    tell_terms(job, given)
    tell_id(job, wants_json())
