"""GPUs that are set aside for outsiders. test_guarantees.py has them come and go at random."""

import pytest

from fairgpu.core.model import State
from fairgpu.core.wait_reasons import Wait
from fairgpu.units import HOUR
from tests.support.core import Cluster


def outsiders(cluster, *devices, unchecked=()):
    cluster.scheduler.set_outsiders(cluster.scheduler.nodes["n0"], dict.fromkeys(devices, ()), frozenset(unchecked))
    cluster.settle()


@pytest.mark.parametrize("size", [1, 0.5])
def test_nobody_is_stopped_for_a_gpu_that_an_outsider_would_keep(size):
    cluster = Cluster()
    joined, other = cluster.submit("a", size, 0), cluster.submit("a", 7, 0)
    outsiders(cluster, 0)
    new = cluster.submit("b", size, HOUR)
    assert (cluster.state(joined), cluster.state(other)) == (State.RUNNING, State.STOPPING)
    cluster.end(other)
    assert cluster.jobs[new].attempt.slots == {"n0": (1,)}


def test_no_reservation_counts_on_an_outsiders_gpu():
    cluster = Cluster()
    cluster.submit("a", 2, 8 * HOUR)
    cluster.wait(6 * HOUR)
    large = cluster.submit("b", 8, HOUR)
    assert cluster.jobs[large].reservation
    outsiders(cluster, 0)
    assert cluster.reason(large) is Wait.NO_NODES
    outsiders(cluster)
    assert cluster.jobs[large].reservation


def test_a_job_waits_for_a_gpu_to_be_checked_and_stops_no_second_victim():
    cluster = Cluster()
    victim, other = cluster.submit("a", 1, 0), cluster.submit("a", 7, 0)
    new = cluster.submit("b", 1, HOUR)
    cluster.scheduler.ended(cluster.jobs[victim].attempt, 0)
    outsiders(cluster, unchecked=[0])
    assert (cluster.state(new), cluster.state(other)) == (State.QUEUED, State.RUNNING)
    outsiders(cluster)
    assert cluster.jobs[new].attempt.slots == {"n0": (0,)}
