"""Users and administrators. They ask again until they have an answer, as the client does."""

from dataclasses import dataclass, field
from functools import partial
from itertools import count

from fairgpu.api.bodies import ResubmitBody
from fairgpu.budgets import changes as budgets
from fairgpu.budgets.proposals import Apply, Give, Rename, Set
from fairgpu.config import parse_config
from fairgpu.controller import jobs, nodes
from fairgpu.controller.jobs import resubmitting
from fairgpu.errors import FairgpuError, Unavailable
from fairgpu.health.faults import Fault
from fairgpu.spec import JobSpec, Resources
from fairgpu.state.callers import Caller
from fairgpu.units import SECOND
from tests.faults.simulation.programs import HABITS, NEVER, Program
from tests.faults.simulation.world import Broken

ADMIN = Caller("root", admin=True)
BUDGETS = "budgets: {a: {share: 2}, b: {share: 1, budgets: {x: {share: 1}, y: {share: 1}}, LIMIT}}"


@dataclass(eq=False)
class Call:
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
        self.waiting = []  # calls
        self._ids = []
        self._orders = {}  # Each submission's user and job go by its name.
        self._names = (f"j{number}" for number in count(1))

    # Asking

    def ask(self, text, change, kind="", target=None, last=False):
        call = Call(text, change, kind, target, last)
        self.world.say(f"people: {text}")
        self.guarantees.asked(call)
        self.waiting.append(call)
        self._send(call)
        if kind == "submit" and self.world.strikes("request sent twice"):
            self._send(call)

    def _send(self, call):
        if call not in self.waiting:
            return
        if not (up := [server for server in self.servers.alive if server.controller and not server.frozen]):
            self._retry(call)
            return
        server, nth = self.dice.choice(up), len(call.tries)
        call.tries.append(True)
        future = server.controller.change(call.change, lambda _, result: result, call.last)
        future.add_done_callback(partial(self._hear, call, nth, server))
        server.on_death.append(lambda: future.done() or self._retry(call))
        server.wake_soon()

    def _retry(self, call):
        self.world.after(self.world.between(0.5, 3), self._send, call)

    def _hear(self, call, nth, server, future):
        """Called at the instant of the reply, in the middle of the step."""
        error = future.exception()
        self.world.say(f"{server}: answers {call.text.partition(':')[0]}: {error or 'done'}")
        if error is None:
            self.guarantees.acknowledged(call, future.result())
        elif not isinstance(error, FairgpuError):
            raise Broken(f"{call.text} raised {error!r}") from error
        elif "Check whether" not in str(error):
            call.tries[nth] = False
            self.guarantees.refused(call)

        if isinstance(error, Unavailable) or self.world.strikes("reply lost"):
            self._retry(call)
        elif call in self.waiting:
            self.waiting.remove(call)
            if error is None and call.kind == "submit":
                self._ids.append(future.result())
        server.seam("after reply")

    # What they ask for

    def set_budgets(self):
        limit = self.dice.choice(["", "", "", "max_gpus: 4", "min_gpus: 2"])
        tree = parse_config(BUDGETS.replace("LIMIT", limit), "tree").budgets
        self.ask(f"apply the budgets {limit}", lambda lab: budgets.change(lab.budgets, ADMIN, Apply(tree), ""))

    def submit(self):
        dice, cluster = self.dice, self.world.is_cluster
        gang = cluster and dice.random() < 0.25
        gpus = dice.choice([1, 2, 2] if gang else [0, 0.3, 0.5, 0.5, 1, 1, 1, 2, 2, 2 if cluster else 4])
        others = self._ids[-4:] if dice.random() < 0.25 else []
        options = {
            "nodes": dice.choice([2, 3]) if gang else 1,
            "pool": dice.choice(["p", "p", "q", "p,q", "q,p"]) if cluster and not gang else "p",
            "min_runtime": dice.choice([0, 0, 10, 10, 20, 40, 60]) * SECOND,
            "grace": dice.choice([0, 2, 8]) * SECOND,
            "priority": dice.choice([0, 0, 0, 0, 1, 2]),
            "retries": dice.choice([0, 0, 1]),
            "requeue": dice.random() < 0.85,
            "hold": dice.random() < 0.08,
            "array": dice.choice(["0-1", "0-2%1", "0-2%2"]) if dice.random() < 0.15 else None,
            "after": (f"{dice.choice(['', '', 'any:', 'failed:'])}{dice.choice(others)}",) if others else (),
        }
        if dice.random() < 0.2:
            options["timeout"] = options["min_runtime"] + dice.choice([1, 15]) * SECOND
        work, statuses = self.world.between(2, 100), dice.choice(["0", "0", "0", "0", "10", "3"])
        habit, span = dice.choice([*HABITS, NEVER, NEVER]), dice.choice([8, 12, 25]) * SECOND
        program = Program(work, statuses, habit, span, says_done=dice.random() < 0.6)
        each = Resources.of(round(gpus * 100), millicpus=dice.choice([0, 1000, 3000]) or 1000 * (gpus == 0))
        new = JobSpec.of(program.command, each=each, saves=program.declared, **options)
        shown = ", ".join(f"{option}={value}" for option, value in options.items() if value)
        text = f"{' '.join(program.command)}, gpus={gpus}, {shown}"
        self._submit(dice.choice(["ann", "bob", "cy"]), dice.randrange(3), new, text)

    def _submit(self, user, leaf, new, text):
        name = next(self._names)
        self._orders[name] = user, leaf, new

        def change(lab):
            leaves = list(lab.scheduler.tree.leaves())
            named = new.updated(name=name, budget=leaves[leaf % len(leaves)].path)
            return jobs.submit(lab.jobs, lab.tokens, Caller(user, admin=True), named, key=name)

        self.ask(f"submit {name}: {user}, {text}", change, "submit", name)

    def hurry(self):
        """The owner of a reservation has a more urgent job of the same size."""
        reserved = self.database.rows("SELECT name, priority FROM jobs WHERE NOT reservation ->> 'cleared'")
        for name, priority in [job for job in reserved if job["name"] in self._orders][:1]:
            user, leaf, new = self._orders[name]
            urgent = new.updated(priority=priority + 1, array=None, after=(), hold=False)
            self._submit(user, leaf, urgent, f"as {name}, with priority={priority + 1}")

    def resubmit(self):
        ended = self.database.rows("SELECT id, owner FROM jobs WHERE ended NOT NULL AND state != 'succeeded'")
        if not ended:
            return
        (id, user), name = self.dice.choice(ended), next(self._names)

        def change(lab):
            caller, executor = Caller(user, admin=True), self.servers.leader.executor
            target = resubmitting.find_ended(lab.jobs, caller, id)
            earlier, _ = resubmitting.successor(lab.jobs.store, executor, target, (), lab.scheduler.now, None)
            return jobs.submit(lab.jobs, lab.tokens, caller, ResubmitBody(name=name).over(earlier), key=name)

        self.ask(f"submit {name}: {user}, to continue job {id}", change, "submit", name)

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
                self.ask(f"cancel {id}", lambda lab: jobs.cancel(lab.jobs, ADMIN, id), "cancel", id)
            case 2:
                self.ask(f"hold {id}", lambda lab: jobs.hold(lab.jobs, ADMIN, id, True))
            case 3:
                self._release(id)
            case _:
                priorities, runtimes = [{"priority": 0}, {"priority": 3}], [{"min_runtime": 0}, {"min_runtime": 30_000}]
                new = self.dice.choice([*priorities, *runtimes, {"budget": "a"}])
                self.ask(f"update {id}: {new}", lambda lab: jobs.update(lab.jobs, ADMIN, id, **new))

    def _release(self, id):
        self.ask(f"release {id}", lambda lab: jobs.hold(lab.jobs, ADMIN, id, False))

    def _change_a_node(self, name):
        world = self.world
        if self.dice.random() < 0.25:
            wait, lasts = world.between(10, 70), world.between(5, 20)
            self.ask(
                f"plan maintenance of {name}: in {wait} ms, for {lasts} ms",
                lambda lab: lab.windows.add(ADMIN, [name], lab.scheduler.now + wait, lasts, ""),
            )
        else:
            kind = self.dice.choice(["drain", "drain", "force"])
            self.ask(f"{kind} {name}", lambda lab: nodes.drain(lab.nodes, ADMIN, name, "", kind == "force"), kind, name)
            world.after(world.between(5, 50), self._resume, name)

    def _resume(self, name):
        self.ask(f"resume {name}", lambda lab: nodes.resume(lab.nodes, lab.repairs, ADMIN, name))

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
        self.ask(
            f"change budgets: {proposal}", lambda lab: budgets.change(lab.budgets, ADMIN, proposal, "why"), last=True
        )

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
            self.ask(f"lift the limit of {path}", lambda lab, lift=lift: budgets.change(lab.budgets, ADMIN, lift, ""))
