"""A controller that is rebuilt from the database, perhaps on a machine or with a policy that has changed."""

import random
import time
from dataclasses import replace
from datetime import datetime

import pytest

from fairgpu.budgets import changes as budgets
from fairgpu.budgets.proposals import Set
from fairgpu.controller import jobs, nodes
from fairgpu.state import clock
from fairgpu.store.store import ClockMark
from fairgpu.units import DAY, HOUR, MINUTE, SECOND


def snapshot(rig, submitted):
    shown = [rig.job(job) for job in submitted]
    return [job if job["ended"] else job | {"reason": None} for job in shown], rig.usage(), rig.node()


def act(rig, dice, submitted):
    live = [attempt for attempt in rig.executor.started if attempt not in rig.executor.ended]
    match dice.randrange(10):
        case 0 | 1 | 2:
            options = {"min_runtime": dice.choice([0, MINUTE, HOUR]), "retries": 1, "requeue": dice.random() < 0.8}
            submitted.append(rig.submit(dice.randint(1, 4), dice.choice("ab"), **options))
        case 3 | 4 | 5 if live:
            rig.end(*dice.choice(live), status=dice.choice([0, 1, None]))
        case 6 if submitted:
            rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, dice.choice(submitted)))
        case 7 if dice.random() < 0.3:
            rig.do(lambda lab: nodes.drain(lab.nodes, rig.admin, "host", "", force=dice.random() < 0.5))
        case 7 | 8:
            rig.do(lambda lab: nodes.resume(lab.nodes, lab.repairs, rig.admin, "host"))


@pytest.mark.parametrize("seed", range(5))
def test_a_restart_changes_nothing_and_usage_is_the_sum_of_the_attempts(rig, seed):
    def ms(text):
        return round(datetime.fromisoformat(text).timestamp() * 1000) if text else rig.clock.time

    dice, submitted = random.Random(seed), []
    rig.policy = replace(rig.policy, window=6 * HOUR, preemption_margin=MINUTE)
    rig.restart()
    for _ in range(10):
        for _ in range(8):
            act(rig, dice, submitted)
            rig.wait(dice.randrange(20 * MINUTE))
        rig.wait(MINUTE)  # a review, such as a restart also brings
        before = shown, usage, _ = snapshot(rig, submitted)
        rig.restart()
        assert snapshot(rig, submitted) == before
        opens = rig.clock.time - rig.policy.window
        for budget in "ab":
            held = [
                job["gpus"] * max(ms(attempt["end"]) - max(ms(attempt["start"]), opens), 0)
                for job in shown
                for attempt in job["attempts"]
                if job["budget"] == budget and attempt["funded"]
            ]
            assert usage[budget]["used_gpu_hours"] == sum(held) / HOUR


def test_a_reservation_survives_a_restart_and_is_kept(rig):
    small = rig.submit(3, "a", min_runtime=2 * HOUR)
    large = rig.submit(4, "b")
    promise = rig.job(large)["expected_start"]
    assert promise["firm"]
    rig.wait(HOUR)
    rig.restart()
    assert (rig.job(large)["expected_start"], rig.node()["reserved_for"]) == (promise, large)
    assert rig.job(rig.submit(1, "a", min_runtime=2 * HOUR))["state"] == "queued"
    rig.wait(HOUR - 1)
    assert rig.job(small)["state"] == "running"
    rig.wait(1)
    rig.restart()
    rig.end(small)
    assert rig.job(large)["attempts"][0]["start"] <= promise["at"]


@pytest.mark.parametrize("upset", ["restart", "another budget"])
def test_a_reservation_that_waits_for_room_under_max_gpus_is_kept(rig, upset):
    def change(path, **fields):
        rig.do(lambda lab: budgets.change(lab.budgets, rig.admin, Set(path, fields), ""))

    rig.executor.nodes.append(replace(rig.executor.nodes[0], name="other"))
    rig.restart()
    change("a", max_gpus=4)
    first = rig.submit(2, min_runtime=HOUR)
    large = rig.submit(4)
    rig.submit(2, min_runtime=HOUR)  # it overtakes
    rig.wait(20 * MINUTE)
    promise = rig.job(large)["expected_start"]
    assert promise["firm"]
    rig.end(first + 2)  # so that it could not reserve again
    rig.restart() if upset == "restart" else change("b", share=2)
    assert rig.job(large)["expected_start"] == promise


