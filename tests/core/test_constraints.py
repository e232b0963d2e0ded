"""Jobs that may use only some nodes, or must have certain ones."""

from dataclasses import replace
from random import Random

import pytest

from fairgpu.core.explaining import obstacles, reasons
from fairgpu.core.explaining.dry_run import prospect
from fairgpu.core.explaining.forecast import Forecast
from fairgpu.core.model import Change, Job, NodeState, State
from fairgpu.core.wait_reasons import Wait
from fairgpu.errors import BadInput
from fairgpu.spec import Resources
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE
from tests.support.core import Cluster, request
from tests.support.recount import check_indexes


def on(names):
    return frozenset(names.split())


def nodes_of(c, id):
    return set(c.jobs[id].attempt.slots)


def blocked(c, budget):
    return c.scheduler.pools["h100"].ledger.budget(budget).blocked.total(c.now)


def overspend(c, budget):
    past = c.submit(budget, 8, HOUR, nodes=len(c.scheduler.nodes))
    c.wait(DAY)
    c.end(past)


def test_a_gang_takes_its_required_node_even_from_another_zone():
    c = Cluster(5)
    for name, zone in zip(c.scheduler.nodes, "aabcc", strict=True):
        c.scheduler.nodes[name].zone = zone
    assert nodes_of(c, c.submit("a", 4, HOUR, nodes=2, including=on("n4"))) == {"n3", "n4"}
    assert nodes_of(c, c.submit("a", 8, HOUR, nodes=2, including=on("n2"), within=on("n1 n2 n3"))) == {"n1", "n2"}


def test_a_waiting_job_holds_up_neither_its_owners_jobs_nor_their_reservations():
    c = Cluster(2)
    c.submit("b", 8, 8 * HOUR, within=on("n0"))
    pinned, free = c.submit("a", 8, HOUR, within=on("n0")), c.submit("a", 8, HOUR)
    assert (c.jobs[pinned].reservation.due, nodes_of(c, free)) == (8 * HOUR, {"n1"})
    c.end(free)
    c.submit("b", 4, HOUR)
    assert c.jobs[c.submit("a", 8, HOUR)].reservation.due == HOUR


def test_only_work_on_its_own_nodes_makes_way():
    c = Cluster(2)
    funded, spare = c.submit("b", 8, HOUR, within=on("n0")), c.submit("b", 8, 0)
    pinned = c.submit("a", 1, HOUR, within=on("n0"))
    c.wait(HOUR)
    assert (c.jobs[funded].attempt.displaced_by, c.state(spare)) == (pinned, State.RUNNING)


@pytest.mark.parametrize("others_are_free", [True, False])
def test_stopping_work_while_other_nodes_are_free_is_paid_for(others_are_free):
    c = Cluster(2)
    victim = c.submit("b", 8, HOUR)
    if not others_are_free:
        c.submit("b", 8, 8 * HOUR)
    c.wait(2 * HOUR)
    pinned = c.submit("a", 8, HOUR, including=frozenset(nodes_of(c, victim)))
    c.end(victim, 143)
    c.wait(2 * HOUR)
    c.end(pinned)
    assert blocked(c, "a") == others_are_free * 800 * 5 * MINUTE


def test_gpus_that_neither_can_use_do_not_win_a_reservation():
    c = Cluster(2)
    overspend(c, "a")
    small = [c.submit("b", 4, HOUR, within=on("n0")) for _ in range(2)]
    pinned = c.submit("a", 8, HOUR, within=on("n0"))
    c.wait(4 * HOUR)
    assert ({c.state(id) for id in small}, c.reason(pinned)) == ({State.RUNNING}, Wait.FAIR_SHARE)


@pytest.mark.parametrize(("saves", "state"), [(AT_NOTICE, State.STOPPING), (None, State.RUNNING)])
def test_better_placed_work_moves_to_a_free_node_only_if_it_loses_nothing(saves, state):
    c = Cluster(2)
    overspend(c, "a")
    holder = c.submit("b", 8, HOUR, saves=saves)
    c.submit("a", 8, HOUR, including=frozenset(nodes_of(c, holder)))
    c.wait(2 * HOUR)
    assert c.state(holder) is state


def test_nobody_pays_for_blocking_a_job_that_could_not_use_the_node():
    c = Cluster(2)
    c.submit("b", 0.25, 8 * HOUR, within=on("n0"))
    c.set_node("n1", NodeState.CORDONED)
    c.submit("a", 8, HOUR, within=on("n1"))
    c.wait(HOUR)
    assert blocked(c, "b") == 0


def test_headroom_is_kept_where_debug_jobs_may_run_and_yields_to_a_job_that_needs_it():
    c = Cluster(11)
    for _ in range(12):
        debug = c.submit("b", 8, 15 * MINUTE, within=on("n7"))
        c.wait(10 * MINUTE)
        c.end(debug)
    jobs = [c.submit("a", 8, 8 * HOUR) for _ in range(11)]
    assert (c.reason(jobs[-1]), list(c.scheduler.nodes["n7"].attempts)) == (Wait.HEADROOM, [])
    assert nodes_of(c, c.submit("a", 8, 8 * HOUR, within=on("n7"))) == {"n7"}


