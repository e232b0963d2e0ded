"""Decide whether a job needs Slurm's variables.

Every shell command passes through here, so the checks of Slurm's commands are imported only for a job that names them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from fairgpu.cli.text import tell
from fairgpu.client.sources import (
    ONLY_NAMES,
    Source,
    all_commands,
    command_source,
    may_read_variables,
    with_those_it_runs,
)

if TYPE_CHECKING:
    from fairgpu.client import Client
    from fairgpu.slurm.directives import Directive


def read_command(flags: Mapping[str, Any], client: Client) -> dict[str, Any]:
    return for_slurm(command_source(*flags["command"]), flags, client)


def for_slurm(
    main: Source,
    options: Mapping[str, Any],
    client: Client,
    given: Collection[str] = (),
    size_line: Directive | None = None,
) -> dict[str, Any]:
    """Check what the job expects of Slurm, and return its `slurm` option.

    Libraries change their behaviour when they see Slurm's variables, so a job that plainly does not use them gets none.
    """
    folder = options.get("cwd") or "."
    sources = with_those_it_runs(main, folder)
    for remark in _pinned_gpus(sources):
        tell(remark, "yellow")
    if "slurm" in options or any(source.expects_slurm for source in sources):
        from fairgpu.cli.job_files import slurm_checks

        if (nodes := options.get("nodes", 1)) > 1:
            slurm_checks.check_nodes(sources, nodes, size_line, client._submits_to_slurm())
        variables = [setting.partition("=")[0] for setting in options.get("env", ())]
        if not client._submits_to_slurm():
            slurm_checks.check_uses(sources, given, variables, options.get("slurm", {}).get("ntasks", 1))
    elif not may_read_variables(sources, folder):
        return {}
    here = {"submit_host": os.uname().nodename} if client.is_beside_server() else {}
    # Without directives, only fairgpu's --output can name a file, and that option appends.
    return {"slurm": options.get("slurm", {"open_mode": "append"} if options.get("output") else {}) | here}


def _pinned_gpus(sources: list[Source]) -> Iterator[str]:
    """Warn of a script that chooses its own GPUs. That is harmless where jobs are confined, so it is not refused."""
    for source, command in all_commands(sources):
        words = () if command.program in ONLY_NAMES else command.words
        if pin := next((word for word in words if re.fullmatch(r"CUDA_VISIBLE_DEVICES=[0-9][0-9,]{0,99}", word)), None):
            yield (
                f"{source.place(command.line)} sets {pin}. Unless the server confines its jobs, those may be other "
                "people's GPUs, and the job is then stopped. Remove that: the variable already names the job's GPUs."
            )
            return
