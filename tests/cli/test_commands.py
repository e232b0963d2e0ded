"""Each command against a real server."""

import json
import os
import re
import subprocess
import sys
from datetime import datetime, timedelta

from tests.support.waiting import eventually

BUDGETS = """\
budgets:
  language:
    share: 50
    budgets:
      pretraining: {share: 70, purpose: Next base model}
      evaluation: {share: 30}
  vision: {share: 50}
  guests: {share: 0}
"""


def out(server, *arguments, **options):
    result = server.cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def as_json(server, *arguments):
    return json.loads(out(server, *arguments, "--json"))


def test_submit_prints_the_id_and_tells_the_terms(serve):
    server = serve(BUDGETS)
    funded = server.cli("submit", "--budget", "vision", "--gpus", 2, "--min-runtime", "1h30m", "--saves=notice", "true")
    assert funded.stdout == "1\n"
    assert funded.stderr == "Job 1 (2 GPUs) is charged to vision and protected for 1h30m once it runs.\n"
    assert "protected for 15m" in server.cli("submit", "--budget", "vision", "--debug", "true").stderr

    spare = server.cli("submit", "--budget", "vision", "--spare", "--grace", "5m", "true").stderr
    assert "NOT PROTECTED" in spare
    assert "Its grace is 30s" in spare
    assert "no share" not in spare
    assert "NOT PROTECTED: guests has no share" in server.cli("submit", "--budget", "guests", "true").stderr

    for wrong in ("--budget vison", "--budget vision --gpus 9", "--budget vision --min-runtime 9h"):
        refused = server.cli("submit", *wrong.split(), "true")
        assert (refused.returncode, refused.stdout) == (2, ""), wrong
    assert len(server.client().jobs()) == 4


def test_every_option_reaches_the_job(server):
    options = (
        "--cpus 0.5 --memory 1M --grace 9s --timeout 10m --no-requeue --retries 2 --priority -3 --name x --signal INT"
    )
    job = json.loads(out(server, "submit", "--json", *options.split(), "echo", "--json"))
    assert job["command"] == ["echo", "--json"]
    expected = {"cpus": 0.5, "memory": 1 << 20, "grace": 9, "timeout": 600, "min_runtime": 600, "requeue": False}
    assert job | expected | {"retries": 2, "priority": -3, "name": "x"} == job


def test_a_job_gets_the_folder_and_environment_but_not_the_token(server, tmp_path):
    env = server.env | {"FAIRGPU_TOKEN": "secret", "RAW": os.fsdecode(b"\xff")}
    script = ["sh", "-c", 'echo "$PWD|$RAW|$A|$FAIRGPU_TOKEN|$0"', os.fsdecode(b"\xfe")]
    printed = out(server, "run", "--env", "A=b=c", *script, env=env, cwd=tmp_path, text=False)
    assert printed == bytes(tmp_path) + b"|\xff|b=c||\xfe\n"
    assert b"|secret|" in out(server, "run", "--env", "FAIRGPU_TOKEN", *script, env=env, text=False)


def test_the_life_of_a_queue(server):
    assert "No jobs" in out(server, "queue")
    assert as_json(server, "queue") == []
    client = server.client()
    client.wait(client.submit(["echo", "done"])["id"])
    client.submit(["sleep", "600"], gpus=8, name="holder")
    client.submit(["echo", "\x1b[2Jhello\n"], gpus=8, name="waiter")
    eventually(lambda: client.job(2)["state"] == "running")

    _, holder, waiter = out(server, "queue").splitlines()
    assert re.match(r"2 +holder .* 8 +running .* protected for (1h|59m)", holder)
    assert re.match(r"3 +waiter .* queued ", waiter)
    assert client.job(3)["reason"][:12] in waiter
    assert [job["id"] for job in as_json(server, "queue", "--mine")] == [2, 3]
    assert len(as_json(server, "queue", "--all")) == 3
    assert server.cli("queue", "--budget", "nobody").returncode == 2

    assert r"\x1b[2Jhello\n" in out(server, "show", 3)
    assert as_json(server, "show", 2)["attempts"][0]["outcome"] == "running"
    assert out(server, "why", 3).startswith("Job 3 (queued): ")
    assert as_json(server, "why", 3)["state"] == "queued"
    assert as_json(server, "logs", 1) == [{"attempt": 1, "rank": 0, "text": "done\n"}]
    assert "has not started" in server.cli("logs", 3).stderr

    assert server.cli("cancel", 2, 99).returncode == server.cli("wait", 2, 99).returncode == 2
    assert client.job(2)["state"] == "running"
    assert "Job 1 had already ended" in out(server, "cancel", 1, 2, 3)
    waited = server.cli("wait", "--json", 1, 2, 3)
    assert waited.returncode == 1
    assert [job["state"] for job in json.loads(waited.stdout)] == ["succeeded", "cancelled", "cancelled"]
    assert client.job(3)["attempts"] == []  # it did not slip onto the GPUs that job 2 left


def test_budgets(serve, tmp_path):
    server = serve(BUDGETS)

    def shares():
        return {budget["path"]: budget["share"] for budget in as_json(server, "budget", "list")}

    seeded = shares()
    assert re.search(r"language/pretraining +70 +35\.0% .*Next base model", out(server, "budget", "list"))
    assert "Applied" in out(
        server, "budget", "set", "language/évals", "--share", 5, "--members", "bo, cy", "--reason", "x"
    )
    assert "members: bo, cy" in out(server, "budget", "list")

    file = tmp_path / "saved on Windows.yaml"
    file.write_bytes(BUDGETS.replace("\n", "\r\n").encode("utf-16"))
    assert "language/évals" in out(server, "budget", "apply", "--dry-run", file)
    assert shares() == seeded | {"language/évals": 5}
    assert as_json(server, "budget", "apply", file)["applied"]
    assert out(server, "budget", "apply", file) == "Nothing to change in the budgets.\n"

    file.write_text("budgets:\n  vision: {shaer: 1}\n")
    refused = server.cli("budget", "apply", file)
    assert refused.returncode == 2
    assert file.name in refused.stderr
    assert shares() == seeded


