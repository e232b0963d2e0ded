"""The options of a job that this cluster cannot meet. Each check raises BadInput."""

import re
from collections.abc import Iterable

from fairgpu.errors import BadInput
from fairgpu.executors import job_setup
from fairgpu.executors.interactive import check_terminal
from fairgpu.executors.kubernetes.settings import Settings
from fairgpu.spec import JobSpec, Payload

LONGEST_SCRIPT = 128 << 10  # This is half of what a pod's annotations may hold.
# Container runtimes read these, and hand out devices that the scheduler knows nothing of.
_GRANTS_DEVICES = re.compile(r"NVIDIA_(?!TF32_OVERRIDE$).*|DOCKER_RESOURCE_.*|.*_VISIBLE_DEVICES")
# This finds sbatch where it is plainly a command. Any other call fails the job when it is made.
_CALLS_SBATCH = re.compile(r"""(?m)^(?:[^#\n'"]*(?:[;&|`]|\$\())?[ \t]*sbatch[ \t]""")


def check_spec(spec: JobSpec, settings: Settings) -> None:
    payload = spec.payload
    if spec.request.each.fraction:
        raise BadInput(
            f"a job cannot have {spec.request.size:g} of a GPU on Kubernetes, whose device plugin hands out only whole "
            "ones. Ask for --gpus 1"
        )
    check_terminal(spec)
    check_image(payload.image, settings)
    _check_files(payload, settings)
    _check_variables(payload.env, settings)


def check_image(image: str | None, settings: Settings) -> None:
    if not (image or settings.image):
        raise BadInput("this cluster has no default image: choose one with --image")
    if image and not re.fullmatch(r"[A-Za-z0-9][-\w.:/@]{0,500}", image, re.ASCII):
        raise BadInput(f"{image[:80]!r} is not an image: write it like pytorch/pytorch:2.9.0")


def _check_files(payload: Payload, settings: Settings) -> None:
    job_setup.check_output(payload.output)
    is_default = payload.slurm is not None and payload.output in ("slurm-%j.out", "slurm-%A_%a.out")
    for option, path in (("output", not is_default and payload.output), ("error", (payload.slurm or {}).get("error"))):
        if path and not path.startswith("/") and not settings.keeps_checkpoints:
            raise BadInput(
                f"this cluster has no volume for checkpoints, so the file of --{option} would vanish with the pod: "
                "leave it out and use `fairgpu logs`, or give an absolute path on a volume that jobs can write to"
            )
    try:
        size = len((payload.script or "").encode())
    except UnicodeEncodeError:
        raise BadInput("on a cluster a script must be text in UTF-8: save it that way") from None
    if size > LONGEST_SCRIPT:
        raise BadInput("on a cluster a script may have 128 KiB: move the bulk to another file, and use --snapshot")
    if payload.slurm is not None and _CALLS_SBATCH.search(payload.script or ""):
        raise BadInput("a job in a pod cannot call sbatch: submit both jobs yourself, the second with --after")


def _check_variables(names: Iterable[str], settings: Settings) -> None:
    for name in names:
        if why := why_forbidden(name, settings):
            raise BadInput(f"--env cannot set {name[:80]!r} on this cluster: {why}")


def why_forbidden(variable: str, settings: Settings) -> str | None:
    container = settings.template_container
    if any(entry.get("name") == variable for entry in container.get("env") or []):
        return "the administrator's pod template sets it. Leave it out"
    if any(f"$({variable})" in mount.get("subPathExpr", "") for mount in container.get("volumeMounts") or []):
        return "it chooses which folder of a volume the job sees. Leave it out"
    if _GRANTS_DEVICES.fullmatch(variable):
        return "it chooses devices or drivers. Use --gpus, or ask the administrator to put it in the pod template"
    return None
