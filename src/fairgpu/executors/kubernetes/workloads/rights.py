"""The rights that governing namespaces adds to the server's. deploy/govern.yaml grants exactly these."""

import logging
from collections.abc import Iterable

from fairgpu.errors import FairgpuError
from fairgpu.executors.kubernetes.api import Api, together
from fairgpu.executors.kubernetes.workloads.kinds import KINDS
from fairgpu.text import some

log = logging.getLogger(__name__)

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
    """A namespace gets only a warning. Its owners could otherwise keep any server from starting, by deleting it."""
    if missing := await _missing(api, EVERYWHERE, ""):
        raise FairgpuError(
            f"kubernetes.govern is set, but these credentials may not {missing} in the cluster: "
            "apply deploy/govern.yaml"
        )
    for namespace in namespaces:
        if missing := await _missing(api, IN_EACH_NAMESPACE, namespace):
            remedy = (
                f"kubectl -n {namespace} create rolebinding fairgpu-govern "
                "--clusterrole fairgpu-govern --serviceaccount fairgpu:fairgpu"
            )
            message = "These credentials may not %s in namespace %s, so its pods wait. See that it exists, and run `%s`"
            log.warning(message, missing, namespace, remedy)


async def _missing(api: Api, needs: list[tuple[str, str]], namespace: str) -> str | None:
    allowed = await together(api.may(verb, resource, namespace) for verb, resource in needs)
    missing = [" ".join(need) for need, may in zip(needs, allowed, strict=True) if not may]
    return some(missing) if missing else None
