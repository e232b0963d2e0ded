"""The lines through which `fairgpu.job` tells the scheduler how a job saves."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.waiting import eventually

ALL = """
from fairgpu import job
job.should_stop()
job.should_stop()
with job.saving("state") as draft:
    draft.write_text("weights")
job.saved()
job.done()
"""
ALL_SAID = ["saves=notice", "saved", "saved", "done"]
ASK = "from fairgpu import job; job.should_stop()\n"
NOTICE = "open('notice', 'w').close()\n"


def lines(output):
    return re.findall(r"(?m)^fairgpu: (.*)$", output)


@pytest.fixture
def run(tmp_path):
    """The output of a script, in which `train` runs this code."""

    def run(code, script="train", shell="sh", inside=True, **variables):
        (tmp_path / "train.py").write_text(code)
        (tmp_path / "script").write_text(script.replace("train", f"{shlex.quote(sys.executable)} train.py"))
        env = {name: value for name, value in os.environ.items() if not name.startswith(("FAIRGPU_", "PYTHONUNBUF"))}
        env |= variables | ({"FAIRGPU_NOTICE_FILE": str(tmp_path / "notice")} if inside else {})
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([shell, "script"], cwd=tmp_path, env=env, text=True, check=True, **merged).stdout

    return run


def test_they_are_said_only_in_a_job(run):
    assert lines(run(ALL)) == ALL_SAID
    assert run(ALL, inside=False) == ""


def test_a_save_that_failed_is_not_reported(run):
    code = "from fairgpu import job\ntry:\n with job.saving('a') as draft: draft.touch(); 1 / 0\nexcept: print('no')"
    assert run(code) == "no\n"


def test_a_program_that_ends_takes_its_word_back_unless_it_was_stopped(run):
    assert lines(run(ASK)) == ["saves=notice", "saves=never"]
    assert lines(run(ASK + "1 / 0", "train || true")) == ["saves=notice", "saves=never"]
    assert lines(run(ASK + "import os\nif os.fork(): os.wait()")) == ["saves=notice", "saves=never"]
    assert lines(run(NOTICE + ASK)) == ["saves=notice"]


def test_one_rank_speaks_for_its_node_but_any_may_report_a_save(run):
    assert lines(run(ALL, LOCAL_RANK="1")) == ALL_SAID[1:]


def test_a_line_is_whole_and_prompt_whatever_became_of_stdout(run):
    code = """
import io, os, sys
from fairgpu import job
os.write(2, b"\\r 50%|#####     |")
sys.stdout = sys.stderr = io.StringIO()
os.dup2(os.open("captured", os.O_WRONLY | os.O_CREAT), 1)
job.saved()
os._exit(0)
"""
    assert run(code, "exec train").splitlines()[-1] == "fairgpu: saved"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "script",
    [
        "train >data 2>&1",
        "{ train; } >data 2>&1",
        "train 2>&1 | sed s/^/prefix/ >data",
        'said=$(train 2>&1); printf %s "$said" >data',
        "exec >data; train",
        "exec 2>data; train",
        "train >data 2>&-",
    ],
)
def test_they_reach_the_log_past_a_redirection_and_stay_out_of_the_data(run, tmp_path, shell, script):
    assert lines(run(ALL, script, shell)) == ALL_SAID
    assert (tmp_path / "data").read_text() == ""


def test_with_no_way_to_the_log_they_go_to_stderr(run, tmp_path):
    assert run(ALL, "exec >data 2>errors; train") == ""
    assert ((tmp_path / "data").read_text(), lines((tmp_path / "errors").read_text())) == ("", ALL_SAID)


@pytest.mark.parametrize("redirection", [">/dev/full 2>&1", ">&- 2>&-", ">/dev/null 2>&-"])
def test_a_line_that_cannot_be_written_harms_nothing(run, tmp_path, redirection):
    run("own = open('own', 'w')" + ALL, f"exec {redirection}; train")
    assert ((tmp_path / "state").read_text(), (tmp_path / "own").read_text()) == ("weights", "")


@pytest.mark.parametrize(
    ("version", "changes", "warned"),
    [
        ("2.11.0+cu128", {}, True),
        ("2.9.0a0+git50eac81", {"FAIRGPU_SIGNAL": "INT"}, True),
        ("2.12.0", {}, False),
        ("2.11.0", {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "30"}, False),
        ("2.11.0", {"FAIRGPU_SIGNAL": "WINCH"}, False),
        ("2.11.0", {"TORCHELASTIC_RUN_ID": None}, False),
        ("", {}, False),
    ],
)
def test_a_warning_comes_when_torchrun_would_cut_the_grace_short(run, tmp_path, version, changes, warned):
    (tmp_path / "torch.py").write_text(f"__version__ = {version!r}")
    variables = {"TORCHELASTIC_RUN_ID": "a", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "120"} | changes
    said = run("import torch\n" + ASK, **{name: value for name, value in variables.items() if value})
    assert ("--signal WINCH" in said) == warned


def test_a_real_server_hears_a_job_whose_output_goes_to_a_file(serve):
    client = serve(options=("--fake-gpus", "1")).client()
    code = ASK + "job.saved()\nimport time\nwhile not job.should_stop(): time.sleep(0.01)\njob.done()"
    script = 'trap : TERM; "$0" -c "$1" >/dev/null 2>&1; exit $?'
    id = client.submit(["sh", "-c", script, sys.executable, code], min_runtime=0)["id"]
    eventually(lambda: client.job(id)["saves"] == "notice" and client.job(id)["attempts"][0]["saved"])
    client.submit(["true"])
    ended = client.wait(id, timeout=60)
    assert [attempt["outcome"] for attempt in ended["attempts"]] == ["completed"]
