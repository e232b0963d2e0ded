"""Rival teams on one GPU, with real processes and a policy scaled from hours to seconds."""

import sys
from datetime import datetime

import pytest

from tests.support.waiting import eventually

CONFIG = """
budgets: {a: {share: 1}, b: {share: 1}}
policy: {window: 10m, max_min_runtime: 2s, preemption_margin: %s, max_unsaved: %s, debug_runtime: 0}
"""
# The time that news of a save may take is not scaled down, and on a busy machine it can exceed what a stop may destroy.
PROGRAM = "from fairgpu.cli import main; from fairgpu.controller import attempts; attempts.LIVE = 30; main()"


@pytest.fixture
def lab(serve):
    def start(max_unsaved, margin="0.3s"):
        server = serve(CONFIG % (margin, max_unsaved), ("--fake-gpus", "1"), [sys.executable, "-c", PROGRAM])
        client = server.client()

        def submit(budget, script, **options):
            command = ["sh", "-c", script]
            return client.submit(command, budget=budget, min_runtime=0.5, cwd=server.folder, **options)["id"]

        return server, client, submit

    return start


def seconds(time):
    return datetime.fromisoformat(time).timestamp()


def test_two_unmodified_jobs_both_finish_at_the_first_try(lab):
    server, client, submit = lab("5m")
    first = submit("a", "until [ -e go ]; do sleep 0.05; done")
    eventually(lambda: client.job(first)["at_risk"] > 1.5)
    assert "preemption is delayed until it saves or finishes" in server.cli("queue").stdout
    second = submit("b", "sleep 1")
    eventually(lambda: any(f"It waits for job {first}" in line for line in client.why(second)["details"]))
    (server.folder / "go").touch()
    eventually(lambda: client.job(second)["state"] == "succeeded")
    assert [[a["outcome"] for a in client.job(id)["attempts"]] for id in (first, second)] == [["completed"]] * 2


def test_a_periodic_saver_is_stopped_just_after_a_save(lab):
    server, client, submit = lab("5m", margin="12s")  # A stop may then destroy a second of work.
    saver = submit("a", "until [ -e save ]; do sleep 0.05; done; echo fairgpu: saved; sleep 600", priority=0)
    eventually(lambda: client.job(saver)["at_risk"] > 2)
    urgent = submit("a", "true", priority=1)
    eventually(lambda: client.job(saver)["at_risk"] > 3)
    assert client.job(urgent)["state"] == "queued"
    (server.folder / "save").touch()
    eventually(lambda: client.job(urgent)["state"] == "succeeded")
    stopped = client.job(saver)["attempts"][0]
    assert stopped["outcome"] == "preempted" and stopped["saved"] <= stopped["notice"] and stopped["lost"] <= 1


def test_an_endless_job_that_never_saves_is_evicted_at_the_limit_and_in_the_end_held(lab):
    _, client, submit = lab("2s")
    squatter = submit("a", "sleep 600")
    for number in range(2):
        eventually(lambda: client.job(squatter)["state"] == "running")
        owed = submit("b", "true")
        eventually(lambda owed=owed: client.job(owed)["state"] == "succeeded")
        evicted = client.job(squatter)["attempts"][number]
        assert seconds(evicted["notice"]) - seconds(client.job(owed)["submitted"]) >= 1.999 and evicted["lost"] >= 2
    job = client.job(squatter)
    assert job["held"] and "limit of unsaved work" in job["reason"]
    assert "unsaved for the limit of 2s" in client.why(squatter)["details"][0]
    assert "--saves WHEN`" in job["reason"] and "may lose all its work again" in client.why(squatter)["advice"][0]
    client.release(squatter)
    eventually(lambda: client.job(squatter)["state"] == "running")
