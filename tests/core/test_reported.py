"""Jobs whose engine, such as Slurm, is the truth about their lives."""

from dataclasses import replace

import pytest

from fairgpu.core.eligibility import Array
from fairgpu.core.explaining import obstacles, reasons
from fairgpu.core.explaining.forecast import Forecast
from fairgpu.core.lifecycle import FINAL, MAX_LOSSES, IllegalMove
from fairgpu.core.model import OVERTIME, Attempt, Change, Event, Job, NodeState, Outcome, State
from fairgpu.core.verify import BrokenGuarantee, Verifier
from fairgpu.spec import Held, Resources
from fairgpu.units import DAY, HOUR, MINUTE, SECOND, WHOLE
from tests.support.core import Cluster, request
from tests.support.recount import check_indexes
from tests.support.situations import HALVES, tree


def cluster(nodes=1):
    c = Cluster(nodes)
    c.scheduler.advance(30 * DAY)
    return c


def report(c, asked, ago=0, id=None, **fields):
    job = Job(id or len(c.jobs) + 1, asked, c.now - ago, c.now - ago, reported=True, **fields)
    c.jobs[job.id] = c.scheduler.accept(job)
    return job


def on(**gpus):
    return {node: Held(tuple(range(count))) for node, count in gpus.items()}


def watch(c, asked, ago=0, **gpus):
    job = report(c, asked, ago, watched=True)
    c.scheduler.adopt(job, on(**gpus), ago)
    c.settle()
    return job


def wanted(c, budget):
    return c.scheduler.pools["h100"].ledger.budget(budget).wanted.total(c.now) / WHOLE


def test_only_its_engine_finishes_a_reported_job():
    c = cluster()
    job = report(c, request("a", 1, HOUR, timeout=HOUR, requeue=False))
    c.wait(3 * HOUR)
    assert job.state is State.RUNNING
    for status in (0, 1, *[None] * MAX_LOSSES):
        c.end(job.id, status)
        assert job.state is State.RUNNING
    attempt = c.end(job.id, 0, outcome=Outcome.TIMEOUT, fate=State.FAILED)
    assert (job.state, attempt.outcome) == (State.FAILED, Outcome.TIMEOUT)


def test_a_job_that_requeues_itself_at_our_notice_was_preempted():
    c = cluster()
    job = report(c, request("a", 8, 0))
    c.settle()
    c.submit("b", 8, HOUR)
    attempt = c.end(job.id, 0, noticed=False, outcome=Outcome.REQUEUED, fate=State.QUEUED)
    assert (job.state, attempt.outcome) == (State.QUEUED, Outcome.PREEMPTED)


@pytest.mark.parametrize("state", FINAL)
def test_a_queued_job_ends_in_any_way_and_wants_nothing_until_it_is_revived(state):
    c = cluster()
    job = report(c, request("a", 2, HOUR), ago=5 * HOUR, watched=True)
    c.scheduler.conclude(job, state, ago=4 * HOUR)
    assert (job.state, job.ended) == (state, c.now - 4 * HOUR)
    c.scheduler.revive(job, ago=HOUR)
    c.settle()
    c.restart()
    assert (c.state(job.id), wanted(c, "a")) == (State.QUEUED, 2 * 2 * HOUR)


def test_our_own_jobs_keep_their_stricter_rules():
    c = cluster()
    c.submit("a", 8, HOUR)
    with pytest.raises(IllegalMove):
        c.scheduler.conclude(c.jobs[c.submit("a", 8, HOUR)], State.SUCCEEDED)


def test_a_watched_job_is_counted_but_never_started_stopped_or_promised_away():
    c = cluster()
    running, queued = watch(c, request("a", 8, 0), n0=8), report(c, request("a", 1, HOUR), watched=True)
    ours = c.jobs[c.submit("b", 8, HOUR)]
    c.wait(4 * DAY)
    assert (ours.reservation, Forecast(c.scheduler.pools["h100"], c.now).start(ours)) == (None, None)
    c.set_node("n0", NodeState.DRAINING)
    c.scheduler.evict(c.scheduler.nodes["n0"], Outcome.DRAINED)
    c.settle()
    assert (running.state, queued.state, wanted(c, "a")) == (State.RUNNING, State.QUEUED, 4 * DAY)
    assert reasons.waiting(c.scheduler, queued) == reasons.WATCHED


