import json
import subprocess
from collections import Counter
from statistics import mean, median

import pytest

from fairgpu.sim.engine import Simulation
from fairgpu.sim.generator import TOP_PRIORITY, generate
from fairgpu.sim.habits import with_habits
from fairgpu.sim.scenario import load_scenario
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.sim.violations import violations
from fairgpu.units import DAY, HOUR
from tests.support.server import FAIRGPU


def run(out, *options):
    return subprocess.run([*FAIRGPU, "generate", "--out", out, *options], capture_output=True, text=True)


@pytest.fixture(scope="module")
def month():
    return generate(seed=1, gpus=256, days=28, load=1.2)


def test_the_seed_decides_the_files(tmp_path):
    reply = json.loads(run(tmp_path / "a", "--days", "3", "--json").stdout)
    assert "Next: fairgpu simulate" in run(tmp_path / "b", "--days", "3").stdout
    run(tmp_path / "c", "--days", "3", "--seed", "2")
    a, b, c = ([path.read_bytes() for path in sorted((tmp_path / name).iterdir())] for name in "abc")
    assert a == b != c
    assert reply["jobs"] == len(load_scenario(tmp_path / "a").jobs)


@pytest.mark.parametrize(("gpus", "days", "load"), [(1, 1, 0.01), (3, 9, 1), (8, 2, 10), (24, 3, 1.5), (64, 2, 0.5)])
@pytest.mark.parametrize("seed", range(3))
def test_any_size_offers_the_load_asked_for_and_can_be_simulated(tmp_path, seed, gpus, days, load):
    made = with_habits(generate(seed, gpus, days, load), "mixed" if seed else "notice")
    write_scenario(made, tmp_path)
    scenario = load_scenario(tmp_path)
    assert (scenario.jobs, scenario.faults) == (made.jobs, made.faults)
    work = sum(job.nodes * job.gpus * job.duration for job in scenario.jobs)
    assert work / (gpus * days * DAY) == pytest.approx(load, rel=0.01)
    assert violations(scenario, Simulation(scenario).run()) == []


def test_jobs_come_in_every_kind_with_heavy_tails(month):
    assert {job.tag for job in month.jobs} == {"debug", "train", "large", "spare", "squatter"}
    train = [job.duration for job in month.jobs if job.tag == "train"]
    assert mean(train) > 1.5 * median(train)
    assert median(job.duration for job in month.jobs if job.tag == "squatter") > DAY
    assert all(job.nodes > 1 for job in month.jobs if job.tag == "large")


def test_afternoons_and_weekdays_are_busiest(month):
    quarters = Counter(job.submit % DAY // (6 * HOUR) for job in month.jobs)
    weekend = sum(job.submit // DAY % 7 >= 5 for job in month.jobs)
    assert quarters[2] > 2 * quarters[0]
    assert weekend / 2 < 0.7 * (len(month.jobs) - weekend) / 5


def test_priorities_drift_to_the_top(month):
    train = [job for job in month.jobs if job.tag == "train"]
    weeks = [mean(job.priority == TOP_PRIORITY for job in train if job.submit // (7 * DAY) == week) for week in (0, 3)]
    assert weeks[0] < 0.3 < 0.5 < weeks[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpus 100", "try 96 or 104"),
        ("--gpus 16384 --days 730", "above the limit"),
        ("--load nan", "--load"),
        ("--days 0", "--days"),
        ("--saves often", "write mixed"),
    ],
)
def test_bad_options_create_nothing(tmp_path, options, message):
    result = run(tmp_path / "out", *options.split())
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


def test_it_never_replaces_a_scenario(tmp_path):
    (tmp_path / "jobs.csv").write_text("mine")
    result = run(tmp_path, "--days", "1")
    assert (result.returncode, (tmp_path / "jobs.csv").read_text()) == (2, "mine")
    assert "already exists" in result.stderr
