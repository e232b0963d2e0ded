"""A script that is given in place of a command, and a command that expects to run under Slurm."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairgpu.cli.job_files.sbatch import body
from fairgpu.cli.job_files.sbatch.directives import Header
from fairgpu.cli.job_files.sbatch.sources import Source, with_those_it_runs
from fairgpu.cli.job_files.sbatch.translate import Translation
from fairgpu.cli.job_files.sbatch.unseen import may_read_variables
from fairgpu.cli.text import tell
from fairgpu.errors import BadInput
from fairgpu.files import read_text
from fairgpu.wire import MAX_SCRIPT

if TYPE_CHECKING:
    from fairgpu.cli.job_files.sbatch.directives import Directive
    from fairgpu.client import Client


def read_script(flags: Mapping[str, Any], client: Client) -> dict[str, Any]:
    """The job options that the file at the start of the command gives."""
    word = flags["command"][0]
    text = read_text(Path(word), MAX_SCRIPT, verbatim=True)
    return script_options(text, Header(text, word), flags, client)


def script_options(text: str, header: Header, flags: Mapping[str, Any], client: Client) -> dict[str, Any]:
    if not text.strip():
        raise BadInput(f"{header.filename} is empty: write the job's commands in it")
    first = text.partition("\n")[0]
    if (header.is_slurms or first.startswith("#!")) and not (first.startswith("#!") and first[2:].strip()):
        raise BadInput(
            f"{header.filename}, line 1: a script must begin with its interpreter: make the first line #!/bin/bash"
        )
    read = Translation(header, flags, client) if header.is_slurms else None
    options = read.options if read else {}
    source, size_line = Source(header.filename, text), read.size_line if read else None
    env = {"env": (*options.get("env", ()), *flags.get("env", ()))}
    options |= _for_slurm(source, options | dict(flags) | env, client, header.given, size_line)
    for _, remark in sorted(header.remarks, key=lambda remark: remark[0] or math.inf):
        tell(remark, "yellow")
    return options | {"script": text}


def read_command(flags: Mapping[str, Any], client: Client) -> dict[str, Any]:
    return _for_slurm(Source("the command", shlex.join(flags["command"]), is_file=False), flags, client)


def _for_slurm(
    main: Source,
    options: Mapping[str, Any],
    client: Client,
    given: Collection[str] = (),
    size_line: Directive | None = None,
) -> dict[str, Any]:
    """Libraries act on Slurm's variables, so a job that plainly has no use for them does not get them."""
    folder = Path(options.get("cwd") or ".")
    sources = with_those_it_runs(main, folder)
    for remark in body.pinned_gpus(sources):
        tell(remark, "yellow")
    if "slurm" in options or any(source.expects_slurm for source in sources):
        if (nodes := options.get("nodes", 1)) > 1:
            body.check_nodes(sources, nodes, size_line)
        variables = [setting.partition("=")[0] for setting in options.get("env", ())]
        body.check_uses(sources, given, variables, options.get("slurm", {}).get("ntasks", 1))
    elif not may_read_variables(sources, folder):
        return {}
    here = {"submit_host": os.uname().nodename} if client.is_beside_server() else {}
    # Without directives, only our own --output can name a file, and that appends.
    return {"slurm": options.get("slurm", {"open_mode": "append"} if options.get("output") else {}) | here}
