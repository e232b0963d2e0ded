"""Says in plain words why Slurm would not start a pending job, whatever GPUs were free.

Slurm's own reason can be seconds old, and in a partition that is DOWN it hides most others. So the job's fields are
believed first.
"""

import re
from collections.abc import Mapping
from datetime import datetime

from fairgpu.executors.slurm.records import SlurmJob
from fairgpu.executors.slurm.stopping.dependants import as_written

_REQUEUE_DELAY = 120  # By default Slurm keeps a requeued job back for so many seconds.
_CONDITIONS = {
    "after": "to start",
    "afterok": "to succeed",
    "afternotok": "to fail",
    "aftercorr": "to succeed, task by task",
}
_INVALID = {
    "InvalidAccount": "Slurm no longer accepts its account",
    "InvalidQOS": "Slurm no longer accepts its QOS",
}
_BARS = _INVALID | {
    "Licenses": "it waits for a licence",
    "Reservation": "it waits for its reservation in Slurm",
    "PartitionDown": "its partition is down",
    "PartitionInactive": "its partition is inactive",
    "PartitionTimeLimit": "its time limit is above its partition's",
    "PartitionNodeLimit": "its partition does not allow its number of nodes",
    "PartitionConfig": "its partition does not allow what it asks for",
    "BadConstraints": "no node has what it asks for",
    "AccountNotAllowed": "its partition does not allow its account",
    "QOSNotAllowed": "its partition or account does not allow its QOS",
}
_DELAYS = {
    "Priority": "Slurm ranks other jobs ahead of it",
    "Resources": "it is next in Slurm's queue, and waits for room",
    "BeginTime": "Slurm keeps a requeued job back for a while",
    "JobArrayTaskLimit": "its array already runs as many tasks as it may",
    "ReqNodeNotAvail": "a node that it needs is down, drained or reserved",
    "Nodes": "the nodes that it needs are down, drained or kept for other partitions",
    "None": "Slurm has not looked at it yet",
}


def barred(job: SlurmJob, config: Mapping[str, str], now: float, watched: bool) -> str | None:
    """The owner's own hold needs no sentence, since a held job is shown as such."""
    if not job.priority and job.reason != "JobHeldUser":
        why = "by an administrator" if job.reason == "JobHeldAdmin" else f"by Slurm ({job.reason})"
        return f"it is held {why}, until `scontrol release {job.id}`"
    if job.dependency:
        return _dependency(job)
    if job.eligible and job.eligible > now and not is_requeue_delay(job, config):
        return f"it may not begin before {format_moment(job.eligible)}"
    return _limit(job.reason) if watched else _INVALID.get(job.reason)


def in_words(job: SlurmJob) -> str:
    """Slurm's reason for a job that it schedules itself."""
    word = re.split(r"[\s,]", job.reason or "None")[0]
    return _DELAYS.get(word) or _limit(word) or f"Slurm gives the reason {job.reason}"


def is_requeue_delay(job: SlurmJob, config: Mapping[str, str]) -> bool:
    """Whether the job's begin time is only the pause after a requeue, which is lifted when it starts."""
    settings = f"{config.get('SchedulerParameters', '')},{config.get('AuthInfo', '')}"
    delays = [_REQUEUE_DELAY, *map(int, re.findall(r"(?:requeue_delay|cred_expire|ttl)=([0-9]+)", settings))]
    pause = (job.eligible or 0) - job.submitted
    return bool(job.restarts) and any(0 <= pause - delay <= 2 for delay in delays)


def format_moment(at: int) -> str:
    return f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _limit(reason: str) -> str | None:
    if reason in _BARS:
        return _BARS[reason]
    if reason.startswith(("Assoc", "QOS", "Max")):
        return f"a limit on its {'account' if reason.startswith('Assoc') else 'QOS'} in Slurm keeps it back ({reason})"
    return None


def _dependency(job: SlurmJob) -> str:
    """Slurm lists only the dependencies that are not met, as in `afterok:7(failed),afterany:8_*(unfulfilled)`."""
    waits: list[str] = []
    failed: list[str] = []
    for kind, id, state in re.findall(r"([a-z]+)(?::([^,?(]+))?(?:\((\w+)\))?", as_written(job.dependency)):
        what = f"job {id.removesuffix('_*')} {_CONDITIONS.get(kind, 'to end')}"
        (failed if state == "failed" else waits).append(what if id else "its owner's other jobs of that name to end")
    any_will_do = "?" in job.dependency
    if failed and not (any_will_do and waits):
        return (
            f"it needed {failed[0]}, which can no longer happen. Cancel it, or free it with "
            f"`scontrol update JobId={job.id} Dependency=`"
        )
    more = f", and {len(waits) - 3:,} more" if len(waits) > 3 else ""
    return f"it waits for {(' or ' if any_will_do else ' and ').join(waits[:3]) or job.dependency}{more}"
