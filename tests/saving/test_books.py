"""What the controller keeps of saves, holds and surcharges, with a clock that the test moves."""

from dataclasses import replace

from fairgpu.budgets import changes as budgets
from fairgpu.budgets.proposals import Rename
from fairgpu.controller import jobs
from fairgpu.controller.jobs.why import why
from fairgpu.controller.webhooks.sender import Sender
from fairgpu.core.model import MAX_UNSAVED_STOPS, Change, Surcharge
from fairgpu.executors.base import AttemptId, Saved, SavesAtNotice
from fairgpu.units import HOUR, MINUTE, WHOLE
from tests.support.waiting import eventually


def test_a_save_counts_once_and_from_when_it_happened(rig):
    job = rig.submit(saves=None, min_runtime=MINUTE)
    save = Saved(AttemptId(job, 1), stamp=1, age=600)
    rig.wait(HOUR)
    assert (rig.job(job)["saves"], rig.job(job)["at_risk"]) == ("never", 3600)
    story = rig.read(lambda lab: why(lab, lab.jobs.record(job)))
    assert "just after a save, and waits at most 3d" in story["reason"]
    assert "would destroy 1h of its work" in story["details"][-1]

    rig.executor.report(save)
    rig.restart()  # The report is lost, as when a step fails.
    rig.executor.report(save)
    assert (rig.job(job)["saves"], rig.job(job)["at_risk"]) == (3000, 600)
    rig.restart()
    rig.executor.report(replace(save, age=0))
    assert (rig.job(job)["saves"], rig.job(job)["at_risk"]) == (3000, 600)

    rig.executor.report(replace(save, stamp=2, age=0.1))
    assert rig.job(job)["at_risk"] == 0
    rig.executor.report(SavesAtNotice(save.id, True))
    rig.wait(MINUTE)
    rig.restart()
    assert (rig.job(job)["saves"], rig.job(job)["at_risk"]) == ("notice", 0)


def test_what_the_policy_knows_of_a_job_survives_a_restart(rig):
    victim = rig.submit(gpus=4, min_runtime=0, saves=None)
    rig.wait(HOUR)
    rival = rig.submit(gpus=3, min_runtime=2 * HOUR)
    rig.end(victim, status=143)
    waiter = rig.submit(gpus=4, budget="b")

    def mark(lab):
        job, held = lab.jobs[rival].job, lab.jobs[waiter].job.reservation
        job.unsaved_stops, job.used_lane, job.attempt.may_lose_work, held.deadline = 1, True, True, held.due + HOUR
        lab.writes.jobs |= {id: lab.jobs[id] for id in (rival, waiter)}
        lab.writes.attempts[job.attempt] = None
        return held.deadline

    deadline = rig.do(mark)
    rig.restart()
    stopped, running, waiting = (rig.controller.lab.jobs[id].job for id in (victim, rival, waiter))
    assert (stopped.displaced, running.displaced) == (True, False)
    assert (running.unsaved_stops, running.used_lane, running.attempt.may_lose_work) == (1, True, True)
    assert waiting.reservation.deadline == deadline
    assert rig.job(victim)["lost"] == rig.job(victim)["attempts"][0]["lost"] == 3600


def test_surcharges_are_restored_follow_a_move_and_expire(rig):
    def charge():
        made = Surcharge("default", "b", "root", True, rig.clock.time - HOUR, rig.clock.time, WHOLE)
        rig.do(lambda lab: lab.scheduler._surcharges._add(made))
        return made

    first = charge()
    rig.do(lambda lab: budgets.change(lab.budgets, rig.admin, Rename("b", "c"), "a new name"))
    rig.restart()
    assert rig.store.surcharges_since(0) == [first._replace(budget="c")]
    ledger = rig.controller.lab.scheduler.pools["default"].ledger
    assert ledger.budget("c").blocked.total(rig.clock.time) == HOUR * WHOLE

    rig.wait(rig.policy.memory)
    assert [charge()] == rig.store.surcharges_since(0)


def test_a_hold_by_the_scheduler_is_told_to_the_owner_and_the_administrators(rig, hook):
    rig.controller.webhooks.owner = "root"
    rig.controller.webhooks.server = Sender(f"{hook.url}/server")
    rig.submit(gpus=4)
    id = rig.submit(saves=None, webhook=hook.url)

    def hold(lab):
        job = lab.jobs[id].job
        job.unsaved_stops = MAX_UNSAVED_STOPS
        lab.scheduler.hold(job, True)
        lab.scheduler._emit(Change.HELD, job)

    rig.do(hold)
    eventually(lambda: len(hook.messages) == 2)
    assert sorted(hook.paths) == ["/secret", "/secret/server"]
    for message in hook.messages:
        assert (message["event"], message["job"]) == ("job held for not saving", id)
        assert f"`fairgpu release {id}`" in message["text"]
    rig.restart()
    assert rig.job(id)["held_for_overruns"] and "2 times at the limit of unsaved work" in rig.job(id)["reason"]
    rig.do(lambda lab: jobs.hold(lab.jobs, rig.admin, id, False))
    assert not rig.job(id)["held_for_overruns"]
