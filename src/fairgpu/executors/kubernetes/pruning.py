"""Delete finished jobs' folders from the volume for checkpoints. Only a pod can: the server does not mount it."""

import asyncio
import copy
import random

from fairgpu.executors.job_setup import WORK
from fairgpu.executors.kubernetes.admission import Share, create_pod
from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.manifest import spec_for
from fairgpu.executors.kubernetes.settings import CHECKPOINTS, Json, Settings

TIMEOUT = 3600  # The deletion may take this many seconds.
_REMOVE = """cd /fairgpu/jobs || exit
find "$@" -type d ! -perm -700 -exec chmod u+rwx {} ';' 2>/dev/null
rm -rf "$@"
"""


async def remove_folders(
    api: Api, installation: str, settings: Settings, nodes: list[str], jobs: list[int]
) -> str | None:
    """Run a pod that deletes the jobs' folders, and return why if that failed."""
    if not settings.image or not nodes:
        return "that takes a pod, and so a working node and kubernetes.image in the configuration"
    pod = _manifest(installation, settings, random.choice(nodes), jobs)
    name = pod["metadata"]["name"]
    try:
        async with asyncio.timeout(settings.start_timeout + TIMEOUT):
            await _clear(api, name)  # An earlier server may have left such a pod.
            await create_pod(api, pod, Share())
            while (seen := await api.get(name)) and seen["status"]["phase"] != "Failed" and not _end(seen):
                await asyncio.sleep(0.5)
            await _clear(api, name)
    except (ApiError, TimeoutError) as error:
        return str(error) or f"the pod {name} did not finish"
    status, end = (seen["status"], _end(seen)) if seen else ({}, {})
    if end.get("exitCode") == 0:
        return None
    return f"the pod {name} failed: {' '.join([status.get('message', ''), end.get('message', '')]).strip()[-500:]}"


def _end(pod: Json) -> Json:
    """How our container ended, if it has. An injected sidecar would keep the pod itself running."""
    states = {each["name"]: each["state"] for each in pod["status"].get("containerStatuses", ())}
    end: Json = states.get("prune", {}).get("terminated", {})
    return end


async def _clear(api: Api, name: str) -> None:
    while pod := await api.get(name):
        if "deletionTimestamp" not in pod["metadata"]:
            await api.delete(name, pod["metadata"]["uid"])
        else:
            await asyncio.sleep(0.5)


def _manifest(installation: str, settings: Settings, node: str, jobs: list[int]) -> Json:
    """The pod starts from the template, so that it runs as the jobs' user and passes the same admission."""
    template = copy.deepcopy(settings.pod_template)
    spec = template["spec"]
    folders = [folder for job in jobs for folder in (str(job), f"{WORK}/{job}")]
    container = (spec.get("containers") or [{}])[0]
    container = {key: container[key] for key in ("securityContext", "imagePullPolicy") if key in container} | {
        "name": "prune",
        "image": settings.image,
        "command": ["/bin/sh", "-c", _REMOVE, "prune", *folders],
        "volumeMounts": [{"name": CHECKPOINTS, "mountPath": "/fairgpu/jobs", "subPath": installation}],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = spec_for(container, spec, settings) | {
        "initContainers": [],
        "volumes": [volume for volume in spec["volumes"] if volume.get("name") == CHECKPOINTS],
        "nodeName": node,
        "terminationGracePeriodSeconds": 1,
    }
    metadata = template.get("metadata", {}) | {"name": f"fairgpu-{installation}-prune"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
