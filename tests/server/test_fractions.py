"""Real processes that share a GPU, and everywhere that their fractions show."""

import csv
import json
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.test_real_jobs import TWO_TEAMS, ending, output
from tests.support.waiting import eventually

SAYS = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES $PET_NPROC_PER_NODE $FAIRGPU_GPU_FRACTION; exec sleep 600"]


def hours(job):
    def time(text):
        return datetime.fromisoformat(text).timestamp()

    return job["gpus"] * sum(time(attempt["end"]) - time(attempt["start"]) for attempt in job["attempts"]) / 3600


def test_sharers_run_side_by_side_pay_their_fractions_and_yield_together(serve):
    server = serve(TWO_TEAMS, ("--fake-gpus", "2"))
    client = server.client()
    brief = "--min-runtime", "1ms", "--saves", "notice", "--no-requeue"
    submitted = server.cli("submit", "--gpus", "0.1", "--budget", "a", *brief, *SAYS)
    assert "(0.1 GPUs)" in submitted.stderr and "MEMORY IS NOT ISOLATED" in submitted.stderr
    jobs = [client.job(int(submitted.stdout)), client.submit(SAYS, gpus=1, budget="b")]
    jobs.append(client.submit(SAYS, gpus=0.2, budget="a", min_runtime=0.001, saves="notice", requeue=False))
    assert [eventually(lambda job=job: output(client, job)) for job in jobs] == ["0 1 0.1\n", "1 1 1\n", "0 1 0.2\n"]

    server.restart()
    waiting = client.submit(SAYS, gpus=0.75, budget="a", min_runtime=0)
    assert [repr(client.job(job["id"])["gpus"]) for job in jobs] == ["0.1", "1", "0.2"]
    usage = [budget["pools"][0] for budget in client.budgets()]
    assert repr([(u["gpus"], u["queued_gpus"]) for u in usage]) == "[(0.3, 0.75), (1, 0)]"
    assert client.nodes()[0]["free_gpus"] == 0.7
    assert "share 1 GPU" in " ".join(client.why(waiting["id"])["details"])
    metrics = {f.name: f.samples for f in text_string_to_metric_families(server.http("GET", "/metrics")[1].decode())}
    assert {s.labels["budget"]: s.value for s in metrics["fairgpu_held_gpus"] if s.value} == {"a": 0.3, "b": 1}
    client.cancel(waiting["id"])

    client.cancel(jobs[1]["id"])
    jobs.append(client.submit(["true"], gpus=2, budget="a", priority=1))
    assert [ending(client, job)[0] for job in jobs] == ["preempted", "cancelled", "preempted", "succeeded"]
    assert repr(client.nodes()[0]["free_gpus"]) == "2"

    spent = pytest.approx(sum(hours(job) for job in client.jobs() if job["budget"] == "a"), abs=1e-9)
    assert client.budgets()[0]["pools"][0]["used_gpu_hours"] == spent
    report = client.report()
    assert report["budgets"]["a"]["received"] == spent
    assert report["held_gpu_hours"] == pytest.approx(sum(map(hours, client.jobs())), abs=1e-9)
    assert report["budgets"]["a"]["owed"] > 0

    assert server.cli("export", "--out", "history").returncode == 0
    with (server.folder / "history" / "jobs.csv").open() as file:
        assert [row["gpus"] for row in csv.DictReader(file)] == ["0.1", "1", "0.2", "2"]
    assert json.loads(server.cli("simulate", "history", "--out", "results", "--json").stdout)["violations"] == 0

    cpus = client.nodes()[0]["cpus"]
    hog = client.submit(SAYS, gpus=0, cpus=cpus, budget="a")["id"]
    hungry = client.submit(["true"], cpus=cpus, budget="b")
    assert f"too few CPUs for it: job {hog} " in client.why(hungry["id"])["details"][-1]
    behind = client.submit(["true"], cpus=cpus, budget="b", min_runtime=0)
    assert client.job(behind["id"])["reason"] == "too few CPUs are free on the nodes that have GPUs for it"
    memory = client.nodes()[0]["memory"]
    client.cancel(hungry["id"])
    client.submit(SAYS, memory=memory, budget="a")
    prospect = client.submit(["true"], memory=memory, budget="a", min_runtime=0, dry_run=True)
    assert prospect["reason"].startswith("too little memory is free")

    for body, words in [({"gpus": 1.5}, "Ask for 1 or 2"), ({"gpus": 0.5, "nodes": 2}, "on one node")]:
        status, reply = server.http("POST", "/v1/jobs", {"command": ["true"], "budget": "a", **body})
        assert (status, words in str(reply)) == (400, True)
