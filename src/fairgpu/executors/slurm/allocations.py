"""Finds what Slurm gave a run on each of its nodes."""

import re
from collections.abc import Sequence
from contextlib import suppress

from fairgpu.executors.slurm import fields
from fairgpu.executors.slurm.queue import show
from fairgpu.executors.slurm.records import LIVE, Allocation, Gres, SlurmJob

_BLOCK = re.compile(r"(?m)(?:^ +Nodes=\S+ CPU_IDs=.*\n)+")
_GRES = re.compile(r"([^,()]+)(?:\(([^()]*)\))?")
_SHARES = ("shard", "mps")


def read_allocations(jobs: Sequence[SlurmJob]) -> dict[str, dict[str, Allocation]]:
    """Return, by the id of each job, what it holds or last held on each node. One command serves all the jobs."""
    live = [job for job in jobs if job.state in LIVE]
    exact = {job.id: parse_allocation(job, body) for job, (_, body) in zip(live, show(live), strict=True)}
    return {job.id: exact.get(job.id) or from_totals(job) for job in jobs}


def parse_allocation(job: SlurmJob, record: str) -> dict[str, Allocation] | None:
    """Parse what follows the job's name in `scontrol -d show job`, in which all other free text comes later.

    Return None if that is not about the run that squeue showed.
    """
    block, said = _BLOCK.search(record), fields.settings(record)
    found: dict[str, Allocation] = {}
    if not block or said.get("Restarts") != str(job.restarts) or said.get("JobState") not in LIVE:
        return None
    with suppress(ValueError, KeyError):
        for line in map(fields.settings, block[0].splitlines()):
            gpus, shares = _devices(line.get("GRES", ""))
            cpus, memory = len(fields.indices(line["CPU_IDs"])), int(line["Mem"]) * fields.MEGABYTE
            found |= dict.fromkeys(fields.hosts(line["Nodes"]), Allocation(gpus, cpus, memory, shares))
        total = sum(len(each.gpus) for each in found.values())
        if found.keys() == set(job.nodes) and total == fields.totals(job.tres).get("gres/gpu", total):
            return found
    return None


def _devices(text: str) -> tuple[tuple[int, ...], tuple[Gres, ...]]:
    gpus: list[int] = []
    shares: list[Gres] = []
    for name, note in _GRES.findall(text):
        for each in fields.gres(name):
            if each.name == "gpu":
                gpus += fields.indices(note.removeprefix("IDX:")) if note.startswith("IDX:") else range(each.count)
            elif each.name in _SHARES:
                shares.append(each._replace(count=int(note[4:])) if note.startswith("CNT:") else each)
    return tuple(gpus), tuple(shares)


def from_totals(job: SlurmJob) -> dict[str, Allocation]:
    """Spread a run's totals evenly, since Slurm keeps nothing else once it has ended."""
    if not (nodes := len(job.nodes)):
        return {}
    totals = fields.totals(job.tres)
    gpus = _total(job, "gpu")
    shares = [(name, count) for name in _SHARES if (count := _total(job, name))]
    cpus, memory = totals.get("cpu", job.cpus), totals.get("mem", 0)
    return {
        node: Allocation(
            tuple(range(gpus // nodes + (rank < gpus % nodes))),
            cpus // nodes + (rank < cpus % nodes),
            memory // nodes,
            tuple(Gres(name, None, -(-count // nodes)) for name, count in shares),
        )
        for rank, node in enumerate(job.nodes)
    }


def _total(job: SlurmJob, name: str) -> int:
    """The totals have only what AccountingStorageTRES lists. For anything else, the request is all that is known."""
    totals = fields.totals(job.tres)
    typed = sum(count for each, count in totals.items() if each.startswith(f"gres/{name}:"))
    asked = (
        (job.gres_per_job, 1),
        (job.gres_per_node, len(job.nodes)),
        (job.gres_per_task, job.tasks),
        (job.gres_per_socket, len(job.nodes) * (job.sockets_per_node or 1)),
    )
    most = max(times * sum(each.count for each in gres if each.name == name) for gres, times in asked)
    return totals.get(f"gres/{name}") or typed or most
