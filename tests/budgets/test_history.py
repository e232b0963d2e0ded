"""Versions, conflicts and undo."""

import pytest

from fairgpu.budgets import changes
from fairgpu.budgets.proposals import Apply, Archive, Give, Rename, Set
from fairgpu.budgets.undo import Undo
from fairgpu.errors import Conflict, Unavailable
from fairgpu.units import HOUR
from tests.support.budgets import EVALUATION, PRETRAINING, TREE, VIDEO

CHANGES = [
    Set(EVALUATION, {"share": 5, "members": ("eve",)}),
    Set("language/speech", {"share": 1}),
    Give(PRETRAINING, 8, HOUR),
    Rename(EVALUATION, "language/evals"),
    Archive("language/evals"),
    Set("language/evals", {"share": 2}),
]


def tree(rig):
    return {path: budget | {"version": 0} for path, budget in rig.budgets(archived=True).items()}


def test_changes_are_previewed_truly_and_undone_in_reverse_order(rig):
    steps = []
    for proposal in CHANGES:
        before, preview = tree(rig), rig.change(proposal, dry_run=True)
        foreseen = rig.read(lambda lab, proposal=proposal: proposal.plan(lab.budgets).tree(lab.budgets))
        assert tree(rig) == before
        done = rig.change(proposal, by="ada", based_on=preview["version"])
        assert (done["changes"], done["claims"]) == (preview["changes"], preview["claims"])
        assert list(rig.controller.lab.scheduler.tree) == list(foreseen)
        steps.append((done["version"], before))
    rig.restart()
    for version, before in reversed(steps):
        rig.change(Undo(version), by="ada", reason="")
        assert tree(rig) == before
    newest = rig.history()[0]
    assert (newest.author, newest.reason, newest.undoes) == ("ada", "undo of version 3", 3)


def test_an_undo_keeps_later_changes_to_other_fields_even_across_a_move(rig):
    version = rig.change(Set(VIDEO, {"share": 5}))["version"]
    rig.change(Set(VIDEO, {"purpose": "Films"}))
    rig.change(Rename("vision", "sight"))
    rig.change(Undo(version))
    assert [rig.budgets()["sight/video"][key] for key in ("share", "purpose")] == [1, "Films"]
    with pytest.raises(Conflict, match="version 6 by root"):
        rig.change(Undo(version))


def test_an_undo_is_refused_if_a_later_change_touched_the_field(rig):
    version = rig.change(Set(VIDEO, {"share": 5}))["version"]
    for share in (6, 5):
        rig.change(Set(VIDEO, {"share": share}), by="vi")
    with pytest.raises(Conflict, match="by vi: change vision/video: share 5 -> 6"):
        rig.change(Undo(version))


def test_an_undo_orphans_no_later_budget(rig):
    version = rig.change(Set("speech", {"share": 1}))["version"]
    rig.change(Set("speech/songs", {"share": 1}))
    with pytest.raises(Conflict, match="now holds 'speech/songs'"):
        rig.change(Undo(version))


def test_of_two_edits_based_on_one_version_the_second_hears_of_the_first(rig):
    version = rig.budgets()[PRETRAINING]["version"]
    rig.change(Set(PRETRAINING, {"share": 4}), by="ada", based_on=version)
    with pytest.raises(Conflict, match="by ada: change language/pretraining: share 3 -> 4"):
        rig.change(Set(PRETRAINING, {"share": 5}), based_on=version)
    assert rig.share(PRETRAINING) == 4


def test_a_stale_change_is_refused_only_if_the_same_thing_has_changed(rig):
    seen = rig.change(Set("speech", {"share": 1}))["version"]
    for proposal in (
        Set(PRETRAINING, {"share": 4}, add={"members": ["di"]}),
        Give(PRETRAINING, 8, HOUR),
        Rename("vision", "sight"),
        Archive("speech"),
        Set(PRETRAINING, {"purpose": "Chat"}, add={"members": ["ed"]}, remove={"members": ["bo"]}),
        Set(PRETRAINING, {}, {"default": 6}),
        Set(EVALUATION, {"share": 2}),
        Rename(EVALUATION, "language/evals"),
    ):
        assert rig.change(proposal, based_on=seen)["applied"]
    before = rig.budgets(archived=True)
    assert before[PRETRAINING]["members"] == ["di", "ed"]
    for proposal in (
        Set(PRETRAINING, {"share": 3}),
        Set(PRETRAINING, {}, {"default": 7}),
        Set(PRETRAINING, {"members": ("bo", "flo")}),
        Give(PRETRAINING, 9, HOUR),
        Archive(PRETRAINING),
        Set(EVALUATION, {"share": 5}),
        Set(VIDEO, {"purpose": "Films"}),
        Set("speech", {"share": 2}),
        Apply(TREE),
    ):
        with pytest.raises(Conflict, match=f"changed since version {seen}"):
            rig.change(proposal, based_on=seen)
    assert rig.budgets(archived=True) == before


def test_a_key_repeats_the_first_reply_even_after_a_restart_and_other_changes(rig):
    def send():
        def change(state):
            return changes.change(state, rig.admin, Set(VIDEO, {"share": 5}), "test")

        return rig.do(lambda lab: lab.budgets.once("key", lambda: change(lab.budgets)))

    first = send()
    rig.change(Set(VIDEO, {"share": 6}))
    rig.restart()
    assert (send(), rig.share(VIDEO)) == (first, 6)


@pytest.mark.parametrize("proposal", CHANGES[:4])
def test_a_change_that_was_not_committed_leaves_no_trace(rig, proposal):
    before = rig.budgets()
    rig.store.fails = "before"
    with pytest.raises(Unavailable):
        rig.change(proposal)
    rig.store.fails = None
    assert rig.budgets() == before
    assert rig.change(proposal)["version"] == 3
