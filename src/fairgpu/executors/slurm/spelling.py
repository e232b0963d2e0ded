"""How Slurm's users say the things that fairgpu's messages advise."""

from fairgpu.executors.base import Spelling

SLURM = Spelling(
    "Slurm",
    commands={
        "cancel": "scancel {}",
        "hold": "scontrol hold {}",
        "logs": "scontrol show job {}",
        "release": "scontrol release {}",
        "update": "scontrol update JobId={}",
    },
    options={
        "--budget": "--account={}",
        "--min-runtime": "a --time-min of {}",
        "--spare": '--comment="fairgpu: spare"',
        "--saves": '--comment="fairgpu: saves={}"',
        "--priority": "a lower --nice than your other jobs",
        "--nodes": "--nodes={}",
        "--gpus": "--gpus-per-node={} as its only GPU option",  # Beside --gpus, it would only add nodes.
    },
)
