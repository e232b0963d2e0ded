"""Outsiders, strays and unmanaged GPUs, with a real server and real processes."""

import getpass
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.support import nvml
from tests.support.exporter import page
from tests.support.server import Server
from tests.support.waiting import eventually

BUSY, FREE = {"busy": 0.99, "memory_used": 70 << 30}, {"busy": 0, "memory_used": 0}
USER = getpass.getuser()


def submit(server, script="exec sleep 600", **options):
    status, job = server.http("POST", "/v1/jobs", {"command": ["sh", "-c", script], **options})
    assert status == 201, job
    return job["id"]


def gpus_of(server, job):
    return eventually(lambda: server.client().job(job)["attempts"])[-1]["slots"][0]["gpus"]


def aside(server):
    (node,) = server.client().nodes()
    assert node["state"] == "ready"
    return {each["gpu"]: each["users"] for each in node["set_aside"]}


def ended(server, job):
    return eventually(lambda: (seen := server.client().job(job))["ended"] and seen)


@pytest.fixture
def listed(tmp_path):
    (folder := tmp_path / "nvml").mkdir()
    return folder


@pytest.fixture
def server(tmp_path, listed):
    """It has yet to be started."""
    program = [sys.executable, "-P", nvml.__file__, str(listed)]
    with closing(Server(tmp_path, "telemetry: {every: 100ms}", [], program)) as server:
        yield server


@pytest.fixture
def outsider():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def test_a_gpu_that_the_exporter_shows_in_use_is_set_aside_before_any_job_gets_it(serve, exporter):
    exporter.reply = page(BUSY, FREE)
    server = serve(f"telemetry: {{dcgm_exporter: '{exporter.url}', every: 1h}}", ["--fake-gpus", "2"])
    first, second = submit(server), submit(server)
    assert gpus_of(server, first) == [1] and aside(server) == {0: []}
    server.restart()
    assert server.client().job(second)["state"] == "queued"
    assert "GPU 0 is set aside: in use outside fairgpu" in server.cli("why", second).stdout

    # No round is due, so only the look that follows a job's end can find this.
    exporter.reply = page(FREE, BUSY)
    server.client().cancel(first)
    assert gpus_of(server, second) == [0] and aside(server) == {1: []}


def test_an_outsider_is_named_is_not_credited_and_leaves_the_node_well(server, listed, outsider):
    (listed / f"0.{outsider.pid}").write_text("500")
    (listed / "1.1").write_text("300 graphics")
    client = server.start().client()
    job = submit(server)
    assert gpus_of(server, job) == [1] and aside(server) == {0: [USER]}
    words = f"GPU 0 is set aside: in use outside fairgpu by {USER}"
    assert words in " ".join(server.cli("node", "list").stdout.split())
    assert words.encode() in server.http("GET", "/nodes")[1]
    assert b'fairgpu_outsider_gpus{pool="default"} 1' in server.http("GET", "/metrics")[1]

    joined = submit(server)
    assert gpus_of(server, joined) == [2]
    (listed / f"0.{outsider.pid}").unlink()
    (listed / f"2.{outsider.pid}").write_text("30000")
    eventually(lambda: aside(server) == {2: [USER]})
    before = client.job(job)["activity"]
    eventually(lambda: client.job(job)["activity"] != before)
    assert not (client.job(joined)["activity"] or {"signals": {"busy": 0}})["signals"]["busy"]
    client.cancel(joined)
    ended(server, joined)
    large = submit(server, gpus=3)
    assert client.job(large)["state"] == "queued" and client.nodes()[0]["reserved_for"] in (None, large)
    outsider.kill()
    outsider.wait()
    assert gpus_of(server, large) == [0, 2, 3] and aside(server) == {}


def test_reports_leave_out_a_gpu_for_as_long_as_it_is_set_aside(server, listed, outsider):
    def available_since(since):
        eventually(lambda: time.time() > since + 0.2)
        start, end = (datetime.fromtimestamp(at, UTC).isoformat() for at in (since, since + 0.1))
        return server.client().report(since=start, until=end)["available_gpu_hours"] * 3600 / 0.1

    (listed / f"0.{outsider.pid}").write_text("500")
    server.start()
    eventually(lambda: aside(server))
    during = time.time() + 0.1
    assert available_since(during) == pytest.approx(3, abs=0.3)
    (listed / f"0.{outsider.pid}").unlink()
    eventually(lambda: not aside(server))
    assert [available_since(since) for since in (during, time.time() + 0.1)] == pytest.approx([3, 4], abs=0.3)


