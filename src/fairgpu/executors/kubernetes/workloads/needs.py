"""All that a pod asks of its node, read from its spec. Preferences are left out."""

from math import ceil
from typing import NamedTuple

from fairgpu.executors.kubernetes.pods import requested
from fairgpu.executors.kubernetes.settings import GPU, SCHEDULER, Json
from fairgpu.executors.kubernetes.workloads.selectors import (
    NodeTerms,
    PodTerm,
    Requirement,
    equal_to,
    read_node_terms,
    read_selector,
)
from fairgpu.spec import Resources

OS = "kubernetes.io/os"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_EVERY_ADDRESS = "0.0.0.0"
_INLINE_DISKS = ("awsElasticBlockStore", "azureDisk", "gcePersistentDisk", "iscsi", "rbd")
_PARTS_OF_GPUS = ("nvidia.com/mig-", f"{GPU}.")


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        has_value = self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)
        return self.key in ("", taint.key) and self.effect in ("", taint.effect) and has_value


class Port(NamedTuple):
    number: int
    protocol: str
    address: str

    def collides(self, other: "Port") -> bool:
        same_address = self.address == other.address or _EVERY_ADDRESS in (self.address, other.address)
        return self[:2] == other[:2] and same_address


class Spread(NamedTuple):
    term: PodTerm
    max_skew: int
    min_domains: int
    honours_affinity: bool  # Only the nodes that the pod selects are compared.
    honours_taints: bool


class Needs(NamedTuple):
    uid: str
    name: str
    namespace: str
    labels: tuple[tuple[str, str], ...]
    is_ours: bool  # It names fairgpu as its scheduler, so fairgpu may stop it.
    resources: Resources
    extras: tuple[tuple[str, int], ...]  # These are all the resources that the core does not count, such as `pods`.
    node_terms: tuple[NodeTerms, ...]
    tolerations: tuple[Toleration, ...]
    systems: frozenset[str]  # The kubelet refuses the pod unless its operating system is each of these.
    strict_groups: bool  # Only some container runtimes have `supplementalGroupsPolicy: Strict`.
    ports: tuple[Port, ...]
    claims: tuple[tuple[str, str], ...]  # Each has a name, and for an ephemeral volume the UID of its rightful owner.
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    spreads: tuple[Spread, ...]
    unsupported: str | None  # This sentence says what the pod asks for that fairgpu cannot do.

    def is_selected(self, term: PodTerm) -> bool:
        return term.selects(self.namespace, dict(self.labels))

    def untolerated(self, taints: tuple[Taint, ...]) -> Taint | None:
        return next((taint for taint in taints if not any(each.tolerates(taint) for each in self.tolerations)), None)


def read_needs(pod: Json) -> Needs:
    metadata, spec = pod["metadata"], pod["spec"]
    namespace, labels, affinity = metadata["namespace"], metadata.get("labels") or {}, spec.get("affinity") or {}
    amounts = {name: requested(spec, name) for name in _resource_names(spec)}
    resources = Resources(
        ceil(amounts.pop(GPU, 0)), round(amounts.pop("cpu", 0) * 1000), ceil(amounts.pop("memory", 0))
    )
    extras = {name: ceil(amount) for name, amount in amounts.items() if amount} | {"pods": 1}
    node_terms: list[NodeTerms] = [(equal_to(spec["nodeSelector"]),)] if spec.get("nodeSelector") else []
    if (required := (affinity.get("nodeAffinity") or {}).get(_REQUIRED)) is not None:
        node_terms.append(read_node_terms(required))
    near, apart = ((affinity.get(kind) or {}).get(_REQUIRED) or [] for kind in ("podAffinity", "podAntiAffinity"))
    return Needs(
        uid=metadata["uid"],
        name=metadata["name"],
        namespace=namespace,
        labels=tuple(sorted(labels.items())),
        is_ours=spec.get("schedulerName") == SCHEDULER,
        resources=resources,
        extras=tuple(sorted(extras.items())),
        node_terms=tuple(node_terms),
        tolerations=read_tolerations(spec.get("tolerations") or []),
        systems=frozenset(filter(None, ((spec.get("os") or {}).get("name"), labels.get(OS)))),
        strict_groups=(spec.get("securityContext") or {}).get("supplementalGroupsPolicy") == "Strict",
        ports=_ports(spec),
        claims=_claims(metadata, spec),
        affinity=tuple(_pod_term(term, namespace) for term in near),
        anti_affinity=tuple(_pod_term(term, namespace) for term in apart),
        spreads=tuple(
            _spread(each, namespace, labels)
            for each in spec.get("topologySpreadConstraints") or ()
            if each.get("whenUnsatisfiable") == "DoNotSchedule"
        ),
        unsupported=_unsupported(spec, extras, near),
    )


