"""Every route, with every role."""

import json
from contextlib import closing
from functools import cache
from unittest.mock import MagicMock

import pytest
from pydantic import TypeAdapter

from fairgpu import Client, web
from fairgpu.api.app import create_app
from fairgpu.config.sign_in import SignIn
from tests.support.routes import ASK, BUDGET, CONFIG, HIDDEN, JOB, PUBLIC, REASON, ROUTES, USERS
from tests.support.server import Server
from tests.support.waiting import eventually


def routes_of(router):
    for route in router.routes:
        included = getattr(route, "original_router", None)  # newer FastAPIs keep included routers whole
        yield from routes_of(included) if included else [route]


web.install(app := create_app(MagicMock(), False, SignIn(), None))
OF_HTTP = [route for route in routes_of(app) if hasattr(route, "methods")]  # tests/shell has the WebSockets
DECLARED = {f"{method} {route.path_format}": route for route in OF_HTTP for method in route.methods - {"HEAD"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("roles"), CONFIG, ("--fake-gpus", "8", "--port", "0"))) as server:
        client = server.start().client()
        server.tokens = {role: client.create_token(user=role)["token"] for role in USERS} | {"anonymous": ""}
        server.member = Client(server.url, server.tokens["member"])
        client.wait(server.member.submit(**JOB)["id"], timeout=60)
        yield server


def finish(server, preview):
    """Only two may run at once."""
    eventually(lambda: server.http("GET", f"/v1/previews/{preview['id']}")[1]["state"] != "running", timeout=60)
    return preview["id"]


@cache
def finished_preview(server):
    return finish(server, server.client().start_preview(BUDGET, share=2))


def target(server, route):
    """The route's path, for something that nobody has acted on yet."""
    admin, path = server.client(), route.split()[1]
    makers = {
        "/static/{name}": lambda: "dashboard.js",
        "/snapshots/{digest}": lambda: "0" * 64,
        "/jobs/{id}": lambda: 1,
        "/budgets/{path}": lambda: BUDGET,
        "/budgets/{action}": lambda: f"grant?budget={BUDGET}",
        "/nodes/{name}": lambda: admin.nodes()[0]["name"],
        "/tokens/{id}": lambda: server.member.create_token()["id"],
        "/maintenance/{id}": lambda: admin.add_maintenance(delay="1000d", duration="1m")["id"],
        "/grants/{id}": lambda: admin.grant(**ASK)["grant"]["id"],
        "/requests/{id}": lambda: server.member.request_share(**ASK)["id"],
        "/previews/{id}": lambda: finished_preview(server),
        "/budget-history/{version}": lambda: admin.set_budget(BUDGET, purpose="To be undone", **REASON)["version"],
    }
    if route in ("POST /v1/jobs/{id}/hold", "PATCH /v1/jobs/{id}"):
        makers["/jobs/{id}"] = lambda: server.member.submit(**JOB, hold=True)["id"]
    if path.endswith("/resubmit"):
        makers["/jobs/{id}"] = lambda: admin.cancel(server.member.submit(**JOB, hold=True)["id"])["id"]
    if path.endswith("/archive"):  # the held jobs of other routes would stand in its way
        for job in admin.jobs(live=True):
            admin.wait(admin.cancel(job["id"])["id"], timeout=60)
    if path == "/sign-in":
        return server.http("POST", "/v1/sign-in")[1]["url"].removeprefix(server.url)
    for pattern, make in makers.items():
        if pattern in path:
            return path.replace(pattern, f"{pattern.rpartition('/')[0]}/{make()}") + "?attempt=1" * ("/logs" in path)
    return path


def test_the_table_covers_every_route():
    assert set(ROUTES) == set(DECLARED), "add it to tests/support/routes.py"


@pytest.mark.parametrize("route", ROUTES)
def test_who_may_use_it_and_the_shape_of_its_reply(server, route):
    allowed, success, body = (*ROUTES[route], None)[:3]
    path = target(server, route)

    def call(token):
        remote = {"X-Forwarded-For": "192.0.2.1"}  # or /metrics would be open to us, being on this machine
        return server.http(route.split()[0], path, body, token, remote)

    if allowed != PUBLIC:
        assert call("fg_unknown")[0] == 401
    for role in sorted(PUBLIC - allowed):
        status, reply = call(server.tokens[role])
        assert status == (401 if role == "anonymous" else 404 if route in HIDDEN else 403), (role, reply)
        assert list(reply) == ["error"] if isinstance(reply, dict) else b"</html>" in reply
    for turn, role in enumerate(sorted(allowed)):
        path = target(server, route) if turn else path
        status, reply = call(server.tokens[role])
        assert status == success, (role, reply)
        if route == "POST /v1/previews":
            finish(server, reply)
        if status < 400 and (model := getattr(DECLARED[route], "response_model", None)):
            valid = TypeAdapter(model).validate_json(json.dumps(reply), strict=True)
            assert valid == reply  # unknown keys would have been dropped
    if route.endswith("/drain"):
        server.http("POST", path.replace("/drain", "/resume"))
