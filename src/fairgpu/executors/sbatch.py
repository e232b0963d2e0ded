"""The variables of a job that was written for Slurm, and the orders for its main process, slurm/runner.py."""

import json
import math
import re
import sys
import time
from functools import lru_cache
from pathlib import Path, PurePosixPath

from fairgpu import slurm
from fairgpu.executors.base import Launch
from fairgpu.slurm import notation
from fairgpu.wire import Sbatch

_DIRECTIVE = re.compile(r"^[ \t]*#SBATCH", re.MULTILINE | re.IGNORECASE)
_START = "import sys; sys.path.append(sys.argv.pop(1)); from slurm.in_job.runner import main; main()"
_AS_GIVEN = (
    *("ntasks_per_node", "ntasks_per_gpu", "cpus_per_task", "cpus_per_gpu"),
    *("gpus", "gpus_per_node", "gpus_per_task", "mem_per_cpu", "mem_per_gpu", "gpu_bind"),
)


def options(launch: Launch) -> Sbatch | None:
    """None unless it is Slurm's. A script that came with its directives unread still needs Slurm's variables."""
    if launch.payload.terminal:
        return None
    if launch.payload.slurm is None and _DIRECTIVE.search(launch.payload.script or ""):
        return {"open_mode": "append"}
    return launch.payload.slurm


def folder_in(script_folder: str) -> str:
    return f"{script_folder}/.slurm"


def array_variables(launch: Launch) -> dict[str, int]:
    """Libraries do not take these for a sign of Slurm, so every array has them."""
    if not launch.array:
        return {}
    array, index = launch.array
    shape = _array_shape(launch.payload.indices or str(index))
    return {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index, **shape}


@lru_cache(maxsize=8)
def _array_shape(text: str) -> dict[str, int]:
    ranges = re.findall(r"([0-9]+)(?:-([0-9]+))?(?::([0-9]+))?", text.partition("%")[0])
    indices = {
        each for first, last, step in ranges for each in range(int(first), int(last or first) + 1, int(step or 1))
    }
    step = next((int(step) for _, _, step in ranges if step), 1)
    shape = {"COUNT": len(indices), "MIN": min(indices), "MAX": max(indices), "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in shape.items()}


def variables(launch: Launch, given: Sbatch, rank: int, folder: str) -> dict[str, object]:
    """As sbatch sets them. The runner adds what only the job's own process knows."""
    nodes, (node, gpus) = len(launch.slots), list(launch.slots.items())[rank]
    tasks = given.get("ntasks")  # Lightning takes this for a sign that srun starts its ranks.
    each, here = given.get("cpus_per_task") or 1, math.ceil((tasks or 1) / nodes)
    cpus = max(math.ceil(launch.cpus), 1 if given.get("overcommit") else here * each)
    start, restarts = int(time.time()), launch.earlier_attempts + launch.id.number - 1
    origin = launch.payload.env.get("SLURM_SUBMIT_DIR")
    is_by_node = not given.keys() & {"mem_per_cpu", "mem_per_gpu"}

    def on_each_node(count: int) -> str:
        return f"{count}(x{nodes})" if nodes > 1 else str(count)

    values = {
        "JOB_ID JOBID": launch.id.job,
        "JOB_NAME": launch.name,
        "JOB_USER": launch.user,
        "JOB_ACCOUNT": given.get("account") or launch.request.budget,
        "JOB_PARTITION": given.get("partition") or launch.request.pool,
        "JOB_QOS": given.get("qos", "normal"),
        "CLUSTER_NAME": "fairgpu",
        "SUBMIT_DIR": origin or given.get("submit_dir") or folder,
        "SUBMIT_HOST": given.get("submit_host", node),
        "JOB_START_TIME": start,
        "JOB_END_TIME": launch.timeout and start + round(launch.timeout),
        "RESTART_COUNT": restarts or None,
        "JOB_NODELIST NODELIST": notation.compress_hosts(list(launch.slots)),
        "JOB_NUM_NODES NNODES": nodes,
        "NODEID PROCID GTIDS": rank,
        "LOCALID": 0,
        "NTASKS NPROCS": tasks,
        "TASKS_PER_NODE": on_each_node(here if tasks else max(cpus // each, 1)),
        "CPUS_ON_NODE": cpus,
        "JOB_CPUS_PER_NODE": on_each_node(cpus),
        "GPUS_ON_NODE": len(gpus) or None,
        "JOB_GPUS": ",".join(map(str, gpus)) or None,
        "MEM_PER_NODE": (is_by_node and launch.memory >> 20) or given.get("mem"),
        "OVERCOMMIT": 1 if given.get("overcommit") else None,
        "EXPORT_ENV": given.get("export"),
        "OPEN_MODE": given["open_mode"][0] if "open_mode" in given else None,
        **{name.upper(): given.get(name) for name in _AS_GIVEN},
    }
    ours = {f"SLURM_{name}": value for names, value in values.items() if value is not None for name in names.split()}
    return {**ours, "SLURMD_NODENAME": node, "HOSTNAME": node, "ENVIRONMENT": "BATCH"}


def fields(launch: Launch, rank: int) -> dict[str, str]:
    node = list(launch.slots)[rank]
    return notation.job_fields(launch.id.job, launch.array, launch.name, launch.user, node, rank)


def appends(launch: Launch, given: Sbatch) -> bool:
    """Unlike Slurm, we let a later attempt destroy the output of an earlier one only if the script says so."""
    is_later = launch.earlier_attempts + launch.id.number > 1 or len(launch.slots) > 1
    return given["open_mode"] == "append" if "open_mode" in given else is_later


def runner_arguments(launch: Launch, given: Sbatch, rank: int, folder: str, script: str, code: str | None) -> list[str]:
    """What follows `python`. `code` is where a pod has its copy of the package."""
    files = {"output": launch.payload.output, "error": given.get("error"), "input": given.get("input")}
    written = [notation.pattern_letters(pattern) for name, pattern in files.items() if pattern and name != "input"]
    own = [{"j"}, {"J"}, {"A", "a"} if launch.array else {"A"}]
    job = {
        **{name: pattern and notation.fill_as_slurm(pattern, fields(launch, rank)) for name, pattern in files.items()},
        "own_files": len(launch.slots) == 1 and all(any(mark <= letters for mark in own) for letters in written),
        "append": appends(launch, given),
        "origin": None if code else launch.payload.cwd,  # Even with a snapshot, its owner looks for the files there.
        "fields": fields(launch, rank),
        "folder": folder,
        "script": script,
        "submitted": str(PurePosixPath(given.get("submit_dir") or launch.payload.cwd or "", launch.payload.command[0])),
        "python": None if code else sys.executable,
        "login": not code and "ALL" not in given.get("export", "ALL").upper().split(","),
        "login_path": "PATH" not in launch.env,
        "memory": launch.memory >> 20,
        "whole_gpus": launch.fraction == 1,
        "signal": launch.payload.signal,
        "warning": given.get("warning"),
        "warn_script": given.get("warn_script", False),
        "timeout": launch.timeout,
        "grace": launch.grace,
        "requeue": launch.request.requeue,
    }
    return ["-I", "-S", "-c", _START, code or str(Path(slurm.__file__).parents[1]), json.dumps(job)]
