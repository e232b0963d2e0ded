"""The pod for one rank: the administrator's template, with the job filled in."""

import base64
import copy
import math
import re
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

from fairgpu.executors import job_setup
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.environment import job_environment
from fairgpu.executors.interactive import Place, shell_command
from fairgpu.executors.job_setup import FILES, WORK
from fairgpu.executors.kubernetes import accounts
from fairgpu.executors.kubernetes.job_checks import why_forbidden
from fairgpu.executors.kubernetes.settings import CHECKPOINTS, GPU, SCHEDULER, Json, Settings
from fairgpu.slurm.in_job import install

CONTAINER = "job"
FINALIZER = "fairgpu/outcome"  # This keeps a deleted pod's exit code until the attempt's end is committed.
INSTALLATION, JOB, ATTEMPT, RANK = "fairgpu/installation", "fairgpu/job", "fairgpu/attempt", "fairgpu/rank"
NOTICE, MASTER = "fairgpu/notice", "fairgpu/master"  # entry.sh acts on these two annotations.
ABORTED = "fairgpu/aborted"  # The executor gave the notice, and not the controller.
DEADLINE = "fairgpu/deadline"  # The notice was not obeyed, and the kubelet was told to kill the pod.
FINISHED = "fairgpu/finished"  # The job's container had ended, and the pod was deleted only to end its sidecars.
REMINDER = "fairgpu/reminder"  # Any change makes the kubelet write the annotations' files again.
SCRIPT = "fairgpu/script"  # This has the job's script, which the kubelet writes to a file.
# Without these annotations, Karpenter and the cluster autoscaler evict a running pod to save a node.
DO_NOT_EVICT = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}

NVIDIA_RUNTIME = "nvidia"  # This RuntimeClass puts the GPUs into a container, where the default runtime does not.
MASTER_PORT = 29500
CHECKPOINT_MOUNT = "/fairgpu/checkpoints"
SCRIPT_MOUNT = "/fairgpu/script"
WORK_MOUNT = "/fairgpu/work"

