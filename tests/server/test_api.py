"""The HTTP API of one real server: tokens, the shape of replies, and bad input. test_roles.py has the roles."""

import json
import random
import re
import socket
from contextlib import closing, suppress

import pytest
from pydantic import TypeAdapter

from fairgpu import Client, wire
from fairgpu.api import bodies
from fairgpu.api.bodies import JobBody
from fairgpu.api.routes import budgets
from fairgpu.client.address import Local
from fairgpu.errors import Forbidden
from tests.support.routes import ROUTES
from tests.support.server import Server
from tests.support.waiting import eventually

CONFIG = """
budgets:
  language:
    share: 1
    managers: [ada]
    budgets: {pretraining: {share: 1, members: [bo]}, evaluation: {share: 1}}
  vision: {share: 1}
"""
JOB = {"command": ["true"], "budget": "vision"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("api"), CONFIG, ("--fake-gpus", "8", "--port", "0"))) as server:
        yield server.start()


def token_of(server, user):
    return server.client().create_token(user=user)["token"]


def test_waiting_and_running_jobs_have_the_declared_shape_too(server):
    client = server.client()
    first = client.submit(["sleep", "600"], budget="vision", timeout="2h")["id"]
    second = client.submit(["true"], budget="language/evaluation", gpus=8)["id"]
    replies = {list[wire.Job]: client.jobs(live=True), wire.Why: client.why(second)}
    for job in (second, first):
        client.wait(client.cancel(job)["id"], timeout=60)
    for model, reply in replies.items():
        assert TypeAdapter(model).validate_json(json.dumps(reply), strict=True) == reply


def test_a_header_is_no_identity(server):
    assert server.http("GET", "/v1/info", token="", headers={"X-Forwarded-For": "uid:0"})[0] == 401


def test_a_token_works_until_it_expires_or_is_revoked(server):
    brief, revoked = server.client().create_token(user="cy", lifetime=1), server.client().create_token(user="cy")
    eventually(lambda: server.http("GET", "/v1/info", token=brief["token"])[0] == 401)
    cy = Client(server.url, revoked["token"])
    assert (cy.info()["user"], cy.info()["admin"]) == ("cy", False)
    assert [token["id"] for token in cy.tokens()] == [revoked["id"]]
    cy.revoke_token(revoked["id"])
    with pytest.raises(Forbidden, match="revoked"):
        cy.info()


def test_members_spend_and_managers_divide(server):
    ada, bo, eve = (Client(server.url, token_of(server, user)) for user in ("ada", "bo", "eve"))
    job = bo.wait(bo.submit(["echo", "mine"])["id"], timeout=60)
    assert (job["user"], job["budget"], b"".join(bo.logs(job["id"]))) == ("bo", "language/pretraining", b"mine\n")
    assert [len(bo.jobs(user="bo", budget=path)) for path in ("language", "Language", "lang", "%")] == [1, 0, 0, 0]
    with pytest.raises(Forbidden, match="not a member"):
        eve.submit(["true"], budget="language/pretraining")
    assert ada.set_budget("language/evaluation", share=5, reason="test")["applied"]
    for user, path, change in [
        (ada, "language", {"share": 5}),
        (ada, "language", {"managers": ["eve"]}),
        (ada, "vision", {"members": ["ada"]}),
        (ada, "new", {"share": 1}),
        (bo, "language/pretraining", {"share": 5}),
    ]:
        with pytest.raises(Forbidden, match="may not change"):
            user.set_budget(path, reason="test", **change)


def test_no_change_is_recorded_without_a_reason(server):
    for reason in ({}, {"reason": " "}):
        status, answer = server.http("PATCH", "/v1/budgets/vision", {"share": 7, **reason})
        assert status == 400 and "say why" in answer["error"]
    version = server.client().set_budget("vision", purpose="To be undone", reason="test")["version"]
    server.http("POST", f"/v1/budget-history/{version}/undo", {"reason": " "})
    assert server.http("GET", "/v1/budget-history")[1][0]["reason"] == f"undo of version {version}"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--budget", "visoin"], "Did you mean 'vision'"),
        (["--budget", "language"], "is divided"),
        (["--budget", "vision", "--gpus", "9"], "can never fit"),
        (["--budget", "vision", "--min-runtime", "9h"], "above the cap"),
        (["--budget", "vision", "--min-runtime", "90"], "needs a unit"),
    ],
)
def test_a_bad_job_is_refused_with_status_2_and_changes_nothing(server, options, words):
    before = [job["id"] for job in server.client().jobs()]
    result = server.cli("submit", *options, "true")
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
    assert [job["id"] for job in server.client().jobs()] == before


