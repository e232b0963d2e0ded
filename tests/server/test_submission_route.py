"""A submission in plain `application/json` takes a short cut through FastAPI, which must change no reply."""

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
