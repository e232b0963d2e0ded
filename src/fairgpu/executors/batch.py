"""What `script` and `output` mean, whichever executor runs the job. Both follow sbatch."""

import re
import sys
from pathlib import PurePosixPath

from fairgpu.errors import BadInput
from fairgpu.executors import sbatch
from fairgpu.executors.base import Launch
from fairgpu.slurm import notation

_LETTERS = "jAaxuNnJst%"


def script_name(launch: Launch) -> str:
    """The copy keeps the original's name where it can, since tracebacks show it."""
    name = PurePosixPath(launch.payload.command[0]).name
    return name if re.fullmatch(r"\w[-\w.]{0,100}", name, re.ASCII) else "script"


def command_line(launch: Launch, script_folder: str) -> list[str]:
    """On this machine, where a job that was written for Slurm starts under the server's Python."""
    command = own_command(launch, script_folder)
    if (given := sbatch.options(launch)) is None:
        return command
    script, folder = f"{script_folder}/{script_name(launch)}", sbatch.folder_in(script_folder)
    return [sys.executable, *sbatch.runner_arguments(launch, given, 0, folder, script, code=None), *command]


def own_command(launch: Launch, script_folder: str) -> list[str]:
    """We read the #! line, as the kernel would, so that the copy may lie where nothing can be executed."""
    if launch.payload.script is None:
        return list(launch.payload.command)
    first = launch.payload.script.partition("\n")[0]
    interpreter = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    return [*(interpreter or ["/bin/sh"]), f"{script_folder}/{script_name(launch)}", *launch.payload.command[1:]]


def check_output(pattern: str | None) -> None:
    if pattern is None:
        return
    for field in notation.FIELD.finditer(pattern):
        if not field[2] or field[2] not in _LETTERS:
            raise BadInput(f"--output does not know {field[0][:20]!r}: use %j, %A, %a, %x, %u, %N, or %% for a %")
    if pattern.rpartition("/")[2] in ("", ".", ".."):
        raise BadInput(f"--output needs a file, not a folder: write it like {pattern.rstrip('/')[:200]}/%j.out")


def output_path(launch: Launch, rank: int) -> str | None:
    """The file to which the executor copies the output. The runner of a job for Slurm writes its own."""
    if launch.payload.output is None or sbatch.options(launch) is not None:
        return None
    return notation.fill_pattern(launch.payload.output, sbatch.fields(launch, rank))


def fill_output(
    pattern: str, job: int, task: tuple[int, int] | None, name: str, user: str, node: str, rank: int
) -> str:
    return notation.fill_pattern(pattern, notation.job_fields(job, task, name, user, node, rank))
