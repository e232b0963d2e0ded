"""Advice, expected starts and export, through a real server."""

import csv
import json

from tests.support.waiting import eventually

CONFIG = "budgets: {vision: {share: 1}, speech: {share: 1}}\n"


def test_why_gives_an_estimate_and_advice_that_works(serve):
    server = serve(CONFIG)
    client = server.client()
    client.submit(["sleep", "600"], budget="vision", gpus=5)
    waiting = client.submit(["true"], budget="vision", gpus=4)
    assert waiting["expected_start"]["firm"] is False
    assert "With --gpus 2 it could start now." in server.cli("why", waiting["id"]).stdout
    assert client.wait(client.submit(["true"], budget="vision", gpus=2)["id"], timeout=60)["state"] == "succeeded"
    assert client.submit(["true"], budget="speech", gpus=4)["expected_start"]["firm"] is True


def test_why_names_the_node_that_is_away(server):
    client = server.client()
    node = client.drain(client.nodes()[0]["name"], reason="new fan")["name"]
    assert f"Node {node} is drained: new fan." in client.why(client.submit(["true"])["id"])["advice"]


def test_an_export_simulates(serve):
    server = serve(CONFIG)
    client = server.client()
    nothing = server.cli("export", "--out", "history")
    assert (nothing.returncode, "no job has run" in nothing.stderr) == (2, True)

    spare = client.submit(["sleep", "600"], budget="speech", gpus=8, min_runtime=0)
    eventually(lambda: client.job(spare["id"])["state"] == "running")
    client.wait(client.submit(["sleep", "0.2"], budget="vision", gpus=2)["id"], timeout=60)
    client.wait(client.submit(["true"], budget="vision", gpus=0)["id"], timeout=60)
    assert "Left out 1 job that used no GPU." in server.cli("export", "--out", "history").stdout

    with (server.folder / "history" / "jobs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(r["budget"], r["gpus"], r["tag"]) for r in rows] == [("speech", "8", "spare"), ("vision", "2", "train")]
    assert float(rows[1]["duration"]) >= 0.2
    assert json.loads(server.cli("simulate", "history", "--out", "results", "--json").stdout)["violations"] == 0
    assert server.cli("export", "--out", "history").returncode == 2  # it would overwrite edits


def test_the_what_if_counts_what_a_starved_budget_waits_for(serve):
    server = serve(CONFIG)
    client = server.client()
    client.wait(client.submit(["sleep", "0.1"], budget="vision")["id"], timeout=60)
    client.submit(["sleep", "600"], budget="vision", gpus=8)
    client.submit(["true"], budget="speech")
    client.submit(["true"], budget="speech", hold=True)
    result = json.loads(server.cli("what-if", "--json").stdout)
    assert any("have yet to start (1)" in note for note in result["assumptions"])
    really = result["schedules"][0]["teams"]["speech"]
    assert really["owed"] > 0
    assert really["delivered"] == 0