def test_a_job_of_several_pools_waits_only_where_it_could_run():
    c = Cluster(1, {"a": {"pool_shares": {"l4": 0}}})
    c.set_node("m0", capacity=Resources(8), pool="l4")
    job = c.submit("a", 1, HOUR, pools=("h100", "l4"), including=on("m0"))
    assert (nodes_of(c, job), c.jobs[job].funded) == ({"m0"}, False)


def test_explanations_speak_of_its_own_nodes():
    c = Cluster(3)
    c.submit("b", 8, 4 * HOUR, within=on("n0"))
    asked = request("a", 8, HOUR, within=on("n0"))
    assert prospect(c.scheduler, Job(9, asked, 0, 0)).start == 4 * HOUR
    job = [c.jobs[c.submit("a", 8, HOUR, within=on("n0"))] for _ in range(2)][-1]
    pool = c.scheduler.pools["h100"]
    assert reasons.waiting(c.scheduler, job).endswith("past their minimum runtime (it may use only n0)")
    assert Forecast(pool, 0).start(job).at > 4 * HOUR
    assert "that it may use in pool h100, 0 are free and 8 are protected" in " ".join(obstacles.holders(pool, job, 0))
    c.set_node("n1", NodeState.DOWN)
    assert c.reason(c.submit("a", 1, HOUR, nodes=2, including=on("n1"))) is Wait.NO_NODES


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"within": on("")}, "constraints leave no node in pool 'h100'"),
        ({"within": on("n0 elsewhere"), "nodes": 2}, "constraints leave 1 node with"),
        ({"within": on("small")}, "1 node with at most 2 GPUs"),
        ({"including": on("n0 n1")}, "must have n0, n1, but asks for 1 node"),
        ({"including": on("n0"), "within": on("n1")}, "other constraints rule out"),
        ({"including": on("n9"), "nodes": 2}, "must have n9, which pool 'h100' lacks"),
        ({"including": on("small"), "nodes": 2}, "small, which it must have, has 2 GPUs"),
    ],
)
def test_constraints_that_can_never_be_met_are_named(constraints, message):
    c = Cluster(2)
    c.set_node("small", capacity=Resources(2))
    with pytest.raises(BadInput, match=f"can never fit.*{message}"):
        c.enqueue(request("a", 4, HOUR, **constraints))


NAMES = [f"n{number}" for number in range(6)]


def random_request(random):
    nodes = random.choice([1, 1, 1, 2, 3])
    asked = request(
        random.choice("ab"),
        random.choice([1, 2, 4, 8, 8]),
        random.choice([0, 15 * MINUTE, HOUR, 4 * HOUR]),
        nodes=nodes,
        user=random.choice(["ann", "bob"]),
        saves=random.choice([AT_NOTICE, AT_NOTICE, HOUR]),
    )
    within = random.sample(NAMES, random.randint(nodes, len(NAMES)))
    including = frozenset(within[: random.choice([0, 0, 1, nodes])])
    return replace(asked, within=random.choice([None, frozenset(within)]), including=including)


def play(seed, change):
    """Runs a day's jobs to their ends. Returns every start, and how many of them kept a promise."""
    random, c = Random(seed), Cluster(len(NAMES))
    for name in NAMES:
        c.scheduler.nodes[name].zone = random.choice("ab")
    work, promises, starts, kept = {}, {}, [], 0
    while len(work) < 60 or c.scheduler.jobs:
        assert c.now < 10 * DAY, "a job starves"
        if len(work) < 60 and random.random() < 0.5:
            work[c.enqueue(change(random_request(random)))] = random.randrange(MINUTE, 4 * HOUR)
        while events := c.plan():
            for kind, job, attempt in events:
                asked = job.request
                if kind is Change.START:
                    assert asked.including <= attempt.slots.keys() <= (asked.within or set(NAMES))
                    kept += job.id in promises
                    assert c.now <= promises.pop(job.id, c.now)
                    starts.append((c.now, job.id, sorted(attempt.slots)))
                    c.scheduler.running(attempt)
                elif kind is Change.STOP:
                    assert (c.jobs[attempt.displaced_by].request.within or set(NAMES)) & attempt.slots.keys()
                    work[job.id] -= c.now - attempt.start
                    c.scheduler.ended(attempt, 143)
                elif kind is Change.RESERVED and job.reservation and not job.reservation.cleared:
                    promises.setdefault(job.id, job.reservation.deadline)
        if random.random() < 0.05:
            check_indexes(c.scheduler)
        c.scheduler.advance(min(c.scheduler.wake_at() or c.now + HOUR, c.now + 10 * MINUTE))
        for job in list(c.scheduler.jobs.values()):
            if job.attempt and c.now >= job.attempt.start + work[job.id]:
                c.scheduler.ended(job.attempt, 0)
    return starts, kept


@pytest.mark.parametrize("seed", range(6))
def test_constraints_are_met_promises_are_kept_and_every_job_finishes(seed):
    assert play(seed, lambda asked: asked)[1] > 0


@pytest.mark.parametrize("seed", range(2))
def test_a_constraint_that_allows_every_node_changes_nothing(seed):
    def allowing(names):
        return lambda asked: replace(asked, within=names, including=frozenset(), min_runtime=asked.min_runtime * 2)

    assert play(seed, allowing(frozenset([*NAMES, "elsewhere"]))) == play(seed, allowing(None))
