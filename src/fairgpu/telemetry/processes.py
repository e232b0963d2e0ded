"""Finds the owner of a process that NVML lists. It reads only what /proc shows to everyone."""

import os
import pwd
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fairgpu.executors.base import AttemptId
from fairgpu.executors.local import state_folder
from fairgpu.executors.local.supervision import records
from fairgpu.executors.local.supervision.processes import Process

HOST_NAMESPACE = "pid:[4026531836]"  # The kernel always gives the first pid namespace this number.
MOST_ANCESTORS = 1000

# Each supervisor's pid maps to its attempt, and to when that started.
Supervisors = Mapping[int, tuple[AttemptId, float]]


@dataclass(frozen=True, slots=True)
class Traced:
    pid: int
    born: float  # This is in seconds since the boot. It tells two processes of one pid apart.
    name: str
    user: str
    attempt: AttemptId | None  # The process descends from this attempt's supervisor.
    in_container: bool


def sees_host_pids() -> bool:
    """In a container, some drivers list the host's pids, which there belong to no process or to another one."""
    return Process(os.getpid(), Path("/proc/self/stat").read_bytes()).link("ns/pid") == HOST_NAMESPACE


def supervisors(home: Path, attempts: Iterable[AttemptId]) -> Supervisors:
    found = {}
    for attempt in attempts:
        with suppress(OSError, KeyError, ValueError):
            claim = records.read(state_folder.attempt_folder(home, attempt) / records.CLAIM)
            boot, started, _ = claim["started"].split()
            if boot == records.BOOT:
                found[int(claim["session"])] = attempt, float(started)
    return found


def trace(pid: int, supervisors: Supervisors) -> Traced | None:
    """Describe the process, or return None if it has gone or is hidden."""
    try:
        process, lines = _process(pid), Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        return None
    status = {key: value.split() for key, _, value in (line.partition(b":") for line in lines)}
    user, nested = _user(int(status[b"Uid"][0])), len(status.get(b"NSpid", ())) > 1
    return Traced(pid, _born(process), process.name, user, _attempt(process, supervisors), nested)


def was_pointed_at(pid: int, gpu: int) -> bool:
    """Whether the process started with that index in its CUDA_VISIBLE_DEVICES."""
    with suppress(OSError):
        for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            name, _, value = entry.partition(b"=")
            if name == b"CUDA_VISIBLE_DEVICES":
                return b"%d" % gpu in value.split(b",")
    return False


def _attempt(process: Process, supervisors: Supervisors) -> AttemptId | None:
    """A supervisor adopts its job's orphans, so no process of the job can leave its tree."""
    with suppress(OSError):
        for _ in range(MOST_ANCESTORS):
            if process.pid in supervisors:
                attempt, started = supervisors[process.pid]
                return attempt if _born(process) <= started else None  # A younger process has merely reused the pid.
            if _born(parent := _process(process.parent)) > _born(process):
                break
            process = parent
    return None


def _process(pid: int) -> Process:
    if not (stat := Path(f"/proc/{pid}/stat").read_bytes()):
        raise ProcessLookupError
    return Process(pid, stat)


def _born(process: Process) -> float:
    return process.identity[1] / os.sysconf("SC_CLK_TCK")


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
