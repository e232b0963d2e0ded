"""What a supervisor does inside the systemd scope that it shares with its job: it renumbers the GPUs, and survives and
reports running out of memory. Without a scope, it only measures the job's peak memory.
"""

import mmap
import os
import resource
import signal

from . import records, systemd_scope

# Files in /dev/shm count against the limit and outlast the job. Freeing this much leaves us room to record its end.
RESERVE = 4 << 20
SUPERVISOR_SIZE = 32 << 20  # A supervisor uses well under this much memory.

_cgroup = ""
_hides_gpus = False
_reserve: mmap.mmap | None = None


def enter(limits: bytes) -> None:
    """Move into a new scope. The launcher calls this before it gives up root."""
    global _cgroup, _hides_gpus, _reserve
    wanted = systemd_scope.Limits.decode(limits)
    _hides_gpus = systemd_scope.enter(wanted)
    _cgroup = systemd_scope.cgroup()
    _reserve = mmap.mmap(-1, RESERVE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    _raise_children_oom_score(wanted.memory)


def environment(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """CUDA numbers only the GPUs that it can open, so where the others are hidden the job's count from 0."""
    if not _hides_gpus or not (gpus := env[b"CUDA_VISIBLE_DEVICES"]):
        return env
    renumbered = b",".join(b"%d" % index for index in range(gpus.count(b",") + 1))
    return env | {name: renumbered for name in (b"CUDA_VISIBLE_DEVICES", b"GPU_DEVICE_ORDINAL") if name in env}


def marks() -> records.Record:
    """What the claim records of the scope, so that the job's processes can be found if the supervisor dies."""
    return {"cgroup": _cgroup} if _cgroup else {}


def free_reserve() -> None:
    """Call this as soon as the job's last process has gone."""
    if _reserve:
        _reserve.close()


def with_memory(record: records.Record, used_exec: bool = False) -> tuple[records.Record, str]:
    """Add the peak and any out-of-memory kill to the exit record, and return it with a sentence for the log.

    If `fairgpu exec` was used, the kernel may have killed that command and not the job, so a success stands.
    """
    counts = _read("memory.events").split()
    events = dict(zip(counts[::2], map(int, counts[1::2]), strict=True))
    # Without a scope, or before Linux 5.19, only the largest process is known.
    peak = int(_read("memory.peak") or 0) or resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    record = {**record, "peak_memory": str(peak)}
    if not (kills := events.get("oom_kill")):
        return record, ""
    victims = "one of its processes" if kills == 1 else f"{kills} of its processes"
    if events.get("oom") and (limit := _read("memory.max")).isdigit():
        size = f"{int(limit) / 2**30:.1f} GiB" if int(limit) >= 2**30 else f"{int(limit) >> 20} MiB"
        message = f"the kernel killed {victims} at the job's limit of {size}. Ask for more with --memory."
    else:
        message = f"the machine had none left, and the kernel killed {victims}. Reserve enough with --memory."
    message = f"Out of memory: {message}"
    if record["code"] == "0" and not (record["noticed"] or used_exec):  # The script went on, with work left undone.
        record["code"] = str(128 + signal.SIGKILL)
    earlier = "" if record["message"].startswith("Ended by signal 9") else record["message"]
    return {**record, "message": f"{message} {earlier}".strip()}, message


def _read(name: str) -> str:
    try:
        with open(f"/sys/fs/cgroup{_cgroup}/{name}", "rb") as file:
            return file.read().decode().strip() if _cgroup else ""
    except OSError:
        return ""


def _raise_children_oom_score(limit: int) -> None:
    """Have the kernel, when memory runs out, kill any of the job's processes before the supervisor.

    A child that has changed its uid cannot write its own score, so it inherits one that is set during the fork.
    """
    score, us = os.open("/proc/self/oom_score_adj", os.O_RDWR), os.getpid()
    ours = int(os.read(score, 16))
    theirs = min(ours + 1 + (1000 * SUPERVISOR_SIZE // limit if limit else 0), 1000)  # A point is 1/1000 of the limit.

    def set_score(value: int) -> None:
        if os.getpid() == us:
            os.write(score, b"%d" % value)

    os.register_at_fork(before=lambda: set_score(theirs), after_in_parent=lambda: set_score(ours))
