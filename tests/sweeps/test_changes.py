"""Holds, updates, several pools, and dry runs."""

import pytest

from fairgpu.budgets import changes as budgets
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.proposals import Apply
from fairgpu.config import parse_config
from fairgpu.controller import jobs, metrics
from fairgpu.controller.jobs.dry_run import dry_run
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.sim.replay import replay
from fairgpu.sim.scenario import SimNode
from fairgpu.spec import JobSpec, Resources
from fairgpu.state.callers import Caller
from fairgpu.units import DAY, HOUR


def set_budgets(rig, text):
    tree = parse_config(f"budgets: {text}", "test").budgets
    rig.do(lambda lab: budgets.change(lab.budgets, rig.admin, Apply(tree), ""))


def test_a_hold_gives_up_the_reservation(rig):
    first, large = rig.submit(3, "a", pool="p", min_runtime=2 * HOUR), rig.submit(4, "b", pool="p")
    assert rig.node("p")["reserved_for"] == large
    rig.hold(large)
    rig.end(first)
    assert (rig.node("p")["reserved_for"], rig.job(large)["reason"]) == (None, "held until it is released")
    rig.hold(large, False)
    assert rig.state(large) == "running"


def test_a_running_job_feels_its_hold_when_it_is_requeued(rig):
    job = rig.submit(retries=1)
    rig.hold(job)
    assert rig.state(job) == "running"
    rig.end(job, 1)
    assert rig.state(job) == "queued"


def test_a_higher_priority_takes_over_its_owners_reservation(rig):
    other, first, second = (rig.submit(4, budget, pool="p", min_runtime=2 * HOUR) for budget in "abb")
    assert rig.node("p")["reserved_for"] == first
    rig.wait(1000)
    rig.update(second, priority=1)
    rig.end(other)
    assert rig.state(first, second) == "queued running"


def test_an_update_passes_the_checks_of_a_submission(rig):
    set_budgets(rig, "{a: {share: 1}, b: {share: 1, members: [cy]}, c: {share: 1, max_gpus: 1}}")
    bo, new = Caller("bo", False), JobSpec.of(("x",), budget="a", each=Resources(2), hold=True, timeout=2 * HOUR)
    job = rig.do(lambda lab: jobs.submit(lab.jobs, lab.tokens, bo, new, None))
    before = rig.job(job)
    for caller, changes, error in [
        (bo, {"budget": "b", "priority": 1}, Forbidden),
        (bo, {"budget": "c"}, BadInput),
        (bo, {"budget": "nowhere"}, BadInput),
        (bo, {"min_runtime": DAY}, BadInput),
        (bo, {"min_runtime": 3 * HOUR}, BadInput),
        (bo, {}, BadInput),
        (Caller("cy", False), {"priority": 1}, Forbidden),
    ]:
        with pytest.raises(error):
            rig.update(job, caller, **changes)
    assert rig.job(job) == before
    rig.hold(job, False)
    with pytest.raises(Conflict, match="only what is queued"):
        rig.update(job, priority=1)


def test_past_attempts_stay_with_their_pool_and_budget(either_rig):
    rig = either_rig
    job = rig.submit(2, "a", pool="p,q", retries=1)
    rig.hold(job)
    rig.wait(HOUR)
    rig.end(job, 1)
    rig.submit(4, "a", pool="p")
    rig.update(job, budget="b")
    rig.hold(job, False)
    rig.wait(HOUR)
    for _ in range(2):
        assert [(a["pool"], a["budget"]) for a in rig.job(job)["attempts"]] == [("p", "a"), ("q", "b")]
        assert rig.ledger("used") == rig.ledger("wanted") == {("p", "a"): 6, ("q", "b"): 2}
        assert [[row["received"] for row in rig.report(p)["budgets"].values()] for p in "pq"] == [[6, 0], [0, 2]]
        rig.restart()
    history, nodes = [(r.job, r.attempts) for r in rig.store.jobs_since(0)], [SimNode(n, n, 4) for n in "pq"]
    scenario, _ = replay(history, nodes, rig.controller.lab.scheduler.tree, rig.policy, rig.clock.time)
    assert {(j.id, j.pool, j.budget, j.submit, j.duration) for j in scenario.jobs} == {
        ("1", "p", "a", 0, HOUR), ("1.2", "q", "b", HOUR, HOUR), ("2", "p", "a", HOUR, HOUR),
    }  # fmt: skip


