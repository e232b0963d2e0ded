"""Describe this machine as a node."""

import os
import socket
import uuid

from fairgpu.errors import BadInput
from fairgpu.executors.base import NodeSeen

MAX_FAKE_GPUS = 1024
_WITHOUT_GPUS = "To try fairgpu without GPUs, add --fake-gpus N."


def this_machine(fake_gpus: int | None) -> NodeSeen:
    name = socket.gethostname()
    return NodeSeen(
        name=name,
        pool="default",
        gpus=_real_gpus() if fake_gpus is None else _fake_gpus(name, fake_gpus),
        cpus=len(os.sched_getaffinity(0)),
        memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    )


def _fake_gpus(host: str, count: int) -> tuple[str, ...]:
    if not 1 <= count <= MAX_FAKE_GPUS:
        raise BadInput(f"--fake-gpus must be between 1 and {MAX_FAKE_GPUS}, not {count}.")
    return tuple(f"FAKE-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{host}')}" for index in range(count))


def _real_gpus() -> tuple[str, ...]:
    _refuse_hidden(gpus := installed_gpus())
    return gpus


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


def _refuse_hidden(gpus: tuple[str, ...]) -> None:
    """NVML ignores CUDA_VISIBLE_DEVICES, so we would hand out GPUs that the server was meant to leave alone."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return
    named = {word.strip() for word in visible.split(",")}
    if not all(str(index) in named or gpu in named for index, gpu in enumerate(gpus)):
        raise BadInput(
            f"CUDA_VISIBLE_DEVICES={visible!r} hides some of this machine's {len(gpus)} GPUs, but the server "
            "schedules all of them. Unset it, or run the server in a container that has only the GPUs to share."
        )
