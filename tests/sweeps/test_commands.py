"""A real server, real jobs, and the commands."""

import json
from contextlib import closing

import pytest

from tests.support.server import Server
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("sweeps"), options=("--fake-gpus", "2", "--port", "0"))) as server:
        yield server.start()


def test_a_sweep_from_submission_to_its_logs(server):
    def out(*arguments):
        done = server.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    script = "echo $FAIRGPU_ARRAY_INDEX $FAIRGPU_CHECKPOINT_DIR"
    array = int(out("submit", "--array", "0-6:2%2", "--hold", "sh", "-c", script))
    client = server.client()
    summary = client.submit(["true"], after=[array])["id"]
    assert f"{array}_[0,2,4,6]" in out("queue")
    assert f"fairgpu release {array}" in out("why", array)
    assert "priority 5" in out("update", f"{array}_6", "--priority", 5)
    assert "is cancelled" in out("cancel", client.submit(["true"], hold=True, array="1")["id"] + 1)
    token = client.create_token()["token"]
    labels = {"/queue": f"Array {array} ", f"/jobs/{array}": f"{array}_6", f"/jobs/{array}_2": f"{array}_2"}
    for path, label in labels.items():
        status, page = server.http("GET", path, token=token)
        assert status == 200 and b"eld until it is released" in page and label.encode() in page

    out("release", array)
    assert out("wait", array, summary) == f"Array {array} succeeded.\nJob {summary} succeeded.\n"
    lines = [line.split() for line in out("logs", array).splitlines()]
    assert [index for index, _ in lines] == list("0246") and len({folder for _, folder in lines}) == 4
    assert b"".join(client.logs(f"{array}_4")).split()[0] == b"4"
    assert f"{array}_6   succeeded" in out("show", array)
    shown = json.loads(out("show", array, "--json"))
    assert (shown["id"], shown["state"], shown["exit_code"], shown["attempts"]) == (array, "succeeded", 0, [])
    assert shown["tasks"]["counts"]["succeeded"] == 4


def test_run_shows_each_task_and_exits_as_the_array_did(server):
    done = server.cli("run", "--array", "1-3", "sh", "-c", "echo $FAIRGPU_ARRAY_INDEX; test $FAIRGPU_ARRAY_INDEX != 2")
    assert (done.returncode, done.stdout) == (1, "1\n2\n3\n")
    assert "1 of 3 tasks did not succeed" in done.stderr


def test_a_dry_run_prints_no_id(server):
    client = server.client()
    eventually(lambda: not client.jobs(live=True))
    before = client.jobs()
    done = server.cli("submit", "--dry-run", "--min-runtime", "2h", "true")
    assert (done.returncode, done.stdout, client.jobs()) == (0, "", before)
    assert "charged to default and protected for 2h" in done.stderr and "would start now in pool" in done.stderr


def test_a_waiting_job_names_tasks_as_the_queue_does(server):
    client = server.client()
    stubborn = ["sh", "-c", "trap '' TERM; echo ready; sleep 600"]
    array = client.submit(stubborn, array="5", gpus=2, min_runtime=0, grace=2)["id"]
    eventually(lambda: b"".join(client.logs(f"{array}_5")))
    waiting = client.submit(["true"])
    client.cancel(waiting["id"])
    client.cancel(array)
    assert waiting["reason"] == f"waiting for job {array}_5 to stop"


def test_why_offers_to_resubmit_all_of_an_arrays_failed_tasks(server):
    array = server.cli("submit", "--array", "1-2", "false").stdout.strip()
    assert server.cli("wait", array).returncode == 1
    assert f"`fairgpu resubmit {array}` queues again each task" in server.cli("why", array).stdout
    assert f"`fairgpu resubmit {array}_2` queues it again" in server.cli("why", f"{array}_2").stdout
