"""Where one pod may run, by the rules of kube-scheduler's filters and of the kubelet's admission.

Room is left to group.py, since several members may share a node. An objection is a phrase that follows "ruled out by".
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from fairgpu.executors.kubernetes.workloads.layout import Host, Layout
from fairgpu.executors.kubernetes.workloads.needs import OS, Needs, Spread
from fairgpu.executors.kubernetes.workloads.selectors import NodeTerms, PodTerm, matches_all
from fairgpu.executors.kubernetes.workloads.storage import Mount

Domain = tuple[str, str]  # This is a label and its value, such as one zone.


class Filter:
    """It holds until the layout changes. `group` has all the pods that will be bound together."""

    def __init__(self, layout: Layout, pod: Needs, group: Collection[Needs]) -> None:
        self._layout, self._pod = layout, pod
        found = [layout.storage.mount(pod.namespace, name, owner) for name, owner in pod.claims]
        self.mounts = [each for each in found if isinstance(each, Mount)]
        self.problem = pod.unsupported or next((each for each in found if isinstance(each, str)), None)
        volume_terms = tuple(terms for mount in self.mounts for terms in mount.node_terms)
        key = pod.node_terms, pod.tolerations, pod.systems, pod.strict_groups, bool(pod.resources.gpus), volume_terms
        if key not in layout.until_nodes_change:
            objections = ((name, _lasting_objection(pod, volume_terms, host)) for name, host in layout.hosts.items())
            layout.until_nodes_change[key] = {name: objection for name, objection in objections if objection}
        self.ruled_out: dict[str, str] = layout.until_nodes_change[key]  # No other pod has a part in these objections.
        self._opponents = self._find_opponents()
        self._companions = self._find_companions(group)
        self._spread_over = [(spread.term.topology, self._domains_with_room(spread)) for spread in pod.spreads]
        self._minds_others = bool(pod.ports or pod.affinity or pod.spreads or self.mounts or self._opponents)

    def objection(self, host: Host, gone: Collection[str] = ()) -> str | None:
        """Why the pod may not run on the node, once the pods with these UIDs have gone."""
        if (objection := self.ruled_out.get(host.name)) or not self._minds_others:
            return objection
        return next(self._objections(host, gone), None)

    def _objections(self, host: Host, gone: Collection[str]) -> Iterator[str]:
        layout, pod = self._layout, self._pod
        for uid, other in layout.usage[host.name].pods.items() if pod.ports else ():
            for port in pod.ports if uid not in gone else ():
                if any(map(port.collides, other.ports)):
                    yield f"another pod's use of host port {port.number}"
        for mount in self.mounts:
            for uid in layout.with_claim.get((pod.namespace, mount.claim), ()):
                if uid not in gone and (mount.one_pod or (mount.one_node and layout.bound[uid][0] != host.name)):
                    yield f"another pod's use of the claim {mount.claim}"
        for domain in host.labels.items() if self._opponents else ():
            if any(uid not in gone for uid in self._opponents.get(domain, ())):
                yield "pod anti-affinity"
        for term in pod.affinity:
            value = host.labels.get(term.topology)
            if value is None or (self._companions is not None and (term.topology, value) not in self._companions):
                yield "its pod affinity"
        if any(host.labels.get(key) not in values for key, values in self._spread_over):
            yield "its topology spread constraints"

    def _find_opponents(self) -> dict[Domain, list[str]]:
        """The pods in each domain that this pod must avoid, or that must avoid it."""
        layout, pod, opponents = self._layout, self._pod, defaultdict(list)
        found = [(term, list(self._selected(term))) for term in pod.anti_affinity]
        found += [(term, list(uids)) for term, uids in layout.repelling.items() if pod.is_selected(term)]
        for term, uids in found:
            for uid in uids:
                if domain := self._domain(uid, term):
                    opponents[domain].append(uid)
        return opponents

    def _find_companions(self, group: Collection[Needs]) -> set[Domain] | None:
        """The domains that have a pod to run beside. None means that the group brings one with it."""
        if not (terms := self._pod.affinity):
            return None
        uids = [uid for uid in self._selected(terms[0]) if all(map(self._layout.bound[uid][1].is_selected, terms))]
        domains = {domain for uid in uids for term in terms if (domain := self._domain(uid, term))}
        # Of pods that all want each other's company, only the very first may go anywhere.
        brings_one = any(all(map(each.is_selected, terms)) and not (each.affinity and domains) for each in group)
        return None if brings_one else domains

    def _domains_with_room(self, spread: Spread) -> set[str]:
        layout, pod, key = self._layout, self._pod, spread.term.topology
        compared = {
            name: host.labels[key]
            for name, host in layout.hosts.items()
            if all(each.term.topology in host.labels for each in pod.spreads)
            if not spread.honours_affinity or matches_all(pod.node_terms, host.labels)
            if not (spread.honours_taints and pod.untolerated(host.taints))
        }
        counts = Counter(dict.fromkeys(compared.values(), 0))
        nodes = (layout.bound[uid][0] for uid in (self._selected(spread.term) if spread.term.selector else ()))
        counts.update(compared[node] for node in nodes if node in compared)
        least = min(counts.values()) if len(counts) >= spread.min_domains else 0
        return {
            value for value, pods in counts.items() if pods + pod.is_selected(spread.term) - least <= spread.max_skew
        }

    def _selected(self, term: PodTerm) -> Iterator[str]:
        layout = self._layout
        named = next((each for each in term.selector if each.operator == "In"), None)
        indexed = named and {uid for value in named.values for uid in layout.with_label.get((named.key, value), ())}
        return (uid for uid in (layout.bound if indexed is None else indexed) if layout.bound[uid][1].is_selected(term))

    def _domain(self, uid: str, term: PodTerm) -> Domain | None:
        host = self._layout.hosts.get(self._layout.bound[uid][0])
        return (term.topology, host.labels[term.topology]) if host and term.topology in host.labels else None


def _lasting_objection(pod: Needs, volume_terms: tuple[NodeTerms, ...], host: Host) -> str | None:
    if not matches_all(pod.node_terms, host.labels):
        return "its node selector or node affinity"
    if pod.resources.gpus and not host.pool:
        return "having no GPUs that fairgpu manages"
    if taint := pod.untolerated(host.taints):
        return f"the taint {taint.key}:{taint.effect}, which it does not tolerate"
    if not pod.systems <= {host.labels.get(OS, "linux")}:
        return "its operating system"
    if pod.strict_groups and not host.strict_groups:
        return "its supplementalGroupsPolicy"
    if not matches_all(volume_terms, host.labels):
        return "the location of its volumes"
    return None
