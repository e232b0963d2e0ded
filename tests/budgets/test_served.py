"""The process from the command line, against a real server on each kind of database."""

import json
from datetime import date, timedelta

import pytest
from click.testing import CliRunner

from fairgpu import BadInput, Client, Conflict, Forbidden
from fairgpu.cli.commands.budget import budget
from tests.support.budgets import CONFIG, EVALUATION, PRETRAINING
from tests.support.waiting import eventually


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_from_request_to_undo(serve, hook, database, request):
    options = ["--fake-gpus", "2", "--port", "0"]
    if database == "postgres":
        options += ["--database", request.getfixturevalue("postgres").new_database()]
    server = serve(CONFIG + f"health: {{webhook: '{hook.url}'}}\n", options)
    tokens = {name: server.client().create_token(user=name)["token"] for name in ("ada", "bo")}

    def run(name, line):
        env = {"FAIRGPU_URL": server.url, "FAIRGPU_TOKEN": tokens[name]}
        return CliRunner().invoke(budget, line, env=env, catch_exceptions=False, standalone_mode=False).stdout

    def shares():
        return {each["path"]: each["share"] for each in json.loads(run("bo", "list --json"))}

    assert run("bo", f"request {PRETRAINING} --share 9 --for 1h --reason '<b>Deadline</b>'") == "1\n"
    assert run("bo", f"request {PRETRAINING} --share 9 --for 1h --reason '<b>Deadline</b>'") == "1\n"
    assert "<b>Deadline</b>" in run("ada", "requests") and "45.0%" in run("ada", "requests")
    with pytest.raises(Forbidden):
        run("bo", "approve 1")
    assert "language/pretraining 37.5% -> 45%" in run("ada", "approve 1")
    assert "active, in force" in run("bo", "grants")
    assert "37.5% -> 40% after the grant" in run("ada", f"set {PRETRAINING} --share 4 --dry-run")
    assert "standing share 3" in run("bo", "list")
    run("bo", f"request {EVALUATION} --share 9 --reason More")
    run("ada", "decline 2 --reason Later")
    assert "declined by ada: Later" in run("bo", "requests --all")
    eventually(lambda: len(hook.messages) == 4)
    events = [message["event"] for message in hook.messages]
    assert events == ["request pending", "request approved", "request pending", "request declined"]

    run("ada", f"grant {EVALUATION} --share 5 --for 0.2s --reason Brief")
    eventually(lambda: "lapsed" in run("bo", "grants --all"))
    day = date.today() + timedelta(days=30)
    assert "once it starts" in run("ada", f"grant {EVALUATION} --share 5 --from {day} --until {day} --reason Launch")
    assert "grant 3 is revoked" in run("ada", "revoke 3 --reason Off")
    if database == "sqlite":
        assert "drifted" not in server.restart().log

    bo = Client(server.url, tokens["bo"])
    job = bo.submit(["sleep", "600"])["id"]
    assert "dry run" in run("ada", f"move {PRETRAINING} language/base --dry-run")
    assert "as version 7" in run("ada", f"move {PRETRAINING} language/base --reason Shorter --if-version 6")
    assert (bo.job(job)["budget"], shares()["language/base"]) == ("language/base", 9)
    with pytest.raises(Conflict, match="by ada: move language/pretraining to language/base"):
        run("ada", f"set {PRETRAINING} --share 2 --reason Less --if-version 6")
    with pytest.raises(BadInput, match="reason is empty"):
        bo.archive_budget(EVALUATION, reason=" ")
    run("ada", f"archive {EVALUATION} --reason Done --if-version 6")
    assert EVALUATION not in shares() and "archived" in run("bo", "list --archived")
    assert "restore language/evaluation" in run("ada", f"restore {EVALUATION} --reason Again")
    assert "members none -> di" in run("ada", f"set {EVALUATION} --add-members di --reason Hired")
    run("ada", "undo 7")
    assert bo.job(job)["budget"] == PRETRAINING
    assert "Reason: Shorter" in run("bo", f"history {PRETRAINING}")


def test_a_share_for_one_pool_is_set_and_removed(serve):
    server = serve("budgets: {a: {share: 1}, b: {share: 1}}")
    pool = server.client().budgets()[0]["pools"][0]["pool"]
    for share, claim in ("3", 0.75), ("None", 0.5):
        result = server.cli("budget", "set", "a", "--pool", pool, "--share", share, "--reason", "Trial")
        assert result.returncode == 0, result.stderr
        assert server.client().budgets()[0]["pools"][0]["claim"] == claim