def test_a_reservation_counts_on_a_watched_time_limit_only_while_that_holds():
    c = cluster()
    job = watch(c, request("a", 4, HOUR, timeout=22 * HOUR), ago=20 * HOUR, n0=4)
    ours = c.jobs[c.submit("b", 8, HOUR)]
    assert ours.reservation.due == c.now + 2 * HOUR + OVERTIME
    c.scheduler.update(job, replace(job.request, timeout=23 * HOUR))
    c.settle()
    assert ours.reservation.due == c.now + 3 * HOUR + OVERTIME
    c.wait(4 * HOUR)
    assert (job.state, ours.reservation) == (State.RUNNING, None)


@pytest.mark.parametrize(("saves", "stopped_after"), [(0, HOUR), (None, 3 * DAY)])
def test_a_job_that_becomes_governed_keeps_its_contract_and_its_unsaved_work(saves, stopped_after):
    c = cluster()
    job = watch(c, request("a", 8, 4 * HOUR, saves=saves), n0=8)
    c.submit("b", 8, HOUR)
    c.wait(3 * HOUR if saves == 0 else 5 * DAY)
    c.scheduler.set_watched(job, False)
    c.settle()
    c.restart()
    c.wait(stopped_after - MINUTE)
    assert c.state(job.id) is State.RUNNING
    c.wait(2 * MINUTE)
    assert c.state(job.id) is State.STOPPING


def test_a_barred_job_that_could_never_run_breaks_nothing_and_starts_once_it_is_mended():
    c = cluster()
    c.submit("a", 1, HOUR)
    job = report(c, request("nobody", 99, HOUR, pool="nowhere"), barred="its account has no budget")
    odd = report(c, request("nobody", 99, HOUR), watched=True)
    c.scheduler.set_budgets(tree({**HALVES, "c": 1}))
    c.wait(HOUR)
    assert reasons.waiting(c.scheduler, job) == "its account has no budget"
    assert not list(obstacles.fair_share_facts(c.scheduler.pools["h100"], odd, c.now, "{} {}".format))
    c.scheduler.update(job, request("c", 2, HOUR, user="nobody"))
    c.scheduler.bar(job, None)
    c.settle()
    assert job.attempt.size == 2
    check_indexes(c.scheduler)


def test_past_runs_are_charged_in_any_order_and_on_any_nodes():
    c = cluster()
    job = report(c, request("a", 2, HOUR), ago=3 * HOUR, watched=True)
    c.scheduler.adopt(job, on(n0=2), ago=HOUR)
    c.scheduler.adopt(job, on(gone=4, n0=16), ago=9 * HOUR, ended_ago=8 * HOUR, outcome=Outcome.REQUEUED)
    c.settle()
    c.restart()
    assert (c.state(job.id), c.used("a"), wanted(c, "a")) == (State.RUNNING, 22 * HOUR, 2 * 4 * HOUR)
    assert job.submitted == c.now - 9 * HOUR


def test_a_run_on_several_pools_is_charged_where_its_gpus_are():
    c = cluster()
    c.set_node("head", capacity=Resources(0, 8000, 512), pool="cpu")
    watch(c, request("a", 0, HOUR, pool="cpu"), ago=HOUR, head=0, n0=8)
    assert (c.used("a"), c.used("a", "cpu")) == (8 * HOUR, 0)


def test_short_watched_jobs_keep_no_room_for_the_debug_lane():
    c = cluster(8)
    for _ in range(5):
        report(c, request("a", 8, 10 * MINUTE), watched=True)
    c.wait(HOUR)
    assert all(c.state(c.submit("b", 8, 4 * HOUR)) is State.RUNNING for _ in range(8))


def test_what_the_engine_really_gave_is_charged_and_is_what_a_stop_frees():
    c = cluster(2)
    job = report(c, request("a", 5, HOUR, nodes=2))
    c.plan()
    c.scheduler.allocate(job.attempt, on(n0=8, n1=2))
    c.scheduler.running(job.attempt)
    c.wait(10 * HOUR)
    assert c.used("a") == 100 * HOUR
    assert c.jobs[c.submit("b", 6, HOUR)].attempt.slots == {"n1": (2, 3, 4, 5, 6, 7)}
    c.submit("b", 8, HOUR)
    assert job.state is State.STOPPING


