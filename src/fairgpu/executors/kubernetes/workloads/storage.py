"""Mirror the claims, volumes and storage classes, and work out where each claim can be mounted."""

from typing import NamedTuple

from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads.selectors import NODE_NAME, NOTHING, NodeTerms, Requirement, read_node_terms

CLAIMS, VOLUMES = "persistentvolumeclaims", "persistentvolumes"
CLASSES, CSI_NODES = "/apis/storage.k8s.io/v1/storageclasses", "/apis/storage.k8s.io/v1/csinodes"
KINDS = (CLAIMS, VOLUMES, CLASSES, CSI_NODES)

SELECTED_NODE = "volume.kubernetes.io/selected-node"
# Each label of a volume's place comes with its newer name.
_ZONE_LABELS = {
    f"{prefix}/{scope}": f"topology.kubernetes.io/{scope}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for scope in ("zone", "region")
}
_NEVER_ATTACHED = ("hostPath", "local", "nfs", "cephfs", "azureFile")


class Mount(NamedTuple):
    claim: str
    node_terms: tuple[NodeTerms, ...]
    driver: str | None
    one_node: bool  # It can be attached to only one node at a time.
    one_pod: bool
    needs_node: bool = False  # Its volume will be made once a node is selected for it.


class Storage:
    def __init__(self) -> None:
        self._objects: dict[str, dict[tuple[str, str], Json]] = {kind: {} for kind in KINDS}

    def see(self, kind: str, subject: Json, deleted: bool) -> None:
        metadata = subject["metadata"]
        key = metadata.get("namespace", ""), metadata["name"]
        if deleted:
            self._objects[kind].pop(key, None)
        else:
            self._objects[kind][key] = subject | {"metadata": metadata | {"managedFields": None}}

    def keep_only(self, kind: str, uids: set[str]) -> None:
        self._objects[kind] = {key: it for key, it in self._objects[kind].items() if it["metadata"]["uid"] in uids}

    def attach_limit(self, node: str, driver: str) -> int | None:
        drivers = self._objects[CSI_NODES].get(("", node), {}).get("spec", {}).get("drivers") or ()
        return next((each.get("allocatable", {}).get("count") for each in drivers if each["name"] == driver), None)

    def mount(self, namespace: str, name: str, owner: str) -> Mount | str:
        """What the claim demands of a node, or a sentence that says why no pod can use it now."""
        claim = self._objects[CLAIMS].get((namespace, name))
        if claim is None:
            return f"its claim {name} does not exist"
        metadata, spec = claim["metadata"], claim["spec"]
        if "deletionTimestamp" in metadata:
            return f"its claim {name} is being deleted"
        if owner and all(each["uid"] != owner for each in metadata.get("ownerReferences", ())):
            return f"the claim {name} was not made for its ephemeral volume: delete that claim, or rename the volume"
        if not spec.get("volumeName"):
            return self._unbound(name, claim)
        volume = self._objects[VOLUMES].get(("", spec["volumeName"]))
        if volume is None:
            return f"the volume {spec['volumeName']} of its claim {name} does not exist"
        if claim.get("status", {}).get("phase") != "Bound":
            return _not_bound(name)
        source = volume["spec"]
        required = source.get("nodeAffinity", {}).get("required")
        terms = (*([read_node_terms(required)] if required else []), *_zones(volume["metadata"].get("labels", {})))
        one_node = _is_for_one_node(source) and not any(kind in source for kind in _NEVER_ATTACHED)
        return Mount(name, terms, source.get("csi", {}).get("driver"), one_node, _is_for_one_pod(spec))

    def _unbound(self, name: str, claim: Json) -> Mount | str:
        spec, annotations = claim["spec"], claim["metadata"].get("annotations", {})
        class_name = annotations.get("volume.beta.kubernetes.io/storage-class") or spec.get("storageClassName", "")
        kind = self._objects[CLASSES].get(("", class_name), {})
        if kind.get("volumeBindingMode") != "WaitForFirstConsumer":
            return _not_bound(name)
        if kind["provisioner"] == "kubernetes.io/no-provisioner":
            return f"fairgpu cannot choose among the volumes of class {class_name}: set volumeName in its claim {name}"
        terms: list[NodeTerms] = []
        if topologies := kind.get("allowedTopologies"):
            terms.append(tuple(map(_topology, topologies)))
        one_node, selected = _is_for_one_node(spec), annotations.get(SELECTED_NODE)
        if selected and one_node:
            terms.append(((Requirement(NODE_NAME, "In", (selected,)),),))
        return Mount(name, tuple(terms), kind["provisioner"], one_node, _is_for_one_pod(spec), not selected)


def _not_bound(name: str) -> str:
    return f"its claim {name} is not bound to a volume: `kubectl describe pvc {name}` says why"


def _is_for_one_node(spec: Json) -> bool:
    return {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.get("accessModes", ()))


def _is_for_one_pod(spec: Json) -> bool:
    return "ReadWriteOncePod" in spec.get("accessModes", ())


def _topology(term: Json) -> tuple[Requirement, ...]:
    expressions = term.get("matchLabelExpressions") or ()
    return tuple(Requirement(each["key"], "In", tuple(each["values"])) for each in expressions) or NOTHING


def _zones(labels: dict[str, str]) -> list[NodeTerms]:
    """A node with no such label at all suits every volume, since its cluster has one zone."""
    unlabelled = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
    places = {key: tuple(labels[key].split("__")) for key in _ZONE_LABELS if labels.get(key)}
    return [
        (
            unlabelled,
            (Requirement(key, "In", values),),
            (Requirement(key, "DoesNotExist"), Requirement(_ZONE_LABELS[key], "In", values)),
        )
        for key, values in places.items()
    ]
