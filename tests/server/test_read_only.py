"""No GET route, page or dry run changes the server's memory or gives the next step anything to commit."""

import json
import socket
import threading
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import AsyncMock

import pytest
from fastapi.routing import iter_route_contexts

from fairgpu import web
from fairgpu.api.app import create_app
from fairgpu.budgets import requests
from fairgpu.budgets.proposals import Give
from fairgpu.config.sign_in import SignIn
from fairgpu.executors.base import LogChunk
from fairgpu.server.http_server import HttpServer
from fairgpu.snapshots.store import SnapshotStore
from fairgpu.units import DAY, HOUR, MINUTE
from tests.faults.simulation.memory import portrait
from tests.support.budgets import EVALUATION, VIDEO, Office
from tests.support.recount import check_indexes

VALUES = {
    "{id}": range(1, 11),
    "{action}": ["edit", "grant", "request", "add"],
    "{digest}": ["0" * 64],
    "{name}": ["icon.svg"],
}
# This test has no preview, snapshot or link to sign in with.
REFUSED = {"/v1/previews/{id}", "/budgets/previews/{id}", "/v1/snapshots/{digest}", "/sign-in"}


def busy_office(folder):
    """It has ended, running, queued, held and dependent jobs, an array, a grant, a request and a window."""
    office = Office(folder / "fairgpu.db")
    executor = office.executor
    executor.inherits_env, executor.check, executor.read_log = False, lambda _: None, lambda *_: LogChunk(b"", 0, 0)
    executor.receive = AsyncMock(side_effect=lambda spec, _: spec)
    executor.snapshots = SnapshotStore(folder / "snapshots")
    office.end(office.submit(budget=VIDEO), status=1)
    running = office.submit(gpus=3, budget=VIDEO)
    office.wait(MINUTE)
    for options in ({"gpus": 4}, {"gpus": 2}, {"hold": True}, {"after": (str(running),)}, {"array": "0-2", "gpus": 2}):
        office.submit(budget=EVALUATION, **options)
    office.change(Give(VIDEO, 5, HOUR))
    office.do(lambda lab: requests.ask(lab.budgets, office.admin, VIDEO, 9, None, "a deadline"))
    office.do(lambda lab: lab.windows.add(office.admin, [], office.clock.time + DAY, HOUR, "a new driver"))
    office.wait(MINUTE)
    return office


@pytest.fixture
def served(tmp_path):
    office, done = busy_office(tmp_path), threading.Event()
    app = create_app(office.controller, False, SignIn(), None)
    web.install(app)
    with socket.socket(socket.AF_UNIX) as listener, closing(office.store):
        listener.bind(address := f"\0{tmp_path.name}-{id(office)}")
        listener.listen()
        thread = threading.Thread(target=HttpServer(app, listener, None, done.is_set).run)
        office.controller.start()
        thread.start()

        def call(path, body=None):
            with closing(HTTPConnection("localhost")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(address)
                headers = {"Content-Type": "application/json"}
                connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
                with connection.getresponse() as response:
                    response.read()
                    return response.status

        yield office.controller, app, call
        done.set()
        thread.join()
        office.controller.stop()


def test_reading_changes_nothing(served):
    controller, app, call = served

    def look(lab):
        check_indexes(lab.scheduler)
        pools = lab.scheduler.pools.values()
        lines = [{job.id: line.wait for job, line in pool.queue.line_of.items()} for pool in pools]
        return repr((portrait(lab), lines, dict(lab.tokens), lab.budgets.requests)), controller.commits

    def status(path, body=None):
        found = call(path, body)
        assert controller.read(look).result(30) == before, f"{path} changed something"
        return found

    before = controller.read(look).result(30)
    templates = {route.path for route in iter_route_contexts(app.routes) if "GET" in (route.methods or ())}
    assert {"/", "/metrics", "/v1/jobs/{id}/why"} <= templates
    for template in sorted(templates):
        key = next((key for key in VALUES if key in template), "{}")
        statuses = [status(template.replace(key, str(value)) + "?attempt=1") for value in VALUES.get(key, [""])]
        assert max(statuses) < 500 and (200 in statuses or template in REFUSED), (template, statuses)
    assert status("/v1/jobs?live=true&fold=true") == 200
    for options in ({"gpus": 1}, {"gpus": 4}, {"gpus": 2, "min_runtime": 0}, {"array": "0-3"}, {"after": ["2"]}):
        assert status("/v1/jobs", {"command": ["train"], "budget": VIDEO, "dry_run": True, **options}) == 200