def test_a_change_of_budgets_says_what_follows_from_it(serve, tmp_path):
    server = serve(BUDGETS)

    def set_(line):
        return server.cli("budget", "set", *line.split(), "--reason", "x")

    def limits():
        return next(budget["limits"] for budget in server.client().budgets() if budget["path"] == "vision")

    slip = set_("visoin --share 50")
    assert "so it has been created. Did you mean 'vision'?" in slip.stderr
    assert {"  vision 50% -> 33.3%", "  language/pretraining 35% -> 23.3%"} < set(slip.stdout.splitlines())
    assert set_("language/speech --share 0").stderr.endswith("so it has been created.\n")

    assert not set_("vision --min-gpus 1 --max-gpus 4 --preempt-after 2m --max-gpu-hours 0.5").stderr
    assert limits() == {"min_gpus": 1, "max_gpus": 4, "preempt_after": 120, "max_gpu_hours": 0.5}
    assert [set_(f"vision --min-gpus {wrong}").returncode for wrong in (5, -1, 1.5, "many")] == [2] * 4
    assert "max_gpus 4 -> none" in set_("vision --max-gpus none --preempt-after None").stdout
    assert limits() == {"min_gpus": 1, "max_gpu_hours": 0.5}

    file = tmp_path / "budgets.yaml"
    file.write_text(BUDGETS + "  lab: {share: 1, max_gpus: 2, members: [bo]}\npolicy: {window: 1d}\n")
    applied = server.cli("budget", "apply", file)
    assert "add lab with share 1; members bo; max_gpus 2" in applied.stdout
    assert "policy is not the one in force" in applied.stderr


def test_submit_says_why_a_job_waits_and_where_options_go(serve):
    server = serve(BUDGETS)
    late = server.cli("submit", "sleep", 1, "--budget", "vision")
    assert late.returncode == 2
    assert "Passing --budget to sleep: options for fairgpu go before the command" in late.stderr

    server.client().drain(server.client().nodes()[0]["name"])
    meant = server.cli("submit", "--budget", "vision", "--", "echo", "--gpus")
    assert "Passing" not in meant.stderr
    assert "Job 1 is queued: too few suitable nodes are in service" in meant.stderr


def test_nodes(server):
    (node,) = as_json(server, "node", "list")
    assert "--fake-gpus" in out(server, "node", "list")
    assert as_json(server, "node", "drain", node["name"], "--reason", "New fan")["state"] == "drained"
    assert re.search("drained .* New fan", out(server, "node", "list"))
    assert "is ready" in out(server, "node", "resume", node["name"])
    assert server.cli("node", "drain", "no/such node").returncode == 2


def test_tokens_open_the_port(serve):
    server = serve(options=("--fake-gpus", "1", "--port", "0"))
    assert "no tokens" in out(server, "token", "list")
    (secret,) = out(server, "token", "create", "--name", "laptop", "--lifetime", "1h").splitlines()
    remote = server.env | {"FAIRGPU_HOME": "/nonexistent", "FAIRGPU_URL": server.url}
    assert server.cli("queue", env=remote).returncode == 1

    remote["FAIRGPU_TOKEN"] = secret
    assert out(server, "run", "echo", "hello", env=remote) == "hello\n"
    listed = out(server, "token", "list")
    assert "laptop" in listed
    assert secret not in listed
    out(server, "token", "revoke", as_json(server, "token", "list")[0]["id"])
    assert server.cli("queue", env=remote).returncode == 1


def test_completion_offers_what_the_server_has(serve):
    server = serve(BUDGETS)
    server.client().submit(["sleep", "600"], budget="vision")

    def complete(line):
        env = {
            "_FAIRGPU_COMPLETE": "bash_complete",
            "COMP_WORDS": f"fairgpu {line}",
            "COMP_CWORD": str(line.count(" ") + 1),
        }
        return out(server, env=server.env | env).replace("plain,", "").split()

    assert complete("run --budget la") == ["language/pretraining", "language/evaluation"]
    assert complete("cancel ") == complete("why ") == ["1"]
    assert complete("node drain ") == [server.client().nodes()[0]["name"]]


def test_commands_import_none_of_the_servers_libraries(server):
    server.client().submit(["sleep", "600"])
    for arguments in ("queue", "submit true", "run true"):
        command = [sys.executable, "-X", "importtime", "-m", "fairgpu", *arguments.split()]
        trace = subprocess.run(command, env=server.env, capture_output=True, text=True, check=True).stderr
        loaded = set(re.findall(r"\| +(\w+)", trace))
        assert "json" in loaded
        assert not loaded & {"fastapi", "pydantic", "sqlalchemy", "uvicorn", "ruamel", "rich", "asyncio"}
        assert not loaded & {"charset_normalizer", "dateutil", "pathspec"}


def test_a_grants_times_are_shown_in_the_readers_zone(serve):
    server = serve("budgets: {vision: {share: 1}}")
    tokyo = server.env | {"TZ": "JST-9"}
    end = server.client().grant("vision", share=2, duration="14d", reason="a paper")["grant"]["end"]
    local = f"{datetime.fromisoformat(end) + timedelta(hours=9):%Y-%m-%d %H:%M}"
    assert f"until {local}\n" in server.cli("budget", "history", env=tokyo).stdout
    assert f"at {local}." in server.cli("budget", "set", "vision", "--share", 3, "--reason", "later", env=tokyo).stderr
