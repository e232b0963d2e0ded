"""What the controller does when a commit, or the controller itself, fails."""

import pytest

from fairgpu.budgets import changes as budgets
from fairgpu.budgets.proposals import Apply
from fairgpu.config import parse_config
from fairgpu.core.node import Node
from fairgpu.errors import FairgpuError, NotFound, Unavailable
from fairgpu.store import sqlite
from fairgpu.store.store import Deposed, Store
from fairgpu.units import HOUR, SECOND


def test_a_commit_that_did_not_happen_is_refused_and_starts_nothing(rig):
    rig.store.fails = "before"
    with pytest.raises(Unavailable, match="Nothing changed"):
        rig.submit(key="k")
    with pytest.raises(NotFound):
        rig.job(1)
    rig.store.fails = None
    rig.wait(SECOND)
    assert not rig.executor.started
    assert rig.submit(key="k") == 1
    assert rig.job(1)["state"] == "running"


def test_a_doubtful_commit_that_happened_is_acknowledged_and_carried_out(rig):
    rig.store.fails = "after"
    assert rig.submit() == 1
    rig.store.fails = None
    rig.wait(SECOND)
    assert rig.job(1)["state"] == "running"
    assert list(rig.executor.started) == [(1, 1)]


@pytest.mark.parametrize("fails", ["before", "after"])
def test_a_retry_after_an_unknown_outcome_is_not_doubled(rig, fails):
    rig.store.fails, rig.store.unreadable = fails, True
    with pytest.raises(Unavailable, match="Check whether"):
        rig.submit(key="k")
    with pytest.raises(Unavailable, match="Nothing changed"):
        rig.submit(key="other")
    assert not rig.executor.started
    rig.store.fails, rig.store.unreadable = None, False
    assert rig.submit(key="k") == 1
    rig.wait(SECOND)
    assert list(rig.executor.started) == [(1, 1)]


def test_an_outage_is_no_busy_loop_and_loses_no_exit_status(rig):
    running, ending = rig.submit(), rig.submit()
    rig.store.fails = "before"
    rig.end(ending, status=3)
    calls = rig.executor.calls
    for _ in range(10):
        assert rig.job(running)["state"] == "running"
    assert rig.executor.calls == calls
    for _ in range(5):
        rig.wait(SECOND)
    assert rig.executor.calls == calls + 5 * 2
    rig.store.fails = None
    rig.wait(SECOND)
    assert rig.job(ending)["exit_code"] == 3
    assert rig.usage()["a"]["used_gpu_hours"] == 6 * SECOND / HOUR


def test_watchers_hear_of_a_doubtful_commit(rig):
    job, heard = rig.submit(), []
    rig.controller.on_change = heard.append
    rig.store.fails = "after"
    rig.end(job)
    assert any(job in changed for changed in heard)


@pytest.mark.parametrize("fails", ["before", "after"])
def test_the_executor_lets_go_of_an_attempt_once_its_doubtful_end_is_committed(rig, fails):
    job, forgotten = rig.submit(), []
    rig.executor.forget = forgotten.append
    rig.store.fails = fails
    rig.end(job)
    assert not forgotten
    rig.store.fails = None
    rig.wait(SECOND)
    assert forgotten == [(job, 1)]


def test_a_plan_that_gives_a_gpu_two_holders_is_thrown_away(rig, monkeypatch):
    rig.submit()
    with monkeypatch.context() as patch:
        patch.setattr(Node, "free_devices", lambda _: [0])
        with pytest.raises(Unavailable, match="bug"):
            rig.submit()
    assert list(rig.executor.started) == [(1, 1)]
    assert rig.job(rig.submit())["attempts"][0]["slots"] == [{"node": "host", "gpus": [1]}]


def test_a_bug_in_a_command_leaves_no_half_change(rig):
    def buggy(lab):
        lab.scheduler.cancel(lab.jobs[job].job)
        raise KeyError

    job = rig.submit()
    with pytest.raises(Unavailable, match="bug"):
        rig.do(buggy)
    assert rig.job(job)["state"] == "running"
    assert not rig.executor.stopping


def test_a_deposed_controller_starts_nothing(rig):
    Store(*sqlite.engines(rig.path)).close()
    with pytest.raises(Deposed):
        rig.submit()
    assert not rig.executor.started


def test_a_controller_that_cannot_reload_gives_up_and_hangs_no_request(rig):
    controller = rig.controller
    rig.store.budgets = lambda: 1 / 0
    controller.start()
    failed = controller.change(lambda _: 1 / 0, lambda *_: None)
    assert isinstance(failed.exception(30), Unavailable)
    controller.stop()
    assert isinstance(controller.failure, FairgpuError)
    assert isinstance(controller.read(lambda _: None).exception(30), Unavailable)


def test_a_timer_centuries_away_does_not_kill_the_thread(rig):
    tree = parse_config("budgets: {a: {share: 1, max_gpu_hours: 999999999999}}", "test").budgets
    rig.do(lambda lab: budgets.change(lab.budgets, rig.admin, Apply(tree), ""))
    rig.submit()
    rig.wait(2 * HOUR)
    rig.controller.start()
    assert rig.controller.read(lambda lab: len(lab.jobs)).result(30) == 1
    rig.controller.stop()
    assert rig.controller.failure is None
