"""Who gets how much: users, priorities, pools, and the optional limits of a budget."""

import pytest

from fairgpu.core.model import Outcome, State
from fairgpu.core.wait_reasons import Wait
from fairgpu.units import DAY, HOUR, MINUTE
from tests.support.core import Cluster
from tests.support.situations import STOP, job, many, simulate, tree


def test_a_claim_is_the_product_of_the_fractions_above_it():
    budgets = {"a": 50, "a/x": 70, "a/y": 30, "b": 50}
    assert tree(budgets).claim("a/x", "h100") == pytest.approx(0.35)
    s = simulate(5, [j for leaf in ("a/x", "a/y", "b") for j in many(40, leaf, leaf, 1, HOUR)], 7 * DAY, budgets)
    got = [s.mean_gpus(0, 7 * DAY, budget=leaf) for leaf in ("a/x", "a/y", "b")]
    assert got == pytest.approx([14, 6, 20], rel=0.05)


def test_users_share_a_leaf_equally_however_much_they_submit():
    jobs = many(100, "ann", "a", 1, HOUR, user="ann") + many(8, "bob", "a", 1, HOUR, at=MINUTE, user="bob")
    s = simulate(1, jobs, 3 * DAY)
    assert s.mean_gpus(0, 3 * DAY, user="bob") == pytest.approx(4, rel=0.05)


def test_users_take_turns_at_spare_work_whatever_their_budgets():
    jobs = many(20, "ann", "a", 8, 0, user="ann") + many(1, "bob", "b", 8, 0, at=MINUTE, user="bob")
    s = simulate(1, jobs, 3 * DAY, {"a": 99, "b": 1})
    assert s.mean_gpus(0, 3 * DAY, user="bob") == pytest.approx(4, rel=0.15)


def test_priority_orders_ones_own_jobs():
    c = Cluster()
    holder = c.submit("b", 8, HOUR)
    low, plain, high = (c.submit("a", 1, HOUR, cpus=64, priority=priority) for priority in (-1, 0, 5))
    assert [j.id for j in c.scheduler.pools["h100"].queue_order(c.now)] == [high, plain, low]
    for ending, starting in [(holder, high), (high, plain), (plain, low)]:
        c.end(ending)
        assert c.state(starting) is State.RUNNING


@pytest.mark.parametrize("budget", ["a", "b"])
def test_inflating_priority_wins_nothing_from_a_colleague_or_another_team(budget):
    def received(priority):
        honest = many(8, "h", "a", 2, HOUR, user="honest")
        inflated = [job(f"i{i}", budget, 2, HOUR, at=i * HOUR, user="loud", priority=priority * i) for i in range(48)]
        return simulate(1, honest + inflated, 2 * DAY).mean_gpus(0, 2 * DAY, user="loud")

    assert received(1000) <= received(0) * 1.03


def test_each_pool_has_its_own_shares_and_ledger():
    budgets = {"a": {"share": 3, "pool_shares": {"l4": 1}}, "b": {"share": 1, "pool_shares": {"l4": 3}}}
    jobs = [j for b in "ab" for pool in ("h100", "l4") for j in many(8, f"{b}-{pool}-", b, 1, HOUR, pool=pool)]
    s = simulate({"h100": 1, "l4": 1}, jobs, 3 * DAY, budgets)
    got = [s.mean_gpus(0, 3 * DAY, budget="a", pool=pool) for pool in ("h100", "l4")]
    assert got == pytest.approx([6, 2], rel=0.05)


# The optional limits. Each applies to a whole branch, and none shortens a contract.


def test_min_gpus_is_served_first_but_waits_for_contracts_to_end():
    budgets = {"a": {"share": 1, "min_gpus": 3}, "a/x": 1, "b": 99}
    s = simulate(1, many(8, "b", "b", 1, 4 * HOUR) + many(8, "a", "a/x", 1, HOUR, at=MINUTE), 2 * DAY, budgets)
    assert s.stopped(before=4 * HOUR) == []
    assert s.mean_gpus(4 * HOUR + STOP, 2 * DAY, budget="a/x") == pytest.approx(3, abs=0.01)


def test_max_gpus_holds_for_a_branch_even_when_gpus_are_idle():
    c = Cluster(1, {"a": {"max_gpus": 3}, "a/x": 1, "a/y": 1})
    first, second = c.submit("a/x", 2, HOUR), c.submit("a/y", 2, HOUR)
    assert c.reason(second) is Wait.MAX_GPUS
    c.end(first)
    assert c.state(second) is State.RUNNING


