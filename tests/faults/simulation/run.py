"""One seed: a storm of work and faults, and then a calm in which everything must come to rest."""

import traceback
from typing import NamedTuple

from fairgpu.units import HOUR, MINUTE, SECOND
from tests.faults.simulation.guarantees import Guarantees
from tests.faults.simulation.machines import Machines
from tests.faults.simulation.memory import compare_with_a_rebuild
from tests.faults.simulation.people import People
from tests.faults.simulation.servers import Servers
from tests.faults.simulation.world import STORM, Broken, World, require

SUBMISSIONS, MEDDLINGS, HAZARDS, AUDITS = 10, 7, 10, 2


class Result(NamedTuple):
    seed: int
    story: list[str]
    tally: dict[str, int]
    failure: str | None

    def __str__(self):
        return "\n".join([*self.story, f"Seed {self.seed}: {self.failure or 'every guarantee held'}"])


def run(seed, database):
    database.reset()
    world, failure = World(seed), None
    try:
        _Run(world, database).play()
    except (Broken, Exception) as error:
        failure = str(error) if isinstance(error, Broken) else repr(error)
        if cause := error.__cause__ if isinstance(error, Broken) else error:
            world.story += traceback.format_exception(cause)
    return Result(seed, world.story, +world.tally, failure)


class _Run:
    def __init__(self, world, database):
        self.world, self.database = world, database
        self.machines = Machines(world)
        self.guarantees = Guarantees(world, database, self.machines)
        self.servers = Servers(world, database, self.machines, self.guarantees)
        self.people = People(world, database, self.servers, self.guarantees)
        self._at_rest = False

    def play(self):
        world, people = self.world, self.people
        with self.servers.in_place():
            self.servers.start_one()
            people.set_budgets()
            for action, times, until in (
                (people.submit, SUBMISSIONS, STORM // 2),
                (people.meddle, MEDDLINGS, STORM),
                (people.hurry, 2, STORM),
                (people.resubmit, 1, STORM),
                (self._hazard, HAZARDS, STORM),
                (self.servers.audit, AUDITS, STORM),
            ):
                for _ in range(times):
                    world.after(world.dice.randrange(SECOND, until), action)
            world.after(STORM, self._calm_down)
            world.run_until(lambda: self._at_rest)
            self._check_the_end()

    def _hazard(self):
        self.servers.set_the_date()
        self.people.report_a_fault()
        if self.world.is_cluster:
            self.machines.lose_a_node()
            for executor in self.machines.executors:
                executor.pause()

    def _calm_down(self):
        self.world.say("the faults stop")
        self.people.lift_limits()
        self._look()

    def _look(self):
        """It neither wakes nor restarts the server, which must find its way by itself."""
        unfinished = [id for (id,) in self.database.rows("SELECT id FROM jobs WHERE ended IS NULL")]
        require(self.world.now < STORM + HOUR // 2, f"rest: jobs {unfinished} never end, or an answer never comes")
        if not self.people.waiting:
            self.people.tidy_up()
        busy = unfinished or self.people.waiting or self.machines.trouble or self.world.now < STORM + MINUTE
        self._at_rest = not busy and self.servers.alive == [self.servers.leader] and not self.servers.leader.failed
        self.world.after(20 * SECOND, self._look)

    def _check_the_end(self):
        server = self.servers.leader
        lab = server.controller.lab
        self.guarantees.all_is_over()
        require(not (lab.jobs or lab.jobs.arrays or lab.scheduler.jobs), "rest: the controller still has jobs")
        require(not server.executor.watched, f"rest: the executor was never told to forget {server.executor.watched}")
        for name, node in lab.scheduler.nodes.items():
            idle = node.free == node.room == node.installed and not (node.reservation or node.cleared_for)
            require(idle, f"rest: something still holds {name}")
        require(lab.nodes.keys() == self.machines.nodes.keys(), "rest: a node has not come back")
        compare_with_a_rebuild(server)
