"""Checks of what jobs run on: this machine's GPUs, or a cluster."""

import os
from contextlib import suppress
from pathlib import Path

from fairgpu.cli.commands.doctor.installation import Installation, Verdicts, from_error, ok, skipped, warning
from fairgpu.errors import FairgpuError
from fairgpu.executors.local import machine
from fairgpu.units import count


def gpus(setup: Installation) -> Verdicts:
    if setup.info and setup.info["fake_gpus"]:
        yield warning("The server's GPUs are fake.", "For real work, start it without --fake-gpus.")
        return
    if not setup.runs_jobs_here:
        return
    try:
        found = machine.installed_gpus()
    except FairgpuError as error:
        yield from_error(error, "Install or reload the NVIDIA driver, until `nvidia-smi` lists the GPUs.")
        return
    if off := _without_persistence(found):
        yield warning(
            f"Persistence mode is off on {count(off, 'GPU')}, so a job may wait seconds for the driver to load.",
            "Run `systemctl enable --now nvidia-persistenced`, or `nvidia-smi -pm 1` at every boot.",
        )
    if setup.multi_user and not Path("/dev/nvidia-uvm").exists():
        yield warning(
            "/dev/nvidia-uvm is missing. CUDA would make it through a setuid program, which jobs may not use.",
            "Run `nvidia-modprobe -u -c 0` at every boot.",
        )
    yield ok(f"NVML lists {count(len(found), 'GPU')}.")


def _without_persistence(uuids: tuple[str, ...]) -> int:
    import pynvml

    off = 0
    with suppress(pynvml.NVMLError):  # Not every GPU has this mode.
        pynvml.nvmlInit()
        try:
            for index in range(len(uuids)):
                off += not pynvml.nvmlDeviceGetPersistenceMode(pynvml.nvmlDeviceGetHandleByIndex(index))
        finally:
            pynvml.nvmlShutdown()
    return off


def kubernetes(setup: Installation) -> Verdicts:
    if not setup.on_kubernetes:
        return
    from fairgpu.config import load_config
    from fairgpu.executors.kubernetes import Settings, check_installed

    settings = load_config(setup.config).kubernetes if setup.config else None
    if not setup.kubeconfig and not (settings and "KUBERNETES_SERVICE_HOST" in os.environ):
        yield skipped("Give --kubeconfig to have the server's rights checked.")
        return
    check_installed()
    from fairgpu.executors.kubernetes.access import check_access, find_cluster

    settings = settings or Settings()
    check_access(find_cluster(setup.kubeconfig), "doctor", settings)
    yield ok(f"The credentials have every right that the server needs in the namespace {settings.namespace}.")
