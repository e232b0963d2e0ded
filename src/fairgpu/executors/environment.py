"""The environment that a job sees, whichever executor runs it."""

import math
import time

from fairgpu.executors import job_setup
from fairgpu.executors.base import Launch
from fairgpu.slurm import variables
from fairgpu.slurm.in_job import install as commands

# A job that submits jobs passes its environment on. These describe the parent and would mislead the child.
_OF_A_JOB = ("FAIRGPU_JOB", "FAIRGPU_ATTEMPT", "FAIRGPU_ARRAY", "SLURM_ARRAY", "SLURM_SUBMIT_DIR")
OF_AN_ATTEMPT = ("FAIRGPU_CHECKPOINT_DIR", "FAIRGPU_NOTICE", "FAIRGPU_SIGNAL", "FAIRGPU_PROTECTED_UNTIL")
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
    """The submitter's variables and fairgpu's, for one rank. The caller adds CUDA_VISIBLE_DEVICES."""
    defaults, inherited = {"PYTHONUNBUFFERED": "1"}, inherited_by(launch)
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
    ours |= variables.array_variables(launch)
    if (given := job_setup.slurm_options(launch)) is not None:
        defaults["TMPDIR"] = "/tmp"
        ours |= variables.job_variables(launch, given, rank, folder)
        if script_folder:
            ours |= commands.variables(job_setup.slurm_folder(script_folder), inherited)
    if launch.fraction < 1:  # Left alone, JAX and TensorFlow take most of the GPU's memory as they start.
        defaults["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{launch.fraction * 0.9:.3g}"
        defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    return {**defaults, **inherited, **{name: str(value) for name, value in ours.items()}}


def inherited_by(launch: Launch) -> dict[str, str]:
    env, dropped = commands.without_commands(dict(launch.env)), list[str](_OF_A_JOB)
    if "TORCHELASTIC_RUN_ID" in env:
        dropped += _OF_A_TORCHRUN_WORKER
    if env.get("FAIRGPU_GPU_FRACTION", "1") not in ("1", "1.0"):
        dropped += {"XLA_PYTHON_CLIENT_MEM_FRACTION"}.difference(launch.payload.env)
    if "SLURM_JOB_ID" in env or job_setup.slurm_options(launch) is not None:
        given = {*launch.payload.env, *(() if "SLURM_JOB_ID" in env else ["SLURM_TMPDIR"])}
        dropped += [name for name in env if name.startswith(variables.PREFIXES) and name not in given]
    return {name: value for name, value in env.items() if not name.startswith(tuple(dropped))}
