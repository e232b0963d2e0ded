"""The package on Python 3.9, where only the modules for use inside jobs work. This needs a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import lacking

pytestmark = pytest.mark.xdist_group("old_python")

ROOT = Path(__file__).parents[2]
# Only `make test-torch` has the libraries. To be made and asked for a checkpoint, a callback needs just its base class.
LIBRARIES = {"pytorch_lightning.py": "class Callback: ...", "transformers.py": "class TrainerCallback: ..."}
TRAIN = """
import multiprocessing, os, signal
from fairgpu import huggingface, job, lightning

def load_data():
    assert os.getpgrp() == os.getpid()

if __name__ == "__main__":
    loader = multiprocessing.get_context("spawn").Process(target=load_data)
    loader.start(); loader.join()
    assert loader.exitcode == 0 and not job.should_stop()
    open("notice", "w").close(); signal.raise_signal(signal.SIGTERM)
    assert job.should_stop() and not job.should_save(every=60)
    checkpoint = job.checkpoint_dir() / "checkpoint-1"
    with job.saving(checkpoint / "trainer_state.json") as draft:
        draft.write_text("{}")
    for module in (huggingface, lightning):
        callback = module.Preemptible(name=module.__name__, every=0.5)
        assert callback.resume_from() is None
        callback._training.record(checkpoint, finished=False)
        assert callback.resume_from() == str(checkpoint)
    job.done()
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` folder of an environment in which `pip install .` has run."""
    old = shutil.which(os.environ.get("FAIRGPU_TEST_OLD_PYTHON", "python3.9"))
    if not old or run(old, "-c", "").returncode:
        lacking("needs python3.9 on the PATH, or its path in FAIRGPU_TEST_OLD_PYTHON")
    venv = tmp_path_factory.mktemp("old")
    pip = (sys.executable, "-m", "pip")
    for command in [
        (old, "-m", "venv", "--without-pip", venv),
        (*pip, "--python", venv / "bin/python", "install", ROOT),
    ]:
        ended = run(*command)
        assert ended.returncode == 0, ended.stdout + ended.stderr
    return venv / "bin"


def test_nothing_else_is_installed_with_it(installed):
    assert [path.name.split("-")[0] for path in installed.parent.glob("lib/*/site-packages/*-info")] == ["fairgpu"]


def test_the_modules_for_jobs_work(installed, tmp_path):
    for name, text in (LIBRARIES | {"train.py": TRAIN}).items():
        (tmp_path / name).write_text(text)
    env = {"FAIRGPU_NOTICE_FILE": str(tmp_path / "notice"), "TORCHELASTIC_RUN_ID": "a"}
    ended = run(installed / "python", "train.py", cwd=tmp_path, env=env)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.split()[1::2] == ["saves=notice", "saved", "done"]


@pytest.mark.parametrize("words", [("fairgpu", "serve"), ("python", "-m", "fairgpu", "queue")])
def test_the_command_says_what_it_needs(installed, words):
    ended = run(installed / words[0], *words[1:])
    assert ended.returncode == 1 and "need Python 3.11" in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.parametrize("code", ["from fairgpu import Client", "import fairgpu.server.serve"])
def test_the_client_and_the_server_say_what_they_need(installed, code):
    last_line = run(installed / "python", "-c", code).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError") and "need Python 3.11" in last_line
