"""Readings, idleness and progress in a controller that is stepped by hand."""

import random

import pytest

from fairgpu.executors.base import AttemptId, Paused
from fairgpu.store.activity import Sum
from fairgpu.telemetry.readings import Holders, Rank, Reading
from fairgpu.telemetry.settings import Telemetry
from fairgpu.telemetry.tables import by_budget
from fairgpu.units import HOUR, MINUTE

WATCHING = Telemetry(every=5 * MINUTE)
STOPPING = Telemetry(every=5 * MINUTE, stop_idle_after=HOUR)


def run(rig, minutes, busy, settings=WATCHING):
    """`busy` has a value, or None for unknown, for each GPU of each job's first attempt."""
    readings = {
        AttemptId(job, 1): [Reading("host", None, 0, None, {} if v is None else {"busy": v}) for v in values]
        for job, values in busy.items()
    }
    for _ in range(minutes // 5):
        rig.wait(5 * MINUTE)
        rig.do(lambda lab: lab.activities.add_readings(settings, readings, 5 * MINUTE))


def totals(rig):
    with rig.store.reading() as db:
        return by_budget(db, 0, rig.clock.time)


def test_means_count_only_known_time_and_budgets_are_the_sum_of_their_attempts(rig):
    rng, jobs = random.Random(1), {rig.submit(budget=budget): budget for budget in "aab"}
    known = {job: [] for job in jobs}
    for _ in range(30):
        busy = {job: [rng.choice([None, 0, 0.5, 1])] for job in jobs}
        run(rig, 5, busy)
        for job, (value,) in busy.items():
            known[job] += [] if value is None else [value]
        if rng.random() < 0.2:
            rig.do(lambda lab: lab.activities.save())
            rig.restart()
    for job, values in known.items():
        rig.end(job)
        shown = rig.job(job)["activity"]
        assert shown["signals"]["busy"] == pytest.approx(sum(values) / len(values))
        assert (shown["signals"]["sm_activity"], shown["idle_gpu_hours"]) == (None, values.count(0) / 12)
    for budget in "ab":
        values = [value for job in jobs if jobs[job] == budget for value in known[job]]
        assert totals(rig)["default", budget] == {
            "busy": Sum(sum(values) * 5 * MINUTE, len(values) * 5 * MINUTE),
            "idle": Sum(values.count(0) * 5 * MINUTE, len(values) * 5 * MINUTE),
        }


def test_readings_cause_no_commit_of_their_own(rig):
    job = rig.submit()
    commits = rig.store.counters().commits
    run(rig, 60, {job: [1]})
    assert rig.store.counters().commits == commits


@pytest.mark.parametrize("busy", [[0, 1], [0, None], [0], []])
def test_a_job_is_not_idle_unless_every_gpu_is_known_to_be(rig, busy):
    job = rig.submit(gpus=2, min_runtime=0)
    run(rig, 120, {job: busy}, STOPPING)
    assert (rig.job(job)["state"], rig.job(job)["idle"]) == ("running", False)


def test_work_or_a_long_silence_restarts_the_count_and_a_short_one_pauses_it(rig):
    job = rig.submit(min_runtime=8 * HOUR)
    for minutes, busy, idle in [(25, 0, False), (5, 1, False), (25, 0, False), (10, None, False), (5, 0, True)]:
        run(rig, minutes, {job: [busy]})
        assert rig.job(job)["idle"] == idle
    assert "idle for 30m (0.917 GPU-hours wasted); once its protection ends in 6h50m" in rig.job(job)["reason"]
    run(rig, 60, {job: [None]})
    run(rig, 25, {job: [0]})
    assert rig.job(job)["reason"] is None


@pytest.mark.parametrize("idler", [1, 2, 3])
def test_an_idle_holder_is_the_first_victim_but_only_after_its_minimum_runtime(rig, idler):
    sizes = {rig.submit(gpus, min_runtime=HOUR): gpus for gpus in (1, 2, 1)}
    busy = {job: [int(job != idler)] * gpus for job, gpus in sizes.items()}
    run(rig, 40, busy)
    rig.submit(budget="b")
    run(rig, 15, busy)
    assert not rig.executor.stopping
    run(rig, 10, busy)
    assert rig.executor.stopping == {(idler, 1)}


def test_the_opt_in_rule_waits_for_protection_and_a_pause_and_does_not_requeue(rig):
    job = rig.submit(gpus=2, min_runtime=2 * HOUR, retries=5)
    run(rig, 115, {job: [0, 0]}, STOPPING)
    rig.executor.report(Paused("no contact"))
    run(rig, 10, {job: [0, 0]}, STOPPING)
    assert not rig.executor.stopping
    rig.executor.report(Paused(None))
    run(rig, 5, {job: [0, 0]}, STOPPING)
    rig.restart()
    rig.end(job, status=143)
    shown = rig.job(job)
    assert (shown["state"], len(shown["attempts"])) == ("cancelled", 1)
    assert shown["reason"] == "stopped, and not requeued, because its GPUs were idle for 2h10m (4.33 GPU-hours wasted)"


def test_without_the_rule_an_idle_job_that_nobody_outranks_runs_on(rig):
    job = rig.submit(gpus=4)
    rig.submit(gpus=4)
    run(rig, 180, {job: [0] * 4})
    assert rig.job(job)["idle"] and not rig.executor.stopping


def test_work_that_is_redone_or_read_again_counts_once(rig):
    def report(attempt, steps):
        rig.do(lambda lab: lab.activities.add_progress({AttemptId(job, attempt): {"steps": steps}}))

    job = rig.submit(gpus=2, retries=1)
    rig.wait(HOUR)
    report(1, 1000)
    rig.end(job, status=1)
    rig.wait(HOUR)
    report(2, 900)
    report(2, 1100)
    rig.restart()
    report(2, 1100)
    rig.end(job, attempt=2)
    report(2, 1200)
    shown = rig.job(job)
    assert shown["activity"]["progress"] == {"steps": {"done": 1200, "per_gpu_hour": pytest.approx(300)}}
    assert [attempt["activity"]["progress"]["steps"]["done"] for attempt in shown["attempts"]] == [1000, 200]
    assert totals(rig) == {("default", "a"): {"work:steps": Sum(1200, 4 * HOUR)}}


def test_expiry_spares_a_job_that_has_not_ended(rig):
    ended, live = rig.submit(), rig.submit()
    run(rig, 5, {ended: [1], live: [1]})
    rig.do(lambda lab: lab.activities.save())
    rig.end(ended)
    rig.do(lambda lab: setattr(lab.activities._unsaved, "expire_before", rig.clock.time + 1))
    assert not rig.store.job(ended).activity and rig.store.job(live).activity and not totals(rig)


def test_a_shared_gpus_signals_are_nobodys_and_its_sharers_are_idle_only_together(rig):
    first = rig.submit(gpus=0.25, min_runtime=8 * HOUR)
    run(rig, 60, {first: [0.5]})
    alone = rig.job(first)["activity"]
    assert (alone["signals"]["busy"], alone["measured_gpu_hours"]) == (0.5, 0.25)

    second = rig.submit(gpus=0.5, min_runtime=8 * HOUR)
    for busy in (1, 0, 1):
        run(rig, 60, {first: [busy], second: [busy]})
        assert [rig.job(job)["idle"] for job in (first, second)] == [not busy] * 2
    rig.do(lambda lab: lab.activities.save())
    rig.restart()
    assert [rig.job(job)["activity"] for job in (first, second)] == [alone, None]


def test_a_reading_reaches_every_sharer():
    ranks = [Rank(AttemptId(job, 1), 0, "host", (slot,)) for job, slot in [(1, 0), (2, 1), (3, 0)]]
    reading = Reading("host", "GPU-a", 0)
    found = Holders({"host": ("GPU-a", "GPU-b")}, ranks, None).by_attempt([reading])
    assert found == {AttemptId(1, 1): [reading], AttemptId(3, 1): [reading]}