def test_a_reservation_goes_when_a_lowered_max_gpus_would_keep_its_job_out(rig):
    rig.executor.nodes.append(replace(rig.executor.nodes[0], name="other"))
    rig.restart()
    rig.do(lambda lab: budgets.change(lab.budgets, rig.admin, Set("a", {"share": 100}), ""))
    rig.submit(4, min_runtime=8 * HOUR)
    rig.submit(4, "b", min_runtime=HOUR)
    waiting = rig.submit(4)
    assert rig.controller.lab.jobs[waiting].job.reservation
    rig.do(lambda lab: budgets.change(lab.budgets, rig.admin, Set("a", {"max_gpus": 4}), ""))
    assert not rig.controller.lab.jobs[waiting].job.reservation


@pytest.mark.parametrize("order", [1, -1])
def test_what_ended_while_the_server_was_away_is_heard_before_anyone_is_stopped(rig, order):
    first, second = [rig.submit(2), rig.submit(2)][::order]
    waiting = rig.submit(2, "b")
    rig.executor.end((first, 1))
    rig.clock.time += DAY
    rig.restart()
    assert not rig.executor.stopping
    assert [rig.job(job)["state"] for job in (first, second, waiting)] == ["succeeded", "running", "running"]


def test_a_changed_window_is_applied_to_the_past(rig):
    job = rig.submit()
    rig.wait(3 * HOUR)
    rig.end(job)
    rig.wait(10 * DAY)
    for window, hours in [(7 * DAY, 0), (30 * DAY, 3), (10 * DAY + HOUR, 1)]:
        rig.policy = replace(rig.policy, window=window)
        rig.restart()
        assert rig.usage()["a"]["used_gpu_hours"] == hours


def restart_with(rig, **changes):
    rig.executor.nodes = [replace(rig.executor.nodes[0], **changes)]
    rig.restart()


def test_renumbered_gpus_are_not_given_out_until_their_holders_have_gone(rig):
    first, second = rig.submit(), rig.submit()
    rig.end(first)
    restart_with(rig, gpus=tuple("BCD"))  # the job on GPU 1 is now on GPU 0
    waiting = rig.submit()
    rig.do(lambda lab: nodes.drain(lab.nodes, rig.admin, "host", "", force=False))
    rig.do(lambda lab: nodes.resume(lab.nodes, lab.repairs, rig.admin, "host"))
    assert [rig.job(job)["state"] for job in (second, waiting)] == ["running", "queued"]
    assert "GPUs changed" in rig.node()["reason"]
    rig.end(second)
    assert (rig.job(waiting)["state"], rig.node()["state"], rig.node()["gpus"]) == ("running", "ready", 3)


def test_losing_idle_gpus_disturbs_no_running_job(rig):
    running, large = rig.submit(), rig.submit(4, "b")
    restart_with(rig, gpus=tuple("AB"))
    assert (rig.job(running)["state"], rig.node()["state"], rig.node()["free_gpus"]) == ("running", "ready", 1)
    assert "too few suitable nodes" in rig.job(large)["reason"]


def test_the_jobs_of_a_node_that_has_gone_are_lost_and_requeued(rig):
    job = rig.submit()
    restart_with(rig, name="other", gpus=tuple("WXYZ"))
    assert rig.node()["state"] == "down"
    rig.end(job, status=None)
    rig.restart()
    assert [(a["outcome"], a["slots"][0]["node"]) for a in rig.job(job)["attempts"]] == [
        ("lost", "host"),
        ("running", "other"),
    ]
    assert rig.read(lambda lab: list(lab.nodes)) == ["other"]


def test_memory_holds_no_finished_job_or_expired_token(rig):
    for _ in range(5):
        rig.end(rig.submit())
        token = rig.do(lambda lab: lab.tokens.create(rig.admin, None, "", SECOND))
        assert rig.controller.lab.tokens.owner_of(token["token"], rig.clock.time) == "root"
        rig.wait(SECOND)
        assert rig.controller.lab.tokens.owner_of(token["token"], rig.clock.time) is None
    assert rig.read(lambda lab: (len(lab.jobs), len(lab.tokens))) == (0, 1)
    rig.restart()
    assert rig.do(lambda lab: lab.tokens.create(rig.admin, None, "", SECOND))["id"] == 6


@pytest.mark.parametrize("jump", [-30 * DAY, 30 * DAY])
def test_a_jump_of_the_wall_clock_moves_nothing_even_across_a_restart(monkeypatch, jump):
    first = clock.Clock(ClockMark())
    mark, wall = first.mark(first.now()), time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: wall + jump * 1_000_000)
    assert mark.time <= clock.Clock(mark).now() <= first.now() < mark.time + DAY


def test_time_does_not_run_backwards_after_a_reboot():
    ahead = time.time_ns() // 1_000_000 + DAY
    assert clock.Clock(ClockMark(ahead, "an earlier boot", 0)).now() >= ahead
