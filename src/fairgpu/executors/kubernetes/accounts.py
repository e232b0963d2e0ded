"""Run a job as its owner's uid, and keep its files usable if that uid changes between two attempts."""

import copy
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.base import Launch
from fairgpu.executors.kubernetes.settings import CHECKPOINTS, GPU, Account, Json, Settings

_NAMES = ("USER", "LOGNAME")
# The folders themselves are the kubelet's, and BusyBox does not enter a folder whose mode it cannot change.
_OPEN = 'PATH=$PATH:/usr/bin:/bin; for top; do chmod -R g+rwX "$top"/* "$top"/.[!.]* 2>/dev/null; done; true'


def run_as(account: Account, spec: Json, container: Json) -> None:
    """The template's group is kept as a further one, since it is what lets a job write to its checkpoint folder."""
    of_pod = spec["securityContext"] = spec.get("securityContext") or {}
    own = container["securityContext"] = container.get("securityContext") or {}
    shared = own.get("runAsGroup", of_pod.get("runAsGroup"))
    groups = [*(of_pod.get("supplementalGroups") or ()), *([shared] if shared else ()), *account.groups]
    of_pod["supplementalGroups"] = list(dict.fromkeys(groups))
    own |= {"runAsUser": account.uid, "runAsGroup": account.gid, "runAsNonRoot": True}


def with_name_and_home(env: list[Json], name: str) -> list[Json]:
    """An image seldom knows the uid, and PyTorch then fails to find a name or a place for its caches.

    These come first, so that the template's variables can use $(USER).
    """
    ours = dict.fromkeys(_NAMES, name) | ({} if any(each.get("name") == "HOME" for each in env) else {"HOME": "/tmp"})
    rest = [each for each in env if each.get("name") not in _NAMES]
    return [*({"name": key, "value": value} for key, value in ours.items()), *rest]


def ignore_groups_of_image(spec: Json) -> None:
    """Otherwise the runtime adds the groups that the image's own /etc/group lists. Older runtimes cannot do this."""
    spec["securityContext"] = {"supplementalGroupsPolicy": "Strict"} | (spec.get("securityContext") or {})


def hand_over_files(spec: Json, launch: Launch, settings: Settings, record: Path) -> None:
    """If the job's folders were first used by another uid, have that uid open its files to the group beforehand.

    The file `record` has the first uid. Without that file, it was the template's.
    """
    account = settings.account(launch.user)
    if not settings.keeps_checkpoints:
        return
    if launch.earlier_attempts + launch.id.number == 1:
        with suppress(OSError):  # Later attempts then only do needless work.
            if account:
                record.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
                record.write_text(str(account.uid))
        return
    first = None
    with suppress(OSError, ValueError):
        first = int(record.read_text())
    if first != (account and account.uid):
        spec["initContainers"] = [*(spec.get("initContainers") or ()), _opener(spec["containers"][0], settings, first)]


def _opener(job: Json, settings: Settings, uid: int | None) -> Json:
    """This runs the user's image as someone else, so it gets nothing but the job's own folders."""
    ours = [mount for mount in job["volumeMounts"] if mount.get("mountPath", "").startswith("/fairgpu/")]
    folders = [mount for mount in ours if mount["name"] == CHECKPOINTS]
    security = copy.deepcopy(settings.template_container.get("securityContext") or {})
    security |= {"privileged": False, "allowPrivilegeEscalation": False} | ({"runAsUser": uid} if uid else {})
    return {key: job[key] for key in ("image", "imagePullPolicy") if key in job} | {
        "name": "fairgpu-hand-over",
        "command": ["/bin/sh", "-c", _OPEN, "hand-over", *(mount["mountPath"] for mount in folders)],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {
            kind: {name: amount for name, amount in amounts.items() if name != GPU}
            for kind, amounts in job["resources"].items()
        },
        "securityContext": security,
        "volumeMounts": folders,
    }
