"""A real server, real jobs, and an exporter over HTTP."""

import json
import subprocess

import pytest

from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.exporter import NEW, page
from tests.support.server import FAIRGPU, Server
from tests.support.waiting import eventually

WORKING = {"busy": 1, "sm_activity": 0.75, "memory_used": 20 << 30, "xid": 79}


@pytest.fixture
def watched(serve, exporter):
    def start(more="", health="{}"):
        config = f"telemetry: {{dcgm_exporter: '{exporter.url}', every: 100ms, {more}}}\nhealth: {health}"
        return serve(config, ["--fake-gpus", "2"])

    return start


def submit(server, script, **options):
    status, job = server.http("POST", "/v1/jobs", {"command": ["sh", "-c", script], **options})
    assert status == 201, job
    return job["id"]


def test_show_has_signals_and_progress_and_only_a_new_xid_is_a_fault(watched, exporter):
    def pages_later(pages):
        seen = len(exporter.paths)
        eventually(lambda: len(exporter.paths) > seen + pages)

    exporter.reply = page({"busy": 0, "xid": 79}, {"busy": 0}, names=NEW)
    server = watched()
    written = (server.home / "fairgpu.db-wal").read_bytes()
    pages_later(12)  # more than one round of saving
    assert (server.home / "fairgpu.db-wal").read_bytes() == written, "an idle server writes nothing"

    exporter.reply = page({"xid": 79}, {"busy": 0}, names=NEW)  # An idle reading would count in the job's mean.
    client, job = server.client(), submit(server, 'echo "fairgpu: steps=1200 tokens=5e9"; sleep 600')
    exporter.reply = page(WORKING, {"busy": 0}, names=NEW)
    eventually(lambda: (seen := client.job(job)["activity"]) and seen["progress"] and seen["signals"]["busy"])
    assert server.stop() == 0
    exporter.reply = page({"xid": 79}, {"busy": 0}, names=NEW)
    server.start()
    pages_later(3)

    shown = server.cli("show", job).stdout
    assert "busy 100%, SM activity 75%, SM occupancy unknown, tensor activity unknown" in shown
    assert "memory used 20G per GPU" in shown and "1,200 steps (" in shown and "5,000,000,000 tokens (" in shown
    assert client.nodes()[0]["state"] == "ready" and client.job(job)["state"] == "running"

    exporter.reply = page({"xid": 48}, {"busy": 0}, names=NEW)
    eventually(lambda: client.job(job)["state"] == "queued")
    assert "GPU 0 reported XID 48" in client.nodes()[0]["reason"]


def test_an_exporter_that_hangs_or_babbles_holds_up_neither_jobs_nor_the_exit(watched, exporter):
    exporter.reply = b"\x00\xff garbage\n" * 999
    server = watched("idle_after: 1ms, stop_idle_after: 1ms")
    client, sleeper = server.client(), submit(server, "sleep 600", min_runtime=0)
    eventually(lambda: "telemetry is unknown" in server.log and len(exporter.paths) > 3)
    exporter.reply, asked = exporter.hang, len(exporter.paths)
    eventually(lambda: len(exporter.paths) > asked)

    brief = submit(server, "printf 'fairgpu: steps=7'")
    seen = eventually(lambda: client.job(brief)["activity"])
    assert seen["progress"]["steps"]["done"] == 7 and set(seen["signals"].values()) == {None}
    assert (client.job(sleeper)["state"], client.job(sleeper)["activity"]) == ("running", None)
    client.cancel(sleeper)
    eventually(lambda: not client.jobs(live=True))
    assert server.stop() == 0 and "traceback" not in server.log
    server.process = None


def test_the_owner_of_an_idle_job_is_told_everywhere(watched, exporter):
    exporter.reply = page({"busy": 0}, {"busy": 0})
    server = watched("idle_after: 200ms, stop_idle_after: 200ms", f"{{webhook: '{exporter.url.format(node='hook')}'}}")
    client = server.client()
    with subprocess.Popen(
        [*FAIRGPU, "run", "--saves", "notice", "sleep", "600"], env=server.env, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            eventually(lambda: any(job["idle"] for job in client.jobs()))
            spare = submit(server, "sleep 600", min_runtime=0)
            assert "is charged to" in run.stderr.readline()
            assert "Job 1 is idle: its GPUs have been idle for" in run.stderr.readline()
        finally:
            run.kill()
    words = "GPU-hours wasted); once its protection ends in"
    for command in (["queue"], ["why", 1]):  # After a round in which the exporter was late, no job counts as idle.
        eventually(lambda command=command: words in server.cli(*command).stdout)
    assert eventually(lambda: client.job(spare)["ended"] and client.job(spare))["reason"].startswith("stopped")
    assert client.job(1)["state"] == "running"
    eventually(lambda: len(exporter.posts) == 2)
    told = [(post["event"], post["job"]) for post in map(json.loads, exporter.posts)]
    assert told == [("job idle", 1), ("idle job stopped", spare)]


def test_a_pod_reports_progress_and_is_known_by_its_name(kubernetes, exporter, tmp_path):
    config = {
        "kubernetes": {"namespace": NAMESPACE, "image": IMAGE},
        "telemetry": {"dcgm_exporter": exporter.url, "every": "100ms"},
    }
    server = Server(tmp_path, json.dumps(config), ["--kubeconfig", kubernetes.kubeconfig]).start()
    try:
        client, job = server.client(), submit(server, 'echo "fairgpu: steps=3"; sleep 600')
        eventually(lambda: client.job(job)["activity"], timeout=120)
        (pod,) = kubernetes.call("GET", f"namespaces/{NAMESPACE}/pods")["items"]
        labels = {"pod": pod["metadata"]["name"], "namespace": NAMESPACE}
        exporter.reply = page({"busy": 0}, {"busy": 0.5, "labels": labels})  # not the GPU of its slot
        assert eventually(lambda: client.job(job)["activity"]["signals"]["busy"]) == 0.5
        assert client.job(job)["activity"]["progress"]["steps"]["done"] == 3
    finally:
        server.kill()
