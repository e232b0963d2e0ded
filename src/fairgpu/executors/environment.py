"""The environment that a job sees, whichever executor runs it."""

import math
import re
import time

from fairgpu.executors.base import Launch

# A job that submits jobs passes its environment on. These describe the parent and would mislead the child.
_OF_A_JOB = ("FAIRGPU_JOB", "FAIRGPU_ATTEMPT", "FAIRGPU_ARRAY", "SLURM_ARRAY", "SLURM_SUBMIT_DIR")
_OF_A_TORCHRUN_WORKER = ("TORCHELASTIC_", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "RANK", "WORLD_SIZE")
_DIRECTIVE = re.compile(r"^[ \t]*#SBATCH", re.MULTILINE | re.IGNORECASE)


def job_environment(
    launch: Launch, *, rank: int, folder: str, master_addr: str, master_port: int, checkpoint_dir: str, notice_file: str
) -> dict[str, str]:
    """The submitter's variables and ours, for one rank that is about to start. Choosing GPUs is left to the caller."""
    inherited = {name: value for name, value in launch.env.items() if not name.startswith(_OF_A_JOB)}
    if "TORCHELASTIC_RUN_ID" in inherited:
        inherited = {name: value for name, value in inherited.items() if not name.startswith(_OF_A_TORCHRUN_WORKER)}
    gpus = list(launch.slots.values())[rank]
    ours = {
        "FAIRGPU_JOB_ID": launch.id.job,
        "FAIRGPU_ATTEMPT": launch.earlier_attempts + launch.id.number,
        "FAIRGPU_CHECKPOINT_DIR": checkpoint_dir,
        "FAIRGPU_NOTICE_FILE": notice_file,
        "FAIRGPU_SIGNAL": launch.signal,
        "FAIRGPU_PROTECTED_UNTIL": int(time.time() + launch.min_runtime),
        "FAIRGPU_GPU_FRACTION": launch.fraction,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "MASTER_ADDR": master_addr,
        "MASTER_PORT": master_port,
        "NODE_RANK": rank,
        # torchrun reads each of its options from PET_<OPTION>.
        "PET_NNODES": len(launch.slots),
        "PET_NPROC_PER_NODE": max(len(gpus), 1),
        "PET_NODE_RANK": rank,
        "PET_MASTER_ADDR": master_addr,
        "PET_MASTER_PORT": master_port,
        # Left alone, torchrun kills workers that are still saving after 30 s, however long the grace.
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": math.ceil(launch.grace),
    }
    if launch.array:
        ours["FAIRGPU_ARRAY_ID"], ours["FAIRGPU_ARRAY_INDEX"] = launch.array
    if _DIRECTIVE.search(launch.script or ""):
        # Without these a script would do the wrong work in silence. Libraries detect Slurm by others: never add those.
        ours["SLURM_SUBMIT_DIR"] = (
            launch.env["SLURM_SUBMIT_DIR"] if "SLURM_SUBMIT_DIR" in launch.explicit_env else folder
        )
        if launch.array:
            ours["SLURM_ARRAY_JOB_ID"], ours["SLURM_ARRAY_TASK_ID"] = launch.array
    return {"PYTHONUNBUFFERED": "1", **inherited, **{name: str(value) for name, value in ours.items()}}
