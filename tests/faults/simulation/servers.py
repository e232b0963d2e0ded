"""Servers, each a real Controller, Store and Clock, and the seams at which they crash, freeze or lose the database."""

import logging
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from sqlalchemy.exc import OperationalError

from fairgpu.controller.controller import RETRY_AFTER, STARTUP_DELAY, Controller
from fairgpu.errors import Unavailable
from fairgpu.state.clock import Clock
from fairgpu.store.store import Deposed, Store
from fairgpu.units import DAY, SECOND
from tests.faults.simulation.database import Watched
from tests.faults.simulation.machines import Executor
from tests.faults.simulation.memory import compare_with_a_rebuild
from tests.faults.simulation.world import DAWDLE, ODDS, Broken, require

DATE = 1_800_000_000_000
TAKEOVER = 3 * SECOND
OUR_DOING = "the connection broke"


class Crash(BaseException):
    """kill -9: nothing in the controller may catch it."""


class Servers:
    def __init__(self, world, database, machines, guarantees):
        self.world, self.database, self.machines, self.guarantees = world, database, machines, guarantees
        self.alive = []
        self.leader = None  # the last to take the database over, even if it has died since
        self.outage_ends = 0
        self.audit_due = False
        self.boot = self.asking = SimpleNamespace(id="boot 0", at=-DAY)  # the newest, and the one that reads its clock
        self._date = DATE
        self._numbers = count(1)

    @contextmanager
    def in_place(self):
        """Give the real Clock our hosts' clocks."""
        clocks = SimpleNamespace(**vars(time))
        clocks.time_ns = lambda: (self._date + self.world.now) * 1_000_000
        clocks.clock_gettime_ns = lambda _: (self.world.now - self.asking.at) * 1_000_000
        boot_id = SimpleNamespace(read_text=lambda: self.asking.id)
        with ExitStack() as stack:
            stack.enter_context(patch.multiple("fairgpu.state.clock", time=clocks, Path=lambda _: boot_id))
            stack.enter_context(patch("fairgpu.store.store.migrate", lambda _: None))  # it is up to date, and slow
            stack.enter_context(patch.object(logging.getLogger("fairgpu"), "disabled", True))
            yield

    def start_one(self):
        server = Server(self, next(self._numbers))
        self.alive.append(server)
        server.work(server.start)

    def restart(self):
        world = self.world
        if world.strikes("reboot"):
            self.change_host()
            if not world.is_cluster:
                self.machines.kill_all_on("host")
        world.after(world.delay(world.dice.choice([100, 100, 2000, 15_000]) + STARTUP_DELAY), self.start_one)

    def audit(self):
        self.audit_due = True

    def change_host(self):
        self.boot = SimpleNamespace(id=f"boot {next(self._numbers)}", at=self.world.now)

    def set_the_date(self):
        for fault, sign in ("date set forward", 1), ("date set back", -1):
            if self.world.strikes(fault):
                self._date += sign * self.world.dice.choice([5 * SECOND, 90 * SECOND, DAY])


