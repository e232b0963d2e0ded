"""Jobs that an executor reports, because they were submitted to Slurm or Kubernetes."""

import asyncio
import json
import logging
import random
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from fairgpu.api import engine as passing
from fairgpu.api.bodies import CancelBody, JobBody
from fairgpu.api.bridge import Bridge, as_is
from fairgpu.api.routes import jobs as routes
from fairgpu.budgets import changes
from fairgpu.budgets.proposals import Apply, Rename
from fairgpu.controller import nodes
from fairgpu.controller.jobs import job_views, resubmitting
from fairgpu.controller.jobs.why import why
from fairgpu.controller.reported import commands, intake
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.explaining.forecast import Expected
from fairgpu.core.model import Outcome, State
from fairgpu.errors import Conflict, Forbidden, NotFound
from fairgpu.executors.base import (
    AccountsSeen,
    AttemptId,
    HistorySeen,
    JobGone,
    JobSeen,
    NodeSeen,
    Number,
    Run,
    RunEnd,
    Shrunk,
)
from fairgpu.reports.queries import History, beginning
from fairgpu.reports.report import report
from fairgpu.server.serve import _seed
from fairgpu.spec import Held, JobSpec, Resources
from fairgpu.state.callers import Caller
from fairgpu.store import schema, sqlite
from fairgpu.store.history import Search, find
from fairgpu.units import DAY, HOUR, MINUTE, SECOND
from tests.support.engine import OUTCOMES, EngineRig, tree

ADA, BO = Caller("ada", admin=False), Caller("bo", admin=False)


@pytest.fixture
def rig(tmp_path):
    rig = EngineRig(sqlite.engines(tmp_path / "fairgpu.db"))
    yield rig
    rig.store.close()


@pytest.fixture
def both(empty_database):
    rig = EngineRig(empty_database)
    yield rig
    rig.store.close()


def past(id, began, ended, user="ada", index=None, state=State.SUCCEEDED):
    """A job that ran on one GPU between these ages."""
    run = Run(("0",), {"host": Held((0,))}, began, RunEnd(ended, Outcome.COMPLETED, 0))
    reference = str(id) if index is None else f"{id}_{index}"
    return JobSeen(user, reference, JobSpec.of(budget="a"), Number(id, index), began, runs=(run,), ended=(state, ended))


def explained(rig, label):
    return rig.read(lambda lab: why(lab, lab.jobs.find(lab.jobs.resolve(label))))


def shares(rig):
    return {budget.path: budget.share for budget in rig.controller.lab.scheduler.tree}


def edit_budgets(rig, proposal):
    rig.do(lambda lab: changes.change(lab.budgets, rig.admin, proposal, ""))
    rig.settle()


def test_a_run_is_charged_from_its_engines_second_even_if_the_job_was_heard_of_later(rig, monkeypatch):
    rig.wait(MINUTE - rig.clock.time % SECOND + 700)
    second = rig.clock.time - 700
    monkeypatch.setattr(rig.slurm, "age", lambda _: 0.7)
    rig.slurm.sbatch("18")
    rig.settle()
    assert rig.read(lambda lab: lab.jobs.find(18).job.attempt.start) == second


def test_a_run_that_shrinks_frees_gpus_and_keeps_its_charges_its_unsaved_work_and_its_contract(both, monkeypatch):
    rig = both
    rig.slurm.sbatch("18", 4, options={"min_runtime": HOUR, "saves": None})
    rig.settle()
    monkeypatch.setattr(rig.slurm, "start", lambda launch: None)
    (first,) = rig.show(18)["attempts"]
    rig.wait(20 * MINUTE)
    rig.hear(*[Shrunk(AttemptId(18, 1), {"host": Held((3,))})] * 2)
    rig.wait(MINUTE)
    rig.restart()
    before, after = rig.show(18)["attempts"]
    assert (before["outcome"], before["slots"], before["end"]) == ("completed", first["slots"], after["start"])
    assert (after["slots"][0]["gpus"], after["protected_until"]) == ([3], first["protected_until"])
    assert rig.read(lambda lab: lab.jobs.find(18).job.attempt.at_risk(rig.clock.time)) == 21 * MINUTE
    rig.slurm.sbatch("19", 3)
    rig.settle()
    assert rig.show(19)["state"] == "starting"


def test_advice_to_ask_for_fewer_gpus_says_to_drop_the_other_ways_of_asking(rig):
    rig.slurm.sbatch("18", 2)
    rig.settle()
    rig.slurm.sbatch("19", 4)
    rig.settle()
    assert "With --gpus-per-node=2 as its only GPU option it could start now." in explained(rig, "19")["advice"]


