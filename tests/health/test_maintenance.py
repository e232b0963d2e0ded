import random

import pytest

from fairgpu.controller.jobs import why
from fairgpu.errors import BadInput
from fairgpu.health.faults import Fault
from fairgpu.units import HOUR, MINUTE, SECOND
from tests.support.core import Cluster


def plan(rig, delay, nodes=()):
    return rig.do(lambda lab: lab.windows.add(rig.admin, nodes, rig.clock.time + delay, HOUR, "new driver"))


def states(rig, *jobs):
    return [rig.job(job)["state"] for job in jobs]


@pytest.mark.parametrize("restarts", [False, True])
def test_short_work_runs_up_to_a_window_and_the_node_returns_by_itself(ward, restarts):
    rig = ward()

    def wait(span):
        if restarts:
            rig.restart()
        rig.wait(span)

    plan(rig, 2 * HOUR)
    short, spare = rig.submit(min_runtime=HOUR, grace=5 * MINUTE), rig.submit(min_runtime=0, grace=10 * SECOND)
    long = rig.submit(min_runtime=2 * HOUR)
    wait(115 * MINUTE - 1)
    assert states(rig, short, spare, long) == ["running", "running", "queued"]
    wait(1)
    assert states(rig, short, spare) == ["stopping", "running"]
    rig.end(short)
    wait(5 * MINUTE - 10 * SECOND)
    assert states(rig, short, spare) == ["queued", "stopping"]
    rig.end(spare)
    assert rig.health.wake_at(rig.controller.lab.repairs) == rig.clock.time + 10 * SECOND
    wait(10 * SECOND)
    rig.report(Fault("n0", "gpu", "the driver has gone", fatal=True))
    assert (rig.state(), rig.steps()) == ("maintenance", [])
    wait(HOUR)
    assert (rig.state(), states(rig, short, spare, long)) == ("ready", ["running"] * 3)


def test_a_window_that_would_break_a_contract_is_refused(ward):
    rig = ward()
    rig.submit(min_runtime=HOUR, grace=MINUTE)
    with pytest.raises(BadInput, match=r"job 1 is protected.*another 1h1m"):
        plan(rig, HOUR)
    with pytest.raises(BadInput, match="no node 'n7'"):
        plan(rig, 2 * HOUR, ["n7"])
    with pytest.raises(BadInput, match="1h ago"):
        plan(rig, -HOUR)
    assert plan(rig, HOUR + MINUTE).id == 1


def test_a_window_for_one_node_leaves_the_others_alone_and_can_be_cancelled(ward):
    rig = ward(2)
    window = plan(rig, HOUR, ["n0"])
    first, second = rig.submit(4, min_runtime=2 * HOUR), rig.submit(4, min_runtime=2 * HOUR)
    assert (rig.node("n1")["jobs"], states(rig, second)) == ([first], ["queued"])
    rig.do(lambda lab: lab.windows.cancel(rig.admin, window.id))
    assert states(rig, second) == ["running"]
    rig.restart()
    assert rig.read(lambda lab: lab.windows.views()) == []


def test_a_job_says_that_it_waits_for_maintenance_and_what_would_fit(ward):
    rig = ward()
    plan(rig, 3 * HOUR)
    job = rig.submit(4, min_runtime=8 * HOUR)
    told = rig.read(lambda lab: why.why(lab, lab.jobs.record(job)))
    assert "maintenance window" in told["reason"]
    assert told["advice"] == ["With --min-runtime 2h it could start now."]
    rig.wait(3 * HOUR)
    assert "maintenance window" in rig.job(job)["reason"]


@pytest.mark.parametrize("seed", range(5))
def test_nodes_are_empty_when_their_windows_open(seed):
    """The cluster's verifier also refuses any contract that runs into a window, or is cut short."""
    dice, cluster = random.Random(seed), Cluster(nodes=4)
    scheduler, opens = cluster.scheduler, {}
    for _ in range(150):
        name = dice.choice(list(scheduler.nodes))
        if name not in opens and dice.random() < 0.05:
            opens[name] = cluster.now + dice.randint(5, 9) * HOUR
            scheduler.set_maintenance(scheduler.nodes[name], opens[name])
        budget, nodes = dice.choice([leaf.path for leaf in scheduler.tree.leaves()]), dice.choice([1, 1, 2, 3])
        contract = dice.choice([0, 10 * MINUTE, HOUR, 4 * HOUR])
        cluster.submit(budget, dice.choice([1, 4, 8]), contract, nodes=nodes, grace=10 * MINUTE)
        cluster.wait(5 * MINUTE)
        for job in list(scheduler.jobs.values()):
            if job.attempt and (job.attempt.notice is not None or dice.random() < 0.05):
                cluster.end(job.id)
        assert not any(scheduler.nodes[name].attempts for name, at in opens.items() if at <= cluster.now)
    assert opens
