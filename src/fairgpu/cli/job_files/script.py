"""Read a script that is given in place of a command."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairgpu.cli.job_files.expectations import for_slurm
from fairgpu.cli.job_files.translation import Translation
from fairgpu.cli.text import tell
from fairgpu.client.sources import Source
from fairgpu.errors import BadInput
from fairgpu.files import read_bytes
from fairgpu.slurm.directives import Header
from fairgpu.units import MAX_SCRIPT

if TYPE_CHECKING:
    from fairgpu.client import Client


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
    options |= for_slurm(source, options | dict(flags) | env, client, header.given, size_line)
    for _, remark in sorted(header.remarks, key=lambda remark: remark[0] or math.inf):
        tell(remark, "yellow")
    return options | {"script": text}
