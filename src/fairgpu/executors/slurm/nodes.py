"""Sorts Slurm's nodes into pools, one for each kind of GPU, and says what each node offers."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from fairgpu.executors.base import NodeSeen
from fairgpu.executors.slurm.records import Cluster, Gres, SlurmNode, is_gated
from fairgpu.spec import Held
from fairgpu.text import valid_name
from fairgpu.units import WHOLE

OUR_DRAIN = "fairgpu:"  # The reason of a drain that fairgpu asked for begins with this.
NO_GPUS, UNTYPED = "cpu", "gpu"  # These name the pools whose GPUs have no name.
SHARED = ("shard", "mps")  # These resources are parts of a GPU.

_MODEL = re.compile(
    r"(?<![a-z0-9])(g?[abhlpv][1-9]00{1,2}|[al][1-4][046]?[gs]?|t4|k80|p40|mi[0-9]{2,3}[ax]?|[1-5]0[6-9]0(ti)?)(?![a-z0-9])"
    r"|rtx|gtx|titan|tesla|quadro|volta|turing|ampere|hopper|blackwell",
    re.IGNORECASE,
)
# Slurm lets the jobs of a drained node finish, and administrators rely on that. So all of these only keep new work out.
# UNKNOWN is not among them: idle nodes show it just after the controller restarts, so jobs would be preempted in vain.
_CLOSED = {
    "DRAIN": "drained in Slurm",
    "FAIL": "marked as failing in Slurm",
    "INVALID_REG": "it has less than slurm.conf says",
    "REBOOT_ISSUED": "Slurm is rebooting it",
    "POWERING_DOWN": "Slurm is powering it down",
    "NOT_RESPONDING": "it does not answer Slurm",
}
_DEAD = {"DOWN": "down in Slurm", "FUTURE": "not yet in service in Slurm"}  # Slurm keeps no job on such a node.
_ASLEEP = frozenset({"POWERED_DOWN", "POWERING_UP"})  # Such a node is silent, and Slurm wakes it for a job.


class Hardware(NamedTuple):
    """Nodes that agree in all of this give a job the same."""

    pool: str
    cpus: int
    memory: int
    threads_per_core: int
    sockets: int
    gres: tuple[Gres, ...]

    def has(self, name: str, type: str | None = None) -> int:
        same = (each for each in self.gres if each.name == name)
        return sum(each.count for each in same if not type or type.lower() == (each.type or "").lower())

    def centigpus(self, share: Gres) -> int:
        """The part of the GPUs that some shards amount to. It is rounded down, so that three thirds fit on one."""
        return max(share.count * WHOLE * self.has("gpu") // max(self.has(share.name), 1), 1)


class Pools:
    """The layout of a cluster, without its jobs or the states of its nodes. Keep it for as long as it `matches`."""

    def __init__(self, cluster: Cluster) -> None:
        self._layout = _layout(cluster)
        self.partitions, self.bookings, self.config = cluster.partitions, cluster.bookings, cluster.config
        self.hardware = {name: _hardware(node) for name, node in sorted(cluster.nodes.items())}
        self.features = {name: node.features for name, node in cluster.nodes.items()}
        self.governed = governed(cluster)
        self.selection = self.config.get("SelectTypeParameters", "").upper()
        self.counts_memory = "MEMORY" in self.selection
        self.shapes: dict[Hashable, Any] = {}  # shapes.py keeps its results here, since they follow from the layout.
        self._sets: dict[frozenset[str], frozenset[str]] = {}

    def matches(self, cluster: Cluster) -> bool:
        return _layout(cluster) == self._layout

    def intern(self, names: Iterable[str]) -> frozenset[str]:
        """Thousands of jobs then share one set of nodes."""
        found = frozenset(names)
        return self._sets.setdefault(found, found)

    def by_pool(self, names: Iterable[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in sorted(names):
            found[self.hardware[name].pool].append(name)
        return found

    def seen(self, node: SlurmNode) -> NodeSeen:
        hardware, states = _hardware(node), set(node.states)
        if node.reason.startswith(OUR_DRAIN):
            states.discard("DRAIN")
        if states & _ASLEEP:
            states.discard("NOT_RESPONDING")
        cordon, down = (
            next((f"{text}: {node.reason}" if node.reason else text for s, text in table.items() if s in states), None)
            for table in (_CLOSED, _DEAD)
        )
        gpus = tuple(f"{node.name}:{index}" for index in range(hardware.has("gpu")))  # Slurm does not tell the UUIDs.
        return NodeSeen(node.name, hardware.pool, gpus, node.cpus, node.memory, cordon=cordon, down=down)

    def held(self, node: str, gpus: Sequence[int], cpus: int, memory: int, shares: Sequence[Gres] = ()) -> Held:
        """What a job holds of a node. Memory that Slurm does not count keeps no other job out."""
        held = Held(tuple(gpus), cpus * 1000, memory if self.counts_memory else 0)
        hardware = self.hardware.get(node)
        if not hardware or not (part := sum(hardware.centigpus(each) for each in shares if each.name in SHARED)):
            return held
        if part < WHOLE:
            return held._replace(gpus=held.gpus[:1] or (0,), fraction=part)
        return held._replace(gpus=held.gpus or tuple(range(-(-part // WHOLE))))


def governed(cluster: Cluster) -> frozenset[str]:
    """The partitions whose jobs wait to be moved to a twin."""
    return frozenset(name for name in cluster.partitions if is_gated(cluster.partitions, name))


def _layout(cluster: Cluster) -> object:
    """A twin opens and closes for every start, so its state is left out. So is the time at which Slurm was asked."""
    nodes = {
        name: (node.cpus, node.memory, node.threads_per_core, node.sockets, node.gres, node.features)
        for name, node in cluster.nodes.items()
    }
    partitions = {name: (each.nodes, {**each.settings, "State": ""}) for name, each in cluster.partitions.items()}
    config = {
        name: value
        for name, value in cluster.config.items()
        if name.startswith(("Select", "Def", "JobDef", "JobRequeue"))
    }
    return nodes, partitions, governed(cluster), cluster.bookings, config


def _hardware(node: SlurmNode) -> Hardware:
    return Hardware(_pool(node), node.cpus, node.memory, node.threads_per_core, node.sockets, node.gres)


def _pool(node: SlurmNode) -> str:
    """A node is in one pool, so one with several types of GPU is in a pool that is named after them all."""
    types = {gres.type for gres in node.gres if gres.name == "gpu" and gres.count}
    if not types:
        return NO_GPUS
    models = sorted(filter(_MODEL.search, node.features), key=lambda name: (not re.search("[0-9]", name), name))
    return valid_name("_".join(sorted(filter(None, types)) or models[:1] or [UNTYPED]).lower())
