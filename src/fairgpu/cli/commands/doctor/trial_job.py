"""Prove that a job on a cluster sees its GPU, by running a tiny one in each pool. It is spare, so it stops nobody."""

import time

from fairgpu import wire
from fairgpu.cli.commands.doctor.installation import Installation, Verdict, Verdicts, ok, problem, skipped, warning
from fairgpu.client import Client
from fairgpu.errors import BadInput, Forbidden

LONGEST_QUEUED = 5.0
LONGEST_START = 60.0

_PROBE = """PATH=$PATH:/usr/bin:/bin:/usr/local/nvidia/bin
if command -v nvidia-smi >/dev/null; then nvidia-smi -L 2>&1 || echo "driver fails"
elif [ -e /dev/nvidiactl ]; then echo "no libraries"
elif [ ! -e /proc/driver/nvidia ] && [ ! -e /sys/module/nvidia ]; then echo "no driver"
fi"""
_RUNTIME = (
    "Put `runtimeClassName: nvidia` under `spec` in the file of kubernetes.pod_template, and restart the server. "
    "If `kubectl get runtimeclass nvidia` finds none, install NVIDIA's container toolkit or GPU Operator first."
)


def sees_its_gpu(setup: Installation) -> Verdicts:
    if not (client := setup.client) or not setup.info or not setup.info["cluster"]:
        return
    nodes = [node for node in client.nodes() if node["gpus"]]
    for pool in sorted({node["pool"] for node in nodes}):
        if not any(node["pool"] == pool and node["state"] == "ready" and node["free_gpus"] >= 1 for node in nodes):
            yield skipped(f"No GPU of the pool {pool} is free for a trial job. Check again when one is.")
            continue
        try:
            job = _submit(client, pool)
        except (BadInput, Forbidden) as error:
            yield skipped(f"A trial job in the pool {pool} was refused: {str(error).rstrip('.')}.")
        else:
            job = _await_end(client, job)
            yield verdict(job, b"".join(client.logs(job["id"])).decode(errors="replace") if job["ended"] else "")


def _submit(client: Client, pool: str) -> wire.Job:
    """Someone who may spend several budgets has no default one, so use the first that accepts the job."""
    refusals = []
    for budget in (None, *(each["path"] for each in client.budgets() if each["leaf"])):
        try:
            return client.submit(
                ["/bin/sh", "-c", _PROBE],
                name="doctor",
                budget=budget,
                pool=pool,
                gpus=1,
                min_runtime=0,
                timeout=60,
                requeue=False,
                inherit_env=False,
            )
        except (BadInput, Forbidden) as error:
            refusals.append(error)
    raise refusals[0]


def _await_end(client: Client, job: wire.Job) -> wire.Job:
    """Return the job as it was last seen. One that has not ended is cancelled, even after Ctrl-C."""
    began = time.monotonic()
    try:
        while not job["ended"]:
            if time.monotonic() > began + (LONGEST_QUEUED if job["state"] == "queued" else LONGEST_START):
                break
            time.sleep(0.25)
            job = client.job(job["id"])
    finally:
        if not job["ended"]:
            client.cancel(job["id"])
    return job


def verdict(job: wire.Job, output: str) -> Verdict:
    slots = [slot for attempt in job["attempts"] for slot in attempt["slots"]]
    trial = f"Trial job {job['id']} " + (f"on {slots[-1]['node']}" if slots else f"in the pool {job['pool']}")
    reason, lines = (job["reason"] or job["state"]).rstrip("."), output.splitlines()
    if job["state"] == "failed":
        return problem(f"{trial} failed: {reason}.", "Fix that, and check again.")
    if job["state"] in ("starting", "running"):
        return warning(f"{trial} took too long, and was cancelled: {reason}.", "Check again: a first pull is slow.")
    if job["state"] != "succeeded":
        return skipped(f"{trial} did not get to run: {reason}.")
    if "driver fails" in lines:
        return problem(f"{trial} cannot use its GPU: nvidia-smi says {lines[0]!r}.", "Repair or reboot that node.")
    if any(line.startswith("GPU ") for line in lines):
        return ok(f"{trial} sees its GPU.")
    if "no libraries" in lines:
        remedy = f"{_RUNTIME} If the image or the template sets NVIDIA_DRIVER_CAPABILITIES, it needs compute,utility."
        return warning(f"{trial} has the GPU's device files, but no nvidia-smi, so CUDA may be missing too.", remedy)
    if "no driver" in lines:
        return problem(
            f"{trial} sees no GPU, and no NVIDIA driver either, so the node's GPUs may be only a number.",
            f"Install the driver, until `nvidia-smi` works on the node. If it does already: {_RUNTIME}",
        )
    return problem(f"{trial} is charged for a GPU that it cannot see.", _RUNTIME)
