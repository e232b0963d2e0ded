"""A real server on a cluster with a broken runtime, a full quota and GPUs that no job can see."""

import json

import pytest

from fairgpu.cli.commands.doctor.trial_job import verdict
from tests.support.cluster import NAMESPACE
from tests.support.waiting import eventually

NO_DRIVER = "error running hook #0: nvidia-container-cli: initialization error: nvml error: driver not loaded"


def test_a_full_quota_and_broken_runtimes_cost_a_sweep_nothing_and_doctor_finds_the_gpus_missing(join, kubernetes):
    broken = ("broken-1", "broken-2")  # These are more than health.max_out lets drain.
    for name in broken:
        kubernetes.add_node(name, gpus=1)
    server = join()
    client = server.client()
    for name in ("node-1", "node-2"):
        client.drain(name)
    with kubernetes.enforcing("resourcequotas", {"hard": {"pods": "0"}}):
        ids = [client.submit(["true"], requeue=False)["id"] for _ in broken]
        for id in ids:
            eventually(lambda id=id: (job := client.job(id))["state"] == "queued" and "quota" in (job["reason"] or ""))

    def trial():
        (found,) = (each for each in json.loads(server.cli("doctor", "--json").stdout) if each["check"] == "trial job")
        return found

    # Both are placed before either fails, or the first job could go on to the second node.
    eventually(lambda: {pod["spec"].get("nodeName") for pod in kubernetes.pods()} == {*broken})
    state = {"terminated": {"exitCode": 128, "reason": "StartError", "message": NO_DRIVER}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "job", "state": state}]}
    for pod in kubernetes.pods():
        kubernetes.call("PATCH", f"namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}/status", {"status": status})
    eventually(lambda: all(node["state"] != "ready" for node in client.nodes()))
    assert sorted(repair["node"] for repair in client.repairs() if "driver not loaded" in repair["cause"]) == [*broken]
    assert trial()["status"] == "skipped"
    client.resume("node-1")
    for id in ids:
        assert [attempt["outcome"] for attempt in client.wait(id, 60)["attempts"]] == ["lost", "completed"]
    found = trial()
    assert found["status"] == "problem" and "on node-1" in found["message"]
    assert "runtimeClassName: nvidia" in found["remedy"]


@pytest.mark.parametrize(
    ("state", "output", "status", "words"),
    [
        ("succeeded", "GPU 0: NVIDIA L4 (UUID: GPU-5f1c)\n", "ok", "sees its GPU"),
        ("succeeded", "", "problem", "cannot see"),
        ("succeeded", "Failed to initialize NVML\ndriver fails\n", "problem", "Failed to initialize NVML"),
        ("succeeded", "no libraries\n", "warning", "no nvidia-smi"),
        ("failed", "", "problem", "its reason"),
        ("starting", "", "warning", "took too long"),
        ("preempted", "", "skipped", "did not get to run"),
    ],
)
def test_what_doctor_makes_of_its_trial_job(state, output, status, words):
    found = verdict({"id": 1, "state": state, "reason": "its reason", "pool": "l4", "attempts": []}, output)
    assert found.status == status and words in found.message
