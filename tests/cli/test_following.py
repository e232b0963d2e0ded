"""`run`, `wait` and `logs`, which stay with a job through whatever happens to it or to the server."""

import os
import re
import signal
import subprocess

import pytest

from tests.support.server import FAIRGPU
from tests.support.waiting import eventually


def until_exists(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def test_run_passes_on_output_and_status(server):
    result = server.cli("run", "sh", "-c", r"printf '\377\033[1m%s' $0; exit 7", "--gpus", text=False)
    assert (result.returncode, result.stdout) == (7, b"\xff\x1b[1m--gpus")
    assert b"Job 1 failed" in result.stderr

    result = server.cli("run", "--", "seq", 400_000)  # several chunks
    assert (result.returncode, result.stdout.split()) == (0, [str(n) for n in range(1, 400_001)])
    terms, cost = result.stderr.splitlines()
    assert terms == "Job 2 (1 GPU) is charged to default and protected for 1h once it runs."
    assert cost.startswith("It is not known to save")

    result = server.cli("run", "no-such-program")
    assert result.returncode == 127
    assert (result.stdout + result.stderr).count("no-such-program") == 1
    assert result.stderr.endswith("Job 3 failed.\n")


def test_run_follows_a_job_through_a_preemption(server, background, tmp_path):
    script = "echo attempt $FAIRGPU_ATTEMPT; [ $FAIRGPU_ATTEMPT = 2 ] || exec sleep 600"
    run = background(server.env, "run", "--spare", "--gpus", 8, "sh", "-c", script)
    eventually(lambda: run.out)
    server.client().submit(["sh", "-c", until_exists(tmp_path / "go")])
    eventually(lambda: "Job 1 is queued: " in run.err)
    (tmp_path / "go").touch()

    assert (run.status(), run.out) == (0, "attempt 1\nattempt 2\n")
    assert re.search(
        r"Attempt 1 was preempted \(made room for job 2; lost \S+ of work\)\. Job 1 is requeued\.", run.err
    )
    assert "Attempt 2 starts on" in run.err

    logs = server.cli("logs", 1)
    assert logs.stdout == run.out
    assert [line.split(",")[0] for line in logs.stderr.splitlines()] == ["--- attempt 1", "--- attempt 2"]
    assert server.cli("logs", "--attempt", 2, 1).stdout == "attempt 2\n"
    assert server.cli("logs", "--attempt", 3, 1).returncode == 2


def test_a_preempted_job_that_exits_with_0_is_no_success(server, background):
    script = "trap 'exit 0' TERM; echo ready; sleep 600 & wait"
    run = background(server.env, "run", "--spare", "--no-requeue", "--gpus", 8, "sh", "-c", script)
    eventually(lambda: run.out)
    server.client().submit(["true"])
    assert run.status() == 1
    assert "preempted for job 2" in run.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_and_shows_the_last_words(server, background, number):
    run = background(server.env, "run", "sh", "-c", "trap 'echo saved; exit 0' TERM; echo ready; sleep 600 & wait")
    eventually(lambda: run.out)
    run.process.send_signal(number)
    assert (run.status(), run.out) == (130, "ready\nsaved\n")
    assert server.client().job(1)["state"] == "cancelled"


def test_a_second_interrupt_stops_waiting(server, background, tmp_path):
    script = f"trap '' TERM; echo ready; {until_exists(tmp_path / 'go')}"
    run = background(server.env, "run", "--grace", "5m", "sh", "-c", script)
    eventually(lambda: run.out)
    run.process.send_signal(signal.SIGINT)
    eventually(lambda: server.client().job(1)["state"] == "stopping")
    run.process.send_signal(signal.SIGINT)
    assert run.status() == 130
    assert "may still be running" in run.err
    (tmp_path / "go").touch()


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_followers_outlast_a_restart(server, background, tmp_path, how):
    run = background(server.env, "run", "sh", "-c", f"echo before; {until_exists(tmp_path / 'go')}; echo after")
    eventually(lambda: run.out)
    done = server.client().wait(server.client().submit(["true"])["id"])
    logs, wait = background(server.env, "logs", "-f", 1), background(server.env, "wait", done["id"], 1)
    eventually(lambda: logs.out and wait.out)

    getattr(server, how)()
    eventually(lambda: all("not answering" in command.err for command in (run, logs, wait)))
    (tmp_path / "go").touch()
    server.start()

    assert [command.status() for command in (run, logs, wait)] == [0, 0, 0]
    assert run.out == logs.out == "before\nafter\n"
    assert wait.out == "Job 2 succeeded.\nJob 1 succeeded.\n"


def test_a_closed_pipe_ends_the_command_quietly(server):
    server.client().wait(server.client().submit(["seq", "200000"])["id"])
    for arguments in (["logs", "1"], ["queue", "--all"]):
        reading, writing = os.pipe()
        os.close(reading)  # A short output would fit in the pipe, if it were closed only after the start.
        pipes = {"stdout": writing, "stderr": subprocess.PIPE}
        with subprocess.Popen([*FAIRGPU, *arguments], env=server.env | {"PYTHONUNBUFFERED": ""}, **pipes) as command:
            os.close(writing)
            assert (command.stderr.read(), command.wait()) == (b"", 141)
