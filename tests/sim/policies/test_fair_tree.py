"""The ranking, against what a real Slurm printed and did (the files in fairtree/)."""

import json
from pathlib import Path

import pytest

from fairgpu.sim.policies.fair_tree import Association, DecayedUsage, level_fairshares, priority_order
from fairgpu.units import DAY, SECOND


def recording(name):
    return json.loads((Path(__file__).parent / "fairtree" / f"{name}.json").read_text())


def children(nodes, parent):
    """An account with `shares=parent` only groups its children, which Slurm ranks with its siblings."""
    for node in nodes:
        if node["path"].rpartition("/")[0] == parent:
            if node["kind"] == "account" and node["shares"] == "parent":
                yield from children(nodes, node["path"])
            else:
                yield node


def associations(nodes, parent=""):
    """Budgets have no `shares=parent`. A user with it ranks first among siblings, as one with no usage does."""
    return [
        Association(
            *((1, 0) if node["shares"] == "parent" else (node["shares"], node["raw_usage"])),
            children=associations(nodes, node["path"]),
            user=node["path"] if node["kind"] == "user" else None,
        )
        for node in children(nodes, parent)
    ]


@pytest.mark.parametrize("name", ["basic", "uneven", "ties"])
def test_users_rank_as_in_slurm(name):
    slurm = recording(name)
    assert priority_order(associations(slurm["nodes"])) == slurm.get("leaf_order_as_documented", slurm["leaf_order"])


@pytest.mark.parametrize("name", ["basic", "ties"])
def test_level_fairshares_are_those_that_sshare_prints(name):
    nodes = recording(name)["nodes"]
    for parent in ["", *(node["path"] for node in nodes)]:
        printed = [float(node["level_fs"]) for node in children(nodes, parent)]
        assert level_fairshares(associations(nodes, parent)) == pytest.approx(printed, abs=1e-6)


def test_a_user_tied_with_an_account_ranks_with_its_best_user():
    account = Association(1, 10, [Association(1, 8, user="heavy"), Association(1, 2, user="light")])
    assert priority_order([account, Association(1, 10, user="alone")]) == [["alone", "light"], ["heavy"]]


def test_an_account_without_users_takes_no_rank():
    assert priority_order([Association(1, 0), Association(1, 5, user="ada")]) == [["ada"]]


def test_usage_halves_every_seven_days():
    usage = DecayedUsage()
    usage.change(0, 8)
    usage.change(SECOND, -8)
    assert [usage.at(SECOND + days * DAY) for days in (0, 7, 14)] == pytest.approx([8000, 4000, 2000], rel=1e-5)
