"""`fairgpu forward`, and who may open either WebSocket."""

import json
import random
import socket
import sys

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from fairgpu import Client, FairgpuError
from fairgpu.client.address import Local
from fairgpu.client.sockets import open_socket
from fairgpu.client.transport import Transport
from tests.server.test_tls import certificate
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

# Answers once the request has ended, with its attempt and the request.
ECHO = """
import os, socket, sys
listener = socket.create_server((sys.argv[1], int(sys.argv[2])), family=socket.AF_INET6 if ":" in sys.argv[1] else 2)
print(listener.getsockname()[1])
while True:
    with listener.accept()[0] as peer:
        peer.sendall(os.environ["FAIRGPU_ATTEMPT"].encode() + peer.makefile("rb").read())
"""


def echo_job(client, host="127.0.0.1", **options):
    job = client.submit([sys.executable, "-c", ECHO, host, str(reserved_port())], **options)["id"]
    return job, int(eventually(lambda: b"".join(client.logs(job))))


def ask(port, request):
    with socket.create_connection(("127.0.0.1", port), 60) as peer:
        try:
            peer.sendall(request)
            peer.shutdown(socket.SHUT_WR)
            return peer.makefile("rb").read()
        except OSError:
            return b""


def test_it_carries_connections_and_follows_a_requeue(lab, terminal):
    client = lab.client()
    job, port = echo_job(client, min_runtime=0)
    forward = terminal(lab, "forward", job, port)
    local = int(forward.expect(r"http://127.0.0.1:(\d+)\s")[1])
    large = random.Random(1).randbytes(3 << 20)
    assert ask(local, large) == b"1" + large
    rival = client.submit(["sleep", "600"], gpus=2)["id"]
    forward.expect("is queued")
    assert ask(local, b"x") == b""
    forward.expect(f"Cannot forward: job {job} is queued")
    client.cancel(rival)
    eventually(lambda: ask(local, b"x") == b"2x")
    late = terminal(lab, "forward", job, port)
    late.expect("Forwarding")
    client.cancel(job)
    assert (forward.status(), late.status()) == (0, 0)
    late.expect("was cancelled")
    assert "Attempt 2 starts" not in late.text


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.2"])
def test_only_the_jobs_own_ports_are_reached(lab, host):
    client, transport = lab.client(), Transport(Local(str(lab.home)))
    (job, port), (_, of_another_job) = echo_job(client, host), echo_job(client)
    with open_socket(transport, f"/jobs/{job}/ports/{port}") as own:
        own.send(b"")
        assert own.recv(60) == b"1"
    with socket.create_server(("127.0.0.1", 0)) as ours:
        for other in (ours.getsockname()[1], of_another_job, reserved_port()):
            with pytest.raises(FairgpuError, match=f"job {job} does not listen on port {other}. It listens on {port}$"):
                open_socket(transport, f"/jobs/{job}/ports/{other}")
        if host != "0.0.0.0":
            with socket.create_server(("127.0.0.1", port)), pytest.raises(FairgpuError, match="outside job"):
                open_socket(transport, f"/jobs/{job}/ports/{port}")
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_only_the_owner_gets_in_and_never_a_browser(lab):
    admin = lab.client()
    ada, bo = (admin.create_token(user=user) for user in ("ada", "bo"))
    owner = Client(lab.url, ada["token"])
    (job, port), shell = echo_job(owner), owner.submit(["sh"], terminal=True)["id"]
    of_admin = admin.create_token()["token"]

    def opened(path, token, **headers):
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        return connect(f"ws{lab.url[4:]}/v1/jobs/{path}", additional_headers=headers, proxy=None)

    def status(path, token, **headers):
        try:
            with opened(path, token, **headers):
                return 101
        except InvalidStatus as error:
            assert list(json.loads(error.response.body)) == ["error"]
            return error.response.status_code

    for path in (f"{shell}/terminal", f"{job}/ports/{port}"):
        assert [status(path, token) for token in (None, "fg_unknown", bo["token"], of_admin)] == [401, 401, 403, 403]
        assert [status(path, ada["token"], Origin=site) for site in ("https://example.org", lab.url)] == [403, 403]
        assert status(path, ada["token"]) == 101
    assert status("999999/terminal", ada["token"]) == 404

    with opened(f"{shell}/terminal", ada["token"]) as rude, pytest.raises(ConnectionClosed, match="send keys"):
        rude.send('{"rows": -1}')
        while True:
            rude.recv(60)
    with opened(f"{shell}/terminal", ada["token"]) as revoked, pytest.raises(ConnectionClosed, match="revoked"):
        admin.revoke_token(ada["id"])
        for _ in range(100):
            revoked.recv(60)


def test_both_work_over_tls(serve, terminal, tmp_path):
    cert, key = certificate(tmp_path, "lab")
    server = serve(options=("--fake-gpus", "2", "--port", "0", "--tls-cert", cert, "--tls-key", key))
    token = server.client().create_token()["token"]
    env = {"FAIRGPU_URL": server.url, "FAIRGPU_TOKEN": token, "FAIRGPU_CA_FILE": str(cert)}
    shell = terminal(server, "shell", **env)
    job, port = echo_job(server.client())
    forward = terminal(server, "forward", job, port, **env)
    shell.attached()
    assert shell.run("echo ${FAIRGPU_TOKEN-none}") == "none"
    large = random.Random(1).randbytes(1 << 20)
    assert ask(int(forward.expect(r"http://127.0.0.1:(\d+)\s")[1]), large) == b"1" + large
