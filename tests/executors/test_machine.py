"""GPU discovery, through the real binding with only the driver's library replaced."""

import socket

import pynvml
import pytest

from fairgpu.errors import BadInput
from fairgpu.executors.local import this_machine
from fairgpu.executors.local.machine import managing


@pytest.fixture
def driver(monkeypatch):
    """Install a driver with GPUs on these (domain, bus) addresses, some of whose calls return an error code."""

    def install(addresses, **failures):
        def count(out):
            out._obj.value = len(addresses)

        def handle(index, _):
            chosen[:] = addresses[index.value]

        def pci(_, out):
            out._obj.domain, out._obj.bus = chosen

        def uuid(_, out, size):
            out.value = b"GPU-%d-%d" % tuple(chosen)

        def function(name):
            call = calls.get(name, lambda *_: None)
            return lambda *arguments: failures.get(name) or call(*arguments) or pynvml.NVML_SUCCESS

        chosen = []
        calls = {
            "nvmlDeviceGetCount_v2": count,
            "nvmlDeviceGetHandleByIndex_v2": handle,
            "nvmlDeviceGetPciInfo_v3": pci,
            "nvmlDeviceGetUUID": uuid,
        }
        monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", function)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


def test_fake_gpus_are_distinct_and_the_same_after_a_restart():
    node = this_machine(8)
    assert (node.name, node.pool, len(set(node.gpus))) == (socket.gethostname(), "default", 8)
    assert node.cpus >= 1 and node.memory > 0
    assert this_machine(8).gpus == node.gpus


@pytest.mark.parametrize("count", [-1, 0, 10**9])
def test_a_senseless_number_of_fake_gpus_is_refused(count):
    with pytest.raises(BadInput, match="--fake-gpus"):
        this_machine(count)


def test_gpus_are_in_pci_bus_order(driver):
    driver([(1, 2), (0, 9), (0, 3)])
    assert this_machine(None).gpus == ("GPU-0-3", "GPU-0-9", "GPU-1-2")


@pytest.mark.parametrize(
    ("addresses", "failures", "cause"),
    [
        ([], {}, "no GPU"),
        ([], {"nvmlInitWithFlags": pynvml.NVML_ERROR_LIBRARY_NOT_FOUND}, "no NVIDIA driver"),
        ([], {"nvmlInitWithFlags": pynvml.NVML_ERROR_DRIVER_NOT_LOADED}, "no NVIDIA driver"),
        ([], {"nvmlInitWithFlags": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}, "mismatch"),
        ([(0, 1)], {"nvmlDeviceGetHandleByIndex_v2": pynvml.NVML_ERROR_GPU_IS_LOST}, "GPU is lost"),
    ],
)
def test_without_usable_gpus_the_error_names_the_cause_and_the_flag(driver, addresses, failures, cause):
    driver(addresses, **failures)
    with pytest.raises(BadInput, match=f"{cause}.*--fake-gpus N"):
        this_machine(None)


@pytest.mark.parametrize(
    ("option", "configured", "visible", "unmanaged"),
    [
        (None, None, None, set()),
        (None, None, "2, 0,1", set()),
        (None, None, "1", {0, 2}),
        (None, None, "GPU-0-1,gpu-7", {1}),  # The first UUID is also how the second begins.
        (None, "2", "1", {0, 1}),
        ("0,0", "2", "", {1, 2}),
    ],
)
def test_the_option_goes_before_the_configuration_and_the_environment(
    driver, monkeypatch, option, configured, visible, unmanaged
):
    driver([(0, 1), (0, 12), (7, 3)])
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert managing(this_machine(None), option, configured).unmanaged == unmanaged


@pytest.mark.parametrize("names", ["", "2", "-1", "0,", "0-1", "GPU-", "all"])
def test_a_gpu_that_the_machine_lacks_is_refused(driver, monkeypatch, names):
    driver([(0, 1), (0, 2)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
    for option, source in ((None, "CUDA_VISIBLE_DEVICES"), (names, "--gpus")):
        with pytest.raises(BadInput, match=f"^{source} .*indices from 0 to 1"):
            managing(this_machine(None), option, None)


@pytest.mark.parametrize(("visible", "unmanaged"), [("1", {0}), ("", set()), ("-1", set()), ("GPU-real", set())])
def test_fake_gpus_heed_only_indices_in_the_environment(monkeypatch, visible, unmanaged):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert managing(this_machine(2), None, None).unmanaged == unmanaged
