"""Describe this machine as a node."""

import os
import re
import socket
import uuid
from dataclasses import replace

from fairgpu.errors import BadInput
from fairgpu.executors.base import NodeSeen

MAX_FAKE_GPUS = 1024
_WITHOUT_GPUS = "To try fairgpu without GPUs, add --fake-gpus N."


def this_machine(fake_gpus: int | None) -> NodeSeen:
    name = socket.gethostname()
    return NodeSeen(
        name=name,
        pool="default",
        gpus=installed_gpus() if fake_gpus is None else _fake_gpus(name, fake_gpus),
        cpus=len(os.sched_getaffinity(0)),
        memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    )


def managing(node: NodeSeen, option: str | None, configured: str | None) -> NodeSeen:
    """Keep to the GPUs that `--gpus` names, or else the configuration, or else CUDA_VISIBLE_DEVICES."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if node.gpus[0].startswith("FAKE-") and not re.match(r"\s*([0-9]|FAKE-)", visible or ""):
        visible = None  # The variable names real GPUs, or hides them all.
    sources = {"--gpus": option, "`gpus` in the configuration": configured, "CUDA_VISIBLE_DEVICES": visible}
    for source, names in sources.items():
        if names is not None:
            chosen = {_index(name.strip(), node.gpus, source) for name in names.split(",")}
            return replace(node, unmanaged=frozenset(range(len(node.gpus))) - chosen)
    return node


def _index(name: str, gpus: tuple[str, ...], source: str) -> int:
    """As in CUDA, the beginning of a UUID will do if only one GPU's begins so."""
    found = [i for i, gpu in enumerate(gpus) if name in (str(i), gpu)]
    found = found or [i for i, gpu in enumerate(gpus) if "-" in name and gpu.lower().startswith(name.lower())]
    if len(found) != 1:
        problem = f"names {name[:60]!r}, which is not one GPU of this machine" if name else "has a blank for a GPU"
        raise BadInput(
            f"{source} {problem}. Give indices from 0 to {len(gpus) - 1} or UUIDs, as in `nvidia-smi -L`, "
            "with commas between them. Leave it out to manage every GPU."
        )
    return found[0]


def _fake_gpus(host: str, count: int) -> tuple[str, ...]:
    if not 1 <= count <= MAX_FAKE_GPUS:
        raise BadInput(f"--fake-gpus must be between 1 and {MAX_FAKE_GPUS}, not {count}.")
    return tuple(f"FAKE-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{host}')}" for index in range(count))


def installed_gpus() -> tuple[str, ...]:
    import pynvml

    try:
        gpus = _uuids_in_bus_order()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            raise BadInput(f"Found no NVIDIA driver on this machine ({error}). {_WITHOUT_GPUS}") from error
        # Skipping one unreadable GPU could shift the indices of the others.
        raise BadInput(
            f"The NVIDIA driver could not list the GPUs ({error}). Check that nvidia-smi works. {_WITHOUT_GPUS}"
        ) from error
    if not gpus:
        raise BadInput(f"The NVIDIA driver found no GPU on this machine. {_WITHOUT_GPUS}")
    return gpus


def _uuids_in_bus_order() -> tuple[str, ...]:
    """The order in which CUDA numbers GPUs under CUDA_DEVICE_ORDER=PCI_BUS_ID."""
    import pynvml

    pynvml.nvmlInit()
    try:
        found = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
            pci = pynvml.nvmlDeviceGetPciInfo(device)
            found.append((pci.domain, pci.bus, pci.device, index, pynvml.nvmlDeviceGetUUID(device)))
        return tuple(gpu[-1] for gpu in sorted(found))
    finally:
        pynvml.nvmlShutdown()
