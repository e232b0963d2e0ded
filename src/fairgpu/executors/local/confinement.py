"""What this machine's systemd can confine, and the limits for each attempt. Its supervisor applies them."""

import math
import os
import pwd
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairgpu.executors.local import machine
from fairgpu.executors.local.supervision import systemd_scope

CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = {"memory": "memory", "cpu": "CPU", "pids": "tasks"}
LOGIND_SETTINGS = Path("/run/systemd/logind.conf.d/10-fairgpu.conf")
LEAST_GPUS = 0.25  # A job with less, or none, still needs memory for its libraries.
LEAST_MEMORY = 64 << 20  # The supervisor lives in the scope too.
LEAST_TASKS = 4096
MOST_FOR_THE_SYSTEM = 32 << 30
TIME_TO_RECORD = 15  # systemd kills the supervisor too, this many seconds after the grace.


class Allocation(NamedTuple):
    """The resources that an attempt was given."""

    job: int
    attempt: int
    gpus: tuple[int, ...]
    fraction: float
    cpus: float
    memory: int
    grace: float


@dataclass(frozen=True, slots=True)
class Confinement:
    shared: bool
    minors: tuple[int | None, ...]  # Each of the machine's GPUs, by index, has the N of its /dev/nvidiaN here.
    filter_gpus: bool
    cpus: int
    memory: int
    tasks: int

    def limits(self, allocation: Allocation) -> systemd_scope.Limits:
        of_gpus, of_cpus = len(allocation.gpus) * allocation.fraction / len(self.minors), allocation.cpus / self.cpus
        least = LEAST_GPUS / len(self.minors)
        part = min(max(of_gpus or of_cpus, least), 1)
        for_jobs = self.memory - min(self.memory // 10, MOST_FOR_THE_SYSTEM)
        # On a personal server a share would protect nobody but the owner, whose job it would kill.
        memory = allocation.memory or (int(for_jobs * part) >> 20 << 20 if self.shared else 0)
        return systemd_scope.Limits(
            allocation.job,
            allocation.attempt,
            memory=memory and max(memory, LEAST_MEMORY),
            cpu_weight=min(math.ceil(10_000 * (max(of_gpus, of_cpus) or least)), 10_000),
            tasks=min(max(int(self.tasks // 2 * part), LEAST_TASKS), self.tasks // 2),
            stop_seconds=math.ceil(allocation.grace) + TIME_TO_RECORD,
            minors=tuple(
                minor for gpu in allocation.gpus if self.filter_gpus and (minor := self.minors[gpu]) is not None
            ),
            filter_gpus=self.filter_gpus,
        )


class Offer(NamedTuple):
    """What systemd confines for a server."""

    scopes: bool
    confined: tuple[str, ...]
    why_not_all: str = ""

    @property
    def unconfined(self) -> list[str]:
        return [name for name in ("GPUs", *CONTROLLERS.values()) if name not in self.confined]


def offer(uid: int, pid: int) -> Offer:
    """Ask what can be confined for the server with this pid, whose launcher has this uid."""
    if not has_systemd(uid) or not shutil.which("busctl", path="/usr/bin:/bin"):
        return Offer(False, (), "systemd does not run this machine")
    if not (CGROUPS / "cgroup.controllers").exists():
        return Offer(False, (), "the machine was not booted with systemd.unified_cgroup_hierarchy=1")
    if not Path(f"/run/user/{uid}/bus" if uid else "/run/dbus/system_bus_socket").exists():
        return Offer(False, (), "systemd's D-Bus is not running for the server's user")
    if not uid:
        return Offer(True, ("GPUs", *_controllers(CGROUPS)), "the kernel lacks their controllers")
    manager = f"user.slice/user-{uid}.slice/user@{uid}.service"
    if manager not in systemd_scope.cgroup(pid) and not lingers(uid):
        return Offer(False, (), "your systemd stops at logout until you run `loginctl enable-linger`")
    return Offer(True, _controllers(CGROUPS / manager), "a user's own systemd lacks the right")


def prepare(offered: Offer, shared: bool, fake_gpus: int | None) -> tuple[Confinement | None, Offer]:
    """Measure the machine. The offer comes back without the GPUs if their devices cannot be found."""
    if not offered.scopes:
        return None, offered
    minors = _real_minors() if fake_gpus is None else tuple(range(fake_gpus))
    if "GPUs" in offered.confined and not {f"/dev/nvidia{minor}" for minor in minors} <= {
        *systemd_scope.character_devices()
    }:
        offered = Offer(True, offered.confined[1:], "not every GPU has a device /dev/nvidiaN")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    tasks = min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))
    cpus = len(os.sched_getaffinity(0))
    return Confinement(shared, minors, "GPUs" in offered.confined, cpus, memory, tasks), offered


def has_systemd(uid: int) -> bool:
    """In a namespace of its own, root may see the files of a systemd that is not its own."""
    with suppress(OSError):  # The mount option hidepid hides process 1.
        if not uid and Path("/proc/1/comm").read_text() != "systemd\n":
            return False
    return Path("/run/systemd/system").is_dir()


def lingers(uid: int) -> bool:
    """Whether that user's systemd runs on when they log out."""
    with suppress(KeyError, OSError):
        return Path("/var/lib/systemd/linger", pwd.getpwuid(uid).pw_name).exists()
    return False


def keep_shared_memory() -> None:
    """Stop logind from emptying a job's /dev/shm when its owner logs out. This needs root, and lasts until reboot."""
    if has_systemd(0):
        with suppress(OSError, subprocess.TimeoutExpired):  # `fairgpu doctor` reports what logind then does.
            LOGIND_SETTINGS.parent.mkdir(exist_ok=True)
            LOGIND_SETTINGS.write_text("[Login]\nRemoveIPC=no\n")
            LOGIND_SETTINGS.parent.chmod(0o755)
            LOGIND_SETTINGS.chmod(0o644)
            reload = ["systemctl", "kill", "--kill-who=main", "--signal=HUP", "systemd-logind.service"]
            subprocess.run(reload, env={"PATH": "/usr/bin:/bin"}, capture_output=True, timeout=systemd_scope.TIMEOUT)


def _controllers(cgroup: Path) -> tuple[str, ...]:
    with suppress(OSError):
        present = (cgroup / "cgroup.controllers").read_text().split()
        return tuple(name for controller, name in CONTROLLERS.items() if controller in present)
    return ()


def _real_minors() -> tuple[int | None, ...]:
    import pynvml

    gpus = machine.installed_gpus()
    try:
        pynvml.nvmlInit()
        try:
            return tuple(pynvml.nvmlDeviceGetMinorNumber(pynvml.nvmlDeviceGetHandleByUUID(gpu)) for gpu in gpus)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:  # WSL has no such devices.
        return (None,) * len(gpus)
