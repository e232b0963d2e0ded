"""`fairgpu exec`."""

import json
import random
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosed

from fairgpu.client.address import Local
from fairgpu.client.sockets import open_socket
from fairgpu.client.transport import Transport
from fairgpu.executors.local.supervision import records
from tests.support.processes import is_alive
from tests.support.server import FAIRGPU
from tests.support.waiting import eventually

WORLD = "env | sort; pwd; umask; id; cat /proc/self/cgroup; grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd"
BAD_REQUESTS = [b"ls", "ls", json.dumps({"command": ["a\0"]}), json.dumps({"command": ["a"] * 9000})]
STUBBORN = "trap '' HUP TERM; setsid sleep 600 & echo $$ $!; wait"


def running(lab, script="sleep 600", **options):
    job = lab.client().submit(["sh", "-c", script], **options)["id"]
    eventually(lambda: lab.client().job(job)["state"] == "running")
    return job


@contextmanager
def stubborn_guest(lab, job):
    """Afterwards its processes must be gone."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*FAIRGPU, "exec", str(job), "sh", "-c", STUBBORN], env=lab.env, **pipes) as client:
        first, second = map(int, client.stdout.readline().split())
        yield client
        eventually(lambda: not is_alive(first) and not is_alive(second))


def test_a_command_finds_what_the_job_found_also_by_url(lab, tmp_path):
    job = running(lab, f"({WORLD}) >world; echo ready; sleep 600", gpus=1, cwd=str(tmp_path), env={"A": "b c"})
    eventually(lambda: b"".join(lab.client().logs(job)))
    remote = {"FAIRGPU_URL": lab.url, "FAIRGPU_TOKEN": lab.cli("token", "create").stdout.strip()}
    assert lab.cli("exec", job, "--", "sh", "-c", WORLD, env=remote).stdout == (tmp_path / "world").read_text()
    assert b"".join(lab.client().logs(job)) == b"ready\n"


def test_the_streams_are_binary_and_apart_and_the_status_is_passed_on(lab):
    job, data = running(lab), random.randbytes(5_000_000)
    done = lab.cli("exec", job, "--rank", 0, "sh", "-c", "tee /dev/stderr; exit 7", input=data, text=False)
    assert (done.returncode, done.stdout == data, done.stderr == data) == (7, True, True)
    assert lab.cli("exec", job, input="echo $FAIRGPU_JOB_ID; sleep 600 & kill -9 $$").returncode == 137
    missing = lab.cli("exec", job, "no-such-program", "--rank", input=data.hex())
    assert (missing.returncode, "command not found" in missing.stderr) == (127, True)


def test_on_a_terminal_it_is_a_shell_with_one_in_the_task_that_was_named(lab, terminal):
    array = lab.client().submit(["sleep", "600"], array="3-4", gpus=0)["id"]
    assert "is an array" in lab.cli("exec", array, "true").stderr
    shell = terminal(lab, "exec", f"{array}_4")
    eventually(lambda: shell.modes != shell.modes_before)
    assert shell.run("echo $FAIRGPU_ARRAY_INDEX; stty size") == "4\n40 200"
    shell.resize(30, 100)
    eventually(lambda: shell.run("stty size") == "30 100")
    shell.type("sh -c 'echo on$((1 + 1)); exec sleep 600'\r")
    shell.expect("on2")
    shell.type("\x03")
    assert shell.run("echo $?").isdecimal()
    shell.type("exit 5\r")
    assert (shell.status(), shell.modes) == (5, shell.modes_before)


def test_it_ends_when_its_client_goes_or_the_job_does_and_changes_no_outcome(lab, tmp_path):
    job = running(lab, "until [ -e enough ]; do sleep 0.02; done", cwd=str(tmp_path))
    with stubborn_guest(lab, job) as client:
        client.kill()
    with stubborn_guest(lab, job) as client:
        (tmp_path / "enough").touch()
        assert (client.wait(60), b"stopped running" in client.stderr.read()) == (1, True)
    assert lab.client().wait(job, timeout=60)["state"] == "succeeded"
    assert "has ended (succeeded)" in lab.cli("exec", job, "true").stderr


def test_a_job_whose_folder_was_deleted_can_be_entered_again(lab):
    job = running(lab)
    shutil.rmtree(lab.home / f"attempts/{job}.1", ignore_errors=True)
    eventually(lambda: lab.cli("exec", job, "echo", "inside", input="").stdout == "inside\n")


def test_it_says_why_a_job_cannot_be_entered(lab):
    job = running(lab, gpus=2, min_runtime=600)
    queued = lab.client().submit(["true"], gpus=2)["id"]
    assert f"job {queued} is queued" in lab.cli("exec", queued).stderr
    assert "has 1 rank" in lab.cli("exec", "--rank", 1, job).stderr
    socket = lab.home / f"attempts/{job}.1" / records.EXEC
    assert socket.stat().st_mode & 0o777 == 0o600
    socket.unlink()
    assert "an earlier release" in lab.cli("exec", job, input="").stderr


@pytest.mark.parametrize("first", BAD_REQUESTS, ids=["binary", "not JSON", "NUL", "long"])
def test_a_bad_request_is_refused_with_the_reason(lab, first):
    with open_socket(Transport(Local(str(lab.home))), f"/jobs/{running(lab)}/exec") as socket:
        socket.send(first)
        with pytest.raises(ConnectionClosed, match=r"expected a text message|limit"):
            socket.recv(60)
