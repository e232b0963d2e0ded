"""A short run of fuzz.py, and the inputs that longer runs found."""

import subprocess
import sys

import pytest

from tests.limits.fuzz import Trial
from tests.limits.parsers import PARSERS, ROOT

LAUGHS = "".join(f"{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(12))
ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 9 if n else "x"}">' for n in range(12))
HARD = {
    "aliases": ("config", LAUGHS),
    "aliases in a job": ("job_file", LAUGHS),
    "deep YAML": ("scenario", "[" * 100_000),
    "deep JSON": ("importers", '{"jobs": ' + "[" * 100_000),
    "deep XML": ("importers", "<allocations>" + "<queue name='q'>" * 100_000),
    "entities": ("importers", f"<!DOCTYPE a [{ENTITIES}]><allocations>&e11;</allocations>"),
    "empty lines": ("importers", "a,b" + "\n" * 60_000),
    "commas": ("importers", "a,b\n" + "1," * 30_000),
    "spaces": ("duration", "\t" * 5000),
    "long name": ("config", "kubernetes: {pod_template: " + "x" * 9000 + "}"),
    "large": ("gitignore", "#" * (2 << 20)),
}


@pytest.mark.parametrize("slow", [True, False])
def test_damaged_input_is_read_or_refused(slow):
    names = [name for name in PARSERS if slow == (name in ("config", "scenario", "jobs_csv", "job_file", "importers"))]
    command = [sys.executable, "-m", "tests.limits.fuzz", "--cases", "100" if slow else "400", *names]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.count(" 0 kinds") == len(names), result.stdout + result.stderr


@pytest.mark.parametrize("case", HARD)
def test_input_that_could_blow_up_is_refused(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, text = HARD[case]
    (trial := Trial(name, PARSERS[name][0])).run(text.encode())
    assert (list(trial.failures), trial.refused) == ([], 1)
