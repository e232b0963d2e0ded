"""`fairgpu run` as click reads it."""

from typing import Any

import click

from fairgpu.cli import running
from fairgpu.cli.commands.submit import given_options, job_command


@job_command
def run(**_: Any) -> None:
    """Run a job, show its output and exit with its status.

    Like `submit`, but it stays with the job through waits, requeues and restarts of the server. Ctrl-C cancels the
    job and waits for it to end; a second Ctrl-C stops waiting. If the terminal closes, the job goes on. A job
    waits for a slow reader of its output, as in any pipe.

    \b
    Examples:
      fairgpu run nvidia-smi
      fairgpu run --debug --gpus 2 python train.py --steps 10
      fairgpu run --gpus 8 --min-runtime 4h -- torchrun train.py
    """
    click.get_current_context().exit(running.run(given_options()))
