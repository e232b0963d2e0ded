"""`fairgpu attach`, and the part of it that `fairgpu shell` shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from fairgpu.cli import INTERRUPTED, describe
from fairgpu.cli.params import JOB, live_job
from fairgpu.cli.terminal import screen
from fairgpu.cli.text import tell
from fairgpu.client import Client
from fairgpu.client.transport import Transport
from fairgpu.errors import BadInput, FairgpuError

if TYPE_CHECKING:
    from fairgpu.wire import Job


@click.command()
@click.argument("id", type=JOB, required=False, shell_complete=live_job)
def attach(id: int | str | None) -> None:
    """Return to a shell.

    It shows the scrollback, and stays attached through waits, requeues and broken connections. You can leave out the
    id if you have only one shell. Ctrl-] d detaches again.

    \b
    Examples:
      fairgpu attach
      fairgpu attach 7
    """
    screen.must_be_terminal("attach")
    client = Client()
    job = _only_shell(client) if id is None else client.job(id)
    if job["ended"]:
        raise FairgpuError(f"job {id} has ended ({job['state']}): `fairgpu logs {id}` shows what it printed")
    stay(client, job, cancel_if_interrupted=False)


def stay(client: Client, job: Job, *, cancel_if_interrupted: bool) -> None:
    from fairgpu.cli.terminal.session import End, Session

    session = Session(Transport(), job)
    end, job = session.run(), session.job
    if end is End.INTERRUPTED and cancel_if_interrupted and not job["attempts"]:
        client.cancel(job["id"])
        tell(f"Job {job['id']} was cancelled.", "yellow")
    elif end is End.JOB_ENDED:
        click.get_current_context().exit(_tell_ending(job))
    else:
        cost = " and is charged" if job["funded"] and job["gpus"] else ""
        tell(f"Detached. Job {job['id']} goes on{cost}: `fairgpu attach {job['id']}` returns to it.", "cyan")
    click.get_current_context().exit(INTERRUPTED if end is End.INTERRUPTED else 0)


def _tell_ending(job: Job) -> int:
    """Say how the job ended, and return our exit status.

    A shell exits with the status of its last command, so that is not reported as a failure.
    """
    if job["state"] == "succeeded" or (job["state"] == "failed" and job["exit_code"]):
        tell(f"Job {job['id']} has ended.")
        return job["exit_code"] or 0
    tell(describe.ending(job), "red")
    return 1


def _only_shell(client: Client) -> Job:
    own = client.jobs(live=True, user=client.info()["user"], limit=100_000, fold=True)
    shells = [job for job in own if job["terminal"] and not job["tasks"]]
    if not shells:
        raise FairgpuError("you have no shell: start one with `fairgpu shell`")
    if len(shells) > 1:
        choices = ", ".join(f"{job['id']} ({job['name']}, {describe.size(job)})" for job in shells[:12])
        raise BadInput(f"you have several shells, so give an id: {choices}")
    return shells[0]
