"""What a script's commands expect of Slurm, and will not find."""

import re

MOST_REMARKS = 20

_COMMANDS = {
    "srun": "remove it, since the script itself runs once on each node. For a process per GPU, use torchrun",
    "sbatch": "use `fairgpu submit`",
    "squeue": "use `fairgpu queue`",
    "scancel": "use `fairgpu cancel`",
    "scontrol": "a preempted job is requeued by itself, and $MASTER_ADDR names the first node",
}
_EQUIVALENTS = {
    "$FAIRGPU_JOB_ID": "JOB_ID JOBID",
    "$((FAIRGPU_ATTEMPT - 1))": "RESTART_COUNT",
    "$PET_NNODES": "NNODES JOB_NUM_NODES",
    "$NODE_RANK": "NODEID",
    "$PET_NPROC_PER_NODE": "GPUS_ON_NODE GPUS_PER_NODE NTASKS_PER_NODE",
    "$CUDA_VISIBLE_DEVICES": "JOB_GPUS STEP_GPUS",
    "$MASTER_ADDR for the first node": "NODELIST JOB_NODELIST LAUNCH_NODE_IPADDR",
    "$RANK under torchrun, or $NODE_RANK": "PROCID",
    "$LOCAL_RANK under torchrun": "LOCALID",
    "$WORLD_SIZE under torchrun": "NTASKS NPROCS",
}
_VARIABLES = {f"SLURM_{name}": ours for ours, names in _EQUIVALENTS.items() for name in names.split()}
_SET = ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_SUBMIT_DIR")  # by executors/environment.py
_USE = re.compile(rf"""(?<![\w.-])({"|".join(_COMMANDS)})(?=\s|$)|(?:\$\{{?|\(\( ?|[\[(]["'])(SLURMD?_\w{{1,60}})""")


def slurm_in(text: str) -> list[tuple[int, str]]:
    """A remark for the first use of each of Slurm's commands and variables."""
    remarks: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for command, variable in _USE.findall(re.split(r"(?:^|\s)#", line, maxsplit=1)[0]):
            if variable in _SET:
                continue
            if command:
                remark = f"{command} is Slurm's: {_COMMANDS[command]}"
            elif variable in _VARIABLES:
                remark = f"${variable} will not be set: use {_VARIABLES[variable]}"
            else:
                remark = f"${variable} will not be set, and has no equivalent: write the value, or pass it with --env"
            remarks.setdefault(command or variable, (number, remark))
    return list(remarks.values())[:MOST_REMARKS]
