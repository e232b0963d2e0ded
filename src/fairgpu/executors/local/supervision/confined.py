"""What a supervisor does about the scope that it shares with its job. Outside a scope it only measures memory."""

# ruff: noqa: PTH123

import mmap
import os
import resource
import signal

from . import records, scope

# Files in /dev/shm count against the limit and outlast the job. Freeing this much leaves us room to record its end.
RESERVE = 4 << 20
SUPERVISOR_SIZE = 32 << 20  # It is well under this.

_cgroup = ""
_hides_gpus = False
_reserve: mmap.mmap | None = None


def enter(limits: bytes) -> None:
    """The launcher calls this before it gives up root."""
    global _cgroup, _hides_gpus, _reserve
    wanted = scope.Limits.decode(limits)
    _hides_gpus = scope.enter(wanted)
    _cgroup = scope.cgroup()
    _reserve = mmap.mmap(-1, RESERVE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    _offer_children_first(wanted.memory)


def environment(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """CUDA numbers only the GPUs that it can open."""
    if not _hides_gpus or not (gpus := env[b"CUDA_VISIBLE_DEVICES"]):
        return env
    renumbered = b",".join(b"%d" % index for index in range(gpus.count(b",") + 1))
    return env | {name: renumbered for name in (b"CUDA_VISIBLE_DEVICES", b"GPU_DEVICE_ORDINAL") if name in env}


def marks() -> records.Record:
    """For the claim, so that the job's processes can be found if we die."""
    return {"cgroup": _cgroup} if _cgroup else {}


def free_reserve() -> None:
    """Call this as soon as the job's last process has gone."""
    if _reserve:
        _reserve.close()


def with_memory(record: records.Record, entered: bool = False) -> tuple[records.Record, str]:
    """The exit record with the peak and any out-of-memory kill, and the sentence about that kill for the log.

    If someone `entered` the job, the victim may have been their process, so a success stands.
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
    if record["code"] == "0" and not (record["noticed"] or entered):  # The script went on, with work left undone.
        record["code"] = str(128 + signal.SIGKILL)
    earlier = "" if record["message"].startswith("Ended by signal 9") else record["message"]
    return {**record, "message": f"{message} {earlier}".strip()}, message


def _read(name: str) -> str:
    try:
        with open(f"/sys/fs/cgroup{_cgroup}/{name}", "rb") as file:
            return file.read().decode().strip() if _cgroup else ""
    except OSError:
        return ""


def _offer_children_first(limit: int) -> None:
    """Out of memory, the kernel kills the largest process. Make each of the job's count as larger than we are.

    A child that has changed its uid cannot write its own score, so it inherits one that we hold during the fork.
    """
    score, us = os.open("/proc/self/oom_score_adj", os.O_RDWR), os.getpid()
    ours = int(os.read(score, 16))
    theirs = min(ours + 1 + (1000 * SUPERVISOR_SIZE // limit if limit else 0), 1000)  # in thousandths of the limit

    def set_score(value: int) -> None:
        if os.getpid() == us:
            os.write(score, b"%d" % value)

    os.register_at_fork(before=lambda: set_score(theirs), after_in_parent=lambda: set_score(ours))
