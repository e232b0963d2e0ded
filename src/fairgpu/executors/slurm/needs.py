"""What Slurm must find free on one node before it will put a part of a job there."""

import re
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from fairgpu.executors.slurm import fields
from fairgpu.executors.slurm.nodes import SHARED, Hardware, Pools
from fairgpu.executors.slurm.records import Gres, SlurmJob
from fairgpu.spec import Resources
from fairgpu.units import WHOLE


class Need(NamedTuple):
    centigpus: int
    cpus: int
    memory: int

    @classmethod
    def all_of(cls, node: Hardware) -> "Need":
        return cls(node.has("gpu") * WHOLE, node.cpus, node.memory)

    def covers(self, other: "Need") -> bool:
        return all(mine >= theirs for mine, theirs in zip(self, other, strict=True))

    def resources(self, nodes: int) -> Resources:
        """Only one GPU on one node can be shared."""
        is_part = nodes == 1 and self.centigpus < WHOLE
        centigpus = self.centigpus if is_part else ceil(self.centigpus / WHOLE) * WHOLE
        return Resources.of(centigpus, self.cpus * 1000, self.memory)


def gpus_in(asked: tuple[Gres, ...]) -> int:
    return sum(each.count for each in asked if each.name == "gpu")


def least_nodes(job: SlurmJob) -> int:
    """While a job waits, its `min_nodes` is Slurm's estimate or its last run's count, and its totals have the truth."""
    return max(fields.totals(job.tres).get("node", job.min_nodes), 1)


def total_gpus(job: SlurmJob) -> int:
    """The job cannot run with fewer GPUs than this."""
    on_each = max(gpus_in(job.gres_per_node), gpus_in(job.gres_per_socket) * (job.sockets_per_node or 1))
    return max(on_each * least_nodes(job), gpus_in(job.gres_per_job), gpus_in(job.gres_per_task) * job.tasks)


