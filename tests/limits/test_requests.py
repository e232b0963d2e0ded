"""Past each limit on a request the refusal is clear, and the server lives on within its cap on memory and CPU time."""

import asyncio
import json
import select
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from fairgpu import Client
from fairgpu.api.connections import Protocol
from fairgpu.client.address import Local
from tests.support.waiting import eventually

JOB = {"command": ["x"], "hold": True}
POST = b"POST /v1/jobs HTTP/1.1\r\nAuthorization: Bearer as-ada\r\nContent-Type: application/json\r\n"
KEYS = {f"{number:x}": 1 for number in range(200_000)}


@pytest.fixture(scope="module")
def server(capped):
    return capped()


def connect(server, data=b""):
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), 60)
    with suppress(ConnectionError):
        connection.sendall(data)
    return connection


def refusal(connection):
    """The status and the message."""
    with closing(connection), connection.makefile("rb") as reply:
        status = int(reply.readline().split()[1])
        headers = dict(line.lower().split(b":", 1) for line in iter(reply.readline, b"\r\n"))
        assert (status == 429) == (b"retry-after" in headers)
        return status, json.loads(reply.read(int(headers[b"content-length"])))["error"]


def tree(depth):
    return "budgets: " + "{a: {share: 1, budgets: " * (depth - 1) + "{a: {share: 1}}" + "}}" * (depth - 1)


BODIES = {
    "many bad words": ("POST /v1/jobs", {"command": [1] * 10**6}, "command.0 must be text"),
    "many bad members": ("PATCH /v1/budgets/default", {"members": [1] * 10**6}, "members"),
    "many bad ids": ("POST /v1/jobs/cancel", {"ids": [[]] * 100_000}, "ids.0 must be a whole number"),
    "many variables": ("POST /v1/jobs", JOB | {"env": KEYS}, "limit of 10,000 keys"),
    "many fields": ("POST /v1/jobs", JOB | KEYS, "limit of 10,000 keys"),
    "name": ("POST /v1/jobs", JOB | {"name": "x" * 129}, "at most 128 characters"),
    "reason": ("POST /v1/nodes/x/drain", {"reason": "x" * 1001}, "at most 1000 characters"),
    "array": ("POST /v1/jobs", JOB | {"array": "0-999999999"}, "may have 20,000 tasks"),
    "dependencies": ("POST /v1/jobs", JOB | {"after": ["1"] * 1001}, "at most 1000 entries"),
    "dependencies in all": ("POST /v1/jobs", JOB | {"after": [*"123456"], "array": "1-9000"}, "than 50,000 in all"),
    "depth": ("PUT /v1/budgets", {"text": tree(9)}, "8 levels"),
    "depth by path": ("PATCH /v1/budgets/" + "a/" * 8 + "a", {"share": 1, "reason": "x"}, "a/a"),
    "budget's name": ("PATCH /v1/budgets/" + "a" * 64, {"share": 1, "reason": "x"}, "63"),
    "budgets": (
        "PUT /v1/budgets",
        {"text": "budgets:\n a: &a {share: 1}" + "".join(f"\n b{n}: *a" for n in range(5000))},
        "5,000",
    ),
    "listing": ("GET /v1/jobs?limit=100001", None, "at most 100000"),
    "long poll": ("GET /v1/jobs/1?wait=61", None, "at most 60 seconds"),
}


@pytest.mark.parametrize("case", BODIES)
def test_a_body_past_a_limit(server, case):
    route, body, words = BODIES[case]
    data = body and json.dumps(body, separators=(",", ":")).encode()
    status, reply = server.http(*route.split(), data, "as-admin")
    assert 400 <= status < 500 and words in reply["error"] and len(reply["error"]) < 1000
    assert server.client().jobs() == []


CHUNK = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
RAW = {
    "chunks": (POST + b"Transfer-Encoding: chunked\r\n\r\n" + CHUNK * 40, 413, "limit of 2 MiB"),
    "a false length": (POST + b"Content-Length: 99999999999\r\n\r\n" + b" " * (3 << 20), 413, "limit of 2 MiB"),
    "a long header": (POST + b"X: " + b"x" * (2 << 20), 431, "limit of 1 MiB"),
    "many headers": (POST + b"X: x\r\n" * 200 + b"\r\n", 431, "limit of 200 headers"),
    "endless trailers": (POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + b"X: x\r\n" * 200, 431, "200 headers"),
    "a long URL": (b"GET /" + b"x" * 70_000 + b" HTTP/1.1\r\n\r\n", 400, "limit of 64 KiB"),
}


@pytest.mark.parametrize("case", RAW)
def test_bytes_past_a_limit(server, case):
    data, status, words = RAW[case]
    found, message = refusal(connect(server, data))
    assert found == status and words in message


