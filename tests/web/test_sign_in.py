"""Links, cookies, the trusted proxy, and the checks on Origin and Host."""

import getpass
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from fairgpu import Client
from fairgpu.api.identity import SignedOut
from fairgpu.api.routes.tokens import Link, Links
from fairgpu.config import parse_config
from fairgpu.errors import BadInput
from tests.support.server import Server
from tests.support.waiting import eventually

CONFIG = """
sign_in:
  hosts: [GPUs.test]
  admins: [ada]
  proxy: {header: X-Forwarded-User, addresses: [127.0.0.2]}
"""


def ask(site, method, path, source="127.0.0.1", **headers):
    with closing(HTTPConnection(urlsplit(site.url).netloc, source_address=(source, 0))) as connection:
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


def follow(site, token, **headers):
    return ask(site, "GET", site.link(token).removeprefix(site.url), **headers)


def cookie_of(site, token):
    return follow(site, token).getheader("Set-Cookie").partition(";")[0]


def test_the_cookie_is_hidden_from_scripts_and_secure_under_tls(site):
    plain, encrypted = (follow(site, site.token("bo"), X_Forwarded_Proto=scheme) for scheme in ("http", "https"))
    assert {"HttpOnly", "SameSite=lax"} <= set(plain.getheader("Set-Cookie").split("; "))
    assert ["Secure" in reply.getheader("Set-Cookie") for reply in (plain, encrypted)] == [False, True]


def test_a_link_expires():
    links = Links()
    with pytest.raises(SignedOut):
        links.spend(links.add(Link("bo", "", expires=10), now=0), now=10)


def test_a_session_ends_with_its_token_or_by_signing_out(site):
    client = site.client()
    token = client.create_token(user="bo")
    kept, left, unused = cookie_of(site, token["token"]), cookie_of(site, token["token"]), site.link(token["token"])
    assert ask(site, "DELETE", "/v1/sign-in", Cookie=left, Origin=site.url).status == 204
    assert [ask(site, "GET", "/", Cookie=cookie).status for cookie in (kept, left)] == [200, 401]
    client.revoke_token(token["id"])
    orphan = kept.partition("=")[0] + "=." + kept.partition(".")[2]
    assert [ask(site, "GET", "/", Cookie=cookie).status for cookie in (kept, orphan)] == [401, 401]
    assert ask(site, "GET", unused.removeprefix(site.url)).status == 403

    brief = client.create_token(user="cy", lifetime="1h")
    cookie_of(site, brief["token"])
    assert [each["expires"] for each in Client(site.url, brief["token"]).tokens()] == [brief["expires"]] * 2


@pytest.mark.parametrize("second_user", ["bo", "cy"])
def test_signing_in_again_ends_the_browsers_earlier_session(site, second_user):
    first = cookie_of(site, site.token("bo"))
    assert ask(site, "GET", "/sign-in?code=spent", Cookie=first).status == 401
    assert ask(site, "GET", "/", Cookie=first).status == 200
    second = follow(site, site.token(second_user), Cookie=first).getheader("Set-Cookie").partition(";")[0]
    assert [ask(site, "GET", "/", Cookie=cookie).status for cookie in (first, second)] == [401, 200]
    assert ask(site, "DELETE", "/v1/sign-in", Cookie=second, Origin=site.url).status == 204
    assert [ask(site, "GET", "/", Cookie=cookie).status for cookie in (first, second)] == [401, 401]


def test_errors_are_pages_except_where_programs_call(site):
    cookie = cookie_of(site, site.token("bo"))
    pages = dict.fromkeys(["GET /nowhere", "GET /v1x", "GET /budgets/nothing", "GET /static/none.js"], 404)
    for call, status in (pages | {"POST /queue": 405, "GET /budgets?since=ever": 400}).items():
        reply = ask(site, *call.split(), Cookie=cookie)
        assert (reply.status, "Go to the overview" in reply.text) == (status, True), call
        assert "default-src 'none'" in reply.getheader("Content-Security-Policy")
    for call in ("GET /v1", "GET /v1/nowhere", "POST /metrics", "POST /healthz"):
        assert ask(site, *call.split(), Cookie=cookie).text.startswith('{"error":"there is no route'), call


def test_a_session_cannot_be_turned_into_something_that_outlives_it(site):
    cookie = cookie_of(site, site.token("bo"))
    for path in ("/v1/tokens", "/v1/sign-in", "/v1/jobs"):
        assert ask(site, "POST", path, Cookie=cookie, Origin=site.url).status == 403
    assert site.http("GET", "/v1/info", token=cookie.partition("=")[2])[0] == 401


