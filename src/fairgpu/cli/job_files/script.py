"""Read a script that is given in place of a command, and decide whether a job needs Slurm's variables."""

from __future__ import annotations

import codecs
import math
import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairgpu.cli.job_files import slurm_checks
from fairgpu.cli.job_files.sources import Source, may_read_variables, with_those_it_runs
from fairgpu.cli.job_files.translation import Translation
from fairgpu.cli.text import tell
from fairgpu.errors import BadInput
from fairgpu.files import read_bytes
from fairgpu.slurm.directives import Header
from fairgpu.wire import MAX_SCRIPT

if TYPE_CHECKING:
    from fairgpu.client import Client
    from fairgpu.slurm.directives import Directive


def read_script(flags: Mapping[str, Any], client: Client) -> dict[str, Any]:
    """The job options that the file at the start of the command gives."""
    word = flags["command"][0]
    text = script_text(word)
    if not (re.search(r"(?im)^[ \t]*#SBATCH", text) and client._submits_to_slurm()):
        return script_options(text, Header(text, word), flags, client)
    if not flags.get("dry_run"):
        return {"script": text}  # The real sbatch reads it.
    try:
        return Translation(Header(text, word), flags, client).options | {"signal": None, "script": text}
    except BadInput as error:
        raise BadInput(f"only Slurm can judge this script: try `sbatch --test-only`. Here, {error}") from None


def script_text(path: str) -> str:
    """A script's own bytes, as text from which `encode(errors="surrogateescape")` gives them back.

    Only a UTF-8 byte-order mark and, if the first line shows that Windows saved the file, the carriage returns that end
    its lines are dropped. No shell could run the script with them.
    """
    data = bytes(read_bytes(Path(path), MAX_SCRIPT)).removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        raise BadInput(f"{path} is UTF-16, or not a text file, so no shell can run it: save it as UTF-8")
    if re.match(rb"[^\r\n]*\r\r?\n", data):
        data = re.sub(rb"\r\r?\n", b"\n", data)
    elif re.match(rb"#![^\n]*\r", data):
        raise BadInput(f"{path} ends its lines with carriage returns alone: save it with Unix line endings")
    return data.decode(errors="surrogateescape")


def script_options(text: str, header: Header, flags: Mapping[str, Any], client: Client) -> dict[str, Any]:
    if not text.strip():
        raise BadInput(f"{header.filename} is empty: write the job's commands in it")
    first = text.partition("\n")[0]
    if (header.is_slurms or first.startswith("#!")) and not (first.startswith("#!") and first[2:].strip()):
        raise BadInput(
            f"{header.filename}, line 1: a script must begin with its interpreter: make the first line #!/bin/bash"
        )
    if header.is_slurms and "\r\n" in text:
        line = text.count("\n", 0, text.index("\r\n")) + 1
        raise BadInput(
            f"{header.filename}, line {line}: only some lines have Windows line endings, which Slurm refuses too: "
            "save the script with Unix line endings"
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
    """Check what the job expects of Slurm, and return its `slurm` option.

    Libraries change their behaviour when they see Slurm's variables, so a job that plainly does not use them gets none.
    """
    folder = Path(options.get("cwd") or ".")
    sources = with_those_it_runs(main, folder)
    for remark in slurm_checks.pinned_gpus(sources):
        tell(remark, "yellow")
    if "slurm" in options or any(source.expects_slurm for source in sources):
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