def test_tokens(server):
    client = Client(server.url, "as-bo")
    first, *_ = [client.create_token() for _ in range(100)]
    assert "limit of 100 tokens" in server.http("POST", "/v1/tokens", token="as-bo")[1]["error"]
    client.revoke_token(first["id"])
    assert client.create_token()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("submit --array 0-999999999 x", "may have 20,000 tasks"),
        ("submit huge.sh", "limit of 512K"),
        ("budget apply /dev/zero --reason x", "limit of 1M"),
        ("import huge.sh --out out", "limit of 1G"),
        ("submit --snapshot x", "256M"),
    ],
)
def test_the_command_line_refuses_within_its_own_cap(server, tmp_path, arguments, words):
    with (tmp_path / "huge.sh").open("w") as file:
        file.write("#!/bin/sh\n#SBATCH -G1\n")
        file.truncate(8 << 30)
    result = server.cli(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 2 and words in result.stderr


def test_a_small_file_is_read_without_the_memory_that_its_limit_would_take(server, tmp_path):
    (tmp_path / "jobs.csv").write_text("id,submit,gpus,duration\n1,0,1,60\n")
    assert server.cli("import", "jobs.csv", "--out", "out", cwd=tmp_path).returncode == 0


def test_a_full_queue_is_one_users_alone(capped):
    server = capped("from fairgpu.controller.jobs import submitting; submitting.MAX_JOBS_PER_USER = 50")
    ada = Client(server.url, "as-ada")
    first = ada.submit(**JOB, array="1-50")
    assert "limit of 50 unfinished jobs" in server.http("POST", "/v1/jobs", JOB, "as-ada")[1]["error"]
    assert server.http("POST", "/v1/jobs", JOB, "as-bo")[0] == 201
    ada.cancel(f"{first['id']}_1")
    assert ada.submit(**JOB)


@pytest.fixture(scope="module")
def strict(capped):
    files = "resource.setrlimit(resource.RLIMIT_NOFILE, (120, 120))"
    files += "; from fairgpu.executors.local import launcher_client as c; c._SOFT_FILES = c._HARD_FILES = 120"
    return capped(f"connections.REQUEST_TIMEOUT = 2; connections.MAX_ARRIVING = 1 << 20; {files}")


def test_slow_senders_are_dropped_and_long_polls_are_not(strict):
    id = strict.client().submit(**JOB)["id"]
    poll = connect(strict, b"GET /v1/jobs/%d?wait=60 HTTP/1.1\r\nAuthorization: Bearer as-ada\r\n\r\n" % id)
    head, body, silent, blank = (connect(strict, d) for d in (POST, POST + b"Content-Length: 9\r\n\r\n{", b"", b"\r\n"))
    for connection in (head, body):
        assert refusal(connection) == (408, "the request did not arrive within the limit of 2 s: send it again")
    with poll, silent, blank:
        assert silent.recv(9) == blank.recv(9) == b""
        strict.client().cancel(id)
        assert b" 200 " in poll.recv(99)


def test_a_reply_that_is_never_read_is_dropped(strict):
    id = strict.client().submit(["x" * 100_000] * 9, hold=True)["id"]
    with Local(str(strict.home)).connect(60) as connection:
        connection.sendall(b"GET /v1/jobs/%d HTTP/1.1\r\n\r\n" % id)
        (hang_up := select.poll()).register(connection, select.POLLRDHUP)
        assert hang_up.poll(60_000)


def test_a_tls_connection_that_was_closed_twice_is_left_alone():
    """asyncio takes its transport apart, and an error in the sweep would stop the server."""
    loop = asyncio.new_event_loop()
    with closing(loop):
        tls = asyncio.sslproto.SSLProtocol(loop, asyncio.Protocol(), ssl.create_default_context(), None)
        connection = SimpleNamespace(scheme="https", transport=tls._get_app_transport())
        connection.transport.close()
        connection.transport.close()
        assert Protocol.drop_if_slow(connection, 0) is None


def test_one_address_cannot_take_every_connection(strict):
    with ExitStack() as held:
        waiting = b"GET /v1/jobs/%d?wait=2 HTTP/1.1\r\nAuthorization: Bearer as-ada\r\n\r\n"
        waiting %= strict.client().submit(**JOB)["id"]
        for _ in range(60):  # an answered connection is kept, however slow this test is
            held.enter_context(connect(strict, waiting))
        assert refusal(connect(strict)) == (429, "this address has reached the limit of 60 connections: close some")
        assert strict.client().info()
    assert Client(strict.url, "as-ada").info()


def test_unfinished_requests_hold_little_memory(strict):
    part = POST + b"Content-Length: 2000000\r\n\r\n" + b" " * 1_200_000
    status, message = refusal(connect(strict, part))
    assert status == 429 and "1 MiB of unfinished requests" in message
    large = JOB | {"env": dict.fromkeys("ABCDEFG", "x" * 100_000)}
    for _ in range(3):  # what was held has been given back
        eventually(lambda: strict.http("POST", "/v1/jobs", large, "as-ada")[0] == 201)
    assert "level=error" not in strict.log
