"""A submission in plain `application/json` takes a short cut through FastAPI, which must change no reply."""

import json
from contextlib import closing

from fairgpu.client.address import Local
from tests.support.server import http_connection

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


def test_the_other_middleware_applies_to_a_submission(serve):
    with closing(http_connection(Local(str(serve().home)))) as connection:
        connection.request("POST", "/v1/jobs", json.dumps(GOOD), {"Content-Type": "application/json"})
        reply = connection.getresponse()
    assert (reply.status, reply.getheader("X-Content-Type-Options")) == (201, "nosniff")
