"""The three things that a supervisor can be told to do. supervision/lifecycle.py reads these orders."""

import os
import re
from pathlib import Path
from typing import Any

from fairgpu.executors import batch
from fairgpu.executors.base import Launch
from fairgpu.executors.environment import job_environment
from fairgpu.executors.job_files import FILES, unpack_command
from fairgpu.executors.local import layout
from fairgpu.executors.local.supervision import records

Orders = dict[str, Any]
_SITECUSTOMIZE = Path(__file__).with_name("sitecustomize.py").read_text()


def to_run(launch: Launch, stop_signal: int, folder: Path, own_folder: Path, port: int) -> Orders:
    checkpoints = layout.checkpoint_folder(own_folder, launch.folders)
    work = layout.work_folder(own_folder, launch.folders)
    script_folder = layout.attempt_folder(own_folder, launch.id) / records.SCRIPT
    origin = launch.payload.cwd or str(checkpoints)
    cwd = str(work / FILES) if launch.payload.snapshot else origin
    env = job_environment(
        launch,
        rank=0,
        folder=cwd,
        master_addr="127.0.0.1",
        master_port=port,
        checkpoint_dir=str(checkpoints),
        notice_file=str(folder / records.NOTICE),
        script_folder=str(script_folder),
    )
    if launch.payload.slurm is not None:  # Its sbatch and scancel must find this server under --export=NONE too.
        env.setdefault("FAIRGPU_HOME", str(folder.parents[1]))
    gpus = tuple(gpu for gpus in launch.slots.values() for gpu in gpus)
    env |= {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus)), "PWD": cwd}
    setup = _setup(launch, origin, work, script_folder)
    if launch.payload.snapshot and launch.payload.cwd:
        setup |= {"sitecustomize": _SITECUSTOMIZE, "origin": launch.payload.cwd}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(work / "python"), env.get("PYTHONPATH")]))
    if re.fullmatch("[0-7]{1,4}", umask := env.pop("FAIRGPU_UMASK", "")):
        setup["umask"] = umask
    return {
        "command": [os.fsencode(word) for word in batch.command_line(launch, str(script_folder))],
        "setup": {key: os.fsencode(value) for key, value in setup.items()},
        "cwd": os.fsencode(cwd),
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        "pause": launch.notice_pause,
        "grace": launch.grace,
        "signal": stop_signal,
        "holding": (*launch.id, gpus, launch.fraction, launch.cpus, launch.memory, launch.grace),
    }


def to_bury(folder: Path, claim: records.Record, just_died: bool, message: str) -> Orders:
    """Kill what a dead supervisor left, and write the exit record in its place."""
    return {"bury": (os.fsencode(folder / records.NOTICE), claim, just_died), "message": message}


def to_do_as_user(operation: list[str]) -> Orders:
    """Its words are a name from supervision/as_user.py, and the arguments."""
    return {"operation": [os.fsencode(word) for word in operation]}


def _setup(launch: Launch, origin: str, work: Path, script_folder: Path) -> dict[str, str]:
    """What the job's own process does before it becomes the command. See supervision/command.py."""
    setup = {}
    if launch.payload.script is not None:
        setup["script"] = launch.payload.script
        setup["script_file"] = str(script_folder / batch.script_name(launch))
    if output := batch.output_path(launch, rank=0):
        setup["output"] = str(Path(origin, output))  # even with a snapshot, since its owner will look there
    if launch.payload.snapshot:
        setup["snapshot"] = str(work)
        setup["unpack"] = "\0".join(unpack_command(str(work)))
    return setup
