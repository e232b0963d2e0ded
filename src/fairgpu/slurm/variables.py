"""The SLURM_ variables that sbatch would give a job. in_job/step.py has those that srun adds."""

from __future__ import annotations

import math
import re
import time
from functools import lru_cache
from typing import TYPE_CHECKING

from fairgpu.slurm import array_indices, notation

if TYPE_CHECKING:
    from fairgpu.executors.base import Launch
    from fairgpu.wire import Sbatch

PREFIXES = ("SLURM_", "SLURMD_", "SRUN_")
# Each of these options is copied to a variable of the same name.
_AS_GIVEN = (
    *("ntasks_per_node", "ntasks_per_gpu", "cpus_per_task", "cpus_per_gpu"),
    *("gpus", "gpus_per_node", "gpus_per_task", "mem_per_cpu", "mem_per_gpu", "gpu_bind"),
)


def array_variables(launch: Launch) -> dict[str, int]:
    """Every task of an array gets these, since no library takes them to mean that it runs under Slurm."""
    if not launch.array:
        return {}
    array, index = launch.array
    shape = _array_shape(launch.payload.indices or str(index))
    return {"SLURM_ARRAY_JOB_ID": array, "SLURM_ARRAY_TASK_ID": index, **shape}


@lru_cache(maxsize=8)
def _array_shape(text: str) -> dict[str, int]:
    indices = array_indices.parse(text)[0]
    step = int(found[1]) if (found := re.search(":([0-9]+)", text)) else 1
    shape = {"COUNT": len(indices), "MIN": min(indices), "MAX": max(indices), "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in shape.items()}


def job_variables(launch: Launch, given: Sbatch, rank: int, folder: str) -> dict[str, str]:
    """The variables of one rank. The job's runner adds those that only its own process can know."""
    nodes, (node, gpus) = len(launch.slots), list(launch.slots.items())[rank]
    tasks = given.get("ntasks")  # Lightning takes SLURM_NTASKS to mean that srun starts its ranks.
    each, here = given.get("cpus_per_task") or 1, math.ceil((tasks or 1) / nodes)
    cpus = max(math.ceil(launch.cpus), 1 if given.get("overcommit") else here * each)
    start, restarts = int(time.time()), launch.earlier_attempts + launch.id.number - 1
    origin = launch.payload.env.get("SLURM_SUBMIT_DIR")
    is_by_node = not given.keys() & {"mem_per_cpu", "mem_per_gpu"}

    def on_each_node(count: int) -> str:
        return f"{count}(x{nodes})" if nodes > 1 else str(count)

    values: dict[str, object] = {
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
        "TRES_PER_TASK": notation.tres_per_task(given.get("cpus_per_task"), given.get("gpus_per_task")),
        "OVERCOMMIT": 1 if given.get("overcommit") else None,
        "EXPORT_ENV": given.get("export"),
        "OPEN_MODE": given["open_mode"][0] if "open_mode" in given else None,
        **{name.upper(): given.get(name) for name in _AS_GIVEN},
    }
    return {**notation.slurm_variables(values), "SLURMD_NODENAME": node, "HOSTNAME": node, "ENVIRONMENT": "BATCH"}
