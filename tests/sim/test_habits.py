"""Assumed habits of saving, and how a simulation shows what they cost."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from fairgpu.sim.habits import chooser, describe_habits
from fairgpu.sim.scenario import Fault, load_scenario
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE
from tests.support.server import FAIRGPU
from tests.support.small_scenarios import job, scenario

SCOREBOARD = Path(__file__).parents[2] / "benchmarks" / "scoreboard.py"
# The node dies after 6 hours of a's work, of which 4 are saved.
DEATH = scenario(job("1", 0, 3 * DAY, saves=4 * HOUR), faults=[Fault("n-0", 6 * HOUR, "dead", 0)], restart_time=0)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("gpus", "never"), [(0.5, 0.5), (7, 0.5), (8, 0.25), (63, 0.25), (64, 0)])
def test_in_the_mix_larger_jobs_save_more_and_short_ones_never(gpus, never):
    choose = chooser("mixed")
    assert Counter(choose(gpus, HOUR) for _ in range(4000))[None] / 4000 == pytest.approx(never, abs=0.03)
    assert {choose(gpus, 15 * MINUTE) for _ in range(50)} == {None}


def test_the_mix_stays_the_one_on_which_results_were_published():
    choose = chooser("mixed")
    drawn = [choose(gpus, duration) for gpus in (1, 8, 64) for duration in (HOUR, MINUTE, DAY)]
    assert drawn == [30 * MINUTE, None, None, None, None, 30 * MINUTE, AT_NOTICE, None, AT_NOTICE]


def test_habits_are_described_by_the_work_that_has_them():
    jobs = [job("1", duration=6 * HOUR, saves=None), job("2", saves=HOUR), job("3", duration=3 * HOUR)]
    expected = "Of the work, 60% never saves, 30% saves when told to stop, 10% saves periodically."
    assert describe_habits(scenario(*jobs)) == expected


def test_generate_mixes_habits_unless_told_and_nothing_else_changes(tmp_path):
    def generated(*options):
        run(*FAIRGPU, "generate", "--out", tmp_path / "-".join(("out", *options)), "--days", "3", *options)
        return load_scenario(tmp_path / "-".join(("out", *options))).jobs

    mixed, hourly = generated(), generated("--saves", "1h")
    assert {job.saves for job in mixed} == {AT_NOTICE, 30 * MINUTE, HOUR, 4 * HOUR, None}
    assert tuple(replace(job, saves=HOUR) for job in mixed) == hourly


def test_lost_work_is_in_the_summary_the_tables_and_the_pages(tmp_path):
    write_scenario(DEATH, tmp_path)
    alone = [line.split() for line in run(*FAIRGPU, "simulate", tmp_path, "--out", tmp_path / "one").splitlines()]
    summary = json.loads((tmp_path / "one/summary.json").read_text())
    assert [summary[key] for key in ("delivered", "goodput", "lost")] == pytest.approx([1, 22 / 24, 2 / 24])
    assert summary["budgets"]["a"] == {"owed": 96, "received": 192, "lost_funded": 16, "lost_spare": 0}
    assert ["Lost", "work", "8.3%"] in alone
    assert ["a", "50.0%", "96", "192", "200%", "16"] in alone

    both = run(*FAIRGPU, "simulate", tmp_path, "--out", tmp_path / "two", "--policy", "fairgpu", "--policy", "hadoop")
    assert ["a", "16", "16"] in [line.split() for line in both.splitlines()]
    for page in ((tmp_path / folder / "report.html").read_text() for folder in ("one", "two")):
        assert "Lost work" in page and '<strong class="short">16</strong>' in page


def test_the_scoreboard_can_assume_a_habit(tmp_path):
    write_scenario(DEATH, tmp_path / "in" / "lab")
    options = ["--out", tmp_path / "out", "--policy", "fairgpu", "--saves", "never"]
    header, _, row = (
        line.split("|") for line in run(sys.executable, SCOREBOARD, tmp_path / "in", *options).split("\n")[1:4]
    )
    assert row[header.index(" Lost ")] == " 25.0% "
    assert load_scenario(tmp_path / "in" / "lab").jobs == DEATH.jobs
