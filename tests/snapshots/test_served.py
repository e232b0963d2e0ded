"""Snapshots through a real server."""

import hashlib
import os
from contextlib import closing
from pathlib import Path

import pytest

from fairgpu import Client
from fairgpu.errors import BadInput, FairgpuError, NotFound
from fairgpu.snapshots import store
from fairgpu.snapshots.pack import pack
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("snapshots"), options=("--fake-gpus", "1", "--port", "0"))) as server:
        yield server.start()


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train").write_text(f"#!/bin/sh\n# {tmp_path}\necho first | tee -a result; wc -l <result; exit 1")
    (tmp_path / "code/train").chmod(0o755)
    return tmp_path / "code"


def archives(server):
    return {path: path.stat().st_ino for path in server.home.glob(f"snapshots/{'?' * 32}/*")}


def test_every_attempt_runs_the_code_as_it_was_and_finds_what_the_last_one_wrote(server, code):
    client = server.client()
    blocker = client.submit(["sleep", "300"])["id"]
    (code / "weights").write_bytes(os.urandom(3 << 20))  # more than any other request may have
    result = server.cli("submit", "--snapshot", "--retries", 1, "--output", "%j.out", "./train", cwd=code)
    job, uploaded = int(result.stdout), archives(server)
    twin = client.submit(["true"], snapshot=True, cwd=code)["id"]
    assert archives(server) == uploaded
    (code / "train").write_text("half an edit")
    server.restart()
    client.cancel(blocker)
    assert client.wait(twin, 60)["state"] == "succeeded"
    client.wait(job, 60)
    assert b"".join(client.logs(job)).decode() == (code / f"{job}.out").read_text() == "first\n1\nfirst\n2\n"
    folder = client.job(job)["folder"]
    assert folder in result.stderr and folder == f"{server.home}/work/{job}/files"
    assert Path(folder, "result").read_text() == "first\nfirst\n"
    assert not (code / "result").exists()


def test_nobody_can_run_or_find_the_snapshot_of_another(server, code):
    ada, bo = (server.client().create_token(user=name)["token"] for name in ("ada", "bo"))
    Client(server.url, ada).submit(["true"], snapshot=True, cwd=code)
    digest = pack(str(code)).digest
    assert server.http("GET", f"/v1/snapshots/{digest}", token=ada)[0] == 200
    assert server.http("GET", f"/v1/snapshots/{digest}", token=bo)[0] == 404
    assert server.http("POST", "/v1/jobs", {"command": ["true"], "snapshot": digest}, token=bo)[0] == 404


def test_a_bad_upload_is_refused_and_leaves_nothing(server, code):
    before, path = archives(server), f"/v1/snapshots/{hashlib.sha256().hexdigest()}"
    assert "match its digest" in server.http("PUT", path, pack(str(code)).compressed())[1]["error"]
    assert "gzip" in server.http("PUT", path, b"plain text")[1]["error"]
    assert "may hold 256M" in server.http("PUT", path, b"", headers={"Content-Length": str(1 << 40)})[1]["error"]
    assert archives(server) == before


def test_an_oversized_folder_is_bad_input_and_the_state_folder_is_never_taken(server, code):
    os.truncate(code / "train", 1 << 30)
    result = server.cli("submit", "--snapshot", "true", cwd=code)
    assert (result.returncode, "'train' (1G)" in result.stderr) == (2, True)
    assert server.cli("run", "--snapshot", "ls", cwd=server.folder).stdout == "server.log\n"


def put(snapshots, user, packed):
    data = packed.compressed()
    with snapshots.draft(user, len(data)) as draft:
        draft.write(data)
        snapshots.keep(draft, packed.digest)
    return len(data)


def test_a_disk_that_refuses_an_upload_is_named(tmp_path, code):
    with closing(Server(tmp_path / "server")) as server:
        client = server.start().client()
        (tmp_path / "server/home/snapshots").touch()
        with pytest.raises(FairgpuError, match="cannot store the snapshot"):
            client._transport.request("PUT", f"/snapshots/{'0' * 64}", {}, b"x", {})


def test_each_user_has_a_total_that_counts_uploads_under_way(tmp_path, code, monkeypatch):
    snapshots, packed = store.SnapshotStore(tmp_path / "store"), pack(str(code))
    put(snapshots, "ada", packed)
    monkeypatch.setattr(store, "MAX_PER_USER", 2 * store.LEAST)
    with snapshots.draft("ada", 60), pytest.raises(BadInput, match="limit"), snapshots.draft("ada", 60):
        pass
    with snapshots.draft("ada", 60):
        put(snapshots, "bo", packed)


def test_a_snapshot_goes_a_while_after_its_last_use(tmp_path, code):
    snapshots, packed = store.SnapshotStore(tmp_path / "store"), pack(str(code))
    for user in ("running", "asked", "done"):
        put(snapshots, user, packed)
        os.utime(snapshots.path(user, packed.digest), (0, 0))
    snapshots.hold("asked", packed.digest)
    snapshots.sweep([("running", packed.digest)])
    snapshots.sweep([])
    assert snapshots.hold("running", packed.digest) == snapshots.hold("asked", packed.digest)
    with pytest.raises(NotFound):
        snapshots.hold("done", packed.digest)
