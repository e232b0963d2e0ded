import json
import shlex
import subprocess
import sys

import pytest


@pytest.fixture
def fairgpu(tmp_path):
    def run(*args, stdin=None):
        command = [sys.executable, "-m", "fairgpu", *args]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True, check=False)

    return run


def test_the_last_line_is_a_command_that_works(fairgpu, sample, tmp_path):
    done = fairgpu("import", "/dev/stdin", "--out", "last month", stdin=sample("sacct-P-X-D-epoch.txt"))
    assert "1 row: a job without GPUs (/dev/stdin, line 9)" in done.stdout
    assert fairgpu(*shlex.split(done.stdout.splitlines()[-1])[1:]).returncode == 0
    assert (tmp_path / "last month/results/fair-tree/attempts.csv").exists()


def test_a_tree_alone_and_then_with_its_jobs(fairgpu, sample, tmp_path):
    (tmp_path / "tree").write_text(sample("sshare.txt"))
    (tmp_path / "JOBS").write_text(sample("sacct-P-D.txt"))
    alone = json.loads(fairgpu("import", "tree", "--out", "out", "--json").stdout)
    assert (alone["jobs"], alone["budgets"]) == (0, 5)
    assert "# Jobs are missing" in (tmp_path / "out/scenario.yaml").read_text()
    both = json.loads(fairgpu(*shlex.split(alone["next"])[1:], "--json").stdout)
    assert (both["jobs"], both["gpu_seconds"], both["budgets"]) == (14, 641, 5)


def test_saves_are_assumed_as_asked(fairgpu, tmp_path):
    jobs = "id,submit,duration,gpus\n" + "".join(f"{i},{i},3600,1\n" for i in range(60))
    assert "mix of habits" in " ".join(
        fairgpu("import", "/dev/stdin", "--out", "a", "--saves", "Mixed", stdin=jobs).stdout.split()
    )
    cells = {line.rpartition(",")[2] for line in (tmp_path / "a/jobs.csv").read_text().splitlines()}
    assert cells == {"saves", "notice", "30m", "1h", "4h", "never"}
    done = fairgpu("import", "/dev/stdin", "--out", "b", "--saves", "60", stdin=jobs)
    assert (done.returncode, "needs a unit" in done.stderr, (tmp_path / "b").exists()) == (2, True, False)


def test_a_refusal_writes_nothing(fairgpu, sample, tmp_path):
    done = fairgpu("import", "/dev/stdin", "--out", "out", stdin=sample("sacct-default-X.txt"))
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert "sacct -a -X -P --duplicates" in done.stderr


@pytest.mark.parametrize(("source", "why"), [("jobs.csv", "is an input"), ("other.csv", "is not from an import")])
def test_files_are_not_overwritten(fairgpu, sample, tmp_path, source, why):
    for name in ("jobs.csv", "other.csv"):
        (tmp_path / name).write_text(sample("helios.csv"))
    done = fairgpu("import", source, "--out", str(tmp_path))
    assert (done.returncode, why in done.stderr) == (2, True)
    assert (tmp_path / "jobs.csv").read_text() == sample("helios.csv")


def test_losing_much_of_the_work_fails_unless_it_is_accepted(fairgpu, tmp_path):
    jobs = "id,gpus,submit,start,end\n1,0.5,,,7200\n2,9,0,0,3600\n"
    command = ["import", "/dev/stdin", "--out", "out", "--nodes", "1", "--json"]
    done = fairgpu(*command, stdin=jobs)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert "90.0% of the history's GPU-hours" in done.stderr and "too large" in done.stderr
    done = fairgpu(*command, *done.stderr.split()[-2:], stdin=jobs)
    report = json.loads(done.stdout)
    hours = [entry["gpu_hours"] for entry in report["skipped"] + report["adjusted"]]
    assert (report["skipped_share"], hours) == (0.9, [9, 1])
    assert "skipped 1 row of 9 GPU-hours" in done.stderr and "1 GPU-hour: a job already running" in done.stderr
    assert fairgpu(*shlex.split(report["next"])[1:]).returncode == 0
