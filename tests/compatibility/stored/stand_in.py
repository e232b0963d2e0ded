"""`fairgpu` on a made-up lab: the real server and real jobs, but fixed nodes, a fixed user and a clock that can wait.

On an empty database the clock starts at START. On any other it stands where the last server left it, and the
executor is told nothing, until SIGUSR1. So what is read until then is what was stored. SIGUSR2 makes a made-up
engine report jobs of its own, and the next time end them.
"""

import pwd
import signal
import threading
import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from fairgpu.cli import main
from fairgpu.controller.controller import Controller
from fairgpu.controller.governed import set_governed
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.model import Outcome, State, Surcharge
from fairgpu.core.scheduler import Scheduler
from fairgpu.executors import base
from fairgpu.executors.base import NodeSeen
from fairgpu.executors.local import LocalExecutor
from fairgpu.spec import Held, JobSpec, Resources
from fairgpu.state.callers import Caller
from fairgpu.store.store import ClockMark

START = 1_767_607_200_000  # 2026-01-05T10:00Z
BOOT = "00000000-0000-0000-0000-000000000000"
NODES = [
    NodeSeen(name, name.partition("-")[0], tuple(f"GPU-{name}-{index}" for index in range(gpus)), 16, 64 << 30)
    for name, gpus in {"h100-0": 4, "h100-1": 4, "l4-0": 4, "old-0": 1, "old-1": 1, "old-2": 1}.items()
]
BYPASSED = NODES[4]  # A pod holds its GPU from the engine's first report until the start that it declines.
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


def reported(reference, name, options=(), **facts):
    id, _, index = reference.partition("_")
    spec = JobSpec.of(name=name, budget="vision", pool="old", each=Resources(1), **dict(options))
    return base.JobSeen("bo", reference, spec, base.Number(int(id), int(index) if index else None), **facts)


UNEVEN = {"old-2": Held((0,), 4000, 1 << 30), "sold": Held((0, 1), 2000)}
PAST = base.Run(("0",), UNEVEN, 7200, base.RunEnd(3600, Outcome.COMPLETED, 0))
CONFINED = {"within": frozenset(["old-0", "old-2"]), "including": frozenset(["old-0"])}
REPORTED = {
    seen.reference: seen
    for seen in (
        reported("100_3", "adopted task", age=7300, watched=True, runs=(PAST,), ended=(State.SUCCEEDED, 3600)),
        reported("101", "watched", age=70, watched=True, runs=(base.Run(("0",), UNEVEN, 60),)),
        reported("102", "barred", barred="it waits for job 101"),
        reported("103", "declined", CONFINED),
    )
}


class Engine:
    """It declines the one start that it is asked for. Under a later server, all its jobs succeed."""

    spelling = base.Spelling()
    controller = report = None  # These are set as the server starts.

    def move_on(self, *_):
        if not self.controller.view.jobs.reported:
            self.controller.change(self._follow, lambda *_: None)
            self.report(replace(BYPASSED, taken=(1, 0, 0), bypassing=(("web", 1),)))
            for seen in *REPORTED.values(), base.HistorySeen():
                self.report(seen)
        else:
            self._finish()

    def _follow(self, lab):
        lab.budgets.save_accounts(BudgetTree([Budget("vision", 1)]))
        set_governed(self.controller.store, lab.writes, Caller("admin", admin=True), "old", True)

    def _finish(self):
        self.report(base.Ended(base.AttemptId(101, 1), 0, outcome=Outcome.COMPLETED, fate=State.SUCCEEDED))
        for reference in "102", "103":
            self.report(replace(REPORTED[reference], ended=(State.SUCCEEDED, 0)))

    def start(self, launch):
        if not (seen := REPORTED[launch.payload.reference]).watched:
            self.report(BYPASSED)
            self.report(base.Declined(launch.id, "The node is reserved."))
            self.report(replace(seen, spec=seen.spec.updated(hold=True)))

    def expect(self, jobs, history_age):
        if jobs:
            World.when_going(self._finish)

    def ignore(self, *_):
        pass

    govern = explain = set_drained = ignore


ENGINE = Engine()


def start_controller(controller, start=Controller.start):
    """The controller has the engine by now. The routes must not, since the day's other jobs are the server's own."""
    ENGINE.controller, controller.executor.engine = controller, None
    start(controller)


class Executor(LocalExecutor):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.engine = ENGINE

    def open(self, report):
        super().open(report)
        ENGINE.report = report
        for node in NODES[1:]:
            report(node)

    def start(self, launch):
        if launch.payload.reference:
            ENGINE.start(launch)
        elif not (World.is_new and launch.name == "starting"):
            World.when_going(partial(super().start, launch))

    def stop(self, launch, reason):
        World.when_going(partial(super().stop, launch, reason))


def take_surcharges(scheduler, take=Scheduler.take_surcharges, first=[SURCHARGE]):  # noqa: B006
    """The day has one, whatever the policy makes of it."""
    return take(scheduler) + ([first.pop()] if first and World.is_new else [])


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, World.go_on)
    signal.signal(signal.SIGUSR2, ENGINE.move_on)
    with (
        patch.object(Controller, "start", start_controller),
        patch("fairgpu.server.serve.Clock", Clock),
        patch("fairgpu.server.sites.LocalExecutor", Executor),
        patch("fairgpu.server.sites.this_machine", lambda _: NODES[0]),
        patch.object(Scheduler, "take_surcharges", take_surcharges),
        patch("socket.gethostname", lambda: NODES[0].name),
        patch("pwd.getpwuid", lambda uid: pwd.struct_passwd(("admin", "x", uid, uid, "", "/", "/bin/sh"))),
    ):
        main()