def test_a_job_has_its_engines_id_and_follows_it_through_its_life(both):
    rig, slurm = both, both.slurm
    slurm.sbatch("18", 4, options={"name": "two\nlines", "min_runtime": 9 * DAY, "grace": DAY})
    slurm.sbatch("25", 2)
    rig.settle()
    job = rig.show(18)
    assert (job["state"], job["name"], job["min_runtime"], job["grace"]) == ("running", "two lines", 8 * 3600, 600)
    slurm.edit("25", each=Resources(3), budget="b", name="renamed", hold=True)
    slurm.edit("18", min_runtime=0, budget="b")
    rig.settle()
    rig.restart()
    assert [rig.show(25)[key] for key in ("gpus", "budget", "name", "held")] == [3, "b", "renamed", True]
    assert explained(rig, "25")["advice"] == ["`scontrol release 25` lets it go."]
    assert (rig.show(18)["budget"], rig.show(18)["funded"]) == ("a", True)
    assert slurm.expected[-1][0] == {"18": "ada", "25": "ada"}

    rig.wait(MINUTE)
    slurm.finish("18", State.FAILED)
    rig.wait(MINUTE)
    assert (rig.show(18)["state"], explained(rig, "18")["advice"]) == ("failed", [])
    with pytest.raises(Conflict, match="was not submitted to fairgpu"):
        rig.read(lambda lab: resubmitting.find_ended(lab.jobs, ADA, 18))
    slurm.finish("18", State.QUEUED)
    rig.settle()
    assert [(a["outcome"], a["budget"]) for a in rig.show(18)["attempts"]] == [("failed", "a"), ("running", "b")]


def test_a_report_from_before_the_end_does_not_bring_a_job_back(rig):
    rig.slurm.sbatch("7")
    waiting = rig.slurm.seen("7")
    rig.wait(MINUTE)
    running = rig.slurm.seen("7")
    rig.slurm.finish("7")
    rig.wait(SECOND)
    commits = rig.controller.commits
    rig.hear(replace(waiting, age=61), replace(running, age=61, requeued=True))
    assert (rig.show(7)["state"], rig.controller.commits) == ("succeeded", commits)


@pytest.mark.parametrize("age", [0, 600])
def test_a_job_without_a_number_stays_one_job_whenever_it_is_said_to_have_ended(rig, age):
    """A Job is complete some time after its last pod ended, and by another clock."""
    rig.slurm.sbatch("ns/train")
    rig.wait(MINUTE)
    rig.slurm.finish("ns/train")
    rig.settle()
    rig.wait(MINUTE)
    rig.hear(replace(rig.slurm.seen("ns/train"), age=0, runs=(), ended=(State.SUCCEEDED, age)))
    assert (rig.show(1)["state"], rig.submit(hold=True)) == ("succeeded", 2)


def test_a_job_without_a_number_is_numbered_beside_submissions_and_is_never_stopped_for_going(rig):
    rig.slurm.sbatch("ns/odd\udcff\0", 4)
    rig.slurm.sbatch("ns/waits")
    rig.settle()
    assert rig.submit(hold=True) == 3
    rig.hear(*(JobGone("ada", name) for name in (*rig.slurm.jobs, "unknown")))
    assert [rig.show(id)["state"] for id in (1, 2)] == ["running", "cancelled"]


def test_tasks_make_an_array_as_they_come(both):
    rig = both
    rig.hear(past(18, 900, 800, index=7))
    assert rig.show(18)["state"] == "succeeded"
    for index in 0, 1, 2, 3:
        rig.slurm.sbatch(f"18_{index}", 4, age=900, at_once=2)
    rig.slurm.sbatch("19", 4)
    rig.settle()
    rig.restart()
    tasks = rig.show(18)["tasks"]
    assert (tasks["indices"], tasks["at_once"], tasks["total"], tasks["counts"]["running"]) == ("0-3,7", 2, 5, 1)
    assert 2**32 < rig.show("18_3")["id"] < 2**53
    queue = rig.read(lambda lab: job_views.views(lab.jobs, job_views.live_jobs(lab.jobs, None, None, 9, True), True))
    assert [(job["array_id"] or job["id"], job["state"]) for job in queue] == [
        (18, "running"),
        (18, "queued"),
        (19, "queued"),
    ]
    assert find(rig.store, Search(), 1).rows[0].job.id == 19
    with pytest.raises(NotFound, match="no task 5"):
        rig.show("18_5")
    rig.slurm.cancel(["18"])
    rig.settle()
    assert [task.job.index for task in rig.store.tasks(rig.store.array(18))] == [0, 1, 2, 3, 7]
    assert rig.show(18)["state"] == "cancelled"


