"""Each waiting job knows why."""

import re
from pathlib import Path

from fairgpu.core import planning
from fairgpu.core.model import NodeState, State
from fairgpu.core.wait_reasons import Wait
from fairgpu.units import DAY, HOUR, MINUTE
from tests.support.core import Cluster


def test_the_planner_gives_every_reason():
    code = "".join(file.read_text(encoding="utf-8") for file in Path(planning.__file__).parent.glob("*.py"))
    assert set(re.findall(r"(?:return|else|=) Wait\.(\w+)", code)) == set(Wait.__members__)


def test_protected():
    c = Cluster()
    c.submit("b", 8, 8 * HOUR)
    jobs = [c.submit("a", 1, HOUR) for _ in range(4)]  # too many for each to have a reservation
    assert c.reason(jobs[-1]) is Wait.PROTECTED


def test_fair_share():
    c = Cluster(1, {"a": 99, "b": 1})
    history = c.submit("b", 8, HOUR)
    c.wait(DAY)
    c.end(history)
    c.submit("a", 8, HOUR)
    c.wait(2 * HOUR)
    assert c.reason(c.submit("b", 1, HOUR)) is Wait.FAIR_SHARE


def test_spare():
    c = Cluster()
    c.submit("b", 8, HOUR)
    assert c.reason(c.submit("a", 1, 0)) is Wait.SPARE


def test_reserved_and_then_clearing():
    c = Cluster()
    holder, job = c.submit("b", 8, 8 * HOUR), c.submit("a", 8, HOUR)
    assert (c.jobs[job].reservation.due, c.jobs[job].reservation.cleared) == (8 * HOUR, False)
    c.wait(8 * HOUR)
    assert c.jobs[job].reservation.cleared
    assert (c.state(holder), c.jobs[holder].attempt.displaced_by) == (State.STOPPING, job)


def test_reserved_for_others():
    c = Cluster(2)
    c.submit("b", 8, 4 * HOUR)
    c.submit("a", 8, HOUR, nodes=2)
    assert c.reason(c.submit("b", 1, 8 * HOUR)) is Wait.RESERVED_FOR_OTHERS


def test_headroom():
    c = Cluster(11)
    for _ in range(48):
        debug = c.submit("b", 4, 15 * MINUTE)
        c.wait(10 * MINUTE)
        c.end(debug)
    jobs = [c.submit("a", 1, 8 * HOUR) for _ in range(88)]
    waiting = [job for job in jobs if c.state(job) is State.QUEUED]
    assert {c.reason(job) for job in waiting} == {Wait.HEADROOM}
    assert c.state(c.submit("b", len(waiting), 0)) is State.RUNNING  # spare work fills the room


def test_max_gpus():
    c = Cluster(1, {"a": {"max_gpus": 1}})
    c.submit("a", 1, HOUR)
    assert c.reason(c.submit("a", 1, HOUR)) is Wait.MAX_GPUS


def test_preempt_after():
    c = Cluster(1, {"a": {"preempt_after": HOUR}, "b": 1})
    c.submit("b", 8, HOUR)
    c.wait(DAY)
    assert c.reason(c.submit("a", 1, HOUR)) is Wait.PREEMPT_AFTER


def test_no_nodes():
    c = Cluster(2)
    c.set_node("n0", NodeState.DRAINING)
    assert c.reason(c.submit("a", 1, HOUR, nodes=2)) is Wait.NO_NODES
