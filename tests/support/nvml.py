"""A stand-in for NVML's library under the real binding, for a whole server: `python nvml.py FOLDER serve ...`.

It has four GPUs. A file FOLDER/GPU.PID lists that process for as long as it lives. The file holds its memory in MiB,
and perhaps `graphics`, or `stale` if it is still listed after it has died. FOLDER/kmsg is the kernel's log.
"""

import ctypes
import sys
from pathlib import Path

import pynvml

GPUS = 4


def index(device):
    return ctypes.cast(device, ctypes.c_void_p).value - 1


class Driver:
    """Its methods have the names and arguments of nvml.h."""

    def __init__(self, folder):
        self.folder = folder

    def install(self):
        def function(name):
            call = getattr(self, name, lambda *_: pynvml.NVML_ERROR_NOT_SUPPORTED)
            return lambda *arguments: call(*arguments) or pynvml.NVML_SUCCESS

        pynvml._LoadNvmlLibrary, pynvml._nvmlGetFunctionPointer = lambda: None, function

    def listed(self, device):
        for file in self.folder.glob(f"{index(device)}.*"):
            pid, words = int(file.suffix[1:]), file.read_text().split()
            if words and ("stale" in words or Path(f"/proc/{pid}").exists()):
                yield pid, int(words[0]) << 20, "graphics" in words

    def fill(self, device, count, out, graphics):
        found = [(pid, memory) for pid, memory, draws in self.listed(device) if draws == graphics]
        room, count._obj.value = count._obj.value, len(found)
        if len(found) > room:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for place, (pid, memory) in enumerate(found):
            out[place].pid, out[place].usedGpuMemory = pid, memory
        return None

    def nvmlInitWithFlags(self, flags):
        pass

    def nvmlShutdown(self):
        pass

    def nvmlDeviceGetCount_v2(self, out):
        out._obj.value = GPUS

    def nvmlDeviceGetHandleByIndex_v2(self, number, out):
        ctypes.c_void_p.from_buffer(out._obj).value = number.value + 1

    def nvmlDeviceGetHandleByUUID(self, uuid, out):
        ctypes.c_void_p.from_buffer(out._obj).value = int(uuid.value[4:]) + 1

    def nvmlDeviceGetPciInfo_v3(self, device, out):
        out._obj.bus = index(device)

    def nvmlDeviceGetMinorNumber(self, device, out):
        out._obj.value = index(device)

    def nvmlDeviceGetUUID(self, device, out, size):
        out.value = b"GPU-%d" % index(device)

    def nvmlDeviceGetUtilizationRates(self, device, out):
        out._obj.gpu = 90 * any(self.listed(device))

    def nvmlDeviceGetMemoryInfo_v2(self, device, out):
        out._obj.used, out._obj.total = sum(memory for _, memory, _ in self.listed(device)), 80 << 30

    def nvmlDeviceGetComputeRunningProcesses_v3(self, device, count, out):
        return self.fill(device, count, out, graphics=False)

    def nvmlDeviceGetGraphicsRunningProcesses_v3(self, device, count, out):
        return self.fill(device, count, out, graphics=True)


if __name__ == "__main__":
    from fairgpu.__main__ import main
    from fairgpu.telemetry import kernel_log

    Driver(folder := Path(sys.argv.pop(1))).install()
    kernel_log.PATH = str(folder / "kmsg")
    main()
