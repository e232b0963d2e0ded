"""Guarantee 7, and its purpose: large jobs never starve."""

from random import Random

import pytest

from fairgpu.core.model import NodeState, State
from fairgpu.core.policy import Policy
from fairgpu.units import DAY, HOUR, MINUTE
from tests.support.core import Cluster, request
from tests.support.situations import BRANCHES, STOP, busy_days, job, simulate, tree

LONGEST = 8 * HOUR


@pytest.mark.parametrize("seed", range(12))
def test_a_job_with_a_reservation_starts_within_the_longest_contract_and_the_grace(seed):
    random, promised, kept = Random(seed), {}, []

    def watch(simulation):
        now = simulation.scheduler.now
        for waiting, (attempts, by) in list(promised.items()):
            if waiting.attempts == attempts and not waiting.reservation:  # its owner put a new job first
                heirs = [j for j in simulation.scheduler.jobs.values() if j.submitted == now]
                assert any(j.request.user == waiting.request.user and j.order() < waiting.order() for j in heirs)
                del promised[waiting]
                continue
            assert now <= by, f"job {waiting.id} is late"
            if waiting.attempts > attempts:
                kept.append(promised.pop(waiting))
        for waiting in simulation.scheduler.jobs.values():
            if held := waiting.reservation:
                assert held.due <= now + LONGEST
                promised.setdefault(waiting, (waiting.attempts, max(now, held.due) + STOP))

    nodes = random.randint(2, 7)
    simulate(nodes, busy_days(random, nodes), 3 * DAY, BRANCHES, on_step=watch)
    assert kept


@pytest.mark.parametrize(
    ("budget", "user"),
    [
        pytest.param("b", "bob", id="rival"),
        pytest.param("a/y", "bob", id="sibling"),
        pytest.param("a/x", "bob", id="colleague"),
        pytest.param("a/x", "ann", id="owner"),
    ],
)
def test_a_large_job_does_not_starve_behind_a_stream_of_small_ones(budget, user):
    for seed in range(6):
        check_against_a_stream(Random(seed), budget, user)


def check_against_a_stream(random, budget, user):
    nodes, contract = random.randint(1, 4), random.choice([HOUR, 4 * HOUR, LONGEST])
    every = 6 * HOUR // (8 * nodes)  # more than the pool can take
    stream = [
        job(f"s{i}", budget, random.choice([1, 1, 2]), contract, at, random.randrange(4 * HOUR, LONGEST), user=user)
        for i, at in enumerate(range(0, 4 * DAY, every))
    ]
    large = job("large", "a/x", 8, contract, at=DAY, nodes=random.randint(1, nodes), user="ann")
    s = simulate(nodes, [*stream, large], 4 * DAY, BRANCHES)
    # Behind its owner's jobs, it must first come to the head of their queue.
    turn = max(DAY, *(s.start(j.id) for j in stream if j.submit <= DAY)) if user == "ann" else DAY
    assert s.start("large") <= turn + LONGEST + HOUR


def test_a_job_that_needs_all_of_a_nodes_cpus_does_not_starve():
    c = Cluster()
    small = []
    for hour in range(48):
        if hour == 12:
            large = c.submit("a", 1, HOUR, cpus=64)
        small.append(c.submit("b", 1, 4 * HOUR, cpus=8))
        c.wait(HOUR)
        for id in small:
            if (attempt := c.jobs[id].attempt) and c.now >= attempt.protected_until:
                c.end(id)
    assert c.jobs[large].attempts


@pytest.fixture
def reserved():
    """A gang has reserved n0 and n1, which come free before n2."""
    c = Cluster(3, {"a": 1, "b": 1})
    for hours in (4, 5, 6):
        c.submit("b", 8, hours * HOUR)
    gang = c.submit("a", 8, HOUR, nodes=2)
    assert reservation(c, gang) == ({"n0", "n1"}, 5 * HOUR)
    return c, gang


def reservation(c, job):
    held = c.jobs[job].reservation
    return held and ({node.name for node in held.nodes}, held.due)


def starts(c, job):
    """When, if victims leave within a minute."""
    while not c.jobs[job].attempt and c.now < DAY:
        c.wait(MINUTE)
        for victim in [id for id in c.jobs if c.state(id) is State.STOPPING]:
            c.end(victim)
    return c.now


def lose_rank(c):
    c.scheduler.set_budgets(tree({"a": 1e-6, "b": 1}))


