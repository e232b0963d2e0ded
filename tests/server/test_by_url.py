"""A client on another computer, and a colleague on a personal server."""

import os
import pwd
import sys
from contextlib import closing

import pytest

from fairgpu import BadInput, Client, Forbidden
from fairgpu.client.transport import Transport
from fairgpu.units import MAX_SCRIPT
from tests.support.server import Server

OWNER = pwd.getpwuid(os.geteuid()).pw_name
CONFIG = "sign_in: {admins: [cy], proxy: {header: X-User, addresses: [127.0.0.1]}}"
JOB = {"command": ["true"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It was shared for a while, so Bo has jobs."""
    with closing(Server(tmp_path_factory.mktemp("url"), CONFIG, ("--fake-gpus", "8", "--port", "0"))) as server:
        client = server.start().client()
        server.tokens = {name: client.create_token(user=name)["token"] for name in (OWNER, "bo", "cy")}
        bo = Client(server.url, server.tokens["bo"])
        server.held, server.ended = (bo.submit(**JOB, hold=True)["id"] for _ in range(2))
        bo.cancel(server.ended)
        server.share_account = False
        yield server.restart()


@pytest.fixture
def laptop(server, tmp_path, monkeypatch):
    for name, value in {"API_KEY": "hush", "HOME": "/Users/ada", "PATH": "/opt/homebrew/bin"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return Client(server.url, server.tokens[OWNER])


@pytest.fixture
def sent(monkeypatch):
    bodies, request = [], Transport.request
    monkeypatch.setattr(Transport, "request", lambda *args: bodies.append(args[4]) or request(*args))
    return bodies


def output(client, job):
    return b"".join(client.logs(job["id"], follow=True)).decode()


def test_only_what_is_named_is_sent(server, laptop, sent, tmp_path):
    job = laptop.submit(["sh", "-c", "env; exit 1"], env={"LR": "3"})
    for each in (job, laptop.resubmit(laptop.wait(job["id"])["id"], env={"LR": "3"})):
        env = dict(line.split("=", 1) for line in output(laptop, each).splitlines())
        assert (env["LR"], env["USER"], env["HOME"]) == ("3", OWNER, server.env["HOME"])
        assert env["PWD"] == env["FAIRGPU_CHECKPOINT_DIR"] and env["LANG"] and server.env["PATH"] in env["PATH"]
    assert not [word for word in ("hush", "Users", "homebrew", str(tmp_path)) if word.encode() in b"".join(sent)]


def test_the_socket_takes_the_environment_but_no_token(server, laptop, sent, monkeypatch):
    monkeypatch.setenv("FAIRGPU_TOKEN", server.tokens["bo"])
    server.client().submit(**JOB, dry_run=True)
    assert b"hush" in sent[-1] and b"FAIRGPU_TOKEN" not in sent[-1]


def test_a_cluster_is_sent_nothing_even_through_its_socket(server, laptop, sent):
    client = server.client()
    client._server = client.info() | {"cluster": True}
    client.submit(**JOB, dry_run=True)
    assert b"hush" not in sent[-1] and b"cwd" not in sent[-1]
    with pytest.raises(BadInput, match="its image's folder"):
        client.submit(**JOB, cwd="/")


def test_the_command_line_takes_a_folder_and_says_when_it_has_none(server, tmp_path):
    env = server.env | {"FAIRGPU_URL": server.url, "FAIRGPU_TOKEN": server.tokens[OWNER]}
    assert "EMPTY FOLDER" in server.cli("submit", "--dry-run", "true", env=env).stderr
    assert server.cli("run", "--cwd", tmp_path, "pwd", env=env).stdout == f"{tmp_path}\n"


@pytest.mark.parametrize(
    ("command", "options", "why"),
    [
        (["true"], {"cwd": "/no/such/folder"}, "could not enter '/no/such/folder' on the server"),
        (["no-such-program"], {}, "was not found on the server, whose PATH"),
        (["true"], {"env": {"PATH": "/no/such/folder"}}, "was not found"),
        (["./missing"], {"cwd": "."}, "was not found"),
        (["./train.py"], {"cwd": "."}, "is not executable"),
        (["no-such-program"], {"snapshot": True}, "was not found"),
        (["./missing"], {"snapshot": True}, "is not in this folder"),
        (["job.sh"], {"script": "#!/no/such/shell\n"}, "'/no/such/shell' was not found"),
        ([sys.executable, "train.py"], {}, "'train.py' is in this folder"),
    ],
)
def test_what_cannot_start_is_refused(laptop, tmp_path, command, options, why):
    (tmp_path / "train.py").touch()
    before = laptop.jobs()
    with pytest.raises(BadInput, match=why):
        laptop.submit(command, **options)
    assert laptop.jobs()[0]["id"] == before[0]["id"]


def test_an_earlier_job_may_make_the_folder_and_the_program(laptop, tmp_path):
    first = laptop.submit(["sh", "-c", "mkdir new && cp /bin/echo new/"], cwd=tmp_path, hold=True)
    second = laptop.submit(["./echo", "hello"], cwd=tmp_path / "new", after=[first["id"]])
    laptop.release(first["id"])
    assert output(laptop, second) == "hello\n"


def test_a_repeated_submission_is_not_refused_for_a_folder_that_has_gone(server, tmp_path):
    (folder := tmp_path / "brief").mkdir()
    body, key = JOB | {"cwd": str(folder), "hold": True}, {"Idempotency-Key": "again"}
    first = server.http("POST", "/v1/jobs", body, server.tokens[OWNER], key)[1]
    folder.rmdir()
    assert server.http("POST", "/v1/jobs", body, server.tokens[OWNER], key)[1]["id"] == first["id"]


@pytest.mark.parametrize(
    "large", [{"script": "#" * (MAX_SCRIPT + 1)}, {"env": {"A": "é" * 70_000}}, {"command": ["echo", "a" * 140_000]}]
)
def test_the_api_holds_the_limits_of_size(server, large):
    status, reply = server.http("POST", "/v1/jobs", JOB | large)
    assert status in (400, 422) and "the limit of" in reply["error"]


def test_a_colleague_can_run_nothing_on_a_personal_server(server):
    ways_in = [
        ("POST", "/v1/jobs", JOB),
        ("POST", "/v1/jobs", JOB | {"terminal": True}),
        ("POST", f"/v1/jobs/{server.ended}/resubmit", {}),
        ("POST", f"/v1/jobs/{server.held}/release", None),
        ("PATCH", f"/v1/jobs/{server.held}", {"priority": 1}),
        ("POST", "/v1/tokens", {"user": OWNER}),
    ]
    for name in ("bo", "cy"):
        for token, headers in ((server.tokens[name], {}), ("", {"X-User": name, "Origin": server.url})):
            for way in ways_in:
                status, reply = server.http(*way, token, headers)
                assert status == 403 and "--multi-user" in reply["error"], (name, way, reply)
    for way in (ways_in[0], ways_in[-1]):
        assert server.http(*way, "", {"X-User": OWNER, "Origin": server.url})[0] == 403
    env = server.env | {"FAIRGPU_URL": server.url, "FAIRGPU_TOKEN": server.tokens["bo"]}
    assert "--multi-user" in server.cli("exec", server.held, "true", env=env).stderr


def test_a_colleague_may_still_look_and_manage(server):
    assert "cannot run jobs" in server.cli("token", "create", "--user", "di").stderr
    cy = Client(server.url, server.tokens["cy"])
    assert cy.jobs() and cy.set_budget("default", purpose="All", reason="test")
    with pytest.raises(Forbidden):
        cy.submit(**JOB)


# Once the change is made, each further question fails the first time that it is asked.
FLICKERING = """
from fairgpu.__main__ import main
from fairgpu.client.transport import Transport, Unavailable
asked, request = set(), Transport.request
def flicker(self, method, path, *rest):
    if (asked or method == "POST") and path not in asked:
        asked.add(path)
        if method == "GET":
            raise Unavailable("the server is restarting")
    return request(self, method, path, *rest)
Transport.request = flicker
main()
"""


@pytest.mark.parametrize("line", ["submit true", "run true", "run --array 0-1 true", "token create --user di"])
def test_an_outage_just_after_a_change_does_not_fail_its_command(server, line, monkeypatch):
    monkeypatch.setattr(server, "program", [sys.executable, "-c", FLICKERING])
    env = server.env | {"FAIRGPU_URL": server.url, "FAIRGPU_TOKEN": server.tokens[OWNER]}
    result = server.cli(*line.split(), env=env)
    assert result.returncode == 0, result.stderr
