"""`fairgpu exec`."""

import time

import click

from fairgpu.cli.params import JOB, live_job
from fairgpu.client import Client
from fairgpu.client.transport import Transport
from fairgpu.errors import BadInput, FairgpuError

START_TIMEOUT = 10.0


class _OptionsAfterId(click.Command):
    """Accepts our options after the id too. The options of the user's command begin only after its first word."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = 0
        while args[at:] and args[at].startswith("-") and args[at] != "--":
            at += 2 if args[at] == "--rank" else 1
        end = at + 1
        while args[end:] and args[end].startswith("-") and args[end - 1] != "--":
            end += 2 if args[end] == "--rank" else 1
        return super().parse_args(ctx, [*args[:at], *args[at + 1 : end], *args[at : at + 1], *args[end:]])


@click.command(cls=_OptionsAfterId, context_settings={"allow_interspersed_args": False})
@click.argument("id", type=JOB, shell_complete=live_job)
@click.argument("command", nargs=-1, metavar="[CMD]...")
@click.option(
    "--rank", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N", help="Which of the job's nodes, from 0."
)
def exec(id: int | str, command: tuple[str, ...], rank: int) -> None:
    """Run a command or a shell inside your running job.

    It has the job's user, environment, folder, GPUs and limits, and a terminal if you have one. It ends when the job
    does or you leave, and fairgpu exits with its status.

    \b
    Examples:
      fairgpu exec 7
      fairgpu exec 7 nvidia-smi
      fairgpu exec 7_3 cat metrics.json > metrics.json
    """
    from fairgpu.cli.terminal.execution import Execution
    from fairgpu.client.sockets import open_socket

    client, deadline = Client(), time.monotonic() + START_TIMEOUT
    while (job := client.job(id))["state"] == "starting" and not job["tasks"] and time.monotonic() < deadline:
        time.sleep(0.1)
    if job["tasks"]:
        raise BadInput(f"{id} is an array: name one of its tasks, as `fairgpu show {id}` lists them")
    with open_socket(Transport(), f"/jobs/{job['id']:d}/exec?rank={rank}", max_queue=None) as socket:
        status = Execution(socket).run(command)
    if status is None:
        raise FairgpuError(f"job {id} stopped running, which ended the command: see `fairgpu show {id}`")
    click.get_current_context().exit(status)
