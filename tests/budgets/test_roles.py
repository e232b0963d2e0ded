"""A manager divides their own branch and can affect no other."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from fairgpu.budgets import requests
from fairgpu.budgets.proposals import Apply, Archive, Give, Rename, Revoke, Set
from fairgpu.budgets.undo import Undo
from fairgpu.core.budgets import BudgetTree, within
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.units import HOUR
from tests.support.budgets import EVALUATION, PRETRAINING, TREE, VIDEO, user


def anything(rng, rig):
    state = rig.controller.lab.budgets
    paths = [budget.path for budget in state.standing.everything()]
    paths += 2 * [path for path in paths if within(path, "language")]
    path, fresh = rng.choice(paths), rng.choice([*paths, "language", ""]) + f"/n{rng.randrange(4)}"
    fresh, share = fresh.lstrip("/"), rng.choice([0, 1, 7, 1000])
    fields = rng.choice(
        [{"share": share}, {"min_gpus": 2}, {"max_gpus": 3}, {"managers": ("ada",)}, {"members": ("ada",)}]
    )
    edited = [replace(budget, **fields) if budget.path == path else budget for budget in state.standing]
    return rng.choice(
        [
            Set(path, fields),
            Set(path, {}, {"default": share}),
            Set(fresh, {"share": share}),
            Apply(BudgetTree(edited)),
            Apply(BudgetTree([b for b in state.standing if not within(b.path, path)] or TREE)),
            Rename(path, fresh),
            Archive(path),
            Give(path, share, HOUR, rig.clock.time + rng.choice([0, HOUR])),
            Revoke(rng.randint(1, state.last_grant_id)),
            Undo(rng.choice([state.version, rng.randint(1, state.version)])),
            requests.Approve(rng.randint(1, state._last_request_id)),
        ]
    )


def outside(rig):
    """All that ada must leave alone. She may staff her own branch."""
    lab = rig.controller.lab
    foreign = [b for b in lab.scheduler.tree.everything() if not b.path.startswith("language/")]
    claims, pool = lab.scheduler.tree.claims("default"), lab.scheduler.pools["default"]
    return (
        {b.path: replace(b, members=()) if b.path == "language" else b for b in foreign},
        {b.path: (claims.get(b.path), pool.ledger.budget(b.path).used.total(rig.clock.time)) for b in foreign},
        {grant for grant in lab.budgets.grants.values() if not grant.path.startswith("language/")},
        {asked for asked in lab.budgets.requests.values() if not asked.path.startswith("language/")},
    )


@pytest.mark.parametrize("seed", range(2))
def test_whatever_a_manager_does_nothing_outside_the_branch_changes(rig, seed):
    rng, done = random.Random(seed), Counter()
    jobs = [rig.submit(budget=path) for path in (PRETRAINING, VIDEO)]
    rig.wait(HOUR)
    for job in jobs:
        rig.end(job)
    for path in ("language", "vision", VIDEO, EVALUATION):
        rig.change(Set(path, {"share": 2}))
        rig.change(Give(path, 5, HOUR))
        rig.do(lambda lab, path=path: requests.ask(lab.budgets, rig.admin, path, 9, rng.choice([None, HOUR]), "more"))
    before = outside(rig)
    for _ in range(500):
        proposal = anything(rng, rig)
        try:
            done[type(proposal)] += rig.change(proposal, by="ada")["applied"]
        except Forbidden:
            done[Forbidden] += 1
        except (BadInput, Conflict):
            pass
        assert outside(rig) == before, proposal
    assert all(done[kind] for kind in (Set, Rename, Archive, Give, Undo, Forbidden)), done
    remembered = rig.budgets(archived=True)
    rig.restart()
    assert rig.budgets(archived=True) == remembered


def test_a_manager_of_two_branches_cannot_move_usage_between_them(rig):
    rig.change(Set("vision", {"managers": ("ada",)}))
    with pytest.raises(Forbidden, match="above both places"):
        rig.change(Rename(PRETRAINING, "vision/pretraining"), by="ada")


def test_nobody_approves_their_own_branchs_share(rig):
    asked = rig.do(lambda lab: requests.ask(lab.budgets, user("ada"), "language", 1, None, "the same, even"))
    for name in ("ada", "vi", "bo"):
        with pytest.raises(Forbidden):
            rig.change(requests.Approve(asked.id), by=name)


def test_anyone_gets_a_dry_run_and_hears_that_it_would_be_refused(rig):
    before = rig.budgets()
    result = rig.change(Set("vision", {"share": 3}), by="bo", dry_run=True)
    assert "vision 50% -> 75%" in result["claims"] and "bo may not change" in result["warnings"][0]
    assert not result["applied"] and rig.budgets() == before
