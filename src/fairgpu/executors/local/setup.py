"""What a job's own process does before it becomes the command. See supervision/command.py."""

import os
from pathlib import Path

from fairgpu.executors import batch
from fairgpu.executors.base import Launch
from fairgpu.executors.local.supervision import records


def command_and_setup(launch: Launch, folder: Path, cwd: str) -> tuple[list[bytes], dict[str, bytes]]:
    setup = {}
    if launch.script is not None:
        setup["script"] = launch.script
        setup["script_file"] = str(folder / records.SCRIPT / batch.script_name(launch))
    if output := batch.output_path(launch, rank=0):
        setup["output"] = str(Path(cwd, output))
    command = batch.command_line(launch, str(folder / records.SCRIPT))
    return [os.fsencode(word) for word in command], {key: os.fsencode(value) for key, value in setup.items()}
