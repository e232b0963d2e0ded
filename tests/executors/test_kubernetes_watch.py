"""Watches and calls against an API server that is overloaded or broken, which the test cluster never is."""

import asyncio
import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from fairgpu.executors.kubernetes import watch
from fairgpu.executors.kubernetes.api import TRIES, Api, ApiError, Endpoint
from tests.support.exporter import Exporter

JOBS = "/apis/batch/v1/jobs"


def thing(version):
    return {"metadata": {"resourceVersion": version, "uid": "u", "name": "a"}}


def listing(version):
    return json.dumps({"items": [thing(version)], **thing(version)}).encode()


def refusal(code, **headers):
    return lambda handler: handler.send(b'{"message": "not now"}', code, **headers)


def stream(*events, lasts=0):
    def reply(handler):
        time.sleep(lasts)
        handler.send(b"".join(json.dumps({"type": kind, "object": it}).encode() + b"\n" for kind, it in events))

    return reply


@pytest.fixture
def server():
    server = Exporter()
    server.script = []

    def reply(handler):
        step = server.script.pop(0) if server.script else server.hang
        step(handler) if callable(step) else handler.send(step)

    server.reply = reply
    server.endpoint = Endpoint(server.url.removesuffix("/{node}"), {"trust_env": False, "verify": False})
    yield server
    server.close()


@pytest.fixture
def sleeps(monkeypatch):
    """The waits that were asked for. Each takes only a moment."""
    asked, sleep = [], asyncio.sleep

    async def note(seconds):
        asked.extend([seconds] if seconds else [])
        await sleep(min(seconds, 0.02))

    monkeypatch.setattr(asyncio, "sleep", note)
    return asked


def follow(server, *script):
    """Return what the mirror was told, and the version from which each request watched. A list has None."""
    server.script, told = list(script), []

    async def run():
        api = Api(server.endpoint, "lab")
        followed = watch.Watch(
            api,
            JOBS,
            lambda it, deleted: told.append((it["metadata"]["resourceVersion"], deleted)),
            told.append,
            lambda: told.append(followed.stale),
        )
        task = asyncio.create_task(followed.follow())
        async with asyncio.timeout(60):
            while len(server.paths) <= len(script):
                await asyncio.wait([task], timeout=0.01)
        task.cancel()
        await asyncio.wait([task])
        await api.close()

    asyncio.run(run())
    assert {urlsplit(path).path for path in server.paths} == {JOBS}
    return told, [dict(parse_qsl(urlsplit(path).query)).get("resourceVersion") for path in server.paths]


def test_a_watch_resumes_with_growing_delays_and_is_stale_until_it_has_caught_up(server, sleeps, monkeypatch):
    clock = SimpleNamespace(now=0)  # By the real one, a watch that was closed at once may seem to have lasted.
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(watch, "STALE_AFTER", 0.01)

    def lasting(handler):
        clock.now += 0.6
        stream(("DELETED", thing("4")))(handler)

    told, versions = follow(
        server,
        listing("1"),
        stream(("ADDED", thing("2")), ("BOOKMARK", thing("3")), ("ERROR", {"code": 500, "message": "etcd"})),
        refusal(429, **{"Retry-After": "40"}),
        refusal(503),
        stream(),  # as from a proxy that closes every watch
        b"<html>\n",
        lasting,
    )
    assert versions == [None, "1", "3", "3", "3", "3", "3", "4"]
    assert told == [("1", False), {"u": "a"}, ("2", False), "etcd", ("4", True), None]
    assert sleeps[1] > 40 and sleeps[0] < sleeps[2] <= sleeps[3] <= sleeps[4] < 40


def test_only_a_version_that_is_of_no_use_makes_it_list_again(server, sleeps, monkeypatch):
    monkeypatch.setattr(watch, "STALE_AFTER", 60)
    expired = stream(("ERROR", {"code": 410, "message": "too old"}))
    restored = stream(("ERROR", {"code": 504, "message": "Timeout: Too large resource version: 6, current: 2"}))
    script = listing("1"), expired, refusal(500), listing("5"), refusal(410), listing("6"), restored, listing("2")
    told, versions = follow(server, *script)
    assert versions == [None, "1", None, None, "5", None, "6", None, "2"]
    assert told == [each for version in "1562" for each in ((version, False), {"u": "a"})]
    assert sleeps == sorted(sleeps) and sleeps[-1] >= 4 * watch.FIRST_DELAY  # a list that works is no reason to hurry


def test_a_silent_watch_is_stale(server, monkeypatch):
    monkeypatch.setattr(watch, "RENEW", 0)
    monkeypatch.setattr(watch, "STALE_AFTER", 0.01)
    told, _ = follow(server, listing("1"), stream(lasts=0.3))
    assert told[2:4] == [f"its watch on {JOBS} is late", None]


def test_every_call_waits_as_long_as_it_is_told_to(server, sleeps):
    busy = refusal(429, **{"Retry-After": "7"})

    async def run():
        api = Api(server.endpoint, "lab")
        server.script = [busy, busy, b'{"made": true}']
        assert await api.create({}) == {"made": True}
        for call, script in [
            (lambda: api.get("a"), [busy] * TRIES),
            (lambda: api.bind("a", "u", "n"), [refusal(503, **{"Retry-After": "7"})]),  # It may have taken effect.
            (lambda: anext(api.log("a", "job", None, True)), [busy]),
            (lambda: api.socket("a", "exec"), [busy, b"{}", busy] * (TRIES // 2)),
        ]:
            server.script = script
            with pytest.raises(ApiError):
                await call()
            assert not script
        await api.close()

    server._server.RequestHandlerClass.do_POST = lambda it: (
        it.rfile.read(int(it.headers["Content-Length"])),
        it.do_GET(),
    )
    server._server.RequestHandlerClass.protocol_version = "HTTP/1.1"
    asyncio.run(run())
    assert len(sleeps) == 4 + 2 * TRIES and min(sleeps) >= 7
