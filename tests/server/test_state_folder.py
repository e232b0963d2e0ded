"""A state folder, or a part of it, that goes missing under a real server."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from fairgpu.executors.local.supervision import records
from fairgpu.server import mounts
from tests.support.processes import is_alive
from tests.support.server import Server
from tests.support.waiting import eventually

ONE_GPU = ("--fake-gpus", "1", "--port", "0")


def waiter(server, name="go", status=0, **options):
    """Submit a job that notes each start in the file `starts`, and exits once there is a file of that name."""
    script = f"echo $FAIRGPU_JOB_ID >> starts; until [ -e {name} ]; do echo tick; sleep 0.05; done; exit {status}"
    return server.client().submit(["sh", "-c", script], cwd=str(server.folder), **options)["id"]


def starts(server):
    file = server.folder / "starts"
    return list(map(int, file.read_text().split())) if file.exists() else []


def running(server, job):
    client = server.client()
    eventually(lambda: client.job(job)["state"] == "running" and b"tick" in b"".join(client.logs(job)))
    return job


def delete(folder):
    """All at once, since a supervisor that sees a part of it go makes that part again, which `rmtree` trips over."""
    shutil.rmtree(folder.rename(folder.with_name("deleted")))


def refusal(server, token):
    """Why the server is not ready, once it has refused a job too."""
    status, reply = server.http("GET", "/readyz", token="")
    assert (status, server.http("POST", "/v1/jobs", {"command": ["true"]}, token=token)[0]) == (503, 503)
    assert server.http("GET", "/healthz", token="")[0] == 200
    return reply["error"]


def test_a_folder_that_is_away_for_a_while_costs_nothing(serve, tmp_path):
    server = serve(None, ONE_GPU)
    client = server.client()
    token, first, second = client.create_token()["token"], running(server, waiter(server, status=3)), waiter(server)
    server.home.rename(tmp_path / "away")
    try:
        (server.folder / "go").touch()
        eventually(lambda: (tmp_path / "away/attempts/1.1/exit").exists() and "scheduling paused" in server.log)
        assert f"{server.home} is missing" in refusal(server, token)
        assert not server.home.exists()
    finally:
        (tmp_path / "away").rename(server.home)
    ended = [client.wait(job, timeout=60) for job in (first, second)]
    assert [(job["exit_code"], len(job["attempts"])) for job in ended] == [(3, 1), (0, 1)]
    assert server.http("GET", "/readyz", token="")[0] == 200 and "Traceback" not in server.log


def test_the_next_server_leaves_alone_what_a_deleted_folders_job_holds(serve, tmp_path):
    old = serve(None, ("--fake-gpus", "2", "--port", "0"))
    token, orphan = old.client().create_token()["token"], running(old, waiter(old))
    try:
        delete(old.home)
        assert "is missing" in refusal(old, token)
        new = serve(None, ("--fake-gpus", "2"), home=old.home)
        assert "has been replaced" in refusal(old, token)
        client = new.client()
        both = client.submit(["true"], gpus=2, min_runtime=0)["id"]
        one = client.submit(["sh", "-c", "exit $CUDA_VISIBLE_DEVICES"])["id"]
        assert both > orphan and client.wait(one, timeout=60)["exit_code"] == 1
        assert old.stop() == 0
        old.process = None
        assert not client.job(both)["attempts"] and f"job {orphan}" in new.cli("node", "list").stdout
    finally:
        (old.folder / "go").touch()
    assert client.wait(both, timeout=60)["state"] == "succeeded"
    assert new.restart().client().job(one)["exit_code"] == 1


@pytest.mark.parametrize("fault", ["deleted", "log deleted", "replaced", "overwritten"])
def test_nothing_is_acknowledged_into_a_database_that_is_gone(serve, tmp_path, fault):
    server = serve(None, ONE_GPU)
    token, database, backup = server.client().create_token()["token"], server.home / "fairgpu.db", tmp_path / "backup"
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as db:
        db.execute("VACUUM INTO ?", (str(backup),))
    job = server.client().submit(["true"], hold=True)["id"]
    match fault:
        case "deleted":
            database.unlink()
        case "log deleted":
            (server.home / "fairgpu.db-wal").unlink()
        case "replaced":
            backup.rename(database)
        case "overwritten":
            shutil.copyfile(backup, database)
    assert str(database) in refusal(server, token)
    server.stop()
    client = server.start().client()
    assert [each["id"] for each in client.jobs()] == [job] * (fault == "log deleted")
    assert len(client.tokens()) == (fault != "deleted")


@pytest.mark.parametrize("watched", [True, False], ids=["server up", "server down"])
def test_an_attempt_whose_folder_is_deleted_runs_once_and_can_be_stopped(server, watched):
    client = server.client()
    ends, stays = running(server, waiter(server, status=7)), running(server, waiter(server, "never"))
    if not watched:
        server.kill()
    delete(server.home / "attempts")
    (server.folder / "go").touch()
    if not watched:
        server.start()
    assert client.wait(ends, timeout=60)["exit_code"] == 7
    eventually(lambda: b"tick" in b"".join(client.logs(stays)))
    client.cancel(stays)
    assert [(each["outcome"], each["exit_code"]) for each in client.wait(stays, 60)["attempts"]] == [("cancelled", 143)]
    assert starts(server) == [ends, stays]


def test_an_attempt_that_left_no_trace_is_lost_and_not_started_again(server):
    job = running(server, waiter(server, requeue=False))
    server.kill()
    (server.folder / "go").touch()
    eventually((server.home / "attempts/1.1/exit").exists)
    shutil.rmtree(server.home / "attempts/1.1")
    ended = server.start().client().wait(job, timeout=60)
    assert ("was deleted" in ended["reason"], starts(server)) == (True, [job])


@pytest.mark.parametrize("reboot", [True, False], ids=["reboot", "supervisor killed"])
def test_an_attempt_that_dies_unseen_is_charged_while_it_could_have_run(server, reboot):
    job = running(server, waiter(server, requeue=False))
    server.kill()
    claim = server.home / "attempts/1.1/claim"
    supervisor = int(records.read(claim)["session"])
    processes = [supervisor, *map(int, Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split())]
    os.kill(supervisor, signal.SIGKILL)
    os.killpg(processes[1], signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, processes)))
    died = time.time()
    if reboot:
        claim.write_bytes(records.encode(records.read(claim) | {"boot": "an-earlier-boot"}))
    (attempt,) = server.start().client().wait(job, timeout=60)["attempts"]
    restart = datetime.fromisoformat(server.log.split()[0].removeprefix("time=")).timestamp()
    assert attempt["outcome"] == "lost"
    # A job can outlive its supervisor, but not its machine.
    assert (datetime.fromisoformat(attempt["end"]).timestamp() < (died + restart) / 2) == reboot


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/var/lib/fairgpu", None),
        ("/people/ada/.local/state/fairgpu", "nfs4"),
        ("/people/ada/scratch/fairgpu", None),
        ("/peoples", None),
        ("/lab share/fairgpu", "cifs"),
        ("/remote/fairgpu", "fuse.anything"),
        ("/merged/fairgpu", None),
    ],
)
def test_network_file_systems_are_known(tmp_path, path, kind):
    (tmp_path / "mounts").write_text(
        "/dev/sda1 / ext4 rw 0 0\nauto /people autofs rw 0 0\nfiler:/people /people nfs4 rw 0 0\n"
        "/dev/sdb /people/ada/scratch xfs rw 0 0\n//filer/lab /lab\\040share cifs rw 0 0\n"
        "ada@filer:/data /remote fuse.anything rw 0 0\n/a:/b /merged fuse.mergerfs rw 0 0\n"
    )
    (tmp_path / "link").symlink_to(path)
    assert mounts.network_kind(tmp_path / "link", tmp_path / "mounts") == kind


def test_sqlite_is_refused_on_nfs_and_the_remedy_works(tmp_path):
    table = tmp_path / "mounts"
    table.write_text(f"/dev/sda1 / ext4 rw 0 0\nfiler:/people {tmp_path}/nfs nfs rw 0 0\n")
    server = Server(tmp_path, home=tmp_path / "nfs/state/fairgpu", program=with_mounts(table))
    refused = server.cli("serve", *server.options)
    assert refused.returncode == 2 and "is on nfs" in refused.stderr and not server.home.exists()
    subprocess.run(refused.stderr.split("`")[1].replace("/LOCAL/DISK", str(tmp_path)), shell=True, check=True)
    with closing(server.start()):
        assert server.cli("run", "true").returncode == 0


def with_mounts(table):
    patch = f"mounts.network_kind.__defaults__ = (pathlib.Path({str(table)!r}),)"
    run = "runpy.run_module('fairgpu', run_name='__main__')"
    return [sys.executable, "-c", f"import pathlib, runpy; from fairgpu.server import mounts; {patch}; {run}"]
