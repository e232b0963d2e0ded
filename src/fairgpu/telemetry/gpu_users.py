"""Finds who uses each of this machine's GPUs, apart from the jobs that hold it.

An *outsider* is a process that belongs to no job. A *stray* is a job's process on a GPU that the job was not given.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import NamedTuple

from fairgpu.executors.base import AttemptId, NodeSeen
from fairgpu.executors.local.supervision import records
from fairgpu.telemetry import processes
from fairgpu.telemetry.processes import Supervisors, Traced
from fairgpu.telemetry.readings import Holders, Listed, Rank, Reading

BUSY = 0.1
REMEMBER = 300  # While a GPU cannot be read, its last outsider is assumed to stay for this many seconds.
SMALLEST_CONTEXT = 64 << 20  # No CUDA program makes do with less memory.
MOST_FOR_A_SERVICE = 4 << 30
SERVICES = (  # The kernel cuts a process's name to 15 letters.
    *("nvidia-persiste", "nvidia-cuda-mps", "nv-hostengine", "nv-fabricmanage", "dcgm-exporter"),
    *("X", "Xorg", "Xwayland", "gnome-shell", "gnome-remote-de", "kwin_x11", "kwin_wayland", "plasmashell"),
)


class Stray(NamedTuple):
    attempt: AttemptId
    gpu: int
    pid: int
    age: float  # Its process began this many seconds ago.


@dataclass(slots=True)
class Use:
    """What one sample found. GPUs go by the machine's indices."""

    node: str
    # Each GPU maps to those of its users who are known.
    outsiders: dict[int, tuple[str, ...]] = field(default_factory=dict)
    strays: list[Stray] = field(default_factory=list)
    opaque: set[int] = field(default_factory=set)  # An outsider on these GPUs would show only once no job holds them.
    # Other processes add to the signals of these GPUs, which go by `Reading.gpu`.
    mixed_signals: set[str] = field(default_factory=set)
    # No outsider has memory on these GPUs, so any that is in use was left over by a job.
    explained: set[str] = field(default_factory=set)


class Users:
    def __init__(self, node: NodeSeen, home: Path, least_memory: int) -> None:
        self.node, self._home, self._least_memory = node, home, least_memory
        self._all = Holders({node.name: node.gpus}, [], None)
        self._sees_host = processes.sees_host_pids()
        # Each GPU and pid stays here for as long as NVML lists it.
        self._first_seen: dict[tuple[int, int], Traced | None] = {}
        self._held_at: dict[int, float] = {}
        # This has when each GPU's outsiders were last seen, and who they were.
        self._last: dict[int, tuple[float, tuple[str, ...]]] = {}

    def review(self, readings: Iterable[Reading], holders: Holders, ranks: Sequence[Rank], lag: float = 0) -> Use:
        """For `lag` seconds after a GPU was held, its activity may still be the holder's."""
        use, now = Use(self.node.name), time.monotonic()
        gpus = {slots[0]: reading for reading in readings if (slots := self._all.slots(reading))}
        live = {rank.attempt for rank in ranks}
        supervisors = processes.supervisors(self._home, live if any(r.processes for r in gpus.values()) else ())
        earlier, self._first_seen = self._first_seen, {}
        for gpu, reading in gpus.items():
            held_by = {rank.attempt for rank in holders.of(reading)}
            traced = {each: self._trace(gpu, each.pid, supervisors, earlier) for each in reading.processes or ()}
            users = [process for each, process in traced.items() if self._is_work(each, process)]
            unlisted = reading.signals.get("memory_used", 0) - sum(each.memory or 0 for each in traced)
            hidden = unlisted >= self._least_memory or None in users
            strays = [
                p for each, p in traced.items() if p and p.attempt in live - held_by and self._is_stray(each, p, gpu)
            ]
            use.strays += [
                Stray(p.attempt, gpu, p.pid, records.uptime() - p.born)
                for p in strays
                # Two samples agree, so the pid was this process's when NVML listed it.
                if p.attempt and earlier.get((gpu, p.pid)) == p
            ]
            if held_by:
                self._held_at[gpu] = now
                # A job can have a container started for it, whose processes do not descend from its supervisor.
                outsiders = [p for p in users if p and p.attempt is None and not p.in_container]
                found = bool(outsiders)
                if found or strays:
                    use.mixed_signals.add(reading.gpu)
            else:
                outsiders = [p for p in users if p]
                activity = reading.signals.get("busy", reading.signals.get("sm_activity", 0))
                # A driver can go on reporting activity on a GPU whose memory is empty, and which nobody can be using.
                empty = reading.signals.get("memory_used", inf) < SMALLEST_CONTEXT
                busy = activity >= BUSY and not (traced or empty) and now >= self._held_at.get(gpu, -inf) + lag
                found = bool(outsiders) or hidden or busy
            if found:
                self._last[gpu] = now, tuple(sorted({process.user for process in outsiders}))
            elif reading.signals or reading.processes is not None:
                self._last.pop(gpu, None)
            else:
                continue
            if reading.processes is None or hidden or any(p and p.attempt not in held_by for p in users):
                use.opaque.add(gpu)
            if self._is_explained(gpu, reading, traced, live):
                use.explained.add(reading.gpu)
        use.outsiders = {gpu: users for gpu, (at, users) in self._last.items() if now - at < REMEMBER}
        return use

    def _trace(
        self, gpu: int, pid: int, supervisors: Supervisors, earlier: dict[tuple[int, int], Traced | None]
    ) -> Traced | None:
        """The driver may go on listing a process that has died, so a later process with the same pid is ignored."""
        process = processes.trace(pid, supervisors)
        first = earlier.get((gpu, pid), process)
        same = process is not None and first is not None and process.born == first.born
        self._first_seen[gpu, pid] = process if same else first
        return process if same else None

    def _is_work(self, listed: Listed, process: Traced | None) -> bool:
        memory = listed.memory or 0
        if process and process.name in SERVICES:
            return memory >= MOST_FOR_A_SERVICE
        if listed.draws:
            return memory >= self._least_memory
        return not 0 < memory < SMALLEST_CONTEXT  # In a container, some drivers give 0 for every process.

    def _is_stray(self, listed: Listed, process: Traced, gpu: int) -> bool:
        """A job is stopped only on firm evidence. An MPS server or a display that it started may serve others."""
        if process.name in SERVICES or listed.memory == 0 or not self._is_work(listed, process):
            return False
        return self._sees_host or processes.was_pointed_at(process.pid, gpu)

    def _is_explained(
        self, gpu: int, reading: Reading, traced: dict[Listed, Traced | None], live: set[AttemptId]
    ) -> bool:
        """Whether every listed process belonged to an ended job. In a container, NVML may leave out other people's."""
        listed = [self._first_seen[gpu, each.pid] for each, process in traced.items() if self._is_work(each, process)]
        ours = all(process and process.attempt and process.attempt not in live for process in listed)
        return reading.processes is not None and ours and (self._sees_host or bool(listed))
