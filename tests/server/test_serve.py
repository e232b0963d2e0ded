"""Starting, stopping and restarting the server, and what it keeps in its state folder."""

import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from fairgpu.client.address import Local
from fairgpu.controller import nodes
from fairgpu.server import sites
from tests.support.server import Server, http_connection
from tests.support.waiting import eventually


def refusal(server):
    result = server.cli("serve", *server.options)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr


def test_the_state_folder_is_private_and_has_one_server(server):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (server.home, *server.home.iterdir())}
    assert modes["server.sock"] == 0o600
    assert not [name for name, mode in modes.items() if mode & 0o077]
    status, message = refusal(server)
    assert status == 1 and "already running" in message
    assert server.client().info()["fake_gpus"] and "GPUs are fake" in server.log


def test_a_clean_shutdown_answers_long_polls_and_leaves_jobs_running(server):
    client = server.client()
    job = client.submit(["sleep", "600"])["id"]
    eventually(lambda: client.job(job)["state"] == "running")
    polls = []
    for path in (f"/v1/jobs/{job}?wait=60", f"/v1/jobs/{job}/logs?attempt=1&wait=60"):
        polls.append(http_connection(Local(str(server.home))))
        polls[-1].request("GET", path)
    assert server.http("GET", f"/v1/jobs/{job}")[0] == 200  # sent later, so the polls have been read by now
    assert server.stop() == 0
    for poll in polls:
        with closing(poll):
            assert poll.getresponse().status == 200
    assert "level=error" not in server.log
    assert not (server.home / "server.sock").exists()
    assert "fairgpu serve" in server.cli("queue").stderr
    server.start()
    assert [attempt["outcome"] for attempt in client.job(job)["attempts"]] == ["running"]


def test_an_acknowledged_job_is_kept_and_a_retried_one_is_not_doubled(server):
    def submit(_=None):
        return server.http("POST", "/v1/jobs", {"command": ["true"]}, headers={"Idempotency-Key": "k"})[1]["id"]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(submit, range(8))) == {1}
    server.restart()
    assert server.client().wait(1, timeout=60)["state"] == "succeeded"
    assert submit() == 1
    assert len(server.client().jobs()) == 1


def test_an_environment_is_never_shown_and_goes_with_its_job(server):
    client, secret = server.client(), "hunter2-" * 5000  # large enough to spill over database pages
    job = client.submit(["sh", "-c", "echo ${#SECRET}; sleep 600"], env={"SECRET": secret})
    eventually(lambda: b"40000" in b"".join(client.logs(job["id"])))
    token = client.create_token()["token"]
    refused = server.http("POST", "/v1/jobs", {"command": ["true"], "env": {"SECRET": secret + "\0"}})
    replies = [job, refused, client.jobs(), client.jobs(live=True), client.why(job["id"]), client.cancel(job["id"])]
    assert "hunter2" not in str([*replies, client.wait(job["id"], timeout=60)])
    server.stop()
    for path in server.folder.rglob("*"):
        assert not path.is_file() or not any(word in path.read_bytes() for word in (b"hunter2", token.encode())), path


def test_the_file_seeds_the_budgets_once_and_drift_is_reported(serve):
    server = serve("budgets: {a: {share: 1}}")
    assert "drifted" not in server.log
    server.client().set_budget("a", share=2, reason="test")
    server.restart()
    assert "drifted" in server.log and "share 2 -> 1" in server.log and "fairgpu budget apply" in server.log
    assert server.client().budgets()[0]["share"] == 2


def test_a_wrong_config_key_is_refused_before_anything_is_made(tmp_path):
    server = Server(tmp_path, "budgets:\n  a:\n    shaer: 1\n")
    status, message = refusal(server)
    assert status == 2 and "line 3" in message and "share" in message
    assert not server.home.exists()


def test_a_corrupt_or_newer_database_is_refused_and_left_as_it_is(tmp_path):
    server = Server(tmp_path)
    server.home.mkdir()
    database = server.home / "fairgpu.db"
    with closing(sqlite3.connect(database)) as db:
        db.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('99')")
    status, message = refusal(server)
    assert status == 1 and "upgrade fairgpu" in message
    database.write_bytes(b"noise" * 1000)
    status, message = refusal(server)
    assert status == 1 and str(database) in message and "backup" in message
    assert database.read_bytes() == b"noise" * 1000


def test_a_restored_backup_reuses_no_job_id_and_no_gpu_that_is_held(server, tmp_path):
    client, database = server.client(), server.home / "fairgpu.db"
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as db:
        db.execute("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    job = client.submit(["sleep", "600"])["id"]
    eventually(lambda: client.job(job)["state"] == "running")
    server.stop()
    shutil.copy(tmp_path / "backup.db", database)
    try:
        status, message = refusal(server)
    finally:
        (server.home / "attempts/1.1/stop").write_text("\n")
    assert status == 1 and "job 1 still runs" in message and "attempts/1.1/stop" in message
    eventually((server.home / "attempts/1.1/exit").exists)
    server.start()
    new = client.wait(client.submit(["sh", "-c", "exit 5"])["id"], timeout=60)
    assert (new["id"], new["exit_code"]) == (2, 5)


def test_a_renamed_host_keeps_its_name_while_it_has_jobs_or_a_drain(rig):
    renamed = replace(rig.executor.nodes[0], name="new")
    job = rig.submit()
    assert sites.keep_old_name(renamed, rig.store).name == "host"
    rig.end(job)
    assert sites.keep_old_name(renamed, rig.store).name == "new"
    rig.do(lambda lab: nodes.drain(lab.nodes, rig.admin, "host", "", force=False))
    assert sites.keep_old_name(renamed, rig.store).name == "host"
