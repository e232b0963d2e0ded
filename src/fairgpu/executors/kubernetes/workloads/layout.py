"""Mirror every node, with or without GPUs, and the pods that are bound there or about to be. There is no I/O here."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fairgpu.executors.base import NodeSeen
from fairgpu.executors.kubernetes.nodes import OUT_OF_SERVICE
from fairgpu.executors.kubernetes.pods import quantity
from fairgpu.executors.kubernetes.settings import GPU, Json
from fairgpu.executors.kubernetes.workloads.needs import Needs, Taint, read_needs, read_taints
from fairgpu.executors.kubernetes.workloads.selectors import NODE_NAME, PodTerm
from fairgpu.executors.kubernetes.workloads.storage import Storage
from fairgpu.spec import Resources


class Host(NamedTuple):
    """A node, as Kubernetes sees it."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    resources: Resources
    extras: dict[str, int]
    strict_groups: bool
    is_open: bool  # It is Ready, and not cordoned.
    pool: str | None  # The core does not know a node that has no pool.
    is_exclusive: bool  # The core gives it only to jobs that name it.


@dataclass(slots=True)
class Usage:
    """What the pods of one node hold."""

    pods: dict[str, Needs] = field(default_factory=dict)
    total: Resources = Resources()  # noqa: RUF009
    foreign: Resources = Resources()  # This part is held by pods that fairgpu cannot stop.  # noqa: RUF009
    extras: Counter[str] = field(default_factory=Counter)


class Layout:
    def __init__(self) -> None:
        self.version = 0  # It grows with every change.
        self.hosts: dict[str, Host] = {}
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.storage = Storage()
        self.drained: set[str] = set()  # fairgpu's administrators have drained these nodes.
        self.bound: dict[str, tuple[str, Needs]] = {}  # Each pod's UID leads to its node.
        # Each of these indexes leads to UIDs.
        self.with_label: dict[tuple[str, str], set[str]] = {}
        self.with_claim: dict[tuple[str, str], set[str]] = {}  # The key is a namespace and a name.
        self.repelling: dict[PodTerm, set[str]] = {}  # The key is a term of the pods' anti-affinity.
        # Thousands of pods share a few templates, so answers are kept for as long as they hold.
        self.until_any_change: dict[Hashable, Any] = {}
        self.until_capacity_changes: dict[Hashable, Any] = {}  # These outlast the coming and going of our own pods.
        self.until_nodes_change: dict[Hashable, Any] = {}
        self._assumed: set[str] = set()  # The bindings of these pods have not been seen yet.

    def see_node(self, node: Json, seen: NodeSeen | None) -> None:
        """`seen` is what the core is told of the node, if anything."""
        if (host := _read_host(node, seen)) != self.hosts.get(host.name):
            self.hosts[host.name] = host
            self._nodes_changed()

    def remove_node(self, name: str) -> None:
        if self.hosts.pop(name, None):
            self._nodes_changed()

    def set_drained(self, name: str, drained: bool) -> None:
        if drained != (name in self.drained):
            self.drained ^= {name}
            self._nodes_changed()

    def see_pod(self, pod: Json, gone: bool) -> None:
        """A pod that is being deleted holds its room until it is `gone`, which means over or vanished."""
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if gone:
            self._remove(uid)
        elif node:
            self._assumed.discard(uid)
            self._add(node, read_needs(pod))

    def keep_pods(self, uids: Collection[str]) -> None:
        for uid in [uid for uid in self.bound if uid not in uids]:
            self._remove(uid)

    def see_storage(self, kind: str, subject: Json, deleted: bool) -> None:
        self.storage.see(kind, subject, deleted)
        self._changed()

    def keep_storage(self, kind: str, uids: Iterable[str]) -> None:
        self.storage.keep_only(kind, set(uids))
        self._changed()

    def assume(self, pod: Needs, node: str) -> None:
        """Count a pod as bound from now on, so that its room is not given away while the binding is under way."""
        self._add(node, pod)
        self._assumed.add(pod.uid)

    def release(self, uids: Iterable[str]) -> None:
        """These pods will not be bound after all. Any that has been seen on a node stays."""
        for uid in self._assumed.intersection(uids):
            self._remove(uid)

    def takes_work(self, host: Host) -> bool:
        return host.is_open and host.name not in self.drained

    def free(self, host: Host) -> Resources:
        return _left(host, self.usage[host.name].total)

    def obtainable(self, host: Host) -> Resources:
        """The room that there would be if all of fairgpu's pods were stopped."""
        return _left(host, self.usage[host.name].foreign)

    def displaced(self, host: Host, gpus: int) -> dict[str, Needs]:
        """Our pods that are sure to have left the node before so many of its GPUs are handed out."""
        most = max(host.resources.gpus - gpus, 0)
        return {
            uid: pod for uid, pod in self.usage[host.name].pods.items() if pod.is_ours and pod.resources.gpus > most
        }

    def _add(self, node: str, pod: Needs) -> None:
        if self.bound.get(pod.uid) != (node, pod):
            self._remove(pod.uid)
            self.bound[pod.uid], self.usage[node].pods[pod.uid] = (node, pod), pod
            self._count(node, pod, 1)

    def _remove(self, uid: str) -> None:
        self._assumed.discard(uid)
        if uid in self.bound:
            node, pod = self.bound.pop(uid)
            del self.usage[node].pods[uid]
            self._count(node, pod, -1)
            if not self.usage[node].pods:
                del self.usage[node]

    def _count(self, node: str, pod: Needs, sign: int) -> None:
        usage, amount = self.usage[node], Resources(*(sign * each for each in pod.resources))
        usage.total = usage.total.plus(amount)
        if not pod.is_ours:
            usage.foreign = usage.foreign.plus(amount)
        usage.extras.update({name: sign * each for name, each in pod.extras})
        _index(self.with_label, pod.labels, pod.uid, sign)
        _index(self.with_claim, [(pod.namespace, name) for name, _ in pod.claims], pod.uid, sign)
        _index(self.repelling, pod.anti_affinity, pod.uid, sign)
        host = self.hosts.get(node)
        if pod.anti_affinity or (host and host.pool and (not pod.is_ours or _has_few_places(host, usage))):
            self.until_capacity_changes.clear()
        self._changed()

    def _nodes_changed(self) -> None:
        self.until_nodes_change.clear()
        self.until_capacity_changes.clear()
        self._changed()

    def _changed(self) -> None:
        self.until_any_change.clear()
        self.version += 1