# Every pod carries entry.sh, so its comments and indentation are stripped.
_SCRIPTS = [files(__package__).joinpath(name).read_text() for name in ("devices.sh", "entry.sh")]
_ENTRY = re.sub(r"(?m)^\s*(#.*\n\s*)*", "", "".join([job_setup.SIGNALS, *_SCRIPTS]))
_ANNOTATIONS = DO_NOT_EVICT | {"kubectl.kubernetes.io/default-container": CONTAINER}  # A sidecar may come first.
_EVICTED = ": >/fairgpu/run/evicted"
_TOLERATIONS = [
    {"key": GPU, "operator": "Exists", "effect": "NoSchedule"},
    # For ever, so that `node_timeout` decides when a node is lost, and a network fault evicts nothing.
    {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"},
    {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"},
]


def awaits_release(launch: Launch) -> bool:
    """Whether the pods wait to start the command until the server annotates them with rank 0's address."""
    return len(launch.slots) > 1 or launch.payload.snapshot is not None


def pod_name(installation: str, attempt: AttemptId, rank: int) -> str:
    return f"fairgpu-{installation}-{attempt.job}-{attempt.number}-{rank}"


def tolerations(settings: Settings) -> list[Json]:
    return [*(settings.template_spec.get("tolerations") or []), *_TOLERATIONS]


def spec_for(container: Json, template_spec: Json, settings: Settings) -> Json:
    """A pod that runs this container once, with no token. It cannot gain privileges, unless the template allows it."""
    security = container["securityContext"] = container.get("securityContext") or {}
    if not security.get("privileged"):
        security.setdefault("allowPrivilegeEscalation", False)
    return template_spec | {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "tolerations": tolerations(settings),
    }


def pod_manifest(launch: Launch, rank: int, installation: str, settings: Settings) -> Json:
    template = copy.deepcopy(settings.pod_template)
    metadata, spec = template.get("metadata", {}), template.get("spec", {})
    container = (spec.get("containers") or [{}])[0]
    gpus = len(list(launch.slots.values())[rank])
    _add_volumes(spec, container, launch, installation, settings)
    _add_resources(container, gpus, launch)
    _add_environment(container, gpus, launch, rank, settings)
    _add_volumes_of_budgets(spec, container, launch, settings)
    _block_withdrawn_volumes(spec, container, launch)
    if account := settings.account(launch.user):
        accounts.run_as(account, spec, container)
        container["env"] = accounts.with_name_and_home(container["env"], _literal(launch.user))
    container |= {
        "name": CONTAINER,
        "image": launch.payload.image or settings.image,
        "command": ["/bin/sh", "-c", _literal(_ENTRY), "fairgpu", *_entry_arguments(launch)],
        "args": [_literal(word) for word in job_setup.command_line(launch, SCRIPT_MOUNT, rank, in_pod=True)],
        "lifecycle": {"preStop": {"exec": {"command": ["/bin/sh", "-c", _EVICTED]}}},
    }
    if launch.payload.terminal:
        place: Place = "pod" if settings.keeps_checkpoints else "bare-pod"
        container |= {"stdin": True, "tty": True, "args": [_literal(word) for word in shell_command(launch, place)]}
    spec = spec_for(container, spec, settings) | {"schedulerName": SCHEDULER}
    spec["terminationGracePeriodSeconds"] = math.ceil(launch.grace) + 1  # entry.sh then kills before the kubelet does.
    spec.setdefault("enableServiceLinks", False)
    script = {} if launch.payload.script is None else {SCRIPT: launch.payload.script}
    labels = {INSTALLATION: installation, JOB: str(launch.id.job), ATTEMPT: str(launch.id.number), RANK: str(rank)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(installation, launch.id, rank),
            "labels": (metadata.get("labels") or {}) | labels,
            "annotations": _ANNOTATIONS | (metadata.get("annotations") or {}) | script | {"fairgpu/user": launch.user},
            "finalizers": [FINALIZER],
        },
        "spec": spec,
    }


def _entry_arguments(launch: Launch) -> list[str]:
    held, pause = str(int(awaits_release(launch))), f"{launch.notice_pause:.2f}"
    grace_in_hundredths = str(math.ceil(launch.grace * 100))
    return [held, launch.payload.signal, pause, grace_in_hundredths, str(int(launch.min_runtime))]


def _add_volumes(spec: Json, container: Json, launch: Launch, installation: str, settings: Settings) -> None:
    volumes = spec["volumes"] = spec.get("volumes") or []
    mounts = container["volumeMounts"] = container.get("volumeMounts") or []

    def add(name: str, path: str, source: Json) -> None:
        volumes.append({"name": name, **source})
        mounts.append({"name": name, "mountPath": path})

    def add_job_folder(name: str, path: str, folder: str) -> None:
        if settings.keeps_checkpoints:
            mounts.append({"name": CHECKPOINTS, "mountPath": path, "subPath": f"{installation}/{folder}"})
        else:
            add(name, path, {"emptyDir": {}})

    def file(name: str, annotation: str) -> Json:
        return {"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}

    items = [file("notice", NOTICE), file("master", MASTER)]
    add("fairgpu-orders", "/fairgpu/orders", {"downwardAPI": {"items": items}})
    add("fairgpu-run", "/fairgpu/run", {"emptyDir": {}})
    if not any(mount.get("mountPath") == "/dev/shm" for mount in mounts):
        add("fairgpu-shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}})  # It may grow as large as the pod's memory.
    add_job_folder(CHECKPOINTS, CHECKPOINT_MOUNT, str(launch.folders))
    if launch.payload.script is not None:
        script = file(job_setup.script_name(launch), SCRIPT) | {"mode": 0o555}
        add("fairgpu-script", SCRIPT_MOUNT, {"downwardAPI": {"items": [script]}})
    if launch.payload.snapshot:
        add_job_folder("fairgpu-work", WORK_MOUNT, f"{WORK}/{launch.folders}")


def _add_volumes_of_budgets(spec: Json, container: Json, launch: Launch, settings: Settings) -> None:
    """A claim gets one volume however often it is mounted, since the kubelet hangs on a claim that is listed twice."""
    names, volumes = settings.template_claims, settings.belongings.volumes(launch.memberships)
    for claim, path, sub_path, read_only in volumes:
        if claim not in names:
            names[claim] = f"fairgpu-budget-{len(names)}"
            # This also keeps `fsGroup` from changing the modes of a data set.
            only_read = all(each.read_only for each in volumes if each.claim == claim)
            source = {"claimName": claim, "readOnly": only_read}
            spec["volumes"].append({"name": names[claim], "persistentVolumeClaim": source})
        mount = {"name": names[claim], "mountPath": path, "subPath": sub_path, "readOnly": read_only}
        container["volumeMounts"].append(mount)


def _block_withdrawn_volumes(spec: Json, container: Json, launch: Launch) -> None:
    """Put an empty read-only folder where a volume used to be. Results written there would vanish with the pod."""
    mounts = container["volumeMounts"]
    for path in sorted(launch.payload.volume_paths, reverse=True):
        # Nothing can be mounted inside a read-only folder.
        if not any(PurePosixPath(mount.get("mountPath", "")).is_relative_to(path) for mount in mounts):
            spec["volumes"].append({"name": (name := f"fairgpu-withdrawn-{len(mounts)}"), "emptyDir": {}})
            mounts.append({"name": name, "mountPath": path, "readOnly": True})


def _add_resources(container: Json, gpus: int, launch: Launch) -> None:
    resources = container["resources"] = container.get("resources") or {}
    requests = resources["requests"] = resources.get("requests") or {}
    limits = resources["limits"] = resources.get("limits") or {}
    if gpus:
        limits[GPU] = str(gpus)
    if launch.cpus:
        requests["cpu"] = f"{launch.request.each.millicpus}m"
    if launch.memory:
        limits["memory"] = str(launch.memory)
    if any(name.startswith("hugepages-") for name in requests | limits) and "memory" not in limits:
        requests.setdefault("cpu", "0")  # Kubernetes refuses huge pages unless CPUs or memory are named too.


def _add_environment(container: Json, gpus: int, launch: Launch, rank: int, settings: Settings) -> None:
    of_the_template = container.get("env") or []
    # Submission refuses the forbidden ones, but the template may have changed since.
    asked = {name: value for name, value in launch.payload.env.items() if not why_forbidden(name, settings)}
    env = job_environment(
        replace(launch, payload=replace(launch.payload, env=asked, inherited_env={})),
        rank=rank,
        folder=".",  # Only the container knows its working folder, so entry.sh fills it in.
        master_addr="127.0.0.1",  # In a gang, entry.sh replaces this.
        master_port=MASTER_PORT,
        checkpoint_dir=CHECKPOINT_MOUNT,
        notice_file="/fairgpu/run/notice",
    )
    env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(gpus)))  # A container's GPUs are numbered from 0.
    if gpus and (container.get("securityContext") or {}).get("privileged"):
        env["FAIRGPU_ENTRY_GPUS"] = str(gpus)  # It sees them all, so entry.sh looks for its own.
    if output := job_setup.output_path(launch, rank):
        env["FAIRGPU_ENTRY_OUTPUT"] = str(PurePosixPath(CHECKPOINT_MOUNT, output))
    if job_setup.slurm_options(launch) is not None:
        env |= {"FAIRGPU_ENTRY_SLURM": _slurm_unpacker(), "FAIRGPU_ENTRY_PEERS": ",".join(list(launch.slots)[1:])}
    if launch.payload.snapshot:
        env["FAIRGPU_ENTRY_FOLDER"] = f"{WORK_MOUNT}/{FILES}"
    if not gpus:
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images set "all", which no device plugin would override.
    # The last of a name wins. The template's come first, so that a $(VAR) in them never reads a user's value.
    container["env"] = [*of_the_template, *({"name": name, "value": _literal(value)} for name, value in env.items())]
    secrets = [{"secretRef": {"name": name}} for name in launch.payload.secrets]
    container["envFrom"] = [*(container.get("envFrom") or []), *secrets]


def _literal(text: str) -> str:
    """The kubelet would expand $(VAR), and turns $$ into $."""
    return text.replace("$", "$$")


@cache
def _slurm_unpacker() -> str:
    """A Python program that writes the in-job Slurm commands into the pod, and fails if its Python is too old."""
    return (
        "import base64, sys; assert sys.version_info >= (3, 9); "
        f"file = open({job_setup.POD_SLURM_CODE!r}, 'wb'); "
        f"file.write(base64.b64decode({base64.b64encode(install.archive())!r})); "
        "file.close()"
    )
