"""NVML, through the real binding with only the driver's library replaced."""

import ctypes
import queue
import threading
from collections import Counter
from pathlib import Path

import pynvml
import pytest

from fairgpu.executors.base import AttemptId, NodeSeen
from fairgpu.health.faults import Fault, Xids
from fairgpu.telemetry import nvml
from fairgpu.telemetry.gpu_users import Users
from fairgpu.telemetry.readings import Rank
from fairgpu.telemetry.sampling import Gpus
from fairgpu.telemetry.settings import Telemetry
from tests.support.waiting import eventually

JOB = AttemptId(1, 1)
NODE = NodeSeen("host", "default", ("GPU-1", "GPU-2"), 1, 1)
PLAIN = {"busy": 0.9, "memory_used": 5 << 30}
GPM = {"sm_activity": 0.8, "sm_occupancy": 0.3, "tensor_activity": 0.5, "memory_bandwidth": 0.25}


def address(pointer):
    return ctypes.cast(pointer, ctypes.c_void_p).value


def point(pointer, at):
    ctypes.c_void_p.from_buffer(pointer).value = at


class Driver:
    """Its methods have the names and arguments of nvml.h. A job holds the second of its two GPUs."""

    def __init__(self):
        self.errors, self.calls, self.faults = {}, Counter(), []
        self.metrics = {2: 80, 3: 30, 5: 50, 10: 25}  # by nvmlGpmMetricId_t
        self.events, self.registered, self.taken = queue.SimpleQueue(), set(), []
        self.managed, self.recovery = NODE.gpus, {}
        self.unstuck = threading.Event()
        self.unstuck.set()
        self.watch(Telemetry())

    def watch(self, settings):
        self.gpus = Gpus(settings, self.faults.append, Xids(), Users(NODE, Path(), 1 << 30), use_nvml=True)

    def read(self):
        readings = self.gpus.read({"host": self.managed}, [Rank(JOB, 0, "host", (1,))]).readings
        return readings[JOB][0].signals if readings else None

    def function(self, name):
        if self.errors.get(name) == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND or not hasattr(self, name):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

        def call(*arguments):
            self.calls[name] += 1
            return self.errors.get(name) or getattr(self, name)(*arguments) or pynvml.NVML_SUCCESS

        return call

    def nvmlInitWithFlags(self, flags):
        pass

    def nvmlShutdown(self):
        pass

    def nvmlDeviceGetHandleByUUID(self, uuid, out):
        point(out._obj, int(uuid.value[4:]))

    def nvmlDeviceGetUtilizationRates(self, device, out):
        self.unstuck.wait()
        out._obj.gpu, out._obj.memory = 45 * address(device), 77

    def nvmlDeviceGetMemoryInfo_v2(self, device, out):
        assert out._obj.version == ctypes.sizeof(out._obj) | 2 << 24
        self.nvmlDeviceGetMemoryInfo(device, out)

    def nvmlDeviceGetMemoryInfo(self, device, out):
        out._obj.used, out._obj.total = 5 << 30, 80 << 30

    def nvmlDeviceGetFieldValues(self, device, count, out):
        assert out._obj[0].fieldId == pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
        out._obj[0].value.uiVal = self.recovery.get(address(device), 0)

    def nvmlGpmQueryDeviceSupport(self, device, out):
        out._obj.isSupportedDevice = bool(self.metrics)

    def nvmlGpmSampleAlloc(self, out):
        point(out._obj, self.calls["nvmlGpmSampleAlloc"])

    def nvmlGpmSampleFree(self, sample):
        pass

    def nvmlGpmSampleGet(self, device, sample):
        self.taken.append((address(device), address(sample)))

    def nvmlGpmMetricsGet(self, out):
        query = out._obj
        of_this_gpu = [sample for device, sample in self.taken if device == self.taken[-1][0]]
        assert query.version == 1 and [address(query.sample1), address(query.sample2)] == of_this_gpu[-2:]
        for metric in query.metrics[: query.numMetrics]:
            metric.value = self.metrics.get(metric.metricId, 0)
            metric.nvmlReturn = 0 if metric.metricId in self.metrics else pynvml.NVML_ERROR_NOT_SUPPORTED

    def nvmlEventSetCreate(self, out):
        point(out._obj, 99)

    def nvmlEventSetFree(self, events):
        pass

    def nvmlDeviceRegisterEvents(self, device, types, events):
        self.registered.add((address(device), types.value, address(events)))

    def nvmlEventSetWait_v2(self, events, out, timeout):
        try:
            device, out._obj.eventData = self.events.get(timeout=timeout.value / 1000)
        except queue.Empty:
            return pynvml.NVML_ERROR_TIMEOUT
        out._obj.device, out._obj.eventType = ctypes.cast(device, pynvml.c_nvmlDevice_t), 8
        return None


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", driver.function)
    monkeypatch.setattr(nvml, "TURN", 5)
    yield driver
    driver.unstuck.set()
    driver.gpus.nvml.wanted = False
    assert driver.gpus.nvml.read() == []


