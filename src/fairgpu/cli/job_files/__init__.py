"""Job options that come from files. Flags win over a job file, and that wins over its script's `#SBATCH` lines.

yaml_job.py      reads a job file
script.py        reads a script
expectations.py  decides whether a script or a command gets Slurm's variables
translation.py   turns the options of sbatch, which fairgpu.slurm parses, into fairgpu's
slurm_checks.py  refuses the commands that would not give Slurm's result
sbatch.py        is the sbatch that a job can call

Every submission passes through here, so the readers are imported only when there is a file to read.
"""

# ruff: noqa: PTH110, PTH113

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fairgpu.cli.job_options import DEFAULTS, MIN_RUNTIME_OPTIONS
from fairgpu.cli.text import duration, tell
from fairgpu.client.submitting import SHELLS, SUFFIXES, may_expect_slurm, start_of
from fairgpu.errors import BadInput
from fairgpu.units import format_size

if TYPE_CHECKING:
    from click import Command

    from fairgpu.client import Client

_FORMATS: dict[str, Callable[[Any], str]] = {
    "min_runtime": duration,
    "timeout": duration,
    "grace": duration,
    "memory": format_size,
}


def with_files(client: Client, given: Mapping[str, Any], waits: bool = False) -> dict[str, Any]:
    """All the options: those that are given, then those of the job file and the script that they name, then defaults.

    `waits` says that the command stays with the job.
    """
    given = dict(given)
    file = given.pop("file", None)
    if file is not None:
        from click import get_current_context

        given = _over(given, _read_job_file(file, get_current_context().command))
        if "command" not in given:
            raise BadInput(f"{file} has no command: add a line like `command: python train.py`")
    command = given["command"]
    if _is_script(command[0]):
        from fairgpu.cli.job_files.script import read_script

        read = read_script(given | {"waits": waits}, client)
        _tell_flags(command[0], {name: value for name, value in read.items() if name not in given})
        return DEFAULTS | _over(given, read)
    if command[0].endswith(SUFFIXES) and not os.path.exists(command[0]):
        _report_missing(command[0])
    elif command[0].endswith(".py") and (start := start_of(command[0])) and not start.startswith(b"#!"):
        raise BadInput(f"{command[0]} cannot run by itself, since it has no #! line: write python {command[0]}")
    elif command[0] in SHELLS and len(command) > 1 and b"\n#SBATCH" in start_of(command[1]):
        tell(f"The #SBATCH lines of {command[1]} are not read. For that, leave out `{command[0]}`.", "yellow")
    if may_expect_slurm(command, given.get("cwd") or "."):
        from fairgpu.cli.job_files.expectations import read_command

        given |= read_command(given, client)
    return DEFAULTS | given


def _read_job_file(file: str, command: Command) -> dict[str, Any]:
    from pathlib import Path

    from click import Option

    from fairgpu.cli.job_files.yaml_job import read_job

    keys = [each for each in command.params if isinstance(each, Option) and each.name not in ("file", "as_json")]
    read = read_job(Path(file), keys)
    read = {name: value for name, value in read.items() if not (name in MIN_RUNTIME_OPTIONS and value is False)}
    if len(both := [name for name in read if name in MIN_RUNTIME_OPTIONS]) > 1:
        raise BadInput(f"{file}: {' and '.join(both)} each set the minimum runtime: keep only one of them")
    return read


def _over(upper: dict[str, Any], lower: dict[str, Any]) -> dict[str, Any]:
    if upper.keys() & set(MIN_RUNTIME_OPTIONS):
        lower = {name: value for name, value in lower.items() if name not in MIN_RUNTIME_OPTIONS}
    return lower | upper | {"env": (*lower.get("env", ()), *upper.get("env", ()))}


def _is_script(word: str) -> bool:
    """Whether to send the file's text: it has #SBATCH lines, or is a script that could not be executed as it is."""
    start = start_of(word)
    if not start:
        return word.endswith(SUFFIXES) and os.path.isfile(word)
    if start.startswith(b"\x7fELF"):
        return False
    # A script with a byte-order mark, odd line endings or UTF-16 must be recognised too, to be mended or refused.
    lines = start.replace(b"\0", b"").replace(b"\r", b"\n").upper().split(b"\n")
    if any(line.lstrip(b" \t\xef\xbb\xbf\xff\xfe").startswith(b"#SBATCH") for line in lines):
        return True
    if not (word.endswith(SUFFIXES) or b"#!" in start[:5]):
        return False
    if "/" in word:
        return not (os.access(word, os.X_OK) and re.match(rb"#![^\r\n]*\n", start))
    import shutil

    return shutil.which(word) is None


def _report_missing(script: str) -> None:
    """Say so now, not after hours in the queue. A .sh file gets only a warning, as it may exist where the job runs."""
    import shutil

    if script.endswith((".sbatch", ".slurm")):
        raise BadInput(f"there is no file {script}: check the path")
    if not shutil.which(script):
        tell(f"There is no file {script} here. The job will fail unless it finds one where it runs.", "yellow")


def _tell_flags(script: str, read: Mapping[str, Any]) -> None:
    """Show the script's directives as fairgpu's flags, so that the user sees what was understood."""
    import shlex

    words, obvious = [], [("nodes", 1), ("name", script.rpartition("/")[2])]
    for name, value in read.items():
        flag = f"--{name.replace('_', '-')}"
        if name not in DEFAULTS or name == "env" or value == DEFAULTS[name] or (name, value) in obvious:
            continue
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{name}")
        else:
            each: Sequence[Any] = value if isinstance(value, tuple) else [value]
            words += [word for one in each for word in (flag, _FORMATS.get(name, str)(one))]
    if words:
        tell(f"Read {script} as: {shlex.join(words)}")
