"""Jobs that share a GPU, and jobs that have none."""

import random
from itertools import combinations

import pytest

from fairgpu.core.model import State
from fairgpu.core.policy import Policy
from fairgpu.core.verify import BrokenGuarantee
from fairgpu.core.wait_reasons import Wait
from fairgpu.errors import BadInput
from fairgpu.spec import Resources
from fairgpu.units import HOUR, MINUTE, from_centigpus, to_centigpus
from tests.support.core import Cluster
from tests.support.recount import check_indexes


def lab(*gpus, **options):
    c = Cluster(0, **options)
    for i, installed in enumerate(gpus):
        c.set_node(f"n{i}", capacity=Resources(installed, 8000, 512))
    return c


def place(c, id):
    ((node, (device,)),) = c.jobs[id].attempt.slots.items()
    return node, device


def stopping(c):
    return [id for id in c.jobs if c.state(id) is State.STOPPING]


def let_go(c):
    for id in stopping(c):
        c.end(id, 143)
    check_indexes(c.scheduler)


def test_every_step_is_exact():
    assert [to_centigpus(float(f"0.{n:02}")) for n in range(100)] == list(range(100))
    assert [repr(from_centigpus(n)) for n in (0, 7, 29, 100, 750, 800)] == ["0", "0.07", "0.29", "1", "7.5", "8"]


@pytest.mark.parametrize(
    ("gpus", "nodes", "words"),
    [
        (1.5, 1, "Ask for 1 or 2"),
        (0.333, 1, "steps of 0.01.*Ask for 0.33"),
        (1e-12, 1, "Ask for 0.01"),
        (0.999, 1, "Ask for 1"),
        (0.5, 2, "on one node"),
        (-0.5, 1, "not a number of GPUs"),
        (float("nan"), 1, "not a number of GPUs"),
    ],
)
def test_other_amounts_are_refused(gpus, nodes, words):
    with pytest.raises(BadInput, match=words):
        to_centigpus(gpus, nodes)


def test_sharers_take_the_tightest_gap_and_then_a_busy_node():
    c = lab(4, 4)
    whole = c.submit("a", 1, HOUR)
    busy = place(c, whole)[0]
    places = [place(c, c.submit("a", gpus, HOUR)) for gpus in (0.5, 0.7, 0.3, 0.25, 0.25, 0.01)]
    assert places == [(busy, device) for device in (1, 2, 2, 1, 1, 3)]


def test_a_gap_on_an_emptier_node_beats_a_whole_gpu_on_a_fuller_one():
    c = lab(2, 4)
    pair, half = c.submit("a", 2, HOUR), c.submit("a", 0.5, HOUR)
    c.end(pair)
    assert place(c, c.submit("b", 0.5, HOUR)) == place(c, half) == ("n1", 0)


