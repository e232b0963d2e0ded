"""A `min_gpus` that an ancestor's does not cover is pointed out wherever budgets are set or loaded."""

import json

import pytest

from fairgpu.budgets.settings import weak_minimums
from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.sim.scenario import load_scenario
from fairgpu.sim.scenario_writer import write_scenario
from tests.support.small_scenarios import job, scenario
from tests.support.waiting import eventually

CONFIG = "budgets: {lab: {share: 1, budgets: {serving: {share: 1, min_gpus: 2}}}, other: {share: 9}}"
REMEDY = "Raise the min_gpus of 'lab' to 2."


def tree(minimums):
    return BudgetTree(Budget(path, 1, min_gpus=gpus) for path, gpus in minimums.items())


@pytest.mark.parametrize(
    ("minimums", "raises"),
    [
        ({"a": 8, "b": 0}, []),
        ({"a": 0, "a/x": 2, "b": 0}, ["'a' to 2."]),
        ({"a": 5, "a/x": 2, "a/y": 4, "b": 0}, ["'a' to 6."]),
        ({"a": 6, "a/x": 2, "a/y": 4, "b": 0}, []),
        ({"a": 0, "a/x": 2, "a/y": 4}, []),
        ({"a": 2, "a/x": 0, "a/x/i": 2, "b": 0}, []),
        ({"a": 0, "a/x": 2, "a/x/i": 2, "a/y": 0, "b": 0}, ["'a' to 2."]),
        ({"a": 0, "a/x": 0, "a/x/i": 2, "a/y": 1, "b": 0}, ["'a' to 3.", "'a/x' to 2."]),
    ],
)
def test_every_ancestor_with_a_rival_must_cover_the_minimums_below_it(minimums, raises):
    assert [warning.partition("Raise the min_gpus of ")[2] for warning in weak_minimums(tree(minimums))] == raises


def test_a_scenario_warns_and_names_the_budget(tmp_path):
    write_scenario(scenario(job("1", budget="b"), budgets=tree({"a": 0, "a/x": 2, "b": 0})), tmp_path)
    load_scenario(tmp_path, (warnings := []).append)
    assert len(warnings) == 1 and "the min_gpus of a/x holds only" in warnings[0]


def test_a_server_warns_at_its_start_of_each_change_and_through_the_doctor(serve):
    server = serve(CONFIG)
    client = server.client()

    def doctor(*options, **more):
        findings = json.loads(server.cli("doctor", "--json", *options, **more).stdout)
        return [found["message"] for found in findings if found["check"] == "minimums"]

    assert REMEDY in server.log
    assert [REMEDY in message for message in doctor()] == [True]
    assert client.set_budget("other", share=8, reason="Unrelated")["warnings"] == []
    assert client.set_budget("lab", limits={"min_gpus": 2}, reason="Cover it")["warnings"] == []
    (server.folder / "fairgpu.yaml").write_text("{}")
    assert doctor() == []

    (server.folder / "weak.yaml").write_text(CONFIG)
    assert REMEDY in " ".join(server.cli("budget", "apply", "weak.yaml", "--dry-run").stderr.split())
    assert doctor("--config", "weak.yaml", env=server.env | {"FAIRGPU_HOME": str(server.folder / "none")})
    preview = server.http("POST", "/v1/previews", {"text": CONFIG})[1]
    assert REMEDY in eventually(lambda: client.preview(preview["id"])["result"], timeout=60)["warnings"][0]
    lowered = server.cli("budget", "set", "lab", "--min-gpus", "1", "--reason", "Less")
    assert (lowered.returncode, REMEDY in " ".join(lowered.stderr.split())) == (0, True)