def _left(host: Host, used: Resources) -> Resources:
    """A node that is short of something still takes pods that ask for none of it."""
    gpus, millicpus, memory, _ = host.resources.minus(used)
    return Resources(max(gpus, 0), max(millicpus, 0), max(memory, 0))


def _has_few_places(host: Host, usage: Usage) -> bool:
    """Whether the node may run out of pods before it runs out of GPUs."""
    return host.extras.get("pods", 0) - len(usage.pods) <= host.resources.gpus


def _index(index: dict[Any, set[str]], keys: Iterable[Hashable], uid: str, sign: int) -> None:
    for key in keys:
        uids = index.setdefault(key, set())
        (uids.add if sign > 0 else uids.discard)(uid)
        if not uids:
            del index[key]


def _read_host(node: Json, seen: NodeSeen | None) -> Host:
    metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
    room = {name: quantity(amount) for name, amount in status.get("allocatable", {}).items()}
    gpus = min(int(room.pop(GPU, 0)), len(seen.gpus) if seen else 0)
    is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in status.get("conditions", ()))
    return Host(
        name=metadata["name"],
        labels=metadata.get("labels", {}) | {NODE_NAME: metadata["name"]},
        taints=tuple(taint for taint in read_taints(spec) if taint.key not in OUT_OF_SERVICE),
        resources=Resources(gpus, round(room.pop("cpu", 0) * 1000), int(room.pop("memory", 0))),
        extras={name: int(amount) for name, amount in room.items()},
        strict_groups=bool(status.get("features", {}).get("supplementalGroupsPolicy")),
        is_open=is_ready
        and not spec.get("unschedulable")
        and not (seen and seen.cordon)
        and all(taint["key"] not in OUT_OF_SERVICE for taint in spec.get("taints") or ()),
        pool=seen.pool if seen else None,
        is_exclusive=bool(seen and seen.exclusive),
    )
