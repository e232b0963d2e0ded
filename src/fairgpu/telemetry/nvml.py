"""This machine's GPUs, through the driver. One thread makes every call, since a sick GPU can hang any of them."""

import ctypes
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

import pynvml

from fairgpu.telemetry.gpu_faults import Faults
from fairgpu.telemetry.kernel_log import Address
from fairgpu.telemetry.readings import Listed, Reading

TURN = 250  # So many milliseconds are spent waiting for an XID before looking for other work.

_GPM = {
    "sm_activity": pynvml.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy": pynvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_activity": pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "memory_bandwidth": pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
}
# Newer drivers say in this field that a GPU needs a reset or a reboot. Old bindings have no names for these numbers.
_RECOVERY_ACTION, _RESETS = 230, (1, 2, 4, 6, 7)
_DRIVER_GONE = (pynvml.NVML_ERROR_UNINITIALIZED, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


class Nvml:
    name = "NVML"

    def __init__(self, node: str, uuids: Sequence[str], faults: Faults) -> None:
        # While this is False the driver is closed, since a GPU cannot be reset while anyone has it open.
        self.wanted = True
        self.with_gpm = True  # GPM averages between two samples, so only a full round takes one.
        self._gpus = [Reading(node, uuid, index) for index, uuid in enumerate(uuids)]
        self.at_address: dict[Address, Reading] = {}  # It outlasts a session, since a lost GPU tells no address.
        self._faults = faults
        self._requests: SimpleQueue[Future[list[Reading]]] = SimpleQueue()
        threading.Thread(target=self._run, name="nvml", daemon=True).start()

    def read(self) -> list[Reading]:
        request: Future[list[Reading]] = Future()
        self._requests.put(request)
        return request.result()

    def interrupt(self) -> None:
        """A call into the driver cannot be interrupted."""

    def _run(self) -> None:
        while True:
            request: Future[list[Reading]] | None = self._requests.get()
            try:
                with ExitStack() as stack:
                    session = _Session(stack, self._gpus, self._faults, self.at_address) if self.wanted else None
                    while session and self.wanted:
                        if request:
                            request.set_result([device.read(self.with_gpm) for device in session.devices])
                        request = None
                        with suppress(Empty):
                            request = self._requests.get(timeout=0 if session.listen() else TURN / 1000)
                if request:
                    request.set_result([])
            except Exception as error:
                if request:
                    request.set_exception(error)


class _Session:
    def __init__(
        self, stack: ExitStack, gpus: list[Reading], faults: Faults, at_address: dict[Address, Reading]
    ) -> None:
        pynvml.nvmlInit()
        stack.callback(_quietly, pynvml.nvmlShutdown)
        self._events = _quietly(pynvml.nvmlEventSetCreate)
        if self._events is not None:
            stack.callback(_quietly, pynvml.nvmlEventSetFree, self._events)
        self._faults = faults
        self.devices = [_Device(stack, gpu, self._events, faults, at_address) for gpu in gpus]

    def listen(self) -> bool:
        """Wait briefly for an XID. Returns False if no GPU can report one."""
        if not any(device.listening for device in self.devices):
            return False
        try:
            event = pynvml.nvmlEventSetWait_v2(self._events, TURN)
        except pynvml.NVMLError as error:
            return bool(error.value == pynvml.NVML_ERROR_TIMEOUT)
        for device in self.devices:  # Devices are matched by handle, since a lost GPU no longer tells its UUID.
            if event.eventType == pynvml.nvmlEventTypeXidCriticalError and device.has(event.device):
                self._faults.xid(device.gpu, event.eventData)
        return True


class _Device:
    def __init__(
        self, stack: ExitStack, gpu: Reading, events: Any, faults: Faults, at_address: dict[Address, Reading]
    ) -> None:
        self.gpu, self.listening = gpu, False
        self._stack, self._events, self._faults = stack, events, faults
        self._at_address = at_address
        self._handle: Any = None
        self._samples: list[Any] = []  # GPM computes its metrics between two samples.
        self._sampled = False
        self._reported: set[str] = set()

    def has(self, handle: Any) -> bool:
        return self.listening and _address(handle) == _address(self._handle)

    def read(self, with_gpm: bool) -> Reading:
        signals: dict[str, float] = {}
        if self._handle is None and not self._open():
            return self.gpu
        if (rates := self._ask(pynvml.nvmlDeviceGetUtilizationRates)) is not None and rates.gpu <= 100:
            signals["busy"] = rates.gpu / 100
        # The first version of this call counts what the driver reserves as used, but old drivers have no other.
        memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        memory = memory or self._ask(pynvml.nvmlDeviceGetMemoryInfo)
        if memory and memory.used <= memory.total:
            signals["memory_used"] = memory.used
        for field in self._ask(pynvml.nvmlDeviceGetFieldValues, [_RECOVERY_ACTION]) or ():
            if field.nvmlReturn == pynvml.NVML_SUCCESS and field.value.uiVal in _RESETS:
                self._report("needs a reset", fatal=False)
        if with_gpm and self._faults.holders.slots(self.gpu) is not None:
            signals |= self._gpm()
        return replace(self.gpu, signals=signals, processes=self._processes())

    def _processes(self) -> tuple[Listed, ...] | None:
        """The clients of an MPS server have a list of their own."""
        if (compute := self._list("Compute")) is None:
            return None
        graphics = self._list("Graphics") or []
        drawing = {process.pid for process in graphics}
        memory = {each.pid: each.usedGpuMemory for each in (*graphics, *(self._list("MPSCompute") or []), *compute)}
        return tuple(Listed(pid, used, pid in drawing) for pid, used in memory.items())

    def _list(self, kind: str) -> list[Any] | None:
        """Old drivers have only the second version of this call, and old bindings only the third."""
        calls = (getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v{version}", None) for version in (3, 2))
        return next((found for call in calls if call and (found := self._ask(call)) is not None), None)

    def _open(self) -> bool:
        try:
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(self.gpu.uuid)
        except pynvml.NVMLError as error:
            if error.value in _DRIVER_GONE:
                raise
            # This call says "lost" if any GPU is lost, so it is no reason to stop a job.
            if error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_NOT_FOUND):
                self._report("cannot be found by the driver", fatal=False)
            return False
        self._reported.clear()
        if pci := _quietly(pynvml.nvmlDeviceGetPciInfo, self._handle):
            self._at_address[pci.domain, pci.bus, pci.device] = self.gpu
        with suppress(pynvml.NVMLError):
            if self._events is not None:
                pynvml.nvmlDeviceRegisterEvents(self._handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
                self.listening = True
        with suppress(pynvml.NVMLError):
            for _ in range(2 if pynvml.nvmlGpmQueryDeviceSupport(self._handle).isSupportedDevice else 0):
                self._samples.append(pynvml.nvmlGpmSampleAlloc())
                self._stack.callback(_quietly, pynvml.nvmlGpmSampleFree, self._samples[-1])
        return True

    def _gpm(self) -> dict[str, float]:
        if len(self._samples) < 2:
            return {}
        self._samples.reverse()
        had, self._sampled = self._sampled, self._ask(pynvml.nvmlGpmSampleGet, self._samples[1]) is not None
        if not (had and self._sampled):
            return {}
        query = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM), *self._samples)
        for metric, id in zip(query.metrics, _GPM.values(), strict=False):
            metric.metricId = id
        if _quietly(pynvml.nvmlGpmMetricsGet, query) is None:
            return {}
        return {
            signal: metric.value / 100
            for signal, metric in zip(_GPM, query.metrics, strict=False)
            if metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= metric.value <= 100
        }

    def _ask(self, call: Any, *arguments: Any) -> Any:
        """Return None for any failure. Few are the GPU's fault, since NVML can fail in a container on a sound host."""
        try:
            return call(self._handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value in _DRIVER_GONE:
                raise
            if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
                self._report("has fallen off the bus", fatal=True)
            elif error.value == pynvml.NVML_ERROR_RESET_REQUIRED:
                self._report("needs a reset", fatal=False)
            return None

    def _report(self, what: str, fatal: bool) -> None:
        if what not in self._reported:
            self._reported.add(what)
            self._faults.found(self.gpu, "gpu", what, fatal)


def _quietly(call: Any, *arguments: Any) -> Any:
    with suppress(pynvml.NVMLError):
        return call(*arguments)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
