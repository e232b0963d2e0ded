"""Saves, as a user sees them: a real server, real jobs and the command line."""

import sqlite3
from contextlib import closing

from tests.support.waiting import eventually

ONE_GPU = ("--fake-gpus", "1")


def gate(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def test_submit_says_what_a_stop_would_cost(server):
    def told(*options):
        result = server.cli("submit", "--hold", *options, "true")
        assert result.returncode == 0 and result.stdout.strip().isdecimal() != ("--dry-run" in options), result
        return result.stderr

    assert "ALL ITS WORK" in told() and "--saves notice" in told("--spare", "--dry-run")
    assert "It saves every 1h, so a stop would destroy up to that much" in told("--saves", "1h")
    for quiet in (["--saves", "notice"], ["--debug"], ["--timeout", "1h"]):
        assert "a stop would" not in told(*quiet)
    assert "fairgpu.job" in told() and "If it also saves when told to stop" in told("--saves", "1h")
    refused = server.cli("submit", "--saves", "often", "true")
    assert refused.returncode == 2 and "--saves" in refused.stderr and "notice, never, or a duration" in refused.stderr

    client = server.client()
    assert [client.job(id)["saves"] for id in (1, 2, 3)] == ["never", 3600, "notice"]
    client.submit(["sleep", "600"], gpus=8)
    seldom = server.cli("submit", "--saves", "12h", "true").stdout.strip()
    assert "It saves only every 12h" in server.cli("why", seldom).stdout
    assert "It saves every 10m" in server.cli("update", 1, "--saves", "10m").stdout
    (server.folder / "job.yaml").write_text("command: 'true'\nsaves: 2h\n")
    assert client.job(int(server.cli("submit", "job.yaml").stdout))["saves"] == 7200
    assert client.submit(["true"], terminal=True)["saves"] == "notice"
    refusal = server.http("POST", "/v1/jobs", {"command": ["true"], "saves": 0})
    assert refusal == (422, {"error": "saves must be 'notice' or 'never'; saves must be at least 0.001 seconds"})


def test_saves_keep_their_time_across_restarts_and_a_stop_shows_what_it_destroyed(serve):
    server = serve(None, ONE_GPU)
    client, folder = server.client(), server.folder
    script = f"set -x; echo fairgpu: saved; {gate('again')} 2>/dev/null; echo fairgpu: saved; touch twice; sleep 600"
    id = client.submit(["sh", "-c", script], cwd=folder, min_runtime=0)["id"]

    def saved():
        return client.job(id)["attempts"][0]["saved"]

    first = eventually(saved)
    eventually(lambda: client.job(id)["at_risk"] > 1)
    server.restart()
    assert "unsaved" in server.cli("queue").stdout and saved() == first

    server.kill()
    (folder / "again").touch()
    eventually((folder / "twice").exists)
    server.start()
    eventually(lambda: saved() > first)
    eventually(lambda: client.job(id)["at_risk"] > 1)
    assert "Work at risk" in server.cli("show", id).stdout

    client.submit(["sleep", "600"])
    lost = eventually(lambda: client.job(id)["lost"])
    assert lost > 1 and client.job(id)["attempts"][0]["lost"] == lost
    shown = {command: server.cli(*command.split()).stdout for command in ("queue", f"show {id}", f"why {id}")}
    assert all("lost" in text or "destroyed" in text for text in shown.values()), shown
    assert b"Work lost" in server.http("GET", f"/jobs/{id}")[1] and b"s lost" in server.http("GET", "/queue")[1]


def test_a_job_that_finishes_in_its_grace_runs_once_even_if_the_server_was_down(serve):
    server = serve(None, ("--fake-gpus", "2"))
    client = server.client()

    def submit(word):
        last_words = f"touch noticed.{word}; {gate('go')}; echo fairgpu: {word}; exit 0"
        script = f"[ $FAIRGPU_ATTEMPT = 1 ] || exit 0; trap '{last_words}' TERM; touch ready.{word}; sleep 600 & wait"
        id = client.submit(["sh", "-c", script], cwd=server.folder, min_runtime=0)["id"]
        eventually((server.folder / f"ready.{word}").exists)
        return id

    ids = submit("done"), submit("saved")
    client.submit(["true"], gpus=2)
    eventually(lambda: len(list(server.folder.glob("noticed.*"))) == 2)
    server.kill()
    (server.folder / "go").touch()
    eventually(lambda: len(list(server.home.glob("attempts/*/exit"))) == 2)
    server.start()
    done, saver = (client.wait(id, 60) for id in ids)
    assert [attempt["outcome"] for attempt in done["attempts"]] == ["completed"]
    assert client.why(ids[0])["details"][0].endswith("completed in its grace, after a notice to make room for job 3.")
    assert ([attempt["outcome"] for attempt in saver["attempts"]], saver["lost"]) == (["preempted", "completed"], 0)


def test_a_save_is_heard_on_a_terminal_and_in_a_log_that_overflows(server):
    client = server.client()
    shell = client.submit(["sh", "-c", "echo fairgpu: saved; sleep 600"], terminal=True)["id"]
    noisy = client.submit(["sh", "-c", "echo fairgpu: saved; head -c 80000000 /dev/zero"])["id"]
    assert client.wait(noisy, 60)["attempts"][0]["saved"]
    eventually(lambda: client.job(shell)["attempts"][0]["saved"])


def test_whoever_waits_for_a_job_that_the_scheduler_holds_is_told(server, background):
    id = server.client().submit(["true"], hold=True)["id"]
    server.stop()
    with closing(sqlite3.connect(server.home / "fairgpu.db", isolation_level=None)) as db:
        db.execute("UPDATE jobs SET overruns = 2")
    server.start()
    waiters = [background(server.env, *command, id) for command in (["wait"], ["logs", "-f"])]
    eventually(lambda: all("Make it save" in waiter.err for waiter in waiters))
    server.client().release(id)
    assert [waiter.status() for waiter in waiters] == [0, 0]


def test_why_says_how_to_continue_a_job_that_ended_early(server):
    client = server.client()
    ids = [client.submit([word])["id"] for word in ("true", "false")]
    ids.append(client.submit(["sleep", "600"], timeout=1)["id"])
    succeeded, failed, timed_out = (" ".join(client.why(client.wait(id, 60)["id"])["advice"]) for id in ids)
    assert not succeeded and "`fairgpu resubmit 2`" in failed and "--timeout" not in failed and "--timeout" in timed_out


def test_advice_to_go_ahead_of_ones_turn_names_the_risk(serve):
    client = serve("policy: {debug_runtime: 0.5s}", ONE_GPU).client()
    client.submit(["sleep", "600"], min_runtime=1, saves="notice")
    unsaved, saver = (client.submit(["true"], saves=saves)["id"] for saves in ("never", "notice"))
    eventually(lambda: any(line.endswith("not wait for it to save.") for line in client.why(unsaved)["advice"]))
    assert "With --min-runtime 0.5s it could start now." in client.why(saver)["advice"]
