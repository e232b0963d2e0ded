"""What a job's own process does before it becomes the command. See supervision/command.py."""

import os
from pathlib import Path

from fairgpu.executors import batch
from fairgpu.executors.base import Launch
from fairgpu.executors.job_files import FILES, WORK, unpack_command
from fairgpu.executors.local.supervision import records
from fairgpu.snapshots.store import SnapshotStore


def snapshots_in(home: Path) -> SnapshotStore:
    return SnapshotStore(home / "snapshots")


def work_folder(own_folder: Path, job: str) -> Path:
    return own_folder / WORK / job / FILES


def command_and_setup(launch: Launch, folder: Path, origin: str, cwd: str) -> tuple[list[bytes], dict[str, bytes]]:
    """With a snapshot, the output file still goes to the folder of the submission, where its owner will look."""
    setup = {}
    if launch.script is not None:
        setup["script"] = launch.script
        setup["script_file"] = str(folder / records.SCRIPT / batch.script_name(launch))
    if output := batch.output_path(launch, rank=0):
        setup["output"] = str(Path(origin, output))
    if launch.snapshot:
        setup["snapshot"] = str(Path(cwd).parent)
        setup["unpack"] = "\0".join(unpack_command(setup["snapshot"]))
    command = batch.command_line(launch, str(folder / records.SCRIPT))
    return [os.fsencode(word) for word in command], {key: os.fsencode(value) for key, value in setup.items()}
