"""Have systemd move this process into a new scope. On a shared server this runs as root, and is given only numbers.

The job is forked later, so it is never outside the scope.
"""

import ctypes
import os
import re
import signal
import stat
import subprocess
import time
from typing import NamedTuple

FAILED = "systemd did not confine the job"  # The server retries a start whose error contains this.
TIMEOUT = 30
# systemd signals every process of a scope that it stops. Programs ignore this one, but the supervisor takes it as the
# request to give the job its notice.
STOP_SIGNAL = signal.SIGURG
# Units stop in the reverse of their order, so a job can use all of these during its grace.
AFTER = "local-fs.target remote-fs.target network.target network-online.target nss-user-lookup.target autofs.service"
AFTER += " nvidia-persistenced.service nvidia-fabricmanager.service"
NVIDIA_CONTROL = ("/dev/char/195:254", "/dev/char/195:255")  # nvidia-modeset and nvidiactl may be made later.
MAJORS = range(1, 512)
CLONE_NEWNS, MS_NOSUID_NODEV, MS_REC_SLAVE = 0x20000, 6, 0x84000


class Limits(NamedTuple):
    job: int
    attempt: int
    memory: int  # This is in bytes, or 0 for no limit.
    cpu_weight: int
    tasks: int
    stop_seconds: int
    minors: tuple[int, ...] = ()  # The job may open /dev/nvidiaN for these numbers, and no other GPU.
    filter_gpus: bool = False

    def encode(self) -> bytes:
        return b" ".join(b"%d" % number for number in (*self[:6], self.filter_gpus, *self.minors))

    @classmethod
    def decode(cls, words: bytes) -> "Limits":
        job, attempt, memory, weight, tasks, seconds, filter_gpus, *minors = map(int, words.split())
        return cls(job, attempt, memory, weight, tasks, seconds, tuple(minors), bool(filter_gpus))


def enter(limits: Limits) -> bool:
    """Move into the scope, and return whether the kernel now hides every GPU but the job's."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [STOP_SIGNAL])  # It stays pending until the supervisor is ready.
    name = f"fairgpu-{limits.job}.{limits.attempt}-{os.getpid()}.scope"
    devices = character_devices() if limits.filter_gpus else {}
    settings = properties(limits, devices)
    error = _start(name, settings)
    if "OOMPolicy" in error:  # An older systemd lacks the setting, and never stops a scope for such a kill.
        error = _start(name, [setting for setting in settings if setting[0] != "OOMPolicy"])
    deadline = time.monotonic() + TIMEOUT
    while not error and not cgroup().endswith(f"/{name}"):
        time.sleep(0.002)
        error = "its scope has not started" if time.monotonic() > deadline else ""
    if error:
        raise OSError(f"{FAILED} ({error})")
    # systemd says nothing when it cannot filter devices, so ask the kernel.
    gpus = set(filter(_is_gpu, devices))
    usable = {path for path in gpus if os.access(path, os.R_OK | os.W_OK)}
    if limits.filter_gpus and usable == _paths(limits.minors):
        return True
    if usable != gpus:
        raise OSError(f"{FAILED} (it could open {sorted(usable)}, and was given {sorted(_paths(limits.minors))})")
    return False


def properties(limits: Limits, devices: dict[str, int]) -> list[tuple[object, ...]]:
    """The scope's settings. Each is a name, a D-Bus type and a value, as busctl takes them."""
    after = [*AFTER.split(), *_mount_units()]
    settings: list[tuple[object, ...]] = [
        ("Description", "s", f"fairgpu job {limits.job}, attempt {limits.attempt}"),
        ("PIDs", "au", 1, os.getpid()),
        ("Slice", "s", "fairgpu.slice"),
        ("CollectMode", "s", "inactive-or-failed"),
        ("After", "as", len(after), *after),
        ("KillSignal", "i", int(STOP_SIGNAL)),
        ("TimeoutStopUSec", "t", limits.stop_seconds * 10**6),
        ("OOMPolicy", "s", "continue"),
        ("MemoryAccounting", "b", "true"),
        ("CPUWeight", "t", limits.cpu_weight),
        ("TasksMax", "t", limits.tasks),
    ]
    if limits.memory:
        settings += [("MemoryMax", "t", limits.memory), ("MemorySwapMax", "t", 0)]
    if limits.filter_gpus:
        # There is no list of devices to deny, so allow all others. Numbers also cover drivers that are loaded later.
        majors = {os.major(number) for path, number in devices.items() if _is_gpu(path)}
        allowed = ["block-*", *(f"char-{major}" for major in MAJORS if major not in majors), *NVIDIA_CONTROL]
        allowed += [path for path, number in devices.items() if os.major(number) in majors and not _is_gpu(path)]
        allowed += sorted(_paths(limits.minors))
        pairs = [word for device in allowed for word in (device, "rw")]
        settings += [("DevicePolicy", "s", "closed"), ("DeviceAllow", "a(ss)", len(allowed), *pairs)]
    return settings


