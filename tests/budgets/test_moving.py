"""Moving and archiving lose no usage and no history."""

import pytest

from fairgpu.budgets import changes as budgets
from fairgpu.budgets import requests
from fairgpu.budgets.proposals import Apply, Archive, Give, Rename, Restore, Set
from fairgpu.budgets.tables import BudgetLog
from fairgpu.budgets.undo import Undo
from fairgpu.controller import jobs
from fairgpu.errors import BadInput
from fairgpu.spec import JobSpec, Resources
from fairgpu.units import HOUR
from tests.support.budgets import EVALUATION, PRETRAINING, TREE, VIDEO, user

MOVED = "vision/base"


def test_jobs_usage_grants_and_requests_follow_a_move_and_a_restart(rig):
    running, queued = rig.submit(4, PRETRAINING, min_runtime=4 * HOUR), rig.submit(4, PRETRAINING)
    rig.change(Give(PRETRAINING, 9, 5 * HOUR))
    rig.do(lambda lab: requests.ask(lab.budgets, user("bo"), PRETRAINING, 5, None, "more"))
    rig.wait(HOUR)
    rig.change(Rename(PRETRAINING, MOVED))
    rig.wait(HOUR)
    for _ in range(2):
        assert [(rig.job(id)["state"], rig.job(id)["budget"]) for id in (running, queued)] == [
            ("running", MOVED),
            ("queued", MOVED),
        ]
        used = {path: usage["used_gpu_hours"] for path, usage in rig.usage().items()}
        assert used == {"language": 0, EVALUATION: 0, "vision": 8, VIDEO: 0, MOVED: 8}
        assert (rig.share(MOVED), rig.controller.lab.budgets.requests[1].path) == (9, MOVED)
        rig.restart()
    assert not rig.executor.stopping
    assert [version.version for version in rig.history(MOVED)] == [4, 3, 2]


def test_a_report_shows_the_past_under_the_new_name_with_the_claim_it_had(rig):
    rig.submit(4, PRETRAINING)
    rig.wait(2 * HOUR)
    rig.change(Set(VIDEO, {"share": 3}))
    rig.change(Rename(PRETRAINING, MOVED))
    moved_at = rig.clock.time
    rig.wait(2 * HOUR)
    figures = rig.report()["budgets"]
    assert PRETRAINING not in figures
    assert figures[MOVED]["received"] == figures["vision"]["received"] == 16
    assert figures[MOVED]["owed"] == pytest.approx(8 * 0.375 + 8 * 0.25)
    assert figures["vision"]["claim"] + figures["language"]["claim"] == pytest.approx(1)
    earlier = rig.report(until=moved_at, budget=MOVED)["budgets"][MOVED]
    assert (earlier["owed"], earlier["removed"]) == (3, False)


def test_jobs_submitted_around_a_move_are_not_stranded(rig):
    def submit(budget):
        new = JobSpec.of(("train",), budget=budget, each=Resources(1))
        return rig.controller.change(
            lambda lab: jobs.submit(lab.jobs, lab.tokens, rig.admin, new, None), lambda _, id: id
        )

    def move(lab):
        return budgets.change(lab.budgets, rig.admin, Rename("vision", "sight"), "test")

    before = submit(VIDEO)
    rig.controller.change(move, lambda *_: None, last=True)
    stale, after = submit(VIDEO), submit("sight/video")
    rig.settle()
    assert [rig.job(future.result(0))["budget"] for future in (before, after)] == ["sight/video"] * 2
    assert "no budget" in str(stale.exception(0))


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (EVALUATION, "already a budget"),
        (f"{PRETRAINING}/inner", "into itself"),
        ("nowhere/x", "has no parent"),
        ("vision/", "cannot name"),
        (f"{VIDEO}/x", "job 1 is charged"),
    ],
)
def test_impossible_moves_are_refused(rig, new, words):
    rig.submit(1, VIDEO)
    with pytest.raises(BadInput, match=words):
        rig.change(Rename(PRETRAINING, new))


def test_two_budgets_histories_are_never_merged(rig):
    rig.end(rig.submit(1, VIDEO))
    rig.change(Apply(type(TREE)(budget for budget in TREE if budget.path != VIDEO)))
    with pytest.raises(BadInput, match="keeps that name"):
        rig.change(Rename(EVALUATION, VIDEO))


def test_a_restored_branch_has_the_parts_that_were_archived_with_it(rig):
    rig.change(Set("language/old", {"share": 1}))
    rig.change(Archive("language/old"))
    before = list(rig.controller.lab.budgets.standing)
    rig.change(Archive("language"))
    with pytest.raises(BadInput, match="restore that first"):
        rig.change(Restore(PRETRAINING))
    rig.change(Restore("language"))
    assert sorted(rig.controller.lab.budgets.standing, key=str) == sorted(before, key=str)


def test_a_change_that_leaves_a_slurm_account_without_a_budget_says_so(rig):
    rig.do(lambda lab: lab.budgets.save_accounts(TREE))
    assert not rig.change(Rename(PRETRAINING, MOVED))["warnings"]
    for proposal in Archive(MOVED), Set(f"{MOVED}/part", {"share": 1}, new=True):
        (warning,) = rig.change(proposal, dry_run=True)["warnings"]
        assert PRETRAINING in warning and "no budget to charge" in warning


def test_an_archived_budget_has_no_claim_takes_no_jobs_and_stays_on_record(rig):
    job = rig.submit(2, PRETRAINING)
    rig.change(Give(PRETRAINING, 9, 5 * HOUR))
    rig.do(lambda lab: requests.ask(lab.budgets, user("bo"), PRETRAINING, 5, None, "more"))
    rig.wait(HOUR)
    with pytest.raises(BadInput, match="unfinished jobs"):
        rig.change(Archive(PRETRAINING), by="ada")
    rig.end(job)
    rig.change(Archive(PRETRAINING), by="ada")
    rig.wait(HOUR)
    rig.restart()

    assert PRETRAINING not in rig.budgets() and rig.usage()[EVALUATION]["claim"] == 0.5
    assert rig.usage()["language"]["used_gpu_hours"] == rig.report()["budgets"][PRETRAINING]["received"] == 2
    assert (BudgetLog(rig.store).grants(1)[0].state, BudgetLog(rig.store).requests(1)[0].state) == (
        "revoked",
        "declined",
    )
    with pytest.raises(BadInput, match="is archived"):
        rig.submit(1, PRETRAINING)
    assert not rig.change(Apply(type(TREE)(b for b in TREE if b.path != PRETRAINING)))["changes"]
    assert rig.budgets(archived=True)[PRETRAINING]["archived"]


def test_a_reused_name_gets_none_of_the_archived_budgets_people_or_limits(rig):
    rig.change(Set(PRETRAINING, {"managers": ("cy",), "max_gpus": 1}))
    before = rig.budgets()[PRETRAINING]
    rig.change(Archive(PRETRAINING))
    reuse = rig.change(Set(PRETRAINING, {"share": 1}), by="ada")
    assert reuse["changes"] == [f"add {PRETRAINING} with share 1"] and "starts afresh" in reuse["warnings"][0]
    assert not any(rig.budgets()[PRETRAINING][key] for key in ("purpose", "members", "managers", "limits"))
    rig.change(Undo(reuse["version"]))
    archived = rig.budgets(archived=True)[PRETRAINING]
    assert archived["archived"] and all(archived[key] == before[key] for key in ("members", "managers", "limits"))
