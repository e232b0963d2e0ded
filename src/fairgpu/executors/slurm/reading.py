"""Reads Slurm's nodes, partitions, reservations and configuration."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from fairgpu.errors import BadInput, FairgpuError, Unavailable
from fairgpu.executors.slurm import fields
from fairgpu.executors.slurm.commands import run
from fairgpu.executors.slurm.queue import Queue, counts_gpus
from fairgpu.executors.slurm.records import Booking, Cluster, Partition, SlurmNode

COMMANDS = ("scontrol", "squeue", "sdiag", "scancel", "sacct", "sacctmgr")
# Slurm looks for its configuration in these places, by how it was built. The last is a copy from the controller.
_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf")


def read_cluster_name() -> str:
    """Prefer slurm.conf, so that a server can start while the controller is down."""
    if missing := [name for name in COMMANDS if not shutil.which(name)]:
        raise BadInput(
            f"Slurm's {missing[0]} is not on the PATH: run this on a machine of the cluster, such as a login node"
        )
    named = os.environ.get("SLURM_CONF")
    for file in [named] if named else [f"{folder}/slurm.conf" for folder in _FOLDERS]:
        with suppress(OSError):
            if names := re.findall(r'(?mi)^[^#\n]*\bClusterName\s*=\s*"?([^\s#"]+)', Path(file).read_text("latin-1")):
                return str(names[-1]).lower()
    try:
        return read_config()["ClusterName"].lower()
    except FairgpuError as error:
        raise Unavailable(f"cannot find a Slurm cluster ({error}): set SLURM_CONF, or make `sinfo` work here") from None


def read_cluster() -> Cluster:
    config = read_config()
    return Cluster(Queue(counts_gpus(config)).read(), read_nodes(), read_partitions(), read_bookings(), config)


def read_nodes() -> dict[str, SlurmNode]:
    return parse_nodes(run("scontrol", "--all", "show", "nodes"))


def read_partitions() -> dict[str, Partition]:
    return parse_partitions(run("scontrol", "--all", "--oneliner", "show", "partitions"))


def read_bookings() -> tuple[Booking, ...]:
    return parse_bookings(run("scontrol", "--oneliner", "show", "reservations"))


def read_config() -> dict[str, str]:
    return parse_config(run("scontrol", "show", "config"))


def parse_nodes(text: str) -> dict[str, SlurmNode]:
    nodes = {}
    for record in re.split(r"(?m)^(?=NodeName=)", text):
        said = fields.settings(record)
        if not said.keys() >= {"NodeName", "CPUTot", "RealMemory", "State"}:
            continue
        cpus, sockets = int(said["CPUTot"]), int(said["Sockets"]) or 1
        reason = re.search(r"(?m)^ +Reason=(.*?)(?: \[[^\[\]]*@[^\[\]]*\])?$", record)  # Slurm adds who and when.
        nodes[said["NodeName"]] = SlurmNode(
            name=said["NodeName"],
            states=frozenset(said["State"].replace("*", "+NOT_RESPONDING").split("+")),
            cpus=int(said.get("CPUEfctv", cpus)),
            memory=(int(said["RealMemory"]) - int(said.get("MemSpecLimit", 0))) * fields.MEGABYTE,
            threads_per_core=max(cpus // (sockets * (int(said["CoresPerSocket"]) or 1)), 1),
            gres=fields.gres(said.get("Gres", "")),
            features=frozenset(fields.text(said.get("AvailableFeatures", "")).split(",")) - {""},
            reason=reason[1] if reason else "",
            sockets=sockets,
        )
    return nodes


def parse_partitions(text: str) -> dict[str, Partition]:
    return {
        name: Partition(name, said["State"], frozenset(fields.hosts(said["Nodes"])), said)
        for said in map(fields.settings, text.splitlines())
        if (name := said.get("PartitionName"))
    }


def parse_bookings(text: str) -> tuple[Booking, ...]:
    found = re.findall(r"(?m)^ReservationName=(.*?) StartTime=([0-9]+) EndTime=([0-9]+) \S+ Nodes=(\S*)", text)
    return tuple(
        Booking(name, frozenset(fields.hosts(nodes)), int(start), int(end)) for name, start, end, nodes in found
    )


def parse_config(text: str) -> dict[str, str]:
    return dict(reversed(re.findall(r"(?m)^([\w\[\]]+) += (.*)$", text)))