def hide_user_manager(uid: int, gid: int) -> None:
    """Give the job an empty /run/user/UID, since the owner's own systemd would start programs outside the scope."""
    libc = ctypes.CDLL(None)
    failed = (
        libc.unshare(CLONE_NEWNS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC_SLAVE), None)  # The machine's later mounts still arrive.
        or libc.mount(b"tmpfs", b"/run/user", b"tmpfs", ctypes.c_ulong(MS_NOSUID_NODEV), b"mode=755")
    )
    if not failed:  # A container may forbid it.
        os.makedirs(f"/run/user/{uid}", 0o700)
        os.chown(f"/run/user/{uid}", uid, gid)


def cgroup(pid: int | str = "self") -> str:
    """A process's path in the unified hierarchy of control groups."""
    with open(f"/proc/{pid}/cgroup", "rb") as file:
        return os.fsdecode(file.read().partition(b"0::")[2].strip())


def character_devices() -> dict[str, int]:
    with os.scandir("/dev") as entries:
        found = {entry.path: entry.stat(follow_symlinks=False) for entry in entries}
    return {path: info.st_rdev for path, info in found.items() if stat.S_ISCHR(info.st_mode)}


def _is_gpu(path: str) -> bool:
    return path.removeprefix("/dev/nvidia").isdigit()


def _paths(minors: tuple[int, ...]) -> set[str]:
    return {f"/dev/nvidia{minor}" for minor in minors}


def _mount_units() -> set[str]:
    """The units of mounted file systems, since systemd's targets do not cover those mounted with `nofail`."""
    with open("/proc/self/mounts", "rb") as file:
        points = [os.fsdecode(line.split()[1]) for line in file]
    plain = r"(?!/(proc|sys|dev|run|snap|var/lib/(docker|kubelet))\b)(/[\w-][\w.-]*)+"
    points = [point for point in points if re.fullmatch(plain, point, re.ASCII)]
    units = {point[1:].replace("-", r"\x2d").replace("/", "-") + ".mount" for point in points}
    return {unit for unit in units if len(unit) < 256}


def _start(name: str, settings: list[tuple[object, ...]]) -> str:
    """Ask systemd for the scope, and return its error message, if any."""
    uid = os.geteuid()
    command = ["busctl", "--user" if uid else "--system", f"--timeout={TIMEOUT}", "call", "--"]
    command += ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    command += ["StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail", str(len(settings))]
    command += [*(str(word) for setting in settings for word in setting), "0"]
    env = {"PATH": "/usr/bin:/bin", "XDG_RUNTIME_DIR": f"/run/user/{uid}"}
    # The launcher ignores SIGCHLD, so there is no exit status to go by.
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env)
    return "" if done.stdout else " ".join(done.stderr.decode(errors="replace").split()) or "busctl failed"
