"""An association may be tied to a partition. A job that is moved to the twin then needs one like it there."""

import time

from fairgpu.executors.slurm.commands import Refused, run
from fairgpu.executors.slurm.history import has_database
from fairgpu.executors.slurm.records import twin_of
from fairgpu.executors.slurm.setup.controller import Config

_LIMITS = (
    *("Fairshare", "Priority", "QOS", "DefaultQOS", "GrpJobs", "GrpJobsAccrue", "GrpSubmitJobs", "GrpTRES"),
    *("GrpTRESMins", "GrpTRESRunMins", "GrpWall", "MaxJobs", "MaxJobsAccrue", "MaxSubmitJobs", "MaxTRESPerJob"),
    *("MaxTRESPerNode", "MaxTRESMinsPerJob", "MaxWall"),
)

Command = list[str]


def to_add(config: Config, name: str) -> list[Command]:
    """The commands that give the twin each association that it lacks, with the same limits."""
    present = _read(config, twin_of(name))
    return [
        ["sacctmgr", "-i", "add", "user", *_naming(config, twin_of(name), *who), *limits]
        for who, limits in _read(config, name).items()
        if who not in present
    ]


def remove(config: Config, name: str, patience: float = 15) -> list[str]:
    """Remove the twin's associations. Return the users of those under which the database still has active jobs.

    The database hears some seconds late that a job has ended or left the twin, and refuses until then.
    """
    twin, deadline = twin_of(name), time.monotonic() + patience
    left = list(_read(config, twin))
    while (left := [who for who in left if not _delete(_naming(config, twin, *who))]) and time.monotonic() < deadline:
        time.sleep(0.5)
    return sorted({user for user, _ in left})


def _delete(naming: list[str]) -> bool:
    try:
        run("sacctmgr", "-i", "delete", "user", "where", *naming)
    except Refused as error:
        if "Job(s) active" not in str(error):
            raise
        return False
    return True


def _naming(config: Config, partition: str, user: str, account: str) -> list[str]:
    return [f"Name={user}", f"Account={account}", f"Cluster={config['ClusterName']}", f"Partition={partition}"]


def _read(config: Config, partition: str) -> dict[tuple[str, str], list[str]]:
    """Map each user and account to the limits that are their own, and not inherited."""
    if not has_database(config):
        return {}
    where = f"Cluster={config['ClusterName']}", f"Partition={partition}"
    columns = ",".join(("Partition", "User", "Account", *_LIMITS))
    text = run("sacctmgr", "-nP", "show", "associations", "WOPLimits", "where", *where, f"format={columns}")
    return {
        (user, account): [f"{limit}={value}" for limit, value in zip(_LIMITS, values, strict=True) if value]
        for tied_to, user, account, *values in (line.split("|") for line in text.splitlines())
        if tied_to.lower() == partition.lower()
    }
