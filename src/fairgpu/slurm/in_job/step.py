"""Work out from srun's options a step's tasks, and their CPUs, GPUs, commands and variables."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable

from .. import notation
from .allocation import Allocation, Record, UnsupportedError, UsageError
from .options import NO_MPI, Options

# srun reads these variables for the options that it is not given.
_DEFAULTS = {
    "SLURM_NPROCS": "ntasks",
    "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_NTASKS_PER_GPU": "ntasks-per-gpu",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_CPUS_PER_GPU": "cpus-per-gpu",
    "SLURM_STEP_GRES": "gres",
    "SLURM_GPU_BIND": "gpu-bind",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_EXACT": "exact",
    "SLURM_OVERLAP": "overlap",
    "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_WAIT": "wait",
}
_MEGABYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}
# A task keeps these under any --export, since they are how it finds its job.
_KEPT = ("SLURM", "FAIRGPU_", "CUDA_DEVICE_ORDER", "MASTER_", "TORCH_ELASTIC_", "PYTHONUNBUFFERED", "TMPDIR")


class Step:
    def __init__(self, given: Options, command: list[str], allocation: Allocation, env: dict[str, str]) -> None:
        if "tasks-per-node" in given:
            given["ntasks-per-node"] = given["tasks-per-node"]
        self._read_tres(given)
        self._given, self._allocation, self._env = given, allocation, env
        self.options = {**{name: env[variable] for variable, name in _DEFAULTS.items() if variable in env}, **given}
        self._job_cpus = int(allocation.variables["SLURM_CPUS_ON_NODE"])
        self._job_gpus: list[str] = allocation.job["gpus"]
        self.node = allocation.variables["SLURMD_NODENAME"]
        self._check_place()
        asked = self._asked_gpus()
        self.tasks = self._count_tasks(asked)
        self._gpus = self._count_gpus(asked)
        self._cpus = self._count_cpus()
        self._memory = self._count_memory()
        self._places = [self._bind(rank) for rank in range(self.tasks)]
        self.commands = _programs(command, self.tasks) if "multi-prog" in given else [command] * self.tasks
        if self.tasks > 1 and self.options.get("mpi", "none") != "none":
            raise UnsupportedError(NO_MPI)
        try:
            self.limit = notation.parse_time(given.get("time", "0"))
        except ValueError:
            raise UsageError("Invalid --time specification", 255) from None

    def number(self, name: str) -> int:
        """The option's number, or 0 if it is not given. A GPU type is ignored, since a job has only one."""
        text = self.options.get(name, "0")
        if not re.fullmatch("[0-9]{1,9}", count := text.rpartition(":")[2]):
            raise UsageError(f'Invalid numeric value "{text}" for --{name}.', 255)
        return int(count)

    def take(self, others: Iterable[Record]) -> Record | None:
        """The resources that the step would hold, or None if the other steps leave too little."""
        shares = "overlap" in self.options
        others = [] if shares else [step for step in others if not step["shares"]]
        held = {place for step in others for place in step["gpus"]} if self._allocation.job["whole_gpus"] else set()
        free = [place for place in range(len(self._job_gpus)) if place not in held]
        cpus = 0 if "overcommit" in self.options else self._cpus
        if (
            len(free) < self._gpus
            or cpus + sum(step["cpus"] for step in others) > self._job_cpus
            or self._memory + sum(step["memory"] for step in others) > (self._allocation.job["memory"] or float("inf"))
        ):
            return None
        return {"shares": shares, "cpus": cpus, "gpus": free[: self._gpus], "memory": self._memory}

    def environment(self, id: int, rank: int, gpus: list[int]) -> dict[str, str]:
        own = [gpus[place] for place in self._places[rank]]
        numbers = self._allocation.variables.get("SLURM_JOB_GPUS", "").split(",")
        cpus = self._given.get("cpus-per-task") or self._allocation.variables.get("SLURM_CPUS_PER_TASK")
        ours: dict[str, object] = {
            "STEP_ID STEPID": id,
            "PROCID LOCALID": rank,
            "STEP_NUM_TASKS STEP_TASKS_PER_NODE TASKS_PER_NODE": self.tasks,
            "NTASKS NPROCS": None if "preserve-env" in self.options else self.tasks,
            "GTIDS": ",".join(map(str, range(self.tasks))),
            "STEP_NODELIST": self.node,
            "STEP_NUM_NODES": 1,
            "CPUS_ON_NODE": self._cpus,
            "GPUS_ON_NODE": len(gpus) or None,
            "STEP_GPUS": ",".join(numbers[place] for place in own if place < len(numbers)) or None,
            "LAUNCH_NODE_IPADDR SRUN_COMM_HOST": "127.0.0.1",
            "DISTRIBUTION": "block" if self.tasks > 1 else "cyclic",
            "JOB_NAME": self._given.get("job-name"),
            "CPUS_PER_TASK": self._given.get("cpus-per-task"),
            "TRES_PER_TASK": notation.tres_per_task(cpus, self.options.get("gpus-per-task")),
            "NTASKS_PER_NODE": self._given.get("ntasks-per-node"),
            "TASK_PID": os.getpid(),
        }
        # With PET_NPROC_PER_NODE, a torchrun in each task would start a worker for every GPU of the job.
        env = {**self._allocation.variables, **self._exported()}
        for name in ("SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", "PET_NPROC_PER_NODE"):
            env.pop(name, None)
        env |= notation.slurm_variables(ours)
        return {**env, "CUDA_VISIBLE_DEVICES": ",".join(self._job_gpus[place] for place in own)}

    def _exported(self) -> dict[str, str]:
        entries = [entry.partition("=") for entry in self.options.get("export", "ALL").split(",")]
        names = {name for name, _, _ in entries}
        values = {name: value for name, equals, value in entries if equals}
        if "ALL" in map(str.upper, names):
            return {**values, **self._env}  # Unlike sbatch, srun lets the caller's value win.
        kept = {name: value for name, value in self._env.items() if name in names or name.startswith(_KEPT)}
        return {"PATH": self._env.get("PATH", os.defpath), **kept, **values}

    def _read_tres(self, given: Options) -> None:
        for entry in filter(None, given.get("tres-per-task", "").split(",")):
            if not (found := re.fullmatch(r"(?:gres[/:])?(cpu|gpu)(?:[:=].*)?[:=]([0-9]+)", entry)):
                raise UnsupportedError(f"fairgpu's srun divides only CPUs and GPUs, not {entry}: leave it out")
            given[f"{found[1]}s-per-task"] = found[2]
        if "tres-bind" in given:
            given["gpu-bind"] = re.sub("^gres/gpu:", "", given["tres-bind"])

    def _check_place(self) -> None:
        given = self._given
        if int(self._allocation.variables["SLURM_NNODES"]) > 1:
            raise UnsupportedError("fairgpu's srun works on one node. On several, a bare `torchrun` joins them")
        if not self._allocation.is_this_job(given.get("jobid", self._allocation.id)):
            raise UnsupportedError("fairgpu's srun works only in its own job: use `fairgpu exec` for another")
        if not re.fullmatch("1(-[0-9]+)?", given.get("nodes", "1")):
            raise UsageError(f"Only allocated 1 nodes asked for {given['nodes']}")
        names = {self.node, self.node.partition(".")[0], "localhost"}
        wanted, unwanted = (set(_hosts(given.get(name, ""))) for name in ("nodelist", "exclude"))
        if wanted - names or unwanted & names or self.number("relative"):
            raise self._refusal("Requested node configuration is not available")

    def _asked_gpus(self) -> int | None:
        if (gres := self.options.get("gres")) is not None:
            if gres.lower() == "none":
                return 0
            for name, *rest in (entry.removeprefix("gres:").split(":") for entry in gres.split(",")):
                if name == "gpu":
                    return int(rest[-1]) if rest and rest[-1].isdigit() else 1
                if name not in ("shard", "mps") and rest[-1:] != ["0"]:
                    raise self._refusal("Invalid generic resource (gres) specification")
        return next((self.number(name) for name in ("gpus", "gpus-per-node") if name in self._given), None)

    def _count_tasks(self, asked: int | None) -> int:
        number, gpus = self.number, len(self._job_gpus) if asked is None else asked
        if "ntasks" in self._given and not number("ntasks"):
            raise UsageError("invalid number of tasks (-n 0)", 255)
        if "ntasks-per-gpu" in self._given and "ntasks" not in self._given and gpus:
            return number("ntasks-per-gpu") * gpus
        return (
            number("ntasks")
            or number("ntasks-per-node")
            or (number("gpus-per-task") and (asked or 0) // number("gpus-per-task"))
            or (number("cpus-per-task") and self._job_cpus // number("cpus-per-task"))
            or 1
        )

    def _count_gpus(self, asked: int | None) -> int:
        by_tasks = self.number("gpus-per-task") * self.tasks
        if "gpus-per-task" in self._given or (asked is None and by_tasks):
            asked = by_tasks
        if (asked or 0) > len(self._job_gpus):
            raise self._refusal("Invalid generic resource (gres) specification")
        return len(self._job_gpus) if asked is None else asked

    def _count_cpus(self) -> int:
        each = self.number("cpus-per-task")
        # Releases of Slurm differ on whether a step inherits the job's CPUs per task, so it does where they fit.
        inherited = int(self._allocation.variables.get("SLURM_CPUS_PER_TASK", 1)) * self.tasks
        needed = each * self.tasks or max(self.number("cpus-per-gpu") * self._gpus, self.tasks)
        if not each and needed < inherited <= self._job_cpus:
            needed = inherited
        if needed > self._job_cpus and "overcommit" not in self.options:
            raise self._refusal("More processors requested than permitted")
        is_exact = self.options.keys() & {"exact", "exclusive", "cpus-per-task", "cpus-per-gpu"}
        return min(needed, self._job_cpus) if is_exact else self._job_cpus

    def _count_memory(self) -> float:
        """The megabytes that the step holds. Without a memory option it holds none."""
        for name, count in (("mem", 1), ("mem-per-cpu", self._cpus), ("mem-per-gpu", self._gpus)):
            if name in self._given:
                if not (found := re.fullmatch("([0-9]+)([KMGT]?)B?", self._given[name].upper())):
                    raise UsageError(f"Invalid --{name} specification", 255)
                memory = int(found[1]) * _MEGABYTES[found[2]] * count
                if 0 < self._allocation.job["memory"] < memory:
                    raise self._refusal("Memory required by task is not available")
                return memory
        return 0

    def _bind(self, rank: int) -> list[int]:
        """Which of the step's GPUs this task sees."""
        every = list(range(self._gpus))
        default = "none"
        if each := self.number("gpus-per-task"):
            default = f"per_task:{each}"
        elif sharing := self.number("ntasks-per-gpu"):
            default = f"single:{sharing}"
        text = re.sub("^verbose,?", "", self.options.get("gpu-bind", "")) or default
        kind, _, value = text.partition(":")
        if kind in ("none", "closest") or self.tasks == 1 or not every:
            return every
        try:
            if kind == "per_task":
                return sorted({(rank * int(value) + more) % len(every) for more in range(int(value))})
            if kind == "single":
                return [rank // int(value) % len(every)]
            entries = [entry.partition("*") for entry in value.split(",")]
            choices = [choice for choice, _, repeats in entries for _ in range(int(repeats or 1))]
            choice = choices[rank % len(choices)]
            mask = 1 << int(choice) if kind == "map_gpu" else int(choice, 16)
            if kind in ("map_gpu", "mask_gpu") and (places := [place for place in every if mask >> place & 1]):
                return places
        except (ValueError, ZeroDivisionError):
            pass
        raise UnsupportedError(f"--gpu-bind={text} names none of the step's {len(every)} GPUs, which count from 0")

    def _refusal(self, why: str) -> UsageError:
        return UsageError(f"Unable to create step for job {self._allocation.id}: {why}")


def _hosts(text: str) -> list[str]:
    if "/" in text:
        with open(text) as file:
            text = file.read()
    return notation.expand_hosts(text)


def _programs(command: list[str], tasks: int) -> list[list[str]]:
    """The command of each rank, from the file of --multi-prog."""
    programs: dict[int, list[str]] = {}
    with open(command[0]) as file:
        lines = [shlex.split(line, comments=True) for line in file.read().replace("\\\n", " ").splitlines()]
    for ranks, *words in filter(None, lines):
        chosen = set(range(tasks)) - programs.keys() if ranks == "*" else map(int, notation.expand_hosts(f"[{ranks}]"))
        for offset, rank in enumerate(sorted(chosen)):
            filled = [word.replace("%t", str(rank)).replace("%o", str(offset)) for word in words]
            programs.setdefault(rank, filled + command[1:])
    if missing := [rank for rank in range(tasks) if not programs.get(rank)]:
        raise UsageError(f"Configuration file {command[0]} invalid, task id {missing[0]} not configured")
    return [programs[rank] for rank in range(tasks)]