def read_tolerations(given: list[Json]) -> tuple[Toleration, ...]:
    return tuple(Toleration(*(each.get(field) or "" for field in Toleration._fields)) for each in given)


def read_taints(spec: Json) -> list[Taint]:
    """The taints of a node that keep pods away."""
    taints = (Taint(each["key"], each.get("value", ""), each["effect"]) for each in spec.get("taints") or ())
    return [taint for taint in taints if taint.effect != "PreferNoSchedule"]


def _resource_names(spec: Json) -> set[str]:
    parts = (spec, *spec["containers"], *spec.get("initContainers", ()))
    return {name for part in parts for name in part.get("resources", {}).get("requests", {})}.union(
        spec.get("overhead", {})
    )


def _ports(spec: Json) -> tuple[Port, ...]:
    """With `hostNetwork`, the API server has already made every port a host port."""
    sidecars = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    return tuple(
        Port(port["hostPort"], port.get("protocol") or "TCP", port.get("hostIP") or _EVERY_ADDRESS)
        for container in (*spec["containers"], *sidecars)
        for port in container.get("ports") or ()
        if port.get("hostPort")
    )


def _claims(metadata: Json, spec: Json) -> tuple[tuple[str, str], ...]:
    claims = {}
    for volume in spec.get("volumes") or ():
        if "persistentVolumeClaim" in volume:
            claims[volume["persistentVolumeClaim"]["claimName"]] = ""
        elif "ephemeral" in volume:
            claims[f"{metadata['name']}-{volume['name']}"] = metadata["uid"]
    return tuple(claims.items())


def _pod_term(term: Json, namespace: str) -> PodTerm:
    """We do not know the namespaces' labels. To take all for selected is safe for anti-affinity, but not affinity."""
    namespaces = frozenset(term.get("namespaces") or [namespace]) if term.get("namespaceSelector") is None else None
    return PodTerm(read_selector(term.get("labelSelector")), namespaces, term["topologyKey"])


def _spread(given: Json, namespace: str, labels: dict[str, str]) -> Spread:
    alike = tuple(Requirement(key, "In", (labels[key],)) for key in given.get("matchLabelKeys") or () if key in labels)
    return Spread(
        PodTerm(read_selector(given.get("labelSelector")) + alike, frozenset([namespace]), given["topologyKey"]),
        given["maxSkew"],
        given.get("minDomains") or 1,
        given.get("nodeAffinityPolicy") != "Ignore",
        given.get("nodeTaintsPolicy") == "Honor",
    )


def _unsupported(spec: Json, extras: dict[str, int], affinity: list[Json]) -> str | None:
    if spec.get("resourceClaims"):
        return f"fairgpu cannot allocate resourceClaims: ask for {GPU} instead, or use another scheduler"
    if part := next((name for name in sorted(extras) if name.startswith(_PARTS_OF_GPUS)), None):
        return f"fairgpu budgets only whole GPUs, and not {part}: ask for {GPU} instead, or use another scheduler"
    if disk := next((kind for volume in spec.get("volumes") or () for kind in _INLINE_DISKS if kind in volume), None):
        return f"fairgpu cannot tell where a volume of type {disk} may be attached: use a PersistentVolumeClaim"
    if any(term.get("namespaceSelector") for term in affinity):
        return "fairgpu cannot select namespaces by their labels for pod affinity: list them under `namespaces`"
    return None
