"""What counts as a sick node, and what becomes of the jobs on it."""

import pytest

from fairgpu.controller import jobs
from fairgpu.executors.base import AttemptId, Ended, NodeSick
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.settings import GPU, Settings
from fairgpu.health.faults import Failures, Fault, Xids
from fairgpu.health.repairs import repairs_since
from fairgpu.spec import Resources
from fairgpu.units import HOUR, MINUTE, SECOND

LOST = Fault("n0", "xid", "XID 79 on GPU 0", fatal=True, gpus=(0,))


def outcomes(rig, job):
    return [attempt["outcome"] for attempt in rig.job(job)["attempts"]]


def test_an_applications_xids_blame_no_node():
    assert (Xids().fatal | Xids().drain).isdisjoint({0, 13, 31, 43, 45, 68, 94})


def test_a_fatal_fault_stops_only_the_jobs_of_its_gpus(ward):
    rig = ward(2)
    hit, beside = rig.submit(), rig.submit()
    rig.report(LOST)
    assert (rig.job(hit)["state"], rig.job(beside)["state"], rig.state()) == ("stopping", "running", "draining")
    rig.end(hit, status=1)
    assert outcomes(rig, hit) == ["lost", "running"]
    assert "XID 79" in rig.job(hit)["attempts"][0]["message"]


def test_a_job_that_crashes_before_its_notice_arrives_is_requeued(ward):
    rig = ward(2)
    job = rig.submit()
    rig.executor.report(Ended(AttemptId(job, 1), 1, noticed=False))
    rig.report(LOST)
    assert outcomes(rig, job) == ["lost", "running"]


def test_a_job_that_has_just_failed_of_a_fault_returns_with_its_environment(ward):
    rig = ward(2)
    job, beside = rig.submit(env={"SEED": "7"}), rig.submit()
    for each in (job, beside):
        rig.end(each, status=1)
    rig.wait(MINUTE)
    assert rig.job(job)["state"] == "failed"
    rig.report(LOST)
    assert (outcomes(rig, job), outcomes(rig, beside)) == (["lost", "running"], ["failed"])
    assert rig.executor.started[job, 2][0].env == {"SEED": "7"}
    rig.wait(MINUTE)
    before = rig.job(job), rig.usage()
    rig.restart()
    assert (rig.job(job), rig.usage()) == before


def test_a_retry_that_a_fault_used_is_given_back(ward):
    rig = ward(2)
    job = rig.submit(retries=1)
    rig.end(job, status=1)
    rig.report(LOST)
    rig.end(job, 2, status=1)
    rig.end(job, 3, status=1)
    assert outcomes(rig, job) == ["lost", "failed", "failed"]
    assert rig.job(job)["state"] == "failed"


@pytest.mark.parametrize(("options", "ago", "outcome"), [({}, 3 * MINUTE, "failed"), ({"requeue": False}, 0, "lost")])
def test_an_old_failure_and_a_job_that_opted_out_stay_failed(ward, options, ago, outcome):
    rig = ward(2)
    job = rig.submit(**options)
    rig.end(job, status=1)
    rig.wait(ago)
    rig.report(LOST)
    assert (rig.job(job)["state"], outcomes(rig, job)) == ("failed", [outcome])


@pytest.mark.parametrize(
    ("sign", "cause"),
    [
        ({"conditions": ("KernelDeadlock=True", "Ready=True")}, "node condition KernelDeadlock=True"),
        ({"unhealthy_gpus": 2}, "2 of its 4 GPUs dropped out"),
        ({"gpus": 3}, "1 of its 4 GPUs dropped out"),
    ],
)
def test_the_clusters_complaints_count_once_they_last_and_must_go_for_the_node_to_return(ward, sign, cause):
    rig = ward(2)
    for how in (sign, {"conditions": ("KernelDeadlock=False", "EtcdIsVoter=True")}, sign):
        rig.see("n0", **how)
        rig.wait(4 * MINUTE)
    assert rig.steps() == []
    assert rig.health.wake_at(rig.controller.lab.repairs) == rig.clock.time + MINUTE
    rig.wait(MINUTE)
    rig.until(lambda: rig.state() == "checking")
    rig.restart()
    rig.wait(30 * MINUTE)
    rig.until(lambda: len(rig.runs()) == 2 and rig.state() == "checking")
    assert rig.node("n0")["repair"]["problem"] == cause
    rig.see("n0")
    rig.until(lambda: rig.state() == "ready")