def test_a_fatal_xid_that_only_the_kernel_logs_requeues_the_job_on_that_gpu(server, listed):
    def xid(bus, number):
        return f"4,1802,5140900,-;NVRM: Xid (PCI:0000:{bus:02x}:00): {number}, pid=7, name=python, it broke\n"

    (listed / "kmsg").write_text(xid(0, 79))  # It came before the server, and may have been repaired.
    client = server.start().client()
    spared, hit = submit(server), submit(server)
    assert [gpus_of(server, job) for job in (spared, hit)] == [[0], [1]]
    with (listed / "kmsg").open("a") as log:
        log.write(f"{xid(0, 13)} SUBSYSTEM=pci\n5,3,9,-;audit: name=x{xid(0, 79)}{xid(0x3B, 79)}{xid(1, 119)}")
    eventually(lambda: client.job(hit)["state"] == "queued")
    assert "GPU 1 reported XID 119" in client.nodes()[0]["reason"]
    assert client.job(spared)["state"] in ("starting", "running")


def test_memory_that_a_job_left_behind_still_makes_the_node_sick(server, listed):
    client = server.start().client()
    job = submit(server, f"echo 9000 stale > {listed}/0.$$; exec sleep 600")
    eventually(lambda: (seen := client.job(job)["activity"]) and seen["signals"]["memory_used"])
    client.cancel(job)
    assert "GPU 0 still holds" in eventually(lambda: client.nodes()[0]["reason"])


def test_a_job_on_a_gpu_that_is_not_its_own_fails_once_and_its_victim_runs_again(server, listed, tmp_path):
    server.options += ["--gpus", "GPU-1,2"]
    client = server.start().client()
    crash = f"[ $FAIRGPU_ATTEMPT = 2 ] && exec sleep 600; until [ -e {tmp_path}/crash ]; do sleep 0.05; done; exit 1"
    holder = submit(server, f"echo 900 > {listed}/$CUDA_VISIBLE_DEVICES.$$; {crash}")
    assert gpus_of(server, holder) == [1]
    # Its worker is an orphan in a session of its own. At the notice it ruins the holder, and waits to be killed.
    worker = f'trap "touch {tmp_path}/crash" TERM; echo 900 > {listed}/1.$$; while :; do sleep 0.05; done'
    stray = submit(server, f"(setsid sh -c '{worker}' &); exec sleep 600", retries=3, grace=600)
    job = ended(server, stray)
    assert (job["state"], len(job["attempts"])) == ("failed", 1)
    assert "used GPU 1, and it was given GPU 2. Leave CUDA_VISIBLE_DEVICES" in job["reason"]
    assert [attempt["outcome"] for attempt in client.job(holder)["attempts"]] == ["lost", "running"]

    unmanaged = submit(server, f"trap 'exit 0' TERM; echo 900 > {listed}/3.$$; sleep 600 & wait", gpus=0)
    assert "used GPU 3, and it was given no GPU" in ended(server, unmanaged)["reason"]
    assert client.job(unmanaged)["state"] == "failed" and aside(server) == {}


def test_changing_the_managed_gpus_under_jobs_gives_none_two_holders(serve):
    server = serve("gpus: [0, 2]", ["--fake-gpus", "4"])
    client, sharer, kept = server.client(), submit(server, gpus=0.5), submit(server)
    assert (gpus_of(server, sharer), gpus_of(server, kept)) == ([0], [2])
    server.env["CUDA_VISIBLE_DEVICES"] = "1"
    server.options += ["--gpus", "2,3"]
    server.restart()
    new, waiting = submit(server, "echo $CUDA_VISIBLE_DEVICES; exec sleep 600"), submit(server, gpus=0.5)
    assert gpus_of(server, new) == [3] and eventually(lambda: server.cli("logs", new).stdout) == "3\n"
    assert [client.job(job)["state"] for job in (sharer, kept, waiting)] == ["running", "running", "queued"]
    client.cancel(sharer)
    ended(server, sharer)
    (node,) = client.nodes()
    assert (node["state"], node["gpus"], node["gpu_indices"], node["free_gpus"]) == ("ready", 2, [2, 3], 0)
    client.cancel(kept)
    assert gpus_of(server, waiting) == [2]