class Needs:
    """A job's options, together with the settings of its partition and of the cluster that add to them."""

    def __init__(self, job: SlurmJob, partition: str, pools: Pools) -> None:
        self._job, self._counts_memory = job, pools.counts_memory
        settings = pools.partitions[partition].settings if partition in pools.partitions else {}
        self._selection = f"{pools.selection},{settings.get('SelectTypeParameters', '')}".upper()
        self._exclusive = (
            job.exclusive
            or settings.get("OverSubscribe") == "EXCLUSIVE"
            or "linear" in pools.config.get("SelectType", "")
        )
        self.is_alone = self._exclusive or (pools.counts_memory and job.memory_per_node == 0 and not job.memory_per_gpu)
        self.pieces = max(job.tasks, gpus_in(job.gres_per_job), 1)  # Slurm can divide the job no finer than this.

        defaults: dict[str, int] = {}
        for source in pools.config, settings:
            text = " ".join(f"{name}={value}" for name, value in source.items() if "Def" in name)
            defaults |= {name: int(value) for name, value in re.findall(r"(Def\w+)=([0-9]+)", text)}
        # Slurm shows its defaults as if the job had asked for them, although whatever the job did ask for wins.
        self._cpus_per_gpu = job.cpus_per_gpu or defaults.get("DefCpuPerGPU", 0)
        if job.cpus_per_task > 1 and self._cpus_per_gpu == defaults.get("DefCpuPerGPU"):
            self._cpus_per_gpu = 0
        usual = {name: defaults.get(f"DefMemPer{name}", 0) * fields.MEGABYTE for name in ("CPU", "Node", "GPU")}
        self._memory_per_gpu = job.memory_per_gpu or usual["GPU"]
        asked = job.memory_per_cpu or job.memory_per_node
        # With one CPU on each node, squeue does not tell memory for each CPU from memory for each node.
        self._memory_per_cpu = usual["CPU"] if asked == usual["CPU"] else job.memory_per_cpu or 0
        if asked and asked not in (usual["CPU"], usual["Node"]) and self._memory_per_gpu == usual["GPU"]:
            self._memory_per_gpu = 0

    def suits(self, node: Hardware) -> bool:
        """Whether the node has what the job plainly asks of each of its nodes."""
        job = self._job
        on_each = (*job.gres_per_node, *job.gres_per_task, *job.gres_per_socket)
        return (
            all(node.has(gres.name, gres.type) >= gres.count for gres in on_each)
            and all(node.has(gres.name, gres.type) for gres in job.gres_per_job if gres.count)
            and node.cpus >= max(job.cpus_per_node, job.cpus_per_task)
            and node.memory >= (job.memory_per_node or 0)
        )

    def on(self, node: Hardware, part: Fraction) -> Need:
        """The need of that part of the job's tasks and GPUs. It may be more than the node has."""
        job = self._job
        tasks = job.tasks_per_node or ceil(job.tasks * part)
        asked = self._gres(tasks, part)
        gpus, total = gpus_in(asked), gpus_in(job.gres_per_job)
        if per_task := gpus_in(job.gres_per_task):
            tasks = max(tasks, gpus // per_task)
        elif total and not job.tasks % total and not job.tasks_per_node:  # This may be --ntasks-per-gpu.
            tasks = max(tasks, gpus * job.tasks // total)
        cpus = self._cpus(node, tasks, gpus)
        threads = node.threads_per_core
        paid = cpus * min(job.threads_per_core or threads, threads) // threads  # Threads that it shuns get no memory.
        memory = gpus * self._memory_per_gpu or max(job.memory_per_node or 0, paid * self._memory_per_cpu)
        if types := {each.type for each in asked if each.name == "gpu"} - {None}:
            # A pool does not tell a node's types apart, so room is certain only if the other types are counted too.
            gpus += node.has("gpu") - sum(node.has("gpu", type) for type in types)
        centigpus = gpus * WHOLE + sum(node.centigpus(each) for each in asked if each.name in SHARED)
        if self.is_alone:  # Every job holds a CPU, so one that has them all has the node.
            cpus = max(cpus, node.cpus)
            centigpus = max(centigpus, node.has("gpu") * WHOLE if self._exclusive else 0)
        return Need(centigpus, cpus, memory if self._counts_memory else 0)

    def _gres(self, tasks: int, part: Fraction) -> tuple[Gres, ...]:
        job, most = self._job, dict[tuple[str, str | None], int]()
        ways = (
            (job.gres_per_node, 1),
            (job.gres_per_task, tasks),
            (job.gres_per_socket, job.sockets_per_node or 1),
            (job.gres_per_job, part),
        )
        for asked, times in ways:
            for name, type, count in asked:
                most[name, type] = max(most.get((name, type), 0), ceil(count * times))
        if untyped := most.get(("gpu", None)):  # A count without a type includes those with one.
            most["gpu", None] = max(2 * untyped - sum(n for (name, _), n in most.items() if name == "gpu"), 0)
        return tuple(Gres(name, type, count) for (name, type), count in most.items() if count)

    def _cpus(self, node: Hardware, tasks: int, gpus: int) -> int:
        """Slurm calls each thread a CPU, but gives out whole cores, or even sockets."""
        job, threads = self._job, node.threads_per_core
        is_overcommitted = job.cpus < job.tasks
        tasks = 1 if is_overcommitted else tasks
        cpus = max(tasks * job.cpus_per_task, gpus * self._cpus_per_gpu, job.cpus_per_node)
        cores = ceil(cpus / min(job.threads_per_core or threads, threads))
        if per_core := job.tasks_per_core or "ONE_TASK_PER_CORE" in self._selection:
            cores = max(cores, tasks * ceil(job.cpus_per_task / threads) if per_core == 1 else ceil(tasks / per_core))
        cores = max(cores, job.sockets_per_node or 1)
        if "CR_SOCKET" in self._selection:
            socket = max(node.cpus // node.sockets, 1)
            return ceil(cores * threads / socket) * socket
        return cores * threads
