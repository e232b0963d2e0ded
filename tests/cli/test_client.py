"""The Python client against a real server."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import fairgpu
from tests.support.server import Server


def test_a_job_from_submission_to_its_output(server, tmp_path):
    with fairgpu.Client(home=server.home) as client:
        code = "import os; print(os.getcwd(), os.environ['A'])"
        job = client.submit([sys.executable, "-c", code], cwd=tmp_path, env={"A": "b"}, min_runtime="20m", memory="1M")
        assert (job["min_runtime"], job["memory"]) == (1200, 1 << 20)
        assert b"".join(client.logs(job["id"], follow=True)) == f"{tmp_path} b\n".encode()
        assert client.wait(job["id"])["state"] == "succeeded"

        endless = client.submit(["sleep", "600"])
        with pytest.raises(TimeoutError):
            client.wait(endless["id"], timeout=0.1)
        with pytest.raises(fairgpu.NotFound):
            client.job(99)
        with pytest.raises(fairgpu.BadInput, match=r"limit|large"):
            client.submit(["true"], env={"HUGE": "x" * (32 << 20)})
        assert [job["id"] for job in client.jobs(live=True)] == [endless["id"]]


def test_threads_share_a_client(server):
    client = server.client()
    client.drain(client.nodes()[0]["name"])
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda n: client.submit(["true"], name=f"n{n}"), range(40)))
    assert [job["name"] for job in jobs] == [f"n{n}" for n in range(40)]
    assert len({job["id"] for job in jobs}) == 40


def test_a_home_too_long_for_a_socket_address_and_a_restart(tmp_path):
    server = Server(tmp_path / ("deep" * 40)).start()
    try:
        client = server.client()
        assert client.info()["fake_gpus"]
        server.kill()
        with pytest.raises(fairgpu.Unavailable, match="fairgpu serve"):
            client.info()
        server.start()
        assert client.jobs() == []
    finally:
        server.close()


def test_each_submission_takes_the_environment_as_it_is_then(server, monkeypatch):
    client = server.client()
    for value in ("one", "two"):
        monkeypatch.setenv("SEED", value)
        job = client.wait(client.submit(["printenv", "SEED"])["id"], 60)["id"]
        assert b"".join(client.logs(job)).decode() == f"{value}\n"
