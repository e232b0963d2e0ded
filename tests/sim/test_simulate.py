"""`fairgpu simulate`, as a process."""

import csv
import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from fairgpu.cli.commands.simulate import simulate as command
from fairgpu.sim.engine import Simulation
from fairgpu.sim.output import write_attempts
from fairgpu.sim.policies import POLICIES
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.units import DAY
from tests.support.server import FAIRGPU
from tests.support.small_scenarios import job, scenario

EXAMPLE = Path(__file__).parents[2] / "examples" / "small-lab"
FILES = ["attempts.csv", "report.html", "summary.json"]


def simulate(path, out, *options, status=0, **env):
    arguments = [*FAIRGPU, "simulate", path, "--out", out, *options]
    result = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | env)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*.*"))}


def test_one_policy_prints_what_each_budget_got_and_writes_three_files(tmp_path):
    result = simulate(EXAMPLE, tmp_path / "new" / "out")
    files = contents(tmp_path / "new" / "out")
    assert (list(files), result.stderr) == (FILES, "")
    summary = json.loads(files["summary.json"])
    assert (summary["policy"], summary["violations"], summary["first_violations"]) == ("fairgpu", 0, [])
    owed, received, *_ = summary["budgets"]["vision"].values()
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["vision", "30.0%", f"{owed:.0f}", f"{received:.0f}", f"{received / owed:.0%}", "0"] in rows
    assert ["Delivered", f"{summary['delivered']:.1%}"] in rows

    attempts = list(csv.DictReader(files["attempts.csv"].decode().splitlines()))
    assert list(attempts[0]) == ["job", "attempt", "node", "gpus", "start", "notice", "end", "outcome"]
    held = sum(int(a["gpus"]) * (float(a["end"]) - float(a["start"])) for a in attempts)
    assert held == pytest.approx(summary["occupancy"] * summary["availability"] * 32 * 3 * 86_400)
    assert len({(a["job"], a["attempt"]) for a in attempts if a["notice"]}) == summary["preemptions"]


def test_small_amounts_keep_their_digits_and_a_missing_pool_column_is_pointed_out(tmp_path):
    (tmp_path / "scenario.yaml").write_text(
        "nodes: [{name: a, count: 1, gpus: 1}, {name: b, count: 1, gpus: 1}]\n"
        "budgets: {x: {share: 1}}\njobs: jobs.csv\nsimulation: {until: 4m}\n"
    )
    rows = ["id,submit,budget,user,nodes,gpus,duration,min_runtime", "1,0,x,u,1,1,1h,1h", "2,0,x,u,1,1,1h,1h"]
    (tmp_path / "jobs.csv").write_text("\n".join(rows))
    result = simulate(tmp_path, tmp_path / "out")
    assert "has no 'pool' column" in result.stderr
    assert ["x", "100.0%", "0.133", "0.0667", "50%", "0"] in [line.split() for line in result.stdout.splitlines()]


def test_several_policies_get_a_folder_each_and_the_same_bytes_every_time(tmp_path):
    simulate(EXAMPLE, tmp_path / "a")
    alone = contents(tmp_path / "a")
    table = simulate(EXAMPLE, tmp_path / "a", "--policy", "all", PYTHONHASHSEED="1").stdout
    printed = simulate(EXAMPLE, tmp_path / "b", "--policy", "FairGPU", "--policy", "all", "--json", PYTHONHASHSEED="2")
    files = contents(tmp_path / "a")
    assert files == contents(tmp_path / "b")
    assert set(files) == {"report.html", "summary.json", *(f"{policy}/{name}" for policy in POLICIES for name in FILES)}
    assert alone == contents(tmp_path / "a" / "fairgpu")
    assert printed.stdout.encode() == files["summary.json"]
    assert json.loads(printed.stdout) == {"policies": {p: json.loads(files[f"{p}/summary.json"]) for p in POLICIES}}
    assert ["FIGURE", *POLICIES] in [line.split() for line in table.splitlines()]


def test_the_help_names_every_policy():
    (option,) = [param for param in command.params if "--policy" in param.opts]
    assert all(name in option.help for name in POLICIES)


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    arguments = [*FAIRGPU, "simulate", EXAMPLE, "--out", tmp_path, "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 4096):
                drawn += data
        assert json.load(run.stdout)["violations"] == 0
    os.close(ours)
    assert b"100%" in drawn


def test_bad_input_creates_nothing(tmp_path):
    assert "Did you mean 'fair-tree'?" in simulate(EXAMPLE, tmp_path / "out", "--policy", "fairtree", status=2).stderr
    assert "there is no file" in simulate(tmp_path / "missing.yaml", tmp_path / "out", status=2).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("obstacle", ["hadoop", "hadoop/report.html/x", "summary.json/x"])
def test_a_place_that_cannot_be_written_is_refused_before_any_policy_runs(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).touch()
    error = simulate(EXAMPLE, tmp_path, "--policy", "all", status=2).stderr
    assert f"cannot write to {tmp_path / obstacle.removesuffix('/x')}: " in error
    assert not list(tmp_path.rglob("attempts.csv"))


def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "attempts.csv").symlink_to("/dev/full")
    assert f"cannot write to {tmp_path}: No space left" in simulate(EXAMPLE, tmp_path, status=1).stderr


def test_jobs_after_the_end_are_not_dropped_silently(tmp_path):
    write_scenario(scenario(job("1", DAY), job("2", 2 * DAY)), tmp_path)
    assert "Not simulated: 2 jobs" in simulate(tmp_path, tmp_path / "out", "--policy", "all").stdout


def test_job_ids_stay_text_in_a_spreadsheet(tmp_path):
    cells = {"007": "007", "12_3+1": "12_3+1", "=1+1": '"\'=1+1"', "@a": '"\'@a"', "a;=1": '"a;=1"', 'a,"': '"a,"""'}
    write_attempts(Simulation(scenario(*map(job, cells))).run(), tmp_path / "attempts.csv")
    rows = (tmp_path / "attempts.csv").read_text().splitlines()[1:]
    assert [row.rsplit(",", 7)[0] for row in rows] == list(cells.values())
