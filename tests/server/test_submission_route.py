"""A submission in plain `application/json` takes a short cut through FastAPI, which must change no reply."""

import json
import socket

GOOD = {"command": ["true"], "hold": True}
BAD = [
    ({}, {}),
    ({"command": "true", "gpus": -1, "colour": "red"}, {}),
    (GOOD | {"saves": "often", "pool": [], "env": {"A=": ""}}, {}),
    (GOOD | {"signal": "STOP"}, {}),
    (GOOD | {"env": {"A": "a" * ((128 << 10) - 2)}}, {}),
    (GOOD, {"Idempotency-Key": "k" * 129}),
    (GOOD, {"Idempotency-Key": ""}),
    ({}, {"Idempotency-Key": "k" * 129}),
    ({}, {"Authorization": "Bearer unknown"}),
    (["true"], {}),
]


def test_the_short_cut_answers_as_fastapi_does(serve):
    server = serve()

    def both_ways(body, headers):
        kinds = "application/json", "application/json; charset=utf-8"
        return [server.http("POST", "/v1/jobs", body, headers=headers | {"Content-Type": kind}) for kind in kinds]

    for body, headers in BAD:
        short, usual = both_ways(body, headers)
        assert short == usual
        assert 400 <= short[0] < 500
    short, usual = both_ways(GOOD, {"Idempotency-Key": "once"})
    assert short == usual
    assert (short[0], short[1]["id"]) == (201, 1)


def test_a_reply_arrives_in_one_piece_with_the_security_headers(serve):
    body = json.dumps(GOOD).encode()
    head = b"POST /v1/jobs HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(serve().home / "server.sock"))
        for id in range(1, 21):
            peer.sendall(head + body)
            headers, _, reply = peer.recv(1 << 16).partition(b"\r\n\r\n")
            assert b"x-content-type-options: nosniff" in headers
            assert json.loads(reply)["id"] == id
