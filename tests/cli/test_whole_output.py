"""`run` gives every byte, or says that it has not."""

import subprocess
import sys
from contextlib import closing

import pytest

from fairgpu.executors.local.supervision import log_writer, records
from tests.support.server import FAIRGPU, Server
from tests.support.waiting import eventually

SIZE = 80 << 20  # This is more than a log holds.
FLOOD = ["head", "-c", str(SIZE), "/dev/zero"]
# Its `run` renews no lease, as if it had been suspended.
SILENT = "from fairgpu.client import reader; reader.RENEW_EVERY = 1e6; from fairgpu.cli import main; main()"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("output"))) as server:
        yield server.start()


def run(server, name, *words, program=FAIRGPU):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([*program, "run", "--name", name, *words], env=server.env, cwd=server.folder, **pipes)
    jobs = eventually(lambda: [job for job in server.client().jobs() if job["name"] == name])
    return process, jobs[-1]["id"]


def test_a_job_waits_for_a_slow_reader_and_not_for_one_that_is_gone(server):
    client = server.client()
    # A job waits only a few seconds for its reader to appear, and on a busy machine that can take longer.
    script = f'until [ -e "$0/attempts/$FAIRGPU_JOB_ID.1/{records.READER}" ]; do sleep 0.05; done; exec "$@"'
    flood = ["sh", "-c", script, server.home, *FLOOD]
    runs = [run(server, "slow", *flood), run(server, "gone", *flood), run(server, "tasks", "--array", "0-1", *flood)]
    (slow, waiting), (gone, abandoned), (array, _) = runs
    silent, unheld = run(server, "silent", *FLOOD, program=[sys.executable, "-c", SILENT])
    assert client.wait(unheld, 120)["state"] == "succeeded"
    assert client.job(waiting)["state"] == client.job(abandoned)["state"] == "running"

    gone.stdout.close()
    assert client.wait(abandoned, 120)["state"] == "succeeded"
    for process, size in ((slow, SIZE), (array, 2 * SIZE)):
        data = process.communicate(timeout=120)[0]
        assert (process.returncode, len(data), data.count(0)) == (0, size, size)
    data, said = silent.communicate(timeout=120)
    assert silent.returncode == 1 and data.count(0) == len(data) < SIZE
    assert b"has a gap: %d bytes" % (SIZE - len(data)) in said
    gone.stderr.close()
    assert gone.wait(60) == 141

    logs = server.cli("logs", "-f", unheld, text=False)
    assert logs.stdout.count(0) == len(logs.stdout) and b"has a gap" in logs.stderr
    assert all(piece.count(0) == len(piece) for piece in client.logs(unheld))


def test_a_new_job_waits_a_while_for_its_reader_to_appear(tmp_path, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    monkeypatch.setattr(log_writer, "LEAD", 10)
    log = log_writer.Log(str(tmp_path))
    log.write(bytes(10))
    monkeypatch.setattr("time.monotonic", lambda: log_writer.FIRST_LEASE - 1)
    assert log.is_ahead_of_reader()
    monkeypatch.setattr("time.monotonic", lambda: log_writer.FIRST_LEASE + 1)
    assert not log.is_ahead_of_reader()


def test_the_lines_of_an_inner_job_do_not_speak_for_the_outer(server):
    inner = "printf 'fairgpu: sa'; sleep 0.5; printf 'ved\\nfairgpu: requeue'; sleep 0.5; printf ' it\\nfairgpu: done'"
    client = server.client()
    id = client.submit([*FAIRGPU, "run", "sh", "-c", inner], env={"FAIRGPU_HOME": str(server.home)}, cwd=server.folder)[
        "id"
    ]
    assert client.wait(id, 120)["attempts"][0]["saved"] is None
    expected = f"fairgpu: saved (job {id + 1})\nfairgpu: requeue it\nfairgpu: done (job {id + 1})"
    assert b"".join(client.logs(id)).decode().endswith(expected)
