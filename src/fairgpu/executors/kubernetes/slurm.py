"""What a pod needs for a job that was written for Slurm: a copy of fairgpu.slurm, which the image's Python runs."""

import base64
from functools import cache

from fairgpu.executors import batch, sbatch
from fairgpu.executors.base import Launch
from fairgpu.slurm.in_job import install

_FOLDER, _CODE = "/fairgpu/run/slurm", "/fairgpu/run/slurm.zip"


def command_line(launch: Launch, rank: int, script_folder: str) -> list[str]:
    command = batch.own_command(launch, script_folder)
    if (given := sbatch.options(launch)) is None:
        return command
    script = f"{script_folder}/{batch.script_name(launch)}"
    return ["python3", *sbatch.runner_arguments(launch, given, rank, _FOLDER, script, _CODE), *command]


@cache
def unpacker() -> str:
    """A program that writes the copy, and fails if its Python is too old to run that."""
    return (
        "import base64, sys; assert sys.version_info >= (3, 9); "
        f"file = open({_CODE!r}, 'wb'); file.write(base64.b64decode({base64.b64encode(install.archive())!r})); "
        "file.close()"
    )