@pytest.mark.parametrize(
    ("body", "words"),
    [
        pytest.param(b"[" * 100_000, "deep nesting", id="deep"),
        pytest.param(b'{"gpus": ' + b"9" * 10_000 + b"}", "huge numbers", id="huge"),
        pytest.param(b" " * (2 << 20) + b"{}", "limit of 2 MiB", id="large"),
        (b'{"command": ["\xff"]}', "UTF-8"),
        (b'{"command": ', "JSON"),
        (JOB | {"gpu": 1}, "gpu is not a known field"),
        (JOB | {"nodes": 1.5}, "nodes must be a whole number"),
        (JOB | {"timeout": 0}, "timeout must be at least 0.001 seconds"),
        (JOB | {"retries": 1001}, "retries must be at most 1000"),
        (JOB | {"cwd": "relative"}, "cwd must be an absolute path"),
        (JOB | {"command": ["a\0b"]}, "command.0 must be text"),
        (JOB | {"command": [""]}, "command must begin with the program"),
        (JOB | {"image": "torch"}, "leave out --image"),
        (JOB | {"secrets": ["hf"]}, "leave out --secret"),
        (JOB | {"signal": "STOP"}, "not a signal"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(server, body, words):
    status, reply = server.http("POST", "/v1/jobs", body)
    assert 400 <= status < 500 and words in reply["error"]


def test_an_unknown_route_is_named(server):
    assert server.http("GET", "/v1/job") == (404, {"error": "there is no route GET '/v1/job': see /openapi.json"})


def test_several_jobs_are_cancelled_all_or_none(server):
    client, token = server.client(), token_of(server, "cy")
    running = client.submit(["sleep", "600"], budget="vision", gpus=8)["id"]
    queued = server.http("POST", "/v1/jobs", JOB, token=token)[1]["id"]
    assert server.http("POST", "/v1/jobs/cancel", {"ids": [queued, running]}, token=token)[0] == 403
    assert server.http("POST", "/v1/jobs/cancel", {"ids": [queued, 10**6]})[0] == 404
    assert client.job(queued)["state"] == "queued"
    _, (first, second) = server.http("POST", "/v1/jobs/cancel", {"ids": [running, queued, running]})
    assert (first["state"], second["state"], second["attempts"]) == ("stopping", "cancelled", [])
    client.wait(running, timeout=60)


def test_a_job_without_gpus_claims_a_cpu(server):
    client = server.client()
    jobs = [client.submit(**JOB, **options) for options in ({"gpus": 0}, {"gpus": 0, "cpus": 0.5}, {})]
    assert [client.wait(job["id"], timeout=60)["cpus"] for job in jobs] == [1, 0.5, 0]


def test_a_body_that_is_not_declared_as_json_is_told_so(server):
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # what `curl -d` sends
    assert "Content-Type: application/json" in server.http("POST", "/v1/jobs", JOB, headers=form)[1]["error"]


def test_endless_headers_are_cut_off(server):
    with Local(str(server.home)).connect(30) as connection:
        with suppress(ConnectionError):
            connection.sendall(b"GET /v1/info HTTP/1.1\r\nX: " + b"x" * (4 << 20))
            connection.shutdown(socket.SHUT_WR)
        assert b"limit of 1 MiB" in connection.recv(4096)


def test_undecodable_bytes_in_a_command_reach_the_job(server):
    client = server.client()
    job = client.wait(client.submit(["echo", "caf\udce9"], budget="vision")["id"], timeout=60)
    assert (job["command"], b"".join(client.logs(job["id"]))) == (["echo", "caf\udce9"], b"caf\xe9\n")


def test_odd_input_is_never_a_server_error(serve):
    server = serve("budgets: {vision: {share: 1}}")
    node = server.client().nodes()[0]["name"]
    server.client().drain(node)  # so that none of these commands runs
    texts = ["", "\0", "\ud800", "\udcff", "a\nb", "../..", "%s{0}", "é" * 5000]
    values = [*texts, -1, 0, 1e-9, 2**63, 10**400, 1e308, float("nan"), float("inf"), True, None, [], {}]
    lists, mappings = [[text] for text in texts], [pair for text in texts for pair in ({text: "x"}, {"x": text})]
    nested = {"command": lists, "members": lists, "env": mappings, "secrets": lists}
    requests = [
        (method, path, base | {field: value})
        for method, path, model, base in [
            ("POST", "/v1/jobs", bodies.JobBody, JOB),
            ("PATCH", "/v1/budgets/vision", budgets.BudgetBody, {"share": 2, "reason": "test"}),
            ("PUT", "/v1/budgets", budgets.TreeBody, {"text": "budgets: {vision: {share: 3}}"}),
            ("POST", f"/v1/nodes/{node}/drain", bodies.DrainBody, {}),
            ("POST", "/v1/tokens", bodies.TokenBody, {}),
        ]
        for field in [*model.model_fields, "\ud800"]
        for value in nested.get(field, values)
    ]
    words = ["", "-1", "nan", "1e400", "9" * 30, "9" * 5000, "%00", "%ff", "%ed%a0%80", "%0a", "..%2f..", "a//b"]
    for word in words:
        for route, (_, _, *body) in ROUTES.items():
            if "{" in route and "resume" not in route:
                requests.append((*re.sub(r"{\w+}", word, route).split(), *body))
        requests += [
            ("GET", f"/queue?{key}={word}", None) for key in ("search", "user", "budget", "page", "show", "until")
        ]
        requests += [("GET", f"/jobs/1?{key}={word}", None) for key in ("attempt", "rank")]
        requests += [
            ("GET", f"/v1/jobs?{key}={word}", None) for key in ("live", "user", "budget", "limit", "search", "cursor")
        ]
        requests += [("GET", f"/v1/jobs/1/logs?attempt=1&{key}={word}", None) for key in ("rank", "offset", "wait")]
    random.Random(0).shuffle(requests)
    for request in requests:
        assert server.http(*request)[0] < 500, (ascii(request)[:200], server.log[-3000:])
    assert all(line.startswith("time=") and "level=error" not in line for line in server.log.splitlines())
    server.restart()
    assert server.client().jobs() and server.client().budgets() and server.client().tokens()


@pytest.mark.parametrize("field", ["env", "inherited_env"])
@pytest.mark.parametrize(("name", "value"), [("", "x"), ("A=B", "x"), ("A\0", "x"), ("A", "x\0"), ("A", "\ud800")])
def test_a_bad_variable_is_named(field, name, value):
    with pytest.raises(ValueError, match=re.escape(f" {name!r}, which must")):
        JobBody.model_validate({"command": ["true"], field: {"GOOD": "caf\udce9", name: value, "EMPTY": ""}})