def test_the_verifier_takes_facts_as_they_are_and_still_refuses_a_plan_that_ignores_them():
    c = cluster()
    verifier = Verifier(c.scheduler.nodes)
    for _ in range(2):
        c.scheduler.adopt(report(c, request("a", 1, HOUR), watched=True), on(n0=5))
    verifier.check(c.scheduler.plan())
    job = Job(9, request("b", 1, HOUR), 0, 0)
    with pytest.raises(BrokenGuarantee, match="would share GPU"):
        verifier.check([Event(Change.START, job, Attempt(job, 1, {"n0": (4,)}, 0, HOUR))])


def test_declined_starts_cost_nothing_leave_no_trace_and_let_others_by():
    c = cluster()
    job, pauses = report(c, request("a", 8, HOUR)), []
    for _ in range(12):
        c.plan()
        c.scheduler.advance(c.now + SECOND)
        c.scheduler.decline(job.attempt, "the engine said no")
        c.plan()
        pauses.append(c.scheduler.wake_at() - c.now)
        c.scheduler.advance(job.refusal.until - 1)
        assert reasons.waiting(c.scheduler, job).startswith("the engine said no; ")
        assert c.end(c.submit("b", 8, HOUR)).outcome is Outcome.COMPLETED
        c.scheduler.advance(c.now + 1)
    assert (pauses[0], pauses[-1], pauses) == (2 * SECOND, 5 * MINUTE, sorted(pauses))
    assert (c.used("a"), job.attempts, job.losses, job.delay) == (0, 0, 0, 0)
    c.settle()
    assert (job.attempt.number, job.refusal) == (1, None)


def test_a_job_that_is_always_declined_soon_stops_costing_others_their_work():
    c = cluster()
    victim, job = c.jobs[c.submit("b", 8, 0)], report(c, request("a", 8, HOUR))
    until = c.now + DAY
    while c.now < until:
        c.plan()
        if victim.state is State.STOPPING:
            c.scheduler.ended(victim.attempt, 143)
        elif job.attempt:
            c.scheduler.decline(job.attempt, "no")
        else:
            c.scheduler.advance(job.refusal.until)
    assert victim.attempts <= 8


def test_the_tasks_of_an_array_that_is_always_declined_cost_others_no_more_than_one_job_would():
    c = cluster()
    victim, until = c.jobs[c.submit("b", 8, 0)], c.now + DAY
    c.scheduler.eligibility.arrays[2] = Array(2, "0-9", 10)
    tasks = [report(c, request("a", 8, HOUR), id=3 + index, array=2, index=index) for index in range(10)]
    while c.now < until:
        c.plan()
        if victim.state is State.STOPPING:
            c.scheduler.ended(victim.attempt, 143)
        elif started := [task for task in tasks if task.attempt]:
            c.scheduler.decline(started[0].attempt, "no")
        else:
            c.scheduler.advance(min(task.refusal.until for task in tasks))
    assert victim.attempts <= 8


def test_a_request_that_is_resized_was_demand_at_each_size():
    c = cluster()
    job = report(c, request("a", 2, HOUR), ago=HOUR, watched=True)
    c.scheduler.update(job, request("a", 8, HOUR, nodes=2))
    c.wait(HOUR)
    c.restart()
    assert wanted(c, "a") == 18 * HOUR


def test_tasks_take_their_arrays_turn_whatever_their_ids_under_a_limit_that_changes():
    c = cluster()
    blocker, asked = c.submit("b", 8, HOUR), request("a", 1, HOUR)
    array = c.scheduler.eligibility.arrays[2] = Array(2, "0-5", 6)
    later = report(c, request("a", 6, HOUR), id=3)
    tasks = {index: report(c, asked, id=10**12 - index, array=2, index=index) for index in (4, 0, 5, 1, 3, 2)}
    c.scheduler.set_at_once(array, 3)
    c.end(blocker)

    def running():
        check_indexes(c.scheduler)
        return sorted(index for index, task in tasks.items() if task.attempt)

    assert (running(), later.attempt) == ([0, 1, 2], None)
    c.scheduler.conclude(later, State.CANCELLED)
    c.scheduler.set_at_once(array, 2)
    c.end(tasks[0].id, fate=State.QUEUED)
    assert running() == [1, 2]
    c.scheduler.set_at_once(array, None)
    c.settle()
    assert running() == list(range(6))
