"""Reads Slurm's nodes, partitions, reservations and configuration."""

import re

from fairgpu.executors.slurm import fields
from fairgpu.executors.slurm.commands import run
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.records import Booking, Cluster, Partition, SlurmNode


def read_cluster() -> Cluster:
    return Cluster(read_jobs(), read_nodes(), read_partitions(), read_bookings(), read_config())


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
    return dict(reversed(re.findall(r"(?m)^(\w+) += (.*)$", text)))
