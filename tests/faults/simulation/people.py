"""Users and administrators. They ask again until they have an answer, as the client does."""

from dataclasses import dataclass, field
from functools import partial

from fairgpu.config import parse_config
from fairgpu.controller import budgets, jobs, nodes
from fairgpu.controller.budgets.proposals import Give, Rename, Set
from fairgpu.controller.health import maintenance
from fairgpu.controller.lab import Caller
from fairgpu.core.model import Resources
from fairgpu.errors import FairgpuError, Unavailable
from fairgpu.health.signals import Fault
from fairgpu.units import SECOND
from tests.faults.simulation.world import Broken

ADMIN = Caller("root", admin=True)
TREE = parse_config("budgets: {a: {share: 2}, b: {share: 1, budgets: {x: {share: 1}, y: {share: 1}}}}", "tree").budgets


@dataclass(eq=False)
class Errand:
    text: str
    change: object
    kind: str = ""
    target: object = None
    last: bool = False
    tries: list = field(default_factory=list)  # each is True while it may have taken effect


class People:
    def __init__(self, world, database, servers, guarantees):
        self.world, self.dice, self.database = world, world.dice, database
        self.servers, self.guarantees = servers, guarantees
        self.waiting = []  # errands
        self._ids = []
        self._submissions = 0

    # Asking

    def ask(self, text, change, kind="", target=None, last=False):
        errand = Errand(text, change, kind, target, last)
        self.world.say(f"people: {text}")
        self.guarantees.asked(errand)
        self.waiting.append(errand)
        self._send(errand)
        if kind == "submit" and self.world.strikes("request sent twice"):
            self._send(errand)

    def _send(self, errand):
        if errand not in self.waiting:
            return
        if not (up := [server for server in self.servers.alive if server.controller and not server.frozen]):
            self._retry(errand)
            return
        server, nth = self.dice.choice(up), len(errand.tries)
        errand.tries.append(True)
        future = server.controller.change(errand.change, lambda _, result: result, errand.last)
        future.add_done_callback(partial(self._hear, errand, nth, server))
        server.on_death.append(lambda: future.done() or self._retry(errand))
        server.wake_soon()

    def _retry(self, errand):
        self.world.after(self.world.between(0.5, 3), self._send, errand)

    def _hear(self, errand, nth, server, future):
        """Called at the instant of the reply, in the middle of the step."""
        error = future.exception()
        self.world.say(f"{server}: answers {errand.text.partition(':')[0]}: {error or 'done'}")
        if error is None:
            self.guarantees.acknowledged(errand, future.result())
        elif not isinstance(error, FairgpuError):
            raise Broken(f"{errand.text} raised {error!r}") from error
        elif "Check whether" not in str(error):
            errand.tries[nth] = False
            self.guarantees.refused(errand)

        if isinstance(error, Unavailable) or self.world.strikes("reply lost"):
            self._retry(errand)
        elif errand in self.waiting:
            self.waiting.remove(errand)
            if error is None and errand.kind == "submit":
                self._ids.append(future.result())
        server.seam("after reply")

    # What they ask for

    def set_budgets(self):
        self.ask("apply the budgets", lambda lab: budgets.apply(lab, ADMIN, TREE, ""))

    def submit(self):
        dice, cluster = self.dice, self.world.is_cluster
        self._submissions += 1
        name, user, leaf = f"j{self._submissions}", dice.choice(["ann", "bob", "cy"]), dice.randrange(3)
        gang = cluster and dice.random() < 0.25
        gpus = dice.choice([1, 2, 2] if gang else [0, 0.3, 0.5, 0.5, 1, 1, 1, 2, 2, 2 if cluster else 4])
        others = self._ids[-4:] if dice.random() < 0.25 else []
        options = {
            "nodes": dice.choice([2, 3]) if gang else 1,
            "pool": dice.choice(["p", "p", "q", "p,q", "q,p"]) if cluster and not gang else "p",
            "min_runtime": dice.choice([0, 0, 10, 20, 40, 60]) * SECOND,
            "grace": dice.choice([0, 2, 8]) * SECOND,
            "priority": dice.choice([0, 0, 0, 0, 0, 1]),
            "retries": dice.choice([0, 0, 1]),
            "requeue": dice.random() < 0.85,
            "hold": dice.random() < 0.08,
            "array": dice.choice(["0-1", "0-2%1", "0-2%2"]) if dice.random() < 0.15 else None,
            "after": (f"{dice.choice(['', '', 'any:', 'failed:'])}{dice.choice(others)}",) if others else (),
        }
        if dice.random() < 0.2:
            options["timeout"] = options["min_runtime"] + dice.choice([1, 15]) * SECOND
        command = ("work", str(self.world.between(2, 80)), *dice.choice(["0", "0", "0", "0", "10", "3"]))
        each = Resources.of(round(gpus * 100), millicpus=dice.choice([0, 1000, 3000]) or 1000 * (gpus == 0))

        def change(lab):
            budget = list(lab.scheduler.tree.leaves())[leaf % len(list(lab.scheduler.tree.leaves()))].path
            new = jobs.NewJob(command, name=name, budget=budget, each=each, **options)
            return jobs.submit(lab, Caller(user, admin=True), new, key=name)

        shown = ", ".join(f"{option}={value}" for option, value in options.items() if value)
        self.ask(f"submit {name}: {user}, {' '.join(command)}, gpus={gpus}, {shown}", change, "submit", name)

    def meddle(self):
        dice = self.dice
        if self._ids and dice.random() < 0.55:
            self._change_a_job(dice.choice(self._ids[-6:]))
        elif dice.random() < 0.5:
            self._change_a_node(dice.choice(list(self.servers.machines.nodes)))
        else:
            self._change_a_budget()

    def _change_a_job(self, id):
        match self.dice.randrange(6):
            case 0 | 1:
                self.ask(f"cancel {id}", lambda lab: jobs.cancel(lab, ADMIN, id), "cancel", id)
            case 2:
                self.ask(f"hold {id}", lambda lab: jobs.hold(lab, ADMIN, id, True))
            case 3:
                self._release(id)
            case _:
                new = self.dice.choice([{"priority": 2}, {"budget": "a"}, {"min_runtime": 0}, {"min_runtime": 30_000}])
                self.ask(f"update {id}: {new}", lambda lab: jobs.update(lab, ADMIN, id, **new))

    def _release(self, id):
        self.ask(f"release {id}", lambda lab: jobs.hold(lab, ADMIN, id, False))

    def _change_a_node(self, name):
        world = self.world
        if self.dice.random() < 0.25:
            wait, lasts = world.between(10, 70), world.between(5, 20)
            self.ask(
                f"plan maintenance of {name}: in {wait} ms, for {lasts} ms",
                lambda lab: maintenance.add(lab, ADMIN, [name], lab.scheduler.now + wait, lasts, ""),
            )
        else:
            kind = self.dice.choice(["drain", "drain", "force"])
            self.ask(f"{kind} {name}", lambda lab: nodes.drain(lab, ADMIN, name, "", kind == "force"), kind, name)
            world.after(world.between(5, 50), self._resume, name)

    def _resume(self, name):
        self.ask(f"resume {name}", lambda lab: nodes.resume(lab, ADMIN, name))

    def _change_a_budget(self):
        dice, path = self.dice, self.dice.choice(["a", "b"])
        proposal = dice.choice(
            [
                Set(path, {"share": dice.choice([0, 1, 5])}),
                Set(path, {"max_gpus": dice.choice([2, 4, None])}),
                Set(path, {"max_gpu_hours": 0.02}),
                Give(path, dice.choice([0, 9]), duration=self.world.between(5, 60)),
                Rename("b/x", "b/z"),
            ]
        )
        self.ask(f"change budgets: {proposal}", lambda lab: budgets.change(lab, ADMIN, proposal, "why"), last=True)

    def report_a_fault(self):
        """As telemetry does."""
        name, server = self.dice.choice(list(self.servers.machines.nodes)), self.servers.leader
        if server and server.alive and server.controller and self.world.strikes("GPU fault", name):
            self.guarantees.faulty.add((server, name))
            server.controller.health.report_fault(Fault(name, "xid", "it fell off the bus", fatal=True))
            server.wake_soon()
            self.world.after(self.world.between(5, 40), self._resume, name)

    def tidy_up(self):
        """Undo only what would keep a job waiting for ever by a person's wish."""
        rows = self.database.rows
        for (id,) in rows("SELECT id FROM jobs WHERE held AND ended IS NULL"):
            self._release(id)
        drained = "SELECT name FROM (SELECT name, drain, max(id) FROM node_states GROUP BY name) WHERE drain NOT NULL"
        for (name,) in rows(f"{drained} UNION SELECT node FROM repairs WHERE ended IS NULL"):
            self._resume(name)

    def lift_limits(self):
        for path in "ab":
            lift = Set(path, {"max_gpus": None})
            self.ask(f"lift the limit of {path}", lambda lab, lift=lift: budgets.change(lab, ADMIN, lift, ""))
