import csv
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.sim.scenario import Fault, Scenario, SimJob, SimNode, load_scenario
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.units import DAY, HOUR

JOB = SimJob("1", 0, "lab", "ada", "h100", 1, 8, 1500, HOUR)
PLAIN = Scenario("out", (SimNode("h100-0", "h100", 8),), BudgetTree([Budget("lab", 1)]), Policy(), (JOB,), (), DAY)


def round_trip(scenario, folder, notes=()):
    write_scenario(scenario, folder / "out", notes)
    loaded = load_scenario(folder / "out")
    assert list(loaded.budgets) == list(scenario.budgets)
    return replace(loaded, budgets=scenario.budgets)


def test_a_plain_scenario_has_only_what_it_uses(tmp_path):
    assert round_trip(PLAIN, tmp_path, ["One note,\nuntil: \x1b0"]) == PLAIN
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {
        "jobs.csv": "id,submit,budget,user,nodes,gpus,duration,min_runtime\n1,0,lab,ada,1,8,1.5,3600\n",
        "scenario.yaml": "# One note, until:  0\nnodes:\n- {name: h100, count: 1, gpus: 8}\n"
        "budgets:\n  lab: {share: 1}\njobs: jobs.csv\nsimulation: {until: 1d}\n",
    }


def test_every_field_survives(tmp_path):
    nodes = [("a-0", "h100", 8), ("a-1", "h100", 8), ("b-0", "h100", 4), ("4090-0", "4090", 2)]
    scenario = Scenario(
        "out",
        tuple(SimNode(*node) for node in nodes),
        BudgetTree([Budget("lab", 0.5, {"4090": 2}, "R&D: #1", ("no",), max_gpus=9, preempt_after=90_000)]),
        Policy(window=3 * DAY, debug_runtime=0, max_unsaved=0),
        (
            JOB,
            SimJob("2", 1, "lab", "bo", "4090", 1, 2, DAY, 0, "spare", -3, 1500),
            replace(JOB, id="3", submit=2, saves=None),
        ),
        (Fault("b-0", 1250, "dead", HOUR),),
        *(2 * DAY, HOUR, 10_000, 500),
    )
    assert round_trip(scenario, tmp_path) == scenario


@pytest.mark.parametrize("name", ["no", "On", "null", "103959", "1_000", "010", "1.10", "2026-01-01"])
def test_names_that_yaml_would_convert_are_quoted(tmp_path, name):
    scenario = replace(PLAIN, budgets=BudgetTree([Budget(name, 1)]), jobs=(replace(JOB, budget=name),))
    assert round_trip(scenario, tmp_path) == scenario
    assert f"'{name}':" in (tmp_path / "out/scenario.yaml").read_text()


def test_host_names_become_names_in_their_pool(tmp_path):
    nodes = (SimNode("gpu-7", "h100", 8), SimNode("oak", "h100", 8), SimNode("elm", "h100", 4))
    loaded = round_trip(replace(PLAIN, nodes=nodes, faults=(Fault("oak", 0, "dead", HOUR),)), tmp_path)
    assert [(node.name, node.gpus) for node in loaded.nodes] == [("h100-0", 8), ("h100-1", 8), ("h100.2-0", 4)]
    assert loaded.faults[0].node == "h100-1"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text("'=+-@\",;| aé1", min_size=1, max_size=6).filter(lambda text: text == text.strip()))
def test_text_stays_text_in_a_spreadsheet(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("text")
    scenario = replace(PLAIN, jobs=(replace(JOB, id=text, user=text, tag=text),))
    assert round_trip(scenario, folder) == scenario
    cells = [cell for row in csv.reader((folder / "out/jobs.csv").read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
