"""`fairgpu` on a made-up lab: the real server and real jobs, but fixed nodes, a fixed user and a clock that can wait.

On an empty database the clock starts at START. On any other it stands where the last server left it, and the
executor is told nothing, until SIGUSR1. So what is read until then is what was stored.
"""

import pwd
import signal
import threading
import time
from functools import partial
from unittest.mock import patch

from fairgpu.cli import main
from fairgpu.core.model import Surcharge
from fairgpu.core.scheduler import Scheduler
from fairgpu.executors.base import NodeSeen
from fairgpu.executors.local import LocalExecutor
from fairgpu.store.store import ClockMark

START = 1_767_607_200_000  # 2026-01-05T10:00Z
BOOT = "00000000-0000-0000-0000-000000000000"
NODES = [
    NodeSeen(name, name.partition("-")[0], tuple(f"GPU-{name}-{index}" for index in range(gpus)), 16, 64 << 30)
    for name, gpus in {"h100-0": 4, "h100-1": 4, "l4-0": 4, "old-0": 1, "old-1": 1, "old-2": 1}.items()
]
SURCHARGE = Surcharge("old", "speech", "ada", True, START - 1000, START, 100)


class World:
    is_new = False
    went_on = None  # by the monotonic clock
    put_off = []  # noqa: RUF012
    lock = threading.Lock()

    @classmethod
    def go_on(cls, *_):
        with cls.lock:
            cls.went_on = time.monotonic()
            for call in cls.put_off:
                call()

    @classmethod
    def when_going(cls, call):
        with cls.lock:
            cls.put_off.append(call) if cls.went_on is None else call()


class Clock:
    def __init__(self, last, wall=None):
        self._start = last.time or START
        if not last.time:
            World.is_new = True
            World.go_on()

    def now(self):
        return self._start + (0 if World.went_on is None else int((time.monotonic() - World.went_on) * 1000))

    def mark(self, time):
        return ClockMark(time, BOOT, START)


class Executor(LocalExecutor):
    def open(self, report):
        super().open(report)
        for node in NODES[1:]:
            report(node)

    def start(self, launch):
        if not (World.is_new and launch.name == "starting"):
            World.when_going(partial(super().start, launch))

    def stop(self, launch, reason):
        World.when_going(partial(super().stop, launch, reason))


def take_surcharges(scheduler, take=Scheduler.take_surcharges, first=[SURCHARGE]):  # noqa: B006
    """The day has one, whatever the policy makes of it."""
    return take(scheduler) + ([first.pop()] if first and World.is_new else [])


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, World.go_on)
    with (
        patch("fairgpu.server.serve.Clock", Clock),
        patch("fairgpu.server.sites.LocalExecutor", Executor),
        patch("fairgpu.server.sites.this_machine", lambda _: NODES[0]),
        patch.object(Scheduler, "take_surcharges", take_surcharges),
        patch("socket.gethostname", lambda: NODES[0].name),
        patch("pwd.getpwuid", lambda uid: pwd.struct_passwd(("admin", "x", uid, uid, "", "/", "/bin/sh"))),
    ):
        main()