@pytest.mark.parametrize("order", [1, -1])
def test_a_number_that_is_used_again_goes_to_the_newest_job_and_history_stays_whole(both, order):
    rig = both
    reports = [
        past(7, 9000, 8000),
        past(7, 7000, 6000, index=1),
        past(7, 5000, 4000, index=1),
        past(7, 3000, 2000, "bo"),
    ]
    rig.hear(*reports[::order])
    assert (rig.show(7)["user"], rig.usage()["a"]["used_gpu_hours"]) == ("bo", pytest.approx(4000 / 3600))
    rig.slurm.sbatch("7", 9)
    rig.settle()
    rig.slurm.sbatch("7", 9, "cy")
    rig.settle()
    rig.restart()
    commits = rig.controller.commits
    rig.hear(*reports)
    assert (rig.show(7)["user"], rig.controller.commits) == ("cy", commits)
    assert sorted(len(record.attempts) for record in find(rig.store, Search(), 9).rows) == [0, 0, 1, 1, 1, 1]


def test_a_submitted_array_makes_way_for_a_number(rig):
    rig.submit(array="0-1", hold=True, key="once")
    rig.do(lambda lab: [lab.scheduler.cancel(job) for job in list(lab.scheduler.jobs.values())])
    rig.slurm.sbatch("2")
    rig.settle()
    rig.restart()
    old = [record for record in find(rig.store, Search(), 9).rows if not record.job.reported]
    assert rig.show(2)["reference"] == "2" and [task.payload.command for task in old] == [("train",)] * 2
    assert rig.show(old[0].job.array)["tasks"]["total"] == 2


def test_history_goes_in_quietly_behind_the_news_with_the_capacity_and_budgets_that_it_needs(both, caplog):
    rig = both
    history = [past(id, 3 * 86400 - 100 * id, 3 * 86400 - 100 * id - 36) for id in range(1, 601)]
    with caplog.at_level(logging.INFO, "fairgpu"):
        for seen in *history, HistorySeen(5):
            rig.slurm.report(seen)
        rig.slurm.sbatch("900", options={"hold": True})
        rig.controller.step()
        assert rig.store.job(900) and not rig.store.job(600) and rig.store.history_until() is None
        rig.settle()
    assert [record.message for record in caplog.records] == ["job submitted"]
    usage = rig.usage()
    assert usage["a"]["used_gpu_hours"] == pytest.approx(6)
    with rig.store.reading() as db:
        assert (since := beginning(db)) == rig.clock.time - 3 * DAY + 100 * SECOND
        assert [list(each.claims("default")) for each in History(db, since, since + 1, None, None, 0).trees()] == [
            ["a", "b"]
        ]
    rig.restart()
    commits = rig.controller.commits
    rig.hear(*history)
    assert (rig.controller.commits, rig.usage(), rig.slurm.expected[-1][1]) == (commits, usage, 5)


