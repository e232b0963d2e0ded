"""The benchmarks reach into the server, so each is run at a tiny size to show that it still works. Nothing is timed."""

import subprocess
import sys

import pytest

LAST_FIGURES = {
    "dashboard.py --nodes 2 --queued 20 --seconds 3.2 --rounds 1": "submit, with 10 viewers",
    "report.py --attempts 200 --days 2 --queued 10": "/metrics with",
    "scale.py --gpus 64 --days 8": "at most, in all",
}


@pytest.mark.parametrize("line", LAST_FIGURES, ids=lambda line: line.split()[0])
def test_a_benchmark_runs_to_its_end(line, pytestconfig):
    command, folder = [sys.executable, *line.split()], pytestconfig.rootpath / "benchmarks"
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    assert LAST_FIGURES[line] in done.stdout
    assert "FAILED" not in done.stdout