class Server:
    def __init__(self, servers, number):
        self.servers, self.world, self.number, self.boot = servers, servers.world, number, servers.boot
        self.executor = Executor(servers.machines, self, servers.guarantees)
        self.controller = self.clock = None
        self.alive, self.frozen, self.replaced, self.failed = True, False, False, False
        self.on_death = []
        self._trusts_its_lease = self._at_risk = True
        self._due = None
        self._instructions = 0

    def __str__(self):
        return f"server {self.number}"

    def start(self):
        database = self.servers.database
        self.world.say(f"{self}: starts, on {self.boot.id}")
        store = Store(Watched(database.writer, self), Watched(database.reader, self), self._must_lead)
        self.clock = _Clock(self, store.last_mark)
        self.servers.guarantees.clock_started(self)
        self.seam("while starting")
        self.controller = Controller(store, self.executor, self.world.policy, self.clock)
        self.controller.step_metrics.step = self._watching_a_step
        self._due = None
        self._wake_in(STARTUP_DELAY)

    def work(self, action):
        try:
            action()
        except (Crash, Deposed, Unavailable) as cause:
            require(self.controller is None or not isinstance(cause, Unavailable), f"{self} gave up: {cause}")
            require(self.replaced or not isinstance(cause, Deposed), f"{self} thinks that it was deposed")
            self.world.saw("deposed leader stopped by the fence", isinstance(cause, Deposed))
            self.die()

    def die(self):
        if self.alive:
            self.world.say(f"{self}: is dead")
            self.alive = False
            self.servers.alive.remove(self)
            self.executor.close()
            for callback in self.on_death:
                callback()
            if not self.replaced:
                self.servers.restart()

    # Stepping, when the controller's own thread would, or a little later so that inputs pile up

    def wake_soon(self):
        self._wake_in(self.world.dice.choice([DAWDLE // 10, DAWDLE, DAWDLE]))

    def _wake_in(self, delay):
        if self._due is None or self.world.now + delay < self._due:
            self._due = self.world.now + delay
            self.world.after(delay, self._wake)

    def _wake(self):
        if self.alive and not self.frozen and self._due is not None and self._due <= self.world.now:
            self._due = None
            self.work(self._step)

    def _step(self):
        self.seam("between steps")
        self._instructions, self.failed = 0, False
        lab = self.controller.lab
        self.controller.step()
        if self.failed:
            self.world.delay(RETRY_AFTER + DAWDLE)
        elif not self.replaced:
            self.servers.guarantees.stepped(self)
            planned = self.controller.lab is lab  # memory that was rebuilt after the plan has timers still to fire
            if planned and self.servers.audit_due and self.world.now >= self.servers.outage_ends:
                self.servers.audit_due = False
                compare_with_a_rebuild(self)
        if not self.controller._inbox.empty():
            self._wake_in(DAWDLE // 100)
        self._wake_in(round(self.controller._sleep_time() * SECOND))

    @contextmanager
    def _watching_a_step(self):
        try:
            yield
        except Exception as error:
            self.failed = True
            self.world.say(f"{self}: step failed: {error}")
            if not self.replaced and not str(error).endswith(OUR_DOING):
                raise Broken(f"a step failed by itself: {error!r}") from error
            raise

    # Seams

    def instructing(self):
        self._instructions += 1
        self.seam("before instructing" if self._instructions == 1 else "while instructing")

    def seam(self, where):
        if self.world.strikes(f"crash {where}", f"({self})"):
            raise Crash
        may_freeze = self.world.is_cluster and self.controller and not self.replaced
        if may_freeze and f"freeze {where}" in ODDS and self.world.strikes(f"freeze {where}", f"({self})"):
            self._freeze()

    def _freeze(self):
        """It wakes in the middle of whatever it was doing, some time after another server has taken over."""
        world, servers = self.world, self.servers
        self.frozen = self.replaced = True
        servers.change_host()
        world.after(world.delay(TAKEOVER + STARTUP_DELAY), servers.start_one)
        world.run_until(lambda: servers.leader is not self)
        world.after(sleep := world.dice.choice([0, 2000, 30_000]), lambda: None)
        wakes = world.now + sleep
        world.run_until(lambda: world.now >= wakes)
        world.say(f"{self}: wakes")
        self.frozen, self._due = False, None
        self._trusts_its_lease = world.strikes("lease outlives its term")  # as in a paused virtual machine
        world.after(20 * SECOND, self.die)

    def _must_lead(self):
        if not self._trusts_its_lease:
            raise Unavailable("the lease has run out")

    def begin(self):
        if self.world.now < self.servers.outage_ends:
            self.world.delay(RETRY_AFTER)
            raise OperationalError(None, None, Exception(OUR_DOING))

    def before_commit(self):
        self._risk("before commit")

    def after_commit(self):
        if self.clock is None:
            self.servers.leader = self
        self.servers.guarantees.committed(self, is_leader=self is self.servers.leader)
        self._risk("after commit")

    def after_reading(self):
        self._risk("while reading")

    @contextmanager
    def unharmed(self):
        self._at_risk = False
        yield
        self._at_risk = True

    def _risk(self, where):
        if not self._at_risk:
            return
        self.seam(where)
        if self.world.strikes(f"failure {where}", f"({self})"):
            if self.world.strikes("outage"):
                self.servers.outage_ends = self.world.now + self.world.delay(self.world.between(0.1, 8))
            raise OperationalError(None, None, Exception(OUR_DOING))


class _Clock(Clock):
    def __init__(self, server, last):
        self._server = server
        server.servers.asking = server.boot
        super().__init__(last)

    def now(self):
        self._server.servers.asking = self._server.boot
        return super().now()