def test_lowering_max_gpus_shortens_no_contract():
    c = Cluster()
    jobs = [c.submit("a", 2, HOUR) for _ in range(3)]
    c.scheduler.set_budgets(tree({"a": {"max_gpus": 2}}))
    c.wait(HOUR - 1)
    assert {c.state(id) for id in jobs} == {State.RUNNING}


def test_lowering_max_gpus_holds_back_a_job_that_had_a_reservation():
    c = Cluster()
    c.submit("a", 4, 2 * HOUR)
    spare, job = c.submit("b", 4, 0), c.submit("a", 4, HOUR)
    assert c.jobs[job].reservation
    c.scheduler.set_budgets(tree({"a": {"max_gpus": 4}, "b": 1}))
    c.end(spare)
    assert c.reason(job) is Wait.MAX_GPUS


def test_a_budgets_own_spare_work_does_not_keep_its_funded_work_under_max_gpus_waiting():
    jobs = [job("spare", "a", 4, 0, user="ann"), job("paid", "a", 4, HOUR, at=HOUR, user="bob")]
    assert simulate(1, jobs, DAY, {"a": {"max_gpus": 4}}).start("paid") <= HOUR + STOP


@pytest.mark.parametrize(
    ("their_contract", "starts"), [(0, DAY), (HOUR, DAY + 2 * HOUR), (8 * HOUR, DAY + 4 * HOUR)], ids=str
)
def test_preempt_after_delays_the_displacing_of_funded_work_only(their_contract, starts):
    jobs = [job("theirs", "b", 8, their_contract, at=DAY - 4 * HOUR), job("ours", "a/x", 8, HOUR, at=DAY)]
    s = simulate(1, jobs, 2 * DAY, {"a": {"share": 99, "preempt_after": 2 * HOUR}, "a/x": 1, "b": 1})
    assert s.start("ours") == starts + STOP


def test_once_max_gpu_hours_is_spent_jobs_are_spare_work_but_contracts_stand():
    c = Cluster(1, {"a": {"share": 99, "max_gpu_hours": 8}, "a/x": 1, "b": 1})
    running, queued = c.submit("a/x", 8, 4 * HOUR), c.submit("a/x", 1, HOUR)
    c.wait(2 * HOUR)
    assert c.reason(queued) is Wait.SPARE
    rival = c.submit("b", 8, HOUR)
    c.wait(3 * HOUR)
    attempt = c.end(running)
    assert (attempt.notice, attempt.outcome, c.state(rival)) == (4 * HOUR, Outcome.PREEMPTED, State.RUNNING)
    assert c.used("a") == 8 * 4 * HOUR


def test_a_spent_budget_runs_on_for_free_and_is_funded_again_when_the_window_has_passed():
    c = Cluster(1, {"a": {"max_gpu_hours": 16}})
    job = c.submit("a", 8, HOUR)
    c.wait(DAY)
    c.restart()
    assert (c.state(job), c.used("a")) == (State.RUNNING, 16 * HOUR)
    c.end(job)
    spare = c.submit("a", 1, HOUR)
    c.wait(7 * DAY)
    assert [c.jobs[id].attempt.min_runtime for id in (spare, c.submit("a", 1, HOUR))] == [0, HOUR]


def test_a_spent_budget_stays_spent_across_a_restart():
    c = Cluster(1, {"a": {"max_gpu_hours": 1}})
    c.submit("a", 8, 4 * HOUR)
    c.submit("a", 1, HOUR)
    c.wait(HOUR)
    c.restart()
    assert c.plan() == []


def test_taking_a_share_away_shortens_no_contract():
    c = Cluster()
    job = c.submit("a", 8, HOUR)
    c.scheduler.set_budgets(tree({"a": 0, "b": 1}))
    c.submit("b", 1, HOUR)
    c.wait(2 * HOUR)
    assert c.jobs[job].attempt.notice == HOUR


def test_an_idle_holder_is_displaced_before_spare_work():
    c = Cluster()
    idle, spare = c.submit("b", 4, HOUR), c.submit("b", 4, 0)
    c.wait(DAY)
    c.scheduler.jobs[idle].attempt.idle = True
    c.submit("a", 4, HOUR)
    assert (c.state(idle), c.state(spare)) == (State.STOPPING, State.RUNNING)
