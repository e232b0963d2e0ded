"""A real server, and real processes under it."""

import sys
from pathlib import Path

from tests.support.waiting import eventually

TWO_TEAMS = """
budgets: {a: {share: 1}, b: {share: 1}}
policy: {preemption_margin: 0, debug_runtime: 0}
"""
ONE_GPU = ("--fake-gpus", "1")

TRAINER = """
import os, pathlib, signal, sys, time
checkpoint = pathlib.Path(os.environ["FAIRGPU_CHECKPOINT_DIR"], "step")
if checkpoint.exists():
    print("resumed from", checkpoint.read_text())
    sys.exit()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("ready")
step = 0
while not os.path.exists(os.environ["FAIRGPU_NOTICE_FILE"]):
    step += 1
    time.sleep(0.01)
checkpoint.write_text(str(step))
print("saved", step)
"""


def output(client, job, attempt=None):
    return b"".join(client.logs(job["id"], attempt=attempt)).decode()


def start(client, command, **options):
    """Submit a job, and wait until it says that it is ready."""
    job = client.submit(["sh", "-c", command] if isinstance(command, str) else command, **options)
    eventually(lambda: "ready" in output(client, job))
    return job


def ending(client, job):
    job = client.wait(job["id"], timeout=60)
    return job["state"], [attempt["outcome"] for attempt in job["attempts"]]


def test_a_job_past_its_minimum_runtime_is_preempted_and_resumes_from_its_checkpoint(serve):
    client = serve(TWO_TEAMS, ONE_GPU).client()
    trainer = start(client, [sys.executable, "-c", TRAINER], budget="a", min_runtime=1, saves="notice")
    rival = client.submit(["true"], budget="b", min_runtime=0.1)
    assert ending(client, rival) == ("succeeded", ["completed"])
    assert ending(client, trainer) == ("succeeded", ["preempted", "completed"])
    first = client.job(trainer["id"])["attempts"][0]
    assert first["displaced_by"] == rival["id"]
    assert first["notice"] >= first["protected_until"]
    assert output(client, trainer, 2).split()[-1] == output(client, trainer, 1).split()[-1]


def test_exiting_0_on_the_signal_is_no_success(serve):
    client = serve(options=ONE_GPU).client()
    polite = "[ $FAIRGPU_ATTEMPT = 2 ] && exit 0; trap 'exit 0' TERM; echo ready; sleep 600 & wait"
    for requeue, expected in [(True, ("succeeded", ["preempted", "completed"])), (False, ("preempted", ["preempted"]))]:
        job = start(client, polite, min_runtime=0, requeue=requeue)
        client.submit(["true"])
        assert ending(client, job) == expected
        assert client.job(job["id"])["attempts"][0]["exit_code"] == 0


def test_stubborn_and_daemonised_processes_are_gone_before_their_gpu_is_reused(serve, tmp_path):
    client = serve(options=ONE_GPU).client()
    stubborn = "trap '' TERM; (setsid sleep 600 & echo $! > pids); echo $$ >> pids; echo ready; exec sleep 600"
    job = start(client, stubborn, min_runtime=0, grace=0.5, requeue=False, cwd=tmp_path)
    pids = (tmp_path / "pids").read_text().split()
    assert [Path("/proc", pid).exists() for pid in pids] == [True, True]
    heir = client.submit(["sh", "-c", " && ".join(f"[ ! -e /proc/{pid} ]" for pid in pids)])
    assert ending(client, heir) == ("succeeded", ["completed"])
    assert client.job(job["id"])["exit_code"] == 137


def test_jobs_outlive_a_killed_server_and_keep_their_exit_statuses(server, tmp_path):
    client = server.client()
    script = "echo $$ > {0}.pid; echo ready; until [ -e {0} ]; do sleep 0.02; done; echo done; exit {0}"
    early, late = (start(client, script.format(status), cwd=tmp_path) for status in (3, 4))
    server.kill()
    (tmp_path / "3").touch()
    eventually(lambda: not Path("/proc", (tmp_path / "3.pid").read_text().strip()).exists())
    server.start()
    assert client.wait(early["id"], timeout=60)["exit_code"] == 3
    assert client.job(late["id"])["state"] == "running"
    (tmp_path / "4").touch()
    assert ending(client, late) == ("failed", ["failed"])
    assert (client.job(late["id"])["exit_code"], output(client, late)) == (4, "ready\ndone\n")

    used = client.budgets()[0]["pools"][0]["used_gpu_hours"]
    server.restart()
    assert client.budgets()[0]["pools"][0]["used_gpu_hours"] == used > 0


def test_timeouts_retries_and_a_missing_command_each_touch_one_job(server):
    client = server.client()
    bystander = start(client, "echo ready; sleep 600")
    slow = client.submit(["sleep", "600"], timeout=0.3, retries=5)
    flaky = client.submit(["sh", "-c", "[ $FAIRGPU_ATTEMPT = 3 ]"], retries=2)
    broken = client.submit(["false"], retries=1)
    missing = client.submit(["no-such-command"])
    assert ending(client, slow) == ("failed", ["timeout"])
    assert ending(client, flaky) == ("succeeded", ["failed", "failed", "completed"])
    assert ending(client, broken) == ("failed", ["failed", "failed"])
    assert ending(client, missing) == ("failed", ["failed"])
    assert "no-such-command" in client.job(missing["id"])["reason"]
    assert client.job(bystander["id"])["state"] == "running"


def test_a_drain_honours_minimum_runtimes_unless_it_is_forced(server):
    client = server.client()
    node = client.nodes()[0]["name"]
    once = "[ $FAIRGPU_ATTEMPT = 2 ] && exit 0; echo ready; sleep 600"
    protected, brief = start(client, once, min_runtime="1h"), start(client, once, min_runtime=0.3)
    assert client.drain(node, reason="new fans")["state"] == "draining"
    newcomer = client.submit(["true"])
    eventually(lambda: client.job(brief["id"])["state"] == "queued")
    server.restart()
    assert [client.job(job["id"])["state"] for job in (protected, newcomer)] == ["running", "queued"]
    client.drain(node, force=True)
    eventually(lambda: client.nodes()[0]["state"] == "drained")
    assert client.nodes()[0]["reason"] == "new fans"
    assert client.resume(node)["state"] == "ready"
    assert ending(client, newcomer) == ("succeeded", ["completed"])
    assert ending(client, protected) == ending(client, brief) == ("succeeded", ["drained", "completed"])