@pytest.mark.parametrize("by", ["cookie", "proxy"])
def test_a_browser_changes_things_only_from_our_own_pages(site, by):
    who = {"Cookie": cookie_of(site, site.token("ada"))} if by == "cookie" else {"X_Forwarded_User": "ada"}
    path = f"/v1/nodes/{site.client().nodes()[0]['name']}/resume"
    origins = [{}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": site.url}]
    assert [ask(site, "POST", path, "127.0.0.2", **who, **origin).status for origin in origins] == [403, 403, 403, 200]


def test_the_header_counts_only_from_the_proxy(site):
    assert '"user":"bo","admin":false' in ask(site, "GET", "/v1/info", "127.0.0.2", X_Forwarded_User="bo").text
    assert ask(site, "GET", "/v1/info", X_Forwarded_User="bo", X_Forwarded_For="127.0.0.2").status == 401
    assert ask(site, "GET", "/v1/info", "127.0.0.2").status == 401
    assert ask(site, "GET", "/v1/info", "127.0.0.2", X_Forwarded_User="ada, bo").status == 403


def test_an_email_address_names_a_user_only_in_our_domain_and_never_the_servers_own(tmp_path):
    config = "sign_in: {admins: [ada], proxy: {header: X-Forwarded-Email, domain: Lab.test, addresses: [127.0.0.2]}}"
    with closing(Server(tmp_path, config, ("--fake-gpus", "1", "--port", "0"))) as site:
        site.start()

        def info(address):
            return ask(site, "GET", "/v1/info", "127.0.0.2", X_Forwarded_Email=address, X_Forwarded_User="1087")

        assert '"user":"ada","admin":true' in info("ada@LAB.test").text
        assert '"user":"Ada","admin":false' in info("Ada@lab.test").text
        others = ["ada", "@lab.test", "ada@else.test", "ada@x.lab.test", "ada@lab.test.x", "ada@x@lab.test"]
        assert {info(address).status for address in [*others, "k8s:ml@lab.test", f"{getpass.getuser()}@lab.test"]} == {
            403
        }


def test_an_unknown_host_is_refused_to_browsers_only(site):
    def status(path, host, **headers):
        return ask(site, "GET", path, "127.0.0.2", Host=host, **headers).status

    hosts = ["gpus.test", "localhost:9", "[::1]:9", "rebound.test", "[oops"]
    for path in ("/", "/v1/jobs"):
        assert [status(path, host, X_Forwarded_User="bo") for host in hosts] == [200, 200, 200, 403, 403]
    assert follow(site, site.token("bo"), Host="rebound.test").status == 403
    bearer = {"Authorization": f"Bearer {site.token('bo')}"}
    assert {status(path, "fairgpu.svc", **bearer) for path in ("/v1/jobs", "/metrics")} == {200}
    assert {status(path, "fairgpu.svc") for path in ("/healthz", "/readyz")} == {200}


def test_pages_cannot_be_framed_and_hold_no_environment(site):
    bo = site.client_of("bo")
    job = bo.submit(["sleep", "600"], env={"KEY": "hunter2"})
    eventually(lambda: bo.job(job["id"])["attempts"])
    for path in ("/", "/queue", f"/jobs/{job['id']}"):
        page = ask(site, "GET", path, "127.0.0.2", X_Forwarded_User="ada")
        policy = page.getheader("Content-Security-Policy")
        assert page.status == 200 and "hunter2" not in page.text
        assert "frame-ancestors 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{url: https://example.org/gpus}", "no path"),
        ("{hosts: ['example.org:80']}", "without a port"),
        ("{proxy: {header: X-User}}", "'addresses' is missing"),
        ("{proxy: {header: X-User, addresses: [0.0.0.0/0]}}", "anyone"),
        ("{proxy: {header: X-User, addresses: [gateway]}}", "an address like"),
    ],
)
def test_bad_settings_are_explained(section, words):
    with pytest.raises(BadInput, match=f"line 1: .*{words}"):
        parse_config(f"sign_in: {section}", "file")


def test_a_session_survives_a_restart(site):
    cookie = cookie_of(site, site.token("bo"))
    site.restart()
    value = cookie.partition("=")[2]
    assert ask(site, "GET", "/", Cookie=f"fairgpu-{urlsplit(site.url).port}={value}").status == 200
