"""A real server, from a failing check to the job's return, with processes and with pods."""

import json
from datetime import datetime

from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.waiting import eventually

JOB = ["sh", "-c", 'test "$FAIRGPU_ATTEMPT" = 2 && exit; trap "exit 0" TERM; while :; do sleep 0.1; done']
HEALTH = {
    "checks": [{"name": "disk", "command": ["sh", "-c", "test ! -e $FAIRGPU_NODE.sick"], "every": "500ms"}],
    "repair": {
        "command": ["sh", "-c", "echo >> runs; while test -e hold; do sleep 0.05; done; rm -f $FAIRGPU_NODE.sick"],
        "timeout": "2m",
    },
}


def assert_drained_and_resumed(client, job, node):
    assert client.wait(job, timeout=120)["state"] == "succeeded"
    first, second = client.job(job)["attempts"]
    (repair,) = client.repairs(node)
    assert (first["outcome"], repair["state"], repair["needed_person"]) == ("drained", "repaired", False)
    assert first["protected_until"] <= first["notice"] <= first["end"] <= repair["emptied"]
    assert repair["ended"] <= second["start"]


def test_a_node_repairs_itself_though_the_server_is_killed_meanwhile(serve):
    server = serve(json.dumps({"health": HEALTH}))
    client, folder = server.client(), server.folder
    node, job = client.nodes()[0]["name"], client.submit(JOB, min_runtime=2)["id"]
    eventually(lambda: client.job(job)["state"] == "running")
    (folder / "hold").touch()
    (folder / f"{node}.sick").touch()
    eventually((folder / "runs").exists)
    server.restart()
    assert "check disk exited with status 1; try 1 ends by" in server.cli("node", "list").stdout
    (folder / "hold").unlink()
    assert_drained_and_resumed(server.client(), job, node)
    assert (folder / "runs").read_text() == "\n"
    assert " repaired " in server.cli("node", "history", node).stdout


def test_maintenance_from_the_command_line(server):
    def cli(*words):
        return server.cli("node", "maintenance", *words, env=server.env | {"TZ": "UTC-2"})

    start = datetime.now().replace(month=3, day=1, hour=8, minute=0, year=datetime.now().year + 2)
    added = json.loads(
        cli("add", "--at", f"{start:%Y-%m-%d %H:%M}", "--for", "4h", "--reason", "Power", "--json").stdout
    )
    assert (added["start"][5:16], added["end"][5:16]) == ("03-01T06:00", "03-01T10:00")
    assert "03-01 12:00" in cli("list").stdout
    assert server.client().nodes()[0]["maintenance"] == added
    assert "is not a date" in cli("add", "--at", "1/3/27", "--for", "1h").stderr
    assert cli("cancel", added["id"]).stdout.startswith("Window 1 is cancelled for all nodes")
    assert server.client().maintenance() == []


def test_a_node_of_a_cluster_repairs_itself(kubernetes, serve):
    config = {"health": HEALTH, "kubernetes": {"namespace": NAMESPACE, "image": IMAGE}}
    server = serve(json.dumps(config), ("--kubeconfig", kubernetes.kubeconfig))
    client = server.client()
    job = client.submit(JOB, nodes=2, min_runtime=2)["id"]
    eventually(lambda: client.job(job)["state"] == "running", timeout=120)
    (server.folder / "node-1.sick").touch()
    assert_drained_and_resumed(client, job, "node-1")
    assert client.repairs("node-2") == []
