"""A server under a low `ulimit -n`."""

import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

from tests.support.server import FAIRGPU, Server
from tests.support.waiting import eventually


def limited(soft, hard):
    return ["sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh", *FAIRGPU]


def flood(server, stack, callers):
    address = urlsplit(server.url)
    return [stack.enter_context(socket.create_connection((address.hostname, address.port))) for _ in range(callers)]


def test_a_low_soft_limit_is_raised_and_jobs_get_the_usual_one(serve):
    server = serve(None, ("--fake-gpus", "1", "--port", "0"), program=limited(64, 4096))
    with ExitStack() as stack:
        flood(server, stack, 300)
        assert server.cli("run", "sh", "-c", "ulimit -Sn").stdout == "1024\n"
    assert "must wait" not in server.log


def test_a_low_hard_limit_is_told_of_once_and_fails_no_job(serve):
    server = serve(None, ("--fake-gpus", "1", "--port", "0"), program=limited(64, 64))
    client, wait = server.client(), f"until [ -e {server.folder}/go ]; do sleep 0.5; done"
    array = client.submit(["sh", "-c", wait], gpus=0.01, array="1-45")["id"]
    try:
        eventually(lambda: "open files" in str(client.job(array + 45)), timeout=60)
        with ExitStack() as stack:
            flood(server, stack, 300)
            eventually(lambda: "must wait" in server.log)
        assert client.wait(client.cancel(array + 1)["id"], 60)["state"] == "cancelled"
    finally:
        (server.folder / "go").touch()
    client.wait(array, 60)
    assert [len(client.job(array + task)["attempts"]) for task in range(1, 46)] == [1] * 45
    assert "Traceback" not in server.log and server.log.count("must wait") == 1


def test_a_hopeless_limit_is_refused(tmp_path):
    refused = Server(tmp_path, program=limited(30, 30)).cli("serve", "--fake-gpus", "1")
    assert refused.returncode == 2 and "ulimit -Hn" in refused.stderr
