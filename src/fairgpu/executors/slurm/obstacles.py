"""Tells what keeps a job from starting as it was planned, and how long that is worth waiting for."""

import re

from fairgpu.executors.slurm.needs import total_gpus
from fairgpu.executors.slurm.reasons import is_requeue_delay
from fairgpu.executors.slurm.records import Cluster, Gres, Parts, SlurmJob, home_of
from fairgpu.slurm.notation import parse_time
from fairgpu.spec import Request

# A node revokes a requeued job's credential, and fails the job if its next one is not from a later second.
CREDENTIAL_PAUSE = 3
EDITED = "It was changed after its start was planned."
# Slurm's scheduler has not tried a job that has one of these reasons.
_UNTRIED = ("", "PartitionDown", "PartitionInactive", "Priority")
_MEANINGS = {
    "Resources": "the nodes that fairgpu chose have less free than Slurm needs for it",
    "ReqNodeNotAvail": "a node that fairgpu chose is down, drained or reserved",
    "Nodes required": "a node that fairgpu chose is down, drained or reserved",
    "BadConstraints": "the nodes that fairgpu chose cannot meet its request",
    "Dependency": "it depends on another job",
    "BeginTime": "its --begin time has not come",
    "JobHeld": "it is held",
    "JobArrayTaskLimit": "its array is running as many tasks as it may",
    "Licenses": "its licences are in use",
    "Reservation": "its reservation is not available",
    "Assoc": "it would pass a limit of its account",
    "QOS": "it would pass a limit of its QOS",
    "PartitionDown": "its scheduler did not get to it in time",
    "Partition": "it does not meet the partition's limits",
    "Priority": "another job was in its way",
}


def refusal(job: SlurmJob) -> str:
    """Put Slurm's reason for leaving a job pending into words."""
    reason = job.reason or "PartitionDown"
    meaning = next((text for start, text in _MEANINGS.items() if reason.startswith(start)), None)
    if meaning is None:
        return f"Slurm would not start it, and gives the reason {reason}."
    return f"Slurm would not start it: {meaning}" + ("." if reason == "PartitionDown" else f" ({reason}).")


def patience(parts: Parts, cluster: Cluster) -> float:
    """Return the seconds for which the gate may stay open for a job before it counts as refused."""
    cycle = 1 + _setting(cluster, "batch_sched_delay", 3) + _setting(cluster, "sched_min_interval", 1_000_000) / 1e6
    if len(parts) > 1:  # Only the backfill scheduler starts a heterogeneous job.
        return 2 * _setting(cluster, "bf_interval", 30) + 10 * cycle
    return 10 + 3 * cycle if parts[0].reason in _UNTRIED else 2 + cycle


def in_requeue_delay(job: SlurmJob, cluster: Cluster, now: float) -> bool:
    """Whether the job waits for the time that Slurm sets at a requeue, and not for one that somebody chose."""
    return (job.eligible or 0) > now and is_requeue_delay(job, cluster.config)


def has_grown(planned: SlurmJob, job: SlurmJob, request: Request, cluster: Cluster) -> bool:
    """Whether a job asks for more than when it was planned, or has another account pay.

    Slurm works out several fields anew when a job is moved or starts, so a mere difference would not do.
    """
    if (job.account, job.qos) != (planned.account, planned.qos) or _is_longer(planned, job, cluster):
        return True
    has_more = any(after > before for before, after in zip(_gres(planned), _gres(job), strict=True))
    if job.state != "PENDING":  # An exclusive job now shows all that its nodes have.
        return has_more and not job.exclusive and total_gpus(job) > request.nodes * request.each.gpus
    return (
        has_more
        or job.exclusive > planned.exclusive
        or job.cpus > max(planned.cpus, request.nodes * request.each.millicpus / 1000)
        or job.cpus_per_task > planned.cpus_per_task
        or _memory(job) > _memory(planned)
    )


def _is_longer(planned: SlurmJob, job: SlurmJob, cluster: Cluster) -> bool:
    if planned.time_limit is None or (job.time_limit is not None and job.time_limit <= planned.time_limit):
        return False
    # A job with no limit of its own shows its partition's, and the twin's may differ.
    homes = filter(None, map(cluster.partitions.get, map(home_of, planned.partitions)))
    return all(planned.time_limit != parse_time(home.settings.get("MaxTime", "UNLIMITED")) for home in homes)


def _gres(job: SlurmJob) -> list[int]:
    def count(gres: tuple[Gres, ...]) -> int:
        return sum(each.count for each in gres)

    return [
        *map(count, (job.gres_per_node, job.gres_per_job, job.gres_per_socket)),
        count(job.gres_per_task) * job.tasks,
    ]


def _memory(job: SlurmJob) -> float:
    return job.memory_per_node or job.memory_per_cpu or job.memory_per_gpu or float("inf")


def _setting(cluster: Cluster, name: str, default: int) -> int:
    text = cluster.config.get("SchedulerParameters", "")
    return int(found[1]) if (found := re.search(rf"\b{name}=([0-9]+)", text)) else default
