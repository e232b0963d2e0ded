"""Delete finished jobs' folders from the volume for checkpoints. Only a pod can: the server does not mount it."""

import asyncio
import copy
import random
import re
from collections import Counter

from fairgpu.executors.job_setup import WORK
from fairgpu.executors.kubernetes.accounts import run_as
from fairgpu.executors.kubernetes.admission import Share, create_pod
from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.manifest import spec_for
from fairgpu.executors.kubernetes.settings import CHECKPOINTS, Account, Json, Settings

TIMEOUT = 3600  # The deletion may take this many seconds.
TURNS = 2  # A uid gets another turn, since some of its folders may have been hidden inside another's.
# What this uid cannot finish, it opens to the next. Its last line names the owners of the folders that are in the way.
_REMOVE = """exec 2>&1
cd /fairgpu/jobs || exit
find "$@" -type d ! -perm -700 -exec chmod u+rwx {} ';' 2>/dev/null
rm -rf "$@" && exit
find "$@" -type d -user "$(id -u)" -exec chmod 777 {} + 2>/dev/null
echo owners: $(find "$@" -type d ! -perm -777 -exec stat -c %u {} + 2>/dev/null | sort -un | head -n 100)
exit 1
"""


async def remove_folders(
    api: Api, installation: str, settings: Settings, nodes: list[str], jobs: list[int]
) -> str | None:
    """Run pods that delete the jobs' folders, and return why if that failed.

    The first runs as the template's user, and the rest as the owners of what is left. The configuration may no longer
    know those, and root may have no rights on the volume.
    """
    if not settings.image or not nodes:
        return "that takes a pod, and so a working node and kubernetes.image in the configuration"
    name, account, turns = f"fairgpu-{installation}-prune", None, Counter[int]()
    script = [_REMOVE, "prune", *(folder for job in jobs for folder in (str(job), f"{WORK}/{job}"))]
    while True:
        pod = script_pod(name, settings, random.choice(nodes), script, {"/fairgpu/jobs": installation}, account)
        try:
            why = await run_script(api, pod, settings.start_timeout + TIMEOUT)
        except (ApiError, TimeoutError) as error:
            return str(error) or f"the pod {name} did not finish"
        if why is None:
            return None
        named = re.search(r"owners:([ 0-9]*)\Z", why)
        owners = [uid for uid in map(int, named[1].split() if named else ()) if uid and turns[uid] < TURNS]
        if not owners:
            return f"the pod {name} failed: {why[-500:]}"
        uid = min(owners, key=turns.__getitem__)
        turns[uid] += 1
        account = next((each for each in settings.users.values() if each.uid == uid), Account(uid, uid))


async def run_script(api: Api, pod: Json, timeout: float) -> str | None:
    """Run a pod to its end and remove it. If it failed, return the end of its output."""
    name = pod["metadata"]["name"]
    try:
        async with asyncio.timeout(timeout):
            await _clear(api, name)  # An earlier server may have left such a pod.
            await create_pod(api, pod, Share())
            while (seen := await api.get(name)) and seen["status"]["phase"] != "Failed" and not _end(seen):
                await asyncio.sleep(0.5)
            await _clear(api, name)
    except TimeoutError:
        if left := await api.get(name):
            await api.delete(name, left["metadata"]["uid"])
        raise
    status, end = (seen["status"], _end(seen)) if seen else ({}, {})
    if end.get("exitCode") == 0:
        return None
    return " ".join([status.get("message", ""), end.get("message", "")]).strip() or "It gave no reason."


def _end(pod: Json) -> Json:
    """How our container ended, if it has. An injected sidecar would keep the pod itself running."""
    states = {each["name"]: each["state"] for each in pod["status"].get("containerStatuses", ())}
    end: Json = states.get("script", {}).get("terminated", {})
    return end


async def _clear(api: Api, name: str) -> None:
    while pod := await api.get(name):
        if "deletionTimestamp" not in pod["metadata"]:
            await api.delete(name, pod["metadata"]["uid"])
        else:
            await asyncio.sleep(0.5)


def script_pod(
    name: str, settings: Settings, node: str, script: list[str], folders: dict[str, str], account: Account | None
) -> Json:
    """A pod with these folders of the volume, by mount path. It starts from the template, to pass admission."""
    template = copy.deepcopy(settings.pod_template)
    spec = template["spec"]
    container = (spec.get("containers") or [{}])[0]
    container = {key: container[key] for key in ("securityContext", "imagePullPolicy") if key in container} | {
        "name": "script",
        "image": settings.image,
        "command": ["/bin/sh", "-c", *(word.replace("$", "$$") for word in script)],
        "volumeMounts": [{"name": CHECKPOINTS, "mountPath": at, "subPath": folder} for at, folder in folders.items()],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if account:
        run_as(account, spec, container)
    spec = spec_for(container, spec, settings) | {
        "initContainers": [],
        "volumes": [volume for volume in spec["volumes"] if volume.get("name") == CHECKPOINTS],
        "nodeName": node,
        "terminationGracePeriodSeconds": 1,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template.get("metadata", {}) | {"name": name}, "spec": spec}