def test_a_reservation_survives_a_restart_and_a_loss_of_rank(reserved):
    c, gang = reserved
    lose_rank(c)
    c.wait(HOUR)
    c.restart(downtime=HOUR)
    c.submit("b", 8, LONGEST)
    assert reservation(c, gang) == ({"n0", "n1"}, 5 * HOUR)
    assert starts(c, gang) == 5 * HOUR


@pytest.mark.parametrize("fault", ["drained", "dead", "removed"])
def test_a_reservation_moves_when_its_node_fails_whatever_its_rank_has_become(reserved, fault):
    c, gang = reserved
    lose_rank(c)
    c.end(1)
    if fault == "removed":
        c.remove_node("n0")
    else:
        c.set_node("n0", NodeState.DRAINING if fault == "drained" else NodeState.DOWN)
    c.settle()
    assert reservation(c, gang) == ({"n1", "n2"}, 6 * HOUR)
    assert starts(c, gang) == 6 * HOUR


def fail_its_node(c, id):
    (node,) = c.jobs[id].reservation.nodes
    c.set_node(node.name, NodeState.DRAINING)
    c.settle()
    assert node not in c.jobs[id].reservation.nodes
    return c.jobs[id].reservation


@pytest.mark.parametrize("its_node_fails", [False, True])
def test_room_under_max_gpus_is_not_taken_from_unsaved_work_while_other_work_will_yield(its_node_fails):
    c = Cluster(4, {"a": {"share": 1, "max_gpus": 16}}, Policy(max_unsaved=4 * HOUR))
    unsaved = c.submit("a", 8, HOUR, saves=None)
    prompt = c.submit("a", 8, 8 * HOUR)
    c.wait(3 * HOUR)
    job = c.submit("a", 8, HOUR, user="newcomer")
    (node,) = c.jobs[job].reservation.nodes
    if its_node_fails:
        c.set_node(node.name, NodeState.DOWN)
    c.wait(5 * HOUR)
    assert (c.state(unsaved), c.state(prompt)) == (State.RUNNING, State.STOPPING)
    c.end(prompt)
    assert c.state(job) is State.RUNNING


def test_a_reservation_that_moves_still_waits_for_room_under_max_gpus():
    c = Cluster(3, {"a": {"share": 1, "max_gpus": 8}})
    c.submit("a", 4, LONGEST, user="ada")
    moved = fail_its_node(c, c.submit("a", 8, HOUR, user="bo"))
    assert (moved.due, moved.cleared) == (LONGEST, False)


def test_a_reservation_that_moves_leaves_the_room_for_debugging():
    c = Cluster(8)
    for _ in range(3):
        c.end(c.submit("a", 8, 15 * MINUTE))
    c.wait(HOUR)
    for _ in range(7):
        c.submit("a", 8, LONGEST)
    moved = fail_its_node(c, c.submit("b", 8, LONGEST))
    assert (moved.due, moved.cleared) == (HOUR + LONGEST, False)


def test_a_job_need_not_wait_for_its_reservation_if_its_nodes_come_free_early(reserved):
    c, gang = reserved
    c.end(1)
    c.end(3)
    assert c.state(gang) is State.RUNNING


def test_cancelling_a_job_frees_the_nodes_that_it_reserved(reserved):
    c, gang = reserved
    c.end(1)
    long = c.submit("b", 8, LONGEST)
    assert c.state(long) is State.QUEUED
    c.cancel(gang)
    assert c.state(long) is State.RUNNING


def test_a_newcomer_does_not_take_free_gpus_that_an_earlier_job_is_waiting_on():
    c = Cluster()
    first_victim, _ = c.submit("b", 2, 0), c.submit("b", 4, 0)
    scheduler = c.scheduler
    first = c.enqueue(request("a", 4, HOUR))
    scheduler.plan()
    second = c.enqueue(request("a", 2, HOUR, user="other"))
    scheduler.plan()
    scheduler.ended(scheduler.jobs[first_victim].attempt, 0)
    scheduler.plan()
    assert scheduler.jobs[first].attempt and not scheduler.jobs[second].attempt


def test_a_higher_priority_inherits_its_owners_reservation_and_nobody_elses():
    c = Cluster(2, {"a": 1, "b": 1, "c": 1})
    c.submit("c", 8, LONGEST, nodes=2)
    c.wait(HOUR)
    theirs, mine = c.submit("b", 8, HOUR), c.submit("a", 8, HOUR)
    kept, handed = c.jobs[theirs].reservation.nodes, c.jobs[mine].reservation.nodes
    urgent = c.submit("a", 8, HOUR, priority=1)
    assert c.jobs[urgent].reservation.nodes == handed
    assert c.jobs[theirs].reservation.nodes == kept
    assert c.jobs[mine].reservation is None
