"""Jobs whose parts may take unequal shares of their nodes, and nodes that only jobs which name them may use."""

from dataclasses import replace

from fairgpu.core.model import Job, State
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Part, Resources
from fairgpu.units import HOUR
from tests.support.core import Cluster, request
from tests.support.recount import check_indexes


def on(names):
    return frozenset(names.split())


def pods(number, gpus=1):
    return (Part(Resources(gpus), number),)


def gpus_of(c, id):
    return {node: len(slot) for node, slot in c.jobs[id].attempt.slots.items()}


def test_parts_start_in_free_room_and_pay_for_what_they_take():
    c = Cluster(2)
    spare = [c.submit("b", 3, 0, within=on("n0")), c.submit("b", 7, 0, within=on("n1"))]
    group = c.submit("a", 6, HOUR, parts=pods(6))
    assert gpus_of(c, group) == {"n0": 5, "n1": 1}
    assert [c.jobs[id].attempt.staying for id in spare] == [True, True]
    c.restart()
    c.wait(HOUR)
    assert c.used("a") == 6 * HOUR
    check_indexes(c.scheduler)


def test_a_job_with_parts_keeps_its_reservation_until_enough_is_free_anywhere():
    c = Cluster(2)
    halves = [c.submit("b", 4, HOUR, within=on(node)) for node in ("n0", "n0", "n1", "n1")]
    group = c.submit("a", 8, HOUR, parts=pods(2, 4))
    c.end(halves[0])
    assert c.jobs[group].reservation.due == HOUR
    c.end(halves[2])
    assert gpus_of(c, group) == {"n0": 4, "n1": 4}


def test_parts_do_not_take_what_is_reserved_for_another():
    c = Cluster(2)
    for node in ("n0", "n1"):
        c.submit("b", 4, HOUR, within=on(node))
    whole = c.submit("a", 8, HOUR)
    group = c.submit("b", 8, 2 * HOUR, parts=pods(2, 4))
    assert (c.jobs[whole].reservation.due, c.state(group)) == (HOUR, State.QUEUED)


def test_parts_count_for_max_gpus_and_run_where_no_even_shape_could():
    c = Cluster(2)
    c.scheduler.set_budgets(type(c.scheduler.tree)(replace(budget, max_gpus=12) for budget in c.scheduler.tree))
    c.set_node("n1", capacity=Resources(5, 64_000, 512))
    first, group = c.submit("a", 1, HOUR), c.submit("a", 6, HOUR, nodes=2, parts=pods(12))
    assert c.state(group) is State.QUEUED
    c.end(first)
    assert gpus_of(c, group) == {"n0": 7, "n1": 5}


def test_a_reported_job_keeps_its_reservation_while_its_nodes_still_suit_it():
    c = Cluster(3)
    for _ in range(3):
        c.submit("b", 8, HOUR)
    job = c.jobs[4] = c.scheduler.accept(Job(4, request("a", 8, HOUR), 0, 0, reported=True))
    c.settle()
    reservation, (node,) = job.reservation, job.reservation.nodes
    c.scheduler.update(job, replace(job.request, within=on(node.name), parts=pods(8)))
    assert job.reservation is reservation
    c.scheduler.update(job, replace(job.request, within=on("n0 n1 n2") - {node.name}))
    assert job.reservation is None


def test_an_exclusive_node_is_only_for_jobs_that_name_it():
    c = Cluster(2)
    c.scheduler.set_exclusive(c.scheduler.nodes["n0"], True)
    first, second, gang = c.submit("a", 8, HOUR), c.submit("b", 8, HOUR), c.submit("b", 1, HOUR, nodes=2)
    assert gpus_of(c, first) == {"n1": 8}
    assert (c.state(second), c.reason(gang)) == (State.QUEUED, Wait.NO_NODES)
    named = c.submit("a", 8, HOUR, within=on("n0 n1"))
    assert gpus_of(c, named) == {"n0": 8}
    c.end(named)
    c.scheduler.set_exclusive(c.scheduler.nodes["n0"], False)
    c.settle()
    assert gpus_of(c, second) == {"n0": 8}
