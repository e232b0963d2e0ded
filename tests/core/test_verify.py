"""The verifier refuses what a broken planner might propose."""

import pytest

from fairgpu.core.model import Attempt, Change, Event, Job, NodeState, Outcome
from fairgpu.core.planning.decisions import Start, Stop
from fairgpu.core.policy import Policy
from fairgpu.core.scheduler import Scheduler
from fairgpu.core.verify import BrokenGuarantee, Verifier
from fairgpu.spec import Resources
from fairgpu.units import HOUR
from tests.support.core import Cluster, request
from tests.support.situations import HALVES, tree


def start(id, slots, gpus=2, nodes=1, **more):
    job = Job(id, request("a", gpus, HOUR, nodes=nodes, **more), submitted=0, queued_at=0)
    return Event(Change.START, job, Attempt(job, 1, slots, start=0, min_runtime=HOUR))


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([start(9, {"n0": (1, 2)})], "would share GPU"),
        ([start(8, {"n1": (0, 1)}), start(9, {"n1": (1, 2)})], "would share GPU"),
        ([start(1, {"n1": (0, 1)})], "would run twice"),
        ([start(9, {"n1": (0, 1)})] * 2, "would run twice"),
        ([start(9, {"n1": (0, 1)}, nodes=2)], "not start whole"),
        ([start(9, {"n1": (0,)})], "not start whole"),
        ([start(9, {"n1": (0, 0)})], "not start whole"),
        ([start(9, {"n1": (7, 8)})], "not start whole"),
        ([start(9, {"n0": (2, 3)}, cpus=25)], "overfill"),
        ([start(9, {"n0": (2, 3)}, memory=513)], "overfill"),
        ([start(9, {"n2": (0, 1)})], "out of service"),
        ([start(9, {"n1": (0, 1)}, within=frozenset(["n0"]))], "may not use"),
        ([start(9, {"n1": (0, 1)}, including=frozenset(["n0"]))], "must have"),
    ],
)
def test_bad_starts(events, message):
    c = Cluster(3)
    c.submit("a", 2, HOUR, cpus=40)
    c.set_node("n2", NodeState.DRAINING)
    with pytest.raises(BrokenGuarantee, match=message):
        Verifier(c.scheduler.nodes).check(events)


def test_gpus_are_free_after_the_end_and_not_after_the_notice():
    c = Cluster()
    job = c.jobs[c.submit("a", 8, 0)]
    attempt, early, late = job.attempt, Verifier(c.scheduler.nodes), Verifier(c.scheduler.nodes)
    attempt.notice, attempt.cause = 0, Outcome.PREEMPTED
    late.check([Event(Change.STOP, job, attempt), Event(Change.ENDED, job, attempt), start(9, {"n0": (0, 1)})])
    with pytest.raises(BrokenGuarantee):
        early.check([Event(Change.STOP, job, attempt), start(9, {"n0": (0, 1)})])


class Bully:
    """Starts whatever is queued, and stops whatever runs."""

    def __init__(self, pool):
        self.pool = pool

    def observe(self, event):
        pass

    def plan(self, now):
        node = self.pool.nodes["n0"]
        yield from [Stop(a, a.job) for a in node.attempts] + [Start(job, [node]) for job in self.pool.queue.line_of]


@pytest.mark.parametrize(("running", "at"), [(True, HOUR - 1), (False, 2 * HOUR)])
def test_a_stop_inside_the_minimum_runtime(running, at):
    scheduler = Scheduler(Policy(), tree(HALVES), Bully)
    scheduler.set_node("n0", "h100", Resources(8))
    verifier, job = Verifier(scheduler.nodes), scheduler.submit(1, request("a", 8, HOUR))
    verifier.check(scheduler.plan())
    if running:
        scheduler.running(job.attempt)
    scheduler.advance(at)
    with pytest.raises(BrokenGuarantee, match="inside its minimum runtime"):
        verifier.check(scheduler.plan())
