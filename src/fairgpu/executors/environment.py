"""The environment that a job sees, whichever executor runs it."""

import math
import time

from fairgpu.executors import sbatch
from fairgpu.executors.base import Launch
from fairgpu.slurm.in_job import install as commands

# A job that submits jobs passes its environment on. These describe the parent and would mislead the child.
_OF_A_JOB = ("FAIRGPU_JOB", "FAIRGPU_ATTEMPT", "FAIRGPU_ARRAY", "SLURM_ARRAY", "SLURM_SUBMIT_DIR")
_OF_A_SLURM_JOB = ("SLURM_", "SLURMD_", "SRUN_")
_OF_A_TORCHRUN_WORKER = ("TORCHELASTIC_", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "RANK", "WORLD_SIZE")


def job_environment(
    launch: Launch,
    *,
    rank: int,
    folder: str,
    master_addr: str,
    master_port: int,
    checkpoint_dir: str,
    notice_file: str,
    script_folder: str | None = None,
) -> dict[str, str]:
    """The submitter's variables and ours, for one rank that is about to start. Choosing GPUs is left to the caller."""
    defaults, inherited = {"PYTHONUNBUFFERED": "1"}, _inherited(launch)
    gpus = list(launch.slots.values())[rank]
    ours: dict[str, object] = {
        "FAIRGPU_JOB_ID": launch.id.job,
        "FAIRGPU_ATTEMPT": launch.earlier_attempts + launch.id.number,
        "FAIRGPU_CHECKPOINT_DIR": checkpoint_dir,
        "FAIRGPU_NOTICE_FILE": notice_file,
        "FAIRGPU_SIGNAL": launch.payload.signal,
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
    ours |= sbatch.array_variables(launch)
    if (given := sbatch.options(launch)) is not None:
        defaults["TMPDIR"] = "/tmp"
        ours |= sbatch.variables(launch, given, rank, folder)
        if script_folder:
            ours |= commands.variables(sbatch.folder_in(script_folder), inherited)
    if launch.fraction < 1:  # Left alone, JAX and TensorFlow take most of the GPU's memory as they start.
        defaults["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{launch.fraction * 0.9:.3g}"
        defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    return {**defaults, **inherited, **{name: str(value) for name, value in ours.items()}}


def _inherited(launch: Launch) -> dict[str, str]:
    env, dropped = commands.without_commands(dict(launch.env)), list[str](_OF_A_JOB)
    if "TORCHELASTIC_RUN_ID" in env:
        dropped += _OF_A_TORCHRUN_WORKER
    if env.get("FAIRGPU_GPU_FRACTION", "1") not in ("1", "1.0"):
        dropped += {"XLA_PYTHON_CLIENT_MEM_FRACTION"}.difference(launch.payload.env)
    if "SLURM_JOB_ID" in env or sbatch.options(launch) is not None:
        dropped += [name for name in env if name.startswith(_OF_A_SLURM_JOB) and name not in launch.payload.env]
    return {name: value for name, value in env.items() if not name.startswith(tuple(dropped))}