def test_gpm_needs_two_samples_and_a_metric_that_fails_is_unknown(driver):
    assert [driver.read() for _ in range(3)] == [PLAIN, PLAIN | GPM, PLAIN | GPM]
    driver.metrics = {2: 80, 3: float("nan")}
    assert driver.read() == PLAIN | {"sm_activity": 0.8}


def test_a_gpu_without_gpm_gives_busy_and_memory(driver):
    driver.metrics = {}
    assert driver.read() == driver.read() == PLAIN
    assert not driver.calls["nvmlGpmSampleAlloc"]


@pytest.mark.parametrize(
    ("call", "error", "unknown"),
    [
        ("nvmlGpmQueryDeviceSupport", "FUNCTION_NOT_FOUND", GPM),
        ("nvmlGpmSampleAlloc", "MEMORY", GPM),
        ("nvmlGpmSampleGet", "NO_PERMISSION", GPM),
        ("nvmlGpmMetricsGet", "NOT_SUPPORTED", GPM),
        ("nvmlDeviceGetMemoryInfo_v2", "FUNCTION_NOT_FOUND", []),
        ("nvmlDeviceGetUtilizationRates", "NOT_SUPPORTED", ["busy"]),
        ("nvmlDeviceGetUtilizationRates", "UNKNOWN", ["busy"]),
        ("nvmlDeviceGetHandleByUUID", "UNKNOWN", PLAIN | GPM),
        ("nvmlEventSetCreate", "UNKNOWN", []),
        ("nvmlDeviceRegisterEvents", "NOT_SUPPORTED", []),
        ("nvmlEventSetWait_v2", "UNKNOWN", []),
    ],
)
def test_a_failing_call_costs_only_its_own_signals_and_is_no_fault(driver, call, error, unknown):
    driver.errors[call] = getattr(pynvml, f"NVML_ERROR_{error}")
    driver.read()
    assert driver.read() == {name: value for name, value in (PLAIN | GPM).items() if name not in unknown}
    assert driver.faults == []


def test_an_xid_is_put_down_to_its_gpu_unless_it_is_the_applications(driver):
    driver.read()
    assert driver.registered == {(1, 8, 99), (2, 8, 99)}
    for event in [(1, 13), (1, 31), (2, 79)]:
        driver.events.put(event)
    assert eventually(lambda: driver.faults) == [Fault("host", "xid", "GPU 1 reported XID 79", True, (1,))]


@pytest.mark.parametrize(
    ("call", "error", "fatal"),
    [
        ("nvmlDeviceGetUtilizationRates", "GPU_IS_LOST", True),
        ("nvmlDeviceGetUtilizationRates", "RESET_REQUIRED", False),
        ("nvmlDeviceGetHandleByUUID", "GPU_IS_LOST", False),
    ],
)
def test_a_lost_gpu_is_reported_once(driver, call, error, fatal):
    driver.errors[call] = getattr(pynvml, f"NVML_ERROR_{error}")
    assert "busy" not in driver.read() | driver.read()
    assert [(fault.gpus, fault.fatal) for fault in driver.faults] == [((0,), fatal), ((1,), fatal)]


def test_a_gpu_for_which_the_driver_asks_a_reset_is_reported_though_no_xid_came(driver):
    driver.recovery = {1: pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P, 2: pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET}
    driver.read(), driver.read()
    assert driver.faults == [Fault("host", "gpu", "GPU 1 needs a reset", False, (1,))]


def test_an_unmanaged_gpu_has_no_faults(driver):
    driver.managed = ("", "GPU-2")
    driver.read()
    for event in [(1, 79), (2, 48)]:
        driver.events.put(event)
    assert eventually(lambda: driver.faults) == [Fault("host", "xid", "GPU 1 reported XID 48", True, (1,))]


def test_a_gpu_that_needed_a_reset_and_is_then_lost_stops_its_job(driver):
    for error in (pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_GPU_IS_LOST):
        driver.errors["nvmlDeviceGetUtilizationRates"] = error
        driver.read()
    assert [fault.fatal for fault in driver.faults if fault.gpus == (0,)] == [False, True]


def test_the_driver_is_let_go_for_a_repair_and_opened_again_after_a_reload(driver):
    driver.read()
    driver.gpus.nvml.wanted = False
    eventually(lambda: driver.calls["nvmlShutdown"])
    assert (driver.calls["nvmlGpmSampleFree"], driver.calls["nvmlEventSetFree"], driver.read()) == (4, 1, None)
    driver.gpus.nvml.wanted = True
    for call in ("nvmlInitWithFlags", "nvmlDeviceGetUtilizationRates"):
        driver.errors = {call: pynvml.NVML_ERROR_DRIVER_NOT_LOADED}
        assert driver.read() is None
    driver.errors = {}
    assert (driver.read(), driver.faults) == (PLAIN, [])


def test_a_call_that_hangs_is_unknown_and_is_not_piled_upon(driver):
    driver.watch(Telemetry(every=100))
    driver.unstuck.clear()
    assert [driver.read() for _ in range(3)] == [None] * 3
    assert driver.calls["nvmlDeviceGetUtilizationRates"] <= 1
    driver.unstuck.set()
    eventually(lambda: driver.read() == PLAIN | GPM)