def test_kubernetes_passes_on_conditions_and_unhealthy_gpus():
    nodes, conditions = Nodes(Settings()), [{"type": "KernelDeadlock", "status": "True"}]
    status = {"capacity": {GPU: "8"}, "allocatable": {GPU: "7"}, "conditions": conditions}
    nodes.update({"metadata": {"name": "n0"}, "status": status})
    seen = nodes.observation("n0", (), bool)
    assert (seen.conditions, seen.unhealthy_gpus) == (("KernelDeadlock=True",), 1)


def test_a_person_may_accept_a_node_with_fewer_gpus(ward):
    rig = ward(repair=False)
    rig.see("n0", gpus=3)
    rig.wait(5 * MINUTE)
    assert rig.state() == "broken"
    rig.resume("n0")
    rig.wait(HOUR)
    assert (rig.state(), rig.steps()) == ("ready", ["resumed"])


@pytest.mark.parametrize(("repair", "step", "end"), [(True, "checking", "repaired"), (False, "escalated", "cleared")])
def test_a_job_that_will_not_die_makes_its_node_sick_until_it_does(ward, repair, step, end):
    rig = ward(repair=repair)
    job = rig.submit(grace=30 * SECOND)
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, job))
    rig.wait(5 * MINUTE + 29 * SECOND)
    assert rig.steps() == []
    rig.wait(SECOND)
    rig.until(lambda: rig.steps() == [step])
    rig.end(job)
    rig.until(lambda: rig.steps() == [end])
    assert rig.state() == "ready"


def test_a_gang_that_will_not_die_is_reported_and_blames_no_node(ward, hook):
    rig = ward(2)
    job = rig.submit(nodes=2)
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, job))
    rig.wait(HOUR)
    rig.until(lambda: hook.messages)
    assert (hook.messages[0]["nodes"], rig.steps()) == (["n0", "n1"], [])


def test_different_users_jobs_failing_on_one_node_drain_it(ward):
    rig = ward(2, repair=False)
    rig.end(rig.submit(4))
    assert rig.job(rig.submit(4))["attempts"][0]["slots"] == [{"node": "n1", "gpus": [0, 1, 2, 3]}]
    rig.end(2)
    rig.submit(4, min_runtime=HOUR)
    for user in ("ada", "bo", "cy"):
        assert rig.steps() == []
        rig.end(rig.submit_as(user, f"{user}.py", each=Resources(4)), status=1)
    rig.settle()
    assert [repair.cause for repair in repairs_since(rig.store, 0)] == [
        "different jobs of ada, bo, cy failed here in a row"
    ]


@pytest.mark.parametrize(
    "story",
    [
        "n1 ok, n0 ada 1, n0 ada 2, n0 ada 3, n0 ada 4, n0 bo 5",  # a sweep with a bug
        "n1 ok, n0 ada 1, n0 bo 1, n0 cy 1",  # a shared program with a bug
        "n1 ok, n1 cy 3, n0 ada 1, n0 bo 2, n0 cy 3",  # it fails elsewhere too
        "n1 ok, n0 ada 1, n0 bo 2, n0 ok, n0 cy 3",  # the node can run jobs
        "n0 ok, n0 ada 1, n0 bo 2, n0 cy 3, n0 di 4",  # there is only one node
    ],
)
def test_jobs_own_bugs_blame_no_node(story):
    failures = Failures(3)
    for time, (node, user, *command) in enumerate(map(str.split, story.split(","))):
        assert not (failures.completed(node, time) if user == "ok" else failures.failed(node, time, user, *command))


def test_a_node_that_cannot_start_containers_keeps_its_running_jobs_and_gets_no_more(ward):
    rig = ward(2)
    running = rig.submit()
    rig.executor.report(NodeSick("n0", "no driver", certain=True))
    rig.settle()
    assert (rig.job(running)["state"], rig.state()) == ("running", "draining")
    rig.executor.report(NodeSick("n1", "perhaps", certain=False))
    rig.settle()
    assert rig.state("n1") == "ready"