@pytest.mark.parametrize("freed", "pq")
def test_it_starts_in_the_pool_that_comes_free_and_is_demand_once(rig, freed):
    holders = {pool: rig.submit(4, "a", pool=pool, min_runtime=2 * HOUR) for pool in "pq"}
    job = rig.submit(4, "b", pool="p,q")
    rig.restart()
    assert [rig.node(name)["reserved_for"] for name in "pq"] == [job, None]
    assert (
        sum(pool["queued_gpus"] for b in rig.read(lambda lab: budget_views.views(lab.budgets)) for pool in b["pools"])
        == 4
    )
    assert sum(rig.read(metrics.read_gauges)["queued_jobs"].values()) == 1
    rig.end(holders[freed])
    assert (rig.state(job), rig.job(job)["pool"]) == ("running", freed)
    assert [rig.node(name)["reserved_for"] for name in "pq"] == [None, None]


def test_it_takes_its_rank_in_every_pool(rig):
    holders = [rig.submit(4, "a", pool=pool, min_runtime=2 * HOUR) for pool in "pq"]
    job, rival = rig.submit(4, "b", pool="p,q"), rig.submit(4, "a", pool="q")
    rig.end(holders[1])
    assert rig.state(job, rival) == "running queued"


def test_free_gpus_anywhere_come_before_stopping_anyone(rig):
    spare = rig.submit(4, min_runtime=0, pool="p")
    job = rig.submit(4, pool="p,q")
    assert (rig.state(spare, job), rig.job(job)["pool"]) == ("running running", "q")


def test_it_displaces_work_in_only_one_pool(rig):
    spares = [rig.submit(4, min_runtime=0, pool=pool) for pool in "pq"]
    rig.submit(4, pool="p,q")
    rig.restart()
    assert rig.state(*spares) == "stopping running"


def test_it_keeps_to_the_pools_where_it_is_funded(rig):
    set_budgets(rig, "{a: {share: {default: 1, p: 0}}, b: {share: 1}}")
    rig.submit(4, "b", pool="q")
    job = rig.submit(4, "a", pool="p,q")
    assert [rig.job(job)[key] for key in ("state", "pool", "funded")] == ["queued", "q", True]
    set_budgets(rig, "{a: {share: 1}, b: {share: 1}}")
    assert [rig.job(job)[key] for key in ("state", "pool", "funded")] == ["running", "p", True]


def test_every_pool_must_exist(rig):
    with pytest.raises(BadInput, match="no pool 'r'"):
        rig.submit(pool="p,r")


def test_a_dry_run_foretells_and_changes_nothing(rig):
    def foretell(**options):
        new = JobSpec.of(("x",), **{"budget": "b", "each": Resources(4), "pool": "p"} | options)
        job = rig.read(lambda lab: dry_run(lab.jobs, rig.admin, new))
        return job["pool"], job["expected_start"] and job["expected_start"]["at"] > job["submitted"], job["reason"]

    first = rig.submit(4, "a", pool="p", min_runtime=2 * HOUR)
    commits = rig.controller.commits
    assert foretell(pool="p,q", array="0-9") == ("q", False, None)
    assert foretell() == ("p", True, "it would reserve 1 node")
    assert foretell(min_runtime=0) == ("p", True, "spare work waits for a gap")
    assert foretell(after=(str(first),)) == ("p", None, "waiting for job 1 to succeed")
    with pytest.raises(BadInput, match="never fit"):
        foretell(each=Resources(5))
    assert rig.controller.commits == commits
    assert not any(pool.queue for pool in rig.controller.lab.scheduler.pools.values())
    assert rig.submit() == first + 1


def test_an_administrators_hold_is_not_for_the_owner_to_end(either_rig):
    rig, bo = either_rig, Caller("bo", False)
    array = rig.do(
        lambda lab: jobs.submit(lab.jobs, lab.tokens, bo, JobSpec.of(("x",), budget="a", array="0-1", hold=True), None)
    )
    rig.hold(array + 2)
    rig.restart()
    rig.do(lambda lab: jobs.hold(lab.jobs, bo, array, True))
    assert rig.job(f"{array}_1")["reason"] == "held by root until an administrator releases it"
    with pytest.raises(Forbidden, match=f"root has held job {array}_1, so only an administrator"):
        rig.do(lambda lab: jobs.hold(lab.jobs, bo, array, False))
    assert rig.state(f"{array}_0", f"{array}_1") == "queued queued"
    rig.do(lambda lab: jobs.hold(lab.jobs, bo, array + 1, False))
    rig.hold(array, False)
    rig.restart()
    assert (rig.state(f"{array}_0", f"{array}_1"), rig.job(f"{array}_1")["held_by"]) == ("running running", None)


def test_a_task_that_displaces_a_job_is_named_by_its_label(rig):
    victim = rig.submit(4, pool="p", min_runtime=0, requeue=False)
    array = rig.submit(4, pool="p", array="3")
    rig.end(victim)
    rig.restart()
    assert rig.job(victim)["reason"].startswith(f"preempted for job {array}_3,")
    (attempt,) = rig.job(victim)["attempts"]
    assert (attempt["displaced_by"], attempt["displaced_by_label"]) == (array + 1, f"{array}_3")
