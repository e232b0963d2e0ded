"""`fairgpu shell`, which submits a job with a terminal and attaches to it."""

import os
from typing import Any

import click

from fairgpu.cli.commands.attach import stay
from fairgpu.cli.commands.submit import TakesJobOptions, submit
from fairgpu.cli.submitting import send
from fairgpu.cli.terminal import screen
from fairgpu.cli.text import tell
from fairgpu.client import Client
from fairgpu.client.address import Local, locate
from fairgpu.client.submitting import ALL_SHELLS

_FOR_BATCH_JOBS = {"--nodes", "--array", "--retries", "--saves", "--dry-run", "--output", "--file", "--json"}
_OPTIONS: list[click.Parameter] = [
    each for each in submit.params if isinstance(each, click.Option) and _FOR_BATCH_JOBS.isdisjoint(each.opts)
]


@click.command(cls=TakesJobOptions, params=_OPTIONS)
def shell(env: tuple[str, ...], name: str | None, **options: Any) -> None:
    """Open your shell in a job.

    It outlives this command: Ctrl-] d detaches, `fairgpu attach` returns, and `exit` ends the job. After a preemption
    it comes back with its folder, files, exported variables, history and scrollback. GPU memory and running programs
    do not survive. With --gpus 0 it is a workspace, which is stopped only for its CPUs or memory.

    \b
    Examples:
      fairgpu shell --debug
      fairgpu shell --gpus 2 --min-runtime 4h
      fairgpu shell --gpus 0      # then, inside: fairgpu run --debug ...
    """
    screen.must_be_terminal("shell")
    client, own = Client(), os.environ.get("SHELL", "")
    kind = own.rpartition("/")[2]
    command = ["bash" if kind not in ALL_SHELLS else own if client.is_beside_server() else kind]
    display = [variable for variable in ("TERM", "COLORTERM") if variable in os.environ]  # A pod inherits nothing.
    access = _access({setting.partition("=")[0] for setting in env}, workspace=options["gpus"] == 0)
    job = send(client, command=command, terminal=True, name=name or "shell", env=(*display, *access, *env), **options)
    stay(client, job, cancel_if_interrupted=True)


def _access(given: set[str], workspace: bool) -> list[str]:
    """Return the variables by which commands in the shell find this server. The caller's token is not passed on."""
    address = locate(None, None, None)
    if isinstance(address, Local) and "FAIRGPU_URL" not in given:
        return [f"FAIRGPU_HOME={address.home}"]  # The path is absolute, so that it survives a `cd`.
    if not workspace or "FAIRGPU_TOKEN" in given:
        return []
    tell("So that you can submit from it, this shell gets a token in your name, which ends with it.")
    return [f"FAIRGPU_URL={address.name}"]  # The server adds the token.
