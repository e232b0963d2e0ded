"""A script that is given in place of a command: its frozen text, and the options of its `#SBATCH` lines."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairgpu.cli.job_files.sbatch.directives import Header
from fairgpu.cli.job_files.sbatch.translate import Translation
from fairgpu.cli.text import tell
from fairgpu.errors import BadInput
from fairgpu.files import read_text

if TYPE_CHECKING:
    from fairgpu.client import Client

MAX_BYTES = 512 << 10


def read_script(word: str, flags: Mapping[str, Any], client: Client) -> dict[str, Any]:
    """The job options that the file `word` gives."""
    text = read_text(Path(word), MAX_BYTES, keep_lone_returns=True)
    header = Header(text, word)
    if not text.strip():
        raise BadInput(f"{word} is empty: write the job's commands in it")
    first = text.partition("\n")[0]
    if (header.is_slurms or first.startswith("#!")) and not (first.startswith("#!") and first[2:].strip()):
        raise BadInput(f"{word}, line 1: a script must begin with its interpreter: make the first line #!/bin/bash")
    options = Translation(header, flags, client).options if header.is_slurms else {}
    _tell(word, header.remarks)
    return options | {"script": text}


def _tell(filename: str, remarks: list[tuple[int, str]]) -> None:
    for line, remark in sorted(remarks, key=lambda remark: remark[0] or math.inf):
        tell(f"{filename}, line {line}: {remark}." if line else f"{filename}: {remark}.", "yellow")
