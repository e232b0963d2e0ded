"""Grants and requests."""

import pytest

from fairgpu.budgets import requests, roles
from fairgpu.budgets.proposals import Apply, Give, Revoke, Set
from fairgpu.budgets.tables import BudgetLog
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.units import HOUR
from tests.support.budgets import EVALUATION, PRETRAINING, TREE, VIDEO, user


def test_a_grant_gives_way_to_the_standing_share_as_it_is_by_then(rig):
    rig.change(Give(VIDEO, 9, HOUR), by="vi")
    assert not rig.change(Apply(TREE))["changes"]
    assert "Grant 1 sets the share in force" in rig.change(Set(VIDEO, {"share": 2}))["warnings"][0]
    rig.restart()
    rig.wait(HOUR - 1)
    assert (rig.share(VIDEO), rig.controller.lab.budgets.wake_at()) == (9, rig.clock.time + 1)
    rig.wait(1)
    assert rig.share(VIDEO) == 2


def test_a_grant_that_falls_in_downtime_is_recorded_and_owed_as_it_was_due(rig):
    rig.submit(4, VIDEO)
    rig.change(Give("vision", 3, 2 * HOUR, starts=rig.began + HOUR))
    assert rig.share("vision") == 1
    rig.clock.time += 4 * HOUR
    rig.restart()
    assert [(v.at - rig.began, v.sentences) for v in rig.history("vision")[:2]] == [
        (3 * HOUR, ["grant 1 lapses (share 3 for vision)"]),
        (HOUR, ["grant 1 starts (share 3 for vision)"]),
    ]
    assert rig.report()["budgets"][VIDEO]["owed"] == pytest.approx(2 + 3 + 3 + 2)


def test_where_grants_overlap_the_one_that_started_last_decides(rig):
    rig.change(Give(VIDEO, 7, HOUR, starts=rig.began + HOUR))
    assert "overlaps grant 1" in rig.change(Give(VIDEO, 5, ends=rig.began + 9 * HOUR))["warnings"][0]
    shares = []
    for _ in range(3):
        shares.append(rig.share(VIDEO))
        rig.wait(HOUR)
    rig.change(Revoke(2))
    assert [*shares, rig.share(VIDEO)] == [5, 7, 5, 1]
    with pytest.raises(Conflict, match="over already"):
        rig.change(Revoke(2))


def test_a_grant_that_is_repeated_at_once_is_made_once_but_can_be_renewed(rig):
    made = []
    for pause in (0, 5000, HOUR):
        rig.wait(pause)
        made.append(rig.change(Give(VIDEO, 5, 9 * HOUR))["grant"]["id"])
    assert made == [1, 1, 2]


def test_a_share_is_told_in_percent_even_if_the_claim_stays(rig):
    assert rig.change(Set(VIDEO, {"share": 30}))["claims"] == ["vision/video stays at 50%"]


def test_a_grant_cannot_change_the_past(rig):
    with pytest.raises(BadInput, match="over before it began"):
        rig.change(Give(VIDEO, 5, HOUR, starts=rig.began - 2 * HOUR))
    rig.change(Give(VIDEO, 5, 2 * HOUR, starts=rig.began - HOUR))
    (grant,) = BudgetLog(rig.store).grants(9)
    assert (grant.starts, grant.ends) == (rig.began, rig.began + HOUR)


def ask(rig, by="bo", path=PRETRAINING, duration=None):
    return rig.do(lambda lab: requests.ask(lab.budgets, user(by), path, 9, duration, "deadline")).id


def decline(rig, id, by):
    return rig.do(lambda lab: requests.decline(lab.budgets, user(by), id, "not now"))


@pytest.mark.parametrize(("duration", "afterwards"), [(None, 9), (HOUR, 3)])
def test_an_approved_request_takes_effect_once(rig, duration, afterwards):
    id = ask(rig, duration=duration)
    rig.wait(5 * HOUR)
    rig.restart()
    rig.change(requests.Approve(id), by="ada", reason="")
    assert (rig.share(PRETRAINING), rig.history()[0].reason) == (9, "request 1 by bo: deadline")
    rig.wait(HOUR)
    assert rig.share(PRETRAINING) == afterwards
    for decide in (lambda: rig.change(requests.Approve(id)), lambda: decline(rig, id, "ada")):
        with pytest.raises(Conflict, match="approved by ada already"):
            decide()


def test_that_anyone_may_spend_a_budget_does_not_let_outsiders_ask_for_it(rig):
    rig.change(Set("guests", {"share": 1}))
    allowed = {
        name: rig.read(lambda lab, name=name: roles.may_ask_for(lab.budgets.standing, name)) for name in ("bo", "eve")
    }
    assert allowed == {"bo": {"language", PRETRAINING, EVALUATION}, "eve": {"guests"}}
    with pytest.raises(Forbidden, match="not a member"):
        ask(rig, path="vision")


def test_members_ask_and_withdraw_and_managers_decline(rig):
    with pytest.raises(Forbidden, match="not a member"):
        ask(rig, by="cy")
    first, second = ask(rig), ask(rig, path=EVALUATION)
    with pytest.raises(Forbidden, match="may not decide"):
        decline(rig, first, "vi")
    assert (decline(rig, first, "ada").state, decline(rig, second, "bo").state) == ("declined", "withdrawn")
    assert rig.share(PRETRAINING) == 3
