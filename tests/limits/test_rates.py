"""Requests a second, open requests and the server's time. The limits are set low, so that no test depends on speed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fairgpu import Client, Unavailable
from fairgpu.api import rate_limits
from fairgpu.api.rate_limits import Bucket, Rate
from fairgpu.client import transport
from tests.support.waiting import eventually

JOB = {"command": ["x"], "hold": True}
QUEUE = "/v1/jobs?live=true&limit=100000"


def test_a_bucket_gives_its_burst_and_then_its_rate():
    bucket, spent = Bucket(Rate(10, 50)), 0
    for tick in range(100_000, 120_000):
        if not bucket.wait(now := tick / 1000):
            bucket.spend(1, now)
            spent += 1
    assert spent == pytest.approx(50 + 20 * 10, abs=1)
    bucket.spend(100, 120)
    assert bucket.wait(120) == pytest.approx(10, abs=0.1)


def test_a_script_that_submits_flat_out_is_never_refused():
    bucket = Bucket(rate_limits.REQUESTS)
    for number in range(30_000):
        now = 100 + number / 2000
        assert not bucket.wait(now)
        bucket.spend(1, now)


@pytest.fixture(scope="module")
def server(capped):
    """Nothing refills while a test runs. A test that is not about a limit stays far within it."""
    rates = {"REQUESTS": (1e-4, 300), "FAILED_SIGN_INS": (1e-4, 5), "ROUTE_TIME": (1e-6, 0.1), "USER_TIME": (1e-6, 5)}
    changes = [f"rate_limits.{name} = rate_limits.Rate{rate}" for name, rate in rates.items()]
    return capped("; ".join(changes))


def test_requests_are_counted_for_each_user(server):
    replies = [server.http("GET", "/v1/info", token="as-ada") for _ in range(303)]
    assert [status for status, _ in replies[:300]] == [200] * 300
    assert replies[-1][0] == 429 and "ada has passed the limit" in replies[-1][1]["error"]
    assert server.http("POST", "/v1/jobs", JOB, "as-ada")[0] == server.http("GET", "/queue", token="as-ada")[0] == 429
    assert Client(server.url, "as-bo").jobs(user="ada") == []


def test_failed_sign_ins_do_not_lock_out_others_at_that_address(server):
    statuses = [server.http("GET", "/v1/info", token="wrong")[0] for _ in range(8)]
    assert statuses[:5] == [401] * 5 and statuses[-1] == 429
    assert server.http("GET", "/v1/info", token="as-bo")[0] == 200


def test_costly_reads_sent_at_once_stop_only_that_users_use_of_that_route(server):
    id = Client(server.url, "as-cy").submit(**JOB, array="1-3000")["id"]
    with ThreadPoolExecutor(30) as threads:
        replies = list(threads.map(lambda _: server.http("GET", QUEUE, token="as-cy"), range(30)))
    refused = [reply["error"] for status, reply in replies if status == 429]
    assert 15 <= len(refused) < 30 and "limit on the server's time" in refused[0]
    assert server.http("GET", QUEUE, token="as-di")[0] == 200
    assert server.http("GET", f"/v1/jobs/{id}", token="as-cy")[0] == 200
    assert server.http("POST", f"/v1/jobs/{id}/cancel", token="as-cy")[0] == 200


@pytest.mark.parametrize("path", ["/v1/report", "/v1/export", "/v1/jobs"])
def test_work_in_other_threads_is_counted_too(server, path):
    Client(server.url, "as-bo").submit(**JOB, array="1-300")
    replies = (server.http("GET", path, token=f"as-{path[4:]}") for _ in range(250))
    assert "server's time" in next(reply["error"] for status, reply in replies if status == 429)


def test_a_loop_of_costly_changes_holds_up_only_its_own_user(capped):
    server = capped("rate_limits.SCHEDULER_TIME = rate_limits.Rate(1e-9, 1e-9); rate_limits.FREE_TIME = 0")
    array = server.http("POST", "/v1/jobs", JOB | {"array": "1-300"}, "as-ada")[1]["id"]
    status, reply = server.http("PATCH", f"/v1/jobs/{array}", {"priority": 1}, "as-ada")
    assert status == 429 and "ada has passed the limit on the server's time" in reply["error"]
    assert server.client().job(array)["priority"] == 0
    assert server.http("POST", "/v1/jobs", JOB | {"array": "1-3"}, "as-bo")[0] == 201
    assert server.http("POST", "/v1/jobs", JOB, "as-ada")[0] == 201


def test_long_polls_are_limited_and_never_keep_their_user_from_cancelling(capped):
    server = capped("rate_limits.MAX_OPEN = 40")
    id = Client(server.url, "as-eve").submit(**JOB)["id"]
    with ThreadPoolExecutor(45) as threads:
        polls = [threads.submit(server.http, "GET", f"/v1/jobs/{id}?wait=60", token="as-eve") for _ in range(45)]
        eventually(lambda: sum(poll.done() for poll in polls) == 5)
        assert server.http("POST", f"/v1/jobs/{id}/cancel", token="as-eve")[0] == 200
    assert sorted(poll.result()[0] for poll in polls) == [200] * 40 + [429] * 5
    assert server.http("GET", "/v1/info", token="as-eve")[0] == 200


def test_the_client_waits_and_neither_loses_nor_doubles_a_job(capped, monkeypatch):
    server, pauses = capped("rate_limits.REQUESTS = rate_limits.Rate(4, 8)"), []
    wait = transport._wait_as_told
    monkeypatch.setattr(transport, "_wait_as_told", lambda *arguments: pauses.append(arguments) or wait(*arguments))
    client, ids = Client(server.url, "as-ada"), []
    eventually(lambda: ids.extend(client.submit(**JOB)["id"] for _ in range(6)) or pauses, timeout=60)
    assert sorted(job["id"] for job in server.client().jobs()) == ids


def test_the_client_says_why_it_waits_and_gives_up_in_the_end(server, monkeypatch, caplog):
    while server.http("GET", "/v1/info", token="as-flo")[0] == 200:
        pass
    monkeypatch.setattr(transport.time, "sleep", (slept := []).append)
    with pytest.raises(Unavailable, match="flo has passed the limit"):
        Client(server.url, "as-flo").info()
    assert sum(slept) == transport.RATE_LIMIT_WAIT
    assert len(caplog.messages) == 1 and "is waiting: flo has passed the limit" in caplog.messages[0]