def test_each_is_charged_its_fraction_whatever_restarts():
    c = lab(1)
    ids = [c.submit(budget, gpus, HOUR) for budget, gpus in (("a", 0.1), ("a", 0.2), ("b", 0.7))]
    c.wait(HOUR)
    c.end(ids[0])
    c.restart(HOUR)
    assert (c.used("a"), c.used("b")) == (HOUR * 5 // 10, HOUR * 14 // 10)
    assert c.state(c.submit("a", 0.11, HOUR)) is State.QUEUED
    assert c.state(c.submit("a", 0.1, MINUTE * 20)) is State.RUNNING


def test_a_whole_job_stops_the_cheapest_device_and_nobody_else():
    c = lab(2)
    quarters = [c.submit("a", 0.25, 0) for _ in range(4)]
    halves = [c.submit("a", 0.5, 0) for _ in range(2)]
    whole = c.submit("b", 1, HOUR)
    assert stopping(c) == halves
    c.end(halves[0], 143)
    assert c.state(whole) is c.state(halves[0]) is State.QUEUED  # the gap is held for it
    c.end(halves[1], 143)
    assert place(c, whole) == ("n0", 1)
    assert {c.state(id) for id in quarters} == {State.RUNNING}


def test_one_contract_keeps_the_whole_device():
    c = lab(1)
    spare, funded = c.submit("a", 0.25, 0), c.submit("a", 0.5, 4 * HOUR)
    whole = c.submit("b", 1, HOUR)
    c.wait(4 * HOUR - 1)
    assert not stopping(c)
    c.wait(1)
    assert stopping(c) == [spare, funded]
    let_go(c)
    assert c.state(whole) is State.RUNNING


def test_a_stream_of_sharers_does_not_starve_a_whole_job():
    c = lab(1)
    c.submit("a", 0.5, 8 * HOUR)
    c.wait(6 * HOUR)
    whole = c.submit("b", 1, HOUR)
    late, short = c.submit("a", 0.1, 8 * HOUR), c.submit("a", 0.1, HOUR)
    assert (c.reason(late), c.state(short)) == (Wait.RESERVED_FOR_OTHERS, State.RUNNING)
    c.wait(2 * HOUR)
    let_go(c)
    assert c.state(whole) is State.RUNNING


def test_a_sharer_stops_just_enough_and_waits_for_it_to_go():
    c = lab(1)
    others = [c.submit("a", gpus, 0) for gpus in (0.2, 0.3, 0.4)]
    sharer = c.submit("b", 0.4, HOUR)
    assert (stopping(c), c.state(sharer)) == ([others[1]], State.QUEUED)
    c.restart()
    let_go(c)
    assert [c.state(id) for id in (*others, sharer)] == [State.RUNNING, State.QUEUED, State.RUNNING, State.RUNNING]


def test_a_sharer_leaves_the_device_that_is_cleared_for_another():
    c = lab(2)
    kept, first, second = c.submit("a", 0.5, HOUR), c.submit("a", 0.5, 0), c.submit("a", 0.6, 0)
    half, whole = c.submit("b", 0.5, HOUR), c.submit("b", 1, HOUR)
    assert stopping(c) == [first, second]
    c.end(second, 143)
    c.end(first, 143)
    assert place(c, half) == place(c, kept) != place(c, whole)


def test_a_sharer_behind_contracts_is_told_so():
    c = lab(1, budgets={"a": {"share": 1}})
    c.submit("a", 0.6, HOUR)
    assert c.reason(c.submit("a", 0.5, HOUR)) is Wait.PROTECTED


def test_limits_and_the_debug_lane_count_fractions():
    c = lab(4, budgets={"a": {"share": 1, "max_gpus": 1}})
    ids = [c.submit("a", gpus, HOUR) for gpus in (0.6, 0.5, 0.4)]
    assert [c.state(id) for id in ids] == [State.RUNNING, State.QUEUED, State.RUNNING]
    c = lab(1)
    assert all(c.jobs[c.submit("a", 0.5, MINUTE)].attempt.debug for _ in range(2))


def test_the_verifier_refuses_an_overfull_gpu(monkeypatch):
    c = lab(2)
    c.submit("a", 0.6, HOUR)
    monkeypatch.setattr("fairgpu.core.node.Node.devices_for", lambda *_: (0,))
    with pytest.raises(BrokenGuarantee, match="would share GPU"):
        c.submit("a", 0.41, HOUR)


@pytest.mark.parametrize("seed", range(4))
def test_no_victim_could_have_been_spared(seed):
    rng = random.Random(seed)
    for _ in range(50):
        c = lab(3, policy=Policy(debug_runtime=0))
        for _ in range(12):
            c.submit("a", rng.choice([0.1, 0.25, 0.3, 0.5, 0.75, 1]), rng.choice([0, 0, 0, HOUR]))
            while stopping(c):
                let_go(c)
        for id in [id for id in c.jobs if c.state(id) is State.QUEUED]:
            c.scheduler.cancel(c.jobs[id])
        running = [job for job in c.jobs.values() if job.attempt]
        gpus = rng.choice([0.2, 0.5, 0.9, 1, 2])

        def fits(gone, running=running, gpus=gpus):
            staying = [job for job in running if job.id not in gone]
            loads = [sum(j.request.centigpus for j in staying if j.attempt.slots["n0"] == (d,)) for d in range(3)]
            return min(loads) + to_centigpus(gpus) <= 100 if gpus < 1 else loads.count(0) >= gpus

        job, victims = c.submit("b", gpus, HOUR), stopping(c)
        if not fits([job.id for job in running if not job.funded]):
            assert not victims
            continue
        assert fits(victims) and not any(map(fits, combinations(victims, len(victims) - 1) if victims else ()))
        let_go(c)
        assert c.state(job) is State.RUNNING


@pytest.mark.parametrize("min_runtime", [0, MINUTE])
@pytest.mark.parametrize("gpus", [0.5, 1, 2])
def test_gpu_work_stops_a_cpu_only_job_only_for_its_cpus(min_runtime, gpus):
    c = lab(4)
    workspace = c.submit("a", 0, min_runtime, cpus=6)
    modest = c.submit("b", 2, HOUR, cpus=2)
    c.wait(HOUR)
    assert c.state(modest) is c.state(workspace) is State.RUNNING
    hungry = c.submit("b", gpus, HOUR, cpus=4)
    assert stopping(c) == [workspace]
    let_go(c)
    assert c.state(hungry) is State.RUNNING


def test_a_reservation_clears_the_cpu_only_jobs_that_are_in_its_way():
    c = lab(2)
    c.submit("a", 2, 8 * HOUR)
    reserved = c.submit("b", 2, HOUR, cpus=6)
    large, small = c.submit("a", 0, 0, cpus=3), c.submit("a", 0, 0, cpus=2)
    c.wait(8 * HOUR)
    let_go(c)
    assert [c.state(id) for id in (reserved, large, small)] == [State.RUNNING, State.QUEUED, State.RUNNING]