def test_reports_reach_back_only_to_jobs_that_ran_and_know_accounts_that_came_late(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(EngineRig, "hear", lambda *_: None)
        rig = EngineRig(sqlite.engines(tmp_path / "fairgpu.db"))
    with closing(rig.store):
        began = rig.clock.time - 9000 * SECOND
        rig.slurm.sbatch("1", age=365 * 86400, options={"hold": True})
        rig.hear(past(2, 9000, 8000))
        rig.wait(HOUR)
        rig.hear(AccountsSeen(tree(a=3, b=1)))
        figures = report(rig.store, rig.policy, 0, rig.clock.time, None, None, None)
        assert figures["available_gpu_hours"] == pytest.approx(4 * (rig.clock.time - began) / HOUR, abs=0.01)
        assert figures["budgets"]["a"]["claim"] == pytest.approx(0.75)


def test_budgets_take_only_what_changed_in_the_accounts(both):
    rig = both
    rig.slurm.sbatch("1", options={"budget": "b", "hold": True})
    edit_budgets(rig, Apply(tree(a=5, b=1, ours=1)))
    edit_budgets(rig, Rename("b", "bee"))
    rig.restart()
    rig.hear(AccountsSeen(tree(a=1, b=1)))
    assert shares(rig) == {"a": 5, "bee": 1, "ours": 1}
    rig.hear(AccountsSeen(tree(a=1, b=2, c=3)))
    assert (shares(rig), rig.show(1)["budget"]) == ({"a": 5, "bee": 2, "ours": 1, "c": 3}, "bee")
    assert commands.update(rig.controller.lab, rig.admin, 1, {"budget": "bee"}).changes == {"budget": "b"}
    rig.slurm.sbatch("2", 4)
    rig.slurm.sbatch("3", 4)
    rig.settle()
    rig.hear(AccountsSeen(tree(b=2, c=3)))
    assert "a" not in shares(rig) and rig.show(2)["state"] == "running"
    assert "no budget" in rig.show(3)["reason"] and explained(rig, "2")["reason"]
    assert rig.controller.lab.budgets.log.history(None, 1)[0].author == "Slurm"


def test_a_labs_own_tree_replaces_the_accounts_and_does_not_follow_them(rig):
    rig.do(lambda lab: _seed(lab.budgets, tree(a=70, other=30), Path("fairgpu.yaml")))
    rig.restart()
    rig.hear(AccountsSeen(tree(a=1, b=1)), AccountsSeen(tree(a=2, c=1)))
    assert shares(rig) == {"a": 70, "other": 30}


@pytest.mark.parametrize(
    ("account", "facts", "budget", "reason"),
    [
        ("Vision", {}, "lab/vision", None),
        ("", {}, "lab/vision", None),
        ("closed", {"account_checked": True}, "closed", None),
        ("closed", {}, "closed", "ada is not a member of budget 'closed'"),
        ("lab", {}, "lab/users", "is divided"),
        ("typo", {}, "typo", "--account=NAME"),
        ("typo", {"watched": True, "reason": "Slurm has no room"}, "typo", "Slurm has no room"),
    ],
)
def test_an_account_is_a_budget(rig, account, facts, budget, reason):
    budgets = Budget("lab", 1), Budget("lab/vision", 1, members=("ada",)), Budget("closed", 1, members=("bo",))
    rig.hear(AccountsSeen(BudgetTree(budgets)))
    rig.slurm.sbatch("1", options={"budget": account}, **facts)
    rig.settle()
    job = rig.show(1)
    assert job["budget"] == budget and explained(rig, "1")["state"] == job["state"]
    assert job["state"] == "running" if reason is None else reason in job["reason"]
    if reason:
        rig.slurm.run("1")
        rig.wait(HOUR)
        assert [attempt["budget"] for attempt in rig.show(1)["attempts"]] == [budget] and explained(rig, "1")["reason"]


def test_a_barred_job_is_admitted_when_the_tree_or_the_nodes_allow(rig):
    rig.slurm.sbatch("1", options={"budget": "new"})
    rig.slurm.sbatch("2", options={"pool": "big,none"})
    rig.settle()
    rig.restart()
    assert "no budget" in rig.show(1)["reason"] and "big" in rig.show(2)["reason"]
    edit_budgets(rig, Apply(tree(a=1, new=1)))
    rig.hear(NodeSeen("second", "big", ("E",), 8, 1 << 30))
    assert [rig.show(id)["state"] for id in (1, 2)] == ["running", "running"]


def test_a_bad_report_stops_no_other_and_is_not_tried_for_ever(both, monkeypatch):
    rig, name = both, intake._name
    monkeypatch.setattr(intake, "_name", lambda seen: 1 / 0 if seen.reference == "2" else name(seen))
    good = JobSeen("ada", "9", JobSpec.of(budget="a"), Number(9))
    rig.hear(replace(good, age=float("nan")), replace(good, user="\0"), replace(good, spec=JobSpec.of(nodes=2**40)))
    for reference in "123":
        rig.slurm.sbatch(reference, options={"priority": -(2**40), "budget": "a\0\udcff" * (reference == "3") or "a"})
    rig.settle()
    rig.wait(2 * SECOND)
    rig.wait(2 * SECOND)
    assert {r.job.id: r.job.state for r in find(rig.store, Search(), 9).rows} == {1: "running", 3: "queued"}
    assert len(rig.slurm.expected) == 2


def test_the_engine_hears_of_reasons_only_when_they_change_and_of_drains(rig):
    rig.slurm.sbatch("1", 4)
    rig.slurm.sbatch("2", 4)
    rig.slurm.sbatch("3", 4)
    rig.slurm.sbatch("4", 4, watched=True)
    for _ in range(30):
        rig.wait(SECOND)
    assert sorted(reference for reference, _ in rig.slurm.comments) == ["2", "3"]
    assert all("start" in text for _, text in rig.slurm.comments)
    rig.do(lambda lab: nodes.drain(lab.nodes, rig.admin, "host", "a fan", False))
    rig.do(lambda lab: nodes.resume(lab.nodes, lab.repairs, rig.admin, "host"))
    assert rig.slurm.drains == [("host", None), ("host", "a fan"), ("host", None)]


def test_why_advises_the_options_of_the_engine(rig):
    rig.slurm.sbatch("1", 4)
    rig.wait(SECOND)
    rig.slurm.sbatch("2", 4, options={"saves": None})
    rig.wait(SECOND)
    details = " ".join(explained(rig, "2")["details"])
    assert "--nice" in details and '--comment="fairgpu: saves=notice"' in details
    assert "--priority" not in details and "--saves" not in details


def test_a_start_that_is_declined_again_and_again_is_noted_once_and_explained_without_a_countdown(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rig.slurm, "free", list)
        rig.slurm.sbatch("1")
        for _ in range(40):
            rig.wait(SECOND)
    assert set(rig.slurm.comments) == {("1", "it is not pending; it will be tried again")}
    rig.wait(MINUTE)
    with rig.store.reading() as db:
        kinds = db.scalars(select(schema.events.c.kind).where(schema.events.c.job == 1).order_by(schema.events.c.id))
        assert list(kinds) == ["job submitted", "start declined", "attempt started"]


def test_distant_estimates_are_rounded_so_that_jobs_share_a_comment(rig):
    for id in range(1, 301):
        rig.slurm.sbatch(str(id), 4)
    for _ in range(5):
        rig.wait(SECOND)
    texts = dict(rig.slurm.comments)
    assert len(texts) == 299 and 10 < len(set(texts.values())) < 75


def test_an_estimate_that_jumps_about_is_told_ever_more_rarely(rig, monkeypatch):
    def jumping(jobs, *_):
        return Expected(jobs.scheduler.now + (60 + 600 * (len(rig.slurm.comments) % 2)) * MINUTE, firm=False)

    monkeypatch.setattr("fairgpu.controller.reported.comments.best_start", jumping)
    for id in "12":
        rig.slurm.sbatch(id, 4)
    for _ in range(60):
        rig.wait(SECOND)
    assert 3 <= len(rig.slurm.comments) <= 8


def test_an_expected_start_names_its_time_zone(rig):
    for id in "12":
        rig.slurm.sbatch(id, 4)
        rig.wait(SECOND)
    rig.wait(MINUTE)
    assert dict(rig.slurm.comments)["2"].endswith(tuple(f" {zone}" for zone in time.tzname))


def test_a_backlog_for_one_node_is_owed_no_more_than_that_node(both):
    rig = both
    rig.hear(NodeSeen("large", "default", tuple(f"L{index}" for index in range(28)), 8, 1 << 30))
    pinned = {"a": {"within": frozenset(["host", "gone"])}, "b": {"including": frozenset(["host"])}}
    for id, budget in enumerate("ab" * 20, 1):
        rig.slurm.sbatch(str(id), watched=True, options={"budget": budget, **pinned[budget]})
    rig.slurm.sbatch("99", 3, watched=True)
    rig.settle()
    rig.wait(5 * HOUR)
    until = rig.clock.time - rig.clock.time % HOUR
    budgets = report(rig.store, rig.policy, until - 2 * HOUR, until, None, None, None)["budgets"]
    assert [budgets[path]["owed"] for path in "ab"] == pytest.approx([2 * (4 + 3), 2 * 4])


def test_commands_go_to_the_engine_and_the_reply_waits_for_their_effect(rig, monkeypatch):
    slurm = rig.slurm
    for reference in "1", "2_0", "2_1":
        slurm.sbatch(reference, 4)
    slurm.sbatch("3", watched=True)

    async def use():
        server = Bridge(rig.controller)
        asyncio.get_running_loop().call_later(0.15, slurm.sbatch, "4")
        assert await passing.known(server, "4") == 4
        with pytest.raises(Forbidden):
            await routes.cancel_job(server, BO, 1)
        with pytest.raises(Conflict, match="only watches job 3, which Slurm schedules: use `scancel 3`"):
            await routes.cancel_jobs(server, ADA, CancelBody(ids=[1, 3]))
        assert slurm.commands == []
        await routes.hold_job(server, rig.admin, 2)
        assert await server.read(lambda lab: [job.held for job in lab.jobs.arrays[2].tasks.values()]) == [True, True]
        await passing.update(server, slurm, ADA, task := await passing.known(server, "2_1"), {"budget": "b"})
        assert rig.store.job(task).job.request.budget == "b"
        await server.change(lambda lab: setattr(lab.jobs[task].job, "unsaved_stops", 2), as_is)
        await passing.hold(server, slurm, ADA, task, False)
        assert not rig.store.job(task).job.held
        replied = await routes.cancel_jobs(server, ADA, CancelBody(ids=[2]))
        assert [job["state"] for job in json.loads(replied.body)] == ["cancelled"]
        request = SimpleNamespace(app=SimpleNamespace(state=SimpleNamespace(bridge=server)))
        monkeypatch.setattr(routes, "on_socket", lambda _: True)
        replied = await routes.submit_job(request, BO, JobBody(command=["train"], budget="b"))
        assert [json.loads(replied.body)[key] for key in ("id", "user")] == [77, "bo"]

    rig.controller.start()
    try:
        asyncio.run(use())
    finally:
        rig.controller.stop()
    assert slurm.commands == [("hold", ["2"], False), ("update", ["2_1"], {"budget": "b"}), ("cancel", ["2"])]


@pytest.mark.parametrize(
    ("empty_database", "seed"), [("postgres", 0), *(("sqlite", n) for n in (1, 2, 3))], indirect=["empty_database"]
)
def test_whatever_happens_the_books_come_to_agree_with_the_engine(both, seed, caplog):
    rig, slurm, chance = both, both.slurm, random.Random(seed)
    for id in range(1, 90):
        job = chance.choice(list(slurm.jobs.values()) or [None])
        action = chance.choice(["submit", "array", *["move on"] * 7, "edit", "accounts"]) if job else "submit"
        facts = {"watched": chance.random() < 0.3, "options": {"budget": chance.choice("aabc"), "min_runtime": MINUTE}}
        if action in ("submit", "array"):
            for reference in [str(id)] if action == "submit" else [f"{id}_0", f"{id}_5"]:
                slurm.sbatch(reference, chance.choice([1, 1, 2, 4, 5]), **facts)
        elif action == "accounts":
            slurm.report(AccountsSeen(tree(**dict.fromkeys(chance.sample("abc", 2), 1))))
        elif action == "edit" and job.state is State.QUEUED:
            slurm.edit(job.reference, hold=chance.random() < 0.3, each=Resources(chance.randint(1, 4)))
        elif job.state is State.QUEUED and len(slurm.free()) >= job.spec.request.each.gpus:
            slurm.run(job.reference)
        elif job.state is State.QUEUED:
            slurm.finish(job.reference, State.CANCELLED)
        else:
            slurm.finish(job.reference, State.QUEUED if job.ended else chance.choice([*OUTCOMES, State.CANCELLED]))
        rig.store.fails = chance.choice([None] * 8 + ["before", "after"])
        if (luck := chance.random()) < 0.05:
            rig.restart()
        elif luck < 0.8:
            rig.controller.step() if luck < 0.3 else rig.settle()
        rig.clock.time += chance.choice([0, 1, 10, 400]) * SECOND * (0.3 <= luck < 0.8 and not rig.store.fails)
    rig.store.fails = None
    rig.wait(2 * SECOND)
    rig.settle()
    assert not [record for record in caplog.records if record.exc_info or "ignored" in record.message]
    for reference, job in slurm.jobs.items():
        record = rig.store.job(rig.controller.lab.jobs.resolve(reference))
        runs = sorted((record.details[a.number].handles, a.slots["host"]) for a in record.attempts if a.running_since)
        assert runs == sorted(((str(n),), run.held["host"].gpus) for n, run in job.runs.items()), reference
        assert record.job.state is job.state and explained(rig, reference)["reason"], reference
    with rig.store.reading() as db:
        assert len(db.execute(select(schema.jobs.c.id)).all()) == len(slurm.jobs)
    usage = rig.usage()
    rig.restart()
    assert rig.usage() == usage


def test_an_array_ends_with_its_last_task_in_whatever_order_they_are_reported(both):
    for seen in past(7, 900, 1, index=0), past(7, 900, 800, index=1), past(8, 900, 5):
        both.hear(seen)
    array, job = find(both.store, Search(fold=True, since=both.clock.time - 60_000), 9).rows
    assert (array.array.id, array.array.ended, job.job.id) == (7, both.clock.time - 1000, 8)
