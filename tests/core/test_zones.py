"""A gang prefers one zone, but never at a price."""

import random

import pytest

from fairgpu.core.planning.placement import restart_cost
from fairgpu.units import HOUR
from tests.support.core import Cluster, request


def zoned(zones):
    c = Cluster(len(zones))
    for node, zone in zip(c.scheduler.nodes.values(), zones, strict=True):
        node.zone = zone.strip()
    return c


def place(c, id):
    job = c.jobs[id]
    return sorted(job.attempt.slots if job.attempt else (node.name for node in job.reservation.nodes))


@pytest.mark.parametrize(
    ("zones", "nodes", "expected"),
    [("abaab", 2, [1, 4]), ("abaab", 3, [0, 2, 3]), ("abcbcc", 4, [1, 2, 4, 5]), ("ab  a", 2, [0, 4])],
)
def test_free_nodes_come_from_the_smallest_zone_that_will_do_or_else_from_the_fewest(zones, nodes, expected):
    c = zoned(zones)
    assert place(c, c.submit("a", 8, HOUR, nodes=nodes)) == [f"n{i}" for i in expected]


def test_a_gang_takes_free_nodes_in_two_zones_rather_than_stop_anyone():
    c = zoned("aab")
    spare, gang = c.submit("b", 8, 0), c.submit("a", 8, HOUR, nodes=2)
    assert (c.state(spare), place(c, gang)) == ("running", ["n1", "n2"])


def test_victims_of_equal_cost_are_taken_from_one_zone():
    c = zoned("abca")
    spare = [c.submit("b", 8, 0) for _ in range(4)]
    assert place(c, c.submit("a", 8, HOUR, nodes=2)) == ["n0", "n3"]
    assert [c.state(id) for id in spare] == ["stopping", "running", "running", "stopping"]


@pytest.mark.parametrize(("last", "expected"), [(HOUR, ["n0", "n3"]), (HOUR + 1, ["n0", "n1"])])
def test_a_reservation_is_made_in_one_zone_only_if_it_is_no_later(last, expected):
    c = zoned("abca")
    for contract in (HOUR, HOUR, HOUR, last):
        c.submit("b", 8, contract)
    gang = c.submit("a", 8, HOUR, nodes=2)
    assert (place(c, gang), c.jobs[gang].reservation.due) == (expected, HOUR)


def test_zones_never_delay_a_gang_or_stop_more_work_for_it():
    def serve(seed, with_zones):
        rng, c = random.Random(seed), Cluster(8)
        for _ in range(rng.randint(3, 14)):
            c.submit("b", rng.choice([2, 4, 8, 8]), rng.choice([0, 0, HOUR, 2 * HOUR]), nodes=rng.choice([1, 1, 2]))
        for id in [id for id, job in c.jobs.items() if not job.attempt]:
            c.cancel(id)
        zones = {name: rng.choice("abc") for name in c.scheduler.nodes}
        for name, node in c.scheduler.nodes.items() if with_zones else ():
            node.zone = zones[name]
        gang = c.enqueue(request("a", rng.choice([4, 8]), HOUR, nodes=rng.randint(2, 4)))
        stopped = sum(restart_cost(event.attempt) for event in c.plan() if event.change == "stop")
        job = c.jobs[gang]
        if not (job.attempt or job.reservation):
            return None
        return job.reservation and job.reservation.due, stopped, len({zones[name] for name in place(c, gang)})

    closer = 0
    for seed in range(300):
        blind, aware = serve(seed, False), serve(seed, True)
        assert (blind and blind[0]) == (aware and aware[0])
        if blind:
            assert aware[1] <= blind[1] and aware[2] <= blind[2]
            closer += aware[2] < blind[2]
    assert closer > 30
