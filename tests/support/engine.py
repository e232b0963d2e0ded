"""A small model of Slurm, as an executor and its engine, and a rig that follows it."""

from dataclasses import dataclass, field

from fairgpu.controller.jobs import job_views
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.model import Outcome, State
from fairgpu.core.policy import Policy
from fairgpu.executors import base
from fairgpu.executors.slurm.spelling import SLURM
from fairgpu.spec import Held, JobSpec, Resources
from tests.server.conftest import FakeClock, Rig

OUTCOMES = {State.SUCCEEDED: Outcome.COMPLETED, State.FAILED: Outcome.FAILED, State.QUEUED: Outcome.REQUEUED}


def tree(**shares):
    return BudgetTree(Budget(path, share) for path, share in shares.items())


@dataclass
class Run:
    held: dict
    start: int
    end: int | None = None
    outcome: Outcome | None = None


@dataclass
class Job:
    reference: str
    user: str
    spec: JobSpec
    submitted: int
    facts: dict  # These are further fields of JobSeen.
    state: State = State.QUEUED
    ended: int | None = None
    restarts: int = 0
    runs: dict = field(default_factory=dict)  # The keys are restart counts.


class Engine:
    spelling = SLURM
    takes_submissions = True

    def __init__(self, clock):
        self.clock, self.engine, self.calls = clock, self, 0
        self.nodes = [base.NodeSeen("host", "default", tuple("ABCD"), 8, 1 << 30)]
        self.inherits_env = False
        self.jobs, self.followed, self.noticed = {}, {}, set()
        self.comments, self.drains, self.expected, self.commands = [], [], [], []

    # What people do

    def sbatch(self, reference, gpus=1, user="ada", age=0, options=(), **facts):
        spec = JobSpec.of(**{"budget": "a", "each": Resources(gpus), "saves": 0} | dict(options))
        self.jobs[reference] = Job(reference, user, spec, self.clock.time - age * 1000, facts)
        self.tell(reference)

    def edit(self, reference, **options):
        self.jobs[reference].spec = self.jobs[reference].spec.updated(**options)
        self.tell(reference)

    def free(self):
        busy = {
            gpu
            for job in self.jobs.values()
            for run in job.runs.values()
            if not run.end
            for gpu in run.held["host"].gpus
        }
        return sorted({0, 1, 2, 3} - busy, reverse=True)

    def run(self, reference):
        job = self.jobs[reference]
        held = {"host": Held(tuple(sorted(self.free()[: job.spec.request.each.gpus])))}
        job.state, job.runs[job.restarts] = State.RUNNING, Run(held, self.clock.time)
        self.tell(reference)

    def finish(self, reference, state=State.SUCCEEDED):
        """QUEUED requeues the job, whether it runs or has ended."""
        job = self.jobs[reference]
        if job.state is State.RUNNING:
            run = job.runs[job.restarts]
            run.end, run.outcome = self.clock.time, OUTCOMES.get(state, Outcome.CANCELLED)
        job.state, job.ended = state, self.clock.time
        if state is State.QUEUED:
            job.ended, job.restarts, job.submitted = None, job.restarts + 1, self.clock.time
        self.tell(reference)

    # What it reports

    def age(self, time):
        return (self.clock.time - time) / 1000

    def seen(self, reference):
        job, (id, _, index) = self.jobs[reference], reference.partition("_")
        runs = tuple(
            base.Run(
                (str(n),), run.held, self.age(run.start), run.end and base.RunEnd(self.age(run.end), run.outcome, 0)
            )
            for n, run in job.runs.items()
        )
        number = base.Number(int(id), int(index) if index else None) if id.isdigit() else None
        ended = job.ended and (job.state, self.age(job.ended))
        facts = {"requeued": job.restarts > 0, "runs": runs, "ended": ended} | job.facts
        return base.JobSeen(job.user, reference, job.spec, number, self.age(job.submitted), **facts)

    def tell(self, reference):
        self.calls += 1
        job = self.jobs[reference]
        for id, (of, restarts) in self.followed.items():
            if of is job and (run := job.runs.get(restarts)):
                self.report(base.Running(id, self.age(run.start), held=run.held))
                if run.end:
                    fate = job.state if restarts == job.restarts else State.QUEUED
                    self.report(
                        base.Ended(id, 0, id in self.noticed, age=self.age(run.end), outcome=run.outcome, fate=fate)
                    )
        self.report(self.seen(reference))

    # The executor

    def open(self, report):
        self.report, self.followed = report, {}
        for node in self.nodes:
            report(node)

    def start(self, launch):
        self.calls += 1
        job = self.jobs[launch.payload.reference]
        may_start = job.state is State.QUEUED and not job.spec.hold and len(self.free()) >= job.spec.request.each.gpus
        if launch.handles is None and may_start:
            return self.report(base.Prepared(launch.id, (str(job.restarts),)))
        restarts = launch.handles and int(launch.handles[0])
        self.followed[launch.id] = job, restarts
        if restarts in job.runs:
            return self.tell(job.reference)
        if may_start and restarts == job.restarts:
            assert not job.facts.get("watched")
            return self.run(job.reference)
        self.followed[launch.id] = job, None
        return self.report(base.Declined(launch.id, "it is not pending"))

    def stop(self, launch, reason):
        job = self.jobs[launch.payload.reference]
        assert not job.facts.get("watched")
        if launch.handles == (str(job.restarts),) and job.state is State.RUNNING:
            self.noticed.add(launch.id)
            self.finish(job.reference, State.QUEUED)
        self.start(launch)

    def forget(self, attempt):
        if attempt in self.followed and (job := self.followed.pop(attempt)[0]) is self.jobs.get(job.reference):
            self.tell(job.reference)

    def check(self, spec):
        pass

    async def receive(self, spec, from_afar):
        return spec

    # The engine

    def expect(self, jobs, history_age):
        self.expected.append((dict(jobs), history_age))
        for reference in self.jobs:
            self.tell(reference)
        for reference in jobs.keys() - self.jobs.keys():
            self.report(base.JobGone(jobs[reference], reference))

    def explain(self, reasons):
        self.comments += reasons.items()

    def set_drained(self, node, reason):
        self.drains.append((node, reason))

    def named(self, references):
        return [name for name in self.jobs if name in references or name.partition("_")[0] in references]

    def default_account(self, user):
        return None

    def submit(self, spec, key):
        self.sbatch("77", user=spec.request.user)
        return 77

    def submitted(self, user, key):
        return None

    def webhook(self, reference):
        return None

    def cancel(self, references):
        self.commands.append(("cancel", references))
        for reference in self.named(references):
            self.finish(reference, State.CANCELLED)

    def hold(self, references, held, by_owner):
        self.commands.append(("hold" if held else "release", references, by_owner))
        for reference in self.named(references):
            self.edit(reference, hold=held)

    def update(self, references, changes):
        self.commands.append(("update", references, changes))
        for reference in references:
            self.edit(reference, **changes)


class EngineRig(Rig):
    def __init__(self, engines, accounts=None):
        self.engines, self.store, self.policy = lambda: engines, None, Policy(debug_runtime=0)
        self.clock = FakeClock()
        self.slurm = self.executor = Engine(self.clock)
        self.restart()
        self.hear(base.AccountsSeen(accounts or tree(a=1, b=1)))

    def hear(self, *observations):
        for observation in observations:
            self.executor.report(observation)
        self.settle()

    def settle(self):
        super().settle()
        while self.controller._reported.backlog and not self.store.fails:
            super().settle()

    def show(self, label):
        return self.read(lambda lab: job_views.view(lab.jobs, lab.jobs.find(lab.jobs.resolve(str(label)))))
