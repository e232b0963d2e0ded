"""The rights that governing namespaces adds to the server's. deploy/govern.yaml grants exactly these."""

from collections.abc import Iterable

from fairgpu.errors import FairgpuError
from fairgpu.executors.kubernetes.api import Api, together
from fairgpu.executors.kubernetes.workloads.kinds import KINDS
from fairgpu.text import some

_STORAGE = ("persistentvolumeclaims", "persistentvolumes", "storageclasses.storage.k8s.io", "csinodes.storage.k8s.io")
EVERYWHERE = [("create", "events"), *((verb, resource) for resource in _STORAGE for verb in ("list", "watch"))]
IN_EACH_NAMESPACE = [
    ("create", "pods/binding"),
    ("patch", "pods"),
    ("delete", "pods"),
    ("patch", "pods/status"),
    ("patch", "persistentvolumeclaims"),
    ("patch", "rayjobs.ray.io"),
    *((verb, f"{resource}.{group}") for resource, group, _ in KINDS.values() for verb in ("get", "list", "watch")),
]


async def check_rights(api: Api, namespaces: Iterable[str]) -> None:
    for namespace in ("", *namespaces):
        needs = IN_EACH_NAMESPACE if namespace else EVERYWHERE
        allowed = await together(api.may(verb, resource, namespace) for verb, resource in needs)
        if missing := [" ".join(need) for need, may in zip(needs, allowed, strict=True) if not may]:
            where, remedy = "the cluster", "apply deploy/govern.yaml"
            if namespace:
                where = f"namespace {namespace}"
                remedy += (
                    f", and run `kubectl -n {namespace} create rolebinding fairgpu-govern "
                    "--clusterrole fairgpu-govern --serviceaccount fairgpu:fairgpu`"
                )
            raise FairgpuError(
                f"kubernetes.govern is set, but these credentials may not {some(missing)} in {where}: {remedy}"
            )
