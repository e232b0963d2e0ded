"""An association may be tied to a partition. A job that is moved to the twin then needs one like it there."""

from fairgpu.executors.slurm.commands import run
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


def to_remove(config: Config, name: str) -> list[Command]:
    twin = twin_of(name)
    return [["sacctmgr", "-i", "delete", "user", "where", *_naming(config, twin, *who)] for who in _read(config, twin)]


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
