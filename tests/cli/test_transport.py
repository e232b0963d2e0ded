"""The client against a scripted peer on loopback, for the failures that a real server does not produce on demand."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fairgpu import BadInput, Client, Conflict, FairgpuError, Forbidden, NotFound, Unavailable

JOB = {"id": 1, "state": "queued", "ended": None, "attempts": []}
INFO = {"fake_gpus": False, "cluster": False}
HANG_UP = b""


def reply(status, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data)


class Peer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path.endswith("/v1/info"):  # Every submission begins with this question.
            self.wfile.write(reply(200, INFO))
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append({"path": self.path, "headers": self.headers, "body": body, "from": self.client_address})
        answer = self.server.script.pop(0)
        self.wfile.write(answer)
        self.close_connection = not answer.endswith((b"}", b"]"))

    do_POST = do_GET


@pytest.fixture
def peer():
    with ThreadingHTTPServer(("127.0.0.1", 0), Peer) as server:
        server.script, server.seen, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *[(status, BadInput) for status in (400, 413, 422)],
        (409, Conflict),
        (404, NotFound),
        (401, Forbidden),
        (403, Forbidden),
        (503, Unavailable),
        (500, FairgpuError),
    ],
)
def test_statuses_become_errors(peer, status, kind):
    peer.script = [reply(status, {"error": "the cause"})]
    with pytest.raises(FairgpuError, match=r"^the cause$") as raised:
        Client(peer.url).jobs()
    assert type(raised.value) is kind


@pytest.mark.parametrize(
    "answer",
    [
        reply(200, b"<html>hello</html>"),
        reply(200, {"status": "ok"}),
        reply(200, [1, 2]),
        reply(200, b"[" * 100_000),
        reply(404, b"Not found"),
        reply(404, {"detail": "Not found"}),
        reply(302, b""),
        b"220 mail ready\r\n",
    ],
    ids=lambda answer: answer[:60],
)
def test_another_kind_of_server_is_named_as_such(peer, answer):
    peer.script = [answer]
    with pytest.raises(FairgpuError, match="does not answer like a fairgpu server"):
        Client(peer.url).jobs()


def test_a_broken_submission_is_repeated_with_the_same_key(peer):
    peer.script = [HANG_UP, reply(201, JOB)[:-5], reply(502, b"Bad gateway"), reply(201, JOB), reply(201, JOB)]
    client = Client(peer.url)
    assert client.submit(["true"]) == JOB
    client.submit(["true"])
    *first, second = [request["headers"]["Idempotency-Key"] for request in peer.seen]
    assert len(first) == 4
    assert len(set(first)) == 1
    assert second not in first


def test_a_submission_that_stays_unconfirmed_says_so(peer, monkeypatch):
    monkeypatch.setattr("fairgpu.client.client.RESUBMIT_FOR", 0)
    peer.script = [HANG_UP, HANG_UP]
    with pytest.raises(Unavailable, match="may have been queued"):
        Client(peer.url).submit(["true"])


def test_the_connection_is_kept_and_replaced_when_the_server_drops_it(peer):
    peer.script = [reply(200, []), reply(200, []), HANG_UP, reply(200, [])]
    client = Client(peer.url)
    assert [client.jobs() for _ in range(3)] == [[], [], []]
    a, b, c, d = [request["from"] for request in peer.seen]
    assert a == b == c != d


def test_the_token_goes_in_the_header_and_not_to_the_job(peer, monkeypatch):
    monkeypatch.setenv("FAIRGPU_URL", f"{peer.url}/gpus/")
    monkeypatch.setenv("FAIRGPU_TOKEN", "secret\r\n")
    peer.script = [reply(201, JOB)]
    Client().submit(["true"])
    (request,) = peer.seen
    assert (request["path"], request["headers"]["Authorization"]) == ("/gpus/v1/jobs", "Bearer secret")
    assert "inherited_env" not in json.loads(request["body"])


def test_names_stay_inside_their_part_of_the_url(peer):
    peer.script = [reply(404, {"error": "no"}), reply(200, [])]
    with pytest.raises(NotFound):
        Client(peer.url).resume("a b?c#é\r\n")
    Client(peer.url).jobs(user="x&limit=1")
    assert [r["path"] for r in peer.seen] == [
        "/v1/nodes/a%20b%3Fc%23%C3%A9%0D%0A/resume",
        "/v1/jobs?user=x%26limit%3D1",
    ]


@pytest.mark.parametrize(
    "url",
    ["127.0.0.1:1", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://[::1", "http://a b", "http://a..b"],
)
def test_bad_urls(url):
    with pytest.raises(BadInput, match="FAIRGPU_URL"):
        Client(url)


@pytest.mark.parametrize(("url", "token"), [("http://ada:secret@127.0.0.1", ""), ("http://127.0.0.1", "secret\nx")])
def test_refusals_do_not_repeat_secrets(url, token):
    with pytest.raises(BadInput, match="FAIRGPU_TOKEN") as raised:
        Client(url, token)
    assert "secret" not in str(raised.value)


def test_a_command_must_be_a_list(peer):
    with pytest.raises(BadInput, match="list of words"):
        Client(peer.url).submit("python train.py")
