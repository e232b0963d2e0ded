"""Turns XIDs, lost GPUs and leftover memory into faults, which open repairs."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from fairgpu.health.faults import Fault, ReportFault, Xids
from fairgpu.telemetry.readings import Holders, Reading
from fairgpu.units import format_size

LEAST_LEFTOVER = 1 << 30  # A desktop is unlikely to grow by this much.
LEFTOVER_ROUNDS = 5


class Faults:
    """Reports a GPU's faults against its node. Any thread may use it."""

    def __init__(self, report: ReportFault, xids: Xids, holders: Holders) -> None:
        self._report, self._xids = report, xids
        self.holders = holders  # This is replaced in every round.

    def xid(self, gpu: Reading, xid: int) -> None:
        if xid in self._xids.fatal | self._xids.drain:
            self.found(gpu, "xid", f"reported XID {xid}", xid in self._xids.fatal)

    def found(self, gpu: Reading, source: str, what: str, fatal: bool = False) -> None:
        if (slots := self.holders.slots(gpu)) is not None:
            name = gpu.gpu if gpu.index is None else gpu.index
            self._report(Fault(gpu.node, source, f"GPU {name} {what}", fatal, slots))


@dataclass(slots=True)
class _Memory:
    before: float | None = None  # So much was in use when no job held the GPU.
    left: float | None = None  # This is the least that has been in use since a job's last reading.
    pod: tuple[str, str] | None = None  # This was that job's pod.
    rounds: int = 0


class Leftovers:
    """Finds GPU memory that appeared during an attempt and outlasts it. Memory that was there before is ignored."""

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._gpus: dict[tuple[str, str], _Memory] = {}

    def review(self, readings: Iterable[Reading], holders: Holders, ours: Container[str] | None) -> None:
        """Memory on a GPU that is not among `ours` may be an outsider's. On a cluster, a pod's name tells that."""
        seen = {(r.node, r.gpu): r for r in readings if "memory_used" in r.signals}
        self._gpus = {key: memory for key, memory in self._gpus.items() if key[0] in holders.nodes}
        for key, reading in seen.items():
            held = bool(holders.of(reading))
            known = self._gpus.get(key, _Memory()) if held or ours is None or reading.gpu in ours else _Memory()
            self._gpus[key] = self._next(known, reading, held)

    def _next(self, memory: _Memory, reading: Reading, held: bool) -> _Memory:
        used = reading.signals["memory_used"]
        if held:
            return _Memory(memory.before, used, reading.pod)
        if reading.pod:  # The exporter has not caught up, or this is someone else's pod.
            return memory if reading.pod == memory.pod else _Memory()
        if memory.before is None or memory.left is None:
            return _Memory(used)
        left = min(memory.left, used)
        if left - memory.before < LEAST_LEFTOVER:
            return _Memory(used)
        if memory.rounds + 1 < LEFTOVER_ROUNDS:
            return replace(memory, left=left, rounds=memory.rounds + 1)
        size = format_size(round(left - memory.before))
        self._faults.found(reading, "memory", f"still holds {size} of memory from a job that has ended")
        return _Memory(used)
