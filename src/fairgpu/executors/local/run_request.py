"""Turn a launch into the request that tells a supervisor what to run."""

import os
import re
from pathlib import Path

from fairgpu.executors import job_setup
from fairgpu.executors.base import Launch
from fairgpu.executors.environment import job_environment
from fairgpu.executors.local import state_folder
from fairgpu.executors.local.supervision import records
from fairgpu.executors.local.supervision.requests import RunJob

_SITECUSTOMIZE = Path(__file__).with_name("sitecustomize.py").read_bytes()


def run_request(launch: Launch, home: Path, state_id: bytes, own_folder: Path, port: int) -> RunJob:
    payload, folder = launch.payload, state_folder.attempt_folder(home, launch.id)
    checkpoints = state_folder.checkpoint_folder(own_folder, launch.folders)
    work = state_folder.work_folder(own_folder, launch.folders)
    script_folder = str(state_folder.attempt_folder(own_folder, launch.id) / records.SCRIPT)
    origin = payload.cwd or str(checkpoints)
    cwd = str(work / job_setup.FILES) if payload.snapshot else origin
    env = job_environment(
        launch,
        rank=0,
        folder=cwd,
        master_addr="127.0.0.1",
        master_port=port,
        checkpoint_dir=str(checkpoints),
        notice_file=str(folder / records.NOTICE),
        script_folder=script_folder,
    )
    if payload.slurm is not None:  # The job's sbatch and scancel must find this server even under --export=NONE.
        env.setdefault("FAIRGPU_HOME", str(home))
    env |= {"CUDA_VISIBLE_DEVICES": ",".join(str(gpu) for gpus in launch.slots.values() for gpu in gpus), "PWD": cwd}
    umask = env.pop("FAIRGPU_UMASK", "")
    output = job_setup.output_path(launch, rank=0)
    script = snapshot = imports = None
    if payload.script is not None:
        path = f"{script_folder}/{job_setup.script_name(launch)}"
        script = os.fsencode(path), payload.script.encode(errors="surrogateescape")
    if payload.snapshot:
        snapshot = os.fsencode(work), [os.fsencode(word) for word in job_setup.unpack_command(str(work))]
        if payload.cwd:
            imports = os.fsencode(payload.cwd), _SITECUSTOMIZE
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(work / "python"), env.get("PYTHONPATH")]))
    return RunJob(
        command=[os.fsencode(word) for word in job_setup.command_line(launch, script_folder)],
        cwd=os.fsencode(cwd),
        env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        umask=int(umask, 8) if re.fullmatch("[0-7]{1,4}", umask) else None,
        stop_signal=job_setup.stop_signal(launch),
        pause=launch.notice_pause,
        grace=launch.grace,
        folder=os.fsencode(folder),
        id_file=os.fsencode(home / state_folder.ID),
        state_id=state_id,
        output=os.fsencode(Path(origin, output)) if output else None,  # It is in the original folder, not a snapshot's.
        script=script,
        snapshot=snapshot,
        imports=imports,
    )
