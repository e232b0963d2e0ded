"""`fairgpu.job` in real processes, with real signals."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import fairgpu
from fairgpu import BadInput, FairgpuError, job
from fairgpu.resuming import Training
from tests.support.waiting import eventually

PRELUDE = """
import os, signal, sys, threading, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # as in a job, even if the tests run under nohup or in the background
signal.signal(signal.SIGINT, signal.default_int_handler)
from fairgpu import job
def notice(): open(os.environ["FAIRGPU_NOTICE_FILE"], "w").close()
def kill(number=signal.SIGTERM): signal.raise_signal(number)
"""


@pytest.fixture(autouse=True)
def outside(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("FAIRGPU_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "_process", job._Process())


@pytest.fixture
def inside(monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRGPU_NOTICE_FILE", str(tmp_path / "notice"))
    monkeypatch.setenv("FAIRGPU_CHECKPOINT_DIR", str(tmp_path / "kept"))


def run(code, before="", **env):
    """The exit status and the output."""
    # A test run that was started in the background ignores SIGINT, and so would its children.
    reset = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-u", "-c", reset + before + PRELUDE + textwrap.dedent(code)]
    ended = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, start_new_session=True)
    assert not ended.stderr or "KeyboardInterrupt" in ended.stderr, ended.stderr
    return ended.returncode, re.sub(r"\nfairgpu: .*\n", "", ended.stdout).strip()  # See test_lines.py for those.


def test_outside_fairgpu_the_answers_are_harmless(tmp_path):
    assert fairgpu.job is job and "job" in fairgpu.__all__
    assert (job.should_stop(), job.should_save(), job.attempt(), job.protected_for()) == (False, False, 1, float("inf"))
    assert list(tmp_path.iterdir()) == []
    assert job.checkpoint_dir() == tmp_path / "checkpoints"
    assert job.checkpoint_dir("runs/7").is_dir()
    assert run("job.should_stop(); print(int(signal.getsignal(signal.SIGTERM))); kill()") == (-signal.SIGTERM, "0")


def test_a_copy_works_alone_and_imports_nothing_slow(inside, tmp_path):
    shutil.copy(job.__file__, tmp_path / "copied.py")
    code = "import os, sys, time; old = set(sys.modules); import copied; print(copied.should_stop(), *set(sys.modules) - old)"  # noqa: E501
    said = subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True, check=True).stdout
    assert said.split("\n")[1] == "fairgpu: saves=notice"
    assert set(said.split("\n")[2].split()) == {"False", "copied", "__future__", "atexit"}


@pytest.mark.parametrize("name", ["TERM", "INT", "USR1", "HUP"])
def test_only_a_signal_that_follows_the_notice_is_survived_and_only_by_a_process_that_asks(inside, tmp_path, name):
    send, died = f"kill(signal.SIG{name})", (-signal.Signals[f"SIG{name}"], "")
    assert run(f"job.should_stop(); {send}; print('alive')", FAIRGPU_SIGNAL=name) == died
    assert run(f"notice(); {send}; print('alive')", FAIRGPU_SIGNAL=name) == died
    (tmp_path / "notice").unlink()
    code = f"print(job.should_stop()); notice(); {send}; kill(); print(job.should_stop(), job.protected_for())"
    assert run(code, FAIRGPU_SIGNAL=name) == (0, "False\nTrue 0.0")


def test_a_program_that_is_done_outlives_the_stop_signal_but_no_other(inside):
    assert run("job.done(); kill()")[0] == -signal.SIGTERM
    assert run("job.done(); notice(); kill(); print('alive')") == (0, "alive")


def test_ctrl_c_still_interrupts_after_the_notice(inside):
    assert run("notice(); job.should_stop(); kill(signal.SIGINT)")[0] == -signal.SIGINT


@pytest.mark.parametrize("name", ["KILL", "WINCH"])
def test_signals_that_need_no_catching(inside, name):
    assert run("print(job.should_stop()); kill(signal.SIGWINCH)", FAIRGPU_SIGNAL=name) == (0, "False")


def test_a_loop_in_another_thread_survives_too(inside):
    code = "t = threading.Thread(target=job.should_stop); t.start(); t.join(); notice(); kill(); print('alive')"
    assert run(code) == (0, "alive")


def test_the_handlers_of_the_program_are_kept(inside):
    own = "signal.signal(signal.SIGTERM, lambda *_: print('mine'))\n"
    assert run("notice(); job.should_stop(); kill()", before=own) == (0, "mine")
    chained = "old = signal.signal(signal.SIGTERM, lambda *given: (old(*given), print('mine'))); kill()"
    assert run(chained) == (0, "mine")


def test_a_pool_can_still_be_ended_after_the_notice(inside):
    code = """
        import multiprocessing
        notice(); job.should_stop()
        context = multiprocessing.get_context("fork")
        started = context.Event()
        child = context.Process(target=lambda: (started.set(), time.sleep(60)))
        child.start(); started.wait(); child.terminate(); child.join()
        print(child.exitcode)
    """
    assert run(code) == (0, "-15")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_under_torchrun_a_signal_to_the_group_spares_the_data_loaders(inside, tmp_path, method):
    code = f"""
        import multiprocessing
        def echo(pipe):
            pipe.send("ready")
            pipe.send(pipe.recv())
        if __name__ == "__main__":
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("{method}").Process(target=echo, args=[theirs]).start()
            theirs.close(); ours.recv()
            job.should_stop(); notice(); os.killpg(0, signal.SIGTERM)
            ours.send("alive"); print(ours.recv())
    """
    (tmp_path / "rank.py").write_text(PRELUDE + textwrap.dedent(code))
    assert run("os.execv(sys.executable, [sys.executable, 'rank.py'])", TORCHELASTIC_RUN_ID="a") == (0, "alive")


def test_a_rank_without_a_notice_stops_when_another_has_one(inside):
    code = "print(job.should_stop(agree=lambda mine: print(mine) or 1)); kill(); print('alive')"
    assert run(code) == (0, "False\nTrue\nalive")


def test_a_save_is_due_once_before_protection_ends_and_after_each_stretch_of_work(monkeypatch):
    def due(moments, **options):
        job._process.unsaved_since = None
        found = []
        for now in moments:
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda now=now: now)
                found += [now] * job.should_save(**options)
        return found

    monkeypatch.setenv("FAIRGPU_PROTECTED_UNTIL", "1000")
    assert due(range(0, 2000, 10)) == [700]
    assert due([0, 600, 1200, 1800]) == [1200]
    assert due(range(800, 2000, 10)) == []
    assert due(range(0, 2000, 10), every=600, ahead=100) == [600, 900, 1510]


def test_a_save_that_fails_or_is_killed_leaves_the_last_one(tmp_path):
    path = tmp_path / "new" / "state.npy"
    with job.saving(path) as draft:
        assert draft.suffix == ".npy"
        draft.write_text("first")
    with pytest.raises(ZeroDivisionError), job.saving(path) as draft:
        draft.write_text("half")
        raise ZeroDivisionError
    assert list(path.parent.iterdir()) == [path]
    assert run(f"with job.saving('{path}') as draft: draft.write_text('half'); kill(signal.SIGKILL)")[0] == -9
    with pytest.raises(FileNotFoundError), job.saving(path):
        pass  # the killed one's draft is not taken for this one's
    assert path.read_text() == "first" and list(path.parent.iterdir()) == [path]
    with pytest.raises(IsADirectoryError, match="only a file"), job.saving(path.parent):
        pass


def test_a_training_resumes_only_what_an_earlier_attempt_recorded(inside, monkeypatch, tmp_path):
    training, checkpoint = Training(None, 60), tmp_path / "a.ckpt"
    checkpoint.write_text("weights")
    assert training.resumable() is None
    training.record(checkpoint, finished=False)
    with pytest.raises(BadInput, match="give each training a name"):
        Training(None, 60).resumable()
    assert Training("fold-2", 60).resumable() is None
    monkeypatch.setenv("FAIRGPU_ATTEMPT", "2")
    assert training.resumable().path == str(checkpoint)
    (training.folder / "latest.json").write_text("[]")
    with pytest.raises(FairgpuError, match="damaged: delete it"):
        training.resumable()


def test_a_resubmitted_job_resumes_though_its_attempt_has_the_same_number(inside, monkeypatch, tmp_path):
    training, checkpoint = Training(None, 60), tmp_path / "a.ckpt"
    checkpoint.write_text("weights")
    monkeypatch.setenv("FAIRGPU_JOB_ID", "1")
    training.record(checkpoint, finished=False)
    monkeypatch.setenv("FAIRGPU_JOB_ID", "2")
    assert training.resumable().path == str(checkpoint)

    as_released = {"path": str(checkpoint), "finished": False, "start": "1.0"}
    (training.folder / "latest.json").write_text(json.dumps(as_released))
    assert training.resumable().path == str(checkpoint)


@pytest.mark.parametrize(("name", "every"), [("../a", 1), ("", 1), (2, 1), (None, "30m"), (None, 0)])
def test_bad_options_of_a_callback_are_refused(name, every):
    with pytest.raises(BadInput, match="name=" if every == 1 else "every="):
        Training(name, every)


SLOW_STEPS = """
from fairgpu import job
import time
state = job.checkpoint_dir() / "state"
if state.exists():
    print(job.attempt(), state.read_text())
    raise SystemExit
while not job.should_stop():
    print("stepping", job.protected_for())
    while not job._noticed():
        time.sleep(0.01)
    time.sleep(0.6)  # the signal comes in the middle of this step
with job.saving(state) as draft:
    draft.write_text("saved")
"""


def test_a_job_with_slow_steps_and_its_own_signal_resumes_under_a_real_server(serve):
    client = serve(options=("--fake-gpus", "1")).client()
    slow = client.submit([sys.executable, "-c", SLOW_STEPS], min_runtime=0, signal="USR1")["id"]
    eventually(lambda: b"stepping 0.0" in b"".join(client.logs(slow)))
    client.submit(["true"])
    assert client.wait(slow, timeout=60)["state"] == "succeeded"
    assert b"".join(client.logs(slow, attempt=2)) == b"2 saved\n"
