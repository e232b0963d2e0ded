"""What each node has free for fairgpu, and when it counts as lost. There is no I/O here: cluster.py feeds it."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from fairgpu.executors.base import NodeGone, NodeSeen
from fairgpu.executors.kubernetes.admission import Share
from fairgpu.executors.kubernetes.blame import Suspects
from fairgpu.executors.kubernetes.gpu_labels import Gpus, Labels, count_gpus, model
from fairgpu.executors.kubernetes.manifest import tolerations
from fairgpu.executors.kubernetes.pods import Pod, quantity
from fairgpu.executors.kubernetes.settings import DEFAULT_POOL, GPU, PRODUCT, Json, Settings
from fairgpu.executors.kubernetes.workloads.needs import read_taints, read_tolerations
from fairgpu.units import format_duration

# These taints only repeat that a node is NotReady or cordoned.
OUT_OF_SERVICE = {f"node.kubernetes.io/{key}" for key in ("not-ready", "unreachable", "unschedulable")}


@dataclass(slots=True)
class _Node:
    seen: NodeSeen  # This is before other pods and the time not Ready are counted.
    ready: bool
    cordoned: bool  # A removed node counts too, since someone knows about it.
    leaving: bool  # It was removed, or is no longer selected.
    discovered: Labels  # These labels came from GPU Feature Discovery.
    silent: float = 0  # It has been NotReady for this many seconds while the server could watch it.
    strict_groups: bool = False  # Its runtime supports supplementalGroupsPolicy.


class Nodes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tolerations = read_tolerations(tolerations(settings))
        self._nodes: dict[str, _Node] = {}
        self._reported: dict[str, NodeSeen] = {}
        self.suspects = Suspects()

    def names(self) -> list[str]:
        return list(self._nodes)

    def seen(self, name: str) -> NodeSeen | None:
        """What the core is told of a node that is to stay."""
        node = self._nodes.get(name)
        return node.seen if node and not node.leaving else None

    def update(self, node: Json) -> None:
        metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
        name, labels, room = metadata["name"], metadata.get("labels", {}), status.get("allocatable", {})
        known = self._nodes.get(name)
        if known and PRODUCT not in labels:  # GPU Feature Discovery takes its labels away while it restarts.
            labels = {**known.discovered, **labels}
        gpus, unhealthy, unusable = found = count_gpus(labels, status)
        if known and found == Gpus(0):  # While its device plugin restarts a node shows no GPUs, though jobs hold them.
            gpus = unhealthy = len(known.seen.gpus)
        selected = all(labels.get(key) == value for key, value in self._settings.node_selector.items())
        if not known and not (selected and (gpus or unusable)):
            return
        conditions = tuple(sorted(f"{each['type']}={each['status']}" for each in status.get("conditions", ())))
        ready = "Ready=True" in conditions
        unfit = (self._untolerated(spec) or self._lack_of_huge_pages(room)) if self._settings.govern else None
        barred = unusable if selected else "it no longer matches kubernetes.node_selector"
        seen = NodeSeen(
            name=name,
            pool=self._pool(labels),
            gpus=tuple(f"{name}/{index}" for index in range(gpus)),  # The kubelet chooses the real devices.
            cpus=quantity(room.get("cpu", "0")),
            memory=int(quantity(room.get("memory", "0"))),
            taken=(unhealthy, 0.0, 0),
            zone=labels.get(self._settings.topology_label, ""),
            cordon=barred or self._cordon(spec, room, ready),
            exclusive=unfit and f"{unfit}, so it takes only other tools' pods that can run there",
            conditions=conditions,
            unhealthy_gpus=unhealthy,
        )
        silent = known.silent if known and not ready else 0
        cordoned = bool(spec.get("unschedulable")) or not selected
        discovered = {key: value for key, value in labels.items() if key.startswith(f"{GPU}.")}
        self._nodes[name] = _Node(seen, ready, cordoned, not selected, discovered, silent)
        self._nodes[name].strict_groups = bool(status.get("features", {}).get("supplementalGroupsPolicy"))

    def can_ignore_groups_of_image(self, name: str) -> bool:
        return name in self._nodes and self._nodes[name].strict_groups

    def remove(self, name: str) -> None:
        if node := self._nodes.get(name):
            node.seen = replace(node.seen, cordon="it was removed from the cluster")
            node.ready, node.cordoned, node.leaving = False, True, True

    def outage(self) -> str | None:
        """Why to pause, if many nodes are NotReady at once. The network is then likely at fault, and no job is."""
        expected = [node for node in self._nodes.values() if not node.cordoned]
        silent = sum(not node.ready and not self._is_lost(node) for node in expected)
        if silent < 2 or silent * 3 <= len(expected):
            return None
        return "over a third of the nodes are NotReady at once. If they are really gone, kubectl cordon them"

    def pass_time(self, seconds: float, trusted: bool) -> None:
        for node in self._nodes.values():
            if not node.ready and not self._is_lost(node):
                node.silent = node.silent + seconds if trusted else 0

    def share(self, name: str, gpus: int) -> Share:
        """A pod without GPUs gets as much as a pod with one."""
        if not (node := self._nodes.get(name)) or not node.seen.gpus:
            return Share()
        gpus, everywhere = gpus or 1, sum(len(each.seen.gpus) for each in self._nodes.values())
        part = gpus / len(node.seen.gpus)
        return Share(node.seen.cpus * part, node.seen.memory * part, gpus / everywhere)

    def lost(self, name: str) -> str | None:
        node = self._nodes.get(name)
        if not node or not self._is_lost(node):
            return None
        return f"it has not been Ready for {format_duration(self._settings.node_timeout * 1000)}"

    def observation(
        self, name: str, foreign: Collection[Pod], in_use: Callable[[], bool]
    ) -> NodeSeen | NodeGone | None:
        """What to report about a node, if anything changed. `foreign` are its pods that no live attempt owns."""
        node = self._nodes.get(name)
        if not node:
            return None
        if node.leaving and not in_use():
            del self._nodes[name]
            return NodeGone(name) if self._reported.pop(name, None) else None
        gpus, cpus, memory = map(sum, zip(node.seen.taken, *(pod.holds for pod in foreign), strict=True))
        taken = (
            min(int(gpus), len(node.seen.gpus)),
            min(round(cpus, 3), node.seen.cpus),
            min(int(memory), node.seen.memory),
        )
        seen = replace(node.seen, taken=taken, bypassing=_by_namespace(foreign, len(node.seen.gpus)))
        seen = replace(seen, down=self.lost(name), cordon=seen.cordon or self.suspects.why_resting(name))
        if self._reported.get(name) == seen:
            return None
        self._reported[name] = seen
        return seen

    def _pool(self, labels: Labels) -> str:
        if self._settings.pool_label != PRODUCT:
            return labels.get(self._settings.pool_label) or DEFAULT_POOL
        name = model(labels)
        return name if name and name != self._settings.default_model else DEFAULT_POOL

    def _is_lost(self, node: _Node) -> bool:
        return node.silent >= self._settings.node_timeout

    def _cordon(self, spec: Json, room: Json, ready: bool) -> str | None:
        if not ready:
            return "it is NotReady"
        if spec.get("unschedulable"):
            return "it is cordoned in Kubernetes"
        # Other tools' pods may tolerate what ours do not, but none of them goes on a node that is out of service.
        is_out = any(taint["key"] in OUT_OF_SERVICE for taint in spec.get("taints", ()))
        if self._settings.govern:
            return self._untolerated(spec) if is_out else None
        return self._untolerated(spec) or self._lack_of_huge_pages(room)

    def _lack_of_huge_pages(self, room: Json) -> str | None:
        """The kubelet would reject every one of our pods, until each job had been lost too often."""
        for name, amount in ((self._settings.template_container.get("resources") or {}).get("limits") or {}).items():
            if name.startswith("hugepages-") and quantity(str(amount)) > quantity(room.get(name, "0")):
                return f"it lacks the {amount} of {name} that the pod template asks for"
        return None

    def _untolerated(self, spec: Json) -> str | None:
        for taint in read_taints(spec):
            if not any(each.tolerates(taint) for each in self._tolerations):
                return f"it has the taint {taint.key}:{taint.effect}"
        return None


def _by_namespace(foreign: Collection[Pod], gpus: int) -> tuple[tuple[str, int], ...]:
    """The GPUs of the pods that bypass us. Together they may hold more replicas than the node has GPUs."""
    held: Counter[str] = Counter()
    for pod in foreign:
        if not pod.attempt:
            held[pod.namespace] += min(int(pod.holds[0]), gpus - held.total())
    return tuple(sorted((+held).items()))
