"""How pods become workloads: their groups, sizes, options and ends, from the objects that each operator makes."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from fairgpu.core.model import State
from fairgpu.executors.base import JobGone
from fairgpu.executors.kubernetes.pods import read_pod
from fairgpu.executors.kubernetes.settings import Settings
from fairgpu.executors.kubernetes.workloads import rights
from fairgpu.executors.kubernetes.workloads.engine import remedy
from fairgpu.executors.kubernetes.workloads.kinds import Missing, Ref, pods_wanted
from fairgpu.executors.kubernetes.workloads.layout import Layout
from fairgpu.executors.kubernetes.workloads.marks import identify
from fairgpu.executors.kubernetes.workloads.model import Member
from fairgpu.executors.kubernetes.workloads.needs import read_needs
from fairgpu.executors.kubernetes.workloads.registry import Workloads
from fairgpu.executors.kubernetes.workloads.review import SETTLE, Group, review, strangers
from fairgpu.units import AT_NOTICE, MINUTE

OURS = {"template": {"spec": {"schedulerName": "fairgpu"}}}
GROUPS = {"Job": "batch", "JobSet": "jobset.x-k8s.io", "RayCluster": "ray.io", "RayJob": "ray.io"}
PART = "jobset.sigs.k8s.io/replicatedjob-name"


def thing(kind, name, owner=None, status=None, **spec):
    metadata = {"name": name, "uid": f"{name}-uid", "namespace": "lab"}
    if owner:
        reference = {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [
            {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **reference}
        ]
    version = f"{GROUPS.get(kind, 'kubeflow.org')}/v1"
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status or {}}


def pod(name, owner=None, marks=None, phase="Pending", env=None, **spec):
    container = {"name": "main", "env": [{"name": key, "value": value} for key, value in (env or {}).items()]}
    bound = {} if phase == "Pending" else {"nodeName": "node-1"}
    made = thing("Pod", name, owner, {"phase": phase}, containers=[container], **bound, **spec)
    made["metadata"] |= {
        "annotations": marks or {},
        "resourceVersion": "1",
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    return made


def pods(number, *arguments, prefix="p", **options):
    return [pod(f"{prefix}{index}", *arguments, **options) for index in range(number)]


def finder(objects):
    def find(ref):
        of_kind = [each for each in objects if each["kind"].lower() == ref.kind.lower()]
        named = (each for each in of_kind if each["metadata"]["name"] == ref.name)
        return next(named, Missing.GONE if of_kind or ref.kind == "job" else Missing.NOT_INSTALLED)

    return find


def sort(members, *objects, now=0):
    groups = {}
    for raw in members:
        key, sized_by, job = identify(raw, finder(objects))
        group = groups.setdefault(key, Group("lab", key.kind, key.name, key.uid or "first", sized_by=sized_by))
        group.members[raw["metadata"]["uid"]] = Member(read_pod(raw, "ours", "jobs"), raw, read_needs(raw))
        group.jobs |= {job.name: job} if job else {}
    assert all(review(group, finder(objects), now) for group in groups.values())
    return list(groups.values())


def summary(groups):
    return [(f"{group.kind}/{group.name}", group.size, group.barred is None) for group in groups]


def ended(kind):
    return {"conditions": [{"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:01:00Z"}]}


@pytest.mark.parametrize(
    ("spec", "status", "wanted"),
    [
        ({"parallelism": 4, "completions": 10}, {"succeeded": 3}, 4),
        ({"parallelism": 4, "completions": 10}, {"succeeded": 7, "uncountedTerminatedPods": {"succeeded": ["a"]}}, 2),
        ({"parallelism": 8, "completions": 2}, {"failed": 5}, 2),
        ({"parallelism": 6, "completions": 6}, {"succeeded": 1, "failedIndexes": "0,2-4"}, 1),
        ({"parallelism": 3}, {}, 3),
        ({"parallelism": 3}, {"succeeded": 1}, 0),
    ],
)
def test_a_jobs_gang_follows_its_parallelism_and_what_is_left_to_do(spec, status, wanted):
    assert pods_wanted(thing("Job", "train", status=status, **spec)) == wanted


def test_a_job_starts_only_whole_ungated_and_unsuspended():
    job = thing("Job", "train", parallelism=3, completions=3)
    assert "it has 2 of 3 pods" in sort(pods(2, job), job)[0].barred
    (whole,) = sort(pods(3, job), job)
    assert (whole.barred, whole.requeue, whole.fate) == (None, True, None)
    gated = pod("last", job, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    assert "kueue.x-k8s.io/admission" in sort([*pods(2, job), gated], job)[0].barred
    job["spec"]["suspend"] = True
    assert "suspended" in sort(pods(3, job), job)[0].barred


def test_a_pod_waits_until_its_job_has_been_read():
    assert identify(pod("p", thing("Job", "train")), lambda _: Missing.NOT_YET) is Missing.NOT_YET


def test_pods_that_run_as_jobs_of_their_own_are_not_waited_for():
    job = thing("Job", "train", parallelism=3)
    (group,) = sort(pods(3, job), job)
    group.apart["p0-uid"] = group.members.pop("p0-uid")
    assert review(group, finder([job]), 0)
    assert (group.size, group.barred) == (2, None)


def test_a_deployments_pods_count_singly_and_are_not_requeued():
    groups = sort(pods(2, thing("ReplicaSet", "web")))
    assert summary(groups) == [("pod/p0", 1, True), ("pod/p1", 1, True)]
    assert not any(group.requeue for group in groups)


def test_a_ray_job_is_its_cluster_without_its_submitter_or_a_head_that_is_not_ours():
    ray_job = thing("RayJob", "tune", shutdownAfterJobFinishes=True)
    workers = [{"replicas": 9, "maxReplicas": 2, "numOfHosts": 2, **OURS}, {"replicas": 5, "suspend": True, **OURS}]
    cluster = thing("RayCluster", "tune-x", ray_job, headGroupSpec=OURS, workerGroupSpecs=workers)
    submitter = thing("Job", "submit", ray_job)
    members = [*pods(4, cluster), pod("submit-0", submitter, {"scheduling.k8s.io/group-name": "ray-tune-pg"})]
    assert summary(sort(members, ray_job, cluster, submitter)) == [("rayjob/tune", 5, False), ("job/submit", 1, True)]
    cluster["spec"]["headGroupSpec"] = {}
    assert summary(sort(members[:4], ray_job, cluster)) == [("rayjob/tune", 4, True)]
    ray_job["status"] = {"jobDeploymentStatus": "Complete"}
    assert sort(members[:4], ray_job, cluster)[0].fate is State.SUCCEEDED


def test_an_mpi_launcher_is_waited_for_only_if_it_does_not_wait_for_the_workers():
    mpi = thing("MPIJob", "pi", mpiReplicaSpecs={"Launcher": OURS, "Worker": {"replicas": 2, **OURS}})
    launcher = thing("Job", "pi-launcher", mpi)
    assert summary(sort(pods(2, mpi), mpi)) == [("mpijob/pi", 3, False)]
    mpi["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady"
    assert summary(sort(pods(2, mpi), mpi)) == [("mpijob/pi", 2, True)]
    assert summary(sort([pod("w", mpi), pod("l", launcher)], mpi, launcher)) == [("mpijob/pi", 3, False)]


def test_kubeflow_does_not_replace_a_pod_that_succeeded():
    job = thing("PyTorchJob", "net", pytorchReplicaSpecs={"Master": OURS, "Worker": {"replicas": 2, **OURS}})
    assert summary(sort([*pods(2, job), pod("done", job, phase="Succeeded")], job)) == [("pytorchjob/net", 2, True)]


@pytest.mark.parametrize("order", ["none", "dependsOn", "InOrder"])
def test_each_stage_of_a_jobset_is_a_gang(order):
    parts = [{"name": "driver", "template": {"spec": OURS}}]
    parts.append({"name": "node", "replicas": 2, "template": {"spec": {"parallelism": 2, **OURS}}})
    parts[1]["dependsOn"] = [{"name": "driver", "status": "Ready"}] if order == "dependsOn" else []
    jobset = thing("JobSet", "set", replicatedJobs=parts, startupPolicy={"startupPolicyOrder": order})
    driver, node = thing("Job", "driver", jobset), thing("Job", "node-0", jobset, parallelism=2)
    groups = sort([pod("d", driver, {PART: "driver"}), *pods(2, node, {PART: "node"})], jobset, driver, node)
    staged = [("jobset/set", 1, True), ("jobset/set:node", 4, False)]
    assert summary(groups) == ([("jobset/set", 5, False)] if order == "none" else staged)


def test_a_jobset_that_is_known_only_by_its_labels_waits_for_all_its_jobs():
    marks = {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/global-replicas": "2"}
    one, two = thing("Job", "one", parallelism=2), thing("Job", "two", parallelism=3)
    assert summary(sort(pods(2, one, marks), one)) == [("jobset-group/set", 3, False)]
    both = [*pods(2, one, marks), *pods(3, two, marks, prefix="q")]
    assert summary(sort(both, one, two)) == [("jobset-group/set", 5, True)]


@pytest.mark.parametrize(
    ("marks", "env"),
    [
        ({"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"}, None),
        ({"scheduling.x-k8s.io/pod-group": "g"}, None),
        ({"applicationId": "g", "yunikorn.apache.org/task-groups": '[{"minMember": 1}, {"minMember": 2}]'}, None),
        ({"ray.io/cluster": "g", "fairgpu/group-size": "3"}, None),
        ({"training.kubeflow.org/job-name": "g"}, {"WORLD_SIZE": "24", "PET_NNODES": "3"}),
        (
            {"training.kubeflow.org/job-name": "g"},
            {"TF_CONFIG": json.dumps({"cluster": {"ps": [1], "worker": [1, 2]}})},
        ),
    ],
)
def test_marks_give_the_size(marks, env):
    pod_group = thing("PodGroup", "g", minMember=3)
    for number in 2, 3:
        (group,) = sort(pods(number, None, marks, env=env), pod_group)
        assert (group.name, group.size, group.barred is None) == ("g", 3, number == 3)


def test_a_size_that_nothing_gives_is_taken_from_the_pods_once_no_more_join():
    members = pods(2, None, {"ray.io/cluster": "g"})
    assert "fairgpu/group-size" in sort(members)[0].barred
    assert summary(sort(members, now=SETTLE)) == [("ray-group/g", 2, True)]
    awaited = pods(2, None, {"scheduling.x-k8s.io/pod-group": "g"})
    assert "PodGroup 'g' does not exist" in sort(awaited, thing("PodGroup", "other"), now=SETTLE)[0].barred


def test_options_come_from_any_member_and_a_typo_or_a_disagreement_bars_the_group():
    job = thing("Job", "train", parallelism=2)

    def given(first, second):
        return sort([pod("a", job, first), pod("b", job, second)], job)[0]

    group = given({"fairgpu/budget": "vision", "fairgpu/min-runtime": "5m"}, {"fairgpu/saves": "notice"})
    assert (group.budget, group.min_runtime, group.saves, group.barred) == ("vision", 5 * MINUTE, AT_NOTICE, None)
    assert given({"fairgpu/min-runtime": "1h"}, {"fairgpu/min-runtime": "60m"}).barred is None
    assert "fairgpu/min-runtime is wrong: '5' needs a unit" in given({"fairgpu/min-runtime": "5"}, {}).barred
    assert "disagree on fairgpu/budget (a, b)" in given({"fairgpu/budget": "a"}, {"fairgpu/budget": "b"}).barred


@pytest.mark.parametrize("key", ["fairgpu/min_runtime", "fairgpu/spare", "fairgpu.io/saves"])
def test_a_mistyped_key_on_a_pod_or_its_owner_bars_the_workload(key):
    assert f"no label or annotation {key}" in sort([pod("one", marks={key: "0"})])[0].barred
    job = thing("Job", "train")
    assert sort([pod("one", job, {"fairgpu/bound-by": "us", "example.org/fairgpu": "yes"})], job)[0].barred is None
    job["metadata"]["labels"] = {key: "0"}
    assert key in sort([pod("one", job)], job)[0].barred


def test_a_late_pod_that_names_another_budget_is_a_stranger():
    job = thing("Job", "train", parallelism=3)
    members = [pod("a", job, {"fairgpu/budget": "x"}, "Running"), pod("b", job), pod("c", job, {"fairgpu/budget": "y"})]
    assert [each.name for each in strangers(sort(members, job)[0])] == ["c"]


def test_the_owner_says_how_a_workload_ended_and_otherwise_its_pods_do():
    job = thing("Job", "train")
    failed = [pod("p", job, phase="Failed")]
    assert sort(failed, job)[0].fate is None
    assert sort(failed)[0].fate is State.CANCELLED
    job["status"] = ended("Complete")
    (group,) = sort(failed, job)
    assert review(group, finder([]), 0)
    assert group.fate is State.SUCCEEDED
    bare = [pod(phase, phase=phase) for phase in ("Succeeded", "Failed", "Running")]
    assert [each.fate for each in sort(bare)] == [State.SUCCEEDED, State.FAILED, None]


def test_a_stopped_pod_keeps_its_owner_and_no_longer_waits():
    job = thing("Job", "train")
    stopped = pod("p", job, {"fairgpu/stopped": "1"})
    stopped["metadata"]["ownerReferences"][0]["controller"] = False
    assert identify(stopped, finder([job])).group == Ref("job", "train", "train-uid")
    assert not sort([stopped], job)[0].waiting


def test_remedies_name_what_kubectl_knows():
    assert remedy("cancel", "lab/jobset/set:node/uid") == "use `kubectl -n lab delete jobset set`"
    assert remedy("cancel", "lab/ray-group/g/uid") == "use `kubectl -n lab delete pod -l ray.io/cluster=g`"
    assert """-p '{"spec":{"runPolicy":{"suspend":false}}}'""" in remedy("release", "lab/mpijob/pi/uid")


def test_the_manifest_grants_exactly_the_rights_that_are_checked():
    everywhere, _, in_each = YAML(typ="safe").load_all(Path(__file__).parents[2] / "deploy/govern.yaml")
    for role, checked in (everywhere, rights.EVERYWHERE), (in_each, rights.IN_EACH_NAMESPACE):
        granted = {
            (verb, f"{resource}.{group}".rstrip("."))
            for rule in role["rules"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
        }
        assert granted == set(checked)


@asynccontextmanager
async def registry(members, expected=()):
    """Pods without owners need no API server."""
    reports, reviewed = [], []
    workloads = Workloads(None, Settings(govern={"lab": ("a",)}), Layout(), reports.append, asyncio.create_task)
    workloads.on_change = reviewed.append
    for raw in members:
        workloads.see(read_pod(raw, "ours", "jobs"), raw)
    workloads.expect(dict.fromkeys(expected, "k8s:lab"))
    task = asyncio.create_task(workloads.run())
    await asyncio.wait_for(workloads.ready.wait(), 30)
    yield workloads, reports, reviewed
    task.cancel()


def test_a_change_to_one_of_many_pods_reviews_only_that_one():
    async def check():
        async with registry(pods(1000, schedulerName="fairgpu")) as (workloads, reports, reviewed):
            assert len(reports) == 1000
            workloads.drop("p7-uid")
            while len(reports) == 1000:
                await asyncio.sleep(0.01)
            assert [each.name for each in reviewed[1000:]] == ["p7"]
            assert reports[-1].ended[0] is State.CANCELLED
            assert workloads.get(reports[-1].reference) is None

    asyncio.run(check())


def test_a_new_server_keeps_groups_and_split_pods_as_they_were_and_gives_up_what_is_gone():
    marks = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"}
    members = [*pods(3, None, marks, schedulerName="fairgpu"), pod("bypass", phase="Running", schedulerName="fairgpu")]
    expected = ["lab/pod-group/g/older", "lab/pod/p2/p2-uid", "lab/pod/gone/uid", "released/job/train/uid"]

    async def check():
        async with registry(members, expected) as (workloads, reports, _):
            group = workloads.get(expected[0])
            assert ([each.name for each in workloads.gang(group)], group.size) == (["p0", "p1"], 2)
            assert sorted(each.reference for each in reports) == sorted(expected)
            told = {each.reference: each for each in reports}
            assert told[expected[2]].ended[0] is State.CANCELLED
            assert isinstance(told[expected[3]], JobGone)

    asyncio.run(check())
